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

/* Absent rows count as a value that changes nothing, so that no lane takes a branch of its own. */
template <class V, bool IS_MAX, int WIDTH>
__device__ __forceinline__ V reduce(const NarrowJob &job, const int32_t (&rows)[WIDTH], int64_t col)
{
    using T = typename V::Element;
    using Words = typename Fetched<V, 1>::Words;
    typename V::Stored terms[WIDTH];
    for (T &value : terms[0].at)
        value = T(IS_MAX ? -INFINITY : -0.0F);
    Words neutral;
    memcpy(&neutral, static_cast<const void *>(terms), sizeof neutral);
    const T *first = settled(job.in.at<T>(0, col));
    int count = 0;
#pragma unroll
    for (int k = 0; k < WIDTH; k++) {
        const T *from = first + (uint64_t)(uint32_t)rows[k] * (uint32_t)job.in.stride;
        const Words words = load_if(rows[k] >= 0, reinterpret_cast<const Words *>(from), neutral);
        memcpy(static_cast<void *>(&terms[k]), &words, sizeof words);
        count += rows[k] >= 0;
    }
#pragma unroll
    for (int k = 1; IS_MAX && k < WIDTH; k++)
        raise_to(terms[0].at, terms[k].at);
    V result = V::load(terms[0].at);
#pragma unroll
    for (int i = 0; !IS_MAX && i < (WIDTH - 1) * V::COUNT; i++)
        result.at[i % V::COUNT] += Wide<T>(terms[1 + i / V::COUNT].at[i % V::COUNT]);
    if (!IS_MAX && job.averages && count > 1)
        for (Wide<T> &sum : result.at)
            sum /= Wide<T>(count);
    return count > 0 ? result : V{};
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
        lists.width > NARROW_WIDTH || given->winners || given->in->stride > UINT32_MAX ||
        given->out->dtype != given->in->dtype || ctx->forced[VOXEN_ROUTE_SEGMENT_CUSPARSE])
        return VOXEN_OK;
    const NarrowJob job = {
        lists,   given->out, given->in, given->in->cols, given->reduction == VOXEN_REDUCE_MEAN,
        epilogue};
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
                              sweep_grid(ctx, lists.count, job.cols / V::COUNT, LISTS_PER_THREAD),
                              job);
            }
        });
    });
}
