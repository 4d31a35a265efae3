#include "harness/cloud.h"

#include <math.h>

test_values test_cloud(test_random *random, int64_t rows, int32_t dims, int32_t batches,
                       double density)
{
    const test_values cloud = test_zeros(rows, 1 + dims);
    const int64_t side = (int64_t)ceil(pow((double)(rows + 1) / density / batches, 1.0 / dims));
    const int64_t centre = side / 2;
    int64_t sites = batches;
    for (int axis = 0; axis < dims; axis++)
        sites *= side;

    const test_scope scope = test_scope_open();
    bool *taken = test_alloc(sites, sizeof *taken);
    for (int64_t row = 0; row < rows; row++) {
        int64_t site = test_integer(random, 0, sites - 1);
        while (taken[site])
            site = test_integer(random, 0, sites - 1);
        taken[site] = true;
        for (int axis = 1; axis <= dims; axis++, site /= side)
            test_row(cloud, row)[axis] = (double)(site % side - centre);
        test_row(cloud, row)[0] = (double)site;
    }
    test_scope_close(scope);
    return cloud;
}

test_values test_moved(test_values coordinates, double scale, double shift)
{
    const test_values moved =
        test_values_from(coordinates.data, coordinates.rows, coordinates.cols);
    for (int64_t i = 0; i < moved.rows * moved.cols; i++)
        if (i % moved.cols != 0)
            moved.data[i] = moved.data[i] * scale + shift;
    return moved;
}

static void release_manager(void *manager)
{
    voxen_manager_release(manager);
}

static void release_map(void *map)
{
    voxen_map_release(map);
}

static void release_point_map(void *point_map)
{
    voxen_point_map_release(point_map);
}

static void release_kernel_map(void *kernel_map)
{
    voxen_kernel_map_release(kernel_map);
}

voxen_map *test_own_map(voxen_map *map)
{
    test_defer(release_map, map);
    return map;
}

voxen_point_map *test_own_point_map(voxen_point_map *point_map)
{
    test_defer(release_point_map, point_map);
    return point_map;
}

voxen_kernel_map *test_own_kernel_map(voxen_kernel_map *kernel_map)
{
    test_defer(release_kernel_map, kernel_map);
    return kernel_map;
}

voxen_manager *test_manager(voxen_context *ctx, int32_t dims)
{
    voxen_manager *manager = NULL;
    REQUIRE_OK(ctx, voxen_manager_create(ctx, &manager, dims));
    test_defer(release_manager, manager);
    return manager;
}

voxen_map *test_insert(voxen_context *ctx, voxen_manager *manager, test_values coordinates,
                       const voxen_insert_options *options)
{
    const test_scope scope = test_scope_open();
    const voxen_matrix points = test_upload(ctx, coordinates, VOXEN_I32, TEST_DENSE);
    voxen_map *map = NULL;
    REQUIRE_OK(ctx, voxen_map_insert(ctx, manager, &map, NULL, &points, options));
    test_scope_close(scope);
    return test_own_map(map);
}

voxen_map *test_map(voxen_context *ctx, test_values coordinates)
{
    return test_insert(ctx, test_manager(ctx, (int32_t)coordinates.cols - 1), coordinates, NULL);
}

voxen_point_map *test_point_map(voxen_context *ctx, voxen_map **map, const voxen_matrix *points,
                                const voxen_insert_options *options)
{
    voxen_manager *manager = test_manager(ctx, (int32_t)points->cols - 1);
    voxen_map *inserted = NULL;
    voxen_point_map *point_map = NULL;
    REQUIRE_OK(ctx, voxen_map_insert(ctx, manager, &inserted, &point_map, points, options));
    test_own_map(inserted);
    if (map)
        *map = inserted;
    return test_own_point_map(point_map);
}

voxen_map *test_strided(voxen_context *ctx, voxen_map *map, int32_t stride)
{
    const voxen_window window = voxen_window_cube(1, stride);
    voxen_map *strided = NULL;
    REQUIRE_OK(ctx, voxen_map_stride(ctx, &strided, map, window.stride));
    return test_own_map(strided);
}

voxen_kernel_map *test_kernel_map(voxen_context *ctx, voxen_map *in, voxen_map *out,
                                  voxen_window window)
{
    voxen_kernel_map *kernel_map = NULL;
    REQUIRE_OK(ctx, voxen_kernel_map_from_window(ctx, &kernel_map, in, out, &window));
    return test_own_kernel_map(kernel_map);
}

int64_t test_map_rows(voxen_context *ctx, voxen_map *map)
{
    int64_t rows = -1;
    REQUIRE_OK(ctx, voxen_map_rows(ctx, map, &rows));
    return rows;
}

test_values test_coordinates(voxen_context *ctx, voxen_map *map)
{
    voxen_matrix coordinates = {0};
    REQUIRE_OK(ctx, voxen_map_coordinates(ctx, map, &coordinates));
    return test_download(ctx, &coordinates);
}

test_values test_neighbours(voxen_context *ctx, voxen_kernel_map *kernel_map)
{
    const voxen_matrix neighbours =
        test_output(ctx, test_map_rows(ctx, voxen_kernel_map_output(kernel_map)),
                    voxen_kernel_map_volume(kernel_map), VOXEN_I32, TEST_PADDED);
    REQUIRE_OK(ctx, voxen_kernel_map_neighbours(ctx, kernel_map, &neighbours));
    return test_download(ctx, &neighbours);
}
