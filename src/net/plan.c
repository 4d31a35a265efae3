/* What is decided once per graph: which nodes share a step, where values are stored and for how
 * long, and which strided maps to build ahead. */
#include "net/graph.h"
#include "ops/layer/window.h"

#include <stdlib.h>
#include <string.h>

enum { NONE = -1 };

/* What planning knows about one node. */
typedef struct node_facts {
    int32_t readers; /* Being an output counts as one. */
    bool is_output;
    voxen_step step;   /* The step whose result it is, if that has a head, */
    voxen_stage stage; /* and the latest stage in that step. */
    int32_t level;     /* The strides of its base's pyramid that lead to its map, or NONE. */
    int32_t section;   /* How many nodes up to it need features for their maps. */
} node_facts;

static void count_readers(const voxen_net *net, node_facts *facts)
{
    for (int32_t value = 0; value < net->vertex_count; value++) {
        const voxen_node *node = &net->vertices[value]->node;
        for (int32_t i = 0; i < node->input_count; i++)
            facts[node->inputs[i]].readers++;
    }
    for (int32_t i = 0; i < net->output_count; i++) {
        facts[net->outputs[i]].readers++;
        facts[net->outputs[i]].is_output = true;
    }
}

/* A backward pass needs a norm's input, and that of any activation but ReLU. */
static bool can_join(const voxen_layer *layer, const node_facts *input, bool is_inference)
{
    const voxen_stage stage = layer->op->stage, earlier = input->stage;
    if (layer->op->acts_in_training)
        return is_inference;
    if (input->step.head->layer.op->takes_residual)
        return stage == VOXEN_STAGE_ADD && earlier == VOXEN_STAGE_ALONE;
    return earlier != VOXEN_STAGE_ALONE && earlier < stage &&
           (is_inference || !layer->backward_reads_inputs);
}

/* The input whose step can take the node into its epilogue, or NONE. */
static int32_t joinable_input(const node_facts *facts, const voxen_vertex *vertex,
                              bool is_inference)
{
    for (int32_t i = 0; i < vertex->node.input_count; i++) {
        const node_facts *input = &facts[vertex->node.inputs[i]];
        if (input->readers == 1 && input->step.input_count > 0 &&
            !input->step.head->layer.op->joins_columns &&
            can_join(&vertex->layer, input, is_inference))
            return i;
    }
    return NONE;
}

/* A step moves along with each node that joins it, so it runs when its residual is ready. */
static void form_step(node_facts *facts, const voxen_vertex *vertex, bool is_inference)
{
    const voxen_value *inputs = vertex->node.inputs;
    const int32_t joined = joinable_input(facts, vertex, is_inference);
    voxen_step step = {
        .head = vertex, .input_count = vertex->node.input_count, .residual = VOXEN_NO_VALUE};
    const voxen_stage stage = vertex->layer.op->stage;
    facts[vertex->value].stage =
        is_inference && vertex->layer.op->infers_with_epilogue ? VOXEN_STAGE_PRODUCT : stage;
    if (joined != NONE) {
        step = facts[inputs[joined]].step;
        facts[inputs[joined]].step.head = NULL;
        if (stage == VOXEN_STAGE_ALONE)
            facts[vertex->value].stage = facts[inputs[joined]].stage;
    }
    if (stage == VOXEN_STAGE_NORM)
        step.norm = vertex;
    if (stage == VOXEN_STAGE_ADD)
        step.residual = inputs[joined == 1 ? 0 : 1];
    if (stage == VOXEN_STAGE_ADD && joined == NONE)
        step.input_count = 1;
    if (stage == VOXEN_STAGE_ACTIVATION)
        step.activation = &vertex->layer.activation;
    step.result = vertex->value;
    facts[vertex->value].step = step;
}

/* A small value in a large block makes the next large one allocate. That is worst if it lasts, as a
 * skip does. In training nearly all values last, and few blocks are idle. */
static const float BRIEF_SLACK = 3, LASTING_SLACK = 1.5F;

static void keep_until_step(voxen_residence *placements, voxen_value value, const voxen_step *step,
                            bool is_inference)
{
    enum { NODES_OF_A_BLOCK = 16 };
    placements[value].forward_reads++;
    if (is_inference && step->result - value > NODES_OF_A_BLOCK)
        placements[value].slack = LASTING_SLACK;
}

static void keep_operands(voxen_residence *placements, const voxen_step *step, bool is_inference)
{
    for (int32_t i = 0; i < step->input_count; i++) {
        const voxen_value input = step->head->node.inputs[i];
        keep_until_step(placements, input, step, is_inference);
        placements[input].backward_reads += step->head->layer.backward_reads_inputs;
    }
    if (step->residual != VOXEN_NO_VALUE)
        keep_until_step(placements, step->residual, step, is_inference);
    placements[step->result].backward_reads += voxen_keeps_result(step);
}

/* Has the parts of a concatenation written straight into it. Inputs are the caller's memory,
 * outputs stay dense, a value has only one home, and a later section has no row count yet: those
 * parts are copied. */
static void house_parts(const voxen_net *net, const node_facts *facts, voxen_residence *placements,
                        const voxen_vertex *whole)
{
    int32_t column = placements[whole->value].first_column;
    for (int32_t i = 0; i < whole->node.input_count; i++) {
        const voxen_value part = whole->node.inputs[i];
        const voxen_vertex *vertex = net->vertices[part];
        if (placements[part].home == part && !facts[part].is_output && !voxen_is_input(vertex) &&
            facts[part].section == facts[whole->value].section) {
            placements[part].home = placements[whole->value].home;
            placements[part].first_column = column;
        }
        column += vertex->layer.result.channels;
    }
}

