/* A warp's share of the tiled pair-GEMM on mma.sync. The depth runs across the panels' rows. */
#pragma once

#include "cuda/pair/tiled.cuh"
#include "cuda/toolkit/mma.cuh"

namespace voxen {

/* These read 16 channels from `channel` on. `side` is the address of their first pair. */

template <class Shape, bool IS_TARGET, class Mma>
__device__ uint4 read_fragment(Mma, uint32_t side, int channel)
{
    const int lane = lane_index(), odd = lane / 8 % 2 * 8, upper = lane / 16 * 8;
    return load_transposed_matrices(side + Shape::offset(lane % 8 + (IS_TARGET ? upper : odd),
                                                         channel + (IS_TARGET ? odd : upper)));
}

template <class Shape, bool IS_TARGET>
__device__ ChunkParts read_fragment(F32Parts, uint32_t side, int channel)
{
    ChunkParts parts;
#pragma unroll
    for (int part = 0; part < PARTS; part++)
        parts.at[part] = read_fragment<Shape, IS_TARGET>(Ampere<bf16>(),
                                                         side + part * Shape::PART_BYTES, channel);
    return parts;
}

/* Eight bytes of each of two pairs. A quad takes every other pair at once, to miss its own banks.
 */
template <class Shape>
__device__ uint4 read_two_pairs(uint32_t side, int channel)
{
    const int pair = lane_index() % QUAD * 2;
    const uint2 first = shared_at<uint2>(side + Shape::offset(pair, channel));
    const uint2 second = shared_at<uint2>(side + Shape::offset(pair + 1, channel));
    return {first.x, first.y, second.x, second.y};
}

/* Rows r and r + 8 of the instruction are adjacent channels, and so are its columns. */
template <class Shape, bool IS_TARGET>
__device__ uint4 read_fragment(Tf32, uint32_t side, int channel)
{
    const uint4 four =
        round_to_tf32(read_two_pairs<Shape>(side, channel + lane_index() / QUAD * 2));
    return IS_TARGET ? four : make_uint4(four.x, four.z, four.y, four.w);
}

template <class Shape, bool IS_TARGET>
__device__ uint4 read_fragment(Volta, uint32_t side, int channel)
{
    return read_two_pairs<Shape>(side, channel + 4 * Volta::lane_bit(4) +
                                           8 * Volta::lane_bit(IS_TARGET ? 3 : 2));
}

/* These call store(row, col, adjacent sums) for a lane's part of a fragment. */

/* Adjacent lanes swap two sums of a row, so that a quad stores 64 adjacent bytes. */
template <class Mma, class Store>
__device__ __forceinline__ void store_fragment(Mma, const float *sums, Store store)
{
    const int lane = lane_index();
    const bool is_odd = lane % 2;
#pragma unroll
    for (int i = 0; i < MMA_SUMS; i += 2) {
        const float *low = sums + i, *high = low + MMA_SUMS;
        const float x = __shfl_xor_sync(ALL_LANES, is_odd ? low[0] : high[0], 1);
        const float y = __shfl_xor_sync(ALL_LANES, is_odd ? low[1] : high[1], 1);
        store(lane / QUAD + i * 4, is_odd * MMA_COLUMNS + (lane & 2) * 2,
              is_odd ? make_float4(x, y, high[0], high[1]) : make_float4(low[0], low[1], x, y));
    }
}

template <class Store>
__device__ __forceinline__ void store_fragment(Tf32, const float *sums, Store store)
{
#pragma unroll
    for (int i = 0; i < MMA_SUMS; i += 2)
        store(lane_index() / QUAD * 2 + i / 2, lane_index() % QUAD * 4,
              make_float4(sums[i], sums[MMA_SUMS + i], sums[i + 1], sums[MMA_SUMS + i + 1]));
}

template <class Store>
__device__ __forceinline__ void store_fragment(Volta, const float *sums, Store store)
{
    constexpr auto bit = Volta::lane_bit;
#pragma unroll
    for (int i = 0; i < FRAGMENT_SUMS; i += 2)
        store(bit(0) + (i & 2) + 4 * bit(4) + 8 * bit(3), 2 * bit(1) + (i & 4) + 8 * bit(2),
              make_float2(sums[i], sums[i + 1]));
}

template <class Mma, int ROWS_, int COLUMNS_>
struct MmaProduct : WarpProduct<Mma, ROWS_ / FRAGMENT, COLUMNS_ / FRAGMENT, true> {
    using Copies = typename Mma::Copies;
    using Operands = typename MmaProduct::WarpProduct::Operands;
    static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, DEPTH = Mma::DEPTH, PARTS = Mma::PARTS;
    static constexpr int UNITS = std::is_same_v<Mma, Tf32> ? 2 : 1;
    static constexpr bool IN_CODE = Mma::IN_CODE, SWIZZLED = true;

    template <class Shape>
    __device__ __forceinline__ static Operands read(uint32_t pairs, int row, int col)
    {
        Operands operands;
#pragma unroll
        for (int i = 0; i < ROWS / FRAGMENT; i++)
            operands.left[i] = read_fragment<Shape, true>(Mma(), pairs, row + i * FRAGMENT);
#pragma unroll
        for (int j = 0; j < COLUMNS / FRAGMENT; j++)
            operands.right[j] =
                read_fragment<Shape, false>(Mma(), pairs + Shape::QUERY_AT, col + j * FRAGMENT);
        return operands;
    }

    template <class Store>
    __device__ __forceinline__ void store(Store store)
    {
#pragma unroll
        for (int i = 0; i < ROWS / FRAGMENT; i++)
#pragma unroll
            for (int j = 0; j < COLUMNS / FRAGMENT; j++)
                store_fragment(Mma(), this->fragment(i, j), [&](int row, int col, auto sums) {
                    store(i * FRAGMENT + row, j * FRAGMENT + col, sums);
                });
    }
};

/* A warp's rows and columns, and then SHAPE as TiledShape takes it. */
template <class Mma, int ROWS, int COLUMNS, int... SHAPE>
constexpr voxen_pair_tile mma_tile()
{
    return describe_tile<TiledShape<MmaProduct<Mma, ROWS, COLUMNS>, SHAPE...>>();
}

} // namespace voxen
