/* The inside of a point map. */
#ifndef VOXEN_COORDS_POINT_MAP_H
#define VOXEN_COORDS_POINT_MAP_H

#include "coords/manager.h"

struct voxen_point_map {
    voxen_manager *manager; /* A reference. It orders the streams. */
    voxen_map *map;         /* Of an insertion, a reference: its rows are the voxels. */
    voxen_buffer unique;    /* Likewise. */
    voxen_links links;
    voxen_order *orders;
    bool reads_first; /* See voxen_duplicates_read_first(). */
};

/* Makes a point map without links. */
voxen_status voxen_point_map_create(voxen_context *ctx, voxen_point_map **point_map,
                                    voxen_manager *manager);

/* Hands `made` to the caller if `status` is VOXEN_OK and it is wanted, and else releases it. */
voxen_status voxen_point_map_deliver(voxen_context *ctx, voxen_point_map **point_map,
                                     voxen_point_map *made, voxen_status status);

/* Checks the handle and completes its counts. */
voxen_status voxen_point_map_open(voxen_context *ctx, voxen_point_map *point_map);

/* Likewise, and checks that no point has several voxels. */
voxen_status voxen_point_map_open_simple(voxen_context *ctx, voxen_point_map *point_map);

static inline voxen_status voxen_lists_by_voxel(voxen_context *ctx, voxen_lists *lists,
                                                voxen_point_map *point_map)
{
    return voxen_links_by_voxel(ctx, point_map->manager, lists, &point_map->links);
}

static inline voxen_status voxen_lists_by_point(voxen_context *ctx, voxen_lists *lists,
                                                voxen_point_map *point_map)
{
    return voxen_links_by_point(ctx, point_map->manager, lists, &point_map->links);
}

#endif
