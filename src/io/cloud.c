/* Clouds in memory. */
#include "cloud.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    size_t size;
    double min, max; /* Of the integer types. */
} field_types[] = {
    [VOXEN_FIELD_I8] = {1, INT8_MIN, INT8_MAX},
    [VOXEN_FIELD_U8] = {1, 0, UINT8_MAX},
    [VOXEN_FIELD_I16] = {2, INT16_MIN, INT16_MAX},
    [VOXEN_FIELD_U16] = {2, 0, UINT16_MAX},
    [VOXEN_FIELD_I32] = {4, INT32_MIN, INT32_MAX},
    [VOXEN_FIELD_U32] = {4, 0, UINT32_MAX},
    [VOXEN_FIELD_F32] = {.size = 4},
    [VOXEN_FIELD_F64] = {.size = 8},
    [VOXEN_FIELD_I64] = {8, -0x1p63, 0x1p63 - 1024}, /* The last doubles that fit. */
    [VOXEN_FIELD_U64] = {8, 0, 0x1p64 - 2048},
};

size_t voxen_io_field_size(voxen_field_type type)
{
    return (unsigned)type < (unsigned)COUNT_OF(field_types) ? field_types[type].size : 0;
}

voxen_status voxen_io_set_points(voxen_cloud *cloud, int64_t points, voxen_error *error)
{
    if (points < 0 || points > INT64_MAX / (int64_t)(IO_AXES * sizeof(double)))
        return io_fail(error, VOXEN_ERR_ARGUMENT, "a cloud cannot have %" PRId64 " points", points);
    free(cloud->positions);
    cloud->positions = voxen_io_array(points, IO_AXES * sizeof(double));
    cloud->points = points;
    return cloud->positions ? VOXEN_OK : io_no_memory(error);
}

voxen_status voxen_cloud_create(voxen_cloud **cloud, int64_t points, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, cloud);
    *cloud = calloc(1, sizeof **cloud);
    voxen_status status = *cloud ? voxen_io_set_points(*cloud, points, error) : io_no_memory(error);
    if (status != VOXEN_OK) {
        free(*cloud);
        *cloud = NULL;
    }
    return status;
}

static void destroy_field(voxen_field *field)
{
    free((char *)field->name);
    free(field->values);
    free(field);
}

void voxen_cloud_destroy(voxen_cloud *cloud)
{
    if (!cloud)
        return;
    for (int32_t i = 0; i < cloud->field_count; i++)
        destroy_field(cloud->fields[i]);
    for (int32_t i = 0; i < cloud->source.column_count; i++)
        free((char *)cloud->source.columns[i]);
    free((void *)cloud->source.columns);
    for (io_spoilt_column *column; (column = cloud->spoilt); free(column))
        cloud->spoilt = column->next;
    free(cloud->given_columns);
    free(cloud->file.data);
    free(cloud->fields);
    free(cloud->positions);
    free(cloud);
}

int64_t voxen_cloud_points(const voxen_cloud *cloud)
{
    return cloud ? cloud->points : 0;
}

double *voxen_cloud_positions(const voxen_cloud *cloud)
{
    return cloud ? cloud->positions : NULL;
}

int32_t voxen_cloud_field_count(const voxen_cloud *cloud)
{
    return cloud ? cloud->field_count : 0;
}

const voxen_field *voxen_cloud_field(const voxen_cloud *cloud, int32_t index)
{
    return cloud && index >= 0 && index < cloud->field_count ? cloud->fields[index] : NULL;
}

const voxen_cloud_source *voxen_cloud_get_source(const voxen_cloud *cloud)
{
    return cloud && cloud->format ? &cloud->source : NULL;
}

void voxen_io_describe(voxen_cloud *cloud, const char *format, ...)
{
    size_t used = strlen(cloud->description);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cloud->description + used, sizeof cloud->description - used, format, arguments);
    va_end(arguments);
    cloud->source.description = cloud->description;
}

voxen_status voxen_io_list_column(voxen_cloud *cloud, const char *name, voxen_error *error)
{
    voxen_cloud_source *source = &cloud->source;
    const char **columns =
        realloc((void *)source->columns, (size_t)(source->column_count + 1) * sizeof(char *));
    if (!columns)
        return io_no_memory(error);
    source->columns = columns;
    columns[source->column_count] = strdup(name);
    return columns[source->column_count++] ? VOXEN_OK : io_no_memory(error);
}

