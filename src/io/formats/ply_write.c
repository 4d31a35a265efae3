/* Binary PLY from a cloud of any origin. */
#include "ply.h"

#include <inttypes.h>
#include <math.h>

/* Many viewers read only floats, so doubles are written only where floats would lose digits. */
static bool floats_suffice(const double *values, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if ((double)(float)values[i] != values[i] && !isnan(values[i]))
            return false;
    return true;
}

static voxen_status write_header(FILE *stream, const voxen_cloud *cloud, voxen_field_type axis_type,
                                 voxen_error *error)
{
    if (voxen_cloud_field_count(cloud) > PLY_MAX_PROPERTIES - IO_AXES)
        return io_fail(error, VOXEN_ERR_RANGE, "more than %d properties", PLY_MAX_PROPERTIES);
    fprintf(stream, "ply\nformat binary_little_endian 1.0\nelement vertex %" PRId64 "\n",
            voxen_cloud_points(cloud));
    for (int axis = 0; axis < IO_AXES; axis++)
        fprintf(stream, "property %s %c\n", voxen_ply_type_name(axis_type), 'x' + axis);
    for (int32_t i = 0; i < voxen_cloud_field_count(cloud); i++) {
        const voxen_field *field = voxen_cloud_field(cloud, i);
        voxen_ply_print_property(stream, field->name, ply_type_for(field->type));
        fputc('\n', stream);
    }
    fputs("end_header\n", stream);
    return VOXEN_OK;
}

voxen_status voxen_io_write_ply(FILE *stream, const void *content, voxen_error *error)
{
    const voxen_cloud *cloud = content;
    int64_t points = voxen_cloud_points(cloud);
    const double *positions = voxen_cloud_positions(cloud);
    bool narrow = floats_suffice(positions, points * IO_AXES);
    IO_TRY(write_header(stream, cloud, narrow ? VOXEN_FIELD_F32 : VOXEN_FIELD_F64, error));

    for (int64_t point = 0; point < points; point++) {
        const double *position = positions + point * IO_AXES;
        if (narrow) {
            float floats[IO_AXES] = {(float)position[0], (float)position[1], (float)position[2]};
            fwrite_unlocked(floats, sizeof floats, 1, stream);
        } else {
            fwrite_unlocked(position, sizeof *position, IO_AXES, stream);
        }
        for (int32_t i = 0; i < voxen_cloud_field_count(cloud); i++) {
            const voxen_field *field = voxen_cloud_field(cloud, i);
            size_t size = voxen_io_field_size(field->type);
            const void *value = (const char *)field->values + (size_t)point * size;
            if (ply_type_for(field->type) == field->type)
                fwrite_unlocked(value, size, 1, stream);
            else
                fwrite_unlocked(&(double){voxen_field_get(field, point)}, size, 1, stream);
        }
    }
    return VOXEN_OK;
}
