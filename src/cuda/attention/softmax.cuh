/* A warp's queries in the forward pass on mma.sync.
 *
 * Softmax needs each row's scores less some bound on them. Here the products start from minus that
 * bound, so one test of the sign bits tells whether it still holds. It is raised with a margin, and
 * so seldom that the usual search for each step's maximum is spared.
 */
#pragma once

#include "cuda/attention/sweep.cuh"

namespace voxen {

constexpr float MARGIN = 3; /* In powers of two. Weights lose that much of their type's range. */

/* It takes ACROSS fragments of keys at a time, through score(), bound() and add(). */
template <class Shape>
class Softmax {
public:
    static constexpr int ACROSS = 2;
    using T = typename Shape::T;
    using Scores = typename Shape::Scores[ACROSS];
    static constexpr int DOWN = Shape::DOWN, KEYS = ACROSS * FRAGMENT;
    typename Shape::Factors queries = {};

    /* Axial queries are scaled already. */
    __device__ explicit Softmax(double scale)
        : exponentials_(Shape::IS_AXIAL ? Exponentials{1} : Exponentials::of(scale))
    {
    }

    /* Only the first `count` keys exist. */
    __device__ __forceinline__ void score(Scores &scores, StagedRows keys, int count = KEYS) const
    {
#pragma unroll
        for (int across = 0; across < ACROSS; across++) {
            for_sums(DOWN, [&](int down, int i) {
                scores[across][down][i] = bias_[down].sums[i % MMA_SUMS];
            });
            Shape::project(scores[across], queries, keys + across * FRAGMENT * Shape::ROW_BYTES);
            for_sums(DOWN, [&](int down, int i) {
                if (count < KEYS && across * FRAGMENT + column_of(i) >= count)
                    scores[across][down][i] = -INFINITY;
            });
        }
    }

    /* All earlier scores must have been added. */
    __device__ __forceinline__ void bound(Scores &scores, bool is_first)
    {
        uint32_t signs = is_first ? 0 : UINT32_MAX;
        for_sums(ACROSS * DOWN,
                 [&](int at, int i) { signs &= __float_as_uint(scores[at / DOWN][at % DOWN][i]); });
        if (__any_sync(ALL_LANES, (int32_t)signs >= 0))
            raise_bounds(scores, is_first);
    }

    __device__ __forceinline__ void add(Scores &scores, StagedRows values)
    {
        const uint32_t ones = pack_pair<T>(1, 1);
#pragma unroll
        for (int across = 0; across < ACROSS; across++) {
            uint4 weights[DOWN];
#pragma unroll
            for (int down = 0; down < DOWN; down++) {
                exponentials_.raise(scores[across][down]);
                weights[down] = pack_fragment<T>(scores[across][down]);
                if constexpr (!Shape::IS_AXIAL)
                    mma<T>(totals_[down], weights[down], ones, ones);
            }
            Shape::add_weighted(results_, weights, values + across * FRAGMENT * Shape::ROW_BYTES);
        }
    }

    __device__ __forceinline__ void store(const voxen_head_job &job, const OwnRows<Shape> &own)
    {
#pragma unroll
        for (int i = 0; Shape::IS_AXIAL && i < 2 * DOWN; i++) {
            const int col = own.spare_column(), down = i / 2, sum = i % 2 * 2;
            totals_[down][sum] = __shfl_sync(
                ALL_LANES, col < FRAGMENT ? results_[down][0][sum] : results_[down][1][sum],
                col % CHUNK / 2, QUAD);
        }
        const bool has_keys = own.tile.other_first < own.tile.other_end;
        own.store(job.out, results_, [&](int down, int half) {
            return has_keys ? __fdividef(1, total(down, half)) : 0;
        });
        if (job.log_sums.data && lane_index() % QUAD == 0)
            own.for_rows([&](int down, int half, int row) {
                *element_at<float>(job.log_sums, row, own.tile.head) =
                    has_keys ? log_sum(down, half) : 0;
            });
    }

private:
    __device__ float total(int down, int half) const
    {
        return totals_[down][2 * half];
    }

    __device__ float log_sum(int down, int half) const
    {
        return (__log2f(total(down, half)) - bias_[down].of(half) * exponentials_.factor) / LOG2_E;
    }

    __device__ __forceinline__ void raise_bounds(Scores &scores, bool is_first)
    {
        const float margin = __fdividef(MARGIN, exponentials_.factor);
#pragma unroll
        for (int row = 0; row < 2 * DOWN; row++) {
            const int down = row / 2, half = row % 2;
            float largest = -INFINITY;
            for_sums(ACROSS, [&](int across, int i) {
                if (half_of(i) == half)
                    largest = fmaxf(largest, scores[across][down][i]);
            });
            for (int distance = 1; distance < QUAD; distance *= 2)
                largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
            const float before = bias_[down].of(half);
            bias_[down].set(half,
                            before - (is_first ? largest + margin : fmaxf(largest + margin, 0)));
            const float change = bias_[down].of(half) - before;
            const float factor = is_first ? 0 : power_of_two(change * exponentials_.factor);
            for_sums(ACROSS, [&](int across, int i) {
                if (half_of(i) == half)
                    scores[across][down][i] += change;
            });
            for_sums(Shape::SLICES, [&](int slice, int i) {
                if (half_of(i) == half)
                    results_[down][slice][i] *= factor;
            });
            totals_[down][2 * half] *= factor;
        }
    }

    const Exponentials exponentials_;
    typename Shape::Results results_ = {};
    Start bias_[DOWN];                  /* Minus the bound. */
    float totals_[DOWN][MMA_SUMS] = {}; /* Of the rounded weights, by a product with ones. */
};

} // namespace voxen
