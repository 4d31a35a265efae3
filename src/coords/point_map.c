/* A point map's life, and its views. */
#include "coords/point_map.h"

#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"

voxen_status voxen_point_map_create(voxen_context *ctx, voxen_point_map **point_map,
                                    voxen_manager *manager)
{
    *point_map = voxen_transient_allocate(ctx, 1, sizeof **point_map, "a point map");
    if (!*point_map)
        return VOXEN_ERR_MEMORY;
    (*point_map)->manager = voxen_manager_retain(manager);
    return VOXEN_OK;
}

voxen_status voxen_point_map_deliver(voxen_context *ctx, voxen_point_map **point_map,
                                     voxen_point_map *made, voxen_status status)
{
    if (status != VOXEN_OK || !point_map) {
        voxen_point_map_release(made);
        return status;
    }
    voxen_manager_mark_built(ctx, made->manager);
    *point_map = made;
    return VOXEN_OK;
}

void voxen_point_map_release(voxen_point_map *point_map)
{
    if (!point_map)
        return;
    voxen_orders_free(point_map->orders);
    voxen_links_free(point_map->manager, &point_map->links);
    voxen_manager_free_buffer(point_map->manager, &point_map->unique);
    voxen_map_release(point_map->map);
    voxen_manager *manager = point_map->manager;
    voxen_transient_free(manager->ctx, point_map);
    voxen_manager_release(manager);
}

voxen_status voxen_point_map_open(voxen_context *ctx, voxen_point_map *point_map)
{
    VOXEN_CHECK_NOT_NULL(ctx, point_map);
    VOXEN_TRY(voxen_manager_enter(ctx, point_map->manager, "point_map"));
    voxen_map *map = point_map->map;
    if (!map)
        return VOXEN_OK;
    VOXEN_TRY(voxen_map_fetch(ctx, map));
    if (point_map->links.voxels != map->set.host.rows) /* Prepared maps are only read. */
        point_map->links.voxels = map->set.host.rows;
    return VOXEN_OK;
}

voxen_status voxen_point_map_open_simple(voxen_context *ctx, voxen_point_map *point_map)
{
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    if (point_map->links.width != 1)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the point map was made from corners or entries, but this needs one that "
                          "gives each point at most one voxel");
    return VOXEN_OK;
}

static voxen_status prepare(voxen_context *ctx, voxen_point_map *point_map)
{
    voxen_lists lists;
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    VOXEN_TRY(voxen_lists_by_voxel(ctx, &lists, point_map));
    return voxen_lists_by_point(ctx, &lists, point_map);
}

voxen_status voxen_point_map_prepare(voxen_context *ctx, voxen_point_map *point_map)
{
    return VOXEN_CALL(ctx, prepare(ctx, point_map));
}

static voxen_matrix per_entry(const voxen_context *ctx, const voxen_links *links, const void *data,
                              voxen_dtype dtype)
{
    return links->width ? voxen_device_matrix(ctx, data, links->points, links->width, dtype)
                        : voxen_device_matrix(ctx, data, links->size, 1, dtype);
}

static voxen_status view_indices(voxen_context *ctx, voxen_point_map *point_map,
                                 voxen_matrix *unique, voxen_matrix *inverse)
{
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    const voxen_links *links = &point_map->links;
    if (unique)
        *unique = voxen_device_matrix(ctx, point_map->unique.data,
                                      point_map->map ? links->voxels : 0, 1, VOXEN_I32);
    if (inverse)
        *inverse = per_entry(ctx, links, links->entry_voxels, VOXEN_I32);
    return VOXEN_OK;
}

voxen_status voxen_point_map_indices(voxen_context *ctx, voxen_point_map *point_map,
                                     voxen_matrix *unique, voxen_matrix *inverse)
{
    return VOXEN_CALL(ctx, view_indices(ctx, point_map, unique, inverse));
}

static voxen_status view_weights(voxen_context *ctx, voxen_point_map *point_map,
                                 voxen_matrix *weights)
{
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    const voxen_links *links = &point_map->links;
    if (weights)
        *weights = voxen_is_float(links->weight_dtype)
                       ? per_entry(ctx, links, links->weights, links->weight_dtype)
                       : voxen_device_matrix(ctx, NULL, 0, 1, VOXEN_F32);
    return VOXEN_OK;
}

voxen_status voxen_point_map_weights(voxen_context *ctx, voxen_point_map *point_map,
                                     voxen_matrix *weights)
{
    return VOXEN_CALL(ctx, view_weights(ctx, point_map, weights));
}

static voxen_status view_members(voxen_context *ctx, voxen_point_map *point_map,
                                 voxen_matrix *starts, voxen_matrix *members)
{
    voxen_lists lists;
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    VOXEN_TRY(voxen_lists_by_voxel(ctx, &lists, point_map));
    int32_t listed = (int32_t)lists.size;
    if (!lists.complete)
        VOXEN_TRY(voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, &listed, lists.starts + lists.count,
                                   sizeof listed));
    if (starts)
        *starts = voxen_device_matrix(ctx, lists.starts, lists.count + 1, 1, VOXEN_I32);
    if (members)
        *members = voxen_device_matrix(ctx, lists.members, listed, 1, VOXEN_I32);
    return VOXEN_OK;
}

voxen_status voxen_point_map_members(voxen_context *ctx, voxen_point_map *point_map,
                                     voxen_matrix *starts, voxen_matrix *members)
{
    return VOXEN_CALL(ctx, view_members(ctx, point_map, starts, members));
}
