/* A table in the caller's row order: as a matrix, and as lists of pairs shared out among blocks. */
#include <algorithm>

#include "cuda/runtime/aside.h"
#include "cuda/tables/table.cuh"
#include "cuda/toolkit/numbers.cuh"

namespace voxen {
namespace {

constexpr int MAX_JOBS = 16;
constexpr int ROWS_PER_THREAD = 8;
constexpr int CHUNK_ROWS = BLOCK * ROWS_PER_THREAD;

struct ListJob {
    voxen_table_view table;
    voxen_pairs_view pairs;
    int32_t chunks;
    int64_t first_block; /* One block takes one chunk of rows for one list. */
};

struct ListBatch {
    ListJob jobs[MAX_JOBS];
    int32_t count;
    int32_t *chunk_counts; /* Per block. */
    int32_t budgets[VOXEN_PAIR_BUDGETS];
};

struct Chunk {
    const ListJob &job;
    int list;
    int index;
    int32_t first_row; /* Of this thread, whose rows are a warp apart. */
    uint32_t hits;     /* Which of them have a pair. */
};

__device__ Chunk read_chunk(const ListBatch &batch)
{
    int which = 0;
    while (which + 1 < batch.count && blockIdx.x >= batch.jobs[which + 1].first_block)
        which++;
    const ListJob &job = batch.jobs[which];
    const int block = (int)(blockIdx.x - job.first_block), index = block % job.chunks;
    const int warp_first = (int)threadIdx.x / WARP * WARP * ROWS_PER_THREAD;
    Chunk chunk{job, block / job.chunks, index, index * CHUNK_ROWS + warp_first + lane_index(), 0};
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++)
        chunk.hits |= has_neighbour(job.table, chunk.first_row + i * WARP, chunk.list) << i;
    return chunk;
}

__global__ void count_pairs(const __grid_constant__ ListBatch batch)
{
    await_earlier_kernels();
    const int total = block_sum(__popc(read_chunk(batch).hits));
    if (threadIdx.x == 0)
        batch.chunk_counts[blockIdx.x] = total;
}

__global__ void write_pairs(const __grid_constant__ ListBatch batch)
{
    await_earlier_kernels();
    const Chunk chunk = read_chunk(batch);
    const ListJob &job = chunk.job;
    int32_t targets[ROWS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++)
        if (chunk.hits >> i & 1)
            targets[i] = neighbour_of(job.table, chunk.first_row + i * WARP, chunk.list);

    int earlier = 0;
    for (int i = threadIdx.x; i < chunk.index; i += BLOCK)
        earlier += batch.chunk_counts[blockIdx.x - chunk.index + i];
    earlier = block_sum(earlier);
    const Prefix prefix = block_prefix(__popc(chunk.hits));
    voxen_pair *next = job.pairs.pairs + (int64_t)chunk.list * job.pairs.capacity + earlier +
                       uniform(prefix.before);
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++) {
        const uint32_t lanes = __ballot_sync(ALL_LANES, chunk.hits >> i & 1);
        if (chunk.hits >> i & 1)
            next[__popc(lanes & ((1U << lane_index()) - 1))] = {targets[i],
                                                                chunk.first_row + i * WARP};
        next += __popc(lanes);
    }
    if (threadIdx.x == 0 && chunk.index == job.chunks - 1)
        job.pairs.counts[chunk.list] = earlier + prefix.total;
}

__device__ int blocks_for(const voxen_pairs_view &pairs, int offset, int32_t share)
{
    if (offset >= pairs.volume)
        return 0;
    const int list = offset < pairs.lists ? offset : pairs.volume - 1 - offset;
    return ceil_div<uint32_t>(pairs.counts[list], share);
}

/* One block finds the fewest pairs per block that keep one table within one budget. In each round,
 * every warp tries one candidate. */
