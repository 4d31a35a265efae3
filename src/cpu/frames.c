/* A sensor's points, on the way into a network and out of it. */
#include "cpu/cpu.h"

typedef struct frame_task {
    const voxen_frame_job *job;
    voxen_frame_summary summary;
} frame_task;

static void write_chunk(const void *argument, voxen_span points, int64_t chunk)
{
    (void)chunk;
    const frame_task *task = argument;
    for (int64_t point = points.begin; point < points.end; point++)
        voxen_write_point(task->job, &task->summary, point);
}

voxen_status voxen_cpu_read_frame(voxen_context *ctx, const voxen_frame_job *job)
{
    frame_task task = {job, {INT32_MAX, {INT32_MAX, INT32_MAX, INT32_MAX}}};
    voxen_frame_summary *least = &task.summary;
    for (int32_t i = 0; i < job->points && (job->from_lowest || least->first == INT32_MAX); i++) {
        voxen_frame_point point;
        if (!voxen_read_point(&point, job, i))
            continue;
        least->first = i < least->first ? i : least->first;
        for (int axis = 0; axis < VOXEN_FRAME_AXES; axis++)
            if (point.voxel[axis] < least->lowest[axis])
                least->lowest[axis] = point.voxel[axis];
    }
    voxen_cpu_run_chunks(ctx, write_chunk, &task, job->points, job->point_step);
    return VOXEN_OK;
}

static void label_chunk(const void *argument, voxen_span points, int64_t chunk)
{
    (void)chunk;
    const voxen_label_job *job = argument;
    const voxen_matrix *in = &job->voxel_scores, *out = &job->scores;
    for (int64_t point = points.begin; point < points.end; point++) {
        const int32_t voxel = job->voxels[point];
        int32_t best = 0;
        for (int32_t col = 1; col < in->cols; col++)
            best = voxen_value_at(in, voxel, col) > voxen_value_at(in, voxel, best) ? col : best;
        const double highest = voxen_value_at(in, voxel, best);
        float sum = 0;
        for (int32_t col = 0; col < in->cols; col++)
            sum += expf((float)(voxen_value_at(in, voxel, col) - highest));
        const bool is_labelled = voxen_value_at(&job->is_usable, point, 0) != 0 && !isnan(sum);
        job->classes[point] = is_labelled ? best : -1;
        job->confidences[point] = is_labelled ? 1 / sum : 0;
        for (int32_t col = 0; col < out->cols; col++)
            voxen_set_value(out, point, col, is_labelled ? voxen_value_at(in, voxel, col) : 0);
    }
}

voxen_status voxen_cpu_label_points(voxen_context *ctx, const voxen_label_job *job)
{
    voxen_cpu_run_chunks(ctx, label_chunk, job, job->points, job->voxel_scores.cols);
    return VOXEN_OK;
}
