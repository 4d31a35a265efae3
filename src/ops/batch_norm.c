/* Batch norm as a call of its own. Networks fuse it with its neighbours: see net/op_norm.c. */
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "ops/conv.h"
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
    return voxen_check_disjoint(ctx, name, values, "the features", in);
}

/* Of the shape and type of `like`, and either apart from it or, if `may_alias`, the same. */
static voxen_status check_twin(voxen_context *ctx, const char *name, const voxen_matrix *matrix,
                               const char *like_name, const voxen_matrix *like, bool may_alias)
{
    VOXEN_TRY(voxen_check_matrix(ctx, name, matrix, like->rows, like->cols, like->dtype));
    return may_alias && matrix->data == like->data && matrix->stride == like->stride
               ? VOXEN_OK
               : voxen_check_disjoint(ctx, name, matrix, like_name, like);
}

/* `rows` are the norm's input or its output. */
static voxen_status read_layer(voxen_context *ctx, voxen_batch_norm_layer *layer,
                               const voxen_batch_norm_layer *given, const voxen_matrix *rows)
{
    if (!given)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "layer must not be null");
    VOXEN_TRY(voxen_read_options(ctx, "layer", layer, sizeof *layer, given));
    if (!(layer->epsilon >= 0 && isfinite(layer->epsilon)))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "epsilon is %g; it must not be negative",
                          layer->epsilon);
    if (!(layer->momentum >= 0 && layer->momentum <= 1))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "momentum is %g; use 0 to 1", layer->momentum);
    if (layer->residual.cols != 0)
        VOXEN_TRY(check_twin(ctx, "residual", &layer->residual, "out", rows, true));
    VOXEN_TRY(check_values(ctx, "weight", &layer->weight, 1, rows));
    VOXEN_TRY(check_values(ctx, "bias", &layer->bias, 1, rows));
    VOXEN_TRY(check_values(ctx, "running_mean", &layer->running_mean, 1, rows));
    return check_values(ctx, "running_var", &layer->running_var, 1, rows);
}

/* Fills `saved`, or scratch if that is null, and the epilogue that applies the norm. */
static voxen_status measure(voxen_context *ctx, voxen_epilogue *epilogue, const voxen_matrix *saved,
                            const voxen_matrix *batch, const voxen_batch_norm_layer *layer)
{
    voxen_matrix temporary;
    if (!saved)
        VOXEN_TRY(voxen_scratch_matrix(ctx, &temporary, VOXEN_BATCH_NORM_SAVED_ROWS,
                                       layer->weight.cols, layer->weight.dtype, "a batch norm"));
    voxen_norm norm = describe(saved ? saved : &temporary);
    norm.epsilon = layer->epsilon;
    norm.momentum = layer->momentum;
    norm.weight = layer->weight.data;
    norm.bias = layer->bias.data;
    norm.running_mean = layer->running_mean.data;
    norm.running_var = layer->running_var.data;
    *epilogue = (voxen_epilogue){norm.scale, norm.shift,
                                 layer->residual.cols != 0 ? &layer->residual : NULL, layer->relu};
    return ctx->primitives->norm_statistics(ctx, &norm, batch);
}

static voxen_status forward(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *saved,
                            const voxen_matrix *in, const voxen_batch_norm_layer *given)
{
    voxen_batch_norm_layer layer;
    voxen_epilogue epilogue;
    VOXEN_TRY(voxen_check_float_matrix(ctx, "in", in, VOXEN_ANY, VOXEN_ANY));
    if (out)
        VOXEN_TRY(check_twin(ctx, "out", out, "in", in, true));
    VOXEN_TRY(read_layer(ctx, &layer, given, out ? out : in));
    if (saved)
        VOXEN_TRY(check_values(ctx, "saved", saved, VOXEN_BATCH_NORM_SAVED_ROWS, in));
    if (voxen_is_empty(in))
        return saved ? voxen_zero(ctx, saved) : VOXEN_OK;
    VOXEN_TRY(measure(ctx, &epilogue, saved, layer.batch_statistics ? in : NULL, &layer));
    return out ? voxen_affine(ctx, out, in, &epilogue) : VOXEN_OK;
}

voxen_status voxen_batch_norm(voxen_context *ctx, const voxen_matrix *out,
                              const voxen_matrix *saved, const voxen_matrix *in,
                              const voxen_batch_norm_layer *layer)
{
    return VOXEN_CALL(ctx, forward(ctx, out, saved, in, layer));
}

