/* The passes of operators that move their first input along the `path` of their slot. */
#ifndef VOXEN_NET_LINKED_H
#define VOXEN_NET_LINKED_H

#include "net/run.h"

/* From points to voxels, by the reduction in the layer's `mode`. */
voxen_status voxen_reduce_along(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                                const voxen_matrix *out, const voxen_epilogue *epilogue);
voxen_status voxen_reduce_terms(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                                const voxen_matrix *grad_inputs, const voxen_matrix *grad_out);

/* From voxels to points. */
voxen_status voxen_slice_along(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                               const voxen_matrix *out, const voxen_epilogue *epilogue);
voxen_status voxen_slice_terms(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                               const voxen_matrix *grad_inputs, const voxen_matrix *grad_out);

/* Members of a voxen_operator with one input. */
#define VOXEN_REDUCING_ALONG_LINKS                                                                 \
    .min_inputs = 1, .max_inputs = 1, .backward_reads_inputs = true,                               \
    .forward = voxen_reduce_along, .backward = voxen_backward_by_terms,                            \
    .terms = voxen_reduce_terms
#define VOXEN_SLICING_ALONG_LINKS                                                                  \
    .min_inputs = 1, .max_inputs = 1, .forward = voxen_slice_along,                                \
    .backward = voxen_backward_by_terms, .terms = voxen_slice_terms

#endif
