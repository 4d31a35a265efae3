/* Channelwise convolution: sums over windows, with one factor per offset and channel. */
#include "coords/tables.h"
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "ops/reduce.h"
#include "voxen/conv.h"

/* The forward pass, or with the sides exchanged the input gradient. */
static voxen_status convolve(voxen_context *ctx, voxen_kernel_map *kernel_map, voxen_operand to,
                             voxen_operand from, const voxen_matrix *kernel,
                             const voxen_matrix *bias, bool forward)
{
    VOXEN_TRY(voxen_kernel_map_open(ctx, kernel_map, forward ? &from.rows : &to.rows,
                                    forward ? &to.rows : &from.rows));
    VOXEN_TRY(voxen_check_operands(ctx, to, from));
    const voxen_matrix *in = from.matrix;
    VOXEN_TRY(voxen_check_float_matrix(ctx, "kernel", kernel, voxen_kernel_map_volume(kernel_map),
                                       in->cols));
    VOXEN_TRY(voxen_check_disjoint(ctx, to.name, to.matrix, "kernel", kernel));
    if (bias) {
        VOXEN_TRY(voxen_check_float_matrix(ctx, "bias", bias, 1, in->cols));
        VOXEN_TRY(voxen_check_disjoint(ctx, to.name, to.matrix, "bias", bias));
    }

    voxen_lists lists;
    voxen_matrix rounded = *kernel;
    voxen_list_job job = {to.matrix, in, &lists, VOXEN_REDUCE_SUM, .factors = &rounded};
    VOXEN_TRY(voxen_window_lists(ctx, &lists, kernel_map, forward));
    VOXEN_TRY(voxen_widen_row(ctx, &job.shift, bias, voxen_wide_dtype(in->dtype)));
    if (kernel->dtype != in->dtype) {
        VOXEN_TRY(
            voxen_scratch_matrix(ctx, &rounded, kernel->rows, in->cols, in->dtype, "a kernel"));
        VOXEN_TRY(voxen_affine(ctx, &rounded, kernel, NULL));
    }
    return voxen_run_lists(ctx, &job);
}

voxen_status voxen_channelwise_forward(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                       const voxen_matrix *out, const voxen_matrix *in,
                                       const voxen_matrix *kernel, const voxen_matrix *bias)
{
    const voxen_operand to = {"out", out, 0}, from = {"in", in, 0};
    return VOXEN_CALL(ctx, convolve(ctx, kernel_map, to, from, kernel, bias, true));
}

voxen_status voxen_channelwise_input_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                              const voxen_matrix *grad_in,
                                              const voxen_matrix *grad_out,
                                              const voxen_matrix *kernel)
{
    const voxen_operand to = {"grad_in", grad_in, 0}, from = {"grad_out", grad_out, 0};
    return VOXEN_CALL(ctx, convolve(ctx, kernel_map, to, from, kernel, NULL, false));
}

static voxen_status check_gradient(voxen_context *ctx, voxen_operand gradient,
                                   const voxen_matrix *in, const voxen_matrix *grad_out)
{
    VOXEN_TRY(
        voxen_check_float_matrix(ctx, gradient.name, gradient.matrix, gradient.rows, in->cols));
    VOXEN_TRY(voxen_check_disjoint(ctx, gradient.name, gradient.matrix, "in", in));
    return voxen_check_disjoint(ctx, gradient.name, gradient.matrix, "grad_out", grad_out);
}

static voxen_status kernel_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                    const voxen_matrix *grad_kernel, const voxen_matrix *grad_bias,
                                    const voxen_matrix *in, const voxen_matrix *grad_out)
{
    int64_t in_rows, out_rows;
    VOXEN_TRY(voxen_kernel_map_open(ctx, kernel_map, &in_rows, &out_rows));
    const int32_t volume = voxen_kernel_map_volume(kernel_map);
    VOXEN_TRY(voxen_check_float_matrix(ctx, "in", in, in_rows, VOXEN_ANY));
    VOXEN_TRY(voxen_check_matrix(ctx, "grad_out", grad_out, out_rows, in->cols, in->dtype));
    VOXEN_TRY(
        check_gradient(ctx, (voxen_operand){"grad_kernel", grad_kernel, volume}, in, grad_out));
    if (grad_bias) {
        VOXEN_TRY(check_gradient(ctx, (voxen_operand){"grad_bias", grad_bias, 1}, in, grad_out));
        VOXEN_TRY(voxen_check_disjoint(ctx, "grad_bias", grad_bias, "grad_kernel", grad_kernel));
        VOXEN_TRY(voxen_sum_columns(ctx, grad_bias, grad_out, false));
    }
    voxen_lists by_offset;
    VOXEN_TRY(voxen_window_lists(ctx, &by_offset, kernel_map, true));
    by_offset.form = VOXEN_LISTS_COLUMNS;
    by_offset.count = volume;
    return voxen_run_lists(
        ctx, &(voxen_list_job){grad_kernel, in, &by_offset, VOXEN_REDUCE_SUM, .factors = grad_out});
}

voxen_status voxen_channelwise_kernel_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                               const voxen_matrix *grad_kernel,
                                               const voxen_matrix *grad_bias,
                                               const voxen_matrix *in, const voxen_matrix *grad_out)
{
    return VOXEN_CALL(ctx, kernel_gradient(ctx, kernel_map, grad_kernel, grad_bias, in, grad_out));
}
