#include "net/runner/sensor.h"

#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { USUAL_POINT_STEP = 64, LARGEST_HEIGHT = 25 };

static double largest_feature(voxen_dtype dtype)
{
    /* Beyond this, the first layer's sums in f32 would overflow. */
    return dtype == VOXEN_F16 ? VOXEN_LARGEST_F16 : (double)FLT_MAX / VOXEN_MAX_ROWS;
}

static voxen_status read_feature(voxen_context *ctx, voxen_frame_job *job,
                                 const voxen_feature *feature, int32_t index)
{
    if ((unsigned)feature->source > VOXEN_FEATURE_Y ||
        (feature->source == VOXEN_FEATURE_FIELD && !feature->field))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "feature %d has no source", index);
    job->features[index] =
        (voxen_frame_channel){feature->source, .offset = feature->offset, .scale = feature->scale,
                              .cell_size = feature->cell_size};
    if (feature->source != VOXEN_FEATURE_HEIGHT)
        return VOXEN_OK;
    job->has_heights = true;
    if (job->voxel_size > 0 && feature->cell_size > 0 &&
        (LARGEST_HEIGHT + fabs(feature->offset)) * fabs(feature->scale) <= job->largest)
        return VOXEN_OK;
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                      "feature %d is a height, which needs a voxel_size, a positive cell_size, and "
                      "a scale that suits the activations' type",
                      index);
}

static voxen_status read_grid(voxen_context *ctx, voxen_frame_job *job,
                              const voxen_voxel_grid *grid, const int32_t *shape)
{
    uint32_t seen = 0;
    for (int i = 0; i < VOXEN_FRAME_AXES; i++) {
        const int32_t axis = job->order[i] = grid->axes[i];
        if ((uint32_t)axis >= VOXEN_FRAME_AXES || seen >> axis & 1)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "the grid's axes must be 0, 1 and 2");
        seen |= 1U << axis;
        const float low = job->grid.low[axis] = (float)grid->low[axis];
        const float size = job->grid.size[axis] = (float)grid->size[axis];
        const float extent = job->grid.extent[axis] =
            roundf(((float)grid->high[axis] - low) / size);
        const int32_t most = shape ? shape[i] : VOXEN_FARTHEST_VOXEL;
        if (!(size > 0 && extent >= 1 && (double)extent <= most))
            return voxen_fail(
                ctx, VOXEN_ERR_ARGUMENT,
                "the grid has %g voxels along %c, but the network takes 1 to %d there", extent,
                'x' + axis, most);
    }
    if (grid->max_points < 0 || grid->max_voxels < 0 || job->voxel_size != 0 || job->from_lowest)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "a grid goes without a voxel_size, from_lowest and negative limits");
    return VOXEN_OK;
}

voxen_status voxen_sensor_open(voxen_context *ctx, voxen_sensor *sensor, const voxen_net *net,
                               const voxen_runner_options *limits)
{
    voxen_preprocessing how;
    if (!limits->preprocessing)
        return VOXEN_OK;
    VOXEN_TRY(voxen_read_options(ctx, "preprocessing", &how, sizeof how, limits->preprocessing));
    const double unit = how.unit == 0 ? 1 : how.unit;
    const voxen_layer *input = &net->vertices[net->entries[0]]->layer;
    if (net->dims != VOXEN_FRAME_AXES || input->takes_field ||
        input->result.channels > VOXEN_MAX_FRAME_FEATURES)
        return voxen_fail(
            ctx, VOXEN_ERR_UNSUPPORTED,
            "preprocessing needs a network on 3-D voxels with at most %d input channels",
            VOXEN_MAX_FRAME_FEATURES);
    if (!((how.voxel_size > 0 || how.grid) && unit > 0 && isfinite(how.voxel_size * unit)) ||
        how.feature_count != input->result.channels || !how.features ||
        limits->max_point_step > UINT16_MAX)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "preprocessing needs a positive voxel_size and unit, %d features, and a "
                          "max_point_step of at most %d",
                          input->result.channels, UINT16_MAX);
    const voxen_voxel_grid grid = how.grid ? *how.grid : (voxen_voxel_grid){0};
    *sensor = (voxen_sensor){
        .largest = {.points = limits->max_points,
                    .point_step =
                        limits->max_point_step ? (int64_t)limits->max_point_step : USUAL_POINT_STEP,
                    .axes = {{.scale = 1 / unit}, {.scale = 1 / unit}, {.scale = 1 / unit}},
                    .feature_count = how.feature_count,
                    .voxel_size = how.voxel_size,
                    .order = {0, 1, 2},
                    .largest = largest_feature(limits->dtype),
                    .from_lowest = how.from_lowest},
        .features = how.features,
        .most_points = grid.max_points ? grid.max_points : INT32_MAX,
        .most_voxels = grid.max_voxels ? grid.max_voxels : INT32_MAX};
    if (how.grid)
        VOXEN_TRY(read_grid(ctx, &sensor->largest, &grid, input->shape));
    for (int32_t i = 0; i < how.feature_count; i++)
        VOXEN_TRY(read_feature(ctx, &sensor->largest, &how.features[i], i));
    return VOXEN_OK;
}

