/* The operators with weights: "conv" and "linear". */
#include "coords/window.h"
#include "net/run.h"
#include "ops/conv.h"

#include <math.h>

typedef struct conv_config {
    voxen_window window;
    int32_t offsets[]; /* Of a custom region. */
} conv_config;

static int32_t in_channels_of(const voxen_net *net, const voxen_layer *layer)
{
    return net->layers[layer->node.inputs[0]]->channels;
}

static voxen_status declare_bias(voxen_context *ctx, voxen_net *net, voxen_layer *layer,
                                 const voxen_parameter_spec *spec)
{
    bool has_bias = false;
    VOXEN_TRY(voxen_read_flag(ctx, &has_bias, &layer->node, "bias"));
    if (has_bias) {
        VOXEN_TRY(voxen_declare_parameter(ctx, net, layer, spec));
        layer->bias = voxen_layer_parameter(net, layer, layer->parameter_count - 1);
    }
    return VOXEN_OK;
}

static size_t conv_config_size(const voxen_node *node)
{
    const voxen_attribute *offsets = voxen_find_attribute(node, "offsets");
    return sizeof(conv_config) + (offsets ? (size_t)offsets->count * sizeof(int32_t) : 0);
}

static voxen_status read_window(voxen_context *ctx, conv_config *config, const voxen_node *node,
                                int32_t dims)
{
    voxen_window given = {.struct_size = sizeof given};
    int32_t region = VOXEN_REGION_CUBE;
    VOXEN_TRY(voxen_read_integers(ctx, given.size, dims, node, "size", 1, INT32_MAX));
    VOXEN_TRY(voxen_read_integers(ctx, given.stride, dims, node, "stride", 1, INT32_MAX));
    VOXEN_TRY(voxen_read_integers(ctx, given.dilation, dims, node, "dilation", 1, INT32_MAX));
    VOXEN_TRY(voxen_read_integers(ctx, &region, 1, node, "region", 0, VOXEN_REGION_CUSTOM));
    VOXEN_TRY(voxen_read_flag(ctx, &given.transposed, node, "transposed"));
    given.region = (voxen_region)region;

    const voxen_attribute *offsets = voxen_find_attribute(node, "offsets");
    if ((offsets != NULL) != (region == VOXEN_REGION_CUSTOM))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "attribute \"offsets\" goes with a custom region, and with no other");
    if (offsets) {
        if (offsets->count % dims != 0)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "attribute \"offsets\" has %d values, which is no multiple of %d",
                              offsets->count, dims);
        VOXEN_TRY(voxen_read_integers(ctx, config->offsets, offsets->count, node, "offsets",
                                      INT32_MIN, INT32_MAX));
        given.offset_count = offsets->count / dims;
        given.offsets = config->offsets;
    }
    return voxen_read_window(ctx, &config->window, &given, dims);
}

/* Such a layer is a matrix product on its input's map. */
static bool is_pointwise(const voxen_window *window, int32_t dims)
{
    if (window->offset_count != 1)
        return false;
    for (int32_t axis = 0; axis < dims; axis++)
        if (window->stride[axis] != 1 ||
            (window->region == VOXEN_REGION_CUSTOM && window->offsets[axis] != 0))
            return false;
    return true;
}

static voxen_status configure_conv(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    conv_config *config = layer->config;
    const voxen_window *window = &config->window;
    VOXEN_TRY(voxen_read_channels(ctx, &layer->channels, &layer->node, "out_channels"));
    VOXEN_TRY(read_window(ctx, config, &layer->node, net->dims));

    const int64_t volume = window->offset_count;
    const int64_t in = in_channels_of(net, layer);
    const int64_t out = layer->channels;
    const double spread = 1 / sqrt((double)(volume * (window->transposed ? out : in)));
    voxen_parameter_spec kernel = {"kernel", VOXEN_PARAMETER_WEIGHT, 2, {in, out}, 0, spread};
    if (!is_pointwise(window, net->dims)) {
        kernel = (voxen_parameter_spec){"kernel", kernel.kind, 3, {volume, in, out}, 0, spread};
        layer->window = window;
    }
    VOXEN_TRY(voxen_declare_parameter(ctx, net, layer, &kernel));
    const voxen_parameter_spec bias = {"bias", VOXEN_PARAMETER_UNDECAYED, 2, {1, out}, 0, spread};
    return declare_bias(ctx, net, layer, &bias);
}

