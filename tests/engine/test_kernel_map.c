/* Kernel maps. Each is read back, and then used by a small convolution, since the gradients read
 * tables that cannot be read back. */
#include "engine/layer.h"

#define ALL(value)                                                                                 \
    {                                                                                              \
        value, value, value, value, value, value, value                                            \
    }
#define CUBE(side, step) .size = ALL(side), .stride = ALL(step)

typedef struct window_case {
    const char *name;
    voxen_window window;
    int32_t dims;          /* Default 3. */
    int64_t rows;          /* Default 400. */
    int32_t tensor_stride; /* Of the finer map. */
    double spacing;        /* Between its sites; by default its tensor stride. */
    double shift;
    double batch;   /* Of the second batch item; default 1. */
    bool generated; /* A transposed layer finds no finer map. */
    bool blocks;    /* The block hash must serve it. */
} window_case;

static void check_tables(voxen_context *ctx, const char *name, voxen_kernel_map *kernel_map,
                         test_values in, test_values out, const voxen_geometry *geometry)
{
    EXPECT_INT(voxen_kernel_map_volume(kernel_map), geometry->offset_count);
    if (!EXPECT_EQUAL("output coordinates",
                      test_coordinates(ctx, voxen_kernel_map_output(kernel_map)), out))
        return;
    const test_values neighbours = model_neighbours(in, out, geometry);
    if (!EXPECT_EQUAL("neighbours", test_neighbours(ctx, kernel_map), neighbours))
        return;
    layer conv = layer_on(ctx, name, kernel_map, neighbours,
                          (layer_spec){.in_channels = 2, .out_channels = 3});
    layer_solve(&conv);
    layer_check(ctx, &conv, VOXEN_F32);
    /* Only the tensor-core kernels read a table's masks and tile order. */
    if (test_on_cuda(ctx))
        layer_check(ctx, &conv, VOXEN_F16);
}

static test_values case_cloud(const window_case *spec)
{
    test_random random = {8};
    const int32_t dims = spec->dims ? spec->dims : 3;
    const test_values cloud = test_moved(
        test_cloud(&random, spec->rows ? spec->rows : 400, dims, 2, 0.25),
        spec->spacing > 0 ? spec->spacing : model_or_one(spec->tensor_stride), spec->shift);
    for (int64_t row = 0; spec->batch != 0 && row < cloud.rows; row++)
        test_row(cloud, row)[0] *= spec->batch;
    return cloud;
}

static void check_window(voxen_context *ctx, const window_case *spec, const char *name)
{
    voxen_window window = spec->window;
    window.struct_size = sizeof window;
    test_values fine = case_cloud(spec);
    const int32_t dims = (int32_t)fine.cols - 1;
    voxen_insert_options *fine_key = INSERT_OPTIONS(.id = "");
    voxen_insert_options *coarse_key = INSERT_OPTIONS(.id = "coarse");
    for (int axis = 0; axis < dims; axis++) {
        fine_key->tensor_stride[axis] = model_or_one(spec->tensor_stride);
        coarse_key->tensor_stride[axis] =
            fine_key->tensor_stride[axis] * model_or_one(window.stride[axis]);
    }
    bool strided = false;
    for (int axis = 0; axis < dims; axis++)
        strided |= window.stride[axis] > 1;
    const test_values coarse =
        strided ? model_insert(model_snapped(fine, coarse_key->tensor_stride)).coordinates : fine;
    const voxen_geometry geometry =
        model_geometry(model_offsets(&window, dims, fine_key->tensor_stride), window.transposed);

    voxen_manager *manager = test_manager(ctx, dims);
    voxen_map *in = NULL;
    if (spec->generated)
        fine = model_generated(coarse, &geometry);
    else
        in = test_insert(ctx, manager, fine, fine_key);
    if (window.transposed)
        in = test_insert(ctx, manager, coarse, coarse_key);

    voxen_kernel_map *kernel_map = test_kernel_map(ctx, in, NULL, window);
    voxen_map *out = voxen_kernel_map_output(kernel_map);
    EXPECT(voxen_kernel_map_input(kernel_map) == in, "the input is another map");
    EXPECT_TEXT(voxen_map_id(out), "");
    for (int axis = 0; axis < dims; axis++)
        EXPECT_INT(voxen_map_tensor_stride(out)[axis],
                   (window.transposed ? fine_key : coarse_key)->tensor_stride[axis]);
    check_tables(ctx, name, kernel_map, window.transposed ? coarse : fine,
                 window.transposed ? fine : coarse, &geometry);
}

