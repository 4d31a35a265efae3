/* The row-wise primitives, each reached through a network of one step. */
#include "net/support.h"

#include <math.h>

typedef struct row_case {
    int64_t rows;
    int32_t channels;
    bool norm;
    bool add;
    bool relu;
    double mean; /* Of the first input, whose values lie within 1 of it. */
} row_case;

static int32_t one_step(voxen_net *net, voxen_value *outputs, const void *argument)
{
    const row_case *shape = argument;
    voxen_value x = voxen_net_input(net, "x", shape->channels);
    if (shape->norm)
        x = voxen_net_batch_norm(net, "norm", x);
    if (shape->add)
        x = voxen_net_add(net, x, voxen_net_input(net, "residual", shape->channels));
    outputs[0] = shape->relu ? voxen_net_relu(net, x) : x;
    return 1;
}

typedef struct trial {
    voxen_net *net;
    net_inputs inputs;
    voxen_run *run;
    test_values outputs;
} trial;

static trial start(voxen_context *ctx, const row_case *shape, test_values features,
                   voxen_dtype dtype, test_layout layout, uint32_t mode)
{
    trial started = {.net = net_randomize(ctx, net_build(ctx, one_step, shape), dtype)};
    started.inputs =
        net_inputs_from(ctx, started.net, net_line(ctx, shape->rows), features, dtype, layout);
    started.run = net_forward(ctx, started.net, started.inputs, mode);
    started.outputs = net_outputs(ctx, started.run);
    return started;
}

static void check_rows(voxen_context *ctx, voxen_context *reference, row_case shape,
                       voxen_dtype dtype, test_layout layout, uint32_t mode)
{
    test_case("%d x %d, norm %d, add %d, relu %d, mean %g, %s, %s, mode %u", (int)shape.rows,
              shape.channels, shape.norm, shape.add, shape.relu, shape.mean,
              voxen_dtype_name(dtype), test_layout_name(layout), mode);
    const test_scope scope = test_scope_open();
    const int64_t count = shape.rows * shape.channels;
    test_values features = net_random_flat(1, shape.add ? 2 * count : count);
    for (int64_t i = 0; i < count; i++)
        features.data[i] = test_round(features.data[i] + shape.mean, dtype);
    const trial got = start(ctx, &shape, features, dtype, layout, mode);
    const trial want = start(reference, &shape, features, VOXEN_F64, TEST_DENSE, mode);

    /* One rounding to the type, after wide arithmetic on terms as large as the mean. */
    const double roundings[] = {
        [VOXEN_F32] = 0x1p-24, [VOXEN_F16] = 0x1p-11, [VOXEN_BF16] = 0x1p-8, [VOXEN_F64] = 0x1p-53};
    const double wide = (dtype == VOXEN_F64 ? 1e-13 : 4e-6) * (1 + shape.mean / 4);
    net_expect_close("outputs", got.outputs, want.outputs, roundings[dtype] + wide);
    net_expect_close("parameters", net_parameters(ctx, got.net),
                     net_parameters(reference, want.net), dtype == VOXEN_F64 ? 1e-13 : 4e-6);
    if (mode & VOXEN_RUN_GRADIENTS) {
        /* An output within rounding of 0 may fall on either side of the ReLU. */
        const test_values gradient = net_random_flat(2, count);
        for (int64_t i = 0; shape.relu && i < count; i++)
            if ((got.outputs.data[i] > 0) != (want.outputs.data[i] > 0))
                gradient.data[i] = 0;
        net_expect_close("grad_inputs", net_backward(ctx, got.run, got.inputs, gradient, false),
                         net_backward(reference, want.run, want.inputs, gradient, false),
                         roundings[dtype] + wide);
        /* The mean's error is shared by all the terms of these sums. */
        net_expect_close("gradients", net_gradients(ctx, got.net),
                         net_gradients(reference, want.net), 4 * wide);
    }
    test_scope_close(scope);
}

