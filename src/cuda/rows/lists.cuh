/* Walking one of a voxen_lists, and sorting rows into them. */
#pragma once

#include "cuda/toolkit/numbers.cuh"

namespace voxen {

enum class Kind { PLAIN_SUM, SUM, MAX };

inline Kind kind_of(const voxen_list_job &job)
{
    const bool plain = job.reduction != VOXEN_REDUCE_FIRST && !job.lists->weights && !job.factors &&
                       !job.divisors && !job.chosen && !job.peaks;
    return job.reduction == VOXEN_REDUCE_MAX ? Kind::MAX : plain ? Kind::PLAIN_SUM : Kind::SUM;
}

template <class W>
__device__ bool exceeds(W value, W best)
{
    return !(value <= best) && best == best;
}

struct Entry {
    int64_t number;
    int32_t row; /* Negative for none. */
};

constexpr int32_t MASK_PLACES = 32;

class List {
public:
    int32_t length;

    __device__ List(const voxen_lists &lists, int64_t index) : lists_(lists)
    {
        if (lists.form == VOXEN_LISTS_SORTED) {
            first_ = lists.starts[index];
            length = lists.starts[index + 1] - (int32_t)first_;
        } else {
            first_ = index * lists.width;
            length = lists.width;
        }
    }

    /* Without a row at and past `end`. */
    __device__ Entry at(int32_t place, int32_t end) const
    {
        const bool exists = place < end;
        int64_t number = first_ + place;
        if (lists_.form == VOXEN_LISTS_SORTED)
            number = load_if(exists, lists_.members + number, 0);
        if (lists_.rows)
            return {number, load_if(exists, lists_.rows + number, VOXEN_NO_ROW)};
        /* Such widths are powers of two: one entry per point, or one per corner. */
        return {number, exists ? (int32_t)number >> (__ffs(lists_.width) - 1) : VOXEN_NO_ROW};
    }

    /* Bit i is set if place first + i has a row. */
    __device__ uint32_t filled_places(int32_t first, int32_t end) const
    {
        const int32_t count = min(end - first, MASK_PLACES);
        if (lists_.form == VOXEN_LISTS_SORTED || !lists_.rows)
            return ~0U >> (MASK_PLACES - count);
        const int32_t *rows = lists_.rows + first_ + first;
        uint32_t mask = 0;
#pragma unroll 16
        for (int i = 0; i < MASK_PLACES; i++)
            mask |= uint32_t(load_if(i < count, rows + i, VOXEN_NO_ROW) >= 0) << i;
        return mask;
    }

    __device__ int32_t tag(int32_t place, Entry entry) const
    {
        return lists_.tags_are_columns ? place : (int32_t)entry.number;
    }

private:
    const voxen_lists &lists_;
    int64_t first_;
};

/* The work of sort_few_rows() grows with the square of the rows. */
constexpr int64_t MAX_FEW_ROWS = 1 << 19;

/* Writes the members of at least one segment, and to `owners` the segment of each, or `count`. */
voxen_status sort_few_rows(voxen_context *ctx, int32_t *owners, const voxen_segments &segments);

} // namespace voxen