static void check_windows(voxen_context *ctx, const window_case *cases, int count)
{
    const test_routes routes = test_routes_of(ctx, TEST_TABLES);
    for (int i = 0; i < count * routes.count; i++) {
        const window_case *spec = &cases[i / routes.count];
        const voxen_route route = routes.items[i % routes.count];
        const test_scope scope = test_scope_open();
        const char *name = test_format("%s, %s", spec->name, test_route_name(route));
        test_case("%s", name);
        test_use_route(ctx, route);
        check_window(ctx, spec, name);
        if (route == VOXEN_ROUTE_TABLE_HASH)
            test_expect_route(ctx, TEST_TABLES, route);
        if (route == VOXEN_ROUTE_TABLE_BLOCKS && spec->blocks)
            EXPECT(voxen_context_counters(ctx).routes[route] > 0, "the block hash did not run");
        test_scope_close(scope);
    }
    voxen_context_reset_routes(ctx);
}

static const int32_t custom_offsets[] = {0, 0, 0, 2, -1, 0, -2, 1, 1, 1, 1, 1, 2, -1, 0};

BACKEND_TEST(kernel_map_windows)
{
    static const window_case cases[] = {
        {"cube 3", {CUBE(3, 1)}, .blocks = true},
        {"cube 5", {CUBE(5, 1)}, .blocks = true},
        {"cube 2", {CUBE(2, 1)}, .blocks = true},
        {"cube 4", {CUBE(4, 1)}, .blocks = true},
        {"cube 7", {CUBE(7, 1)}, .rows = 150},
        {"cube 3, one row", {CUBE(3, 1)}, .rows = 1, .blocks = true},
        {"sizes 1, 2, 5", {.size = {1, 2, 5}}, .blocks = true},
        {"sizes 3, default, default", {.size = {3}}, .blocks = true},
        {"cube 3, dilation 2", {CUBE(3, 1), .dilation = ALL(2)}, .blocks = true},
        {"cube 3, dilations 1, 4, 3", {CUBE(3, 1), .dilation = {1, 4, 3}}, .rows = 400},
        {"cube 3, tensor stride 8", {CUBE(3, 1)}, .tensor_stride = 8, .blocks = true},
        {"cube 3, tensor stride 3", {CUBE(3, 1)}, .tensor_stride = 3},
        {"cross 3", {CUBE(3, 1), .region = VOXEN_REGION_CROSS}, .blocks = true},
        {"cross 5, 1, 7", {.size = {5, 1, 7}, .region = VOXEN_REGION_CROSS}, .rows = 400},
        {"custom, with a repeated offset",
         {.region = VOXEN_REGION_CUSTOM, .offset_count = 5, .offsets = custom_offsets},
         .blocks = true},
        {"custom, dilated and strided",
         {.stride = {2, 1, 2},
          .dilation = {1, 2, 1},
          .region = VOXEN_REGION_CUSTOM,
          .offset_count = 5,
          .offsets = custom_offsets},
         .tensor_stride = 2},
        {"custom, one offset off the centre",
         {.region = VOXEN_REGION_CUSTOM, .offset_count = 1, .offsets = custom_offsets + 3},
         .rows = 400},
    };
    check_windows(ctx, cases, COUNT_OF(cases));
}

BACKEND_TEST(kernel_map_strided_and_transposed)
{
    static const window_case cases[] = {
        {"cube 2, stride 2", {CUBE(2, 2)}, .blocks = true},
        {"cube 3, stride 2", {CUBE(3, 2)}, .blocks = true},
        {"cube 1, stride 2", {CUBE(1, 2)}, .blocks = true},
        {"cube 2, stride 2, tensor stride 4", {CUBE(2, 2)}, .tensor_stride = 4, .blocks = true},
        {"cube 3, stride 3", {CUBE(3, 3)}, .rows = 400},
        {"cube 4, stride 4", {CUBE(4, 4)}, .blocks = true},
        {"sizes 2, 3, 1, strides 2, 1, 4", {.size = {2, 3, 1}, .stride = {2, 1, 4}}, .rows = 400},
        {"transposed cube 2, stride 2", {CUBE(2, 2), .transposed = true}, .blocks = true},
        {"transposed cube 3, stride 2", {CUBE(3, 2), .transposed = true}, .blocks = true},
        {"transposed cube 5, stride 2", {CUBE(5, 2), .transposed = true}, .tensor_stride = 2},
        {"transposed cube 3, stride 1", {CUBE(3, 1), .transposed = true}, .blocks = true},
        {"transposed cube 2, stride 3", {CUBE(2, 3), .transposed = true}, .rows = 400},
        {"transposed cross 3, dilation 2",
         {CUBE(3, 2), .dilation = ALL(2), .region = VOXEN_REGION_CROSS, .transposed = true},
         .rows = 400},
        {"generating cube 2", {CUBE(2, 2), .transposed = true}, .generated = true, .blocks = true},
        {"generating cube 3",
         {CUBE(3, 2), .transposed = true},
         .generated = true,
         .tensor_stride = 2,
         .rows = 100},
        {"generating in 2 dims",
         {.size = {4, 3}, .stride = {3, 2}, .transposed = true},
         .generated = true,
         .dims = 2},
    };
    check_windows(ctx, cases, COUNT_OF(cases));
}