voxen_status voxen_io_spoil_column(voxen_cloud *cloud, const char *name, const char *complaint,
                                   voxen_error *error)
{
    const size_t name_size = strlen(name) + 1, complaint_size = strlen(complaint) + 1;
    io_spoilt_column *column = malloc(sizeof *column + name_size + complaint_size);
    if (!column)
        return io_no_memory(error);
    column->complaint = memcpy(mempcpy(column->name, name, name_size), complaint, complaint_size);
    column->next = cloud->spoilt;
    cloud->spoilt = column;
    return VOXEN_OK;
}

voxen_status voxen_cloud_add_field(voxen_cloud *cloud, const voxen_field **field, const char *name,
                                   voxen_field_type type, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, cloud);
    IO_CHECK_NOT_NULL(error, name);
    if (!voxen_io_field_size(type))
        return io_fail(error, VOXEN_ERR_ARGUMENT, "%d is not a field type", (int)type);
    if (!name[0])
        return io_fail(error, VOXEN_ERR_ARGUMENT, "a field needs a name");
    if (voxen_io_field_named(cloud, name) || voxen_io_axis_named(name) >= 0)
        return io_fail(error, VOXEN_ERR_ARGUMENT, "the field name '%s' is taken", name);

    voxen_field **fields =
        realloc(cloud->fields, (size_t)(cloud->field_count + 1) * sizeof(voxen_field *));
    if (!fields)
        return io_no_memory(error);
    cloud->fields = fields;
    io_field *whole = malloc(sizeof *whole);
    if (!whole)
        return io_no_memory(error);
    whole->no_data = NAN;
    voxen_field *made = &whole->shown;
    made->name = strdup(name);
    made->type = type;
    made->values = voxen_io_array(cloud->points, voxen_io_field_size(type));
    if (!made->name || !made->values) {
        destroy_field(made);
        return io_no_memory(error);
    }
    fields[cloud->field_count++] = made;
    if (field)
        *field = made;
    return VOXEN_OK;
}

double voxen_field_get(const voxen_field *field, int64_t point)
{
    if (!field)
        return NAN;
    switch (field->type) {
    case VOXEN_FIELD_I8:
        return ((const int8_t *)field->values)[point];
    case VOXEN_FIELD_U8:
        return ((const uint8_t *)field->values)[point];
    case VOXEN_FIELD_I16:
        return ((const int16_t *)field->values)[point];
    case VOXEN_FIELD_U16:
        return ((const uint16_t *)field->values)[point];
    case VOXEN_FIELD_I32:
        return ((const int32_t *)field->values)[point];
    case VOXEN_FIELD_U32:
        return ((const uint32_t *)field->values)[point];
    case VOXEN_FIELD_F32:
        return ((const float *)field->values)[point];
    case VOXEN_FIELD_F64:
        return ((const double *)field->values)[point];
    case VOXEN_FIELD_I64:
        return (double)((const int64_t *)field->values)[point];
    case VOXEN_FIELD_U64:
        return (double)((const uint64_t *)field->values)[point];
    }
    return NAN;
}

bool voxen_field_has_data(const voxen_field *field, int64_t point)
{
    const double value = voxen_field_get(field, point);
    return isfinite(value) && value != ((const io_field *)field)->no_data &&
           !io_is_usual_no_data(value);
}

bool voxen_field_set(const voxen_field *field, int64_t point, double value)
{
    if (!field)
        return false;
    if (field->type == VOXEN_FIELD_F64) {
        ((double *)field->values)[point] = value;
        return true;
    }
    if (field->type == VOXEN_FIELD_F32) {
        if (isfinite(value) && !isfinite((float)value))
            return false;
        ((float *)field->values)[point] = (float)value;
        return true;
    }
    if (!(value >= field_types[field->type].min && value <= field_types[field->type].max))
        return false;
    if (trunc(value) != value)
        return false;
    uint64_t whole = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    size_t size = field_types[field->type].size;
    memcpy((char *)field->values + (size_t)point * size, &whole, size); /* The low bytes. */
    return true;
}
