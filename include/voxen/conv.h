/* Sparse convolution, plain or transposed as the kernel map says.
 *
 * Work is queued on the context's stream: keep every argument alive until it ends. Outputs must
 * not overlap inputs. Features and their gradients share one floating-point type. Weights and bias
 * may have any other; weights are rounded to the features' type before use. Results repeat bit for
 * bit on one device and build, provided the weights are finite.
 */
#ifndef VOXEN_CONV_H
#define VOXEN_CONV_H

#include "voxen/kernel_map.h"

/** A view of weights, or of their gradient.
 *
 * The weight from channel i of its group to output channel o under offset j is element
 * j * offset_stride + i * in_stride + o * out_stride, with i < in_channels / groups.
 */
typedef struct voxen_weights {
    void *data;
    int32_t volume;
    int32_t in_channels;
    int32_t out_channels;
    int32_t groups; /**< At least 1, and a divisor of both channel counts. */
    int64_t offset_stride;
    int64_t in_stride;
    int64_t out_stride;
    voxen_dtype dtype;
    voxen_device device;
} voxen_weights;

/** Views a [volume * in_channels, out_channels] matrix as MinkowskiEngine's [K, in, out] kernel. */
static inline voxen_weights voxen_weights_from_matrix(const voxen_matrix *matrix, int32_t volume)
{
    const int64_t in_channels = volume > 0 ? matrix->rows / volume : 0;
    voxen_weights weights = {matrix->data,          volume, (int32_t)in_channels,
                             (int32_t)matrix->cols, 1,      in_channels * matrix->stride,
                             matrix->stride,        1,      matrix->dtype,
                             matrix->device};
    return weights;
}

/** out[u] = bias + sum over j of in[neighbour(u, j)] * weights[j].
 * `bias` is [1, out_channels] or null. A row without neighbours holds the bias. */
VOXEN_API voxen_status voxen_conv_forward(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                          const voxen_matrix *out, const voxen_matrix *in,
                                          const voxen_weights *weights, const voxen_matrix *bias);

/** Overwrites `grad_in` with the gradient of the input. */
VOXEN_API voxen_status voxen_conv_input_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                                 const voxen_matrix *grad_in,
                                                 const voxen_matrix *grad_out,
                                                 const voxen_weights *weights);

/** Overwrites `grad_weights`, and `grad_bias` unless it is null. */
VOXEN_API voxen_status voxen_conv_weight_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                                  const voxen_weights *grad_weights,
                                                  const voxen_matrix *grad_bias,
                                                  const voxen_matrix *in,
                                                  const voxen_matrix *grad_out);

/** The most temporary memory that any of `passes` (VOXEN_PASS_ bits) takes with features of type
 * `dtype`, once the kernel map is prepared. `weights->data` is not read. With a workspace of this
 * size (voxen_context_set_workspace()), those passes never call the allocator. */
VOXEN_API voxen_status voxen_conv_workspace(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                            size_t *bytes, const voxen_weights *weights,
                                            voxen_dtype dtype, uint32_t passes);

/** A copy of weights in the layout that the back end's kernels read. voxen_conv_forward() makes
 * one on every call; keep your own while the weights do not change. */
typedef struct voxen_packed_weights voxen_packed_weights;

/** Packs `weights` for features of type `dtype`. Pack them again after a call of
 * voxen_context_allow_tf32(): a copy for TF32 is refused once that is not allowed. */
VOXEN_API voxen_status voxen_weights_pack(voxen_context *ctx, voxen_packed_weights **packed,
                                          const voxen_weights *weights, voxen_dtype dtype);

VOXEN_API void voxen_packed_weights_release(voxen_packed_weights *packed);

/** voxen_conv_forward() with packed weights. It gives the same bits. */
VOXEN_API voxen_status voxen_conv_forward_packed(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                                 const voxen_matrix *out, const voxen_matrix *in,
                                                 const voxen_packed_weights *packed,
                                                 const voxen_matrix *bias);

/** Channelwise convolution: out[u] = bias + the sum over j of in[u + offset[j]] * kernel[j],
 * element by element. It is the convolution with one group per channel, also called depthwise.
 * `kernel` is [volume, channels] and `bias` [1, channels] or null, of any floating-point type. */
VOXEN_API voxen_status voxen_channelwise_forward(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                                 const voxen_matrix *out, const voxen_matrix *in,
                                                 const voxen_matrix *kernel,
                                                 const voxen_matrix *bias);

VOXEN_API voxen_status voxen_channelwise_input_gradient(voxen_context *ctx,
                                                        voxen_kernel_map *kernel_map,
                                                        const voxen_matrix *grad_in,
                                                        const voxen_matrix *grad_out,
                                                        const voxen_matrix *kernel);

/** `grad_bias` may be null. */
VOXEN_API voxen_status voxen_channelwise_kernel_gradient(
    voxen_context *ctx, voxen_kernel_map *kernel_map, const voxen_matrix *grad_kernel,
    const voxen_matrix *grad_bias, const voxen_matrix *in, const voxen_matrix *grad_out);

#endif
