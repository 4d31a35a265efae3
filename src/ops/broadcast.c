/* Broadcasts and arithmetic across maps. */
#include "voxen/broadcast.h"

#include "coords/point_map.h"
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "ops/parts/point_moves.h"
#include "ops/parts/reduce.h"

static const voxen_arithmetic ARITHMETIC[] = {[VOXEN_COMBINE_ADD] = VOXEN_ADD,
                                              [VOXEN_COMBINE_SUBTRACT] = VOXEN_SUBTRACT,
                                              [VOXEN_COMBINE_MULTIPLY] = VOXEN_MULTIPLY,
                                              [VOXEN_COMBINE_DIVIDE] = VOXEN_DIVIDE};

static voxen_status apply(voxen_context *ctx, voxen_pairing pairing, const voxen_matrix *out,
                          const voxen_matrix *left)
{
    return voxen_combine(ctx, &(voxen_combine_job){out, left, pairing.voxels,
                                                   pairing.point_map->links.entry_voxels,
                                                   .arithmetic = ARITHMETIC[pairing.combination]});
}

voxen_status voxen_combine_pairs(voxen_context *ctx, voxen_pairing pairing, const voxen_matrix *out)
{
    const voxen_matrix *points = pairing.points;
    if (pairing.combination != VOXEN_COMBINE_CONCATENATE)
        return apply(ctx, pairing, out, points);
    const voxen_matrix own = voxen_columns(out, 0, points->cols);
    const voxen_matrix appended = voxen_columns(out, points->cols, pairing.voxels->cols);
    VOXEN_TRY(voxen_affine(ctx, &own, points, NULL));
    return voxen_to_points(ctx, pairing.point_map, &appended, pairing.voxels);
}

/* For a difference or a quotient, the sums stay wide until they have been scaled. */
static voxen_status scaled_gradient(voxen_context *ctx, voxen_pairing pairing, voxen_list_job sum)
{
    const voxen_matrix *result = sum.out;
    voxen_matrix sums, other;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &sums, result->rows, result->cols,
                                   voxen_wide_dtype(result->dtype), "a broadcast's gradient"));
    sum.out = &sums;
    VOXEN_TRY(voxen_run_lists(ctx, &sum));
    voxen_combine_job scale = {&sums, &sums, &other, .arithmetic = VOXEN_DIVISOR_GRADIENT};
    if (pairing.combination == VOXEN_COMBINE_DIVIDE) {
        VOXEN_TRY(voxen_widen(ctx, &other, pairing.voxels));
    } else {
        VOXEN_TRY(voxen_scratch_matrix(ctx, &other, sums.rows, sums.cols, sums.dtype, "zeros"));
        VOXEN_TRY(voxen_zero(ctx, &other));
        scale = (voxen_combine_job){&other, &other, &sums, .arithmetic = VOXEN_SUBTRACT};
    }
    VOXEN_TRY(voxen_combine(ctx, &scale));
    return voxen_affine(ctx, result, scale.out, NULL);
}

voxen_status voxen_combine_pairs_gradient(voxen_context *ctx, voxen_pairing pairing,
                                          const voxen_matrix *grad_points,
                                          const voxen_matrix *grad_voxels,
                                          const voxen_matrix *grad_out)
{
    const bool scales = voxen_scales(pairing.combination);
    if (grad_points) {
        const voxen_matrix own = voxen_columns(grad_out, 0, grad_points->cols);
        VOXEN_TRY(scales ? apply(ctx, pairing, grad_points, &own)
                         : voxen_affine(ctx, grad_points, &own, NULL));
    }
    if (!grad_voxels)
        return VOXEN_OK;
    const voxen_matrix shared =
        voxen_columns(grad_out, grad_out->cols - grad_voxels->cols, grad_voxels->cols);
    voxen_lists lists;
    VOXEN_TRY(voxen_lists_by_voxel(ctx, &lists, pairing.point_map));
    const voxen_list_job sum = {grad_voxels, &shared, &lists, VOXEN_REDUCE_SUM,
                                .factors = scales ? pairing.points : NULL};
    const bool rescales = pairing.combination == VOXEN_COMBINE_DIVIDE ||
                          pairing.combination == VOXEN_COMBINE_SUBTRACT;
    return rescales ? scaled_gradient(ctx, pairing, sum) : voxen_run_lists(ctx, &sum);
}

typedef struct broadcast_config {
    int32_t combination;
} broadcast_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_INTEGER(broadcast_config, combination, 0, VOXEN_COMBINE_CONCATENATE, VOXEN_COMBINE_ADD),
    {0},
};

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    const voxen_combination combination = ((const broadcast_config *)layer->config)->combination;
    layer->backward_reads_inputs = voxen_scales(combination);
    layer->is_linear = !layer->backward_reads_inputs;
    if (combination != VOXEN_COMBINE_CONCATENATE)
        return voxen_check_same_channels(ctx, layer);
    layer->result.channels += layer->inputs[1].channels;
    return layer->result.channels <= VOXEN_MAX_CHANNELS
               ? VOXEN_OK
               : voxen_fail(ctx, VOXEN_ERR_RANGE, "it has more than %d channels",
                            VOXEN_MAX_CHANNELS);
}

