/* Gather-GEMM. A task owns a block of output rows, whose sums stay in the level-2 cache while it
 * goes through the offsets. Only pairs that exist are multiplied. One task sums each output element
 * in a fixed order, so the size of the blocks is free to follow the thread count. */
#include "core/matrix.h"
#include "cpu/panels.h"
#include "cpu/products.h"
#include "cpu/tables.h"

#include <string.h>

enum {
    BLOCK_BYTES = 512 * 1024, /* For a block's sums and as many input rows. */
    MAX_DEPTH = 128,          /* Input channels whose panel of weights fits the level-1 cache. */
    TASKS_PER_THREAD = 4,     /* Enough to even out the threads' loads. */
    MIN_BLOCK_ROWS = 128,     /* Fewer rows than this do not pay for reading the weights. */
};

typedef struct gather_job {
    const voxen_cpu_kernels *kernels;
    const voxen_matrix *out;
    const voxen_matrix *in;
    const voxen_packed *packed;
    voxen_epilogue epilogue;
    voxen_pair_lists lists; /* Without `starts` if there is no table. */
    const int32_t *counting;
    voxen_panels panels;
    int64_t block_rows;
    int64_t strips; /* A block is shared by this many tasks, each with some of the panels. */
    int64_t sums_stride;
    int64_t widened_stride; /* 0 if the input is read in place. */
    char *memory;
    size_t worker_bytes;
} gather_job;

/* The pairs of one block under one offset. */
typedef struct block_pairs {
    int64_t j;
    voxen_row_list from;
    const int32_t *to;
} block_pairs;

typedef struct block {
    voxen_span rows;
    voxen_span panels;
    voxen_matrix in; /* What `from` counts rows of. */
    int64_t first_sum;
    void *sums;
    void *widened;
    voxen_upcoming output;
} block;

static int64_t widened_stride(voxen_dtype dtype, int64_t in_channels)
{
    return dtype == voxen_wide_dtype(dtype) ? 0 : voxen_spread_stride(in_channels, VOXEN_F32);
}

static int64_t max_block_rows(voxen_dtype dtype, int64_t in_channels, int64_t out_channels)
{
    const int64_t row_bytes =
        (in_channels + out_channels) * voxen_element_bytes(voxen_wide_dtype(dtype));
    const int64_t rows = voxen_max(BLOCK_BYTES / row_bytes, MIN_BLOCK_ROWS);
    return voxen_min(rows / VOXEN_GROUP_ROWS * VOXEN_GROUP_ROWS, VOXEN_CPU_MAX_BLOCK);
}

/* The block's rows are a multiple of VOXEN_GROUP_ROWS. */
static int64_t block_rows(const voxen_context *ctx, const voxen_gemm_shape *shape)
{
    const int64_t tasks = (int64_t)voxen_cpu_of(ctx)->workers.threads * TASKS_PER_THREAD;
    const int64_t share = voxen_max(voxen_ceil_div(shape->query_rows, tasks), MIN_BLOCK_ROWS);
    return voxen_min(voxen_round_up(share, VOXEN_GROUP_ROWS),
                     max_block_rows(shape->dtype, shape->target_channels, shape->query_channels));
}

static size_t worker_bytes(const voxen_context *ctx, const voxen_gemm_shape *shape)
{
    const voxen_dtype real = voxen_wide_dtype(shape->dtype);
    const int64_t per_row = voxen_spread_stride(shape->query_channels, real) +
                            widened_stride(shape->dtype, shape->target_channels);
    return voxen_aligned((size_t)(block_rows(ctx, shape) * per_row * voxen_element_bytes(real)));
}

size_t voxen_cpu_gather_dense_scratch(voxen_context *ctx, const voxen_gemm_shape *shape)
{
    return (size_t)voxen_cpu_of(ctx)->workers.threads * worker_bytes(ctx, shape);
}

/* The first offset from j on that has pairs in the block; an empty list if there is none. */
static block_pairs find_pairs(const gather_job *job, const block *work, int64_t j)
{
    for (; j < job->packed->volume; j++) {
        if (!job->lists.starts)
            return (block_pairs){j, {job->counting, voxen_length(work->rows)}, job->counting};
        const voxen_span pairs = voxen_pairs_in(&job->lists, j, work->rows);
        if (pairs.end > pairs.begin)
            return (block_pairs){j,
                                 {job->lists.target + pairs.begin, voxen_length(pairs)},
                                 job->lists.query + pairs.begin};
    }
    return (block_pairs){0};
}

