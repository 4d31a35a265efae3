#include "ops/layer/operator.h"
#include "ops/parts/reduce.h"

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    layer->backward_reads_inputs = true;
    return voxen_check_same_channels(ctx, layer);
}

static voxen_status forward(voxen_context *ctx, const voxen_call *call)
{
    return voxen_calculate(ctx, call->out, &call->inputs[0], VOXEN_MULTIPLY, &call->inputs[1]);
}

static voxen_status backward(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad)
{
    for (int i = 0; i < 2; i++)
        if (grad->inputs[i])
            VOXEN_TRY(voxen_calculate(ctx, grad->inputs[i], grad->out, VOXEN_MULTIPLY,
                                      &call->inputs[1 - i]));
    return VOXEN_OK;
}

const voxen_operator voxen_op_multiply = {
    .info = {"multiply", "The product of two inputs on the same rows", NULL, 2, 2, VOXEN_FLOW_ROWS,
             NULL},
    .configure = configure,
    .forward = forward,
    .backward = backward,
};
