#include "ops/parts/weights.h"

#include "core/check.h"

#include <inttypes.h>
#include <stdlib.h>

/* Keeps every byte offset inside int64. */
#define MAX_SPAN (INT64_C(1) << 56)

enum { WEIGHT_AXES = 3 };

typedef struct weight_axis {
    int64_t count;
    int64_t stride;
} weight_axis;

static void list_axes(weight_axis *axes, const voxen_weights *weights)
{
    axes[0] = (weight_axis){weights->volume, weights->offset_stride};
    axes[1] = (weight_axis){weights->in_channels / weights->groups, weights->in_stride};
    axes[2] = (weight_axis){weights->out_channels, weights->out_stride};
}

voxen_status voxen_check_weights_shape(voxen_context *ctx, const char *name,
                                       const voxen_weights *weights, int32_t volume)
{
    if (!weights)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s must not be null", name);
    VOXEN_TRY(voxen_check_float_dtype(ctx, name, weights->dtype));
    if (volume != VOXEN_ANY && weights->volume != volume)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "%s has a volume of %d, but the kernel map has %d offsets", name,
                          weights->volume, volume);
    if (weights->volume < 1 || weights->volume > VOXEN_MAX_VOLUME)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s has a volume of %d; use 1 to %d offsets",
                          name, weights->volume, VOXEN_MAX_VOLUME);
    if (weights->in_channels < 1 || weights->out_channels < 1)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "%s has %d input and %d output channels; both must be positive", name,
                          weights->in_channels, weights->out_channels);
    if (weights->groups < 1 || weights->in_channels % weights->groups != 0 ||
        weights->out_channels % weights->groups != 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "%s has %d groups; that must be a positive divisor of its %d input and "
                          "%d output channels",
                          name, weights->groups, weights->in_channels, weights->out_channels);
    if ((int64_t)weights->in_channels * weights->out_channels > MAX_SPAN / weights->volume)
        return voxen_fail(ctx, VOXEN_ERR_RANGE, "%s is too large: [%d, %d, %d]", name,
                          weights->volume, weights->in_channels, weights->out_channels);
    return VOXEN_OK;
}

voxen_status voxen_check_weights(voxen_context *ctx, const char *name, const voxen_weights *weights,
                                 int32_t volume)
{
    VOXEN_TRY(voxen_check_weights_shape(ctx, name, weights, volume));
    weight_axis axes[WEIGHT_AXES];
    list_axes(axes, weights);
    for (int i = 0; i < WEIGHT_AXES; i++) {
        const int64_t limit = MAX_SPAN / axes[i].count;
        if (axes[i].stride > limit || axes[i].stride < -limit)
            return voxen_fail(ctx, VOXEN_ERR_RANGE, "%s has a stride of %" PRId64 ", too large",
                              name, axes[i].stride);
    }
    return voxen_check_memory(ctx, name, weights->data, weights->device, weights->dtype);
}

voxen_status voxen_check_weights_distinct(voxen_context *ctx, const char *name,
                                          const voxen_weights *weights)
{
    weight_axis axes[WEIGHT_AXES];
    list_axes(axes, weights);
    /* Each axis must step over everything that the finer axes reach. */
    for (int i = 0; i < WEIGHT_AXES; i++) {
        int64_t finer_span = 0;
        for (int other = 0; other < WEIGHT_AXES; other++)
            if (other != i && llabs(axes[other].stride) <= llabs(axes[i].stride))
                finer_span += (axes[other].count - 1) * llabs(axes[other].stride);
        if (axes[i].count > 1 && llabs(axes[i].stride) <= finer_span)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "the strides of %s (%" PRId64 ", %" PRId64 ", %" PRId64
                              ") make its elements overlap",
                              name, weights->offset_stride, weights->in_stride,
                              weights->out_stride);
    }
    return VOXEN_OK;
}

voxen_matrix voxen_weights_extent(const voxen_weights *weights)
{
    weight_axis axes[WEIGHT_AXES];
    list_axes(axes, weights);
    int64_t first = 0, count = 1;
    for (int i = 0; i < WEIGHT_AXES; i++) {
        const int64_t span = (axes[i].count - 1) * axes[i].stride;
        first += span < 0 ? span : 0;
        count += llabs(span);
    }
    char *data = (char *)weights->data + first * (int64_t)voxen_dtype_size(weights->dtype);
    return (voxen_matrix){data, 1, count, count, weights->dtype, weights->device};
}

