/* No step runs it: its value is the caller's tensor. */
#include "ops/layer/operator.h"

typedef struct input_config {
    int32_t channels, dtype;
    bool field;
} input_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_INTEGER(input_config, channels, 1, VOXEN_MAX_CHANNELS, VOXEN_REQUIRED),
    VOXEN_FLAG(input_config, field),
    VOXEN_INTEGER(input_config, dtype, VOXEN_RUN_DTYPE, VOXEN_F64, VOXEN_RUN_DTYPE),
    {0},
};

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    (void)ctx;
    const input_config *config = layer->config;
    layer->result = (voxen_value_type){config->channels, config->dtype};
    layer->takes_field = config->field;
    return VOXEN_OK;
}

const voxen_operator voxen_op_input = {
    .info = {"input", "The caller's features: on a map, or with `field` on [points](#fields)", NULL,
             0, 0, VOXEN_FLOW_ROWS, attributes},
    .config_size = sizeof(input_config),
    .starts_pyramid = true,
    .configure = configure,
};
