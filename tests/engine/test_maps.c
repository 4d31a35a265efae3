/* Striding, and the keys and lifetimes of maps. */
#include "engine/model.h"
#include "harness/allocator.h"
#include "harness/cloud.h"
#include "harness/compare.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#define AXES(...) ((const int32_t[VOXEN_MAX_DIMS]){__VA_ARGS__})

/* Null if the manager has no such map. */
static voxen_map *find_map(voxen_context *ctx, voxen_manager *manager, const int32_t *tensor_stride,
                           const char *id)
{
    voxen_map *map = NULL;
    const voxen_status status = voxen_manager_find(ctx, manager, &map, tensor_stride, id);
    EXPECT(status == (map ? VOXEN_OK : VOXEN_ERR_NOT_FOUND), "%s", voxen_context_error(ctx));
    return test_own_map(map);
}

/* Takes `levels` strides in turn, each from the map before. */
static void check_levels(voxen_context *ctx, test_values coordinates, const int32_t *strides,
                         int32_t levels, bool ahead)
{
    const test_scope scope = test_scope_open();
    const int32_t dims = (int32_t)coordinates.cols - 1;
    voxen_map *map = test_map(ctx, coordinates);
    if (ahead)
        REQUIRE_OK(ctx, voxen_map_stride_ahead(ctx, map, strides, levels));
    int32_t tensor_stride[VOXEN_MAX_DIMS] = {1, 1, 1, 1, 1, 1, 1};
    for (int32_t level = 0; level < levels; level++, strides += dims) {
        REQUIRE_OK(ctx, voxen_map_stride(ctx, &map, map, strides));
        test_own_map(map);
        for (int axis = 0; axis < dims; axis++) {
            tensor_stride[axis] *= strides[axis];
            EXPECT_INT(voxen_map_tensor_stride(map)[axis], tensor_stride[axis]);
        }
        coordinates = model_insert(model_snapped(coordinates, tensor_stride)).coordinates;
        EXPECT_EQUAL(test_format("level %d%s", level + 1, ahead ? ", built ahead" : ""),
                     test_coordinates(ctx, map), coordinates);
    }
    test_scope_close(scope);
}

static void check_levels_both_ways(voxen_context *ctx, test_values coordinates,
                                   const int32_t *strides, int32_t levels)
{
    check_levels(ctx, coordinates, strides, levels, false);
    check_levels(ctx, coordinates, strides, levels, true);
}

static const int32_t halvings[] = {2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2};

BACKEND_TEST(stride_levels)
{
    test_case("worked examples");
    EXPECT_EQUAL(
        "negative coordinates round down",
        test_coordinates(ctx, test_strided(ctx, test_map(ctx, VALUES(2, 0, -3, 0, -1, 0, 1)), 2)),
        VALUES(2, 0, -4, 0, -2, 0, 0));
    const test_values wide = VALUES(3, 0, 60000, 60000, 40, 60000, 60000);
    EXPECT_EQUAL("large extents", test_coordinates(ctx, test_strided(ctx, test_map(ctx, wide), 2)),
                 wide);

    static const int32_t mixed[] = {3, 1, 2, 1, 1, 1, 2, 5, 1, 2, 2, 3, 1, 1, 2, 2, 1, 1, 3, 2, 2};
    static const int64_t counts[] = {0, 1, 1500};
    test_random random = {5};
    for (int32_t dims = 1; dims <= VOXEN_MAX_DIMS; dims++) {
        for (int i = 0; i < COUNT_OF(counts); i++) {
            const test_values cloud = test_cloud(&random, counts[i], dims, 3, 0.05);
            test_case("%d dims, %" PRId64 " rows, halved", dims, counts[i]);
            check_levels_both_ways(ctx, cloud, halvings, COUNT_OF(halvings) / dims);
            test_case("%d dims, %" PRId64 " rows, mixed strides", dims, counts[i]);
            check_levels_both_ways(ctx, cloud, mixed, 3);
        }
    }

    const test_values cloud = test_cloud(&random, 500, 3, 2, 0.2);
    static const double shifts[] = {INT32_MIN + 16, INT32_MAX - 16, -131072, 131072, -32768};
    for (int i = 0; i < COUNT_OF(shifts); i++) {
        test_case("a cloud around %.0f", shifts[i]);
        check_levels_both_ways(ctx, test_moved(cloud, 1, shifts[i]), halvings, 6);
    }
    test_case("the largest stride");
    check_levels_both_ways(ctx, test_moved(cloud, 1e8, 0), AXES(1 << 30, 3, 1 << 20), 1);
}

