#include "harness/compare.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { EXAMPLES = 3 };

/* The distance from 1 to the next value, and from 0 to the next value. */
static const struct {
    double epsilon;
    double tiny;
} formats[] = {
    [VOXEN_F32] = {FLT_EPSILON, FLT_TRUE_MIN},
    [VOXEN_F16] = {0x1p-10, 0x1p-24},
    [VOXEN_BF16] = {0x1p-7, 0x1p-133},
    [VOXEN_F64] = {DBL_EPSILON, DBL_TRUE_MIN},
};

test_bound test_sum_bound(test_values magnitude, int64_t terms, voxen_dtype features,
                          voxen_dtype result)
{
    /* Each addition may lose a whole last place, not half of one: tensor cores truncate, and in
     * f64 the expected value has an error of its own. */
    const double accumulator = features == VOXEN_F64 ? DBL_EPSILON : FLT_EPSILON;
    return (test_bound){.absolute = formats[result].tiny,
                        .relative = formats[result].epsilon / 2,
                        .per_magnitude = (double)(terms + 1) * accumulator,
                        .magnitude = magnitude};
}

static double allowance(const test_bound *bound, double want, int64_t index)
{
    const double magnitude = bound->magnitude.data ? bound->magnitude.data[index] : 0;
    return bound->absolute + bound->relative * fabs(want) + bound->per_magnitude * magnitude;
}

/* Where the wrong elements lie often tells which tile or lane is at fault. */
typedef struct mismatches {
    int64_t count;
    int64_t not_numbers;
    int64_t rows;
    int64_t first_row;
    int64_t last_row;
    int64_t first_col;
    int64_t last_col;
    char examples[512];
} mismatches;

static void record(mismatches *found, int64_t row, int64_t col, double got, double want,
                   double allowed)
{
    if (found->count == 0)
        *found = (mismatches){.first_row = row, .last_row = -1, .first_col = col};
    found->not_numbers += isnan(got) != 0;
    found->rows += row != found->last_row;
    found->last_row = row;
    found->first_col = col < found->first_col ? col : found->first_col;
    found->last_col = col > found->last_col ? col : found->last_col;
    if (found->count++ >= EXAMPLES)
        return;
    const size_t used = strlen(found->examples);
    snprintf(found->examples + used, sizeof found->examples - used,
             "; [%" PRId64 ",%" PRId64 "] is %.10g, expected %.10g (off by %.2g, allowed %.2g)",
             row, col, got, want, fabs(got - want), allowed);
}

bool test_compare(const char *file, int line, const char *what, test_values got, test_values want,
                  test_bound bound)
{
    if (got.rows != want.rows || got.cols != want.cols) {
        test_report(file, line,
                    "%s is [%" PRId64 ", %" PRId64 "], expected [%" PRId64 ", %" PRId64 "]", what,
                    got.rows, got.cols, want.rows, want.cols);
        return false;
    }
    mismatches found = {0};
    for (int64_t i = 0; i < want.rows * want.cols; i++) {
        if (got.data[i] == want.data[i])
            continue;
        const double error = fabs(got.data[i] - want.data[i]);
        const double allowed = allowance(&bound, want.data[i], i);
        if (!(isfinite(error) && error <= allowed))
            record(&found, i / want.cols, i % want.cols, got.data[i], want.data[i], allowed);
    }
    if (found.count > 0)
        test_report(file, line,
                    "%s [%" PRId64 ", %" PRId64 "]: %" PRId64 " wrong (%" PRId64 " NaN) in %" PRId64
                    " of rows %" PRId64 "..%" PRId64 ", columns %" PRId64 "..%" PRId64 "%s",
                    what, want.rows, want.cols, found.count, found.not_numbers, found.rows,
                    found.first_row, found.last_row, found.first_col, found.last_col,
                    found.examples);
    return found.count == 0;
}
