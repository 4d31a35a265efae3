/* The gradients of element-wise functions, and dropout. */
#include "core/random.h"
#include "cuda/rows/activation.cuh"
#include "cuda/rows/sweep.cuh"

namespace voxen {
namespace {

constexpr int ROWS_PER_THREAD = 4;

/* `values` are the function's inputs, or for ReLU its outputs. */
template <class V, bool IS_RELU>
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
                if constexpr (IS_RELU)
                    result.at[i] = value > 0 ? given : 0;
                else
                    result.at[i] = given * slope_at(activation, value);
            }
            grad_in.store(row, col, result);
        });
}

template <class V>
__global__ void __launch_bounds__(BLOCK)
    drop_elements(Rows out, Rows in, int64_t rows, int64_t cols,
                  const __grid_constant__ voxen_dropout job)
{
    await_earlier_kernels();
    const int64_t col = sweep_column<V>();
    if (col >= cols)
        return;
    const auto scale = Wide<typename V::Element>(job.scale);
    sweep_rows(
        rows, [&](int64_t row) { return fetch<V>(row, col, in); },
        [&](int64_t row, const Fetched<V, 1> &read) {
            V result;
#pragma unroll
            for (int i = 0; i < V::COUNT; i++) {
                const uint64_t draw = job.whole_rows ? row : row * cols + col + i;
                const bool kept = voxen_random_at(job.seed, draw) >> 32 >= job.threshold;
                result.at[i] = read.value(0, i) * (kept ? scale : 0);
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
    const bool in_vectors = voxen_cuda_in_vectors(job->grad_in) &&
                            voxen_cuda_in_vectors(job->grad_out) && voxen_cuda_in_vectors(in);
    return with_values(in->dtype, in_vectors, [&](auto values) {
        using V = decltype(values);
        return launch(ctx, "compute an activation's gradient",
                      voxen_is_relu(&job->activation) ? multiply_by_slopes<V, true>
                                                      : multiply_by_slopes<V, false>,
                      sweep_grid(ctx, in->rows, in->cols / V::COUNT, ROWS_PER_THREAD), job->grad_in,
                      job->grad_out, in, in->rows, in->cols, job->activation);
    });
}

voxen_status voxen_cuda_drop(voxen_context *ctx, const voxen_dropout *job)
{
    const voxen_matrix *in = job->in;
    const bool in_vectors = voxen_cuda_in_vectors(job->out) && voxen_cuda_in_vectors(in);
    return with_values(in->dtype, in_vectors, [&](auto values) {
        using V = decltype(values);
        return launch(ctx, "drop elements", drop_elements<V>,
                      sweep_grid(ctx, in->rows, in->cols / V::COUNT, ROWS_PER_THREAD), job->out, in,
                      in->rows, in->cols, *job);
    });
}
