/* Column sums and batch norm. All sums are kept in f64.
 *
 * Columns are taken in strips and rows in slices, so that the partial sums fit on the stack.
 */
#include "core/matrix.h"
#include "cpu/cpu.h"

#include <math.h>
#include <stdalign.h>
#include <string.h>

enum { STRIP = 256, MAX_SLICES = 16 };

typedef struct strip_sums {
    alignas(VOXEN_CACHE_LINE) double first[STRIP];
    double second[STRIP];
} strip_sums;

typedef struct moments_job {
    const voxen_cpu_kernels *kernels;
    const voxen_moments *moments;
    int64_t slices;
    strip_sums *sums; /* [slices] */
} moments_job;

static void sum_slice(const void *argument, int64_t slice, int32_t worker)
{
    (void)worker;
    const moments_job *job = argument;
    strip_sums sums = {0};
    job->kernels->add_moments(sums.first, sums.second, job->moments,
                              voxen_part(job->moments->in->rows, slice, job->slices));
    job->sums[slice] = sums;
}

static void sum_moments(voxen_context *ctx, strip_sums *total, const voxen_moments *moments)
{
    const voxen_matrix *in = moments->in;
    strip_sums sums[MAX_SLICES];
    const moments_job job = {voxen_cpu_kernels_for(ctx, VOXEN_F64), moments,
                             voxen_min(voxen_cpu_chunks(in->rows, in->cols), MAX_SLICES), sums};
    voxen_cpu_run(ctx, sum_slice, &job, job.slices);
    memset(total, 0, sizeof *total);
    for (int64_t slice = 0; slice < job.slices; slice++) {
        for (int64_t col = 0; col < in->cols; col++) {
            total->first[col] += sums[slice].first[col];
            total->second[col] += sums[slice].second[col];
        }
    }
}

static voxen_matrix strip_of(const voxen_matrix *matrix, int64_t first)
{
    return voxen_columns(matrix, first, voxen_min(matrix->cols - first, STRIP));
}

static void store_sum(void *sums, voxen_dtype dtype, int64_t index, double sum, bool accumulate)
{
    voxen_store(sums, dtype, index, accumulate ? voxen_load(sums, dtype, index) + sum : sum);
}

voxen_status voxen_cpu_column_sum(voxen_context *ctx, void *sums, const voxen_matrix *in,
                                  bool accumulate)
{
    for (int64_t first = 0; first < in->cols; first += STRIP) {
        const voxen_matrix strip = strip_of(in, first);
        strip_sums total;
        sum_moments(ctx, &total, &(voxen_moments){.in = &strip});
        for (int64_t col = 0; col < strip.cols; col++)
            store_sum(sums, voxen_wide_dtype(in->dtype), first + col, total.first[col], accumulate);
    }
    return VOXEN_OK;
}

static void set_statistics(const voxen_norm *norm, int64_t channel, double mean, double variance)
{
    const double inv_std = 1 / sqrt(variance + norm->epsilon);
    const double scale = inv_std * voxen_load(norm->weight, norm->parameter_dtype, channel);
    const double added =
        norm->input_bias ? voxen_load(norm->input_bias, norm->input_bias_dtype, channel) : 0;
    const double shift =
        voxen_load(norm->bias, norm->parameter_dtype, channel) - scale * (mean - added);
    voxen_store(norm->mean, norm->wide, channel, mean);
    voxen_store(norm->inv_std, norm->wide, channel, inv_std);
    voxen_store(norm->scale, norm->wide, channel, scale);
    voxen_store(norm->shift, norm->wide, channel, shift);
}

static void update_running(const voxen_norm *norm, void *running, int64_t channel, double value)
{
    const double kept = (1 - norm->momentum) * voxen_load(running, norm->running_dtype, channel);
    voxen_store(running, norm->running_dtype, channel, kept + norm->momentum * value);
}

/* Deviations are measured from the first row. That loses at most log2(rows) bits, which f64 can
 * spare unless the features are f64 too: those get a second pass, from the mean. */
