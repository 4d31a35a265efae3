/* Attention's backward pass on mma.sync. One kernel owns the queries and another the keys and
 * values, so each computes the weights again, and no sum needs an atomic.
 *
 * Notes are negated, and their log sums are in the unit of the scores, so that the products can
 * start from them.
 */
#include "cuda/attention/sweep.cuh"

namespace voxen {
namespace {

/* Calls `add(first, is_whole)` for each fragment of a step's places, and `copy_next()` once. */
template <class CopyNext, class Add>
__device__ __forceinline__ void for_fragments(const Step &step, bool is_whole, CopyNext copy_next,
                                              Add add)
{
    if (is_whole) {
#pragma unroll
        for (int first = 0; first < STEP_PLACES; first += FRAGMENT) {
            add(first, std::true_type());
            if (first == 0)
                copy_next();
        }
        return;
    }
    copy_next();
#pragma unroll 1
    for (int first = 0; first < min(step.count, STEP_PLACES); first += FRAGMENT)
        add(first, std::false_type());
}

/* Turns scores into weights, and slopes less their mean into the gradients of the scores. */
template <class Shape>
__device__ __forceinline__ void weigh(typename Shape::Scores &scores,
                                      typename Shape::Scores &slopes,
                                      const Exponentials &exponentials)
{
#pragma unroll
    for (Sums &fragment : scores)
        exponentials.raise(fragment);
    for_sums(Shape::DOWN, [&](int down, int i) { slopes[down][i] *= scores[down][i]; });
}

template <class Shape>
__device__ __forceinline__ void add_rows(typename Shape::Results &results,
                                         const typename Shape::Scores &weights, StagedRows rows)
{
    uint4 packed[Shape::DOWN];
#pragma unroll
    for (int down = 0; down < Shape::DOWN; down++)
        packed[down] = pack_fragment<typename Shape::T>(weights[down]);
    Shape::add_weighted(results, packed, rows);
}

template <class Shape>
__device__ void take_notes(QueryNote<float> (&notes)[Shape::DOWN][2], const voxen_head_job &job,
                           const OwnRows<Shape> &own, const typename Shape::Factors &given)
{
    using T = typename Shape::T;
    own.for_rows([&](int down, int half, int row) {
        QueryNote<float> &note = notes[down][half];
        note.log_sum = -*element_at<float>(job.log_sums, row, own.tile.head) / float(job.scale);
        own.for_pairs(job.out, half, row, [&](int slice, int sum, const T *out, int count) {
            T pairs[FRAGMENT_SUMS];
            memcpy(static_cast<void *>(pairs), &given[down][slice], sizeof pairs);
            note.mean_slope -= float(pairs[sum]) * float(out[0]);
            note.mean_slope -= float(pairs[sum + 1]) * (count > 1 ? float(out[1]) : 0);
        });
    });
#pragma unroll
    for (int i = 0; i < 2 * Shape::DOWN; i++) {
        QueryNote<float> &note = notes[i / 2][i % 2];
        note.mean_slope = warp_sum<QUAD>(note.mean_slope);
        if (own.place(i / 2, i % 2) < own.tile.end && lane_index() % QUAD == 0)
            notes_of_head<float>(job, own.tile.head)[own.place(i / 2, i % 2)] = note;
    }
}

template <class Shape>
__global__ void __launch_bounds__(SWEEP_THREADS, Shape::PITCH == 16 ? BLOCKS : 1)
    differentiate_queries(const __grid_constant__ voxen_head_job job)
{
    await_earlier_kernels<Successor::HELD>();
    if constexpr (AsyncCopies::IN_CODE) {
        const OwnRows<Shape> own(job, VOXEN_QUERIES);
        if (own.tile.first >= own.tile.end)
            return;
        typename Shape::Factors queries = {}, given = {};
        typename Shape::Results results = {};
        QueryNote<float> notes[Shape::DOWN][2] = {};
        own.load(queries, job.inputs[VOXEN_QUERIES]);
        own.load(given, job.grad_out);
        Start log_sums[Shape::DOWN], means[Shape::DOWN];
        const auto prepare = [&] {
            take_notes(notes, job, own, given);
#pragma unroll
            for (int i = 0; i < 2 * Shape::DOWN; i++) {
                log_sums[i / 2].set(i % 2, notes[i / 2][i % 2].log_sum);
                means[i / 2].set(i % 2, notes[i / 2][i % 2].mean_slope);
            }
            await_loads(queries);
            await_loads(given);
        };
        const Exponentials exponentials = Exponentials::of(job.scale);

        sweep<Shape, false>(
            job, own, job.inputs[VOXEN_KEYS], job.inputs[VOXEN_VALUES], prepare,
            [&](const Step &step, auto copy_next) {
                for_fragments(
                    step, step.count >= STEP_PLACES, copy_next, [&](int first, auto is_whole) {
                        const uint32_t offset = first * Shape::ROW_BYTES;
                        typename Shape::Scores scores, slopes;
                        for_sums(Shape::DOWN, [&](int down, int i) {
                            const bool exists = is_whole.value || first + column_of(i) < step.count;
                            scores[down][i] =
                                exists ? log_sums[down].sums[i % MMA_SUMS] : -INFINITY;
                            slopes[down][i] = means[down].sums[i % MMA_SUMS];
                        });
                        Shape::project(scores, queries, step.first_rows + offset);
                        Shape::project(slopes, given, step.second_rows + offset);
                        weigh<Shape>(scores, slopes, exponentials);
                        add_rows<Shape>(results, slopes, step.first_rows + offset);
                    });
            });
        own.store(job.gradients[VOXEN_QUERIES], results,
                  [&](int, int) { return float(job.scale); });
    }
}

/* A query beyond the last has zeros for its note and its gradient, so it adds nothing. */
template <class Shape>
__global__ void __launch_bounds__(SWEEP_THREADS, Shape::PITCH == 16 ? BLOCKS : 1)
    differentiate_keys(const __grid_constant__ voxen_head_job job)
{
    await_earlier_kernels<Successor::HELD>();
    if constexpr (AsyncCopies::IN_CODE) {
        const OwnRows<Shape> own(job, VOXEN_KEYS);
        if (own.tile.first >= own.tile.end)
            return;
        typename Shape::Factors keys = {}, values = {};
        typename Shape::Results key_sums = {}, value_sums = {};
        own.load(keys, job.inputs[VOXEN_KEYS]);
        own.load(values, job.inputs[VOXEN_VALUES]);
        const Exponentials exponentials = Exponentials::of(job.scale);

        const auto prepare = [&] {
            await_loads(keys);
            await_loads(values);
        };
        sweep<Shape, true>(
            job, own, job.inputs[VOXEN_QUERIES], job.grad_out, prepare,
            [&](const Step &step, auto copy_next) {
                const int in_patch = own.tile.patch_end - step.first;
                for_fragments(
                    step, in_patch >= STEP_PLACES, copy_next, [&](int first, auto is_whole) {
                        const uint32_t offset = first * Shape::ROW_BYTES;
                        typename Shape::Scores scores, slopes;
                        Sums log_sums, means;
#pragma unroll
                        for (int i = 0; i < FRAGMENT_SUMS; i += MMA_SUMS) {
                            const uint32_t pair = (first + i * 2) / 2 + threadIdx.x % QUAD;
                            const NotePair notes =
                                shared_at<NotePair>(step.notes + pair * sizeof notes);
                            memcpy(log_sums + i, &notes.log_sums, sizeof notes.log_sums);
                            memcpy(means + i, &notes.mean_slopes, sizeof notes.mean_slopes);
                        }
                        for_sums(Shape::DOWN, [&](int down, int i) {
                            const int query = first + column_of(i);
                            const bool meets = is_whole.value || query < in_patch ||
                                               own.place(down, half_of(i)) >= own.tile.lent_first;
                            scores[down][i] = meets ? log_sums[i] : -INFINITY;
                            slopes[down][i] = means[i];
                        });
                        Shape::project(scores, keys, step.first_rows + offset);
                        Shape::project(slopes, values, step.second_rows + offset);
                        weigh<Shape>(scores, slopes, exponentials);
                        add_rows<Shape>(value_sums, scores, step.second_rows + offset);
                        add_rows<Shape>(key_sums, slopes, step.first_rows + offset);
                    });
            });
        own.store(job.gradients[VOXEN_KEYS], key_sums, [&](int, int) { return float(job.scale); });
        own.store(job.gradients[VOXEN_VALUES], value_sums, [](int, int) { return 1.F; });
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_differentiate_on_mma(voxen_context *ctx, const voxen_head_job *job)
{
    return with_warp_shape(*job, [&](auto shape) {
        using Shape = decltype(shape);
        VOXEN_TRY(launch_tiles(ctx, differentiate_queries<Shape>, *job, VOXEN_QUERIES, Shape::TILE,
                               SWEEP_THREADS, Shape::SHARED_BYTES));
        return launch_tiles(ctx, differentiate_keys<Shape>, *job, VOXEN_KEYS, Shape::TILE,
                            SWEEP_THREADS, Shape::SHARED_BYTES);
    });
}
