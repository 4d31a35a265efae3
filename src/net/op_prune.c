/* The operator "prune", whose map depends on features. */
#include "core/matrix.h"
#include "net/linked.h"
#include "voxen/structure.h"

static voxen_status configure(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    const int32_t channels = net->layers[layer->node.inputs[1]]->channels;
    return channels == 1 ? VOXEN_OK
                         : voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                                      "its mask has %d channels, expected 1", channels);
}

static voxen_status locate(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    voxen_slot *slot = &run->slots[layer->value];
    const voxen_matrix *values = voxen_input_of(run, layer, 1);
    voxen_map *map;
    voxen_matrix mask;
    VOXEN_TRY(voxen_map_of(ctx, &map, run, layer->node.inputs[0]));
    VOXEN_TRY(voxen_check_shared_rows(ctx, run, layer));
    VOXEN_TRY(voxen_scratch_matrix(ctx, &mask, values->rows, 1, VOXEN_I32, "a mask"));
    /* A pass that is to take the most memory keeps every row. */
    if (mask.rows > 0)
        VOXEN_TRY(ctx->primitives->mark_nonzero(ctx, mask.data, mask.rows,
                                                run->net->stand_ins ? NULL : values));
    VOXEN_TRY(voxen_map_prune(ctx, &slot->made_map, &slot->links[0], map, &mask));
    slot->map = slot->made_map;
    slot->path = slot->links[0];
    return VOXEN_OK;
}

/* The mask gets no gradient. */
static voxen_status backward(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    voxen_step of_features = *step;
    of_features.input_count = 1;
    return voxen_backward_by_terms(ctx, run, &of_features);
}

const voxen_operator voxen_op_prune = {
    .name = "prune",
    .min_inputs = 2,
    .max_inputs = 2,
    .locates_by_features = true,
    .starts_pyramid = true,
    .configure = configure,
    .locate = locate,
    .forward = voxen_slice_along,
    .backward = backward,
    .terms = voxen_slice_terms,
};
