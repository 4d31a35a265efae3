/* A row's neighbours in the block hash. They lie in a cube of 2x2x2 blocks: see voxen_steps. */
#pragma once

#include "cuda/tables/blocks.cuh"

namespace voxen {

constexpr int NEARBY_BLOCKS = 1 << VOXEN_BLOCK_DIMS;
constexpr uint32_t CUBE_CELLS = 1 << VOXEN_BLOCK_DIMS * VOXEN_CUBE_BITS;

/* What a thread block shares of one table, and what each thread found. Offsets pick among those at
 * run time, which registers cannot do. */
struct Nearby {
    uint32_t cells[2 * NEARBY_BLOCKS][BLOCK];
    uint32_t slots[NEARBY_BLOCKS][BLOCK];
    __align__(sizeof(uint4)) uint32_t spots[VOXEN_BATCH_STEPS + VOXEN_MASK_BITS];
    uint16_t key_bits[VOXEN_BATCH_STEPS];

    /* For the whole block, which must then synchronise. No row has the offsets beyond the last. */
    __device__ void take_steps(const voxen_steps &steps, const voxen_table_job &job)
    {
        static_assert(sizeof spots <= BLOCK * sizeof *spots);
        const int offset = threadIdx.x, step = job.blocks.first_step + offset;
        if (offset < job.view.volume)
            key_bits[offset] = steps.key_bits[step];
        if (offset < job.view.words * VOXEN_MASK_BITS)
            spots[offset] = offset < job.view.volume ? steps.spots[step] : CUBE_CELLS;
    }
};

/* It searches when it is made, which may be after step 1 of blocks.cuh. */
class BlockNeighbours {
public:
    static constexpr int AT_ONCE = 4; /* Look-ups that are worth having in flight together. */

    __device__ BlockNeighbours(const voxen_table_job &job, Nearby &nearby, int32_t row)
        : job_(job), index_(job.blocks.index), nearby_(nearby), row_(row)
    {
        const uint32_t reached =
            locate(job.blocks, Coord<SPATIAL_WIDTH>::load(job.coords, row, VOXEN_BLOCK_DIMS));
        /* Windows of a stride's size reach a single block. */
        if (__any_sync(__activemask(), reached > 1))
            look_up<NEARBY_BLOCKS>(reached);
        else
            look_up<1>(reached);
    }

    /* One of `count`, by the cube of 64 cells a side that the row is in. */
    __device__ uint32_t region(uint32_t count) const
    {
        constexpr uint32_t WITHIN = 64 / VOXEN_BLOCK_CELLS - 1;
        return home_slot(scramble(first_key_ & ~block_key(0, WITHIN, WITHIN, WITHIN)), count);
    }

    /* Writes the row's mask, and returns its sort key. */
    __device__ uint32_t mark()
    {
        straighten_cells();
        uint32_t key = 0;
        for (int first = 0; first < job_.view.volume; first += VOXEN_MASK_BITS) {
            const int count = min(VOXEN_MASK_BITS, job_.view.volume - first);
            uint32_t mask = 0;
            int bit = 0;
#pragma unroll 2
            for (; bit < count; bit += AT_ONCE) {
                const uint4 spots = *reinterpret_cast<const uint4 *>(nearby_.spots + first + bit);
#pragma unroll
                for (const uint32_t spot : {spots.x, spots.y, spots.z, spots.w})
                    mask = __funnelshift_r(mask, lowest_bit_for(origin_ + spot), 1);
            }
            mask >>= VOXEN_MASK_BITS - bit;
            job_.view.row_masks[(int64_t)(first / VOXEN_MASK_BITS) * job_.view.rows + row_] = mask;
            while (mask)
                key |= nearby_.key_bits[first + pop_lowest(mask)];
        }
        return key;
    }

    /* After step 3, in place of mark(). It replaces the slots. */
    __device__ void find_starts()
    {
        int32_t starts[NEARBY_BLOCKS];
#pragma unroll
        for (int i = 0; i < NEARBY_BLOCKS; i++)
            starts[i] = load_if(slot(i) != EMPTY_SLOT, block_starts(index_) + slot(i), 0);
#pragma unroll
        for (int i = 0; i < NEARBY_BLOCKS; i++)
            slot(i) = starts[i];
    }

    /* After that. VOXEN_NO_ROW unless `wanted`, which only an offset that the row has may be. */
    __device__ int32_t source(int offset, bool wanted) const
    {
        const uint32_t spot = origin_ + nearby_.spots[offset];
        const uint32_t x = spot, y = spot >> VOXEN_CUBE_BITS, z = y >> VOXEN_CUBE_BITS;
        const int block = (x >> 2 & 1) | (y >> 1 & 2) | (z & 4);
        const uint64_t own = (uint64_t)cells(2 * block + 1) << 32 | cells(2 * block);
        return load_if(wanted,
                       block_rows(index_) + (slot(block) + cells_below(own, cell_bit(x, y, z))),
                       VOXEN_NO_ROW);
    }

private:
    __device__ uint32_t &cells(int word) const
    {
        return nearby_.cells[word][threadIdx.x];
    }
    __device__ uint32_t &slot(int block) const
    {
        return nearby_.slots[block][threadIdx.x];
    }

    __device__ uint64_t key(int block) const
    {
        return first_key_ + block_key(0, block & 1, block >> 1 & 1, block >> 2);
    }

