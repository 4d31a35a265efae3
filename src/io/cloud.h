/* The inside of a cloud. */
#ifndef VOXEN_IO_CLOUD_H
#define VOXEN_IO_CLOUD_H

#include "support.h"

enum { IO_AXES = 3, IO_DESCRIPTION_SIZE = 160 };

struct voxen_cloud {
    int64_t points;
    double *positions;
    int32_t field_count;
    voxen_field **fields; /* Allocated one by one, so that adding a field moves none. */

    /* The rest is zero unless the cloud comes from a file. */
    const struct io_format *format;
    io_bytes file;       /* Unpacked. After reading, it is there only if it is to be kept. */
    int32_t file_fields; /* The fields after these were added. */
    char *given_columns;
    voxen_cloud_source source;
    char description[IO_DESCRIPTION_SIZE];
};

/* For a cloud that has no fields yet. */
voxen_status voxen_io_set_points(voxen_cloud *cloud, int64_t points, voxen_error *error);

/* Both add to what voxen_cloud_get_source() reports. */
void voxen_io_describe(voxen_cloud *cloud, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
voxen_status voxen_io_list_column(voxen_cloud *cloud, const char *name, voxen_error *error);

/* 0 for a value that is not a type. */
size_t voxen_io_field_size(voxen_field_type type);

static inline bool io_is_float(voxen_field_type type)
{
    return type == VOXEN_FIELD_F32 || type == VOXEN_FIELD_F64;
}

/* field_names.c */

/* 0 for "x" or "X" and so on; otherwise -1. */
int voxen_io_axis_named(const char *name);

const voxen_field *voxen_io_field_named(const voxen_cloud *cloud, const char *exact_name);

#endif
