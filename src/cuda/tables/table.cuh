/* Reading a neighbour table. The functions that take a strip also serve the identity table. */
#pragma once

#include "cuda/tables/table.h"
#include "cuda/toolkit/launch.cuh"

namespace voxen {

constexpr int STRIP = VOXEN_STRIP_ROWS;

/* The tile with the `rank`th most offsets. */
template <int HEIGHT>
__device__ voxen_tile tile_at(const voxen_table_view &table, int rank)
{
    return table.sources ? table.tiles[HEIGHT - 1][rank] : voxen_tile{rank * HEIGHT, {1, 1}};
}

__device__ inline uint32_t mask_word(const voxen_table_view &table, const voxen_tile &tile,
                                     int strip_in_tile, int word)
{
    if (word == 0)
        return tile.masks[strip_in_tile];
    return table.strip_masks[(int64_t)(tile.first_strip + strip_in_tile) * table.words + word];
}

__device__ inline const int32_t *strip_sources(const voxen_table_view &table, int strip, int offset)
{
    return table.sources + ((int64_t)strip * table.volume + offset) * STRIP;
}

__device__ inline int32_t own_row(const voxen_table_view &table, int strip, int place)
{
    const int32_t row = strip * STRIP + place;
    return row < table.rows ? row : VOXEN_NO_ROW;
}

/* The row that is computed in a place of a strip. */
__device__ inline int32_t result_row(const voxen_table_view &table, int strip, int place)
{
    return table.sources ? __ldg(table.sorted_rows + strip * STRIP + place)
                         : own_row(table, strip, place);
}

/* The row that is read for it. The offset must be in the strip's mask. */
__device__ inline int32_t source_row(const voxen_table_view &table, int strip, int offset,
                                     int place)
{
    return table.sources ? __ldg(strip_sources(table, strip, offset) + place)
                         : own_row(table, strip, place);
}

/* Yields the offsets in a single strip's mask, in ascending order, and then -1. */
class OffsetWalk {
public:
    __device__ OffsetWalk(const voxen_table_view &table, const voxen_tile &tile)
        : table_(table), strip_(tile.first_strip), left_(tile.masks[0])
    {
    }

    __device__ int next()
    {
        while (left_ == 0) {
            if (word_ + 1 == table_.words)
                return -1;
            left_ = table_.strip_masks[(int64_t)strip_ * table_.words + ++word_];
        }
        return word_ * VOXEN_MASK_BITS + pop_lowest(left_);
    }

private:
    const voxen_table_view &table_;
    int strip_;
    int word_ = 0;
    uint32_t left_;
};

/* These two go by the caller's rows. */

__device__ inline bool has_neighbour(const voxen_table_view &table, int32_t row, int offset)
{
    const int64_t word = offset / VOXEN_MASK_BITS;
    return table.row_masks[word * table.rows + row] >> offset % VOXEN_MASK_BITS & 1;
}

__device__ inline int32_t neighbour_of(const voxen_table_view &table, int32_t row, int offset)
{
    const int32_t place = table.places[row];
    return __ldg(strip_sources(table, place / STRIP, offset) + place % STRIP);
}

} // namespace voxen
