#include "ops/parts/drop.h"

#include "core/matrix.h"

const voxen_attribute_spec voxen_drop_attributes[] = {
    VOXEN_NUMBER(voxen_drop_config, probability, 0, 1, VOXEN_REQUIRED),
    VOXEN_FLAG(voxen_drop_config, unscaled),
    VOXEN_FLAG(voxen_drop_config, frozen),
    {0},
};

voxen_status voxen_drop(voxen_context *ctx, const voxen_call *call, const voxen_matrix *out,
                        const voxen_matrix *in, const voxen_matrix *residual, bool whole_rows)
{
    const voxen_drop_config *config = call->layer->config;
    if (!call->training || config->frozen || voxen_is_empty(out))
        return voxen_affine(ctx, out, in, &(voxen_epilogue){.residual = residual});
    const double kept = 1 - config->probability;
    const voxen_dropout job = {out,
                               in,
                               call->seed,
                               (uint64_t)(config->probability * 0x1p32),
                               config->unscaled || kept == 0 ? 1 : 1 / kept,
                               whole_rows,
                               residual};
    return ctx->primitives->drop(ctx, &job);
}
