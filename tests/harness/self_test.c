/* The harness notices what it is there to notice. */
#include "harness/allocator.h"
#include "harness/compare.h"

#include <math.h>

static void compare_wrong_values(void *unused)
{
    (void)unused;
    EXPECT_EQUAL("shape", VALUES(1, 1, 2), VALUES(2, 1, 2));
    EXPECT_WITHIN("NaN", VALUES(1, NAN), VALUES(1, NAN), INFINITY);
    EXPECT_SUMS("infinity", VALUES(1, 1), VALUES(1, INFINITY), VALUES(1, 1), 1, VOXEN_F32);
    EXPECT_SUMS("last place", VALUES(1, 1 + 0x1p-10), VALUES(1, 1), VALUES(1, 1), 27, VOXEN_F16);
}

HOST_TEST(harness_rejects_wrong_values)
{
    cr_expect_eq(test_count_failures(compare_wrong_values, NULL), 4);
    EXPECT_SUMS("rounding", VALUES(1, 1), VALUES(1, 1 + 0x1p-11), VALUES(1, 1), 1, VOXEN_F16);
}

HOST_TEST(harness_rounds_to_nearest_even)
{
    EXPECT_EQUAL("f16",
                 test_rounded(VALUES(1, 2049, 2051, 65519, 65520, 0x1p-25, 0x1.8p-24), VOXEN_F16),
                 VALUES(1, 2048, 2052, 65504, INFINITY, 0, 0x1p-23));
    EXPECT_EQUAL("bf16", test_rounded(VALUES(1, 257, 259, -257.0001), VOXEN_BF16),
                 VALUES(1, 256, 260, -258));
    const uint16_t bits[] = {0x3c00, 0xc100, 0x0001, 0xfc00};
    EXPECT_EQUAL("f16 bits", test_decode(bits, 4, 1, VOXEN_F16),
                 VALUES(1, 1, -2.5, 0x1p-24, -INFINITY));
}

static void write_one_too_many(voxen_context *ctx, voxen_matrix matrix)
{
    const int32_t zeros[4] = {0};
    const voxen_matrix host = voxen_host_matrix(zeros, 1, matrix.cols + 1, VOXEN_I32);
    matrix = voxen_device_matrix(ctx, matrix.data, 1, matrix.cols + 1, VOXEN_I32);
    REQUIRE_OK(ctx, voxen_matrix_copy(ctx, &matrix, &host));
}

static void overrun_buffers(void *ctx)
{
    const test_scope scope = test_scope_open();
    write_one_too_many(ctx, test_output(ctx, 2, 3, VOXEN_I32, TEST_PADDED));
    const voxen_allocator allocator =
        test_allocator_callbacks(test_allocator_create(voxen_context_backend(ctx)));
    void *block = allocator.allocate(allocator.user, sizeof(int32_t), NULL);
    write_one_too_many(ctx, voxen_device_matrix(ctx, block, 1, 1, VOXEN_I32));
    allocator.release(allocator.user, block, sizeof(int32_t), NULL);
    test_scope_close(scope);
}

BACKEND_TEST(harness_notices_overruns)
{
    cr_expect_eq(test_count_failures(overrun_buffers, ctx), 2);
}
