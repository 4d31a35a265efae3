/* The maps of a run. All are asked for before any row count is, so one read-back serves them. */
#include "coords/manager.h"
#include "net/reach.h"
#include "net/run.h"

#include <inttypes.h>

/* Most layers repeat an earlier one's window on the same map, and need not ask the manager. */
static voxen_kernel_map *known_kernel_map(const voxen_run *run, const voxen_map *in,
                                          const voxen_reach *reach)
{
    for (int32_t i = run->kernel_map_count - 1; i >= 0 && !reach->window.expand; i--) {
        const voxen_layer *user = run->first_users[i];
        if (voxen_input_slot(run, user, 0)->map == in &&
            voxen_same_reach(user->reach, reach, run->net->dims))
            return run->kernel_maps[i];
    }
    return NULL;
}

static voxen_status relate(voxen_context *ctx, voxen_kernel_map **kernel_map, voxen_map *in,
                           voxen_map *out, const voxen_reach *reach)
{
    return reach->geometry.struct_size
               ? voxen_kernel_map_from_geometry(ctx, kernel_map, in, out, &reach->geometry)
               : voxen_kernel_map_from_window(ctx, kernel_map, in, out, &reach->window);
}

/* The real sites are generated too, for the memory that this takes. */
static voxen_status make_stand_in(voxen_context *ctx, voxen_map **out, voxen_map *in,
                                  const voxen_reach *reach, const voxen_matrix *coordinates)
{
    voxen_insert_options options = {.struct_size = sizeof options};
    for (int32_t axis = 0; axis < in->set.dims; axis++) {
        const int64_t before = in->set.tensor_stride[axis], stride = reach->window.stride[axis];
        const int64_t after = reach->window.transposed ? before / stride : before * stride;
        options.tensor_stride[axis] = after > INT32_MAX ? INT32_MAX : (int32_t)after;
    }
    voxen_kernel_map *real;
    VOXEN_TRY(voxen_map_insert(ctx, in->manager, out, NULL, coordinates, &options));
    VOXEN_TRY(relate(ctx, &real, in, NULL, reach));
    voxen_kernel_map_release(real);
    return VOXEN_OK;
}

static voxen_status check_rows(voxen_context *ctx, const voxen_run *run, voxen_map *map)
{
    int64_t rows = 0;
    if (run->net->row_limit)
        VOXEN_TRY(voxen_map_rows(ctx, map, &rows));
    if (rows > run->net->row_limit)
        return voxen_fail(ctx, VOXEN_ERR_RANGE, "it has %" PRId64 " rows, but max_rows is %" PRId64,
                          rows, run->net->row_limit);
    return VOXEN_OK;
}

voxen_status voxen_locate_reach(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    const voxen_reach *reach = layer->reach;
    voxen_slot *slot = &run->slots[layer->value];
    voxen_map *in = voxen_input_slot(run, layer, 0)->map;
    if (!reach) {
        slot->map = in;
        return VOXEN_OK;
    }
    slot->kernel_map = known_kernel_map(run, in, reach);
    if (!slot->kernel_map) {
        if (run->net->stand_ins && voxen_generates(reach))
            VOXEN_TRY(make_stand_in(ctx, &slot->made_map, in, reach, run->net->stand_ins));
        voxen_map *out =
            reach->onto == VOXEN_NO_VALUE ? slot->made_map : run->slots[reach->onto].map;
        VOXEN_TRY(relate(ctx, &slot->kernel_map, in, out, reach));
        run->kernel_maps[run->kernel_map_count] = slot->kernel_map;
        run->first_users[run->kernel_map_count++] = layer;
    }
    slot->map = voxen_kernel_map_output(slot->kernel_map);
    return voxen_generates(reach) ? check_rows(ctx, run, slot->map) : VOXEN_OK;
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
        if (layer->op == &voxen_op_union)
            VOXEN_TRY(voxen_blame(ctx, layer, check_rows(ctx, run, run->slots[value].map)));
    }
    if (run->kernel_map_count > 0)
        VOXEN_TRY(
            voxen_kernel_map_prepare(ctx, run->kernel_maps, run->kernel_map_count,
                                     run->can_go_backward ? VOXEN_PASS_ALL : VOXEN_PASS_FORWARD));
    for (int32_t value = 0; value < net->layer_count; value++)
        VOXEN_TRY(count_rows(ctx, run, net->layers[value]));
    return VOXEN_OK;
}
