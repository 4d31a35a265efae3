/* Running a small network on the caller's maps and memory. The steps are those of any run. */
#include "coords/point_map.h"
#include "coords/tables.h"
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "net/run.h"
#include "ops/layer/window.h"

/* The row counts that a node's maps ask for. */
typedef struct row_counts {
    int64_t inputs[2], result;
} row_counts;

static voxen_status count_along_window(voxen_context *ctx, row_counts *counts,
                                       const voxen_layer *layer, const voxen_maps *maps)
{
    const int32_t volume = maps->kernel_map ? voxen_kernel_map_volume(maps->kernel_map) : 1;
    if (layer->op->weights && volume != voxen_layer_volume(layer))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the weights have a volume of %d, but the kernel map has %d offsets",
                          voxen_layer_volume(layer), volume);
    if (!maps->kernel_map && (layer->window || maps->point_maps[0] || maps->point_maps[1]))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "it needs a kernel map");
    if (maps->kernel_map)
        VOXEN_TRY(voxen_kernel_map_open(ctx, maps->kernel_map, counts->inputs, &counts->result));
    for (int i = 0; i < 2; i++) {
        int64_t *rows = i == 0 ? counts->inputs : &counts->result;
        const voxen_point_map *duplicates = maps->point_maps[i];
        if (duplicates && (duplicates->links.voxels != *rows || !duplicates->links.complete))
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "point map %d is not onto the kernel map's rows", i);
        if (duplicates)
            *rows = duplicates->links.points;
    }
    return VOXEN_OK;
}

/* `counts` start as the result's rows. */
static voxen_status count_rows(voxen_context *ctx, row_counts *counts, const voxen_layer *layer,
                               const voxen_maps *maps)
{
    const voxen_flow flow = layer->op->info.flow;
    VOXEN_TRY(voxen_open_point_maps(ctx, maps, flow));
    if (flow == VOXEN_FLOW_WINDOW)
        return count_along_window(ctx, counts, layer, maps);
    const int32_t needed = flow == VOXEN_FLOW_ROWS        ? 0
                           : flow == VOXEN_FLOW_TO_POINTS ? layer->node->input_count
                                                          : 1;
    if (maps->kernel_map || !maps->point_maps[0] != (needed < 1) ||
        !maps->point_maps[1] != (needed < 2))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "it takes %d point maps and no kernel map",
                          needed);
    if (!maps->point_maps[0])
        return VOXEN_OK;
    const voxen_links *first = &maps->point_maps[0]->links,
                      *last = maps->point_maps[1] ? &maps->point_maps[1]->links : first;
    if (first->points != last->points)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "its point maps have different points");
    *counts =
        (row_counts){{flow == VOXEN_FLOW_TO_POINTS ? first->voxels : first->points, last->voxels},
                     flow == VOXEN_FLOW_TO_VOXELS ? first->voxels : first->points};
    return VOXEN_OK;
}

static voxen_status place_maps(voxen_context *ctx, voxen_run *run, const voxen_application *given,
                               int64_t rows)
{
    const voxen_net *net = run->net;
    const voxen_vertex *head = net->vertices[net->entry_count];
    row_counts counts = {{rows, rows}, rows};
    VOXEN_TRY(count_rows(ctx, &counts, &head->layer, &given->maps));
    for (int32_t value = 0; value < net->vertex_count; value++) {
        run->slots[value].rows = counts.result;
        run->slots[value].seed = given->seed;
    }
    for (int32_t i = 0; i < 2 && i < head->node.input_count; i++)
        voxen_input_slot(run, head, i)->rows = counts.inputs[i];
    run->slots[head->value].maps = given->maps;
    return VOXEN_OK;
}

static voxen_status check_like(voxen_context *ctx, const char *name, const voxen_run *run,
                               const voxen_matrix *matrix, voxen_value value)
{
    const voxen_slot *slot = &run->slots[value];
    return voxen_check_matrix(ctx, name, matrix, slot->rows, voxen_channels_of(run, slot),
                              slot->dtype);
}

static voxen_status place_values(voxen_context *ctx, voxen_run *run, const voxen_matrix *values,
                                 bool is_forward)
{
    const voxen_net *net = run->net;
    VOXEN_CHECK_NOT_NULL(ctx, values);
    for (int32_t value = 0; value < net->vertex_count; value++) {
        const bool is_input = value < net->entry_count;
        if ((is_forward && (is_input || value == net->outputs[0])) ||
            (run->can_go_backward && voxen_net_keeps(net, value))) {
            VOXEN_TRY(
                check_like(ctx, is_input ? "the input" : "the result", run, &values[value], value));
            run->slots[value].value = voxen_borrow(&values[value]);
        }
    }
    return VOXEN_OK;
}

/* Values may be absent only for running statistics that a backward pass does not read. */
static voxen_status check_parameters(voxen_context *ctx, const voxen_net *net,
                                     const voxen_matrix *matrices, bool needs_weights,
                                     bool needs_statistics)
{
    for (int32_t i = 0; i < net->parameter_count; i++) {
        const voxen_stored_parameter *parameter = net->parameters[i];
        if (voxen_is_given(matrices, i) ||
            (parameter->view.trainable ? needs_weights : needs_statistics)) {
            VOXEN_CHECK_NOT_NULL(ctx, matrices);
            VOXEN_TRY(voxen_check_float_matrix(ctx, parameter->spec.suffix, &matrices[i], 1,
                                               voxen_parameter_elements(parameter)));
        }
    }
    return VOXEN_OK;
}

