/* The manager's life, its look-up by key, and the deaths of maps and kernel maps. */
#include "coords/manager.h"

#include "core/check.h"
#include "voxen/testing.h"

#include <stdlib.h>
#include <string.h>

static voxen_status create_manager(voxen_context *ctx, voxen_manager **manager, int32_t dims)
{
    VOXEN_CHECK_NOT_NULL(ctx, manager);
    *manager = NULL;
    if (dims < 1 || dims > VOXEN_MAX_DIMS)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "dims is %d; use 1 to %d spatial axes", dims,
                          VOXEN_MAX_DIMS);
    voxen_manager *created = voxen_transient_allocate(ctx, 1, sizeof *created, "a manager");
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
    voxen_orders_free(map->orders);
    voxen_manager_free_buffer(map->manager, &map->set.block_index);
    voxen_manager_free_buffer(map->manager, &map->set.index);
    voxen_manager_free_buffer(map->manager, &map->set.storage);
    free(map->origin_rows);
    voxen_transient_free(map->manager->ctx, map);
}

/* What has been taken off the manager's lists, to be freed once the lock is open. */
typedef struct remains {
    voxen_list_node *maps;
    voxen_list_node *relations;
} remains;

static void free_remains(voxen_manager *manager, const remains *dead)
{
    for (voxen_list_node *node = dead->relations; node;) {
        voxen_relation *relation = VOXEN_OWNER(node, voxen_relation, in_manager);
        node = node->next;
        voxen_manager_free_buffer(manager, &relation->direct.neighbours);
        voxen_manager_free_buffer(manager, &relation->direct.pairs);
        voxen_manager_free_buffer(manager, &relation->reverse.neighbours);
        voxen_manager_free_buffer(manager, &relation->query_windows);
        voxen_manager_free_buffer(manager, &relation->target_windows);
        voxen_links_free(manager, &relation->cells);
        voxen_transient_free(manager->ctx, relation);
    }
    for (voxen_list_node *node = dead->maps; node;) {
        voxen_map *map = VOXEN_OWNER(node, voxen_map, in_maps);
        node = node->next;
        voxen_map_discard(map);
    }
}

static bool is_dead(const voxen_map *map)
{
    if (map->references > 0)
        return false;
    return map->hidden ? !map->source : map->id[0] == VOXEN_GENERATED_ID_MARK;
}

static void unlink_relation(voxen_manager *manager, voxen_relation *relation, remains *dead)
{
    manager->visits++;
    voxen_list_remove(&relation->in_query);
    voxen_list_remove(&relation->in_target);
    voxen_directory_remove(&manager->relations, &relation->in_manager);
    voxen_list_add(&dead->relations, &relation->in_manager);
}

static void leave_source(voxen_map *map)
{
    voxen_list_remove(&map->in_source);
    map->source = NULL;
}

