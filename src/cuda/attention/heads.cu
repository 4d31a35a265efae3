/* Padding and rotating heads. A thread takes one or two channels of all the heads of a row, which
 * share their angles. Each layer of the grid makes one copy. */
#include <algorithm>

#include "cuda/attention/axes.cuh"

namespace voxen {
namespace {

struct HeadCopy {
    Rows to, from;
    int64_t rows;
    int direction;
};

struct HeadCopies {
    HeadCopy at[VOXEN_MOST_HEAD_COPIES];
    int heads, to_width, from_width;
    voxen_rotation rotation;
    int pairs;                                                  /* Of each axis. */
    double turns[VOXEN_MAX_HEAD_WIDTH / VOXEN_ROTARY_AXES / 2]; /* For a unit of position. */
};

/* A channel becomes itself times `cosine`, plus the one `partner` further on times `sine`. */
template <class W>
struct Turn {
    W cosine, sine;
    int partner;
};

template <class W>
__device__ Turn<W> turn_of(const HeadCopies &job, int direction, int64_t row, int channel)
{
    const int half = channel / job.pairs;
    const double turns = direction * voxen_position(&job.rotation, row, half / 2) *
                         job.turns[channel - half * job.pairs];
    W cosine, sine;
    sincospi(W(2 * (turns - rint(turns))), &sine, &cosine);
    return {cosine, half % 2 ? sine : -sine, half % 2 ? -job.pairs : job.pairs};
}

template <bool ROTATES, class To, class From, int COUNT>
__device__ __forceinline__ void copy_channels(const HeadCopies &job, const HeadCopy &copy,
                                              int64_t row, int channel)
{
    using W = Wide<From>;
    using Stored = typename Values<From, COUNT>::Stored;
    constexpr int AT_ONCE = 8;
    /* Padding is stored along with the rest, so that whole sectors are written. */
    const bool is_padding = channel >= job.from_width;
    const int source = is_padding ? 0 : channel;
    const From *__restrict__ from = copy.from.at<From>(row, source);
    To *__restrict__ to = copy.to.at<To>(row, channel);
    Turn<W> turns[COUNT];
#pragma unroll
    for (int j = 0; ROTATES && j < COUNT; j++)
        turns[j] = turn_of<W>(job, copy.direction, row, source + j);
    for (int first = 0; first < job.heads; first += AT_ONCE) {
        Stored own[AT_ONCE];
        From other[AT_ONCE][COUNT];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const From *at = from + min(first + i, job.heads - 1) * job.from_width;
            own[i] = *reinterpret_cast<const Stored *>(at);
#pragma unroll
            for (int j = 0; ROTATES && j < COUNT; j++)
                other[i][j] = at[j + turns[j].partner];
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            Values<To, COUNT> result;
#pragma unroll
            for (int j = 0; j < COUNT; j++) {
                W value = W(own[i].at[j]);
                if constexpr (ROTATES)
                    value = fma(value, turns[j].cosine, W(other[i][j]) * turns[j].sine);
                result.at[j] = is_padding ? W(0) : value;
            }
            if (first + i < job.heads)
                result.store(to + (first + i) * job.to_width);
        }
    }
}

template <class To, class From, int COUNT>
__global__ void __launch_bounds__(BLOCK) copy_heads(const __grid_constant__ HeadCopies job)
{
    await_earlier_kernels();
    const HeadCopy &copy = job.at[blockIdx.y];
    const int64_t row = thread_index() * COUNT / job.to_width;
    const int channel = (int)(thread_index() * COUNT - row * job.to_width);
    if (row >= copy.rows)
        return;
    if (copy.direction)
        copy_channels<true, To, From, COUNT>(job, copy, row, channel);
    else
        copy_channels<false, To, From, COUNT>(job, copy, row, channel);
}

/* A row has a few threads, which keep their angles. A run is one axis of one head. */
constexpr int ROW_THREADS = 2 * VOXEN_ROTARY_AXES;

template <class T>
__global__ void __launch_bounds__(BLOCK)
    rotate_by_axes(Rows to, Rows from, int64_t rows, int runs,
                   const __grid_constant__ voxen_axis_rotation rotation)
{
    await_earlier_kernels();
    constexpr int AT_ONCE = 7;
    const int64_t row = thread_index() / ROW_THREADS;
    const int own = (int)(thread_index() % ROW_THREADS), axis = own % VOXEN_ROTARY_AXES;
    if (row >= rows)
        return;
    uint32_t held[AT_ONCE][AXIS_PAIRS];
    const auto for_runs = [&](int first, auto visit) {
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (const int run = first + i * ROW_THREADS; run < runs)
                visit(run, held[i]);
    };
    const auto read = [&](int run, uint32_t(&words)[AXIS_PAIRS]) {
#pragma unroll
        for (int i = 0; i < AXIS_PAIRS; i++)
            words[i] = reinterpret_cast<const uint32_t *>(from.at<T>(row, 0))[run * AXIS_PAIRS + i];
    };
    for_runs(own, read);
    const AxisPosition position(rotation, AxisPosition::site_of(rotation, row), axis);
    const auto turn = [&](int pair) { return position.turn(rotation.turns[axis][pair]); };
    const PairTurn turns[] = {turn(0), turn(1), turn(2)};
    for (int first = own; first < runs; first += AT_ONCE * ROW_THREADS) {
        for_runs(first, [&](int run, const uint32_t(&words)[AXIS_PAIRS]) {
            T values[AXIS_CHANNELS];
            memcpy(static_cast<void *>(values), words, sizeof values);
            const auto pair = [&](int i) { return turns[i](values[i], values[AXIS_PAIRS + i]); };
            reinterpret_cast<uint4 *>(to.at<T>(row, 0))[run] = {pair(0), pair(1), pair(2), 0};
        });
        for_runs(first + AT_ONCE * ROW_THREADS, read);
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_copy_heads(voxen_context *ctx, const voxen_head_copy *copies, int count,
                              const voxen_attention_job *given)
{
    const voxen_matrix *to = copies->to, *from = copies->from;
    const int heads = given->heads, width = (int)(from->cols / heads);
    HeadCopies job = {{},    heads,           (int)(to->cols / heads),
                      width, given->rotation, width / VOXEN_ROTARY_AXES / 2,
                      {}};
    for (int i = 0; job.rotation.positions.cols > 0 && i < job.pairs; i++)
        job.turns[i] = voxen_turns_of_pair(&job.rotation, i, job.pairs);
    int64_t rows = 0;
    bool in_pairs = true;
    for (int i = 0; i < count; i++) {
        job.at[i] = {copies[i].to, copies[i].from, copies[i].to->rows, copies[i].direction};
        rows = std::max(rows, job.at[i].rows);
        in_pairs &=
            voxen_is_in_pairs(copies[i].to, heads) && voxen_is_in_pairs(copies[i].from, heads);
    }
    const bool narrows = voxen_dtype_size(to->dtype) < voxen_dtype_size(from->dtype);
    return with_type(narrows ? to->dtype : from->dtype, [&](auto element) {
        using T = decltype(element);
        const bool is_same = to->dtype == from->dtype;
        const int channels = is_same && in_pairs ? 2 : 1;
        const auto kernel = channels == 2 ? copy_heads<T, T, 2>
                            : is_same     ? copy_heads<T, T, 1>
                            : narrows     ? copy_heads<T, Wide<T>, 1>
                                          : copy_heads<Wide<T>, T, 1>;
        return launch(ctx, "copy heads", kernel, threads_for(rows * job.to_width / channels, count),
                      job);
    });
}

voxen_status voxen_rotate_axial_keys(voxen_context *ctx, voxen_head_job *job)
{
    voxen_matrix *keys = &job->inputs[VOXEN_KEYS];
    const voxen_matrix given = *keys;
    VOXEN_TRY(voxen_scratch_matrix(ctx, keys, given.rows, (int64_t)job->heads * job->pitch,
                                   given.dtype, "heads"));
    return with_16_bit_type(given.dtype, [&](auto element) {
        return launch(ctx, "rotate heads", rotate_by_axes<decltype(element)>,
                      threads_for(given.rows * ROW_THREADS), keys, &given, given.rows,
                      job->heads * VOXEN_ROTARY_AXES, job->rotation);
    });
}
