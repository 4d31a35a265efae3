/* The operators without parameters: "input", "relu", "add" and "concat". */
#include "core/matrix.h"
#include "net/run.h"
#include "voxen/broadcast.h"

static voxen_status configure_input(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    (void)net;
    VOXEN_TRY(voxen_read_flag(ctx, &layer->takes_field, &layer->node, "field"));
    return voxen_read_channels(ctx, &layer->channels, &layer->node, "channels");
}

/* No step runs it: its slot holds the caller's tensor. */
const voxen_operator voxen_op_input = {
    .name = "input",
    .attributes = (const char *const[]){"channels", "field", NULL},
    .starts_pyramid = true,
    .configure = configure_input,
};

voxen_status voxen_apply_epilogue(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                                  const voxen_matrix *out, const voxen_epilogue *epilogue)
{
    return voxen_affine(ctx, out, &voxen_input_slot(run, step->head, 0)->value.matrix, epilogue);
}

static voxen_status pass_through(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    return voxen_pass_gradient(ctx, run, voxen_input_slot(run, step->head, 0),
                               voxen_hold(&run->slots[step->result].gradient));
}

const voxen_operator voxen_op_relu = {
    .name = "relu",
    .min_inputs = 1,
    .max_inputs = 1,
    .stage = VOXEN_STAGE_RELU,
    .forward = voxen_apply_epilogue,
    .backward = pass_through,
};

voxen_status voxen_configure_combination(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    const int32_t other = net->layers[layer->node.inputs[1]]->channels;
    if (other != layer->channels)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "its inputs have %d and %d channels",
                          layer->channels, other);
    return voxen_read_integers(ctx, &layer->mode, 1, &layer->node, "combination", 0,
                               VOXEN_COMBINE_DIVIDE);
}

const voxen_operator voxen_op_add = {
    .name = "add",
    .min_inputs = 2,
    .max_inputs = 2,
    .stage = VOXEN_STAGE_ADD,
    .configure = voxen_configure_combination,
    .forward = voxen_apply_epilogue,
    .backward = pass_through,
};

static int32_t part_channels(const voxen_net *net, const voxen_layer *layer, int32_t index)
{
    return net->layers[layer->node.inputs[index]]->channels;
}

static voxen_status configure_concat(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    for (int32_t i = 1; i < layer->node.input_count; i++) {
        layer->channels += part_channels(net, layer, i);
        if (layer->channels > VOXEN_MAX_CHANNELS)
            return voxen_fail(ctx, VOXEN_ERR_RANGE, "it has more than %d channels",
                              VOXEN_MAX_CHANNELS);
    }
    return VOXEN_OK;
}

/* Copies the parts that were not written in place. */
static voxen_status join(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                         const voxen_matrix *out, const voxen_epilogue *epilogue)
{
    (void)epilogue;
    int64_t column = 0;
    for (int32_t i = 0; i < step->input_count; i++) {
        const voxen_matrix *part = &voxen_input_slot(run, step->head, i)->value.matrix;
        const voxen_matrix place = voxen_columns(out, column, part->cols);
        if (place.data != part->data)
            VOXEN_TRY(voxen_affine(ctx, &place, part, NULL));
        column += part->cols;
    }
    return VOXEN_OK;
}

static voxen_status split(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    const voxen_held *whole = &run->slots[step->result].gradient;
    int64_t column = 0;
    for (int32_t i = 0; i < step->input_count; i++) {
        const int32_t channels = part_channels(run->net, step->head, i);
        VOXEN_TRY(voxen_pass_gradient(ctx, run, voxen_input_slot(run, step->head, i),
                                      voxen_hold_columns(whole, column, channels)));
        column += channels;
    }
    return VOXEN_OK;
}

const voxen_operator voxen_op_concat = {
    .name = "concat",
    .min_inputs = 1,
    .max_inputs = INT32_MAX,
    .joins_columns = true,
    .configure = configure_concat,
    .forward = join,
    .backward = split,
};
