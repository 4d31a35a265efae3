/* The block hash: building it in three steps, and the neighbourhood of a row in it. */
#pragma once

#include "cuda/coords/coords.cuh"
#include "cuda/tables/build.h"
#include "cuda/tables/table.cuh"

namespace voxen {

constexpr int BLOCK_BIAS = 1 << (VOXEN_KEY_AXIS_BITS - 1);
constexpr int NEARBY_BLOCKS = 1 << VOXEN_BLOCK_DIMS;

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

/* Per thread, what it found of the 2x2x2 blocks around its row. Offsets pick among them at run
 * time, which registers cannot do. */
struct NearbyBlocks {
    uint64_t cells[NEARBY_BLOCKS][BLOCK];
    uint32_t starts[NEARBY_BLOCKS][BLOCK]; /* During the search, the slots or EMPTY_SLOT. */
};

/* The neighbours of one row. Without WITH_SOURCES it searches, after step 1, and notes its
 * findings. With it, after step 3, it reads those, and source() works. */
template <bool WITH_SOURCES>
class BlockNeighbours {
public:
    static constexpr int AT_ONCE = 4; /* Look-ups that are worth having in flight together. */

    __device__ BlockNeighbours(const voxen_table_batch &batch, const voxen_table_job &job,
                               NearbyBlocks &nearby, int32_t row)
        : index_(job.blocks.index), spots_(batch.steps.spots + job.blocks.first_step),
          key_bits_(batch.steps.key_bits + job.blocks.first_step), nearby_(nearby)
    {
        uint4 *findings = job.findings + (int64_t)row * VOXEN_FINDING_VECTORS;
        if constexpr (WITH_SOURCES) {
            recall(findings);
        } else {
            const Reach reach =
                locate(job.blocks, Coord<SPATIAL_WIDTH>::load(job.coords, row, VOXEN_BLOCK_DIMS));
            first_key_ = reach.first_key;
            look_up(reach);
            note(findings);
        }
    }

    __device__ uint32_t key_bits(int offset) const { return key_bits_[offset]; }

    /* One of `count`, by the cube of 64 cells a side that the row is in. Only after a search. */
    __device__ uint32_t region(uint32_t count) const
    {
        constexpr uint32_t WITHIN = 64 / VOXEN_BLOCK_CELLS - 1;
        return home_slot(scramble(first_key_ & ~block_key(0, WITHIN, WITHIN, WITHIN)), count);
    }

    __device__ bool has(int offset) const
    {
        const uint32_t spot = origin_ + spots_[offset];
        return ((spot & FRACTIONS) == 0) &
               (nearby_.cells[block_at(spot)][threadIdx.x] >> bit_at(spot) & 1);
    }

    /* VOXEN_NO_ROW unless `wanted`, which only an offset that the row has may be. */
    __device__ int32_t source(int offset, bool wanted) const
    {
        const uint32_t spot = origin_ + spots_[offset];
        const int block = block_at(spot);
        const int32_t *row = block_rows(index_) + nearby_.starts[block][threadIdx.x] +
                             cells_below(nearby_.cells[block][threadIdx.x], bit_at(spot));
        return load_if(wanted, row, VOXEN_NO_ROW);
    }

private:
    static constexpr int FRACTION_BITS = VOXEN_SPOT_FRACTION_BITS, AXIS_BITS = VOXEN_SPOT_AXIS_BITS;
    static constexpr uint32_t EACH_AXIS = 1 | 1 << AXIS_BITS | 1 << 2 * AXIS_BITS;
    static constexpr uint32_t FRACTIONS = ((1 << FRACTION_BITS) - 1) * EACH_AXIS;

    /* Packs BITS bits of each axis, from bit FIRST of its part on, side by side. One multiplication
     * moves all three, and its other terms land on bits of their own. */
    template <int FIRST, int BITS>
    __device__ static int gather_axes(uint32_t spot)
    {
        constexpr int STEP = AXIS_BITS - BITS;
        const uint32_t fields = spot & (((1 << BITS) - 1) * EACH_AXIS << FIRST);
        return fields * (1 | 1 << STEP | 1 << 2 * STEP) >> (FIRST + 2 * STEP) &
               ((1 << 3 * BITS) - 1);
    }

    __device__ static int bit_at(uint32_t spot)
    {
        return gather_axes<FRACTION_BITS, VOXEN_BLOCK_SHIFT>(spot);
    }

    __device__ static int block_at(uint32_t spot)
    {
        return gather_axes<FRACTION_BITS + VOXEN_BLOCK_SHIFT, 1>(spot);
    }

    struct Reach {
        uint64_t first_key;
        uint32_t blocks; /* A bit for each that the stencil reaches. */

        __device__ uint64_t key(int block) const
        {
            return first_key + block_key(0, block & 1, block >> 1 & 1, block >> 2);
        }
    };

