/* Clouds in memory. */
#include "formats.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct voxen_cloud {
    int64_t points;
    double *positions;
    int32_t field_count;
    voxen_field **fields; /* Allocated one by one, so that adding a field moves none. */
};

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
};

size_t voxen_io_field_size(voxen_field_type type)
{
    return (unsigned)type < (unsigned)COUNT_OF(field_types) ? field_types[type].size : 0;
}

voxen_status voxen_cloud_create(voxen_cloud **cloud, int64_t points, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, cloud);
    *cloud = NULL;
    if (points < 0 || points > INT64_MAX / (int64_t)(IO_AXES * sizeof(double)))
        return io_fail(error, VOXEN_ERR_ARGUMENT, "a cloud cannot have %" PRId64 " points", points);
    voxen_cloud *made = calloc(1, sizeof *made);
    double *positions = voxen_io_array(points, IO_AXES * sizeof *positions);
    if (!made || !positions) {
        free(made);
        free(positions);
        return io_no_memory(error);
    }
    *made = (voxen_cloud){.points = points, .positions = positions};
    *cloud = made;
    return VOXEN_OK;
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

static const voxen_field *field_named(const voxen_cloud *cloud, const char *name)
{
    for (int32_t i = 0; i < cloud->field_count; i++)
        if (strcmp(cloud->fields[i]->name, name) == 0)
            return cloud->fields[i];
    return NULL;
}

static const char *without_prefix(const char *name)
{
    static const char prefix[] = "scalar_";
    return strncasecmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
}

const voxen_field *voxen_cloud_find_field(const voxen_cloud *cloud, const char *name)
{
    if (!cloud || !name)
        return NULL;
    const voxen_field *found = field_named(cloud, name);
    if (found)
        return found;
    for (int32_t i = 0; i < cloud->field_count; i++) {
        if (strcasecmp(without_prefix(cloud->fields[i]->name), name) != 0)
            continue;
        if (found)
            return NULL;
        found = cloud->fields[i];
    }
    return found;
}

voxen_status voxen_io_require_field(const voxen_cloud *cloud, const voxen_field **field,
                                    const char *name, voxen_error *error)
{
    *field = voxen_cloud_find_field(cloud, name);
    if (*field)
        return VOXEN_OK;
    voxen_io_say(error, "the field '%s' is needed, but the cloud has x, y, z", name);
    for (int32_t i = 0; error && i < cloud->field_count; i++)
        voxen_io_say(error, "%s, %s", error->message, cloud->fields[i]->name);
    return VOXEN_ERR_NOT_FOUND;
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
    if (field_named(cloud, name) || (!name[1] && strchr("xyzXYZ", name[0])))
        return io_fail(error, VOXEN_ERR_ARGUMENT, "the field name '%s' is taken", name);

    voxen_field **fields =
        realloc(cloud->fields, (size_t)(cloud->field_count + 1) * sizeof(voxen_field *));
    if (!fields)
        return io_no_memory(error);
    cloud->fields = fields;
    voxen_field *made = malloc(sizeof *made);
    if (!made)
        return io_no_memory(error);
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
    }
    return NAN;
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
    int64_t whole = (int64_t)value;
    if ((double)whole != value)
        return false;
    size_t size = field_types[field->type].size;
    memcpy((char *)field->values + (size_t)point * size, &whole, size); /* The low bytes. */
    return true;
}
