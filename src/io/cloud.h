/* The inside of a cloud. */
#ifndef VOXEN_IO_CLOUD_H
#define VOXEN_IO_CLOUD_H

#include "support.h"

enum { IO_AXES = 3, IO_DESCRIPTION_SIZE = 160 };

/* Every field of a cloud is the start of one of these. */
typedef struct io_field {
    voxen_field shown;
    double no_data; /* The file's mark for a missing value, or NaN. */
} io_field;

/* A column of text that gives no field because only some of its values are numbers. */
typedef struct io_spoilt_column {
    struct io_spoilt_column *next;
    const char *complaint; /* Lies behind the name. */
    char name[];
} io_spoilt_column;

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
    io_spoilt_column *spoilt;
    voxen_cloud_source source;
    char description[IO_DESCRIPTION_SIZE];
};

/* For a cloud that has no fields yet. */
voxen_status voxen_io_set_points(voxen_cloud *cloud, int64_t points, voxen_error *error);

/* Both add to what voxen_cloud_get_source() reports. */
void voxen_io_describe(voxen_cloud *cloud, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
voxen_status voxen_io_list_column(voxen_cloud *cloud, const char *name, voxen_error *error);

/* Whoever looks for the field `name` gets the complaint. */
voxen_status voxen_io_spoil_column(voxen_cloud *cloud, const char *name, const char *complaint,
                                   voxen_error *error);

/* Whether it is one of the values that programs write for a missing one without declaring so. */
static inline bool io_is_usual_no_data(double value)
{
    return value == -9999 || value == INT16_MIN || value == -99999 || value == -999999 ||
           __builtin_fabs(value) >= 1e30;
}

/* 0 for a value that is not a type. */
size_t voxen_io_field_size(voxen_field_type type);

static inline bool io_is_float(voxen_field_type type)
{
    return type == VOXEN_FIELD_F32 || type == VOXEN_FIELD_F64;
}

/* field_names.c */

/* Whether they differ only in letter case and in `joiners`. */
bool voxen_io_same_letters(const char *a, const char *b, const char *joiners);

/* 0 for "x" or "X" and so on; otherwise -1. */
int voxen_io_axis_named(const char *name);

const voxen_field *voxen_io_field_named(const voxen_cloud *cloud, const char *exact_name);

/* In any spelling, but under no synonym. Null if there is none. */
const voxen_field *voxen_io_field_spelled(const voxen_cloud *cloud, const char *name);

/* units.c */

/* The named unit that is as good as `unit`, else `unit` itself, or 0 if that is impossible. */
double voxen_io_round_unit(double unit);

#endif
