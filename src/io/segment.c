/* Labelling a cloud with a network. */
#include "formats.h"
#include "model.h"
#include "voxen/quantize.h"

#include <math.h>

/* Everything that one call makes. */
typedef struct segmentation {
    voxen_context *ctx;
    voxen_error *error;
    io_arena host;
    voxen_matrix coordinates, points, means;
    voxen_manager *manager;
    voxen_point_map *point_map;
    voxen_tensor input;
    voxen_run *run;
} segmentation;

#define TRY(job, call) IO_TRY_ENGINE((job)->error, (job)->ctx, call)

static voxen_status on_host(segmentation *job, voxen_matrix *matrix, int64_t rows, int64_t cols,
                            voxen_dtype dtype)
{
    void *data = voxen_io_arena_array(&job->host, (size_t)(rows * cols), voxen_dtype_size(dtype));
    *matrix = voxen_host_matrix(data, rows, cols, dtype);
    return data ? VOXEN_OK : io_no_memory(job->error);
}

static voxen_status on_device(segmentation *job, voxen_matrix *to, const voxen_matrix *from,
                              voxen_dtype dtype)
{
    TRY(job, voxen_matrix_allocate(job->ctx, to, from->rows, from->cols, dtype));
    TRY(job, voxen_matrix_copy(job->ctx, to, from));
    return VOXEN_OK;
}

static voxen_status make_input(segmentation *job, const voxen_cloud *cloud,
                               const voxen_model_info *info, voxen_dtype dtype)
{
    voxen_context *ctx = job->ctx;
    voxen_matrix coordinates, features;
    IO_TRY(on_host(job, &coordinates, voxen_cloud_points(cloud), 1 + IO_AXES, VOXEN_I32));
    IO_TRY(on_host(job, &features, voxen_cloud_points(cloud), info->feature_count, VOXEN_F32));
    IO_TRY(voxen_cloud_preprocess(cloud, &coordinates, &features, info, 0, job->error));
    IO_TRY(on_device(job, &job->coordinates, &coordinates, VOXEN_I32));
    IO_TRY(on_device(job, &job->points, &features, VOXEN_F32));

    int64_t voxels;
    TRY(job, voxen_manager_create(ctx, &job->manager, IO_AXES));
    TRY(job, voxen_map_insert(ctx, job->manager, &job->input.map, &job->point_map,
                              &job->coordinates, NULL));
    TRY(job, voxen_map_rows(ctx, job->input.map, &voxels));
    TRY(job, voxen_matrix_allocate(ctx, &job->means, voxels, features.cols, VOXEN_F32));
    TRY(job, voxen_quantize(ctx, job->point_map, &job->means, &job->points, VOXEN_REDUCE_MEAN));
    return on_device(job, &job->input.features, &job->means, dtype);
}

/* Returns -1 if a score is not finite. */
static int32_t best_class(const float *scores, int64_t count)
{
    int32_t best = 0;
    for (int32_t i = 0; i < count; i++) {
        if (!isfinite(scores[i]))
            return -1;
        best = scores[i] > scores[best] ? i : best;
    }
    return best;
}

static voxen_status read_classes(segmentation *job, int32_t *classes)
{
    const voxen_tensor *output = voxen_run_output(job->run, 0);
    if (output->map != job->input.map)
        return io_fail(job->error, VOXEN_ERR_ARGUMENT,
                       "the network's output is not on the voxels of its input");
    voxen_matrix scores, inverse;
    IO_TRY(on_host(job, &scores, output->features.rows, output->features.cols, VOXEN_F32));
    TRY(job, voxen_matrix_copy(job->ctx, &scores, &output->features));
    TRY(job, voxen_point_map_indices(job->ctx, job->point_map, NULL, &inverse));

    /* `classes` first holds each point's voxel. */
    voxen_matrix voxels = voxen_host_matrix(classes, inverse.rows, 1, VOXEN_I32);
    TRY(job, voxen_matrix_copy(job->ctx, &voxels, &inverse));
    for (int64_t point = 0; point < voxels.rows; point++) {
        classes[point] =
            best_class((float *)scores.data + classes[point] * scores.cols, scores.cols);
        if (classes[point] < 0)
            return io_fail(job->error, VOXEN_ERR_RANGE,
                           "the network's scores are not finite: its weights or the cloud's "
                           "values are too large");
    }
    return VOXEN_OK;
}

static voxen_status segment(segmentation *job, const voxen_cloud *cloud, int32_t *classes,
                            voxen_net *net, const voxen_model_info *info, voxen_dtype dtype)
{
    const voxen_parameter *first = voxen_net_parameter(net, 0);
    if (first && first->value.dtype == VOXEN_F64 && dtype == VOXEN_F32)
        dtype = VOXEN_F64;
    IO_TRY(make_input(job, cloud, info, dtype));
    TRY(job, voxen_net_forward(job->ctx, net, &job->run, &job->input, 1, VOXEN_RUN_INFERENCE));
    return read_classes(job, classes);
}

voxen_status voxen_cloud_segment(voxen_context *ctx, const voxen_cloud *cloud, int32_t *classes,
                                 voxen_net *net, const voxen_model_info *info,
                                 const voxen_segment_options *options, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, ctx);
    IO_CHECK_NOT_NULL(error, cloud);
    IO_CHECK_NOT_NULL(error, net);
    if (voxen_cloud_points(cloud) > 0)
        IO_CHECK_NOT_NULL(error, classes);
    voxen_model_info model;
    voxen_segment_options settings;
    IO_TRY(voxen_io_check_info(&model, info, net, error));
    IO_TRY(voxen_io_read_options(&settings, sizeof settings, options, error));

    segmentation job = {.ctx = ctx, .error = error};
    voxen_status status = segment(&job, cloud, classes, net, &model, settings.dtype);
    voxen_run_destroy(job.run);
    voxen_matrix_free(ctx, &job.input.features);
    voxen_matrix_free(ctx, &job.means);
    voxen_matrix_free(ctx, &job.points);
    voxen_matrix_free(ctx, &job.coordinates);
    voxen_point_map_release(job.point_map);
    voxen_map_release(job.input.map);
    voxen_manager_release(job.manager);
    voxen_io_arena_free(&job.host);
    return status;
}
