/* From a cloud to the coordinates and features that a model expects. */
#include "preprocess.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "../model/model.h"

typedef struct io_channel {
    const voxen_field *field;
    io_cells ground;
} io_channel;

bool voxen_io_measures_heights(const voxen_model_info *model)
{
    for (int32_t i = 0; i < model->feature_count; i++)
        if (model->features[i].source == VOXEN_FEATURE_HEIGHT)
            return true;
    return false;
}

static void find_lowest_voxel(io_preprocessor *self)
{
    for (int axis = 0; axis < IO_AXES; axis++) {
        double lowest = INFINITY;
        for (int64_t point = 0; point < self->cloud->points; point++)
            if (self->verdicts[point] == VOXEN_POINT_USED)
                lowest = fmin(lowest, io_voxel_of(self, point, axis));
        self->first_voxel[axis] = isfinite(lowest) ? lowest : 0;
    }
}

voxen_status voxen_io_preprocessor_open(io_preprocessor *self, const voxen_cloud *cloud,
                                        const voxen_model_info *info, const voxen_net *net,
                                        voxen_error *error)
{
    self->cloud = cloud;
    IO_TRY(voxen_io_check_info(&self->model, info, net, error));
    if (!self->model.feature_count)
        return io_fail(error, VOXEN_ERR_ARGUMENT, "the model describes no preprocessing");
    if (self->model.grid)
        return io_fail(error, VOXEN_ERR_UNSUPPORTED,
                       "the model has a detector's grid of voxels, which only a runner applies");
    IO_TRY(voxen_cloud_unit_factors(cloud, self->factors, &self->model, error));
    if (net || self->model.from_lowest || voxen_io_measures_heights(&self->model)) {
        self->verdicts = voxen_io_array(cloud->points, sizeof *self->verdicts);
        IO_TRY(self->verdicts ? voxen_io_screen(self, self->verdicts, error) : io_no_memory(error));
    }
    if (self->model.from_lowest)
        find_lowest_voxel(self);
    self->channels = voxen_io_array(self->model.feature_count, sizeof *self->channels);
    if (!self->channels)
        return io_no_memory(error);
    for (int32_t i = 0; i < self->model.feature_count; i++) {
        const voxen_feature *feature = &self->model.features[i];
        io_channel *channel = &self->channels[i];
        if (feature->source == VOXEN_FEATURE_FIELD)
            IO_TRY(voxen_cloud_find_field(cloud, &channel->field, feature->field, error));
        if (feature->source == VOXEN_FEATURE_HEIGHT &&
            !voxen_io_find_ground(&channel->ground, self, feature->cell_size))
            return io_no_memory(error);
    }
    return VOXEN_OK;
}

void voxen_io_preprocessor_close(io_preprocessor *self)
{
    for (int32_t i = 0; self->channels && i < self->model.feature_count; i++)
        free(self->channels[i].ground.slots);
    free(self->verdicts);
    free(self->channels);
}

static double source_value(const io_preprocessor *self, int32_t index, int64_t point)
{
    const voxen_feature *feature = &self->model.features[index];
    const io_channel *channel = &self->channels[index];
    switch (feature->source) {
    case VOXEN_FEATURE_FIELD: {
        const double value = voxen_field_get(channel->field, point);
        return isfinite(value) && !voxen_field_has_data(channel->field, point) ? feature->offset
                                                                               : value;
    }
    case VOXEN_FEATURE_X:
        return io_position(self, point, 0);
    case VOXEN_FEATURE_Y:
        return io_position(self, point, 1);
    case VOXEN_FEATURE_Z:
        return io_position(self, point, 2);
    case VOXEN_FEATURE_RANGE: {
        const double x = io_position(self, point, 0), y = io_position(self, point, 1);
        return sqrt(x * x + y * y);
    }
    case VOXEN_FEATURE_HEIGHT:
        return log1p(voxen_io_height(&channel->ground, self, feature->cell_size, point) /
                     self->model.voxel_size);
    case VOXEN_FEATURE_ONE:
        break;
    }
    return 1;
}

bool voxen_io_point_features(const io_preprocessor *self, float *features, int64_t point)
{
    const double *position = self->cloud->positions + point * IO_AXES;
    if (!isfinite(position[0]) || !isfinite(position[1]) || !isfinite(position[2]))
        return false;
    for (int32_t i = 0; i < self->model.feature_count; i++) {
        const voxen_feature *feature = &self->model.features[i];
        features[i] = (float)((source_value(self, i, point) - feature->offset) * feature->scale);
        if (!isfinite(features[i]))
            return false;
    }
    return true;
}

voxen_status voxen_io_point_coordinates(const io_preprocessor *self, int32_t coordinates[IO_AXES],
                                        int64_t point, const double origin[IO_AXES],
                                        voxen_error *error)
{
    for (int axis = 0; axis < IO_AXES; axis++) {
        const double voxel = io_voxel_of(self, point, axis) - origin[axis];
        if (!(voxel >= INT32_MIN && voxel <= INT32_MAX))
            return io_fail(error, VOXEN_ERR_RANGE,
                           "point %" PRId64 " has %c = %g, which is out of the voxel grid's range",
                           point, 'x' + axis, self->cloud->positions[point * IO_AXES + axis]);
        coordinates[axis] = (int32_t)voxel;
    }
    return VOXEN_OK;
}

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

static voxen_status preprocess(const io_preprocessor *self, const voxen_matrix *coordinates,
                               const voxen_matrix *features, int32_t batch, voxen_error *error)
{
    static const double origin[IO_AXES];
    const int64_t points = self->cloud->points;
    if (coordinates)
        IO_TRY(check_output("coordinates", coordinates, points, 1 + IO_AXES, VOXEN_I32, error));
    IO_TRY(check_output("features", features, points, self->model.feature_count, VOXEN_F32, error));
    for (int64_t point = 0; point < points; point++) {
        float *values = (float *)features->data + point * features->stride;
        const bool is_finite = voxen_io_point_features(self, values, point);
        for (int64_t i = 0; !is_finite && i < features->cols; i++)
            values[i] = NAN;
        if (!coordinates)
            continue;
        if (!is_finite)
            return io_fail(error, VOXEN_ERR_RANGE,
                           "the position or a feature of point %" PRId64 " is not finite", point);
        int32_t *row = (int32_t *)coordinates->data + point * coordinates->stride;
        row[0] = batch;
        IO_TRY(voxen_io_point_coordinates(self, row + 1, point, origin, error));
    }
    return VOXEN_OK;
}

voxen_status voxen_cloud_preprocess(const voxen_cloud *cloud, const voxen_matrix *coordinates,
                                    const voxen_matrix *features, const voxen_model_info *info,
                                    int32_t batch, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, cloud);
    io_preprocessor self = {0};
    voxen_status status = voxen_io_preprocessor_open(&self, cloud, info, NULL, error);
    if (status == VOXEN_OK)
        status = preprocess(&self, coordinates, features, batch, error);
    voxen_io_preprocessor_close(&self);
    return status;
}
