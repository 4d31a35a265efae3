/* The manager's life, its look-up by key, and the deaths of maps and kernel maps. */
#include "coords/manager.h"

#include "core/check.h"

#include <stdlib.h>
#include <string.h>

static voxen_status create_manager(voxen_context *ctx, voxen_manager **manager, int32_t dims)
{
    VOXEN_CHECK_NOT_NULL(ctx, manager);
    *manager = NULL;
    if (dims < 1 || dims > VOXEN_MAX_DIMS)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "dims is %d; use 1 to %d spatial axes", dims,
                          VOXEN_MAX_DIMS);
    voxen_manager *created = voxen_host_allocate(ctx, 1, sizeof *created, "a manager");
    if (!created)
        return VOXEN_ERR_MEMORY;
    pthread_mutex_init(&created->lock, NULL);
    created->ctx = voxen_context_retain(ctx);
    created->dims = dims;
    created->references = 1;
    *manager = created;
    return VOXEN_OK;
}

voxen_status voxen_manager_create(voxen_context *ctx, voxen_manager **manager, int32_t dims)
{
    return VOXEN_CALL(ctx, create_manager(ctx, manager, dims));
}

void voxen_map_discard(voxen_map *map)
{
    if (!map)
        return;
    voxen_manager_free_buffer(map->manager, &map->set.block_index);
    voxen_manager_free_buffer(map->manager, &map->set.index);
    voxen_manager_free_buffer(map->manager, &map->set.storage);
    free(map->origin_rows);
    free(map);
}

/* What has been taken off the manager's lists, to be freed once the lock is open. */
typedef struct remains {
    voxen_map *maps;
    voxen_relation *relations;
} remains;

static void free_remains(voxen_manager *manager, remains dead)
{
    while (dead.relations) {
        voxen_relation *relation = dead.relations;
        dead.relations = relation->next;
        voxen_manager_free_buffer(manager, &relation->direct.neighbours);
        voxen_manager_free_buffer(manager, &relation->direct.pairs);
        voxen_manager_free_buffer(manager, &relation->reverse.neighbours);
        voxen_manager_free_buffer(manager, &relation->query_windows);
        voxen_manager_free_buffer(manager, &relation->target_windows);
        voxen_links_free(manager, &relation->cells);
        free(relation);
    }
    while (dead.maps) {
        voxen_map *map = dead.maps;
        dead.maps = map->next;
        voxen_map_discard(map);
    }
}

voxen_manager *voxen_manager_retain(voxen_manager *manager)
{
    pthread_mutex_lock(&manager->lock);
    manager->references++;
    pthread_mutex_unlock(&manager->lock);
    return manager;
}

void voxen_manager_release(voxen_manager *manager)
{
    if (!manager)
        return;
    pthread_mutex_lock(&manager->lock);
    const bool last = --manager->references == 0;
    pthread_mutex_unlock(&manager->lock);
    if (!last)
        return;
    free_remains(manager, (remains){manager->maps, manager->relations});
    voxen_context_destroy(manager->ctx);
    pthread_mutex_destroy(&manager->lock);
    free(manager->streams);
    free(manager);
}

static bool is_dead(const voxen_map *map)
{
    if (map->references > 0)
        return false;
    return map->hidden ? !map->source : map->id[0] == VOXEN_GENERATED_ID_MARK;
}

static void unlink_dependants(voxen_manager *manager, const voxen_map *map, remains *dead)
{
    for (voxen_map *other = manager->maps; other; other = other->next)
        if (other->source == map)
            other->source = NULL;
    for (voxen_relation **link = &manager->relations; *link;) {
        voxen_relation *relation = *link;
        if (relation->query != map && relation->target != map) {
            link = &relation->next;
            continue;
        }
        *link = relation->next;
        relation->next = dead->relations;
        dead->relations = relation;
    }
}

static remains unlink_dead_maps(voxen_manager *manager)
{
    remains dead = {0};
    for (voxen_map **link = &manager->maps; *link;) {
        voxen_map *map = *link;
        if (!is_dead(map)) {
            link = &map->next;
            continue;
        }
        *link = map->next;
        map->next = dead.maps;
        dead.maps = map;
        unlink_dependants(manager, map, &dead);
        link = &manager->maps; /* A level built ahead from it may have died too. */
    }
    return dead;
}

static voxen_map *retain_locked(voxen_map *map)
{
    if (map) {
        map->references++;
        map->manager->references++;
    }
    return map;
}

voxen_map *voxen_map_retain(voxen_map *map)
{
    if (!map)
        return NULL;
    pthread_mutex_lock(&map->manager->lock);
    retain_locked(map);
    pthread_mutex_unlock(&map->manager->lock);
    return map;
}

void voxen_map_release(voxen_map *map)
{
    if (!map)
        return;
    voxen_manager *manager = map->manager;
    pthread_mutex_lock(&manager->lock);
    map->references--;
    const remains dead = is_dead(map) ? unlink_dead_maps(manager) : (remains){0};
    pthread_mutex_unlock(&manager->lock);
    free_remains(manager, dead);
    voxen_manager_release(manager);
}

