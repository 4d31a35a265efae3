/* A sensor's points, on the way into a network and out of it. */
#include "cuda/toolkit/numbers.cuh"

namespace voxen {
namespace {

constexpr int LARGE_BYTE = 0x7f; /* Four of them exceed any voxel. */

__device__ void lower(int32_t *least, int32_t value)
{
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = min(value, __shfl_xor_sync(ALL_LANES, value, distance));
    if (lane_index() == 0 && value < *(volatile int32_t *)least)
        atomicMin(least, value);
}

__device__ void lower_ground(const voxen_frame_job &job, const voxen_frame_channel &height,
                             const voxen_frame_point &point)
{
    const unsigned long long key = voxen_ground_key(&height, &point, 0, 0);
    const unsigned long long rank = voxen_rank_of(point.position[2]);
    for (uint32_t step = 0;; step++) {
        voxen_ground_cell *cell = voxen_ground_slot(&job, &height, key, step);
        const volatile voxen_ground_cell *seen = cell; /* Most points need no atomic at all. */
        const unsigned long long holder =
            seen->key == key ? key : atomicCAS(&cell->key, ~0ULL, key);
        if (holder != key && holder != ~0ULL)
            continue;
        if (rank < seen->lowest)
            atomicMin(&cell->lowest, rank);
        return;
    }
}

__global__ void __launch_bounds__(BLOCK)
    survey_points(int32_t *lowest, const __grid_constant__ voxen_frame_job job)
{
    await_earlier_kernels();
    voxen_frame_point point;
    const bool is_usable =
        thread_index() < job.points && voxen_read_point(&point, &job, thread_index());
#pragma unroll
    for (int axis = 0; axis < VOXEN_FRAME_AXES; axis++)
        if (job.from_lowest)
            lower(&lowest[axis], is_usable ? point.voxel[axis] : INT32_MAX);
    for (int i = 0; is_usable && i < job.feature_count; i++)
        if (job.features[i].ground)
            lower_ground(job, job.features[i], point);
}

__global__ void __launch_bounds__(BLOCK)
    write_points(const int32_t *lowest, const __grid_constant__ voxen_frame_job job)
{
    await_earlier_kernels();
    if (thread_index() < job.points)
        voxen_write_point(&job, lowest, thread_index());
}

__device__ double sum_members(const voxen_average_job &job, int32_t begin, int32_t end, int step,
                              int col)
{
    double sum = 0;
#pragma unroll 4
    for (int32_t at = begin; at < end; at += step)
        sum += job.values[job.members[at] * job.means.cols + col];
    return sum;
}

/* A thread takes one mean. Sensors put all their lost returns into one voxel, so a long list is
 * shared among the warp. */
__global__ void __launch_bounds__(BLOCK)
    average_points(const __grid_constant__ voxen_average_job job)
{
    await_earlier_kernels();
    const int64_t voxel = thread_index() / job.means.cols;
    const int col = (int)(thread_index() % job.means.cols);
    const bool exists = voxel < job.means.rows;
    const int32_t begin = exists ? job.starts[voxel] : 0;
    const int32_t count = exists ? min(job.starts[voxel + 1] - begin, job.most_points) : 0;
    double sum = count <= WARP ? sum_members(job, begin, begin + count, 1, col) : 0;
    for (uint32_t left = __ballot_sync(ALL_LANES, count > WARP); left;) {
        const int lane = pop_lowest(left);
        const auto its = [&](int value) { return __shfl_sync(ALL_LANES, value, lane); };
        const double total = warp_sum(
            sum_members(job, its(begin) + lane_index(), its(begin + count), WARP, its(col)));
        sum = lane == lane_index() ? total : sum;
    }
    if (exists)
        store_as(job.means.data, job.means.dtype, voxel * job.means.stride + col,
                 count > 1 ? sum / count : sum);
}

template <class T>
__global__ void __launch_bounds__(BLOCK) label_points(const __grid_constant__ voxen_label_job job)
{
    await_earlier_kernels();
    using W = Wide<T>;
    const int64_t point = thread_index();
    if (point >= job.points)
        return;
    const voxen_matrix &in = job.voxel_scores, &out = job.scores;
    const int32_t voxel = job.voxels[point];
    const int cols = voxel >= 0 && voxel < *job.voxel_count ? (int)in.cols : 0;
    const T *scores = static_cast<const T *>(in.data) + voxel * in.stride;
    int best = 0;
    W largest = -INFINITY;
    for (int col = 0; col < cols; col++)
        if (W(scores[col]) > largest)
            largest = W(scores[col]), best = col;
    float sum = 0;
    for (int col = 0; col < cols; col++)
        sum += expf(float(W(scores[col]) - largest));
    const bool is_labelled = sum > 0;
    job.classes[point] = is_labelled ? best : -1;
    job.confidences[point] = is_labelled ? 1 / sum : 0;
    for (int col = 0; col < out.cols; col++)
        store_as(out.data, out.dtype, point * out.stride + col,
                 is_labelled ? W(scores[col]) : W(0));
}

/* A warp takes one row. */
template <class T>
__global__ void __launch_bounds__(BLOCK) write_dense(const __grid_constant__ voxen_dense_job job)
{
    await_earlier_kernels();
    for (int64_t row = thread_index() / WARP; row < job.features.rows;
         row += thread_count() / WARP) {
        if (job.is_padded && job.coords[row * (1 + job.dims)] == VOXEN_PADDING_BATCH)
            return;
        const int64_t place = voxen_dense_place(&job, row);
        voxen_fault_kind fault = place < 0 ? VOXEN_FAULT_DENSE : VOXEN_NO_FAULT;
        const T *features = static_cast<const T *>(job.features.data) + row * job.features.stride;
        for (int col = lane_index(); place >= 0 && col < job.features.cols; col += WARP) {
            const auto value = Wide<T>(features[col]);
            fault = fabs(value) <= Wide<T>(job.largest) ? fault : VOXEN_FAULT_NOT_FINITE;
            store_as(job.dense.data, job.dense.dtype, place + col * job.channel_stride, value);
        }
        if (fault != VOXEN_NO_FAULT && job.fault->kind == VOXEN_NO_FAULT)
            *job.fault = {fault, 0};
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_read_frame(voxen_context *ctx, const voxen_frame_job *job)
{
    const char *action = "read a frame";
    const size_t bytes = VOXEN_FRAME_AXES * sizeof(int32_t);
    int32_t *lowest = scratch<int32_t>(ctx, VOXEN_FRAME_AXES, "a frame");
    if (!lowest)
        return VOXEN_ERR_MEMORY;
    if (job->from_lowest)
        VOXEN_TRY(voxen_cuda_runtime.fill(ctx, lowest, LARGE_BYTE, bytes, bytes, 1));
    if (job->from_lowest || job->has_heights)
        VOXEN_TRY(launch(ctx, action, survey_points, threads_for(job->points), lowest, *job));
    return launch(ctx, action, write_points, threads_for(job->points), lowest, *job);
}

voxen_status voxen_cuda_average_points(voxen_context *ctx, const voxen_average_job *job)
{
    return launch(ctx, "average points", average_points,
                  threads_for(job->means.rows * job->means.cols), *job);
}

voxen_status voxen_cuda_label_points(voxen_context *ctx, const voxen_label_job *job)
{
    return with_type(job->voxel_scores.dtype, [&](auto element) {
        return launch(ctx, "label points", label_points<decltype(element)>,
                      threads_for(job->points), *job);
    });
}

voxen_status voxen_cuda_write_dense(voxen_context *ctx, const voxen_dense_job *job)
{
    return with_type(job->features.dtype, [&](auto element) {
        return launch(ctx, "write a dense output", write_dense<decltype(element)>,
                      striding_over(ctx, job->features.rows * WARP), *job);
    });
}
