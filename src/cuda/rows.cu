/* Row-wise maps: the epilogue on its own, conversions, ReLU's gradient and padding. */
#include "cuda/sweep.cuh"

namespace voxen {
namespace {

constexpr int ROWS_PER_THREAD = 4;

struct Affine {
    Rows out, in, residual;
    int64_t rows, cols;
    const void *scale, *shift;
    bool relu;
};

template <class V>
__global__ void __launch_bounds__(BLOCK) apply_affine(const __grid_constant__ Affine job)
{
    enum { IN, RESIDUAL };
    const int64_t col = sweep_column<V>();
    if (col >= job.cols)
        return;
    /* Adding minus zero changes nothing, not even the sign of a zero. */
    const V scale = V::per_column(job.scale, col, 1), shift = V::per_column(job.shift, col, -0.0);
    sweep_rows(
        job.rows, [&](int64_t row) { return fetch<V>(row, col, job.in, job.residual); },
        [&](int64_t row, const Fetched<V, 2> &read) {
            V result;
#pragma unroll
            for (int i = 0; i < V::COUNT; i++) {
                auto value = fma(read.value(IN, i), scale.at[i], shift.at[i]);
                value = job.residual.data ? value + read.value(RESIDUAL, i) : value;
                result.at[i] = job.relu ? rectified(value) : value;
            }
            job.out.store(row, col, result);
        });
}

/* W holds both types exactly. */
template <class W>
__global__ void convert(const __grid_constant__ Affine job, voxen_dtype to, voxen_dtype from)
{
    const int64_t col = thread_index();
    if (col >= job.cols)
        return;
    const voxen_dtype wide = to == VOXEN_F64 ? VOXEN_F64 : VOXEN_F32;
    const W scale = job.scale ? load_as<W>(job.scale, wide, col) : W(1);
    const W shift = job.shift ? load_as<W>(job.shift, wide, col) : W(-0.0);
    sweep_rows(
        job.rows,
        [&](int64_t row) { return load_as<W>(job.in.data, from, row * job.in.stride + col); },
        [&](int64_t row, W value) {
            value = fma(value, scale, shift);
            if (job.residual.data)
                value += load_as<W>(job.residual.data, to, row * job.residual.stride + col);
            store_as(job.out.data, to, row * job.out.stride + col,
                     job.relu ? rectified(value) : value);
        });
}

template <class V>
__global__ void __launch_bounds__(BLOCK)
    gate_gradient(Rows grad_in, Rows grad_out, Rows out, int64_t rows, int64_t cols)
{
    enum { GRADIENT, OUT };
    const int64_t col = sweep_column<V>();
    if (col >= cols)
        return;
    sweep_rows(
        rows, [&](int64_t row) { return fetch<V>(row, col, grad_out, out); },
        [&](int64_t row, const Fetched<V, 2> &read) {
            V result;
#pragma unroll
            for (int i = 0; i < V::COUNT; i++)
                result.at[i] = read.value(OUT, i) > 0 ? read.value(GRADIENT, i) : 0;
            grad_in.store(row, col, result);
        });
}

using PaddedChunk = Values<f16, VECTOR_BYTES / sizeof(f16)>;

/* Copies bits, so it serves both 16-bit types. */
__global__ void pad_rows(Rows to, Rows from, int64_t rows, int64_t cols)
{
    using Stored = PaddedChunk::Stored;
    const int64_t col = sweep_column<PaddedChunk>();
    if (col >= cols)
        return;
    const auto read = [&](int64_t row) {
        Stored chunk{};
#pragma unroll
        for (int i = 0; i < PaddedChunk::COUNT; i++)
            if (col + i < cols)
                chunk.at[i] = *from.at<f16>(row, col + i);
        return chunk;
    };
    sweep_rows(rows, read, [&](int64_t row, const Stored &chunk) {
        *reinterpret_cast<Stored *>(to.at<f16>(row, col)) = chunk;
    });
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_affine(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                               const voxen_epilogue *epilogue)
{
    const Affine job = {out,
                        in,
                        epilogue->residual,
                        out->rows,
                        out->cols,
                        epilogue->scale,
                        epilogue->shift,
                        epilogue->relu};
    if (out->dtype != in->dtype) {
        const bool any_f64 = out->dtype == VOXEN_F64 || in->dtype == VOXEN_F64;
        return launch(ctx, "convert a matrix", any_f64 ? convert<double> : convert<float>,
                      sweep_grid(ctx, job.rows, job.cols, ROWS_PER_THREAD), job, out->dtype,
                      in->dtype);
    }
    const bool in_vectors = voxen_cuda_in_vectors(out) && voxen_cuda_in_vectors(in) &&
                            voxen_cuda_in_vectors(epilogue->residual);
    return with_values(out->dtype, in_vectors, [&](auto values) {
        using V = decltype(values);
        return launch(ctx, "map rows", apply_affine<V>,
                      sweep_grid(ctx, job.rows, job.cols / V::COUNT, ROWS_PER_THREAD), job);
    });
}

voxen_status voxen_cuda_relu_gradient(voxen_context *ctx, const voxen_matrix *grad_in,
                                      const voxen_matrix *grad_out, const voxen_matrix *out)
{
    const bool in_vectors = voxen_cuda_in_vectors(grad_in) && voxen_cuda_in_vectors(grad_out) &&
                            voxen_cuda_in_vectors(out);
    return with_values(out->dtype, in_vectors, [&](auto values) {
        using V = decltype(values);
        return launch(ctx, "compute ReLU's gradient", gate_gradient<V>,
                      sweep_grid(ctx, out->rows, out->cols / V::COUNT, ROWS_PER_THREAD), grad_in,
                      grad_out, out, out->rows, out->cols);
    });
}

voxen_status voxen_cuda_pad(voxen_context *ctx, voxen_matrix *padded, const voxen_matrix *matrix)
{
    *padded = *matrix;
    if (voxen_cuda_in_vectors(matrix) && matrix->stride <= INT32_MAX / (int)sizeof(f16))
        return VOXEN_OK;
    const int64_t chunks = voxen_ceil_div(matrix->cols, PaddedChunk::COUNT);
    VOXEN_TRY(voxen_scratch_matrix(ctx, padded, matrix->rows, chunks * PaddedChunk::COUNT,
                                   matrix->dtype, "padded rows"));
    return launch(ctx, "pad rows", pad_rows, sweep_grid(ctx, matrix->rows, chunks, ROWS_PER_THREAD),
                  padded, matrix, matrix->rows, matrix->cols);
}

size_t voxen_cuda_pad_scratch(voxen_dtype dtype, int64_t rows, int64_t cols)
{
    if (voxen_dtype_size(dtype) != sizeof(f16))
        return 0;
    return voxen_aligned(rows * voxen_round_up(cols, PaddedChunk::COUNT) * sizeof(f16));
}
