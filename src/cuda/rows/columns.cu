/* Column sums and batch norm. */
#include "core/dtype.h"
#include "cuda/rows/columns.cuh"

namespace voxen {
namespace {

constexpr int ROWS_PER_THREAD = 8, CHUNKS_PER_MULTIPROCESSOR = 4;

/* Adds the threads of each column, and writes the block's partial sums. */
template <class V>
__device__ void write_chunk(const Partials &partials, const V &first, const V &second,
                            const V &centre)
{
    using W = Wide<typename V::Element>;
    constexpr int SUMS = 2 * V::COUNT;
    __shared__ W shared[SUMS][BLOCK + 1];
    const int thread = threadIdx.y * blockDim.x + threadIdx.x;
    const int64_t first_col = (int64_t)blockIdx.x * blockDim.x * V::COUNT;
    Partial<W> *chunk = static_cast<Partial<W> *>(partials.data) + blockIdx.y * partials.cols;
#pragma unroll
    for (int i = 0; i < V::COUNT; i++) {
        shared[2 * i + Partials::FIRST][thread] = first.at[i];
        shared[2 * i + Partials::SECOND][thread] = second.at[i];
        if (threadIdx.y == 0 && sweep_column<V>() < partials.cols)
            chunk[sweep_column<V>() + i].at[Partials::CENTRE] = centre.at[i];
    }
    __syncthreads();
    for (int index = thread; index < blockDim.x * SUMS; index += blockDim.x * blockDim.y) {
        W sum = 0;
        for (int y = 0; y < blockDim.y; y++)
            sum += shared[index % SUMS][y * blockDim.x + index / SUMS];
        if (first_col + index / 2 < partials.cols)
            chunk[first_col + index / 2].at[index % 2] = sum;
    }
}

/* With `centred`, about the chunk's first row, so that a large mean cannot swamp the variance. */
template <class V>
__global__ void __launch_bounds__(BLOCK, CHUNKS_PER_MULTIPROCESSOR)
    sum_moments(Partials partials, Rows in, bool centred)
{
    await_earlier_kernels();
    const int64_t col = sweep_column<V>();
    V first{}, second{}, centre{};
    if (col < partials.cols) {
        if (centred)
            centre = in.load<V>(first_row_of(partials.rows, blockIdx.y, gridDim.y), col);
        sweep_rows(
            partials.rows, [&](int64_t row) { return fetch<V>(row, col, in); },
            [&](int64_t, const Fetched<V, 1> &read) {
#pragma unroll
                for (int i = 0; i < V::COUNT; i++) {
                    const auto deviation = read.value(0, i) - centre.at[i];
                    first.at[i] += deviation;
                    second.at[i] = fma(deviation, deviation, second.at[i]);
                }
            });
    }
    write_chunk(partials, first, second, centre);
}

int64_t most_chunks(const voxen_context *ctx)
{
    return (int64_t)voxen_cuda(ctx)->card.multiprocessors * CHUNKS_PER_MULTIPROCESSOR;
}

/* Runs `kernel(partials, arguments...)` over a matrix of this shape, and then `finish`. */
template <class V, class Finish, class Kernel, class... Arguments>
voxen_status reduce_columns(voxen_context *ctx, const voxen_matrix *shape, const Finish &finish,
                            Kernel kernel, Arguments... arguments)
{
    using W = Wide<typename V::Element>;
    const voxen_cuda_grid grid =
        sweep_grid(ctx, shape->rows, shape->cols / V::COUNT, ROWS_PER_THREAD, most_chunks(ctx));
    const Partials partials = {scratch<Partial<W>>(ctx, grid.blocks.y * shape->cols, "column sums"),
                               shape->rows,
                               shape->cols,
                               (int)grid.blocks.y,
                               (int)(shape->rows % grid.blocks.y),
                               (double)(shape->rows / grid.blocks.y)};
    if (!partials.data)
        return VOXEN_ERR_MEMORY;
    VOXEN_TRY(launch(ctx, "sum columns", kernel, grid, partials, arguments...));
    return finish_columns<W>(ctx, partials, finish);
}

template <class W>
__device__ W &value_of(const void *array, int64_t col)
{
    return static_cast<W *>(const_cast<void *>(array))[col];
}

template <class W>
struct StoreSums {
    void *sums;
    voxen_dtype dtype;
    bool accumulate;

