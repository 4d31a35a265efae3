/* Matrices of doubles on the host, and their guarded copies on a context's device. */
#ifndef TESTS_HARNESS_MATRIX_H
#define TESTS_HARNESS_MATRIX_H

#include "harness/harness.h"

/* Dense and row-major. Doubles hold every value of every dtype exactly, i32 included. */
typedef struct test_values {
    double *data;
    int64_t rows;
    int64_t cols;
} test_values;

/* VALUES(2, 1, 2, 3, 4) has two columns, and the rows (1, 2) and (3, 4). */
#define VALUES(cols, ...)                                                                          \
    test_values_from((const double[]){__VA_ARGS__},                                                \
                     COUNT_OF(((const double[]){__VA_ARGS__})) / (cols), (cols))

static inline double *test_row(test_values values, int64_t row)
{
    return values.data + row * values.cols;
}

test_values test_zeros(int64_t rows, int64_t cols);
test_values test_filled(int64_t rows, int64_t cols, double value);
test_values test_values_from(const double *data, int64_t rows, int64_t cols);
test_values test_absolute(test_values values);
double test_dot(test_values a, test_values b);

/* f32, f16, bf16 and f64. */
enum { TEST_FLOAT_TYPE_COUNT = 4 };
extern const voxen_dtype test_float_types[TEST_FLOAT_TYPE_COUNT];

/* The nearest value of `dtype`, ties to even. It shares no code with the library. */
double test_round(double value, voxen_dtype dtype);
test_values test_rounded(test_values values, voxen_dtype dtype);

/* Any value is a seed: test_random random = {42}. */
typedef struct test_random {
    uint64_t state;
} test_random;

double test_uniform(test_random *random, double low, double high);
int64_t test_integer(test_random *random, int64_t low, int64_t high); /* Both ends included. */

/* Uniform in [-1, 1], and exact in `dtype`. */
test_values test_random_values(test_random *random, int64_t rows, int64_t cols, voxen_dtype dtype);
test_values test_random_integers(test_random *random, int64_t rows, int64_t cols, int64_t low,
                                 int64_t high);

typedef enum test_layout {
    TEST_DENSE,
    TEST_PADDED,     /* Gaps between the rows, which start at multiples of 16 bytes. */
    TEST_MISALIGNED, /* Gaps, an odd stride, and a start aligned only to the element size. */
    TEST_LAYOUT_COUNT,
} test_layout;

const char *test_layout_name(test_layout layout);

/* Repeated, these two bytes are NaN in every floating-point type and a huge i32. */
enum { TEST_POISON = 0x7ff7 };

/* A device matrix full of poison. Poison also lies around it and between its rows, and the test
 * fails if that has changed when the scope closes. */
voxen_matrix test_output(voxen_context *ctx, int64_t rows, int64_t cols, voxen_dtype dtype,
                         test_layout layout);

/* Likewise, holding `values` rounded to `dtype`. */
voxen_matrix test_upload(voxen_context *ctx, test_values values, voxen_dtype dtype,
                         test_layout layout);

/* Reads any matrix on the context's device. */
test_values test_download(voxen_context *ctx, const voxen_matrix *matrix);

/* Reads dense elements in host memory. */
test_values test_decode(const void *data, int64_t rows, int64_t cols, voxen_dtype dtype);

#endif
