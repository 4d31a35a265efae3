/* Weights: their checks and their packed form. */
#ifndef VOXEN_OPS_PARTS_WEIGHTS_H
#define VOXEN_OPS_PARTS_WEIGHTS_H

#include "core/context.h"
#include "voxen/conv.h"

struct voxen_packed_weights {
    voxen_context *owner; /* A reference, unless the struct lives for one call only. */
    voxen_buffer storage;
    voxen_packed filter;
};

/* Everything about a view but its memory. */
voxen_status voxen_check_weights_shape(voxen_context *ctx, const char *name,
                                       const voxen_weights *weights, int32_t volume);

/* `volume` may be VOXEN_ANY, as above. */
voxen_status voxen_check_weights(voxen_context *ctx, const char *name, const voxen_weights *weights,
                                 int32_t volume);

/* Checked weights that are written: no two of them share an address. */
voxen_status voxen_check_weights_distinct(voxen_context *ctx, const char *name,
                                          const voxen_weights *weights);

/* The addresses that checked weights span, as a one-row matrix. */
voxen_matrix voxen_weights_extent(const voxen_weights *weights);

/* `swapped` exchanges the input and output channels, and `mirrored` reverses the offsets. */
voxen_filter voxen_weights_filter(const voxen_weights *weights, bool swapped, bool mirrored);

/* Sets all of `packed` but its memory, and returns the bytes that it needs. */
size_t voxen_plan_weights(voxen_context *ctx, voxen_packed_weights *packed,
                          const voxen_weights *weights, voxen_dtype dtype, bool swapped);

/* `packed` has been planned, and has its memory. */
voxen_status voxen_pack_into(voxen_context *ctx, const voxen_packed_weights *packed,
                             const voxen_weights *weights, bool swapped, bool mirrored);

/* Packs into scratch. */
voxen_status voxen_pack_for_call(voxen_context *ctx, voxen_packed_weights *packed,
                                 const voxen_weights *weights, voxen_dtype dtype, bool swapped,
                                 bool mirrored);

#endif
