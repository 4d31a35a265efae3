/* What the table builder needs to know of a stencil: its sort keys, and its form in block cells. */
#include "cuda/tables/build.h"

#include <string.h>

enum { X, Y, Z };

typedef struct extent {
    int64_t lowest, highest;
} extent;

/* Each offset is added to a coordinate, or for an inverse stencil its negative is. */
static int64_t addend(const voxen_stencil *stencil, int32_t dims, int64_t offset, int axis)
{
    const int64_t value = stencil->offsets[offset * dims + axis];
    return stencil->inverse ? -value : value;
}

static extent extent_along(const voxen_stencil *stencil, int32_t dims, int axis)
{
    extent range = {INT64_MAX, INT64_MIN};
    for (int32_t j = 0; j < stencil->volume; j++) {
        const int64_t value = addend(stencil, dims, j, axis);
        range.lowest = value < range.lowest ? value : range.lowest;
        range.highest = value > range.highest ? value : range.highest;
    }
    return range;
}

/* Surfaces decide which neighbours a voxel has, so the key tells first on which sides it has any,
 * then along which edges of the x-z plane, then across which faces. `side` is -1, 0 or 1. */
static uint16_t plane_key_bits(const int side[VOXEN_BLOCK_DIMS])
{
    static const int axes[] = {Z, X, Y};
    const int sides = (side[X] != 0) + (side[Y] != 0) + (side[Z] != 0);
    uint32_t planes = 0, edges = 0;
    for (int i = 0; i < VOXEN_BLOCK_DIMS; i++)
        planes = planes << 2 | (uint32_t)(side[axes[i]] < 0) << 1 | (uint32_t)(side[axes[i]] > 0);
    if (side[X] != 0 && side[Z] != 0)
        edges = 8U >> (2 * (side[X] > 0) + (side[Z] > 0));
    return (uint16_t)(planes << 10 | edges << 6 | (sides == 1 ? planes : 0));
}

int voxen_choose_sort_keys(uint16_t *key_bits, const voxen_stencil *stencil, int32_t dims)
{
    if (stencil->volume <= VOXEN_SORT_KEY_BITS) {
        for (int32_t j = 0; j < stencil->volume; j++)
            key_bits[j] = (uint16_t)(1U << j);
        return stencil->volume;
    }
    const int axes = dims < VOXEN_BLOCK_DIMS ? dims : VOXEN_BLOCK_DIMS;
    extent ranges[VOXEN_BLOCK_DIMS];
    for (int axis = 0; axis < axes; axis++)
        ranges[axis] = extent_along(stencil, dims, axis);
    for (int32_t j = 0; j < stencil->volume; j++) {
        int side[VOXEN_BLOCK_DIMS] = {0};
        for (int axis = 0; axis < axes; axis++) {
            const int64_t from_centre =
                2 * addend(stencil, dims, j, axis) - ranges[axis].lowest - ranges[axis].highest;
            side[axis] = (from_centre > 0) - (from_centre < 0);
        }
        key_bits[j] = plane_key_bits(side);
    }
    return VOXEN_SORT_KEY_BITS;
}

/* The sites of one row must lie within two blocks, at whole fractions of a cell. */
static bool fit_axis(voxen_block_search *search, uint32_t *spots, const voxen_table *table,
                     int axis)
{
    const voxen_stencil *stencil = &table->stencil;
    const int64_t divisor = stencil->inverse ? stencil->scale[axis] : 1;
    const int64_t cell = divisor * table->target->tensor_stride[axis];
    const extent range = extent_along(stencil, VOXEN_BLOCK_DIMS, axis);
    if ((cell & (cell - 1)) != 0 || cell > INT32_MAX || range.lowest != (int32_t)range.lowest ||
        range.highest - range.lowest > VOXEN_BLOCK_CELLS * cell)
        return false;
    search->scale[axis] = stencil->inverse ? 1 : stencil->scale[axis];
    search->lowest[axis] = (int32_t)range.lowest;
    search->shift[axis] = (uint8_t)__builtin_ctzll((unsigned long long)cell);

    const int shift = search->shift[axis];
    for (int32_t j = 0; j < stencil->volume; j++) {
        const int64_t scaled = (addend(stencil, VOXEN_BLOCK_DIMS, j, axis) - range.lowest)
                               << VOXEN_FRACTION_BITS;
        if (scaled & (cell - 1))
            return false;
        const uint32_t fractions = (uint32_t)(scaled >> shift);
        spots[j] += voxen_spot(axis, fractions >> VOXEN_FRACTION_BITS,
                               fractions % (1 << VOXEN_FRACTION_BITS));
    }
    search->reach[axis] =
        (uint16_t)((range.highest - range.lowest) << VOXEN_FRACTION_BITS >> shift);
    return true;
}

bool voxen_fit_block_search(voxen_block_search *search, uint32_t *spots, const voxen_table *table)
{
    const voxen_stencil *stencil = &table->stencil;
    if (table->target->host.flags & VOXEN_SET_UNFIT_FOR_BLOCKS ||
        stencil->volume > VOXEN_BATCH_STEPS)
        return false;
    memset(spots, 0, (size_t)stencil->volume * sizeof *spots);
    *search = (voxen_block_search){0};
    return fit_axis(search, spots, table, X) && fit_axis(search, spots, table, Y) &&
           fit_axis(search, spots, table, Z);
}
