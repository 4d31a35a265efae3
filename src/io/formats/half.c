/* IEEE 754's 16-bit numbers. */
#include "table.h"

#include <math.h>

enum { FRACTION_BITS = 10, ONE = 1 << FRACTION_BITS, LOWEST_POWER = -24 };
enum { SIGN = 0x8000, INFINITE = 0x7C00, NOT_A_NUMBER = 0x7E00 };

double voxen_io_from_half(uint64_t stored)
{
    const int exponent = (int)(stored & INFINITE) >> FRACTION_BITS, fraction = (int)(stored % ONE);
    const double size = (stored & INFINITE) == INFINITE ? (fraction ? NAN : INFINITY)
                        : exponent == 0                 ? ldexp(fraction, LOWEST_POWER)
                                        : ldexp(ONE + fraction, LOWEST_POWER + exponent - 1);
    return stored & SIGN ? -size : size;
}

bool voxen_io_to_half(uint64_t *stored, double value)
{
    const uint64_t sign = signbit(value) ? SIGN : 0;
    if (!isfinite(value)) {
        *stored = isnan(value) ? NOT_A_NUMBER : sign | INFINITE;
        return true;
    }
    const int power = (int)fmax(logb(value) - FRACTION_BITS, LOWEST_POWER);
    const uint64_t bits =
        (uint64_t)(power - LOWEST_POWER) * ONE + (uint64_t)nearbyint(ldexp(fabs(value), -power));
    *stored = sign | bits;
    return bits < INFINITE && (value != trunc(value) || voxen_io_from_half(*stored) == value);
}
