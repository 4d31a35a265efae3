/* Products with weights, which conv, channelwise and linear are.
 *
 * Arguments are not checked. Matrices may be empty. A null kernel map pairs row r with row r under
 * one offset, which makes a linear layer. Call these inside a VOXEN_CALL.
 */
#ifndef VOXEN_OPS_PARTS_PRODUCT_H
#define VOXEN_OPS_PARTS_PRODUCT_H

#include "ops/layer/operator.h"

/* Weights, or null if `packed` holds them: for the input gradient swapped, and mirrored if the
 * pass's plan says so. Unpacked ones are packed into scratch. */
typedef struct voxen_factor {
    const voxen_weights *weights;
    const voxen_packed_weights *packed;
} voxen_factor;

/* out = epilogue(conv(in)). The epilogue may be null. */
voxen_status voxen_convolve(voxen_context *ctx, voxen_kernel_map *kernel_map,
                            const voxen_matrix *out, const voxen_matrix *in, voxen_factor factor,
                            const voxen_epilogue *epilogue);

/* grad_in = the input's gradient + `addend`, which is null, another matrix or `grad_in` itself. */
voxen_status voxen_convolve_input_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                           const voxen_matrix *grad_in,
                                           const voxen_matrix *grad_out, voxen_factor factor,
                                           const voxen_matrix *addend);

/* Writes, or adds to, `grad_weights` and `grad_bias`. Either may be null. */
voxen_status voxen_convolve_weight_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                            const voxen_weights *grad_weights,
                                            const voxen_matrix *grad_bias, const voxen_matrix *in,
                                            const voxen_matrix *grad_out, bool accumulate);

/* conv.c: checks these arguments of a forward pass. */
voxen_status voxen_check_convolution(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                     const voxen_matrix *out, const voxen_matrix *in,
                                     const voxen_weights *weights);

/* For an operator's configure(). `bias` counts only if the layer has one. */
void voxen_declare_product(voxen_layer *layer, voxen_parameter_spec weights, bool has_bias,
                           voxen_parameter_spec bias);

/* A dense matrix as weights: [offsets, in / groups, out], or [out, offsets, in / groups]. */
voxen_weights voxen_layer_weights(const voxen_layer *layer, const voxen_matrix *matrix,
                                  int32_t groups, bool out_major);

/* The call's, with the layer's bias, for results of that type. */
voxen_status voxen_product_epilogue(voxen_context *ctx, voxen_epilogue *epilogue,
                                    const voxen_call *call, voxen_dtype dtype);

voxen_status voxen_product_forward(voxen_context *ctx, const voxen_call *call);
voxen_status voxen_product_backward(voxen_context *ctx, const voxen_call *call,
                                    const voxen_gradients *grad);

#endif
