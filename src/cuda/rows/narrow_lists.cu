/* Reductions over lists of a few places each, such as a pool's of 2x2x2, where walking a list would
 * take most of the time. They find no winners. */
#include "cuda/rows/finish.cuh"
#include "cuda/rows/lists.cuh"

namespace voxen {
namespace {

constexpr int NARROW_WIDTH = 8;

struct NarrowJob {
    voxen_lists lists;
    Rows out, in;
    int64_t cols;
    bool averages;
    RowEpilogue epilogue;
};

template <class V, bool IS_MAX, int WIDTH, Function FUNCTION>
__global__ void __launch_bounds__(BLOCK) reduce_narrow_lists(const __grid_constant__ NarrowJob job)
{
    await_earlier_kernels();
    using W = Wide<typename V::Element>;
    const int64_t col = sweep_column<V>();
    for (int64_t index = (int64_t)blockIdx.y * blockDim.y + threadIdx.y;
         index < job.lists.count && col < job.cols; index += (int64_t)gridDim.y * blockDim.y) {
        const int32_t *places = job.lists.rows + index * job.lists.width;
        int32_t rows[WIDTH];
        typename V::Stored terms[WIDTH];
#pragma unroll
        for (int k = 0; k < WIDTH; k++)
            rows[k] = load_if(k < job.lists.width, places + k, VOXEN_NO_ROW);
        const auto residual = fetch<V>(index, col, job.epilogue.residual);
#pragma unroll
        for (int k = 0; k < WIDTH; k++)
            terms[k] = V::load_if(rows[k] >= 0, job.in.at<typename V::Element>(rows[k], col));
        V result{};
        int count = 0;
#pragma unroll
        for (int k = 0; k < WIDTH; k++) {
            if (rows[k] < 0)
                continue;
#pragma unroll
            for (int i = 0; i < V::COUNT; i++) {
                const W term = W(terms[k].at[i]), before = result.at[i];
                result.at[i] = count == 0 ? term
                               : !IS_MAX  ? before + term
                               : exceeds(term, before) ? term : before;
            }
            count++;
        }
        if (!IS_MAX && job.averages && count > 1)
            for (W &value : result.at)
                value /= W(count);
        const Finisher<V, FUNCTION> finish(job.epilogue, col);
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
                              sweep_grid(ctx, lists.count, job.cols / V::COUNT, 1), job);
            }
        });
    });
}
