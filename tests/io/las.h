/* LAS files made by hand from the specification, with none of the library's code. */
#ifndef TESTS_IO_LAS_H
#define TESTS_IO_LAS_H

#include "io/clouds.h"

enum { LAS_EAST = 770000, LAS_NORTH = 6277000 }; /* The offsets. The scales are 0.01. */

#define LAS_SYSTEM "PROJCS[\"a coordinate system\"]"
#define LAS_TAIL "an extended record"

typedef struct las_spec {
    int minor_version, format;
    int64_t points;
    int extra_bytes;   /* If there are any, the first two are "Amplitude": u16 * 0.5 + 1. */
    int record_number; /* If set, the record of the projection has this, and `system` as its data.
                        */
    test_bytes system;
} las_spec;

typedef struct las_bytes {
    test_bytes file;
    char *points; /* All zero. */
    size_t point_size;
} las_bytes;

/* It has a record with LAS_SYSTEM, and from version 1.4 on an extended one with LAS_TAIL. */
las_bytes las_make(las_spec spec);

void las_put(char *at, uint64_t value, size_t size);

typedef struct town_point {
    double x, y, z; /* From the offsets. */
    int intensity, class;
    bool is_withheld;
} town_point;

/* A town at about 20 points per square metre, with the classes 2 (ground), 5 (trees) and 6 (roofs).
 * The array has room for 100 more. */
town_point *las_town(int64_t points, uint64_t seed);

/* `spec` has format 1 or 6. The bounds in the header are those of the points. */
void las_write(const char *path, las_spec spec, const town_point *points);

/* In format 6. */
void las_write_town(const char *path, int64_t points, uint64_t seed);

#endif
