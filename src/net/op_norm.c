/* The operator "batch_norm", and the statistics that its epilogue reads. */
#include "core/matrix.h"
#include "net/joint_norm.h"

#include <float.h>

enum { WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR, PARAMETER_COUNT };

/* A norm's arrays within a run's statistics. FOLDED_SHIFT includes the bias of the layer before. */
enum { MEAN, INV_STD, SCALE, SHIFT, FOLDED_SHIFT, STATISTIC_COUNT };

/* Each array is padded to this many elements, so that kernels can read it in vectors. */
enum { STATISTIC_ALIGNMENT = 16 };

typedef struct norm_config {
    double epsilon;
    double momentum;
    bool frozen, synchronized;
} norm_config;

static const norm_config default_config = {.epsilon = 1e-5, .momentum = 0.1};

static int64_t statistic_length(const voxen_layer *layer)
{
    return voxen_round_up(layer->channels, STATISTIC_ALIGNMENT);
}

static size_t config_size(const voxen_node *node)
{
    (void)node;
    return sizeof(norm_config);
}

static voxen_status configure(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    norm_config *config = layer->config;
    *config = default_config;
    VOXEN_TRY(voxen_read_number(ctx, &config->epsilon, &layer->node, "epsilon", 0, FLT_MAX));
    VOXEN_TRY(voxen_read_number(ctx, &config->momentum, &layer->node, "momentum", 0, 1));
    VOXEN_TRY(voxen_read_flag(ctx, &config->frozen, &layer->node, "frozen"));
    VOXEN_TRY(voxen_read_flag(ctx, &config->synchronized, &layer->node, "synchronized"));

    const int64_t channels = layer->channels;
    const voxen_parameter_spec specs[PARAMETER_COUNT] = {
        [WEIGHT] = {"bn.weight", VOXEN_PARAMETER_UNDECAYED, 1, {channels}, 1, 0},
        [BIAS] = {"bn.bias", VOXEN_PARAMETER_UNDECAYED, 1, {channels}, 0, 0},
        [RUNNING_MEAN] = {"bn.running_mean", VOXEN_PARAMETER_STATISTIC, 1, {channels}, 0, 0},
        [RUNNING_VAR] = {"bn.running_var", VOXEN_PARAMETER_STATISTIC, 1, {channels}, 1, 0},
    };
    for (int i = 0; i < PARAMETER_COUNT; i++)
        VOXEN_TRY(voxen_declare_parameter(ctx, net, layer, &specs[i]));
    layer->first_statistic = net->statistic_count;
    net->statistic_count += STATISTIC_COUNT * statistic_length(layer);
    return VOXEN_OK;
}

voxen_status voxen_allocate_statistics(voxen_context *ctx, const voxen_net *net,
                                       voxen_buffer *statistics)
{
    const size_t bytes = (size_t)net->statistic_count * voxen_dtype_size(net->dtype);
    return voxen_buffer_allocate(ctx, statistics, bytes, "the statistics of norms");
}

static void *statistic(const voxen_net *net, const voxen_layer *layer, void *statistics, int which)
{
    const int64_t index = layer->first_statistic + which * statistic_length(layer);
    return (char *)statistics + (size_t)index * voxen_dtype_size(net->dtype);
}

static voxen_norm describe(const voxen_net *net, const voxen_layer *layer, void *statistics)
{
    const norm_config *config = layer->config;
    return (voxen_norm){
        .wide = net->dtype,
        .channels = layer->channels,
        .epsilon = config->epsilon,
        .momentum = config->momentum,
        .weight = voxen_layer_parameter(net, layer, WEIGHT)->view.value.data,
        .bias = voxen_layer_parameter(net, layer, BIAS)->view.value.data,
        .running_mean = voxen_layer_parameter(net, layer, RUNNING_MEAN)->view.value.data,
        .running_var = voxen_layer_parameter(net, layer, RUNNING_VAR)->view.value.data,
        .mean = statistic(net, layer, statistics, MEAN),
        .inv_std = statistic(net, layer, statistics, INV_STD),
        .scale = statistic(net, layer, statistics, SCALE),
        .shift = statistic(net, layer, statistics, SHIFT),
    };
}

static bool uses_batch(const voxen_run *run, const voxen_layer *layer)
{
    return run->batch_statistics && !((const norm_config *)layer->config)->frozen;
}

static bool is_joint(const voxen_run *run, const voxen_layer *layer)
{
    return uses_batch(run, layer) && run->net->collective &&
           ((const norm_config *)layer->config)->synchronized;
}

voxen_status voxen_measure_norm(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    const voxen_norm norm = describe(run->net, layer, run->statistics.data);
    const voxen_matrix *batch = uses_batch(run, layer) ? voxen_input_of(run, layer, 0) : NULL;
    if (is_joint(run, layer))
        return voxen_measure_jointly(ctx, run, layer, &norm, batch);
    return ctx->primitives->norm_statistics(ctx, &norm, batch && batch->rows ? batch : NULL);
}

static voxen_status fold_batch(voxen_context *ctx, const voxen_norm *norms, int32_t count)
{
    if (count > 1 && ctx->primitives->fold_norms)
        return ctx->primitives->fold_norms(ctx, norms, count);
    for (int32_t i = 0; i < count; i++)
        VOXEN_TRY(ctx->primitives->norm_statistics(ctx, &norms[i], NULL));
    return VOXEN_OK;
}

