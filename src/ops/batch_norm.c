/* Batch norm. It is a scale and a shift for each channel, so it can be part of an epilogue. */
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "ops/parts/joint_norm.h"
#include "ops/parts/product.h"
#include "ops/parts/reduce.h"
#include "voxen/norm.h"

#include <float.h>

enum { WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR, PARAMETER_COUNT };
enum { MEAN, INV_STD, SCALE, SHIFT };

static void *saved_row(const voxen_matrix *saved, int row)
{
    return (char *)saved->data + (size_t)(row * saved->stride) * voxen_dtype_size(saved->dtype);
}

typedef struct batch_norm_config {
    double epsilon, momentum;
    bool frozen, synchronized;
} batch_norm_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_NUMBER(batch_norm_config, epsilon, 0, FLT_MAX, 1e-5),
    VOXEN_NUMBER(batch_norm_config, momentum, 0, 1, 0.1),
    VOXEN_FLAG(batch_norm_config, frozen),
    VOXEN_FLAG(batch_norm_config, synchronized),
    {0},
};

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    (void)ctx;
    const int64_t channels = layer->result.channels;
    const voxen_parameter_spec specs[PARAMETER_COUNT] = {
        [WEIGHT] = {"bn.weight", VOXEN_PARAMETER_UNDECAYED, 1, {channels}, 1, 0},
        [BIAS] = {"bn.bias", VOXEN_PARAMETER_UNDECAYED, 1, {channels}, 0, 0},
        [RUNNING_MEAN] = {"bn.running_mean", VOXEN_PARAMETER_STATISTIC, 1, {channels}, 0, 0},
        [RUNNING_VAR] = {"bn.running_var", VOXEN_PARAMETER_STATISTIC, 1, {channels}, 1, 0},
    };
    for (int i = 0; i < PARAMETER_COUNT; i++)
        voxen_declare(layer, specs[i]);
    layer->saved_rows = VOXEN_BATCH_NORM_SAVED_ROWS;
    layer->backward_reads_inputs = true;
    return VOXEN_OK;
}

static voxen_status describe(voxen_context *ctx, voxen_norm *norm, const voxen_call *call)
{
    const batch_norm_config *config = call->layer->config;
    const voxen_matrix *saved = &call->saved, *own = call->parameters;
    if (own[WEIGHT].dtype != own[BIAS].dtype || own[RUNNING_MEAN].dtype != own[RUNNING_VAR].dtype)
        return voxen_fail(
            ctx, VOXEN_ERR_ARGUMENT,
            "a norm's weight and bias must have one type, as must its running values");
    *norm = (voxen_norm){.wide = saved->dtype,
                         .parameter_dtype = own[WEIGHT].dtype,
                         .running_dtype = own[RUNNING_MEAN].dtype,
                         .channels = (int32_t)saved->cols,
                         .epsilon = config->epsilon,
                         .momentum = config->momentum,
                         .weight = own[WEIGHT].data,
                         .bias = own[BIAS].data,
                         .running_mean = own[RUNNING_MEAN].data,
                         .running_var = own[RUNNING_VAR].data,
                         .mean = saved_row(saved, MEAN),
                         .inv_std = saved_row(saved, INV_STD),
                         .scale = saved_row(saved, SCALE),
                         .shift = saved_row(saved, SHIFT)};
    return VOXEN_OK;
}

static bool uses_batch(const voxen_call *call)
{
    return call->training && !((const batch_norm_config *)call->layer->config)->frozen;
}

static bool is_joint(const voxen_call *call)
{
    return uses_batch(call) && call->joint_sum.add_up &&
           ((const batch_norm_config *)call->layer->config)->synchronized;
}

/* Fills what the call saves, and the epilogue's scale and shift. */
static voxen_status measure(voxen_context *ctx, voxen_epilogue *epilogue, const voxen_call *call)
{
    voxen_norm norm;
    VOXEN_TRY(describe(ctx, &norm, call));
    epilogue->scale = norm.scale;
    epilogue->shift = norm.shift;
    if (is_joint(call))
        return voxen_measure_jointly(ctx, &call->joint_sum, &norm, &call->inputs[0]);
    const bool has_batch = uses_batch(call) && call->inputs[0].rows > 0;
    return ctx->primitives->norm_statistics(ctx, &norm, has_batch ? &call->inputs[0] : NULL);
}

