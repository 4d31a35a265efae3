/* Moving features from points to voxels and back, along a point map.
 *
 * By the point map that they are given, these calls are quantization and slicing, splatting and
 * interpolation, global pooling, SpMM, pruning, or dense conversion: see docs/operators.md.
 *
 * `points` and `voxels` matrices share a floating-point type and a channel count, and must not
 * overlap. Sums run in at least f32 and in a fixed order. Work is queued on the context's stream.
 */
#ifndef VOXEN_QUANTIZE_H
#define VOXEN_QUANTIZE_H

#include "voxen/point_map.h"

/** Each gives 0 where there is nothing to reduce. Only the sum and the mean apply weights. */
typedef enum voxen_reduction {
    VOXEN_REDUCE_MEAN = 0, /**< SPMM-average: the sum, divided by the exact number of entries. */
    VOXEN_REDUCE_SUM = 1,
    VOXEN_REDUCE_FIRST = 2,
    VOXEN_REDUCE_MAX = 3,      /**< NaN is the largest. The first of equals gets the gradient. */
    VOXEN_REDUCE_MAX_TIES = 4, /**< Likewise, but each of them gets all of it, as in spconv. */
} voxen_reduction;

/** Reduces the points of each voxel. */
VOXEN_API voxen_status voxen_quantize(voxen_context *ctx, voxen_point_map *point_map,
                                      const voxen_matrix *voxels, const voxen_matrix *points,
                                      voxen_reduction reduction);

/** `points` are those of the forward call. Only the maxima read them; otherwise they may be null.
 */
VOXEN_API voxen_status voxen_quantize_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                               const voxen_matrix *grad_points,
                                               const voxen_matrix *grad_voxels,
                                               const voxen_matrix *points,
                                               voxen_reduction reduction);

/** Gives each voxel the label that all its points share, or else `ignore_label`. Both matrices are
 * i32 with one column. */
VOXEN_API voxen_status voxen_quantize_labels(voxen_context *ctx, voxen_point_map *point_map,
                                             const voxen_matrix *voxels, const voxen_matrix *points,
                                             int32_t ignore_label);

/** Gives each point the row of its voxel, the weighted sum of several, or 0 if it has none. */
VOXEN_API voxen_status voxen_slice(voxen_context *ctx, voxen_point_map *point_map,
                                   const voxen_matrix *points, const voxen_matrix *voxels);

VOXEN_API voxen_status voxen_slice_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                            const voxen_matrix *grad_voxels,
                                            const voxen_matrix *grad_points);

#endif
