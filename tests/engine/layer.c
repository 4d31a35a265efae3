#include "engine/layer.h"

#include <inttypes.h>
#include <math.h>

enum { LARGEST_VALUE = 3, REGISTER_ROUTE_CHANNELS = 32, RESIDENT_ROUTE_CHANNELS = 512 };
static const double default_density = 0.3;

static bool is_16_bit(voxen_dtype dtype)
{
    return dtype == VOXEN_F16 || dtype == VOXEN_BF16;
}

static voxen_dtype weight_type(const layer *conv, voxen_dtype features)
{
    return is_16_bit(features) && !conv->spec.narrow_weights ? VOXEN_F32 : features;
}

static int32_t group_inputs(const layer *conv)
{
    return conv->spec.in_channels / conv->spec.groups;
}

static int32_t group_outputs(const layer *conv)
{
    return conv->spec.out_channels / conv->spec.groups;
}

static test_random seed_of(const layer_spec *spec)
{
    return (test_random){(uint64_t)(spec->rows * 389 + spec->in_channels) * 389 +
                         (uint64_t)spec->out_channels};
}

static test_values small_integers(test_random *random, int64_t rows, int64_t cols)
{
    return test_random_integers(random, rows, cols, -LARGEST_VALUE, LARGEST_VALUE);
}

layer layer_on(voxen_context *ctx, const char *name, voxen_kernel_map *kernel_map,
               test_values neighbours, layer_spec spec)
{
    spec.groups = model_or_one(spec.groups);
    layer conv = {.spec = spec, .kernel_map = kernel_map, .neighbours = neighbours};
    const int64_t in_rows = test_map_rows(ctx, voxen_kernel_map_input(kernel_map));
    conv.name = test_format(
        "%s, volume %" PRId64 ", rows %" PRId64 " to %" PRId64 ", channels %d to %d%s%s%s, %s%s",
        name, neighbours.cols, in_rows, neighbours.rows, spec.in_channels, spec.out_channels,
        spec.groups > 1 ? test_format(" in %d groups", spec.groups) : "", spec.bias ? ", bias" : "",
        spec.narrow_weights ? ", narrow weights" : "", test_layout_name(spec.layout),
        spec.order ? test_format(", weight order %d", spec.order) : "");

    test_random random = seed_of(&spec);
    conv.inputs.in = small_integers(&random, in_rows, spec.in_channels);
    conv.inputs.weights =
        small_integers(&random, neighbours.cols * group_inputs(&conv), spec.out_channels);
    conv.inputs.bias = small_integers(&random, 1, spec.out_channels);
    conv.inputs.grad_out = small_integers(&random, neighbours.rows, spec.out_channels);
    return conv;
}

layer layer_create(voxen_context *ctx, layer_spec spec)
{
    const int32_t stride = model_or_one(spec.stride);
    const char *name =
        test_format("size %d stride %d%s", spec.size, stride, spec.transposed ? " transposed" : "");
    test_case("maps for %s, %" PRId64 " rows", name, spec.rows);
    voxen_window window = voxen_window_cube(spec.size, stride);
    window.transposed = spec.transposed;

    test_random random = seed_of(&spec);
    const test_values fine =
        test_cloud(&random, spec.rows, 3, 2, spec.density > 0 ? spec.density : default_density);
    const test_values coarse = model_insert(model_snapped(fine, window.stride)).coordinates;
    voxen_map *map = test_map(ctx, fine);
    voxen_kernel_map *kernel_map =
        test_kernel_map(ctx, spec.transposed ? test_strided(ctx, map, stride) : map, NULL, window);

    const voxen_geometry geometry =
        model_geometry(model_offsets(&window, 3, (const int32_t[]){1, 1, 1}), spec.transposed);
    const test_values neighbours = spec.transposed ? model_neighbours(coarse, fine, &geometry)
                                                   : model_neighbours(fine, coarse, &geometry);
    return layer_on(ctx, name, kernel_map, neighbours, spec);
}