static voxen_status locate(voxen_context *ctx, voxen_locating *place)
{
    return voxen_locate_beside_items(ctx, place, place->inputs[0]);
}

static voxen_pairing pairing_of(const voxen_call *call)
{
    const broadcast_config *config = call->layer->config;
    return (voxen_pairing){call->maps.point_maps[0], &call->inputs[0], &call->inputs[1],
                           (voxen_combination)config->combination};
}

static voxen_status forward(voxen_context *ctx, const voxen_call *call)
{
    return voxen_combine_pairs(ctx, pairing_of(call), call->out);
}

static voxen_status backward(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad)
{
    return voxen_combine_pairs_gradient(ctx, pairing_of(call), grad->inputs[0], grad->inputs[1],
                                        grad->out);
}

const voxen_operator voxen_op_broadcast = {
    .info = {"broadcast", "Combines each row with its batch item's in the second input", NULL, 2, 2,
             VOXEN_FLOW_AMONG_POINTS, attributes},
    .config_size = sizeof(broadcast_config),
    .locate = locate,
    .configure = configure,
    .forward = forward,
    .backward = backward,
};

/* The same as calls of their own. */

/* `result` is the output or its gradient. */
static voxen_status check(voxen_context *ctx, voxen_pairing pairing, const char *name,
                          const voxen_matrix *result)
{
    VOXEN_TRY(voxen_point_map_open_simple(ctx, pairing.point_map));
    if ((unsigned)pairing.combination > VOXEN_COMBINE_CONCATENATE)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "combination is %d, which is not a voxen_combination",
                          (int)pairing.combination);
    const bool joins = pairing.combination == VOXEN_COMBINE_CONCATENATE;
    const voxen_links *links = &pairing.point_map->links;
    VOXEN_TRY(voxen_check_float_matrix(ctx, "points", pairing.points, links->points, VOXEN_ANY));
    VOXEN_TRY(voxen_check_matrix(ctx, "voxels", pairing.voxels, links->voxels,
                                 joins ? VOXEN_ANY : pairing.points->cols, pairing.points->dtype));
    return voxen_check_matrix(ctx, name, result, links->points,
                              pairing.points->cols + (joins ? pairing.voxels->cols : 0),
                              pairing.points->dtype);
}

static voxen_status checked_forward(voxen_context *ctx, voxen_pairing pairing,
                                    const voxen_matrix *out)
{
    VOXEN_TRY(check(ctx, pairing, "out", out));
    const bool joins = pairing.combination == VOXEN_COMBINE_CONCATENATE;
    if (joins || out->data != pairing.points->data || out->stride != pairing.points->stride)
        VOXEN_TRY(voxen_check_disjoint(ctx, "out", out, "points", pairing.points));
    VOXEN_TRY(voxen_check_disjoint(ctx, "out", out, "voxels", pairing.voxels));
    return voxen_combine_pairs(ctx, pairing, out);
}

voxen_status voxen_broadcast(voxen_context *ctx, voxen_point_map *point_map,
                             const voxen_matrix *out, const voxen_matrix *points,
                             const voxen_matrix *voxels, voxen_combination combination)
{
    const voxen_pairing pairing = {point_map, points, voxels, combination};
    return VOXEN_CALL(ctx, checked_forward(ctx, pairing, out));
}

static voxen_status check_gradient(voxen_context *ctx, voxen_pairing pairing, const char *name,
                                   const voxen_matrix *gradient, const voxen_matrix *like,
                                   const voxen_matrix *grad_out)
{
    if (!gradient)
        return VOXEN_OK;
    VOXEN_TRY(voxen_check_matrix(ctx, name, gradient, like->rows, like->cols, like->dtype));
    VOXEN_TRY(voxen_check_disjoint(ctx, name, gradient, "points", pairing.points));
    VOXEN_TRY(voxen_check_disjoint(ctx, name, gradient, "voxels", pairing.voxels));
    return voxen_check_disjoint(ctx, name, gradient, "grad_out", grad_out);
}

static voxen_status checked_backward(voxen_context *ctx, voxen_pairing pairing,
                                     const voxen_matrix *grad_points,
                                     const voxen_matrix *grad_voxels, const voxen_matrix *grad_out)
{
    VOXEN_TRY(check(ctx, pairing, "grad_out", grad_out));
    VOXEN_TRY(check_gradient(ctx, pairing, "grad_points", grad_points, pairing.points, grad_out));
    VOXEN_TRY(check_gradient(ctx, pairing, "grad_voxels", grad_voxels, pairing.voxels, grad_out));
    if (grad_points && grad_voxels)
        VOXEN_TRY(
            voxen_check_disjoint(ctx, "grad_points", grad_points, "grad_voxels", grad_voxels));
    return voxen_combine_pairs_gradient(ctx, pairing, grad_points, grad_voxels, grad_out);
}

voxen_status voxen_broadcast_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                      const voxen_matrix *grad_points,
                                      const voxen_matrix *grad_voxels, const voxen_matrix *grad_out,
                                      const voxen_matrix *points, const voxen_matrix *voxels,
                                      voxen_combination combination)
{
    const voxen_pairing pairing = {point_map, points, voxels, combination};
    return VOXEN_CALL(ctx, checked_backward(ctx, pairing, grad_points, grad_voxels, grad_out));
}
