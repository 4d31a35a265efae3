/* Convolution at the shapes where tiled kernels go wrong, in every type and on every route. */
#include "engine/layer.h"

#define CHECK_ALL(ctx, specs) layer_check_all((ctx), (specs), COUNT_OF(specs))

BACKEND_TEST(conv_few_channels)
{
    static const layer_spec specs[] = {
        {SHAPE(129, 3, 32, 32)},
        {SHAPE(129, 3, 1, 1)},
        {SHAPE(129, 3, 1, 32), .bias = true},
        {SHAPE(129, 3, 3, 16)},
        {SHAPE(129, 3, 4, 3), .bias = true},
        {SHAPE(129, 3, 8, 20), .narrow_weights = true},
        {SHAPE(129, 3, 16, 8)},
        {SHAPE(129, 3, 20, 4), .bias = true, .narrow_weights = true},
        {SHAPE(129, 3, 16, 48)},
        {SHAPE(129, 3, 48, 1)},
    };
    CHECK_ALL(ctx, specs);
}

FAST_BACKEND_TEST(conv_medium_channels)
{
    static const layer_spec specs[] = {
        {SHAPE(200, 3, 64, 64)},
        {SHAPE(200, 3, 32, 64), .bias = true},
        {SHAPE(200, 3, 96, 96), .narrow_weights = true},
        {SHAPE(200, 3, 48, 100), .bias = true},
        {SHAPE(200, 3, 100, 20)},
        {SHAPE(200, 3, 128, 96)},
        {SHAPE(200, 3, 3, 128)},
        {SHAPE(200, 3, 64, 8), .bias = true},
    };
    CHECK_ALL(ctx, specs);
}

FAST_BACKEND_TEST(conv_many_channels)
{
    static const layer_spec specs[] = {
        {SHAPE(150, 3, 128, 128)},
        {SHAPE(150, 2, 160, 192), .bias = true},
        {SHAPE(150, 2, 192, 128), .narrow_weights = true},
        {SHAPE(150, 2, 100, 160)},
        {SHAPE(150, 2, 144, 144), .bias = true},
        {SHAPE(150, 2, 216, 280)},
        {SHAPE(150, 2, 4, 256)},
        {SHAPE(150, 2, 32, 384), .bias = true},
    };
    CHECK_ALL(ctx, specs);
}

FAST_BACKEND_TEST(conv_most_channels)
{
    static const layer_spec specs[] = {
        {SHAPE(150, 2, 256, 256), .bias = true},           {SHAPE(150, 2, 384, 256)},
        {SHAPE(150, 1, 384, 384), .narrow_weights = true}, {SHAPE(150, 3, 256, 20)},
        {SHAPE(150, 1, 520, 264), .bias = true},
    };
    CHECK_ALL(ctx, specs);
}

/* Masks of several words, and offsets in several chunks. */
FAST_BACKEND_TEST(conv_volumes)
{
    static const layer_spec specs[] = {
        {SHAPE(300, 1, 96, 20), .bias = true},
        {SHAPE(300, 1, 3, 64)},
        {SHAPE(300, 2, 32, 32)},
        {SHAPE(300, 4, 16, 48)},
        {SHAPE(300, 5, 4, 32)},
        {SHAPE(300, 5, 64, 32), .bias = true},
        {SHAPE(300, 7, 3, 20)},
        {SHAPE(300, 7, 32, 16), .density = 0.02},
        {SHAPE(300, 7, 48, 8), .density = 0.9},
    };
    CHECK_ALL(ctx, specs);
}

BACKEND_TEST(conv_row_counts)
{
    static const int64_t counts[] = {0, 1, 2, 63, 64, 65, 127, 128, 129, 257};
    for (int i = 0; i < COUNT_OF(counts); i++) {
        const layer_spec specs[] = {
            {SHAPE(counts[i], 3, 16, 32), .bias = true},
            {SHAPE(counts[i], 1, 64, 48)},
            {SHAPE(counts[i], 2, 5, 7), .stride = 2, .transposed = i % 2, .bias = true},
        };
        CHECK_ALL(ctx, specs);
    }
}

FAST_BACKEND_TEST(conv_thousands_of_rows)
{
    static const layer_spec specs[] = {
        {SHAPE(3001, 3, 32, 96), .bias = true},
        {SHAPE(4099, 5, 4, 32), .density = 0.1},
        {SHAPE(2500, 3, 64, 16), .density = 0.95},
        {SHAPE(5000, 1, 96, 20), .bias = true},
    };
    CHECK_ALL(ctx, specs);
}

