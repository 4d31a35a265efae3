/* What one block of a pair-GEMM works on, and how tensor-core kernels bring it to shared memory. */
#pragma once

#include "cuda/pair/pair.h"
#include "cuda/toolkit/mma.cuh"

namespace voxen {

inline dim3 pair_blocks(const voxen_pair_job &job)
{
    return dim3(job.blocks * ceil_div(job.partial_rows, job.tile_rows) *
                ceil_div(job.partial_columns, job.tile_columns));
}

/* Block b of an offset's g takes steps b, b + g, ... of its list, so that all blocks sweep the rows
 * together and find them in the L2 cache. */
class PairShare {
public:
    int first_row, first_col; /* Of its tile. */

    __device__ explicit PairShare(const voxen_pair_job &job)
    {
        const int across = ceil_div(job.partial_columns, job.tile_columns);
        const int tiles = ceil_div(job.partial_rows, job.tile_rows) * across;
        block_ = blockIdx.x / tiles;
        first_row = blockIdx.x % tiles / across * job.tile_rows;
        first_col = blockIdx.x % tiles % across * job.tile_columns;
        const voxen_pairs_view &lists = job.lists;
        if (!lists.pairs) {
            rank_ = block_, peers_ = job.blocks, count_ = lists.capacity;
            return;
        }
        const int offset = find_offset(job.first_blocks, lists.volume);
        if (offset == lists.volume)
            return;
        mirrored_ = offset >= lists.lists;
        const int list = mirrored_ ? lists.volume - 1 - offset : offset;
        rank_ = block_ - job.first_blocks[offset];
        peers_ = job.first_blocks[offset + 1] - job.first_blocks[offset];
        count_ = lists.counts[list];
        pairs_ = lists.pairs + (int64_t)list * lists.capacity;
    }

    __device__ bool is_idle() const { return peers_ == 0; }

    template <int STEP_PAIRS>
    __device__ int steps() const
    {
        return (ceil_div(count_, STEP_PAIRS) + peers_ - 1 - rank_) / peers_;
    }

    /* Both rows are VOXEN_NO_ROW past the end of the list. */
    template <int STEP_PAIRS>
    __device__ voxen_pair pair(int step, int place) const
    {
        const uint32_t index = (uint32_t)(step * peers_ + rank_) * STEP_PAIRS + place;
        if (index >= (uint32_t)count_)
            return {VOXEN_NO_ROW, VOXEN_NO_ROW};
        if (!pairs_)
            return {(int32_t)index, (int32_t)index};
        const int2 rows = __ldg(reinterpret_cast<const int2 *>(pairs_ + index));
        return {rows.x, rows.y};
    }

    /* These are apart from pair(), so that its load can still be under way when it returns. */
    __device__ int32_t target_of(voxen_pair pair) const
    {
        return mirrored_ ? pair.query : pair.target;
    }

    __device__ int32_t query_of(voxen_pair pair) const
    {
        return mirrored_ ? pair.target : pair.query;
    }

    /* Null outside the result. */
    template <class W>
    __device__ W *partial(const voxen_pair_job &job, int row_in_tile, int col_in_tile) const
    {
        const int row = first_row + row_in_tile, col = first_col + col_in_tile;
        if (row >= job.partial_rows || col >= job.partial_columns)
            return nullptr;
        return static_cast<W *>(job.partials) +
               ((int64_t)block_ * job.partial_rows + row) * job.partial_columns + col;
    }

    /* Stores a warp's 16 rows of COLUMNS columns, as mma() lays them out. */
    template <int COLUMNS>
    __device__ __forceinline__ void store_fragment(const voxen_pair_job &job, const float *sums,
                                                   int row, int col) const
    {
#pragma unroll
        for (int i = 0; i < COLUMNS / 2; i += 2) {
            float *to = partial<float>(job, row + lane_index() / QUAD + i % MMA_SUMS * 4,
                                       col + i / MMA_SUMS * MMA_COLUMNS + lane_index() % QUAD * 2);
            if (to)
                *reinterpret_cast<float2 *>(to) = make_float2(sums[i], sums[i + 1]);
        }
    }

private:
    /* How many offsets end at or before this block. */
    __device__ int find_offset(const int32_t *first_blocks, int volume) const
    {
        int ended = 0;
#pragma unroll 4
        for (int offset = lane_index(); offset < volume; offset += WARP)
            ended += first_blocks[offset + 1] <= block_;
        return warp_sum(ended);
    }

