/* The operators "activation", "multiply", "divide" and "union". */
#include "core/matrix.h"
#include "net/run.h"
#include "voxen/broadcast.h"
#include "voxen/quantize.h"
#include "voxen/structure.h"

#include <float.h>

static voxen_status configure_activation(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    (void)net;
    const voxen_node *node = &layer->node;
    layer->constants[0] = 1;
    VOXEN_TRY(
        voxen_read_integers(ctx, &layer->mode, 1, node, "function", 0, VOXEN_FUNCTION_COUNT - 1));
    VOXEN_TRY(voxen_read_number(ctx, &layer->constants[0], node, "a", -FLT_MAX, FLT_MAX));
    return voxen_read_number(ctx, &layer->constants[1], node, "b", -FLT_MAX, FLT_MAX);
}

/* The function's value, or with `grad_out` its gradient. */
static voxen_status apply(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                          const voxen_matrix *out, const voxen_matrix *grad_out)
{
    const voxen_activation job = {out,
                                  voxen_input_of(run, layer, 0),
                                  grad_out,
                                  (voxen_function)layer->mode,
                                  layer->constants[0],
                                  layer->constants[1]};
    return voxen_is_empty(out) ? VOXEN_OK : ctx->primitives->activate(ctx, &job);
}

static voxen_status activate(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                             const voxen_matrix *out, const voxen_epilogue *epilogue)
{
    (void)epilogue;
    return apply(ctx, run, step->head, out, NULL);
}

const voxen_operator voxen_op_activation = {
    .name = "activation",
    .min_inputs = 1,
    .max_inputs = 1,
    .attributes = (const char *const[]){"function", "a", "b", NULL},
    .backward_reads_inputs = true,
    .configure = configure_activation,
    .forward = activate,
    .backward = voxen_backward_by_terms,
    .terms = apply,
};

static voxen_status combine(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *left,
                            voxen_arithmetic arithmetic, const voxen_matrix *right)
{
    const voxen_combine_job job = {out, left, right, .arithmetic = arithmetic};
    return voxen_is_empty(out) ? VOXEN_OK : ctx->primitives->combine(ctx, &job);
}

static voxen_arithmetic arithmetic_of(const voxen_layer *layer)
{
    return layer->op == &voxen_op_divide ? VOXEN_DIVIDE : VOXEN_MULTIPLY;
}

static voxen_status calculate(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                              const voxen_matrix *out, const voxen_epilogue *epilogue)
{
    (void)epilogue;
    const voxen_layer *layer = step->head;
    return combine(ctx, out, voxen_input_of(run, layer, 0), arithmetic_of(layer),
                   voxen_input_of(run, layer, 1));
}

static voxen_status calculate_terms(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                                    const voxen_matrix *grad_inputs, const voxen_matrix *grad_out)
{
    const voxen_matrix *left = voxen_input_of(run, layer, 0),
                       *right = voxen_input_of(run, layer, 1);
    VOXEN_TRY(combine(ctx, &grad_inputs[0], grad_out, arithmetic_of(layer), right));
    VOXEN_TRY(combine(ctx, &grad_inputs[1], grad_out, VOXEN_MULTIPLY, left));
    return arithmetic_of(layer) == VOXEN_DIVIDE
               ? combine(ctx, &grad_inputs[1], &grad_inputs[1], VOXEN_DIVISOR_GRADIENT, right)
               : VOXEN_OK;
}

#define ON_TWO_OPERANDS                                                                            \
    .min_inputs = 2, .max_inputs = 2, .backward_reads_inputs = true,                               \
    .configure = voxen_configure_combination, .backward = voxen_backward_by_terms

const voxen_operator voxen_op_multiply = {"multiply", ON_TWO_OPERANDS, .forward = calculate,
                                          .terms = calculate_terms};
const voxen_operator voxen_op_divide = {"divide", ON_TWO_OPERANDS, .forward = calculate,
                                        .terms = calculate_terms};

static voxen_status locate_union(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    voxen_slot *slot = &run->slots[layer->value];
    voxen_map *maps[2];
    for (int i = 0; i < 2; i++)
        VOXEN_TRY(voxen_map_of(ctx, &maps[i], run, layer->node.inputs[i]));
    VOXEN_TRY(voxen_map_union(ctx, &slot->made_map, slot->links, maps, 2));
    slot->map = slot->made_map;
    return VOXEN_OK;
}

static voxen_status unite(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                          const voxen_matrix *out, const voxen_epilogue *epilogue)
{
    (void)epilogue;
    const voxen_layer *layer = step->head;
    voxen_point_map **links = run->slots[layer->value].links;
    VOXEN_TRY(voxen_slice(ctx, links[0], out, voxen_input_of(run, layer, 0)));
    return voxen_broadcast(ctx, links[1], out, out, voxen_input_of(run, layer, 1),
                           (voxen_combination)layer->mode);
}

static voxen_status union_terms(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                                const voxen_matrix *grad_inputs, const voxen_matrix *grad_out)
{
    voxen_point_map **links = run->slots[layer->value].links;
    voxen_matrix moved[2]; /* The first operand on the union, and its gradient. */
    for (int i = 0; i < 2; i++)
        VOXEN_TRY(voxen_scratch_matrix(ctx, &moved[i], grad_out->rows, grad_out->cols,
                                       grad_out->dtype, "an operand of a union"));
    VOXEN_TRY(voxen_slice(ctx, links[0], &moved[0], voxen_input_of(run, layer, 0)));
    VOXEN_TRY(voxen_broadcast_gradient(ctx, links[1], &moved[1], &grad_inputs[1], grad_out,
                                       &moved[0], voxen_input_of(run, layer, 1),
                                       (voxen_combination)layer->mode));
    return voxen_slice_gradient(ctx, links[0], &grad_inputs[0], &moved[1]);
}

const voxen_operator voxen_op_union = {
    "union",
    ON_TWO_OPERANDS,
    .attributes = (const char *const[]){"combination", NULL},
    .locate = locate_union,
    .forward = unite,
    .terms = union_terms,
};
