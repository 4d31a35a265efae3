/* Softmax attention within segments of rows, or within patches of them. */
#ifndef VOXEN_ATTENTION_H
#define VOXEN_ATTENTION_H

#include "voxen/context.h"

enum { VOXEN_MAX_HEAD_WIDTH = 256 };

/** Rows stay where they are: `order` only says which ones meet. */
typedef struct voxen_attention {
    size_t struct_size;
    /** Of one floating-point type and one width, with the heads side by side. They may be columns
     * of one matrix. */
    voxen_matrix queries, keys, values;
    int32_t heads;
    double scale; /**< Of the scores; positive. Default 1 / sqrt(a head's width). */

    /** Dense i32 columns. Segment s has the places from starts[s] up to starts[s + 1], which ascend
     * from 0 to the number of queries. */
    const voxen_matrix *starts;
    const voxen_matrix *order; /**< The row at each place. Null: its number. */
    /** Cuts segments into patches of this many places. A last patch that is short also sees the
     * places before it, up to that many. 0 leaves them whole. */
    int32_t patch_size;
    /** Gives the keys segments of their own. It goes without an order, patches or positions. */
    const voxen_matrix *key_starts;
    /** Skips the check of those columns, which waits for the stream. Wrong values then read foreign
     * memory. Those of voxen_map_order() need no check. */
    bool trusted;

    /** [rows, 3], f32, f64 or i32, to rotate queries and keys by. May be null. Each axis has a
     * third of a head, of 2 n channels; channels i and i + n turn by position * base^(-i / n). */
    const voxen_matrix *positions;
    double rotary_base;
} voxen_attention;

/** `out` is shaped as the queries. One without keys gives zeros. `log_sums` is [queries, heads],
 * f64 beside f64 and else f32; only the gradient needs it, and it may be null. */
VOXEN_API voxen_status voxen_attend(voxen_context *ctx, const voxen_matrix *out,
                                    const voxen_matrix *log_sums, const voxen_attention *attention);

/** Writes `gradients`: those of the queries, the keys and the values. */
VOXEN_API voxen_status voxen_attend_gradient(voxen_context *ctx, const voxen_matrix gradients[3],
                                             const voxen_matrix *grad_out, const voxen_matrix *out,
                                             const voxen_matrix *log_sums,
                                             const voxen_attention *attention);

#endif
