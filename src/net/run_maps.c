/* The maps of a run. All are asked for before any row count is, so one read-back serves them. */
#include "net/run.h"

#include <string.h>

static bool same_window(const voxen_window *a, const voxen_window *b, int32_t dims)
{
    const size_t bytes = (size_t)dims * sizeof(int32_t);
    if (a->region != b->region || a->transposed != b->transposed ||
        a->offset_count != b->offset_count || memcmp(a->size, b->size, bytes) != 0 ||
        memcmp(a->stride, b->stride, bytes) != 0 || memcmp(a->dilation, b->dilation, bytes) != 0)
        return false;
    return a->region != VOXEN_REGION_CUSTOM ||
           memcmp(a->offsets, b->offsets, (size_t)a->offset_count * bytes) == 0;
}

/* Most layers repeat an earlier one's window on the same map, and need not ask the manager. */
static voxen_kernel_map *known_kernel_map(const voxen_run *run, const voxen_map *in,
                                          const voxen_window *window)
{
    for (int32_t i = run->kernel_map_count - 1; i >= 0; i--) {
        const voxen_layer *user = run->first_users[i];
        if (voxen_input_slot(run, user, 0)->map == in &&
            same_window(user->window, window, run->net->dims))
            return run->kernel_maps[i];
    }
    return NULL;
}

voxen_status voxen_locate_window(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    voxen_slot *slot = &run->slots[layer->value];
    voxen_map *in = voxen_input_slot(run, layer, 0)->map;
    if (!layer->window) {
        slot->map = in;
        return VOXEN_OK;
    }
    slot->kernel_map = known_kernel_map(run, in, layer->window);
    if (!slot->kernel_map) {
        VOXEN_TRY(voxen_kernel_map_from_window(ctx, &slot->kernel_map, in, NULL, layer->window));
        run->kernel_maps[run->kernel_map_count] = slot->kernel_map;
        run->first_users[run->kernel_map_count++] = layer;
    }
    slot->map = voxen_kernel_map_output(slot->kernel_map);
    return VOXEN_OK;
}

static voxen_status locate_on_inputs(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    voxen_map *map = voxen_input_slot(run, layer, 0)->map;
    for (int32_t i = 1; i < layer->node.input_count; i++) {
        const voxen_map *other = voxen_input_slot(run, layer, i)->map;
        if (other != map)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "inputs 0 and %d are on different coordinate maps, with ids \"%s\" "
                              "and \"%s\" and tensor strides %d and %d on the first axis",
                              i, voxen_map_id(map), voxen_map_id(other),
                              voxen_map_tensor_stride(map)[0], voxen_map_tensor_stride(other)[0]);
    }
    run->slots[layer->value].map = map;
    return VOXEN_OK;
}

static voxen_status count_rows(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    voxen_slot *slot = &run->slots[layer->value];
    if (layer->node.input_count == 0 || voxen_input_slot(run, layer, 0)->map != slot->map)
        return voxen_map_rows(ctx, slot->map, &slot->rows);
    slot->rows = voxen_input_slot(run, layer, 0)->rows;
    return VOXEN_OK;
}

voxen_status voxen_locate_all(voxen_context *ctx, voxen_run *run)
{
    const voxen_net *net = run->net;
    for (int32_t i = 0; i < net->entry_count; i++) {
        const voxen_entry *entry = &net->entries[i];
        if (entry->levels > 0)
            VOXEN_TRY(voxen_map_stride_ahead(ctx, run->slots[entry->value].map, entry->strides,
                                             entry->levels));
    }
    for (int32_t value = 0; value < net->layer_count; value++) {
        const voxen_layer *layer = net->layers[value];
        if (layer->op == &voxen_op_input)
            continue;
        const voxen_status status = layer->op->locate ? layer->op->locate(ctx, run, layer)
                                                      : locate_on_inputs(ctx, run, layer);
        VOXEN_TRY(voxen_blame(ctx, layer, status));
    }
    if (run->kernel_map_count > 0)
        VOXEN_TRY(
            voxen_kernel_map_prepare(ctx, run->kernel_maps, run->kernel_map_count,
                                     run->can_go_backward ? VOXEN_PASS_ALL : VOXEN_PASS_FORWARD));
    for (int32_t value = 0; value < net->layer_count; value++)
        VOXEN_TRY(count_rows(ctx, run, net->layers[value]));
    return VOXEN_OK;
}