/* Takes its relations with it, and the levels built ahead from it that nobody holds. */
static void unlink_map(voxen_manager *manager, voxen_map *first, remains *dead)
{
    voxen_list_node *dying = NULL;
    voxen_list_remove(&first->in_maps);
    voxen_list_add(&dying, &first->in_maps);
    while (dying) {
        voxen_map *map = VOXEN_OWNER(dying, voxen_map, in_maps);
        manager->visits++;
        voxen_list_remove(&map->in_maps);
        voxen_list_add(&dead->maps, &map->in_maps);
        leave_source(map);
        voxen_list_remove(&map->in_unfetched);
        voxen_directory_remove(&manager->keys, &map->in_keys);
        voxen_directory_remove(&manager->origins, &map->in_origins);
        while (map->as_query)
            unlink_relation(manager, VOXEN_OWNER(map->as_query, voxen_relation, in_query), dead);
        while (map->as_target)
            unlink_relation(manager, VOXEN_OWNER(map->as_target, voxen_relation, in_target), dead);
        while (map->levels) {
            voxen_map *level = VOXEN_OWNER(map->levels, voxen_map, in_source);
            leave_source(level);
            if (is_dead(level)) {
                voxen_list_remove(&level->in_maps);
                voxen_list_add(&dying, &level->in_maps);
            }
        }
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
    remains dead = {0};
    while (manager->maps)
        unlink_map(manager, VOXEN_OWNER(manager->maps, voxen_map, in_maps), &dead);
    free_remains(manager, &dead);
    voxen_directory_free(&manager->keys);
    voxen_directory_free(&manager->origins);
    voxen_directory_free(&manager->relations);
    pthread_mutex_destroy(&manager->lock);
    voxen_context *ctx = manager->ctx;
    voxen_transient_free(ctx, manager->streams);
    voxen_transient_free(ctx, manager);
    voxen_context_destroy(ctx);
}

int64_t voxen_manager_visits(voxen_manager *manager)
{
    if (!manager)
        return 0;
    pthread_mutex_lock(&manager->lock);
    const int64_t visits = manager->visits;
    pthread_mutex_unlock(&manager->lock);
    return visits;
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
    remains dead = {0};
    if (is_dead(map))
        unlink_map(manager, map, &dead);
    pthread_mutex_unlock(&manager->lock);
    free_remains(manager, &dead);
    voxen_manager_release(manager);
}

static uint64_t hash_key(const voxen_manager *manager, const int32_t *tensor_stride, const char *id)
{
    const size_t stride_bytes = (size_t)manager->dims * sizeof *tensor_stride;
    return voxen_hash_bytes(voxen_hash_bytes(0, tensor_stride, stride_bytes), id, strlen(id));
}

void voxen_map_publish(voxen_map *map, voxen_map *source)
{
    voxen_manager *manager = map->manager;
    pthread_mutex_lock(&manager->lock);
    map->hidden = source != NULL;
    map->source = source;
    if (source)
        voxen_list_add(&source->levels, &map->in_source);
    if (!map->set.fetched)
        voxen_list_add(&manager->unfetched, &map->in_unfetched);
    voxen_list_add(&manager->maps, &map->in_maps);
    voxen_directory_add(&manager->keys, &map->in_keys,
                        hash_key(manager, map->set.tensor_stride, map->id));
    retain_locked(map);
    pthread_mutex_unlock(&manager->lock);
}

void voxen_map_reveal(voxen_map *map)
{
    pthread_mutex_lock(&map->manager->lock);
    map->hidden = false;
    leave_source(map);
    pthread_mutex_unlock(&map->manager->lock);
}

/* The map with this key that is hidden behind `source`, or visible if that is null. */
static voxen_map *look_up_key(voxen_manager *manager, const int32_t *tensor_stride, const char *id,
                              const voxen_map *source)
{
    const size_t stride_bytes = (size_t)manager->dims * sizeof *tensor_stride;
    voxen_map *found = NULL;
    pthread_mutex_lock(&manager->lock);
    voxen_list_node *node =
        voxen_directory_candidates(&manager->keys, hash_key(manager, tensor_stride, id));
    for (; node && !found; node = node->next, manager->visits++) {
        voxen_map *map = VOXEN_OWNER(node, voxen_map, in_keys);
        if ((source ? map->source == source : !map->hidden) && strcmp(map->id, id) == 0 &&
            memcmp(map->set.tensor_stride, tensor_stride, stride_bytes) == 0)
            found = retain_locked(map);
    }
    pthread_mutex_unlock(&manager->lock);
    return found;
}

voxen_map *voxen_manager_look_up(voxen_manager *manager, const int32_t *tensor_stride,
                                 const char *id)
{
    return look_up_key(manager, tensor_stride, id, NULL);
}

/* A level has the id of its source. */
voxen_map *voxen_manager_look_ahead(voxen_map *source, const int32_t *tensor_stride)
{
    return look_up_key(source->manager, tensor_stride, source->id, source);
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

static size_t origin_bytes(const voxen_manager *manager, int64_t count)
{
    return (size_t)count * (size_t)(1 + manager->dims) * sizeof(int32_t);
}

voxen_map *voxen_manager_look_up_origin(voxen_manager *manager, const int32_t *rows, int64_t count)
{
    const size_t bytes = origin_bytes(manager, count);
    const uint64_t hash = voxen_hash_bytes(0, rows, bytes);
    voxen_map *found = NULL;
    pthread_mutex_lock(&manager->lock);
    voxen_list_node *node = voxen_directory_candidates(&manager->origins, hash);
    for (; node && !found; node = node->next, manager->visits++) {
        voxen_map *map = VOXEN_OWNER(node, voxen_map, in_origins);
        if (map->origin_count == count && memcmp(map->origin_rows, rows, bytes) == 0)
            found = retain_locked(map);
    }
    pthread_mutex_unlock(&manager->lock);
    return found;
}

void voxen_manager_add_origin(voxen_map *origin, int32_t *rows, int64_t count)
{
    voxen_manager *manager = origin->manager;
    const uint64_t hash = voxen_hash_bytes(0, rows, origin_bytes(manager, count));
    pthread_mutex_lock(&manager->lock);
    origin->origin_rows = rows;
    origin->origin_count = count;
    voxen_directory_add(&manager->origins, &origin->in_origins, hash);
    pthread_mutex_unlock(&manager->lock);
}

static uint64_t hash_maps(const voxen_map *query, const voxen_map *target)
{
    const uint64_t hashes[] = {query->in_keys.hash, target->in_keys.hash};
    return voxen_hash_bytes(0, hashes, sizeof hashes);
}

static bool same_stencil(const voxen_stencil *a, const voxen_stencil *b, int32_t dims)
{
    const size_t row_bytes = (size_t)dims * sizeof(int32_t);
    return a->volume == b->volume && memcmp(a->scale, b->scale, row_bytes) == 0 &&
           memcmp(a->offsets, b->offsets, (size_t)a->volume * row_bytes) == 0;
}

voxen_relation *voxen_manager_look_up_relation(const voxen_map *query, const voxen_map *target,
                                               const voxen_stencil *stencil)
{
    voxen_manager *manager = query->manager;
    voxen_list_node *node =
        voxen_directory_candidates(&manager->relations, hash_maps(query, target));
    for (; node; node = node->next) {
        voxen_relation *relation = VOXEN_OWNER(node, voxen_relation, in_manager);
        manager->visits++;
        if (relation->query == query && relation->target == target &&
            same_stencil(&relation->direct.stencil, stencil, manager->dims))
            return relation;
    }
    return NULL;
}

void voxen_manager_add_relation(voxen_relation *relation)
{
    voxen_list_add(&relation->query->as_query, &relation->in_query);
    voxen_list_add(&relation->target->as_target, &relation->in_target);
    voxen_directory_add(&relation->query->manager->relations, &relation->in_manager,
                        hash_maps(relation->query, relation->target));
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
    for (voxen_list_node *node = manager->unfetched, *next; node; node = next, manager->visits++) {
        next = node->next;
        if (VOXEN_OWNER(node, voxen_map, in_unfetched)->set.fetched)
            voxen_list_remove(node);
        else
            capacity++;
    }
    voxen_map **maps =
        voxen_transient_allocate(ctx, capacity, sizeof(voxen_map *), "a list of maps");
    *count = 0;
    for (voxen_list_node *node = manager->unfetched; node && maps; node = node->next)
        maps[(*count)++] = retain_locked(VOXEN_OWNER(node, voxen_map, in_unfetched));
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
    voxen_coord_set **sets = voxen_transient_allocate(ctx, (size_t)count + 1,
                                                      sizeof(voxen_coord_set *), "a list of maps");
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
    voxen_transient_free(ctx, sets);
    voxen_transient_free(ctx, pending);
    return status;
}
