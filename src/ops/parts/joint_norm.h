/* Batch norm over the rows of several processes, any of which may have none. Their sums meet on
 * the device, in f64. */
#ifndef VOXEN_OPS_PARTS_JOINT_NORM_H
#define VOXEN_OPS_PARTS_JOINT_NORM_H

#include "ops/layer/operator.h"

/* As the primitive norm_statistics(). */
voxen_status voxen_measure_jointly(voxen_context *ctx, const voxen_joint_sum *joint,
                                   const voxen_norm *norm, const voxen_matrix *batch);

/* As the primitive norm_gradient(). The parameters' gradients are this process's share. */
voxen_status voxen_differentiate_jointly(voxen_context *ctx, const voxen_joint_sum *joint,
                                         const voxen_norm_gradient *job);

#endif