BACKEND_TEST(kernel_map_dimensions)
{
    static const window_case cases[] = {
        {"1 dim", {CUBE(9, 1)}, .dims = 1},
        {"1 dim, transposed", {CUBE(3, 2), .transposed = true}, .dims = 1},
        {"2 dims", {CUBE(4, 2)}, .dims = 2},
        {"4 dims", {CUBE(3, 1)}, .dims = 4},
        {"4 dims, 2,401 offsets", {CUBE(7, 1)}, .dims = 4, .rows = 130},
        {"5 dims, transposed", {CUBE(2, 2), .transposed = true}, .dims = 5},
        {"6 dims, cross", {CUBE(5, 1), .region = VOXEN_REGION_CROSS}, .dims = 6},
        {"7 dims, strided", {CUBE(2, 2)}, .dims = 7},
        {"7 dims, 2,187 offsets", {CUBE(3, 1)}, .dims = 7, .rows = 70},
        {"the largest volume", {CUBE(VOXEN_MAX_VOLUME, 1)}, .dims = 1, .rows = 3},
    };
    check_windows(ctx, cases, COUNT_OF(cases));
}

/* Each of these lies just inside or outside what a fast path can take. */
BACKEND_TEST(kernel_map_awkward_coordinates)
{
    static const window_case cases[] = {
        {"odd sites, tensor stride 2", {CUBE(3, 1)}, .tensor_stride = 2, .shift = 1},
        {"all sites, tensor stride 2", {CUBE(3, 1)}, .tensor_stride = 2, .spacing = 1},
        {"all sites, tensor stride 2, strided", {CUBE(2, 2)}, .tensor_stride = 2, .spacing = 1},
        {"all sites, tensor stride 2, transposed",
         {CUBE(3, 2), .transposed = true},
         .tensor_stride = 2,
         .spacing = 1},
        {"around 90,000", {CUBE(3, 1)}, .shift = 90000, .blocks = true},
        {"around -90,000", {CUBE(5, 1)}, .shift = -90000, .blocks = true},
        {"around 2^15", {CUBE(3, 1)}, .shift = 0x1p15, .blocks = true},
        {"around 2^17", {CUBE(3, 1)}, .shift = 0x1p17},
        {"just below 2^17", {CUBE(5, 1)}, .shift = 0x1p17 - 5},
        {"just above -2^17", {CUBE(5, 1)}, .shift = -0x1p17 + 5},
        {"around -2^17, strided", {CUBE(3, 2)}, .shift = -0x1p17},
        {"around 2^20", {CUBE(3, 1)}, .shift = 0x1p20},
        {"2^18 apart", {CUBE(3, 1)}, .spacing = 0x1p18},
        {"tensor stride 2^27", {CUBE(3, 1)}, .tensor_stride = 1 << 27},
        {"at the top of int32", {CUBE(3, 1)}, .shift = INT32_MAX - 4},
        {"at the bottom of int32", {CUBE(3, 2)}, .shift = INT32_MIN + 5},
        {"batch 1,023", {CUBE(3, 1)}, .batch = 1023, .blocks = true},
        {"batch 1,024", {CUBE(3, 1)}, .batch = 1024},
        {"batch -1", {CUBE(3, 1)}, .batch = -1},
        {"the lowest batch", {CUBE(2, 2)}, .batch = INT32_MIN},
    };
    check_windows(ctx, cases, COUNT_OF(cases));
}

