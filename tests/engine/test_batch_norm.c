/* Batch norm as a call of its own, on values that can be followed by hand. */
#include "engine/layer.h"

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
