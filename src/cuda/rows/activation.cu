/* Element-wise functions. */
#include "cuda/primitives.h"
#include "cuda/rows/sweep.cuh"

namespace voxen {
namespace {

constexpr int ROWS_PER_THREAD = 8;

template <class T>
__device__ VOXEN_DEFINE_ACTIVATION(evaluate, T)

    template <class T>
    __global__ void activate_rows(Rows out, Rows in, Rows grad_out, int64_t rows, int64_t cols,
                                  voxen_function function, double a, double b)
{
    await_earlier_kernels();
    using W = Wide<T>;
    struct Read {
        W value, factor;
    };
    const int64_t col = thread_index();
    if (col >= cols)
        return;
    const bool slope = grad_out.data != nullptr;
    sweep_rows(
        rows,
        [&](int64_t row) {
            return Read{W(*in.at<T>(row, col)), slope ? W(*grad_out.at<T>(row, col)) : W(1)};
        },
        [&](int64_t row, const Read &read) {
            *out.at<T>(row, col) =
                T(read.factor * evaluate<W>(function, read.value, W(a), W(b), slope));
        });
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_activate(voxen_context *ctx, const voxen_activation *job)
{
    const voxen_matrix *out = job->out;
    return with_type(out->dtype, [&](auto element) {
        return launch(ctx, "apply a function", activate_rows<decltype(element)>,
                      sweep_grid(ctx, out->rows, out->cols, ROWS_PER_THREAD), out, job->in,
                      job->grad_out, out->rows, out->cols, job->function, job->a, job->b);
    });
}
