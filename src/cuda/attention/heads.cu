/* Padding and rotating heads. A thread takes one channel of all the heads of a row, which share
 * their angle. */
#include "cuda/attention/attention.h"
#include "cuda/toolkit/numbers.cuh"

namespace voxen {
namespace {

struct HeadCopy {
    Rows to, from;
    int64_t rows;
    int heads, to_width, from_width;
    voxen_rotation rotation;
    int pairs; /* Of each axis; 0 for no rotation. */
    double turns[VOXEN_MAX_HEAD_WIDTH / VOXEN_ROTARY_AXES / 2]; /* For a unit of position. */
};

template <class To, class From>
__global__ void __launch_bounds__(BLOCK) copy_heads(const __grid_constant__ HeadCopy job)
{
    await_earlier_kernels();
    using W = Wide<From>;
    const int64_t row = thread_index() / job.to_width;
    const int channel = (int)(thread_index() - row * job.to_width);
    if (row >= job.rows)
        return;
    To *__restrict__ to = job.to.at<To>(row, channel);
    /* Padding is stored along with the rest, so that whole sectors are written. */
    const bool is_padding = channel >= job.from_width;
    const From *__restrict__ from = job.from.at<From>(row, is_padding ? 0 : channel);
    W cosine = 1, sine = 0;
    int partner = 0;
    if (job.pairs && !is_padding) {
        const int half = channel / job.pairs;
        const double turns =
            voxen_position(&job.rotation, row, half / 2) * job.turns[channel - half * job.pairs];
        sincospi(W(2 * (turns - rint(turns))), &sine, &cosine);
        partner = half % 2 ? -job.pairs : job.pairs;
        sine = half % 2 ? sine : -sine;
    }
    constexpr int AT_ONCE = 16;
    for (int first = 0; first < job.heads; first += AT_ONCE) {
        From own[AT_ONCE], other[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const From *at = from + min(first + i, job.heads - 1) * job.from_width;
            own[i] = at[0], other[i] = at[partner];
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const W value = job.pairs ? fma(W(own[i]), cosine, W(other[i]) * sine) : W(own[i]);
            if (first + i < job.heads)
                to[(first + i) * job.to_width] = To(is_padding ? W(0) : value);
        }
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_copy_heads(voxen_context *ctx, const voxen_matrix *to, const voxen_matrix *from,
                              const voxen_attention_job *given, int direction)
{
    const int heads = given->heads, width = (int)(from->cols / heads);
    HeadCopy job = {to,
                    from,
                    to->rows,
                    heads,
                    (int)(to->cols / heads),
                    width,
                    given->rotation,
                    direction ? width / VOXEN_ROTARY_AXES / 2 : 0,
                    {}};
    for (int i = 0; i < job.pairs; i++)
        job.turns[i] = direction * pow(job.rotation.base, -(double)i / job.pairs) / (2 * M_PI);
    const bool narrows = voxen_dtype_size(to->dtype) < voxen_dtype_size(from->dtype);
    return with_type(narrows ? to->dtype : from->dtype, [&](auto element) {
        using T = decltype(element);
        const auto kernel = to->dtype == from->dtype ? copy_heads<T, T>
                            : narrows                ? copy_heads<T, Wide<T>>
                                                     : copy_heads<Wide<T>, T>;
        return launch(ctx, "copy heads", kernel, threads_for(job.rows * job.to_width), job);
    });
}
