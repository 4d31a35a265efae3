/* Convolution. */
#include "coords/tables.h"
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "ops/layer/window.h"
#include "ops/parts/product.h"
#include "ops/parts/weights.h"

typedef struct conv_config {
    int32_t out_channels, groups;
    bool bias, out_major;
} conv_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_INTEGER(conv_config, out_channels, 1, VOXEN_MAX_CHANNELS, VOXEN_REQUIRED),
    VOXEN_FLAG(conv_config, bias),
    VOXEN_INTEGER(conv_config, groups, 1, INT32_MAX, 1),
    VOXEN_FLAG(conv_config, out_major),
    {0},
};

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    const conv_config *config = layer->config;
    const int32_t groups = config->groups;
    layer->result.channels = config->out_channels;
    if (layer->inputs[0].channels % groups != 0 || config->out_channels % groups != 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%d groups do not divide %d and %d channels",
                          groups, layer->inputs[0].channels, config->out_channels);

    const int64_t volume = voxen_layer_volume(layer), out = config->out_channels;
    const int64_t in = layer->inputs[0].channels / groups;
    const int64_t fan = layer->window->window.transposed && !config->out_major ? out / groups : in;
    const double spread = 1 / sqrt((double)(volume * fan));
    const voxen_parameter_kind kind = VOXEN_PARAMETER_WEIGHT;
    voxen_parameter_spec kernel = {"kernel", kind, 3, {volume, in, out}, 0, spread};
    voxen_parameter_spec bias = {"bias", VOXEN_PARAMETER_UNDECAYED, 2, {1, out}, 0, spread};
    voxen_drop_pointwise_window(layer);
    if (!layer->window)
        kernel = (voxen_parameter_spec){"kernel", kind, 2, {in, out}, 0, spread};
    if (config->out_major) {
        kernel = (voxen_parameter_spec){"weight", kind, 3, {out, volume, in}, 0, spread};
        bias = (voxen_parameter_spec){"bias", bias.kind, 1, {out}, 0, spread};
    }
    voxen_declare_product(layer, kernel, config->bias, bias);
    return VOXEN_OK;
}

static voxen_weights weights_of(const voxen_layer *layer, const voxen_matrix *matrix)
{
    const conv_config *config = layer->config;
    return voxen_layer_weights(layer, matrix, config->groups, config->out_major);
}

const voxen_operator voxen_op_conv = {
    .info = {"conv", "Convolution",
             "`NAME.kernel` [offsets, in / groups, out], without the first axis if pointwise; "
             "`NAME.bias` [1, out]. With `out_major`: `NAME.weight` [out, offsets, in]; "
             "`NAME.bias` [out]",
             1, 1, VOXEN_FLOW_WINDOW, attributes},
    .config_size = sizeof(conv_config),
    .onto = VOXEN_ONTO_OPTIONAL,
    .locate = voxen_locate_window,
    .stage = VOXEN_STAGE_PRODUCT,
    .configure = configure,
    .forward = voxen_product_forward,
    .backward = voxen_product_backward,
    .weights = weights_of,
};

/* The same as calls of their own. */

/* The features, or their gradients, on one side of a layer. */
typedef struct side {
    const char *name;
    const voxen_matrix *matrix;
    int64_t channels;
} side;

static voxen_status check_sides(voxen_context *ctx, voxen_kernel_map *kernel_map, side in, side out)
{
    int64_t in_rows, out_rows;
    VOXEN_TRY(voxen_kernel_map_open(ctx, kernel_map, &in_rows, &out_rows));
    VOXEN_TRY(voxen_check_float_matrix(ctx, in.name, in.matrix, in_rows, in.channels));
    return voxen_check_matrix(ctx, out.name, out.matrix, out_rows, out.channels, in.matrix->dtype);
}

static voxen_status check_layer_weights(voxen_context *ctx, const char *name,
                                        const voxen_kernel_map *kernel_map,
                                        const voxen_weights *weights)
{
    VOXEN_CHECK_NOT_NULL(ctx, kernel_map);
    return voxen_check_weights(ctx, name, weights, voxen_kernel_map_volume(kernel_map));
}

static voxen_status read_bias(voxen_context *ctx, voxen_epilogue *epilogue, const voxen_matrix *out,
                              const voxen_matrix *bias)
{
    *epilogue = (voxen_epilogue){0};
    if (!bias)
        return VOXEN_OK;
    VOXEN_TRY(voxen_check_float_matrix(ctx, "bias", bias, 1, out->cols));
    VOXEN_TRY(voxen_check_disjoint(ctx, "out", out, "bias", bias));
    return voxen_widen_row(ctx, &epilogue->shift, bias, voxen_wide_dtype(out->dtype));
}

