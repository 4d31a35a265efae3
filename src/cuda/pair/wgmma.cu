/* Pair-GEMM on Hopper. Each warpgroup sums 64 target channels; all threads gather meanwhile. */
#include "cuda/pair/share.cuh"
#include "cuda/toolkit/f32_parts.cuh"
#include "cuda/toolkit/wgmma.cuh"

namespace voxen {
namespace {

constexpr int GROUP_ROWS = 64, SPLIT_PAIRS = 32;

template <int ROWS, int COLUMNS, int PAIRS, int STAGES, int PARTS = 1>
using Tile = PairTile<ROWS / GROUP_ROWS * WARPGROUP, ROWS, COLUMNS, PAIRS, STAGES, PARTS>;

template <int ROWS, int COLUMNS>
using SplitTile = Tile<ROWS, COLUMNS, SPLIT_PAIRS, ROWS == COLUMNS ? 4 : 3, PARTS>;

/* The next step's copies start while the products run. */
template <class T, class Shape>
__device__ __forceinline__ void add_step(float (&sums)[Shape::COLUMNS / 2],
                                         PairLoader<Shape> &loader, uint32_t stage, int warpgroup)
{
    constexpr int DEPTH_CHUNKS = MMA_DEPTH * Shape::Layout::CHUNKS;
    constexpr int PART_CHUNKS = Shape::PART_BYTES / VECTOR_BYTES;
    const uint64_t target =
        describe_panel<Shape::WIDTH>(stage + warpgroup * Shape::PANEL_BYTES, Shape::PANEL_BYTES);
    const uint64_t query =
        describe_panel<Shape::WIDTH>(stage + Shape::QUERY_AT, Shape::PANEL_BYTES);
    pin_sums(sums);
    begin_wgmma();
#pragma unroll
    for (int product = Shape::PARTS == 1 ? PART_PRODUCTS - 1 : 0; product < PART_PRODUCTS;
         product++) {
        const PartPair parts = part_product(product);
#pragma unroll
        for (int i = 0; i < Shape::PAIRS / MMA_DEPTH; i++)
            wgmma<Operand<T>, true>(sums, target + parts.left * PART_CHUNKS + i * DEPTH_CHUNKS,
                                    query + parts.right * PART_CHUNKS + i * DEPTH_CHUNKS);
    }
    commit_wgmma();
    loader.load_next();
    await_wgmma<0>();
    pin_sums(sums);
}

template <class T, class Shape>
__global__ void __launch_bounds__(Shape::THREADS)
    pair_wgmma(const __grid_constant__ voxen_pair_job job)
{
    await_earlier_kernels<Successor::HELD>();
    if constexpr (IN_SM90A_CODE) {
        const PairShare share(job);
        if (uniform(share.is_idle()))
            return;
        const int warpgroup = uniform((int)threadIdx.x / WARPGROUP);
        PairLoader<Shape> loader(job, share);
        const int steps = uniform(loader.steps);
        float total[Shape::COLUMNS / 2] = {};
        for (int step = 0; step < steps; step++) {
            await_copies<Shape::STAGES - 2>();
            fence_async_proxy();
            __syncthreads();
            if constexpr (Shape::PARTS == 1) {
                add_step<T>(total, loader, Shape::stage(step), warpgroup);
            } else {
                float sums[Shape::COLUMNS / 2] = {};
                add_step<T>(sums, loader, Shape::stage(step), warpgroup);
                add_sums(total, sums);
            }
        }
        admit_next_kernel();
        share.store_fragment<Shape::COLUMNS>(job, total, threadIdx.x / WARP * MMA_ROWS, 0);
    }
}

template <class Shape>
voxen_status launch_shape(voxen_context *ctx, const voxen_pair_job &job)
{
    const auto run = [&](auto element) {
        return launch(ctx, "compute a weight gradient", pair_wgmma<decltype(element), Shape>,
                      {pair_blocks(job), Shape::THREADS, Shape::SHARED_BYTES}, job);
    };
    if constexpr (Shape::PARTS == 1)
        return with_16_bit_type(job.dtype, run);
    else
        return run(float());
}

template <int ROWS>
voxen_status launch_split(voxen_context *ctx, const voxen_pair_job &job)
{
    return job.tile_columns == 64 ? launch_shape<SplitTile<ROWS, 64>>(ctx, job)
                                  : launch_shape<SplitTile<ROWS, 128>>(ctx, job);
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_pair_wgmma(voxen_context *ctx, const voxen_pair_job *job)
{
    if (job->dtype == VOXEN_F32)
        return job->tile_rows == 64 ? launch_split<64>(ctx, *job) : launch_split<128>(ctx, *job);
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
