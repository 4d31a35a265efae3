#include "ops/parts/row_norm.h"

#include <float.h>

typedef struct layer_norm_config {
    double epsilon;
    bool plain;
} layer_norm_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_NUMBER(layer_norm_config, epsilon, 0, FLT_MAX, 1e-5),
    VOXEN_FLAG(layer_norm_config, plain),
    {0},
};

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    (void)ctx;
    const layer_norm_config *config = layer->config;
    if (!config->plain)
        voxen_declare_weight_and_bias(layer);
    layer->backward_reads_inputs = true;
    return VOXEN_OK;
}

static voxen_row_norm job_of(const voxen_layer *layer)
{
    const layer_norm_config *config = layer->config;
    return (voxen_row_norm){VOXEN_STANDARDIZE, .groups = 1, .epsilon = config->epsilon};
}

static voxen_status forward(voxen_context *ctx, const voxen_call *call)
{
    return voxen_row_norm_forward(ctx, call, job_of(call->layer));
}

static voxen_status describe(voxen_context *ctx, voxen_row_norm *job, const voxen_call *call)
{
    *job = job_of(call->layer);
    return voxen_describe_row_norm(ctx, job, call);
}

static voxen_status backward(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad)
{
    return voxen_row_norm_backward(ctx, call, grad, job_of(call->layer));
}

const voxen_operator voxen_op_layer_norm = {
    .info = {"layer_norm", "Normalises the channels of each row",
             "`NAME.weight`, `NAME.bias` [channels], unless `plain`", 1, 1, VOXEN_FLOW_ROWS,
             attributes},
    .config_size = sizeof(layer_norm_config),
    .takes_residual = true,
    .configure = configure,
    .forward = forward,
    .backward = backward,
    .layer_norm = describe,
};
