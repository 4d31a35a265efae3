#include "labels.h"

#include <math.h>

bool labels_read_cloud(voxen_cloud **cloud, const char *path, const reading *how,
                       voxen_error *error)
{
    const voxen_cloud_options options = {sizeof options, .label_file = true,
                                         .columns = how->columns};
    return voxen_cloud_read(cloud, path, &options, error) == VOXEN_OK;
}

voxen_status labels_find(const voxen_cloud *cloud, const voxen_field **field, const reading *how,
                         const voxen_model_info *model, voxen_error *error)
{
    const char *name = how->label_field ? how->label_field : model ? model->label_field : NULL;
    voxen_status status = voxen_cloud_find_field(cloud, field, name, error);
    if (status == VOXEN_ERR_ARGUMENT)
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

double labels_blank_code(const voxen_model_info *model, voxen_field_type type)
{
    const bool is_unsigned = type == VOXEN_FIELD_U8 || type == VOXEN_FIELD_U16 ||
                             type == VOXEN_FIELD_U32 || type == VOXEN_FIELD_U64;
    if (labels_class_of(0, model) < 0)
        return 0;
    if (!is_unsigned && labels_class_of(-1, model) < 0)
        return -1;
    double code = UINT8_MAX;
    while (labels_class_of(code, model) >= 0)
        code--;
    return code;
}
