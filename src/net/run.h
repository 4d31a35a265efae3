/* The inside of a run: of a whole network, or of one call on the caller's memory. */
#ifndef VOXEN_NET_RUN_H
#define VOXEN_NET_RUN_H

#include "net/recycler.h"
#include "ops/layer/map_store.h"
#include "ops/parts/weights.h"

/* What a run knows about one node. */
typedef struct voxen_slot {
    voxen_rows on; /* Borrowed. A field is the caller's, and is read in the forward pass only. */
    voxen_maps maps;
    int64_t rows;
    voxen_dtype dtype;
    uint64_t seed;
    voxen_packed_weights packed; /* For the current pass, from voxen_pack_ahead(). */
    voxen_held value;
    voxen_held notes; /* See voxen_layer. */
    int32_t reads_left;
    bool wants_gradient;
    voxen_held gradient;
    const voxen_matrix *destination; /* Of an input's gradient, until something is written there. */
} voxen_slot;

struct voxen_run {
    voxen_context *ctx; /* A reference to the one that made it. */
    voxen_net *net;
    const voxen_plan *plan;
    bool training;
    const voxen_frozen *frozen; /* May be null. For the forward pass only. */
    bool packs_ahead;
    bool can_go_backward;
    bool went_backward;
    bool accumulate; /* During the backward pass. */
    int64_t updates; /* The network's, at the forward pass. */
    voxen_layer_memory memory;
    const voxen_matrix *grad_parameters; /* In place of the network's own, or null. */
    voxen_device_collective collective;  /* Likewise. */
    void *collective_user;

    voxen_slot *slots;
    int32_t located; /* The nodes before this one have their maps and row counts. */
    voxen_tensor *outputs;
    voxen_matrix *operands; /* Room for the inputs of one call. */
    voxen_held deferred[2]; /* What the latest deferred weight gradient reads. */
    voxen_map_store store;
    voxen_recycler recycler;
    voxen_buffer saved;
    voxen_buffer packed_weights;
    voxen_matrix *parameters; /* Null, or all of them, with some in `widened`. */
    voxen_buffer widened;
};

static inline voxen_slot *voxen_input_slot(const voxen_run *run, const voxen_vertex *vertex,
                                           int32_t index)
{
    return &run->slots[vertex->node.inputs[index]];
}

static inline int32_t voxen_channels_of(const voxen_run *run, const voxen_slot *slot)
{
    return run->net->vertices[slot - run->slots]->layer.result.channels;
}

/* Null if the layer is to pack its weights itself. */
static inline const voxen_packed_weights *voxen_packed_of(const voxen_run *run,
                                                          const voxen_vertex *vertex)
{
    return run->frozen        ? run->frozen->packed[vertex->value]
           : run->packs_ahead ? &run->slots[vertex->value].packed
                              : NULL;
}

/* In the arrays of the public calls, an all-zero view means "none". */
static inline bool voxen_is_given(const voxen_matrix *matrices, int32_t index)
{
    return matrices && (matrices[index].data || matrices[index].rows || matrices[index].cols);
}

/* run.c */

/* Its slots have their types, but no rows yet. */
voxen_status voxen_run_create(voxen_context *ctx, voxen_run **made, voxen_net *net,
                              voxen_dtype dtype, uint32_t mode);

/* A step's call, and what that points to. */
typedef struct voxen_step_call {
    voxen_call call;
    voxen_context *ctx;
    const voxen_net *net;
} voxen_step_call;

void voxen_prepare_call(voxen_context *ctx, voxen_step_call *own, voxen_run *run,
                        const voxen_step *step);

/* Notes one read of a value. The last one frees it. */
void voxen_finish_read(voxen_run *run, voxen_slot *slot);

/* An uninitialised matrix of the slot's shape and type. */
voxen_status voxen_take_like(voxen_context *ctx, voxen_run *run, voxen_held *held,
                             const voxen_slot *slot);

/* locate.c */

/* Gives further slots their maps and row counts, and prepares their kernel maps, up to the next
 * node that needs features for that. The slots of the inputs already have their maps or fields.
 * It may leave pair lists deferred. */
voxen_status voxen_locate_further(voxen_context *ctx, voxen_run *run);

/* Checks that the point maps suit the operator, and completes their counts. */
voxen_status voxen_open_point_maps(voxen_context *ctx, const voxen_maps *maps, voxen_flow flow);

/* pack_ahead.c */

/* Packs the weights of several steps, from `*next` on in the order of the pass, in place of those
 * that it packed before. Moves `*next` past them. */
voxen_status voxen_pack_ahead(voxen_context *ctx, voxen_run *run, int32_t *next, bool backward);

/* widen.c: has the run read f32 copies of the parameters that kernels take only so. */
voxen_status voxen_widen_parameters(voxen_context *ctx, voxen_run *run);

/* steps.c */

voxen_status voxen_run_step(voxen_context *ctx, voxen_run *run, const voxen_step *step);

/* Runs step `*next`, with any that are fused to it, and moves past them. The steps before `end`
 * have their weights packed. */
voxen_status voxen_run_steps(voxen_context *ctx, voxen_run *run, int32_t *next, int32_t end);

/* backward.c. The gradients have been checked. */
voxen_status voxen_reverse_plan(voxen_context *ctx, voxen_run *run, const voxen_matrix *grad_inputs,
                                const voxen_matrix *grad_outputs);

#endif
