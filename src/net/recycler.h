/* A run's activations and gradients: counted blocks that are used again once nothing holds them. */
#ifndef VOXEN_NET_RECYCLER_H
#define VOXEN_NET_RECYCLER_H

#include "net/graph.h"

typedef struct voxen_block {
    voxen_buffer buffer;
    int32_t holders;
    struct voxen_block *next; /* While it is idle. */
} voxen_block;

typedef struct voxen_recycler {
    const voxen_net *net; /* If the blocks may be used on another stream of its. */
    voxen_block *idle;
} voxen_recycler;

/* A matrix and a hold on its block. All zeros is "none". */
typedef struct voxen_held {
    bool present;
    bool is_writable; /* Though it is the caller's. */
    voxen_matrix matrix;
    voxen_block *block; /* Null for the caller's memory and for an empty matrix. */
} voxen_held;

/* A dense, uninitialised matrix, in a block of at most `slack` times its size. */
voxen_status voxen_recycler_take(voxen_context *ctx, voxen_recycler *recycler, voxen_held *held,
                                 int64_t rows, int64_t cols, voxen_dtype dtype, double slack);

/* Leaves "none", which it also accepts. */
void voxen_recycler_drop(voxen_recycler *recycler, voxen_held *held);

/* Returns the idle blocks to the allocator. */
void voxen_recycler_trim(voxen_recycler *recycler);

/* A further hold, on some of the columns. */
voxen_held voxen_hold_columns(const voxen_held *whole, int64_t first, int64_t count);

static inline voxen_held voxen_hold(const voxen_held *whole)
{
    return voxen_hold_columns(whole, 0, whole->matrix.cols);
}

/* The same hold, which leaves "none" behind. */
static inline voxen_held voxen_move(voxen_held *held)
{
    const voxen_held moved = *held;
    *held = (voxen_held){0};
    return moved;
}

static inline voxen_held voxen_borrow(const voxen_matrix *matrix)
{
    return (voxen_held){.present = true, .matrix = *matrix};
}

/* Whether it can be overwritten without anything else noticing. */
static inline bool voxen_is_sole_holder(const voxen_held *held)
{
    return held->block ? held->block->holders == 1 : held->is_writable;
}

#endif
