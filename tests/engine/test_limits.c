/* The largest inputs, those beyond them, and threads. VOXEN_TEST_LARGE=1 adds the slow tests. */
#include "engine/layer.h"
#include "harness/allocator.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>

static voxen_map *full_grid(voxen_context *ctx, int32_t batches, int32_t x, int32_t y, int32_t z)
{
    const voxen_grid grid = {sizeof grid, batches, .size = {x, y, z}};
    voxen_map *map;
    REQUIRE_OK(ctx, voxen_map_from_grid(ctx, test_manager(ctx, 3), &map, NULL, &grid, NULL));
    return test_own_map(map);
}

/* Convolving ones with a cube of ones counts each site's neighbours. */
static void check_full_grid(voxen_context *ctx, int32_t batches, const int32_t size[3])
{
    voxen_map *map = full_grid(ctx, batches, size[0], size[1], size[2]);
    const int64_t rows = (int64_t)batches * size[0] * size[1] * size[2];
    EXPECT_INT(test_map_rows(ctx, map), rows);
    EXPECT_INT(test_map_rows(ctx, test_strided(ctx, map, 2)), rows / 8);
    const voxen_matrix ones = test_upload(ctx, test_filled(rows, 1, 1), VOXEN_F16, TEST_DENSE);
    const voxen_matrix kernel = test_upload(ctx, test_filled(27, 1, 1), VOXEN_F32, TEST_DENSE);
    const voxen_weights weights = voxen_weights_from_matrix(&kernel, 27);
    const voxen_matrix out = test_output(ctx, rows, 1, VOXEN_F16, TEST_DENSE);
    voxen_kernel_map *cube = test_kernel_map(ctx, map, NULL, voxen_window_cube(3, 1));
    REQUIRE_OK(ctx, voxen_conv_forward(ctx, cube, &out, &ones, &weights, NULL));
    const test_values want = test_filled(rows, 1, 1);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t axis = 2, rest = row; axis >= 0; rest /= size[axis--])
            want.data[row] *= 3 - (rest % size[axis] == 0) - (rest % size[axis] == size[axis] - 1);
    EXPECT_EQUAL("neighbours", test_download(ctx, &out), want);

    voxen_matrix coordinates;
    voxen_map *origin;
    voxen_point_map *items;
    const voxen_matrix peaks = test_output(ctx, batches, 1, VOXEN_F16, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_map_coordinates(ctx, map, &coordinates));
    REQUIRE_OK(ctx, voxen_map_batches(ctx, test_manager(ctx, 3), &origin, &items, &coordinates));
    test_own_map(origin);
    REQUIRE_OK(ctx, voxen_quantize(ctx, test_own_point_map(items), &peaks, &out, VOXEN_REDUCE_MAX));
    EXPECT_EQUAL("each item's most", test_download(ctx, &peaks),
                 test_filled(batches, 1, fmin(size[0], 3) * fmin(size[1], 3) * fmin(size[2], 3)));
}

FAST_BACKEND_TEST(limit_ten_thousand_batch_items)
{
    check_full_grid(ctx, 10000, (int32_t[]){2, 2, 4});
}

CUDA_TEST(large_fifty_million_voxels)
{
    test_require_large();
    check_full_grid(ctx, 1, (int32_t[]){500, 400, 250});
}

BACKEND_TEST(limit_maps_that_are_too_large_allocate_nothing)
{
    test_allocator *allocator = NULL;
    voxen_context *watched = test_watched_context(&allocator, ctx);
    voxen_map *map = full_grid(watched, 1, 30, 30, 30), *made;
    voxen_manager *manager = test_manager(watched, 3);
    voxen_kernel_map *kernel_map;
    voxen_window window = voxen_window_cube(39, 1);
    window.expand = true;
    const voxen_grid grid = {sizeof grid, INT32_MAX, .size = {INT32_MAX, INT32_MAX, INT32_MAX}};
    test_map_rows(watched, map);
    const int64_t calls = allocator->calls;
    EXPECT_ERROR(watched, voxen_kernel_map_from_window(watched, &kernel_map, map, NULL, &window),
                 VOXEN_ERR_RANGE, "27000 rows times 59319 offsets");
    EXPECT_ERROR(watched, voxen_map_from_grid(watched, manager, &made, NULL, &grid, NULL),
                 VOXEN_ERR_RANGE, "cells");
    voxen_matrix matrix;
    EXPECT_ERROR(watched, voxen_matrix_allocate(watched, &matrix, 1 << 30, 1 << 14, VOXEN_F32),
                 VOXEN_ERR_MEMORY, "70368744177664 bytes");
    EXPECT_INT(allocator->calls, calls);
}

