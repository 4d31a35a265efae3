/* What runs only in a network: activations, other operators on rows, and whole graphs.
 *
 * All back ends share the planner. So the reference's network has every node as an output, which
 * keeps it from fusing steps and from sharing memory between them.
 */
#include "sketch.h"
#include "trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* An activation's input is within this, and its constants within 2 and 6. */
static const double activation_reach = 8;

/* How much a smooth graph may magnify the errors of its first nodes. */
static const double amplification = 4;

typedef struct network {
    sketch graph;
    voxen_net *net;
    voxen_run *run;
    voxen_tensor input;
    values parameters; /* All of them, as one row. */
    int32_t output_count;
} network;

static double draw_unit(trial *t)
{
    return (double)random_below(&t->random, 3) - 1;
}

/* A float, so that it is the same number in every role. */
static double draw_real(trial *t, double reach)
{
    return (float)random_between(&t->random, -reach, reach);
}

/* Two terms at most reach each output from all inputs, and each input from all outputs. */
static void draw_exact_weights(trial *t, values weights, int64_t inputs, bool is_channelwise)
{
    const int64_t offsets = weights.rows / inputs;
    const int64_t count = is_channelwise || weights.cols < inputs ? weights.cols : inputs;
    for (int term = 0; term < 2; term++) {
        const int64_t first_in = random_below(&t->random, inputs);
        const int64_t first_out = random_below(&t->random, weights.cols);
        for (int64_t i = 0; i < count; i++) {
            const int64_t row =
                random_below(&t->random, offsets) * inputs + (first_in + i) % inputs;
            row_of(weights, row)[(first_out + i) % weights.cols] +=
                random_chance(&t->random, 0.5) ? 1 : -1;
        }
    }
}

/* In an exact graph, the variance and the norm's epsilon add up to 1. */
static void draw_parameter(trial *t, const sketch *graph, const char *name, values drawn)
{
    char *part;
    const sketch_node *node = &graph->nodes[strtol(name, &part, 10)];
    const bool is_exact = graph->kind == SKETCH_EXACT;
    const bool is_linear = strcmp(part, ".linear.weight") == 0;
    const bool is_weights = is_linear || strcmp(part, ".kernel") == 0;
    const bool is_channelwise = strcmp(node->op, "channelwise") == 0;
    if (is_exact && is_weights) {
        const int64_t inputs = graph->nodes[node->inputs[0]].channels;
        draw_exact_weights(t, drawn,
                           is_channelwise ? 1
                           : is_linear    ? drawn.rows
                                          : inputs,
                           is_channelwise);
        return;
    }
    const double terms = !is_weights ? 1 : (double)(is_linear ? drawn.cols : drawn.rows);
    for (int64_t i = 0; i < drawn.rows * drawn.cols; i++) {
        if (strcmp(part, ".bn.running_var") == 0)
            drawn.data[i] = is_exact ? 0.75 : fabs(draw_real(t, 1));
        else if (is_exact && strcmp(part, ".bn.weight") == 0)
            drawn.data[i] = random_chance(&t->random, 0.5) ? 2 : -1;
        else
            drawn.data[i] = is_exact ? draw_unit(t) : draw_real(t, 1 / sqrt(terms));
    }
}

/* The part of `all` that stands for a matrix, from `*used` on. */
static values next_part(values all, int64_t *used, const voxen_matrix *like)
{
    const values part = {all.data + *used, like->rows, like->cols};
    *used += like->rows * like->cols;
    return part;
}

static void draw_parameters(trial *t, network *made)
{
    const int32_t count = voxen_net_parameter_count(made->net);
    int64_t size = 0, used = 0;
    for (int32_t i = 0; i < count; i++) {
        const voxen_matrix *value = &voxen_net_parameter(made->net, i)->value;
        size += value->rows * value->cols;
    }
    made->parameters = trial_values(t, 1, size);
    for (int32_t i = 0; i < count; i++) {
        const voxen_parameter *parameter = voxen_net_parameter(made->net, i);
        draw_parameter(t, &made->graph, parameter->name,
                       next_part(made->parameters, &used, &parameter->value));
    }
}

