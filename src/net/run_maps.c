/* The maps of a run. All that do not depend on features are asked for before any row count is, so
 * one read-back serves them. */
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

voxen_status voxen_map_of(voxen_context *ctx, voxen_map **map, const voxen_run *run,
                          voxen_value value)
{
    *map = run->slots[value].map;
    return *map ? VOXEN_OK
                : voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                             "node %d is on a field, not on a map; quantize it first", value);
}

voxen_status voxen_locate_reach(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    const voxen_reach *reach = layer->reach;
    voxen_slot *slot = &run->slots[layer->value];
    if (!reach) {
        voxen_adopt_rows(slot, voxen_input_slot(run, layer, 0));
        return VOXEN_OK;
    }
    voxen_map *in;
    VOXEN_TRY(voxen_map_of(ctx, &in, run, layer->node.inputs[0]));
    slot->kernel_map = known_kernel_map(run, in, reach);
    if (!slot->kernel_map) {
        if (run->net->stand_ins && layer->generates)
            VOXEN_TRY(make_stand_in(ctx, &slot->made_map, in, reach, run->net->stand_ins));
        voxen_map *out = slot->made_map;
        if (reach->onto != VOXEN_NO_VALUE)
            VOXEN_TRY(voxen_map_of(ctx, &out, run, reach->onto));
        VOXEN_TRY(relate(ctx, &slot->kernel_map, in, out, reach));
        run->kernel_maps[run->kernel_map_count] = slot->kernel_map;
        run->first_users[run->kernel_map_count++] = layer;
    }
    slot->map = voxen_kernel_map_output(slot->kernel_map);
    return VOXEN_OK;
}

voxen_status voxen_check_shared_rows(voxen_context *ctx, const voxen_run *run,
                                     const voxen_layer *layer)
{
    const voxen_slot *first = voxen_input_slot(run, layer, 0);
    for (int32_t i = 1; i < layer->node.input_count; i++) {
        const voxen_slot *other = voxen_input_slot(run, layer, i);
        if (voxen_same_rows(first, other))
            continue;
        if (first->field || other->field)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "inputs 0 and %d are not on the same field",
                              i);
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "inputs 0 and %d are on different coordinate maps, with ids \"%s\" "
                          "and \"%s\" and tensor strides %d and %d on the first axis",
                          i, voxen_map_id(first->map), voxen_map_id(other->map),
                          voxen_map_tensor_stride(first->map)[0],
                          voxen_map_tensor_stride(other->map)[0]);
    }
    return VOXEN_OK;
}

static voxen_status locate(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    voxen_slot *slot = &run->slots[layer->value];
    if (layer->op->locate) {
        VOXEN_TRY(layer->op->locate(ctx, run, layer));
    } else if (layer->node.input_count > 0) {
        VOXEN_TRY(voxen_check_shared_rows(ctx, run, layer));
        voxen_adopt_rows(slot, voxen_input_slot(run, layer, 0));
    }
    if (layer->generates || layer->op == &voxen_op_union)
        VOXEN_TRY(check_rows(ctx, run, slot->map));
    if (layer->pyramid.levels == 0 || !slot->map)
        return VOXEN_OK;
    return voxen_map_stride_ahead(ctx, slot->map, layer->pyramid.strides, layer->pyramid.levels);
}

static voxen_status count_rows(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    voxen_slot *slot = &run->slots[layer->value];
    if (slot->field)
        slot->rows = slot->field->points.rows;
    else if (layer->node.input_count > 0 && voxen_input_slot(run, layer, 0)->map == slot->map)
        slot->rows = voxen_input_slot(run, layer, 0)->rows;
    else
        return voxen_map_rows(ctx, slot->map, &slot->rows);
    return VOXEN_OK;
}

static voxen_status count_input_rows(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    const voxen_slot *slot = &run->slots[layer->value];
    VOXEN_TRY(count_rows(ctx, run, layer));
    if (slot->value.matrix.rows == slot->rows)
        return VOXEN_OK;
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                      "features has %" PRId64 " rows, but its %s has %" PRId64,
                      slot->value.matrix.rows, slot->field ? "field" : "map", slot->rows);
}

voxen_status voxen_locate_further(voxen_context *ctx, voxen_run *run)
{
    const voxen_net *net = run->net;
    const int32_t first = run->located, prepared = run->kernel_map_count;
    do {
        const voxen_layer *layer = net->layers[run->located++];
        VOXEN_TRY(voxen_blame(ctx, layer, VOXEN_CALL(ctx, locate(ctx, run, layer))));
    } while (run->located < net->layer_count &&
             !net->layers[run->located]->op->locates_by_features);
    if (run->kernel_map_count > prepared)
        VOXEN_TRY(voxen_kernel_map_prepare(
            ctx, run->kernel_maps + prepared, run->kernel_map_count - prepared,
            run->can_go_backward ? VOXEN_PASS_ALL : VOXEN_PASS_FORWARD));
    /* Every input is checked before any step runs. */
    for (int32_t i = 0; first == 0 && i < net->entry_count; i++) {
        const voxen_layer *input = net->layers[net->entries[i]];
        VOXEN_TRY(voxen_blame(ctx, input, count_input_rows(ctx, run, input)));
    }
    for (int32_t value = first; value < run->located; value++)
        VOXEN_TRY(count_rows(ctx, run, net->layers[value]));
    return VOXEN_OK;
}
