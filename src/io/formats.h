/* The cloud formats. Their messages leave the file's name to the caller. */
#ifndef VOXEN_IO_FORMATS_H
#define VOXEN_IO_FORMATS_H

#include "support.h"

enum { IO_AXES = 3 };

/* The caller destroys `*cloud`, even after a failure. */
typedef voxen_status (*io_cloud_parser)(voxen_cloud **cloud, io_bytes bytes, voxen_error *error);

voxen_status voxen_io_parse_kitti(voxen_cloud **cloud, io_bytes bytes, voxen_error *error);
voxen_status voxen_io_parse_ply(voxen_cloud **cloud, io_bytes bytes, voxen_error *error);

/* Adds the labels that belong to the scan at `path`, if it has any. */
voxen_status voxen_io_add_kitti_labels(voxen_cloud *cloud, const char *path, voxen_error *error);

/* These are io_writers of a voxen_cloud. */
voxen_status voxen_io_write_kitti_labels(FILE *stream, const void *content, voxen_error *error);
voxen_status voxen_io_write_ply(FILE *stream, const void *content, voxen_error *error);

/* 0 for a value that is not a type. */
size_t voxen_io_field_size(voxen_field_type type);

/* Fails with the list of the fields that the cloud does have. */
voxen_status voxen_io_require_field(const voxen_cloud *cloud, const voxen_field **field,
                                    const char *name, voxen_error *error);

#endif