static void build(trial *t, network *made)
{
    const sketch *graph = &made->graph;
    voxen_value outputs[SKETCH_OUTPUTS + SKETCH_NODES];
    memcpy(outputs, graph->outputs, sizeof graph->outputs);
    made->output_count = graph->output_count;
    for (voxen_value value = 1; t->role != ROLE_TARGET && value < graph->count; value++)
        if (value != outputs[0] && value != outputs[graph->output_count - 1])
            outputs[made->output_count++] = value;
    if (CALL(t, voxen_net_create(t->ctx, &made->net, t->item->dims)))
        sketch_build(graph, made->net);
    CALL(t, voxen_net_finish(t->ctx, made->net, outputs, made->output_count));
    const voxen_dtype dtype = t->role == ROLE_TARGET ? fuzz_wide_type(t->item) : VOXEN_F64;
    if (CALL(t, voxen_net_initialize(t->ctx, made->net, dtype, 0)))
        draw_parameters(t, made);
}

static void end_run(network *made)
{
    voxen_run_destroy(made->run);
    made->run = NULL;
}

static voxen_status load_parameters(trial *t, const network *made)
{
    voxen_status status = VOXEN_OK;
    int64_t used = 0;
    for (int32_t i = 0; i < voxen_net_parameter_count(made->net) && status == VOXEN_OK; i++) {
        const voxen_matrix *value = &voxen_net_parameter(made->net, i)->value;
        const voxen_matrix drawn = host_view(next_part(made->parameters, &used, value));
        status = voxen_matrix_copy(t->ctx, value, &drawn);
    }
    return status;
}

voxen_net *draw_network(trial *t, int64_t rows)
{
    network made = {0};
    sketch_graph(&made.graph, &t->random, t->item, rows);
    build(t, &made);
    CALL(t, load_parameters(t, &made));
    return made.net;
}

static void infer(trial *t, network *made)
{
    CALL(t, load_parameters(t, made));
    if (t->item->bias)
        CALL(t, voxen_net_freeze(t->ctx, made->net, made->input.features.dtype));
    CALL(t, voxen_net_forward(t->ctx, made->net, &made->run, &made->input, 1, VOXEN_RUN_INFERENCE));
}

/* It starts from the drawn parameters, since a pass that fails may have moved running values. */
static voxen_status run_both_ways(trial *t, network *made, const tensor *grad_in,
                                  const voxen_matrix *grad_outputs)
{
    for (voxen_value value = 0; value < made->graph.count; value++)
        voxen_net_set_seed(made->net, value, (uint64_t)t->item->seed + (uint64_t)value);
    voxen_status status = load_parameters(t, made);
    if (status == VOXEN_OK)
        status =
            voxen_net_forward(t->ctx, made->net, &made->run, &made->input, 1, VOXEN_RUN_TRAINING);
    if (status == VOXEN_OK)
        status = voxen_run_backward(t->ctx, made->run, &grad_in->matrix, grad_outputs, false);
    if (status != VOXEN_OK)
        end_run(made);
    return status;
}

static tensor draw_features(trial *t, const network *made, int64_t rows, int64_t cols)
{
    const bool is_narrow = t->item->dtype == VOXEN_F16 || t->item->dtype == VOXEN_BF16;
    if (is_narrow && made->graph.kind != SKETCH_EXACT)
        return trial_features(t, rows, cols);
    const values drawn = trial_values(t, rows, cols);
    for (int64_t i = 0; i < rows * cols; i++)
        drawn.data[i] = made->graph.kind == SKETCH_EXACT ? draw_unit(t) : draw_real(t, 1);
    return trial_fill(t, drawn, t->item->dtype);
}

/* A smooth graph's results are judged together, by the largest of them. */
static void bound_records(trial *t, const network *made, int first, int64_t terms)
{
    double largest = 1;
    for (int i = first; i < t->record_count; i++) {
        const values host = t->records[i].host;
        for (int64_t j = 0; j < host.rows * host.cols; j++)
            largest = isfinite(host.data[j]) ? fmax(largest, fabs(host.data[j])) : largest;
    }
    for (int i = first; i < t->record_count && made->graph.kind != SKETCH_EXACT; i++)
        t->records[i].bound = (tolerance){terms, true, .magnitude = amplification * largest};
}

