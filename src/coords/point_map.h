/* The inside of a point map. */
#ifndef VOXEN_COORDS_POINT_MAP_H
#define VOXEN_COORDS_POINT_MAP_H

#include "coords/manager.h"

struct voxen_point_map {
    voxen_map *map; /* A reference. */
    int32_t *unique;
    voxen_segments segments; /* `owner` is the inverse index; `count` is set by opening. */
    voxen_buffer indices;    /* Holds `unique` and `owner`. */
    voxen_buffer lists;      /* Holds `starts` and `members`, once they are built. */
};

/* Makes a point map for `points` points, as yet without a map. */
voxen_status voxen_point_map_create(voxen_context *ctx, voxen_point_map **point_map,
                                    int64_t points);

/* Checks the handle and fetches its row count. */
voxen_status voxen_point_map_open(voxen_context *ctx, voxen_point_map *point_map);

/* Builds the lists of an open point map, unless it has them. */
voxen_status voxen_point_map_build_lists(voxen_context *ctx, voxen_point_map *point_map);

#endif
