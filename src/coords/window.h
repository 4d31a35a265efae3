/* Windows: their checks, and the offsets that they stand for. */
#ifndef VOXEN_COORDS_WINDOW_H
#define VOXEN_COORDS_WINDOW_H

#include "core/context.h"
#include "voxen/kernel_map.h"

/* Checks the caller's window and copies it with every default filled in. `offset_count` becomes the
 * number of offsets, whatever the region. Custom offsets stay in the caller's memory. */
voxen_status voxen_read_window(voxen_context *ctx, voxen_window *window, const voxen_window *given,
                               int32_t dims);

voxen_status voxen_check_offsets(voxen_context *ctx, const int32_t *offsets, int32_t count);

/* Fills [offset_count][dims] with the offsets of a window that was read, times its dilation and
 * `tensor_stride`. */
voxen_status voxen_window_offsets(voxen_context *ctx, int32_t *offsets, const voxen_window *window,
                                  int32_t dims, const int32_t *tensor_stride);

#endif