void voxen_map_publish(voxen_map *map, voxen_map *source)
{
    voxen_manager *manager = map->manager;
    pthread_mutex_lock(&manager->lock);
    map->hidden = source != NULL;
    map->source = source;
    map->next = manager->maps;
    manager->maps = retain_locked(map);
    pthread_mutex_unlock(&manager->lock);
}

void voxen_map_reveal(voxen_map *map)
{
    pthread_mutex_lock(&map->manager->lock);
    map->hidden = false;
    map->source = NULL;
    pthread_mutex_unlock(&map->manager->lock);
}

static bool has_stride(const voxen_map *map, const int32_t *tensor_stride)
{
    const size_t bytes = (size_t)map->set.dims * sizeof *tensor_stride;
    return memcmp(map->set.tensor_stride, tensor_stride, bytes) == 0;
}

voxen_map *voxen_manager_look_up(voxen_manager *manager, const int32_t *tensor_stride,
                                 const char *id)
{
    pthread_mutex_lock(&manager->lock);
    voxen_map *map = manager->maps;
    while (map && (map->hidden || !has_stride(map, tensor_stride) || strcmp(map->id, id) != 0))
        map = map->next;
    retain_locked(map);
    pthread_mutex_unlock(&manager->lock);
    return map;
}

const char *voxen_manager_free_id(voxen_manager *manager, const int32_t *tensor_stride,
                                  const char *id)
{
    voxen_map *holder = id ? voxen_manager_look_up(manager, tensor_stride, id) : NULL;
    if (holder)
        id = NULL;
    voxen_map_release(holder);
    return id;
}

voxen_map *voxen_manager_look_up_origin(voxen_manager *manager, const int32_t *rows, int64_t count)
{
    const size_t bytes = (size_t)count * (size_t)(1 + manager->dims) * sizeof *rows;
    pthread_mutex_lock(&manager->lock);
    voxen_map *map = manager->maps;
    while (map && !(map->origin_rows && map->origin_count == count &&
                    memcmp(map->origin_rows, rows, bytes) == 0))
        map = map->next;
    retain_locked(map);
    pthread_mutex_unlock(&manager->lock);
    return map;
}

voxen_map *voxen_manager_look_ahead(voxen_map *source, const int32_t *tensor_stride)
{
    voxen_manager *manager = source->manager;
    pthread_mutex_lock(&manager->lock);
    voxen_map *map = manager->maps;
    while (map && (map->source != source || !has_stride(map, tensor_stride)))
        map = map->next;
    retain_locked(map);
    pthread_mutex_unlock(&manager->lock);
    return map;
}

static voxen_status find_map(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                             const int32_t *tensor_stride, const char *id)
{
    VOXEN_CHECK_NOT_NULL(ctx, map);
    *map = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, manager);
    VOXEN_CHECK_NOT_NULL(ctx, tensor_stride);
    VOXEN_TRY(voxen_check_owner(ctx, "manager", manager->ctx));
    *map = voxen_manager_look_up(manager, tensor_stride, id ? id : "");
    if (*map)
        return VOXEN_OK;
    return voxen_fail(ctx, VOXEN_ERR_NOT_FOUND, "no map has the tensor stride %s and the id \"%s\"",
                      voxen_format_axes(tensor_stride, manager->dims).text, id ? id : "");
}

voxen_status voxen_manager_find(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                                const int32_t *tensor_stride, const char *id)
{
    return VOXEN_CALL(ctx, find_map(ctx, manager, map, tensor_stride, id));
}

/* Retains every map whose summary is outstanding, so that no other thread frees it meanwhile. */
static voxen_map **retain_unfetched(voxen_context *ctx, voxen_manager *manager, int32_t *count)
{
    pthread_mutex_lock(&manager->lock);
    size_t capacity = 0;
    for (const voxen_map *map = manager->maps; map; map = map->next)
        capacity += !map->set.fetched;
    voxen_map **maps = voxen_host_allocate(ctx, capacity, sizeof(voxen_map *), "a list of maps");
    *count = 0;
    for (voxen_map *map = manager->maps; map && maps; map = map->next)
        if (!map->set.fetched)
            maps[(*count)++] = retain_locked(map);
    pthread_mutex_unlock(&manager->lock);
    return maps;
}

voxen_status voxen_map_fetch(voxen_context *ctx, voxen_map *map)
{
    if (map->set.fetched)
        return VOXEN_OK;
    int32_t count;
    voxen_map **pending = retain_unfetched(ctx, map->manager, &count);
    if (!pending)
        return VOXEN_ERR_MEMORY;
    voxen_coord_set **sets =
        voxen_host_allocate(ctx, (size_t)count + 1, sizeof(voxen_coord_set *), "a list of maps");
    voxen_status status = VOXEN_ERR_MEMORY;
    if (sets) {
        int32_t set_count = 0;
        sets[set_count++] = &map->set;
        for (int32_t i = 0; i < count; i++)
            if (pending[i] != map)
                sets[set_count++] = &pending[i]->set;
        status = ctx->primitives->runtime->fetch_summaries(ctx, sets, set_count);
        for (int32_t i = 0; i < set_count; i++)
            sets[i]->fetched = status == VOXEN_OK;
    }
    for (int32_t i = 0; i < count; i++)
        voxen_map_release(pending[i]);
    free(sets);
    free(pending);
    return status;
}
