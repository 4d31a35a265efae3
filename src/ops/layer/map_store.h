/* The maps that the layers of one pass make. A layer that asks what an earlier one did gets the
 * same answer, without a word to the manager. */
#ifndef VOXEN_OPS_LAYER_MAP_STORE_H
#define VOXEN_OPS_LAYER_MAP_STORE_H

#include "ops/layer/operator.h"

typedef enum voxen_map_question {
    VOXEN_ASKED_ONCE, /* Its answer is never used again. */
    VOXEN_ASKED_WINDOW,
    VOXEN_ASKED_ITEMS,
    VOXEN_ASKED_CELLS, /* Of a field's points in a map, */
    VOXEN_ASKED_CORNERS,
    VOXEN_ASKED_SEED,
} voxen_map_question;

typedef struct voxen_stored_maps {
    voxen_map_question question;
    voxen_rows from;
    const voxen_map *onto;
    const struct voxen_layer_window *window;

    voxen_map *map; /* One reference to each of these that is not null. */
    voxen_maps maps;
    bool needs_tables; /* Of its kernel map. */
    uint64_t seed;
} voxen_stored_maps;

enum { VOXEN_STORED_PER_LAYER = 2 };

typedef struct voxen_map_store {
    voxen_stored_maps *entries; /* Zeroed room for VOXEN_STORED_PER_LAYER for each layer. */
    int32_t count;
    /* If set, each generated map has these coordinates in place of its own, and no row is pruned,
     * so that the pass takes the most memory that it can. */
    const voxen_matrix *stand_ins;
} voxen_map_store;

static inline bool voxen_same_rows(voxen_rows a, voxen_rows b)
{
    return a.map == b.map && a.field == b.field && a.duplicates == b.duplicates;
}

/* An empty entry, for maps that the store is to release. */
static inline voxen_stored_maps *voxen_store_entry(voxen_map_store *store)
{
    return &store->entries[store->count++];
}

void voxen_store_release(voxen_map_store *store);

/* `what` starts the message, if the rows are on a field. */
voxen_status voxen_require_map(voxen_context *ctx, const char *what, voxen_rows rows);

/* Likewise, and no two rows may share a site. */
voxen_status voxen_require_sites(voxen_context *ctx, const char *what, voxen_rows rows);

/* Input `index` has the rows of the first. */
voxen_status voxen_require_same_rows(voxen_context *ctx, voxen_rows first, voxen_rows other,
                                     int32_t index);

/* For the layer's window. `out` may be null. */
voxen_status voxen_store_kernel_map(voxen_context *ctx, voxen_map_store *store,
                                    voxen_kernel_map **kernel_map, voxen_map *in, voxen_map *out,
                                    const voxen_layer *layer);

/* That of the first layer that asked for these rows, so that all on them can draw alike. */
uint64_t voxen_store_seed(voxen_locating *place, voxen_rows rows);

/* The batch items of some rows: their origin map, and the point map to it. */
voxen_status voxen_store_items(voxen_context *ctx, voxen_locating *place, voxen_map **origin,
                               voxen_rows rows);

/* Gives `place` the point map from a field to a map. */
voxen_status voxen_store_crossing(voxen_context *ctx, voxen_locating *place,
                                  const voxen_point_field *field, voxen_map *map, bool corners);

/* Likewise to a new map of the field's points, which becomes the result's. */
voxen_status voxen_store_insertion(voxen_context *ctx, voxen_locating *place,
                                   const voxen_point_field *field, const int32_t *tensor_stride,
                                   bool corners);

#endif
