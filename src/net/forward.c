/* The forward pass, and the life of a run. */
#include "coords/insert.h"
#include "coords/manager.h"
#include "core/check.h"
#include "core/matrix.h"
#include "net/run.h"
#include "voxen/point_map.h"

#include <stdlib.h>

static const voxen_manager *manager_of(const voxen_tensor *tensor)
{
    return tensor->field ? tensor->field->manager : tensor->map->manager;
}

static voxen_status check_field(voxen_context *ctx, const voxen_point_field *field)
{
    VOXEN_CHECK_NOT_NULL(ctx, field->manager);
    if (field->points.dtype != VOXEN_F32 && field->points.dtype != VOXEN_F64)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "a field's points must be f32 or f64");
    return voxen_check_points(ctx, &field->points, field->manager->dims);
}

static voxen_status check_input(voxen_context *ctx, const voxen_net *net, const voxen_tensor *input,
                                const voxen_layer *layer, const voxen_tensor *first)
{
    if (layer->takes_field ? !input->field || input->map : !input->map || input->field)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "input->%s must not be null, and input->%s must",
                          layer->takes_field ? "field" : "map",
                          layer->takes_field ? "map" : "field");
    if (input->field)
        VOXEN_TRY(check_field(ctx, input->field));
    if (manager_of(input) != manager_of(first))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "it and the first input belong to different managers");
    if (manager_of(input)->dims != net->dims)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "the %s has %d axes, but the network has %d",
                          input->field ? "field" : "map", manager_of(input)->dims, net->dims);
    VOXEN_TRY(voxen_check_float_dtype(ctx, "features", input->features.dtype));
    return voxen_check_matrix(ctx, "features", &input->features, VOXEN_ANY, layer->channels,
                              first->features.dtype);
}

static voxen_status check_arguments(voxen_context *ctx, const voxen_net *net,
                                    const voxen_tensor *inputs, int32_t input_count, uint32_t mode)
{
    if (mode & ~(uint32_t)VOXEN_RUN_TRAINING)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "mode %u has unknown bits", mode);
    if (input_count != net->entry_count)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "input_count is %d, but the network takes %d",
                          input_count, net->entry_count);
    VOXEN_CHECK_NOT_NULL(ctx, inputs);
    for (int32_t i = 0; i < input_count; i++) {
        const voxen_layer *layer = net->layers[net->entries[i]];
        VOXEN_TRY(voxen_blame(ctx, layer, check_input(ctx, net, &inputs[i], layer, inputs)));
    }
    return voxen_check_precision(ctx, net, inputs[0].features.dtype);
}

/* A run, followed in the same allocation by its arrays. */
static voxen_run *create_run(voxen_context *ctx, voxen_net *net, const voxen_tensor *inputs,
                             uint32_t mode)
{
    const size_t count = (size_t)net->layer_count;
    const size_t bytes = sizeof(voxen_run) + (size_t)net->output_count * sizeof(voxen_tensor) +
                         count * (sizeof(voxen_slot) + 2 * sizeof(void *));
    voxen_run *run = voxen_host_allocate(ctx, 1, bytes, "a run");
    if (!run)
        return NULL;
    run->outputs = (voxen_tensor *)(run + 1);
    run->slots = (voxen_slot *)(run->outputs + net->output_count);
    run->kernel_maps = (voxen_kernel_map **)(run->slots + count);
    run->first_users = (const voxen_layer **)(run->kernel_maps + count);

    run->net = net;
    run->pool.net = net;
    run->plan = mode == VOXEN_RUN_INFERENCE ? &net->inference : &net->training;
    run->dtype = inputs[0].features.dtype;
    run->batch_statistics = mode & VOXEN_RUN_BATCH_STATISTICS;
    run->can_go_backward = mode & VOXEN_RUN_GRADIENTS;
    run->frozen = mode == VOXEN_RUN_INFERENCE && net->frozen && net->frozen_dtype == run->dtype &&
                  (run->dtype != VOXEN_F32 || net->frozen_allows_tf32 == ctx->allows_tf32);
    run->updates = net->updates;
    for (size_t value = 0; value < count; value++) {
        const voxen_residence *placement = &run->plan->placements[value];
        run->slots[value].reads_left =
            placement->forward_reads + (run->can_go_backward ? placement->backward_reads : 0);
    }
    for (int32_t i = 0; i < net->entry_count; i++) {
        voxen_slot *slot = &run->slots[net->entries[i]];
        slot->map = voxen_map_retain(inputs[i].map);
        slot->field = inputs[i].field;
        slot->value = voxen_borrow(&inputs[i].features);
    }
    return run;
}

