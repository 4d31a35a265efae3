#include "ops/parts/point_moves.h"

static voxen_status locate(voxen_context *ctx, voxen_locating *place)
{
    return voxen_locate_beside_items(ctx, place, place->onto);
}

const voxen_operator voxen_op_spread = {
    .info = {"spread", "Gives each row of the node `onto` the row of its batch item", NULL, 1, 1,
             VOXEN_FLOW_TO_POINTS, NULL},
    .onto = VOXEN_ONTO_REQUIRED,
    .configure = voxen_configure_slicing,
    .locate = locate,
    .forward = voxen_slicing_forward,
    .backward = voxen_slicing_backward,
};
