/* The job of sorting rows along a curve, and its codes for the CPU and the CUDA back end alike. */
#ifndef VOXEN_CORE_CURVES_H
#define VOXEN_CORE_CURVES_H

#include "core/portable.h"
#include "voxen/order.h"

enum { VOXEN_CURVE_COUNT = 4, VOXEN_CURVE_AXES = 3, VOXEN_CURVE_COLUMNS = 1 + VOXEN_CURVE_AXES };
enum { VOXEN_MAX_SORTED_TOGETHER = 32 };

/* Of each column of some coordinates. */
typedef struct voxen_extent {
    int32_t lowest[VOXEN_CURVE_COLUMNS], highest[VOXEN_CURVE_COLUMNS];
} voxen_extent;

/* See voxen/order.h. A cell is floor(x / tensor_stride) - origin, which is below 2^depth. */
typedef struct voxen_curve_job {
    const int32_t *coords; /* [sites][VOXEN_CURVE_COLUMNS] */
    const int32_t *sites;  /* Of each row. Null: its number. */
    int32_t rows, items;
    int32_t tensor_stride[VOXEN_CURVE_AXES], origin[VOXEN_CURVE_AXES];
    voxen_curve curve;
    int32_t depth;
    int32_t *order, *starts; /* [rows] and [items + 1] */
    bool by_axes;            /* In place of the curve: by x, then y, then z. */
} voxen_curve_job;

static inline int32_t voxen_bit_length(uint64_t value)
{
    return value ? 64 - __builtin_clzll(value) : 0;
}

static inline int32_t voxen_code_bits(const voxen_curve_job *job)
{
    return VOXEN_CURVE_AXES * job->depth + voxen_bit_length((uint64_t)job->items - 1);
}

VOXEN_PORTABLE int32_t voxen_floor_div(int32_t value, int32_t divisor)
{
    return value / divisor - (value % divisor < 0);
}

/* Moves bit i of 21 to bit 3 i. */
VOXEN_PORTABLE uint64_t voxen_spread_bits(uint64_t bits)
{
    bits = (bits | bits << 32) & UINT64_C(0x001f00000000ffff);
    bits = (bits | bits << 16) & UINT64_C(0x001f0000ff0000ff);
    bits = (bits | bits << 8) & UINT64_C(0x100f00f00f00f00f);
    bits = (bits | bits << 4) & UINT64_C(0x10c30c30c30c30c3);
    return (bits | bits << 2) & UINT64_C(0x1249249249249249);
}

/* Skilling, "Programming the Hilbert curve" (2004): from the top, each bit reflects or exchanges
 * the bits below it. The interleaved result is the Gray code of the place. */
VOXEN_PORTABLE void voxen_undo_turns(uint32_t *cell, int32_t depth)
{
    for (int32_t bit = depth - 1; bit > 0; bit--) {
        const uint32_t below = (1U << bit) - 1;
        for (int axis = 0; axis < VOXEN_CURVE_AXES; axis++) {
            const bool reflects = cell[axis] >> bit & 1;
            const uint32_t exchanged = reflects ? 0 : (cell[0] ^ cell[axis]) & below;
            cell[axis] ^= exchanged;
            cell[0] ^= reflects ? below : exchanged;
        }
    }
}

VOXEN_PORTABLE uint64_t voxen_curve_code(const voxen_curve_job *job, int64_t row)
{
    const int32_t *site = job->coords + (job->sites ? job->sites[row] : row) * VOXEN_CURVE_COLUMNS;
    uint32_t cell[VOXEN_CURVE_AXES];
    for (int axis = 0; axis < VOXEN_CURVE_AXES; axis++)
        cell[axis] = (uint32_t)(voxen_floor_div(site[1 + axis], job->tensor_stride[axis]) -
                                job->origin[axis]);
    if (job->by_axes)
        return (((uint64_t)site[0] << job->depth | cell[0]) << job->depth | cell[1]) << job->depth |
               cell[2];
    if (job->curve == VOXEN_CURVE_Z_SWAPPED || job->curve == VOXEN_CURVE_HILBERT_SWAPPED) {
        const uint32_t x = cell[0];
        cell[0] = cell[1], cell[1] = x;
    }
    const bool is_hilbert = job->curve >= VOXEN_CURVE_HILBERT;
    if (is_hilbert)
        voxen_undo_turns(cell, job->depth);
    uint64_t code = voxen_spread_bits(cell[0]) << 2 | voxen_spread_bits(cell[1]) << 1 |
                    voxen_spread_bits(cell[2]);
    for (int shift = 1; is_hilbert && shift < 64; shift *= 2)
        code ^= code >> shift;
    return (uint64_t)site[0] << VOXEN_CURVE_AXES * job->depth | code;
}

#endif
