/* The maps of a run. All that do not depend on features are asked for before any row count is, so
 * one read-back serves them. */
#include "coords/point_map.h"
#include "net/run.h"
#include "voxen/binding.h"

#include <inttypes.h>
#include <string.h>

static voxen_status check_row_limit(voxen_context *ctx, const voxen_run *run, voxen_map *map)
{
    int64_t rows = 0;
    if (run->net->row_limit)
        VOXEN_TRY(voxen_map_rows(ctx, map, &rows));
    if (rows > run->net->row_limit)
        return voxen_fail(ctx, VOXEN_ERR_RANGE, "it has %" PRId64 " rows, but max_rows is %" PRId64,
                          rows, run->net->row_limit);
    return VOXEN_OK;
}

static voxen_status check_operands(voxen_context *ctx, const voxen_run *run,
                                   const voxen_vertex *vertex)
{
    const voxen_operator *op = vertex->layer.op;
    const voxen_slot *first = voxen_input_slot(run, vertex, 0);
    for (int32_t i = 1; i < voxen_feature_inputs(&vertex->layer, vertex->node.input_count); i++) {
        const voxen_slot *other = voxen_input_slot(run, vertex, i);
        if (other->dtype != first->dtype)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "inputs 0 and %d are %s and %s; cast one of them", i,
                              voxen_dtype_name(first->dtype), voxen_dtype_name(other->dtype));
        if (!op->locate)
            VOXEN_TRY(voxen_require_same_rows(ctx, first->on, other->on, i));
    }
    return VOXEN_OK;
}

static voxen_status ask_operator(voxen_context *ctx, voxen_run *run, const voxen_vertex *vertex)
{
    const voxen_layer *layer = &vertex->layer;
    voxen_slot *slot = &run->slots[vertex->value];
    VOXEN_TRY(check_operands(ctx, run, vertex));
    slot->on = voxen_input_slot(run, vertex, 0)->on;
    if (!layer->op->locate)
        return VOXEN_OK;
    voxen_locating place = {layer,
                            &run->store,
                            .finest = run->slots[vertex->base].on.map,
                            .training = run->training,
                            .seed = slot->seed,
                            .dtype = slot->dtype,
                            .result = slot->on};
    for (int32_t i = 0; i < vertex->node.input_count; i++)
        place.inputs[i] = voxen_input_slot(run, vertex, i)->on;
    if (layer->onto != VOXEN_NO_VALUE)
        place.onto = run->slots[layer->onto].on;
    if (layer->op->has_mask)
        place.mask = &voxen_input_slot(run, vertex, vertex->node.input_count - 1)->value.matrix;
    VOXEN_TRY(VOXEN_CALL(ctx, layer->op->locate(ctx, &place)));
    slot->on = place.result;
    slot->maps = place.maps;
    return VOXEN_OK;
}

static voxen_status locate(voxen_context *ctx, voxen_run *run, const voxen_vertex *vertex)
{
    if (!voxen_is_input(vertex))
        VOXEN_TRY(ask_operator(ctx, run, vertex));
    voxen_map *map = run->slots[vertex->value].on.map;
    if (vertex->layer.generates || vertex->layer.op->unites_maps)
        VOXEN_TRY(check_row_limit(ctx, run, map));
    if (vertex->pyramid.levels == 0 || !map)
        return VOXEN_OK;
    return voxen_map_stride_ahead(ctx, map, vertex->pyramid.strides, vertex->pyramid.levels);
}

voxen_status voxen_open_point_maps(voxen_context *ctx, const voxen_maps *maps, voxen_flow flow)
{
    for (int i = 0; i < 2; i++) {
        const bool may_weigh =
            i == 0 && (flow == VOXEN_FLOW_TO_VOXELS || flow == VOXEN_FLOW_TO_POINTS);
        if (maps->point_maps[i])
            VOXEN_TRY((may_weigh ? voxen_point_map_open
                                 : voxen_point_map_open_simple)(ctx, maps->point_maps[i]));
    }
    return VOXEN_OK;
}

static voxen_status count_rows(voxen_context *ctx, voxen_run *run, const voxen_vertex *vertex)
{
    voxen_slot *slot = &run->slots[vertex->value];
    VOXEN_TRY(voxen_open_point_maps(ctx, &slot->maps, vertex->layer.op->info.flow));
    if (slot->on.field)
        slot->rows = slot->on.field->points.rows;
    else if (slot->on.duplicates)
        slot->rows = slot->on.duplicates->links.points;
    else if (!voxen_is_input(vertex) &&
             voxen_same_rows(voxen_input_slot(run, vertex, 0)->on, slot->on))
        slot->rows = voxen_input_slot(run, vertex, 0)->rows;
    else
        return voxen_map_rows(ctx, slot->on.map, &slot->rows);
    return VOXEN_OK;
}

