/* The inside of a run, as operators see it. */
#ifndef VOXEN_NET_RUN_H
#define VOXEN_NET_RUN_H

#include "net/operator.h"
#include "net/pool.h"

/* What a run knows about one node. */
typedef struct voxen_slot {
    voxen_map *map; /* Borrowed from an input's reference or a made map, or from a kernel map. */
    voxen_kernel_map *kernel_map;
    voxen_map *made_map; /* One reference to each of these three, if the node made them. */
    voxen_point_map *links[2];
    const voxen_map *items_of;      /* If it works on the batch items of a map, */
    const struct voxen_slot *items; /* this slot has their origin map and the links to it. */
    int64_t rows;
    double joint_rows; /* Of a norm, over all processes. */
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

static inline const voxen_matrix *voxen_input_of(const voxen_run *run, const voxen_layer *layer,
                                                 int32_t index)
{
    return &voxen_input_slot(run, layer, index)->value.matrix;
}

static inline const voxen_matrix *voxen_parameter_of(const voxen_run *run, const voxen_layer *layer,
                                                     int32_t index)
{
    return &voxen_layer_parameter(run->net, layer, index)->view.value;
}

/* run_maps.c */

/* Gives every slot its map and row count, and prepares the kernel maps. The slots of the inputs
 * already have their maps. */
voxen_status voxen_locate_all(voxen_context *ctx, voxen_run *run);

/* The locate() of an operator that may have a reach. */
voxen_status voxen_locate_reach(voxen_context *ctx, voxen_run *run, const voxen_layer *layer);

/* forward.c */

/* Notes one read of a value. The last one frees it. */
void voxen_finish_read(voxen_run *run, voxen_slot *slot);

/* An uninitialised matrix of the slot's shape. */
voxen_status voxen_take_like(voxen_context *ctx, voxen_run *run, voxen_held *held,
                             const voxen_slot *slot);

/* backward.c */

/* The backward() of an operator with one or two inputs and with terms(). */
voxen_status voxen_backward_by_terms(voxen_context *ctx, voxen_run *run, const voxen_step *step);

/* For an operator that cannot add while it writes: gives matrices to write the gradients of its
 * first `count` parameters to, and then adds those where the pass accumulates. */
voxen_status voxen_open_parameter_terms(voxen_context *ctx, const voxen_run *run,
                                        const voxen_layer *layer, voxen_matrix *terms,
                                        int32_t count);
voxen_status voxen_add_parameter_terms(voxen_context *ctx, const voxen_run *run,
                                       const voxen_layer *layer, const voxen_matrix *terms,
                                       int32_t count);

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
