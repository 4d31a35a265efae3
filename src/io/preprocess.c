/* From a cloud to the coordinates and features that a model expects. */
#include "formats.h"
#include "model.h"

#include <inttypes.h>
#include <math.h>

static voxen_status check_output(const char *name, const voxen_matrix *matrix, int64_t rows,
                                 int64_t cols, voxen_dtype dtype, voxen_error *error)
{
    if (!matrix || matrix->rows != rows || matrix->cols != cols || matrix->stride < cols ||
        matrix->dtype != dtype || matrix->device.type != VOXEN_DEVICE_CPU ||
        (rows && !matrix->data))
        return io_fail(error, VOXEN_ERR_ARGUMENT,
                       "%s must be an %s host matrix of %" PRId64 " by %" PRId64, name,
                       voxen_dtype_name(dtype), rows, cols);
    return VOXEN_OK;
}

static voxen_status write_coordinates(const voxen_matrix *coordinates, const double *positions,
                                      double voxel_size, int32_t batch, voxen_error *error)
{
    for (int64_t point = 0; point < coordinates->rows; point++) {
        int32_t *row = (int32_t *)coordinates->data + point * coordinates->stride;
        row[0] = batch;
        for (int axis = 0; axis < IO_AXES; axis++) {
            double position = positions[point * IO_AXES + axis];
            double scaled = position / voxel_size;
            if (!(scaled >= INT32_MIN && scaled < INT32_MAX + 1.0))
                return io_fail(error, VOXEN_ERR_RANGE, "point %" PRId64 " has %c = %g, which is %s",
                               point, 'x' + axis, position,
                               isfinite(position) ? "out of the voxel grid's range" : "not finite");
            int32_t truncated = (int32_t)scaled;
            row[1 + axis] = truncated - (truncated > scaled);
        }
    }
    return VOXEN_OK;
}

static double source_value(voxen_feature_source source, const voxen_field *field,
                           const double *positions, int64_t point)
{
    const double *position = positions + point * IO_AXES;
    switch (source) {
    case VOXEN_FEATURE_FIELD:
        return voxen_field_get(field, point);
    case VOXEN_FEATURE_Z:
        return position[2];
    case VOXEN_FEATURE_RANGE:
        return sqrt(position[0] * position[0] + position[1] * position[1]);
    case VOXEN_FEATURE_ONE:
        break;
    }
    return 1;
}

static voxen_status write_channel(const voxen_matrix *features, int32_t channel,
                                  const voxen_feature *feature, const voxen_cloud *cloud,
                                  voxen_error *error)
{
    const voxen_field *field = NULL;
    if (feature->source == VOXEN_FEATURE_FIELD)
        IO_TRY(voxen_io_require_field(cloud, &field, feature->field, error));
    const double *positions = voxen_cloud_positions(cloud);
    for (int64_t point = 0; point < features->rows; point++) {
        double source = source_value(feature->source, field, positions, point);
        float value = (float)((source - feature->offset) * feature->scale);
        if (!isfinite(value))
            return io_fail(error, VOXEN_ERR_RANGE,
                           "point %" PRId64 " has %s = %g, which gives no finite feature", point,
                           field ? field->name : "a coordinate", source);
        ((float *)features->data)[point * features->stride + channel] = value;
    }
    return VOXEN_OK;
}

voxen_status voxen_cloud_preprocess(const voxen_cloud *cloud, const voxen_matrix *coordinates,
                                    const voxen_matrix *features, const voxen_model_info *info,
                                    int32_t batch, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, cloud);
    voxen_model_info model;
    IO_TRY(voxen_io_check_info(&model, info, NULL, error));
    if (!model.feature_count)
        return io_fail(error, VOXEN_ERR_ARGUMENT, "the model describes no preprocessing");
    int64_t points = voxen_cloud_points(cloud);
    IO_TRY(check_output("coordinates", coordinates, points, 1 + IO_AXES, VOXEN_I32, error));
    IO_TRY(check_output("features", features, points, model.feature_count, VOXEN_F32, error));

    IO_TRY(write_coordinates(coordinates, voxen_cloud_positions(cloud), model.voxel_size, batch,
                             error));
    for (int32_t channel = 0; channel < model.feature_count; channel++)
        IO_TRY(write_channel(features, channel, &model.features[channel], cloud, error));
    return VOXEN_OK;
}
