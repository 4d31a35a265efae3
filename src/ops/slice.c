/* From voxels to points. */
#include "coords/point_map.h"
#include "ops/layer/map_store.h"
#include "ops/parts/point_moves.h"

typedef struct slice_config {
    bool corners;
} slice_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_FLAG(slice_config, corners),
    {0},
};

static voxen_status locate(voxen_context *ctx, voxen_locating *place)
{
    const slice_config *config = place->layer->config;
    if (!place->onto.field)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "node %d is on a map, not on a field",
                          place->layer->onto);
    VOXEN_TRY(voxen_require_sites(ctx, "its input", place->inputs[0]));
    place->result = place->onto;
    return voxen_store_crossing(ctx, place, place->onto.field, place->inputs[0].map,
                                config->corners);
}

const voxen_operator voxen_op_slice = {
    .info = {"slice", "From a map to the field of the node `onto`", NULL, 1, 1,
             VOXEN_FLOW_TO_POINTS, attributes},
    .config_size = sizeof(slice_config),
    .onto = VOXEN_ONTO_REQUIRED,
    .configure = voxen_configure_slicing,
    .locate = locate,
    .forward = voxen_slicing_forward,
    .backward = voxen_slicing_backward,
};

/* The same as calls of their own. */

static voxen_status slice(voxen_context *ctx, voxen_point_map *point_map,
                          const voxen_matrix *points, const voxen_matrix *voxels)
{
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    VOXEN_TRY(voxen_check_operands(ctx, voxen_point_side(point_map, "points", points),
                                   voxen_voxel_side(point_map, "voxels", voxels)));
    return voxen_to_points(ctx, point_map, points, voxels);
}

voxen_status voxen_slice(voxen_context *ctx, voxen_point_map *point_map, const voxen_matrix *points,
                         const voxen_matrix *voxels)
{
    return VOXEN_CALL(ctx, slice(ctx, point_map, points, voxels));
}

static voxen_status differentiate(voxen_context *ctx, voxen_point_map *point_map,
                                  const voxen_matrix *grad_voxels, const voxen_matrix *grad_points)
{
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    VOXEN_TRY(voxen_check_operands(ctx, voxen_voxel_side(point_map, "grad_voxels", grad_voxels),
                                   voxen_point_side(point_map, "grad_points", grad_points)));
    return voxen_to_voxels(ctx, point_map, grad_voxels, grad_points, VOXEN_REDUCE_SUM);
}

voxen_status voxen_slice_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                  const voxen_matrix *grad_voxels, const voxen_matrix *grad_points)
{
    return VOXEN_CALL(ctx, differentiate(ctx, point_map, grad_voxels, grad_points));
}
