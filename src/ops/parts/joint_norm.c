#include "ops/parts/joint_norm.h"

#include "core/matrix.h"

typedef struct meeting {
    voxen_joint_norm job;
    voxen_matrix own[2];
    voxen_matrix shared; /* The sums that the processes add up. */
} meeting;

static voxen_status prepare(voxen_context *ctx, meeting *with, const voxen_norm *norm, int64_t rows)
{
    with->job = (voxen_joint_norm){.norm = *norm, .rows = (double)rows};
    for (int i = 0; i < 2; i++) {
        VOXEN_TRY(
            voxen_scratch_matrix(ctx, &with->own[i], 1, norm->channels, norm->wide, "a norm"));
        VOXEN_TRY(voxen_zero(ctx, &with->own[i]));
        with->job.own[i] = with->own[i].data;
    }
    VOXEN_TRY(voxen_scratch_matrix(ctx, &with->shared, VOXEN_JOINT_CENTRE + 1, norm->channels,
                                   VOXEN_F64, "a norm"));
    VOXEN_TRY(voxen_zero(ctx, &with->shared));
    with->job.sums = with->shared.data;
    with->shared.rows = VOXEN_JOINT_CENTRE;
    return VOXEN_OK;
}

static voxen_status take_step(voxen_context *ctx, meeting *with, voxen_joint_step step)
{
    with->job.step = step;
    return ctx->primitives->joint_norm(ctx, &with->job);
}

static voxen_status add_up(voxen_context *ctx, const voxen_joint_sum *joint, meeting *with,
                           voxen_joint_step offer)
{
    VOXEN_TRY(take_step(ctx, with, offer));
    if (joint->add_up(joint->user, joint->node, &with->shared))
        return VOXEN_OK;
    return voxen_fail(ctx, VOXEN_ERR_DEVICE, "the sum over all processes failed");
}

voxen_status voxen_measure_jointly(voxen_context *ctx, const voxen_joint_sum *joint,
                                   const voxen_norm *norm, const voxen_matrix *batch)
{
    meeting with;
    VOXEN_TRY(prepare(ctx, &with, norm, batch->rows));
    /* With a momentum of 1, running values become the batch's mean and unbiased variance. */
    voxen_norm own = *norm;
    own.running_mean = with.job.own[0];
    own.running_var = with.job.own[1];
    own.running_dtype = own.wide;
    own.momentum = 1;
    if (batch->rows > 0)
        VOXEN_TRY(ctx->primitives->norm_statistics(ctx, &own, batch));
    VOXEN_TRY(add_up(ctx, joint, &with, VOXEN_OFFER_MOMENTS));
    /* Moments about zero lose bits that f64 can spare, unless the features are f64 too. */
    if (norm->wide == VOXEN_F64)
        VOXEN_TRY(add_up(ctx, joint, &with, VOXEN_OFFER_MOMENTS));
    return take_step(ctx, &with, VOXEN_SETTLE_STATISTICS);
}

/* The gradient with fixed statistics, plus that through them, which is linear in the input. */
voxen_status voxen_differentiate_jointly(voxen_context *ctx, const voxen_joint_sum *joint,
                                         const voxen_norm_gradient *job)
{
    meeting with;
    VOXEN_TRY(prepare(ctx, &with, job->norm, job->in->rows));
    voxen_norm norm = *job->norm;
    norm.parameter_dtype = norm.wide;
    voxen_norm_gradient fixed = *job;
    fixed.norm = &norm;
    fixed.batch_statistics = fixed.accumulate = false;
    fixed.grad_bias = with.job.own[0];
    fixed.grad_weight = with.job.own[1];
    if (job->in->rows > 0)
        VOXEN_TRY(ctx->primitives->norm_gradient(ctx, &fixed));
    for (int i = 0; i < 2; i++) {
        const voxen_matrix share =
            voxen_device_matrix(ctx, i ? job->grad_weight : job->grad_bias, 1, norm.channels,
                                job->norm->parameter_dtype);
        VOXEN_TRY(voxen_affine(ctx, &share, &with.own[i],
                               &(voxen_epilogue){.residual = job->accumulate ? &share : NULL}));
    }
    VOXEN_TRY(add_up(ctx, joint, &with, VOXEN_OFFER_GRADIENTS));
    VOXEN_TRY(take_step(ctx, &with, VOXEN_SETTLE_GRADIENTS));
    return voxen_affine(
        ctx, job->grad_in, job->in,
        &(voxen_epilogue){with.job.own[0], with.job.own[1], .residual = job->grad_in});
}
