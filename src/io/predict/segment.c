/* Labelling a cloud with a network, tile by tile. */
#include "../model/model.h"
#include "tiles.h"
#include "voxen/quantize.h"

#include <math.h>
#include <string.h>

enum { DEFAULT_OVERLAP = 64 };
static const size_t cpu_budget = (size_t)1 << 30, gpu_budget = (size_t)4 << 30;

typedef struct segmentation {
    voxen_context *ctx;
    voxen_net *net;
    voxen_segment_options options;
    io_preprocessor source;
    io_demands demands;
    int32_t *classes;
    int64_t done;
    voxen_error *error;
} segmentation;

/* Everything that one tile makes. */
typedef struct tile_run {
    voxen_context *ctx;
    voxen_error *error;
    io_arena host;
    voxen_matrix coordinates, points, means;
    voxen_manager *manager;
    voxen_point_map *point_map;
    voxen_point_field field;
    voxen_tensor input;
    voxen_run *run;
} tile_run;

#define TRY(job, call) IO_TRY_ENGINE((job)->error, (job)->ctx, call)

static voxen_status on_host(tile_run *job, voxen_matrix *matrix, int64_t rows, int64_t cols,
                            voxen_dtype dtype)
{
    void *data = voxen_io_arena_array(&job->host, (size_t)(rows * cols), voxen_dtype_size(dtype));
    *matrix = voxen_host_matrix(data, rows, cols, dtype);
    return data ? VOXEN_OK : io_no_memory(job->error);
}

static voxen_status on_device(tile_run *job, voxen_matrix *to, const voxen_matrix *from,
                              voxen_dtype dtype)
{
    TRY(job, voxen_matrix_allocate(job->ctx, to, from->rows, from->cols, dtype));
    TRY(job, voxen_matrix_copy(job->ctx, to, from));
    return VOXEN_OK;
}

static double origin_of(const segmentation *all, const io_tile *tile, int axis)
{
    const double alignment = all->demands.alignment;
    double voxel = io_voxel_of(&all->source, tile->points[tile->count / 2], axis);
    for (int64_t i = 0; all->source.model.from_lowest && i < tile->count; i++)
        voxel = fmin(voxel, io_voxel_of(&all->source, tile->points[i], axis));
    return alignment * floor(voxel / alignment);
}

static voxen_status upload(tile_run *job, const segmentation *all, const io_tile *tile)
{
    const io_preprocessor *source = &all->source;
    const voxen_dtype dtype = all->demands.takes_field ? VOXEN_F64 : VOXEN_I32;
    double origin[IO_AXES];
    for (int axis = 0; axis < IO_AXES; axis++)
        origin[axis] = origin_of(all, tile, axis);
    voxen_matrix coordinates, features;
    IO_TRY(on_host(job, &coordinates, tile->count, 1 + IO_AXES, dtype));
    IO_TRY(on_host(job, &features, tile->count, source->model.feature_count, VOXEN_F32));
    for (int64_t i = 0; i < tile->count; i++) {
        voxen_io_point_features(source, (float *)features.data + i * features.cols,
                                tile->points[i]);
        const int64_t first = i * coordinates.cols + 1;
        if (all->demands.takes_field) {
            for (int axis = 0; axis < IO_AXES; axis++)
                ((double *)coordinates.data)[first + axis] =
                    io_in_voxels(source, tile->points[i], axis) - source->first_voxel[axis] -
                    origin[axis];
        } else {
            IO_TRY(voxen_io_point_coordinates(source, (int32_t *)coordinates.data + first,
                                              tile->points[i], origin, job->error));
        }
    }
    IO_TRY(on_device(job, &job->coordinates, &coordinates, dtype));
    return on_device(job, &job->points, &features, VOXEN_F32);
}

static voxen_status quantize(tile_run *job, voxen_dtype dtype)
{
    voxen_context *ctx = job->ctx;
    int64_t voxels;
    TRY(job, voxen_map_insert(ctx, job->manager, &job->input.map, &job->point_map,
                              &job->coordinates, NULL));
    TRY(job, voxen_map_rows(ctx, job->input.map, &voxels));
    TRY(job, voxen_matrix_allocate(ctx, &job->means, voxels, job->points.cols, VOXEN_F32));
    TRY(job, voxen_quantize(ctx, job->point_map, &job->means, &job->points, VOXEN_REDUCE_MEAN));
    return on_device(job, &job->input.features, &job->means, dtype);
}

