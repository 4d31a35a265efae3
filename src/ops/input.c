/* No step runs it: its value is the caller's tensor. */
#include "ops/layer/attributes.h"
#include "ops/layer/operator.h"

typedef struct input_config {
    int32_t channels, dtype;
    int32_t shape[VOXEN_MAX_DIMS];
    bool field;
} input_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_INTEGER(input_config, channels, 1, VOXEN_MAX_CHANNELS, VOXEN_REQUIRED),
    VOXEN_FLAG(input_config, field),
    VOXEN_INTEGER(input_config, dtype, VOXEN_RUN_DTYPE, VOXEN_F64, VOXEN_RUN_DTYPE),
    VOXEN_AXES(input_config, shape, 0, INT32_MAX, 0),
    {0},
};

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    const input_config *config = layer->config;
    layer->result = (voxen_value_type){config->channels, config->dtype};
    layer->takes_field = config->field;
    layer->shape = voxen_find_attribute(layer->node, "shape") ? config->shape : NULL;
    if (layer->shape && config->field)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "a field has no shape");
    return VOXEN_OK;
}

const voxen_operator voxen_op_input = {
    .info = {"input",
             "The caller's features: on a map, or with `field` on [points](#fields). With `shape`, "
             "a coordinate outside 0 up to that is an error",
             NULL, 0, 0, VOXEN_FLOW_ROWS, attributes},
    .config_size = sizeof(input_config),
    .starts_pyramid = true,
    .configure = configure,
};
