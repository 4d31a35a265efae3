/* The loss and the optimiser. */
#include "cpu/cpu.h"

static double sum_in_order(const double *parts, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += parts[i];
    return sum;
}

typedef struct loss_job {
    const voxen_cpu_kernels *kernels;
    const voxen_loss *loss;
    double total_weight;
    double *parts;
} loss_job;

static void loss_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    const loss_job *job = argument;
    job->parts[chunk] = job->kernels->cross_entropy(job->loss, job->total_weight, rows);
}

static voxen_loss_summary survey_labels(const voxen_loss *loss)
{
    voxen_loss_summary summary = {.first_bad_row = -1};
    for (int64_t row = 0; row < loss->logits->rows; row++) {
        const int32_t label = voxen_label(loss, row);
        if (voxen_is_ignored(loss, label))
            continue;
        if (label < loss->logits->cols)
            summary.weight += voxen_class_weight(loss, label);
        else if (summary.first_bad_row < 0)
            summary.first_bad_row = row;
    }
    return summary;
}

voxen_status voxen_cpu_cross_entropy(voxen_context *ctx, const voxen_loss *loss)
{
    const voxen_matrix *logits = loss->logits;
    voxen_loss_summary summary = survey_labels(loss);
    double parts[VOXEN_CPU_MAX_CHUNKS];
    const loss_job job = {voxen_cpu_kernels_for(ctx, logits->dtype), loss, summary.weight, parts};
    voxen_cpu_run_chunks(ctx, loss_chunk, &job, logits->rows, logits->cols);
    if (summary.weight != 0)
        summary.loss =
            sum_in_order(parts, voxen_cpu_chunks(logits->rows, logits->cols)) / summary.weight;
    *loss->summary = summary;
    return VOXEN_OK;
}

typedef struct squares_job {
    const voxen_cpu_kernels *kernels;
    const void *values;
    voxen_dtype dtype;
    double *parts;
} squares_job;

static void squares_chunk(const void *argument, voxen_span elements, int64_t chunk)
{
    const squares_job *job = argument;
    job->parts[chunk] = job->kernels->sum_squares(job->values, job->dtype, elements);
}

voxen_status voxen_cpu_add_squares(voxen_context *ctx, double *total, const void *values,
                                   int64_t count, voxen_dtype dtype)
{
    double parts[VOXEN_CPU_MAX_CHUNKS];
    const squares_job job = {voxen_cpu_kernels_for(ctx, VOXEN_F64), values, dtype, parts};
    voxen_cpu_run_chunks(ctx, squares_chunk, &job, count, 1);
    *total += sum_in_order(parts, voxen_cpu_chunks(count, 1));
    return VOXEN_OK;
}

typedef struct adamw_job {
    const voxen_cpu_kernels *kernels;
    const voxen_adamw *step;
} adamw_job;

static void adamw_chunk(const void *argument, voxen_span elements, int64_t chunk)
{
    (void)chunk;
    const adamw_job *job = argument;
    job->kernels->adamw(job->step, elements);
}

voxen_status voxen_cpu_adamw(voxen_context *ctx, const voxen_adamw *step)
{
    const adamw_job job = {voxen_cpu_kernels_for(ctx, step->dtype), step};
    voxen_cpu_run_chunks(ctx, adamw_chunk, &job, step->count, 1);
    return VOXEN_OK;
}
