/* Pair-GEMM for cards without wgmma. All threads both gather and multiply. Warps divide the tile,
 * or if it is small, the pairs of each step. */
#pragma once

#include "cuda/pair/stages.cuh"

namespace voxen {

/* Product is a warp's share. BLOCKS is how many the registers of a multiprocessor are to hold. */
template <class Product_, int WARPS_DOWN, int WARPS_ACROSS_, int PAIR_WARPS_, int PAIRS, int STAGES,
          int BLOCKS_>
struct TiledShape
    : PairShape<typename Product_::Copies, WARPS_DOWN * WARPS_ACROSS_ * PAIR_WARPS_ * WARP,
                WARPS_DOWN * Product_::ROWS, WARPS_ACROSS_ * Product_::COLUMNS, PAIRS, STAGES,
                Product_::UNITS, Product_::PARTS, Product_::SWIZZLED> {
    using Product = Product_;
    static constexpr int WARPS_ACROSS = WARPS_ACROSS_, TILE_WARPS = WARPS_DOWN * WARPS_ACROSS;
    static constexpr int PAIR_WARPS = PAIR_WARPS_, BLOCKS = BLOCKS_;
};

/* Leaves the sums over all pairs in the first warps. It reuses the stages. */
template <class Shape, int COUNT>
__device__ __forceinline__ void add_pair_warps(float (&sums)[COUNT])
{
    constexpr int OWNERS = Shape::TILE_WARPS * WARP, OTHERS = Shape::THREADS - OWNERS;
    static_assert(COUNT * OTHERS * sizeof(float) <= Shape::SHARED_BYTES);
    float *shared = &shared_at<float>(shared_memory());
    __syncthreads();
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        if (threadIdx.x >= OWNERS)
            shared[i * OTHERS + threadIdx.x - OWNERS] = sums[i];
    __syncthreads();
    if (threadIdx.x >= OWNERS)
        return;
#pragma unroll
    for (int i = 0; i < COUNT; i++)
#pragma unroll
        for (int first = 0; first < OTHERS; first += OWNERS)
            sums[i] += shared[i * OTHERS + first + threadIdx.x];
}

template <class Shape, class Product = typename Shape::Product>
__global__ void __launch_bounds__(Shape::THREADS, Product::IN_CODE ? Shape::BLOCKS : 1)
    pair_tiled(const __grid_constant__ voxen_pair_job job)
{
    await_earlier_kernels<Successor::HELD>();
    if constexpr (Product::IN_CODE) {
        constexpr int WARP_PAIRS = Shape::PAIRS / Shape::PAIR_WARPS;
        static_assert(WARP_PAIRS % Product::DEPTH == 0);
        const PairShare share(job);
        if (share.is_idle())
            return;
        const int warp = threadIdx.x / WARP % Shape::TILE_WARPS;
        const int first_pair = threadIdx.x / WARP / Shape::TILE_WARPS * WARP_PAIRS;
        const int row = warp / Shape::WARPS_ACROSS * Product::ROWS;
        const int col = warp % Shape::WARPS_ACROSS * Product::COLUMNS;
        PairLoader<Shape> loader(job, share);
        Pipeline<Shape, decltype(loader)> pipeline(loader, shared_memory());
        Product product;
        product.template add_steps<WARP_PAIRS / Product::DEPTH>(pipeline, [&](uint32_t stage,
                                                                              int slice) {
            const int pair = first_pair + slice * Product::DEPTH;
            return Product::template read<Shape>(stage + pair * Shape::Layout::ROW_BYTES, row, col);
        });
        admit_next_kernel();
        if constexpr (Shape::PAIR_WARPS > 1)
            add_pair_warps<Shape>(product.sums);
        if (first_pair == 0)
            product.store([&](int down, int across, auto sums) {
                share.store(job, row + down, col + across, sums);
            });
    }
}

template <class Shape>
voxen_status launch_tiled(voxen_context *ctx, const voxen_pair_job *job)
{
    static_assert(Shape::SHARED_BYTES <= Shape::Copies::SHARED_LIMIT);
    return launch(ctx, PAIR_ACTION, pair_tiled<Shape>,
                  {pair_blocks(*job), Shape::THREADS, Shape::SHARED_BYTES}, *job);
}

template <class Shape>
constexpr voxen_pair_tile
describe_tile(decltype(voxen_pair_tile::launch) launch = launch_tiled<Shape>)
{
    return {launch, Shape::ROWS, Shape::COLUMNS, Shape::BLOCKS, Shape::SHARED_BYTES};
}

} // namespace voxen
