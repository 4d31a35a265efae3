#include "labels.h"

#include <math.h>

voxen_status labels_find(const voxen_cloud *cloud, const voxen_field **field, const reading *how,
                         const voxen_model_info *model, voxen_error *error)
{
    const char *name = how->label_field ? how->label_field : model ? model->label_field : NULL;
    voxen_status status = voxen_cloud_find_field(cloud, field, name, error);
    if (status == VOXEN_ERR_ARGUMENT || status == VOXEN_ERR_FORMAT)
        cli_set_error(error, "%s; choose with --label-field", error->message);
    else if (status != VOXEN_OK)
        cli_set_error(error,
                      "has no labels: %s. Use --label-field or --columns; a KITTI scan needs "
                      "../labels/NAME.label or NAME.label",
                      error->message);
    return status;
}

int32_t labels_class_of(double code, const voxen_model_info *model)
{
    for (int32_t i = 0; i < model->class_count; i++)
        for (int32_t j = 0; j < model->classes[i].code_count; j++)
            if (code == model->classes[i].codes[j])
                return i;
    for (int32_t i = 0; i < model->ignored_count; i++)
        if (code == model->ignored_codes[i])
            return IGNORED_CLASS;
    return isnan(code) || code < 0 ? IGNORED_CLASS : UNKNOWN_CLASS;
}
