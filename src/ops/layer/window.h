/* The attributes with which an operator reads its input through a kernel map. */
#ifndef VOXEN_OPS_LAYER_WINDOW_H
#define VOXEN_OPS_LAYER_WINDOW_H

#include "ops/layer/operator.h"

typedef struct voxen_layer_window {
    voxen_window window;     /* Its `transposed` and its offsets hold for a geometry too. */
    voxen_geometry geometry; /* Takes the window's place if it has a struct_size. */
    int32_t dims;
    int32_t offsets[];
} voxen_layer_window;

/* All but the list "offsets". */
extern const voxen_attribute_spec voxen_window_attributes[];

/* Sets the layer's `window` and `generates`. */
voxen_status voxen_read_layer_window(voxen_context *ctx, voxen_layer *layer, int32_t dims);

/* Drops the layer's window if each row meets only itself. */
void voxen_drop_pointwise_window(voxen_layer *layer);

static inline int32_t voxen_layer_volume(const voxen_layer *layer)
{
    return layer->window ? layer->window->window.offset_count : 1;
}

bool voxen_same_window(const voxen_layer_window *a, const voxen_layer_window *b);

/* The locate() of an operator that may have a window. */
voxen_status voxen_locate_window(voxen_context *ctx, voxen_locating *place);

#endif
