/* The operators that treat each channel by itself within a window: "pool" and "channelwise". */
#include "net/reach.h"
#include "net/run.h"
#include "voxen/pool.h"

#include <math.h>

static voxen_status configure_pool(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    VOXEN_TRY(voxen_read_reach(ctx, net, layer));
    VOXEN_TRY(voxen_read_integers(ctx, &layer->mode, 1, &layer->node, "reduction", 0,
                                  VOXEN_REDUCE_MAX_TIES));
    return voxen_read_flag(ctx, &layer->by_cell, &layer->node, "by_cell");
}

static voxen_pool_extent extent_of(const voxen_layer *layer)
{
    return layer->by_cell ? VOXEN_POOL_CELL : VOXEN_POOL_WINDOW;
}

static voxen_status pool(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                         const voxen_matrix *out, const voxen_epilogue *epilogue)
{
    (void)epilogue;
    const voxen_layer *layer = step->head;
    return voxen_pool(ctx, run->slots[layer->value].kernel_map, out, voxen_input_of(run, layer, 0),
                      (voxen_reduction)layer->mode, extent_of(layer));
}

static voxen_status unpool(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                           const voxen_matrix *grad_inputs, const voxen_matrix *grad_out)
{
    return voxen_pool_gradient(ctx, run->slots[layer->value].kernel_map, grad_inputs, grad_out,
                               voxen_input_of(run, layer, 0), (voxen_reduction)layer->mode,
                               extent_of(layer));
}

const voxen_operator voxen_op_pool = {
    .name = "pool",
    .min_inputs = 1,
    .max_inputs = 1,
    .attributes = (const char *const[]){VOXEN_REACH_ATTRIBUTES, "reduction", "by_cell", NULL},
    .backward_reads_inputs = true,
    .config_size = voxen_reach_size,
    .configure = configure_pool,
    .locate = voxen_locate_reach,
    .forward = pool,
    .backward = voxen_backward_by_terms,
    .terms = unpool,
};

enum { KERNEL, BIAS };

static voxen_status configure_channelwise(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    bool has_bias = false;
    VOXEN_TRY(voxen_read_reach(ctx, net, layer));
    VOXEN_TRY(voxen_read_flag(ctx, &has_bias, &layer->node, "bias"));
    const int64_t volume = layer->reach->window.offset_count, channels = layer->channels;
    const double spread = 1 / sqrt((double)(volume * channels));
    const voxen_parameter_spec specs[] = {
        [KERNEL] = {"kernel", VOXEN_PARAMETER_WEIGHT, 2, {volume, channels}, 0, spread},
        [BIAS] = {"bias", VOXEN_PARAMETER_UNDECAYED, 2, {1, channels}, 0, spread},
    };
    VOXEN_TRY(voxen_declare_parameter(ctx, net, layer, &specs[KERNEL]));
    return has_bias ? voxen_declare_parameter(ctx, net, layer, &specs[BIAS]) : VOXEN_OK;
}

static voxen_status convolve(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                             const voxen_matrix *out, const voxen_epilogue *epilogue)
{
    (void)epilogue;
    const voxen_layer *layer = step->head;
    return voxen_channelwise_forward(
        ctx, run->slots[layer->value].kernel_map, out, voxen_input_of(run, layer, 0),
        voxen_parameter_of(run, layer, KERNEL),
        layer->parameter_count > BIAS ? voxen_parameter_of(run, layer, BIAS) : NULL);
}

static voxen_status differentiate(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                                  const voxen_matrix *grad_inputs, const voxen_matrix *grad_out)
{
    voxen_kernel_map *kernel_map = run->slots[layer->value].kernel_map;
    voxen_matrix terms[2];
    VOXEN_TRY(voxen_channelwise_input_gradient(ctx, kernel_map, grad_inputs, grad_out,
                                               voxen_parameter_of(run, layer, KERNEL)));
    VOXEN_TRY(voxen_open_parameter_terms(ctx, run, layer, terms, layer->parameter_count));
    VOXEN_TRY(voxen_channelwise_kernel_gradient(ctx, kernel_map, &terms[KERNEL],
                                                layer->parameter_count > BIAS ? &terms[BIAS] : NULL,
                                                voxen_input_of(run, layer, 0), grad_out));
    return voxen_add_parameter_terms(ctx, run, layer, terms, layer->parameter_count);
}

const voxen_operator voxen_op_channelwise = {
    .name = "channelwise",
    .min_inputs = 1,
    .max_inputs = 1,
    .attributes = (const char *const[]){VOXEN_REACH_ATTRIBUTES, "bias", NULL},
    .backward_reads_inputs = true,
    .config_size = voxen_reach_size,
    .configure = configure_channelwise,
    .locate = voxen_locate_reach,
    .forward = convolve,
    .backward = voxen_backward_by_terms,
    .terms = differentiate,
};
