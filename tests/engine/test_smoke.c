/* Every GPU kernel of the engine on little data, for compute-sanitizer. They also run on the CPU,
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
        {SHAPE(70, 1, 100, 16), .order = OUT_OFFSET_IN},
    };
    layer_check_all(ctx, specs, COUNT_OF(specs));
}

/* One layer for each width of tile, in one 16-bit type. */
FAST_BACKEND_TEST(smoke_conv_tiles)
{
    static const layer_spec specs[] = {
        {SHAPE(130, 2, 64, 96)},
        {SHAPE(130, 2, 128, 192), .stride = 2, .transposed = true},
        {SHAPE(130, 1, 256, 160), .bias = true},
        {SHAPE(130, 1, 8, 384)},
    };
    for (int i = 0; i < COUNT_OF(specs); i++) {
        layer conv = layer_create(ctx, specs[i]);
        layer_solve(&conv);
        layer_check_routes(ctx, &conv, i % 2 ? VOXEN_F16 : VOXEN_BF16);
    }
}

FAST_BACKEND_TEST(smoke_quantize)
{
    test_random random = {16};
    const test_values points = test_random_integers(&random, 70, 3, 0, 2);
    voxels_check_all(ctx, "smoke", points, 8, TEST_DENSE);
    voxels_check_all(ctx, "smoke", points, 3, TEST_MISALIGNED);
}
