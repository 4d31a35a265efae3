/* Pair-GEMM on Hopper. Each warpgroup sums 64 target channels; all threads gather meanwhile. */
#include "cuda/hopper.cuh"
#include "cuda/pair_share.cuh"

namespace voxen {
namespace {

constexpr int GROUP_ROWS = 64;

template <int ROWS, int COLUMNS, int PAIRS, int STAGES>
using Tile = PairTile<ROWS / GROUP_ROWS * WARPGROUP, ROWS, COLUMNS, PAIRS, STAGES>;

template <class T, class Shape>
__global__ void __launch_bounds__(Shape::THREADS)
    pair_wgmma(const __grid_constant__ voxen_pair_job job)
{
    if constexpr (IN_SM90A_CODE) {
        constexpr int DEPTH_CHUNKS = MMA_DEPTH * Shape::Layout::CHUNKS;
        const PairShare share(job);
        if (uniform(share.is_idle()))
            return;
        const int warpgroup = uniform((int)threadIdx.x / WARPGROUP);
        PairLoader<Shape> loader(job, share);
        const int steps = uniform(loader.steps);
        float sums[Shape::COLUMNS / 2] = {};
        for (int step = 0; step < steps; step++) {
            await_copies<Shape::STAGES - 2>();
            fence_async_proxy();
            __syncthreads();
            const uint32_t stage = Shape::stage(step);
            const uint64_t target = describe_panel<Shape::WIDTH>(
                stage + warpgroup * Shape::PANEL_BYTES, Shape::PANEL_BYTES);
            const uint64_t query =
                describe_panel<Shape::WIDTH>(stage + Shape::QUERY_AT, Shape::PANEL_BYTES);
            pin_sums(sums);
            begin_wgmma();
#pragma unroll
            for (int i = 0; i < Shape::PAIRS / MMA_DEPTH; i++)
                wgmma<T, true>(sums, target + i * DEPTH_CHUNKS, query + i * DEPTH_CHUNKS);
            commit_wgmma();
            loader.load_next();
            await_wgmma<0>();
            pin_sums(sums);
        }
        share.store_fragment<Shape::COLUMNS>(job, sums, threadIdx.x / WARP * MMA_ROWS, 0);
    }
}

template <class Shape>
voxen_status launch_shape(voxen_context *ctx, const voxen_pair_job &job)
{
    return with_16_bit_type(job.dtype, [&](auto element) {
        return launch(ctx, "compute a weight gradient", pair_wgmma<decltype(element), Shape>,
                      {pair_blocks(job), Shape::THREADS, Shape::SHARED_BYTES}, job);
    });
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_pair_wgmma(voxen_context *ctx, const voxen_pair_job *job)
{
    if (job->tile_rows == 64)
        return job->tile_columns == 64 ? launch_shape<Tile<64, 64, 128, 3>>(ctx, *job)
                                       : launch_shape<Tile<64, 128, 64, 4>>(ctx, *job);
    switch (job->tile_columns) {
    case 64:
        return launch_shape<Tile<128, 64, 64, 4>>(ctx, *job);
    case 128:
        return launch_shape<Tile<128, 128, 128, 3>>(ctx, *job);
    default:
        return launch_shape<Tile<128, 256, 64, 4>>(ctx, *job);
    }
}
