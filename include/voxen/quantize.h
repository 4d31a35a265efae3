/* Moving features from points to their voxels and back, along the point map of an insertion.
 *
 * `points` matrices have one row per inserted point and `voxels` matrices one per row of the map.
 * They share a floating-point type and a channel count, and must not overlap. Sums run in at least
 * f32 and in a fixed order. Work is queued on the context's stream.
 */
#ifndef VOXEN_QUANTIZE_H
#define VOXEN_QUANTIZE_H

#include "voxen/coords.h"

typedef enum voxen_reduction {
    VOXEN_REDUCE_MEAN = 0, /**< SPMM-average: the sum, divided by the exact count. */
    VOXEN_REDUCE_SUM = 1,
    VOXEN_REDUCE_FIRST = 2,
} voxen_reduction;

/** Builds the lists and handles that the calls below would build on first use, so that they can be
 * captured in a CUDA graph or run from several threads. */
VOXEN_API voxen_status voxen_point_map_prepare(voxen_context *ctx, voxen_point_map *point_map);

/** Reduces the points of each voxel. */
VOXEN_API voxen_status voxen_quantize(voxen_context *ctx, voxen_point_map *point_map,
                                      const voxen_matrix *voxels, const voxen_matrix *points,
                                      voxen_reduction reduction);

VOXEN_API voxen_status voxen_quantize_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                               const voxen_matrix *grad_points,
                                               const voxen_matrix *grad_voxels,
                                               voxen_reduction reduction);

/** Gives each point the row of its voxel. */
VOXEN_API voxen_status voxen_slice(voxen_context *ctx, voxen_point_map *point_map,
                                   const voxen_matrix *points, const voxen_matrix *voxels);

VOXEN_API voxen_status voxen_slice_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                            const voxen_matrix *grad_voxels,
                                            const voxen_matrix *grad_points);

#endif
