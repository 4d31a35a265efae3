/* Mistakes and failed allocations get a status and a message, and leave the context usable. */
#include "engine/layer.h"
#include "harness/allocator.h"

#include <math.h>

#define EXPECT_REFUSED(call, words) EXPECT_ERROR(ctx, call, VOXEN_ERR_ARGUMENT, words)

BACKEND_TEST(bad_input_to_a_convolution)
{
    layer conv = layer_create(ctx, (layer_spec){SHAPE(50, 3, 4, 8), .bias = true});
    layer_solve(&conv);
    const layer_operands good = layer_upload(ctx, &conv, VOXEN_F32);
    voxen_kernel_map *map = conv.kernel_map;
    const voxen_matrix *out = &good.grad_out;
    const voxen_weights *weights = &good.weights;
    EXPECT_INT(voxen_conv_forward(NULL, map, out, &good.in, weights, NULL), VOXEN_ERR_ARGUMENT);
    EXPECT_REFUSED(voxen_conv_forward(ctx, NULL, out, &good.in, weights, NULL), "kernel_map");
    EXPECT_REFUSED(voxen_conv_forward(ctx, map, NULL, &good.in, weights, NULL), "out");
    EXPECT_REFUSED(voxen_conv_forward(ctx, map, out, &good.in, NULL, NULL), "weights");
    EXPECT_REFUSED(voxen_conv_forward(ctx, map, out, &good.in, weights, &good.in), "bias");

    enum { NO_DATA, ROWS, COLUMNS, STRIDE, DTYPE, DEVICE, ALIGNMENT, OVERLAP, FAULTS };
    static const char *const words[FAULTS] = {"null", "49",     "3",       "stride",
                                              "f16",  "device", "aligned", "overlap"};
    for (int fault = 0; fault < FAULTS; fault++) {
        test_case("fault %d", fault);
        voxen_matrix in = good.in;
        in.data = fault == NO_DATA   ? NULL
                  : fault == OVERLAP ? out->data
                                     : (char *)in.data + (fault == ALIGNMENT);
        in.rows -= fault == ROWS;
        in.cols -= fault == COLUMNS;
        in.stride -= fault == STRIDE;
        in.dtype = fault == DTYPE ? VOXEN_F16 : in.dtype;
        in.device.type = fault == DEVICE ? !in.device.type : in.device.type;
        EXPECT_REFUSED(voxen_conv_forward(ctx, map, out, &in, weights, NULL), words[fault]);
        EXPECT_REFUSED(voxen_conv_input_gradient(ctx, map, &in, out, weights), words[fault]);
        if (fault != OVERLAP)
            EXPECT_REFUSED(voxen_conv_weight_gradient(ctx, map, weights, NULL, &in, out),
                           words[fault]);
    }
    voxen_weights wrong = *weights;
    wrong.volume = 8;
    EXPECT_REFUSED(voxen_conv_forward(ctx, map, out, &good.in, &wrong, NULL), "27 offsets");
    layer_check(ctx, &conv, VOXEN_F32);
}

CUDA_TEST(bad_input_in_host_memory_is_not_read)
{
    layer conv = layer_create(ctx, (layer_spec){SHAPE(50, 3, 4, 8)});
    layer_operands operands = layer_upload(ctx, &conv, VOXEN_F64);
    operands.in.data = conv.inputs.in.data;
    EXPECT_REFUSED(voxen_conv_forward(ctx, conv.kernel_map, &operands.grad_out, &operands.in,
                                      &operands.weights, NULL),
                   "not memory of that device");
}

BACKEND_TEST(bad_input_to_the_manager)
{
    voxen_manager *manager = test_manager(ctx, 3), *other;
    voxen_map *map = test_insert(ctx, manager, test_zeros(1, 4), NULL), *made;
    voxen_kernel_map *kernel_map;
    EXPECT_REFUSED(voxen_manager_create(ctx, &other, 8), "8");
    const voxen_matrix narrow = test_upload(ctx, test_zeros(2, 3), VOXEN_I32, TEST_DENSE);
    const voxen_matrix half = test_upload(ctx, test_zeros(2, 4), VOXEN_F16, TEST_DENSE);
    EXPECT_REFUSED(voxen_map_insert(ctx, manager, &made, NULL, NULL, NULL), "points");
    EXPECT_REFUSED(voxen_map_insert(ctx, manager, &made, NULL, &narrow, NULL), "3 columns");
    EXPECT_REFUSED(voxen_map_insert(ctx, manager, &made, NULL, &half, NULL), "f16");
    EXPECT_REFUSED(voxen_map_stride(ctx, &made, map, (int32_t[]){2, 0, 2}), "positive");
    EXPECT_REFUSED(voxen_quantize(ctx, NULL, &half, &half, VOXEN_REDUCE_MEAN), "point_map");

    voxen_window window = voxen_window_cube(3, 1);
    voxen_map *foreign = test_map(ctx, test_zeros(1, 4));
    EXPECT_REFUSED(voxen_kernel_map_from_window(ctx, &kernel_map, map, foreign, &window),
                   "manager");
    window.size[1] = -3;
    EXPECT_REFUSED(voxen_kernel_map_from_window(ctx, &kernel_map, map, NULL, &window), "-3");
    window.struct_size = 0;
    EXPECT_REFUSED(voxen_kernel_map_from_window(ctx, &kernel_map, map, NULL, &window),
                   "struct_size");
}

typedef struct pyramid {
    voxen_manager *manager;
    voxen_map *map;
    voxen_point_map *point_map;
    voxen_kernel_map *kernel_maps[3];
} pyramid;

