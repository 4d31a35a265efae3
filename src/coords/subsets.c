/* Pruning a map, and the union of several. */
#include "coords/insert.h"
#include "coords/point_map.h"
#include "core/check.h"
#include "core/matrix.h"

#include <inttypes.h>

static voxen_status fill_pruned(voxen_context *ctx, voxen_map **pruned, voxen_links *links,
                                voxen_map *map, const voxen_matrix *mask)
{
    voxen_matrix coordinates, dense_mask;
    VOXEN_TRY(voxen_map_coordinates(ctx, map, &coordinates));
    VOXEN_TRY(voxen_check_matrix(ctx, "mask", mask, coordinates.rows, 1, VOXEN_I32));
    VOXEN_TRY(voxen_scratch_matrix(ctx, &dense_mask, mask->rows, 1, VOXEN_I32, "a mask"));
    VOXEN_TRY(voxen_matrix_copy(ctx, &dense_mask, mask));
    VOXEN_TRY(voxen_links_select(ctx, links, dense_mask.data, mask->rows));
    voxen_site_job job = {&coordinates, links->entry_voxels, .count = links->points};
    VOXEN_TRY(voxen_make_sites(ctx, &job));
    return voxen_insert_sites(ctx, map->manager, pruned, job.sites, job.count,
                              map->set.tensor_stride, NULL);
}

static voxen_status prune(voxen_context *ctx, voxen_map **pruned, voxen_point_map **point_map,
                          voxen_map *map, const voxen_matrix *mask)
{
    if (point_map)
        *point_map = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, pruned);
    *pruned = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, map);
    voxen_point_map *made;
    VOXEN_TRY(voxen_point_map_create(ctx, &made, map->manager));
    return voxen_point_map_deliver(ctx, point_map, made,
                                   fill_pruned(ctx, pruned, &made->links, map, mask));
}

voxen_status voxen_map_prune(voxen_context *ctx, voxen_map **pruned, voxen_point_map **point_map,
                             voxen_map *map, const voxen_matrix *mask)
{
    return VOXEN_CALL(ctx, prune(ctx, pruned, point_map, map, mask));
}

static voxen_status measure_operands(voxen_context *ctx, int64_t *rows, int32_t *tensor_stride,
                                     voxen_map *const *maps, int32_t count)
{
    VOXEN_CHECK_NOT_NULL(ctx, maps);
    if (count < 1)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "count is %d; a union needs a map", count);
    *rows = 0;
    for (int32_t i = 0; i < count; i++) {
        if (!maps[i] || maps[i]->manager != maps[0]->manager)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "maps[%d] is %s", i,
                              maps[i] ? "of another manager than maps[0]" : "null");
        if (voxen_is_origin(maps[i]) != voxen_is_origin(maps[0]))
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "only one of maps[0] and maps[%d] is an origin map", i);
        int64_t more;
        VOXEN_TRY(voxen_map_rows(ctx, maps[i], &more));
        *rows += more;
        for (int axis = 0; axis < VOXEN_MAX_DIMS; axis++)
            if (i == 0 || maps[i]->set.tensor_stride[axis] < tensor_stride[axis])
                tensor_stride[axis] = maps[i]->set.tensor_stride[axis];
    }
    if (*rows > VOXEN_MAX_ROWS)
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "the maps have %" PRId64 " rows, more than the %d of one insertion",
                          *rows, VOXEN_MAX_ROWS);
    return VOXEN_OK;
}

static voxen_status insert_union(voxen_context *ctx, voxen_map **united, voxen_map *const *maps,
                                 int32_t count)
{
    int32_t tensor_stride[VOXEN_MAX_DIMS];
    int64_t rows;
    VOXEN_TRY(measure_operands(ctx, &rows, tensor_stride, maps, count));
    const size_t row_bytes = (size_t)(1 + maps[0]->set.dims) * sizeof(int32_t);
    char *sites = voxen_scratch(ctx, (size_t)rows * row_bytes, "a union"), *next = sites;
    if (!sites)
        return VOXEN_ERR_MEMORY;
    for (int32_t i = 0; i < count; i++) {
        const size_t bytes = (size_t)maps[i]->set.host.rows * row_bytes;
        VOXEN_TRY(voxen_copy_bytes(ctx, VOXEN_COPY_ON_DEVICE, next, maps[i]->set.coords, bytes));
        next += bytes;
    }
    return voxen_insert_sites(ctx, maps[0]->manager, united, (const int32_t *)sites, rows,
                              tensor_stride, NULL);
}

static voxen_status unite(voxen_context *ctx, voxen_map **united, voxen_point_map **point_maps,
                          voxen_map *const *maps, int32_t count)
{
    const int32_t wanted = point_maps ? count : 0;
    for (int32_t i = 0; i < wanted; i++)
        point_maps[i] = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, united);
    *united = NULL;
    VOXEN_TRY(insert_union(ctx, united, maps, count));

    const voxen_locate_options exactly = {sizeof exactly, .placement = VOXEN_PLACE_EXACTLY};
    voxen_matrix coordinates;
    voxen_status status = voxen_map_coordinates(ctx, *united, &coordinates);
    for (int32_t i = 0; i < wanted && status == VOXEN_OK; i++)
        status = voxen_point_map_locate(ctx, &point_maps[i], maps[i], &coordinates, &exactly);
    if (status == VOXEN_OK)
        return VOXEN_OK;
    for (int32_t i = 0; i < wanted; i++) {
        voxen_point_map_release(point_maps[i]);
        point_maps[i] = NULL;
    }
    voxen_map_release(*united);
    *united = NULL;
    return status;
}

voxen_status voxen_map_union(voxen_context *ctx, voxen_map **united, voxen_point_map **point_maps,
                             voxen_map *const *maps, int32_t count)
{
    return VOXEN_CALL(ctx, unite(ctx, united, point_maps, maps, count));
}
