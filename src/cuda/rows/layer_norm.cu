/* Layer norm for rows that fit the registers of a team of adjacent lanes. A team keeps its columns
 * and steps through rows, so that it can also add up the gradients of the weight and the bias. */
#include "cuda/rows/columns.cuh"

namespace voxen {
namespace {

constexpr int MAX_HELD = 4;    /* Vectors of a row in one lane. */
constexpr int LEAST_LANES = 4; /* Fewer would read too little of each line at once. */

/* Blocks of a forward pass whose registers a multiprocessor holds. */
template <class V, int HELD>
constexpr int RESIDENT = std::min<int>(MAX_HELD, MAX_HELD *VECTOR_BYTES /
                                                     (HELD * sizeof(typename V::Stored)));

struct Stage {
    Rows out;
    const void *weight, *bias;
    double epsilon;
};

struct LayerNorm : Stage {
    Rows in, grad_out, residual;
    int64_t rows;
    int width, lanes;
    Stage next; /* Without `out` if there is none. */
};

/* A lane's vectors of one row. Those beyond the row are zeros. */
template <class V, int HELD>
class Team {
public:
    using W = Wide<typename V::Element>;
    static constexpr int COUNT = HELD * V::COUNT;

    struct Row {
        V of[HELD];

        __device__ W &operator[](int i) { return of[i / V::COUNT].at[i % V::COUNT]; }
    };

    template <int MATRICES>
    struct Read {
        Fetched<V, MATRICES> of[HELD];

        __device__ Row row(int which) const
        {
            Row values;
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                values[i] = of[i / V::COUNT].value(which, i % V::COUNT);
            return values;
        }
    };

    __device__ explicit Team(const LayerNorm &job)
        : job_(job), lane_(threadIdx.x & (job.lanes - 1)), share_(1 / W(job.width))
    {
    }

    __device__ int column(int vector) const
    {
        return (vector * job_.lanes + lane_) * V::COUNT;
    }
    __device__ bool has(int vector) const
    {
        return column(vector) < job_.width;
    }

    __device__ Row per_column(const void *values, W otherwise) const
    {
        Row row;
#pragma unroll
        for (int i = 0; i < HELD; i++)
            row.of[i] = has(i) ? V::per_column(values, column(i), otherwise) : V{};
        return row;
    }

    /* For parameters that there are no registers for. The block must then synchronise. */
    __device__ void stage(V *staged, const void *values, W otherwise) const
    {
        const int col = threadIdx.x * V::COUNT;
        if (threadIdx.x < HELD * job_.lanes)
            staged[threadIdx.x] = col < job_.width ? V::per_column(values, col, otherwise) : V{};
    }

    __device__ W staged_value(const V *staged, int i) const
    {
        return staged[i / V::COUNT * job_.lanes + lane_].at[i % V::COUNT];
    }

    /* Calls `use(row, read)` while the next row is read. A team beyond the last row gets zeros, and
     * stays for its warp's shuffles. */
    template <class Use, class... Matrices>
    __device__ __forceinline__ void for_rows(Use use, const Matrices &...matrices) const
    {
        const auto read = [&](int64_t row) {
            Read<sizeof...(Matrices)> values;
            int which = 0;
            for (const Rows *matrix : {&matrices...}) {
                for_vectors(*matrix, row, [&](int i, bool exists, const Words *from) {
                    values.of[i].of[which] = load_if(exists && matrix->data, from, Words{});
                });
                which++;
            }
            return values;
        };
        const int shift = __ffs(job_.lanes) - 1, teams = BLOCK >> shift,
                  team = threadIdx.x >> shift;
        const int64_t step = (int64_t)gridDim.x * teams;
        int64_t first = (int64_t)blockIdx.x * teams;
        for (auto next = read(first + team); first < job_.rows; first += step) {
            const auto current = next;
            next = read(first + step + team);
            use(first + team, current);
        }
    }

    __device__ W mean(W sum) const
    {
#pragma unroll
        for (int distance = WARP / 2; distance > 0; distance /= 2) {
            const W other = __shfl_xor_sync(ALL_LANES, sum, distance);
            if (distance < job_.lanes)
                sum += other;
        }
        return sum * share_;
    }

