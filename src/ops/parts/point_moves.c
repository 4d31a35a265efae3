#include "ops/parts/point_moves.h"

#include "coords/point_map.h"
#include "ops/layer/map_store.h"

voxen_status voxen_to_voxels(voxen_context *ctx, voxen_point_map *point_map,
                             const voxen_matrix *voxels, const voxen_matrix *points,
                             voxen_reduction reduction)
{
    voxen_lists lists;
    VOXEN_TRY(voxen_lists_by_voxel(ctx, &lists, point_map));
    return voxen_reduce(ctx, voxels, points, &lists, reduction);
}

voxen_status voxen_to_voxels_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                      const voxen_matrix *grad_points,
                                      const voxen_matrix *grad_voxels, const voxen_matrix *points,
                                      voxen_reduction reduction)
{
    voxen_lists by_voxel, by_point;
    if (reduction != VOXEN_REDUCE_SUM)
        VOXEN_TRY(voxen_lists_by_voxel(ctx, &by_voxel, point_map));
    VOXEN_TRY(voxen_lists_by_point(ctx, &by_point, point_map));
    return voxen_reduce_gradient(ctx, grad_points, grad_voxels, points, &by_voxel, &by_point,
                                 reduction);
}

voxen_status voxen_to_points(voxen_context *ctx, voxen_point_map *point_map,
                             const voxen_matrix *points, const voxen_matrix *voxels)
{
    voxen_lists lists;
    VOXEN_TRY(voxen_lists_by_point(ctx, &lists, point_map));
    return voxen_reduce(ctx, points, voxels, &lists, VOXEN_REDUCE_SUM);
}

voxen_operand voxen_point_side(const voxen_point_map *point_map, const char *name,
                               const voxen_matrix *matrix)
{
    return (voxen_operand){name, matrix, point_map->links.points};
}

voxen_operand voxen_voxel_side(const voxen_point_map *point_map, const char *name,
                               const voxen_matrix *matrix)
{
    return (voxen_operand){name, matrix, point_map->links.voxels};
}

static voxen_reduction reduction_of(const voxen_layer *layer)
{
    return (voxen_reduction) * (const int32_t *)layer->config;
}

voxen_status voxen_configure_reducing(voxen_context *ctx, voxen_layer *layer)
{
    (void)ctx;
    layer->backward_reads_inputs = voxen_is_max(reduction_of(layer));
    layer->is_linear = !layer->backward_reads_inputs;
    return VOXEN_OK;
}

voxen_status voxen_reducing_forward(voxen_context *ctx, const voxen_call *call)
{
    return voxen_to_voxels(ctx, call->maps.point_maps[0], call->out, &call->inputs[0],
                           reduction_of(call->layer));
}

voxen_status voxen_reducing_backward(voxen_context *ctx, const voxen_call *call,
                                     const voxen_gradients *grad)
{
    return voxen_to_voxels_gradient(ctx, call->maps.point_maps[0], grad->inputs[0], grad->out,
                                    &call->inputs[0], reduction_of(call->layer));
}

voxen_status voxen_configure_slicing(voxen_context *ctx, voxen_layer *layer)
{
    (void)ctx;
    layer->is_linear = true;
    return VOXEN_OK;
}

voxen_status voxen_slicing_forward(voxen_context *ctx, const voxen_call *call)
{
    return voxen_to_points(ctx, call->maps.point_maps[0], call->out, &call->inputs[0]);
}

voxen_status voxen_slicing_backward(voxen_context *ctx, const voxen_call *call,
                                    const voxen_gradients *grad)
{
    return voxen_to_voxels(ctx, call->maps.point_maps[0], grad->inputs[0], grad->out,
                           VOXEN_REDUCE_SUM);
}

voxen_status voxen_locate_beside_items(voxen_context *ctx, voxen_locating *place, voxen_rows rows)
{
    voxen_map *origin;
    place->result = rows;
    VOXEN_TRY(voxen_store_items(ctx, place, &origin, rows));
    if (place->inputs[place->layer->node->input_count - 1].map != origin)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "its last input must have one row for each batch item, as global pooling "
                          "of the same items gives");
    return VOXEN_OK;
}