static voxen_status make_field(tile_run *job, voxen_dtype dtype)
{
    job->field = (voxen_point_field){job->manager, job->coordinates};
    job->input.field = &job->field;
    return on_device(job, &job->input.features, &job->points, dtype);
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

static void store_probabilities(const voxen_segment_options *options, int64_t point, int32_t best,
                                const float *scores, int64_t count)
{
    float total = 0;
    for (int64_t i = 0; i < count; i++)
        total += expf(scores[i] - scores[best]);
    if (options->confidence)
        options->confidence[point] = 1 / total;
    for (int64_t i = 0; options->probabilities && i < count; i++)
        options->probabilities[point * count + i] = expf(scores[i] - scores[best]) / total;
}

static voxen_status read_classes(tile_run *job, segmentation *all, const io_tile *tile)
{
    const voxen_tensor *output = voxen_run_output(job->run, 0);
    if (output->map != job->input.map)
        return io_fail(job->error, VOXEN_ERR_ARGUMENT,
                       "the network's output is not on the %s of its input",
                       job->input.field ? "points" : "voxels");
    voxen_matrix scores, inverse, voxels;
    IO_TRY(on_host(job, &scores, output->features.rows, output->features.cols, VOXEN_F32));
    IO_TRY(on_host(job, &voxels, tile->count, 1, VOXEN_I32));
    TRY(job, voxen_matrix_copy(job->ctx, &scores, &output->features));
    if (output->map) {
        TRY(job, voxen_point_map_indices(job->ctx, job->point_map, NULL, &inverse));
        TRY(job, voxen_matrix_copy(job->ctx, &voxels, &inverse));
    }

    for (int64_t i = 0; i < tile->count; i++) {
        const int32_t point = tile->points[i];
        if (!voxen_io_tile_owns(tile, &all->source, point))
            continue;
        const int64_t row = output->map ? ((int32_t *)voxels.data)[i] : i;
        const float *own = (float *)scores.data + row * scores.cols;
        const int32_t class = all->classes[point] = best_class(own, scores.cols);
        if (class < 0)
            return io_fail(job->error, VOXEN_ERR_RANGE,
                           "the network's scores are not finite: its weights or the cloud's "
                           "values are too large");
        if (all->options.confidence || all->options.probabilities)
            store_probabilities(&all->options, point, class, own, scores.cols);
        all->done++;
    }
    return VOXEN_OK;
}

static voxen_status run_tile(tile_run *job, segmentation *all, const io_tile *tile)
{
    IO_TRY(upload(job, all, tile));
    TRY(job, voxen_manager_create(job->ctx, &job->manager, IO_AXES));
    IO_TRY((all->demands.takes_field ? make_field : quantize)(job, all->options.dtype));
    TRY(job, voxen_net_forward(job->ctx, all->net, &job->run, &job->input, 1, VOXEN_RUN_INFERENCE));
    return read_classes(job, all, tile);
}

static voxen_status label_tile(void *user, const io_tile *tile)
{
    segmentation *all = user;
    tile_run job = {.ctx = all->ctx, .error = all->error};
    voxen_status status = run_tile(&job, all, tile);
    voxen_run_destroy(job.run);
    voxen_matrix_free(job.ctx, &job.input.features);
    voxen_matrix_free(job.ctx, &job.means);
    voxen_matrix_free(job.ctx, &job.points);
    voxen_matrix_free(job.ctx, &job.coordinates);
    voxen_point_map_release(job.point_map);
    voxen_map_release(job.input.map);
    voxen_manager_release(job.manager);
    voxen_io_arena_free(&job.host);
    if (status == VOXEN_OK && all->options.progress)
        all->options.progress(all->options.user, all->done);
    return status;
}

static voxen_status segment(segmentation *all)
{
    voxen_segment_options *options = &all->options;
    if (options->overlap < 0)
        return io_fail(all->error, VOXEN_ERR_ARGUMENT, "the overlap is %d", options->overlap);
    const voxen_parameter *first = voxen_net_parameter(all->net, 0);
    if (first && first->value.dtype == VOXEN_F64 && options->dtype == VOXEN_F32)
        options->dtype = VOXEN_F64;
    if (!options->memory_bytes)
        options->memory_bytes =
            voxen_context_backend(all->ctx) == VOXEN_BACKEND_CUDA ? gpu_budget : cpu_budget;
    io_tiling tiling = {&all->source,
                        .budget = (double)options->memory_bytes,
                        .overlap = options->overlap ? options->overlap : DEFAULT_OVERLAP,
                        .visit = label_tile,
                        .user = all,
                        .error = all->error};
    IO_TRY(voxen_io_find_demands(&tiling.demands, all->net, options->dtype, all->error));
    all->demands = tiling.demands;

    const int64_t points = all->source.cloud->points;
    for (int64_t point = 0; point < points; point++) {
        all->classes[point] = -1;
        if (options->confidence)
            options->confidence[point] = 0;
    }
    const size_t classes = (size_t)voxen_net_channels(all->net, voxen_net_output(all->net, 0));
    if (options->probabilities)
        memset(options->probabilities, 0, (size_t)points * classes * sizeof(float));
    IO_TRY(voxen_io_visit_tiles(&tiling));
    if (options->progress && all->done < points)
        options->progress(options->user, points);
    return VOXEN_OK;
}

voxen_status voxen_cloud_segment(voxen_context *ctx, const voxen_cloud *cloud, int32_t *classes,
                                 voxen_net *net, const voxen_model_info *info,
                                 const voxen_segment_options *options, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, ctx);
    IO_CHECK_NOT_NULL(error, cloud);
    IO_CHECK_NOT_NULL(error, net);
    if (cloud->points > 0)
        IO_CHECK_NOT_NULL(error, classes);
    segmentation all = {ctx, net, .classes = classes, .error = error};
    IO_TRY(voxen_io_read_options(&all.options, sizeof all.options, options, error));
    voxen_status status = voxen_io_preprocessor_open(&all.source, cloud, info, net, error);
    if (status == VOXEN_OK)
        status = segment(&all);
    voxen_io_preprocessor_close(&all.source);
    return status;
}