    /* Returns the factor that it scaled by. A wide type's mean is taken in two parts, so that a
     * large one cannot swamp a small variance. */
    __device__ W standardize(Row &x, double epsilon) const
    {
#pragma unroll
        for (int part = 0; part < (sizeof(typename V::Element) == 2 ? 1 : 2); part++) {
            W sum = 0;
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                sum += x[i];
            const W centre = mean(sum);
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                x[i] -= has(i / V::COUNT) ? centre : 0;
        }
        W squares = 0;
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            squares = fma(x[i], x[i], squares);
        const W scale = rsqrt(mean(squares) + W(epsilon));
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            x[i] *= scale;
        return scale;
    }

    __device__ void store(const Rows &out, int64_t row, const Row &values) const
    {
        for_vectors(out, row, [&](int i, bool exists, Words *to) {
            Words words;
            const auto rounded = values.of[i].rounded();
            memcpy(&words, static_cast<const void *>(&rounded), sizeof words);
            store_if(exists, to, words);
        });
    }

private:
    using Words = typename Fetched<V, 1>::Words;

    template <class Visit>
    __device__ __forceinline__ void for_vectors(const Rows &matrix, int64_t row, Visit visit) const
    {
        Words *first =
            settled(reinterpret_cast<Words *>(matrix.at<typename V::Element>(row, 0)) + lane_);
#pragma unroll
        for (int i = 0; i < HELD; i++)
            visit(i, row < job_.rows && has(i), first + (uint32_t)(i * job_.lanes));
    }

    const LayerNorm &job_;
    const int lane_;
    const W share_;
};

template <class V, int HELD, bool HAS_NEXT>
__global__ void __launch_bounds__(BLOCK, RESIDENT<V, HELD>)
    normalize_held(const __grid_constant__ LayerNorm job)
{
    await_earlier_kernels();
    const Team<V, HELD> team(job);
    auto weight = team.per_column(job.weight, 1), bias = team.per_column(job.bias, 0);
    __shared__ __align__(VECTOR_BYTES) V next_weight[HELD * WARP], next_bias[HELD * WARP];
    if constexpr (HAS_NEXT) {
        team.stage(next_weight, job.next.weight, 1);
        team.stage(next_bias, job.next.bias, 0);
        __syncthreads();
    }
    team.for_rows(
        [&](int64_t row, const auto &read) {
            auto x = read.row(0), residual = read.row(1);
            team.standardize(x, job.epsilon);
#pragma unroll
            for (int i = 0; i < team.COUNT; i++)
                x[i] = fma(x[i], weight[i], bias[i]) + residual[i];
            team.store(job.out, row, x);
            if constexpr (HAS_NEXT) { /* It goes on from `x` as that was stored. */
#pragma unroll
                for (int i = 0; i < HELD; i++) {
                    const auto stored = x.of[i].rounded();
                    x.of[i] = team.has(i) ? V::load(stored.at) : V{};
                }
                team.standardize(x, job.next.epsilon);
#pragma unroll
                for (int i = 0; i < team.COUNT; i++)
                    x[i] = fma(x[i], team.staged_value(next_weight, i),
                               team.staged_value(next_bias, i));
                team.store(job.next.out, row, x);
            }
        },
        job.in, job.residual);
}

/* Adds one vector of each of a block's teams, in their order. */
template <class V>
__device__ void write_partial(const Partials &partials, bool is_second, int lanes, int first_col,
                              const V &values)
{
    using W = Wide<typename V::Element>;
    __shared__ W shared[BLOCK * V::COUNT];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < V::COUNT; i++)
        shared[threadIdx.x * V::COUNT + i] = values.at[i];
    __syncthreads();
    const int run = lanes * V::COUNT, col = first_col + threadIdx.x;
    if (threadIdx.x >= run || col >= partials.cols)
        return;
    W sum = 0;
    for (int at = threadIdx.x; at < BLOCK * V::COUNT; at += run)
        sum += shared[at];
    SumPair<W> &pair = partials.of_chunk<W>(blockIdx.x)[col];
    (is_second ? pair.second : pair.first) = sum;
}

template <class V, int HELD>
__global__ void __launch_bounds__(BLOCK)
    differentiate_held(const __grid_constant__ LayerNorm job, Partials partials)
{
    await_earlier_kernels();
    using W = Wide<typename V::Element>;
    const Team<V, HELD> team(job);
    auto weight = team.per_column(job.weight, 1);
    decltype(weight) grad_weight{}, grad_bias{};
    team.for_rows(
        [&](int64_t row, const auto &read) {
            auto x = read.row(0), given = read.row(1), residual = read.row(2);
            const W scale = team.standardize(x, job.epsilon);
            W sum = 0, product = 0;
#pragma unroll
            for (int i = 0; i < team.COUNT; i++) {
                if (row < job.rows)
                    grad_weight[i] = fma(given[i], x[i], grad_weight[i]);
                grad_bias[i] += given[i];
                given[i] *= weight[i];
                sum += given[i];
                product = fma(given[i], team.has(i / V::COUNT) ? x[i] : 0, product);
            }
            sum = team.mean(sum), product = team.mean(product);
#pragma unroll
            for (int i = 0; i < team.COUNT; i++)
                x[i] = fma(scale, given[i] - fma(x[i], product, sum), residual[i]);
            team.store(job.out, row, x);
        },
        job.in, job.grad_out, job.residual);
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        const int first_col = i * job.lanes * V::COUNT;
        if (!partials.data)
            return;
        write_partial(partials, false, job.lanes, first_col, grad_bias.of[i]);
        write_partial(partials, true, job.lanes, first_col, grad_weight.of[i]);
    }
}

