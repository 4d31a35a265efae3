/* Batch norm as a call of its own. */
#include "engine/layer.h"

#include <math.h>

static const double tolerance = 1e-6;

static voxen_batch_norm_layer example_layer(voxen_context *ctx, voxen_dtype dtype)
{
    const voxen_dtype wide = dtype == VOXEN_F64 ? VOXEN_F64 : VOXEN_F32;
    return (voxen_batch_norm_layer){
        .struct_size = sizeof(voxen_batch_norm_layer),
        .weight = test_upload(ctx, VALUES(1, 2), wide, TEST_DENSE),
        .bias = test_upload(ctx, VALUES(1, 1), wide, TEST_DENSE),
        .running_mean = test_upload(ctx, VALUES(1, 1), wide, TEST_DENSE),
        .running_var = test_upload(ctx, VALUES(1, 16), wide, TEST_DENSE),
        .momentum = 0.5,
        .residual = test_upload(ctx, VALUES(1, 2, 0, -4, 1), dtype, TEST_PADDED),
        .relu = true,
    };
}

static void check_training(voxen_context *ctx, voxen_dtype dtype)
{
    voxen_batch_norm_layer norm = example_layer(ctx, dtype);
    norm.batch_statistics = true;
    const voxen_dtype wide = norm.weight.dtype;
    const voxen_matrix in = test_upload(ctx, VALUES(1, 1, 1, 5, 5), dtype, TEST_MISALIGNED);
    const voxen_matrix out = test_output(ctx, 4, 1, dtype, TEST_DENSE);
    const voxen_matrix saved = test_output(ctx, VOXEN_BATCH_NORM_SAVED_ROWS, 1, wide, TEST_PADDED);
    REQUIRE_OK(ctx, voxen_batch_norm(ctx, &out, &saved, &in, &norm));
    EXPECT_WITHIN("out", test_download(ctx, &out), VALUES(1, 1, 0, 0, 4), tolerance);
    EXPECT_WITHIN("mean", test_download(ctx, &norm.running_mean), VALUES(1, 2), tolerance);
    EXPECT_WITHIN("variance", test_download(ctx, &norm.running_var), VALUES(1, 32.0 / 3),
                  tolerance);

    const voxen_matrix grad_out = test_upload(ctx, VALUES(1, 2, 7, 7, 6), dtype, TEST_DENSE);
    const voxen_matrix grads[] = {
        test_output(ctx, 4, 1, dtype, TEST_DENSE), test_output(ctx, 1, 1, wide, TEST_DENSE),
        test_output(ctx, 1, 1, wide, TEST_DENSE), test_output(ctx, 4, 1, dtype, TEST_PADDED)};
    const test_values wanted[] = {VALUES(1, 1, -1, -3, 3), VALUES(1, 4), VALUES(1, 8),
                                  VALUES(1, 2, 0, 0, 6)};
    voxen_batch_norm_backward pass = {sizeof pass, &grads[0], &grads[1], &grads[2], &grads[3],
                                      &grad_out,   &in,       &saved,    &out,      true};
    REQUIRE_OK(ctx, voxen_batch_norm_gradient(ctx, &pass));
    for (int i = 0; i < COUNT_OF(grads); i++)
        EXPECT_WITHIN("a gradient", test_download(ctx, &grads[i]), wanted[i], tolerance);
    pass.grad_in = &grad_out;
    EXPECT_ERROR(ctx, voxen_batch_norm_gradient(ctx, &pass), VOXEN_ERR_ARGUMENT, "grad_out");
}

static void check_after_convolution(voxen_context *ctx, voxen_dtype dtype)
{
    voxen_batch_norm_layer norm = example_layer(ctx, dtype);
    voxen_map *line = test_map(ctx, VALUES(2, 0, 0, 0, 1, 0, 2, 0, 3));
    voxen_kernel_map *kernel_map = test_kernel_map(ctx, line, NULL, voxen_window_cube(2, 1));
    const voxen_matrix kernel = test_upload(ctx, VALUES(1, 1, 2), dtype, TEST_DENSE);
    const voxen_weights weights = voxen_weights_from_matrix(&kernel, 2);
    const voxen_matrix in = test_upload(ctx, VALUES(1, 1, 1, -1, 3), dtype, TEST_DENSE);
    const voxen_matrix out = test_output(ctx, 4, 1, dtype, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_conv_batch_norm(ctx, kernel_map, &out, &in, &weights, &norm));
    EXPECT_WITHIN("out", test_download(ctx, &out), VALUES(1, 4, 0, 0, 3), tolerance);
    norm.batch_statistics = true;
    EXPECT_ERROR(ctx, voxen_conv_batch_norm(ctx, kernel_map, &out, &in, &weights, &norm),
                 VOXEN_ERR_ARGUMENT, "batch statistics");
}

