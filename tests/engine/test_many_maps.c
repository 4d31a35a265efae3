/* A manager's work must not grow with the number of its live maps. It is counted, not timed. */
#include "harness/cloud.h"

#include "voxen/testing.h"

typedef struct family {
    voxen_map *map, *strided, *origin;
    voxen_kernel_map *within, *to_hub;
} family;

/* A map with a batch index of its own, and one of each thing that a manager stores for it. */
static family make_family(voxen_context *ctx, voxen_manager *manager, voxen_map *hub, int index)
{
    static const int32_t strides[] = {2, 2, 2};
    const voxen_window window = voxen_window_cube(3, 1);
    const test_scope scope = test_scope_open();
    const voxen_matrix coordinates =
        test_upload(ctx, VALUES(2, index, 0, index, 1), VOXEN_I32, TEST_DENSE);
    family made;
    REQUIRE_OK(ctx, voxen_map_insert(ctx, manager, &made.map, NULL, &coordinates, NULL));
    REQUIRE_OK(ctx, voxen_map_stride_ahead(ctx, made.map, strides, COUNT_OF(strides)));
    REQUIRE_OK(ctx, voxen_map_stride(ctx, &made.strided, made.map, strides));
    REQUIRE_OK(ctx, voxen_map_batches(ctx, manager, &made.origin, NULL, &coordinates));
    REQUIRE_OK(ctx, voxen_kernel_map_from_window(ctx, &made.within, made.map, NULL, &window));
    REQUIRE_OK(ctx, voxen_kernel_map_from_window(ctx, &made.to_hub, made.map, hub, &window));
    test_scope_close(scope);
    return made;
}

static void expect_found_again(voxen_context *ctx, voxen_manager *manager, voxen_map *hub,
                               const family *made)
{
    const voxen_window window = voxen_window_cube(3, 1);
    voxen_matrix coordinates;
    voxen_map *strided, *origin;
    voxen_kernel_map *to_hub;
    REQUIRE_OK(ctx, voxen_map_coordinates(ctx, made->map, &coordinates));
    REQUIRE_OK(ctx, voxen_manager_find(ctx, manager, &strided, (const int32_t[]){2},
                                       voxen_map_id(made->map)));
    REQUIRE_OK(ctx, voxen_map_batches(ctx, manager, &origin, NULL, &coordinates));
    REQUIRE_OK(ctx, voxen_kernel_map_from_window(ctx, &to_hub, made->map, hub, &window));
    EXPECT(strided == made->strided && origin == made->origin && to_hub == made->to_hub,
           "something of map %s was built twice", voxen_map_id(made->map));
    voxen_kernel_map_release(to_hub);
    voxen_map_release(origin);
    voxen_map_release(strided);
}

static void release_family(const family *made)
{
    voxen_kernel_map_release(made->within);
    voxen_kernel_map_release(made->to_hub);
    voxen_map_release(made->origin);
    voxen_map_release(made->strided);
    voxen_map_release(made->map);
}

static int64_t visits_for(voxen_context *ctx, int count)
{
    voxen_manager *manager = test_manager(ctx, 1);
    const family hub = make_family(ctx, manager, NULL, 0);
    const int64_t bytes = voxen_context_counters(ctx).bytes;
    family *families = test_alloc(count, sizeof *families);
    for (int i = 0; i < count; i++)
        families[i] = make_family(ctx, manager, hub.map, 1 + i);
    for (int i = 0; i < count; i++) {
        expect_found_again(ctx, manager, hub.map, &families[i]);
        release_family(&families[i]);
    }
    EXPECT_INT(voxen_context_counters(ctx).bytes, bytes);
    release_family(&hub);
    return voxen_manager_visits(manager);
}

BACKEND_TEST(manager_work_grows_as_its_maps_do)
{
    const int64_t few = visits_for(ctx, 64), many = visits_for(ctx, 1024);
    EXPECT(many > 8 * few && many < 20 * few, "%lld visits for 64 maps, and %lld for 1,024",
           (long long)few, (long long)many);
}
