/* The operators on batch items: "global_pool", "spread", "broadcast" and "instance_norm". */
#include "coords/manager.h"
#include "net/linked.h"
#include "net/reach.h"
#include "voxen/broadcast.h"
#include "voxen/norm.h"
#include "voxen/quantize.h"
#include "voxen/structure.h"

#include <float.h>

/* The first node that needs the batch items of some rows makes them for all. */
static voxen_status find_items(voxen_context *ctx, voxen_run *run, voxen_slot *slot,
                               const voxen_slot *rows)
{
    slot->items_of = rows;
    for (const voxen_slot *other = run->slots; other < slot; other++) {
        if (other->items_of && voxen_same_rows(other->items_of, rows)) {
            slot->origin = other->origin;
            slot->path = other->path;
            return VOXEN_OK;
        }
    }
    voxen_point_field sites =
        rows->field ? *rows->field : (voxen_point_field){.manager = rows->map->manager};
    if (!rows->field)
        VOXEN_TRY(voxen_map_coordinates(ctx, rows->map, &sites.points));
    VOXEN_TRY(
        voxen_map_batches(ctx, sites.manager, &slot->made_map, &slot->links[0], &sites.points));
    slot->origin = slot->made_map;
    slot->path = slot->links[0];
    return VOXEN_OK;
}

static voxen_status configure_global(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    (void)net;
    return voxen_read_integers(ctx, &layer->mode, 1, &layer->node, "reduction", 0,
                               VOXEN_REDUCE_MAX_TIES);
}

static voxen_status locate_global(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    voxen_slot *slot = &run->slots[layer->value];
    VOXEN_TRY(find_items(ctx, run, slot, voxen_input_slot(run, layer, 0)));
    slot->map = slot->origin;
    return VOXEN_OK;
}

const voxen_operator voxen_op_global_pool = {
    "global_pool",
    VOXEN_REDUCING_ALONG_LINKS,
    .attributes = (const char *const[]){"reduction", NULL},
    .configure = configure_global,
    .locate = locate_global,
};

/* The result is on those rows, and the layer's last input has one for each of their batch items. */
static voxen_status locate_beside_items(voxen_context *ctx, voxen_run *run,
                                        const voxen_layer *layer, const voxen_slot *rows)
{
    voxen_slot *slot = &run->slots[layer->value];
    voxen_adopt_rows(slot, rows);
    VOXEN_TRY(find_items(ctx, run, slot, rows));
    if (voxen_input_slot(run, layer, layer->node.input_count - 1)->map != slot->origin)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "its last input must have one row for each batch item, as global pooling "
                          "of the same items gives");
    return VOXEN_OK;
}

static voxen_status configure_spread(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    (void)net;
    VOXEN_TRY(voxen_read_onto(ctx, &layer->mode, layer));
    return voxen_require_onto(ctx, layer->mode);
}

static voxen_status locate_spread(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    return locate_beside_items(ctx, run, layer, &run->slots[layer->mode]);
}

const voxen_operator voxen_op_spread = {
    "spread",
    VOXEN_SLICING_ALONG_LINKS,
    .attributes = (const char *const[]){"onto", NULL},
    .configure = configure_spread,
    .locate = locate_spread,
};

static voxen_status locate_broadcast(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    return locate_beside_items(ctx, run, layer, voxen_input_slot(run, layer, 0));
}

static voxen_status broadcast(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                              const voxen_matrix *out, const voxen_epilogue *epilogue)
{
    (void)epilogue;
    const voxen_layer *layer = step->head;
    return voxen_broadcast(ctx, voxen_path_of(run, layer), out, voxen_input_of(run, layer, 0),
                           voxen_input_of(run, layer, 1), (voxen_combination)layer->mode);
}

static voxen_status broadcast_terms(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                                    const voxen_matrix *grad_inputs, const voxen_matrix *grad_out)
{
    return voxen_broadcast_gradient(ctx, voxen_path_of(run, layer), &grad_inputs[0],
                                    &grad_inputs[1], grad_out, voxen_input_of(run, layer, 0),
                                    voxen_input_of(run, layer, 1), (voxen_combination)layer->mode);
}

const voxen_operator voxen_op_broadcast = {
    .name = "broadcast",
    .min_inputs = 2,
    .max_inputs = 2,
    .attributes = (const char *const[]){"combination", NULL},
    .backward_reads_inputs = true,
    .configure = voxen_configure_combination,
    .locate = locate_broadcast,
    .forward = broadcast,
    .backward = voxen_backward_by_terms,
    .terms = broadcast_terms,
};

enum { WEIGHT, BIAS, NORM_PARAMETERS };

static voxen_status configure_norm(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    static const double default_epsilon = 1e-8;
    layer->constants[0] = default_epsilon;
    VOXEN_TRY(voxen_read_number(ctx, &layer->constants[0], &layer->node, "epsilon", 0, FLT_MAX));
    const voxen_parameter_spec specs[] = {
        [WEIGHT] = {"weight", VOXEN_PARAMETER_UNDECAYED, 2, {1, layer->channels}, 1, 0},
        [BIAS] = {"bias", VOXEN_PARAMETER_UNDECAYED, 2, {1, layer->channels}, 0, 0},
    };
    VOXEN_TRY(voxen_declare_parameter(ctx, net, layer, &specs[WEIGHT]));
    return voxen_declare_parameter(ctx, net, layer, &specs[BIAS]);
}

static voxen_status locate_norm(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    voxen_slot *slot = &run->slots[layer->value];
    voxen_adopt_rows(slot, voxen_input_slot(run, layer, 0));
    return find_items(ctx, run, slot, slot);
}

static voxen_status normalize(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                              const voxen_matrix *out, const voxen_epilogue *epilogue)
{
    (void)epilogue;
    const voxen_layer *layer = step->head;
    return voxen_instance_norm(ctx, voxen_path_of(run, layer), out, voxen_input_of(run, layer, 0),
                               voxen_parameter_of(run, layer, WEIGHT),
                               voxen_parameter_of(run, layer, BIAS), layer->constants[0]);
}

static voxen_status norm_terms(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                               const voxen_matrix *grad_inputs, const voxen_matrix *grad_out)
{
    voxen_matrix terms[NORM_PARAMETERS];
    VOXEN_TRY(voxen_open_parameter_terms(ctx, run, layer, terms, NORM_PARAMETERS));
    VOXEN_TRY(
        voxen_instance_norm_gradient(ctx, voxen_path_of(run, layer), grad_inputs, &terms[WEIGHT],
                                     &terms[BIAS], grad_out, voxen_input_of(run, layer, 0),
                                     voxen_parameter_of(run, layer, WEIGHT), layer->constants[0]));
    return voxen_add_parameter_terms(ctx, run, layer, terms, NORM_PARAMETERS);
}

const voxen_operator voxen_op_instance_norm = {
    .name = "instance_norm",
    .min_inputs = 1,
    .max_inputs = 1,
    .attributes = (const char *const[]){"epsilon", NULL},
    .backward_reads_inputs = true,
    .configure = configure_norm,
    .locate = locate_norm,
    .forward = normalize,
    .backward = voxen_backward_by_terms,
    .terms = norm_terms,
};
