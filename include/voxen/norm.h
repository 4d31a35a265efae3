/* Normalisation of features. */
#ifndef VOXEN_NORM_H
#define VOXEN_NORM_H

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

#endif
