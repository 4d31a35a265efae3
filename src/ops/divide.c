#include "ops/layer/operator.h"
#include "ops/parts/reduce.h"

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    layer->backward_reads_inputs = true;
    return voxen_check_same_channels(ctx, layer);
}

static voxen_status forward(voxen_context *ctx, const voxen_call *call)
{
    return voxen_calculate(ctx, call->out, &call->inputs[0], VOXEN_DIVIDE, &call->inputs[1]);
}

static voxen_status backward(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad)
{
    const voxen_matrix *divisor = &call->inputs[1], *grad_divisor = grad->inputs[1];
    if (grad->inputs[0])
        VOXEN_TRY(voxen_calculate(ctx, grad->inputs[0], grad->out, VOXEN_DIVIDE, divisor));
    if (!grad_divisor)
        return VOXEN_OK;
    VOXEN_TRY(voxen_calculate(ctx, grad_divisor, grad->out, VOXEN_MULTIPLY, &call->inputs[0]));
    return voxen_calculate(ctx, grad_divisor, grad_divisor, VOXEN_DIVISOR_GRADIENT, divisor);
}

const voxen_operator voxen_op_divide = {
    .info = {"divide", "The quotient of two inputs on the same rows", NULL, 2, 2, VOXEN_FLOW_ROWS,
             NULL},
    .configure = configure,
    .forward = forward,
    .backward = backward,
};
