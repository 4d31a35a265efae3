/* The inside of a manager: what it stores, who keeps that alive, and its order between streams. */
#ifndef VOXEN_COORDS_MANAGER_H
#define VOXEN_COORDS_MANAGER_H

#include "coords/directory.h"
#include "coords/links.h"
#include "coords/order.h"
#include "voxen/kernel_map.h"

#include <pthread.h>

enum { VOXEN_GENERATED_ID_MARK = '#' };

struct voxen_map {
    voxen_manager *manager;
    voxen_list_node in_maps, in_unfetched, in_keys, in_origins; /* The manager's. */
    voxen_list_node in_source;                                  /* Its source's `levels`. */
    voxen_list_node *levels;                                    /* The hidden maps built from it. */
    voxen_list_node *as_query, *as_target;                      /* Its relations. */
    int64_t references;
    bool hidden;       /* Built ahead. It can be reached only from `source`, and dies with it. */
    voxen_map *source; /* Null unless hidden. */
    voxen_coord_set set;
    uint64_t lineage; /* Shared by a root and the levels that were strided from it. */
    bool is_root;
    bool is_measured; /* Whether `extent` is known. */
    voxen_extent extent;
    voxen_order *orders;
    int32_t *origin_rows; /* Of a map from voxen_map_batches(): a copy on the host. */
    int64_t origin_count;
    char id[];
};

typedef struct voxen_relation voxen_relation;

/* A relation read in one direction. It has no count of its own: a reference to it is one reference
 * to each of the two maps. */
struct voxen_kernel_map {
    voxen_relation *relation;
    bool transposed; /* The input is the relation's `query` side. */
};

/* The pairs with target = query * scale + offset[j]. A layer and its transpose share one. */
struct voxen_relation {
    voxen_list_node in_manager, in_query, in_target;
    voxen_map *query;
    voxen_map *target;
    voxen_kernel_map plain;
    voxen_kernel_map transposed;
    voxen_table direct;  /* One row per query row. */
    voxen_table reverse; /* One row per target row. */
    bool identity;       /* Row r meets row r under a single offset, so no table is needed. */
    bool symmetric;      /* `reverse` equals `direct` with the offsets in reverse order. */
    voxen_buffer query_windows; /* The two tables as plain matrices, and the query's cell of each */
    voxen_buffer target_windows; /* target row: see window_lists.c. Built on first use. */
    voxen_links cells;
    int32_t offsets[]; /* Those of `direct`, then room for those of `reverse`. */
};

/* What one stream has contributed to the manager and seen of it, in build numbers. */
typedef struct voxen_stream_record {
    void *stream;
    uint64_t built;
    uint64_t seen;
} voxen_stream_record;

struct voxen_manager {
    voxen_context *ctx; /* Names the back end and device; never used for a call's state. */
    int32_t dims;
    pthread_mutex_t lock; /* Guards what follows, and the maps' counts and links. */
    int64_t references;   /* The caller's, and one for each reference to a map. */
    voxen_list_node *maps;
    voxen_list_node *unfetched; /* Maps whose summary may be outstanding. */
    voxen_directory keys;       /* Maps by tensor stride and id, hidden ones too. */
    voxen_directory origins;    /* Origin maps by their rows. */
    voxen_directory relations;  /* By their two maps. */
    int64_t visits;             /* See voxen_manager_visits(). */
    uint64_t generated_ids;
    uint64_t lineages;
    uint64_t builds;
    voxen_stream_record *streams;
    int32_t stream_count;
};

static inline bool voxen_is_origin(const voxen_map *map)
{
    return map->set.tensor_stride[0] == 0;
}

voxen_manager *voxen_manager_retain(voxen_manager *manager);

/* Checks that `ctx` may use the manager, and makes its stream follow what others have built. */
voxen_status voxen_manager_enter(voxen_context *ctx, voxen_manager *manager, const char *name);

/* Records that work which later calls depend on was queued on the stream of `ctx`. */
void voxen_manager_mark_built(voxen_context *ctx, voxen_manager *manager);

/* Frees a buffer once every stream that may read it has finished doing so. */
void voxen_manager_free_buffer(voxen_manager *manager, voxen_buffer *buffer);

/* A new reference to the visible map with this key, or null. */
voxen_map *voxen_manager_look_up(voxen_manager *manager, const int32_t *tensor_stride,
                                 const char *id);

/* A new reference to the origin map with these rows, or null. */
voxen_map *voxen_manager_look_up_origin(voxen_manager *manager, const int32_t *rows, int64_t count);

/* Lets that look-up find `origin`, which takes `rows`. */
void voxen_manager_add_origin(voxen_map *origin, int32_t *rows, int64_t count);

/* The relation of these maps and this stencil, or null; and storing a new one. The caller holds the
 * lock. */
voxen_relation *voxen_manager_look_up_relation(const voxen_map *query, const voxen_map *target,
                                               const voxen_stencil *stencil);
void voxen_manager_add_relation(voxen_relation *relation);

/* `id` if no map has it with this tensor stride, and else null. */
const char *voxen_manager_free_id(voxen_manager *manager, const int32_t *tensor_stride,
                                  const char *id);

/* A new reference to the map built ahead from `source` with this tensor stride, or null. */
voxen_map *voxen_manager_look_ahead(voxen_map *source, const int32_t *tensor_stride);

/* Makes a map that the manager does not know yet, with room for `capacity` rows. A null `id` asks
 * for a generated one. Follow it with voxen_map_publish() or voxen_map_discard(). */
voxen_status voxen_map_draft(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                             const int32_t *tensor_stride, const char *id, int64_t capacity);

/* Each new level at least doubles the stride of one axis, which stays inside int32. */
enum { VOXEN_MAX_DRAFTS = 31 * VOXEN_MAX_DIMS };

/* Several at once, whose tensor strides are VOXEN_MAX_DIMS apart. */
voxen_status voxen_map_drafts(voxen_context *ctx, voxen_manager *manager, voxen_map **maps,
                              int32_t count, const int32_t *tensor_strides, const char *id,
                              int64_t capacity);

/* Stores a draft, hidden behind `source` unless that is null. The caller gets one reference. */
void voxen_map_publish(voxen_map *map, voxen_map *source);

void voxen_map_discard(voxen_map *map);

/* Lets look-ups find a hidden map. */
void voxen_map_reveal(voxen_map *map);

/* Fetches the summary of `map`, which may be a draft, with all others that are outstanding. */
voxen_status voxen_map_fetch(voxen_context *ctx, voxen_map *map);

/* Gives a fetched draft back the capacity that it did not need. */
voxen_status voxen_map_trim(voxen_context *ctx, voxen_map *map);

#endif
