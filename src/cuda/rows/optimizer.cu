/* AdamW, and the squared norm that gradient clipping needs. */
#include <algorithm>

#include "cuda/toolkit/numbers.cuh"

namespace voxen {
namespace {

constexpr int MAX_BLOCKS = 1024;

template <class W>
__global__ void sum_squares(double *partials, const W *values, int64_t count)
{
    await_earlier_kernels();
    double sum = 0;
#pragma unroll 8
    for (int64_t i = thread_index(); i < count; i += thread_count())
        sum = fma((double)values[i], (double)values[i], sum);
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        partials[blockIdx.x] = sum;
}

__global__ void add_to_total(double *total, const double *partials, int count)
{
    await_earlier_kernels();
    const double sum = block_sum(threadIdx.x < count ? partials[threadIdx.x] : 0);
    if (threadIdx.x == 0)
        *total += sum;
}

template <class W>
__global__ void take_step(const __grid_constant__ voxen_adamw step)
{
    await_earlier_kernels();
    W *values = static_cast<W *>(step.value), *ms = static_cast<W *>(step.m);
    W *vs = static_cast<W *>(step.v);
    const W beta1 = W(step.beta1), rest1 = W(1 - step.beta1);
    const W beta2 = W(step.beta2), rest2 = W(1 - step.beta2);
    const W gradient_scale = W(step.gradient_scale), epsilon = W(step.epsilon);
    const W step_size = W(step.step_size), inv_root_bias2 = W(step.inv_root_bias2);
    const W shrink = W(1 - step.decay);
    for (int64_t i = thread_index(); i < step.count; i += thread_count()) {
        const W g = static_cast<const W *>(step.gradient)[i] * gradient_scale, value = values[i];
        const W m = beta1 * ms[i] + rest1 * g, v = beta2 * vs[i] + rest2 * g * g;
        ms[i] = m;
        vs[i] = v;
        values[i] = value - (shrink * value + step_size * m / (sqrt(v) * inv_root_bias2 + epsilon));
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_add_squares(voxen_context *ctx, double *total, const void *values,
                                    int64_t count, voxen_dtype dtype)
{
    const char *action = "measure gradients";
    const int blocks = (int)std::min<int64_t>(voxen_ceil_div(count, BLOCK), MAX_BLOCKS);
    double *partials = scratch<double>(ctx, blocks, "partial sums");
    if (!partials)
        return VOXEN_ERR_MEMORY;
    VOXEN_TRY(with_wide_type(dtype, [&](auto wide) {
        using W = decltype(wide);
        return launch(ctx, action, sum_squares<W>, {dim3(blocks), BLOCK, 0}, partials,
                      static_cast<const W *>(values), count);
    }));
    return launch(ctx, action, add_to_total, {1, MAX_BLOCKS, 0}, total, partials, blocks);
}

voxen_status voxen_cuda_adamw(voxen_context *ctx, const voxen_adamw *step)
{
    return with_wide_type(step->dtype, [&](auto wide) {
        return launch(ctx, "update parameters", take_step<decltype(wide)>,
                      striding_over(ctx, step->count), *step);
    });
}
