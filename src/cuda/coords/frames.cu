/* A sensor's points, on the way into a network and out of it. A thread takes one point. */
#include "cuda/toolkit/numbers.cuh"

namespace voxen {
namespace {

constexpr int LARGE_BYTE = 0x7f; /* Four of them exceed any row or voxel. */

__device__ void lower(int32_t *least, int32_t value)
{
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = min(value, __shfl_xor_sync(ALL_LANES, value, distance));
    if (lane_index() == 0 && value < *(volatile int32_t *)least)
        atomicMin(least, value);
}

__global__ void __launch_bounds__(BLOCK)
    summarize_points(voxen_frame_summary *summary, const __grid_constant__ voxen_frame_job job)
{
    await_earlier_kernels();
    voxen_frame_point point;
    const bool is_usable =
        thread_index() < job.points && voxen_read_point(&point, &job, thread_index());
    lower(&summary->first, is_usable ? (int32_t)thread_index() : INT32_MAX);
#pragma unroll
    for (int axis = 0; axis < VOXEN_FRAME_AXES; axis++)
        if (job.from_lowest)
            lower(&summary->lowest[axis], is_usable ? point.voxel[axis] : INT32_MAX);
}

__global__ void __launch_bounds__(BLOCK)
    write_points(const voxen_frame_summary *summary, const __grid_constant__ voxen_frame_job job)
{
    await_earlier_kernels();
    if (thread_index() < job.points)
        voxen_write_point(&job, summary, thread_index());
}

template <class T>
__global__ void __launch_bounds__(BLOCK) label_points(const __grid_constant__ voxen_label_job job)
{
    await_earlier_kernels();
    using W = Wide<T>;
    const int64_t point = thread_index();
    if (point >= job.points)
        return;
    const voxen_matrix &in = job.voxel_scores, &out = job.scores, &marks = job.is_usable;
    const T *scores = static_cast<const T *>(in.data) + job.voxels[point] * in.stride;
    int best = 0;
    W largest = W(scores[0]);
    for (int col = 1; col < in.cols; col++)
        if (W(scores[col]) > largest)
            largest = W(scores[col]), best = col;
    float sum = 0;
    for (int col = 0; col < in.cols; col++)
        sum += expf(float(W(scores[col]) - largest));
    const bool is_labelled =
        load_as<float>(marks.data, marks.dtype, point * marks.stride) != 0 && sum == sum;
    job.classes[point] = is_labelled ? best : -1;
    job.confidences[point] = is_labelled ? 1 / sum : 0;
    for (int col = 0; col < out.cols; col++)
        store_as(out.data, out.dtype, point * out.stride + col,
                 is_labelled ? W(scores[col]) : W(0));
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_read_frame(voxen_context *ctx, const voxen_frame_job *job)
{
    const char *action = "read a frame";
    auto *summary = scratch<voxen_frame_summary>(ctx, 1, "a frame");
    if (!summary)
        return VOXEN_ERR_MEMORY;
    VOXEN_CUDA_TRY(
        ctx, cudaMemsetAsync(summary, LARGE_BYTE, sizeof *summary, voxen_cuda_stream(ctx)), action);
    VOXEN_TRY(launch(ctx, action, summarize_points, threads_for(job->points), summary, *job));
    return launch(ctx, action, write_points, threads_for(job->points), summary, *job);
}

voxen_status voxen_cuda_label_points(voxen_context *ctx, const voxen_label_job *job)
{
    return with_type(job->voxel_scores.dtype, [&](auto element) {
        return launch(ctx, "label points", label_points<decltype(element)>,
                      threads_for(job->points), *job);
    });
}