static void measure_strip(voxen_context *ctx, const voxen_norm *norm, const voxen_matrix *strip,
                          int64_t first)
{
    const double rows = (double)strip->rows;
    double centre[STRIP] = {0};
    for (int64_t col = 0; col < strip->cols; col++)
        centre[col] = voxen_load(strip->data, strip->dtype, col);
    const voxen_moments moments = {.in = strip, .centre = centre};
    strip_sums total;
    sum_moments(ctx, &total, &moments);
    if (strip->dtype == VOXEN_F64) {
        for (int64_t col = 0; col < strip->cols; col++)
            centre[col] += total.first[col] / rows;
        sum_moments(ctx, &total, &moments);
    }

    for (int64_t col = 0; col < strip->cols; col++) {
        const double drift = total.first[col] / rows;
        const double mean = centre[col] + drift;
        const double excess = total.second[col] - drift * total.first[col];
        const double squares = excess < 0 ? 0 : excess;
        set_statistics(norm, first + col, mean, squares / rows);
        update_running(norm, norm->running_mean, first + col, mean);
        if (strip->rows > 1)
            update_running(norm, norm->running_var, first + col, squares / (rows - 1));
    }
}

voxen_status voxen_cpu_norm_statistics(voxen_context *ctx, const voxen_norm *norm,
                                       const voxen_matrix *in)
{
    if (!in) {
        for (int64_t channel = 0; channel < norm->channels; channel++)
            set_statistics(norm, channel,
                           voxen_load(norm->running_mean, norm->running_dtype, channel),
                           voxen_load(norm->running_var, norm->running_dtype, channel));
        return VOXEN_OK;
    }
    for (int64_t first = 0; first < in->cols; first += STRIP) {
        const voxen_matrix strip = strip_of(in, first);
        measure_strip(ctx, norm, &strip, first);
    }
    return VOXEN_OK;
}

/* Writes one strip of the parameters' gradients, and of the terms of voxen_norm_backward. */
static void differentiate_strip(voxen_context *ctx, void *offset, void *slope,
                                const voxen_norm_gradient *job, int64_t first)
{
    const voxen_norm *norm = job->norm;
    const voxen_matrix in = strip_of(job->in, first);
    const voxen_matrix grad_out = strip_of(job->grad_out, first);
    const voxen_matrix gate = job->out ? strip_of(job->out, first) : (voxen_matrix){0};
    double mean[STRIP] = {0};
    for (int64_t col = 0; col < in.cols; col++)
        mean[col] = voxen_load(norm->mean, norm->wide, first + col);
    strip_sums total;
    sum_moments(ctx, &total, &(voxen_moments){&in, mean, &grad_out, job->out ? &gate : NULL});

    for (int64_t col = 0; col < in.cols; col++) {
        const int64_t channel = first + col;
        const double inv_std = voxen_load(norm->inv_std, norm->wide, channel);
        const double grad_weight = total.second[col] * inv_std;
        store_sum(job->grad_bias, norm->parameter_dtype, channel, total.first[col],
                  job->accumulate);
        store_sum(job->grad_weight, norm->parameter_dtype, channel, grad_weight, job->accumulate);
        voxen_store(offset, norm->wide, channel, total.first[col] / (double)in.rows);
        voxen_store(slope, norm->wide, channel, grad_weight * inv_std / (double)in.rows);
    }
}

typedef struct backward_job {
    const voxen_cpu_kernels *kernels;
    voxen_norm_backward backward;
} backward_job;

static void backward_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    (void)chunk;
    const backward_job *job = argument;
    job->kernels->norm_backward(&job->backward, rows);
}

voxen_status voxen_cpu_norm_gradient(voxen_context *ctx, const voxen_norm_gradient *job)
{
    const voxen_norm *norm = job->norm;
    const size_t bytes = (size_t)norm->channels * voxen_dtype_size(norm->wide);
    char *offset = voxen_scratch(ctx, 2 * bytes, "the gradient of a batch norm");
    if (!offset)
        return VOXEN_ERR_MEMORY;
    char *slope = offset + bytes;
    for (int64_t first = 0; first < norm->channels; first += STRIP)
        differentiate_strip(ctx, offset, slope, job, first);
    const backward_job rows = {voxen_cpu_kernels_for(ctx, norm->wide), {job, offset, slope}};
    voxen_cpu_run_chunks(ctx, backward_chunk, &rows, job->in->rows, job->in->cols);
    return VOXEN_OK;
}
