#include "core/matrix.h"
#include "ops/layer/map_store.h"
#include "ops/parts/point_moves.h"

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    const int32_t channels = layer->inputs[1].channels;
    return channels == 1 ? VOXEN_OK
                         : voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                                      "its mask has %d channels, expected 1", channels);
}

static voxen_status locate(voxen_context *ctx, voxen_locating *place)
{
    VOXEN_TRY(voxen_require_sites(ctx, "its input", place->inputs[0]));
    VOXEN_TRY(voxen_require_same_rows(ctx, place->inputs[0], place->inputs[1], 1));
    voxen_matrix mask;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &mask, place->mask->rows, 1, VOXEN_I32, "a mask"));
    if (mask.rows > 0)
        VOXEN_TRY(ctx->primitives->mark_nonzero(ctx, mask.data, mask.rows,
                                                place->store->stand_ins ? NULL : place->mask));
    voxen_stored_maps *made = voxen_store_entry(place->store);
    VOXEN_TRY(voxen_map_prune(ctx, &made->map, made->maps.point_maps, place->inputs[0].map, &mask));
    place->result.map = made->map;
    place->maps = made->maps;
    return VOXEN_OK;
}

const voxen_operator voxen_op_prune = {
    .info = {"prune",
             "Keeps the rows where its second input, of one channel, is not 0. That input gets no "
             "gradient",
             NULL, 2, 2, VOXEN_FLOW_TO_POINTS, NULL},
    .has_mask = true,
    .starts_pyramid = true,
    .configure = configure,
    .locate = locate,
    .forward = voxen_slicing_forward,
    .backward = voxen_slicing_backward,
};
