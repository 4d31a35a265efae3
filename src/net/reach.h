/* The attributes with which an operator reads its input through a kernel map. */
#ifndef VOXEN_NET_REACH_H
#define VOXEN_NET_REACH_H

#include "net/operator.h"

#define VOXEN_REACH_ATTRIBUTES                                                                     \
    "size", "stride", "dilation", "region", "transposed", "offsets", "expand", "scale", "upper",   \
        "onto"

typedef struct voxen_reach {
    voxen_window window;     /* Its `transposed` and its offsets hold for a geometry too. */
    voxen_geometry geometry; /* Takes the window's place if it has a struct_size. */
    voxen_value onto;        /* The node whose map is the output's, or VOXEN_NO_VALUE. */
    int32_t offsets[];
} voxen_reach;

size_t voxen_reach_size(const voxen_node *node);

/* Reads the layer's `config` as a reach, and makes that the layer's. */
voxen_status voxen_read_reach(voxen_context *ctx, const voxen_net *net, voxen_layer *layer);

/* Reads "onto", which may be absent. */
voxen_status voxen_read_onto(voxen_context *ctx, voxen_value *onto, const voxen_layer *layer);
voxen_status voxen_require_onto(voxen_context *ctx, voxen_value onto);

/* Whether each row meets only itself. */
bool voxen_is_pointwise(const voxen_reach *reach, int32_t dims);

/* Whether the output's sites are made from the input's neighbourhoods. */
static inline bool voxen_generates(const voxen_reach *reach)
{
    return reach->onto == VOXEN_NO_VALUE && (reach->window.expand || reach->geometry.struct_size);
}

bool voxen_same_reach(const voxen_reach *a, const voxen_reach *b, int32_t dims);

#endif
