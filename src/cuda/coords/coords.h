/* The sizes and limits of the two hash tables over a coordinate set. */
#ifndef VOXEN_CUDA_COORDS_H
#define VOXEN_CUDA_COORDS_H

#include "cuda/runtime/device.h"

/* The block hash divides coordinates by the tensor stride into cells, and groups 4x4x4 of those
 * under one 64-bit key: the batch index and three block coordinates. */
enum {
    VOXEN_BLOCK_DIMS = 3,
    VOXEN_BLOCK_SHIFT = 2,
    VOXEN_BLOCK_CELLS = 1 << VOXEN_BLOCK_SHIFT,
    VOXEN_KEY_BATCH_BITS = 10,
    VOXEN_KEY_AXIS_BITS = 18,
    /* Cells lie strictly between this and its negative, which keeps every key above zero. */
    VOXEN_CELL_LIMIT = (1 << (VOXEN_KEY_AXIS_BITS - 1 + VOXEN_BLOCK_SHIFT)) - VOXEN_BLOCK_CELLS,
};

/* A flag of voxen_set_summary: some row has no such key, or the set is not three-dimensional with
 * powers of two as its tensor stride. */
enum { VOXEN_SET_UNFIT_FOR_BLOCKS = 1 };

/* Both tables probe linearly. A kernel lasts as long as its longest search, which grows fast with
 * the load, so they are sparse. Slots must stay within int32. */
VOXEN_BOTH_SIDES static inline uint32_t voxen_hash_slots(int64_t rows)
{
    return (uint32_t)(rows < 1 << 24 ? 5 * rows : rows + rows / 2);
}

/* Most look-ups miss, and a warp waits for its longest search: so this table is left emptier. */
VOXEN_BOTH_SIDES static inline uint32_t voxen_index_slots(int64_t rows)
{
    return rows <= VOXEN_MAX_ROWS / 16 ? (uint32_t)(8 * rows) : voxen_hash_slots(rows);
}

/* Per row; most blocks hold several. */
VOXEN_BOTH_SIDES static inline uint32_t voxen_block_slots(int64_t rows)
{
    return (uint32_t)(2 * rows);
}

#endif