FAST_BACKEND_TEST(conv_strided_and_transposed)
{
    static const layer_spec specs[] = {
        {SHAPE(700, 2, 32, 32), .stride = 2},
        {SHAPE(700, 2, 64, 128), .stride = 2, .bias = true},
        {SHAPE(700, 3, 20, 48), .stride = 2},
        {SHAPE(700, 3, 8, 16), .stride = 3},
        {SHAPE(700, 2, 128, 96), .stride = 2, .transposed = true},
        {SHAPE(700, 2, 16, 3), .stride = 2, .transposed = true, .bias = true},
        {SHAPE(700, 3, 48, 32), .stride = 2, .transposed = true},
        {SHAPE(300, 3, 32, 20), .transposed = true},
        {SHAPE(300, 2, 32, 20), .transposed = true},
    };
    CHECK_ALL(ctx, specs);
}

/* A window of one site under stride 4 reaches one fine row in 64, so whole tiles have no work. In
 * a thin cloud most offsets have no pairs. */
BACKEND_TEST(conv_rows_without_neighbours)
{
    static const layer_spec specs[] = {
        {SHAPE(700, 1, 32, 64), .stride = 4, .bias = true, .density = 0.02},
        {SHAPE(700, 1, 48, 20), .stride = 4, .transposed = true, .bias = true},
        {SHAPE(700, 1, 4, 32), .stride = 4, .transposed = true},
        {SHAPE(3, 1, 16, 16), .stride = 64, .bias = true, .density = 1e-5},
        {SHAPE(300, 3, 32, 32), .density = 1e-3},
    };
    CHECK_ALL(ctx, specs);
}

BACKEND_TEST(conv_layouts_and_groups)
{
    static const layer_spec specs[] = {
        {SHAPE(100, 3, 32, 32), .layout = TEST_PADDED, .bias = true},
        {SHAPE(100, 3, 32, 32), .layout = TEST_MISALIGNED, .bias = true},
        {SHAPE(100, 2, 20, 100), .layout = TEST_PADDED, .order = OUT_OFFSET_IN},
        {SHAPE(100, 2, 100, 3), .layout = TEST_MISALIGNED, .order = OFFSET_OUT_IN},
        {SHAPE(100, 3, 4, 20), .layout = TEST_MISALIGNED, .narrow_weights = true},
        {SHAPE(100, 1, 64, 48), .layout = TEST_MISALIGNED, .order = OUT_OFFSET_IN},
        {SHAPE(100, 2, 64, 32), .order = OUT_OFFSET_IN, .narrow_weights = true},
        {SHAPE(100, 3, 6, 6), .groups = 2, .bias = true},
        {SHAPE(100, 3, 6, 6), .groups = 6},
        {SHAPE(100, 2, 64, 96), .groups = 2, .bias = true, .order = OUT_OFFSET_IN},
        {SHAPE(100, 2, 12, 20), .groups = 4, .stride = 2, .transposed = true, .bias = true,
         .layout = TEST_MISALIGNED, .order = OFFSET_OUT_IN},
    };
    CHECK_ALL(ctx, specs);
}

/* Enough tiles that each block of a GPU takes several in turn. The CPU back end gives the expected
 * values, which are exact in f32. */
static void compare_with_cpu(voxen_context *ctx, layer_spec spec, voxen_dtype dtype)
{
    voxen_context *cpu = test_context(VOXEN_BACKEND_CPU);
    const layer twin = layer_create(cpu, spec);
    const layer_operands operands = layer_upload(cpu, &twin, VOXEN_F32);
    layer conv = layer_create(ctx, spec);
    conv.want = layer_run(cpu, &twin, &operands, VOXEN_PASS_ALL);
    layer_check_routes(ctx, &conv, dtype);
}

CUDA_TEST(conv_large_medium_channels)
{
    compare_with_cpu(ctx, (layer_spec){SHAPE(70001, 3, 64, 96), .bias = true}, VOXEN_F16);
}

CUDA_TEST(conv_large_many_channels)
{
    compare_with_cpu(ctx, (layer_spec){SHAPE(61003, 2, 160, 256), .stride = 2, .transposed = true},
                     VOXEN_BF16);
}

CUDA_TEST(conv_large_few_channels)
{
    compare_with_cpu(ctx, (layer_spec){SHAPE(100003, 3, 32, 32)}, VOXEN_BF16);
    compare_with_cpu(ctx, (layer_spec){SHAPE(61003, 5, 4, 32), .density = 0.1}, VOXEN_F16);
}

FAST_BACKEND_TEST(conv_large_in_f32)
{
    layer conv = layer_create(ctx, (layer_spec){SHAPE(61003, 3, 8, 20), .bias = true});
    layer_solve(&conv);
    layer_check_routes(ctx, &conv, VOXEN_F32);
}
