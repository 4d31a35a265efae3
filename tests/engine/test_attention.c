/* Orders, attention and searches through the C interface, on values derived by hand. The fuzzer
 * compares their back ends on larger cases. */
#include "harness/cloud.h"
#include "harness/compare.h"
#include "voxen/binding.h"

#include <math.h>

#define ORDER(...) (&(voxen_order_options){.struct_size = sizeof(voxen_order_options), __VA_ARGS__})

static voxen_matrix integers(voxen_context *ctx, test_values values)
{
    return test_upload(ctx, values, VOXEN_I32, TEST_DENSE);
}

BACKEND_TEST(order_follows_items_and_then_the_curve)
{
    voxen_map *map = test_map(ctx, VALUES(4, 2, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1));
    voxen_matrix order, starts, again;
    REQUIRE_OK(ctx, voxen_map_order(ctx, map, &order, &starts, NULL));
    EXPECT_EQUAL("the order", test_download(ctx, &order), VALUES(1, 3, 2, 1, 0));
    EXPECT_EQUAL("the starts", test_download(ctx, &starts), VALUES(1, 0, 3, 3, 4));
    REQUIRE_OK(ctx, voxen_map_order(ctx, map, &again, NULL, NULL));
    EXPECT(again.data == order.data, "the order was built twice");
    REQUIRE_OK(ctx, voxen_map_order(ctx, map, &order, NULL, ORDER(.curve = VOXEN_CURVE_Z_SWAPPED)));
    EXPECT_EQUAL("the swapped order", test_download(ctx, &order), VALUES(1, 3, 1, 2, 0));

    const voxen_matrix codes = test_output(ctx, 4, 2, VOXEN_I32, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_map_codes(ctx, map, &codes, NULL));
    EXPECT_EQUAL("the codes", test_download(ctx, &codes), VALUES(2, 128, 0, 4, 0, 2, 0, 1, 0));
}

BACKEND_TEST(a_sorted_map_follows_items_and_then_the_axes)
{
    voxen_map *map = test_map(ctx, VALUES(4, 1, -9, 0, 0, 0, 1, -2, 7, 0, 0, 5, 0, 0, 1, -2, -3));
    voxen_map *sorted;
    REQUIRE_OK(ctx, voxen_map_sort(ctx, &sorted, map));
    EXPECT_EQUAL("the sites", test_coordinates(ctx, test_own_map(sorted)),
                 VALUES(4, 0, 0, 5, 0, 0, 1, -2, -3, 0, 1, -2, 7, 1, -9, 0, 0));
    REQUIRE_OK(ctx, voxen_map_sort(ctx, &sorted, test_map(ctx, test_zeros(0, 4))));
    EXPECT(test_map_rows(ctx, test_own_map(sorted)) == 0, "an empty map gained rows");
}

BACKEND_TEST(order_refuses_what_has_no_code)
{
    voxen_matrix order;
    EXPECT_ERROR(ctx, voxen_map_order(ctx, test_map(ctx, VALUES(3, 0, 1, 2)), &order, NULL, NULL),
                 VOXEN_ERR_ARGUMENT, "3");
    voxen_map *wide = test_map(ctx, VALUES(4, 0, 0, 0, 0, 0, 1 << 22, 0, 0));
    EXPECT_ERROR(ctx, voxen_map_order(ctx, wide, &order, NULL, NULL), VOXEN_ERR_RANGE, "bits");
}

/* Scores are 0 or ln 3, so the weights are simple fractions. */
BACKEND_TEST(attention_sees_the_rows_before_a_short_last_patch)
{
    const voxen_matrix starts = integers(ctx, VALUES(1, 0, 3, 4));
    const voxen_matrix order = integers(ctx, VALUES(1, 2, 0, 1, 3));
    for (int type = 0; type < TEST_FLOAT_TYPE_COUNT; type++) {
        const voxen_dtype dtype = test_float_types[type];
        test_case("%s", voxen_dtype_name(dtype));
        const voxen_attention attention = {
            sizeof attention,
            .queries = test_upload(ctx, VALUES(1, 1, 1, 0, 1), dtype, TEST_MISALIGNED),
            .keys = test_upload(ctx, VALUES(1, 1, 0, 0, 5), dtype, TEST_PADDED),
            .values = test_upload(ctx, VALUES(1, 4, 16, 8, 7), dtype, TEST_DENSE),
            .heads = 1,
            .scale = log(3),
            .starts = &starts,
            .order = &order,
            .patch_size = 2,
        };
        const voxen_matrix out = test_output(ctx, 4, 1, dtype, TEST_MISALIGNED);
        REQUIRE_OK(ctx, voxen_attend(ctx, &out, NULL, &attention));
        const double last_place = test_round(7.01, dtype) == 7 ? 1. / 32 : 1. / 256;
        EXPECT_WITHIN("out", test_download(ctx, &out), VALUES(1, 5, 7, 6, 7),
                      voxen_dtype_size(dtype) == 2 ? last_place : 1e-5);
    }
}

/* LitePT's heads have a kernel of their own. Five of them start at every place in a vector. */
enum { AXIAL_WIDTH = 18, AXIAL_HEADS = 5, BAD_HEAD = 2, AXIAL_ROWS = 270 };

typedef struct axial_case {
    voxen_dtype dtype, position_dtype;
    test_layout layout;
    int64_t reach; /* Of the positions. */
    double scale;
} axial_case;