    /* Sets the origin and the first key. Returns a bit for each block that the stencil reaches. */
    __device__ uint32_t locate(const voxen_block_search &search, const Coord<SPATIAL_WIDTH> &coord)
    {
        constexpr uint32_t AXIS_LIMIT = 1 << VOXEN_KEY_AXIS_BITS,
                           FIRST_ALONG[] = {0x55, 0x33, 0x0f};
        constexpr int32_t CELL = 1 << VOXEN_FRACTION_BITS;
        uint32_t first[VOXEN_BLOCK_DIMS];
        uint32_t reached =
            (uint32_t)coord.at[0] >> VOXEN_KEY_BATCH_BITS ? 0 : (1 << NEARBY_BLOCKS) - 1;
#pragma unroll
        for (int axis = 0; axis < VOXEN_BLOCK_DIMS; axis++) {
            const int shift = search.shift[axis];
            const int64_t site =
                (int64_t)coord.at[1 + axis] * search.scale[axis] + search.lowest[axis];
            /* The first cell that the stencil can meet may be in the block after the site's. */
            const int64_t block = (site + (int64_t(1) << shift) - 1) >> (shift + VOXEN_BLOCK_SHIFT);
            const int64_t scaled = (site - block * (int64_t(VOXEN_BLOCK_CELLS) << shift)) * CELL;
            const int32_t within = (int32_t)(scaled >> shift);
            first[axis] = (uint32_t)block + BLOCK_BIAS;
            if ((uint64_t)(block + BLOCK_BIAS) >= AXIS_LIMIT ||
                scaled & ((int64_t(1) << shift) - 1))
                reached = 0;
            if (within + search.reach[axis] < VOXEN_BLOCK_CELLS * CELL ||
                first[axis] + 1 == AXIS_LIMIT)
                reached &= FIRST_ALONG[axis];
            origin_ += voxen_spot(axis, (within + CELL - 1) >> VOXEN_FRACTION_BITS,
                                  -(-within & (CELL - 1)));
        }
        first_key_ = block_key(coord.at[0], first[0], first[1], first[2]);
        return reached;
    }

    __device__ uint4 read_slot(bool wanted, uint32_t at) const
    {
        return load_vector_if(wanted, index_.slots + at);
    }

    /* Returns whether the search for that block must go on. */
    __device__ bool record(int block, uint32_t at, uint4 found)
    {
        const uint64_t holder = (uint64_t)found.y << 32 | found.x;
        const bool is_it = holder == key(block);
        cells(2 * block) = is_it ? found.z : 0;
        cells(2 * block + 1) = is_it ? found.w : 0;
        slot(block) = holder == 0 ? EMPTY_SLOT : at;
        return holder != 0 && !is_it;
    }

    /* The first probes all overlap. Few need more, and those go one by one. */
    template <int BLOCKS>
    __device__ __forceinline__ void look_up(uint32_t reached)
    {
        uint32_t homes[NEARBY_BLOCKS] = {}, unsettled = 0;
        uint4 found[NEARBY_BLOCKS] = {};
#pragma unroll
        for (int i = 0; i < BLOCKS; i++) {
            homes[i] = home_slot(scramble(key(i)), index_.slot_count);
            found[i] = read_slot(reached >> i & 1, homes[i]);
        }
#pragma unroll
        for (int i = 0; i < NEARBY_BLOCKS; i++)
            unsettled |= (uint32_t)record(i, homes[i], found[i]) << i;
        while (unsettled) {
            const int block = __ffs(unsettled) - 1;
            const uint32_t at = next_slot(slot(block), index_.slot_count);
            const uint32_t after = next_slot(at, index_.slot_count);
            const uint4 next = read_slot(true, at), further = read_slot(true, after);
            if (!record(block, at, next) || !record(block, after, further))
                unsettled &= unsettled - 1;
        }
    }

    /* Gives each cell the bit of its number in the cube. A block's word has two planes of 4x4. */
    __device__ void straighten_cells()
    {
        constexpr uint32_t EVEN_ROWS = 0x0f0f0f0f;
        uint32_t words[2 * NEARBY_BLOCKS];
#pragma unroll
        for (int i = 0; i < 2 * NEARBY_BLOCKS; i++)
            words[i] = cells(i);
#pragma unroll
        for (int i = 0; i < NEARBY_BLOCKS; i++) {
            const int half = i % 2, y = i / 2 % 2, z = i / 4, block = 4 * z + 2 * y;
            const uint32_t left = words[2 * block + half], right = words[2 * block + 2 + half];
            const uint32_t even = (left & EVEN_ROWS) | (right << 4 & ~EVEN_ROWS);
            const uint32_t odd = (left >> 4 & EVEN_ROWS) | (right & ~EVEN_ROWS);
            const int plane = VOXEN_BLOCK_CELLS * z + 2 * half;
            cells(2 * plane + y) = __byte_perm(even, odd, 0x5140);
            cells(2 * plane + 2 + y) = __byte_perm(even, odd, 0x7362);
        }
    }

    /* Whether a spot is a cell with a row, once the cells are straight. */
    __device__ uint32_t lowest_bit_for(uint32_t spot) const
    {
        return __funnelshift_r(spot < CUBE_CELLS ? cells(spot / WARP) : 0, 0, spot);
    }

    const voxen_table_job &job_;
    const voxen_block_index &index_;
    Nearby &nearby_;
    const int32_t row_;
    uint32_t origin_ = 0;    /* Of the row's lowest site, */
    uint64_t first_key_ = 0; /* and the key of its block. */
};

} // namespace voxen
