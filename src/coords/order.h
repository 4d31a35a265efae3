/* Orders as the manager keeps them. */
#ifndef VOXEN_COORDS_ORDER_H
#define VOXEN_COORDS_ORDER_H

#include "core/context.h"

/* It belongs to a map, or to a point map into that. */
typedef struct voxen_order {
    struct voxen_order *next;
    voxen_manager *manager;
    voxen_curve_job job;
    voxen_buffer storage;  /* Empty until it is built. */
    int32_t smallest_item; /* 0 until it is asked for. */
} voxen_order;

/* Finds the order or makes it, unbuilt. The options have been read. */
voxen_status voxen_order_request(voxen_context *ctx, voxen_order **order, voxen_map *map,
                                 const voxen_order_options *options);

/* Builds those that are not yet, with as few sorts as it can. They may repeat. */
voxen_status voxen_orders_build(voxen_context *ctx, voxen_order *const *orders, int32_t count);

/* The rows of the smallest item that has any. The first call waits for the stream. */
voxen_status voxen_order_smallest_item(voxen_context *ctx, voxen_order *order, int32_t *rows);

void voxen_orders_free(voxen_order *first);

#endif
