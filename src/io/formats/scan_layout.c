/* Whether a file without a header can have the number of values a point that its name stands for.
 *
 * Each column of a table has values of its own kind. Read with the wrong width, the kinds mix, and
 * the columns of the right width then explain the values much better.
 */
#include "table.h"

#include <math.h>
#include <string.h>

enum { MIN_VALUES = 120, MAX_VALUES = 1 << 12, MAX_WIDTH = 16, INTENSITY = 3, ABSURD_SHARE = 10 };

static const double absurd = 1e12, much_better = 0.75;

typedef struct sample {
    const char *bytes;
    int count;
} sample;

static double value_at(sample values, int index)
{
    float value;
    memcpy(&value, values.bytes + (size_t)index * sizeof value, sizeof value);
    return value;
}

/* The variance within the columns, of the values' logarithms with or without their sign. */
static double unexplained(sample values, int width, bool with_sign)
{
    double sums[MAX_WIDTH] = {0}, counts[MAX_WIDTH] = {0}, squares = 0;
    for (int i = 0; i < values.count; i++) {
        const double value = value_at(values, i);
        if (!isfinite(value))
            continue;
        const double size = copysign(log1pf((float)fabs(value)), with_sign ? value : 1);
        sums[i % width] += size, counts[i % width]++, squares += size * size;
    }
    for (int column = 0; column < width; column++)
        squares -= counts[column] > 0 ? sums[column] * sums[column] / counts[column] : 0;
    return squares / (values.count - width);
}

/* A scanner that takes turns between its beams also repeats itself, at multiples of the width. */
static bool fits_better(sample values, int other, int width)
{
    const double needed = other % width == 0 ? much_better / 2 : much_better;
    for (int with_sign = 0; with_sign < 2; with_sign++) {
        const double usual = unexplained(values, width, with_sign);
        if (usual > 1e-9 && unexplained(values, other, with_sign) < needed * usual)
            return true;
    }
    return false;
}

bool voxen_io_is_plausible_scan(io_bytes file, int width)
{
    const size_t total = file.size / sizeof(float);
    const sample values = {file.data, total < MAX_VALUES ? (int)total : MAX_VALUES};
    if (values.count < MIN_VALUES)
        return true;
    int absurd_values = 0, negative = 0;
    for (int i = 0; i < values.count; i++) {
        const double value = value_at(values, i);
        absurd_values += isfinite(value) && fabs(value) > absurd; /* As halves of doubles are. */
        negative += i % width == INTENSITY && value < 0;
    }
    if (absurd_values > values.count / ABSURD_SHARE)
        return false;
    /* Bare positions that spread alike along all axes show only in a negative intensity. */
    if (total % IO_AXES == 0 && negative > values.count / width / ABSURD_SHARE &&
        unexplained(values, width, false) > 0.95 * unexplained(values, 1, false))
        return false;
    for (int other = IO_AXES; other <= MAX_WIDTH; other++)
        if (other != width && total % (size_t)other == 0 && fits_better(values, other, width))
            return false;
    return true;
}