/* Adds what one input row and one output row that meet under offset `j` contribute. */
static void add_pair(const layer *conv, const layer_results *sums, const layer_inputs *inputs,
                     int64_t j, int64_t in_row, int64_t out_row)
{
    const int64_t ins = group_inputs(conv);
    const int64_t outs = group_outputs(conv);
    for (int64_t channel = 0; channel < conv->spec.in_channels; channel++) {
        const int64_t first = channel / ins * outs;
        const int64_t weight_row = j * ins + channel % ins;
        const double in = test_row(inputs->in, in_row)[channel];
        const double *weights = test_row(inputs->weights, weight_row) + first;
        const double *grad_out = test_row(inputs->grad_out, out_row) + first;
        double *out = test_row(sums->out, out_row) + first;
        double *grad_weights = test_row(sums->grad_weights, weight_row) + first;
        double grad_in = 0;
        for (int64_t o = 0; o < outs; o++) {
            out[o] += in * weights[o];
            grad_weights[o] += in * grad_out[o];
            grad_in += grad_out[o] * weights[o];
        }
        test_row(sums->grad_in, in_row)[channel] += grad_in;
    }
}

static layer_results convolve(const layer *conv, const layer_inputs *inputs)
{
    const int64_t outs = conv->spec.out_channels;
    const layer_results sums = {test_zeros(conv->neighbours.rows, outs),
                                test_zeros(inputs->in.rows, inputs->in.cols),
                                test_zeros(inputs->weights.rows, outs), test_zeros(1, outs)};
    for (int64_t j = 0; j < conv->neighbours.cols; j++)
        for (int64_t row = 0; row < conv->neighbours.rows; row++)
            if (test_row(conv->neighbours, row)[j] >= 0)
                add_pair(conv, &sums, inputs, j, (int64_t)test_row(conv->neighbours, row)[j], row);
    for (int64_t i = 0; conv->spec.bias && i < sums.out.rows * outs; i++) {
        sums.out.data[i] += inputs->bias.data[i % outs];
        sums.grad_bias.data[i % outs] += inputs->grad_out.data[i];
    }
    return sums;
}

void layer_solve(layer *conv)
{
    conv->want = convolve(conv, &conv->inputs);
}

void layer_use_fractions(layer *conv, voxen_dtype dtype)
{
    test_random random = seed_of(&conv->spec);
    layer_inputs *data = &conv->inputs;
    const voxen_dtype wide = weight_type(conv, dtype);
    data->in = test_random_values(&random, data->in.rows, data->in.cols, dtype);
    data->weights = test_random_values(&random, data->weights.rows, data->weights.cols, wide);
    data->bias = test_random_values(&random, 1, data->bias.cols, wide);
    data->grad_out = test_random_values(&random, data->grad_out.rows, data->grad_out.cols, dtype);
}

void layer_solve_fractions(layer *conv, voxen_dtype dtype)
{
    layer_inputs used = conv->inputs;
    used.weights = test_rounded(used.weights, dtype);
    conv->want = convolve(conv, &used);
    const layer_inputs absolute = {test_absolute(used.in), test_absolute(used.weights),
                                   test_absolute(used.bias), test_absolute(used.grad_out)};
    conv->magnitude = convolve(conv, &absolute);
}

/* The matrix that stores weights in the spec's order, without its data. */
static test_values stored_shape(const layer *conv)
{
    const int64_t volume = conv->neighbours.cols;
    const int64_t ins = group_inputs(conv);
    const int64_t outs = conv->spec.out_channels;
    if (conv->spec.order == OUT_OFFSET_IN)
        return (test_values){NULL, outs, volume * ins};
    if (conv->spec.order == OFFSET_OUT_IN)
        return (test_values){NULL, volume * outs, ins};
    return (test_values){NULL, volume * ins, outs};
}

