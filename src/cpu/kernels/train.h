/* The loss and the optimiser's arithmetic. */
#ifndef VOXEN_CPU_KERNELS_TRAIN_H
#define VOXEN_CPU_KERNELS_TRAIN_H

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

INLINE void fill(run to, real value)
{
    for (int64_t col = 0; to.data && col < to.length; col += LANES)
        put(to, col, splat(value));
}

/* Returns the row's loss, and writes `factor` times its gradient unless that is absent. */
INLINE double softmax_loss(run gradient, run logits, int32_t label, real factor)
{
    const real largest = largest_logit(logits);
    vec sums = splat(0);
    for (int64_t col = 0; col < logits.length; col += LANES)
        sums += exponential(get_logits(logits, col) - largest);
    const real sum = sum_of_lanes(sums);

    for (int64_t col = 0; gradient.data && col < logits.length; col += LANES) {
        const vec probability = exponential(get_logits(logits, col) - largest) / sum;
        const vec truth = choose(lane_numbers() == (real_bits)(label - col), splat(1), splat(0));
        put(gradient, col, factor * (probability - truth));
    }
    return (double)largest - get(logits, label)[0] + log((double)sum);
}

static double cross_entropy(const voxen_loss *loss, double total_weight, voxen_span rows)
{
    double total = 0;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const run logits = row_of(loss->logits, row);
        const run gradient = row_of(loss->grad_logits, row);
        const int32_t label = voxen_label(loss, row);
        const bool ignored = voxen_is_ignored(loss, label);
        const bool bad = !ignored && label >= logits.length;
        if (ignored || bad || total_weight == 0) {
            fill(gradient, bad ? NAN : 0);
            continue;
        }
        const double weight = voxen_class_weight(loss, label);
        const real factor = (real)(loss->gradient_scale * weight / total_weight);
        total += weight * softmax_loss(gradient, logits, label, factor);
    }
    return total;
}

static double sum_squares(const void *values, voxen_dtype dtype, voxen_span elements)
{
    const run from = run_of(values, dtype, elements.end);
    vec sums = splat(0);
    for (int64_t i = elements.begin; i < elements.end; i += LANES) {
        const vec value = get(from, i);
        sums = multiply_add(value, value, sums);
    }
    return sum_of_lanes(sums);
}

static void adamw(const voxen_adamw *step, voxen_span elements)
{
    const voxen_adamw s = *step;
    const run values = run_of(s.value, REAL_DTYPE, elements.end);
    const run gradients = run_of(s.gradient, REAL_DTYPE, elements.end);
    const run ms = run_of(s.m, REAL_DTYPE, elements.end);
    const run vs = run_of(s.v, REAL_DTYPE, elements.end);
    for (int64_t i = elements.begin; i < elements.end; i += LANES) {
        const vec g = get(gradients, i) * (real)s.gradient_scale;
        const vec m = (real)s.beta1 * get(ms, i) + (real)(1 - s.beta1) * g;
        const vec v = (real)s.beta2 * get(vs, i) + (real)(1 - s.beta2) * g * g;
        const vec divisor = square_root(v) * (real)s.inv_root_bias2 + (real)s.epsilon;
        put(ms, i, m);
        put(vs, i, v);
        put(values, i, get(values, i) * (real)s.decay - (real)s.step_size * m / divisor);
    }
}

#endif
