/* Layer norm, softmax and the search for maxima. A team of adjacent lanes takes one group of one
 * row. It reads the group once from memory and then a few times from the L1 cache. */
#include "cuda/toolkit/numbers.cuh"

namespace voxen {
namespace {

constexpr int VECTORS_PER_LANE = 2;

struct RowNorm {
    Rows out, in, grad_out, weight_terms, residual;
    const void *weight, *bias;
    int64_t rows;
    int groups, width, lanes;
    voxen_row_function function;
    double epsilon;
};

template <class V>
class Team {
public:
    using W = Wide<typename V::Element>;
    int64_t row;

    /* A team beyond the last group gets no columns, but stays for its warp's shuffles. */
    __device__ explicit Team(const RowNorm &job) : job_(job)
    {
        const int64_t group = thread_index() / job.lanes;
        row = group / job.groups;
        const int first = (int)(group - row * job.groups) * job.width;
        own_ = first + threadIdx.x % job.lanes * V::COUNT;
        end_ = row < job.rows ? first + job.width : 0;
    }

    /* Calls `use(col, values)` for each of this lane's vectors of the input. */
    template <class Use>
    __device__ void for_vectors(Use use) const
    {
        for (int col = own_; col < end_; col += job_.lanes * V::COUNT)
            use(col, job_.in.load<V>(row, col));
    }

    /* Joins one value of each lane. All get the result. */
    template <class Join>
    __device__ W across(W value, Join join) const
    {
        for (int distance = job_.lanes / 2; distance > 0; distance /= 2)
            value = join(value, __shfl_xor_sync(ALL_LANES, value, distance));
        return value;
    }

    __device__ W total(W value) const
    {
        return across(value, [](W a, W b) { return a + b; });
    }

    template <class Term>
    __device__ W sum(Term term) const
    {
        W sum = 0;
        for_vectors([&](int, const V &x) {
#pragma unroll
            for (int i = 0; i < V::COUNT; i++)
                sum += term(x.at[i]);
        });
        return total(sum);
    }

    __device__ W largest() const
    {
        W largest = -INFINITY;
        for_vectors([&](int, const V &x) {
#pragma unroll
            for (int i = 0; i < V::COUNT; i++)
                largest = fmax(largest, x.at[i]);
        });
        return across(largest, [](W a, W b) { return fmax(a, b); });
    }

private:
    const RowNorm &job_;
    int own_, end_;
};

/* Gives the standardised value of an element, or its probability. The mean is in two parts, so
 * that a large one cannot swamp a small variance. */
template <class V, bool STANDARDIZES>
struct Normalizer {
    using W = Wide<typename V::Element>;
    W centre, drift = 0, scale;

    __device__ Normalizer(const RowNorm &job, const Team<V> &team)
    {
        if constexpr (STANDARDIZES) {
            centre = team.sum([](W x) { return x; }) / job.width;
            drift = team.sum([&](W x) { return x - centre; }) / job.width;
            const W squares = team.sum([&](W x) { return deviation(x) * deviation(x); });
            scale = rsqrt(squares / job.width + W(job.epsilon));
        } else {
            centre = team.largest();
            scale = 1 / team.sum([&](W x) { return exp(x - centre); });
        }
    }

