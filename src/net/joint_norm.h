/* Batch norm over the rows of several processes. The sums meet on the host, in double. */
#ifndef VOXEN_NET_JOINT_NORM_H
#define VOXEN_NET_JOINT_NORM_H

#include "net/run.h"

/* As the primitive norm_statistics(), but `batch` may be empty. */
voxen_status voxen_measure_jointly(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                                   const voxen_norm *norm, const voxen_matrix *batch);

/* As the primitive norm_gradient(), likewise. The parameters' gradients are this process's share.
 */
voxen_status voxen_differentiate_jointly(voxen_context *ctx, voxen_run *run,
                                         const voxen_layer *layer, const voxen_norm_gradient *job);

#endif
