/* What softmax and the loss share. */
#ifndef VOXEN_CPU_KERNELS_LOGITS_H
#define VOXEN_CPU_KERNELS_LOGITS_H

#include "cpu/kernels/vector.h"

/* e^x for x <= 0. NaN passes through. In f32, results near and below the smallest normal are 0. */
INLINE vec exponential(vec x)
{
#if KERNELS_BITS == 64
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = exp(x[lane]);
    return x;
#else
    /* x = n ln 2 + r with |r| <= ln 2 / 2, where Taylor's series of degree 7 is exact to 1e-8. */
    static const float TAYLOR[] = {1.F / 5040, 1.F / 720, 1.F / 120, 1.F / 24,
                                   1.F / 6,    1.F / 2,   1,         1};
    const float lowest = -87;
    const float ln2_high = 0x1.62e4p-1F; /* Short enough for n times it to be exact. */
    const float ln2_low = (float)(M_LN2 - ln2_high);
    const float rounder = 0x1.8p23F; /* Adding it leaves the nearest integer in the low bits. */
    enum { EXPONENT_BIAS = 127, FRACTION_BITS = 23 };

    const vec_bits vanishes = x < lowest;
    x = choose(vanishes, splat(0), x);
    const vec shifted = multiply_add(x, splat((float)M_LOG2E), splat(rounder));
    const vec n = shifted - rounder;
    const vec r = multiply_add(n, splat(-ln2_low), multiply_add(n, splat(-ln2_high), x));
    vec series = splat(TAYLOR[0]);
    UNROLLED
    for (size_t i = 1; i < sizeof TAYLOR / sizeof *TAYLOR; i++)
        series = multiply_add(series, r, splat(TAYLOR[i]));
    const vec power = (vec)(((vec_u32)shifted + EXPONENT_BIAS) << FRACTION_BITS);
    return choose(vanishes, splat(0), series * power);
#endif
}

INLINE vec get_logits(run logits, int64_t at)
{
    const real_bits count = (real_bits)voxen_min(logits.length - at, LANES);
    return choose(lane_numbers() < count, get(logits, at), splat(-INFINITY));
}

INLINE real largest_logit(run logits)
{
    vec largest = splat(-INFINITY);
    for (int64_t col = 0; col < logits.length; col += LANES) {
        const vec x = get_logits(logits, col);
        largest = choose(x > largest, x, largest);
    }
    return largest_lane(largest);
}

INLINE real sum_exponentials(run logits, real largest)
{
    vec sums = splat(0);
    for (int64_t col = 0; col < logits.length; col += LANES)
        sums += exponential(get_logits(logits, col) - largest);
    return sum_of_lanes(sums);
}

#endif
