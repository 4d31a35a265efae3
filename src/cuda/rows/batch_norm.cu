/* Batch norm, in two kernels each way. The first sums chunks of a slab. Each block of the second
 * adds up its slab's chunks for itself, which is faster than a kernel between the two.
 *
 * The second starts only once the first has waited for earlier kernels. So it can read the same
 * rows while the first ends, and waits just before it needs the sums. */
#include "cuda/rows/columns.cuh"

namespace voxen {
namespace {

constexpr int AT_ONCE = 4; /* Rows of two matrices that a thread has in flight. */

template <class V>
using WideOf = Wide<typename V::Element>;

template <class W>
__device__ W &value_of(const void *array, int64_t col)
{
    return static_cast<W *>(const_cast<void *>(array))[col];
}

/* Threads beyond the last column read that one, and store nothing. */
template <class V>
__device__ int64_t read_column(const Partials &partials)
{
    return min(sweep_column<V>(), partials.cols - V::COUNT);
}

struct NormJob {
    voxen_norm norm;
    Rows out, in, residual; /* Without `out`, only the statistics are wanted. */
    int64_t rows;
    double row_share; /* 1 / rows */
    bool relu;
    Partials partials;
    void *centres; /* Wide, [channels]. */
};

template <class W>
__device__ W median(W a, W b, W c, W d, W e)
{
    const W low = max(min(a, b), min(c, d)), high = min(max(a, b), max(c, d));
    return max(min(low, high), min(max(low, high), e));
}

/* Moments are taken about the median of five rows, so that neither a large mean nor outliers can
 * swamp the variance. Those lie at odd places, where no items of a batch start together. */
template <class V>
__global__ void __launch_bounds__(SLAB_THREADS, 1) sum_moments(const __grid_constant__ NormJob job)
{
    await_earlier_kernels();
    const int64_t col = read_column<V>(job.partials);
    const auto read = [&](int64_t row) { return fetch<V>(row, col, job.in); };
    const auto sample = [&](int64_t share) { return read(job.rows * share >> 16); };
    const Fetched<V, 1> samples[] = {sample(5903), sample(19081), sample(31337), sample(40503),
                                     sample(58271)};
    V centre;
    const auto find_centre = [&] {
#pragma unroll
        for (int i = 0; i < V::COUNT; i++) {
            const auto of = [&](int which) { return samples[which].value(0, i); };
            centre.at[i] = median(of(0), of(1), of(2), of(3), of(4));
            if (blockIdx.y == 0 && threadIdx.y == 0)
                value_of<WideOf<V>>(job.centres, col + i) = centre.at[i];
        }
    };
    SumPair<WideOf<V>> sums[V::COUNT] = {};
    sweep_rows_after<2 * AT_ONCE>(find_centre, job.rows, read, [&](int64_t, const auto &row) {
#pragma unroll
        for (int i = 0; i < V::COUNT; i++) {
            const auto deviation = row.value(0, i) - centre.at[i];
            sums[i].first += deviation;
            sums[i].second = fma(deviation, deviation, sums[i].second);
        }
    });
    Slab<V>(job.partials).write_chunk(job.partials, sums);
}

template <class W>
struct NormParameters {
    W weight, bias, running_mean, running_var, input_bias;
};

/* Only the thread that `stores` the column's results may read its running values. */
template <class W>
__device__ NormParameters<W> read_parameters(const voxen_norm &norm, int64_t col, bool stores)
{
    return {load_as<W>(norm.weight, norm.parameter_dtype, col),
            load_as<W>(norm.bias, norm.parameter_dtype, col),
            stores ? load_as<W>(norm.running_mean, norm.running_dtype, col) : W(0),
            stores ? load_as<W>(norm.running_var, norm.running_dtype, col) : W(0),
            norm.input_bias ? load_as<W>(norm.input_bias, norm.input_bias_dtype, col) : W(0)};
}

/* Returns the scale and the shift. */
template <class W>
__device__ SumPair<W> set_statistics(const voxen_norm &norm, int64_t col, NormParameters<W> given,
                                     double mean, double variance, bool stores)
{
    const double inv_std = rsqrt(variance + norm.epsilon);
    const double scale = given.weight * inv_std;
    const double shift = given.bias - (mean - given.input_bias) * scale;
    if (stores) {
        value_of<W>(norm.mean, col) = W(mean);
        value_of<W>(norm.inv_std, col) = W(inv_std);
        value_of<W>(norm.scale, col) = W(scale);
        value_of<W>(norm.shift, col) = W(shift);
    }
    return {W(scale), W(shift)};
}

/* For a whole block, which waits for the sums. The first of each slab stores the results. */
template <class V>
__device__ __forceinline__ void settle_statistics(const NormJob &job, V &scale, V &shift)
{
    await_earlier_kernels();
    using W = WideOf<V>;
    const voxen_norm &norm = job.norm;
    const Slab<V> slab(job.partials);
    const int64_t col = slab.col;
    const bool stores = blockIdx.y == 0;
    const auto given =
        slab.has_column ? read_parameters<W>(norm, col, stores) : NormParameters<W>{};
    const W centre = slab.has_column ? value_of<W>(job.centres, col) : 0;
    const double rows = (double)job.rows, share = job.row_share;
    const SumPair<double> moments = slab.totals(job.partials);
    SumPair<W> factors{};
    if (slab.has_column) {
        const double drift = moments.first * share, mean = centre + drift;
        const double squares = rectified(moments.second - drift * moments.first);
        factors = set_statistics(norm, col, given, mean, squares * share, stores);
        if (stores)
            store_as(norm.running_mean, norm.running_dtype, col,
                     (1 - norm.momentum) * given.running_mean + norm.momentum * mean);
        if (stores && rows > 1)
            store_as(norm.running_var, norm.running_dtype, col,
                     (1 - norm.momentum) * given.running_var +
                         norm.momentum * squares / (rows - 1));
    }
    slab.share(factors, scale, shift);
}

/* It gives the bits of apply_affine(). */
template <class V>
__global__ void __launch_bounds__(SLAB_THREADS, 1)
    normalize_slabs(const __grid_constant__ NormJob job)
{
    enum { IN, RESIDUAL };
    const int64_t col = sweep_column<V>();
    V scale, shift;
    sweep_rows_after<AT_ONCE>(
        [&] { settle_statistics(job, scale, shift); },
        job.out.data && col < job.partials.cols ? job.rows : 0,
        [&](int64_t row) { return fetch<V, Reading::EARLY>(row, col, job.in, job.residual); },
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
        const NormParameters<W> given = read_parameters<W>(norm, col, true);
        set_statistics(norm, col, given, given.running_mean, given.running_var, true);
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
    double row_share; /* 1 / rows */
    void *grad_weight, *grad_bias;
    bool batch_statistics, accumulate;
    Partials partials;
};

/* Reads a thread's columns of `in`, and of the gradient where ReLU lets it pass. If it RECOMPUTES
 * the output as apply_affine() did, it need not read that. */
template <class V, bool RECOMPUTES, Reading WHEN>
class GatedRows {
public:
    using Row = Fetched<V, RECOMPUTES ? 2 : 3>;
    static constexpr int ROWS_AT_ONCE = RECOMPUTES ? AT_ONCE : AT_ONCE - 1;
    V mean, scale;

    __device__ GatedRows(const NormGradient &job, int64_t col) : job_(job), col_(col) {}

    /* Before any row is used. */
    __device__ void read_statistics()
    {
        mean = V::per_column(job_.norm.mean, col_, 0);
        scale = V::per_column(job_.norm.scale, col_, 1);
        shift_ = V::per_column(RECOMPUTES ? job_.norm.shift : nullptr, col_, 0);
    }

    __device__ Row operator()(int64_t row) const
    {
        if constexpr (RECOMPUTES)
            return fetch<V, WHEN>(row, col_, job_.in, job_.grad_out);
        else
            return fetch<V, WHEN>(row, col_, job_.in, job_.grad_out, job_.out);
    }

    __device__ auto gradient(const Row &row, int i) const
    {
        using T = typename V::Element;
        /* Both are computed first, or each element would get a branch. */
        const auto given = row.value(GRADIENT, i);
        bool passes;
        if constexpr (RECOMPUTES)
            passes = Wide<T>(T(fma(row.value(IN, i), scale.at[i], shift_.at[i]))) > 0;
        else
            passes = (job_.out.data == nullptr) | (row.value(OUT, i) > 0);
        return passes ? given : 0;
    }

    __device__ auto deviation(const Row &row, int i) const { return row.value(IN, i) - mean.at[i]; }

private:
    enum { IN, GRADIENT, OUT };
    const NormGradient &job_;
    const int64_t col_;
    V shift_;
};

/* It also stores the residual's gradient. */
template <class V, bool RECOMPUTES>
__global__ void __launch_bounds__(SLAB_THREADS, 1)
    sum_gradients(const __grid_constant__ NormGradient job)
{
    await_earlier_kernels();
    using Gated = GatedRows<V, RECOMPUTES, Reading::AFTER_WAIT>;
    const int64_t col = sweep_column<V>();
    Gated rows(job, read_column<V>(job.partials));
    rows.read_statistics();
    SumPair<WideOf<V>> sums[V::COUNT] = {};
    sweep_rows<Gated::ROWS_AT_ONCE>(job.rows, rows, [&](int64_t row, const auto &read) {
        V gated;
#pragma unroll
        for (int i = 0; i < V::COUNT; i++) {
            gated.at[i] = rows.gradient(read, i);
            sums[i].first += gated.at[i];
            sums[i].second = fma(gated.at[i], rows.deviation(read, i), sums[i].second);
        }
        if (job.grad_residual.data && col < job.partials.cols)
            job.grad_residual.store(row, col, gated);
    });
    Slab<V>(job.partials).write_chunk(job.partials, sums);
}

/* For a whole block. The first of each slab stores the parameters' gradients. */
template <class V>
__device__ __forceinline__ void settle_gradients(const NormGradient &job, V &slope, V &level)
{
    using W = WideOf<V>;
    const Slab<V> slab(job.partials);
    const int64_t col = slab.col;
    const voxen_dtype dtype = job.norm.parameter_dtype;
    const bool stores = slab.has_column && blockIdx.y == 0;
    const W inv_std = slab.has_column ? value_of<W>(job.norm.inv_std, col) : 0;
    const W scale = slab.has_column ? value_of<W>(job.norm.scale, col) : 0;
    const W grad_bias = earlier_sum<W>(job.grad_bias, dtype, col, stores && job.accumulate);
    const W grad_weight = earlier_sum<W>(job.grad_weight, dtype, col, stores && job.accumulate);
    const SumPair<double> sums = slab.totals(job.partials);
    const double share = -scale * job.row_share;
    SumPair<W> factors{};
    if (slab.has_column)
        factors = {W(share * sums.second * inv_std * inv_std), W(share * sums.first)};
    if (stores) {
        store_as(job.grad_bias, dtype, col, grad_bias + sums.first);
        store_as(job.grad_weight, dtype, col, grad_weight + sums.second * inv_std);
    }
    slab.share(factors, slope, level);
}

template <class V, bool RECOMPUTES>
__global__ void __launch_bounds__(SLAB_THREADS, 1)
    spread_gradients(const __grid_constant__ NormGradient job)
{
    if (job.grad_residual.data) /* The first kernel writes the rows that this one reads. */
        await_earlier_kernels();
    const int64_t col = sweep_column<V>();
    GatedRows<V, RECOMPUTES, Reading::EARLY> rows(job, read_column<V>(job.partials));
    V slope, level;
    const auto settle = [&] {
        await_earlier_kernels();
        rows.read_statistics();
        settle_gradients(job, slope, level);
    };
    /* The last rows are the likeliest to be still in the L2 cache. */
    const int64_t last = job.rows - 1;
    sweep_rows_after<decltype(rows)::ROWS_AT_ONCE - 1>(
        settle, col < job.partials.cols ? job.rows : 0,
        [&](int64_t back) { return rows(last - back); },
        [&](int64_t back, const auto &read) {
            V result;
#pragma unroll
            for (int i = 0; i < V::COUNT; i++) {
                const auto batch_part = fma(slope.at[i], rows.deviation(read, i), level.at[i]);
                result.at[i] = fma(rows.scale.at[i], rows.gradient(read, i),
                                   job.batch_statistics ? batch_part : 0);
            }
            job.grad_in.store(last - back, col, result);
        });
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_normalize_batch(voxen_context *ctx, const voxen_norm *norm,
                                        const voxen_matrix *out, const voxen_matrix *in,
                                        const voxen_matrix *residual, bool relu)
{
    const char *action = "normalise a batch";
    return with_values(in->dtype, access_to({in, out, residual}), [&](auto values) {
        using V = decltype(values);
        voxen_cuda_grid grid = slab_grid<V>(ctx, in->rows, in->cols);
        NormJob job = {*norm, out, in,     residual, in->rows, 1.0 / (double)in->rows,
                       relu,  {},  nullptr};
        job.centres = scratch<WideOf<V>>(ctx, in->cols, "column sums");
        if (!job.centres)
            return VOXEN_ERR_MEMORY;
        VOXEN_TRY(allocate_partials<WideOf<V>>(ctx, &job.partials, grid.blocks.y, in->cols));
        VOXEN_TRY(launch(ctx, action, sum_moments<V>, grid, job));
        grid.blocks.y = out ? grid.blocks.y : 1;
        return launch(ctx, action, normalize_slabs<V>, grid, job);
    });
}

voxen_status voxen_cuda_norm_statistics(voxen_context *ctx, const voxen_norm *norm,
                                        const voxen_matrix *in)
{
    return in ? voxen_cuda_normalize_batch(ctx, norm, nullptr, in, nullptr, false)
              : fold_norms<1>(ctx, norm, 1);
}

voxen_status voxen_cuda_fold_norms(voxen_context *ctx, const voxen_norm *norms, int32_t count)
{
    return fold_norms<VOXEN_MAX_BATCHED>(ctx, norms, count);
}

voxen_status voxen_cuda_norm_gradient(voxen_context *ctx, const voxen_norm_gradient *given)
{
    const char *action = "compute a norm's gradient";
    const voxen_matrix *in = given->in;
    NormGradient job = {*given->norm,
                        in,
                        given->out,
                        given->grad_out,
                        given->grad_in,
                        given->grad_residual,
                        in->rows,
                        1.0 / (double)in->rows,
                        given->grad_weight,
                        given->grad_bias,
                        given->batch_statistics,
                        given->accumulate,
                        {}};
    const bool recomputes = given->can_recompute_out;
    const Access access =
        access_to({in, given->out, given->grad_out, given->grad_in, given->grad_residual});
    return with_values(in->dtype, access, [&](auto values) {
        using V = decltype(values);
        const voxen_cuda_grid grid = slab_grid<V>(ctx, in->rows, in->cols);
        VOXEN_TRY(allocate_partials<WideOf<V>>(ctx, &job.partials, grid.blocks.y, in->cols));
        VOXEN_TRY(launch(ctx, action, recomputes ? sum_gradients<V, true> : sum_gradients<V, false>,
                         grid, job));
        if (job.grad_residual.data) /* That is gated already. */
            job.grad_out = job.grad_residual, job.out = nullptr;
        return launch(ctx, action,
                      recomputes ? spread_gradients<V, true> : spread_gradients<V, false>, grid,
                      job);
    });
}
