/* The passes of operators that normalise within each row. A layer's parameters, if it has any, are
 * a weight and a bias for each channel. */
#ifndef VOXEN_OPS_PARTS_ROW_NORM_H
#define VOXEN_OPS_PARTS_ROW_NORM_H

#include "ops/layer/operator.h"

/* For configure(). They start as 1 and 0. */
void voxen_declare_weight_and_bias(voxen_layer *layer);

/* `job` has its function, groups and epsilon. */
voxen_status voxen_row_norm_forward(voxen_context *ctx, const voxen_call *call, voxen_row_norm job);
voxen_status voxen_row_norm_backward(voxen_context *ctx, const voxen_call *call,
                                     const voxen_gradients *grad, voxen_row_norm job);

/* The two halves of voxen_row_norm_forward(). */
voxen_status voxen_describe_row_norm(voxen_context *ctx, voxen_row_norm *job,
                                     const voxen_call *call);
voxen_status voxen_run_row_norm(voxen_context *ctx, const voxen_row_norm *job);

#endif
