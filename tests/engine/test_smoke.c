/* Every GPU kernel of the engine on little data, for compute-sanitizer. Most also run on the CPU,
 * so that a machine without a GPU keeps them working. */
#include "engine/layer.h"
#include "engine/voxels.h"

FAST_BACKEND_TEST(smoke_coordinates)
{
    static const int32_t halvings[] = {2, 2, 2, 2, 2, 2, 2, 2, 2, 2};
    static const struct {
        int32_t dims;
        double shift;
    } cases[] = {{3, 0}, {3, 1e9}, {2, 0}, {5, 0}};
    const test_routes routes = test_routes_of(ctx, TEST_TABLES);
    test_random random = {15};
    for (int i = 0; i < COUNT_OF(cases) * routes.count; i++) {
        const int32_t dims = cases[i / routes.count].dims;
        const double shift = cases[i / routes.count].shift;
        const voxen_route route = routes.items[i % routes.count];
        test_case("%d dims around %g, %s", dims, shift, test_route_name(route));
        test_use_route(ctx, route);
        const test_values fine = test_moved(test_cloud(&random, 70, dims, 2, 0.3), 1, shift);
        const voxen_matrix points =
            test_upload(ctx, fine, shift > 0 ? VOXEN_F64 : VOXEN_F32, TEST_PADDED);
        voxen_map *map = NULL;
        test_point_map(ctx, &map, &points, NULL);
        REQUIRE_OK(ctx, voxen_map_stride_ahead(ctx, map, halvings, 2));

        const test_values coarse = model_insert(model_snapped(fine, halvings)).coordinates;
        const voxen_matrix query = test_upload(ctx, coarse, VOXEN_I32, TEST_DENSE);
        const voxen_matrix found = test_output(ctx, coarse.rows, 1, VOXEN_I32, TEST_DENSE);
        EXPECT_OK(ctx, voxen_map_find(ctx, map, &found, &query));
        EXPECT_EQUAL("found rows", test_download(ctx, &found), model_find(fine, coarse));

        const voxen_window window = voxen_window_cube(2, 2);
        const voxen_geometry geometry =
            model_geometry(model_offsets(&window, dims, (const int32_t[VOXEN_MAX_DIMS]){0}), false);
        voxen_kernel_map *kernel_maps[] = {test_kernel_map(ctx, map, NULL, window), NULL};
        REQUIRE_OK(ctx, voxen_kernel_map_from_geometry(ctx, &kernel_maps[1], map, NULL, &geometry));
        test_own_kernel_map(kernel_maps[1]);
        REQUIRE_OK(ctx, voxen_kernel_map_prepare(ctx, kernel_maps, 2, VOXEN_PASS_ALL));
        EXPECT_EQUAL("strided neighbours", test_neighbours(ctx, kernel_maps[0]),
                     model_neighbours(fine, coarse, &geometry));
        EXPECT_EQUAL("generated neighbours", test_neighbours(ctx, kernel_maps[1]),
                     model_neighbours(fine, model_generated(fine, &geometry), &geometry));
    }
}

FAST_BACKEND_TEST(smoke_conv)
{
    static const layer_spec specs[] = {
        {SHAPE(70, 3, 32, 32), .bias = true},
        {SHAPE(70, 5, 4, 20)},
        {SHAPE(70, 2, 3, 48), .stride = 2, .layout = TEST_MISALIGNED, .narrow_weights = true,
         .bias = true},
        {SHAPE(70, 2, 12, 12), .groups = 12},
        {SHAPE(70, 2, 72, 48), .groups = 24},
        {SHAPE(70, 1, 100, 16), .order = OUT_OFFSET_IN},
    };
    layer_check_all(ctx, specs, COUNT_OF(specs));
}

static size_t partial_sums_of(voxen_context *ctx)
{
    const layer conv = layer_create(ctx, (layer_spec){SHAPE(9000, 1, 8, 8)});
    const layer_operands operands = layer_upload(ctx, &conv, VOXEN_F16);
    size_t bytes = 0;
    EXPECT_OK(ctx, voxen_conv_workspace(ctx, conv.kernel_map, &bytes, &operands.weights, VOXEN_F16,
                                        VOXEN_PASS_WEIGHT_GRADIENT));
    return bytes;
}

