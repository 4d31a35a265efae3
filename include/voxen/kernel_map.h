/* Kernel maps: which input row meets which output row under each offset of a window. */
#ifndef VOXEN_KERNEL_MAP_H
#define VOXEN_KERNEL_MAP_H

#include "voxen/coords.h"

/** Most offsets of one kernel map. */
#define VOXEN_MAX_VOLUME 65535

/** Cached by the manager under its two maps and its full geometry. A reference keeps both maps
 * alive. Its tables are built on first use, or by voxen_kernel_map_prepare(). */
typedef struct voxen_kernel_map voxen_kernel_map;

typedef enum voxen_region {
    /** An odd size is centred, an even one covers 0 to size - 1. The first axis varies fastest. */
    VOXEN_REGION_CUBE = 0,
    /** Odd sizes. The centre, then for each axis +1 to +r and -r to -1. */
    VOXEN_REGION_CROSS = 1,
    /** The window's own list of offsets. */
    VOXEN_REGION_CUSTOM = 2,
} voxen_region;

/** A layer's window in MinkowskiEngine's conventions. Offsets are multiplied by the dilation and by
 * the tensor stride of the finer side. Per-axis values left at 0 mean 1. */
typedef struct voxen_window {
    size_t struct_size;
    int32_t size[VOXEN_MAX_DIMS];
    int32_t stride[VOXEN_MAX_DIMS];
    int32_t dilation[VOXEN_MAX_DIMS];
    voxen_region region;
    bool transposed;
    int32_t offset_count;   /**< For VOXEN_REGION_CUSTOM. */
    const int32_t *offsets; /**< [offset_count][dims], in host memory. Copied. */
    bool expand;            /**< Write to a new map of every site that the input reaches. */
} voxen_window;

/** A cube with the same size and stride on every axis. */
static inline voxen_window voxen_window_cube(int32_t size, int32_t stride)
{
    voxen_window window = {sizeof window, {0}, {0}, {0}, VOXEN_REGION_CUBE, false, 0, NULL, false};
    for (int axis = 0; axis < VOXEN_MAX_DIMS; axis++) {
        window.size[axis] = size;
        window.stride[axis] = stride;
    }
    return window;
}

/** Returns a reference to the kernel map of a layer that reads `in`.
 *
 * Output u reads input u + offset[j]. In a transposed layer, input v feeds output v + offset[j].
 * If `out` is null, a plain layer writes to voxen_map_stride() of `in`. A transposed one writes to
 * the map with the empty id and the tensor stride of `in` divided by the window's; if there is
 * none, it is made from all v + offset[j], ordered by input row and then by offset.
 *
 * With `expand`, the output map is always made, in that order, and gets a generated id if the empty
 * one is taken. A transposed layer is then generative. A plain one writes to those x - offset[j]
 * that are multiples of its output's tensor stride.
 */
VOXEN_API voxen_status voxen_kernel_map_from_window(voxen_context *ctx,
                                                    voxen_kernel_map **kernel_map, voxen_map *in,
                                                    voxen_map *out, const voxen_window *window);

/** The one form behind every kernel map: in = out * scale + offset[j], or, if transposed,
 * out = in * scale + offset[j]. Offsets are in coordinate units. */
typedef struct voxen_geometry {
    size_t struct_size;
    int32_t scale[VOXEN_MAX_DIMS]; /**< Default 1. */
    int32_t offset_count;
    const int32_t *offsets; /**< [offset_count][dims], in host memory. Copied. */
    bool transposed;
    bool bounded; /**< Generate only outputs with lower <= x <= upper on every axis. */
    int32_t lower[VOXEN_MAX_DIMS];
    int32_t upper[VOXEN_MAX_DIMS];
} voxen_geometry;

/** Returns a reference to the kernel map with an explicit geometry.
 *
 * If `out` is null, the output is a new map with a generated id and the tensor stride of `in`. It
 * holds every site that meets an input, ordered by input row and then by offset. A neighbour beyond
 * int32 is absent, but a generated coordinate beyond it is VOXEN_ERR_RANGE.
 */
VOXEN_API voxen_status voxen_kernel_map_from_geometry(voxen_context *ctx,
                                                      voxen_kernel_map **kernel_map, voxen_map *in,
                                                      voxen_map *out,
                                                      const voxen_geometry *geometry);

VOXEN_API void voxen_kernel_map_release(voxen_kernel_map *kernel_map);

/** The two maps, borrowed from the kernel map. */
VOXEN_API voxen_map *voxen_kernel_map_input(const voxen_kernel_map *kernel_map);
VOXEN_API voxen_map *voxen_kernel_map_output(const voxen_kernel_map *kernel_map);

/** The number of offsets. */
VOXEN_API int32_t voxen_kernel_map_volume(const voxen_kernel_map *kernel_map);

/** Bits that name the passes of an operator. */
enum {
    VOXEN_PASS_FORWARD = 1,
    VOXEN_PASS_INPUT_GRADIENT = 2,
    VOXEN_PASS_WEIGHT_GRADIENT = 4,
    VOXEN_PASS_ALL = 7,
};

/** Builds, side by side, the tables that `passes` need from `count` kernel maps of one manager.
 * Afterwards those passes neither wait for this stream nor change the manager, so they can be
 * captured in a CUDA graph or run from several threads. */
VOXEN_API voxen_status voxen_kernel_map_prepare(voxen_context *ctx,
                                                voxen_kernel_map *const *kernel_maps, int32_t count,
                                                uint32_t passes);

/** Writes to `neighbours`, i32 [output rows, volume], the input row that each output row reads
 * under each offset, or -1. */
VOXEN_API voxen_status voxen_kernel_map_neighbours(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                                   const voxen_matrix *neighbours);

#endif
