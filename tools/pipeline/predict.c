#include "predict.h"

#include <stdlib.h>
#include <string.h>

#include "step.h"

#define TRUTH_FIELD "true_label"

static const char *const color_fields[] = {"red", "green", "blue"};

static voxen_dtype model_dtype(const voxen_context *ctx, voxen_model *model)
{
    const voxen_parameter *first = voxen_net_parameter(voxen_model_get_net(model), 0);
    return first && first->value.dtype == VOXEN_F64 ? VOXEN_F64 : activation_dtype(ctx);
}

cli_status predict_open_model(voxen_context *ctx, voxen_model **model, const char *path)
{
    voxen_error error;
    if (voxen_model_read(ctx, model, path, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    const voxen_model_info *info = voxen_model_get_info(*model);
    if (!info->feature_count || !info->class_count)
        return cli_fail("%s: the model has no %s, so it cannot label a cloud", path,
                        info->feature_count ? "classes" : "preprocessing");
    return cli_check(ctx,
                     voxen_net_freeze(ctx, voxen_model_get_net(*model), model_dtype(ctx, *model)));
}

cli_status predict_classes(voxen_context *ctx, voxen_model *model, int32_t **classes,
                           const voxen_cloud *cloud, const char *path)
{
    *classes = cli_array(voxen_cloud_points(cloud), sizeof **classes);
    if (!*classes)
        return cli_no_memory();
    voxen_segment_options options = {sizeof options, model_dtype(ctx, model)};
    voxen_error error;
    if (voxen_cloud_segment(ctx, cloud, *classes, voxen_model_get_net(model),
                            voxen_model_get_info(model), &options, &error) == VOXEN_OK)
        return CLI_OK;
    free(*classes);
    *classes = NULL;
    return cli_fail("%s: %s", path, error.message);
}

static bool copy_fields(voxen_cloud *to, const voxen_cloud *from, voxen_error *error)
{
    const voxen_field *labels = voxen_cloud_find_field(from, LABEL_FIELD);
    for (int32_t i = 0; i < voxen_cloud_field_count(from); i++) {
        const voxen_field *source = voxen_cloud_field(from, i), *field;
        if (source == labels && voxen_cloud_find_field(from, TRUTH_FIELD))
            continue; /* An earlier prediction. */
        const char *name = source == labels ? TRUTH_FIELD : source->name;
        if (voxen_cloud_add_field(to, &field, name, source->type, error) != VOXEN_OK)
            return false;
        for (int64_t point = 0; point < voxen_cloud_points(from); point++)
            voxen_field_set(field, point, voxen_field_get(source, point));
    }
    return true;
}

static bool add_labels(voxen_cloud *cloud, const int32_t *classes, const voxen_model_info *info,
                       voxen_error *error)
{
    const voxen_field *field;
    if (voxen_cloud_add_field(cloud, &field, LABEL_FIELD, VOXEN_FIELD_I32, error) != VOXEN_OK)
        return false;
    for (int64_t point = 0; point < voxen_cloud_points(cloud); point++)
        voxen_field_set(field, point, info->classes[classes[point]].codes[0]);
    return true;
}

static bool add_colors(voxen_cloud *cloud, const int32_t *classes, const voxen_model_info *info,
                       voxen_error *error)
{
    for (int i = 0; i < COUNT_OF(color_fields); i++)
        if (voxen_cloud_find_field(cloud, color_fields[i]))
            return true;
    for (int i = 0; i < COUNT_OF(color_fields); i++) {
        const voxen_field *field;
        if (voxen_cloud_add_field(cloud, &field, color_fields[i], VOXEN_FIELD_U8, error) !=
            VOXEN_OK)
            return false;
        int shift = 8 * (COUNT_OF(color_fields) - 1 - i);
        for (int64_t point = 0; point < voxen_cloud_points(cloud); point++)
            voxen_field_set(field, point, (uint8_t)(info->classes[classes[point]].color >> shift));
    }
    return true;
}

cli_status predict_write(const char *path, const voxen_cloud *cloud, const int32_t *classes,
                         const voxen_model_info *info)
{
    int64_t points = voxen_cloud_points(cloud);
    voxen_cloud *labelled;
    voxen_error error;
    if (voxen_cloud_create(&labelled, points, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    memcpy(voxen_cloud_positions(labelled), voxen_cloud_positions(cloud),
           (size_t)points * AXES * sizeof(double));
    bool written = copy_fields(labelled, cloud, &error) &&
                   add_labels(labelled, classes, info, &error) &&
                   add_colors(labelled, classes, info, &error) &&
                   voxen_cloud_write(labelled, path, &error) == VOXEN_OK;
    voxen_cloud_destroy(labelled);
    return written ? CLI_OK : cli_fail("%s", error.message);
}
