/* Whole networks compute the right values and gradients. */
#include "harness/allocator.h"
#include "net/support.h"

#include <math.h>

enum { MODE_COUNT = VOXEN_RUN_TRAINING + 1 };

static test_values some_cloud(int64_t rows)
{
    return test_cloud(&(test_random){5}, rows, 3, 2, 0.3);
}

static void check_against_interpreter(voxen_context *ctx, voxen_net *net, net_inputs inputs)
{
    for (uint32_t mode = 0; mode < MODE_COUNT; mode++) {
        const test_values want = net_interpret(ctx, net, inputs, mode & VOXEN_RUN_BATCH_STATISTICS);
        const test_values got = net_outputs(ctx, net_forward(ctx, net, inputs, mode));
        net_expect_close(test_format("outputs in mode %u", mode), got, want, 1e-10);
    }
}

static test_values stepped(test_values from, test_values direction, double distance)
{
    const test_values to = test_zeros(from.rows, 1);
    for (int64_t i = 0; i < from.rows; i++)
        to.data[i] = from.data[i] + distance * direction.data[i];
    return to;
}

/* A network at one point, with the dot product of its outputs and `weights` as the loss. */
typedef struct probe {
    voxen_context *ctx;
    voxen_net *net;
    uint32_t mode;
    net_inputs inputs;
    test_values parameters;
    test_values weights;
} probe;

static double loss_at(const probe *at, test_values features, test_values parameters)
{
    const test_scope scope = test_scope_open();
    net_set_parameters(at->ctx, at->net, parameters);
    const net_inputs inputs = net_inputs_from(at->ctx, at->net, at->inputs.tensors[0].map, features,
                                              VOXEN_F64, TEST_DENSE);
    const voxen_run *run = net_forward(at->ctx, at->net, inputs, at->mode & ~VOXEN_RUN_GRADIENTS);
    const double loss = test_dot(net_outputs(at->ctx, run), at->weights);
    test_scope_close(scope);
    return loss;
}

/* Irregular, so that no two terms of a ReLU's input cancel exactly. */
static test_values irregular(uint64_t seed, int64_t count)
{
    return test_random_values(&(test_random){seed}, count, 1, VOXEN_F64);
}

static void check_slope(const probe *at, const char *what, test_values along_features,
                        test_values along_parameters, double slope)
{
    const double step = 1e-7;
    const double ahead = loss_at(at, stepped(at->inputs.flat, along_features, step),
                                 stepped(at->parameters, along_parameters, step));
    const double behind = loss_at(at, stepped(at->inputs.flat, along_features, -step),
                                  stepped(at->parameters, along_parameters, -step));
    const double measured = (ahead - behind) / (2 * step);
    EXPECT(fabs(measured - slope) <= 1e-5 * (1 + fabs(slope)),
           "mode %u, %s: the slope is %.9g, but finite differences give %.9g", at->mode, what,
           slope, measured);
}

/* Along one random direction for the inputs, and one for each run of `group` parameters. */
static void check_gradients(voxen_context *ctx, voxen_net *net, net_inputs inputs, uint32_t mode,
                            int32_t group)
{
    probe at = {ctx, net, mode, inputs, net_parameters(ctx, net), {0}};
    voxen_run *run = net_forward(ctx, net, inputs, mode);
    at.weights = net_random_flat(3, net_outputs(ctx, run).rows);
    const test_values grad_inputs = net_backward(ctx, run, inputs, at.weights, false);
    const test_values gradients = net_gradients(ctx, net);

    const test_values along = irregular(4, grad_inputs.rows);
    check_slope(&at, "inputs", along, test_zeros(gradients.rows, 1), test_dot(grad_inputs, along));

    test_random random = {6};
    test_values direction = test_zeros(gradients.rows, 1);
    const int32_t count = voxen_net_parameter_count(net);
    int64_t next = 0;
    for (int32_t i = 0; i < count; i++) {
        const voxen_parameter *parameter = voxen_net_parameter(net, i);
        for (int64_t j = 0; j < parameter->value.rows * parameter->value.cols; j++)
            direction.data[next++] = parameter->trainable ? test_uniform(&random, -1, 1) : 0;
        if ((i + 1) % group != 0 && i + 1 < count)
            continue;
        check_slope(&at, parameter->name, test_zeros(along.rows, 1), direction,
                    test_dot(gradients, direction));
        direction = test_zeros(gradients.rows, 1);
    }
    net_set_parameters(ctx, net, at.parameters);
}

static net_inputs irregular_inputs(voxen_context *ctx, const voxen_net *net, voxen_map *map)
{
    const int64_t count = net_random_inputs(ctx, net, map, 0, VOXEN_F64).flat.rows;
    return net_inputs_from(ctx, net, map, irregular(1, count), VOXEN_F64, TEST_MISALIGNED);
}

BACKEND_TEST(net_unet_matches_plain_loops_and_finite_differences)
{
    voxen_net *net = net_randomize(ctx, net_build(ctx, small_unet, NULL), VOXEN_F64);
    const net_inputs inputs = irregular_inputs(ctx, net, test_map(ctx, some_cloud(90)));
    check_against_interpreter(ctx, net, inputs);
    check_gradients(ctx, net, inputs, VOXEN_RUN_TRAINING, 1);
    check_gradients(ctx, net, inputs, VOXEN_RUN_GRADIENTS, 1);
}

