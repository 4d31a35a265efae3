/* The 64x64 product that the two kernels without tensor cores are built on. */
#pragma once

#include "cuda/toolkit/numbers.cuh"

namespace voxen {

constexpr int PLAIN_SIDE = 64, PLAIN_DEPTH = 16;
constexpr int THREAD_SIDE = 4; /* A thread keeps this many rows by this many columns. */
constexpr int PLAIN_LOADS = PLAIN_SIDE * PLAIN_DEPTH / BLOCK;

/* In shared memory. The padding keeps transposing stores off each other's banks. */
template <class W>
struct alignas(VECTOR_BYTES) PlainOperands {
    W left[PLAIN_DEPTH][PLAIN_SIDE + THREAD_SIDE];
    W right[PLAIN_DEPTH][PLAIN_SIDE];
};

template <class W>
struct PlainSums {
    W at[THREAD_SIDE][THREAD_SIDE] = {};

    __device__ static int first_row()
    {
        return threadIdx.x / (PLAIN_SIDE / THREAD_SIDE) * THREAD_SIDE;
    }

    __device__ static int first_col()
    {
        return threadIdx.x % (PLAIN_SIDE / THREAD_SIDE) * THREAD_SIDE;
    }

    /* For the whole block, after it has written the operands. They are free again on return. */
    __device__ void add_product(const PlainOperands<W> &operands)
    {
        __syncthreads();
#pragma unroll
        for (int depth = 0; depth < PLAIN_DEPTH; depth++)
#pragma unroll
            for (int i = 0; i < THREAD_SIDE; i++)
#pragma unroll
                for (int j = 0; j < THREAD_SIDE; j++)
                    at[i][j] = fma(operands.left[depth][first_row() + i],
                                   operands.right[depth][first_col() + j], at[i][j]);
        __syncthreads();
    }
};

} // namespace voxen