FAST_BACKEND_TEST(stride_many_rows_with_one_read_back)
{
    enum { LEVELS = 4 };
    test_random random = {6};
    const test_values cloud = test_cloud(&random, 100003, 3, 2, 0.02);
    check_levels_both_ways(ctx, cloud, halvings, LEVELS);

    const voxen_matrix points = test_upload(ctx, cloud, VOXEN_I32, TEST_DENSE);
    voxen_manager *manager = test_manager(ctx, 3);
    voxen_context_reset_counters(ctx);
    voxen_map *map = NULL;
    REQUIRE_OK(ctx, voxen_map_insert(ctx, manager, &map, NULL, &points, NULL));
    test_own_map(map);
    REQUIRE_OK(ctx, voxen_map_stride_ahead(ctx, map, halvings, LEVELS));
    EXPECT_INT(voxen_context_counters(ctx).read_backs, 0);
    EXPECT_INT(test_map_rows(ctx, map), cloud.rows);
    for (int level = 0; level < LEVELS; level++) {
        map = test_strided(ctx, map, 2);
        EXPECT(test_map_rows(ctx, map) > 0, "level %d is empty", level + 1);
    }
    EXPECT_INT(voxen_context_counters(ctx).read_backs, test_on_cuda(ctx));
}

static void check_keys(voxen_context *ctx)
{
    test_case("keys");
    voxen_manager *manager = test_manager(ctx, 2);
    const test_values line = VALUES(3, 0, 0, 0, 0, 1, 0, 0, 5, 0);
    voxen_map *first = test_insert(ctx, manager, line, NULL);
    voxen_map *second = test_insert(ctx, manager, line, NULL);
    char id[] = "named";
    voxen_map *named = test_insert(ctx, manager, line, INSERT_OPTIONS(.id = id));
    voxen_map *twin = test_insert(ctx, manager, line, INSERT_OPTIONS(.id = id));
    id[0] = 'x';
    EXPECT_TEXT(voxen_map_id(first), "");
    EXPECT_TEXT(voxen_map_id(named), "named");
    EXPECT_INT(voxen_map_id(second)[0], '#');
    EXPECT_INT(voxen_map_id(twin)[0], '#');
    voxen_map *const maps[] = {first, second, named, twin};
    for (int i = 0; i < COUNT_OF(maps); i++) {
        const char *own_id = voxen_map_id(maps[i]);
        EXPECT(find_map(ctx, manager, AXES(1, 1), own_id) == maps[i], "map %d is not found", i);
        EXPECT(test_strided(ctx, maps[i], 1) == maps[i], "stride 1 left map %d", i);
        voxen_map *strided = test_strided(ctx, maps[i], 2);
        EXPECT_TEXT(voxen_map_id(strided), own_id);
        EXPECT(test_strided(ctx, maps[i], 2) == strided, "map %d was strided twice", i);
        EXPECT(test_strided(ctx, strided, 2) == test_strided(ctx, maps[i], 4),
               "two ways to one key gave two maps");
    }
    EXPECT(find_map(ctx, manager, AXES(1, 1), NULL) == first, "a null id is not the empty one");
    EXPECT(!find_map(ctx, manager, AXES(1, 2), NULL), "an axis of the key was ignored");
    EXPECT(!find_map(ctx, manager, AXES(1, 1), "name"), "a prefix of an id was enough");

    test_case("an existing map is used as it is");
    voxen_map *unrelated =
        test_insert(ctx, manager, VALUES(3, 7, 7, 7), INSERT_OPTIONS(.tensor_stride = {3, 3}));
    EXPECT(test_strided(ctx, first, 3) == unrelated, "a second map took the key");
}

