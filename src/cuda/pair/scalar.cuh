/* A warp's share of the tiled pair-GEMM in f32 without tensor cores. Its lanes are 8 down by 4
 * across, and each keeps the products of a few vectors of channels from either side. */
#pragma once

#include "cuda/pair/tiled.cuh"

namespace voxen {

template <class Copies_, int ROWS_, int COLUMNS_>
struct ScalarProduct {
    using Copies = Copies_;
    using Vector = Values<float, VECTOR_BYTES / sizeof(float)>;
    static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, DEPTH = 1, PARTS = 1, UNITS = 2;
    /* All lanes read the same pair, so no two meet in a bank. */
    static constexpr bool IN_CODE = Copies::IN_CODE, SWIZZLED = false;
    static constexpr int LANES_ACROSS = 4, LANES_DOWN = WARP / LANES_ACROSS, RUN = Vector::COUNT;
    static constexpr int LANE_ROWS = ROWS / LANES_DOWN, LANE_COLUMNS = COLUMNS / LANES_ACROSS;

    struct Operands {
        Vector::Stored target[LANE_ROWS / RUN], query[LANE_COLUMNS / RUN];
    };

    float sums[LANE_ROWS * LANE_COLUMNS] = {};

    __device__ static int row_of(int i)
    {
        return (i / RUN * LANES_DOWN + lane_index() / LANES_ACROSS) * RUN + i % RUN;
    }
    __device__ static int col_of(int j)
    {
        return (j / RUN * LANES_ACROSS + lane_index() % LANES_ACROSS) * RUN + j % RUN;
    }

    template <class Shape>
    __device__ __forceinline__ static Operands read(uint32_t pair, int row, int col)
    {
        const uint32_t target = pair + Shape::offset(0, row + row_of(0));
        const uint32_t query = pair + Shape::QUERY_AT + Shape::offset(0, col + col_of(0));
        Operands operands;
#pragma unroll
        for (int i = 0; i < LANE_ROWS; i += RUN)
            operands.target[i / RUN] =
                shared_at<Vector::Stored>(target + Shape::offset(0, i * LANES_DOWN));
#pragma unroll
        for (int j = 0; j < LANE_COLUMNS; j += RUN)
            operands.query[j / RUN] =
                shared_at<Vector::Stored>(query + Shape::offset(0, j * LANES_ACROSS));
        return operands;
    }

    template <int SLICES, class Steps, class Read>
    __device__ __forceinline__ void add_steps(Steps &pipeline, Read read)
    {
        for (Step step = pipeline.await_step(); step.note; step = pipeline.await_step()) {
            pipeline.refill();
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++)
                add(read(step.stage, slice));
        }
    }

    __device__ __forceinline__ void add(const Operands &operands)
    {
#pragma unroll
        for (int i = 0; i < LANE_ROWS; i++)
#pragma unroll
            for (int j = 0; j < LANE_COLUMNS; j++)
                sums[i * LANE_COLUMNS + j] =
                    fmaf(operands.target[i / RUN].at[i % RUN], operands.query[j / RUN].at[j % RUN],
                         sums[i * LANE_COLUMNS + j]);
    }

    template <class Store>
    __device__ __forceinline__ void store(Store store) const
    {
#pragma unroll
        for (int i = 0; i < LANE_ROWS * LANE_COLUMNS; i += RUN)
            store(row_of(i / LANE_COLUMNS), col_of(i % LANE_COLUMNS),
                  make_float4(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]));
    }
};

/* A warp's rows and columns, and then SHAPE as TiledShape takes it. */
template <class Copies, int ROWS, int COLUMNS, int... SHAPE>
constexpr voxen_pair_tile scalar_tile()
{
    return describe_tile<TiledShape<ScalarProduct<Copies, ROWS, COLUMNS>, SHAPE...>>();
}

} // namespace voxen