template <class V, int HELD>
voxen_status run(voxen_context *ctx, const LayerNorm &job, const voxen_row_sums &sums)
{
    using W = Wide<typename V::Element>;
    const char *action = "normalise rows";
    /* The blocks whose registers a multiprocessor holds. */
    const int resident = !job.grad_out.data ? RESIDENT<V, HELD> : HELD == 1 ? 3 : 1;
    const int64_t blocks = std::min<int64_t>(voxen_ceil_div(job.rows * job.lanes, BLOCK),
                                             resident * voxen_cuda(ctx)->card.multiprocessors);
    const voxen_cuda_grid grid = {(unsigned)blocks, BLOCK, 0};
    if (!job.grad_out.data)
        return launch(ctx, action,
                      job.next.out.data ? normalize_held<V, HELD, true>
                                        : normalize_held<V, HELD, false>,
                      grid, job);
    Partials partials{};
    if (!sums.weight && !sums.bias)
        return launch(ctx, action, differentiate_held<V, HELD>, grid, job, partials);
    VOXEN_TRY(allocate_partials<W>(ctx, &partials, blocks, job.width));
    VOXEN_TRY(launch(ctx, action, differentiate_held<V, HELD>, grid, job, partials));
    return finish_columns(ctx, partials, std::is_same_v<W, double> ? VOXEN_F64 : VOXEN_F32,
                          sums.bias ? *sums.bias : voxen_matrix{},
                          sums.weight ? *sums.weight : voxen_matrix{}, sums.accumulate);
}

Stage stage_of(const voxen_row_norm *job)
{
    return job ? Stage{job->out, job->weight, job->bias, job->epsilon}
               : Stage{nullptr, nullptr, nullptr, 0};
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_layer_norm(voxen_context *ctx, const voxen_row_norm *given,
                                   const voxen_row_sums *sums, bool *served)
{
    const voxen_matrix *in = given->in;
    const Access access = access_to({in, given->out, given->grad_out, given->residual,
                                     given->next ? given->next->out : nullptr});
    return with_values(in->dtype, access, [&](auto values) {
        using V = decltype(values);
        *served = V::COUNT > 1 && in->cols <= MAX_HELD * WARP * V::COUNT;
        if constexpr (V::COUNT > 1) {
            LayerNorm job = {stage_of(given), in, given->grad_out,      given->residual, in->rows,
                             (int)in->cols,   1,  stage_of(given->next)};
            const int vectors = job.width / V::COUNT;
            /* A forward pass has the registers to share a row's shuffles among two whole vectors.
             */
            const int most = 2 * VECTOR_BYTES / sizeof(typename V::Stored);
            const int wanted = given->grad_out ? 1 : std::min(most, ceil_div(vectors, LEAST_LANES));
            while (job.lanes < WARP && job.lanes * wanted < vectors)
                job.lanes *= 2;
            if (*served)
                return vectors <= job.lanes       ? run<V, 1>(ctx, job, *sums)
                       : vectors <= 2 * job.lanes ? run<V, 2>(ctx, job, *sums)
                                                  : run<V, MAX_HELD>(ctx, job, *sums);
        }
        return VOXEN_OK;
    });
}
