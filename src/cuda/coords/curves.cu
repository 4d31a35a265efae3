/* Orders along curves. All those of one call share a radix sort. */
#include <algorithm>

#include "cuda/toolkit/launch.cuh"

namespace voxen {
namespace {

constexpr int COLUMNS = VOXEN_CURVE_COLUMNS, MEASURING_BLOCKS = 32;

/* A block leaves one extent in the mailbox. */
__global__ void __launch_bounds__(MAX_BLOCK)
    measure_rows(voxen_extent *extents, const int4 *coords, const voxen_set_summary *summary)
{
    await_earlier_kernels();
    const int32_t rows = summary->rows;
    __shared__ voxen_extent shared;
    if (threadIdx.x < COLUMNS)
        shared.lowest[threadIdx.x] = INT32_MAX, shared.highest[threadIdx.x] = INT32_MIN;
    __syncthreads();
    voxen_extent own = shared;
    for (int64_t row = thread_index(); row < rows; row += thread_count()) {
        const int4 site = coords[row];
        const int32_t values[COLUMNS] = {site.x, site.y, site.z, site.w};
#pragma unroll
        for (int col = 0; col < COLUMNS; col++) {
            own.lowest[col] = min(own.lowest[col], values[col]);
            own.highest[col] = max(own.highest[col], values[col]);
        }
    }
    __syncthreads();
#pragma unroll
    for (int col = 0; col < COLUMNS; col++) {
        atomicMin(&shared.lowest[col], own.lowest[col]);
        atomicMax(&shared.highest[col], own.highest[col]);
    }
    __syncthreads();
    if (threadIdx.x == 0)
        extents[blockIdx.x] = shared;
}

__global__ void write_words(uint32_t *words, const __grid_constant__ voxen_curve_job job)
{
    await_earlier_kernels();
    const int64_t row = thread_index();
    if (row >= job.rows)
        return;
    const uint64_t code = voxen_curve_code(&job, row);
    words[2 * row] = (uint32_t)code, words[2 * row + 1] = (uint32_t)(code >> 32);
}

/* The jobs' rows lie one after another, under keys with the job's number above `code_bits`. */
struct Jobs {
    voxen_curve_job at[VOXEN_MAX_SORTED_TOGETHER];
    int32_t first[VOXEN_MAX_SORTED_TOGETHER];
    int code_bits;
};

__global__ void list_codes(uint64_t *keys, int32_t *rows, const __grid_constant__ Jobs jobs)
{
    await_earlier_kernels();
    const voxen_curve_job &job = jobs.at[blockIdx.y];
    const int64_t row = thread_index();
    if (row >= job.rows)
        return;
    keys[jobs.first[blockIdx.y] + row] =
        (uint64_t)blockIdx.y << jobs.code_bits | voxen_curve_code(&job, row);
    rows[jobs.first[blockIdx.y] + row] = (int32_t)row;
}

/* The first place of an item also starts the empty ones before it. */
__global__ void hand_out(const uint64_t *keys, const int32_t *rows,
                         const __grid_constant__ Jobs jobs)
{
    await_earlier_kernels();
    const voxen_curve_job &job = jobs.at[blockIdx.y];
    const int64_t place = thread_index(), first = jobs.first[blockIdx.y];
    if (place > job.rows)
        return;
    const auto item_at = [&](int64_t at) {
        const uint64_t code = keys[first + at] ^ (uint64_t)blockIdx.y << jobs.code_bits;
        return (int32_t)(code >> VOXEN_CURVE_AXES * job.depth);
    };
    const int32_t last = place < job.rows ? item_at(place) : job.items;
    for (int32_t item = place > 0 ? item_at(place - 1) + 1 : 0; item <= last; item++)
        job.starts[item] = (int32_t)place;
    if (place < job.rows)
        job.order[place] = rows[first + place];
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_post_extent(voxen_context *ctx, const voxen_coord_set *set)
{
    static_assert(MEASURING_BLOCKS <= VOXEN_CUDA_MAILBOX_SETS);
    return launch(ctx, "measure coordinates", measure_rows, {MEASURING_BLOCKS, MAX_BLOCK, 0},
                  voxen_cuda(ctx)->mailbox->extents, reinterpret_cast<const int4 *>(set->coords),
                  set->summary);
}

void voxen_cuda_collect_extent(const voxen_context *ctx, voxen_extent *extent)
{
    const voxen_extent *parts = voxen_cuda(ctx)->mailbox->extents;
    *extent = parts[0];
    for (int block = 1; block < MEASURING_BLOCKS; block++) {
        for (int col = 0; col < COLUMNS; col++) {
            extent->lowest[col] = std::min(extent->lowest[col], parts[block].lowest[col]);
            extent->highest[col] = std::max(extent->highest[col], parts[block].highest[col]);
        }
    }
}

voxen_status voxen_cuda_measure_extent(voxen_context *ctx, voxen_extent *extent,
                                       const voxen_coord_set *set)
{
    VOXEN_TRY(voxen_cuda_post_extent(ctx, set));
    VOXEN_TRY(voxen_cuda_await_mailbox(ctx));
    voxen_cuda_collect_extent(ctx, extent);
    return VOXEN_OK;
}

voxen_status voxen_cuda_write_codes(voxen_context *ctx, uint32_t *words, const voxen_curve_job *job)
{
    return launch(ctx, "compute codes", write_words, threads_for(job->rows), words, *job);
}

voxen_status voxen_cuda_sort_along_curves(voxen_context *ctx, const voxen_curve_job *given,
                                          int32_t count)
{
    const char *action = "sort rows along curves";
    Jobs jobs{};
    int32_t total = 0, longest = 0;
    for (int32_t i = 0; i < count; i++) {
        jobs.at[i] = given[i];
        jobs.first[i] = total;
        jobs.code_bits = std::max(jobs.code_bits, voxen_code_bits(&given[i]));
        total += given[i].rows;
        longest = std::max(longest, given[i].rows);
    }
    uint64_t *keys = scratch<uint64_t>(ctx, total, "codes");
    int32_t *rows = scratch<int32_t>(ctx, total, "codes");
    if (!keys || !rows)
        return VOXEN_ERR_MEMORY;
    VOXEN_TRY(launch(ctx, action, list_codes, threads_for(longest, count), keys, rows, jobs));
    VOXEN_TRY(voxen_cuda_sort_by_keys(ctx, &keys, &rows, total,
                                      jobs.code_bits + voxen_bit_length(count - 1)));
    return launch(ctx, action, hand_out, threads_for(longest + 1L, count), keys, rows, jobs);
}