BACKEND_TEST(net_minkunet_matches_plain_loops_and_finite_differences)
{
    voxen_net *net = net_randomize(ctx, net_tiny_minkunet(ctx, 2, 3), VOXEN_F64);
    const net_inputs inputs = irregular_inputs(ctx, net, test_map(ctx, some_cloud(150)));
    check_against_interpreter(ctx, net, inputs);
    check_gradients(ctx, net, inputs, VOXEN_RUN_TRAINING, 20);
}

/* These meet every way to fuse, to share memory and to sum gradients, on poisoned memory. */
BACKEND_TEST(net_random_graphs_match_plain_loops_and_finite_differences)
{
    test_allocator *allocator = NULL;
    voxen_context *watched = test_watched_context(&allocator, ctx);
    const uint64_t graphs = test_on_cuda(ctx) ? 25 : 300;
    voxen_map *map = test_map(ctx, some_cloud(24));
    for (uint64_t seed = 0; seed < graphs; seed++) {
        test_case("graph %d", (int)seed);
        const test_scope scope = test_scope_open();
        voxen_net *net = net_randomize(watched, net_build(watched, random_graph, &seed), VOXEN_F64);
        const net_inputs inputs = irregular_inputs(ctx, net, map);
        check_against_interpreter(watched, net, inputs);
        check_gradients(watched, net, inputs, seed % 2 ? VOXEN_RUN_TRAINING : VOXEN_RUN_GRADIENTS,
                        INT32_MAX);
        test_scope_close(scope);
    }
}

/* An output cannot be fused away or written into a concatenation. */
static int32_t unfused_unet(voxen_net *net, voxen_value *outputs, const void *argument)
{
    int32_t count = small_unet(net, outputs, argument);
    for (voxen_value value = 0; value < voxen_net_node_count(net); value++)
        outputs[count++] = value;
    return count;
}

BACKEND_TEST(net_fused_equals_unfused)
{
    const test_values cloud = some_cloud(200);
    for (uint32_t mode = 0; mode < MODE_COUNT; mode++) {
        test_case("mode %u", mode);
        voxen_net *fused = net_randomize(ctx, net_build(ctx, small_unet, NULL), VOXEN_F64);
        voxen_net *unfused = net_randomize(ctx, net_build(ctx, unfused_unet, NULL), VOXEN_F64);
        const net_results got = net_pass(ctx, fused, cloud, VOXEN_F64, mode);

        const net_inputs inputs =
            net_random_inputs(ctx, unfused, test_map(ctx, cloud), 1, VOXEN_F64);
        voxen_run *run = net_forward(ctx, unfused, inputs, mode);
        net_results want = {.outputs = net_outputs(ctx, run),
                            .parameters = net_parameters(ctx, unfused)};
        if (mode & VOXEN_RUN_GRADIENTS) {
            const test_values gradient = net_random_flat(2, want.outputs.rows);
            for (int64_t i = got.outputs.rows; i < gradient.rows; i++)
                gradient.data[i] = 0;
            want.grad_inputs = net_backward(ctx, run, inputs, gradient, false);
            want.gradients = net_gradients(ctx, unfused);
        }
        want.outputs.rows = got.outputs.rows;
        net_expect_results(got, want, 1e-12);
    }
}

/* Without ReLUs, where rounding could flip a gradient on or off; test_rows.c has those. */
BACKEND_TEST(net_every_type_follows_f64)
{
    /* About ten roundings lie on a path through the network and back. */
    const double tolerances[] = {[VOXEN_F32] = 1e-5,
                                 [VOXEN_F16] = 10 * 0x1p-11,
                                 [VOXEN_BF16] = 10 * 0x1p-8,
                                 [VOXEN_F64] = 1e-12};
    const bool relus = false;
    const test_values cloud = some_cloud(700);
    voxen_context *reference = test_context(VOXEN_BACKEND_REFERENCE);
    for (uint32_t mode = 0; mode < MODE_COUNT; mode++) {
        voxen_net *exact =
            net_randomize(reference, net_build(reference, small_unet, &relus), VOXEN_F64);
        const net_results want = net_pass(reference, exact, cloud, VOXEN_F64, mode);
        for (int i = 0; i < TEST_FLOAT_TYPE_COUNT; i++) {
            const voxen_dtype dtype = test_float_types[i];
            test_case("%s in mode %u", voxen_dtype_name(dtype), mode);
            voxen_net *net = net_randomize(ctx, net_build(ctx, small_unet, &relus), dtype);
            net_expect_results(net_pass(ctx, net, cloud, dtype, mode), want, tolerances[dtype]);
        }
    }
}