/* Keys and values of the bad head are NaN. It checks that head's results, and zeroes them. */
static test_values attend_axially(voxen_context *ctx, axial_case own, voxen_dtype dtype)
{
    enum { COLS = AXIAL_HEADS * AXIAL_WIDTH };
    test_random random = {1};
    voxen_matrix inputs[3];
    for (int input = 0; input < 3; input++) {
        const test_values values = test_random_values(&random, AXIAL_ROWS, COLS, own.dtype);
        for (int i = 0; input > 0 && i < AXIAL_ROWS * COLS; i++)
            values.data[i] = i % COLS / AXIAL_WIDTH == BAD_HEAD ? NAN : values.data[i];
        inputs[input] = test_upload(ctx, values, dtype, own.layout);
    }
    const voxen_matrix starts = integers(ctx, VALUES(1, 0, 1, 1, AXIAL_ROWS));
    const voxen_matrix positions =
        test_upload(ctx, test_random_integers(&random, AXIAL_ROWS, 3, -own.reach, own.reach),
                    own.position_dtype, own.layout);
    const voxen_attention attention = {
        sizeof attention,        .queries = inputs[0], .keys = inputs[1], .values = inputs[2],
        .heads = AXIAL_HEADS,    .scale = own.scale,   .starts = &starts, .patch_size = 150,
        .positions = &positions, .rotary_base = 100,
    };
    const voxen_matrix out = test_output(ctx, AXIAL_ROWS, COLS, dtype, own.layout);
    REQUIRE_OK(ctx, voxen_attend(ctx, &out, NULL, &attention));
    const test_values results = test_download(ctx, &out);
    for (int i = 0; i < AXIAL_ROWS * COLS; i++) {
        if (i % COLS / AXIAL_WIDTH == BAD_HEAD) {
            EXPECT(isnan(results.data[i]), "value %d is %g", i, results.data[i]);
            results.data[i] = 0;
        }
    }
    return results;
}

FAST_BACKEND_TEST(smoke_rotated_heads_of_18_keep_apart_at_any_position)
{
    static const axial_case cases[] = {
        {VOXEN_F16, VOXEN_I32, TEST_PADDED, 300, 0},
        {VOXEN_F16, VOXEN_I32, TEST_DENSE, INT32_MAX, 0.69},
        {VOXEN_F16, VOXEN_F32, TEST_PADDED, 1 << 26, 0.69},
        {VOXEN_BF16, VOXEN_F32, TEST_PADDED, 300, 0.69},
        {VOXEN_F16, VOXEN_F64, TEST_PADDED, 300, 0},
        {VOXEN_F16, VOXEN_I32, TEST_MISALIGNED, 300, 0},
        {VOXEN_F16, VOXEN_I32, TEST_PADDED, 300, 1},
    };
    voxen_context *reference = test_context(VOXEN_BACKEND_REFERENCE);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        test_case("case %d", i);
        EXPECT_WITHIN("out", attend_axially(ctx, cases[i], cases[i].dtype),
                      attend_axially(reference, cases[i], VOXEN_F64),
                      cases[i].dtype == VOXEN_F16 ? 0x1p-10 : 0x1p-7);
    }
}

BACKEND_TEST(search_breaks_ties_by_the_row)
{
    const test_values line = VALUES(3, 2, 0, 0, -1, 0, 0, 1, 0, 0, NAN, 0, 0, 9, 0, 0);
    const voxen_point_batch points = {test_upload(ctx, line, VOXEN_F32, TEST_MISALIGNED),
                                      integers(ctx, VALUES(1, 0, 4, 5))};
    const voxen_point_batch queries = {test_upload(ctx, test_zeros(2, 3), VOXEN_F32, TEST_DENSE),
                                       integers(ctx, VALUES(1, 0, 1, 2))};
    const voxen_matrix rows = test_output(ctx, 2, 4, VOXEN_I32, TEST_PADDED);
    const voxen_matrix distances = test_output(ctx, 2, 4, VOXEN_F32, TEST_PADDED);
    REQUIRE_OK(ctx, voxen_find_neighbours(ctx, &rows, &distances, &points, &queries, NULL));
    EXPECT_EQUAL("rows", test_download(ctx, &rows), VALUES(4, 1, 2, 0, -1, 4, -1, -1, -1));
    EXPECT_EQUAL("distances", test_download(ctx, &distances),
                 VALUES(4, 1, 1, 4, INFINITY, 81, INFINITY, INFINITY, INFINITY));

    const voxen_search_options ball = {sizeof ball, .radius = 9, .takes_first = true};
    REQUIRE_OK(ctx, voxen_find_neighbours(ctx, &rows, NULL, &points, &queries, &ball));
    EXPECT_EQUAL("the ball", test_download(ctx, &rows), VALUES(4, 0, 1, 2, -1, -1, -1, -1, -1));

    const voxen_matrix samples = test_output(ctx, 5, 1, VOXEN_I32, TEST_DENSE);
    const voxen_matrix sample_starts = integers(ctx, VALUES(1, 0, 3, 5));
    REQUIRE_OK(ctx, voxen_sample_farthest(ctx, &samples, &sample_starts, &points));
    EXPECT_EQUAL("the samples", test_download(ctx, &samples), VALUES(1, 0, 1, 2, 4, 4));
}