static bool takes_one_primitive(const voxen_context *ctx, const voxen_call *call)
{
    return ctx->primitives->normalize_batch && uses_batch(call) && !is_joint(call) && call->out &&
           !voxen_is_empty(call->out) && call->out->dtype == call->inputs[0].dtype &&
           !call->epilogue.scale && !voxen_is_other_than_relu(call->epilogue.activation);
}

static voxen_status forward(voxen_context *ctx, const voxen_call *call)
{
    voxen_epilogue epilogue = call->epilogue;
    if (takes_one_primitive(ctx, call)) {
        voxen_norm norm;
        VOXEN_TRY(describe(ctx, &norm, call));
        return ctx->primitives->normalize_batch(ctx, &norm, call->out, &call->inputs[0],
                                                epilogue.residual, epilogue.activation != NULL);
    }
    if (!epilogue.scale)
        VOXEN_TRY(measure(ctx, &epilogue, call));
    return call->out ? voxen_affine(ctx, call->out, &call->inputs[0], &epilogue) : VOXEN_OK;
}

static voxen_status backward(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad)
{
    voxen_matrix grad_in, grad_own[BIAS + 1];
    for (int i = WEIGHT; i <= BIAS; i++) {
        VOXEN_TRY(
            voxen_wanted_or_scratch(ctx, &grad_own[i], grad->parameters[i], &call->parameters[i]));
        if (voxen_is_empty(grad->out) && !grad->accumulate)
            VOXEN_TRY(voxen_zero(ctx, &grad_own[i]));
    }
    if (voxen_is_empty(grad->out) && !is_joint(call))
        return VOXEN_OK;
    voxen_norm norm;
    VOXEN_TRY(describe(ctx, &norm, call));
    VOXEN_TRY(voxen_wanted_or_scratch(ctx, &grad_in, grad->inputs[0], grad->out));
    const bool has_relu = call->epilogue.activation != NULL;
    const voxen_norm_gradient job = {
        .norm = &norm,
        .batch_statistics = uses_batch(call),
        .accumulate = grad->accumulate,
        .in = &call->inputs[0],
        .out = has_relu ? call->out : NULL,
        .can_recompute_out = has_relu && !call->epilogue.residual,
        .grad_out = grad->out,
        .grad_in = &grad_in,
        .grad_residual = grad->residual,
        .grad_weight = grad_own[WEIGHT].data,
        .grad_bias = grad_own[BIAS].data,
    };
    return is_joint(call) ? voxen_differentiate_jointly(ctx, &call->joint_sum, &job)
                          : ctx->primitives->norm_gradient(ctx, &job);
}

const voxen_operator voxen_op_batch_norm = {
    .info = {"batch_norm",
             "Batch norm. `frozen` uses the running values always, and `synchronized` the "
             "network's collective",
             "`NAME.bn.weight`, `.bias`, `.running_mean`, `.running_var`", 1, 1, VOXEN_FLOW_ROWS,
             attributes},
    .config_size = sizeof(batch_norm_config),
    .stage = VOXEN_STAGE_NORM,
    .norm = describe,
    .configure = configure,
    .forward = forward,
    .backward = backward,
};

/* The same as calls of their own. */

static const voxen_activation relu = {.function = VOXEN_RELU};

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

/* A call, and what it points to. */
typedef struct own_call {
    batch_norm_config config;
    voxen_layer layer;
    voxen_call call;
} own_call;