static voxen_weights view_weights(const layer *conv, const voxen_matrix *stored)
{
    const int64_t pitch = stored->stride;
    const int64_t strides[WEIGHT_ORDER_COUNT][3] = {
        [OFFSET_IN_OUT] = {group_inputs(conv) * pitch, pitch, 1},
        [OUT_OFFSET_IN] = {group_inputs(conv), 1, pitch},
        [OFFSET_OUT_IN] = {conv->spec.out_channels * pitch, 1, pitch},
    };
    const int64_t *chosen = strides[conv->spec.order];
    return (voxen_weights){stored->data,
                           (int32_t)conv->neighbours.cols,
                           conv->spec.in_channels,
                           conv->spec.out_channels,
                           conv->spec.groups,
                           chosen[0],
                           chosen[1],
                           chosen[2],
                           stored->dtype,
                           stored->device};
}

/* Converts weights to the spec's order, or back from it. */
static test_values reorder(const layer *conv, test_values from, bool to_stored)
{
    if (conv->spec.order == OFFSET_IN_OUT)
        return from;
    const test_values stored = stored_shape(conv);
    const test_values shape = to_stored ? stored : conv->inputs.weights;
    const test_values to = test_zeros(shape.rows, shape.cols);
    const voxen_weights view = view_weights(conv, &(voxen_matrix){.stride = stored.cols});
    int64_t plain = 0;
    for (int64_t j = 0; j < view.volume; j++) {
        for (int64_t i = 0; i < group_inputs(conv); i++) {
            for (int64_t o = 0; o < view.out_channels; o++, plain++) {
                const int64_t at =
                    j * view.offset_stride + i * view.in_stride + o * view.out_stride;
                to.data[to_stored ? at : plain] = from.data[to_stored ? plain : at];
            }
        }
    }
    return to;
}

layer_operands layer_upload(voxen_context *ctx, const layer *conv, voxen_dtype dtype)
{
    const test_layout layout = conv->spec.layout;
    const voxen_dtype wide = weight_type(conv, dtype);
    const voxen_matrix weights =
        test_upload(ctx, reorder(conv, conv->inputs.weights, true), wide, layout);
    layer_operands operands = {.weights = view_weights(conv, &weights)};
    operands.in = test_upload(ctx, conv->inputs.in, dtype, layout);
    operands.bias = test_upload(ctx, conv->inputs.bias, wide, layout);
    operands.grad_out = test_upload(ctx, conv->inputs.grad_out, dtype, layout);
    return operands;
}

static voxen_matrix output_like(voxen_context *ctx, const layer *conv, const voxen_matrix *like)
{
    return test_output(ctx, like->rows, like->cols, like->dtype, conv->spec.layout);
}

layer_results layer_run_on(voxen_context *ctx, voxen_context *worker, const layer *conv,
                           const layer_operands *operands, uint32_t passes)
{
    layer_results got = {0};
    if (passes & VOXEN_PASS_FORWARD) {
        const voxen_matrix out = output_like(ctx, conv, &operands->grad_out);
        EXPECT_OK(worker,
                  voxen_conv_forward(worker, conv->kernel_map, &out, &operands->in,
                                     &operands->weights, conv->spec.bias ? &operands->bias : NULL));
        got.out = test_download(ctx, &out);
    }
    if (passes & VOXEN_PASS_INPUT_GRADIENT) {
        const voxen_matrix grad_in = output_like(ctx, conv, &operands->in);
        EXPECT_OK(worker, voxen_conv_input_gradient(worker, conv->kernel_map, &grad_in,
                                                    &operands->grad_out, &operands->weights));
        got.grad_in = test_download(ctx, &grad_in);
    }
    if (passes & VOXEN_PASS_WEIGHT_GRADIENT) {
        const voxen_matrix stored =
            test_upload(ctx, stored_shape(conv), operands->weights.dtype, conv->spec.layout);
        const voxen_weights grad_weights = view_weights(conv, &stored);
        const voxen_matrix grad_bias = output_like(ctx, conv, &operands->bias);
        EXPECT_OK(worker, voxen_conv_weight_gradient(worker, conv->kernel_map, &grad_weights,
                                                     conv->spec.bias ? &grad_bias : NULL,
                                                     &operands->in, &operands->grad_out));
        got.grad_weights = reorder(conv, test_download(ctx, &stored), false);
        if (conv->spec.bias)
            got.grad_bias = test_download(ctx, &grad_bias);
    }
    return got;
}

