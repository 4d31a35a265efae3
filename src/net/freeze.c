/* Keeping, between runs, what inference would derive from the parameters each time. */
#include "core/check.h"
#include "net/graph.h"

void voxen_net_thaw(voxen_net *net)
{
    if (!net->frozen)
        return;
    voxen_net_settle(net, net->frozen_stream);
    for (int32_t value = 0; value < net->vertex_count; value++) {
        voxen_packed_weights_release(net->vertices[value]->packed);
        net->vertices[value]->packed = NULL;
    }
    voxen_buffer_free(&net->frozen_saved);
    net->frozen = false;
}

static voxen_status derive(voxen_context *ctx, voxen_net *net)
{
    voxen_layer_memory memory = {0};
    VOXEN_TRY(voxen_allocate_saved(ctx, net, &net->frozen_saved, &memory));
    VOXEN_TRY(voxen_fold_norms(ctx, net, &net->inference, &memory));
    for (int32_t i = 0; i < net->inference.step_count; i++) {
        voxen_vertex *head = net->vertices[net->inference.steps[i].head->value];
        if (head->layer.op->weights) {
            const voxen_call call = voxen_start_call(net, head, &memory);
            const voxen_weights weights = head->layer.op->weights(call.layer, call.parameters);
            VOXEN_TRY(voxen_weights_pack(ctx, &head->packed, &weights,
                                         voxen_dtype_of(head, net->frozen_dtype)));
        }
    }
    return VOXEN_OK;
}

static voxen_status freeze(voxen_context *ctx, voxen_net *net, voxen_dtype dtype)
{
    VOXEN_TRY(voxen_net_enter(ctx, net));
    VOXEN_TRY(voxen_check_float_dtype(ctx, "dtype", dtype));
    VOXEN_TRY(voxen_check_precision(ctx, net, dtype));
    voxen_net_thaw(net);
    net->frozen = true;
    net->frozen_dtype = dtype;
    net->frozen_allows_tf32 = ctx->allows_tf32;
    net->frozen_stream = ctx->stream;
    const voxen_status status = derive(ctx, net);
    if (status != VOXEN_OK)
        voxen_net_thaw(net);
    return status;
}

voxen_status voxen_net_freeze(voxen_context *ctx, voxen_net *net, voxen_dtype dtype)
{
    return VOXEN_CALL(ctx, freeze(ctx, net, dtype));
}