static void record_outputs(trial *t, const network *made, const char *name)
{
    for (int32_t i = 0; i < made->graph.output_count && t->status == VOXEN_OK; i++)
        trial_record_view(t, name, &voxen_run_output(made->run, i)->features, (tolerance){0});
}

/* Each parameter's gradient, or the new value of one that is not trained. */
static void record_parameters(trial *t, const network *made)
{
    const values all = trial_values(t, 1, made->parameters.cols);
    int64_t used = 0;
    for (int32_t i = 0; i < voxen_net_parameter_count(made->net) && t->status == VOXEN_OK; i++) {
        const voxen_parameter *parameter = voxen_net_parameter(made->net, i);
        const voxen_matrix to = host_view(next_part(all, &used, &parameter->value));
        CALL(t, voxen_matrix_copy(t->ctx, &to,
                                  parameter->trainable ? &parameter->gradient : &parameter->value));
    }
    if (t->status == VOXEN_OK)
        trial_record_values(t, "the parameters' gradients", all, VOXEN_F64, (tolerance){0});
}

static void destroy(network *made)
{
    end_run(made);
    voxen_net_destroy(made->net);
}

static voxen_map *run_sketch(trial *t, voxen_map *map, const sketch *graph, int64_t width)
{
    network made = {.graph = *graph};
    const int64_t rows = trial_rows(t, map), terms = rows + width;
    build(t, &made);
    const tensor in = draw_features(t, &made, rows, made.graph.nodes[0].channels);
    made.input = (voxen_tensor){map, .features = in.matrix};
    infer(t, &made);
    voxen_matrix grad_outputs[SKETCH_OUTPUTS + SKETCH_NODES] = {0};
    for (int32_t i = 0; i < made.graph.output_count && t->status == VOXEN_OK; i++) {
        const voxen_tensor *output = voxen_run_output(made.run, i);
        trial_record_map(t, output->map);
        if (output->features.dtype != VOXEN_I32)
            grad_outputs[i] =
                draw_features(t, &made, output->features.rows, output->features.cols).matrix;
    }
    int first = t->record_count;
    record_outputs(t, &made, "an output of inference");
    end_run(&made);

    tensor grad_in = trial_output_like(t, &in);
    CALL(t, run_both_ways(t, &made, &grad_in, grad_outputs));
    record_outputs(t, &made, "an output of training");
    bound_records(t, &made, first, terms);
    first = t->record_count;
    trial_record(t, "grad_in", &grad_in, (tolerance){0});
    record_parameters(t, &made);
    bound_records(t, &made, first, terms);
    destroy(&made);
    return map;
}

voxen_map *fuzz_graph(trial *t, voxen_map *map)
{
    sketch graph;
    sketch_graph(&graph, &t->random, t->item, trial_rows(t, map));
    return run_sketch(t, map, &graph, MAX_GRAPH_WIDTH);
}

voxen_map *fuzz_rows(trial *t, voxen_map *map)
{
    sketch graph;
    sketch_registered(&graph, &t->random, t->item);
    return run_sketch(t, map, &graph, t->item->channels);
}

voxen_map *fuzz_activation(trial *t, voxen_map *map)
{
    network made = {0};
    const int64_t rows = trial_rows(t, map), channels = t->item->channels;
    sketch_activation(&made.graph, &t->random, t->item);
    build(t, &made);
    const values wide = trial_draw(t, rows, channels, INPUT_TERM);
    for (int64_t i = 0; i < rows * channels && !t->item->integers; i++)
        wide.data[i] *= activation_reach;
    const tensor in = trial_fill(t, wide, t->item->dtype);
    const tensor grad_out = trial_features(t, rows, channels);
    tensor grad_in = trial_output_like(t, &in);
    made.input = (voxen_tensor){map, .features = in.matrix};
    const tolerance bound = {1, true, .magnitude = 2 * activation_reach};
    if (CALL(t, run_both_ways(t, &made, &grad_in, &grad_out.matrix)))
        trial_record_view(t, "out", &voxen_run_output(made.run, 0)->features, bound);
    trial_record(t, "grad_in", &grad_in, bound);
    destroy(&made);
    return map;
}
