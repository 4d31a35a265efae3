#include "cuda/runtime/choice.h"

bool voxen_has_generation(voxen_cuda_code code, voxen_generation generation)
{
    switch (generation) {
    case VOXEN_ON_VOLTA:
        return code.architecture >= 70 && code.architecture < 75;
    case VOXEN_ON_TURING:
        return code.architecture >= 75 && code.architecture < 80;
    case VOXEN_BEFORE_AMPERE:
        return code.architecture >= 70 && code.architecture < 80;
    case VOXEN_FROM_AMPERE:
        return code.architecture >= 80;
    case VOXEN_ON_HOPPER:
        return code.has_wgmma;
    default:
        return true;
    }
}

typedef enum merit { UNFIT, SUITED, FORCED } merit;

static merit merit_of(const voxen_context *ctx, const voxen_kernel_rule *rule,
                      const voxen_gemm_shape *shape)
{
    const voxen_cuda_card *card = &voxen_cuda(ctx)->card;
    if (!(rule->types >> shape->dtype & 1) || (rule->is_tf32 && !ctx->allows_tf32) ||
        !voxen_has_generation(card->code, rule->generation) ||
        (rule->takes && !rule->takes(card, shape)))
        return UNFIT;
    if (ctx->forced[rule->route])
        return FORCED;
    return !rule->suits || rule->suits(card, shape) ? SUITED : UNFIT;
}

int32_t voxen_choose_kernel(const voxen_context *ctx, const voxen_kernel_rule *rules, size_t pitch,
                            size_t count, const voxen_gemm_shape *shape)
{
    size_t best = 0;
    merit highest = UNFIT;
    for (size_t i = 0; i < count; i++) {
        const merit own = merit_of(ctx, (const void *)((const char *)rules + i * pitch), shape);
        if (own > highest)
            best = i, highest = own;
    }
    return (int32_t)best;
}

int32_t voxen_bundle_size(const voxen_gemm_shape *shape)
{
    const int32_t wider = shape->target_channels > shape->query_channels ? shape->target_channels
                                                                         : shape->query_channels;
    int32_t size = VOXEN_BUNDLE_CHANNELS / wider;
    while (size > 1 && shape->groups % size != 0)
        size--;
    return size > 1 ? size : 1;
}

bool voxen_has_one_group(const voxen_cuda_card *card, const voxen_gemm_shape *shape)
{
    (void)card;
    return shape->groups == 1;
}

bool voxen_has_wide_groups(const voxen_cuda_card *card, const voxen_gemm_shape *shape)
{
    (void)card;
    return voxen_bundle_size(shape) == 1;
}

bool voxen_has_single_channels(const voxen_cuda_card *card, const voxen_gemm_shape *shape)
{
    (void)card;
    return voxen_is_depthwise(shape->target_channels, shape->query_channels);
}

/* Six products on mma.sync pay where tensor cores are 16 times as fast as the scalar units, which
 * is on the A100 and A30. Elsewhere that ratio is 8 at most. */
bool voxen_favours_f32_parts(const voxen_cuda_card *card, const voxen_gemm_shape *shape)
{
    return card->capability == 80 && voxen_has_wide_groups(card, shape);
}

bool voxen_only_if_forced(const voxen_cuda_card *card, const voxen_gemm_shape *shape)
{
    (void)card, (void)shape;
    return false;
}