void voxen_run_destroy(voxen_run *run)
{
    if (!run)
        return;
    const voxen_net *net = run->net;
    for (int32_t value = 0; value < net->layer_count; value++) {
        voxen_slot *slot = &run->slots[value];
        voxen_pool_drop(&run->pool, &slot->value);
        voxen_pool_drop(&run->pool, &slot->gradient);
        voxen_point_map_release(slot->links[0]);
        voxen_point_map_release(slot->links[1]);
        voxen_map_release(slot->made_map);
    }
    voxen_pool_trim(&run->pool);
    voxen_net_free_buffer(net, &run->statistics);
    for (int32_t i = 0; i < run->kernel_map_count; i++)
        voxen_kernel_map_release(run->kernel_maps[i]);
    for (int32_t i = 0; i < net->entry_count; i++)
        voxen_map_release(run->slots[net->entries[i]].map);
    free(run);
}

void voxen_finish_read(voxen_run *run, voxen_slot *slot)
{
    if (--slot->reads_left == 0)
        voxen_pool_drop(&run->pool, &slot->value);
}

voxen_status voxen_take_like(voxen_context *ctx, voxen_run *run, voxen_held *held,
                             const voxen_slot *slot)
{
    const int32_t channels = run->net->layers[slot - run->slots]->channels;
    return voxen_pool_take(ctx, &run->pool, held, slot->rows, channels, run->dtype);
}

/* Gives a value its memory. The first part of a concatenation brings that of the whole. */
static voxen_status place(voxen_context *ctx, voxen_run *run, voxen_value value)
{
    const voxen_residence *placement = &run->plan->placements[value];
    voxen_slot *home = &run->slots[placement->home];
    if (!home->value.present)
        VOXEN_TRY(voxen_take_like(ctx, run, &home->value, home));
    if (placement->home != value)
        run->slots[value].value = voxen_hold_columns(&home->value, placement->first_column,
                                                     run->net->layers[value]->channels);
    return VOXEN_OK;
}

static voxen_status make_epilogue(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                                  voxen_epilogue *epilogue)
{
    const voxen_net *net = run->net;
    if (step->norm && run->frozen) {
        *epilogue = voxen_norm_epilogue(net, step, net->frozen_statistics.data);
    } else if (step->norm) {
        if (run->batch_statistics)
            VOXEN_TRY(voxen_measure_norm(ctx, run, step->norm));
        *epilogue = voxen_norm_epilogue(net, step, run->statistics.data);
    } else if (step->head->bias) {
        epilogue->shift = step->head->bias->view.value.data;
    }
    if (step->residual != VOXEN_NO_VALUE)
        epilogue->residual = &run->slots[step->residual].value.matrix;
    epilogue->relu = step->relu;
    return VOXEN_OK;
}

static voxen_status run_step(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    voxen_slot *result = &run->slots[step->result];
    voxen_epilogue epilogue = {0};
    VOXEN_TRY(place(ctx, run, step->result));
    VOXEN_TRY(make_epilogue(ctx, run, step, &epilogue));
    VOXEN_TRY(step->head->op->forward(ctx, run, step, &result->value.matrix, &epilogue));

    for (int32_t i = 0; i < step->input_count; i++)
        voxen_finish_read(run, voxen_input_slot(run, step->head, i));
    if (step->residual != VOXEN_NO_VALUE)
        voxen_finish_read(run, &run->slots[step->residual]);
    if (result->reads_left == 0)
        voxen_pool_drop(&run->pool, &result->value);
    return VOXEN_OK;
}