static bool is_layer_norm(const voxen_step *step)
{
    return step->head->layer.op->layer_norm;
}

static bool is_linear(const voxen_step *step)
{
    return step->head->layer.op->weights && !step->head->layer.window;
}

static bool ends_with_gelu(const voxen_step *step)
{
    return step->activation && step->activation->function == VOXEN_GELU;
}

/* Of a linear layer that only the next step reads, as its residual. */
static voxen_fusion find_residual_fusion(const voxen_step *step, const voxen_step *next)
{
    const voxen_layer *layer = &next->head->layer;
    if (!layer->window)
        return VOXEN_FUSE_NOTHING;
    if (layer->op->weights && !step->activation && !voxen_is_other_than_relu(next->activation))
        return VOXEN_FUSE_SHORTCUT;
    return layer->reads_cells && layer->window->window.transposed && ends_with_gelu(step) &&
                   !next->norm && !next->activation
               ? VOXEN_FUSE_SKIP
               : VOXEN_FUSE_NOTHING;
}

/* The next step has its own fusion already. Only two layer norms both store their results. */
static voxen_fusion find_fusion(const node_facts *facts, const voxen_step *step, bool is_inference)
{
    const voxen_step *next = step + 1;
    const bool is_inner =
        is_inference && facts[step->result].readers == 1 && step->residual == VOXEN_NO_VALUE;
    if (next->head->node.inputs[0] != step->result)
        return is_inner && next->residual == step->result && is_linear(step)
                   ? find_residual_fusion(step, next)
                   : VOXEN_FUSE_NOTHING;
    if (is_layer_norm(step) && is_layer_norm(next) && next->residual == VOXEN_NO_VALUE)
        return VOXEN_FUSE_NORMS;
    if (is_inner && is_layer_norm(step) && next->fusion == VOXEN_FUSE_MLP)
        return VOXEN_FUSE_NORM_AND_MLP;
    if (is_linear(step) && !step->activation && next->fusion == VOXEN_FUSE_NORM_AND_MLP &&
        next[2].residual == step->result && facts[step->result].readers == 2)
        return VOXEN_FUSE_PROJECTION_AND_MLP;
    if (!is_inner || !is_linear(step))
        return VOXEN_FUSE_NOTHING;
    if (!step->activation && is_layer_norm(next))
        return VOXEN_FUSE_LINEAR_AND_NORM;
    return !step->norm && ends_with_gelu(step) && is_linear(next) &&
                   !voxen_is_other_than_relu(next->activation)
               ? VOXEN_FUSE_MLP
               : VOXEN_FUSE_NOTHING;
}

static voxen_status make_plan(voxen_context *ctx, const voxen_net *net, voxen_plan *plan,
                              node_facts *facts, bool is_inference)
{
    const size_t count = (size_t)net->vertex_count;
    plan->steps = voxen_host_allocate(ctx, count, sizeof *plan->steps, "a plan");
    plan->placements = voxen_host_allocate(ctx, count, sizeof *plan->placements, "a plan");
    if (!plan->steps || !plan->placements)
        return VOXEN_ERR_MEMORY;

    for (int32_t value = 0; value < net->vertex_count; value++) {
        form_step(facts, net->vertices[value], is_inference);
        plan->placements[value].home = value;
        plan->placements[value].slack = is_inference ? BRIEF_SLACK : INFINITY;
        plan->placements[value].forward_reads = facts[value].is_output;
    }
    for (int32_t value = 0; value < net->vertex_count; value++) {
        const voxen_step *step = &facts[value].step;
        if (!step->head || voxen_is_input(step->head))
            continue;
        plan->steps[plan->step_count++] = *step;
        keep_operands(plan->placements, step, is_inference);
    }
    for (int32_t i = plan->step_count - 2; i >= 0; i--)
        plan->steps[i].fusion = find_fusion(facts, &plan->steps[i], is_inference);
    /* Backwards, so that a concatenation has its own home before it houses others. */
    for (int32_t value = net->vertex_count - 1; value >= 0; value--)
        if (net->vertices[value]->layer.op->joins_columns)
            house_parts(net, facts, plan->placements, net->vertices[value]);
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
    for (int32_t value = 0; value < net->vertex_count; value++) {
        voxen_vertex *vertex = net->vertices[value];
        node_facts *own = &facts[value];
        const voxen_layer *layer = &vertex->layer;
        own->section = section += layer->op->has_mask;
        vertex->pyramid.levels = 0;
        vertex->base = value;
        if (layer->op->starts_pyramid)
            continue;
        const bool has_target = layer->onto != VOXEN_NO_VALUE;
        const voxen_value source = has_target ? layer->onto : vertex->node.inputs[0];
        vertex->base = net->vertices[source]->base;
        own->level = layer->generates ? NONE : facts[source].level;
        if (layer->window && !has_target && is_strided(&layer->window->window, net->dims))
            own->level = follow_stride(&net->vertices[vertex->base]->pyramid, own->level,
                                       &layer->window->window, net->dims);
    }
}

static voxen_status find_entries(voxen_context *ctx, voxen_net *net)
{
    for (int32_t value = 0; value < net->vertex_count; value++) {
        if (!voxen_is_input(net->vertices[value]))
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
    node_facts *facts =
        voxen_host_allocate(ctx, (size_t)net->vertex_count, sizeof *facts, "a plan");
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
