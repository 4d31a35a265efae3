/* Streams and CUDA graphs. */
#include "engine/layer.h"
#include "harness/allocator.h"
#include "harness/streams.h"

/* Long enough that the host queues all the work that follows before the stream moves on. */
static const double stall_seconds = 0.1;

static voxen_context *context_on(void *stream)
{
    return test_context_with(
        (voxen_context_options){.backend = VOXEN_BACKEND_CUDA, .stream = stream});
}

/* A kernel on any other stream would run before its input arrives. */
static void check_work_follows_the_stream(voxen_context *ctx, voxen_dtype dtype)
{
    layer conv = layer_create(ctx, (layer_spec){SHAPE(500, 3, 20, 32), .bias = true});
    layer_solve(&conv);
    layer_check(ctx, &conv, dtype);
    test_case("%s behind a stalled stream", voxen_dtype_name(dtype));
    const layer_operands ready = layer_upload(ctx, &conv, dtype);
    layer_operands late = ready;
    late.in = test_output(ctx, ready.in.rows, ready.in.cols, dtype, TEST_DENSE);
    const voxen_matrix out =
        test_output(ctx, ready.grad_out.rows, ready.grad_out.cols, dtype, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_timer_start(ctx, stall_seconds));
    REQUIRE_OK(ctx, voxen_matrix_copy(ctx, &late.in, &ready.in));
    REQUIRE_OK(ctx,
               voxen_conv_forward(ctx, conv.kernel_map, &out, &late.in, &late.weights, &late.bias));
    layer_expect(&conv, &(layer_results){.out = test_download(ctx, &out)}, dtype);
}

/* `maker` queues each step behind a stall, and `user` needs its result at once. */
static void check_maps_cross_streams(voxen_context *maker, voxen_context *user)
{
    test_case("maps made on one stream and used on another");
    test_random random = {18};
    const test_values cloud = test_cloud(&random, 3000, 3, 2, 0.2);
    const voxen_matrix points = test_upload(maker, cloud, VOXEN_I32, TEST_DENSE);
    REQUIRE_OK(maker, voxen_timer_start(maker, stall_seconds));
    voxen_map *map = NULL;
    test_point_map(maker, &map, &points, NULL);
    const voxen_window window = voxen_window_cube(3, 2);
    const test_values coarse = model_insert(model_snapped(cloud, window.stride)).coordinates;
    EXPECT_EQUAL("coordinates", test_coordinates(user, test_strided(user, map, 2)), coarse);

    const voxen_geometry geometry =
        model_geometry(model_offsets(&window, 3, (const int32_t[]){1, 1, 1}), false);
    voxen_kernel_map *kernel_map = test_kernel_map(maker, map, NULL, window);
    layer conv = layer_on(maker, "tables made on another stream", kernel_map,
                          model_neighbours(cloud, coarse, &geometry),
                          (layer_spec){.in_channels = 8, .out_channels = 8});
    layer_solve(&conv);
    const layer_operands operands = layer_upload(user, &conv, VOXEN_F16);
    REQUIRE_OK(maker, voxen_timer_start(maker, stall_seconds));
    REQUIRE_OK(maker, voxen_kernel_map_prepare(maker, &kernel_map, 1, VOXEN_PASS_ALL));
    const layer_results got = layer_run(user, &conv, &operands, VOXEN_PASS_ALL);
    layer_expect(&conv, &got, VOXEN_F16);
}

/* The watching allocator checks that each block goes back on the stream that it came from. */
static void check_changing_streams(voxen_context *ctx, void *first, void *second)
{
    test_allocator *allocator = NULL;
    voxen_context *watched = test_watched_context(&allocator, ctx);
    REQUIRE_OK(watched, voxen_context_set_stream(watched, first));
    layer conv = layer_create(watched, (layer_spec){SHAPE(200, 3, 16, 16)});
    layer_solve(&conv);
    REQUIRE_OK(watched, voxen_context_set_stream(watched, second));
    layer_check(watched, &conv, VOXEN_BF16);
    REQUIRE_OK(watched, voxen_context_set_stream(watched, NULL));
    layer_check(watched, &conv, VOXEN_F32);
}

CUDA_TEST(streams_order_all_work)
{
    void *first = test_stream();
    void *second = test_stream();
    check_work_follows_the_stream(context_on(first), VOXEN_F16);
    check_work_follows_the_stream(context_on(second), VOXEN_F32);
    check_maps_cross_streams(context_on(first), context_on(second));
    check_maps_cross_streams(ctx, context_on(second));
    check_changing_streams(ctx, first, second);
}

static void check_captured_layer(voxen_context *ctx, void *stream, voxen_dtype dtype)
{
    layer conv = layer_create(ctx, (layer_spec){SHAPE(3000, 3, 48, 64), .bias = true});
    test_case("captured in %s", voxen_dtype_name(dtype));
    const layer_operands given = layer_upload(ctx, &conv, dtype);
    const layer_operands results = layer_upload(ctx, &conv, dtype);
    REQUIRE_OK(ctx, voxen_kernel_map_prepare(ctx, &conv.kernel_map, 1, VOXEN_PASS_ALL));
    size_t bytes = 0;
    REQUIRE_OK(ctx, voxen_conv_workspace(ctx, conv.kernel_map, &bytes, &given.weights, dtype,
                                         VOXEN_PASS_ALL));
    test_lend_workspace(ctx, ctx, bytes);

    test_begin_capture(stream);
    EXPECT_OK(ctx, voxen_conv_forward(ctx, conv.kernel_map, &results.grad_out, &given.in,
                                      &given.weights, &given.bias));
    EXPECT_OK(ctx, voxen_conv_input_gradient(ctx, conv.kernel_map, &results.in, &given.grad_out,
                                             &given.weights));
    EXPECT_OK(ctx, voxen_conv_weight_gradient(ctx, conv.kernel_map, &results.weights, &results.bias,
                                              &given.in, &given.grad_out));
    void *graph = test_end_capture(stream);

    /* New data each time, so that a counter left over from the first replay would show. */
    test_random random = {19};
    for (int replay = 0; replay < 2; replay++) {
        conv.inputs.in = test_random_integers(&random, given.in.rows, given.in.cols, -3, 3);
        layer_solve(&conv);
        const voxen_matrix fresh = test_upload(ctx, conv.inputs.in, dtype, TEST_DENSE);
        REQUIRE_OK(ctx, voxen_matrix_copy(ctx, &given.in, &fresh));
        test_replay(graph, stream);
        const voxen_matrix grad_weights =
            voxen_device_matrix(ctx, results.weights.data, conv.inputs.weights.rows,
                                conv.inputs.weights.cols, results.weights.dtype);
        const layer_results got = {
            test_download(ctx, &results.grad_out), test_download(ctx, &results.in),
            test_download(ctx, &grad_weights), test_download(ctx, &results.bias)};
        layer_expect(&conv, &got, dtype);
    }
}

CUDA_TEST(streams_can_be_captured)
{
    void *stream = test_stream();
    REQUIRE_OK(ctx, voxen_context_set_stream(ctx, stream));
    const test_scope scope = test_scope_open();
    check_captured_layer(ctx, stream, VOXEN_F16);
    check_captured_layer(ctx, stream, VOXEN_F32);
    test_scope_close(scope);
    REQUIRE_OK(ctx, voxen_context_set_stream(ctx, NULL));
}
