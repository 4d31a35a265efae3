/* The forward pass. */
#include "coords/insert.h"
#include "coords/manager.h"
#include "core/check.h"
#include "core/matrix.h"
#include "core/random.h"
#include "net/run.h"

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
                                const voxen_vertex *vertex, const voxen_tensor *first)
{
    const voxen_layer *layer = &vertex->layer;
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
    return voxen_check_matrix(ctx, "features", &input->features, VOXEN_ANY, layer->result.channels,
                              voxen_dtype_of(vertex, first->features.dtype));
}

static voxen_status check_arguments(voxen_context *ctx, const voxen_net *net,
                                    const voxen_tensor *inputs, int32_t input_count)
{
    if (input_count != net->entry_count)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "input_count is %d, but the network takes %d",
                          input_count, net->entry_count);
    VOXEN_CHECK_NOT_NULL(ctx, inputs);
    for (int32_t i = 0; i < input_count; i++) {
        const voxen_vertex *vertex = net->vertices[net->entries[i]];
        VOXEN_TRY(voxen_blame(ctx, vertex, check_input(ctx, net, &inputs[i], vertex, inputs)));
    }
    return voxen_check_precision(ctx, net, inputs[0].features.dtype);
}

static void take_inputs(voxen_context *ctx, voxen_run *run, const voxen_tensor *inputs)
{
    voxen_net *net = run->net;
    const voxen_dtype dtype = inputs[0].features.dtype;
    run->recycler.net = net;
    run->store.stand_ins = net->stand_ins;
    run->frozen = run->plan == &net->inference ? voxen_find_frozen(ctx, net, dtype) : NULL;
    run->packs_ahead = !run->frozen;
    run->updates = net->updates;
    for (int32_t value = 0; run->training && value < net->vertex_count; value++) {
        run->slots[value].seed = net->vertices[value]->seed;
        net->vertices[value]->seed = voxen_random_at(~run->slots[value].seed, 0);
    }
    for (int32_t i = 0; i < net->entry_count; i++) {
        voxen_slot *slot = &run->slots[net->entries[i]];
        slot->on = (voxen_rows){voxen_map_retain(inputs[i].map), inputs[i].field,
                                net->vertices[net->entries[i]]->duplicates};
        slot->value = voxen_borrow(&inputs[i].features);
    }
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
    run->outputs[index] = (voxen_tensor){slot->on.map, slot->value.matrix, slot->on.field};
    return VOXEN_OK;
}

static voxen_status run_plan(voxen_context *ctx, voxen_run *run)
{
    voxen_net *net = run->net;
    int32_t unpacked = run->frozen ? run->plan->step_count : 0;
    /* First what needs no maps: a GPU does that while the host asks for them. */
    VOXEN_TRY(voxen_widen_parameters(ctx, run));
    if (run->frozen) {
        run->memory.saved = run->frozen->memory.saved;
    } else {
        VOXEN_TRY(voxen_pack_ahead(ctx, run, &unpacked, false));
        VOXEN_TRY(voxen_allocate_saved(ctx, net, &run->saved, &run->memory));
    }
    if (!run->frozen && !run->training)
        VOXEN_TRY(voxen_fold_norms(ctx, net, run->plan, &run->memory));
    VOXEN_TRY(voxen_locate_further(ctx, run));
    if (run->training)
        voxen_net_thaw(net);

    for (int32_t i = 0; i < run->plan->step_count;) {
        const voxen_step *step = &run->plan->steps[i];
        while (step->result >= run->located)
            VOXEN_TRY(voxen_locate_further(ctx, run));
        if (i == unpacked)
            VOXEN_TRY(voxen_pack_ahead(ctx, run, &unpacked, false));
        /* A call of its own, so that its scratch is given back before the next step. */
        const voxen_status status = VOXEN_CALL(ctx, voxen_run_steps(ctx, run, &i, unpacked));
        VOXEN_TRY(voxen_blame(ctx, step->head, status));
    }
    for (int32_t i = 0; i < net->output_count; i++)
        VOXEN_TRY(publish_output(ctx, run, i));
    voxen_recycler_trim(&run->recycler);
    return VOXEN_OK;
}

static voxen_status forward(voxen_context *ctx, voxen_net *net, voxen_run **run,
                            const voxen_tensor *inputs, int32_t input_count, uint32_t mode)
{
    VOXEN_CHECK_NOT_NULL(ctx, run);
    *run = NULL;
    VOXEN_TRY(voxen_net_enter(ctx, net));
    VOXEN_TRY(check_arguments(ctx, net, inputs, input_count));
    voxen_run *fresh;
    VOXEN_TRY(voxen_run_create(ctx, &fresh, net, inputs[0].features.dtype, mode));
    take_inputs(ctx, fresh, inputs);
    const int64_t earlier = ctx->deferrals;
    const voxen_status status = voxen_finish_deferred(ctx, earlier, run_plan(ctx, fresh));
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
    return run && value >= 0 && value < run->net->vertex_count ? run->slots[value].on.map : NULL;
}
