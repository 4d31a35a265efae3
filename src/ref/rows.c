/* Row-wise maps and column sums. */
#include "ref/ref.h"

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
        if (epilogue->relu && value < 0)
            value = 0;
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

voxen_status voxen_ref_relu_gradient(voxen_context *ctx, const voxen_matrix *grad_in,
                                     const voxen_matrix *grad_out, const voxen_matrix *out)
{
    (void)ctx;
    for (int64_t row = 0; row < out->rows; row++) {
        for (int64_t col = 0; col < out->cols; col++) {
            const bool passes = voxen_ref_get(out, row, col) > 0;
            voxen_ref_set(grad_in, row, col, passes ? voxen_ref_get(grad_out, row, col) : 0);
        }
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
