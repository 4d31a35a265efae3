#include "core/matrix.h"
#include "ops/layer/operator.h"

typedef struct cast_config {
    int32_t dtype;
} cast_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_INTEGER(cast_config, dtype, VOXEN_RUN_DTYPE, VOXEN_F64, VOXEN_RUN_DTYPE),
    {0},
};

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    (void)ctx;
    layer->result.dtype = ((const cast_config *)layer->config)->dtype;
    layer->is_linear = true;
    return VOXEN_OK;
}

static voxen_status backward(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad)
{
    (void)call;
    return voxen_affine(ctx, grad->inputs[0], grad->out, NULL);
}

const voxen_operator voxen_op_cast = {
    .info = {"cast", "Rounds to another type", NULL, 1, 1, VOXEN_FLOW_ROWS, attributes},
    .config_size = sizeof(cast_config),
    .configure = configure,
    .forward = voxen_apply_epilogue,
    .backward = backward,
};
