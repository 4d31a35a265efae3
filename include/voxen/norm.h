/* Normalisation of features. */
#ifndef VOXEN_NORM_H
#define VOXEN_NORM_H

#include "voxen/conv.h"
#include "voxen/point_map.h"

/** out = (in - mean) / sqrt(variance + epsilon) * weight + bias, with the mean and the biased
 * variance of each channel over each batch item.
 *
 * `batches` comes from voxen_map_batches(). `weight` and `bias` are [1, channels] of any
 * floating-point type, and may be null. MinkowskiEngine's epsilon is 1e-8.
 */
VOXEN_API voxen_status voxen_instance_norm(voxen_context *ctx, voxen_point_map *batches,
                                           const voxen_matrix *out, const voxen_matrix *in,
                                           const voxen_matrix *weight, const voxen_matrix *bias,
                                           double epsilon);

/** `grad_weight` and `grad_bias` may be null, as may `weight`. */
VOXEN_API voxen_status voxen_instance_norm_gradient(
    voxen_context *ctx, voxen_point_map *batches, const voxen_matrix *grad_in,
    const voxen_matrix *grad_weight, const voxen_matrix *grad_bias, const voxen_matrix *grad_out,
    const voxen_matrix *in, const voxen_matrix *weight, double epsilon);

/** A batch norm, as PyTorch's BatchNorm1d. The first four matrices are [1, channels], and are f64
 * beside f64 features and f32 beside all others. */
typedef struct voxen_batch_norm_layer {
    size_t struct_size;
    voxen_matrix weight;
    voxen_matrix bias;
    voxen_matrix running_mean;
    voxen_matrix running_var;
    double epsilon;
    double momentum;
    /** Normalise by the rows' mean and biased variance, and move the running values toward their
     * mean and unbiased variance. No rows leave both as they are, and one row the variance. */
    bool batch_statistics;
    voxen_matrix residual; /**< Added to the result, whose shape it has. All zeros for none. */
    bool relu;             /**< Applied last. */
} voxen_batch_norm_layer;

/** The rows of the matrix that carries a batch norm's statistics to its backward pass. */
#define VOXEN_BATCH_NORM_SAVED_ROWS 4

/** `saved` is [VOXEN_BATCH_NORM_SAVED_ROWS, channels] of the parameters' type, and may be null.
 * `out` may be `in`, or null if only the running values are wanted. */
VOXEN_API voxen_status voxen_batch_norm(voxen_context *ctx, const voxen_matrix *out,
                                        const voxen_matrix *saved, const voxen_matrix *in,
                                        const voxen_batch_norm_layer *layer);

/** voxen_conv_forward() without a bias and then a batch norm on its running values, in one kernel
 * and with one rounding. */
VOXEN_API voxen_status voxen_conv_batch_norm(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                             const voxen_matrix *out, const voxen_matrix *in,
                                             const voxen_weights *weights,
                                             const voxen_batch_norm_layer *layer);

typedef struct voxen_batch_norm_backward {
    size_t struct_size;
    const voxen_matrix *grad_in;
    const voxen_matrix *grad_weight;
    const voxen_matrix *grad_bias;
    const voxen_matrix *grad_residual; /**< May be null. */
    const voxen_matrix *grad_out;
    const voxen_matrix *in; /**< This and the rest are those of the forward call. */
    const voxen_matrix *saved;
    const voxen_matrix *out; /**< Null unless the layer had `relu`. */
    bool batch_statistics;
} voxen_batch_norm_backward;

/** Overwrites the first four matrices. */
VOXEN_API voxen_status voxen_batch_norm_gradient(voxen_context *ctx,
                                                 const voxen_batch_norm_backward *pass);

#endif
