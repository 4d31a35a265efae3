/* Inputs on which users found other engines wrong, each with its right result. Points lie along
 * one axis of batch item 0 unless a test says otherwise. */
#include "harness/cloud.h"
#include "harness/compare.h"

#include <math.h>

#define COLUMN(...) VALUES(1, __VA_ARGS__)

static test_values along_x(test_values positions)
{
    const test_values points = test_zeros(positions.rows, 2);
    for (int64_t row = 0; row < points.rows; row++)
        test_row(points, row)[1] = positions.data[row];
    return points;
}

static voxen_map *line(voxen_context *ctx, test_values positions)
{
    return test_map(ctx, along_x(positions));
}

static voxen_matrix upload(voxen_context *ctx, test_values values)
{
    return test_upload(ctx, values, VOXEN_F32, TEST_PADDED);
}

static voxen_matrix output(voxen_context *ctx, int64_t rows, int64_t cols)
{
    return test_output(ctx, rows, cols, VOXEN_F32, TEST_MISALIGNED);
}

static test_values convolve(voxen_context *ctx, voxen_kernel_map *map, test_values in,
                            test_values kernel)
{
    const voxen_matrix features = upload(ctx, in), matrix = upload(ctx, kernel);
    const voxen_weights weights = voxen_weights_from_matrix(&matrix, voxen_kernel_map_volume(map));
    const voxen_matrix out =
        output(ctx, test_map_rows(ctx, voxen_kernel_map_output(map)), kernel.cols);
    REQUIRE_OK(ctx, voxen_conv_forward(ctx, map, &out, &features, &weights, NULL));
    return test_download(ctx, &out);
}

static test_values output_sites(voxen_context *ctx, const voxen_kernel_map *map)
{
    return test_coordinates(ctx, voxen_kernel_map_output(map));
}

BACKEND_TEST(report_empty_and_tiny_inputs)
{
    const voxen_matrix none = test_upload(ctx, test_zeros(3, 1), VOXEN_I32, TEST_DENSE);
    voxen_map *pruned = NULL;
    REQUIRE_OK(ctx, voxen_map_prune(ctx, &pruned, NULL, line(ctx, COLUMN(0, 1, 2)), &none));
    voxen_map *const empty[] = {test_own_map(pruned), line(ctx, test_zeros(0, 1))};
    for (int i = 0; i < COUNT_OF(empty); i++) {
        voxen_kernel_map *map = test_kernel_map(ctx, empty[i], NULL, voxen_window_cube(3, 2));
        EXPECT_EQUAL("out", convolve(ctx, map, test_zeros(0, 5), test_filled(15, 7, 1)),
                     test_zeros(0, 7));
        const voxen_matrix in = output(ctx, 0, 5), grad_out = output(ctx, 0, 7),
                           matrix = output(ctx, 15, 7);
        const voxen_weights gradient = voxen_weights_from_matrix(&matrix, 3);
        REQUIRE_OK(ctx, voxen_conv_weight_gradient(ctx, map, &gradient, NULL, &in, &grad_out));
        EXPECT_EQUAL("weight gradient", test_download(ctx, &matrix), test_zeros(15, 7));
    }
    voxen_map *one = line(ctx, COLUMN(5));
    EXPECT_EQUAL("stride 1",
                 convolve(ctx, test_kernel_map(ctx, one, NULL, voxen_window_cube(2, 1)), COLUMN(3),
                          COLUMN(1, 10)),
                 COLUMN(3));
    EXPECT_EQUAL("stride 2",
                 convolve(ctx, test_kernel_map(ctx, one, NULL, voxen_window_cube(2, 2)), COLUMN(3),
                          COLUMN(1, 10)),
                 COLUMN(30));
}

BACKEND_TEST(report_dense_conversion)
{
    voxen_point_map *cells = NULL;
    const voxen_grid cube = {sizeof cube, 1, .size = {8, 8, 8}};
    EXPECT_ERROR(ctx,
                 voxen_point_map_to_grid(ctx, &cells,
                                         test_map(ctx, VALUES(4, 0, 1, 1, 1, 0, 9, 0, 0)), &cube),
                 VOXEN_ERR_RANGE, "row 1, at (9, 0, 0)");

    const voxen_grid six = {sizeof six, 1, .size = {6}};
    REQUIRE_OK(ctx, voxen_point_map_to_grid(ctx, &cells, line(ctx, COLUMN(3)), &six));
    const voxen_matrix in = upload(ctx, COLUMN(7)), dense = output(ctx, 6, 1);
    REQUIRE_OK(ctx, voxen_quantize(ctx, test_own_point_map(cells), &dense, &in, VOXEN_REDUCE_SUM));
    EXPECT_EQUAL("dense", test_download(ctx, &dense), COLUMN(0, 0, 0, 7, 0, 0));
}