static voxen_status convolve(voxen_context *ctx, voxen_kernel_map *kernel_map,
                             const voxen_matrix *out, const voxen_matrix *in,
                             const voxen_weights *weights, const voxen_batch_norm_layer *given)
{
    voxen_batch_norm_layer layer;
    voxen_epilogue epilogue;
    VOXEN_TRY(voxen_check_convolution(ctx, kernel_map, out, in, weights));
    VOXEN_TRY(read_layer(ctx, &layer, given, out));
    if (layer.batch_statistics)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "batch statistics need the whole result; call voxen_conv_forward() and "
                          "then voxen_batch_norm()");
    VOXEN_TRY(measure(ctx, &epilogue, NULL, NULL, &layer));
    return voxen_convolve(ctx, kernel_map, out, in, weights, &epilogue);
}

voxen_status voxen_conv_batch_norm(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                   const voxen_matrix *out, const voxen_matrix *in,
                                   const voxen_weights *weights,
                                   const voxen_batch_norm_layer *layer)
{
    return VOXEN_CALL(ctx, convolve(ctx, kernel_map, out, in, weights, layer));
}

static voxen_status check_row_gradient(voxen_context *ctx, const char *name,
                                       const voxen_matrix *gradient,
                                       const voxen_batch_norm_backward *pass)
{
    VOXEN_TRY(check_twin(ctx, name, gradient, "in", pass->in, false));
    if (pass->out)
        VOXEN_TRY(voxen_check_disjoint(ctx, name, gradient, "out", pass->out));
    return voxen_check_disjoint(ctx, name, gradient, "grad_out", pass->grad_out);
}

static voxen_status check_backward(voxen_context *ctx, const voxen_batch_norm_backward *pass)
{
    const voxen_matrix *in = pass->in;
    VOXEN_TRY(voxen_check_float_matrix(ctx, "in", in, VOXEN_ANY, VOXEN_ANY));
    VOXEN_TRY(voxen_check_matrix(ctx, "grad_out", pass->grad_out, in->rows, in->cols, in->dtype));
    if (pass->out)
        VOXEN_TRY(voxen_check_matrix(ctx, "out", pass->out, in->rows, in->cols, in->dtype));
    VOXEN_TRY(check_row_gradient(ctx, "grad_in", pass->grad_in, pass));
    if (pass->grad_residual) {
        VOXEN_TRY(check_row_gradient(ctx, "grad_residual", pass->grad_residual, pass));
        VOXEN_TRY(voxen_check_disjoint(ctx, "grad_residual", pass->grad_residual, "grad_in",
                                       pass->grad_in));
    }
    VOXEN_TRY(check_values(ctx, "saved", pass->saved, VOXEN_BATCH_NORM_SAVED_ROWS, in));
    VOXEN_TRY(check_values(ctx, "grad_weight", pass->grad_weight, 1, in));
    VOXEN_TRY(check_values(ctx, "grad_bias", pass->grad_bias, 1, in));
    return voxen_check_disjoint(ctx, "grad_weight", pass->grad_weight, "grad_bias",
                                pass->grad_bias);
}

static voxen_status backward(voxen_context *ctx, const voxen_batch_norm_backward *given)
{
    voxen_batch_norm_backward pass;
    VOXEN_TRY(voxen_read_options(ctx, "pass", &pass, sizeof pass, given));
    VOXEN_TRY(check_backward(ctx, &pass));
    if (voxen_is_empty(pass.in)) {
        VOXEN_TRY(voxen_zero(ctx, pass.grad_weight));
        return voxen_zero(ctx, pass.grad_bias);
    }
    const voxen_norm norm = describe(pass.saved);
    const voxen_norm_gradient job = {
        .norm = &norm,
        .batch_statistics = pass.batch_statistics,
        .in = pass.in,
        .out = pass.out,
        .grad_out = pass.grad_out,
        .grad_in = pass.grad_in,
        .grad_residual = pass.grad_residual,
        .grad_weight = pass.grad_weight->data,
        .grad_bias = pass.grad_bias->data,
    };
    return ctx->primitives->norm_gradient(ctx, &job);
}

voxen_status voxen_batch_norm_gradient(voxen_context *ctx, const voxen_batch_norm_backward *pass)
{
    return VOXEN_CALL(ctx, backward(ctx, pass));
}
