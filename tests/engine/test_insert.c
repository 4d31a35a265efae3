/* Insertion and look-up. */
#include "engine/model.h"
#include "harness/cloud.h"
#include "harness/compare.h"

#include <inttypes.h>
#include <math.h>

/* Inserts `points` and expects the first occurrences of `cells`, which has a row for each. */
static voxen_map *check_insert(voxen_context *ctx, test_values points, voxen_dtype dtype,
                               test_layout layout, const voxen_insert_options *options,
                               test_values cells)
{
    const voxen_matrix matrix = test_upload(ctx, points, dtype, layout);
    voxen_map *map = NULL;
    voxen_point_map *point_map = test_point_map(ctx, &map, &matrix, options);

    const model_set want = model_insert(cells);
    voxen_matrix unique = {0};
    voxen_matrix inverse = {0};
    REQUIRE_OK(ctx, voxen_point_map_indices(ctx, point_map, &unique, NULL));
    REQUIRE_OK(ctx, voxen_point_map_indices(ctx, point_map, NULL, &inverse));
    EXPECT_EQUAL("unique", test_download(ctx, &unique), want.unique);
    EXPECT_EQUAL("inverse", test_download(ctx, &inverse), want.inverse);
    EXPECT_EQUAL("coordinates", test_coordinates(ctx, map), want.coordinates);
    EXPECT_INT(test_map_rows(ctx, map), want.coordinates.rows);
    EXPECT_INT(voxen_map_dims(map), points.cols - 1);
    return map;
}

static void check_find(voxen_context *ctx, voxen_map *map, test_values points, test_values query,
                       test_layout layout)
{
    const voxen_matrix matrix = test_upload(ctx, query, VOXEN_I32, layout);
    const voxen_matrix rows = test_output(ctx, query.rows, 1, VOXEN_I32, layout);
    EXPECT_OK(ctx, voxen_map_find(ctx, map, &rows, &matrix));
    EXPECT_EQUAL("found rows", test_download(ctx, &rows),
                 model_find(model_insert(points).coordinates, query));
}

/* Inserts with and without a point map, then looks up the points and `query`. */
static void check_integers(voxen_context *ctx, test_values points, test_values query,
                           test_layout layout)
{
    const test_scope scope = test_scope_open();
    voxen_map *map = check_insert(ctx, points, VOXEN_I32, layout, NULL, points);
    check_find(ctx, map, points, points, layout);
    check_find(ctx, map, points, query, layout);
    EXPECT_EQUAL("coordinates without a point map", test_coordinates(ctx, test_map(ctx, points)),
                 model_insert(points).coordinates);
    test_scope_close(scope);
}

/* About as many sites as rows, so that many repeat and many stay empty. */
static test_values crowded_points(test_random *random, int64_t rows, int32_t dims)
{
    const int64_t side = (int64_t)ceil(pow((double)rows / 2, 1.0 / dims));
    const test_values points =
        test_random_integers(random, rows, 1 + dims, -side / 2, side - side / 2 - (side > 0));
    for (int64_t row = 0; row < rows; row++)
        test_row(points, row)[0] = (double)test_integer(random, 0, 1);
    return points;
}

/* Every value is one of `choices`. */
static test_values points_among(test_random *random, int64_t rows, int32_t dims,
                                test_values choices)
{
    const test_values points = test_random_integers(random, rows, 1 + dims, 0, choices.rows - 1);
    for (int64_t i = 0; i < rows * points.cols; i++)
        points.data[i] = choices.data[(int64_t)points.data[i]];
    return points;
}

BACKEND_TEST(insert_integers)
{
    test_case("worked example");
    const model_set example = model_insert(VALUES(2, 0, 9, 0, 2, 0, 9, 1, 2, 0, 2));
    EXPECT_EQUAL("the model's coordinates", example.coordinates, VALUES(2, 0, 9, 0, 2, 1, 2));
    EXPECT_EQUAL("the model's unique", example.unique, VALUES(1, 0, 1, 3));
    EXPECT_EQUAL("the model's inverse", example.inverse, VALUES(1, 0, 1, 0, 2, 1));

    static const int64_t counts[] = {0, 1, 2, 33, 256, 1025, 5000};
    test_random random = {1};
    for (int32_t dims = 1; dims <= VOXEN_MAX_DIMS; dims++) {
        for (int i = 0; i < COUNT_OF(counts); i++) {
            const test_layout layout = (test_layout)((dims + i) % TEST_LAYOUT_COUNT);
            test_case("%d dims, %" PRId64 " points, %s", dims, counts[i], test_layout_name(layout));
            const test_values points = crowded_points(&random, counts[i], dims);
            check_integers(ctx, points, crowded_points(&random, counts[i] + 5, dims), layout);
        }
    }
    test_case("one site many times");
    check_integers(ctx, test_filled(3000, 4, 7), test_zeros(0, 4), TEST_DENSE);
}

