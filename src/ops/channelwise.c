/* Channelwise convolution: a convolution with one group for each channel. */
#include "coords/tables.h"
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "ops/layer/window.h"
#include "ops/parts/product.h"
#include "ops/parts/reduce.h"

#include <inttypes.h>

typedef struct channelwise_config {
    bool bias;
} channelwise_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_FLAG(channelwise_config, bias),
    {0},
};

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    (void)ctx;
    voxen_drop_pointwise_window(layer);
    const int64_t volume = voxen_layer_volume(layer), channels = layer->result.channels;
    const double spread = 1 / sqrt((double)(volume * channels));
    const voxen_parameter_spec kernel = {"kernel", VOXEN_PARAMETER_WEIGHT, 2, {volume, channels}, 0,
                                         spread};
    const voxen_parameter_spec bias = {"bias", VOXEN_PARAMETER_UNDECAYED, 2, {1, channels}, 0,
                                       spread};
    voxen_declare_product(layer, kernel, ((const channelwise_config *)layer->config)->bias, bias);
    return VOXEN_OK;
}

static voxen_weights weights_of(const voxen_layer *layer, const voxen_matrix *matrix)
{
    return voxen_layer_weights(layer, matrix, layer->result.channels, false);
}

const voxen_operator voxen_op_channelwise = {
    .info = {"channelwise", "Convolution of each channel by itself",
             "`NAME.kernel` [offsets, channels]; `NAME.bias` [1, channels]", 1, 1,
             VOXEN_FLOW_WINDOW, attributes},
    .config_size = sizeof(channelwise_config),
    .onto = VOXEN_ONTO_OPTIONAL,
    .locate = voxen_locate_window,
    .stage = VOXEN_STAGE_PRODUCT,
    .configure = configure,
    .forward = voxen_product_forward,
    .backward = voxen_product_backward,
    .weights = weights_of,
};

/* The same as calls of their own. */

/* `kernel` is [volume, channels], with at least one channel. */
static voxen_status view_as_weights(voxen_context *ctx, voxen_weights *weights,
                                    const voxen_matrix *kernel)
{
    if (kernel->cols > INT32_MAX)
        return voxen_fail(ctx, VOXEN_ERR_RANGE, "%" PRId64 " channels are too many", kernel->cols);
    *weights = voxen_weights_from_matrix(kernel, (int32_t)kernel->rows);
    weights->groups = weights->in_channels = weights->out_channels;
    return VOXEN_OK;
}

/* The forward pass, or with the sides exchanged the input gradient. */
static voxen_status convolve(voxen_context *ctx, voxen_kernel_map *kernel_map, voxen_operand to,
                             voxen_operand from, const voxen_matrix *kernel,
                             const voxen_matrix *bias, bool forward)
{
    VOXEN_TRY(voxen_kernel_map_open(ctx, kernel_map, forward ? &from.rows : &to.rows,
                                    forward ? &to.rows : &from.rows));
    VOXEN_TRY(voxen_check_operands(ctx, to, from));
    const voxen_matrix *in = from.matrix;
    VOXEN_TRY(voxen_check_float_matrix(ctx, "kernel", kernel, voxen_kernel_map_volume(kernel_map),
                                       in->cols));
    VOXEN_TRY(voxen_check_disjoint(ctx, to.name, to.matrix, "kernel", kernel));
    if (bias) {
        VOXEN_TRY(voxen_check_float_matrix(ctx, "bias", bias, 1, in->cols));
        VOXEN_TRY(voxen_check_disjoint(ctx, to.name, to.matrix, "bias", bias));
    }
    if (in->cols == 0)
        return VOXEN_OK;

    voxen_weights weights;
    VOXEN_TRY(view_as_weights(ctx, &weights, kernel));
    const voxen_factor factor = {.weights = &weights};
    if (!forward)
        return voxen_convolve_input_gradient(ctx, kernel_map, to.matrix, in, factor, NULL);
    voxen_epilogue epilogue = {0};
    VOXEN_TRY(voxen_widen_row(ctx, &epilogue.shift, bias, voxen_wide_dtype(in->dtype)));
    return voxen_convolve(ctx, kernel_map, to.matrix, in, factor, &epilogue);
}

voxen_status voxen_channelwise_forward(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                       const voxen_matrix *out, const voxen_matrix *in,
                                       const voxen_matrix *kernel, const voxen_matrix *bias)
{
    const voxen_operand to = {"out", out, 0}, from = {"in", in, 0};
    return VOXEN_CALL(ctx, convolve(ctx, kernel_map, to, from, kernel, bias, true));
}

voxen_status voxen_channelwise_input_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                              const voxen_matrix *grad_in,
                                              const voxen_matrix *grad_out,
                                              const voxen_matrix *kernel)
{
    const voxen_operand to = {"grad_in", grad_in, 0}, from = {"grad_out", grad_out, 0};
    return VOXEN_CALL(ctx, convolve(ctx, kernel_map, to, from, kernel, NULL, false));
}

static voxen_status check_gradient(voxen_context *ctx, voxen_operand gradient,
                                   const voxen_matrix *in, const voxen_matrix *grad_out)
{
    VOXEN_TRY(
        voxen_check_float_matrix(ctx, gradient.name, gradient.matrix, gradient.rows, in->cols));
    VOXEN_TRY(voxen_check_disjoint(ctx, gradient.name, gradient.matrix, "in", in));
    return voxen_check_disjoint(ctx, gradient.name, gradient.matrix, "grad_out", grad_out);
}

static voxen_status kernel_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                    const voxen_matrix *grad_kernel, const voxen_matrix *grad_bias,
                                    const voxen_matrix *in, const voxen_matrix *grad_out)
{
    int64_t in_rows, out_rows;
    VOXEN_TRY(voxen_kernel_map_open(ctx, kernel_map, &in_rows, &out_rows));
    const int32_t volume = voxen_kernel_map_volume(kernel_map);
    VOXEN_TRY(voxen_check_float_matrix(ctx, "in", in, in_rows, VOXEN_ANY));
    VOXEN_TRY(voxen_check_matrix(ctx, "grad_out", grad_out, out_rows, in->cols, in->dtype));
    VOXEN_TRY(
        check_gradient(ctx, (voxen_operand){"grad_kernel", grad_kernel, volume}, in, grad_out));
    if (grad_bias) {
        VOXEN_TRY(check_gradient(ctx, (voxen_operand){"grad_bias", grad_bias, 1}, in, grad_out));
        VOXEN_TRY(voxen_check_disjoint(ctx, "grad_bias", grad_bias, "grad_kernel", grad_kernel));
    }
    if (in->cols == 0)
        return VOXEN_OK;
    voxen_weights gradient;
    VOXEN_TRY(view_as_weights(ctx, &gradient, grad_kernel));
    return voxen_convolve_weight_gradient(ctx, kernel_map, &gradient, grad_bias, in, grad_out,
                                          false);
}

voxen_status voxen_channelwise_kernel_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                               const voxen_matrix *grad_kernel,
                                               const voxen_matrix *grad_bias,
                                               const voxen_matrix *in, const voxen_matrix *grad_out)
{
    return VOXEN_CALL(ctx, kernel_gradient(ctx, kernel_map, grad_kernel, grad_bias, in, grad_out));
}
