/* AdamW (Loshchilov and Hutter, 2019) with a schedule, clipping and a dynamic loss scale. */
#include "core/check.h"
#include "core/matrix.h"
#include "net/graph.h"
#include "voxen/train.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* The loss scale doubles after this many steps without an overflow, up to the maximum. */
enum { GROWTH_INTERVAL = 2000 };
static const double max_loss_scale = 0x1p24;

static const voxen_optimizer_options defaults = {
    .learning_rate = 1e-3, .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8};

/* Parameters that lie side by side in memory, as all that the network owns do. */
typedef struct span {
    char *value;
    const char *gradient;
    int64_t offset; /* Within the moments. */
    int64_t count;
    voxen_parameter_kind kind;
} span;

struct voxen_optimizer {
    voxen_net *net;
    voxen_optimizer_options options;
    voxen_optimizer_state state;
    voxen_dtype dtype;
    voxen_buffer moments;
    int32_t span_count;
    span spans[]; /* Room for one per parameter. */
};

static voxen_status settle(voxen_context *ctx, const char *name, double *value, double fallback,
                           double limit)
{
    if (!(*value >= 0 && *value < limit))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s is %g, but must be at least 0 and below %g",
                          name, *value, limit);
    if (*value == 0)
        *value = fallback;
    return VOXEN_OK;
}

static voxen_status read_options(voxen_context *ctx, voxen_optimizer_options *options,
                                 const voxen_optimizer_options *given)
{
    VOXEN_TRY(voxen_read_options(ctx, "options", options, sizeof *options, given));
    VOXEN_TRY(
        settle(ctx, "learning_rate", &options->learning_rate, defaults.learning_rate, FLT_MAX));
    VOXEN_TRY(settle(ctx, "beta1", &options->beta1, defaults.beta1, 1));
    VOXEN_TRY(settle(ctx, "beta2", &options->beta2, defaults.beta2, 1));
    VOXEN_TRY(settle(ctx, "epsilon", &options->epsilon, defaults.epsilon, FLT_MAX));
    VOXEN_TRY(settle(ctx, "weight_decay", &options->weight_decay, 0, FLT_MAX));
    VOXEN_TRY(settle(ctx, "clip_norm", &options->clip_norm, 0, INFINITY));
    VOXEN_TRY(settle(ctx, "loss_scale", &options->loss_scale, 0, FLT_MAX));
    if (options->warmup_steps < 0 || options->total_steps < 0 ||
        (options->total_steps > 0 && options->total_steps < options->warmup_steps))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "warmup_steps is %" PRId64 " and total_steps %" PRId64
                          ": neither may be negative, and the total includes the warm-up",
                          options->warmup_steps, options->total_steps);
    return VOXEN_OK;
}

static voxen_status zero_moments(voxen_context *ctx, voxen_optimizer *optimizer)
{
    const int64_t count = voxen_trainable_elements(optimizer->net);
    const size_t bytes = 2 * (size_t)count * voxen_dtype_size(optimizer->dtype);
    VOXEN_TRY(voxen_buffer_allocate(ctx, &optimizer->moments, bytes, "the optimiser's moments"));
    optimizer->state.moments =
        voxen_device_matrix(ctx, optimizer->moments.data, 2, count, optimizer->dtype);
    return voxen_zero(ctx, &optimizer->state.moments);
}

static voxen_status create(voxen_context *ctx, voxen_optimizer **optimizer, voxen_net *net,
                           const voxen_optimizer_options *given)
{
    VOXEN_CHECK_NOT_NULL(ctx, optimizer);
    *optimizer = NULL;
    VOXEN_TRY(voxen_net_enter(ctx, net));
    VOXEN_TRY(voxen_check_parameters(ctx, net));
    voxen_optimizer_options options;
    VOXEN_TRY(read_options(ctx, &options, given));

    const size_t bytes = sizeof(voxen_optimizer) + (size_t)net->parameter_count * sizeof(span);
    voxen_optimizer *fresh = voxen_host_allocate(ctx, 1, bytes, "an optimiser");
    if (!fresh)
        return VOXEN_ERR_MEMORY;
    fresh->net = net;
    fresh->options = options;
    fresh->dtype = net->dtype;
    fresh->state.loss_scale = options.loss_scale > 0 ? options.loss_scale : 1;
    const voxen_status status = zero_moments(ctx, fresh);
    if (status == VOXEN_OK)
        *optimizer = fresh;
    else
        voxen_optimizer_destroy(fresh);
    return status;
}

