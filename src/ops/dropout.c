#include "ops/parts/drop.h"

static voxen_status forward(voxen_context *ctx, const voxen_call *call)
{
    return voxen_drop(ctx, call, call->out, &call->inputs[0], call->epilogue.residual, false);
}

static voxen_status backward(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad)
{
    return voxen_drop(ctx, call, grad->inputs[0], grad->out, grad->addend, false);
}

const voxen_operator voxen_op_dropout = {
    .info = {"dropout",
             "In training, zeroes each element with that probability. The others are divided by "
             "their share, unless `unscaled`. `frozen` turns it off",
             NULL, 1, 1, VOXEN_FLOW_ROWS, voxen_drop_attributes},
    .config_size = sizeof(voxen_drop_config),
    .acts_in_training = true,
    .takes_residual = true,
    .forward = forward,
    .backward = backward,
};
