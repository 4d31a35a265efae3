#include "core/matrix.h"
#include "ops/layer/operator.h"

#include <float.h>

typedef struct activation_config {
    int32_t function;
    double a, b;
} activation_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_INTEGER(activation_config, function, VOXEN_LINEAR, VOXEN_GELU_TANH, VOXEN_LINEAR),
    VOXEN_NUMBER(activation_config, a, -FLT_MAX, FLT_MAX, 1),
    VOXEN_NUMBER(activation_config, b, -FLT_MAX, FLT_MAX, 0),
    {0},
};

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    (void)ctx;
    const activation_config *config = layer->config;
    layer->activation = (voxen_activation){(voxen_function)config->function, config->a, config->b};
    layer->backward_reads_inputs = true;
    return VOXEN_OK;
}

static voxen_status backward(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad)
{
    const voxen_activation_gradient job = {grad->inputs[0], grad->out, &call->inputs[0],
                                           call->layer->activation};
    return voxen_is_empty(grad->out) ? VOXEN_OK : ctx->primitives->activation_gradient(ctx, &job);
}

const voxen_operator voxen_op_activation = {
    .info = {"activation", "A function of each element", NULL, 1, 1, VOXEN_FLOW_ROWS, attributes},
    .config_size = sizeof(activation_config),
    .stage = VOXEN_STAGE_ACTIVATION,
    .configure = configure,
    .forward = voxen_apply_epilogue,
    .backward = backward,
};