BACKEND_TEST(report_max_pooling)
{
    voxen_kernel_map *map =
        test_kernel_map(ctx, line(ctx, COLUMN(0, 1)), NULL, voxen_window_cube(2, 2));
    /* The channels are all negative, tied, and led by a NaN. */
    const voxen_matrix in = upload(ctx, VALUES(3, -3, 5, 9, -7, 5, NAN));
    const voxen_matrix given = upload(ctx, VALUES(3, 1, 2, 4));
    for (voxen_pool_extent extent = VOXEN_POOL_WINDOW; extent <= VOXEN_POOL_CELL; extent++) {
        const voxen_matrix out = output(ctx, 1, 3), gradient = output(ctx, 2, 3);
        REQUIRE_OK(ctx, voxen_pool(ctx, map, &out, &in, VOXEN_REDUCE_MAX, extent));
        const double *got = test_download(ctx, &out).data;
        EXPECT(got[0] == -3 && got[1] == 5 && isnan(got[2]), "got %g, %g, %g", got[0], got[1],
               got[2]);
        REQUIRE_OK(ctx,
                   voxen_pool_gradient(ctx, map, &gradient, &given, &in, VOXEN_REDUCE_MAX, extent));
        EXPECT_EQUAL("one winner", test_download(ctx, &gradient), VALUES(3, 1, 2, 0, 0, 0, 4));
        REQUIRE_OK(ctx, voxen_pool_gradient(ctx, map, &gradient, &given, &in, VOXEN_REDUCE_MAX_TIES,
                                            extent));
        EXPECT_EQUAL("all ties", test_download(ctx, &gradient), VALUES(3, 1, 2, 0, 0, 2, 0));
    }
}

static test_values quantized(voxen_context *ctx, test_values positions, test_values features,
                             voxen_reduction reduction, voxen_point_map **point_map)
{
    const voxen_matrix points = upload(ctx, along_x(positions)), in = upload(ctx, features);
    voxen_map *map = NULL;
    *point_map = test_point_map(ctx, &map, &points, NULL);
    const voxen_matrix out = output(ctx, test_map_rows(ctx, map), 1);
    REQUIRE_OK(ctx, voxen_quantize(ctx, *point_map, &out, &in, reduction));
    return test_download(ctx, &out);
}

BACKEND_TEST(report_quantization)
{
    voxen_point_map *map;
    EXPECT_EQUAL("mean",
                 quantized(ctx, COLUMN(0.1, 0.9, 3.5), COLUMN(2, 6, 1), VOXEN_REDUCE_MEAN, &map),
                 COLUMN(4, 1));
    EXPECT_EQUAL("duplicates",
                 quantized(ctx, COLUMN(1, 1, 2), COLUMN(1, 100, 5), VOXEN_REDUCE_FIRST, &map),
                 COLUMN(1, 5));

    quantized(ctx, COLUMN(4, 4, 4, 9, 9), test_zeros(5, 1), VOXEN_REDUCE_MEAN, &map);
    const voxen_matrix labels = test_upload(ctx, COLUMN(1, 1, 1, 2, 3), VOXEN_I32, TEST_DENSE);
    const voxen_matrix agreed = test_output(ctx, 2, 1, VOXEN_I32, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_quantize_labels(ctx, map, &agreed, &labels, -100));
    EXPECT_EQUAL("labels", test_download(ctx, &agreed), COLUMN(1, -100));
    const voxen_matrix ones = upload(ctx, COLUMN(1, 1)), gradient = output(ctx, 5, 1);
    REQUIRE_OK(ctx, voxen_quantize_gradient(ctx, map, &gradient, &ones, NULL, VOXEN_REDUCE_MEAN));
    EXPECT_EQUAL("gradient", test_download(ctx, &gradient),
                 test_rounded(COLUMN(1.0 / 3, 1.0 / 3, 1.0 / 3, 0.5, 0.5), VOXEN_F32));

    const test_values cancelling = test_zeros(3000, 1);
    for (int i = 0; i < cancelling.rows; i++)
        cancelling.data[i] = i % 3 == 1 ? 1 : i % 3 ? -1e8 : 1e8;
    const test_values first =
        quantized(ctx, test_zeros(3000, 1), cancelling, VOXEN_REDUCE_SUM, &map);
    for (int run = 0; run < 10; run++)
        EXPECT_EQUAL("a cancelling sum",
                     quantized(ctx, test_zeros(3000, 1), cancelling, VOXEN_REDUCE_SUM, &map),
                     first);
}