    __device__ W deviation(W x) const { return x - centre - drift; }
    __device__ W operator()(W x) const
    {
        return scale * (STANDARDIZES ? deviation(x) : exp(x - centre));
    }
};

template <class V>
__device__ void store_result(const RowNorm &job, int64_t row, int col, V values)
{
    if (job.residual.data) {
        const V residual = job.residual.load<V>(row, col);
#pragma unroll
        for (int i = 0; i < V::COUNT; i++)
            values.at[i] += residual.at[i];
    }
    job.out.store(row, col, values);
}

template <class V, bool STANDARDIZES>
__global__ void __launch_bounds__(BLOCK) normalize_groups(const __grid_constant__ RowNorm job)
{
    await_earlier_kernels();
    const Team<V> team(job);
    const Normalizer<V, STANDARDIZES> normalized(job, team);
    const bool takes_log = !STANDARDIZES && job.function == VOXEN_LOG_SOFTMAX;
    team.for_vectors([&](int col, V x) {
        const V weight = V::per_column(job.weight, col, 1), bias = V::per_column(job.bias, col, 0);
#pragma unroll
        for (int i = 0; i < V::COUNT; i++)
            x.at[i] = takes_log ? normalized.deviation(x.at[i]) + log(normalized.scale)
                                : fma(normalized(x.at[i]), weight.at[i], bias.at[i]);
        store_result(job, team.row, col, x);
    });
}

template <class V, bool STANDARDIZES>
__global__ void __launch_bounds__(BLOCK) differentiate_groups(const __grid_constant__ RowNorm job)
{
    await_earlier_kernels();
    using W = Wide<typename V::Element>;
    const Team<V> team(job);
    const Normalizer<V, STANDARDIZES> normalized(job, team);
    W sum = 0, product = 0;
    team.for_vectors([&](int col, const V &x) {
        const V given = job.grad_out.load<V>(team.row, col);
        const V weight = V::per_column(job.weight, col, 1);
        Values<W, V::COUNT> terms;
#pragma unroll
        for (int i = 0; i < V::COUNT; i++) {
            terms.at[i] = given.at[i] * normalized(x.at[i]);
            sum = fma(given.at[i], weight.at[i], sum);
            product = fma(terms.at[i], weight.at[i], product);
        }
        if (job.weight_terms.data)
            job.weight_terms.store(team.row, col, terms);
    });
    sum = team.total(sum), product = team.total(product);
    team.for_vectors([&](int col, V x) {
        const V given = job.grad_out.load<V>(team.row, col);
        const V weight = V::per_column(job.weight, col, 1);
#pragma unroll
        for (int i = 0; i < V::COUNT; i++) {
            const W g = given.at[i] * weight.at[i], y = normalized(x.at[i]);
            if constexpr (STANDARDIZES)
                x.at[i] = normalized.scale * (g - fma(y, product, sum) / job.width);
            else
                x.at[i] = job.function == VOXEN_SOFTMAX ? y * (g - product) : g - y * sum;
        }
        store_result(job, team.row, col, x);
    });
}

/* A thread takes a row: they are short, being scores of classes. */
template <class T>
__global__ void search_maxima(Rows out, Rows in, int64_t rows, int cols)
{
    await_earlier_kernels();
    const int64_t row = thread_index();
    if (row >= rows)
        return;
    int best = 0;
    auto largest = Wide<T>(*in.at<T>(row, 0));
    for (int col = 1; col < cols && !isnan(largest); col++)
        if (const auto value = Wide<T>(*in.at<T>(row, col)); value > largest || isnan(value))
            largest = value, best = col;
    *out.at<int32_t>(row, 0) = best;
}

template <class V, bool STANDARDIZES>
voxen_status launch_teams(voxen_context *ctx, RowNorm job)
{
    while (job.lanes < WARP && job.lanes * VECTORS_PER_LANE * V::COUNT < job.width)
        job.lanes *= 2;
    return launch(ctx, "normalise rows",
                  job.grad_out.data ? differentiate_groups<V, STANDARDIZES>
                                    : normalize_groups<V, STANDARDIZES>,
                  threads_for(job.rows * job.groups * job.lanes), job);
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_normalize_rows(voxen_context *ctx, const voxen_row_norm *given)
{
    const voxen_matrix *in = given->in;
    const RowNorm job = {given->out,
                         in,
                         given->grad_out,
                         given->weight_terms,
                         given->residual,
                         given->weight,
                         given->bias,
                         in->rows,
                         given->groups,
                         (int)(in->cols / given->groups),
                         1,
                         given->function,
                         given->epsilon};
    bool in_vectors = job.width * voxen_dtype_size(in->dtype) % VECTOR_BYTES == 0;
    for (const voxen_matrix *matrix :
         {in, given->out, given->grad_out, given->weight_terms, given->residual})
        in_vectors &= voxen_cuda_in_vectors(matrix);
    return with_values(in->dtype, in_vectors, [&](auto values) {
        using V = decltype(values);
        return job.function == VOXEN_STANDARDIZE ? launch_teams<V, true>(ctx, job)
                                                 : launch_teams<V, false>(ctx, job);
    });
}

voxen_status voxen_cuda_find_maxima(voxen_context *ctx, const voxen_matrix *out,
                                    const voxen_matrix *in)
{
    return with_type(in->dtype, [&](auto element) {
        return launch(ctx, "find maxima", search_maxima<decltype(element)>, threads_for(in->rows),
                      out, in, in->rows, (int)in->cols);
    });
}