    int block_, rank_ = 0, peers_ = 0, count_ = 0;
    bool mirrored_ = false;
    const voxen_pair *pairs_ = nullptr;
};

/* A stage holds PAIRS rows of both sides: for each part of a value, the panels of the target's
 * channels, then the query's. */
template <int THREADS_, int ROWS_, int COLUMNS_, int PAIRS_, int STAGES_, int PARTS_ = 1>
struct PairTile {
    static constexpr int THREADS = THREADS_, ROWS = ROWS_, COLUMNS = COLUMNS_, PARTS = PARTS_;
    static constexpr int PAIRS = PAIRS_, STAGES = STAGES_, WIDTH = ROWS < 64 ? 32 : 64;
    using Layout = Panel<WIDTH>;
    static constexpr int PANEL_BYTES = PAIRS * Layout::ROW_BYTES;
    static constexpr int QUERY_AT = ROWS / WIDTH * PANEL_BYTES;
    static constexpr int PART_BYTES = QUERY_AT + COLUMNS / WIDTH * PANEL_BYTES;
    static constexpr int STAGE_BYTES = PARTS * PART_BYTES;
    static constexpr int SHARED_BYTES = STAGES * STAGE_BYTES + PANEL_ALIGNMENT;

    __device__ static uint32_t stage(int step)
    {
        return aligned_shared_memory() + step % STAGES * STAGE_BYTES;
    }
};

/* Copies a block's steps in turn, reading their pairs one step ahead. Channels past the end of a
 * side are left as they are, since they only reach sums that are not used. */
template <class Shape>
class PairLoader {
public:
    const int steps;

    /* Starts all stages but one. */
    __device__ PairLoader(const voxen_pair_job &job, const PairShare &share)
        : steps(share.steps<Shape::PAIRS>()), job_(job), share_(share)
    {
        read_pairs();
        for (int i = 0; i < Shape::STAGES - 1; i++)
            load_next();
    }

    __device__ void load_next()
    {
        if (step_ < steps) {
            const uint32_t to = Shape::stage(step_) + Layout::offset(place(), chunk());
#pragma unroll
            for (int pass = 0; pass < PASSES; pass++) {
                const uint32_t row = to + pass * PASS_PAIRS * Layout::ROW_BYTES;
                copy_row<Shape::ROWS>(row, job_.target, share_.target_of(pairs_[pass]),
                                      share_.first_row);
                copy_row<Shape::COLUMNS>(row + Shape::QUERY_AT, job_.query,
                                         share_.query_of(pairs_[pass]), share_.first_col);
            }
            step_++;
            read_pairs();
        }
        commit_copies();
    }

private:
    using Layout = typename Shape::Layout;
    static constexpr int PASS_PAIRS = Shape::THREADS / Layout::CHUNKS;
    static constexpr int PASSES = Shape::PAIRS / PASS_PAIRS;

    __device__ static int place()
    {
        return threadIdx.x / Layout::CHUNKS;
    }
    __device__ static int chunk()
    {
        return threadIdx.x % Layout::CHUNKS;
    }

    __device__ void read_pairs()
    {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            pairs_[pass] = share_.pair<Shape::PAIRS>(step_, place() + pass * PASS_PAIRS);
    }

    template <int CHANNELS>
    __device__ static void copy_row(uint32_t to, const voxen_pair_side &side, int32_t row,
                                    int first)
    {
        const int channel = first + chunk() * CHUNK;
        const uint16_t *from =
            static_cast<const uint16_t *>(side.data) + max(row, 0) * side.stride + channel;
#pragma unroll
        for (int panel = 0; panel < CHANNELS / Shape::WIDTH; panel++)
#pragma unroll
            for (int part = 0; part < Shape::PARTS; part++)
                if (channel + panel * Shape::WIDTH < side.channels)
                    copy_chunk(to + part * Shape::PART_BYTES + panel * Shape::PANEL_BYTES,
                               from + part * side.channels + panel * Shape::WIDTH, row >= 0);
    }

    const voxen_pair_job &job_;
    const PairShare &share_;
    int step_ = 0;
    voxen_pair pairs_[PASSES];
};

} // namespace voxen