static size_t ground_bytes(const voxen_frame_job *job)
{
    return 2 * (size_t)job->points * sizeof(voxen_ground_cell);
}

size_t voxen_sensor_bytes(const voxen_sensor *sensor, const voxen_net *net)
{
    /* The features, the site with its hashing and sorting, the class and the confidence, and the
     * scores twice. The probes have fewer points than a frame, if a grid limits the voxels. */
    enum { POINT_VALUES = 20 };
    const voxen_frame_job *job = &sensor->largest;
    const size_t classes = (size_t)net->vertices[net->outputs[0]]->layer.result.channels;
    const size_t values = (size_t)job->feature_count + POINT_VALUES + 2 * classes;
    size_t bytes = (size_t)job->points * ((size_t)job->point_step + values * sizeof(double));
    for (int32_t i = 0; i < job->feature_count; i++)
        bytes += job->features[i].source == VOXEN_FEATURE_HEIGHT ? ground_bytes(job) : 0;
    return bytes;
}

static voxen_status find_field(voxen_context *ctx, voxen_frame_channel *channel,
                               const voxen_frame *frame, const char *name)
{
    static const size_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 8, 8, 8};
    for (int32_t i = 0; frame->fields && i < frame->field_count; i++) {
        const voxen_frame_field *field = &frame->fields[i];
        if (!field->name || strcmp(field->name, name) != 0)
            continue;
        if ((unsigned)field->type > VOXEN_FIELD_U64 || field->offset > frame->point_step ||
            sizes[field->type] > frame->point_step - field->offset)
            return voxen_fail(
                ctx, VOXEN_ERR_ARGUMENT,
                "the field \"%.100s\" has an unknown type, or ends beyond the point's %zu bytes",
                name, frame->point_step);
        channel->type = field->type;
        channel->at = (int64_t)field->offset;
        return VOXEN_OK;
    }
    return voxen_fail(ctx, VOXEN_ERR_NOT_FOUND, "the frame has no field \"%.100s\"", name);
}

static voxen_status find_channels(voxen_context *ctx, voxen_frame_job *job,
                                  const voxen_feature *features, const voxen_frame *frame)
{
    static const char *const names[VOXEN_FRAME_AXES] = {"x", "y", "z"};
    for (int axis = 0; axis < VOXEN_FRAME_AXES; axis++)
        VOXEN_TRY(find_field(ctx, &job->axes[axis], frame, names[axis]));
    for (int32_t i = 0; i < job->feature_count; i++)
        if (features[i].source == VOXEN_FEATURE_FIELD)
            VOXEN_TRY(find_field(ctx, &job->features[i], frame, features[i].field));
    return VOXEN_OK;
}

static voxen_status clear_ground(voxen_context *ctx, voxen_frame_job *job)
{
    const size_t bytes = ground_bytes(job);
    for (int32_t i = 0; i < job->feature_count; i++) {
        voxen_frame_channel *height = &job->features[i];
        if (height->source != VOXEN_FEATURE_HEIGHT)
            continue;
        height->ground = voxen_scratch(ctx, bytes, "the ground of a frame");
        if (!height->ground)
            return VOXEN_ERR_MEMORY;
        VOXEN_TRY(ctx->primitives->runtime->fill(ctx, height->ground, 0xff, bytes, bytes, 1));
    }
    return VOXEN_OK;
}