FAST_BACKEND_TEST(kernel_map_many_rows)
{
    static const window_case cases[] = {
        {"cube 3", {CUBE(3, 1)}, .rows = 70001, .blocks = true},
        {"transposed cube 2", {CUBE(2, 2), .transposed = true}, .rows = 70001, .blocks = true},
        {"every row in a block of its own",
         {CUBE(3, 1)},
         .rows = 9000,
         .spacing = 17,
         .blocks = true},
    };
    check_windows(ctx, cases, COUNT_OF(cases));
}

/* Generates the output if `out` has no data. */
static voxen_kernel_map *check_geometry(voxen_context *ctx, const char *name, test_values in,
                                        test_values out, voxen_geometry geometry)
{
    voxen_kernel_map *kernel_map = NULL;
    const test_routes routes = test_routes_of(ctx, TEST_TABLES);
    for (int i = 0; i < routes.count; i++) {
        const char *full_name = test_format("%s, %s", name, test_route_name(routes.items[i]));
        test_case("%s", full_name);
        test_use_route(ctx, routes.items[i]);
        voxen_manager *manager = test_manager(ctx, (int32_t)in.cols - 1);
        voxen_map *in_map = test_insert(ctx, manager, in, NULL);
        voxen_map *out_map = out.data ? test_insert(ctx, manager, out, NULL) : NULL;
        REQUIRE_OK(ctx,
                   voxen_kernel_map_from_geometry(ctx, &kernel_map, in_map, out_map, &geometry));
        test_own_kernel_map(kernel_map);
        EXPECT_INT(voxen_map_id(voxen_kernel_map_output(kernel_map))[0], '#');
        check_tables(ctx, full_name, kernel_map, in,
                     out.data ? out : model_generated(in, &geometry), &geometry);
    }
    voxen_context_reset_routes(ctx);
    return kernel_map;
}

static const test_values generate = {0};

static voxen_geometry cube_geometry(int32_t size, int32_t scale, bool transposed)
{
    const voxen_window window = voxen_window_cube(size, 1);
    voxen_geometry geometry = model_geometry(model_offsets(&window, 3, window.stride), transposed);
    geometry.scale[0] = geometry.scale[1] = geometry.scale[2] = scale;
    return geometry;
}

static void check_ends_of_int32(voxen_context *ctx)
{
    const test_values ends = VALUES(2, 0, INT32_MAX, 0, INT32_MIN, 0, 0, 0, -2);
    const voxen_geometry step = model_geometry(VALUES(1, -1, 0, 1), false);
    EXPECT_EQUAL("neighbours do not wrap",
                 test_neighbours(ctx, check_geometry(ctx, "the ends of int32", ends, ends, step)),
                 VALUES(3, -1, 0, -1, -1, 1, -1, -1, 2, -1, -1, 3, -1));
    for (int transposed = 0; transposed < 2; transposed++) {
        voxen_geometry far = model_geometry(VALUES(1, INT32_MIN, 0, INT32_MAX), transposed);
        check_geometry(ctx, "the largest offsets", ends, ends, far);
        far.scale[0] = 2;
        check_geometry(ctx, "the largest offsets, scaled", ends, ends, far);

        voxen_geometry beyond = model_geometry(VALUES(1, -1, 0, 1), transposed);
        voxen_kernel_map *kernel_map = NULL;
        test_case("generating beyond int32");
        EXPECT_ERROR(
            ctx,
            voxen_kernel_map_from_geometry(ctx, &kernel_map, test_map(ctx, ends), NULL, &beyond),
            VOXEN_ERR_RANGE, "int32");
        beyond.bounded = true;
        beyond.lower[0] = INT32_MIN;
        beyond.upper[0] = INT32_MAX;
        check_geometry(ctx, "bounded by int32", ends, generate, beyond);
    }
}

