/* Reading a neighbour table. The functions that take a strip also serve the identity table. */
#pragma once

#include "cuda/launch.cuh"
#include "cuda/table.h"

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

/* Yields the offsets of a tile in ascending order, and then -1. */
template <int HEIGHT>
class OffsetWalk {
public:
    __device__ OffsetWalk(const voxen_table_view &table, const voxen_tile &tile, int strip_in_tile)
        : table_(table), tile_(tile), strip_in_tile_(strip_in_tile)
    {
        read_word();
    }

    /* `is_own` says whether the strip given above has the offset. */
    __device__ int next(bool &is_own)
    {
        is_own = false;
        while (left_ == 0) {
            if (word_ + 1 == table_.words)
                return -1;
            word_++;
            read_word();
        }
        const int bit = pop_lowest(left_);
        is_own = own_ >> bit & 1;
        return word_ * VOXEN_MASK_BITS + bit;
    }

    __device__ int next()
    {
        bool is_own;
        return next(is_own);
    }

private:
    __device__ void read_word()
    {
        const uint32_t first = mask_word(table_, tile_, 0, word_);
        const uint32_t last = mask_word(table_, tile_, HEIGHT - 1, word_);
        left_ = first | last;
        own_ = strip_in_tile_ == 0 ? first : last;
    }

    const voxen_table_view &table_;
    const voxen_tile tile_;
    const int strip_in_tile_;
    int word_ = 0;
    uint32_t left_, own_;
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