    /* Sets the origin. */
    __device__ Reach locate(const voxen_block_search &search, const Coord<SPATIAL_WIDTH> &coord)
    {
        constexpr uint32_t AXIS_LIMIT = 1 << VOXEN_KEY_AXIS_BITS;
        constexpr uint32_t FIRST_ALONG[] = {0x55, 0x33, 0x0f};
        uint32_t first[VOXEN_BLOCK_DIMS];
        bool possible = (uint32_t)coord.at[0] >> VOXEN_KEY_BATCH_BITS == 0;
#pragma unroll
        for (int axis = 0; axis < VOXEN_BLOCK_DIMS; axis++) {
            const int shift = search.shift[axis];
            const int64_t site =
                (int64_t)coord.at[1 + axis] * search.scale[axis] + search.lowest[axis];
            const int64_t block = site >> (shift + VOXEN_BLOCK_SHIFT);
            const uint64_t within = (site & ((int64_t(VOXEN_BLOCK_CELLS) << shift) - 1))
                                    << FRACTION_BITS;
            possible &= (uint64_t)(block + BLOCK_BIAS) < AXIS_LIMIT;
            possible &= within >> shift << shift == within;
            first[axis] = (uint32_t)block + BLOCK_BIAS;
            origin_ |= (uint32_t)(within >> shift) << axis * AXIS_BITS;
        }
        const int reached = block_at(origin_ + search.reach);
        uint32_t blocks = possible ? (1 << NEARBY_BLOCKS) - 1 : 0;
#pragma unroll
        for (int axis = 0; axis < VOXEN_BLOCK_DIMS; axis++)
            if (!(reached >> axis & 1) || first[axis] + 1 == AXIS_LIMIT)
                blocks &= FIRST_ALONG[axis];
        return {block_key(coord.at[0], first[0], first[1], first[2]), blocks};
    }

    __device__ ulonglong2 read_slot(bool wanted, uint32_t slot) const
    {
        const uint4 four = load_vector_if(wanted, index_.slots + slot);
        return {(uint64_t)four.y << 32 | four.x, (uint64_t)four.w << 32 | four.z};
    }

    /* Returns whether the search for that block must go on. */
    __device__ bool record(int block, uint64_t key, uint32_t slot, ulonglong2 found)
    {
        const bool is_empty = found.x == 0, is_it = found.x == key;
        nearby_.cells[block][threadIdx.x] = is_it ? found.y : 0;
        nearby_.starts[block][threadIdx.x] = is_empty ? EMPTY_SLOT : slot;
        return !is_empty && !is_it;
    }

    /* The first probes of all eight overlap. Few need more, and those go one by one. */
    __device__ void look_up(const Reach &reach)
    {
        uint32_t slots[NEARBY_BLOCKS], unsettled = 0;
        ulonglong2 found[NEARBY_BLOCKS];
#pragma unroll
        for (int i = 0; i < NEARBY_BLOCKS; i++) {
            slots[i] = home_slot(scramble(reach.key(i)), index_.slot_count);
            found[i] = read_slot(reach.blocks >> i & 1, slots[i]);
        }
#pragma unroll
        for (int i = 0; i < NEARBY_BLOCKS; i++)
            unsettled |= (uint32_t)record(i, reach.key(i), slots[i], found[i]) << i;
        while (unsettled) {
            const int block = __ffs(unsettled) - 1;
            const uint32_t slot = next_slot(nearby_.starts[block][threadIdx.x], index_.slot_count);
            const uint32_t after = next_slot(slot, index_.slot_count);
            const ulonglong2 next = read_slot(true, slot), further = read_slot(true, after);
            if (!record(block, reach.key(block), slot, next) ||
                !record(block, reach.key(block), after, further))
                unsettled &= unsettled - 1;
        }
    }

    __device__ void note(uint4 *findings) const
    {
        const auto slot = [&](int block) { return nearby_.starts[block][threadIdx.x]; };
        findings[0] = {slot(0), slot(1), slot(2), slot(3)};
        findings[1] = {slot(4), slot(5), slot(6), slot(7)};
        findings[2] = {origin_, 0, 0, 0};
    }

    __device__ void recall(const uint4 *findings)
    {
        const uint4 low = findings[0], high = findings[1];
        const uint32_t slots[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        origin_ = findings[2].x;
        uint64_t cells[NEARBY_BLOCKS];
        int32_t starts[NEARBY_BLOCKS];
#pragma unroll
        for (int i = 0; i < NEARBY_BLOCKS; i++) {
            cells[i] = read_slot(slots[i] != EMPTY_SLOT, slots[i]).y;
            starts[i] = load_if(slots[i] != EMPTY_SLOT, block_starts(index_) + slots[i], 0);
        }
#pragma unroll
        for (int i = 0; i < NEARBY_BLOCKS; i++) {
            nearby_.cells[i][threadIdx.x] = cells[i];
            nearby_.starts[i][threadIdx.x] = starts[i];
        }
    }

    const voxen_block_index &index_;
    const uint32_t *spots_;
    const uint16_t *key_bits_;
    NearbyBlocks &nearby_;
    uint32_t origin_ = 0;    /* The spot of the row's lowest site, */
    uint64_t first_key_ = 0; /* and the key of its block. */
};

} // namespace voxen