BACKEND_TEST(kernel_map_geometries)
{
    test_random random = {9};
    const test_values in = test_cloud(&random, 150, 3, 2, 0.1);
    const test_values other = test_cloud(&random, 200, 3, 3, 0.3);
    const test_values empty = test_zeros(0, 4);
    for (int variant = 0; variant < 6; variant++) {
        const test_scope scope = test_scope_open();
        voxen_geometry geometry = cube_geometry(3, variant / 2 + 1, variant % 2);
        const char *name =
            test_format("scale %d%s", geometry.scale[0], geometry.transposed ? " transposed" : "");
        check_geometry(ctx, test_format("%s, onto a map", name), in, other, geometry);
        check_geometry(ctx, test_format("%s, generating", name), in, generate, geometry);
        check_geometry(ctx, test_format("%s, onto nothing", name), in, empty, geometry);
        check_geometry(ctx, test_format("%s, from nothing", name), empty, other, geometry);
        check_geometry(ctx, test_format("%s, generating nothing", name), empty, generate, geometry);
        geometry.bounded = true;
        for (int axis = 0; axis < 3; axis++) {
            geometry.lower[axis] = axis - 2;
            geometry.upper[axis] = 3 - axis;
        }
        check_geometry(ctx, test_format("%s, bounded", name), in, generate, geometry);
        geometry.lower[0] = geometry.upper[0] = 1000;
        check_geometry(ctx, test_format("%s, all out of bounds", name), in, generate, geometry);
        test_scope_close(scope);
    }

    const test_values isolated = test_moved(test_cloud(&random, 100, 3, 1, 0.5), 8, 1);
    voxen_kernel_map *expanding =
        check_geometry(ctx, "isolated odd points", isolated, generate, cube_geometry(3, 2, false));
    EXPECT_INT(test_map_rows(ctx, voxen_kernel_map_output(expanding)), 800);
    check_ends_of_int32(ctx);
}

static void check_worked_examples(voxen_context *ctx)
{
    test_case("worked examples");
    voxen_map *corner = test_map(ctx, VALUES(3, 0, 0, 0, 0, 1, 0, 0, 0, 1));
    EXPECT_EQUAL("the first axis varies fastest",
                 test_neighbours(ctx, test_kernel_map(ctx, corner, NULL, voxen_window_cube(2, 1))),
                 VALUES(4, 0, 1, 2, -1, 1, -1, -1, -1, 2, -1, -1, -1));

    voxen_manager *manager = test_manager(ctx, 1);
    voxen_map *line = test_insert(ctx, manager, VALUES(2, 0, -2, 0, -1, 0, 0, 0, 1, 0, 2), NULL);
    voxen_map *origin = test_insert(ctx, manager, VALUES(2, 0, 0), NULL);
    voxen_window cross = voxen_window_cube(5, 1);
    cross.region = VOXEN_REGION_CROSS;
    EXPECT_EQUAL("a cross goes up and then comes from below",
                 test_neighbours(ctx, test_kernel_map(ctx, line, origin, cross)),
                 VALUES(5, 2, 3, 4, 0, 1));
    EXPECT_EQUAL("one offset onto another map",
                 test_neighbours(ctx, test_kernel_map(ctx, line, origin, voxen_window_cube(1, 1))),
                 VALUES(1, 2));
    EXPECT_EQUAL("one offset onto the same map",
                 test_neighbours(ctx, test_kernel_map(ctx, line, NULL, voxen_window_cube(1, 1))),
                 VALUES(1, 0, 1, 2, 3, 4));

    voxen_map *parent = test_insert(ctx, test_manager(ctx, 1), VALUES(2, 0, 6),
                                    INSERT_OPTIONS(.tensor_stride = {2}));
    voxen_window up = voxen_window_cube(2, 2);
    up.transposed = true;
    voxen_map *children = voxen_kernel_map_output(test_kernel_map(ctx, parent, NULL, up));
    EXPECT_EQUAL("children", test_coordinates(ctx, children), VALUES(2, 0, 6, 0, 7));
    up.size[0] = 3;
    EXPECT(voxen_kernel_map_output(test_kernel_map(ctx, parent, NULL, up)) == children,
           "a second transposed layer did not land on the first one's output");
}

