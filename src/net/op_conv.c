/* The operators with weights: "conv" and "linear". */
#include "net/reach.h"
#include "net/run.h"
#include "ops/conv.h"

#include <math.h>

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

static voxen_status read_groups(voxen_context *ctx, const voxen_net *net, voxen_layer *layer)
{
    layer->groups = 1;
    VOXEN_TRY(voxen_read_integers(ctx, &layer->groups, 1, &layer->node, "groups", 1, INT32_MAX));
    if (in_channels_of(net, layer) % layer->groups != 0 || layer->channels % layer->groups != 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%d groups do not divide %d and %d channels",
                          layer->groups, in_channels_of(net, layer), layer->channels);
    return VOXEN_OK;
}

static voxen_status configure_conv(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    VOXEN_TRY(voxen_read_channels(ctx, &layer->channels, &layer->node, "out_channels"));
    VOXEN_TRY(voxen_read_reach(ctx, net, layer));
    VOXEN_TRY(read_groups(ctx, net, layer));
    VOXEN_TRY(voxen_read_flag(ctx, &layer->out_major, &layer->node, "out_major"));

    const voxen_window *window = &layer->reach->window;
    const int64_t volume = window->offset_count, out = layer->channels;
    const int64_t in = in_channels_of(net, layer) / layer->groups;
    const int64_t fan = window->transposed && !layer->out_major ? out / layer->groups : in;
    const double spread = 1 / sqrt((double)(volume * fan));
    const voxen_parameter_kind kind = VOXEN_PARAMETER_WEIGHT;
    voxen_parameter_spec kernel = {"kernel", kind, 3, {volume, in, out}, 0, spread};
    voxen_parameter_spec bias = {"bias", VOXEN_PARAMETER_UNDECAYED, 2, {1, out}, 0, spread};
    if (voxen_is_pointwise(layer->reach, net->dims)) {
        kernel = (voxen_parameter_spec){"kernel", kind, 2, {in, out}, 0, spread};
        layer->reach = NULL;
    }
    if (layer->out_major) {
        kernel = (voxen_parameter_spec){"weight", kind, 3, {out, volume, in}, 0, spread};
        bias = (voxen_parameter_spec){"bias", bias.kind, 1, {out}, 0, spread};
    }
    VOXEN_TRY(voxen_declare_parameter(ctx, net, layer, &kernel));
    return declare_bias(ctx, net, layer, &bias);
}

static voxen_weights weights_of(const voxen_net *net, const voxen_layer *layer)
{
    const voxen_matrix *matrix = &voxen_layer_parameter(net, layer, 0)->view.value;
    const int32_t volume = layer->reach ? layer->reach->window.offset_count : 1;
    const int64_t in = in_channels_of(net, layer) / layer->groups, out = layer->channels;
    return (voxen_weights){.data = matrix->data,
                           .volume = volume,
                           .in_channels = in_channels_of(net, layer),
                           .out_channels = layer->channels,
                           .groups = layer->groups,
                           .offset_stride = layer->out_major ? in : in * out,
                           .in_stride = layer->out_major ? 1 : out,
                           .out_stride = layer->out_major ? volume * in : 1,
                           .dtype = matrix->dtype,
                           .device = matrix->device};
}

static voxen_status configure_linear(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    VOXEN_TRY(voxen_read_channels(ctx, &layer->channels, &layer->node, "out_channels"));
    layer->groups = 1;
    layer->out_major = true;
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

static voxen_status multiply(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                             const voxen_matrix *out, const voxen_epilogue *epilogue)
{
    const voxen_layer *layer = step->head;
    const voxen_slot *slot = &run->slots[layer->value];
    return voxen_convolve_packed(ctx, slot->kernel_map, out, voxen_input_of(run, layer, 0),
                                 run->frozen ? layer->packed : &slot->packed, epilogue);
}

static voxen_status differentiate(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    const voxen_layer *layer = step->head;
    voxen_kernel_map *kernel_map = run->slots[layer->value].kernel_map;
    voxen_slot *input = voxen_input_slot(run, layer, 0);
    const voxen_matrix *grad_out = &run->slots[step->result].gradient.matrix;

    voxen_weights grad_weights = weights_of(run->net, layer);
    grad_weights.data = voxen_layer_parameter(run->net, layer, 0)->view.gradient.data;
    const voxen_matrix *grad_bias = layer->bias ? &layer->bias->view.gradient : NULL;
    VOXEN_TRY(voxen_convolve_weight_gradient(ctx, kernel_map, &grad_weights, grad_bias,
                                             &input->value.matrix, grad_out, run->accumulate));
    if (!input->wants_gradient)
        return VOXEN_OK;

    voxen_held earlier;
    voxen_status status = voxen_open_gradient(ctx, run, input, &earlier);
    if (status == VOXEN_OK)
        status = voxen_convolve_input_gradient_packed(ctx, kernel_map, &input->gradient.matrix,
                                                      grad_out, &run->slots[layer->value].packed,
                                                      earlier.present ? &earlier.matrix : NULL);
    voxen_pool_drop(&run->pool, &earlier);
    return status;
}

const voxen_operator voxen_op_conv = {
    .name = "conv",
    .min_inputs = 1,
    .max_inputs = 1,
    .attributes = (const char *const[]){VOXEN_REACH_ATTRIBUTES, "out_channels", "bias", "groups",
                                        "out_major", NULL},
    .stage = VOXEN_STAGE_PRODUCT,
    .backward_reads_inputs = true,
    .config_size = voxen_reach_size,
    .configure = configure_conv,
    .locate = voxen_locate_reach,
    .weights = weights_of,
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
    .weights = weights_of,
    .forward = multiply,
    .backward = differentiate,
};
