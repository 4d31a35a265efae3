#include "predict.h"

#include <math.h>
#include <stdlib.h>

#include "progress.h"
#include "step.h"

enum { MIB_SHIFT = 20, BLANK_COLOR = 0x454B58, SCALE_SAMPLES = 1000, STRANGE_FEATURE = 10 };

static const char *const color_fields[] = {"red", "green", "blue"};

static voxen_dtype dtype_of(const predictor *self)
{
    const voxen_parameter *first = voxen_net_parameter(self->net, 0);
    return first && first->value.dtype == VOXEN_F64 ? VOXEN_F64 : activation_dtype(self->ctx);
}

cli_status predict_open_model(predictor *self, voxen_model **model, const char *path)
{
    voxen_error error;
    if (voxen_model_read(self->ctx, model, path, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    self->net = voxen_model_get_net(*model);
    self->info = voxen_model_get_info(*model);
    if (!self->info->feature_count || !self->info->class_count)
        return cli_fail("%s: the model has no %s, so it cannot label a cloud", path,
                        self->info->feature_count ? "classes" : "preprocessing");
    return cli_check(self->ctx, voxen_net_freeze(self->ctx, self->net, dtype_of(self)));
}

static void show_progress(void *bar, int64_t points)
{
    progress_update(bar, points, "");
}

/* Colours have 8 bits in some files and 16 in others, and every scanner has its own intensity. */
void predict_check_scales(const predictor *self, const voxen_cloud *cloud, const char *path)
{
    const int64_t points = voxen_cloud_points(cloud);
    for (int32_t i = 0; i < self->info->feature_count; i++) {
        const voxen_feature *feature = &self->info->features[i];
        const voxen_field *field;
        if (feature->source != VOXEN_FEATURE_FIELD ||
            voxen_cloud_find_field(cloud, &field, feature->field, NULL) != VOXEN_OK)
            continue;
        int64_t samples = 0, strange = 0;
        for (int64_t point = 0; point < points; point += points / SCALE_SAMPLES + 1, samples++)
            strange += fabs((voxen_field_get(field, point) - feature->offset) * feature->scale) >
                       STRANGE_FEATURE;
        if (2 * strange > samples)
            fprintf(
                stderr,
                "Warning: %s: '%s' is on another scale than in training, where it was about %.3g\n",
                path, field->name, feature->offset);
    }
}

cli_status predict_classes(const predictor *self, prediction *result, const voxen_cloud *cloud,
                           bool with_confidence, const char *path)
{
    const int64_t points = voxen_cloud_points(cloud);
    result->classes = cli_array(points, sizeof *result->classes);
    result->confidence = with_confidence ? cli_array(points, sizeof *result->confidence) : NULL;
    if (!result->classes || (with_confidence && !result->confidence))
        return cli_no_memory();
    progress bar = progress_start("Labelling", 0, points);
    const voxen_segment_options options = {
        sizeof options,
        dtype_of(self),
        .memory_bytes = (size_t)self->memory_mib << MIB_SHIFT,
        .overlap = (int32_t)self->overlap,
        .confidence = result->confidence,
        .progress = self->shows_progress ? show_progress : NULL,
        .user = &bar,
    };
    voxen_error error;
    if (voxen_cloud_segment(self->ctx, cloud, result->classes, self->net, self->info, &options,
                            &error) != VOXEN_OK)
        return cli_fail("%s: %s", path, error.message);
    return CLI_OK;
}

void prediction_free(prediction *result)
{
    free(result->classes);
    free(result->confidence);
    *result = (prediction){0};
}

static bool set_labels(voxen_cloud *cloud, const int32_t *classes, const voxen_model_info *info,
                       const reading *how, voxen_error *error)
{
    const char *name = how->label_field ? how->label_field : info->label_field;
    const voxen_field *field;
    voxen_status status = labels_find(cloud, &field, how, info, error);
    if (status == VOXEN_ERR_NOT_FOUND)
        status =
            voxen_cloud_add_field(cloud, &field, name ? name : LABEL_FIELD, VOXEN_FIELD_I32, error);
    if (status != VOXEN_OK)
        return false;
    const double blank = labels_blank_code(info, field->type);
    for (int64_t point = 0; point < voxen_cloud_points(cloud); point++) {
        const double code = classes[point] < 0 ? blank : info->classes[classes[point]].codes[0];
        if (!voxen_field_set(field, point, code))
            return cli_note_error(
                error, "'%s' cannot hold the code %g; name a new field with --label-field",
                field->name, code);
    }
    return true;
}

static bool set_confidence(voxen_cloud *cloud, const float *confidence, voxen_error *error)
{
    const voxen_field *field;
    if (voxen_cloud_find_field(cloud, &field, CONFIDENCE_FIELD, error) != VOXEN_OK &&
        voxen_cloud_add_field(cloud, &field, CONFIDENCE_FIELD, VOXEN_FIELD_F32, error) != VOXEN_OK)
        return false;
    for (int64_t point = 0; point < voxen_cloud_points(cloud); point++)
        if (!voxen_field_set(field, point, confidence[point]))
            return cli_note_error(error, "'%s' holds only whole numbers", field->name);
    return true;
}

static bool add_colors(voxen_cloud *cloud, const int32_t *classes, const voxen_model_info *info,
                       voxen_error *error)
{
    const voxen_field *field;
    for (int i = 0; i < COUNT_OF(color_fields); i++)
        if (voxen_cloud_find_field(cloud, &field, color_fields[i], error) != VOXEN_ERR_NOT_FOUND)
            return true;
    for (int i = 0; i < COUNT_OF(color_fields); i++) {
        if (voxen_cloud_add_field(cloud, &field, color_fields[i], VOXEN_FIELD_U8, error) !=
            VOXEN_OK)
            return false;
        int shift = 8 * (COUNT_OF(color_fields) - 1 - i);
        for (int64_t point = 0; point < voxen_cloud_points(cloud); point++) {
            uint32_t color = classes[point] < 0 ? BLANK_COLOR : info->classes[classes[point]].color;
            voxen_field_set(field, point, (uint8_t)(color >> shift));
        }
    }
    return true;
}

cli_status predict_write(const char *path, voxen_cloud *cloud, const prediction *result,
                         const voxen_model_info *info, const reading *how)
{
    static const reading labels_only = {LABEL_FIELD, NULL};
    const bool is_ply = cli_ends_with(path, ".ply");
    voxen_error error;
    if (!set_labels(cloud, result->classes, info,
                    !is_ply && voxen_cloud_can_write(path, NULL) ? &labels_only : how, &error) ||
        (result->confidence && !set_confidence(cloud, result->confidence, &error)) ||
        (is_ply && !add_colors(cloud, result->classes, info, &error)))
        return cli_fail("%s: %s", path, error.message);
    return voxen_cloud_write(cloud, path, &error) == VOXEN_OK ? CLI_OK
                                                              : cli_fail("%s", error.message);
}
