/* Reductions over lists of a few places each, such as a pool's of 2x2x2, where walking a list would
 * take most of the time. They find no winners. */
#include "cuda/rows/finish.cuh"
#include "cuda/rows/lists.cuh"

namespace voxen {
namespace {

constexpr int NARROW_WIDTH = 8, LISTS_PER_THREAD = 4;

struct NarrowJob {
    voxen_lists lists;
    Rows out, in;
    int64_t cols;
    bool averages;
    RowEpilogue epilogue;
};

/* NaN is the largest. */
template <class T, int COUNT>
__device__ void raise_to(T (&best)[COUNT], const T (&term)[COUNT])
{
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        if constexpr (sizeof(T) > 2)
            best[i] = exceeds(term[i], best[i]) ? term[i] : best[i];
        else if (i % 2 == 0)
            raise_pair(best + i, term[i], term[i + 1]);
    }
}

template <class V, bool IS_MAX, int WIDTH>
__device__ __forceinline__ V reduce(const NarrowJob &job, const int32_t (&rows)[WIDTH], int64_t col)
{
    using W = Wide<typename V::Element>;
    typename V::Stored terms[WIDTH], best = {};
#pragma unroll
    for (int k = 0; k < WIDTH; k++)
        terms[k] = V::load_if(rows[k] >= 0, job.in.at<typename V::Element>(rows[k], col));
    V sums{};
    int count = 0;
#pragma unroll
    for (int k = 0; k < WIDTH; k++) {
        if (rows[k] < 0)
            continue;
        if (count == 0)
            best = terms[k];
        else
            raise_to(best.at, terms[k].at);
#pragma unroll
        for (int i = 0; i < V::COUNT; i++)
            sums.at[i] = count == 0 ? W(terms[k].at[i]) : sums.at[i] + W(terms[k].at[i]);
        count++;
    }
    if (job.averages && count > 1)
        for (W &sum : sums.at)
            sum /= W(count);
    return IS_MAX ? V::load(best.at) : sums;
}

/* A list's places are read while the one before it is reduced. */
template <class V, bool IS_MAX, int WIDTH, Function FUNCTION>
__global__ void __launch_bounds__(BLOCK) reduce_narrow_lists(const __grid_constant__ NarrowJob job)
{
    await_earlier_kernels();
    const int64_t col = sweep_column<V>(), step = (int64_t)gridDim.y * blockDim.y;
    if (col >= job.cols)
        return;
    int32_t rows[WIDTH];
    const auto read_places = [&](int64_t index) {
        const int32_t *places = job.lists.rows + index * job.lists.width;
        const int width = index < job.lists.count ? job.lists.width : 0;
#pragma unroll
        for (int k = 0; k < WIDTH; k++)
            rows[k] = load_if(k < width, places + k, VOXEN_NO_ROW);
    };
    int64_t index = (int64_t)blockIdx.y * blockDim.y + threadIdx.y;
    read_places(index);
    const Finisher<V, FUNCTION> finish(job.epilogue, col);
    for (; index < job.lists.count; index += step) {
        int32_t own[WIDTH];
        memcpy(own, rows, sizeof own);
        read_places(index + step);
        const auto residual = fetch<V>(index, col, job.epilogue.residual);
        V result = reduce<V, IS_MAX>(job, own, col);
#pragma unroll
        for (int i = 0; i < V::COUNT; i++)
            result.at[i] = finish(i, result.at[i], residual.value(0, i));
        job.out.store(index, col, result);
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_reduce_narrow_lists(voxen_context *ctx, const voxen_list_job *given,
                                            const voxen_epilogue *epilogue, bool *served)
{
    const voxen_lists &lists = *given->lists;
    *served = false;
    if (kind_of(*given) == Kind::SUM || lists.form != VOXEN_LISTS_ROWS || !lists.rows ||
        lists.width > NARROW_WIDTH || given->winners || given->out->dtype != given->in->dtype ||
        ctx->forced[VOXEN_ROUTE_SEGMENT_CUSPARSE])
        return VOXEN_OK;
    const NarrowJob job = {lists, given->out, given->in, given->in->cols,
                           given->reduction == VOXEN_REDUCE_MEAN, epilogue};
    const Access access = access_to({given->out, given->in, epilogue->residual});
    return with_values(given->in->dtype, access, [&](auto values) {
        using V = decltype(values);
        return with_function<typename V::Element>(epilogue->activation, [&](auto function) {
            constexpr Function FUNCTION = decltype(function)::value;
            if constexpr (V::COUNT == 1 || FUNCTION == Function::ANY) {
                return VOXEN_OK;
            } else {
                *served = true;
                voxen_count_route(ctx, VOXEN_ROUTE_SEGMENT_KERNEL);
                const auto kernel = lists.width == 1 ? reduce_narrow_lists<V, false, 1, FUNCTION>
                                    : kind_of(*given) == Kind::MAX
                                        ? reduce_narrow_lists<V, true, NARROW_WIDTH, FUNCTION>
                                        : reduce_narrow_lists<V, false, NARROW_WIDTH, FUNCTION>;
                return launch(ctx, "reduce rows", kernel,
                              sweep_grid(ctx, lists.count, job.cols / V::COUNT, LISTS_PER_THREAD), job);
            }
        });
    });
}
