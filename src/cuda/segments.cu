/* Reductions over segments and their adjoints, by our own kernels or with cuSPARSE's SpMM. */
#include "core/dtype.h"
#include "cuda/sweep.cuh"

namespace voxen {
namespace {

struct SegmentJob {
    Rows out, in;
    int64_t cols;
    voxen_segments segments;
    voxen_reduction reduction;
};

template <class V>
__device__ void divide(V &values, int32_t count)
{
#pragma unroll
    for (int i = 0; i < V::COUNT; i++)
        values.at[i] /= max(count, 1);
}

template <class V>
__global__ void __launch_bounds__(BLOCK) reduce_segments(const __grid_constant__ SegmentJob job)
{
    const int64_t col = sweep_column<V>();
    if (col >= job.cols)
        return;
    const voxen_segments &segments = job.segments;
    const auto read = [&](int64_t segment) {
        return make_int2(segments.starts[segment], segments.starts[segment + 1]);
    };
    sweep_rows<1>(segments.count, read, [&](int64_t segment, int2 range) {
        const int32_t end = job.reduction == VOXEN_REDUCE_FIRST ? range.x + 1 : range.y;
        V sums = range.x < range.y ? job.in.load<V>(segments.members[range.x], col) : V{};
#pragma unroll 4
        for (int32_t member = range.x + 1; member < end; member++) {
            const V more = job.in.load<V>(segments.members[member], col);
#pragma unroll
            for (int i = 0; i < V::COUNT; i++)
                sums.at[i] += more.at[i];
        }
        if (job.reduction == VOXEN_REDUCE_MEAN)
            divide(sums, range.y - range.x);
        job.out.store(segment, col, sums);
    });
}

template <class V>
__global__ void __launch_bounds__(BLOCK) spread_segments(const __grid_constant__ SegmentJob job)
{
    const int64_t col = sweep_column<V>();
    if (col >= job.cols)
        return;
    const voxen_segments &segments = job.segments;
    const auto read = [&](int64_t row) { return segments.owner[row]; };
    sweep_rows<1>(segments.size, read, [&](int64_t row, int32_t owner) {
        V values = job.in.load<V>(owner, col);
        if (job.reduction == VOXEN_REDUCE_MEAN)
            divide(values, segments.starts[owner + 1] - segments.starts[owner]);
        else if (job.reduction == VOXEN_REDUCE_FIRST &&
                 segments.members[segments.starts[owner]] != row)
            values = V{};
        job.out.store(row, col, values);
    });
}

template <class T>
__global__ void fill_ones(T *values, int64_t count)
{
    if (thread_index() < count)
        values[thread_index()] = T(1.0F);
}

/* `in` holds the wide sums. */
template <class T>
__global__ void finish_sums(const __grid_constant__ SegmentJob job)
{
    const int64_t col = thread_index();
    if (col >= job.cols)
        return;
    const auto read = [&](int64_t segment) { return *job.in.at<Wide<T>>(segment, col); };
    sweep_rows(job.segments.count, read, [&](int64_t segment, Wide<T> sum) {
        const int32_t *start = job.segments.starts + segment;
        if (job.reduction == VOXEN_REDUCE_MEAN)
            sum /= max(start[1] - start[0], 1);
        *job.out.at<T>(segment, col) = T(sum);
    });
}

/* The sparse matrix has the features' type, in which 1 / count would be rounded: so it holds ones,
 * and the division comes after. */
template <class T>
voxen_status reduce_with_cusparse(voxen_context *ctx, SegmentJob job, const voxen_matrix *in)
{
    const char *action = "reduce segments";
    const voxen_segments &segments = job.segments;
    voxen_matrix sums;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &sums, segments.count, job.cols,
                                   voxen_wide_dtype(in->dtype), "segment sums"));
    T *ones = scratch<T>(ctx, segments.size, "segment weights");
    if (!ones)
        return VOXEN_ERR_MEMORY;
    VOXEN_TRY(launch(ctx, action, fill_ones<T>, threads_for(segments.size), ones, segments.size));
    VOXEN_TRY(voxen_cusparse_sum(ctx, &sums, in, &segments, ones));
    job.in = &sums;
    return launch(ctx, action, finish_sums<T>, sweep_grid(ctx, segments.count, job.cols, 1), job);
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_segment_reduce(voxen_context *ctx, const voxen_matrix *out,
                                       const voxen_matrix *in, const voxen_segments *segments,
                                       voxen_reduction reduction)
{
    const SegmentJob job = {out, in, out->cols, *segments, reduction};
    if (ctx->forced[VOXEN_ROUTE_SEGMENT_CUSPARSE] && reduction != VOXEN_REDUCE_FIRST &&
        (uintptr_t)in->data % VECTOR_BYTES == 0) {
        voxen_count_route(ctx, VOXEN_ROUTE_SEGMENT_CUSPARSE);
        return with_type(in->dtype, [&](auto element) {
            return reduce_with_cusparse<decltype(element)>(ctx, job, in);
        });
    }
    voxen_count_route(ctx, VOXEN_ROUTE_SEGMENT_KERNEL);
    const bool in_vectors = voxen_cuda_in_vectors(out) && voxen_cuda_in_vectors(in);
    return with_values(in->dtype, in_vectors, [&](auto values) {
        using V = decltype(values);
        return launch(ctx, "reduce segments", reduce_segments<V>,
                      sweep_grid(ctx, out->rows, out->cols / V::COUNT, 1), job);
    });
}

voxen_status voxen_cuda_segment_spread(voxen_context *ctx, const voxen_matrix *out,
                                       const voxen_matrix *in, const voxen_segments *segments,
                                       voxen_reduction reduction)
{
    const SegmentJob job = {out, in, out->cols, *segments, reduction};
    const bool in_vectors = voxen_cuda_in_vectors(out) && voxen_cuda_in_vectors(in);
    return with_values(in->dtype, in_vectors, [&](auto values) {
        using V = decltype(values);
        return launch(ctx, "spread segments", spread_segments<V>,
                      sweep_grid(ctx, out->rows, out->cols / V::COUNT, 1), job);
    });
}
