#include "ops/layer/operator.h"

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    (void)ctx;
    layer->activation.function = VOXEN_RELU;
    return VOXEN_OK;
}

const voxen_operator voxen_op_relu = {
    .info = {"relu", "Sets negative values to 0", NULL, 1, 1, VOXEN_FLOW_ROWS, NULL},
    .stage = VOXEN_STAGE_ACTIVATION,
    .configure = configure,
    .forward = voxen_apply_epilogue,
};
