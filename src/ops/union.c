/* The first input moves to the union of the maps, and the second is applied where it has rows. */
#include "core/matrix.h"
#include "ops/layer/map_store.h"
#include "ops/parts/point_moves.h"

typedef struct union_config {
    int32_t combination;
} union_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_INTEGER(union_config, combination, 0, VOXEN_COMBINE_DIVIDE, VOXEN_COMBINE_ADD),
    {0},
};

static voxen_combination combination_of(const voxen_layer *layer)
{
    return (voxen_combination)((const union_config *)layer->config)->combination;
}

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    layer->backward_reads_inputs = voxen_scales(combination_of(layer));
    layer->is_linear = !layer->backward_reads_inputs;
    return voxen_check_same_channels(ctx, layer);
}

static voxen_status locate(voxen_context *ctx, voxen_locating *place)
{
    for (int i = 0; i < 2; i++)
        VOXEN_TRY(voxen_require_sites(ctx, "an input", place->inputs[i]));
    voxen_map *maps[] = {place->inputs[0].map, place->inputs[1].map};
    voxen_stored_maps *made = voxen_store_entry(place->store);
    VOXEN_TRY(voxen_map_union(ctx, &made->map, made->maps.point_maps, maps, 2));
    place->result.map = made->map;
    place->maps = made->maps;
    return VOXEN_OK;
}

static voxen_pairing pairing_of(const voxen_call *call, const voxen_matrix *moved)
{
    return (voxen_pairing){call->maps.point_maps[1], moved, &call->inputs[1],
                           combination_of(call->layer)};
}

static voxen_status forward(voxen_context *ctx, const voxen_call *call)
{
    VOXEN_TRY(voxen_slicing_forward(ctx, call));
    return voxen_combine_pairs(ctx, pairing_of(call, call->out), call->out);
}

static voxen_status backward(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad)
{
    const voxen_matrix *whole = grad->out;
    voxen_matrix moved = *whole, grad_moved = *whole;
    const bool scales = call->layer->backward_reads_inputs;
    if (scales) {
        VOXEN_TRY(
            voxen_scratch_matrix(ctx, &moved, whole->rows, whole->cols, whole->dtype, "a union"));
        VOXEN_TRY(voxen_scratch_matrix(ctx, &grad_moved, whole->rows, whole->cols, whole->dtype,
                                       "a union"));
        VOXEN_TRY(voxen_to_points(ctx, call->maps.point_maps[0], &moved, &call->inputs[0]));
    }
    VOXEN_TRY(voxen_combine_pairs_gradient(ctx, pairing_of(call, &moved),
                                           scales ? &grad_moved : NULL, grad->inputs[1], whole));
    return grad->inputs[0] ? voxen_to_voxels(ctx, call->maps.point_maps[0], grad->inputs[0],
                                             &grad_moved, VOXEN_REDUCE_SUM)
                           : VOXEN_OK;
}

const voxen_operator voxen_op_union = {
    .info = {"union", "Combines two inputs on different maps", NULL, 2, 2, VOXEN_FLOW_TO_POINTS,
             attributes},
    .config_size = sizeof(union_config),
    .unites_maps = true,
    .locate = locate,
    .configure = configure,
    .forward = forward,
    .backward = backward,
};
