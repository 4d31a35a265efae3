/* Reductions over lists, and arithmetic between rows. */
#ifndef VOXEN_CPU_KERNELS_LISTS_H
#define VOXEN_CPU_KERNELS_LISTS_H

#include "cpu/kernels/vector.h"
#include "cpu/lists.h"

/* A list is walked once for each strip of this many columns. */
enum { LIST_VECTORS = 32, LIST_STRIP = LIST_VECTORS * LANES };

typedef struct list_strip {
    int64_t list, first_col, vectors;
    int64_t terms;
    vec values[LIST_VECTORS];
    vec_bits winners[LIST_VECTORS];
} list_strip;

INLINE vec keep_chosen(const voxen_list_job *job, vec term, int64_t row, int64_t col, int32_t tag)
{
    const int32_t *chosen = job->chosen + row * job->chosen_cols;
    if (job->chosen_cols == 1)
        return chosen[0] == tag ? term : splat(0);
    vec_bits keep = {0};
    for (int64_t lane = 0; lane < voxen_min(LANES, job->chosen_cols - col); lane++)
        keep[lane] = -(chosen[col + lane] == tag);
    return choose(keep, term, splat(0));
}

static void add_entry(list_strip *strip, const voxen_list_job *job, int64_t entry, int64_t row)
{
    const voxen_lists *lists = job->lists;
    const run in = row_of(job->in, row);
    const run factors = row_of(job->factors, row);
    const real weight =
        lists->weights ? (real)voxen_load(lists->weights, lists->weight_dtype, entry) : 1;
    for (int64_t i = 0; i < strip->vectors; i++) {
        const int64_t col = strip->first_col + i * LANES;
        vec term = get(in, col) * weight;
        if (job->factors)
            term *= get(factors, col);
        if (job->divisors)
            term /= (real)job->divisors[row];
        if (job->chosen)
            term = keep_chosen(job, term, row, col, voxen_entry_tag(lists, entry));
        if (job->peaks)
            term = choose(get(row_of(job->candidates, strip->list), col) ==
                              get(row_of(job->peaks, row), col),
                          term, splat(0));
        strip->values[i] = strip->terms ? strip->values[i] + term : term;
    }
}

static void compare_entry(list_strip *strip, const voxen_list_job *job, int64_t entry, int64_t row)
{
    const run in = row_of(job->in, row);
    const vec_bits tag = (vec_bits){0} + voxen_entry_tag(job->lists, entry);
    for (int64_t i = 0; i < strip->vectors; i++) {
        const vec value = get(in, strip->first_col + i * LANES), best = strip->values[i];
        /* Not "at most": larger, or NaN. A NaN that leads stays. */
        const vec_bits wins =
            strip->terms ? ~(value <= best) & (best <= splat(INFINITY)) : ~(vec_bits){0};
        strip->values[i] = choose(wins, value, best);
        strip->winners[i] = (wins & tag) | (~wins & strip->winners[i]);
    }
}

static void finish_strip(const list_strip *strip, const voxen_list_job *job)
{
    const run out = row_of(job->out, strip->list);
    const bool divides = job->reduction == VOXEN_REDUCE_MEAN && strip->terms > 1;
    for (int64_t i = 0; i < strip->vectors; i++) {
        const int64_t col = strip->first_col + i * LANES;
        const vec value = divides ? strip->values[i] / (real)strip->terms : strip->values[i];
        put(out, col, value);
        for (int64_t lane = 0; job->winners && lane < voxen_min(LANES, out.length - col); lane++)
            job->winners[strip->list * out.length + col + lane] = (int32_t)strip->winners[i][lane];
    }
}

static void reduce_strip(const voxen_list_job *job, int64_t index, int64_t first_col)
{
    list_strip strip;
    strip.list = index;
    strip.first_col = first_col;
    strip.vectors = voxen_min(voxen_ceil_div(job->out->cols - first_col, LANES), LIST_VECTORS);
    strip.terms = 0;
    for (int64_t i = 0; i < strip.vectors; i++) {
        strip.values[i] = splat(0);
        strip.winners[i] = ~(vec_bits){0};
    }
    const voxen_list list = voxen_list_at(job->lists, index);
    for (int64_t place = 0; place < list.length; place++) {
        const int64_t entry = voxen_entry_at(job->lists, list, place);
        const int64_t row = voxen_entry_row(job->lists, entry);
        if (row < 0)
            continue;
        if (job->reduction == VOXEN_REDUCE_MAX)
            compare_entry(&strip, job, entry, row);
        else
            add_entry(&strip, job, entry, row);
        strip.terms++;
        if (job->reduction == VOXEN_REDUCE_FIRST)
            break;
    }
    finish_strip(&strip, job);
}

static void reduce_lists(const voxen_list_job *job, voxen_span lists)
{
    for (int64_t list = lists.begin; list < lists.end; list++)
        for (int64_t col = 0; col < job->out->cols; col += LIST_STRIP)
            reduce_strip(job, list, col);
}

INLINE vec calculate(const voxen_combine_job *job, vec left, vec right)
{
    switch (job->arithmetic) {
    case VOXEN_ADD:
        return left + right;
    case VOXEN_SUBTRACT:
        return left - right;
    case VOXEN_MULTIPLY:
        return left * right;
    case VOXEN_DIVIDE:
        return left / right;
    case VOXEN_DIVIDE_BY_ROOT:
        return left / square_root(right + (real)job->epsilon);
    default:
        return -left / right / right;
    }
}

static void combine(const voxen_combine_job *job, voxen_span rows)
{
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const int64_t other = job->rows ? job->rows[row] : row;
        const run out = row_of(job->out, row);
        const run left = row_of(job->left, row);
        const run right = row_of(other < 0 ? NULL : job->right, other);
        for (int64_t col = 0; col < out.length; col += LANES)
            put(out, col,
                other < 0 ? get(left, col) : calculate(job, get(left, col), get(right, col)));
    }
}

#endif
