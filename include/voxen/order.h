/* Orders: the rows of a 3-D map, sorted by batch item and then along a space-filling curve.
 *
 * A row's cell is its coordinate over the tensor stride, rounded down. An axis with negative cells
 * is moved up until its lowest is 0. The curve fills a cube of 2^depth cells a side, where the
 * depth is the bit length of the largest cell plus one. Codes are those of Point Transformer V3.
 */
#ifndef VOXEN_ORDER_H
#define VOXEN_ORDER_H

#include "voxen/coords.h"

/** The numbers are part of the model format. */
typedef enum voxen_curve {
    VOXEN_CURVE_Z = 0,
    VOXEN_CURVE_Z_SWAPPED = 1, /**< With x and y exchanged. */
    VOXEN_CURVE_HILBERT = 2,
    VOXEN_CURVE_HILBERT_SWAPPED = 3,
} voxen_curve;

typedef struct voxen_order_options {
    size_t struct_size;
    voxen_curve curve;
    /** The point map of the map's insertion, to order its points in place of the map's rows. */
    voxen_point_map *points;
    /** The map that this one was strided from, by one step or several. The call then need not wait
     * for the stream, once a call on that map has. */
    voxen_map *finest;
    /** Take the depth of `finest`, less the bits that striding removed. The codes are then its
     * codes without their lowest bits. */
    bool inherits_depth;
} voxen_order_options;

/** Read-only i32 columns that are built once and live as long as the map, or as `points`.
 *
 * `order` lists the rows by ascending code, and rows of equal code in their own order. Item b is at
 * the places from starts[b] up to starts[b + 1]. Either may be null, as may `options`. Fails with
 * VOXEN_ERR_RANGE if a batch index is negative or beyond both 2^20 and the map's rows, or if a code
 * needs more than 63 bits.
 */
VOXEN_API voxen_status voxen_map_order(voxen_context *ctx, voxen_map *map, voxen_matrix *order,
                                       voxen_matrix *starts, const voxen_order_options *options);

/** Writes each row's code, batch * 8^depth + its place on the curve, to the dense i32 [rows, 2]
 * matrix `codes`: the low word, then the high one. */
VOXEN_API voxen_status voxen_map_codes(voxen_context *ctx, voxen_map *map,
                                       const voxen_matrix *codes,
                                       const voxen_order_options *options);

#endif