layer_results layer_run(voxen_context *ctx, const layer *conv, const layer_operands *operands,
                        uint32_t passes)
{
    return layer_run_on(ctx, ctx, conv, operands, passes);
}

static void expect_result(const char *what, test_values got, test_values want,
                          test_values magnitude, int64_t terms, voxen_dtype features,
                          voxen_dtype result)
{
    if (!got.data)
        return;
    if (magnitude.data) {
        test_compare(__FILE__, __LINE__, what, got, want,
                     test_sum_bound(magnitude, terms, features, result));
        return;
    }
    const test_values rounded = test_rounded(want, result);
    for (int64_t i = 0; got.rows == want.rows && i < want.rows * want.cols; i++)
        if (isnan(want.data[i]) && isnan(got.data[i]))
            rounded.data[i] = got.data[i] = 0;
    EXPECT_EQUAL(what, got, rounded);
}

void layer_expect(const layer *conv, const layer_results *got, voxen_dtype dtype)
{
    const layer_results *want = &conv->want;
    const layer_results *magnitude = &conv->magnitude;
    const int64_t volume = conv->neighbours.cols;
    const voxen_dtype wide = weight_type(conv, dtype);
    expect_result("out", got->out, want->out, magnitude->out, volume * group_inputs(conv) + 1,
                  dtype, dtype);
    expect_result("grad_in", got->grad_in, want->grad_in, magnitude->grad_in,
                  volume * group_outputs(conv), dtype, dtype);
    expect_result("grad_weights (row = offset * in_channels + channel)", got->grad_weights,
                  want->grad_weights, magnitude->grad_weights, conv->neighbours.rows, dtype, wide);
    expect_result("grad_bias", got->grad_bias, want->grad_bias, magnitude->grad_bias,
                  conv->neighbours.rows, dtype, wide);
}

void layer_check(voxen_context *ctx, const layer *conv, voxen_dtype dtype)
{
    test_case("%s, %s", conv->name, voxen_dtype_name(dtype));
    const test_scope scope = test_scope_open();
    const layer_operands operands = layer_upload(ctx, conv, dtype);
    const layer_results got = layer_run(ctx, conv, &operands, VOXEN_PASS_ALL);
    layer_expect(conv, &got, dtype);
    test_scope_close(scope);
}

static bool is_pointwise(const layer *conv)
{
    return voxen_kernel_map_volume(conv->kernel_map) == 1 &&
           voxen_kernel_map_input(conv->kernel_map) == voxen_kernel_map_output(conv->kernel_map);
}