FAST_BACKEND_TEST(net_rows_match_the_reference)
{
    voxen_context *reference = test_context(VOXEN_BACKEND_REFERENCE);
    const int32_t channels[] = {1, 3, 8, 20, 32, 33, 96, 257, 1100};
    const int64_t rows[] = {7, 64, 131, 300, 33};
    int turn = 0;
    for (int parts = 1; parts < 8; parts++) {
        for (int i = 0; i < TEST_FLOAT_TYPE_COUNT; i++) {
            for (int j = 0; j < COUNT_OF(channels); j++, turn++) {
                const row_case shape = {
                    rows[turn % COUNT_OF(rows)], channels[j], parts & 1, parts & 2, parts & 4, 0};
                const uint32_t mode = turn % 4 ? VOXEN_RUN_TRAINING : VOXEN_RUN_GRADIENTS;
                check_rows(ctx, reference, shape, test_float_types[i],
                           (turn + parts + i) % TEST_LAYOUT_COUNT, mode);
            }
        }
    }
}

FAST_BACKEND_TEST(net_rows_statistics_hold_for_many_rows)
{
    voxen_context *reference = test_context(VOXEN_BACKEND_REFERENCE);
    for (int i = 0; i < TEST_FLOAT_TYPE_COUNT; i++) {
        check_rows(ctx, reference, (row_case){300001, 3, true, false, false, 0.5},
                   test_float_types[i], TEST_DENSE, VOXEN_RUN_TRAINING);
        check_rows(ctx, reference, (row_case){20011, 32, true, true, true, 0}, test_float_types[i],
                   TEST_DENSE, VOXEN_RUN_TRAINING);
    }
}

/* A variance taken as the mean square minus the squared mean would lose every digit in f32. */
FAST_BACKEND_TEST(net_rows_statistics_hold_for_large_means)
{
    voxen_context *reference = test_context(VOXEN_BACKEND_REFERENCE);
    const double means[] = {
        [VOXEN_F32] = 4000, [VOXEN_F16] = 400, [VOXEN_BF16] = 50, [VOXEN_F64] = 1e8};
    for (int i = 0; i < TEST_FLOAT_TYPE_COUNT; i++) {
        const voxen_dtype dtype = test_float_types[i];
        for (int32_t channels = 5; channels <= 16; channels += 11)
            check_rows(ctx, reference, (row_case){20000, channels, true, false, true, means[dtype]},
                       dtype, TEST_DENSE, VOXEN_RUN_TRAINING);
    }
}

static int32_t custom_norm(voxen_net *net, voxen_value *outputs, const void *unused)
{
    (void)unused;
    const voxen_value in = voxen_net_input(net, "x", 1);
    const voxen_attribute attributes[] = {{"epsilon", 1, &(double){2}},
                                          {"momentum", 1, &(double){0.25}}};
    outputs[0] = voxen_net_append(net, &(voxen_node){"batch_norm", "n", 1, &in, 2, attributes});
    return 1;
}

static test_values run_on(voxen_context *ctx, voxen_net *net, test_values features,
                          voxen_dtype dtype, uint32_t mode)
{
    voxen_map *map = net_line(ctx, features.rows);
    const net_inputs inputs = net_inputs_from(ctx, net, map, features, dtype, TEST_DENSE);
    return net_outputs(ctx, net_forward(ctx, net, inputs, mode));
}

