/* From a node to a layer, and the callbacks that many operators share. */
#include "core/matrix.h"
#include "ops/layer/attributes.h"
#include "ops/layer/window.h"

#include <stdlib.h>

static voxen_status read_onto(voxen_context *ctx, voxen_layer *layer, voxen_value value)
{
    layer->onto = VOXEN_NO_VALUE;
    VOXEN_TRY(voxen_read_integers(ctx, &layer->onto, 1, layer->node, "onto", 0, value - 1));
    if (layer->op->onto == VOXEN_ONTO_REQUIRED && layer->onto == VOXEN_NO_VALUE)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "attribute \"onto\" is missing");
    return VOXEN_OK;
}

voxen_status voxen_layer_configure(voxen_context *ctx, voxen_layer *layer, int32_t dims,
                                   voxen_value value)
{
    const voxen_operator *op = layer->op;
    for (int32_t i = 0; i < layer->node->input_count; i++)
        if (layer->inputs[i].dtype == VOXEN_I32)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "input %d holds integers, not features", i);
    if (layer->node->input_count > 0)
        layer->result = layer->inputs[0];
    layer->config = voxen_host_allocate(ctx, 1, op->config_size, "a node");
    if (!layer->config)
        return VOXEN_ERR_MEMORY;
    VOXEN_TRY(voxen_read_attributes(ctx, layer->config, layer->node, op->info.attributes, dims));
    VOXEN_TRY(read_onto(ctx, layer, value));
    if (op->info.flow == VOXEN_FLOW_WINDOW)
        VOXEN_TRY(voxen_read_layer_window(ctx, layer, dims));
    return op->configure ? op->configure(ctx, layer) : VOXEN_OK;
}

void voxen_layer_free(voxen_layer *layer)
{
    free(layer->config);
    free(layer->window);
}

voxen_status voxen_check_same_channels(voxen_context *ctx, voxen_layer *layer)
{
    if (layer->inputs[0].channels == layer->inputs[1].channels)
        return VOXEN_OK;
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "its inputs have %d and %d channels",
                      layer->inputs[0].channels, layer->inputs[1].channels);
}

voxen_status voxen_apply_epilogue(voxen_context *ctx, const voxen_call *call)
{
    return voxen_affine(ctx, call->out, &call->inputs[0], &call->epilogue);
}
