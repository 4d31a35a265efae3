/* The CPU back end's row-wise kernels, on every route that this machine has. */
#include "harness/cloud.h"
#include "harness/compare.h"

#include <float.h>
#include <math.h>
#include <string.h>

static void on_each_route(voxen_context *ctx, void (*check)(voxen_context *ctx, const char *route))
{
    for (voxen_route route = VOXEN_ROUTE_CPU_AVX512; route <= VOXEN_ROUTE_CPU_PORTABLE; route++) {
        const voxen_status status = voxen_context_force_route(ctx, route);
        if (status == VOXEN_ERR_UNSUPPORTED && route != VOXEN_ROUTE_CPU_PORTABLE)
            continue;
        REQUIRE_OK(ctx, status);
        const test_scope scope = test_scope_open();
        check(ctx, voxen_route_name(route));
        test_scope_close(scope);
    }
}

/* NaN matches NaN, and the sign of zero counts. */
static int64_t count_differences(test_values got, test_values want)
{
    int64_t count = 0;
    for (int64_t i = 0; i < want.rows * want.cols; i++) {
        const double a = got.data[i];
        const double b = want.data[i];
        count += isnan(b) ? !isnan(a) : a != b || !signbit(a) != !signbit(b);
    }
    return count;
}

static test_values converted(voxen_context *ctx, const voxen_matrix *from, voxen_dtype dtype)
{
    const voxen_matrix to = test_output(ctx, from->rows, from->cols, dtype, TEST_MISALIGNED);
    REQUIRE_OK(ctx, voxen_matrix_copy(ctx, &to, from));
    return test_download(ctx, &to);
}

/* Each value, the tie after it, and the values of `wide` next to that tie. */
static test_values around_ties(test_values values, voxen_dtype wide)
{
    const test_values cases = test_zeros(values.rows, 4 * values.cols);
    for (int64_t i = 0; i + 1 < values.rows * values.cols; i++) {
        const double tie = (values.data[i] + values.data[i + 1]) / 2;
        double *four = cases.data + 4 * i;
        four[0] = values.data[i];
        four[1] = tie;
        four[2] = wide == VOXEN_F64 ? nextafter(tie, 0) : nextafterf((float)tie, 0);
        four[3] = wide == VOXEN_F64 ? nextafter(tie, 2 * tie) : nextafterf((float)tie, INFINITY);
    }
    return cases;
}

static void check_conversions(voxen_context *ctx, const char *route)
{
    enum { COLS = 19, ROWS = UINT16_MAX / COLS + 1 };
    uint16_t *patterns = test_alloc((int64_t)ROWS * COLS, sizeof *patterns);
    for (int i = 0; i < ROWS * COLS; i++)
        patterns[i] = (uint16_t)i;
    static const voxen_dtype NARROW[] = {VOXEN_F16, VOXEN_BF16};
    static const voxen_dtype WIDE[] = {VOXEN_F32, VOXEN_F64};
    for (int n = 0; n < COUNT_OF(NARROW); n++) {
        const voxen_matrix narrow = voxen_host_matrix(patterns, ROWS, COLS, NARROW[n]);
        const test_values values = test_decode(patterns, ROWS, COLS, NARROW[n]);
        for (int w = 0; w < COUNT_OF(WIDE); w++) {
            test_case("%s, %s and %s", route, voxen_dtype_name(NARROW[n]),
                      voxen_dtype_name(WIDE[w]));
            EXPECT_INT(count_differences(converted(ctx, &narrow, WIDE[w]), values), 0);
            const test_values cases = around_ties(values, WIDE[w]);
            const voxen_matrix wide = test_upload(ctx, cases, WIDE[w], TEST_DENSE);
            EXPECT_INT(
                count_differences(converted(ctx, &wide, NARROW[n]), test_rounded(cases, NARROW[n])),
                0);
        }
    }
}

CPU_TEST(routes_convert_every_16_bit_value_and_tie)
{
    on_each_route(ctx, check_conversions);
}

enum { POINTS = 300, POINT_CHANNELS = 21 };

/* Averages the points of each voxel, and spreads that back with the adjoint. */
static void average(voxen_context *ctx, test_values made[2], test_values features,
                    voxen_dtype dtype)
{
    test_random random = {1};
    const voxen_matrix coordinates =
        test_upload(ctx, test_random_integers(&random, POINTS, 4, 0, 2), VOXEN_I32, TEST_DENSE);
    voxen_map *map = NULL;
    voxen_point_map *point_map = NULL;
    REQUIRE_OK(ctx,
               voxen_map_insert(ctx, test_manager(ctx, 3), &map, &point_map, &coordinates, NULL));
    test_own_point_map(point_map);
    const int64_t rows = test_map_rows(ctx, test_own_map(map));

    const voxen_matrix points = test_upload(ctx, features, dtype, TEST_MISALIGNED);
    voxen_matrix grad_voxels = points;
    grad_voxels.rows = rows;
    const voxen_matrix voxels = test_output(ctx, rows, features.cols, dtype, TEST_MISALIGNED);
    const voxen_matrix grad_points = test_output(ctx, POINTS, features.cols, dtype, TEST_PADDED);
    REQUIRE_OK(ctx, voxen_quantize(ctx, point_map, &voxels, &points, VOXEN_REDUCE_MEAN));
    REQUIRE_OK(ctx, voxen_quantize_gradient(ctx, point_map, &grad_points, &grad_voxels, NULL,
                                            VOXEN_REDUCE_MEAN));
    made[0] = test_download(ctx, &voxels);
    made[1] = test_download(ctx, &grad_points);
}

static void check_segments(voxen_context *ctx, const char *route)
{
    voxen_context *reference = test_context(VOXEN_BACKEND_REFERENCE);
    for (int type = 0; type < TEST_FLOAT_TYPE_COUNT; type++) {
        const voxen_dtype dtype = test_float_types[type];
        test_case("%s, %s", route, voxen_dtype_name(dtype));
        test_random random = {2};
        const test_values features = test_random_values(&random, POINTS, POINT_CHANNELS, dtype);
        test_values got[2];
        test_values want[2];
        test_values magnitude[2];
        average(ctx, got, features, dtype);
        average(reference, want, features, VOXEN_F64);
        average(reference, magnitude, test_absolute(features), VOXEN_F64);
        EXPECT_SUMS("voxels", got[0], want[0], magnitude[0], POINTS, dtype);
        EXPECT_SUMS("grad_points", got[1], want[1], magnitude[1], 1, dtype);
    }
}

CPU_TEST(routes_average_segments_like_the_reference)
{
    on_each_route(ctx, check_segments);
}