/* The tests below rely on it. Each block of a weight gradient has sums of its own. */
CUDA_TEST(smoke_fewer_multiprocessors_get_fewer_blocks)
{
    EXPECT_ERROR(ctx, voxen_context_limit_multiprocessors(ctx, 0), VOXEN_ERR_ARGUMENT,
                 "count is 0");
    const size_t before = partial_sums_of(ctx);
    REQUIRE_OK(ctx, voxen_context_limit_multiprocessors(ctx, 1));
    EXPECT(partial_sums_of(ctx) < before, "the workspace did not shrink from %zu bytes", before);
}

static void check_tiles_on(voxen_context *ctx, int32_t multiprocessors, layer_spec spec,
                           voxen_dtype dtype, uint32_t pass)
{
    REQUIRE_OK(ctx, voxen_context_limit_multiprocessors(ctx, multiprocessors));
    const test_scope scope = test_scope_open();
    spec.tiled_routes_only = true;
    layer conv = layer_create(ctx, spec);
    layer_solve(&conv);
    const layer_operands operands = layer_upload(ctx, &conv, dtype);
    layer_check_pass(ctx, &conv, &operands, pass);
    test_scope_close(scope);
}

/* With one multiprocessor, a few hundred rows give each block several tiles, and get the tiles of
 * large layers. */
static void check_tiles(voxen_context *ctx, layer_spec spec, voxen_dtype dtype, uint32_t pass)
{
    check_tiles_on(ctx, 1, spec, dtype, pass);
}

/* Each depth of step with each height and width of tile. */
static void check_gather_tiles(voxen_context *ctx, voxen_dtype dtype)
{
    static const int32_t depths[] = {32, 64, 96, 128};
    static const struct {
        int32_t rows, columns;
    } tiles[] = {{70, 32}, {70, 64}, {200, 64}, {70, 96}, {400, 96}, {200, 128}};
    for (int i = 0; i < COUNT_OF(depths); i++)
        for (int j = 0; j < COUNT_OF(tiles); j++)
            check_tiles(ctx, (layer_spec){SHAPE(tiles[j].rows, 2, depths[i], tiles[j].columns)},
                        dtype, VOXEN_PASS_FORWARD);
    /* Two blocks on the multiprocessor, which claim tiles from a counter. */
    check_tiles(ctx, (layer_spec){SHAPE(600, 2, 32, 64)}, dtype, VOXEN_PASS_FORWARD);
    /* Those of more than 128 columns. */
    check_tiles(ctx, (layer_spec){SHAPE(300, 2, 144, 144), .bias = true}, dtype,
                VOXEN_PASS_FORWARD);
    check_tiles(ctx, (layer_spec){SHAPE(300, 2, 64, 188)}, dtype, VOXEN_PASS_FORWARD);
    check_tiles(ctx, (layer_spec){SHAPE(600, 2, 64, 252), .bias = true}, dtype, VOXEN_PASS_FORWARD);
    check_tiles(ctx, (layer_spec){SHAPE(300, 1, 576, 480)}, dtype, VOXEN_PASS_FORWARD);
}

/* With about one tile for each block, none, some or all of them are heavy enough to be halved. */
CUDA_TEST(smoke_halved_tiles)
{
    static const layer_spec specs[] = {
        {SHAPE(900, 3, 128, 128), .bias = true, .density = 0.02},
        {SHAPE(900, 2, 128, 128), .density = 0.1},
        {SHAPE(450, 3, 128, 200), .bias = true, .density = 0.02},
        {SHAPE(1000, 1, 640, 120), .bias = true},
    };
    for (int i = 0; i < COUNT_OF(specs); i++)
        for (int32_t multiprocessors = 5; multiprocessors <= 11; multiprocessors += 3)
            check_tiles_on(ctx, multiprocessors, specs[i], VOXEN_F16, VOXEN_PASS_FORWARD);
}