    __device__ W read(int64_t col) const { return earlier_sum<W>(sums, dtype, col, accumulate); }

    __device__ void operator()(int64_t col, W earlier, Moments moments, double) const
    {
        value_of<W>(sums, col) = W(earlier + moments.first);
    }
};

template <class W>
struct NormParameters {
    W weight, bias, running_mean, running_var, input_bias;
};

template <class W>
__device__ NormParameters<W> read_parameters(const voxen_norm &norm, int64_t col)
{
    return {load_as<W>(norm.weight, norm.parameter_dtype, col),
            load_as<W>(norm.bias, norm.parameter_dtype, col),
            load_as<W>(norm.running_mean, norm.running_dtype, col),
            load_as<W>(norm.running_var, norm.running_dtype, col),
            norm.input_bias ? load_as<W>(norm.input_bias, norm.input_bias_dtype, col) : W(0)};
}

template <class W>
__device__ void set_statistics(const voxen_norm &norm, int64_t col, NormParameters<W> given,
                               double mean, double variance)
{
    const double inv_std = rsqrt(variance + norm.epsilon);
    const double scale = given.weight * inv_std;
    value_of<W>(norm.shift, col) = W(given.bias - (mean - given.input_bias) * scale);
    value_of<W>(norm.mean, col) = W(mean);
    value_of<W>(norm.inv_std, col) = W(inv_std);
    value_of<W>(norm.scale, col) = W(scale);
}

template <class W>
struct StoreStatistics {
    voxen_norm norm;
    double rows;

    __device__ NormParameters<W> read(int64_t col) const { return read_parameters<W>(norm, col); }

    __device__ void operator()(int64_t col, NormParameters<W> given, Moments moments,
                               double centre) const
    {
        const double drift = moments.first / rows, mean = centre + drift;
        const double squares = rectified(moments.second - drift * moments.first);
        const double kept_mean = (1 - norm.momentum) * given.running_mean;
        const double kept_var = (1 - norm.momentum) * given.running_var;
        set_statistics(norm, col, given, mean, squares / rows);
        store_as(norm.running_mean, norm.running_dtype, col, kept_mean + norm.momentum * mean);
        if (rows > 1)
            store_as(norm.running_var, norm.running_dtype, col,
                     kept_var + norm.momentum * squares / (rows - 1));
    }
};

template <int CAPACITY>
struct Norms {
    voxen_norm at[CAPACITY];
};

/* A block takes one norm. */
template <class W, int CAPACITY>
__global__ void use_running_values(const __grid_constant__ Norms<CAPACITY> norms)
{
    await_earlier_kernels();
    const voxen_norm &norm = norms.at[blockIdx.x];
    for (int64_t col = threadIdx.x; col < norm.channels; col += BLOCK) {
        const NormParameters<W> given = read_parameters<W>(norm, col);
        set_statistics(norm, col, given, given.running_mean, given.running_var);
    }
}

template <int CAPACITY>
voxen_status fold_norms(voxen_context *ctx, const voxen_norm *norms, int32_t count)
{
    Norms<CAPACITY> batch{};
    std::copy_n(norms, count, batch.at);
    return with_wide_type(norms->wide, [&](auto wide) {
        return launch(ctx, "fold norms", use_running_values<decltype(wide), CAPACITY>,
                      {(unsigned)count, BLOCK, 0}, batch);
    });
}

/* With g the gated gradient, grad_in = scale * g + slope * (in - mean) + level. */
struct NormGradient {
    voxen_norm norm;
    Rows in, out, grad_out, grad_in, grad_residual;
    int64_t rows;
    void *grad_weight, *grad_bias;
    void *slope, *level;
    bool batch_statistics, accumulate;
};

/* Reads a thread's columns of `in`, and of the gradient where ReLU lets it pass. If it RECOMPUTES
 * the output as apply_affine() did, it need not read that. */
template <class V, bool RECOMPUTES>
class GatedRows {
public:
    using Row = Fetched<V, RECOMPUTES ? 2 : 3>;
    enum { IN, GRADIENT, OUT };

