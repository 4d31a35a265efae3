/* From points to voxels. */
#include "coords/point_map.h"
#include "core/check.h"
#include "ops/layer/attributes.h"
#include "ops/layer/map_store.h"
#include "ops/parts/point_moves.h"

typedef struct quantize_config {
    int32_t reduction;
    int32_t stride[VOXEN_MAX_DIMS];
    bool corners;
} quantize_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_INTEGER(quantize_config, reduction, 0, VOXEN_REDUCE_MAX_TIES, VOXEN_REDUCE_MEAN),
    VOXEN_AXES(quantize_config, stride, 1, INT32_MAX, 1),
    VOXEN_FLAG(quantize_config, corners),
    {0},
};

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    const bool is_new = layer->onto == VOXEN_NO_VALUE;
    if (!is_new && voxen_find_attribute(layer->node, "stride"))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "attribute \"stride\" does not go with \"onto\"");
    layer->generates = is_new && ((const quantize_config *)layer->config)->corners;
    return voxen_configure_reducing(ctx, layer);
}

static voxen_status locate(voxen_context *ctx, voxen_locating *place)
{
    const quantize_config *config = place->layer->config;
    const voxen_point_field *field = place->inputs[0].field;
    if (!field)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "its input is on a map, not on a field");
    if (place->layer->onto == VOXEN_NO_VALUE)
        return voxen_store_insertion(ctx, place, field, config->stride, config->corners);
    VOXEN_TRY(voxen_require_sites(ctx, "the node \"onto\"", place->onto));
    place->result = place->onto;
    return voxen_store_crossing(ctx, place, field, place->onto.map, config->corners);
}

const voxen_operator voxen_op_quantize = {
    .info = {"quantize",
             "From a field to a new map of that tensor `stride`, or to the map of the node `onto`",
             NULL, 1, 1, VOXEN_FLOW_TO_VOXELS, attributes},
    .config_size = sizeof(quantize_config),
    .onto = VOXEN_ONTO_OPTIONAL,
    .starts_pyramid = true,
    .configure = configure,
    .locate = locate,
    .forward = voxen_reducing_forward,
    .backward = voxen_reducing_backward,
};

/* The same as calls of their own. */

static voxen_status reduce(voxen_context *ctx, voxen_point_map *point_map,
                           const voxen_matrix *voxels, const voxen_matrix *points,
                           voxen_reduction reduction)
{
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    VOXEN_TRY(voxen_check_reduction(ctx, reduction));
    VOXEN_TRY(voxen_check_operands(ctx, voxen_voxel_side(point_map, "voxels", voxels),
                                   voxen_point_side(point_map, "points", points)));
    return voxen_to_voxels(ctx, point_map, voxels, points, reduction);
}

voxen_status voxen_quantize(voxen_context *ctx, voxen_point_map *point_map,
                            const voxen_matrix *voxels, const voxen_matrix *points,
                            voxen_reduction reduction)
{
    return VOXEN_CALL(ctx, reduce(ctx, point_map, voxels, points, reduction));
}

static voxen_status find_winners(voxen_context *ctx, voxen_point_map *point_map,
                                 const voxen_matrix *voxels, const voxen_matrix *winners,
                                 const voxen_matrix *points)
{
    voxen_lists lists;
    VOXEN_TRY(voxen_point_map_open_simple(ctx, point_map));
    VOXEN_TRY(voxen_check_operands(ctx, voxen_voxel_side(point_map, "voxels", voxels),
                                   voxen_point_side(point_map, "points", points)));
    VOXEN_TRY(voxen_check_matrix(ctx, "winners", winners, voxels->rows, voxels->cols, VOXEN_I32));
    if (winners->rows > 1 && winners->stride != winners->cols)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "winners has gaps between its rows");
    VOXEN_TRY(voxen_lists_by_voxel(ctx, &lists, point_map));
    lists.weights = NULL;
    return voxen_run_lists(
        ctx, &(voxen_list_job){voxels, points, &lists, VOXEN_REDUCE_MAX, .winners = winners->data});
}

voxen_status voxen_quantize_winners(voxen_context *ctx, voxen_point_map *point_map,
                                    const voxen_matrix *voxels, const voxen_matrix *winners,
                                    const voxen_matrix *points)
{
    return VOXEN_CALL(ctx, find_winners(ctx, point_map, voxels, winners, points));
}

static voxen_status differentiate(voxen_context *ctx, voxen_point_map *point_map,
                                  const voxen_matrix *grad_points, const voxen_matrix *grad_voxels,
                                  const voxen_matrix *points, voxen_reduction reduction)
{
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    VOXEN_TRY(voxen_check_reduction(ctx, reduction));
    const voxen_operand result = voxen_point_side(point_map, "grad_points", grad_points);
    VOXEN_TRY(
        voxen_check_operands(ctx, result, voxen_voxel_side(point_map, "grad_voxels", grad_voxels)));
    if (voxen_is_max(reduction))
        VOXEN_TRY(voxen_check_operands(ctx, result, voxen_point_side(point_map, "points", points)));
    return voxen_to_voxels_gradient(ctx, point_map, grad_points, grad_voxels, points, reduction);
}

voxen_status voxen_quantize_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                     const voxen_matrix *grad_points,
                                     const voxen_matrix *grad_voxels, const voxen_matrix *points,
                                     voxen_reduction reduction)
{
    return VOXEN_CALL(ctx,
                      differentiate(ctx, point_map, grad_points, grad_voxels, points, reduction));
}

static voxen_status agree(voxen_context *ctx, voxen_point_map *point_map,
                          const voxen_matrix *voxels, const voxen_matrix *points,
                          int32_t ignore_label)
{
    voxen_lists lists;
    VOXEN_TRY(voxen_point_map_open_simple(ctx, point_map));
    VOXEN_TRY(voxen_check_matrix(ctx, "points", points, point_map->links.points, 1, VOXEN_I32));
    VOXEN_TRY(voxen_check_matrix(ctx, "voxels", voxels, point_map->links.voxels, 1, VOXEN_I32));
    VOXEN_TRY(voxen_check_disjoint(ctx, "voxels", voxels, "points", points));
    VOXEN_TRY(voxen_lists_by_voxel(ctx, &lists, point_map));
    return lists.count > 0
               ? ctx->primitives->agree_labels(ctx, voxels, points, &lists, ignore_label)
               : VOXEN_OK;
}

voxen_status voxen_quantize_labels(voxen_context *ctx, voxen_point_map *point_map,
                                   const voxen_matrix *voxels, const voxen_matrix *points,
                                   int32_t ignore_label)
{
    return VOXEN_CALL(ctx, agree(ctx, point_map, voxels, points, ignore_label));
}