/* `saved` may be null. */
static voxen_status make_call(voxen_context *ctx, own_call *own,
                              const voxen_batch_norm_layer *layer, const voxen_matrix *saved)
{
    own->config = (batch_norm_config){.epsilon = layer->epsilon, .momentum = layer->momentum};
    own->layer = (voxen_layer){.config = &own->config};
    own->call = (voxen_call){
        &own->layer,
        .parameters = {layer->weight, layer->bias, layer->running_mean, layer->running_var},
        .epilogue = {.residual = layer->residual.cols != 0 ? &layer->residual : NULL,
                     .activation = layer->relu ? &relu : NULL},
        .training = layer->batch_statistics};
    if (!saved)
        return voxen_scratch_matrix(ctx, &own->call.saved, VOXEN_BATCH_NORM_SAVED_ROWS,
                                    layer->weight.cols, layer->weight.dtype, "a batch norm");
    own->call.saved = *saved;
    return VOXEN_OK;
}

static voxen_status checked_forward(voxen_context *ctx, const voxen_matrix *out,
                                    const voxen_matrix *saved, const voxen_matrix *in,
                                    const voxen_batch_norm_layer *given)
{
    voxen_batch_norm_layer layer;
    own_call own;
    VOXEN_TRY(voxen_check_float_matrix(ctx, "in", in, VOXEN_ANY, VOXEN_ANY));
    if (out)
        VOXEN_TRY(check_twin(ctx, "out", out, "in", in, true));
    VOXEN_TRY(read_layer(ctx, &layer, given, out ? out : in));
    if (saved)
        VOXEN_TRY(check_values(ctx, "saved", saved, VOXEN_BATCH_NORM_SAVED_ROWS, in));
    if (voxen_is_empty(in))
        return saved ? voxen_zero(ctx, saved) : VOXEN_OK;
    VOXEN_TRY(make_call(ctx, &own, &layer, saved));
    own.call.inputs = in;
    own.call.out = out;
    return forward(ctx, &own.call);
}

voxen_status voxen_batch_norm(voxen_context *ctx, const voxen_matrix *out,
                              const voxen_matrix *saved, const voxen_matrix *in,
                              const voxen_batch_norm_layer *layer)
{
    return VOXEN_CALL(ctx, checked_forward(ctx, out, saved, in, layer));
}

static voxen_status convolve(voxen_context *ctx, voxen_kernel_map *kernel_map,
                             const voxen_matrix *out, const voxen_matrix *in,
                             const voxen_weights *weights, const voxen_batch_norm_layer *given)
{
    voxen_batch_norm_layer layer;
    own_call own;
    VOXEN_TRY(voxen_check_convolution(ctx, kernel_map, out, in, weights));
    VOXEN_TRY(read_layer(ctx, &layer, given, out));
    if (layer.batch_statistics)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "batch statistics need the whole result; call voxen_conv_forward() and "
                          "then voxen_batch_norm()");
    VOXEN_TRY(make_call(ctx, &own, &layer, NULL));
    VOXEN_TRY(measure(ctx, &own.call.epilogue, &own.call));
    return voxen_convolve(ctx, kernel_map, out, in, (voxen_factor){.weights = weights},
                          &own.call.epilogue);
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

static voxen_status checked_backward(voxen_context *ctx, const voxen_batch_norm_backward *given)
{
    voxen_batch_norm_backward pass;
    VOXEN_TRY(voxen_read_options(ctx, "pass", &pass, sizeof pass, given));
    VOXEN_TRY(check_backward(ctx, &pass));
    /* The output may have had a residual, so it cannot be recomputed. */
    const voxen_batch_norm_layer layer = {.weight = *pass.grad_weight,
                                          .bias = *pass.grad_bias,
                                          .batch_statistics = pass.batch_statistics,
                                          .residual = *pass.in,
                                          .relu = pass.out != NULL};
    own_call own;
    VOXEN_TRY(make_call(ctx, &own, &layer, pass.saved));
    own.call.inputs = pass.in;
    own.call.out = pass.out;
    const voxen_gradients grad = {pass.grad_out,
                                  {pass.grad_in},
                                  {pass.grad_weight, pass.grad_bias},
                                  .residual = pass.grad_residual};
    return backward(ctx, &own.call, &grad);
}

voxen_status voxen_batch_norm_gradient(voxen_context *ctx, const voxen_batch_norm_backward *pass)
{
    return VOXEN_CALL(ctx, checked_backward(ctx, pass));
}
