#include "ops/parts/reduce.h"

#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"

voxen_status voxen_check_operands(voxen_context *ctx, voxen_operand out, voxen_operand in)
{
    VOXEN_TRY(voxen_check_float_matrix(ctx, in.name, in.matrix, in.rows, VOXEN_ANY));
    VOXEN_TRY(
        voxen_check_matrix(ctx, out.name, out.matrix, out.rows, in.matrix->cols, in.matrix->dtype));
    return voxen_check_disjoint(ctx, out.name, out.matrix, in.name, in.matrix);
}

voxen_status voxen_check_reduction(voxen_context *ctx, voxen_reduction reduction)
{
    if ((unsigned)reduction > VOXEN_REDUCE_MAX_TIES)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "reduction is %d, which is not a voxen_reduction", (int)reduction);
    return VOXEN_OK;
}

voxen_status voxen_run_lists(voxen_context *ctx, const voxen_list_job *job)
{
    return voxen_is_empty(job->out) ? VOXEN_OK
                                    : VOXEN_CALL(ctx, ctx->primitives->reduce_lists(ctx, job));
}

voxen_status voxen_combine(voxen_context *ctx, const voxen_combine_job *job)
{
    return voxen_is_empty(job->out) ? VOXEN_OK : ctx->primitives->combine(ctx, job);
}

static voxen_lists weighted_for(const voxen_lists *lists, voxen_reduction reduction)
{
    voxen_lists copy = *lists;
    if (reduction != VOXEN_REDUCE_SUM && reduction != VOXEN_REDUCE_MEAN)
        copy.weights = NULL;
    return copy;
}

static bool does_something(const voxen_epilogue *epilogue)
{
    return epilogue->scale || epilogue->shift || epilogue->residual || epilogue->activation;
}

voxen_status voxen_finish_in_place(voxen_context *ctx, const voxen_matrix *out,
                                   const voxen_epilogue *epilogue)
{
    return does_something(epilogue) ? voxen_affine(ctx, out, out, epilogue) : VOXEN_OK;
}

voxen_status voxen_reduce_and_finish(voxen_context *ctx, const voxen_matrix *out,
                                     const voxen_matrix *in, const voxen_lists *by_output,
                                     voxen_reduction reduction, const voxen_epilogue *epilogue)
{
    const voxen_lists lists = weighted_for(by_output, reduction);
    const voxen_list_job job = {
        out, in, &lists, .reduction = voxen_is_max(reduction) ? VOXEN_REDUCE_MAX : reduction};
    bool served = false;
    if (ctx->primitives->reduce_narrow_lists && does_something(epilogue) && !voxen_is_empty(out))
        VOXEN_TRY(ctx->primitives->reduce_narrow_lists(ctx, &job, epilogue, &served));
    if (served)
        return VOXEN_OK;
    VOXEN_TRY(voxen_run_lists(ctx, &job));
    return voxen_finish_in_place(ctx, out, epilogue);
}

voxen_status voxen_reduce(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                          const voxen_lists *by_output, voxen_reduction reduction)
{
    return voxen_reduce_and_finish(ctx, out, in, by_output, reduction, &(voxen_epilogue){0});
}

/* Runs the forward pass again, which costs less than keeping its winners would. */
static voxen_status find_maxima(voxen_context *ctx, voxen_list_job *adjoint, voxen_matrix *peaks,
                                const voxen_matrix *in, const voxen_lists *by_output, bool ties)
{
    const voxen_lists lists = weighted_for(by_output, VOXEN_REDUCE_MAX);
    voxen_matrix winners = {0};
    VOXEN_TRY(voxen_scratch_matrix(ctx, peaks, lists.count, in->cols, in->dtype, "maxima"));
    if (ties) {
        adjoint->candidates = in;
        adjoint->peaks = peaks;
    } else {
        VOXEN_TRY(voxen_scratch_matrix(ctx, &winners, lists.count, in->cols, VOXEN_I32, "maxima"));
        adjoint->chosen = winners.data;
        adjoint->chosen_cols = in->cols;
    }
    return voxen_run_lists(
        ctx, &(voxen_list_job){peaks, in, &lists, VOXEN_REDUCE_MAX, .winners = winners.data});
}

voxen_status voxen_reduce_gradient(voxen_context *ctx, const voxen_matrix *grad_in,
                                   const voxen_matrix *grad_out, const voxen_matrix *in,
                                   const voxen_lists *by_output, const voxen_lists *by_input,
                                   voxen_reduction reduction)
{
    if (voxen_is_empty(grad_in) || grad_out->rows == 0)
        return voxen_zero(ctx, grad_in);
    const voxen_lists lists = weighted_for(by_input, reduction);
    voxen_list_job adjoint = {grad_in, grad_out, &lists, .reduction = VOXEN_REDUCE_SUM};
    voxen_matrix peaks, marks;
    if (voxen_is_max(reduction)) {
        VOXEN_TRY(find_maxima(ctx, &adjoint, &peaks, in, by_output, reduction != VOXEN_REDUCE_MAX));
    } else if (reduction != VOXEN_REDUCE_SUM) {
        const bool first = reduction == VOXEN_REDUCE_FIRST;
        VOXEN_TRY(voxen_scratch_matrix(ctx, &marks, grad_out->rows, 1, VOXEN_I32, "list lengths"));
        VOXEN_TRY(ctx->primitives->survey_lists(ctx, marks.data, by_output, first));
        adjoint.chosen = first ? marks.data : NULL;
        adjoint.chosen_cols = 1;
        adjoint.divisors = first ? NULL : marks.data;
    }
    return voxen_run_lists(ctx, &adjoint);
}

voxen_status voxen_wanted_or_scratch(voxen_context *ctx, voxen_matrix *matrix,
                                     const voxen_matrix *wanted, const voxen_matrix *like)
{
    if (!wanted)
        return voxen_scratch_matrix(ctx, matrix, like->rows, like->cols, like->dtype, "a gradient");
    *matrix = *wanted;
    return VOXEN_OK;
}

voxen_status voxen_widen(voxen_context *ctx, voxen_matrix *wide, const voxen_matrix *matrix)
{
    *wide = *matrix;
    if (matrix->dtype == voxen_wide_dtype(matrix->dtype))
        return VOXEN_OK;
    VOXEN_TRY(
        voxen_scratch_matrix(ctx, wide, matrix->rows, matrix->cols, VOXEN_F32, "a copy in f32"));
    return voxen_affine(ctx, wide, matrix, NULL);
}

voxen_status voxen_sum_columns(voxen_context *ctx, const voxen_matrix *sums, const voxen_matrix *in,
                               bool accumulate)
{
    if (voxen_is_empty(in))
        return accumulate ? VOXEN_OK : voxen_zero(ctx, sums);
    const voxen_dtype wide = voxen_wide_dtype(in->dtype);
    if (sums->dtype == wide)
        return ctx->primitives->column_sum(ctx, sums->data, in, accumulate);
    voxen_matrix wide_sums;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &wide_sums, 1, in->cols, wide, "column sums"));
    VOXEN_TRY(ctx->primitives->column_sum(ctx, wide_sums.data, in, false));
    const voxen_epilogue epilogue = {.residual = accumulate ? sums : NULL};
    return voxen_affine(ctx, sums, &wide_sums, &epilogue);
}
