/* The block hash: building it in three steps, and finding a cell in it. */
#pragma once

#include "cuda/coords/coords.cuh"
#include "cuda/tables/build.h"
#include "cuda/tables/table.cuh"

namespace voxen {

constexpr int BLOCK_BIAS = 1 << (VOXEN_KEY_AXIS_BITS - 1);

/* `x`, `y` and `z` are biased block coordinates. */
__device__ inline uint64_t block_key(uint32_t batch, uint32_t x, uint32_t y, uint32_t z)
{
    constexpr int BITS = VOXEN_KEY_AXIS_BITS;
    return (((uint64_t)batch << BITS | z) << BITS | y) << BITS | x;
}

/* The bit of a cell within its block. */
__device__ inline int cell_bit(int x, int y, int z)
{
    constexpr int LOW = VOXEN_BLOCK_CELLS - 1;
    return ((z & LOW) << VOXEN_BLOCK_SHIFT | (y & LOW)) << VOXEN_BLOCK_SHIFT | (x & LOW);
}

__device__ inline int cells_below(uint64_t cells, int bit)
{
    return __popcll(cells & ((uint64_t(1) << bit) - 1));
}

__device__ inline int32_t *block_starts(const voxen_block_index &index)
{
    return reinterpret_cast<int32_t *>(index.slots + index.slot_count);
}

__device__ inline int32_t *block_rows(const voxen_block_index &index)
{
    return block_starts(index) + index.slot_count;
}

struct Cell {
    uint64_t key;
    int bit;
};

__device__ inline Cell cell_of(const voxen_index_job &job, int32_t row)
{
    const auto coord = Coord<SPATIAL_WIDTH>::load(job.coords, row, VOXEN_BLOCK_DIMS);
    const int x = coord.at[1] >> job.cell_shift[0], y = coord.at[2] >> job.cell_shift[1],
              z = coord.at[3] >> job.cell_shift[2];
    const auto block = [](int cell) { return (cell >> VOXEN_BLOCK_SHIFT) + BLOCK_BIAS; };
    return {block_key(coord.at[0], block(x), block(y), block(z)), cell_bit(x, y, z)};
}

/* Step 1, on zeroed slots. */
__device__ inline void occupy_cell(const voxen_index_job &job, int32_t row)
{
    const Cell cell = cell_of(job, row);
    const voxen_block_index &index = job.index;
    uint32_t slot = home_slot(scramble(cell.key), index.slot_count);
    for (;; slot = next_slot(slot, index.slot_count)) {
        const uint64_t holder = atomicCAS(&index.slots[slot].key, 0, cell.key);
        if (holder == 0 || holder == cell.key)
            break;
    }
    atomicOr(&index.slots[slot].cells, 1ULL << cell.bit);
    job.row_slots[row] = slot;
}

/* Step 2, for whole thread blocks: the row in a block's lowest cell takes room for all of them. */
__device__ inline void make_room(const voxen_index_job &job, int32_t row)
{
    __shared__ int32_t start;
    uint32_t slot = 0;
    int wanted = 0;
    if (row < true_rows(job)) {
        slot = job.row_slots[row];
        const uint64_t cells = job.index.slots[slot].cells;
        wanted = cells_below(cells, cell_of(job, row).bit) == 0 ? __popcll(cells) : 0;
    }
    const Prefix room = block_prefix(wanted);
    if (threadIdx.x == 0)
        start = atomicAdd(job.listed, room.total);
    __syncthreads();
    if (wanted > 0)
        block_starts(job.index)[slot] = start + room.before;
}

/* Step 3. */
__device__ inline void list_row(const voxen_index_job &job, int32_t row)
{
    const uint32_t slot = job.row_slots[row];
    const int rank = cells_below(job.index.slots[slot].cells, cell_of(job, row).bit);
    block_rows(job.index)[block_starts(job.index)[slot] + rank] = row;
}

/* Its row, or VOXEN_NO_ROW. */
__device__ inline int32_t find_cell(const voxen_block_index &index, Cell cell)
{
    uint32_t slot = home_slot(scramble(cell.key), index.slot_count);
    voxen_block_slot found = index.slots[slot];
    while (found.key != 0 && found.key != cell.key)
        found = index.slots[slot = next_slot(slot, index.slot_count)];
    return found.cells >> cell.bit & 1
               ? block_rows(index)[block_starts(index)[slot] + cells_below(found.cells, cell.bit)]
               : VOXEN_NO_ROW;
}

} // namespace voxen