BACKEND_TEST(report_offsets_and_strides)
{
    voxen_window window = voxen_window_cube(3, 1);
    EXPECT_EQUAL("weight order",
                 convolve(ctx, test_kernel_map(ctx, line(ctx, COLUMN(0, 1)), NULL, window),
                          COLUMN(1, 0), COLUMN(1, 2, 3)),
                 COLUMN(2, 1));
    window.dilation[0] = 2;
    EXPECT_EQUAL("dilation",
                 convolve(ctx, test_kernel_map(ctx, line(ctx, COLUMN(0, 2)), NULL, window),
                          COLUMN(1, 10), COLUMN(1, 1, 1)),
                 COLUMN(11, 11));
    EXPECT_EQUAL("negative parents",
                 output_sites(ctx, test_kernel_map(ctx, line(ctx, COLUMN(-3, -1, 1)), NULL,
                                                   voxen_window_cube(2, 2))),
                 along_x(COLUMN(-4, -2, 0)));
    voxen_map *map = line(ctx, COLUMN(0, 1, 5));
    for (int layer = 0; layer < 2; layer++)
        EXPECT_EQUAL("a second strided layer",
                     output_sites(ctx, test_kernel_map(ctx, map, NULL, voxen_window_cube(3, 2))),
                     along_x(COLUMN(0, 4)));
    const test_values far = VALUES(3, 0, 60000, 60001, 40, 60001, 60000);
    EXPECT_EQUAL("large extents", test_coordinates(ctx, test_strided(ctx, test_map(ctx, far), 2)),
                 VALUES(3, 0, 60000, 60000, 40, 60000, 60000));

    /* Two kernels of one volume on one map: only the second reaches along x. */
    voxen_map *pair = test_map(ctx, VALUES(4, 0, 0, 0, 0, 0, 1, 0, 0));
    for (int flat = 0; flat < 2; flat++) {
        window = voxen_window_cube(3, 1);
        window.size[flat] = 1;
        EXPECT_EQUAL("kernel shapes",
                     convolve(ctx, test_kernel_map(ctx, pair, NULL, window), COLUMN(1, 10),
                              test_filled(9, 1, 1)),
                     flat ? COLUMN(11, 11) : COLUMN(1, 10));
    }
}

BACKEND_TEST(report_generated_sites)
{
    voxen_window window = voxen_window_cube(2, 2);
    window.transposed = window.expand = true;
    voxen_map *coarse = test_insert(ctx, test_manager(ctx, 1), along_x(COLUMN(6)),
                                    INSERT_OPTIONS(.tensor_stride = {2}));
    EXPECT_EQUAL("children", output_sites(ctx, test_kernel_map(ctx, coarse, NULL, window)),
                 along_x(COLUMN(6, 7)));

    test_random random = {21};
    window = voxen_window_cube(3, 2);
    window.expand = true;
    voxen_map *isolated = test_map(ctx, test_moved(test_cloud(&random, 100, 3, 1, 0.2), 10, 1));
    EXPECT_INT(output_sites(ctx, test_kernel_map(ctx, isolated, NULL, window)).rows, 800);

    /* The outputs that see x are x - offset, also for an even size and negative multiples of 3. */
    window = voxen_window_cube(4, 3);
    window.expand = true;
    EXPECT_EQUAL("expanded",
                 output_sites(ctx, test_kernel_map(ctx, line(ctx, COLUMN(-3, 4)), NULL, window)),
                 along_x(COLUMN(-3, -6, 3)));
}

