/* Cutting rows into chunks, and the row-wise maps. */
#include "core/dtype.h"
#include "core/random.h"
#include "cpu/cpu.h"

/* Less work than this does not pay for handing it to another thread. */
enum { MIN_CHUNK_ELEMENTS = 16384 };

int64_t voxen_cpu_chunks(int64_t rows, int64_t cols)
{
    const int64_t min_rows = voxen_ceil_div(MIN_CHUNK_ELEMENTS, cols);
    return voxen_min(voxen_ceil_div(rows, min_rows), VOXEN_CPU_MAX_CHUNKS);
}

typedef struct chunked_job {
    voxen_chunk_task *run;
    const void *job;
    int64_t rows;
    int64_t chunks;
} chunked_job;

static void run_chunk(const void *argument, int64_t chunk, int32_t worker)
{
    (void)worker;
    const chunked_job *job = argument;
    job->run(job->job, voxen_part(job->rows, chunk, job->chunks), chunk);
}

void voxen_cpu_run_chunks(voxen_context *ctx, voxen_chunk_task *run, const void *job, int64_t rows,
                          int64_t cols)
{
    const chunked_job chunked = {run, job, rows, voxen_cpu_chunks(rows, cols)};
    voxen_cpu_run(ctx, run_chunk, &chunked, chunked.chunks);
}

typedef struct affine_job {
    const voxen_cpu_kernels *kernels;
    const voxen_matrix *out;
    const voxen_matrix *in;
    voxen_epilogue epilogue;
} affine_job;

static void affine_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    (void)chunk;
    const affine_job *job = argument;
    const voxen_matrix out = voxen_row_view(job->out, rows);
    const voxen_matrix in = voxen_row_view(job->in, rows);
    voxen_epilogue epilogue = job->epilogue;
    voxen_matrix residual;
    if (epilogue.residual) {
        residual = voxen_row_view(epilogue.residual, rows);
        epilogue.residual = &residual;
    }
    job->kernels->affine(&out, &in, &epilogue);
}

voxen_status voxen_cpu_affine(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                              const voxen_epilogue *epilogue)
{
    const voxen_dtype widest = in->dtype == VOXEN_F64 ? VOXEN_F64 : out->dtype;
    const affine_job job = {voxen_cpu_kernels_for(ctx, widest), out, in,
                            epilogue ? *epilogue : (voxen_epilogue){0}};
    voxen_cpu_run_chunks(ctx, affine_chunk, &job, out->rows, out->cols);
    return VOXEN_OK;
}

/* clang-format off */
VOXEN_DEFINE_ACTIVATION(voxen_cpu_evaluate, double)
/* clang-format on */

typedef struct slope_task {
    const voxen_cpu_kernels *kernels;
    const voxen_activation_gradient *job;
} slope_task;

static void slope_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    (void)chunk;
    const slope_task *task = argument;
    const voxen_activation_gradient *job = task->job;
    const voxen_activation f = job->activation;
    if (f.function == VOXEN_RELU) {
        task->kernels->relu_gradient(job->grad_in, job->grad_out, job->in, rows);
        return;
    }
    for (int64_t row = rows.begin; row < rows.end; row++) {
        for (int64_t col = 0; col < job->in->cols; col++) {
            const double slope =
                voxen_cpu_evaluate(f.function, voxen_value_at(job->in, row, col), f.a, f.b, true);
            voxen_set_value(job->grad_in, row, col,
                            slope * voxen_value_at(job->grad_out, row, col));
        }
    }
}

voxen_status voxen_cpu_activation_gradient(voxen_context *ctx, const voxen_activation_gradient *job)
{
    const slope_task task = {voxen_cpu_kernels_for(ctx, job->in->dtype), job};
    voxen_cpu_run_chunks(ctx, slope_chunk, &task, job->in->rows, job->in->cols);
    return VOXEN_OK;
}

static void drop_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    (void)chunk;
    const voxen_dropout *job = argument;
    const int64_t cols = job->in->cols;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        for (int64_t col = 0; col < cols; col++) {
            const uint64_t draw = (uint64_t)(job->whole_rows ? row : row * cols + col);
            const bool kept = voxen_random_at(job->seed, draw) >> 32 >= job->threshold;
            const double value = voxen_value_at(job->in, row, col) * (kept ? job->scale : 0);
            voxen_set_value(job->out, row, col,
                            job->residual ? value + voxen_value_at(job->residual, row, col)
                                          : value);
        }
    }
}

voxen_status voxen_cpu_drop(voxen_context *ctx, const voxen_dropout *job)
{
    voxen_cpu_run_chunks(ctx, drop_chunk, job, job->in->rows, job->in->cols);
    return VOXEN_OK;
}

typedef struct row_norm_task {
    const voxen_cpu_kernels *kernels;
    const voxen_row_norm *job;
} row_norm_task;

static void row_norm_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    (void)chunk;
    const row_norm_task *task = argument;
    task->kernels->normalize_rows(task->job, rows);
}

voxen_status voxen_cpu_normalize_rows(voxen_context *ctx, const voxen_row_norm *job)
{
    const row_norm_task task = {voxen_cpu_kernels_for(ctx, job->in->dtype), job};
    voxen_cpu_run_chunks(ctx, row_norm_chunk, &task, job->in->rows, job->in->cols);
    return VOXEN_OK;
}

static void maxima_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    (void)chunk;
    const voxen_matrix *out = argument, *in = out + 1;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        int32_t *best = (int32_t *)out->data + row * out->stride;
        double largest = voxen_value_at(in, row, 0);
        *best = 0;
        for (int32_t col = 1; col < in->cols && !isnan(largest); col++) {
            const double value = voxen_value_at(in, row, col);
            if (value > largest || isnan(value))
                largest = value, *best = col;
        }
    }
}

voxen_status voxen_cpu_find_maxima(voxen_context *ctx, const voxen_matrix *out,
                                   const voxen_matrix *in)
{
    voxen_cpu_run_chunks(ctx, maxima_chunk, (voxen_matrix[]){*out, *in}, in->rows, in->cols);
    return VOXEN_OK;
}

typedef struct combine_task {
    const voxen_cpu_kernels *kernels;
    const voxen_combine_job *job;
} combine_task;

static void combine_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    (void)chunk;
    const combine_task *task = argument;
    task->kernels->combine(task->job, rows);
}

voxen_status voxen_cpu_combine(voxen_context *ctx, const voxen_combine_job *job)
{
    const combine_task task = {voxen_cpu_kernels_for(ctx, job->out->dtype), job};
    voxen_cpu_run_chunks(ctx, combine_chunk, &task, job->out->rows, job->out->cols);
    return VOXEN_OK;
}

voxen_status voxen_cpu_mark_nonzero(voxen_context *ctx, int32_t *mask, int64_t rows,
                                    const voxen_matrix *in)
{
    (void)ctx;
    for (int64_t row = 0; row < rows; row++) {
        int64_t col = 0;
        while (in && col < in->cols && voxen_load(in->data, in->dtype, row * in->stride + col) == 0)
            col++;
        mask[row] = !in || col < in->cols;
    }
    return VOXEN_OK;
}
