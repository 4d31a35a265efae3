#include "net/runner/sensor.h"

#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { USUAL_POINT_STEP = 64, LARGEST_F16 = 65504 };

static voxen_status check_feature(voxen_context *ctx, const voxen_feature *feature, int32_t index)
{
    if (feature->source == VOXEN_FEATURE_HEIGHT)
        return voxen_fail(
            ctx, VOXEN_ERR_UNSUPPORTED,
            "feature %d is a height above the ground, which a runner cannot make; use "
            "voxen_cloud_preprocess() and voxen_runner_run()",
            index);
    if ((unsigned)feature->source > VOXEN_FEATURE_Y ||
        (feature->source == VOXEN_FEATURE_FIELD && !feature->field))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "feature %d has no source", index);
    return VOXEN_OK;
}

voxen_status voxen_sensor_open(voxen_context *ctx, voxen_sensor *sensor, const voxen_net *net,
                               const voxen_preprocessing *given)
{
    voxen_preprocessing *own = &sensor->preprocessing;
    if (!given)
        return VOXEN_OK;
    VOXEN_TRY(voxen_read_options(ctx, "preprocessing", own, sizeof *own, given));
    own->unit = own->unit == 0 ? 1 : own->unit;
    sensor->max_point_step = sensor->max_point_step ? sensor->max_point_step : USUAL_POINT_STEP;
    const voxen_layer *input = &net->vertices[net->entries[0]]->layer;
    if (net->dims != VOXEN_FRAME_AXES || input->takes_field ||
        input->result.channels > VOXEN_MAX_FRAME_FEATURES)
        return voxen_fail(
            ctx, VOXEN_ERR_UNSUPPORTED,
            "preprocessing needs a network on 3-D voxels with at most %d input channels",
            VOXEN_MAX_FRAME_FEATURES);
    if (!(own->voxel_size > 0 && own->unit > 0 && isfinite(own->voxel_size * own->unit)) ||
        own->feature_count != input->result.channels || !own->features ||
        sensor->max_point_step > UINT16_MAX)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "preprocessing needs a positive voxel_size and unit, %d features, and a "
                          "max_point_step of at most %d",
                          input->result.channels, UINT16_MAX);
    for (int32_t i = 0; i < own->feature_count; i++)
        VOXEN_TRY(check_feature(ctx, &own->features[i], i));
    return VOXEN_OK;
}

size_t voxen_sensor_bytes(const voxen_sensor *sensor, const voxen_net *net, int64_t points)
{
    /* The terms and their sums, the site, the class and the confidence, and the scores twice. */
    const size_t features = (size_t)sensor->preprocessing.feature_count;
    const size_t classes = (size_t)net->vertices[net->outputs[0]]->layer.result.channels;
    const size_t values = 4 * features + VOXEN_FRAME_AXES + 2 * classes;
    return features ? (size_t)points * (sensor->max_point_step + values * sizeof(double)) : 0;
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
                                  const voxen_preprocessing *how, const voxen_frame *frame)
{
    static const char *const names[VOXEN_FRAME_AXES] = {"x", "y", "z"};
    for (int axis = 0; axis < VOXEN_FRAME_AXES; axis++) {
        job->axes[axis].scale = 1 / how->unit;
        VOXEN_TRY(find_field(ctx, &job->axes[axis], frame, names[axis]));
    }
    for (int32_t i = 0; i < how->feature_count; i++) {
        const voxen_feature *feature = &how->features[i];
        job->features[i] = (voxen_frame_channel){feature->source, .offset = feature->offset,
                                                 .scale = feature->scale};
        if (feature->source == VOXEN_FEATURE_FIELD)
            VOXEN_TRY(find_field(ctx, &job->features[i], frame, feature->field));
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
        return VOXEN_OK;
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
                               voxen_matrix *terms, const voxen_frame *frame)
{
    const voxen_preprocessing *how = &sensor->preprocessing;
    if (!how->feature_count)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "the runner was created without preprocessing");
    if (frame->point_step > sensor->max_point_step)
        return voxen_fail(ctx, VOXEN_ERR_RANGE, "a point has %zu bytes, but max_point_step is %zu",
                          frame->point_step, sensor->max_point_step);
    /* A voxel's sum must not overflow, nor its mean when it is rounded. */
    voxen_frame_job job = {.points = frame->points,
                           .point_step = (int64_t)frame->point_step,
                           .feature_count = how->feature_count,
                           .voxel_size = how->voxel_size,
                           .largest = sensor->dtype == VOXEN_F16 ? LARGEST_F16
                                                                 : (double)FLT_MAX / VOXEN_MAX_ROWS,
                           .from_lowest = how->from_lowest};
    VOXEN_TRY(find_channels(ctx, &job, how, frame));
    VOXEN_TRY(
        voxen_scratch_matrix(ctx, sites, job.points, 1 + VOXEN_FRAME_AXES, VOXEN_I32, "a frame"));
    VOXEN_TRY(voxen_scratch_matrix(ctx, terms, job.points, 2 * (int64_t)job.feature_count,
                                   voxen_wide_dtype(sensor->dtype), "a frame"));
    if (job.points == 0)
        return VOXEN_OK;
    job.sites = sites->data;
    job.terms = *terms;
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
