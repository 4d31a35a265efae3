/* Reading a neighbour table. The functions that take a strip also serve the identity table. */
#pragma once

#include "cuda/tables/table.h"
#include "cuda/toolkit/launch.cuh"

namespace voxen {

constexpr int STRIP = VOXEN_STRIP_ROWS;

/* Of a table or an index. */
template <class Rows>
__device__ int32_t true_rows(const Rows &of)
{
    return of.true_rows ? *of.true_rows : of.rows;
}

__device__ inline int32_t true_strips(const voxen_table_view &table)
{
    return table.true_rows ? voxen_strips_for(__ldcg(table.true_rows)) : table.strips;
}

template <int HEIGHT>
__device__ bool is_padding(const voxen_table_view &table, int rank)
{
    return table.true_rows && rank * HEIGHT >= true_strips(table);
}

/* The tile with the `rank`th most offsets. This, its masks and the count of strips may be read
 * before the wait for earlier kernels, and so pass the L1 cache by. */
template <int HEIGHT>
__device__ voxen_tile tile_at(const voxen_table_view &table, int rank)
{
    if (!table.sources)
        return {rank * HEIGHT, {1, 1}};
    const uint4 words = __ldcg(reinterpret_cast<const uint4 *>(table.tiles[HEIGHT - 1] + rank));
    return {(int32_t)words.x, {words.y, words.z}};
}

__device__ inline uint32_t mask_word(const voxen_table_view &table, const voxen_tile &tile,
                                     int strip_in_tile, int word)
{
    if (word == 0)
        return tile.masks[strip_in_tile];
    return __ldcg(table.strip_masks + (int64_t)(tile.first_strip + strip_in_tile) * table.words +
                  word);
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

/* Goes through the offsets that any of a tile's strips has, in ascending order. */
template <int STRIPS>
class OffsetWalk {
public:
    __device__ OffsetWalk(const voxen_table_view &table, const voxen_tile &tile)
        : table_(table), tile_(tile), left_(tile.masks[0] | tile.masks[STRIPS - 1])
    {
        prepare();
    }

    /* These three describe the next offset. */
    __device__ bool exists() const { return left_ != 0; }
    __device__ int offset() const { return word_ * VOXEN_MASK_BITS + __ffs(left_) - 1; }
    __device__ bool is_in(int strip) const
    {
        return STRIPS == 1 ? exists() : tile_.masks[strip] & left_ & -left_;
    }

    /* prepare() must follow. Only that has a branch. */
    __device__ void advance_if(bool wanted) { left_ &= left_ - wanted; }

    __device__ void prepare()
    {
        while (left_ == 0 && word_ + 1 < table_.words) {
            word_++;
#pragma unroll
            for (int i = 0; i < STRIPS; i++) {
                tile_.masks[i] =
                    table_.strip_masks[(int64_t)(tile_.first_strip + i) * table_.words + word_];
                left_ |= tile_.masks[i];
            }
        }
    }

private:
    const voxen_table_view &table_;
    voxen_tile tile_; /* With the masks' current word. */
    int word_ = 0;
    uint32_t left_;
};

/* These two go by the caller's rows. */

__device__ inline bool has_neighbour(const voxen_table_view &table, int32_t row, int offset)
{
    const int64_t word = offset / VOXEN_MASK_BITS;
    return row < true_rows(table) &&
           table.row_masks[word * table.rows + row] >> offset % VOXEN_MASK_BITS & 1;
}

__device__ inline int32_t neighbour_of(const voxen_table_view &table, int32_t row, int offset)
{
    const int32_t place = table.places[row];
    return __ldg(strip_sources(table, place / STRIP, offset) + place % STRIP);
}

} // namespace voxen
