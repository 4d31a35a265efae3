/* The three passes of a convolution, from checked arguments down to primitives. */
#include "ops/conv.h"

#include "coords/tables.h"
#include "core/matrix.h"
#include "ops/reduce.h"
#include "ops/weights.h"

/* out = epilogue(0), for a layer without input rows. */
static voxen_status finish_nothing(voxen_context *ctx, const voxen_matrix *out,
                                   const voxen_epilogue *epilogue)
{
    voxen_matrix zeros = *out;
    if (epilogue->residual && epilogue->residual->data == out->data)
        VOXEN_TRY(voxen_scratch_matrix(ctx, &zeros, out->rows, out->cols, out->dtype, "zeros"));
    VOXEN_TRY(voxen_zero(ctx, &zeros));
    return voxen_affine(ctx, out, &zeros, epilogue);
}

static voxen_status gather(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                           const voxen_table *table, const voxen_packed_weights *packed,
                           const voxen_epilogue *epilogue)
{
    const voxen_epilogue identity = {0};
    if (!epilogue)
        epilogue = &identity;
    if (out->rows == 0)
        return VOXEN_OK;
    if (in->rows == 0)
        return finish_nothing(ctx, out, epilogue);
    return VOXEN_CALL(ctx,
                      ctx->primitives->gather_gemm(ctx, out, in, table, &packed->filter, epilogue));
}

voxen_status voxen_convolve_packed(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                   const voxen_matrix *out, const voxen_matrix *in,
                                   const voxen_packed_weights *packed,
                                   const voxen_epilogue *epilogue)
{
    voxen_pass_plan plan;
    VOXEN_TRY(voxen_plan_pass(ctx, &plan, kernel_map, VOXEN_PASS_FORWARD));
    return gather(ctx, out, in, plan.table, packed, epilogue);
}

voxen_status voxen_convolve(voxen_context *ctx, voxen_kernel_map *kernel_map,
                            const voxen_matrix *out, const voxen_matrix *in,
                            const voxen_weights *weights, const voxen_epilogue *epilogue)
{
    voxen_packed_weights packed;
    VOXEN_TRY(voxen_pack_for_call(ctx, &packed, weights, out->dtype, false, false));
    return voxen_convolve_packed(ctx, kernel_map, out, in, &packed, epilogue);
}

voxen_status voxen_convolve_input_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                           const voxen_matrix *grad_in,
                                           const voxen_matrix *grad_out,
                                           const voxen_weights *weights)
{
    voxen_pass_plan plan;
    voxen_packed_weights packed;
    VOXEN_TRY(voxen_plan_pass(ctx, &plan, kernel_map, VOXEN_PASS_INPUT_GRADIENT));
    VOXEN_TRY(voxen_pack_for_call(ctx, &packed, weights, grad_in->dtype, true, plan.mirrored));
    return gather(ctx, grad_in, grad_out, plan.table, &packed, NULL);
}

voxen_status voxen_convolve_input_gradient_packed(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                                  const voxen_matrix *grad_in,
                                                  const voxen_matrix *grad_out,
                                                  const voxen_packed_weights *packed,
                                                  const voxen_matrix *addend)
{
    voxen_pass_plan plan;
    VOXEN_TRY(voxen_plan_pass(ctx, &plan, kernel_map, VOXEN_PASS_INPUT_GRADIENT));
    const voxen_epilogue epilogue = {.residual = addend};
    return gather(ctx, grad_in, grad_out, plan.table, packed, &epilogue);
}

/* A layer without pairs has zero gradients. Weights with gaps between them are zeroed
 * one input channel at a time. */
static voxen_status zero_weights(voxen_context *ctx, const voxen_weights *weights)
{
    const voxen_matrix extent = voxen_weights_extent(weights);
    const int32_t in_channels = weights->in_channels / weights->groups;
    if (extent.cols == (int64_t)weights->volume * in_channels * weights->out_channels)
        return voxen_zero(ctx, &extent);
    const int64_t size = (int64_t)voxen_dtype_size(weights->dtype);
    const int64_t step = weights->out_stride < 0 ? -weights->out_stride : weights->out_stride;
    const int64_t last = (weights->out_channels - 1) * weights->out_stride;
    for (int32_t offset = 0; offset < weights->volume; offset++) {
        for (int32_t in = 0; in < in_channels; in++) {
            const int64_t first =
                offset * weights->offset_stride + in * weights->in_stride + (last < 0 ? last : 0);
            const voxen_matrix column = {(char *)weights->data + first * size,
                                         weights->out_channels,
                                         1,
                                         step > 0 ? step : 1,
                                         weights->dtype,
                                         ctx->device};
            VOXEN_TRY(voxen_zero(ctx, &column));
        }
    }
    return VOXEN_OK;
}

voxen_status voxen_convolve_weight_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                            const voxen_weights *grad_weights,
                                            const voxen_matrix *grad_bias, const voxen_matrix *in,
                                            const voxen_matrix *grad_out, bool accumulate)
{
    voxen_pass_plan plan;
    VOXEN_TRY(voxen_plan_pass(ctx, &plan, kernel_map, VOXEN_PASS_WEIGHT_GRADIENT));
    if (grad_bias)
        VOXEN_TRY(VOXEN_CALL(ctx, voxen_sum_columns(ctx, grad_bias, grad_out, accumulate)));
    if (in->rows == 0 || grad_out->rows == 0)
        return accumulate ? VOXEN_OK : zero_weights(ctx, grad_weights);

    const voxen_matrix *target = plan.gathers_output ? grad_out : in;
    const voxen_matrix *query = plan.gathers_output ? in : grad_out;
    const voxen_filter result = voxen_weights_filter(grad_weights, plan.gathers_output, false);
    return VOXEN_CALL(
        ctx, ctx->primitives->pair_gemm(ctx, &result, target, query, plan.table, accumulate));
}