/* Layers with bounds would silently drop the sites beyond. */
static voxen_status check_shape(voxen_context *ctx, voxen_map *map, const int32_t *shape)
{
    int32_t extent[1 + VOXEN_MAX_DIMS] = {INT32_MAX};
    voxen_matrix sites;
    voxen_manager *manager;
    voxen_map *copy;
    VOXEN_TRY(voxen_map_coordinates(ctx, map, &sites));
    memcpy(extent + 1, shape, (size_t)(sites.cols - 1) * sizeof *shape);
    VOXEN_TRY(voxen_manager_create(ctx, &manager, (int32_t)sites.cols - 1));
    voxen_status status = voxen_map_insert_within(ctx, manager, &copy, NULL, &sites, extent);
    voxen_map_release(copy);
    voxen_manager_release(manager);
    if (status != VOXEN_ERR_RANGE)
        return status;
    const voxen_error reason = ctx->error;
    return voxen_fail(
        ctx, status,
        "the cloud lies beyond the spatial shape that the model was exported with (%s)",
        reason.message);
}

static voxen_status count_input_rows(voxen_context *ctx, voxen_run *run, const voxen_vertex *vertex)
{
    const voxen_slot *slot = &run->slots[vertex->value];
    VOXEN_TRY(count_rows(ctx, run, vertex));
    if (vertex->layer.shape && !run->net->trusts_shape)
        VOXEN_TRY(check_shape(ctx, slot->on.map, vertex->layer.shape));
    if (slot->value.matrix.rows == slot->rows)
        return VOXEN_OK;
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                      "features has %" PRId64 " rows, but its %s has %" PRId64,
                      slot->value.matrix.rows, slot->on.field ? "field" : "map", slot->rows);
}

/* Those of the store's entries from `first` on, together. */
static voxen_status prepare_kernel_maps(voxen_context *ctx, const voxen_run *run, int32_t first)
{
    const voxen_map_store *store = &run->store;
    voxen_kernel_map **list = voxen_transient_allocate(
        ctx, (size_t)(store->count - first), sizeof(voxen_kernel_map *), "a list of kernel maps");
    if (!list)
        return VOXEN_ERR_MEMORY;
    int32_t count = 0;
    for (int32_t i = first; i < store->count; i++)
        if (store->entries[i].needs_tables)
            list[count++] = store->entries[i].maps.kernel_map;
    const voxen_status status = voxen_kernel_map_prepare(
        ctx, list, count, run->can_go_backward ? VOXEN_PASS_ALL : VOXEN_PASS_FORWARD);
    voxen_transient_free(ctx, list);
    return status;
}

/* Pair lists may be built beside the rest of the pass. Without those, the tables are built beside
 * the sort, which leaves most of a GPU idle. `first` and `stored` are the first node and entry that
 * have been located since last time. */
static voxen_status build_tables_and_orders(voxen_context *ctx, const voxen_run *run, int32_t first,
                                            int32_t stored)
{
    voxen_order **orders = voxen_transient_allocate(ctx, (size_t)(run->located - first),
                                                    sizeof(voxen_order *), "a list of orders");
    if (!orders)
        return VOXEN_ERR_MEMORY;
    int32_t count = 0;
    for (int32_t value = first; value < run->located; value++)
        if (run->slots[value].maps.order && !run->slots[value].maps.order->storage.data)
            orders[count++] = run->slots[value].maps.order;
    const int64_t earlier = ctx->deferrals;
    if (run->can_go_backward)
        ctx->may_defer = VOXEN_DEFER_PAIR_LISTS;
    else if (count > 0 && !ctx->ledger)
        ctx->may_defer = VOXEN_DEFER_NEIGHBOURS;
    voxen_status status = prepare_kernel_maps(ctx, run, stored);
    ctx->may_defer = VOXEN_DEFER_NOTHING;
    if (status == VOXEN_OK)
        status = voxen_orders_build(ctx, orders, count);
    voxen_transient_free(ctx, orders);
    return run->can_go_backward ? status : voxen_finish_deferred(ctx, earlier, status);
}

voxen_status voxen_locate_further(voxen_context *ctx, voxen_run *run)
{
    const voxen_net *net = run->net;
    const int32_t first = run->located, stored = run->store.count;
    do {
        const voxen_vertex *vertex = net->vertices[run->located++];
        VOXEN_TRY(voxen_blame(ctx, vertex, locate(ctx, run, vertex)));
    } while (run->located < net->vertex_count && !net->vertices[run->located]->layer.op->has_mask);
    VOXEN_TRY(build_tables_and_orders(ctx, run, first, stored));
    /* Every input is checked before any step runs. */
    for (int32_t i = 0; first == 0 && i < net->entry_count; i++) {
        const voxen_vertex *input = net->vertices[net->entries[i]];
        VOXEN_TRY(voxen_blame(ctx, input, count_input_rows(ctx, run, input)));
    }
    for (int32_t value = first; value < run->located; value++)
        VOXEN_TRY(count_rows(ctx, run, net->vertices[value]));
    return VOXEN_OK;
}
