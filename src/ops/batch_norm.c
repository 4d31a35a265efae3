/* Batch norm as a call of its own. Networks fuse it with its neighbours: see net/op_norm.c. */
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "voxen/norm.h"

#include <math.h>

enum { MEAN, INV_STD, SCALE, SHIFT };

static void *saved_row(const voxen_matrix *saved, int row)
{
    return (char *)saved->data + (size_t)(row * saved->stride) * voxen_dtype_size(saved->dtype);
}

static voxen_norm describe(const voxen_matrix *saved)
{
    return (voxen_norm){.wide = saved->dtype,
                        .channels = (int32_t)saved->cols,
                        .mean = saved_row(saved, MEAN),
                        .inv_std = saved_row(saved, INV_STD),
                        .scale = saved_row(saved, SCALE),
                        .shift = saved_row(saved, SHIFT)};
}

/* `rows` rows of one value per channel of `in`, apart from it. */
static voxen_status check_values(voxen_context *ctx, const char *name, const voxen_matrix *values,
                                 int64_t rows, const voxen_matrix *in)
{
    VOXEN_TRY(voxen_check_matrix(ctx, name, values, rows, in->cols, voxen_wide_dtype(in->dtype)));
    return voxen_check_disjoint(ctx, name, values, "in", in);
}

static voxen_status check_layer(voxen_context *ctx, const voxen_batch_norm_layer *layer,
                                const voxen_matrix *in)
{
    if (!(layer->epsilon >= 0 && isfinite(layer->epsilon)))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "epsilon is %g; it must not be negative",
                          layer->epsilon);
    if (!(layer->momentum >= 0 && layer->momentum <= 1))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "momentum is %g; use 0 to 1", layer->momentum);
    VOXEN_TRY(check_values(ctx, "weight", &layer->weight, 1, in));
    VOXEN_TRY(check_values(ctx, "bias", &layer->bias, 1, in));
    VOXEN_TRY(check_values(ctx, "running_mean", &layer->running_mean, 1, in));
    return check_values(ctx, "running_var", &layer->running_var, 1, in);
}

static voxen_status forward(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *saved,
                            const voxen_matrix *in, const voxen_batch_norm_layer *given)
{
    voxen_batch_norm_layer layer;
    VOXEN_CHECK_NOT_NULL(ctx, given);
    VOXEN_TRY(voxen_read_options(ctx, "layer", &layer, sizeof layer, given));
    VOXEN_TRY(voxen_check_float_matrix(ctx, "in", in, VOXEN_ANY, VOXEN_ANY));
    VOXEN_TRY(check_layer(ctx, &layer, in));
    if (out)
        VOXEN_TRY(voxen_check_matrix(ctx, "out", out, in->rows, in->cols, in->dtype));
    if (out && (out->data != in->data || out->stride != in->stride))
        VOXEN_TRY(voxen_check_disjoint(ctx, "out", out, "in", in));
    voxen_matrix temporary;
    if (saved) {
        VOXEN_TRY(check_values(ctx, "saved", saved, VOXEN_BATCH_NORM_SAVED_ROWS, in));
    } else {
        VOXEN_TRY(voxen_scratch_matrix(ctx, &temporary, VOXEN_BATCH_NORM_SAVED_ROWS, in->cols,
                                       layer.weight.dtype, "a batch norm"));
        saved = &temporary;
    }
    if (voxen_is_empty(in))
        return voxen_zero(ctx, saved);

    voxen_norm norm = describe(saved);
    norm.epsilon = layer.epsilon;
    norm.momentum = layer.momentum;
    norm.weight = layer.weight.data;
    norm.bias = layer.bias.data;
    norm.running_mean = layer.running_mean.data;
    norm.running_var = layer.running_var.data;
    VOXEN_TRY(ctx->primitives->norm_statistics(ctx, &norm, layer.batch_statistics ? in : NULL));
    return out ? voxen_affine(ctx, out, in, &(voxen_epilogue){norm.scale, .shift = norm.shift})
               : VOXEN_OK;
}

voxen_status voxen_batch_norm(voxen_context *ctx, const voxen_matrix *out,
                              const voxen_matrix *saved, const voxen_matrix *in,
                              const voxen_batch_norm_layer *layer)
{
    return VOXEN_CALL(ctx, forward(ctx, out, saved, in, layer));
}

static voxen_status backward(voxen_context *ctx, voxen_norm_gradient job,
                             const voxen_matrix *grad_weight, const voxen_matrix *grad_bias,
                             const voxen_matrix *saved)
{
    const voxen_matrix *in = job.in;
    VOXEN_TRY(voxen_check_float_matrix(ctx, "in", in, VOXEN_ANY, VOXEN_ANY));
    VOXEN_TRY(voxen_check_matrix(ctx, "grad_out", job.grad_out, in->rows, in->cols, in->dtype));
    VOXEN_TRY(voxen_check_matrix(ctx, "grad_in", job.grad_in, in->rows, in->cols, in->dtype));
    VOXEN_TRY(check_values(ctx, "saved", saved, VOXEN_BATCH_NORM_SAVED_ROWS, in));
    VOXEN_TRY(check_values(ctx, "grad_weight", grad_weight, 1, in));
    VOXEN_TRY(check_values(ctx, "grad_bias", grad_bias, 1, in));
    VOXEN_TRY(voxen_check_disjoint(ctx, "grad_weight", grad_weight, "grad_bias", grad_bias));
    VOXEN_TRY(voxen_check_disjoint(ctx, "grad_in", job.grad_in, "in", in));
    VOXEN_TRY(voxen_check_disjoint(ctx, "grad_in", job.grad_in, "grad_out", job.grad_out));
    if (voxen_is_empty(in)) {
        VOXEN_TRY(voxen_zero(ctx, grad_weight));
        return voxen_zero(ctx, grad_bias);
    }
    const voxen_norm norm = describe(saved);
    job.norm = &norm;
    job.grad_weight = grad_weight->data;
    job.grad_bias = grad_bias->data;
    return ctx->primitives->norm_gradient(ctx, &job);
}

voxen_status voxen_batch_norm_gradient(voxen_context *ctx, const voxen_matrix *grad_in,
                                       const voxen_matrix *grad_weight,
                                       const voxen_matrix *grad_bias, const voxen_matrix *grad_out,
                                       const voxen_matrix *in, const voxen_matrix *saved,
                                       bool batch_statistics)
{
    const voxen_norm_gradient job = {
        .batch_statistics = batch_statistics, .in = in, .grad_out = grad_out, .grad_in = grad_in};
    return VOXEN_CALL(ctx, backward(ctx, job, grad_weight, grad_bias, saved));
}
