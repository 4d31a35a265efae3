/* Pair-GEMM from sm_80 on. Warps divide the tile, or for the smallest one the pairs of each step.
 */
#include "cuda/pair/share.cuh"

namespace voxen {
namespace {

constexpr int WARP_COLUMNS = 32, STAGES = 3;

template <int SIDE, int WARP_ROWS_, int PAIR_WARPS_, int PAIRS>
struct Tile : PairTile<SIDE / WARP_ROWS_ *(SIDE / WARP_COLUMNS) * PAIR_WARPS_ * WARP, SIDE, SIDE,
                       PAIRS, STAGES> {
    static constexpr int WARP_ROWS = WARP_ROWS_, PAIR_WARPS = PAIR_WARPS_;
    static constexpr int FRAGMENTS = WARP_ROWS / MMA_ROWS, WARPS_ACROSS = SIDE / WARP_COLUMNS;
};

template <class Shape>
using Sums = float[Shape::FRAGMENTS][WARP_COLUMNS / 2];

template <class Shape>
__device__ uint4 load_operand(uint32_t side, int pair, int channel)
{
    return load_transposed_matrices(side + channel / Shape::WIDTH * Shape::PANEL_BYTES +
                                    Shape::Layout::offset(pair, channel % Shape::WIDTH / CHUNK));
}

/* Adds the 16 pairs from `pair` on. */
template <class T, class Shape>
__device__ __forceinline__ void add_pairs(Sums<Shape> &sums, uint32_t stage, int pair, int row,
                                          int col)
{
    const int within = lane_index() % 8, odd = lane_index() / 8 % 2 * 8,
              upper = lane_index() / 16 * 8;
    uint4 targets[Shape::FRAGMENTS];
#pragma unroll
    for (int i = 0; i < Shape::FRAGMENTS; i++)
        targets[i] = load_operand<Shape>(stage, pair + upper + within, row + i * MMA_ROWS + odd);
#pragma unroll
    for (int j = 0; j < WARP_COLUMNS; j += 2 * MMA_COLUMNS) {
        const uint4 query =
            load_operand<Shape>(stage + Shape::QUERY_AT, pair + odd + within, col + j + upper);
#pragma unroll
        for (int i = 0; i < Shape::FRAGMENTS; i++) {
            mma<T>(sums[i] + j / 2, targets[i], query.x, query.y);
            mma<T>(sums[i] + j / 2 + MMA_SUMS, targets[i], query.z, query.w);
        }
    }
}

/* Leaves the sum over the warps in the first. It reuses the stages. */
template <class Shape>
__device__ __forceinline__ void add_warps(Sums<Shape> &sums)
{
    constexpr int COUNT = WARP_COLUMNS / 2;
    float *shared = static_cast<float *>(__cvta_shared_to_generic(aligned_shared_memory()));
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Shape::FRAGMENTS * COUNT; i++)
        shared[i * Shape::THREADS + threadIdx.x] = sums[i / COUNT][i % COUNT];
    __syncthreads();
    if (threadIdx.x >= WARP)
        return;
#pragma unroll
    for (int i = 0; i < Shape::FRAGMENTS * COUNT; i++)
#pragma unroll
        for (int warp = 1; warp < Shape::PAIR_WARPS; warp++)
            sums[i / COUNT][i % COUNT] += shared[i * Shape::THREADS + warp * WARP + threadIdx.x];
}

template <class T, class Shape>
__global__ void __launch_bounds__(Shape::THREADS, 2)
    pair_mma(const __grid_constant__ voxen_pair_job job)
{
    await_earlier_kernels<Successor::HELD>();
    if constexpr (IN_SM80_CODE) {
        constexpr int WARP_PAIRS = Shape::PAIRS / Shape::PAIR_WARPS;
        const PairShare share(job);
        if (share.is_idle())
            return;
        const int part = threadIdx.x / WARP % Shape::PAIR_WARPS;
        const int warp = threadIdx.x / WARP / Shape::PAIR_WARPS;
        const int row = warp / Shape::WARPS_ACROSS * Shape::WARP_ROWS;
        const int col = warp % Shape::WARPS_ACROSS * WARP_COLUMNS;
        PairLoader<Shape> loader(job, share);
        Sums<Shape> sums = {};
        for (int step = 0; step < loader.steps; step++) {
            await_copies<STAGES - 2>();
            __syncthreads();
            loader.load_next();
#pragma unroll
            for (int pair = 0; pair < WARP_PAIRS; pair += MMA_DEPTH)
                add_pairs<T, Shape>(sums, Shape::stage(step), part * WARP_PAIRS + pair, row, col);
        }
        if constexpr (Shape::PAIR_WARPS > 1)
            add_warps<Shape>(sums);
#pragma unroll
        for (int i = 0; i < Shape::FRAGMENTS; i++)
            if (part == 0)
                share.store_fragment<WARP_COLUMNS>(job, sums[i], row + i * MMA_ROWS, col);
    }
}

template <class Shape>
voxen_status launch_shape(voxen_context *ctx, const voxen_pair_job &job)
{
    return with_16_bit_type(job.dtype, [&](auto element) {
        return launch(ctx, "compute a weight gradient", pair_mma<decltype(element), Shape>,
                      {pair_blocks(job), Shape::THREADS, Shape::SHARED_BYTES}, job);
    });
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_pair_mma(voxen_context *ctx, const voxen_pair_job *job)
{
    switch (job->tile_rows) {
    case 32:
        return launch_shape<Tile<32, 32, 4, 128>>(ctx, *job);
    case 64:
        return launch_shape<Tile<64, 32, 1, 64>>(ctx, *job);
    default:
        return launch_shape<Tile<128, 64, 1, 32>>(ctx, *job);
    }
}
