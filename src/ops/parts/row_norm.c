#include "ops/parts/row_norm.h"

#include "core/dtype.h"
#include "core/matrix.h"
#include "ops/parts/reduce.h"

enum { WEIGHT, BIAS };

void voxen_declare_weight_and_bias(voxen_layer *layer)
{
    const int64_t channels = layer->result.channels;
    voxen_declare(layer,
                  (voxen_parameter_spec){"weight", VOXEN_PARAMETER_UNDECAYED, 1, {channels}, 1, 0});
    voxen_declare(layer,
                  (voxen_parameter_spec){"bias", VOXEN_PARAMETER_UNDECAYED, 1, {channels}, 0, 0});
}

static voxen_status widen(voxen_context *ctx, const void **values, const voxen_call *call,
                          int index)
{
    const voxen_matrix *row = call->layer->parameter_count > 0 ? &call->parameters[index] : NULL;
    return voxen_widen_row(ctx, values, row, voxen_wide_dtype(call->inputs[0].dtype));
}

static voxen_status take_operands(voxen_context *ctx, voxen_row_norm *job, const voxen_call *call)
{
    job->in = &call->inputs[0];
    return widen(ctx, &job->weight, call, WEIGHT);
}

static voxen_status run(voxen_context *ctx, voxen_row_norm job, voxen_row_sums sums)
{
    const voxen_matrix *in = job.in;
    bool served = false;
    if (ctx->primitives->layer_norm && job.function == VOXEN_STANDARDIZE && job.groups == 1 &&
        !voxen_is_empty(in))
        VOXEN_TRY(ctx->primitives->layer_norm(ctx, &job, &sums, &served));
    if (served)
        return VOXEN_OK;

    voxen_matrix terms;
    if (sums.weight) {
        VOXEN_TRY(voxen_scratch_matrix(ctx, &terms, in->rows, in->cols, voxen_wide_dtype(in->dtype),
                                       "a norm's gradient"));
        job.weight_terms = &terms;
    }
    for (const voxen_row_norm *each = &job; each && !voxen_is_empty(in); each = each->next)
        VOXEN_TRY(ctx->primitives->normalize_rows(ctx, each));
    if (sums.weight)
        VOXEN_TRY(voxen_sum_columns(ctx, sums.weight, &terms, sums.accumulate));
    return sums.bias ? voxen_sum_columns(ctx, sums.bias, job.grad_out, sums.accumulate) : VOXEN_OK;
}

voxen_status voxen_describe_row_norm(voxen_context *ctx, voxen_row_norm *job,
                                     const voxen_call *call)
{
    job->out = call->out;
    job->residual = call->epilogue.residual;
    VOXEN_TRY(widen(ctx, &job->bias, call, BIAS));
    return take_operands(ctx, job, call);
}

voxen_status voxen_run_row_norm(voxen_context *ctx, const voxen_row_norm *job)
{
    return run(ctx, *job, (voxen_row_sums){0});
}

voxen_status voxen_row_norm_forward(voxen_context *ctx, const voxen_call *call, voxen_row_norm job)
{
    VOXEN_TRY(voxen_describe_row_norm(ctx, &job, call));
    return voxen_run_row_norm(ctx, &job);
}

voxen_status voxen_row_norm_backward(voxen_context *ctx, const voxen_call *call,
                                     const voxen_gradients *grad, voxen_row_norm job)
{
    voxen_matrix grad_in;
    VOXEN_TRY(voxen_wanted_or_scratch(ctx, &grad_in, grad->inputs[0], grad->out));
    job.out = &grad_in;
    job.grad_out = grad->out;
    job.residual = grad->addend;
    VOXEN_TRY(take_operands(ctx, &job, call));
    return run(
        ctx, job,
        (voxen_row_sums){grad->parameters[WEIGHT], grad->parameters[BIAS], grad->accumulate});
}
