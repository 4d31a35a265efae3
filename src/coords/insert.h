/* Checking points, and making maps from them. */
#ifndef VOXEN_COORDS_INSERT_H
#define VOXEN_COORDS_INSERT_H

#include "coords/manager.h"

voxen_status voxen_check_points(voxen_context *ctx, const voxen_matrix *points, int32_t dims);

/* Checks the voxel sizes, of which zeros mean 1. */
voxen_status voxen_read_voxel_size(voxen_context *ctx, voxen_voxelizer *voxelizer,
                                   const double *voxel_size, const voxen_matrix *points);

/* Always fails, quoting the point. */
voxen_status voxen_report_bad_point(voxen_context *ctx, const voxen_matrix *points, int64_t row);

/* Returns a reference to a new map of `count` dense i32 coordinates. It gets `id` unless that is
 * null or its key is taken, and else a generated one. */
voxen_status voxen_insert_sites(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                                const int32_t *sites, int64_t count, const int32_t *tensor_stride,
                                const char *id);

/* Inserts the sites of a voxen_frame_job. See voxen_voxelizer for `most_rows`. */
voxen_status voxen_insert_frame(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                                voxen_point_map **point_map, const voxen_matrix *sites,
                                int32_t most_rows);

#endif