static voxen_status publish_output(voxen_context *ctx, voxen_run *run, int32_t index)
{
    const voxen_value value = run->net->outputs[index];
    voxen_slot *slot = &run->slots[value];
    if (!slot->value.block) {
        /* An input: the caller's features need not last as long as the run. */
        const voxen_matrix given = slot->value.matrix;
        VOXEN_TRY(voxen_take_like(ctx, run, &slot->value, slot));
        VOXEN_TRY(voxen_affine(ctx, &slot->value.matrix, &given, NULL));
    }
    run->outputs[index] = (voxen_tensor){slot->map, slot->value.matrix, slot->field};
    return VOXEN_OK;
}

static voxen_status run_plan(voxen_context *ctx, voxen_run *run)
{
    voxen_net *net = run->net;
    int32_t unpacked = run->frozen ? run->plan->step_count : 0;
    /* First what needs no maps: a GPU does that while the host asks for them. */
    if (!run->frozen) {
        VOXEN_TRY(voxen_pack_ahead(ctx, run, &unpacked, false));
        VOXEN_TRY(voxen_allocate_statistics(ctx, net, &run->statistics));
    }
    if (!run->frozen && !run->batch_statistics)
        VOXEN_TRY(voxen_fold_norms(ctx, net, run->plan, run->statistics.data));
    VOXEN_TRY(voxen_locate_further(ctx, run));
    if (run->batch_statistics)
        voxen_net_thaw(net);

    for (int32_t i = 0; i < run->plan->step_count; i++) {
        const voxen_step *step = &run->plan->steps[i];
        while (step->result >= run->located)
            VOXEN_TRY(voxen_locate_further(ctx, run));
        if (i == unpacked)
            VOXEN_TRY(voxen_pack_ahead(ctx, run, &unpacked, false));
        /* A call of its own, so that its scratch is given back before the next step. */
        VOXEN_TRY(voxen_blame(ctx, step->head, VOXEN_CALL(ctx, run_step(ctx, run, step))));
    }
    for (int32_t i = 0; i < net->output_count; i++)
        VOXEN_TRY(publish_output(ctx, run, i));
    voxen_pool_trim(&run->pool);
    return VOXEN_OK;
}

static voxen_status forward(voxen_context *ctx, voxen_net *net, voxen_run **run,
                            const voxen_tensor *inputs, int32_t input_count, uint32_t mode)
{
    VOXEN_CHECK_NOT_NULL(ctx, run);
    *run = NULL;
    VOXEN_TRY(voxen_net_enter(ctx, net));
    VOXEN_TRY(check_arguments(ctx, net, inputs, input_count, mode));
    voxen_run *fresh = create_run(ctx, net, inputs, mode);
    if (!fresh)
        return VOXEN_ERR_MEMORY;
    const voxen_status status = run_plan(ctx, fresh);
    voxen_buffer_free(&fresh->packed_weights);
    if (status == VOXEN_OK)
        *run = fresh;
    else
        voxen_run_destroy(fresh);
    return status;
}

voxen_status voxen_net_forward(voxen_context *ctx, voxen_net *net, voxen_run **run,
                               const voxen_tensor *inputs, int32_t input_count, uint32_t mode)
{
    return VOXEN_CALL(ctx, forward(ctx, net, run, inputs, input_count, mode));
}

const voxen_tensor *voxen_run_output(const voxen_run *run, int32_t index)
{
    return run && index >= 0 && index < run->net->output_count ? &run->outputs[index] : NULL;
}

voxen_map *voxen_run_map(const voxen_run *run, voxen_value value)
{
    return run && value >= 0 && value < run->net->layer_count ? run->slots[value].map : NULL;
}