/* Does what is still missing. */
static voxen_status build_pyramid(voxen_context *ctx, pyramid *built, const voxen_matrix *points)
{
    voxen_window windows[] = {voxen_window_cube(3, 1), voxen_window_cube(2, 2),
                              voxen_window_cube(7, 1)};
    voxen_status status = VOXEN_OK;
    if (!built->map)
        status =
            voxen_map_insert(ctx, built->manager, &built->map, &built->point_map, points, NULL);
    for (int i = 0; i < COUNT_OF(windows) && status == VOXEN_OK; i++)
        if (!built->kernel_maps[i])
            status = voxen_kernel_map_from_window(ctx, &built->kernel_maps[i], built->map, NULL,
                                                  &windows[i]);
    if (status == VOXEN_OK)
        status = voxen_point_map_prepare(ctx, built->point_map);
    return status == VOXEN_OK ? voxen_kernel_map_prepare(ctx, built->kernel_maps, 3, VOXEN_PASS_ALL)
                              : status;
}

BACKEND_TEST(maps_survive_every_failed_allocation)
{
    test_random random = {5};
    const test_values cloud = test_cloud(&random, 200, 3, 2, 0.3);
    const voxen_matrix points = test_upload(ctx, cloud, VOXEN_I32, TEST_DENSE);
    const test_values want = test_neighbours(
        ctx, test_kernel_map(ctx, test_map(ctx, cloud), NULL, voxen_window_cube(3, 1)));
    test_allocator *allocator = NULL;
    voxen_context *watched = test_watched_context(&allocator, ctx);
    int refused = 0;
    for (voxen_status status = VOXEN_ERR_MEMORY; status != VOXEN_OK; refused++) {
        test_case("allocation %d", refused + 1);
        const test_scope scope = test_scope_open();
        pyramid built = {.manager = test_manager(watched, 3)};
        allocator->fail_at = allocator->calls + 1 + refused;
        status = build_pyramid(watched, &built, &points);
        allocator->fail_at = 0;
        if (status != VOXEN_OK)
            EXPECT_ERROR(watched, status, VOXEN_ERR_MEMORY, "out of memory");
        REQUIRE_OK(watched, build_pyramid(watched, &built, &points));
        test_own_map(built.map);
        test_own_point_map(built.point_map);
        for (int i = 0; i < COUNT_OF(built.kernel_maps); i++)
            test_own_kernel_map(built.kernel_maps[i]);
        EXPECT_EQUAL("neighbours", test_neighbours(ctx, built.kernel_maps[0]), want);
        test_scope_close(scope);
        EXPECT_INT(allocator->blocks, 0);
    }
    EXPECT(refused > 8, "there were only %d allocations", refused);
}

BACKEND_TEST(bad_input_to_point_maps)
{
    voxen_manager *manager = test_manager(ctx, 1);
    voxen_map *map = test_insert(ctx, manager, VALUES(2, 0, 0, 0, 1), NULL), *made;
    voxen_point_map *links;
    const voxen_matrix indices = test_upload(ctx, VALUES(1, 0, 2), VOXEN_I32, TEST_DENSE);
    const voxen_matrix nan = test_upload(ctx, VALUES(2, 0, 0, 0, NAN), VOXEN_F32, TEST_DENSE);
    EXPECT_ERROR(ctx, voxen_map_prune(ctx, &made, &links, map, &indices), VOXEN_ERR_RANGE,
                 "row 1 of mask is 2");
    EXPECT_ERROR(ctx, voxen_point_map_from_entries(ctx, &links, 3, 2, &indices, &indices, NULL),
                 VOXEN_ERR_RANGE, "row 1 of points is 2");
    EXPECT_ERROR(ctx, voxen_point_map_locate(ctx, &links, map, &nan, NULL), VOXEN_ERR_RANGE,
                 "row 1");
    EXPECT_ERROR(ctx, voxen_map_batches(ctx, manager, &made, &links, &nan), VOXEN_ERR_RANGE,
                 "row 1");
    EXPECT_ERROR(ctx,
                 voxen_map_from_grid(ctx, manager, &made, &links,
                                     &(voxen_grid){sizeof(voxen_grid), 4, .size = {1 << 30}}, NULL),
                 VOXEN_ERR_RANGE, "cells");
    voxen_map *const strangers[] = {map, test_map(ctx, test_zeros(1, 2))};
    EXPECT_REFUSED(voxen_map_union(ctx, &made, NULL, strangers, 2), "another manager");
    EXPECT(!made && !links, "a failed call returned a handle");

    REQUIRE_OK(ctx, voxen_point_map_from_entries(ctx, &links, 3, 3, &indices, &indices, NULL));
    test_own_point_map(links);
    const voxen_matrix a = test_output(ctx, 3, 2, VOXEN_F32, TEST_DENSE);
    const voxen_matrix b = test_output(ctx, 3, 2, VOXEN_F32, TEST_DENSE);
    EXPECT_REFUSED(voxen_quantize(ctx, links, &a, &b, (voxen_reduction)9), "voxen_reduction");
    EXPECT_REFUSED(voxen_quantize(ctx, links, &a, &a, VOXEN_REDUCE_SUM), "overlap");
    EXPECT_REFUSED(voxen_quantize_gradient(ctx, links, &a, &b, NULL, VOXEN_REDUCE_MAX), "points");
    EXPECT_REFUSED(voxen_broadcast(ctx, links, &a, &a, &b, VOXEN_COMBINE_ADD), "at most one voxel");
}
