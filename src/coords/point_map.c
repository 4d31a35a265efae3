#include "coords/point_map.h"

#include "core/check.h"

#include <stdlib.h>

voxen_status voxen_point_map_create(voxen_context *ctx, voxen_point_map **point_map, int64_t points)
{
    voxen_point_map *created = voxen_host_allocate(ctx, 1, sizeof *created, "a point map");
    if (!created)
        return VOXEN_ERR_MEMORY;
    const size_t half = voxen_aligned((size_t)points * sizeof(int32_t));
    const voxen_status status =
        voxen_buffer_allocate(ctx, &created->indices, 2 * half, "the indices of a point map");
    if (status != VOXEN_OK) {
        free(created);
        return status;
    }
    created->segments.size = points;
    if (points > 0) {
        created->unique = created->indices.data;
        created->segments.owner = created->unique + half / sizeof(int32_t);
    }
    *point_map = created;
    return VOXEN_OK;
}

void voxen_point_map_release(voxen_point_map *point_map)
{
    if (!point_map)
        return;
    if (point_map->map) {
        voxen_manager_free_buffer(point_map->map->manager, &point_map->lists);
        voxen_manager_free_buffer(point_map->map->manager, &point_map->indices);
        voxen_map_release(point_map->map);
    }
    voxen_buffer_free(&point_map->indices);
    free(point_map);
}

voxen_status voxen_point_map_open(voxen_context *ctx, voxen_point_map *point_map)
{
    VOXEN_CHECK_NOT_NULL(ctx, point_map);
    voxen_map *map = point_map->map;
    VOXEN_TRY(voxen_manager_enter(ctx, map->manager, "point_map"));
    VOXEN_TRY(voxen_map_fetch(ctx, map));
    if (point_map->segments.count != map->set.host.rows) /* Prepared maps are only read. */
        point_map->segments.count = map->set.host.rows;
    return VOXEN_OK;
}

voxen_status voxen_point_map_build_lists(voxen_context *ctx, voxen_point_map *point_map)
{
    voxen_segments *segments = &point_map->segments;
    if (point_map->lists.data || segments->size == 0)
        return VOXEN_OK;
    const size_t starts_bytes = voxen_aligned((size_t)(segments->count + 1) * sizeof(int32_t));
    VOXEN_TRY(voxen_buffer_allocate(ctx, &point_map->lists,
                                    starts_bytes + (size_t)segments->size * sizeof(int32_t),
                                    "the lists of a point map"));
    segments->starts = point_map->lists.data;
    segments->members = segments->starts + starts_bytes / sizeof(int32_t);
    const voxen_status status = VOXEN_CALL(ctx, ctx->primitives->build_segments(ctx, segments));
    if (status != VOXEN_OK)
        voxen_buffer_free(&point_map->lists);
    voxen_manager_mark_built(ctx, point_map->map->manager);
    return status;
}

static voxen_status prepare(voxen_context *ctx, voxen_point_map *point_map)
{
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    VOXEN_TRY(voxen_point_map_build_lists(ctx, point_map));
    return ctx->primitives->open_libraries ? ctx->primitives->open_libraries(ctx) : VOXEN_OK;
}

voxen_status voxen_point_map_prepare(voxen_context *ctx, voxen_point_map *point_map)
{
    return VOXEN_CALL(ctx, prepare(ctx, point_map));
}

static voxen_status view_indices(voxen_context *ctx, voxen_point_map *point_map,
                                 voxen_matrix *unique, voxen_matrix *inverse)
{
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    const voxen_segments *segments = &point_map->segments;
    if (unique)
        *unique = voxen_device_matrix(ctx, point_map->unique, segments->count, 1, VOXEN_I32);
    if (inverse)
        *inverse = voxen_device_matrix(ctx, segments->owner, segments->size, 1, VOXEN_I32);
    return VOXEN_OK;
}

voxen_status voxen_point_map_indices(voxen_context *ctx, voxen_point_map *point_map,
                                     voxen_matrix *unique, voxen_matrix *inverse)
{
    return VOXEN_CALL(ctx, view_indices(ctx, point_map, unique, inverse));
}
