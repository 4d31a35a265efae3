#include "predict.h"

#include <stdlib.h>

#include "progress.h"
#include "training/step.h"

enum { MIB_SHIFT = 20 };

static voxen_dtype dtype_of(const predictor *self)
{
    const voxen_parameter *first = voxen_net_parameter(self->net, 0);
    return first && first->value.dtype == VOXEN_F64 ? VOXEN_F64 : activation_dtype(self->ctx);
}

cli_status predict_read_model(voxen_context *ctx, voxen_model **model, const char *path)
{
    voxen_error error;
    if (voxen_model_read(ctx, model, path, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    const voxen_model_info *info = voxen_model_get_info(*model);
    if (info->grid)
        return cli_fail(
            "%s: the model has a detector's grid of voxels, which only a runner applies", path);
    if (!info->feature_count || !info->class_count)
        return cli_fail("%s: the model has no %s, so it cannot label a cloud", path,
                        info->feature_count ? "classes" : "preprocessing");
    return CLI_OK;
}

cli_status predict_open_model(predictor *self, voxen_model **model, const char *path)
{
    CLI_TRY(predict_read_model(self->ctx, model, path));
    self->net = voxen_model_get_net(*model);
    self->info = voxen_model_get_info(*model);
    return cli_check(self->ctx, voxen_net_freeze(self->ctx, self->net, dtype_of(self)));
}

static void show_progress(void *bar, int64_t points)
{
    progress_update(bar, points, "");
}

cli_status predict_classes(const predictor *self, prediction *result, const voxen_cloud *cloud,
                           const char *path)
{
    const int64_t points = voxen_cloud_points(cloud);
    result->classes = cli_array(points, sizeof *result->classes);
    if (result->with_confidence)
        result->confidence = cli_array(points, sizeof(float));
    if (result->with_probabilities)
        result->probabilities = cli_array(points * self->info->class_count, sizeof(float));
    if (!result->classes || (result->with_confidence && !result->confidence) ||
        (result->with_probabilities && !result->probabilities))
        return cli_no_memory();
    progress bar = progress_start("Labelling", 0, points);
    const voxen_segment_options options = {
        sizeof options,
        dtype_of(self),
        .memory_bytes = (size_t)self->memory_mib << MIB_SHIFT,
        .overlap = self->overlap ? (int32_t)self->overlap : DEFAULT_OVERLAP,
        .confidence = result->confidence,
        .progress = self->shows_progress ? show_progress : NULL,
        .user = &bar,
        .probabilities = result->probabilities,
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
    free(result->probabilities);
    *result = (prediction){0};
}
