/* The three passes of a convolution, from checked arguments down to primitives. */
#include "ops/parts/product.h"

#include "coords/tables.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "ops/layer/window.h"
#include "ops/parts/duplicates.h"
#include "ops/parts/reduce.h"
#include "ops/parts/weights.h"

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

static voxen_status gather(voxen_context *ctx, voxen_kernel_map *kernel_map, uint32_t pass,
                           const voxen_matrix *out, const voxen_matrix *in, voxen_factor factor,
                           const voxen_epilogue *epilogue)
{
    voxen_pass_plan plan;
    VOXEN_TRY(voxen_plan_pass(ctx, &plan, kernel_map, pass));
    if (out->rows == 0)
        return VOXEN_OK;
    if (in->rows == 0)
        return finish_nothing(ctx, out, epilogue);
    voxen_packed_weights own;
    if (!factor.packed)
        VOXEN_TRY(voxen_pack_for_call(ctx, &own, factor.weights, out->dtype,
                                      pass == VOXEN_PASS_INPUT_GRADIENT, plan.mirrored));
    const voxen_packed *filter = factor.packed ? &factor.packed->filter : &own.filter;
    return ctx->primitives->gather_gemm(ctx, out, in, plan.table, filter, epilogue);
}

voxen_status voxen_convolve(voxen_context *ctx, voxen_kernel_map *kernel_map,
                            const voxen_matrix *out, const voxen_matrix *in, voxen_factor factor,
                            const voxen_epilogue *epilogue)
{
    const voxen_epilogue identity = {0};
    return VOXEN_CALL(ctx, gather(ctx, kernel_map, VOXEN_PASS_FORWARD, out, in, factor,
                                  epilogue ? epilogue : &identity));
}

voxen_status voxen_convolve_input_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                           const voxen_matrix *grad_in,
                                           const voxen_matrix *grad_out, voxen_factor factor,
                                           const voxen_matrix *addend)
{
    const voxen_epilogue epilogue = {.residual = addend};
    return VOXEN_CALL(ctx, gather(ctx, kernel_map, VOXEN_PASS_INPUT_GRADIENT, grad_in, grad_out,
                                  factor, &epilogue));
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

static voxen_status sum_pairs(voxen_context *ctx, voxen_kernel_map *kernel_map,
                              const voxen_weights *grad_weights, const voxen_matrix *in,
                              const voxen_matrix *grad_out, bool accumulate)
{
    voxen_pass_plan plan;
    VOXEN_TRY(voxen_plan_pass(ctx, &plan, kernel_map, VOXEN_PASS_WEIGHT_GRADIENT));
    if (in->rows == 0 || grad_out->rows == 0)
        return accumulate ? VOXEN_OK : zero_weights(ctx, grad_weights);

    const voxen_matrix *target = plan.gathers_output ? grad_out : in;
    const voxen_matrix *query = plan.gathers_output ? in : grad_out;
    const voxen_filter result = voxen_weights_filter(grad_weights, plan.gathers_output, false);
    return VOXEN_CALL(
        ctx, ctx->primitives->pair_gemm(ctx, &result, target, query, plan.table, accumulate));
}

/* The bias comes second, so that it runs beside weights that are deferred. */
voxen_status voxen_convolve_weight_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                            const voxen_weights *grad_weights,
                                            const voxen_matrix *grad_bias, const voxen_matrix *in,
                                            const voxen_matrix *grad_out, bool accumulate)
{
    if (grad_weights)
        VOXEN_TRY(sum_pairs(ctx, kernel_map, grad_weights, in, grad_out, accumulate));
    return grad_bias ? VOXEN_CALL(ctx, voxen_sum_columns(ctx, grad_bias, grad_out, accumulate))
                     : VOXEN_OK;
}

enum { WEIGHTS, BIAS };

void voxen_declare_product(voxen_layer *layer, voxen_parameter_spec weights, bool has_bias,
                           voxen_parameter_spec bias)
{
    voxen_declare(layer, weights);
    if (has_bias)
        voxen_declare(layer, bias);
    layer->has_bias = has_bias;
    layer->backward_reads_inputs = layer->is_linear = true;
}

voxen_weights voxen_layer_weights(const voxen_layer *layer, const voxen_matrix *matrix,
                                  int32_t groups, bool out_major)
{
    const int32_t volume = voxen_layer_volume(layer);
    const int64_t in = layer->inputs[0].channels / groups, out = layer->result.channels;
    return (voxen_weights){.data = matrix->data,
                           .volume = volume,
                           .in_channels = layer->inputs[0].channels,
                           .out_channels = layer->result.channels,
                           .groups = groups,
                           .offset_stride = out_major ? in : in * out,
                           .in_stride = out_major ? 1 : out,
                           .out_stride = out_major ? volume * in : 1,
                           .dtype = matrix->dtype,
                           .device = matrix->device};
}

voxen_status voxen_product_epilogue(voxen_context *ctx, voxen_epilogue *epilogue,
                                    const voxen_call *call, voxen_dtype dtype)
{
    *epilogue = call->epilogue;
    if (!call->layer->has_bias || epilogue->shift)
        return VOXEN_OK;
    return voxen_widen_row(ctx, &epilogue->shift, &call->parameters[BIAS], voxen_wide_dtype(dtype));
}

voxen_status voxen_product_forward(voxen_context *ctx, const voxen_call *call)
{
    const voxen_layer *layer = call->layer;
    const voxen_weights weights = layer->op->weights(layer, &call->parameters[WEIGHTS]);
    const voxen_factor factor = {&weights, call->packed};
    voxen_epilogue epilogue;
    VOXEN_TRY(voxen_product_epilogue(ctx, &epilogue, call, call->out->dtype));
    if (voxen_has_duplicates(&call->maps))
        return voxen_convolve_duplicates(ctx, call, factor, &epilogue);
    return voxen_convolve(ctx, call->maps.kernel_map, call->out, &call->inputs[0], factor,
                          &epilogue);
}

voxen_status voxen_product_backward(voxen_context *ctx, const voxen_call *call,
                                    const voxen_gradients *grad)
{
    const voxen_layer *layer = call->layer;
    const voxen_matrix *wanted = grad->parameters[WEIGHTS];
    const voxen_weights weights = layer->op->weights(layer, &call->parameters[WEIGHTS]);
    const voxen_weights view = wanted ? layer->op->weights(layer, wanted) : weights;
    const voxen_weights *grad_weights = wanted ? &view : NULL;
    const voxen_factor factor = {&weights, call->packed};
    const bool has_duplicates = voxen_has_duplicates(&call->maps);
    VOXEN_TRY(voxen_convolve_weight_gradient(
        ctx, call->maps.kernel_map, has_duplicates ? NULL : grad_weights, grad->parameters[BIAS],
        &call->inputs[0], grad->out, grad->accumulate));
    if (has_duplicates)
        return voxen_convolve_duplicates_backward(ctx, call, grad, factor, grad_weights);
    return grad->inputs[0]
               ? voxen_convolve_input_gradient(ctx, call->maps.kernel_map, grad->inputs[0],
                                               grad->out, factor, grad->addend)
               : VOXEN_OK;
}
