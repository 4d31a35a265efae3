#include "ops/layer/operator.h"

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    (void)ctx;
    layer->result = (voxen_value_type){1, VOXEN_I32};
    return VOXEN_OK;
}

static voxen_status forward(voxen_context *ctx, const voxen_call *call)
{
    return call->out->rows > 0 ? ctx->primitives->find_maxima(ctx, call->out, &call->inputs[0])
                               : VOXEN_OK;
}

const voxen_operator voxen_op_argmax = {
    .info = {"argmax", "The channel of each row's first maximum, as i32. NaN counts as the largest",
             NULL, 1, 1, VOXEN_FLOW_ROWS, NULL},
    .configure = configure,
    .forward = forward,
};
