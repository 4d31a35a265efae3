/* Where a weight and a block's columns lie in a voxen_weight_layout. */
#pragma once

#include "cuda/gather/gather.h"
#include "cuda/toolkit/panel.cuh"

namespace voxen {

constexpr int GROUP = VOXEN_COLUMN_GROUP;

/* The permutation of the columns, which is its own inverse. */
__device__ inline int column_at(int position)
{
    return (position & ~0b11110) | (position >> 2 & 0b00110) | (position << 2 & 0b11000);
}

/* The index of the chunk that holds this depth of a column. */
__device__ inline int64_t weight_chunk(const voxen_weight_layout &layout, int64_t depth, int column)
{
    const int width = layout.panel_width, position = column_at(column);
    const int64_t panel =
        width == VOXEN_WIDE_PANEL ? depth / VOXEN_WIDE_PANEL : depth / VOXEN_NARROW_PANEL;
    const int chunk = (int)(depth - panel * width) / CHUNK;
    return (panel * layout.columns + position) * (width / CHUNK) +
           (layout.form == VOXEN_WEIGHTS_FOLDED ? chunk : swizzled_chunk(width, position, chunk));
}

/* The columns of the output from `first` on. Those from `end` on are not stored. */
struct Columns {
    int first, end;

    __device__ Columns moved_by(int count) const { return {first + count, end}; }
};

/* Where a tile begins. No tile has columns of two bundles. */
struct TileStart {
    int bundle, col;

    __device__ int packed_column(const voxen_gather_job &job) const
    {
        return bundle * job.layout.bundle_columns + col;
    }

    __device__ Columns output(const voxen_gather_job &job) const
    {
        return {bundle * job.out_columns + col, (bundle + 1) * job.out_columns};
    }

    /* The bundle's first input channel in row 0. */
    __device__ const char *input(const voxen_gather_job &job) const
    {
        return static_cast<const char *>(job.in) + (int64_t)bundle * job.in_columns * UNIT_BYTES;
    }
};

/* Numbers a layer's tiles: those of one strip are adjacent, and the heaviest strips come first. */
struct TileOrder {
    uint32_t per_bundle, across;

    TileOrder() = default;
    TileOrder(const voxen_gather_job &job, int tile_columns)
        : per_bundle(ceil_div(job.out_columns, tile_columns)), across(per_bundle * job.bundles)
    {
    }

    __device__ int rank(uint32_t tile) const { return tile / across; }

    template <int COLUMNS>
    __device__ TileStart start(uint32_t tile) const
    {
        const uint32_t column_block = tile % across;
        if (per_bundle == across)
            return {0, (int)column_block * COLUMNS};
        return {(int)(column_block / per_bundle), (int)(column_block % per_bundle) * COLUMNS};
    }
};

/* For a kernel that has no shapes to choose from. */
constexpr voxen_gather_tile sole_tile(decltype(voxen_gather_tile::launch) launch,
                                      int columns = GROUP)
{
    return {launch, 1, columns, VOXEN_NARROW_PANEL, VOXEN_NARROW_PANEL, 0, false, false};
}

template <int COUNT>
constexpr voxen_gather_tiles tiles_of(const voxen_gather_tile (&tiles)[COUNT],
                                      bool widens_depth = false)
{
    return {tiles, COUNT, widens_depth};
}

} // namespace voxen
