/* The inside of a run, as operators see it. */
#ifndef VOXEN_NET_RUN_H
#define VOXEN_NET_RUN_H

#include "net/operator.h"
#include "net/pool.h"

/* What a run knows about one node. */
typedef struct voxen_slot {
    voxen_map *map; /* Borrowed from an input's reference or from one of the kernel maps. */
    voxen_kernel_map *kernel_map;
    int64_t rows;
    voxen_held value;
    int32_t reads_left;
    bool wants_gradient;
    voxen_held gradient;
} voxen_slot;

struct voxen_run {
    voxen_net *net;
    const voxen_plan *plan;
    voxen_dtype dtype;
    bool batch_statistics;
    bool frozen;
    bool can_go_backward;
    bool went_backward;
    bool accumulate; /* During the backward pass. */
    int64_t updates; /* The network's, at the forward pass. */

    voxen_slot *slots;
    voxen_tensor *outputs;
    voxen_kernel_map **kernel_maps;  /* One reference to each, */
    const voxen_layer **first_users; /* and the layer that asked for it. */
    int32_t kernel_map_count;
    voxen_block_pool pool;
    voxen_buffer statistics;
};

static inline voxen_slot *voxen_input_slot(const voxen_run *run, const voxen_layer *layer,
                                           int32_t index)
{
    return &run->slots[layer->node.inputs[index]];
}

/* run_maps.c */

/* Gives every slot its map and row count, and prepares the kernel maps. The slots of the inputs
 * already have their maps. */
voxen_status voxen_locate_all(voxen_context *ctx, voxen_run *run);

/* The locate() of an operator that may have a window. */
voxen_status voxen_locate_window(voxen_context *ctx, voxen_run *run, const voxen_layer *layer);

/* forward.c */

/* Notes one read of a value. The last one frees it. */
void voxen_finish_read(voxen_run *run, voxen_slot *slot);

/* An uninitialised matrix of the slot's shape. */
voxen_status voxen_take_like(voxen_context *ctx, voxen_run *run, voxen_held *held,
                             const voxen_slot *slot);

/* backward.c */

/* Treats the gradients of the layer's parameters as zero. */
voxen_status voxen_skip_parameters(voxen_context *ctx, const voxen_run *run,
                                   const voxen_layer *layer);

/* Adds `term` to the slot's gradient, if that is wanted. Drops `term`, also on failure. */
voxen_status voxen_pass_gradient(voxen_context *ctx, voxen_run *run, voxen_slot *slot,
                                 voxen_held term);

/* For an operator that can add while it writes: makes the slot's gradient writable, and moves what
 * it held to `earlier`, which may be "none" or the same memory. The caller drops `earlier`. */
voxen_status voxen_open_gradient(voxen_context *ctx, voxen_run *run, voxen_slot *slot,
                                 voxen_held *earlier);

#endif
