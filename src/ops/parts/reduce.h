/* Reductions over lists and their gradients, for the operators that are built on them. */
#ifndef VOXEN_OPS_PARTS_REDUCE_H
#define VOXEN_OPS_PARTS_REDUCE_H

#include "core/context.h"

typedef struct voxen_operand {
    const char *name;
    const voxen_matrix *matrix;
    int64_t rows; /* That it must have. */
} voxen_operand;

/* Checks that they have one floating-point type and channel count, and do not overlap. */
voxen_status voxen_check_operands(voxen_context *ctx, voxen_operand out, voxen_operand in);

voxen_status voxen_check_reduction(voxen_context *ctx, voxen_reduction reduction);

static inline bool voxen_is_max(voxen_reduction reduction)
{
    return reduction == VOXEN_REDUCE_MAX || reduction == VOXEN_REDUCE_MAX_TIES;
}

/* These take checked arguments, which may be empty. */

voxen_status voxen_run_lists(voxen_context *ctx, const voxen_list_job *job);
voxen_status voxen_combine(voxen_context *ctx, const voxen_combine_job *job);

static inline voxen_status voxen_calculate(voxen_context *ctx, const voxen_matrix *out,
                                           const voxen_matrix *left, voxen_arithmetic arithmetic,
                                           const voxen_matrix *right)
{
    return voxen_combine(ctx, &(voxen_combine_job){out, left, right, .arithmetic = arithmetic});
}

voxen_status voxen_reduce(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                          const voxen_lists *by_output, voxen_reduction reduction);

/* Likewise with an epilogue, whose residual is not `out`. It may round twice. */
voxen_status voxen_reduce_and_finish(voxen_context *ctx, const voxen_matrix *out,
                                     const voxen_matrix *in, const voxen_lists *by_output,
                                     voxen_reduction reduction, const voxen_epilogue *epilogue);
voxen_status voxen_finish_in_place(voxen_context *ctx, const voxen_matrix *out,
                                   const voxen_epilogue *epilogue);

/* `by_output` is not read for a sum, nor `in` except for a maximum. */
voxen_status voxen_reduce_gradient(voxen_context *ctx, const voxen_matrix *grad_in,
                                   const voxen_matrix *grad_out, const voxen_matrix *in,
                                   const voxen_lists *by_output, const voxen_lists *by_input,
                                   voxen_reduction reduction);

/* For a primitive that writes a gradient even if it is not wanted: that one, or scratch. */
voxen_status voxen_wanted_or_scratch(voxen_context *ctx, voxen_matrix *matrix,
                                     const voxen_matrix *wanted, const voxen_matrix *like);

/* The matrix in the wide type: itself, or a copy in scratch. */
voxen_status voxen_widen(voxen_context *ctx, voxen_matrix *wide, const voxen_matrix *matrix);

/* Writes the sum of each column of `in`, which may have no rows, to one row of any type. */
voxen_status voxen_sum_columns(voxen_context *ctx, const voxen_matrix *sums, const voxen_matrix *in,
                               bool accumulate);

#endif
