#include "harness/matrix.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { GUARD_BYTES = 1024, ROW_ALIGNMENT = 8 };

const voxen_dtype test_float_types[TEST_FLOAT_TYPE_COUNT] = {VOXEN_F32, VOXEN_F16, VOXEN_BF16,
                                                             VOXEN_F64};

test_values test_zeros(int64_t rows, int64_t cols)
{
    return (test_values){test_alloc(rows * cols, sizeof(double)), rows, cols};
}

test_values test_filled(int64_t rows, int64_t cols, double value)
{
    const test_values values = test_zeros(rows, cols);
    for (int64_t i = 0; i < rows * cols; i++)
        values.data[i] = value;
    return values;
}

test_values test_values_from(const double *data, int64_t rows, int64_t cols)
{
    const test_values values = test_zeros(rows, cols);
    memcpy(values.data, data, (size_t)(rows * cols) * sizeof *data);
    return values;
}

test_values test_absolute(test_values values)
{
    const test_values result = test_zeros(values.rows, values.cols);
    for (int64_t i = 0; i < values.rows * values.cols; i++)
        result.data[i] = fabs(values.data[i]);
    return result;
}

double test_dot(test_values a, test_values b)
{
    REQUIRE(a.rows == b.rows && a.cols == b.cols, "a dot product needs equal shapes");
    double sum = 0;
    for (int64_t i = 0; i < a.rows * a.cols; i++)
        sum += a.data[i] * b.data[i];
    return sum;
}

