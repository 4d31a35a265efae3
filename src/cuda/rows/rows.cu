/* Row-wise maps: the epilogue on its own, conversions and arithmetic. */
#include "cuda/rows/finish.cuh"

namespace voxen {
namespace {

constexpr int ROWS_PER_THREAD = 4;

struct Affine {
    Rows out, in;
    int64_t rows, cols;
    RowEpilogue epilogue;
};

template <class V, Function FUNCTION>
__global__ void __launch_bounds__(BLOCK) apply_affine(const __grid_constant__ Affine job)
{
    await_earlier_kernels();
    enum { IN, RESIDUAL };
    const int64_t col = sweep_column<V>();
    if (col >= job.cols)
        return;
    const Finisher<V, FUNCTION> finish(job.epilogue, col);
    sweep_rows(
        job.rows, [&](int64_t row) { return fetch<V>(row, col, job.in, job.epilogue.residual); },
        [&](int64_t row, const Fetched<V, 2> &read) {
            V result;
#pragma unroll
            for (int i = 0; i < V::COUNT; i++)
                result.at[i] = finish(i, read.value(IN, i), read.value(RESIDUAL, i));
            job.out.store(row, col, result);
        });
}

/* W holds both types exactly. */
template <class W>
__global__ void convert(const __grid_constant__ Affine job, voxen_dtype to, voxen_dtype from)
{
    await_earlier_kernels();
    const int64_t col = thread_index();
    if (col >= job.cols)
        return;
    const RowEpilogue &epilogue = job.epilogue;
    const voxen_dtype wide = to == VOXEN_F64 ? VOXEN_F64 : VOXEN_F32;
    const W scale = epilogue.scale ? load_as<W>(epilogue.scale, wide, col) : W(1);
    const W shift = epilogue.shift ? load_as<W>(epilogue.shift, wide, col) : W(-0.0);
    sweep_rows(
        job.rows,
        [&](int64_t row) { return load_as<W>(job.in.data, from, row * job.in.stride + col); },
        [&](int64_t row, W value) {
            value = fma(value, scale, shift);
            if (epilogue.residual.data)
                value +=
                    load_as<W>(epilogue.residual.data, to, row * epilogue.residual.stride + col);
            store_as(job.out.data, to, row * job.out.stride + col,
                     epilogue.activated<Function::ANY>(value));
        });
}

struct Widenings {
    voxen_widening at[VOXEN_MAX_WIDENED];
};

__global__ void widen_rows(const __grid_constant__ Widenings jobs)
{
    await_earlier_kernels();
    const voxen_widening &job = jobs.at[blockIdx.x];
    for (int64_t i = threadIdx.x; i < job.count; i += BLOCK)
        job.to[i] = load_as<float>(job.from, job.dtype, i);
}

template <class W>
__device__ W calculate(voxen_arithmetic arithmetic, W left, W right, W epsilon)
{
    switch (arithmetic) {
    case VOXEN_ADD:
        return left + right;
    case VOXEN_SUBTRACT:
        return left - right;
    case VOXEN_MULTIPLY:
        return left * right;
    case VOXEN_DIVIDE:
        return left / right;
    case VOXEN_DIVIDE_BY_ROOT:
        return left / sqrt(right + epsilon);
    default:
        return -left / right / right;
    }
}

template <class V>
__global__ void __launch_bounds__(BLOCK)
    combine_rows(Rows out, Rows left, Rows right, int64_t rows, int64_t cols,
                 const __grid_constant__ voxen_combine_job job)
{
    await_earlier_kernels();
    struct Read {
        Fetched<V, 1> own;
        int64_t other;
    };
    const int64_t col = sweep_column<V>();
    if (col >= cols)
        return;
    const auto epsilon = Wide<typename V::Element>(job.epsilon);
    sweep_rows<2>(
        rows,
        [&](int64_t row) {
            return Read{fetch<V>(row, col, left), job.rows ? job.rows[row] : row};
        },
        [&](int64_t row, const Read &read) {
            V result = read.other < 0 ? V{} : right.load<V>(read.other, col);
#pragma unroll
            for (int i = 0; i < V::COUNT; i++)
                result.at[i] = read.other < 0 ? read.own.value(0, i)
                                              : calculate(job.arithmetic, read.own.value(0, i),
                                                          result.at[i], epsilon);
            out.store(row, col, result);
        });
}

__global__ void mark_rows(int32_t *mask, int64_t rows, Rows in, int64_t cols, voxen_dtype dtype,
                          bool all)
{
    await_earlier_kernels();
    const int64_t row = thread_index();
    bool marked = all;
    for (int64_t col = 0; row < rows && col < cols && !marked; col++)
        marked = load_as<double>(in.data, dtype, row * in.stride + col) != 0;
    if (row < rows)
        mask[row] = marked;
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_affine(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                               const voxen_epilogue *epilogue)
{
    const Affine job = {out, in, out->rows, out->cols, epilogue};
    if (out->dtype != in->dtype) {
        const bool any_f64 = out->dtype == VOXEN_F64 || in->dtype == VOXEN_F64;
        return launch(ctx, "convert a matrix", any_f64 ? convert<double> : convert<float>,
                      sweep_grid(ctx, job.rows, job.cols, ROWS_PER_THREAD), job, out->dtype,
                      in->dtype);
    }
    return with_values(out->dtype, access_to({out, in, epilogue->residual}), [&](auto values) {
        using V = decltype(values);
        return with_function<typename V::Element>(epilogue->activation, [&](auto function) {
            return launch(ctx, "map rows", apply_affine<V, decltype(function)::value>,
                          sweep_grid(ctx, job.rows, job.cols / V::COUNT, ROWS_PER_THREAD), job);
        });
    });
}

voxen_status voxen_cuda_widen_rows(voxen_context *ctx, const voxen_widening *jobs, int32_t count)
{
    Widenings batch{};
    std::copy_n(jobs, count, batch.at);
    return launch(ctx, "convert parameters", widen_rows, {(unsigned)count, BLOCK, 0}, batch);
}

voxen_status voxen_cuda_combine(voxen_context *ctx, const voxen_combine_job *job)
{
    const voxen_matrix *out = job->out;
    const bool in_vectors = voxen_cuda_in_vectors(out) && voxen_cuda_in_vectors(job->left) &&
                            voxen_cuda_in_vectors(job->right);
    return with_values(out->dtype, in_vectors, [&](auto values) {
        using V = decltype(values);
        return launch(ctx, "combine rows", combine_rows<V>,
                      sweep_grid(ctx, out->rows, out->cols / V::COUNT, 2), out, job->left,
                      job->right, out->rows, out->cols, *job);
    });
}

voxen_status voxen_cuda_mark_nonzero(voxen_context *ctx, int32_t *mask, int64_t rows,
                                     const voxen_matrix *in)
{
    return launch(ctx, "find occupied cells", mark_rows, threads_for(rows), mask, rows, in,
                  in ? in->cols : 0, in ? in->dtype : VOXEN_F32, !in);
}