/* Values that collide once they are cut to fit a packed key, or that look like an empty slot. */
BACKEND_TEST(insert_the_whole_range)
{
    test_random random = {2};
    const test_values extremes = VALUES(1, INT32_MIN, INT32_MIN + 1, -1, 0, INT32_MAX);
    for (int32_t dims = 1; dims <= VOXEN_MAX_DIMS; dims++) {
        test_case("%d dims, the ends of int32", dims);
        const test_values points = points_among(&random, 600, dims, extremes);
        check_integers(ctx, points, points_among(&random, 600, dims, extremes), TEST_DENSE);
        test_case("%d dims, all bits set", dims);
        check_integers(ctx, test_filled(2, 1 + dims, -1), test_zeros(1, 1 + dims), TEST_DENSE);
        test_case("%d dims, a small map and far queries", dims);
        check_integers(ctx, test_zeros(1, 1 + dims), points, TEST_DENSE);
    }
    for (int bit = 7; bit < 31; bit++) {
        const double power = ldexp(1, bit);
        const test_values choices = VALUES(1, -power - 1, -power, -1, 0, power - 1, power);
        for (int32_t dims = 2; dims <= 4; dims++) {
            test_case("%d dims, values around 2^%d", dims, bit);
            const test_values points = points_among(&random, 300, dims, choices);
            for (int64_t row = 0; bit % 2 && row < points.rows; row++)
                test_row(points, row)[0] = 0;
            check_integers(ctx, points, points_among(&random, 300, dims, choices), TEST_DENSE);
        }
    }
    test_case("any batch index");
    check_integers(ctx,
                   VALUES(4, 0, 1, 2, 3, 1023, 1, 2, 3, 1024, 1, 2, 3, 65536, 1, 2, 3, -1, 1, 2, 3,
                          1024, 1, 2, 3),
                   VALUES(4, 2048, 1, 2, 3, -1024, 1, 2, 3), TEST_DENSE);
}

FAST_BACKEND_TEST(insert_many_points)
{
    test_random random = {3};
    const test_values points = crowded_points(&random, 300007, 3);
    const test_values query = crowded_points(&random, 50000, 3);
    test_case("small values");
    check_integers(ctx, points, query, TEST_DENSE);
    test_case("one far point, last");
    test_row(points, points.rows - 1)[2] = INT32_MAX;
    check_integers(ctx, points, query, TEST_DENSE);
}

static void check_random_floats(voxen_context *ctx, voxen_dtype dtype, int32_t dims, bool snap)
{
    test_case("%s, %d dims%s", voxen_dtype_name(dtype), dims, snap ? ", snapped" : "");
    const voxen_insert_options *options =
        INSERT_OPTIONS(.voxel_size = {0.05, 0.3, 0, 0.7, 1.5, 2, 0.9},
                       .tensor_stride = {2, 3, 0, 4, 1, 1, 5}, .snap = snap);
    test_random random = {(uint64_t)dims};
    const test_values points = test_zeros(2000, 1 + dims);
    test_values cells = test_zeros(points.rows, points.cols);
    for (int64_t row = 0; row < points.rows; row++) {
        test_row(cells, row)[0] = (double)test_integer(&random, -1, 1);
        test_row(points, row)[0] = test_row(cells, row)[0] + test_uniform(&random, -0.4, 0.4);
        for (int axis = 0; axis < dims; axis++) {
            /* Half of the points lie on a face of their voxel, give or take a rounding. */
            const double size = options->voxel_size[axis] > 0 ? options->voxel_size[axis] : 1;
            const double place = test_uniform(&random, -12, 12);
            const double x = test_round((row % 2 ? place : floor(place)) * size, dtype);
            test_row(points, row)[1 + axis] = x;
            test_row(cells, row)[1 + axis] = floor(test_round(x / test_round(size, dtype), dtype));
        }
    }
    if (snap)
        cells = model_snapped(cells, options->tensor_stride);
    check_insert(ctx, points, dtype, (test_layout)(dims % TEST_LAYOUT_COUNT), options, cells);
}

