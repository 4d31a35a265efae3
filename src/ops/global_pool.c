#include "ops/layer/map_store.h"
#include "ops/parts/point_moves.h"

typedef struct global_pool_config {
    int32_t reduction;
} global_pool_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_INTEGER(global_pool_config, reduction, 0, VOXEN_REDUCE_MAX_TIES, VOXEN_REDUCE_MEAN),
    {0},
};

static voxen_status locate(voxen_context *ctx, voxen_locating *place)
{
    place->result = (voxen_rows){0};
    return voxen_store_items(ctx, place, &place->result.map, place->inputs[0]);
}

const voxen_operator voxen_op_global_pool = {
    .info = {"global_pool", "Reduces the rows of each batch item to one", NULL, 1, 1,
             VOXEN_FLOW_TO_VOXELS, attributes},
    .config_size = sizeof(global_pool_config),
    .configure = voxen_configure_reducing,
    .locate = locate,
    .forward = voxen_reducing_forward,
    .backward = voxen_reducing_backward,
};