BACKEND_TEST(report_groups_and_strided_features)
{
    voxen_kernel_map *map =
        test_kernel_map(ctx, line(ctx, COLUMN(0, 1)), NULL, voxen_window_cube(2, 1));
    const voxen_matrix in = upload(ctx, VALUES(6, 1, 2, 3, 4, 5, 6, 10, 20, 30, 40, 50, 60));
    const voxen_matrix out = output(ctx, 2, 6);
    const voxen_matrix ones = upload(ctx, test_filled(6, 6, 1)),
                       pair = upload(ctx, test_filled(2, 6, 1));
    voxen_weights weights = voxen_weights_from_matrix(&ones, 2);
    weights.groups = 2, weights.in_channels = 6;
    REQUIRE_OK(ctx, voxen_conv_forward(ctx, map, &out, &in, &weights, NULL));
    EXPECT_EQUAL("two groups", test_download(ctx, &out),
                 VALUES(6, 66, 66, 66, 165, 165, 165, 60, 60, 60, 150, 150, 150));

    const test_values per_channel = VALUES(6, 11, 22, 33, 44, 55, 66, 10, 20, 30, 40, 50, 60);
    weights = voxen_weights_from_matrix(&pair, 2);
    weights.groups = weights.in_channels = 6;
    REQUIRE_OK(ctx, voxen_conv_forward(ctx, map, &out, &in, &weights, NULL));
    EXPECT_EQUAL("six groups", test_download(ctx, &out), per_channel);
    const voxen_matrix again = output(ctx, 2, 6);
    REQUIRE_OK(ctx, voxen_channelwise_forward(ctx, map, &again, &in, &pair, NULL));
    EXPECT_EQUAL("channelwise", test_download(ctx, &again), per_channel);

    voxen_matrix columns = in;
    columns.data = (float *)in.data + 2, columns.cols = 2;
    const voxen_matrix sums = output(ctx, 2, 2);
    REQUIRE_OK(ctx, voxen_pool(ctx, map, &sums, &columns, VOXEN_REDUCE_SUM, VOXEN_POOL_WINDOW));
    EXPECT_EQUAL("columns 2 and 3", test_download(ctx, &sums), VALUES(2, 33, 44, 30, 40));
}

BACKEND_TEST(report_unions_are_ordered_and_leave_no_memory)
{
    voxen_manager *manager = test_manager(ctx, 1);
    voxen_map *maps[] = {test_insert(ctx, manager, along_x(COLUMN(9, 2, 5)), NULL),
                         test_insert(ctx, manager, along_x(COLUMN(5, 1)), NULL)};
    const voxen_matrix a = upload(ctx, COLUMN(1, 2, 3)), b = upload(ctx, COLUMN(10, 20));
    const voxen_matrix product = output(ctx, 4, 1);
    int64_t bytes = 0;
    for (int round = 0; round < 10000; round++) {
        voxen_map *united;
        voxen_point_map *links[2];
        REQUIRE_OK(ctx, voxen_map_union(ctx, &united, links, maps, 2));
        REQUIRE_OK(ctx, voxen_slice(ctx, links[0], &product, &a));
        REQUIRE_OK(ctx,
                   voxen_broadcast(ctx, links[1], &product, &product, &b, VOXEN_COMBINE_MULTIPLY));
        if (round == 0)
            EXPECT_EQUAL("order", test_coordinates(ctx, united), along_x(COLUMN(9, 2, 5, 1)));
        voxen_point_map_release(links[0]);
        voxen_point_map_release(links[1]);
        voxen_map_release(united);
        bytes = round == 0 ? voxen_context_counters(ctx).bytes : bytes;
    }
    EXPECT_INT(voxen_context_counters(ctx).bytes, bytes);
    EXPECT_EQUAL("product", test_download(ctx, &product), COLUMN(1, 2, 30, 0));
}

