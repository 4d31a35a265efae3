/* Pair-GEMM on Hopper. Each warpgroup sums 64 target channels; all threads gather meanwhile. */
#include "cuda/pair/mma.cuh"
#include "cuda/toolkit/wgmma.cuh"

namespace voxen {
namespace {

constexpr int GROUP_ROWS = 64, SPLIT_PAIRS = 32;

template <int ROWS, int COLUMNS, int PAIRS, int STAGES, int PARTS = 1>
using Tile =
    PairShape<AsyncCopies, ROWS / GROUP_ROWS * WARPGROUP, ROWS, COLUMNS, PAIRS, STAGES, 1, PARTS>;

template <int ROWS, int COLUMNS>
using SplitTile = Tile<ROWS, COLUMNS, SPLIT_PAIRS, ROWS == COLUMNS ? 4 : 3, PARTS>;

/* The next step's copies start while the products run. */
template <class T, class Shape>
__device__ __forceinline__ void add_step(float (&sums)[Shape::COLUMNS / 2],
                                         Pipeline<Shape, PairLoader<Shape>> &pipeline,
                                         uint32_t stage, int warpgroup)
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
    pipeline.refill();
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
        Pipeline<Shape, decltype(loader)> pipeline(loader, aligned_shared_memory());
        float total[Shape::COLUMNS / 2] = {};
        for (;;) {
            const Step step = pipeline.await_step(fence_async_proxy);
            if (!step.note)
                break;
            if constexpr (Shape::PARTS == 1) {
                add_step<T>(total, pipeline, step.stage, warpgroup);
            } else {
                float sums[Shape::COLUMNS / 2] = {};
                add_step<T>(sums, pipeline, step.stage, warpgroup);
                add_sums(total, sums);
            }
        }
        admit_next_kernel();
#pragma unroll
        for (int j = 0; j < Shape::COLUMNS / FRAGMENT; j++)
            store_fragment(Ampere<Operand<T>>(), total + j * FRAGMENT_SUMS,
                           [&](int row, int col, float4 sums) {
                               share.store(job, threadIdx.x / WARP * MMA_ROWS + row,
                                           j * FRAGMENT + col, sums);
                           });
    }
}

template <class Shape>
voxen_status launch_shape(voxen_context *ctx, const voxen_pair_job *job)
{
    const auto run = [&](auto element) {
        return launch(ctx, PAIR_ACTION, pair_wgmma<decltype(element), Shape>,
                      {pair_blocks(*job), Shape::THREADS, Shape::SHARED_BYTES + PANEL_ALIGNMENT},
                      *job);
    };
    if constexpr (Shape::PARTS == 1)
        return with_16_bit_type(job->dtype, run);
    else
        return run(float());
}

/* Shared memory limits the blocks before registers do. */
template <class Shape>
constexpr voxen_pair_tile tile()
{
    return {launch_shape<Shape>, Shape::ROWS, Shape::COLUMNS, 2,
            Shape::SHARED_BYTES + PANEL_ALIGNMENT};
}

constexpr voxen_pair_tile TILES[] = {
    tile<Tile<128, 128, 128, 3>>(), tile<Tile<128, 256, 64, 4>>(), tile<Tile<128, 64, 64, 4>>(),
    tile<Tile<64, 128, 64, 4>>(),   tile<Tile<64, 64, 128, 3>>(),
};

constexpr voxen_pair_tile PARTS_TILES[] = {
    tile<SplitTile<128, 128>>(),
    tile<SplitTile<128, 64>>(),
    tile<SplitTile<64, 128>>(),
    tile<SplitTile<64, 64>>(),
};

} // namespace
} // namespace voxen

const voxen_pair_tiles voxen_pair_wgmma = voxen::tiles_of(voxen::TILES);
const voxen_pair_tiles voxen_pair_wgmma_parts = voxen::tiles_of(voxen::PARTS_TILES);
