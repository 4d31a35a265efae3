#include "ops/layer/operator.h"

const voxen_operator voxen_op_add = {
    .info = {"add", "The sum of two inputs on the same rows", NULL, 2, 2, VOXEN_FLOW_ROWS, NULL},
    .stage = VOXEN_STAGE_ADD,
    .configure = voxen_check_same_channels,
    .forward = voxen_apply_epilogue,
};