BACKEND_TEST(net_accepts_an_empty_cloud)
{
    voxen_net *net = net_randomize(ctx, net_build(ctx, small_unet, NULL), VOXEN_F32);
    const net_results before = net_pass(ctx, net, some_cloud(30), VOXEN_F32, VOXEN_RUN_TRAINING);
    for (uint32_t mode = 0; mode < MODE_COUNT; mode++) {
        test_case("mode %u", mode);
        const net_results got = net_pass(ctx, net, test_zeros(0, 4), VOXEN_F32, mode);
        EXPECT_INT(got.outputs.rows, 0);
        EXPECT_EQUAL("parameters", got.parameters, before.parameters);
        if (mode & VOXEN_RUN_GRADIENTS)
            EXPECT_EQUAL("gradients", got.gradients, test_zeros(before.gradients.rows, 1));
    }
}

/* Each window gives what the same layer gives outside a network. */
BACKEND_TEST(net_conv_takes_every_window)
{
    const int32_t offsets[] = {0, 0, 2, -1, -1, 0};
    const size_t size = sizeof(voxen_window);
    const voxen_window windows[] = {
        {size, .size = {3, 2}, .stride = {1, 2}, .dilation = {2, 1}},
        {size, .size = {5, 3}, .region = VOXEN_REGION_CROSS},
        {size, .size = {1, 1}, .stride = {2, 2}},
        {size, .size = {3, 3}, .transposed = true},
        {size, .region = VOXEN_REGION_CUSTOM, .offset_count = 3, .offsets = offsets},
        {size, .region = VOXEN_REGION_CUSTOM, .offset_count = 1, .offsets = offsets + 2},
        {size, .region = VOXEN_REGION_CUSTOM, .offset_count = 1, .offsets = offsets + 4},
    };
    voxen_net *net = net_empty(ctx, 2);
    const voxen_value in = voxen_net_input(net, "in", 3);
    voxen_value outputs[COUNT_OF(windows)];
    for (int i = 0; i < COUNT_OF(windows); i++)
        outputs[i] = voxen_net_conv(net, test_format("conv%d", i), in, 2, &windows[i], false);
    REQUIRE_OK(ctx, voxen_net_finish(ctx, net, outputs, COUNT_OF(windows)));
    net_randomize(ctx, net, VOXEN_F32);
    voxen_map *map = test_map(ctx, test_cloud(&(test_random){1}, 60, 2, 1, 0.5));
    const net_inputs inputs = net_random_inputs(ctx, net, map, 1, VOXEN_F32);
    const voxen_run *run = net_forward(ctx, net, inputs, VOXEN_RUN_INFERENCE);

    for (int i = 0; i < COUNT_OF(windows); i++) {
        test_case("window %d", i);
        voxen_kernel_map *kernel_map = test_kernel_map(ctx, map, NULL, windows[i]);
        const voxen_parameter *kernel = voxen_net_parameter(net, i);
        EXPECT_INT(kernel->rank, 3);
        const voxen_weights weights =
            voxen_weights_from_matrix(&kernel->value, voxen_kernel_map_volume(kernel_map));
        const voxen_tensor *got = voxen_run_output(run, i);
        REQUIRE(got->map == voxen_kernel_map_output(kernel_map), "the output is on another map");
        const voxen_matrix want = test_output(ctx, got->features.rows, 2, VOXEN_F32, TEST_DENSE);
        REQUIRE_OK(ctx, voxen_conv_forward(ctx, kernel_map, &want, &inputs.tensors[0].features,
                                           &weights, NULL));
        EXPECT_EQUAL("features", test_download(ctx, &got->features), test_download(ctx, &want));
    }
}

static int32_t wide_residual_blocks(voxen_net *net, voxen_value *outputs, const void *argument)
{
    (void)argument;
    enum { CHANNELS = 256 };
    const voxen_window cube = voxen_window_cube(3, 1);
    voxen_value x = voxen_net_linear(net, "stem", voxen_net_input(net, "", 4), CHANNELS, false);
    for (int i = 0; i < 5; i++) {
        voxen_value y = voxen_net_conv(net, test_format("conv%d", i), x, CHANNELS, &cube, i == 1);
        y = i % 2 ? y : voxen_net_batch_norm(net, test_format("norm%d", i), y);
        x = voxen_net_relu(net, voxen_net_add(net, y, x));
    }
    outputs[0] = voxen_net_linear(net, "head", x, 4, false);
    return 1;
}

/* These layers are large enough for the second stream, which accumulated gradients never take. */
CUDA_TEST(deferred_weight_gradients_have_the_bits_of_prompt_ones)
{
    voxen_net *net = net_randomize(ctx, net_build(ctx, wide_residual_blocks, NULL), VOXEN_F16);
    const net_inputs inputs = net_random_inputs(ctx, net, net_line(ctx, 20000), 1, VOXEN_F16);
    const test_values grad_out = net_random_flat(2, inputs.flat.rows);
    test_values gradients[2];
    for (int i = 0; i < 2; i++) {
        net_backward(ctx, net_forward(ctx, net, inputs, VOXEN_RUN_TRAINING), inputs, grad_out,
                     i == 0);
        gradients[i] = net_gradients(ctx, net);
    }
    net_expect_close("the gradients", gradients[1], gradients[0], 0);
}
