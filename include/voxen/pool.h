/* Local pooling along a kernel map. For global pooling, see voxen_map_batches(). */
#ifndef VOXEN_POOL_H
#define VOXEN_POOL_H

#include "voxen/kernel_map.h"
#include "voxen/quantize.h"

/** What an output row is reduced from. */
typedef enum voxen_pool_extent {
    VOXEN_POOL_WINDOW = 0, /**< The inputs that the kernel map pairs it with, in offset order. */
    /** The rows in its cell of the coarser map's tensor stride, in row order; for a transposed
     * kernel map, its own cell's row. MinkowskiEngine does this when size equals stride. */
    VOXEN_POOL_CELL = 1,
} voxen_pool_extent;

/** `in` and `out` share a floating-point type and a channel count, and must not overlap. A mean
 * divides by the number of inputs that are present. Pooling transpose is a sum over a transposed
 * kernel map. The first call on a kernel map builds lists, and cannot be captured in a graph. */
VOXEN_API voxen_status voxen_pool(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                  const voxen_matrix *out, const voxen_matrix *in,
                                  voxen_reduction reduction, voxen_pool_extent extent);

/** `in` is that of the forward call. Only the maxima read it; otherwise it may be null. */
VOXEN_API voxen_status voxen_pool_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                           const voxen_matrix *grad_in,
                                           const voxen_matrix *grad_out, const voxen_matrix *in,
                                           voxen_reduction reduction, voxen_pool_extent extent);

#endif