voxen_status voxen_optimizer_create(voxen_context *ctx, voxen_optimizer **optimizer, voxen_net *net,
                                    const voxen_optimizer_options *options)
{
    return VOXEN_CALL(ctx, create(ctx, optimizer, net, options));
}

void voxen_optimizer_destroy(voxen_optimizer *optimizer)
{
    if (!optimizer)
        return;
    voxen_net_free_buffer(optimizer->net, &optimizer->moments);
    free(optimizer);
}

static void add_to_spans(voxen_optimizer *optimizer, const voxen_stored_parameter *parameter)
{
    const span next = {parameter->view.value.data, parameter->view.gradient.data, parameter->offset,
                       voxen_parameter_elements(parameter), parameter->spec.kind};
    if (optimizer->span_count > 0) {
        span *last = &optimizer->spans[optimizer->span_count - 1];
        const size_t bytes = (size_t)last->count * voxen_dtype_size(optimizer->dtype);
        if (last->kind == next.kind && last->value + bytes == next.value &&
            last->gradient + bytes == next.gradient) {
            last->count += next.count;
            return;
        }
    }
    optimizer->spans[optimizer->span_count++] = next;
}

/* Done for every step, since parameters can be bound anew at any time. */
static voxen_status find_spans(voxen_context *ctx, voxen_optimizer *optimizer)
{
    const voxen_net *net = optimizer->net;
    optimizer->span_count = 0;
    for (voxen_parameter_kind kind = 0; kind < VOXEN_PARAMETER_STATISTIC; kind++) {
        for (int32_t i = 0; i < net->parameter_count; i++) {
            const voxen_stored_parameter *parameter = net->parameters[i];
            if (parameter->spec.kind != kind)
                continue;
            if (parameter->view.value.dtype != net->dtype)
                return voxen_fail(
                    ctx, VOXEN_ERR_ARGUMENT,
                    "parameter \"%s\" is %s, which is too coarse for updates; bind f32",
                    parameter->name, voxen_dtype_name(parameter->view.value.dtype));
            if (!parameter->view.gradient.data)
                return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                                  "parameter \"%s\" has no gradient: run a backward pass first",
                                  parameter->name);
            add_to_spans(optimizer, parameter);
        }
    }
    return VOXEN_OK;
}

static voxen_status measure_gradient(voxen_context *ctx, const voxen_optimizer *optimizer,
                                     double *norm)
{
    voxen_matrix total;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &total, 1, 1, VOXEN_F64, "the gradient's norm"));
    VOXEN_TRY(voxen_zero(ctx, &total));
    for (int32_t i = 0; i < optimizer->span_count; i++) {
        const span *part = &optimizer->spans[i];
        VOXEN_TRY(ctx->primitives->add_squares(ctx, total.data, part->gradient, part->count,
                                               optimizer->dtype));
    }
    double squares = 0;
    VOXEN_TRY(voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, &squares, total.data, sizeof squares));
    *norm = sqrt(squares) / optimizer->state.loss_scale;
    return VOXEN_OK;
}

/* `step` counts from 0. */
static double scheduled_rate(const voxen_optimizer_options *options, int64_t step)
{
    const int64_t warmup = options->warmup_steps;
    if (step < warmup)
        return options->learning_rate * (double)(step + 1) / (double)warmup;
    if (options->total_steps == 0)
        return options->learning_rate;
    if (step >= options->total_steps)
        return 0;
    const double progress = (double)(step - warmup) / (double)(options->total_steps - warmup);
    return options->learning_rate * (1 + cos(M_PI * progress)) / 2;
}