static void check_levels_stay_hidden(voxen_context *ctx)
{
    test_case("levels built ahead");
    voxen_manager *manager = test_manager(ctx, 1);
    voxen_map *fine = test_insert(ctx, manager, VALUES(2, 0, 1, 0, 9), NULL);
    REQUIRE_OK(ctx, voxen_map_stride_ahead(ctx, fine, halvings, 4));
    REQUIRE_OK(ctx, voxen_map_stride_ahead(ctx, fine, halvings, 0));
    EXPECT(!find_map(ctx, manager, AXES(2), NULL), "a level can be found before it is asked for");

    voxen_map *own =
        test_insert(ctx, manager, VALUES(2, 0, 102), INSERT_OPTIONS(.tensor_stride = {2}));
    EXPECT_TEXT(voxen_map_id(own), "");
    EXPECT(test_strided(ctx, fine, 2) == own, "the hidden level won over the caller's map");
    EXPECT_EQUAL("the level above the caller's map",
                 test_coordinates(ctx, test_strided(ctx, own, 2)), VALUES(2, 0, 100));

    voxen_map *top =
        test_insert(ctx, manager, VALUES(2, 0, 48), INSERT_OPTIONS(.tensor_stride = {16}));
    voxen_window up = voxen_window_cube(2, 2);
    up.transposed = true;
    EXPECT_EQUAL(
        "a transposed layer's output",
        test_coordinates(ctx, voxen_kernel_map_output(test_kernel_map(ctx, top, NULL, up))),
        VALUES(2, 0, 48, 0, 56));
}

/* The failure may come at once or with the row count, but building ahead must not bring it on. */
static void check_stride_below_int32(voxen_context *ctx, bool ahead)
{
    test_case("a stride that leaves int32%s", ahead ? ", built ahead" : "");
    voxen_map *map = test_map(ctx, VALUES(2, 0, 5, 0, INT32_MIN));
    if (ahead)
        REQUIRE_OK(ctx, voxen_map_stride_ahead(ctx, map, AXES(3), 1));
    EXPECT_INT(test_map_rows(ctx, map), 2);
    voxen_map *strided = NULL;
    int64_t rows = 0;
    voxen_status status = voxen_map_stride(ctx, &strided, map, AXES(3));
    if (status == VOXEN_OK)
        status = voxen_map_rows(ctx, test_own_map(strided), &rows);
    EXPECT_ERROR(ctx, status, VOXEN_ERR_RANGE, "int32");
    EXPECT_EQUAL("another stride", test_coordinates(ctx, test_strided(ctx, map, 2)),
                 VALUES(2, 0, 4, 0, INT32_MIN));
}

BACKEND_TEST(map_keys)
{
    check_keys(ctx);
    check_levels_stay_hidden(ctx);
    check_stride_below_int32(ctx, false);
    check_stride_below_int32(ctx, true);
}

static void check_lasting_ids(voxen_context *ctx, test_values cloud)
{
    test_case("maps with an empty or a given id last");
    voxen_manager *manager = test_manager(ctx, 3);
    const test_scope scope = test_scope_open();
    test_strided(ctx, test_insert(ctx, manager, cloud, NULL), 2);
    test_insert(ctx, manager, cloud, INSERT_OPTIONS(.id = "kept"));
    test_scope_close(scope);
    voxen_map *kept = find_map(ctx, manager, AXES(1, 1, 1), "kept");
    REQUIRE(kept, "the named map is gone");
    EXPECT_EQUAL("coordinates", test_coordinates(ctx, kept), cloud);
    EXPECT(find_map(ctx, manager, AXES(1, 1, 1), ""), "the first map is gone");
    EXPECT(find_map(ctx, manager, AXES(2, 2, 2), ""), "its strided map is gone");
}