BACKEND_TEST(batch_norm_gives_the_worked_examples)
{
    for (int type = 0; type < TEST_FLOAT_TYPE_COUNT; type++) {
        test_case("%s", voxen_dtype_name(test_float_types[type]));
        check_training(ctx, test_float_types[type]);
        check_after_convolution(ctx, test_float_types[type]);
    }
}

static test_values standardized(test_values in)
{
    const test_values out = test_zeros(in.rows, in.cols);
    for (int64_t col = 0; col < in.cols; col++) {
        double mean = 0, variance = 0;
        for (int64_t row = 0; row < in.rows; row++)
            mean += test_row(in, row)[col] / (double)in.rows;
        for (int64_t row = 0; row < in.rows; row++)
            variance += pow(test_row(in, row)[col] - mean, 2) / (double)in.rows;
        for (int64_t row = 0; row < in.rows; row++)
            test_row(out, row)[col] = (test_row(in, row)[col] - mean) / sqrt(variance);
    }
    return out;
}

/* In place, since some blocks then write rows that others have yet to reach. */
static test_values normalized(voxen_context *ctx, test_values values, voxen_dtype dtype,
                              test_layout layout)
{
    const test_values ones = test_filled(1, values.cols, 1), zeros = test_zeros(1, values.cols);
    const voxen_batch_norm_layer norm = {
        .struct_size = sizeof norm,
        .weight = test_upload(ctx, ones, VOXEN_F32, TEST_DENSE),
        .bias = test_upload(ctx, zeros, VOXEN_F32, TEST_DENSE),
        .running_mean = test_upload(ctx, zeros, VOXEN_F32, TEST_DENSE),
        .running_var = test_upload(ctx, ones, VOXEN_F32, TEST_DENSE),
        .batch_statistics = true,
    };
    const voxen_matrix rows = test_upload(ctx, values, dtype, layout);
    REQUIRE_OK(ctx, voxen_batch_norm(ctx, &rows, NULL, &rows, &norm));
    return test_download(ctx, &rows);
}

/* A GPU cuts the columns into slabs of up to 64. */
FAST_BACKEND_TEST(batch_norm_takes_every_width)
{
    static const int64_t widths[] = {3, 8, 20, 32, 36, 64, 96, 100, 192, 1100};
    test_random random = {21};
    for (int i = 0; i < 4 * COUNT_OF(widths); i++) {
        const voxen_dtype dtype = i % 2 ? VOXEN_F16 : VOXEN_F32;
        const test_layout layout = i / 2 % 2 ? TEST_MISALIGNED : TEST_DENSE;
        test_case("%d %s, %s", (int)widths[i / 4], voxen_dtype_name(dtype),
                  test_layout_name(layout));
        const test_values in = test_random_values(&random, 777, widths[i / 4], dtype);
        EXPECT_WITHIN("out", normalized(ctx, in, dtype, layout), standardized(in),
                      dtype == VOXEN_F16 ? 1e-3 : tolerance);
    }
}

/* Column c is that of a batch of c + 1 equal items, each of which starts with an outlier. */
FAST_BACKEND_TEST(batch_norm_keeps_its_precision_beside_outliers)
{
    enum { ROWS = 201600, COLUMNS = 8 };
    test_random random = {22};
    const test_values in = test_random_values(&random, ROWS, COLUMNS, VOXEN_F32);
    for (int64_t col = 0; col < COLUMNS; col++)
        for (int64_t row = 0; row < ROWS; row += ROWS / (col + 1))
            test_row(in, row)[col] = 1e5;
    const test_values got = normalized(ctx, in, VOXEN_F32, TEST_DENSE), want = standardized(in);
    for (int col = 0; col < COLUMNS; col++) {
        const double error = got.data[col] / want.data[col] - 1;
        EXPECT(fabs(error) < 1e-5, "the outliers of column %d are off by %g", col, error);
    }
}
