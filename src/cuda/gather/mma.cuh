/* The tiled gather-GEMM on mma.sync. The warps divide the tile. */
#pragma once

#include "cuda/gather/epilogue.cuh"
#include "cuda/gather/fragments.cuh"
#include "cuda/gather/tiled.cuh"

namespace voxen {

template <class Mma, int STRIPS, int COLUMNS, int WIDTH, int WARPS_DOWN, int WARPS_ACROSS,
          int STAGES, int BLOCKS>
class MmaMultiplier {
public:
    using Shape = TileShape<typename Mma::Copies, STRIPS, COLUMNS, WIDTH, WARPS_DOWN * WARPS_ACROSS,
                            STAGES, BLOCKS, Mma::PARTS>;
    static constexpr bool IN_CODE = Mma::IN_CODE;

    __device__ static uint32_t note(const int32_t *) { return 1; }

    template <class Steps>
    __device__ __forceinline__ void add_steps(Steps &pipeline)
    {
        constexpr int SLICES = Shape::Rows::ROW_BYTES / sizeof(T) / Mma::DEPTH;
        product_.template add_steps<SLICES>(pipeline, read);
    }

    __device__ __forceinline__ void store(const voxen_gather_job &job, int first_strip,
                                          TileStart start)
    {
        RowPair rows[DOWN];
#pragma unroll
        for (int i = 0; i < DOWN; i++)
            rows[i] = fragment_rows(job.table, first_strip, first_row() + i * FRAGMENT);
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                arrange_sums(Mma(), product_.fragment(i, j));
            if constexpr (COLUMNS == VOXEN_BUNDLE_CHANNELS && sizeof(T) == UNIT_BYTES)
                mend_fragment<T>(job, start, product_.fragment(i, 0), rows[i]);
            store_fragment<T, WARP_COLUMNS / GROUP>(job, product_.fragment(i, 0), rows[i],
                                                    start.output(job).moved_by(first_col()));
        }
    }

private:
    using T = typename Mma::Element;
    static constexpr int WARP_ROWS = STRIPS * STRIP / WARPS_DOWN,
                         WARP_COLUMNS = COLUMNS / WARPS_ACROSS;
    static constexpr int DOWN = WARP_ROWS / FRAGMENT, ACROSS = WARP_COLUMNS / FRAGMENT;
    static_assert(WARP_COLUMNS % GROUP == 0);
    using Product = WarpProduct<Mma, DOWN, ACROSS, false>;

    __device__ static int first_row()
    {
        return threadIdx.x / WARP / WARPS_ACROSS * WARP_ROWS;
    }
    __device__ static int first_col()
    {
        return threadIdx.x / WARP % WARPS_ACROSS * WARP_COLUMNS;
    }

    __device__ __forceinline__ static typename Product::Operands read(uint32_t stage, int slice)
    {
        using Rows = typename Shape::Rows;
        const uint32_t rows = stage + first_row() * Rows::ROW_BYTES;
        const uint32_t weights =
            stage + Shape::WEIGHTS_AT + first_col() * Shape::Weights::ROW_BYTES;
        typename Product::Operands operands;
#pragma unroll
        for (int i = 0; i < DOWN; i++)
            operands.left[i] = read_rows<Rows>(Mma(), rows + i * FRAGMENT * Rows::ROW_BYTES, slice);
#pragma unroll
        for (int j = 0; j < ACROSS; j++)
            operands.right[j] = read_weights<Shape>(
                Mma(), weights + j * FRAGMENT * Shape::Weights::ROW_BYTES, slice);
        return operands;
    }

    Product product_;
};

/* SHAPE is MmaMultiplier's: strips, columns, width, warps down and across, stages and blocks. */
template <class Mma, int... SHAPE>
constexpr voxen_gather_tile mma_tile(float least_load = 0)
{
    using Multiplier = MmaMultiplier<Mma, SHAPE...>;
    return describe_tile<typename Multiplier::Shape>(launch_tiled<Multiplier>, least_load);
}

} // namespace voxen