voxen_status voxen_check_convolution(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                     const voxen_matrix *out, const voxen_matrix *in,
                                     const voxen_weights *weights)
{
    VOXEN_TRY(check_layer_weights(ctx, "weights", kernel_map, weights));
    VOXEN_TRY(check_sides(ctx, kernel_map, (side){"in", in, weights->in_channels},
                          (side){"out", out, weights->out_channels}));
    const voxen_matrix extent = voxen_weights_extent(weights);
    VOXEN_TRY(voxen_check_disjoint(ctx, "out", out, "in", in));
    return voxen_check_disjoint(ctx, "out", out, "weights", &extent);
}

static voxen_status forward(voxen_context *ctx, voxen_kernel_map *kernel_map,
                            const voxen_matrix *out, const voxen_matrix *in,
                            const voxen_weights *weights, const voxen_matrix *bias)
{
    VOXEN_TRY(voxen_check_convolution(ctx, kernel_map, out, in, weights));
    voxen_epilogue epilogue;
    VOXEN_TRY(read_bias(ctx, &epilogue, out, bias));
    return voxen_convolve(ctx, kernel_map, out, in, (voxen_factor){.weights = weights}, &epilogue);
}

voxen_status voxen_conv_forward(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                const voxen_matrix *out, const voxen_matrix *in,
                                const voxen_weights *weights, const voxen_matrix *bias)
{
    return VOXEN_CALL(ctx, forward(ctx, kernel_map, out, in, weights, bias));
}

static voxen_status forward_packed(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                   const voxen_matrix *out, const voxen_matrix *in,
                                   const voxen_packed_weights *packed, const voxen_matrix *bias)
{
    VOXEN_CHECK_NOT_NULL(ctx, kernel_map);
    VOXEN_CHECK_NOT_NULL(ctx, packed);
    VOXEN_TRY(voxen_check_owner(ctx, "packed", packed->owner));
    const voxen_packed *filter = &packed->filter;
    if (filter->volume != voxen_kernel_map_volume(kernel_map))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "packed has a volume of %d, but the kernel map has %d offsets",
                          filter->volume, voxen_kernel_map_volume(kernel_map));
    VOXEN_TRY(check_sides(ctx, kernel_map,
                          (side){"in", in, (int64_t)filter->in_channels * filter->groups},
                          (side){"out", out, (int64_t)filter->out_channels * filter->groups}));
    if (in->dtype != filter->dtype)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "in has dtype %s, but the weights were packed for %s",
                          voxen_dtype_name(in->dtype), voxen_dtype_name(filter->dtype));
    if (filter->is_tf32 && !ctx->allows_tf32)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the weights were packed for TF32, which the context no longer allows; "
                          "pack them again");
    VOXEN_TRY(voxen_check_disjoint(ctx, "out", out, "in", in));
    voxen_epilogue epilogue;
    VOXEN_TRY(read_bias(ctx, &epilogue, out, bias));
    return voxen_convolve(ctx, kernel_map, out, in, (voxen_factor){.packed = packed}, &epilogue);
}

voxen_status voxen_conv_forward_packed(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                       const voxen_matrix *out, const voxen_matrix *in,
                                       const voxen_packed_weights *packed, const voxen_matrix *bias)
{
    return VOXEN_CALL(ctx, forward_packed(ctx, kernel_map, out, in, packed, bias));
}

static voxen_status input_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                   const voxen_matrix *grad_in, const voxen_matrix *grad_out,
                                   const voxen_weights *weights)
{
    VOXEN_TRY(check_layer_weights(ctx, "weights", kernel_map, weights));
    VOXEN_TRY(check_sides(ctx, kernel_map, (side){"grad_in", grad_in, weights->in_channels},
                          (side){"grad_out", grad_out, weights->out_channels}));
    const voxen_matrix extent = voxen_weights_extent(weights);
    VOXEN_TRY(voxen_check_disjoint(ctx, "grad_in", grad_in, "grad_out", grad_out));
    VOXEN_TRY(voxen_check_disjoint(ctx, "grad_in", grad_in, "weights", &extent));
    return voxen_convolve_input_gradient(ctx, kernel_map, grad_in, grad_out,
                                         (voxen_factor){.weights = weights}, NULL);
}

voxen_status voxen_conv_input_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                       const voxen_matrix *grad_in, const voxen_matrix *grad_out,
                                       const voxen_weights *weights)
{
    return VOXEN_CALL(ctx, input_gradient(ctx, kernel_map, grad_in, grad_out, weights));
}

