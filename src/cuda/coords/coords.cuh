/* Coordinates in registers, stencil arithmetic, and look-ups in the general hash table. */
#pragma once

#include "cuda/coords/coords.h"
#include "cuda/toolkit/launch.cuh"

namespace voxen {

constexpr int SPATIAL_WIDTH = 1 + VOXEN_BLOCK_DIMS;
constexpr int ANY_WIDTH = 1 + VOXEN_MAX_DIMS;
constexpr uint32_t EMPTY_SLOT = UINT32_MAX;

/* The batch index and the axes. SPATIAL_WIDTH serves three dimensions only; ANY_WIDTH serves all,
 * with zeros in the unused axes. */
template <int WIDTH>
struct Coord {
    int32_t at[WIDTH];

    __device__ static Coord load(const int32_t *coords, int64_t row, int dims)
    {
        Coord coord;
        if constexpr (WIDTH == SPATIAL_WIDTH) {
            const int4 value = reinterpret_cast<const int4 *>(coords)[row];
            coord.at[0] = value.x, coord.at[1] = value.y;
            coord.at[2] = value.z, coord.at[3] = value.w;
        } else {
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                coord.at[i] = i <= dims ? coords[row * (1 + dims) + i] : 0;
        }
        return coord;
    }

    __device__ void store(int32_t *coords, int64_t row, int dims) const
    {
        if constexpr (WIDTH == SPATIAL_WIDTH) {
            reinterpret_cast<int4 *>(coords)[row] = make_int4(at[0], at[1], at[2], at[3]);
        } else {
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                if (i <= dims)
                    coords[row * (1 + dims) + i] = at[i];
        }
    }

    __device__ bool operator==(const Coord &other) const
    {
        uint32_t difference = 0;
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            difference |= at[i] ^ other.at[i];
        return difference == 0;
    }
};

__device__ inline bool is_within_blocks(int32_t cell)
{
    return cell > -VOXEN_CELL_LIMIT && cell < VOXEN_CELL_LIMIT;
}

__device__ inline uint64_t scramble(uint64_t bits)
{
    constexpr uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15;
    bits *= GOLDEN_RATIO;
    return (bits ^ bits >> 32) * GOLDEN_RATIO;
}

__device__ inline uint32_t home_slot(uint64_t hash, uint32_t slots)
{
    return __umulhi((uint32_t)(hash >> 32), slots);
}

template <int WIDTH>
__device__ uint64_t hash_of(const Coord<WIDTH> &coord)
{
    uint64_t hash = 0;
#pragma unroll
    for (int i = 0; i < WIDTH; i += 2)
        hash = scramble(hash ^ ((uint64_t)(uint32_t)coord.at[i] << 32 | (uint32_t)coord.at[i + 1]));
    return hash;
}

template <int WIDTH>
__device__ uint32_t home_slot(const Coord<WIDTH> &coord, uint32_t slots)
{
    return home_slot(hash_of(coord), slots);
}

__device__ inline uint32_t next_slot(uint32_t slot, uint32_t slots)
{
    return slot + 1 == slots ? 0 : slot + 1;
}

/* The general hash table holds row numbers, whose coordinates are the keys. The bits above a number
 * repeat part of its hash, so that most misses read no coordinates. */
__device__ inline uint32_t hash_bits(int32_t rows)
{
    return ~(UINT32_MAX >> __clz(rows));
}

__device__ inline int32_t find_row(const uint32_t *index, const int32_t *coords, int32_t rows,
                                   int dims, const Coord<ANY_WIDTH> &wanted)
{
    const uint64_t hash = hash_of(wanted);
    const uint32_t slots = voxen_index_slots(rows), marks = hash_bits(rows);
    for (uint32_t slot = home_slot(hash, slots);; slot = next_slot(slot, slots)) {
        const uint32_t entry = index[slot], row = entry & ~marks;
        if (entry == EMPTY_SLOT)
            return VOXEN_NO_ROW;
        if (((entry ^ (uint32_t)hash) & marks) == 0 &&
            Coord<ANY_WIDTH>::load(coords, row, dims) == wanted)
            return (int32_t)row;
    }
}

enum class Site { FOUND, ABSENT, BEYOND_INT32 };

/* See voxen_stencil, whose offsets are on the device here. `bounds` may be null. */
template <int WIDTH>
__device__ Site find_site(Coord<WIDTH> &site, const Coord<WIDTH> &from, int dims,
                          const voxen_stencil &stencil, int offset, const voxen_bounds *bounds)
{
    bool absent = false, beyond = false;
    site = from;
#pragma unroll
    for (int axis = 0; axis < WIDTH - 1; axis++) {
        if (axis >= dims)
            break;
        const int64_t x = from.at[1 + axis], shift = stencil.offsets[offset * dims + axis];
        const int32_t scale = stencil.scale[axis];
        int64_t y = stencil.inverse ? x - shift : x * scale + shift;
        if (stencil.inverse && scale != 1) {
            absent |= y % scale != 0;
            y /= scale;
        }
        if (bounds && bounds->bounded)
            absent |= y < bounds->lower[axis] || y > bounds->upper[axis];
        beyond |= y != (int32_t)y;
        site.at[1 + axis] = (int32_t)y;
    }
    return absent ? Site::ABSENT : beyond ? Site::BEYOND_INT32 : Site::FOUND;
}

} // namespace voxen