static voxen_status update(voxen_context *ctx, const voxen_optimizer *optimizer)
{
    const voxen_optimizer_options *options = &optimizer->options;
    const voxen_optimizer_state *state = &optimizer->state;
    const double updates = (double)(state->steps - state->skipped_steps + 1);
    const bool clips = options->clip_norm > 0 && state->gradient_norm > options->clip_norm;
    voxen_adamw job = {
        .dtype = optimizer->dtype,
        .gradient_scale =
            (clips ? options->clip_norm / state->gradient_norm : 1) / state->loss_scale,
        .beta1 = options->beta1,
        .beta2 = options->beta2,
        .epsilon = options->epsilon,
        .step_size = state->learning_rate / (1 - pow(options->beta1, updates)),
        .inv_root_bias2 = 1 / sqrt(1 - pow(options->beta2, updates)),
    };
    const size_t size = voxen_dtype_size(optimizer->dtype);
    for (int32_t i = 0; i < optimizer->span_count; i++) {
        const span *part = &optimizer->spans[i];
        const bool decays = part->kind == VOXEN_PARAMETER_WEIGHT;
        job.count = part->count;
        job.value = part->value;
        job.gradient = part->gradient;
        job.m = (char *)optimizer->moments.data + (size_t)part->offset * size;
        job.v = (char *)job.m + optimizer->moments.bytes / 2;
        job.decay = decays ? 1 - state->learning_rate * options->weight_decay : 1;
        VOXEN_TRY(ctx->primitives->adamw(ctx, &job));
    }
    return VOXEN_OK;
}

static voxen_status skip_step(voxen_context *ctx, voxen_optimizer *optimizer)
{
    voxen_optimizer_state *state = &optimizer->state;
    if (optimizer->options.loss_scale == 0 || state->loss_scale <= 1)
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "the gradient of step %" PRId64 " is not finite, so the parameters were "
                          "left as they are: check the features, the labels and the learning rate",
                          state->steps + 1);
    state->steps++;
    state->skipped_steps++;
    state->stable_steps = 0;
    state->loss_scale = fmax(state->loss_scale / 2, 1);
    return VOXEN_OK;
}

/* The caller may have written the state, from a file for example. */
static voxen_status check_state(voxen_context *ctx, const voxen_optimizer *optimizer)
{
    const voxen_optimizer_state *state = &optimizer->state;
    if (optimizer->dtype != optimizer->net->dtype)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the optimiser was made for %s parameters, but they are now %s",
                          voxen_dtype_name(optimizer->dtype),
                          voxen_dtype_name(optimizer->net->dtype));
    if (state->skipped_steps < 0 || state->steps < state->skipped_steps ||
        state->steps == INT64_MAX || state->stable_steps < 0 || state->stable_steps == INT64_MAX ||
        !(state->loss_scale > 0 && isfinite(state->loss_scale)))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the optimiser's state is impossible: %" PRId64 " steps, %" PRId64
                          " skipped, %" PRId64 " stable, and a loss scale of %g",
                          state->steps, state->skipped_steps, state->stable_steps,
                          state->loss_scale);
    return VOXEN_OK;
}

static voxen_status take_step(voxen_context *ctx, voxen_optimizer *optimizer)
{
    VOXEN_CHECK_NOT_NULL(ctx, optimizer);
    voxen_net *net = optimizer->net;
    voxen_optimizer_state *state = &optimizer->state;
    VOXEN_TRY(voxen_net_enter(ctx, net));
    VOXEN_TRY(check_state(ctx, optimizer));
    VOXEN_TRY(voxen_check_parameters(ctx, net));
    VOXEN_TRY(find_spans(ctx, optimizer));
    VOXEN_TRY(measure_gradient(ctx, optimizer, &state->gradient_norm));
    state->learning_rate = scheduled_rate(&optimizer->options, state->steps);
    if (!isfinite(state->gradient_norm))
        return skip_step(ctx, optimizer);

    voxen_net_thaw(net);
    net->updates++;
    VOXEN_TRY(update(ctx, optimizer));
    state->steps++;
    state->stable_steps++;
    if (optimizer->options.loss_scale > 0 && state->stable_steps >= GROWTH_INTERVAL &&
        state->loss_scale < max_loss_scale) {
        state->loss_scale *= 2;
        state->stable_steps = 0;
    }
    return VOXEN_OK;
}

voxen_status voxen_optimizer_step(voxen_context *ctx, voxen_optimizer *optimizer)
{
    return VOXEN_CALL(ctx, take_step(ctx, optimizer));
}

double voxen_optimizer_loss_scale(const voxen_optimizer *optimizer)
{
    return optimizer ? optimizer->state.loss_scale : 1;
}

voxen_optimizer_state *voxen_optimizer_get_state(voxen_optimizer *optimizer)
{
    return optimizer ? &optimizer->state : NULL;
}