static voxen_status weight_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                    const voxen_weights *grad_weights,
                                    const voxen_matrix *grad_bias, const voxen_matrix *in,
                                    const voxen_matrix *grad_out)
{
    VOXEN_TRY(check_layer_weights(ctx, "grad_weights", kernel_map, grad_weights));
    VOXEN_TRY(voxen_check_weights_distinct(ctx, "grad_weights", grad_weights));
    VOXEN_TRY(check_sides(ctx, kernel_map, (side){"in", in, grad_weights->in_channels},
                          (side){"grad_out", grad_out, grad_weights->out_channels}));
    const voxen_matrix extent = voxen_weights_extent(grad_weights);
    VOXEN_TRY(voxen_check_disjoint(ctx, "grad_weights", &extent, "in", in));
    VOXEN_TRY(voxen_check_disjoint(ctx, "grad_weights", &extent, "grad_out", grad_out));
    if (grad_bias) {
        VOXEN_TRY(voxen_check_float_matrix(ctx, "grad_bias", grad_bias, 1, grad_out->cols));
        VOXEN_TRY(voxen_check_disjoint(ctx, "grad_bias", grad_bias, "in", in));
        VOXEN_TRY(voxen_check_disjoint(ctx, "grad_bias", grad_bias, "grad_out", grad_out));
        VOXEN_TRY(voxen_check_disjoint(ctx, "grad_bias", grad_bias, "grad_weights", &extent));
    }
    return voxen_convolve_weight_gradient(ctx, kernel_map, grad_weights, grad_bias, in, grad_out,
                                          false);
}

voxen_status voxen_conv_weight_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                        const voxen_weights *grad_weights,
                                        const voxen_matrix *grad_bias, const voxen_matrix *in,
                                        const voxen_matrix *grad_out)
{
    return VOXEN_CALL(ctx, weight_gradient(ctx, kernel_map, grad_weights, grad_bias, in, grad_out));
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

static voxen_status workspace(voxen_context *ctx, voxen_kernel_map *kernel_map, size_t *bytes,
                              const voxen_weights *weights, voxen_dtype dtype, uint32_t passes)
{
    VOXEN_CHECK_NOT_NULL(ctx, bytes);
    int64_t in_rows, out_rows;
    VOXEN_TRY(voxen_kernel_map_open(ctx, kernel_map, &in_rows, &out_rows));
    VOXEN_TRY(
        voxen_check_weights_shape(ctx, "weights", weights, voxen_kernel_map_volume(kernel_map)));
    VOXEN_TRY(voxen_check_float_dtype(ctx, "the features", dtype));
    VOXEN_TRY(voxen_check_passes(ctx, passes));

    const int32_t in_channels = weights->in_channels / weights->groups;
    const int32_t out_channels = weights->out_channels / weights->groups;
    const voxen_gemm_shape from_in = {dtype,       weights->volume, in_rows,        out_rows,
                                      in_channels, out_channels,    weights->groups};
    const voxen_gemm_shape from_out = {dtype,        weights->volume, out_rows,       in_rows,
                                       out_channels, in_channels,     weights->groups};
    const size_t wide_row = voxen_aligned((size_t)weights->out_channels * sizeof(double));
    const voxen_primitives *primitives = ctx->primitives;
    const bool has_pairs = in_rows > 0 && out_rows > 0;
    voxen_packed_weights packed;
    *bytes = 0;
    if (passes & VOXEN_PASS_FORWARD)
        *bytes = wide_row + voxen_plan_weights(ctx, &packed, weights, dtype, false) +
                 (has_pairs ? primitives->gather_gemm_scratch(ctx, &from_in) : 0);
    if (passes & VOXEN_PASS_INPUT_GRADIENT)
        *bytes =
            larger(*bytes, voxen_plan_weights(ctx, &packed, weights, dtype, true) +
                               (has_pairs ? primitives->gather_gemm_scratch(ctx, &from_out) : 0));
    if (passes & VOXEN_PASS_WEIGHT_GRADIENT) {
        const bool transposed = voxen_kernel_map_is_transposed(kernel_map);
        const size_t sums =
            primitives->column_sum_scratch && out_rows > 0
                ? primitives->column_sum_scratch(ctx, out_rows, weights->out_channels)
                : 0;
        *bytes = larger(*bytes, wide_row + sums);
        if (has_pairs)
            *bytes = larger(*bytes,
                            primitives->pair_gemm_scratch(ctx, transposed ? &from_out : &from_in));
    }
    return VOXEN_OK;
}

voxen_status voxen_conv_workspace(voxen_context *ctx, voxen_kernel_map *kernel_map, size_t *bytes,
                                  const voxen_weights *weights, voxen_dtype dtype, uint32_t passes)
{
    return VOXEN_CALL(ctx, workspace(ctx, kernel_map, bytes, weights, dtype, passes));
}