/* A long-lived manager must not grow with the temporary maps that pass through it. */
static void check_generated_ids(voxen_context *ctx, test_values cloud)
{
    test_case("maps with a generated id die");
    voxen_manager *manager = test_manager(ctx, 3);
    voxen_map *lasting = test_insert(ctx, manager, cloud, NULL);
    const voxen_window window = voxen_window_cube(3, 1);
    int64_t settled = 0;
    for (int round = 0; round < 20; round++) {
        const test_scope scope = test_scope_open();
        voxen_map *map = test_insert(ctx, manager, cloud, NULL);
        char id[64];
        snprintf(id, sizeof id, "%s", voxen_map_id(map));
        REQUIRE_OK(ctx, voxen_map_stride_ahead(ctx, map, halvings, 3));
        voxen_kernel_map *const kernel_maps[] = {
            test_kernel_map(ctx, map, NULL, window), test_kernel_map(ctx, map, lasting, window),
            test_kernel_map(ctx, lasting, map, window),
            test_kernel_map(ctx, map, NULL, voxen_window_cube(2, 2))};
        REQUIRE_OK(
            ctx, voxen_kernel_map_prepare(ctx, kernel_maps, COUNT_OF(kernel_maps), VOXEN_PASS_ALL));
        test_scope_close(scope);

        EXPECT(!find_map(ctx, manager, AXES(1, 1, 1), id), "%s outlived its references", id);
        if (round == 0)
            settled = voxen_context_counters(ctx).bytes;
        EXPECT_INT(voxen_context_counters(ctx).bytes, settled);
    }
}

/* The context and the manager go first, and another context carries on. */
static void check_last_handle(voxen_context *ctx, test_values cloud)
{
    test_case("a kernel map keeps everything alive");
    test_allocator *allocator = test_allocator_create(voxen_context_backend(ctx));
    const test_scope scope = test_scope_open();
    voxen_context *maker = test_context_with((voxen_context_options){
        .backend = voxen_context_backend(ctx), .allocator = test_allocator_callbacks(allocator)});
    voxen_manager *manager = test_manager(maker, 3);
    test_insert(maker, manager, cloud, NULL);
    const voxen_window window = voxen_window_cube(3, 1);
    voxen_kernel_map *kernel_map = NULL;
    voxen_map *map = test_insert(maker, manager, cloud, NULL);
    REQUIRE_OK(maker, voxen_kernel_map_from_window(maker, &kernel_map, map, NULL, &window));
    test_scope_close(scope);

    const voxen_geometry geometry = model_geometry(model_offsets(&window, 3, AXES(1)), false);
    EXPECT_EQUAL("neighbours", test_neighbours(ctx, kernel_map),
                 model_neighbours(cloud, cloud, &geometry));
    map = voxen_map_retain(voxen_kernel_map_input(kernel_map));
    voxen_kernel_map_release(kernel_map);
    EXPECT_EQUAL("coordinates", test_coordinates(ctx, map), cloud);
    EXPECT(allocator->blocks > 0, "the map's memory is gone");
    voxen_map_release(map);
    EXPECT_INT(allocator->blocks, 0);
}

static void *retain_and_release(void *map)
{
    for (int i = 0; i < 20000; i++)
        voxen_map_release(voxen_map_retain(map));
    voxen_map_release(map);
    return NULL;
}

static void check_release_from_threads(voxen_context *ctx, test_values cloud)
{
    test_case("references from several threads");
    voxen_manager *manager = test_manager(ctx, 3);
    voxen_map *lasting = test_insert(ctx, manager, cloud, NULL);
    const test_scope scope = test_scope_open();
    voxen_map *map = test_insert(ctx, manager, cloud, NULL);
    char id[64];
    snprintf(id, sizeof id, "%s", voxen_map_id(map));
    pthread_t threads[4];
    for (int i = 0; i < COUNT_OF(threads); i++)
        REQUIRE(!pthread_create(&threads[i], NULL, retain_and_release, voxen_map_retain(map)),
                "cannot start a thread");
    test_scope_close(scope);
    EXPECT(test_map_rows(ctx, test_strided(ctx, lasting, 2)) > 0, "the manager stopped working");
    for (int i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    EXPECT(!find_map(ctx, manager, AXES(1, 1, 1), id), "%s outlived its references", id);
}

BACKEND_TEST(map_lifetimes)
{
    test_random random = {7};
    const test_values cloud = test_cloud(&random, 100, 3, 2, 0.3);
    check_lasting_ids(ctx, cloud);
    check_generated_ids(ctx, cloud);
    check_last_handle(ctx, cloud);
    check_release_from_threads(ctx, cloud);
}
