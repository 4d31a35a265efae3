/* The inside of a run, as operators see it. */
#ifndef VOXEN_NET_RUN_H
#define VOXEN_NET_RUN_H

#include "net/operator.h"
#include "net/pool.h"
#include "ops/weights.h"

/* What a run knows about one node. */
typedef struct voxen_slot {
    voxen_map *map; /* Borrowed from an input's reference or a made map, or from a kernel map. */
    /* In place of a map. The caller's: read in the forward pass only. */
    const voxen_point_field *field;
    voxen_kernel_map *kernel_map;
    voxen_map *made_map; /* One reference to each of these three, if the node made them. */
    voxen_point_map *links[2];
    voxen_point_map *path; /* The links that it works along: its own or an earlier node's. */
    const struct voxen_slot *items_of; /* If it works on the batch items of that slot's rows, */
    voxen_map *origin;                 /* their origin map, borrowed likewise. */
    int64_t rows;
    double joint_rows;           /* Of a norm, over all processes. */
    voxen_packed_weights packed; /* For the current pass, from voxen_pack_ahead(). */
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
    int32_t located; /* The nodes before this one have their maps and row counts. */
    voxen_tensor *outputs;
    voxen_kernel_map **kernel_maps;  /* One reference to each, */
    const voxen_layer **first_users; /* and the layer that asked for it. */
    int32_t kernel_map_count;
    voxen_block_pool pool;
    voxen_buffer statistics;
    voxen_buffer packed_weights;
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

static inline voxen_point_map *voxen_path_of(const voxen_run *run, const voxen_layer *layer)
{
    return run->slots[layer->value].path;
}

/* Whether they are on the same map or field. */
static inline bool voxen_same_rows(const voxen_slot *a, const voxen_slot *b)
{
    return a->map == b->map && a->field == b->field;
}

static inline void voxen_adopt_rows(voxen_slot *slot, const voxen_slot *from)
{
    slot->map = from->map;
    slot->field = from->field;
}

/* run_maps.c */

/* Gives further slots their maps and row counts, and prepares their kernel maps, up to the next
 * node that needs features for that. The slots of the inputs already have their maps or fields. */
voxen_status voxen_locate_further(voxen_context *ctx, voxen_run *run);

/* The map of an earlier node. Fails if that is on a field. */
voxen_status voxen_map_of(voxen_context *ctx, voxen_map **map, const voxen_run *run,
                          voxen_value value);

/* The layer's inputs are all on one map or field. */
voxen_status voxen_check_shared_rows(voxen_context *ctx, const voxen_run *run,
                                     const voxen_layer *layer);

/* The locate() of an operator that may have a reach. */
voxen_status voxen_locate_reach(voxen_context *ctx, voxen_run *run, const voxen_layer *layer);

/* pack_ahead.c */

/* Packs the weights of several steps, from `*next` on in the order of the pass, in place of those
 * that it packed before. Moves `*next` past them. */
voxen_status voxen_pack_ahead(voxen_context *ctx, voxen_run *run, int32_t *next, bool backward);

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
