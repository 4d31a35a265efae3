/* Moving rows along a point map, which is open. Arguments are not checked, and may be empty. */
#ifndef VOXEN_OPS_PARTS_POINT_MOVES_H
#define VOXEN_OPS_PARTS_POINT_MOVES_H

#include "ops/layer/operator.h"
#include "ops/parts/reduce.h"
#include "voxen/broadcast.h"

voxen_status voxen_to_voxels(voxen_context *ctx, voxen_point_map *point_map,
                             const voxen_matrix *voxels, const voxen_matrix *points,
                             voxen_reduction reduction);

/* `points` is read only for a maximum. */
voxen_status voxen_to_voxels_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                      const voxen_matrix *grad_points,
                                      const voxen_matrix *grad_voxels, const voxen_matrix *points,
                                      voxen_reduction reduction);

/* Its gradient is a sum to the voxels. */
voxen_status voxen_to_points(voxen_context *ctx, voxen_point_map *point_map,
                             const voxen_matrix *points, const voxen_matrix *voxels);

/* The two sides of a point map, for checks. */
voxen_operand voxen_point_side(const voxen_point_map *point_map, const char *name,
                               const voxen_matrix *matrix);
voxen_operand voxen_voxel_side(const voxen_point_map *point_map, const char *name,
                               const voxen_matrix *matrix);

/* broadcast.c. Each point with its voxel's row. The operands are read backward only if they scale.
 */
typedef struct voxen_pairing {
    voxen_point_map *point_map;
    const voxen_matrix *points;
    const voxen_matrix *voxels;
    voxen_combination combination;
} voxen_pairing;

static inline bool voxen_scales(voxen_combination combination)
{
    return combination == VOXEN_COMBINE_MULTIPLY || combination == VOXEN_COMBINE_DIVIDE;
}

voxen_status voxen_combine_pairs(voxen_context *ctx, voxen_pairing pairing,
                                 const voxen_matrix *out);

/* Either gradient may be null. */
voxen_status voxen_combine_pairs_gradient(voxen_context *ctx, voxen_pairing pairing,
                                          const voxen_matrix *grad_points,
                                          const voxen_matrix *grad_voxels,
                                          const voxen_matrix *grad_out);

/* The callbacks of an operator that only moves its first input. One that reduces has an int32_t
 * `reduction` as the first member of its configuration. */
voxen_status voxen_configure_reducing(voxen_context *ctx, voxen_layer *layer);
voxen_status voxen_reducing_forward(voxen_context *ctx, const voxen_call *call);
voxen_status voxen_reducing_backward(voxen_context *ctx, const voxen_call *call,
                                     const voxen_gradients *grad);
voxen_status voxen_configure_slicing(voxen_context *ctx, voxen_layer *layer);
voxen_status voxen_slicing_forward(voxen_context *ctx, const voxen_call *call);
voxen_status voxen_slicing_backward(voxen_context *ctx, const voxen_call *call,
                                    const voxen_gradients *grad);

/* The result is on `rows`, and the layer's last input has a row for each of their batch items. */
voxen_status voxen_locate_beside_items(voxen_context *ctx, voxen_locating *place, voxen_rows rows);

#endif