static voxen_weights conv_weights(const voxen_net *net, const voxen_layer *layer)
{
    const conv_config *config = layer->config;
    return voxen_weights_from_matrix(&voxen_layer_parameter(net, layer, 0)->view.value,
                                     config->window.offset_count);
}

static voxen_status configure_linear(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    VOXEN_TRY(voxen_read_channels(ctx, &layer->channels, &layer->node, "out_channels"));
    const int64_t in = in_channels_of(net, layer);
    const int64_t out = layer->channels;
    const double spread = 1 / sqrt((double)in);
    const voxen_parameter_spec specs[] = {
        {"linear.weight", VOXEN_PARAMETER_WEIGHT, 2, {out, in}, 0, spread},
        {"linear.bias", VOXEN_PARAMETER_UNDECAYED, 1, {out}, 0, spread},
    };
    VOXEN_TRY(voxen_declare_parameter(ctx, net, layer, &specs[0]));
    return declare_bias(ctx, net, layer, &specs[1]);
}

static voxen_weights linear_weights(const voxen_net *net, const voxen_layer *layer)
{
    const voxen_matrix *matrix = &voxen_layer_parameter(net, layer, 0)->view.value;
    return (voxen_weights){.data = matrix->data,
                           .volume = 1,
                           .in_channels = (int32_t)matrix->cols,
                           .out_channels = (int32_t)matrix->rows,
                           .groups = 1,
                           .offset_stride = matrix->rows * matrix->cols,
                           .in_stride = 1,
                           .out_stride = matrix->cols,
                           .dtype = matrix->dtype,
                           .device = matrix->device};
}

static voxen_status multiply(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                             const voxen_matrix *out, const voxen_epilogue *epilogue)
{
    const voxen_layer *layer = step->head;
    voxen_kernel_map *kernel_map = run->slots[layer->value].kernel_map;
    const voxen_matrix *in = &voxen_input_slot(run, layer, 0)->value.matrix;
    if (run->frozen)
        return voxen_convolve_packed(ctx, kernel_map, out, in, layer->packed, epilogue);
    const voxen_weights weights = layer->op->weights(run->net, layer);
    return voxen_convolve(ctx, kernel_map, out, in, &weights, epilogue);
}

static voxen_status differentiate(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    const voxen_layer *layer = step->head;
    voxen_kernel_map *kernel_map = run->slots[layer->value].kernel_map;
    voxen_slot *input = voxen_input_slot(run, layer, 0);
    const voxen_matrix *grad_out = &run->slots[step->result].gradient.matrix;
    const voxen_weights weights = layer->op->weights(run->net, layer);

    voxen_weights grad_weights = weights;
    grad_weights.data = voxen_layer_parameter(run->net, layer, 0)->view.gradient.data;
    const voxen_matrix *grad_bias = layer->bias ? &layer->bias->view.gradient : NULL;
    VOXEN_TRY(voxen_convolve_weight_gradient(ctx, kernel_map, &grad_weights, grad_bias,
                                             &input->value.matrix, grad_out, run->accumulate));
    if (!input->wants_gradient)
        return VOXEN_OK;

    voxen_held earlier;
    voxen_status status = voxen_open_gradient(ctx, run, input, &earlier);
    if (status == VOXEN_OK)
        status = voxen_convolve_input_gradient(ctx, kernel_map, &input->gradient.matrix, grad_out,
                                               &weights, earlier.present ? &earlier.matrix : NULL);
    voxen_pool_drop(&run->pool, &earlier);
    return status;
}

const voxen_operator voxen_op_conv = {
    .name = "conv",
    .min_inputs = 1,
    .max_inputs = 1,
    .attributes = (const char *const[]){"out_channels", "bias", "size", "stride", "dilation",
                                        "region", "transposed", "offsets", NULL},
    .stage = VOXEN_STAGE_PRODUCT,
    .backward_reads_inputs = true,
    .config_size = conv_config_size,
    .configure = configure_conv,
    .locate = voxen_locate_window,
    .weights = conv_weights,
    .forward = multiply,
    .backward = differentiate,
};

const voxen_operator voxen_op_linear = {
    .name = "linear",
    .min_inputs = 1,
    .max_inputs = 1,
    .attributes = (const char *const[]){"out_channels", "bias", NULL},
    .stage = VOXEN_STAGE_PRODUCT,
    .backward_reads_inputs = true,
    .configure = configure_linear,
    .weights = linear_weights,
    .forward = multiply,
    .backward = differentiate,
};
