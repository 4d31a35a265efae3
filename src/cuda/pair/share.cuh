/* What one block of a pair-GEMM works on. */
#pragma once

#include "cuda/pair/pair.h"
#include "cuda/toolkit/numbers.cuh"

namespace voxen {

constexpr const char *PAIR_ACTION = "compute a weight gradient";

template <int COUNT>
constexpr voxen_pair_tiles tiles_of(const voxen_pair_tile (&tiles)[COUNT])
{
    return {tiles, COUNT};
}

inline dim3 pair_blocks(const voxen_pair_job &job)
{
    return dim3(job.blocks * job.bundles * ceil_div(job.partial_rows, job.tile_rows) *
                ceil_div(job.partial_columns, job.tile_columns));
}

/* Block b of an offset's g takes steps b, b + g, ... of its list, so that all blocks sweep the rows
 * together and find them in the L2 cache. */
class PairShare {
public:
    int bundle, first_row, first_col; /* Of its tile. */

    __device__ explicit PairShare(const voxen_pair_job &job)
    {
        const int across = ceil_div(job.partial_columns, job.tile_columns);
        const int tiles = ceil_div(job.partial_rows, job.tile_rows) * across;
        block_ = blockIdx.x / tiles / job.bundles;
        bundle = blockIdx.x / tiles % job.bundles;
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
        const bool exists = index < (uint32_t)count_;
        voxen_pair rows = {exists ? (int32_t)index : VOXEN_NO_ROW,
                           exists ? (int32_t)index : VOXEN_NO_ROW};
        asm("{ .reg .pred wanted; setp.ne.u32 wanted, %3, 0; @wanted ld.global.nc.v2.s32 {%0, %1}, "
            "[%2]; }"
            : "+r"(rows.target), "+r"(rows.query)
            : "l"(pairs_ + index), "r"((uint32_t)(exists && pairs_)));
        return rows;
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

    /* Writes one sum, or a vector of adjacent ones, unless it is outside the result. */
    template <class Sums>
    __device__ void store(const voxen_pair_job &job, int row_in_tile, int col_in_tile,
                          Sums sums) const
    {
        const int row = first_row + row_in_tile, col = first_col + col_in_tile;
        const int64_t rows_before = ((int64_t)block_ * job.bundles + bundle) * job.partial_rows;
        if (row < job.partial_rows && col < job.partial_columns)
            *reinterpret_cast<Sums *>(static_cast<Wide<Sums> *>(job.partials) +
                                      (rows_before + row) * job.partial_columns + col) = sums;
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

} // namespace voxen
