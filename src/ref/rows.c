/* Row-wise maps and column sums. */
#include "core/random.h"
#include "ref/ref.h"

#include <math.h>

void voxen_ref_finish(const voxen_matrix *out, int64_t row, int64_t col, double value,
                      const voxen_epilogue *epilogue)
{
    if (epilogue) {
        const voxen_dtype wide = voxen_wide_dtype(out->dtype);
        if (epilogue->scale)
            value *= voxen_load(epilogue->scale, wide, col);
        if (epilogue->shift)
            value += voxen_load(epilogue->shift, wide, col);
        if (epilogue->residual)
            value += voxen_ref_get(epilogue->residual, row, col);
        if (epilogue->activation)
            value = voxen_ref_activate(epilogue->activation, value);
    }
    voxen_ref_set(out, row, col, value);
}

voxen_status voxen_ref_affine(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                              const voxen_epilogue *epilogue)
{
    (void)ctx;
    for (int64_t row = 0; row < out->rows; row++)
        for (int64_t col = 0; col < out->cols; col++)
            voxen_ref_finish(out, row, col, voxen_ref_get(in, row, col), epilogue);
    return VOXEN_OK;
}

voxen_status voxen_ref_drop(voxen_context *ctx, const voxen_dropout *job)
{
    (void)ctx;
    uint64_t state = job->seed;
    bool kept = false;
    for (int64_t row = 0; row < job->in->rows; row++) {
        for (int64_t col = 0; col < job->in->cols; col++) {
            if (col == 0 || !job->whole_rows)
                kept = voxen_next_random(&state) >> 32 >= job->threshold;
            voxen_ref_finish(job->out, row, col,
                             voxen_ref_get(job->in, row, col) * (kept ? job->scale : 0),
                             &(voxen_epilogue){.residual = job->residual});
        }
    }
    return VOXEN_OK;
}

voxen_status voxen_ref_find_maxima(voxen_context *ctx, const voxen_matrix *out,
                                   const voxen_matrix *in)
{
    (void)ctx;
    for (int64_t row = 0; row < in->rows; row++) {
        int32_t best = 0;
        for (int32_t col = 1; col < in->cols && !isnan(voxen_ref_get(in, row, best)); col++)
            if (!(voxen_ref_get(in, row, col) <= voxen_ref_get(in, row, best)))
                best = col;
        ((int32_t *)out->data)[row * out->stride] = best;
    }
    return VOXEN_OK;
}

voxen_status voxen_ref_column_sum(voxen_context *ctx, void *sums, const voxen_matrix *in,
                                  bool accumulate)
{
    (void)ctx;
    for (int64_t col = 0; col < in->cols; col++) {
        double sum = 0;
        for (int64_t row = 0; row < in->rows; row++)
            sum += voxen_ref_get(in, row, col);
        voxen_ref_put(sums, voxen_wide_dtype(in->dtype), col, sum, accumulate);
    }
    return VOXEN_OK;
}

static double calculate(const voxen_combine_job *job, double left, double right)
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
        return left / sqrt(right + job->epsilon);
    default:
        return -left / right / right;
    }
}

voxen_status voxen_ref_combine(voxen_context *ctx, const voxen_combine_job *job)
{
    (void)ctx;
    for (int64_t row = 0; row < job->out->rows; row++) {
        const int64_t other = job->rows ? job->rows[row] : row;
        for (int64_t col = 0; col < job->out->cols; col++) {
            const double left = voxen_ref_get(job->left, row, col);
            voxen_ref_set(job->out, row, col,
                          other < 0 ? left
                                    : calculate(job, left, voxen_ref_get(job->right, other, col)));
        }
    }
    return VOXEN_OK;
}

voxen_status voxen_ref_mark_nonzero(voxen_context *ctx, int32_t *mask, int64_t rows,
                                    const voxen_matrix *in)
{
    (void)ctx;
    for (int64_t row = 0; row < rows; row++) {
        mask[row] = !in;
        for (int64_t col = 0; in && col < in->cols; col++)
            mask[row] |= voxen_ref_get(in, row, col) != 0;
    }
    return VOXEN_OK;
}
