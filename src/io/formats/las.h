/* The container of a LAS file: its header, and the records before and after its points. */
#ifndef VOXEN_IO_LAS_H
#define VOXEN_IO_LAS_H

#include "words.h"

/* Places in the header. */
enum {
    LAS_GLOBAL_ENCODING = 6,
    LAS_MINOR_VERSION = 25,
    LAS_HEADER_SIZE = 94,
    LAS_POINTS_START = 96,
    LAS_RECORD_COUNT = 100,
    LAS_POINT_FORMAT = 104,
    LAS_POINT_SIZE = 105,
    LAS_LEGACY_POINTS = 107,
    LAS_SCALES = 131,
    LAS_OFFSETS = 155,
    LAS_BOUNDS = 179,
    LAS_WAVEFORM_START = 227,
    LAS_EXTENDED_START = 235,
    LAS_EXTENDED_COUNT = 243,
    LAS_POINTS = 247,
    LAS_MAX_HEADER = 375,
};

enum { LAS_ID_SIZE = 16, LAS_TITLE_SIZE = 32 };

/* A variable-length record. An extended one comes after the points. */
typedef struct las_record {
    uint16_t reserved, number;
    char owner[LAS_ID_SIZE + 1];
    char title[LAS_TITLE_SIZE + 1];
    bool is_extended, is_waveforms, is_dropped;
    io_span data;
} las_record;

/* Starts zeroed. The owner frees `records`. */
typedef struct las_file {
    char header[LAS_MAX_HEADER]; /* Zero beyond what its version has. */
    int minor_version, point_format;
    bool is_compressed;
    size_t point_size;
    uint64_t points;
    io_span after_header, before_points; /* Bytes of the writer's own. */
    io_span point_data;                  /* Up to the extended records. */
    las_record *records;                 /* With room for two more. */
    size_t record_count;
} las_file;

uint64_t voxen_las_integer(const char *bytes, size_t size);

voxen_status voxen_las_open(las_file *file, io_bytes bytes, voxen_error *error);

bool voxen_las_record_is(const las_record *record, const char *owner, int number);

/* Where the points will start. */
size_t voxen_las_front_size(const las_file *file);

/* Write all that comes before and after `point_bytes` of points. */
voxen_status voxen_las_write_front(const las_file *file, FILE *stream, uint64_t point_bytes,
                                   voxen_error *error);
void voxen_las_write_back(const las_file *file, FILE *stream);

/* las_system.c and wkt.c. These fill in the units that `source` still lacks. */

void voxen_las_find_units(voxen_cloud_source *source, const las_file *file);
void voxen_wkt_find_units(voxen_cloud_source *source, io_span text);

/* epsg.c, for the code of a horizontal or compound system. The unit is 0 if it is not known. */

double voxen_epsg_unit(int code);
bool voxen_epsg_is_unprojected(int code);

/* laz.c */

typedef voxen_status (*las_point_writer)(const void *content, FILE *stream);

/* Writes `file` with its points compressed. */
voxen_status voxen_las_compress(las_file *file, FILE *stream, las_point_writer write_points,
                                const void *content, voxen_error *error);

#endif