/* The last half of each group's 320 columns is empty, and starts where the next group does. */
CUDA_TEST(smoke_halved_tiles_in_groups)
{
    const layer_spec spec = {SHAPE(200, 2, 256, 640), .groups = 2, .bias = true, .density = 0.05};
    for (int32_t multiprocessors = 8; multiprocessors <= 17; multiprocessors++)
        check_tiles_on(ctx, multiprocessors, spec, VOXEN_F16, VOXEN_PASS_FORWARD);
}

/* A multiprocessor has a region for each 1,024 rows, up to 16. A thin cloud spans many cubes, and a
 * dense one leaves most regions empty. */
CUDA_TEST(smoke_tables_in_regions)
{
    static const layer_spec specs[] = {
        {SHAPE(2100, 3, 8, 8), .density = 0.5},
        {SHAPE(5000, 3, 64, 64), .density = 0.005},
        {SHAPE(5000, 2, 40, 64), .stride = 2, .transposed = true, .density = 0.005},
        {SHAPE(19000, 3, 4, 8), .stride = 2, .density = 0.01},
    };
    for (int i = 0; i < 2 * COUNT_OF(specs); i++)
        check_tiles(ctx, specs[i / 2], VOXEN_F16,
                    i % 2 ? VOXEN_PASS_WEIGHT_GRADIENT : VOXEN_PASS_FORWARD);
}

/* Each depth of resident weights, in one slab and in several, with several strips for a warpgroup.
 */
CUDA_TEST(smoke_resident_weights)
{
    static const int32_t depths[] = {36, 32, 96, 128, 130, 192, 200, 252, 300, 512};
    for (int i = 0; i < 2 * COUNT_OF(depths); i++)
        check_tiles(ctx,
                    (layer_spec){SHAPE(400, 1, depths[i / 2], i % 2 ? 584 : 36), .bias = i % 3 == 0,
                                 .layout = (test_layout)(i % TEST_LAYOUT_COUNT)},
                    i % 4 < 2 ? VOXEN_F16 : VOXEN_BF16, VOXEN_PASS_FORWARD);
}

CUDA_TEST(smoke_gather_tiles_in_f16)
{
    check_gather_tiles(ctx, VOXEN_F16);
}

CUDA_TEST(smoke_gather_tiles_in_bf16)
{
    check_gather_tiles(ctx, VOXEN_BF16);
}

CUDA_TEST(smoke_gather_tiles_in_f32)
{
    for (int variant = 0; variant < 3; variant++) {
        voxen_context_allow_tf32(ctx, variant > 0);
        for (int32_t columns = 32; columns <= 128; columns += 32)
            check_tiles(ctx, (layer_spec){SHAPE(500, 2, variant == 2 ? 96 : 64, columns)},
                        VOXEN_F32, VOXEN_PASS_FORWARD);
    }
}

/* Enough pairs that every block reuses its stages. */
CUDA_TEST(smoke_pair_tiles)
{
    static const layer_spec specs[] = {
        {SHAPE(1800, 1, 32, 32)}, {SHAPE(900, 1, 64, 64)},   {SHAPE(900, 1, 64, 128)},
        {SHAPE(900, 1, 128, 64)}, {SHAPE(900, 1, 128, 128)}, {SHAPE(900, 1, 128, 256)},
        {SHAPE(900, 1, 96, 96)},
    };
    static const voxen_dtype types[] = {VOXEN_F16, VOXEN_BF16, VOXEN_F32, VOXEN_F32};
    for (int type = 0; type < COUNT_OF(types); type++) {
        voxen_context_allow_tf32(ctx, type == COUNT_OF(types) - 1);
        for (int i = 0; i < COUNT_OF(specs); i++)
            check_tiles(ctx, specs[i], types[type], VOXEN_PASS_WEIGHT_GRADIENT);
    }
}

FAST_BACKEND_TEST(smoke_quantize)
{
    test_random random = {16};
    const test_values points = test_random_integers(&random, 70, 3, 0, 2);
    voxels_check_all(ctx, "smoke", points, 8, TEST_DENSE);
    voxels_check_all(ctx, "smoke", points, 3, TEST_MISALIGNED);
}