static voxen_status check_shape(voxen_context *ctx, const voxen_net *net)
{
    VOXEN_CHECK_NOT_NULL(ctx, net);
    bool is_fit = net->finished && net->output_count == 1 && net->outputs[0] >= net->entry_count;
    for (int32_t value = 0; is_fit && value < net->vertex_count; value++) {
        const voxen_operator *op = net->vertices[value]->layer.op;
        is_fit = voxen_is_input(net->vertices[value]) == (value < net->entry_count) &&
                 (value <= net->entry_count || op->info.flow == VOXEN_FLOW_ROWS) && !op->has_mask &&
                 op->info.flow != VOXEN_FLOW_ORDER && !op->joins_columns;
    }
    return is_fit ? VOXEN_OK
                  : voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                               "the network must have its inputs first and one output, and only "
                               "its first operator may need maps");
}

/* `rows` are the result's, as far as the caller knows. */
static voxen_status open_run(voxen_context *ctx, voxen_run **run, voxen_net *net,
                             const voxen_application *given, int64_t rows, voxen_dtype dtype,
                             bool is_forward)
{
    VOXEN_TRY(voxen_check_float_dtype(ctx, "the input", dtype));
    VOXEN_TRY(check_parameters(ctx, net, given->parameters, true, is_forward));
    VOXEN_TRY(voxen_run_create(ctx, run, net, dtype, given->mode));
    voxen_run *own = *run;
    own->collective = given->collective;
    own->collective_user = given->collective_user;
    own->memory = (voxen_layer_memory){given->parameters, given->saved};
    VOXEN_TRY(place_maps(ctx, own, given, rows));
    VOXEN_TRY(place_values(ctx, own, given->values, is_forward));
    const voxen_dtype wide = voxen_wide_dtype(dtype);
    if (net->saved_count == 0)
        return VOXEN_OK;
    return own->can_go_backward
               ? voxen_check_matrix(ctx, "saved", &given->saved, 1, net->saved_count, wide)
               : voxen_scratch_matrix(ctx, &own->memory.saved, 1, net->saved_count, wide, "a norm");
}

static voxen_status go_forward(voxen_context *ctx, voxen_run **run, voxen_net *net,
                               const voxen_application *given)
{
    VOXEN_TRY(check_shape(ctx, net));
    VOXEN_CHECK_NOT_NULL(ctx, given);
    VOXEN_CHECK_NOT_NULL(ctx, given->values);
    VOXEN_TRY(open_run(ctx, run, net, given, given->values[net->outputs[0]].rows,
                       given->values[0].dtype, true));
    const voxen_plan *plan = (*run)->plan;
    if (!(*run)->training)
        VOXEN_TRY(voxen_fold_norms(ctx, net, plan, &(*run)->memory));
    for (int32_t i = 0; i < plan->step_count; i++)
        VOXEN_TRY(VOXEN_CALL(ctx, voxen_run_step(ctx, *run, &plan->steps[i])));
    return VOXEN_OK;
}

voxen_status voxen_net_apply(voxen_context *ctx, voxen_net *net,
                             const voxen_application *application)
{
    voxen_run *run = NULL;
    const voxen_status status = VOXEN_CALL(ctx, go_forward(ctx, &run, net, application));
    voxen_run_destroy(run);
    return status;
}

typedef struct wanted_gradients {
    const voxen_matrix *inputs, *parameters, *output;
} wanted_gradients;

static voxen_status go_backward(voxen_context *ctx, voxen_run **run, voxen_net *net,
                                const voxen_application *given, wanted_gradients grad)
{
    VOXEN_TRY(check_shape(ctx, net));
    VOXEN_CHECK_NOT_NULL(ctx, given);
    VOXEN_CHECK_NOT_NULL(ctx, grad.output);
    VOXEN_CHECK_NOT_NULL(ctx, grad.parameters);
    if (!(given->mode & VOXEN_RUN_GRADIENTS))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the forward pass ran without VOXEN_RUN_GRADIENTS");
    VOXEN_TRY(open_run(ctx, run, net, given, grad.output->rows, grad.output->dtype, false));
    VOXEN_TRY(check_like(ctx, "grad_output", *run, grad.output, net->outputs[0]));
    for (int32_t i = 0; i < net->entry_count; i++)
        if (voxen_is_given(grad.inputs, i))
            VOXEN_TRY(check_like(ctx, "an input's gradient", *run, &grad.inputs[i], i));
    VOXEN_TRY(check_parameters(ctx, net, grad.parameters, false, false));
    for (int32_t i = 0; i < net->parameter_count; i++)
        if (voxen_is_given(grad.parameters, i) &&
            (!net->parameters[i]->view.trainable ||
             grad.parameters[i].dtype != given->parameters[i].dtype))
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s has no gradient of that type",
                              net->parameters[i]->spec.suffix);
    (*run)->grad_parameters = grad.parameters;
    return voxen_reverse_plan(ctx, *run, grad.inputs, grad.output);
}

voxen_status voxen_net_apply_backward(voxen_context *ctx, voxen_net *net,
                                      const voxen_application *application,
                                      const voxen_matrix *grad_inputs,
                                      const voxen_matrix *grad_parameters,
                                      const voxen_matrix *grad_output)
{
    voxen_run *run = NULL;
    const wanted_gradients grad = {grad_inputs, grad_parameters, grad_output};
    const voxen_status status = VOXEN_CALL(ctx, go_backward(ctx, &run, net, application, grad));
    voxen_run_destroy(run);
    return status;
}
