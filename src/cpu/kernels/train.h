/* The loss and the optimiser's arithmetic. */
#ifndef VOXEN_CPU_KERNELS_TRAIN_H
#define VOXEN_CPU_KERNELS_TRAIN_H

#include "cpu/kernels/logits.h"

INLINE void fill(run to, real value)
{
    for (int64_t col = 0; to.data && col < to.length; col += LANES)
        put(to, col, splat(value));
}

/* Returns the row's loss, and writes `factor` times its gradient unless that is absent. */
INLINE double softmax_loss(run gradient, run logits, int32_t label, real factor)
{
    const real largest = largest_logit(logits);
    const real sum = sum_exponentials(logits, largest);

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
