/* Combining each point with the row of its voxel: broadcasts, and arithmetic across maps.
 *
 * The point map must give each point at most one voxel. A plain copy is voxen_slice().
 */
#ifndef VOXEN_BROADCAST_H
#define VOXEN_BROADCAST_H

#include "voxen/point_map.h"

typedef enum voxen_combination {
    VOXEN_COMBINE_ADD = 0, /**< point + voxel. A point without a voxel is left as it is. */
    VOXEN_COMBINE_SUBTRACT = 1,
    VOXEN_COMBINE_MULTIPLY = 2,
    VOXEN_COMBINE_DIVIDE = 3,
    VOXEN_COMBINE_CONCATENATE = 4, /**< The point's channels, then the voxel's, or zeros. */
} voxen_combination;

/** All three share a floating-point type. Except for a concatenation, `out` may be `points`. */
VOXEN_API voxen_status voxen_broadcast(voxen_context *ctx, voxen_point_map *point_map,
                                       const voxen_matrix *out, const voxen_matrix *points,
                                       const voxen_matrix *voxels, voxen_combination combination);

/** `points` and `voxels` are those of the forward call. Either gradient may be null. */
VOXEN_API voxen_status voxen_broadcast_gradient(
    voxen_context *ctx, voxen_point_map *point_map, const voxen_matrix *grad_points,
    const voxen_matrix *grad_voxels, const voxen_matrix *grad_out, const voxen_matrix *points,
    const voxen_matrix *voxels, voxen_combination combination);

#endif
