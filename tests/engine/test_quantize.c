/* Quantizing points into voxels, slicing back, and their gradients. */
#include "engine/voxels.h"
#include "harness/compare.h"
#include "harness/routes.h"

#include <math.h>

/* Points on a line whose voxels hold anything from one point to a large share of them. */
static test_values skewed_points(int64_t count, double length)
{
    test_random random = {12};
    const test_values points = test_zeros(count, 2);
    for (int64_t row = 0; row < count; row++)
        test_row(points, row)[1] = floor(length * pow(test_uniform(&random, 0, 1), 4));
    return points;
}

BACKEND_TEST(quantize_and_slice)
{
    static const int64_t channels[] = {1, 3, 4, 20, 33, 64, 130};
    for (int i = 0; i < COUNT_OF(channels); i++)
        voxels_check_all(ctx, "skewed", skewed_points(300, 100), channels[i], TEST_DENSE);
    voxels_check_all(ctx, "skewed", skewed_points(300, 100), 4, TEST_PADDED);
    voxels_check_all(ctx, "skewed", skewed_points(300, 100), 32, TEST_MISALIGNED);
    voxels_check_all(ctx, "no channels", skewed_points(10, 4), 0, TEST_DENSE);
    voxels_check_all(ctx, "no points", test_zeros(0, 4), 5, TEST_DENSE);
    voxels_check_all(ctx, "one point", test_zeros(1, 4), 5, TEST_DENSE);
    voxels_check_all(ctx, "one voxel", test_zeros(3001, 4), 3, TEST_DENSE);
    test_random random = {13};
    voxels_check_all(ctx, "a voxel each", test_cloud(&random, 257, 3, 2, 0.5), 8, TEST_DENSE);
}

FAST_BACKEND_TEST(quantize_many_points)
{
    voxels_check_all(ctx, "skewed", skewed_points(100003, 80000), 4, TEST_DENSE);
}

static test_values run(voxen_context *ctx, const voxels *grid, voxel_operator job,
                       voxen_reduction reduction, test_values values, voxen_dtype dtype)
{
    const voxen_matrix in = test_upload(ctx, values, dtype, TEST_DENSE);
    return voxels_run(ctx, grid, job, reduction, &in, TEST_DENSE);
}

static void check_worked_examples(voxen_context *ctx)
{
    const voxels line = voxels_of(ctx, VALUES(2, 0, 0.1, 0, 0.9, 0, 3.5), VOXEN_F32);
    REQUIRE_OK(ctx, voxen_point_map_prepare(ctx, line.point_map));
    EXPECT_EQUAL("mean",
                 run(ctx, &line, QUANTIZE, VOXEN_REDUCE_MEAN, VALUES(1, 2, 6, 1), VOXEN_F32),
                 VALUES(1, 4, 1));
    EXPECT_EQUAL("first, beside NaN",
                 run(ctx, &line, QUANTIZE, VOXEN_REDUCE_FIRST, VALUES(1, 1, NAN, 5), VOXEN_F32),
                 VALUES(1, 1, 5));
    EXPECT_EQUAL("an infinity stays in its voxel",
                 run(ctx, &line, QUANTIZE, VOXEN_REDUCE_SUM, VALUES(1, INFINITY, 1, 5), VOXEN_F32),
                 VALUES(1, INFINITY, 5));
    EXPECT_EQUAL(
        "an infinite gradient reaches the first point only",
        run(ctx, &line, QUANTIZE_GRADIENT, VOXEN_REDUCE_FIRST, VALUES(1, INFINITY, 5), VOXEN_F32),
        VALUES(1, INFINITY, 0, 5));

    const voxels triple = voxels_of(ctx, test_zeros(3, 2), VOXEN_I32);
    EXPECT_WITHIN("gradient of the mean",
                  run(ctx, &triple, QUANTIZE_GRADIENT, VOXEN_REDUCE_MEAN, VALUES(1, 1), VOXEN_F64),
                  test_filled(3, 1, 1.0 / 3), 0);

    /* The sum is beyond f16, and the count is exact in neither 16-bit type. */
    const voxels crowd = voxels_of(ctx, test_zeros(2051, 2), VOXEN_I32);
    for (int type = 0; type < TEST_FLOAT_TYPE_COUNT; type++)
        EXPECT_EQUAL(
            test_format("mean of equal values in %s", voxen_dtype_name(test_float_types[type])),
            run(ctx, &crowd, QUANTIZE, VOXEN_REDUCE_MEAN, test_filled(2051, 1, 255),
                test_float_types[type]),
            VALUES(1, 255));
}

/* These sums come out differently in almost any two orders. */
static void check_repeats(voxen_context *ctx)
{
    const test_values points = skewed_points(3000, 3);
    const test_values values = test_zeros(points.rows, 2);
    static const double cycle[] = {1e8, 1, -1e8};
    for (int64_t i = 0; i < values.rows * values.cols; i++)
        values.data[i] = cycle[i % COUNT_OF(cycle)];
    test_values first = {0};
    for (int repeat = 0; repeat < 10; repeat++) {
        const voxels grid = voxels_of(ctx, points, VOXEN_I32);
        const test_values means = run(ctx, &grid, QUANTIZE, VOXEN_REDUCE_MEAN, values, VOXEN_F32);
        if (repeat == 0)
            first = means;
        else
            EXPECT_EQUAL("a repeated mean", means, first);
    }
}

static void check_finite_differences(voxen_context *ctx, voxel_operator forward,
                                     voxel_operator backward, voxen_reduction reduction)
{
    const double step = 0x1p-10;
    const voxels grid = voxels_of(ctx, skewed_points(9, 6), VOXEN_I32);
    test_random random = {14};
    const test_values on_points = test_random_values(&random, grid.points, 2, VOXEN_F64);
    const test_values on_voxels = test_random_values(&random, grid.rows, 2, VOXEN_F64);
    const test_values in = forward == QUANTIZE ? on_points : on_voxels;
    const test_values grad_out = forward == QUANTIZE ? on_voxels : on_points;
    const test_values slopes = test_zeros(in.rows, in.cols);
    const double base = test_dot(run(ctx, &grid, forward, reduction, in, VOXEN_F64), grad_out);
    for (int64_t i = 0; i < in.rows * in.cols; i++) {
        const double value = in.data[i];
        in.data[i] += step;
        slopes.data[i] =
            (test_dot(run(ctx, &grid, forward, reduction, in, VOXEN_F64), grad_out) - base) / step;
        in.data[i] = value;
    }
    EXPECT_WITHIN(test_format("gradient of operator %d, reduction %d", forward, reduction),
                  run(ctx, &grid, backward, reduction, grad_out, VOXEN_F64), slopes, 1e-10);
}

BACKEND_TEST(quantize_examples_and_finite_differences)
{
    const test_routes routes = test_routes_of(ctx, TEST_SEGMENTS);
    for (int i = 0; i < routes.count; i++) {
        test_case("%s", test_route_name(routes.items[i]));
        test_use_route(ctx, routes.items[i]);
        check_worked_examples(ctx);
        check_repeats(ctx);
        for (voxen_reduction reduction = 0; reduction <= VOXEN_REDUCE_FIRST; reduction++)
            check_finite_differences(ctx, QUANTIZE, QUANTIZE_GRADIENT, reduction);
        check_finite_differences(ctx, SLICE, SLICE_GRADIENT, VOXEN_REDUCE_SUM);
    }
}
