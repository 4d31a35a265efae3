/* Neighbours and farthest points, in a box tree. */
#include "core/nearest.h"
#include "cuda/toolkit/launch.cuh"

namespace voxen {
namespace {

constexpr int QUERY_THREADS = 64, SAMPLING_THREADS = 1024, SAMPLING_WARPS = SAMPLING_THREADS / WARP;

__global__ void work_on_tree(const __grid_constant__ voxen_tree_stage stage, int64_t count)
{
    await_earlier_kernels();
    if (thread_index() < count)
        voxen_work_on_tree(&stage, (int32_t)thread_index());
}

voxen_status run_stage(voxen_context *ctx, const voxen_tree_stage *stage, int64_t count)
{
    return launch(ctx, "build a search tree", work_on_tree, threads_for(count), *stage, count);
}

__global__ void __launch_bounds__(QUERY_THREADS)
    answer_queries(const __grid_constant__ voxen_search_job job,
                   const __grid_constant__ voxen_box_tree tree)
{
    await_earlier_kernels<Successor::HELD>();
    if (thread_index() < job.rows.rows)
        voxen_answer_query(&job, &tree, thread_index());
}

__device__ uint64_t warp_max(uint64_t key)
{
#if __CUDA_ARCH__ >= 800
    const uint32_t high = __reduce_max_sync(ALL_LANES, uint32_t(key >> 32));
    return (uint64_t)high << 32 |
           __reduce_max_sync(ALL_LANES, key >> 32 == high ? uint32_t(key) : 0);
#else
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        key = max(key, (uint64_t)__shfl_xor_sync(ALL_LANES, key, distance));
    return key;
#endif
}

/* A block takes one item. Each thread watches some buckets, and its warp updates those that a
 * sample reaches. Adjacent buckets belong to different warps. */
__global__ void __launch_bounds__(SAMPLING_THREADS)
    sample_items(const __grid_constant__ voxen_sampling_job job,
                 const __grid_constant__ voxen_box_tree tree, float *distances, uint64_t *farthest)
{
    await_earlier_kernels<Successor::HELD>();
    __shared__ uint64_t of_warps[2][SAMPLING_WARPS];
    const int item = blockIdx.x, warp = threadIdx.x / WARP, lane = lane_index();
    const int32_t first = tree.curves[0].starts[item], end = tree.curves[0].starts[item + 1];
    const int32_t end_bucket = (int32_t)ceil_div<int64_t>(end, VOXEN_BUCKET_POINTS);
    const int32_t first_sample = job.sample_starts[item], end_sample = job.sample_starts[item + 1];
    farthest += item; /* Two items may share a bucket. */
    for (int32_t number = first_sample, row = first; number < end_sample; number++) {
        if (threadIdx.x == 0)
            job.rows[number] = row;
        const voxen_tree_point sample = voxen_point_of(&job.points, row);
        const bool is_first = number == first_sample;
        const auto update = [&](int32_t bucket) {
            uint64_t key = 0;
#pragma unroll
            for (int i = 0; i < VOXEN_BUCKET_POINTS; i += WARP) {
                const int64_t place = (int64_t)bucket * VOXEN_BUCKET_POINTS + i + lane;
                if (place >= first && place < end)
                    key = max(key, voxen_meet_sample(distances + place, tree.points + place,
                                                     &sample, is_first));
            }
            return warp_max(key);
        };

        uint64_t best = 0;
        for (int32_t base = first / VOXEN_BUCKET_POINTS + warp; base < end_bucket;
             base += SAMPLING_THREADS) {
            const int32_t own = base + lane * SAMPLING_WARPS;
            uint64_t key = own < end_bucket && !is_first ? farthest[own] : 0;
            const bool is_reached =
                own < end_bucket &&
                (is_first ||
                 voxen_reaches_bucket(tree.boxes[VOXEN_BUCKET_LEVEL] + own, &sample, key));
            for (uint32_t lanes = __ballot_sync(ALL_LANES, is_reached); lanes;) {
                const int owner = pop_lowest(lanes);
                const uint64_t updated = update(base + owner * SAMPLING_WARPS);
                if (lane == owner)
                    farthest[own] = key = updated;
            }
            best = max(best, key);
        }
        best = warp_max(best);
        if (lane == 0)
            of_warps[number % 2][warp] = best;
        __syncthreads();
        row = voxen_row_of_key(warp_max(of_warps[number % 2][lane]));
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_find_neighbours(voxen_context *ctx, const voxen_search_job *job)
{
    voxen_box_tree tree;
    VOXEN_TRY(voxen_build_box_tree(ctx, &tree, &job->points, &job->queries, run_stage));
    const unsigned blocks = (unsigned)voxen_ceil_div(job->rows.rows, QUERY_THREADS);
    return launch(ctx, "find neighbours", answer_queries, {blocks, QUERY_THREADS, 0}, *job, tree);
}

voxen_status voxen_cuda_sample_farthest(voxen_context *ctx, const voxen_sampling_job *job)
{
    voxen_box_tree tree;
    VOXEN_TRY(voxen_build_box_tree(ctx, &tree, &job->points, nullptr, run_stage));
    const unsigned items = tree.curves[0].items;
    float *distances = scratch<float>(ctx, tree.counts[0], "distances");
    uint64_t *farthest =
        scratch<uint64_t>(ctx, (int64_t)items + tree.counts[1 + VOXEN_BUCKET_LEVEL], "distances");
    if (!distances || !farthest)
        return VOXEN_ERR_MEMORY;
    return launch(ctx, "sample points", sample_items, {items, SAMPLING_THREADS, 0}, *job, tree,
                  distances, farthest);
}
