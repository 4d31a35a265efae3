/* The products of a depthwise layer, in which rows are multiplied element by element. */
#include "cpu/products.h"
#include "cpu/tables.h"

#include <string.h>

enum { BLOCK_ROWS = 2 * VOXEN_GROUP_ROWS, MAX_LANES = 16 };

typedef struct depthwise_job {
    const voxen_cpu_kernels *kernels;
    voxen_pair_lists lists; /* Without `starts` if there is no table. */
    const voxen_matrix *target;
    const voxen_matrix *query; /* For a gather, the output. */
    char *memory;
    size_t worker_bytes;

    const voxen_packed *packed; /* These two are a gather's, */
    const voxen_epilogue *epilogue;
    const voxen_filter *result; /* and these a pair-GEMM's. */
    bool accumulate;
} depthwise_job;

static size_t worker_bytes(int64_t channels)
{
    return voxen_aligned(BLOCK_ROWS * (size_t)voxen_round_up(channels, MAX_LANES) * sizeof(double));
}

size_t voxen_cpu_depthwise_scratch(const voxen_context *ctx, int32_t channels)
{
    return (size_t)voxen_cpu_of(ctx)->workers.threads * worker_bytes(channels);
}

/* Zeroed reals, in rows of whole vectors. */
static voxen_matrix start_sums(const depthwise_job *job, int32_t worker, int64_t rows)
{
    voxen_matrix sums = voxen_host_matrix(job->memory + (size_t)worker * job->worker_bytes, rows,
                                          job->query->cols, job->kernels->real);
    sums.stride = voxen_round_up(sums.cols, job->kernels->lanes);
    memset(sums.data, 0, (size_t)(rows * sums.stride * voxen_element_bytes(sums.dtype)));
    return sums;
}

static voxen_span pairs_of(const depthwise_job *job, int64_t j, voxen_span rows)
{
    return job->lists.starts ? voxen_pairs_in(&job->lists, j, rows) : rows;
}

static int64_t row_at(const int32_t *list, int64_t pair)
{
    return list ? list[pair] : pair;
}

static void gather_block(const void *argument, int64_t task, int32_t worker)
{
    const depthwise_job *job = argument;
    const voxen_span rows = {task * BLOCK_ROWS,
                             voxen_min((task + 1) * BLOCK_ROWS, job->query->rows)};
    const voxen_matrix sums = start_sums(job, worker, voxen_length(rows));
    voxen_matrix weights = sums;
    weights.data = job->packed->data;
    weights.rows = job->packed->volume;
    for (int64_t j = 0; j < weights.rows; j++) {
        const voxen_span pairs = pairs_of(job, j, rows);
        for (int64_t pair = pairs.begin; pair < pairs.end; pair++) {
            const int64_t place = row_at(job->lists.query, pair) - rows.begin;
            job->kernels->add_product(voxen_element(sums.data, sums.dtype, place * sums.stride),
                                      job->target, row_at(job->lists.target, pair), &weights, j);
        }
    }
    const voxen_matrix out = voxen_row_view(job->query, rows);
    voxen_matrix residual;
    const voxen_epilogue epilogue = voxen_epilogue_within(job->epilogue, &residual, rows, 0, &out);
    job->kernels->affine(&out, &sums, &epilogue);
}

static void sum_offset(const void *argument, int64_t j, int32_t worker)
{
    const depthwise_job *job = argument;
    const voxen_filter *result = job->result;
    double *sums = start_sums(job, worker, 1).data;
    const voxen_span pairs = pairs_of(job, j, (voxen_span){0, job->query->rows});
    for (int64_t pair = pairs.begin; pair < pairs.end; pair++)
        job->kernels->add_product(sums, job->target, row_at(job->lists.target, pair), job->query,
                                  row_at(job->lists.query, pair));
    for (int64_t channel = 0; channel < result->groups; channel++) {
        const int64_t at = j * result->offset_stride + channel * result->group_stride;
        const double old = job->accumulate ? voxen_load(result->data, result->dtype, at) : 0;
        voxen_store(result->data, result->dtype, at, sums[channel] + old);
    }
}

static voxen_status run(voxen_context *ctx, voxen_task *task, depthwise_job job,
                        const voxen_table *table, int64_t tasks)
{
    if (table)
        job.lists = voxen_pair_lists_of(table);
    job.worker_bytes = worker_bytes(job.query->cols);
    const size_t workers = (size_t)voxen_workers_for(&voxen_cpu_of(ctx)->workers, tasks);
    job.memory = voxen_scratch(ctx, workers * job.worker_bytes, "the sums of a convolution");
    if (!job.memory)
        return VOXEN_ERR_MEMORY;
    voxen_cpu_run(ctx, task, &job, tasks);
    return VOXEN_OK;
}

voxen_status voxen_cpu_gather_depthwise(voxen_context *ctx, const voxen_matrix *out,
                                        const voxen_matrix *in, const voxen_table *table,
                                        const voxen_packed *packed, const voxen_epilogue *epilogue)
{
    const depthwise_job job = {voxen_cpu_packed_kernels(packed), .target = in, .query = out,
                               .packed = packed, .epilogue = epilogue};
    voxen_count_route(ctx, (voxen_route)packed->kernel);
    return run(ctx, gather_block, job, table, voxen_ceil_div(out->rows, BLOCK_ROWS));
}

/* An offset can have millions of pairs, too many for a running sum in f32. */
voxen_status voxen_cpu_pair_depthwise(voxen_context *ctx, const voxen_filter *result,
                                      const voxen_matrix *target, const voxen_matrix *query,
                                      const voxen_table *table, bool accumulate)
{
    const depthwise_job job = {voxen_cpu_kernels_for(ctx, VOXEN_F64), .target = target,
                               .query = query, .result = result, .accumulate = accumulate};
    voxen_count_route(ctx, voxen_cpu_route(ctx));
    return run(ctx, sum_offset, job, table, result->volume);
}
