/* A coordinate map's storage, and reading it. */
#include "coords/manager.h"

#include "core/check.h"
#include "core/matrix.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* On a GPU, moving a small map takes longer than making it. */
enum { LEAST_TRIMMED_BYTES = 8 << 20 };

/* The summary comes first, so that a shorter copy of the storage is valid storage. */
static size_t storage_bytes(const voxen_coord_set *set, int64_t rows)
{
    return VOXEN_ALIGNMENT + (size_t)rows * (size_t)(1 + set->dims) * sizeof(int32_t);
}

static void adopt_storage(voxen_coord_set *set, voxen_buffer storage, int64_t capacity)
{
    set->storage = storage;
    set->capacity = capacity;
    set->summary = storage.data;
    set->coords = (int32_t *)((char *)storage.data + VOXEN_ALIGNMENT);
}

static voxen_status draft_without_storage(voxen_context *ctx, voxen_manager *manager,
                                          voxen_map **map, const int32_t *tensor_stride,
                                          const char *id)
{
    char generated[24];
    if (!id) {
        snprintf(generated, sizeof generated, "%c%" PRIu64, VOXEN_GENERATED_ID_MARK,
                 __atomic_add_fetch(&manager->generated_ids, 1, __ATOMIC_RELAXED));
        id = generated;
    }
    const size_t id_bytes = strlen(id) + 1;
    voxen_map *draft =
        voxen_transient_allocate(ctx, 1, sizeof *draft + id_bytes, "a coordinate map");
    if (!draft)
        return VOXEN_ERR_MEMORY;
    memcpy(draft->id, id, id_bytes);
    draft->manager = manager;
    draft->lineage = __atomic_add_fetch(&manager->lineages, 1, __ATOMIC_RELAXED);
    draft->is_root = true;
    voxen_coord_set *set = &draft->set;
    set->dims = manager->dims;
    for (int axis = 0; axis < VOXEN_MAX_DIMS; axis++)
        set->tensor_stride[axis] = axis < set->dims ? tensor_stride[axis] : 1;
    set->host.first_bad_row = UINT32_MAX;
    *map = draft;
    return VOXEN_OK;
}

voxen_status voxen_map_drafts(voxen_context *ctx, voxen_manager *manager, voxen_map **maps,
                              int32_t count, const int32_t *tensor_strides, const char *id,
                              int64_t capacity)
{
    voxen_buffer_part parts[VOXEN_MAX_DRAFTS];
    voxen_status status = VOXEN_OK;
    int32_t made = 0;
    for (; made < count; made++) {
        status = draft_without_storage(ctx, manager, &maps[made],
                                       tensor_strides + (size_t)made * VOXEN_MAX_DIMS, id);
        if (status != VOXEN_OK)
            break;
        voxen_coord_set *set = &maps[made]->set;
        set->fetched = capacity == 0;
        parts[made] = (voxen_buffer_part){&set->storage, storage_bytes(set, capacity)};
    }
    if (status == VOXEN_OK && capacity > 0 && count > 0)
        status = voxen_buffers_allocate(ctx, parts, count, "coordinates");
    for (int32_t i = 0; i < made; i++) {
        if (status != VOXEN_OK) {
            voxen_transient_free(ctx, maps[i]);
            maps[i] = NULL;
        } else if (capacity > 0) {
            adopt_storage(&maps[i]->set, maps[i]->set.storage, capacity);
        }
    }
    return status;
}

voxen_status voxen_map_draft(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                             const int32_t *tensor_stride, const char *id, int64_t capacity)
{
    return voxen_map_drafts(ctx, manager, map, 1, tensor_stride, id, capacity);
}

