/* What is decided once per graph: which nodes share a step, where values are stored and for how
 * long, and which strided maps to build ahead. */
#include "net/reach.h"

#include <stdlib.h>
#include <string.h>

enum { NONE = -1 };

/* What planning knows about one node. */
typedef struct node_facts {
    int32_t readers; /* Being an output counts as one. */
    bool is_output;
    voxen_step step;   /* The step whose result it is, if that has a head, */
    voxen_stage stage; /* and the latest stage in that step. */
    voxen_value base;  /* The node that its map comes from, */
    int32_t level;     /* by this many strides of that node's pyramid, or NONE if by others. */
    int32_t section;   /* How many nodes up to it need features for their maps. */
} node_facts;

static void count_readers(const voxen_net *net, node_facts *facts)
{
    for (int32_t value = 0; value < net->layer_count; value++) {
        const voxen_node *node = &net->layers[value]->node;
        for (int32_t i = 0; i < node->input_count; i++)
            facts[node->inputs[i]].readers++;
    }
    for (int32_t i = 0; i < net->output_count; i++) {
        facts[net->outputs[i]].readers++;
        facts[net->outputs[i]].is_output = true;
    }
}

/* The input whose step can take the layer into its epilogue, or NONE. */
static int32_t joinable_input(const node_facts *facts, const voxen_layer *layer, bool fold_norms)
{
    const voxen_stage stage = layer->op->stage;
    if (stage == VOXEN_STAGE_NORM && !fold_norms)
        return NONE;
    for (int32_t i = 0; i < layer->node.input_count; i++) {
        const node_facts *input = &facts[layer->node.inputs[i]];
        if (input->readers == 1 && input->stage != VOXEN_STAGE_ALONE && input->stage < stage)
            return i;
    }
    return NONE;
}

/* A step moves along with each node that joins it, so it runs when its residual is ready. */
static void form_step(node_facts *facts, const voxen_layer *layer, bool fold_norms)
{
    const voxen_value *inputs = layer->node.inputs;
    const int32_t joined = joinable_input(facts, layer, fold_norms);
    voxen_step step = {
        .head = layer, .input_count = layer->node.input_count, .residual = VOXEN_NO_VALUE};
    if (joined != NONE) {
        step = facts[inputs[joined]].step;
        facts[inputs[joined]].step.head = NULL;
    }
    const voxen_stage stage = layer->op->stage;
    if (stage == VOXEN_STAGE_NORM)
        step.norm = layer;
    if (stage == VOXEN_STAGE_ADD)
        step.residual = inputs[joined == 1 ? 0 : 1];
    if (stage == VOXEN_STAGE_ADD && joined == NONE)
        step.input_count = 1;
    step.relu = stage == VOXEN_STAGE_RELU;
    step.result = layer->value;
    facts[layer->value].step = step;
    facts[layer->value].stage = stage;
}

static void count_reads(voxen_residence *placements, const voxen_step *step)
{
    for (int32_t i = 0; i < step->input_count; i++) {
        voxen_residence *input = &placements[step->head->node.inputs[i]];
        input->forward_reads++;
        input->backward_reads += step->head->op->backward_reads_inputs;
    }
    if (step->residual != VOXEN_NO_VALUE)
        placements[step->residual].forward_reads++;
    placements[step->result].backward_reads += step->relu;
}

/* Has the parts of a concatenation written straight into it. Inputs are the caller's memory,
 * outputs stay dense, a value has only one home, and a later section has no row count yet: those
 * parts are copied. */
static void house_parts(const voxen_net *net, const node_facts *facts, voxen_residence *placements,
                        const voxen_layer *whole)
{
    int32_t column = placements[whole->value].first_column;
    for (int32_t i = 0; i < whole->node.input_count; i++) {
        const voxen_value part = whole->node.inputs[i];
        const voxen_layer *layer = net->layers[part];
        if (placements[part].home == part && !facts[part].is_output &&
            layer->op != &voxen_op_input && facts[part].section == facts[whole->value].section) {
            placements[part].home = placements[whole->value].home;
            placements[part].first_column = column;
        }
        column += layer->channels;
    }
}