static voxen_status fold_bias(voxen_context *ctx, const voxen_net *net, const voxen_step *step,
                              void *statistics)
{
    const voxen_norm norm = describe(net, step->norm, statistics);
    const voxen_matrix *bias = &step->head->bias->view.value;
    voxen_matrix folded = *bias;
    folded.data = statistic(net, step->norm, statistics, FOLDED_SHIFT);
    return voxen_affine(ctx, &folded, bias,
                        &(voxen_epilogue){.scale = norm.scale, .shift = norm.shift});
}

voxen_status voxen_fold_norms(voxen_context *ctx, const voxen_net *net, const voxen_plan *plan,
                              void *statistics)
{
    for (int32_t i = 0; i < plan->step_count;) {
        voxen_norm norms[VOXEN_MAX_BATCHED];
        int32_t count = 0;
        for (; i < plan->step_count && count < VOXEN_MAX_BATCHED; i++)
            if (plan->steps[i].norm)
                norms[count++] = describe(net, plan->steps[i].norm, statistics);
        VOXEN_TRY(fold_batch(ctx, norms, count));
    }
    for (int32_t i = 0; i < plan->step_count; i++)
        if (plan->steps[i].norm && plan->steps[i].head->bias)
            VOXEN_TRY(fold_bias(ctx, net, &plan->steps[i], statistics));
    return VOXEN_OK;
}

voxen_epilogue voxen_norm_epilogue(const voxen_net *net, const voxen_step *step, void *statistics)
{
    return (voxen_epilogue){
        .scale = statistic(net, step->norm, statistics, SCALE),
        .shift = statistic(net, step->norm, statistics, step->head->bias ? FOLDED_SHIFT : SHIFT),
    };
}

/* `grad_residual` may be "none". */
static voxen_status compute_gradients(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                                      const voxen_held *grad_in, const voxen_held *grad_residual)
{
    const voxen_net *net = run->net;
    const voxen_layer *layer = step->head;
    const voxen_slot *result = &run->slots[step->result];
    if (result->rows == 0 && !is_joint(run, layer))
        return voxen_skip_parameters(ctx, run, layer);
    const voxen_norm norm = describe(net, layer, run->statistics.data);
    const voxen_norm_gradient job = {
        .norm = &norm,
        .batch_statistics = uses_batch(run, layer),
        .accumulate = run->accumulate,
        .in = &voxen_input_slot(run, layer, 0)->value.matrix,
        .out = step->relu ? &result->value.matrix : NULL,
        .can_recompute_out =
            step->relu && step->residual == VOXEN_NO_VALUE && !is_joint(run, layer),
        .grad_out = &result->gradient.matrix,
        .grad_in = &grad_in->matrix,
        .grad_residual = grad_residual->present ? &grad_residual->matrix : NULL,
        .grad_weight = voxen_layer_parameter(net, layer, WEIGHT)->view.gradient.data,
        .grad_bias = voxen_layer_parameter(net, layer, BIAS)->view.gradient.data,
    };
    return is_joint(run, layer) ? voxen_differentiate_jointly(ctx, run, layer, &job)
                                : ctx->primitives->norm_gradient(ctx, &job);
}

static voxen_status differentiate_into(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                                       voxen_held *grad_in, voxen_held *grad_residual)
{
    voxen_slot *input = voxen_input_slot(run, step->head, 0);
    voxen_slot *residual = step->residual == VOXEN_NO_VALUE ? NULL : &run->slots[step->residual];
    const bool feeds_residual = residual && residual->wants_gradient;
    VOXEN_TRY(voxen_take_like(ctx, run, grad_in, input));
    if (feeds_residual && step->relu)
        VOXEN_TRY(voxen_take_like(ctx, run, grad_residual, residual));
    VOXEN_TRY(compute_gradients(ctx, run, step, grad_in, grad_residual));

    VOXEN_TRY(voxen_pass_gradient(ctx, run, input, voxen_move(grad_in)));
    if (!feeds_residual)
        return VOXEN_OK;
    const voxen_held term =
        step->relu ? voxen_move(grad_residual) : voxen_hold(&run->slots[step->result].gradient);
    return voxen_pass_gradient(ctx, run, residual, term);
}

static voxen_status differentiate(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    voxen_held grad_in = {0};
    voxen_held grad_residual = {0};
    const voxen_status status = differentiate_into(ctx, run, step, &grad_in, &grad_residual);
    voxen_pool_drop(&run->pool, &grad_in);
    voxen_pool_drop(&run->pool, &grad_residual);
    return status;
}

const voxen_operator voxen_op_batch_norm = {
    .name = "batch_norm",
    .min_inputs = 1,
    .max_inputs = 1,
    .attributes = (const char *const[]){"epsilon", "momentum", "frozen", "synchronized", NULL},
    .stage = VOXEN_STAGE_NORM,
    .backward_reads_inputs = true,
    .config_size = config_size,
    .configure = configure,
    .forward = voxen_apply_epilogue,
    .backward = differentiate,
};
