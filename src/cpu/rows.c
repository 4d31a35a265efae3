/* Cutting rows into chunks, and the row-wise maps. */
#include "core/dtype.h"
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

typedef struct relu_job {
    const voxen_cpu_kernels *kernels;
    const voxen_matrix *grad_in;
    const voxen_matrix *grad_out;
    const voxen_matrix *out;
} relu_job;

static void relu_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    (void)chunk;
    const relu_job *job = argument;
    job->kernels->relu_gradient(job->grad_in, job->grad_out, job->out, rows);
}

voxen_status voxen_cpu_relu_gradient(voxen_context *ctx, const voxen_matrix *grad_in,
                                     const voxen_matrix *grad_out, const voxen_matrix *out)
{
    const relu_job job = {voxen_cpu_kernels_for(ctx, out->dtype), grad_in, grad_out, out};
    voxen_cpu_run_chunks(ctx, relu_chunk, &job, out->rows, out->cols);
    return VOXEN_OK;
}

static VOXEN_DEFINE_ACTIVATION(evaluate, double)

    static void activate_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    (void)chunk;
    const voxen_activation *job = argument;
    const voxen_matrix *out = job->out, *in = job->in, *grad = job->grad_out;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        for (int64_t col = 0; col < out->cols; col++) {
            const double x = voxen_load(in->data, in->dtype, row * in->stride + col);
            const double factor =
                grad ? voxen_load(grad->data, grad->dtype, row * grad->stride + col) : 1;
            voxen_store(out->data, out->dtype, row * out->stride + col,
                        factor * evaluate(job->function, x, job->a, job->b, grad != NULL));
        }
    }
}

voxen_status voxen_cpu_activate(voxen_context *ctx, const voxen_activation *job)
{
    voxen_cpu_run_chunks(ctx, activate_chunk, job, job->out->rows, job->out->cols);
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