/* The largest power of two that is not above |value|; 0 for subnormal doubles. */
static double leading_power(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= UINT64_C(0x7ff) << 52;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

static double round_to_format(double value, double epsilon, double smallest_normal, double largest)
{
    if (!isfinite(value))
        return value;
    const double power = leading_power(value);
    const double spacing = (power > smallest_normal ? power : smallest_normal) * epsilon;
    const double rounded = rint(value / spacing) * spacing;
    return fabs(rounded) > largest ? copysign(INFINITY, value) : rounded;
}

double test_round(double value, voxen_dtype dtype)
{
    switch (dtype) {
    case VOXEN_F16:
        return round_to_format(value, 0x1p-10, 0x1p-14, 0x1.ffcp15);
    case VOXEN_BF16:
        return round_to_format(value, 0x1p-7, 0x1p-126, 0x1.fep127);
    case VOXEN_F32:
        return (float)value;
    case VOXEN_I32:
        return rint(value);
    default:
        return value;
    }
}

test_values test_rounded(test_values values, voxen_dtype dtype)
{
    const test_values result = test_zeros(values.rows, values.cols);
    for (int64_t i = 0; i < values.rows * values.cols; i++)
        result.data[i] = test_round(values.data[i], dtype);
    return result;
}

static uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Scaling by 2^-112 lines a float's exponent field up with that of f16, subnormals included. */
static uint16_t f16_bits(double exact)
{
    const uint32_t bits = float_bits((float)(exact * 0x1p-112));
    return (uint16_t)((bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff));
}

static double f16_value(uint32_t bits)
{
    const uint32_t not_finite = (bits & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    return float_from_bits((bits & 0x8000) << 16 | (bits & 0x7fff) << 13 | not_finite) * 0x1p112;
}

static void store(void *data, voxen_dtype dtype, int64_t index, double value)
{
    const double exact = test_round(value, dtype);
    if (dtype == VOXEN_F16)
        ((uint16_t *)data)[index] = f16_bits(exact);
    else if (dtype == VOXEN_BF16)
        ((uint16_t *)data)[index] = (uint16_t)(float_bits((float)exact) >> 16);
    else if (dtype == VOXEN_F32)
        ((float *)data)[index] = (float)exact;
    else if (dtype == VOXEN_I32)
        ((int32_t *)data)[index] = (int32_t)exact;
    else
        ((double *)data)[index] = exact;
}

static double load(const void *data, voxen_dtype dtype, int64_t index)
{
    switch (dtype) {
    case VOXEN_F16:
        return f16_value(((const uint16_t *)data)[index]);
    case VOXEN_BF16:
        return float_from_bits((uint32_t)((const uint16_t *)data)[index] << 16);
    case VOXEN_F32:
        return ((const float *)data)[index];
    case VOXEN_I32:
        return ((const int32_t *)data)[index];
    default:
        return ((const double *)data)[index];
    }
}

/* A 64-bit linear congruential step; only its upper bits are used. */
static double next_fraction(test_random *random)
{
    random->state = random->state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (double)((random->state ^ random->state >> 33) >> 11) * 0x1p-53;
}

double test_uniform(test_random *random, double low, double high)
{
    return low + (high - low) * next_fraction(random);
}

int64_t test_integer(test_random *random, int64_t low, int64_t high)
{
    return low + (int64_t)((double)(high - low + 1) * next_fraction(random));
}

test_values test_random_values(test_random *random, int64_t rows, int64_t cols, voxen_dtype dtype)
{
    const test_values values = test_zeros(rows, cols);
    for (int64_t i = 0; i < rows * cols; i++)
        values.data[i] = test_round(test_uniform(random, -1, 1), dtype);
    return values;
}

test_values test_random_integers(test_random *random, int64_t rows, int64_t cols, int64_t low,
                                 int64_t high)
{
    const test_values values = test_zeros(rows, cols);
    for (int64_t i = 0; i < rows * cols; i++)
        values.data[i] = (double)test_integer(random, low, high);
    return values;
}

const char *test_layout_name(test_layout layout)
{
    return layout == TEST_DENSE ? "dense" : layout == TEST_PADDED ? "padded" : "misaligned";
}

/* A view, and the allocation around it. That is i32, so that copies keep every bit. */
typedef struct guarded {
    voxen_context *ctx;
    voxen_matrix storage;
    voxen_matrix view;
    int64_t start; /* Of the view, in bytes. */
} guarded;

static int64_t half_words(const guarded *matrix)
{
    return matrix->storage.cols * 2;
}

static void expect_poison(const guarded *matrix, const uint16_t *image, int64_t from, int64_t to)
{
    const voxen_matrix *view = &matrix->view;
    for (int64_t i = from / 2; i < to / 2; i++) {
        const int64_t element = (2 * i - matrix->start) / (int64_t)voxen_dtype_size(view->dtype);
        if (!EXPECT(image[i] == TEST_POISON,
                    "write outside a %s [%" PRId64 ", %" PRId64 "] matrix of stride %" PRId64
                    ", at element %" PRId64 " from its start",
                    voxen_dtype_name(view->dtype), view->rows, view->cols, view->stride, element))
            return;
    }
}

static void check_and_free(void *object)
{
    guarded *matrix = object;
    const test_scope scope = test_scope_open();
    uint16_t *image = test_alloc(half_words(matrix), sizeof *image);
    const voxen_matrix host = voxen_host_matrix(image, 1, matrix->storage.cols, VOXEN_I32);
    REQUIRE_OK(matrix->ctx, voxen_matrix_copy(matrix->ctx, &host, &matrix->storage));

    const int64_t size = (int64_t)voxen_dtype_size(matrix->view.dtype);
    int64_t gap = 0;
    for (int64_t row = 0; row < matrix->view.rows; row++) {
        const int64_t row_start = matrix->start + row * matrix->view.stride * size;
        expect_poison(matrix, image, gap, row_start);
        gap = row_start + matrix->view.cols * size;
    }
    expect_poison(matrix, image, gap, 2 * half_words(matrix));
    test_scope_close(scope);
    voxen_matrix_free(matrix->ctx, &matrix->storage);
}

static int64_t stride_for(int64_t cols, test_layout layout)
{
    if (layout == TEST_PADDED)
        return (cols / ROW_ALIGNMENT + 1) * ROW_ALIGNMENT;
    return layout == TEST_MISALIGNED ? (cols + 1) | 1 : cols;
}

voxen_matrix test_upload(voxen_context *ctx, test_values values, voxen_dtype dtype,
                         test_layout layout)
{
    const int64_t size = (int64_t)voxen_dtype_size(dtype);
    const int64_t stride = stride_for(values.cols, layout);
    guarded *matrix = test_alloc(1, sizeof *matrix);
    matrix->ctx = ctx;
    matrix->start = GUARD_BYTES + (layout == TEST_MISALIGNED ? size : 0);
    const int64_t words = (matrix->start + values.rows * stride * size + GUARD_BYTES) / 4;
    REQUIRE_OK(ctx, voxen_matrix_allocate(ctx, &matrix->storage, 1, words, VOXEN_I32));
    matrix->view = voxen_device_matrix(ctx, (char *)matrix->storage.data + matrix->start,
                                       values.rows, values.cols, dtype);
    matrix->view.stride = stride;
    test_defer(check_and_free, matrix);

    const test_scope scope = test_scope_open();
    uint16_t *image = test_alloc(half_words(matrix), sizeof *image);
    for (int64_t i = 0; i < 2 * words; i++)
        image[i] = TEST_POISON;
    for (int64_t row = 0; values.data && row < values.rows; row++)
        for (int64_t col = 0; col < values.cols; col++)
            store((char *)image + matrix->start, dtype, row * stride + col,
                  test_row(values, row)[col]);
    const voxen_matrix host = voxen_host_matrix(image, 1, words, VOXEN_I32);
    REQUIRE_OK(ctx, voxen_matrix_copy(ctx, &matrix->storage, &host));
    test_scope_close(scope);
    return matrix->view;
}

voxen_matrix test_output(voxen_context *ctx, int64_t rows, int64_t cols, voxen_dtype dtype,
                         test_layout layout)
{
    return test_upload(ctx, (test_values){NULL, rows, cols}, dtype, layout);
}

test_values test_decode(const void *data, int64_t rows, int64_t cols, voxen_dtype dtype)
{
    const test_values values = test_zeros(rows, cols);
    for (int64_t i = 0; i < rows * cols; i++)
        values.data[i] = load(data, dtype, i);
    return values;
}

test_values test_download(voxen_context *ctx, const voxen_matrix *matrix)
{
    void *image = test_alloc(matrix->rows * matrix->cols, voxen_dtype_size(matrix->dtype));
    const voxen_matrix host = voxen_host_matrix(image, matrix->rows, matrix->cols, matrix->dtype);
    REQUIRE_OK(ctx, voxen_matrix_copy(ctx, &host, matrix));
    return test_decode(image, matrix->rows, matrix->cols, matrix->dtype);
}
