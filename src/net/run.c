/* The life of a run, and the calls that it makes. */
#include "net/run.h"

#include "core/matrix.h"

#include <stdlib.h>

/* A run is followed in the same allocation by its arrays. */
voxen_status voxen_run_create(voxen_context *ctx, voxen_run **made, voxen_net *net,
                              voxen_dtype dtype, uint32_t mode)
{
    if (mode & ~(uint32_t)VOXEN_RUN_TRAINING)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "mode %u has unknown bits", mode);
    const size_t count = (size_t)net->vertex_count;
    const size_t bytes =
        sizeof(voxen_run) + (size_t)net->output_count * sizeof(voxen_tensor) +
        (size_t)net->most_inputs * sizeof(voxen_matrix) +
        count * (sizeof(voxen_slot) + VOXEN_STORED_PER_LAYER * sizeof(voxen_stored_maps));
    voxen_run *run = *made = voxen_transient_allocate(ctx, 1, bytes, "a run");
    if (!run)
        return VOXEN_ERR_MEMORY;
    run->outputs = (voxen_tensor *)(run + 1);
    run->operands = (voxen_matrix *)(run->outputs + net->output_count);
    run->slots = (voxen_slot *)(run->operands + net->most_inputs);
    run->store.entries = (voxen_stored_maps *)(run->slots + count);

    run->ctx = voxen_context_retain(ctx);
    run->net = net;
    run->plan = mode == VOXEN_RUN_INFERENCE ? &net->inference : &net->training;
    run->training = mode & VOXEN_RUN_BATCH_STATISTICS;
    run->can_go_backward = mode & VOXEN_RUN_GRADIENTS;
    for (size_t value = 0; value < count; value++) {
        const voxen_residence *placement = &run->plan->placements[value];
        run->slots[value].dtype = voxen_dtype_of(net->vertices[value], dtype);
        run->slots[value].reads_left =
            placement->forward_reads + (run->can_go_backward ? placement->backward_reads : 0);
    }
    return VOXEN_OK;
}

void voxen_run_destroy(voxen_run *run)
{
    if (!run)
        return;
    const voxen_net *net = run->net;
    for (int32_t value = 0; value < net->vertex_count; value++) {
        voxen_recycler_drop(&run->recycler, &run->slots[value].value);
        voxen_recycler_drop(&run->recycler, &run->slots[value].notes);
        voxen_recycler_drop(&run->recycler, &run->slots[value].gradient);
    }
    voxen_recycler_trim(&run->recycler);
    voxen_net_free_buffer(net, &run->saved);
    voxen_net_free_buffer(net, &run->widened);
    voxen_transient_free(run->ctx, run->parameters);
    voxen_store_release(&run->store);
    for (int32_t i = 0; i < net->entry_count; i++)
        voxen_map_release(run->slots[net->entries[i]].on.map);
    voxen_context *ctx = run->ctx;
    voxen_transient_free(ctx, run);
    voxen_context_destroy(ctx);
}

void voxen_finish_read(voxen_run *run, voxen_slot *slot)
{
    if (--slot->reads_left == 0)
        voxen_recycler_drop(&run->recycler, &slot->value);
}

/* A GPU moves 16-bit rows such as LitePT's 36 and 252 faster if each starts on a vector, and long
 * ones if they start on a sector of its cache. */
static int64_t stride_of(const voxen_context *ctx, const voxen_run *run, const voxen_slot *slot)
{
    enum { VECTOR_VALUES = 8, SECTOR_VALUES = 16, LONG_ROW = 8 * SECTOR_VALUES };
    const int32_t channels = voxen_channels_of(run, slot);
    if (ctx->backend != VOXEN_BACKEND_CUDA || run->can_go_backward ||
        voxen_dtype_size(slot->dtype) != 2 || channels % (VECTOR_VALUES / 2) != 0)
        return channels;
    for (int32_t i = 0; i < run->net->output_count; i++)
        if (slot == &run->slots[run->net->outputs[i]])
            return channels;
    return voxen_round_up(channels, channels > LONG_ROW ? SECTOR_VALUES : VECTOR_VALUES);
}

voxen_status voxen_take_like(voxen_context *ctx, voxen_run *run, voxen_held *held,
                             const voxen_slot *slot)
{
    const int32_t channels = voxen_channels_of(run, slot);
    const int64_t stride = stride_of(ctx, run, slot);
    VOXEN_TRY(voxen_recycler_take(ctx, &run->recycler, held, slot->rows, stride, slot->dtype,
                                  run->plan->placements[slot - run->slots].slack));
    held->matrix.cols = channels;
    return VOXEN_OK;
}

/* Makes a collective on host memory serve as one on the device's. */
static bool add_up_on_host(void *user, voxen_value node, const voxen_matrix *values)
{
    const voxen_step_call *own = user;
    const int64_t count = values->rows * values->cols;
    double *host = voxen_host_allocate(own->ctx, (size_t)count, sizeof *host, "a norm's sums");
    const voxen_matrix copy = voxen_host_matrix(host, values->rows, values->cols, VOXEN_F64);
    const bool summed = host && voxen_matrix_copy(own->ctx, &copy, values) == VOXEN_OK &&
                        own->net->host_collective(own->net->collective_user, node, host, count) &&
                        voxen_matrix_copy(own->ctx, values, &copy) == VOXEN_OK;
    free(host);
    return summed;
}

static voxen_joint_sum joint_sum_of(const voxen_run *run, voxen_step_call *own, voxen_value node)
{
    const voxen_net *net = run->net;
    if (run->collective)
        return (voxen_joint_sum){run->collective, run->collective_user, node};
    if (net->host_collective)
        return (voxen_joint_sum){add_up_on_host, own, node};
    return (voxen_joint_sum){net->device_collective, net->collective_user, node};
}

void voxen_prepare_call(voxen_context *ctx, voxen_step_call *own, voxen_run *run,
                        const voxen_step *step)
{
    const voxen_vertex *head = step->head;
    const voxen_slot *slot = &run->slots[head->value];
    for (int32_t i = 0; i < step->input_count; i++)
        run->operands[i] = voxen_input_slot(run, head, i)->value.matrix;
    *own = (voxen_step_call){voxen_start_call(run->net, head, &run->memory), ctx, run->net};
    voxen_call *call = &own->call;
    call->inputs = run->operands;
    call->maps = slot->maps;
    call->notes = slot->notes.present ? &slot->notes.matrix : NULL;
    call->out = &run->slots[step->result].value.matrix;
    if (step->residual != VOXEN_NO_VALUE)
        call->epilogue.residual = &run->slots[step->residual].value.matrix;
    call->epilogue.activation = step->activation;
    call->packed = voxen_packed_of(run, head);
    call->training = run->training;
    call->seed = slot->seed;
    call->joint_sum = joint_sum_of(run, own, head->value);
}
