/* Attention's forward pass on mma.sync.
 *
 * Softmax needs each row's scores less some bound on them. Here the products start from minus that
 * bound, so one test of the sign bits tells whether it still holds. It is raised with a margin, and
 * so seldom that the usual search for each step's maximum is spared.
 */
#include "cuda/attention/sweep.cuh"

namespace voxen {
namespace {

constexpr int ACROSS = 2;   /* Fragments of keys that are tested together. */
constexpr float MARGIN = 3; /* In powers of two. Weights lose that much of their type's range. */

template <class Shape>
class Softmax {
public:
    using T = typename Shape::T;
    static constexpr int DOWN = Shape::DOWN;
    typename Shape::Factors queries = {};
    typename Shape::Results results = {};

    __device__ explicit Softmax(double scale) : exponentials_(scale) {}

    /* Takes ACROSS fragments of the step's keys, from `first` on. It calls `between()` once
     * it has their scores. */
    template <bool IS_WHOLE, class Between>
    __device__ __forceinline__ void add(const Step &step, int first, bool is_first, Between between)
    {
        typename Shape::Scores scores[ACROSS];
        uint32_t signs = is_first ? 0 : UINT32_MAX;
#pragma unroll
        for (int across = 0; across < ACROSS; across++) {
            const int key = first + across * FRAGMENT;
            for_sums(DOWN, [&](int down, int i) {
                scores[across][down][i] = bias_[down].sums[i % MMA_SUMS];
            });
            Shape::project(scores[across], queries, step.first_rows + key * Shape::ROW_BYTES);
            for_sums(DOWN, [&](int down, int i) {
                if (!IS_WHOLE && key + column_of(i) >= step.count)
                    scores[across][down][i] = -INFINITY;
                signs &= __float_as_uint(scores[across][down][i]);
            });
        }
        if (__any_sync(ALL_LANES, (int32_t)signs >= 0))
            raise_bounds(scores, is_first);
        between();

        const uint32_t ones = pack_pair<T>(1, 1);
#pragma unroll
        for (int across = 0; across < ACROSS; across++) {
            uint4 weights[DOWN];
#pragma unroll
            for (int down = 0; down < DOWN; down++) {
                exponentials_.raise(scores[across][down]);
                weights[down] = pack_fragment<T>(scores[across][down]);
                mma<T>(totals_[down], weights[down], ones, ones);
            }
            Shape::add_weighted(results, weights,
                                step.second_rows + (first + across * FRAGMENT) * Shape::ROW_BYTES);
        }
    }

    __device__ float total(int down, int half) const
    {
        return totals_[down][2 * half];
    }

    __device__ float log_sum(int down, int half) const
    {
        return (__log2f(total(down, half)) - bias_[down].of(half) * exponentials_.factor) / LOG2_E;
    }

private:
    __device__ __forceinline__ void raise_bounds(typename Shape::Scores (&scores)[ACROSS],
                                                 bool is_first)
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
                    results[down][slice][i] *= factor;
            });
            totals_[down][2 * half] *= factor;
        }
    }

    const Exponentials exponentials_;
    Start bias_[DOWN];                  /* Minus the bound. */
    float totals_[DOWN][MMA_SUMS] = {}; /* Of the rounded weights, by a product with ones. */
};

template <class Shape>
__global__ void __launch_bounds__(SWEEP_THREADS, Shape::PITCH <= 32 ? BLOCKS : 1)
    attend(const __grid_constant__ voxen_head_job job)
{
    await_earlier_kernels<Successor::HELD>();
    if constexpr (AsyncCopies::IN_CODE) {
        const OwnRows<Shape> own(job, VOXEN_QUERIES);
        if (own.tile.first >= own.tile.end)
            return;
        Softmax<Shape> softmax(job.scale);
        own.load(softmax.queries, job.inputs[VOXEN_QUERIES]);
        const auto prepare = [&] { await_loads(softmax.queries); };
        const auto use = [&](const Step &step, auto copy_next) {
            const bool is_first = step.first == own.tile.other_first;
            if (step.count >= STEP_PLACES) {
                static_assert(STEP_PLACES == 2 * ACROSS * FRAGMENT);
                softmax.template add<true>(step, 0, is_first, copy_next);
                softmax.template add<true>(step, STEP_PLACES / 2, false, [] {});
                return;
            }
#pragma unroll 1
            for (int key = 0; key < step.count; key += ACROSS * FRAGMENT) /* No step follows. */
                softmax.template add<false>(step, key, is_first && key == 0, [] {});
        };
        sweep<Shape, false>(job, own, job.inputs[VOXEN_KEYS], job.inputs[VOXEN_VALUES], prepare,
                            use);

        const bool has_keys = own.tile.other_first < own.tile.other_end;
        own.store(job.out, softmax.results,
                  [&](int down, int half) { return has_keys ? 1 / softmax.total(down, half) : 0; });
        if (job.log_sums.data && lane_index() % QUAD == 0)
            own.for_rows([&](int down, int half, int row) {
                *element_at<float>(job.log_sums, row, own.tile.head) =
                    has_keys ? softmax.log_sum(down, half) : 0;
            });
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_attend_on_mma(voxen_context *ctx, const voxen_head_job *job)
{
    return with_warp_shape(*job, [&](auto shape) {
        using Shape = decltype(shape);
        return launch_tiles(ctx, attend<Shape>, *job, VOXEN_QUERIES, Shape::TILE, SWEEP_THREADS,
                            Shape::SHARED_BYTES);
    });
}
