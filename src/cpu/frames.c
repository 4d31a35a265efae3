/* A sensor's points, on the way into a network and out of it. */
#include "cpu/cpu.h"

typedef struct frame_task {
    const voxen_frame_job *job;
    int32_t lowest[VOXEN_FRAME_AXES];
} frame_task;

static void write_chunk(const void *argument, voxen_span points, int64_t chunk)
{
    (void)chunk;
    const frame_task *task = argument;
    for (int64_t point = points.begin; point < points.end; point++)
        voxen_write_point(task->job, task->lowest, point);
}

static void survey_point(frame_task *task, const voxen_frame_point *point)
{
    const voxen_frame_job *job = task->job;
    for (int axis = 0; axis < VOXEN_FRAME_AXES; axis++)
        if (point->voxel[axis] < task->lowest[axis])
            task->lowest[axis] = point->voxel[axis];
    const unsigned long long rank = voxen_rank_of(point->position[2]);
    for (int32_t i = 0; i < job->feature_count; i++) {
        const voxen_frame_channel *height = &job->features[i];
        if (!height->ground)
            continue;
        const unsigned long long key = voxen_ground_key(height, point, 0, 0);
        voxen_ground_cell *cell = voxen_find_ground(job, height, key);
        *cell = (voxen_ground_cell){key, rank < cell->lowest ? rank : cell->lowest};
    }
}

voxen_status voxen_cpu_read_frame(voxen_context *ctx, const voxen_frame_job *job)
{
    frame_task task = {job, {INT32_MAX, INT32_MAX, INT32_MAX}};
    for (int64_t i = 0; i < job->points && (job->from_lowest || job->has_heights); i++) {
        voxen_frame_point point;
        if (voxen_read_point(&point, job, i))
            survey_point(&task, &point);
    }
    voxen_cpu_run_chunks(ctx, write_chunk, &task, job->points, job->point_step);
    return VOXEN_OK;
}

static void average_chunk(const void *argument, voxen_span voxels, int64_t chunk)
{
    (void)chunk;
    const voxen_average_job *job = argument;
    const int64_t cols = job->means.cols;
    for (int64_t voxel = voxels.begin; voxel < voxels.end; voxel++) {
        const int32_t *members = job->members + job->starts[voxel];
        const int32_t all = job->starts[voxel + 1] - job->starts[voxel];
        const int32_t count = all < job->most_points ? all : job->most_points;
        for (int64_t col = 0; col < cols; col++) {
            double sum = 0;
            for (int32_t i = 0; i < count; i++)
                sum += job->values[members[i] * cols + col];
            voxen_set_value(&job->means, voxel, col, count > 0 ? sum / count : 0);
        }
    }
}

voxen_status voxen_cpu_average_points(voxen_context *ctx, const voxen_average_job *job)
{
    voxen_cpu_run_chunks(ctx, average_chunk, job, job->means.rows, job->means.cols);
    return VOXEN_OK;
}

/* Returns the class, or -1. */
static int32_t classify(float *confidence, const voxen_matrix *scores, int32_t voxel)
{
    int32_t best = 0;
    for (int32_t col = 1; col < scores->cols; col++)
        if (voxen_value_at(scores, voxel, col) > voxen_value_at(scores, voxel, best))
            best = col;
    const double highest = voxen_value_at(scores, voxel, best);
    float sum = 0;
    for (int32_t col = 0; col < scores->cols; col++)
        sum += expf((float)(voxen_value_at(scores, voxel, col) - highest));
    *confidence = 1 / sum;
    return isnan(sum) ? -1 : best;
}

static void label_chunk(const void *argument, voxen_span points, int64_t chunk)
{
    (void)chunk;
    const voxen_label_job *job = argument;
    const voxen_matrix *in = &job->voxel_scores, *out = &job->scores;
    for (int64_t point = points.begin; point < points.end; point++) {
        const int32_t voxel = job->voxels[point];
        float confidence = 0;
        const int32_t class =
            voxel >= 0 && voxel < *job->voxel_count ? classify(&confidence, in, voxel) : -1;
        job->classes[point] = class;
        job->confidences[point] = class >= 0 ? confidence : 0;
        for (int32_t col = 0; col < out->cols; col++)
            voxen_set_value(out, point, col, class >= 0 ? voxen_value_at(in, voxel, col) : 0);
    }
}

voxen_status voxen_cpu_label_points(voxen_context *ctx, const voxen_label_job *job)
{
    voxen_cpu_run_chunks(ctx, label_chunk, job, job->points, job->voxel_scores.cols);
    return VOXEN_OK;
}

static void dense_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    (void)chunk;
    const voxen_dense_job *job = argument;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const int64_t place = voxen_dense_place(job, row);
        if (place < 0)
            __atomic_store_n(&job->fault->kind, VOXEN_FAULT_DENSE, __ATOMIC_RELAXED);
        for (int64_t col = 0; place >= 0 && col < job->features.cols; col++) {
            const double value = voxen_value_at(&job->features, row, col);
            if (!(fabs(value) <= job->largest))
                __atomic_store_n(&job->fault->kind, VOXEN_FAULT_NOT_FINITE, __ATOMIC_RELAXED);
            voxen_store(job->dense.data, job->dense.dtype, place + col * job->channel_stride,
                        value);
        }
    }
}

voxen_status voxen_cpu_write_dense(voxen_context *ctx, const voxen_dense_job *job)
{
    voxen_cpu_run_chunks(ctx, dense_chunk, job, job->features.rows, job->features.cols);
    return VOXEN_OK;
}