bool layer_route_serves(const voxen_context *ctx, voxen_route route, const layer *conv,
                        voxen_dtype dtype, uint32_t pass)
{
    const bool has_groups = conv->spec.groups > 1;
    const int32_t gathered =
        pass == VOXEN_PASS_INPUT_GRADIENT ? group_outputs(conv) : group_inputs(conv);
    switch (route) {
    case VOXEN_ROUTE_GATHER_REGISTER:
        return is_16_bit(dtype) && gathered <= REGISTER_ROUTE_CHANNELS;
    case VOXEN_ROUTE_GATHER_RESIDENT:
        return is_16_bit(dtype) && !has_groups && conv->neighbours.cols == 1 &&
               gathered <= RESIDENT_ROUTE_CHANNELS;
    case VOXEN_ROUTE_GATHER_WGMMA:
    case VOXEN_ROUTE_PAIR_WGMMA:
        return dtype != VOXEN_F64;
    case VOXEN_ROUTE_GATHER_MMA:
    case VOXEN_ROUTE_PAIR_MMA:
        return voxen_context_has_fast_bf16(ctx) ? dtype != VOXEN_F64 : dtype == VOXEN_F16;
    case VOXEN_ROUTE_GATHER_SCALAR:
    case VOXEN_ROUTE_PAIR_SCALAR:
        return dtype == VOXEN_F32;
    case VOXEN_ROUTE_GATHER_DEPTHWISE:
    case VOXEN_ROUTE_PAIR_DEPTHWISE:
        return group_inputs(conv) == 1 && group_outputs(conv) == 1;
    case VOXEN_ROUTE_GATHER_CUBLAS:
        return !has_groups;
    case VOXEN_ROUTE_PAIR_CUBLAS:
        return !has_groups && is_pointwise(conv);
    default:
        return true;
    }
}

static bool is_tiled(voxen_route route)
{
    return route == VOXEN_ROUTE_GATHER_WGMMA || route == VOXEN_ROUTE_GATHER_RESIDENT ||
           route == VOXEN_ROUTE_GATHER_MMA || route == VOXEN_ROUTE_GATHER_SCALAR ||
           route == VOXEN_ROUTE_PAIR_WGMMA || route == VOXEN_ROUTE_PAIR_MMA ||
           route == VOXEN_ROUTE_PAIR_SCALAR;
}

void layer_check_pass(voxen_context *ctx, const layer *conv, const layer_operands *operands,
                      uint32_t pass)
{
    const voxen_dtype dtype = operands->in.dtype;
    const test_family family =
        pass == VOXEN_PASS_WEIGHT_GRADIENT ? TEST_PAIR_GEMM : TEST_GATHER_GEMM;
    const char *pass_name = pass == VOXEN_PASS_FORWARD          ? "forward"
                            : pass == VOXEN_PASS_INPUT_GRADIENT ? "input gradient"
                                                                : "weight gradient";
    const test_routes routes = test_routes_of(ctx, family);
    for (int i = 0; i < routes.count; i++) {
        const voxen_route route = routes.items[i];
        if (!layer_route_serves(ctx, route, conv, dtype, pass) ||
            (conv->spec.tiled_routes_only && !is_tiled(route)))
            continue;
        test_case("%s, %s, %s, %s", conv->name, voxen_dtype_name(dtype), pass_name,
                  test_route_name(route));
        const test_scope scope = test_scope_open();
        test_use_route(ctx, route);
        const layer_results got = layer_run(ctx, conv, operands, pass);
        if (operands->in.rows > 0 && operands->grad_out.rows > 0)
            test_expect_route(ctx, family, route);
        layer_expect(conv, &got, dtype);
        test_scope_close(scope);
    }
    voxen_context_reset_routes(ctx);
}

void layer_check_routes(voxen_context *ctx, const layer *conv, voxen_dtype dtype)
{
    const test_scope scope = test_scope_open();
    const layer_operands operands = layer_upload(ctx, conv, dtype);
    layer_check_pass(ctx, conv, &operands, VOXEN_PASS_FORWARD);
    layer_check_pass(ctx, conv, &operands, VOXEN_PASS_INPUT_GRADIENT);
    layer_check_pass(ctx, conv, &operands, VOXEN_PASS_WEIGHT_GRADIENT);
    test_scope_close(scope);
}

void layer_check_all(voxen_context *ctx, const layer_spec *specs, int count)
{
    for (int i = 0; i < count; i++) {
        const test_scope scope = test_scope_open();
        layer conv = layer_create(ctx, specs[i]);
        layer_solve(&conv);
        for (int type = 0; type < TEST_FLOAT_TYPE_COUNT; type++)
            layer_check_routes(ctx, &conv, test_float_types[type]);
        test_scope_close(scope);
    }
}