voxen_filter voxen_weights_filter(const voxen_weights *weights, bool swapped, bool mirrored)
{
    const int32_t in_channels = weights->in_channels / weights->groups;
    const int32_t out_channels = weights->out_channels / weights->groups;
    const int64_t first = mirrored ? (weights->volume - 1) * weights->offset_stride : 0;
    return (voxen_filter){
        .data = (char *)weights->data + first * (int64_t)voxen_dtype_size(weights->dtype),
        .dtype = weights->dtype,
        .volume = weights->volume,
        .in_channels = swapped ? out_channels : in_channels,
        .out_channels = swapped ? in_channels : out_channels,
        .groups = weights->groups,
        .offset_stride = mirrored ? -weights->offset_stride : weights->offset_stride,
        .in_stride = swapped ? weights->out_stride : weights->in_stride,
        .out_stride = swapped ? weights->in_stride : weights->out_stride,
        .group_stride = out_channels * weights->out_stride,
    };
}

size_t voxen_plan_weights(voxen_context *ctx, voxen_packed_weights *packed,
                          const voxen_weights *weights, voxen_dtype dtype, bool swapped)
{
    const int32_t in_channels = weights->in_channels / weights->groups;
    const int32_t out_channels = weights->out_channels / weights->groups;
    *packed = (voxen_packed_weights){
        .owner = ctx,
        .filter = {.dtype = dtype,
                   .volume = weights->volume,
                   .in_channels = swapped ? out_channels : in_channels,
                   .out_channels = swapped ? in_channels : out_channels,
                   .groups = weights->groups},
    };
    ctx->primitives->plan_packed(ctx, &packed->filter);
    return voxen_aligned(packed->filter.bytes);
}

voxen_status voxen_pack_into(voxen_context *ctx, const voxen_packed_weights *packed,
                             const voxen_weights *weights, bool swapped, bool mirrored)
{
    const voxen_filter filter = voxen_weights_filter(weights, swapped, mirrored);
    return ctx->primitives->pack(ctx, &packed->filter, &filter);
}

voxen_status voxen_pack_for_call(voxen_context *ctx, voxen_packed_weights *packed,
                                 const voxen_weights *weights, voxen_dtype dtype, bool swapped,
                                 bool mirrored)
{
    const size_t bytes = voxen_plan_weights(ctx, packed, weights, dtype, swapped);
    packed->filter.data = voxen_scratch(ctx, bytes, "packed weights");
    if (!packed->filter.data)
        return VOXEN_ERR_MEMORY;
    return voxen_pack_into(ctx, packed, weights, swapped, mirrored);
}

static voxen_status pack_to_keep(voxen_context *ctx, voxen_packed_weights **packed,
                                 const voxen_weights *weights, voxen_dtype dtype)
{
    VOXEN_CHECK_NOT_NULL(ctx, packed);
    *packed = NULL;
    VOXEN_TRY(voxen_check_weights(ctx, "weights", weights, VOXEN_ANY));
    VOXEN_TRY(voxen_check_float_dtype(ctx, "the packed copy", dtype));
    voxen_packed_weights *kept = voxen_host_allocate(ctx, 1, sizeof *kept, "packed weights");
    if (!kept)
        return VOXEN_ERR_MEMORY;
    const size_t bytes = voxen_plan_weights(ctx, kept, weights, dtype, false);
    voxen_context_retain(ctx);
    voxen_status status = voxen_buffer_allocate(ctx, &kept->storage, bytes, "packed weights");
    kept->filter.data = kept->storage.data;
    if (status == VOXEN_OK)
        status = voxen_pack_into(ctx, kept, weights, false, false);
    if (status != VOXEN_OK) {
        voxen_packed_weights_release(kept);
        return status;
    }
    *packed = kept;
    return VOXEN_OK;
}

voxen_status voxen_weights_pack(voxen_context *ctx, voxen_packed_weights **packed,
                                const voxen_weights *weights, voxen_dtype dtype)
{
    return VOXEN_CALL(ctx, pack_to_keep(ctx, packed, weights, dtype));
}

void voxen_packed_weights_release(voxen_packed_weights *packed)
{
    if (!packed)
        return;
    voxen_buffer_free(&packed->storage);
    voxen_context_destroy(packed->owner);
    free(packed);
}