    __device__ GatedRows(const NormGradient &job, int64_t col)
        : job_(job), col_(col), scale_(V::per_column(job.norm.scale, col, 1)),
          shift_(V::per_column(RECOMPUTES ? job.norm.shift : nullptr, col, 0))
    {
    }

    __device__ Row operator()(int64_t row) const
    {
        if constexpr (RECOMPUTES)
            return fetch<V>(row, col_, job_.in, job_.grad_out);
        else
            return fetch<V>(row, col_, job_.in, job_.grad_out, job_.out);
    }

    __device__ auto gradient(const Row &row, int i) const
    {
        using T = typename V::Element;
        /* Both are computed first, or each element would get a branch. */
        const auto given = row.value(GRADIENT, i);
        bool passes;
        if constexpr (RECOMPUTES)
            passes = Wide<T>(T(fma(row.value(IN, i), scale_.at[i], shift_.at[i]))) > 0;
        else
            passes = (job_.out.data == nullptr) | (row.value(OUT, i) > 0);
        return passes ? given : 0;
    }

private:
    const NormGradient &job_;
    const int64_t col_;
    const V scale_, shift_;
};

template <class V, bool RECOMPUTES>
__global__ void __launch_bounds__(BLOCK, CHUNKS_PER_MULTIPROCESSOR)
    sum_gradients(Partials partials, const __grid_constant__ NormGradient job)
{
    await_earlier_kernels();
    const int64_t col = sweep_column<V>();
    V first{}, second{};
    if (col < partials.cols) {
        const V mean = V::per_column(job.norm.mean, col, 0);
        const GatedRows<V, RECOMPUTES> rows(job, col);
        sweep_rows<2>(job.rows, rows, [&](int64_t, const auto &read) {
#pragma unroll
            for (int i = 0; i < V::COUNT; i++) {
                const auto gradient = rows.gradient(read, i);
                first.at[i] += gradient;
                second.at[i] = fma(gradient, read.value(rows.IN, i) - mean.at[i], second.at[i]);
            }
        });
    }
    write_chunk(partials, first, second, V{});
}

template <class W>
struct StoreGradients {
    NormGradient job;

    struct Inputs {
        W inv_std, scale, grad_bias, grad_weight;
    };

    __device__ Inputs read(int64_t col) const
    {
        return {value_of<W>(job.norm.inv_std, col), value_of<W>(job.norm.scale, col),
                earlier_sum<W>(job.grad_bias, job.norm.parameter_dtype, col, job.accumulate),
                earlier_sum<W>(job.grad_weight, job.norm.parameter_dtype, col, job.accumulate)};
    }