BACKEND_TEST(insert_floats)
{
    static const voxen_dtype types[] = {VOXEN_F32, VOXEN_F64};
    for (int i = 0; i < COUNT_OF(types); i++) {
        test_case("%s, worked examples", voxen_dtype_name(types[i]));
        check_insert(ctx, VALUES(2, 0, 0.1, 0.2, 0.9, 0.9, 3.5, 0, -0.0, 0, -1e-30, -0.9, -1),
                     types[i], TEST_DENSE, NULL, VALUES(2, 0, 0, 0, 0, 1, 3, 0, 0, 0, -1, -1, -1));
        check_insert(ctx, VALUES(2, 0, -0x1p31, 0, 0x1p31 - 128), types[i], TEST_DENSE, NULL,
                     VALUES(2, 0, INT32_MIN, 0, INT32_MAX - 127));
        check_insert(ctx, test_zeros(0, 4), types[i], TEST_DENSE, NULL, test_zeros(0, 4));
        for (int32_t dims = 1; dims <= VOXEN_MAX_DIMS; dims++) {
            const test_scope scope = test_scope_open();
            check_random_floats(ctx, types[i], dims, false);
            check_random_floats(ctx, types[i], dims, true);
            test_scope_close(scope);
        }
    }

    test_case("the division has the points' precision");
    const voxen_insert_options *tenth = INSERT_OPTIONS(.voxel_size = {0.1});
    check_insert(ctx, VALUES(2, 0, 0.3), VOXEN_F32, TEST_DENSE, tenth, VALUES(2, 0, 3));
    check_insert(ctx, VALUES(2, 0, 0.3), VOXEN_F64, TEST_DENSE, tenth, VALUES(2, 0, 2));
    check_insert(ctx, VALUES(2, 0, INT32_MAX + 0.5), VOXEN_F64, TEST_DENSE, NULL,
                 VALUES(2, 0, INT32_MAX));

    test_case("integers and the tensor stride");
    const test_values line = VALUES(2, 0, -5, 0, -4, 0, -1, 0, 3, 0, 1);
    check_insert(ctx, line, VOXEN_I32, TEST_DENSE, INSERT_OPTIONS(.tensor_stride = {4}), line);
    check_insert(ctx, line, VOXEN_I32, TEST_DENSE,
                 INSERT_OPTIONS(.tensor_stride = {4}, .snap = true),
                 VALUES(2, 0, -8, 0, -4, 0, -4, 0, 0, 0, 0));
}

/* The message names the first bad row, and the key stays free. */
static void check_refused(voxen_context *ctx, voxen_dtype dtype, int64_t col, double value,
                          const voxen_insert_options *options)
{
    test_case("%g in column %" PRId64 " of %s points", value, col, voxen_dtype_name(dtype));
    const test_scope scope = test_scope_open();
    test_random random = {4};
    const test_values points = crowded_points(&random, 2000, 3);
    test_row(points, 1234)[col] = test_row(points, 1900)[col] = value;
    const voxen_matrix matrix = test_upload(ctx, points, dtype, TEST_DENSE);
    voxen_manager *manager = test_manager(ctx, 3);
    voxen_map *map = NULL;
    voxen_point_map *point_map = NULL;
    EXPECT_ERROR(ctx, voxen_map_insert(ctx, manager, &map, &point_map, &matrix, options),
                 VOXEN_ERR_RANGE, "1234");
    EXPECT(!map && !point_map, "a failed insertion returned a handle");
    voxen_insert_options *same_key = INSERT_OPTIONS(.id = "");
    same_key->tensor_stride[0] = options ? options->tensor_stride[0] : 0;
    EXPECT_TEXT(voxen_map_id(test_insert(ctx, manager, test_zeros(1, 4), same_key)), "");
    test_scope_close(scope);
}

BACKEND_TEST(insert_refuses_what_int32_cannot_hold)
{
    static const double values[] = {NAN, INFINITY, -INFINITY, 0x1p31, -0x1p31 - 256, 1e30};
    for (int i = 0; i < COUNT_OF(values); i++) {
        for (int64_t col = 0; col < 4; col += 3) {
            check_refused(ctx, VOXEN_F32, col, values[i], NULL);
            check_refused(ctx, VOXEN_F64, col, values[i], NULL);
        }
    }
    check_refused(ctx, VOXEN_F64, 1, -0x1p31 - 0.5, NULL);
    check_refused(ctx, VOXEN_F32, 1, 1e6, INSERT_OPTIONS(.voxel_size = {1e-4}));
    check_refused(ctx, VOXEN_F64, 1, -0x1p31, INSERT_OPTIONS(.tensor_stride = {3}, .snap = true));
    check_refused(ctx, VOXEN_I32, 1, -0x1p31, INSERT_OPTIONS(.tensor_stride = {3}, .snap = true));
}
