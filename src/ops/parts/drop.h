/* What dropout and drop_path share. The gradient is the same operation, since a seed fixes a mask.
 */
#ifndef VOXEN_OPS_PARTS_DROP_H
#define VOXEN_OPS_PARTS_DROP_H

#include "ops/layer/operator.h"

typedef struct voxen_drop_config {
    double probability;
    bool unscaled, frozen;
} voxen_drop_config;

extern const voxen_attribute_spec voxen_drop_attributes[];

voxen_status voxen_drop(voxen_context *ctx, const voxen_call *call, const voxen_matrix *out,
                        const voxen_matrix *in, const voxen_matrix *residual, bool whole_rows);

#endif
