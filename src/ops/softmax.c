#include "ops/parts/row_norm.h"

typedef struct softmax_config {
    bool log;
} softmax_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_FLAG(softmax_config, log),
    {0},
};

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    (void)ctx;
    layer->backward_reads_inputs = true;
    return VOXEN_OK;
}

static voxen_row_norm job_of(const voxen_layer *layer)
{
    const softmax_config *config = layer->config;
    return (voxen_row_norm){config->log ? VOXEN_LOG_SOFTMAX : VOXEN_SOFTMAX, .groups = 1};
}

static voxen_status forward(voxen_context *ctx, const voxen_call *call)
{
    return voxen_row_norm_forward(ctx, call, job_of(call->layer));
}

static voxen_status backward(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad)
{
    return voxen_row_norm_backward(ctx, call, grad, job_of(call->layer));
}

const voxen_operator voxen_op_softmax = {
    .info = {"softmax", "Turns each row's channels into probabilities, or into their logarithms",
             NULL, 1, 1, VOXEN_FLOW_ROWS, attributes},
    .config_size = sizeof(softmax_config),
    .takes_residual = true,
    .configure = configure,
    .forward = forward,
    .backward = backward,
};
