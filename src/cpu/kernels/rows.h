/* Row-wise maps and column sums. */
#ifndef VOXEN_CPU_KERNELS_ROWS_H
#define VOXEN_CPU_KERNELS_ROWS_H

#include "cpu/kernels/vector.h"

OUT_OF_LINE vec activate(vec x, const voxen_activation *activation)
{
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = (real)voxen_cpu_evaluate(activation->function, x[lane], activation->a,
                                           activation->b, false);
    return x;
}

static void affine(const voxen_matrix *out, const voxen_matrix *in, const voxen_epilogue *epilogue)
{
    const int64_t cols = out->cols;
    const run scale = run_of(epilogue->scale, voxen_wide_dtype(out->dtype), cols);
    const run shift = run_of(epilogue->shift, scale.dtype, cols);
    const voxen_activation *activation = epilogue->activation;
    const bool relu = voxen_is_relu(activation);
    for (int64_t row = 0; row < out->rows; row++) {
        const run to = row_of(out, row);
        const run from = row_of(in, row);
        const run residual = row_of(epilogue->residual, row);
        for (int64_t col = 0; col < cols; col += LANES) {
            vec x = get(from, col);
            if (scale.data && shift.data)
                x = multiply_add(x, get(scale, col), get(shift, col));
            else if (scale.data)
                x *= get(scale, col);
            else if (shift.data)
                x += get(shift, col);
            if (residual.data)
                x += get(residual, col);
            if (activation)
                x = relu ? choose(x < 0, splat(0), x) : activate(x, activation);
            put(to, col, x);
        }
    }
}

static void add_product(void *sums, const voxen_matrix *left, int64_t left_row,
                        const voxen_matrix *right, int64_t right_row)
{
    real *to = sums;
    const run first = row_of(left, left_row);
    const run second = row_of(right, right_row);
    for (int64_t col = 0; col < first.length; col += LANES)
        store(to + col, multiply_add(get(first, col), get(second, col), load(to + col)));
}

/* `gate` may be absent. */
INLINE vec get_gated(run values, run gate, int64_t at)
{
    const vec value = get(values, at);
    return gate.data ? where_positive(get(gate, at), value) : value;
}

static void relu_gradient(const voxen_matrix *grad_in, const voxen_matrix *grad_out,
                          const voxen_matrix *out, voxen_span rows)
{
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const run to = row_of(grad_in, row);
        const run from = row_of(grad_out, row);
        const run gate = row_of(out, row);
        for (int64_t col = 0; col < to.length; col += LANES)
            put(to, col, get_gated(from, gate, col));
    }
}

static void add_moments(void *first, void *second, const voxen_moments *moments, voxen_span rows)
{
    real *firsts = first;
    real *seconds = second;
    const real *centre = moments->centre;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const run in = row_of(moments->in, row);
        const run factor = row_of(moments->factor, row);
        const run gate = row_of(moments->gate, row);
        for (int64_t col = 0; col < in.length; col += LANES) {
            const vec d = centre ? get(in, col) - load(centre + col) : get(in, col);
            const vec g = factor.data ? get_gated(factor, gate, col) : d;
            store(firsts + col, load(firsts + col) + g);
            if (centre)
                store(seconds + col, multiply_add(g, d, load(seconds + col)));
        }
    }
}

static void norm_backward(const voxen_norm_backward *backward, voxen_span rows)
{
    const voxen_norm_gradient job = *backward->job;
    const int64_t cols = job.norm->channels;
    const run mean = run_of(job.norm->mean, REAL_DTYPE, cols);
    const run scale = run_of(job.norm->scale, REAL_DTYPE, cols);
    const run offset = run_of(backward->offset, REAL_DTYPE, cols);
    const run slope = run_of(backward->slope, REAL_DTYPE, cols);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const run in = row_of(job.in, row);
        const run gate = row_of(job.out, row);
        const run grad_out = row_of(job.grad_out, row);
        const run grad_in = row_of(job.grad_in, row);
        const run grad_residual = row_of(job.grad_residual, row);
        for (int64_t col = 0; col < cols; col += LANES) {
            vec g = get_gated(grad_out, gate, col);
            if (grad_residual.data)
                put(grad_residual, col, g);
            if (job.batch_statistics)
                g -= multiply_add(get(in, col) - get(mean, col), get(slope, col), get(offset, col));
            put(grad_in, col, get(scale, col) * g);
        }
    }
}

#endif