static void add_offset(const gather_job *job, block *work, const block_pairs *pairs,
                       const block_pairs *next)
{
    const voxen_dtype real = job->kernels->real;
    const int64_t channels = job->in->cols;
    voxen_gather_panel panel = {.sums_stride = job->sums_stride,
                                .to = pairs->to,
                                .first_sum = work->first_sum,
                                .in_stride = work->in.stride,
                                .from = pairs->from};
    const void *in = work->in.data;
    voxen_row_list following = next->from.count > 0 ? next->from : pairs->from;
    if (job->widened_stride > 0) {
        job->kernels->collect_rows(work->widened, job->widened_stride, &work->in, pairs->from);
        in = work->widened;
        panel.in_stride = job->widened_stride;
        panel.from.rows = job->counting;
        following = panel.from;
    }

    const int64_t slabs = voxen_ceil_div(channels, MAX_DEPTH);
    for (int64_t p = work->panels.begin; p < work->panels.end; p++) {
        const voxen_span cols = voxen_panel_cols(&job->panels, p);
        const void *weights = voxen_packed_panel(job->packed, &job->panels, pairs->j, cols.begin);
        panel.sums = voxen_element(work->sums, real, cols.begin);
        panel.vectors = (int32_t)(voxen_length(cols) / job->panels.lanes);
        for (int64_t slab = 0; slab < slabs; slab++) {
            const voxen_span depth = voxen_part(channels, slab, slabs);
            const bool is_last = slab + 1 == slabs && p + 1 == work->panels.end;
            panel.in = voxen_element(in, real, depth.begin);
            panel.weights = voxen_element(weights, real, depth.begin * voxen_length(cols));
            panel.depth = voxen_length(depth);
            panel.next_in = voxen_element(in, real, depth.end % channels);
            panel.next_from = is_last ? following : panel.from;
            panel.upcoming = &work->output;
            job->kernels->gather_panel(&panel);
        }
    }
}

static void finish_block(const gather_job *job, const block *work)
{
    const voxen_dtype real = job->kernels->real;
    const int64_t first = voxen_panel_cols(&job->panels, work->panels.begin).begin;
    const int64_t end = voxen_panel_cols(&job->panels, work->panels.end - 1).end;
    const int64_t cols = voxen_min(end, job->out->cols) - first;

    voxen_matrix sums = voxen_host_matrix(voxen_element(work->sums, real, first),
                                          voxen_length(work->rows), cols, real);
    sums.stride = job->sums_stride;
    voxen_matrix out = voxen_row_view(job->out, work->rows);
    out = voxen_columns(&out, first, cols);
    voxen_matrix residual;
    const voxen_epilogue epilogue =
        voxen_epilogue_within(&job->epilogue, &residual, work->rows, first, &out);
    job->kernels->affine(&out, &sums, &epilogue);
}

static void run_block(const void *argument, int64_t task, int32_t worker)
{
    const gather_job *job = argument;
    const voxen_dtype real = job->kernels->real;
    const int64_t first = task / job->strips * job->block_rows;
    block work = {.rows = {first, voxen_min(first + job->block_rows, job->out->rows)},
                  .panels = voxen_part(job->panels.count, task % job->strips, job->strips),
                  .sums = job->memory + (size_t)worker * job->worker_bytes};
    work.widened = voxen_element(work.sums, real, job->block_rows * job->sums_stride);
    work.in = job->lists.starts ? *job->in : voxen_row_view(job->in, work.rows);
    work.first_sum = job->lists.starts ? first : 0;
    const voxen_matrix out = voxen_row_view(job->out, work.rows);
    work.output =
        (voxen_upcoming){out.data, voxen_element(out.data, out.dtype, (out.rows - 1) * out.stride)};
    memset(work.sums, 0,
           (size_t)(voxen_length(work.rows) * job->sums_stride * voxen_element_bytes(real)));

    for (block_pairs pairs = find_pairs(job, &work, 0); pairs.from.count > 0;) {
        const block_pairs next = find_pairs(job, &work, pairs.j + 1);
        add_offset(job, &work, &pairs, &next);
        pairs = next;
    }
    finish_block(job, &work);
}

voxen_status voxen_cpu_gather_dense(voxen_context *ctx, const voxen_matrix *out,
                                    const voxen_matrix *in, const voxen_table *table,
                                    const voxen_packed *packed, const voxen_epilogue *epilogue)
{
    const voxen_cpu *cpu = voxen_cpu_of(ctx);
    const voxen_cpu_kernels *kernels = voxen_cpu_packed_kernels(packed);
    const voxen_gemm_shape shape = voxen_gather_shape(out, in, packed);
    gather_job job = {
        .kernels = kernels,
        .out = out,
        .in = in,
        .packed = packed,
        .epilogue = epilogue ? *epilogue : (voxen_epilogue){0},
        .lists = table ? voxen_pair_lists_of(table) : (voxen_pair_lists){0},
        .counting = cpu->counting,
        .panels = voxen_panels_of(kernels, out->cols),
        .block_rows = block_rows(ctx, &shape),
        .sums_stride = voxen_spread_stride(out->cols, kernels->real),
        .widened_stride = widened_stride(in->dtype, in->cols),
        .worker_bytes = worker_bytes(ctx, &shape),
    };
    const int64_t blocks = voxen_ceil_div(out->rows, job.block_rows);
    job.strips = voxen_min(voxen_ceil_div(cpu->workers.threads, blocks), job.panels.count);
    const int64_t tasks = blocks * job.strips;
    job.memory =
        voxen_scratch(ctx, (size_t)voxen_workers_for(&cpu->workers, tasks) * job.worker_bytes,
                      "the sums of a convolution");
    if (!job.memory)
        return VOXEN_ERR_MEMORY;
    voxen_count_route(ctx, (voxen_route)packed->kernel);
    voxen_cpu_run(ctx, run_block, &job, tasks);
    return VOXEN_OK;
}