static void check_cache(voxen_context *ctx)
{
    test_case("cache");
    test_random random = {10};
    const test_values cloud = test_cloud(&random, 200, 3, 1, 0.3);
    voxen_map *map = test_map(ctx, cloud);
    const voxen_window windows[] = {
        {sizeof(voxen_window), .size = {1, 3, 3}},
        {sizeof(voxen_window), .size = {3, 1, 3}},
        {sizeof(voxen_window), .size = {3, 1, 3}, .dilation = {2}},
        {sizeof(voxen_window), .size = {3, 1, 3}, .region = VOXEN_REGION_CROSS},
        {sizeof(voxen_window), .size = {3, 1, 3}, .transposed = true},
        {sizeof(voxen_window), .size = {2, 2, 2}},
    };
    voxen_kernel_map *made[COUNT_OF(windows)];
    const test_scope scope = test_scope_open();
    for (int i = 0; i < COUNT_OF(windows); i++)
        made[i] = test_kernel_map(ctx, map, NULL, windows[i]);
    REQUIRE_OK(ctx, voxen_kernel_map_prepare(ctx, made, COUNT_OF(made), VOXEN_PASS_ALL));
    test_scope_close(scope);

    for (int i = 0; i < COUNT_OF(windows); i++) {
        test_case("cached window %d", i);
        voxen_context_reset_counters(ctx);
        voxen_kernel_map *again = test_kernel_map(ctx, map, map, windows[i]);
        voxen_kernel_map *const twice[] = {again, again};
        REQUIRE_OK(ctx, voxen_kernel_map_prepare(ctx, twice, COUNT_OF(twice), VOXEN_PASS_ALL));
        EXPECT(again == made[i], "the kernel map was not reused");
        EXPECT_INT(voxen_context_counters(ctx).allocations, 0);
        EXPECT_INT(voxen_context_counters(ctx).launches, 0);
        const voxen_geometry geometry =
            model_geometry(model_offsets(&windows[i], 3, windows[i].stride), windows[i].transposed);
        check_tables(ctx, test_format("cached window %d", i), again, cloud, cloud, &geometry);
    }

    test_case("offsets are copied, and compared by value");
    int32_t offsets[] = {1, 0, 0, 0, 0, -1};
    const voxen_window custom = {sizeof custom, .region = VOXEN_REGION_CUSTOM, .offset_count = 2,
                                 .offsets = offsets};
    const voxen_geometry before = model_geometry(test_decode(offsets, 2, 3, VOXEN_I32), false);
    voxen_kernel_map *first = test_kernel_map(ctx, map, NULL, custom);
    offsets[5] = 1;
    EXPECT(test_kernel_map(ctx, map, NULL, custom) != first, "changed offsets hit the cache");
    voxen_kernel_map *same = NULL;
    REQUIRE_OK(ctx, voxen_kernel_map_from_geometry(ctx, &same, map, map, &before));
    EXPECT(test_own_kernel_map(same) == first, "the same geometry missed the cache");
    check_tables(ctx, "copied offsets", first, cloud, cloud, &before);
}

/* The tables of a whole U-Net, built by one call. */
static void check_prepared_together(voxen_context *ctx, voxen_route route)
{
    enum { LEVELS = 4, PER_LEVEL = 4, COUNT = LEVELS * PER_LEVEL };
    test_case("preparing, %s", test_route_name(route));
    test_use_route(ctx, route);
    voxen_window windows[PER_LEVEL] = {voxen_window_cube(3, 1), voxen_window_cube(5, 1),
                                       voxen_window_cube(2, 2), voxen_window_cube(2, 2)};
    windows[3].transposed = true;
    test_random random = {11};
    voxen_map *map = test_map(ctx, test_cloud(&random, 600, 3, 2, 0.05));
    voxen_kernel_map *kernel_maps[COUNT];
    for (int i = 0; i < COUNT; i++) {
        if (windows[i % PER_LEVEL].transposed)
            map = test_strided(ctx, map, 2);
        kernel_maps[i] = test_kernel_map(ctx, map, NULL, windows[i % PER_LEVEL]);
    }
    REQUIRE_OK(ctx, voxen_kernel_map_prepare(ctx, kernel_maps, COUNT, VOXEN_PASS_ALL));

    for (int i = 0; i < COUNT; i++) {
        const test_scope scope = test_scope_open();
        const char *name = test_format("map %d of a U-Net, %s", i, test_route_name(route));
        test_case("%s", name);
        const voxen_window *window = &windows[i % PER_LEVEL];
        voxen_map *in = voxen_kernel_map_input(kernel_maps[i]);
        voxen_map *out = voxen_kernel_map_output(kernel_maps[i]);
        const voxen_geometry geometry = model_geometry(
            model_offsets(window, 3, voxen_map_tensor_stride(window->transposed ? out : in)),
            window->transposed);
        check_tables(ctx, name, kernel_maps[i], test_coordinates(ctx, in),
                     test_coordinates(ctx, out), &geometry);
        test_scope_close(scope);
    }
}

BACKEND_TEST(kernel_map_examples_and_cache)
{
    check_worked_examples(ctx);
    check_cache(ctx);
    const test_routes routes = test_routes_of(ctx, TEST_TABLES);
    for (int i = 0; i < routes.count; i++)
        check_prepared_together(ctx, routes.items[i]);
}
