/* Which points a model looks at. */
#include "../model/model.h"
#include "preprocess.h"

#include <math.h>

/* The classes of LAS, and the bit of the flags that PDAL and CloudCompare export as one field. */
enum { LOW_NOISE = 7, HIGH_NOISE = 18, WITHHELD_FLAG = 4 };

/* A model that has learnt a code as a class gives it another meaning, or is to find the noise. */
static double unless_learnt(int32_t code, const io_preprocessor *source, const voxen_field *classes)
{
    const voxen_model_info *model = &source->model;
    const voxen_field *labels = classes;
    if (model->label_field)
        voxen_cloud_find_field(source->cloud, &labels, model->label_field, NULL);
    for (int32_t i = 0; labels == classes && i < model->class_count; i++)
        for (int32_t j = 0; j < model->classes[i].code_count; j++)
            if (model->classes[i].codes[j] == code)
                return NAN;
    return code;
}

static bool ignores(const voxen_model_info *model, int32_t code)
{
    for (int32_t i = 0; i < model->ignored_count; i++)
        if (model->ignored_codes[i] == code)
            return true;
    return false;
}

/* A model that ignores both kinds of noise has the codes of LAS, whatever its labels are called. */
static const voxen_field *find_las_classes(const io_preprocessor *source)
{
    const voxen_model_info *model = &source->model;
    const voxen_field *classes = voxen_io_field_spelled(source->cloud, "classification");
    if (!classes && ignores(model, LOW_NOISE) && ignores(model, HIGH_NOISE))
        voxen_cloud_find_field(source->cloud, &classes, model->label_field, NULL);
    return classes;
}

static bool has_position(const double position[IO_AXES])
{
    return isfinite(position[0]) && isfinite(position[1]) && isfinite(position[2]) &&
           !io_is_usual_no_data(position[2]);
}

voxen_status voxen_io_screen(const io_preprocessor *source, uint8_t *verdicts, voxen_error *error)
{
    const voxen_cloud *cloud = source->cloud;
    const voxen_field *withheld = voxen_io_field_spelled(cloud, "withheld");
    const voxen_field *flags = voxen_io_field_spelled(cloud, "class_flags");
    const voxen_field *classes = find_las_classes(source);
    flags = flags ? flags : voxen_io_field_spelled(cloud, "classification_flags");
    const double low = unless_learnt(LOW_NOISE, source, classes);
    const double high = unless_learnt(HIGH_NOISE, source, classes);
    for (int64_t point = 0; point < cloud->points; point++) {
        const double code = voxen_field_get(classes, point);
        const bool is_withheld =
            voxen_field_get(withheld, point) > 0 ||
            (flags && fmod(voxen_field_get(flags, point), 2 * WITHHELD_FLAG) >= WITHHELD_FLAG);
        verdicts[point] = is_withheld                   ? VOXEN_POINT_WITHHELD
                          : code == low || code == high ? VOXEN_POINT_NOISE
                          : has_position(cloud->positions + point * IO_AXES)
                              ? VOXEN_POINT_USED
                              : VOXEN_POINT_NO_POSITION;
    }
    return source->model.voxel_size == 0 || voxen_io_mark_outliers(source, verdicts)
               ? VOXEN_OK
               : io_no_memory(error);
}

voxen_status voxen_cloud_screen(const voxen_cloud *cloud, uint8_t *verdicts,
                                const voxen_model_info *info, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, cloud);
    if (cloud->points > 0)
        IO_CHECK_NOT_NULL(error, verdicts);
    io_preprocessor source = {.cloud = cloud};
    IO_TRY(voxen_io_check_info(&source.model, info, NULL, error));
    if (source.model.feature_count)
        IO_TRY(voxen_cloud_unit_factors(cloud, source.factors, &source.model, error));
    return voxen_io_screen(&source, verdicts, error);
}
