/* Random clouds, and maps that are released with the scope. A failed call ends the test. */
#ifndef TESTS_HARNESS_CLOUD_H
#define TESTS_HARNESS_CLOUD_H

#include "harness/matrix.h"

/* `rows` distinct coordinates, [rows, 1 + dims], in random order. They fill about `density` of the
 * sites of a cube around the origin in each of `batches` batch items. */
test_values test_cloud(test_random *random, int64_t rows, int32_t dims, int32_t batches,
                       double density);

/* A copy with every spatial value replaced by value * scale + shift. */
test_values test_moved(test_values coordinates, double scale, double shift);

voxen_manager *test_manager(voxen_context *ctx, int32_t dims);

/* INSERT_OPTIONS(.id = "fine") points to options that last until the end of the block. */
#define INSERT_OPTIONS(...)                                                                        \
    (&(voxen_insert_options){.struct_size = sizeof(voxen_insert_options), __VA_ARGS__})

/* Inserts i32 coordinates. `options` may be null. */
voxen_map *test_insert(voxen_context *ctx, voxen_manager *manager, test_values coordinates,
                       const voxen_insert_options *options);

/* Inserts i32 coordinates into a manager of their own. */
voxen_map *test_map(voxen_context *ctx, test_values coordinates);

/* Inserts points of any type into a manager of their own. `map` and `options` may be null. */
voxen_point_map *test_point_map(voxen_context *ctx, voxen_map **map, const voxen_matrix *points,
                                const voxen_insert_options *options);

/* The same stride on every axis. */
voxen_map *test_strided(voxen_context *ctx, voxen_map *map, int32_t stride);

/* `out` may be null. */
voxen_kernel_map *test_kernel_map(voxen_context *ctx, voxen_map *in, voxen_map *out,
                                  voxen_window window);

int64_t test_map_rows(voxen_context *ctx, voxen_map *map);
test_values test_coordinates(voxen_context *ctx, voxen_map *map);
test_values test_neighbours(voxen_context *ctx, voxen_kernel_map *kernel_map);

/* Each hands a reference to the scope and returns its argument. */
voxen_map *test_own_map(voxen_map *map);
voxen_point_map *test_own_point_map(voxen_point_map *point_map);
voxen_kernel_map *test_own_kernel_map(voxen_kernel_map *kernel_map);

#endif
