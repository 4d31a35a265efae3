/* The weight gradient of a depthwise layer. Threads along x take vectors of the tile's channels,
 * and those along y share the pairs. */
#include <algorithm>

#include "cuda/pair/share.cuh"

namespace voxen {
namespace {

constexpr int TILE_CHANNELS = 128, STEP_PAIRS = 128, PAIRS_AT_ONCE = 4, BLOCKS = 4;

template <class V>
__device__ typename V::Stored load_side(const voxen_pair_side &side, int32_t row, int col)
{
    return V::load_if(row >= 0 && col < side.columns,
                      static_cast<const typename V::Element *>(side.data) + row * side.stride +
                          col);
}

template <class V>
__global__ void __launch_bounds__(BLOCK, BLOCKS)
    pair_depthwise(const __grid_constant__ voxen_pair_job job, int width)
{
    await_earlier_kernels<Successor::HELD>();
    using W = Wide<typename V::Element>;
    __shared__ W shared[BLOCK * V::COUNT];
    const PairShare share(job);
    if (share.is_idle())
        return;
    const int height = BLOCK / width, col = share.first_col + threadIdx.x % width * V::COUNT;
    const int places = share.steps<STEP_PAIRS>() * STEP_PAIRS;
    V sums{};
    for (int first = threadIdx.x / width; first < places; first += PAIRS_AT_ONCE * height) {
        voxen_pair pairs[PAIRS_AT_ONCE];
        typename V::Stored targets[PAIRS_AT_ONCE], queries[PAIRS_AT_ONCE];
#pragma unroll
        for (int i = 0; i < PAIRS_AT_ONCE; i++) {
            const uint32_t place = first + i * height;
            pairs[i] = share.pair<STEP_PAIRS>(place / STEP_PAIRS, place % STEP_PAIRS);
        }
#pragma unroll
        for (int i = 0; i < PAIRS_AT_ONCE; i++) {
            targets[i] = load_side<V>(job.target, share.target_of(pairs[i]), col);
            queries[i] = load_side<V>(job.query, share.query_of(pairs[i]), col);
        }
#pragma unroll
        for (int i = 0; i < PAIRS_AT_ONCE; i++)
            sums.add_product(targets[i], queries[i]);
    }
#pragma unroll
    for (int i = 0; i < V::COUNT; i++)
        shared[threadIdx.x * V::COUNT + i] = sums.at[i];
    __syncthreads();
    if (threadIdx.x >= width * V::COUNT)
        return;
    W total = 0;
    for (int y = 0; y < height; y++)
        total += shared[y * width * V::COUNT + threadIdx.x];
    share.store(job, 0, threadIdx.x, total);
}

voxen_status launch_depthwise(voxen_context *ctx, const voxen_pair_job *job)
{
    return with_values(job->dtype, job->in_vectors, [&](auto values) {
        using V = decltype(values);
        int width = 1;
        while (width * V::COUNT < std::min(job->partial_columns, TILE_CHANNELS))
            width *= 2;
        return launch(ctx, PAIR_ACTION, pair_depthwise<V>, {pair_blocks(*job), BLOCK, 0}, *job,
                      width);
    });
}

constexpr voxen_pair_tile TILES[] = {{launch_depthwise, 1, TILE_CHANNELS, BLOCKS, 0}};

} // namespace
} // namespace voxen

const voxen_pair_tiles voxen_pair_depthwise = voxen::tiles_of(voxen::TILES);
