#include "ops/parts/product.h"

typedef struct linear_config {
    int32_t out_channels;
    bool bias;
} linear_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_INTEGER(linear_config, out_channels, 1, VOXEN_MAX_CHANNELS, VOXEN_REQUIRED),
    VOXEN_FLAG(linear_config, bias),
    {0},
};

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    (void)ctx;
    const linear_config *config = layer->config;
    layer->result.channels = config->out_channels;
    const int64_t in = layer->inputs[0].channels, out = config->out_channels;
    const double spread = 1 / sqrt((double)in);
    const voxen_parameter_spec weight = {"linear.weight", VOXEN_PARAMETER_WEIGHT, 2, {out, in}, 0,
                                         spread};
    const voxen_parameter_spec bias = {"linear.bias", VOXEN_PARAMETER_UNDECAYED, 1, {out}, 0,
                                       spread};
    voxen_declare_product(layer, weight, config->bias, bias);
    return VOXEN_OK;
}

static voxen_weights weights_of(const voxen_layer *layer, const voxen_matrix *matrix)
{
    return voxen_layer_weights(layer, matrix, 1, true);
}

const voxen_operator voxen_op_linear = {
    .info = {"linear", "Multiplies each row by a matrix",
             "`NAME.linear.weight` [out, in]; `NAME.linear.bias` [out]", 1, 1, VOXEN_FLOW_ROWS,
             attributes},
    .config_size = sizeof(linear_config),
    .stage = VOXEN_STAGE_PRODUCT,
    .configure = configure,
    .forward = voxen_product_forward,
    .backward = voxen_product_backward,
    .weights = weights_of,
};
