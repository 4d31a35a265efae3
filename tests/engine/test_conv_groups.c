/* Convolution in groups, from a few wide ones down to one for each channel. */
#include "engine/layer.h"

#include <math.h>

static const layer_spec SPECS[] = {
    {SHAPE(150, 3, 64, 64), .groups = 2, .bias = true},
    {SHAPE(150, 3, 64, 64), .groups = 8},
    {SHAPE(150, 2, 64, 32), .groups = 32, .bias = true, .order = OUT_OFFSET_IN},
    {SHAPE(150, 3, 64, 64), .groups = 64, .bias = true},
    {SHAPE(150, 1, 72, 72), .groups = 24},
    {SHAPE(150, 1, 136, 136), .groups = 136, .narrow_weights = true},
    {SHAPE(150, 4, 7, 7), .groups = 7, .layout = TEST_MISALIGNED, .order = OFFSET_OUT_IN},
    {SHAPE(150, 2, 20, 20), .groups = 20, .stride = 2, .transposed = true, .bias = true},
    {SHAPE(150, 2, 24, 48), .groups = 24, .stride = 2},
    {SHAPE(150, 2, 111, 150), .groups = 3, .layout = TEST_PADDED, .bias = true},
    {SHAPE(150, 2, 74, 74), .groups = 37},
    {SHAPE(150, 1, 256, 320), .groups = 2},
};

FAST_BACKEND_TEST(conv_groups_of_every_width)
{
    layer_check_all(ctx, SPECS, COUNT_OF(SPECS));
}

/* A GPU multiplies narrow groups side by side, with zeros between them. */
FAST_BACKEND_TEST(conv_groups_keep_nan_and_infinity_to_themselves)
{
    for (int i = 0; i < COUNT_OF(SPECS); i++) {
        const test_scope scope = test_scope_open();
        layer conv = layer_create(ctx, SPECS[i]);
        const test_values matrices[] = {conv.inputs.in, conv.inputs.grad_out};
        for (int m = 0; m < COUNT_OF(matrices); m++) {
            test_row(matrices[m], 3)[0] = NAN;
            test_row(matrices[m], matrices[m].rows - 1)[matrices[m].cols - 2] = -INFINITY;
        }
        layer_solve(&conv);
        layer_check_routes(ctx, &conv, VOXEN_F16);
        layer_check_routes(ctx, &conv, VOXEN_F32);
        test_scope_close(scope);
    }
}

static voxen_counters count_passes(voxen_context *ctx, int32_t groups, voxen_dtype dtype)
{
    const test_scope scope = test_scope_open();
    const layer conv = layer_create(ctx, (layer_spec){SHAPE(150, 3, 64, 64), .groups = groups});
    const layer_operands operands = layer_upload(ctx, &conv, dtype);
    layer_run(ctx, &conv, &operands, VOXEN_PASS_ALL);
    test_use_route(ctx, TEST_DEFAULT_ROUTE);
    layer_run(ctx, &conv, &operands, VOXEN_PASS_ALL);
    const voxen_counters counters = voxen_context_counters(ctx);
    test_scope_close(scope);
    return counters;
}

CUDA_TEST(conv_groups_take_no_more_launches_than_one)
{
    for (int type = 0; type < TEST_FLOAT_TYPE_COUNT; type++) {
        const voxen_dtype dtype = test_float_types[type];
        const int64_t whole = count_passes(ctx, 1, dtype).launches;
        for (int32_t groups = 2; groups <= 64; groups *= 2) {
            test_case("%d groups in %s", groups, voxen_dtype_name(dtype));
            const voxen_counters ran = count_passes(ctx, groups, dtype);
            EXPECT(ran.launches <= whole, "%d launches, not %d", (int)ran.launches, (int)whole);
            EXPECT_INT(ran.routes[VOXEN_ROUTE_GATHER_DEPTHWISE], groups == 64 ? 2 : 0);
            EXPECT_INT(ran.routes[VOXEN_ROUTE_PAIR_DEPTHWISE], groups == 64);
        }
    }
}