__global__ void __launch_bounds__(MAX_BLOCK) share_blocks(const __grid_constant__ ListBatch batch)
{
    await_earlier_kernels();
    const voxen_pairs_view &pairs = batch.jobs[blockIdx.y].pairs;
    const int budget = max(batch.budgets[blockIdx.x], pairs.volume);
    const int candidates = blockDim.x / WARP;
    int32_t low = VOXEN_MIN_PAIRS_PER_BLOCK, share = max(pairs.capacity, low);
    while (low < share) {
        const int32_t spacing = ceil_div(share - low, candidates);
        const int32_t candidate = low + threadIdx.x / WARP * spacing;
        int64_t blocks = 0;
        for (int offset = lane_index(); offset < pairs.volume; offset += WARP)
            blocks += blocks_for(pairs, offset, candidate);
        const int too_small = __syncthreads_count(warp_sum(blocks) > budget) / WARP;
        share = min(share, low + too_small * spacing);
        low = too_small > 0 ? low + (too_small - 1) * spacing + 1 : share;
    }

    int32_t *first_blocks = pairs.first_blocks + blockIdx.x * (pairs.volume + 1);
    int earlier = 0;
    for (int first = 0; first <= pairs.volume; first += blockDim.x) {
        const int offset = first + threadIdx.x;
        const Prefix prefix = block_prefix(blocks_for(pairs, offset, share));
        if (offset <= pairs.volume)
            first_blocks[offset] = earlier + prefix.before;
        earlier += prefix.total;
    }
}

voxen_status build_batch(voxen_context *ctx, voxen_table *const *tables, int count)
{
    ListBatch batch{};
    batch.count = count;
    for (int i = 0; i < VOXEN_PAIR_BUDGETS; i++)
        batch.budgets[i] = voxen_pair_budget(ctx, i, 1);
    voxen_buffer_part parts[MAX_JOBS];
    for (int i = 0; i < count; i++)
        parts[i] = {&tables[i]->pairs, voxen_view_pairs(&batch.jobs[i].pairs, tables[i])};
    VOXEN_TRY(voxen_buffers_allocate(ctx, parts, count, "pair lists"));
    int64_t blocks = 0;
    for (int i = 0; i < count; i++) {
        ListJob &job = batch.jobs[i];
        voxen_view_pairs(&job.pairs, tables[i]);
        voxen_view_table(&job.table, tables[i]);
        job.chunks = ceil_div(job.table.rows, CHUNK_ROWS);
        job.first_block = blocks;
        blocks += (int64_t)job.chunks * job.pairs.lists;
    }
    batch.chunk_counts = scratch<int32_t>(ctx, blocks, "counting pairs");
    if (!batch.chunk_counts)
        return VOXEN_ERR_MEMORY;
    const char *action = "build pair lists";
    VOXEN_TRY(launch(ctx, action, count_pairs, threads_for(blocks * BLOCK), batch));
    VOXEN_TRY(launch(ctx, action, write_pairs, threads_for(blocks * BLOCK), batch));
    return launch(ctx, action, share_blocks, {dim3(VOXEN_PAIR_BUDGETS, count), MAX_BLOCK, 0},
                  batch);
}

__global__ void export_table(Rows out, const __grid_constant__ voxen_table_view table)
{
    await_earlier_kernels();
    for (int64_t i = thread_index(); i < (int64_t)table.rows * table.volume; i += thread_count()) {
        const int32_t row = (int32_t)(i / table.volume), offset = (int32_t)(i % table.volume);
        *out.at<int32_t>(row, offset) =
            has_neighbour(table, row, offset) ? neighbour_of(table, row, offset) : VOXEN_NO_ROW;
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_build_pairs(voxen_context *ctx, voxen_table *const *tables, int32_t count)
{
    const bool defers = voxen_cuda_may_defer(ctx, VOXEN_DEFER_PAIR_LISTS);
    if (defers)
        VOXEN_TRY(voxen_cuda_begin_aside(ctx));
    voxen_status status = VOXEN_OK;
    for (int first = 0; first < count && status == VOXEN_OK; first += MAX_JOBS)
        status = build_batch(ctx, tables + first, std::min(MAX_JOBS, count - first));
    if (defers && (status = voxen_cuda_end_aside(ctx, status)) != VOXEN_OK)
        (void)voxen_cuda_finish_deferred(ctx, ctx->deferrals);
    for (int i = 0; i < count && status != VOXEN_OK; i++)
        voxen_buffer_free(&tables[i]->pairs);
    return status;
}

voxen_status voxen_cuda_export_neighbours(voxen_context *ctx, const voxen_matrix *out,
                                          const voxen_table *table)
{
    voxen_table_view view;
    voxen_view_table(&view, table);
    return launch(ctx, "export a neighbour table", export_table,
                  striding_over(ctx, out->rows * out->cols), out, view);
}
