#include "core/matrix.h"
#include "ops/layer/operator.h"

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    for (int32_t i = 1; i < layer->node->input_count; i++) {
        layer->result.channels += layer->inputs[i].channels;
        if (layer->result.channels > VOXEN_MAX_CHANNELS)
            return voxen_fail(ctx, VOXEN_ERR_RANGE, "it has more than %d channels",
                              VOXEN_MAX_CHANNELS);
    }
    return VOXEN_OK;
}

/* Copies the parts that were not written in place. */
static voxen_status forward(voxen_context *ctx, const voxen_call *call)
{
    int64_t column = 0;
    for (int32_t i = 0; i < call->layer->node->input_count; i++) {
        const voxen_matrix *part = &call->inputs[i];
        const voxen_matrix place = voxen_columns(call->out, column, part->cols);
        if (place.data != part->data)
            VOXEN_TRY(voxen_affine(ctx, &place, part, NULL));
        column += part->cols;
    }
    return VOXEN_OK;
}

const voxen_operator voxen_op_concat = {
    .info = {"concat", "The channels of any number of inputs on the same rows", NULL, 1, INT32_MAX,
             VOXEN_FLOW_ROWS, NULL},
    .joins_columns = true,
    .configure = configure,
    .forward = forward,
};