static voxen_status bring_points(voxen_context *ctx, voxen_frame_job *job, const voxen_frame *frame)
{
    VOXEN_CHECK_NOT_NULL(ctx, frame->data);
    job->data = frame->data;
    const bool is_on_host = frame->device.type == VOXEN_DEVICE_CPU;
    if (frame->device.type == ctx->device.type &&
        (is_on_host || frame->device.index == ctx->device.index))
        return is_on_host || ctx->primitives->runtime->is_reachable(ctx, frame->data)
                   ? VOXEN_OK
                   : voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                                "the frame's data is not in the memory of the GPU that it names");
    if (!is_on_host)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the frame is on another device than the context");
    const size_t bytes = (size_t)frame->points * frame->point_step;
    void *copy = voxen_scratch(ctx, bytes, "a frame");
    job->data = copy;
    return copy ? voxen_copy_bytes(ctx, VOXEN_COPY_TO_DEVICE, copy, frame->data, bytes)
                : VOXEN_ERR_MEMORY;
}

voxen_status voxen_sensor_read(voxen_context *ctx, const voxen_sensor *sensor, voxen_matrix *sites,
                               voxen_matrix *values, const voxen_frame *frame, const int32_t *count)
{
    voxen_frame_job job = sensor->largest;
    if (frame->point_step > (size_t)job.point_step)
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "a point has %zu bytes, but max_point_step is %" PRId64,
                          frame->point_step, job.point_step);
    job.points = frame->points;
    job.point_step = (int64_t)frame->point_step;
    job.count = count;
    VOXEN_TRY(find_channels(ctx, &job, sensor->features, frame));
    VOXEN_TRY(
        voxen_scratch_matrix(ctx, sites, job.points, 1 + VOXEN_FRAME_AXES, VOXEN_I32, "a frame"));
    VOXEN_TRY(
        voxen_scratch_matrix(ctx, values, job.points, job.feature_count, VOXEN_F32, "a frame"));
    if (job.points == 0)
        return VOXEN_OK;
    job.sites = sites->data;
    job.values = values->data;
    VOXEN_TRY(clear_ground(ctx, &job));
    VOXEN_TRY(bring_points(ctx, &job, frame));
    return ctx->primitives->read_frame(ctx, &job);
}

static voxen_status deliver(voxen_context *ctx, const char *name, const voxen_matrix *to,
                            const voxen_matrix *from)
{
    if (!to)
        return VOXEN_OK;
    if (to->rows != from->rows || to->cols != from->cols ||
        voxen_is_float(to->dtype) != voxen_is_float(from->dtype))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s must be [%" PRId64 ", %" PRId64 "] of %s",
                          name, from->rows, from->cols,
                          voxen_is_float(from->dtype) ? "a floating-point type" : "i32");
    return voxen_matrix_copy(ctx, to, from);
}

voxen_status voxen_sensor_write(voxen_context *ctx, voxen_sensor_results results,
                                voxen_label_job job)
{
    const voxen_matrix *given = &job.voxel_scores;
    if (!voxen_is_float(given->dtype))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "the first output holds integers, not scores");
    voxen_matrix classes, confidences;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &classes, job.points, 1, VOXEN_I32, "labels"));
    VOXEN_TRY(voxen_scratch_matrix(ctx, &confidences, job.points, 1, VOXEN_F32, "labels"));
    VOXEN_TRY(voxen_scratch_matrix(ctx, &job.scores, job.points, results.scores ? given->cols : 0,
                                   given->dtype, "labels"));
    job.classes = classes.data;
    job.confidences = confidences.data;
    if (job.points > 0)
        VOXEN_TRY(ctx->primitives->label_points(ctx, &job));
    VOXEN_TRY(deliver(ctx, "classes", results.classes, &classes));
    VOXEN_TRY(deliver(ctx, "confidences", results.confidences, &confidences));
    return deliver(ctx, "scores", results.scores, &job.scores);
}
