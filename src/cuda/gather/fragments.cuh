/* Reading the fragments of a gather-GEMM from panels, whose rows run along the depth. `first` is
 * the address of the fragment's 16 rows, and `slice` counts in the instruction's depth. */
#pragma once

#include "cuda/toolkit/mma.cuh"

namespace voxen {

template <class Layout, class Mma>
__device__ uint4 read_rows(Mma, uint32_t first, int slice)
{
    const int lane = lane_index();
    const uint4 rows =
        load_matrices(first + Layout::further(Layout::offset(lane % 16, lane / 16), 2 * slice));
    return std::is_same_v<Mma, Tf32> ? round_to_tf32(rows) : rows;
}

template <class Shape, class Mma>
__device__ uint4 read_weights(Mma, uint32_t first, int slice)
{
    const int lane = lane_index();
    using Layout = typename Shape::Weights;
    return load_matrices(
        first + Layout::further(Layout::offset(lane / 16 * 8 + lane % 8, lane / 8 % 2), 2 * slice));
}

/* Brings the sums into the layout of mma(). */
template <class Mma>
__device__ void arrange_sums(Mma, float *)
{
}

/* A lane splits 8 adjacent channels of its two rows, half in each slice. The weights are packed to
 * match. */
template <class Layout>
__device__ ChunkParts read_rows(F32Parts, uint32_t first, int slice)
{
    const int row = lane_index() / QUAD, chunk = lane_index() % QUAD * 2 + slice;
    const float4 upper = shared_at<float4>(first + Layout::offset(row, chunk));
    const float4 lower =
        shared_at<float4>(first + Layout::offset(row, chunk) + MMA_ROWS / 2 * Layout::ROW_BYTES);
    return ChunkParts({upper.x, upper.y, lower.x, lower.y, upper.z, upper.w, lower.z, lower.w});
}

template <class Shape>
__device__ ChunkParts read_weights(F32Parts, uint32_t first, int slice)
{
    ChunkParts parts;
#pragma unroll
    for (int part = 0; part < PARTS; part++)
        parts.at[part] =
            read_weights<Shape>(Ampere<bf16>(), first + part * Shape::WEIGHT_BYTES, slice);
    return parts;
}

/* Rows and columns are dealt to the lanes so that the reads miss each other's banks, and every sum
 * ends up in the right register, though of another lane. */
template <class Layout>
__device__ uint4 read_rows(Volta, uint32_t first, int slice)
{
    constexpr auto bit = Volta::lane_bit;
    const int row = bit(0) + 2 * (bit(4) ^ bit(1)) + 4 * bit(3) + 8 * bit(1);
    return shared_at<uint4>(first + Layout::offset(row, slice));
}

template <class Shape>
__device__ uint4 read_weights(Volta, uint32_t first, int slice)
{
    return shared_at<uint4>(
        first + Shape::Weights::offset(lane_index() % 8 + 8 * Volta::lane_bit(4), slice));
}

__device__ inline void arrange_sums(Volta, float *sums)
{
    constexpr auto bit = Volta::lane_bit;
    const int holder = bit(2) + 2 * bit(0) + 4 * bit(1) + 8 * bit(4) + 16 * bit(3);
#pragma unroll
    for (int i = 0; i < FRAGMENT_SUMS; i++)
        sums[i] = __shfl_sync(ALL_LANES, sums[i], i & 2 ? holder ^ 16 : holder);
}

} // namespace voxen