BACKEND_TEST(net_rows_norm_gives_the_values_derived_by_hand)
{
    voxen_net *net = net_build(ctx, custom_norm, NULL);
    REQUIRE_OK(ctx, voxen_net_initialize(ctx, net, VOXEN_F64, 0));
    EXPECT_EQUAL("initial values", net_parameters(ctx, net), VALUES(1, 1, 0, 0, 1));
    net_set_parameters(ctx, net, VALUES(1, 4, 1, 8, 7));

    /* The running deviation is sqrt(7 + 2) = 3. */
    EXPECT_WITHIN("inference", run_on(ctx, net, VALUES(1, 2, 11), VOXEN_F64, VOXEN_RUN_INFERENCE),
                  VALUES(1, -7, 5), 1e-14);

    /* Mean 4; the variance is 2, or 8/3 unbiased. The deviation is sqrt(2 + 2) = 2. */
    EXPECT_WITHIN("training",
                  run_on(ctx, net, VALUES(1, 2, 4, 4, 6), VOXEN_F64, VOXEN_RUN_TRAINING),
                  VALUES(1, -3, 1, 1, 5), 1e-14);
    const double variance = 0.75 * 7 + 0.25 * 8 / 3;
    EXPECT_WITHIN("running values", net_parameters(ctx, net), VALUES(1, 4, 1, 7, variance), 1e-14);

    EXPECT_WITHIN("one row", run_on(ctx, net, VALUES(1, 3), VOXEN_F64, VOXEN_RUN_TRAINING),
                  VALUES(1, 1), 1e-14);
    EXPECT_WITHIN("running values after one row", net_parameters(ctx, net),
                  VALUES(1, 4, 1, 6, variance), 1e-14);
}

BACKEND_TEST(net_rows_relu_passes_nan_on)
{
    voxen_net *net = net_build(ctx, one_step, &(row_case){.channels = 1, .relu = true});
    for (int i = 0; i < TEST_FLOAT_TYPE_COUNT; i++) {
        test_case("%s", voxen_dtype_name(test_float_types[i]));
        test_values got = run_on(ctx, net, VALUES(1, -INFINITY, -2, 3, INFINITY, NAN),
                                 test_float_types[i], VOXEN_RUN_INFERENCE);
        EXPECT(isnan(got.data[--got.rows]), "NaN became %g", got.data[got.rows]);
        EXPECT_EQUAL("outputs", got, VALUES(1, 0, 0, 3, INFINITY));
    }
}

static int32_t biased_layer(voxen_net *net, voxen_value *outputs, const void *channels)
{
    const voxen_value in = voxen_net_input(net, "x", 1);
    outputs[0] = voxen_net_linear(net, "layer", in, *(const int32_t *)channels, true);
    return 1;
}

/* The gradients are multiples of 2^-8 with small sums, so every order of summation is exact. */
BACKEND_TEST(net_rows_bias_gradient_is_the_column_sum)
{
    const row_case shapes[] = {{.rows = 1, .channels = 1},
                               {.rows = 50001, .channels = 3},
                               {.rows = 4099, .channels = 20},
                               {.rows = 257, .channels = 300}};
    for (int i = 0; i < COUNT_OF(shapes) * TEST_FLOAT_TYPE_COUNT; i++) {
        const row_case *shape = &shapes[i / TEST_FLOAT_TYPE_COUNT];
        const voxen_dtype dtype = test_float_types[i % TEST_FLOAT_TYPE_COUNT];
        test_case("%d x %d, %s", (int)shape->rows, shape->channels, voxen_dtype_name(dtype));
        const test_scope scope = test_scope_open();
        voxen_net *net = net_randomize(ctx, net_build(ctx, biased_layer, &shape->channels), dtype);
        const net_inputs inputs = net_random_inputs(ctx, net, net_line(ctx, shape->rows), 1, dtype);
        const test_values gradient = net_random_flat(2, shape->rows * shape->channels);
        const test_values sums = test_zeros(1, shape->channels);
        for (int pass = 0; pass < 2; pass++) {
            voxen_run *run = net_forward(ctx, net, inputs, VOXEN_RUN_TRAINING);
            net_backward(ctx, run, inputs, gradient, pass > 0);
            for (int64_t j = 0; j < gradient.rows; j++)
                sums.data[j % shape->channels] += gradient.data[j];
            EXPECT_EQUAL("sums", test_download(ctx, &net_find(net, "layer.linear.bias")->gradient),
                         sums);
        }
        test_scope_close(scope);
    }
}
