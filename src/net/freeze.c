/* Keeping, between runs, what inference would derive from the parameters each time. */
#include "core/check.h"
#include "net/graph.h"
#include "ops/parts/weights.h"

#include <stdlib.h>

void voxen_frozen_release(voxen_frozen *frozen)
{
    if (!frozen || --frozen->references > 0)
        return;
    for (int32_t value = 0; value < frozen->node_count; value++)
        voxen_packed_weights_release(frozen->packed[value]);
    voxen_buffer_free(&frozen->saved);
    free(frozen);
}

static void drop_frozen(voxen_net *net, voxen_frozen **link)
{
    voxen_frozen *frozen = *link;
    *link = frozen->next;
    voxen_net_settle(net, frozen->stream);
    voxen_frozen_release(frozen);
}

static void drop_unheld(voxen_net *net)
{
    for (voxen_frozen **link = &net->frozen; *link;)
        if ((*link)->references > 1)
            link = &(*link)->next;
        else
            drop_frozen(net, link);
}

void voxen_net_thaw(voxen_net *net)
{
    net->is_frozen = false;
    drop_unheld(net);
}

void voxen_net_free_frozen(voxen_net *net)
{
    while (net->frozen)
        drop_frozen(net, &net->frozen);
}

static bool takes_tf32(const voxen_context *ctx, const voxen_net *net, voxen_dtype dtype)
{
    for (int32_t value = 0; ctx->allows_tf32 && value < net->vertex_count; value++)
        if (net->vertices[value]->layer.op->weights &&
            voxen_dtype_of(net->vertices[value], dtype) == VOXEN_F32)
            return true;
    return false;
}

voxen_frozen *voxen_find_frozen(const voxen_context *ctx, const voxen_net *net, voxen_dtype dtype)
{
    const bool is_tf32 = takes_tf32(ctx, net, dtype);
    voxen_frozen *frozen = net->is_frozen ? net->frozen : NULL;
    while (frozen && (frozen->dtype != dtype || frozen->is_tf32 != is_tf32))
        frozen = frozen->next;
    return frozen;
}

static voxen_status add_frozen(voxen_context *ctx, voxen_net *net, voxen_dtype dtype)
{
    const size_t bytes =
        sizeof(voxen_frozen) + (size_t)net->vertex_count * sizeof(voxen_packed_weights *);
    voxen_frozen *frozen = voxen_host_allocate(ctx, 1, bytes, "a frozen network");
    if (!frozen)
        return VOXEN_ERR_MEMORY;
    *frozen = (voxen_frozen){net->frozen, 1,
                             dtype,       takes_tf32(ctx, net, dtype),
                             ctx->stream, .node_count = net->vertex_count};
    net->frozen = frozen;
    return voxen_allocate_saved(ctx, net, &frozen->saved, &frozen->memory);
}

/* What it has already is written again where it is. */
static voxen_status derive(voxen_context *ctx, const voxen_net *net, voxen_frozen *frozen)
{
    VOXEN_TRY(voxen_fold_norms(ctx, net, &net->inference, &frozen->memory));
    for (int32_t i = 0; i < net->inference.step_count; i++) {
        const voxen_vertex *head = net->inference.steps[i].head;
        if (!head->layer.op->weights)
            continue;
        const voxen_call call = voxen_start_call(net, head, &frozen->memory);
        const voxen_weights weights = head->layer.op->weights(call.layer, call.parameters);
        voxen_packed_weights **packed = &frozen->packed[head->value];
        VOXEN_TRY(*packed ? voxen_pack_into(ctx, *packed, &weights, false, false)
                          : voxen_weights_pack(ctx, packed, &weights,
                                               voxen_dtype_of(head, frozen->dtype)));
    }
    return VOXEN_OK;
}

static voxen_status freeze(voxen_context *ctx, voxen_net *net, voxen_dtype dtype)
{
    VOXEN_TRY(voxen_net_enter(ctx, net));
    VOXEN_TRY(voxen_check_float_dtype(ctx, "dtype", dtype));
    VOXEN_TRY(voxen_check_precision(ctx, net, dtype));
    voxen_net_thaw(net);
    for (voxen_frozen *held = net->frozen; held; held = held->next)
        VOXEN_TRY(derive(ctx, net, held));
    net->is_frozen = true;
    if (voxen_find_frozen(ctx, net, dtype))
        return VOXEN_OK;
    voxen_status status = add_frozen(ctx, net, dtype);
    if (status == VOXEN_OK)
        status = derive(ctx, net, net->frozen);
    if (status != VOXEN_OK)
        drop_unheld(net);
    return status;
}

voxen_status voxen_net_freeze(voxen_context *ctx, voxen_net *net, voxen_dtype dtype)
{
    return VOXEN_CALL(ctx, freeze(ctx, net, dtype));
}
