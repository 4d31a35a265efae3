/* The gradients of element-wise functions, and dropout. */
#include "core/random.h"
#include "cuda/rows/activation.cuh"
#include "cuda/rows/sweep.cuh"

namespace voxen {
namespace {

constexpr int ROWS_PER_THREAD = 4;

/* `values` are the function's inputs, or for ReLU its outputs. */
template <class V, Function FUNCTION>
__global__ void __launch_bounds__(BLOCK)
    multiply_by_slopes(Rows grad_in, Rows grad_out, Rows values, int64_t rows, int64_t cols,
                       const __grid_constant__ voxen_activation activation)
{
    await_earlier_kernels();
    enum { GRADIENT, VALUE };
    const int64_t col = sweep_column<V>();
    if (col >= cols)
        return;
    sweep_rows(
        rows, [&](int64_t row) { return fetch<V>(row, col, grad_out, values); },
        [&](int64_t row, const Fetched<V, 2> &read) {
            V result;
#pragma unroll
            for (int i = 0; i < V::COUNT; i++) {
                const auto given = read.value(GRADIENT, i), value = read.value(VALUE, i);
                if constexpr (FUNCTION == Function::RELU)
                    result.at[i] = value > 0 ? given : 0;
                else if constexpr (FUNCTION == Function::SHORT_GELU)
                    result.at[i] = given * ShortGelu(value).slope();
                else
                    result.at[i] = given * slope_at(activation, value);
            }
            grad_in.store(row, col, result);
        });
}

template <class V>
__global__ void __launch_bounds__(BLOCK)
    drop_elements(Rows out, Rows in, Rows residual, int64_t rows, int64_t cols,
                  const __grid_constant__ voxen_dropout job)
{
    await_earlier_kernels();
    const int64_t col = sweep_column<V>();
    if (col >= cols)
        return;
    const auto scale = Wide<typename V::Element>(job.scale);
    sweep_rows(
        rows, [&](int64_t row) { return fetch<V>(row, col, in, residual); },
        [&](int64_t row, const Fetched<V, 2> &read) {
            V result;
            bool kept = false;
#pragma unroll
            for (int i = 0; i < V::COUNT; i++) {
                const uint64_t draw = job.whole_rows ? row : row * cols + col + i;
                if (i == 0 || !job.whole_rows)
                    kept = voxen_random_at(job.seed, draw) >> 32 >= job.threshold;
                result.at[i] = read.value(0, i) * (kept ? scale : 0);
                if (residual.data)
                    result.at[i] += read.value(1, i);
            }
            out.store(row, col, result);
        });
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_activation_gradient(voxen_context *ctx,
                                            const voxen_activation_gradient *job)
{
    const voxen_matrix *in = job->in;
    return with_values(in->dtype, access_to({job->grad_in, job->grad_out, in}), [&](auto values) {
        using V = decltype(values);
        return with_function<typename V::Element>(&job->activation, [&](auto function) {
            return launch(ctx, "compute an activation's gradient",
                          multiply_by_slopes<V, decltype(function)::value>,
                          sweep_grid(ctx, in->rows, in->cols / V::COUNT, ROWS_PER_THREAD),
                          job->grad_in, job->grad_out, in, in->rows, in->cols, job->activation);
        });
    });
}

voxen_status voxen_cuda_drop(voxen_context *ctx, const voxen_dropout *job)
{
    const voxen_matrix *in = job->in;
    return with_values(in->dtype, access_to({job->out, in, job->residual}), [&](auto values) {
        using V = decltype(values);
        return launch(ctx, "drop elements", drop_elements<V>,
                      sweep_grid(ctx, in->rows, in->cols / V::COUNT, ROWS_PER_THREAD), job->out, in,
                      job->residual, in->rows, in->cols, *job);
    });
}