static voxen_status make_plan(voxen_context *ctx, const voxen_net *net, voxen_plan *plan,
                              node_facts *facts, bool fold_norms)
{
    const size_t count = (size_t)net->layer_count;
    plan->steps = voxen_host_allocate(ctx, count, sizeof *plan->steps, "a plan");
    plan->placements = voxen_host_allocate(ctx, count, sizeof *plan->placements, "a plan");
    if (!plan->steps || !plan->placements)
        return VOXEN_ERR_MEMORY;

    for (int32_t value = 0; value < net->layer_count; value++) {
        form_step(facts, net->layers[value], fold_norms);
        plan->placements[value].home = value;
        plan->placements[value].forward_reads = facts[value].is_output;
    }
    for (int32_t value = 0; value < net->layer_count; value++) {
        const voxen_step *step = &facts[value].step;
        if (!step->head || step->head->op == &voxen_op_input)
            continue;
        plan->steps[plan->step_count++] = *step;
        count_reads(plan->placements, step);
    }
    /* Backwards, so that a concatenation has its own home before it houses others. */
    for (int32_t value = net->layer_count - 1; value >= 0; value--)
        if (net->layers[value]->op->joins_columns)
            house_parts(net, facts, plan->placements, net->layers[value]);
    return VOXEN_OK;
}

static bool is_strided(const voxen_window *window, int32_t dims)
{
    for (int32_t axis = 0; axis < dims; axis++)
        if (window->stride[axis] != 1)
            return true;
    return false;
}

/* The level that a strided window leads to from `level`. A first descent extends the list. */
static int32_t follow_stride(voxen_pyramid *pyramid, int32_t level, const voxen_window *window,
                             int32_t dims)
{
    const int32_t index = window->transposed ? level - 1 : level;
    if (index < 0 || index >= VOXEN_MAX_LEVELS_AHEAD)
        return NONE;
    int32_t *stride = &pyramid->strides[(size_t)index * (size_t)dims];
    const size_t bytes = (size_t)dims * sizeof *stride;
    if (index == pyramid->levels) {
        memcpy(stride, window->stride, bytes);
        pyramid->levels++;
    }
    if (memcmp(stride, window->stride, bytes) != 0)
        return NONE;
    return window->transposed ? level - 1 : level + 1;
}

static void trace_maps(voxen_net *net, node_facts *facts)
{
    int32_t section = 0;
    for (int32_t value = 0; value < net->layer_count; value++) {
        voxen_layer *layer = net->layers[value];
        node_facts *own = &facts[value];
        own->section = section += layer->op->locates_by_features;
        layer->pyramid.levels = 0;
        own->base = value;
        if (layer->op->starts_pyramid)
            continue;
        const voxen_reach *reach = layer->reach;
        const bool has_target = reach && reach->onto != VOXEN_NO_VALUE;
        const node_facts *source = &facts[has_target ? reach->onto : layer->node.inputs[0]];
        own->base = source->base;
        own->level = layer->generates ? NONE : source->level;
        if (reach && !has_target && is_strided(&reach->window, net->dims))
            own->level = follow_stride(&net->layers[own->base]->pyramid, own->level, &reach->window,
                                       net->dims);
    }
}

static voxen_status find_entries(voxen_context *ctx, voxen_net *net)
{
    for (int32_t value = 0; value < net->layer_count; value++) {
        if (net->layers[value]->op != &voxen_op_input)
            continue;
        voxen_value *entries = voxen_grow(ctx, net->entries, net->entry_count, sizeof *entries);
        if (!entries)
            return VOXEN_ERR_MEMORY;
        net->entries = entries;
        entries[net->entry_count++] = value;
    }
    return VOXEN_OK;
}

static voxen_status plan_with(voxen_context *ctx, voxen_net *net, node_facts *facts)
{
    count_readers(net, facts);
    trace_maps(net, facts);
    VOXEN_TRY(find_entries(ctx, net));
    VOXEN_TRY(make_plan(ctx, net, &net->inference, facts, true));
    return make_plan(ctx, net, &net->training, facts, false);
}

voxen_status voxen_net_plan(voxen_context *ctx, voxen_net *net)
{
    node_facts *facts = voxen_host_allocate(ctx, (size_t)net->layer_count, sizeof *facts, "a plan");
    if (!facts)
        return VOXEN_ERR_MEMORY;
    const voxen_status status = plan_with(ctx, net, facts);
    free(facts);
    return status;
}

static void free_plan(voxen_plan *plan)
{
    free(plan->steps);
    free(plan->placements);
    *plan = (voxen_plan){0};
}

void voxen_net_free_plans(voxen_net *net)
{
    free_plan(&net->inference);
    free_plan(&net->training);
    free(net->entries);
    net->entries = NULL;
    net->entry_count = 0;
}