    __device__ void operator()(int64_t col, Inputs given, Moments sums, double) const
    {
        const double inv_std = given.inv_std, share = -given.scale / (double)job.rows;
        store_as(job.grad_bias, job.norm.parameter_dtype, col, given.grad_bias + sums.first);
        store_as(job.grad_weight, job.norm.parameter_dtype, col,
                 given.grad_weight + sums.second * inv_std);
        value_of<W>(job.slope, col) = W(share * sums.second * inv_std * inv_std);
        value_of<W>(job.level, col) = W(share * sums.first);
    }
};

template <class V, bool RECOMPUTES>
__global__ void __launch_bounds__(BLOCK) spread_gradients(const __grid_constant__ NormGradient job)
{
    await_earlier_kernels();
    const int64_t col = sweep_column<V>();
    if (col >= job.norm.channels)
        return;
    const V mean = V::per_column(job.norm.mean, col, 0),
            scale = V::per_column(job.norm.scale, col, 1);
    const V slope = V::per_column(job.slope, col, 0), level = V::per_column(job.level, col, 0);
    const GatedRows<V, RECOMPUTES> rows(job, col);
    sweep_rows<2>(job.rows, rows, [&](int64_t row, const auto &read) {
        V gated, result;
#pragma unroll
        for (int i = 0; i < V::COUNT; i++) {
            gated.at[i] = rows.gradient(read, i);
            const auto batch_part =
                fma(slope.at[i], read.value(rows.IN, i) - mean.at[i], level.at[i]);
            result.at[i] = fma(scale.at[i], gated.at[i], job.batch_statistics ? batch_part : 0);
        }
        job.grad_in.store(row, col, result);
        if (job.grad_residual.data)
            job.grad_residual.store(row, col, gated);
    });
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_column_sum(voxen_context *ctx, void *sums, const voxen_matrix *in,
                                   bool accumulate)
{
    return with_values(in->dtype, access_to({in}), [&](auto values) {
        using V = decltype(values);
        const StoreSums<Wide<typename V::Element>> store{sums, voxen_wide_dtype(in->dtype),
                                                         accumulate};
        return reduce_columns<V>(ctx, in, store, sum_moments<V>, Rows(in), false);
    });
}

size_t voxen_cuda_column_sum_scratch(voxen_context *ctx, int64_t rows, int64_t cols)
{
    return voxen_aligned(std::min(rows, most_chunks(ctx)) * cols * sizeof(Partial<double>));
}

voxen_status voxen_cuda_norm_statistics(voxen_context *ctx, const voxen_norm *norm,
                                        const voxen_matrix *in)
{
    if (!in)
        return fold_norms<1>(ctx, norm, 1);
    return with_values(in->dtype, access_to({in}), [&](auto values) {
        using V = decltype(values);
        const StoreStatistics<Wide<typename V::Element>> store{*norm, (double)in->rows};
        return reduce_columns<V>(ctx, in, store, sum_moments<V>, Rows(in), true);
    });
}

voxen_status voxen_cuda_fold_norms(voxen_context *ctx, const voxen_norm *norms, int32_t count)
{
    return fold_norms<VOXEN_MAX_BATCHED>(ctx, norms, count);
}

voxen_status voxen_cuda_norm_gradient(voxen_context *ctx, const voxen_norm_gradient *given)
{
    const voxen_matrix *in = given->in;
    double *factors = scratch<double>(ctx, 2 * in->cols, "a norm's gradient");
    if (!factors)
        return VOXEN_ERR_MEMORY;
    const NormGradient job = {*given->norm,       in,
                              given->out,         given->grad_out,
                              given->grad_in,     given->grad_residual,
                              in->rows,           given->grad_weight,
                              given->grad_bias,   factors,
                              factors + in->cols, given->batch_statistics,
                              given->accumulate};
    const Access access =
        access_to({in, given->out, given->grad_out, given->grad_in, given->grad_residual});
    return with_values(in->dtype, access, [&](auto values) {
        using V = decltype(values);
        const StoreGradients<Wide<typename V::Element>> store{job};
        VOXEN_TRY(reduce_columns<V>(
            ctx, in, store,
            given->can_recompute_out ? sum_gradients<V, true> : sum_gradients<V, false>, job));
        return launch(ctx, "compute a norm's gradient",
                      given->can_recompute_out ? spread_gradients<V, true>
                                               : spread_gradients<V, false>,
                      sweep_grid(ctx, in->rows, in->cols / V::COUNT, ROWS_PER_THREAD), job);
    });
}