/* Gaps in the batch indices, one row per item, and items that appear later. */
BACKEND_TEST(report_batch_items)
{
    voxen_manager *manager = test_manager(ctx, 1);
    const test_values clouds[] = {VALUES(2, 7, 1, 0, 1, 3, 1), VALUES(2, 3, 5, 9, 5, 3, 6),
                                  VALUES(2, 0, 4, 3, 4, 7, 4)};
    const test_values sums[] = {COLUMN(2, 4, 1), COLUMN(5, 2), COLUMN(1, 2, 4)};
    const voxen_matrix features = upload(ctx, COLUMN(1, 2, 4));
    voxen_map *origins[COUNT_OF(clouds)];
    for (int i = 0; i < COUNT_OF(clouds); i++) {
        const voxen_matrix points = test_upload(ctx, clouds[i], VOXEN_I32, TEST_DENSE);
        voxen_point_map *items = NULL;
        REQUIRE_OK(ctx, voxen_map_batches(ctx, manager, &origins[i], &items, &points));
        const voxen_matrix out = output(ctx, test_map_rows(ctx, test_own_map(origins[i])), 1);
        REQUIRE_OK(
            ctx, voxen_quantize(ctx, test_own_point_map(items), &out, &features, VOXEN_REDUCE_SUM));
        EXPECT_EQUAL("sums", test_download(ctx, &out), sums[i]);
    }
    EXPECT_EQUAL("origin", test_coordinates(ctx, origins[0]), VALUES(2, 0, 0, 3, 0, 7, 0));
    EXPECT(origins[0] == origins[2] && origins[0] != origins[1], "origin maps are shared wrongly");
}

/* 17 million rows of 128 channels are more than 2^31 elements. Each row has its own number, modulo
 * 251, in every channel, and is summed with its successor. */
CUDA_TEST(report_seventeen_million_rows)
{
    enum { ROWS = 17000000, CHANNELS = 128, PERIOD = 251 };
    const test_values positions = test_zeros(ROWS, 2), entries = test_zeros(ROWS, 2);
    const test_values numbers = test_zeros(PERIOD, CHANNELS),
                      kernel = test_zeros(2 * (int64_t)CHANNELS, CHANNELS);
    for (int64_t row = 0; row < ROWS; row++) {
        test_row(positions, row)[1] = (double)row;
        test_row(entries, row)[1] = (double)(row % PERIOD);
    }
    for (int64_t i = 0; i < numbers.rows * numbers.cols; i++)
        numbers.data[i] = floor((double)i / CHANNELS);
    for (int64_t i = 0; i < kernel.rows; i++)
        test_row(kernel, i)[i % CHANNELS] = 1;
    voxen_matrix in, out;
    if (voxen_matrix_allocate(ctx, &in, ROWS, CHANNELS, VOXEN_F32) != VOXEN_OK ||
        voxen_matrix_allocate(ctx, &out, ROWS, CHANNELS, VOXEN_F32) != VOXEN_OK)
        test_skip("%s", voxen_context_error(ctx));
    const voxen_matrix residues = test_upload(ctx, entries, VOXEN_I32, TEST_DENSE);
    const voxen_matrix table = upload(ctx, numbers), matrix = upload(ctx, kernel);
    REQUIRE_OK(ctx, voxen_slice(ctx, test_point_map(ctx, NULL, &residues, NULL), &in, &table));

    voxen_kernel_map *map =
        test_kernel_map(ctx, test_map(ctx, positions), NULL, voxen_window_cube(2, 1));
    const voxen_weights weights = voxen_weights_from_matrix(&matrix, 2);
    const voxen_matrix end = voxen_device_matrix(
        ctx, (float *)out.data + (int64_t)(ROWS - 2) * CHANNELS, 1, CHANNELS, VOXEN_F32);
    const double own = (ROWS - 2) % PERIOD;
    REQUIRE_OK(ctx, voxen_conv_forward(ctx, map, &out, &in, &weights, NULL));
    EXPECT_EQUAL("forward", test_download(ctx, &end), test_filled(1, CHANNELS, 2 * own + 1));
    REQUIRE_OK(ctx, voxen_conv_input_gradient(ctx, map, &out, &in, &weights));
    EXPECT_EQUAL("backward", test_download(ctx, &end), test_filled(1, CHANNELS, 2 * own - 1));
    REQUIRE_OK(ctx, voxen_pool(ctx, map, &out, &in, VOXEN_REDUCE_MAX, VOXEN_POOL_WINDOW));
    EXPECT_EQUAL("pooled", test_download(ctx, &end), test_filled(1, CHANNELS, own + 1));
    voxen_matrix_free(ctx, &in);
    voxen_matrix_free(ctx, &out);
}
