/* Attention's forward pass on mma.sync. */
#include "cuda/attention/axes.cuh"
#include "cuda/attention/softmax.cuh"

namespace voxen {
namespace {

/* Rotates and scales them. A lane has one pair of each axis, and a quad's last lane the padding. */
template <class Shape>
__device__ __forceinline__ void load_axial_queries(typename Shape::Factors &factors,
                                                   const voxen_head_job &job,
                                                   const OwnRows<Shape> &own)
{
    using T = typename Shape::T;
    constexpr int ROWS = 2 * Shape::DOWN;
    const int pair = min(lane_index() % QUAD, AXIS_PAIRS - 1);
    const float factor = Exponentials::of(job.scale).factor;
    int rows[ROWS], sites[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; i++)
        rows[i] = row_before(job, min(own.place(i / 2, i % 2), own.tile.end - 1), own.tile.end);
#pragma unroll
    for (int i = 0; i < ROWS; i++)
        sites[i] = AxisPosition::site_of(job.rotation, rows[i]);
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const T *from = element_at<T>(job.inputs[VOXEN_QUERIES], rows[i],
                                      own.tile.head * VOXEN_AXIAL_WIDTH + pair);
#pragma unroll
        for (int axis = 0; axis < VOXEN_ROTARY_AXES; axis++, from += AXIS_CHANNELS) {
            const PairTurn turn = AxisPosition(job.rotation, sites[i], axis)
                                      .turn(job.rotation.turns[axis][pair], factor);
            const uint32_t word = turn(__ldg(from), __ldg(from + AXIS_PAIRS));
            (&factors[i / 2][axis / 2].x)[axis % 2 * 2 + i % 2] =
                lane_index() % QUAD == pair ? word : 0;
        }
    }
}

/* The second half's products are under way during the first half's exponentials. */
template <class Shape, class CopyNext>
__device__ __forceinline__ void add_step(Softmax<Shape> &softmax, const Step &step, bool is_first,
                                         CopyNext copy_next)
{
    constexpr int HALF = Softmax<Shape>::KEYS;
    static_assert(STEP_PLACES == 2 * HALF);
    typename Softmax<Shape>::Scores scores, later;
    if (step.count >= STEP_PLACES) {
        softmax.score(scores, step.first_rows);
        softmax.bound(scores, is_first);
        copy_next();
        softmax.score(later, step.first_rows + HALF * Shape::ROW_BYTES);
        softmax.add(scores, step.second_rows);
        softmax.bound(later, false);
        softmax.add(later, step.second_rows + HALF * Shape::ROW_BYTES);
        return;
    }
#pragma unroll 1
    for (int key = 0; key < step.count; key += HALF) { /* No step follows. */
        softmax.score(scores, step.first_rows + key * Shape::ROW_BYTES, step.count - key);
        softmax.bound(scores, is_first && key == 0);
        softmax.add(scores, step.second_rows + key * Shape::ROW_BYTES);
    }
}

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
        if constexpr (!Shape::IS_AXIAL)
            own.load(softmax.queries, job.inputs[VOXEN_QUERIES]);
        const auto prepare = [&] {
            if constexpr (Shape::IS_AXIAL)
                load_axial_queries(softmax.queries, job, own);
            await_loads(softmax.queries);
        };
        const auto use = [&](const Step &step, auto copy_next) {
            add_step(softmax, step, step.first == own.tile.other_first, copy_next);
        };
        sweep<Shape, false>(job, own, job.inputs[VOXEN_KEYS], job.inputs[VOXEN_VALUES], prepare,
                            use);
        softmax.store(job, own);
    }
}

template <class Shape>
voxen_status launch_shape(voxen_context *ctx, const voxen_head_job &job)
{
    return launch_tiles(ctx, attend<Shape>, job, VOXEN_QUERIES, Shape::TILE, SWEEP_THREADS,
                        Shape::SHARED_BYTES);
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_attend_on_mma(voxen_context *ctx, const voxen_head_job *job)
{
    return with_warp_shape(*job,
                           [&](auto shape) { return launch_shape<decltype(shape)>(ctx, *job); });
}

voxen_status voxen_attend_axially(voxen_context *ctx, const voxen_head_job *job)
{
    return with_16_bit_type(job->out.dtype, [&](auto element) {
        return launch_shape<WarpShape<decltype(element), VOXEN_AXIAL_PITCH, 2, true>>(ctx, *job);
    });
}
