/* Layer norm and softmax. */
#ifndef VOXEN_CPU_KERNELS_ROW_NORM_H
#define VOXEN_CPU_KERNELS_ROW_NORM_H

#include "cpu/kernels/logits.h"

/* One group of one row. Its deviations are x - centre - drift: the mean is in two parts, so that a
 * large one cannot swamp a small variance. */
typedef struct row_group {
    voxen_row_function function;
    run in, weight, residual;
    real centre, drift, scale;
} row_group;

INLINE run part_of(run whole, int64_t first, int64_t count)
{
    return run_of(whole.data ? voxen_element(whole.data, whole.dtype, first) : NULL, whole.dtype,
                  count);
}

/* Zeros beyond the group's end. */
INLINE vec get_deviations(const row_group *group, int64_t at)
{
    const real_bits count = (real_bits)voxen_min(group->in.length - at, LANES);
    return choose(lane_numbers() < count, get(group->in, at) - group->centre - group->drift,
                  splat(0));
}

INLINE real mean_deviation(const row_group *group, bool squared)
{
    vec sums = splat(0);
    for (int64_t col = 0; col < group->in.length; col += LANES) {
        const vec deviations = get_deviations(group, col);
        sums += squared ? deviations * deviations : deviations;
    }
    return sum_of_lanes(sums) / (real)group->in.length;
}

INLINE void measure_group(row_group *group, double epsilon)
{
    if (group->function == VOXEN_STANDARDIZE) {
        group->centre = mean_deviation(group, false);
        group->drift = mean_deviation(group, false);
        group->scale = (real)(1 / sqrt(mean_deviation(group, true) + epsilon));
    } else {
        group->centre = largest_logit(group->in);
        group->scale = 1 / sum_exponentials(group->in, group->centre);
    }
}

/* The standardised values or the probabilities, with zeros beyond the group's end. */
INLINE vec get_normalized(const row_group *group, int64_t at)
{
    return group->scale * (group->function == VOXEN_STANDARDIZE
                               ? get_deviations(group, at)
                               : exponential(get_logits(group->in, at) - group->centre));
}

INLINE vec weighted(const row_group *group, vec values, int64_t at)
{
    return group->weight.data ? values * get(group->weight, at) : values;
}

INLINE void put_result(const row_group *group, run out, int64_t at, vec value)
{
    put(out, at, group->residual.data ? value + get(group->residual, at) : value);
}

INLINE void write_normalized(const row_group *group, run out, run bias)
{
    const bool takes_log = group->function == VOXEN_LOG_SOFTMAX;
    const real log_scale = takes_log ? (real)log((double)group->scale) : 0;
    for (int64_t col = 0; col < out.length; col += LANES) {
        const vec y = takes_log ? get_deviations(group, col) + log_scale
                                : weighted(group, get_normalized(group, col), col);
        put_result(group, out, col, bias.data ? y + get(bias, col) : y);
    }
}

INLINE void write_group_gradient(const row_group *group, run grad_in, run grad_out, run terms)
{
    vec sums = splat(0), projections = splat(0);
    for (int64_t col = 0; col < grad_in.length; col += LANES) {
        const vec given = get(grad_out, col), y = get_normalized(group, col);
        sums += weighted(group, given, col);
        projections += weighted(group, given, col) * y;
        if (terms.data)
            put(terms, col, given * y);
    }
    const real sum = sum_of_lanes(sums), projection = sum_of_lanes(projections);
    for (int64_t col = 0; col < grad_in.length; col += LANES) {
        const vec g = weighted(group, get(grad_out, col), col), y = get_normalized(group, col);
        if (group->function == VOXEN_STANDARDIZE)
            put_result(group, grad_in, col,
                       group->scale * (g - (sum + y * projection) / (real)grad_in.length));
        else
            put_result(group, grad_in, col,
                       group->function == VOXEN_SOFTMAX ? y * (g - projection) : g - y * sum);
    }
}

static void normalize_rows(const voxen_row_norm *job, voxen_span rows)
{
    const int64_t cols = job->in->cols, width = cols / job->groups;
    const run weight = run_of(job->weight, REAL_DTYPE, cols);
    const run bias = run_of(job->bias, REAL_DTYPE, cols);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        for (int64_t first = 0; first < cols; first += width) {
            row_group group = {job->function, part_of(row_of(job->in, row), first, width),
                               .weight = part_of(weight, first, width),
                               .residual = part_of(row_of(job->residual, row), first, width)};
            const run out = part_of(row_of(job->out, row), first, width);
            measure_group(&group, job->epsilon);
            if (job->grad_out)
                write_group_gradient(&group, out, part_of(row_of(job->grad_out, row), first, width),
                                     part_of(row_of(job->weight_terms, row), first, width));
            else
                write_normalized(&group, out, part_of(bias, first, width));
        }
    }
}

#endif