voxen_status voxen_map_trim(voxen_context *ctx, voxen_map *map)
{
    voxen_coord_set *set = &map->set;
    if (set->is_padded || 2 * (int64_t)set->host.rows >= set->capacity ||
        (ctx->device.type != VOXEN_DEVICE_CPU && set->storage.bytes <= LEAST_TRIMMED_BYTES))
        return VOXEN_OK;
    voxen_buffer storage, old = set->storage;
    VOXEN_TRY(
        voxen_buffer_allocate(ctx, &storage, storage_bytes(set, set->host.rows), "coordinates"));
    const int32_t *coords = set->coords;
    adopt_storage(set, storage, set->host.rows);
    /* The padding between the two was never written. */
    voxen_status status =
        voxen_copy_bytes(ctx, VOXEN_COPY_ON_DEVICE, set->summary, old.data, sizeof *set->summary);
    if (status == VOXEN_OK)
        status = voxen_copy_bytes(ctx, VOXEN_COPY_ON_DEVICE, set->coords, coords,
                                  storage.bytes - VOXEN_ALIGNMENT);
    voxen_buffer_free(&old);
    return status;
}

int32_t voxen_map_dims(const voxen_map *map)
{
    return map ? map->set.dims : 0;
}

const int32_t *voxen_map_tensor_stride(const voxen_map *map)
{
    return map ? map->set.tensor_stride : NULL;
}

const char *voxen_map_id(const voxen_map *map)
{
    return map ? map->id : NULL;
}

static voxen_status open_map(voxen_context *ctx, voxen_map *map)
{
    VOXEN_CHECK_NOT_NULL(ctx, map);
    VOXEN_TRY(voxen_manager_enter(ctx, map->manager, "map"));
    return voxen_map_fetch(ctx, map);
}

static voxen_status count_rows(voxen_context *ctx, voxen_map *map, int64_t *rows)
{
    VOXEN_CHECK_NOT_NULL(ctx, rows);
    VOXEN_TRY(open_map(ctx, map));
    *rows = map->set.host.rows;
    return VOXEN_OK;
}

voxen_status voxen_map_rows(voxen_context *ctx, voxen_map *map, int64_t *rows)
{
    return VOXEN_CALL(ctx, count_rows(ctx, map, rows));
}

static voxen_status view_coordinates(voxen_context *ctx, voxen_map *map, voxen_matrix *coordinates)
{
    VOXEN_CHECK_NOT_NULL(ctx, coordinates);
    VOXEN_TRY(open_map(ctx, map));
    const voxen_coord_set *set = &map->set;
    *coordinates = voxen_device_matrix(ctx, set->coords, set->host.rows, 1 + set->dims, VOXEN_I32);
    return VOXEN_OK;
}

voxen_status voxen_map_coordinates(voxen_context *ctx, voxen_map *map, voxen_matrix *coordinates)
{
    return VOXEN_CALL(ctx, view_coordinates(ctx, map, coordinates));
}

static voxen_status find_rows(voxen_context *ctx, voxen_map *map, const voxen_matrix *rows,
                              const voxen_matrix *query)
{
    VOXEN_TRY(open_map(ctx, map));
    VOXEN_TRY(voxen_check_matrix(ctx, "query", query, VOXEN_ANY, 1 + map->set.dims, VOXEN_I32));
    VOXEN_TRY(voxen_check_matrix(ctx, "rows", rows, query->rows, 1, VOXEN_I32));
    VOXEN_TRY(voxen_check_disjoint(ctx, "rows", rows, "query", query));
    if (query->rows == 0 || map->set.host.rows == 0)
        return voxen_fill_no_row(ctx, rows);
    const bool indexed = map->set.index.data != NULL;
    const voxen_status status = ctx->primitives->find(ctx, &map->set, rows, query);
    if (!indexed)
        voxen_manager_mark_built(ctx, map->manager);
    return status;
}

voxen_status voxen_map_find(voxen_context *ctx, voxen_map *map, const voxen_matrix *rows,
                            const voxen_matrix *query)
{
    return VOXEN_CALL(ctx, find_rows(ctx, map, rows, query));
}
