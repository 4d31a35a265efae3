/* Comparing matrices. A failure gives the number of wrong elements, where they lie and the first
 * few. NaN equals nothing, and an infinity only itself. */
#ifndef TESTS_HARNESS_COMPARE_H
#define TESTS_HARNESS_COMPARE_H

#include "harness/matrix.h"

#define EXPECT_EQUAL(what, got, want) EXPECT_WITHIN(what, got, want, 0)

#define EXPECT_WITHIN(what, got, want, tolerance)                                                  \
    test_compare(__FILE__, __LINE__, (what), (got), (want), (test_bound){.absolute = (tolerance)})

/* `got` is a sum of at most `terms` terms, accumulated as the library does for `dtype` and rounded
 * to it once. `want` holds the sums in double, and `magnitude` those of the absolute terms. */
#define EXPECT_SUMS(what, got, want, magnitude, terms, dtype)                                      \
    test_compare(__FILE__, __LINE__, (what), (got), (want),                                        \
                 test_sum_bound((magnitude), (terms), (dtype), (dtype)))

/* An element may be off by absolute + relative * |want| + per_magnitude * magnitude. */
typedef struct test_bound {
    double absolute;
    double relative;
    double per_magnitude;
    test_values magnitude;
} test_bound;

/* As for EXPECT_SUMS, where features of one type give a result of another. */
test_bound test_sum_bound(test_values magnitude, int64_t terms, voxen_dtype features,
                          voxen_dtype result);

bool test_compare(const char *file, int line, const char *what, test_values got, test_values want,
                  test_bound bound);

#endif