/* The least of several times for insertion and a 3x3x3 table. */
static double map_seconds(voxen_context *ctx, test_values cloud)
{
    const voxen_matrix points = test_upload(ctx, cloud, VOXEN_I32, TEST_DENSE);
    double least = INFINITY, seconds;
    for (int round = 0; round < 9; round++) {
        const test_scope scope = test_scope_open();
        voxen_map *map;
        REQUIRE_OK(ctx, voxen_timer_start(ctx, 0));
        REQUIRE_OK(ctx, voxen_map_insert(ctx, test_manager(ctx, 3), &map, NULL, &points, NULL));
        voxen_kernel_map *cube =
            test_kernel_map(ctx, test_own_map(map), NULL, voxen_window_cube(3, 1));
        REQUIRE_OK(ctx, voxen_kernel_map_prepare(ctx, &cube, 1, VOXEN_PASS_FORWARD));
        REQUIRE_OK(ctx, voxen_timer_stop(ctx, &seconds));
        least = fmin(least, seconds);
        test_scope_close(scope);
    }
    return least;
}

FAST_BACKEND_TEST(large_lattices_cost_little_more)
{
    test_require_large();
    static const double spacings[] = {4, 64, 1000, 1 << 10, 1 << 16, 1 << 24, 73856093 / 2.0};
    test_random random = {5};
    const test_values cloud = test_cloud(&random, 100000, 3, 1, 0.1),
                      block = test_cloud(&random, 100000, 3, 1, 0.9);
    const double ordinary = map_seconds(ctx, cloud);
    for (int i = 0; i < COUNT_OF(spacings); i++) {
        const double ratio = map_seconds(ctx, test_moved(block, floor(spacings[i]), 0)) / ordinary;
        fprintf(stderr, "A spacing of %.0f takes %.2f times as long.\n", spacings[i], ratio);
        EXPECT(ratio <= 3, "a spacing of %.0f takes %.1f times as long", spacings[i], ratio);
    }
}

/* The matrix starts in memory of the GPU, but its last rows are far beyond any. */
Test(cuda, fault_of_a_kernel_asks_for_a_restart)
{
    /* This skips without a GPU. No context of the harness may outlive the fault. */
    const test_scope scope = test_scope_open();
    test_context(VOXEN_BACKEND_CUDA);
    test_scope_close(scope);
    const voxen_context_options options = {sizeof options, .backend = VOXEN_BACKEND_CUDA};
    voxen_context *doomed;
    voxen_matrix wide, narrow;
    REQUIRE(voxen_context_create(&doomed, &options, NULL) == VOXEN_OK, "no context");
    REQUIRE_OK(doomed, voxen_matrix_allocate(doomed, &narrow, 1024, 1, VOXEN_F16));
    narrow.rows = 2;
    wide = voxen_device_matrix(doomed, (char *)narrow.data + 1024, 2, 1, VOXEN_F32);
    wide.stride = INT64_C(1) << 40;
    REQUIRE_OK(doomed, voxen_matrix_copy(doomed, &narrow, &wide));
    EXPECT_ERROR(doomed, voxen_context_synchronize(doomed), VOXEN_ERR_DEVICE,
                 "until the process restarts");
    EXPECT_ERROR(doomed, voxen_matrix_allocate(doomed, &narrow, 1 << 20, 64, VOXEN_F32),
                 VOXEN_ERR_DEVICE, "until the process restarts");
}

enum { THREADS = 4, REPEATS = 20 };

typedef struct user {
    voxen_context *ctx;
    voxen_kernel_map *shared;
    const layer_operands *operands;
    voxen_matrix out;
    voxen_status status;
} user;

static void *convolve_often(void *argument)
{
    user *self = argument;
    for (int i = 0; i < REPEATS && self->status == VOXEN_OK; i++) {
        voxen_map *map = voxen_map_retain(voxen_kernel_map_input(self->shared));
        self->status = voxen_conv_forward(self->ctx, self->shared, &self->out, &self->operands->in,
                                          &self->operands->weights, NULL);
        voxen_map_release(map);
    }
    return NULL;
}

FAST_BACKEND_TEST(threads_share_a_prepared_map)
{
    layer conv = layer_create(ctx, (layer_spec){SHAPE(2000, 3, 40, 64)});
    layer_solve(&conv);
    const layer_operands operands = layer_upload(ctx, &conv, VOXEN_F16);
    REQUIRE_OK(ctx, voxen_kernel_map_prepare(ctx, &conv.kernel_map, 1, VOXEN_PASS_FORWARD));
    user users[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        users[i] = (user){
            test_context(voxen_context_backend(ctx)), conv.kernel_map, &operands,
            test_output(ctx, operands.grad_out.rows, operands.grad_out.cols, VOXEN_F16, TEST_DENSE),
            VOXEN_OK};
    for (int i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, convolve_often, &users[i]) == 0, "no thread");
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        REQUIRE_OK(users[i].ctx, users[i].status);
        layer_expect(&conv, &(layer_results){.out = test_download(ctx, &users[i].out)}, VOXEN_F16);
    }
}
