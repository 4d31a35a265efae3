/* Convolution after validation, for src/net: with epilogues, accumulation and linear layers.
 *
 * Arguments are not checked. Matrices may be empty. A null kernel map pairs row r with row r under
 * one offset, which makes a linear layer. Call these inside a VOXEN_CALL.
 */
#ifndef VOXEN_OPS_CONV_H
#define VOXEN_OPS_CONV_H

#include "core/context.h"
#include "voxen/conv.h"

/* Checks these arguments of a forward pass. */
voxen_status voxen_check_convolution(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                     const voxen_matrix *out, const voxen_matrix *in,
                                     const voxen_weights *weights);

/* out = epilogue(conv(in)). The weights are packed into scratch. */
voxen_status voxen_convolve(voxen_context *ctx, voxen_kernel_map *kernel_map,
                            const voxen_matrix *out, const voxen_matrix *in,
                            const voxen_weights *weights, const voxen_epilogue *epilogue);

/* The same with weights from voxen_weights_pack(). */
voxen_status voxen_convolve_packed(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                   const voxen_matrix *out, const voxen_matrix *in,
                                   const voxen_packed_weights *packed,
                                   const voxen_epilogue *epilogue);

voxen_status voxen_convolve_input_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                           const voxen_matrix *grad_in,
                                           const voxen_matrix *grad_out,
                                           const voxen_weights *weights);

/* grad_in = the input's gradient + `addend`, which is null, another matrix or `grad_in` itself.
 * The weights were packed swapped, and mirrored if the pass's plan says so. */
voxen_status voxen_convolve_input_gradient_packed(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                                  const voxen_matrix *grad_in,
                                                  const voxen_matrix *grad_out,
                                                  const voxen_packed_weights *packed,
                                                  const voxen_matrix *addend);

/* Writes, or adds to, `grad_weights` and `grad_bias`, which may be null. */
voxen_status voxen_convolve_weight_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                            const voxen_weights *grad_weights,
                                            const voxen_matrix *grad_bias, const voxen_matrix *in,
                                            const voxen_matrix *grad_out, bool accumulate);

#endif
