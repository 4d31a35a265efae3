/* Coarser maps, built when they are asked for or ahead of that. */
#include "coords/stride.h"

#include "coords/manager.h"
#include "core/check.h"

#include <string.h>

typedef struct axes {
    int32_t of[VOXEN_MAX_DIMS];
} axes;

static axes tensor_stride_of(const voxen_map *map)
{
    axes stride;
    memcpy(stride.of, map->set.tensor_stride, sizeof stride.of);
    return stride;
}

static bool same_axes(axes a, axes b)
{
    return memcmp(a.of, b.of, sizeof a.of) == 0;
}

static voxen_status multiply(voxen_context *ctx, axes *tensor_stride, const int32_t *stride,
                             int32_t dims)
{
    for (int axis = 0; axis < dims; axis++) {
        if (stride[axis] < 1)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "the stride %s must be positive",
                              voxen_format_axes(stride, dims).text);
        if (tensor_stride->of[axis] > INT32_MAX / stride[axis])
            return voxen_fail(ctx, VOXEN_ERR_RANGE,
                              "a tensor stride of %d times a stride of %d is beyond int32",
                              tensor_stride->of[axis], stride[axis]);
        tensor_stride->of[axis] *= stride[axis];
    }
    return VOXEN_OK;
}

/* A reference to what voxen_map_stride() would return without building, or null. */
static voxen_map *existing_level(voxen_map *source, axes tensor_stride)
{
    if (same_axes(tensor_stride, tensor_stride_of(source)))
        return voxen_map_retain(source);
    voxen_map *map = voxen_manager_look_up(source->manager, tensor_stride.of, source->id);
    return map ? map : voxen_manager_look_ahead(source, tensor_stride.of);
}

/* Builds a chain of hidden levels. Each has the rows and the order that striding the one before it
 * would give, because its tensor stride is a multiple of that one's. */
static voxen_status build_levels(voxen_context *ctx, voxen_map *source, const axes *tensor_strides,
                                 int32_t count)
{
    voxen_map *drafts[VOXEN_MAX_DRAFTS];
    voxen_coord_set *sets[VOXEN_MAX_DRAFTS];
    const int64_t capacity = source->set.fetched ? source->set.host.rows : source->set.capacity;
    VOXEN_TRY(voxen_map_drafts(ctx, source->manager, drafts, count, (const int32_t *)tensor_strides,
                               source->id, capacity));
    for (int32_t i = 0; i < count; i++)
        sets[i] = &drafts[i]->set;
    voxen_status status = VOXEN_OK;
    if (count > 0 && capacity > 0) {
        status = VOXEN_CALL(ctx, ctx->primitives->insert_strided(ctx, sets, count, &source->set));
        voxen_manager_mark_built(ctx, source->manager);
    }
    for (int32_t i = 0; i < count; i++) {
        if (status != VOXEN_OK) {
            voxen_map_discard(drafts[i]);
            continue;
        }
        drafts[i]->lineage = source->lineage;
        drafts[i]->is_root = false;
        voxen_map_publish(drafts[i], i > 0 ? drafts[i - 1] : source);
        voxen_map_release(drafts[i]); /* Its source keeps it alive. */
    }
    return status;
}

static voxen_status check_level(voxen_context *ctx, voxen_map *level)
{
    if (!voxen_snap_can_overflow(&level->set))
        return VOXEN_OK;
    VOXEN_TRY(voxen_map_fetch(ctx, level));
    if (level->set.host.first_bad_row == UINT32_MAX)
        return VOXEN_OK;
    return voxen_fail(ctx, VOXEN_ERR_RANGE,
                      "moving a coordinate down to a multiple of the tensor stride %s takes it "
                      "beyond int32",
                      voxen_format_axes(level->set.tensor_stride, level->set.dims).text);
}

static voxen_status stride_map(voxen_context *ctx, voxen_map **strided, voxen_map *map,
                               const int32_t *stride)
{
    VOXEN_CHECK_NOT_NULL(ctx, strided);
    *strided = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, map);
    VOXEN_CHECK_NOT_NULL(ctx, stride);
    VOXEN_TRY(voxen_manager_enter(ctx, map->manager, "map"));
    axes tensor_stride = tensor_stride_of(map);
    VOXEN_TRY(multiply(ctx, &tensor_stride, stride, map->set.dims));
    voxen_map *level = existing_level(map, tensor_stride);
    if (!level) {
        VOXEN_TRY(build_levels(ctx, map, &tensor_stride, 1));
        level = voxen_manager_look_ahead(map, tensor_stride.of);
    }
    if (level->hidden) {
        const voxen_status status = check_level(ctx, level);
        if (status != VOXEN_OK) {
            voxen_map_release(level);
            return status;
        }
        voxen_map_reveal(level);
    }
    *strided = level;
    return VOXEN_OK;
}

voxen_status voxen_map_stride(voxen_context *ctx, voxen_map **strided, voxen_map *map,
                              const int32_t *stride)
{
    return VOXEN_CALL(ctx, stride_map(ctx, strided, map, stride));
}

static voxen_status stride_ahead(voxen_context *ctx, voxen_map *map, const int32_t *strides,
                                 int32_t levels)
{
    VOXEN_CHECK_NOT_NULL(ctx, map);
    if (levels < 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "levels is %d; it must not be negative", levels);
    if (levels > 0)
        VOXEN_CHECK_NOT_NULL(ctx, strides);
    VOXEN_TRY(voxen_manager_enter(ctx, map->manager, "map"));

    axes missing[VOXEN_MAX_DRAFTS], tensor_stride = tensor_stride_of(map);
    int32_t count = 0;
    voxen_map *source = voxen_map_retain(map);
    voxen_status status = VOXEN_OK;
    for (int32_t level = 0; level < levels && status == VOXEN_OK; level++) {
        const axes finer = tensor_stride;
        const int32_t *stride = strides + (size_t)level * (size_t)map->set.dims;
        status = multiply(ctx, &tensor_stride, stride, map->set.dims);
        if (status != VOXEN_OK || same_axes(finer, tensor_stride))
            continue;
        voxen_map *existing = count == 0
                                  ? existing_level(source, tensor_stride)
                                  : voxen_manager_look_up(map->manager, tensor_stride.of, map->id);
        if (!existing) {
            missing[count++] = tensor_stride;
            continue;
        }
        /* An existing map is used as it is, so the levels after it start from there. */
        status = build_levels(ctx, source, missing, count);
        count = 0;
        voxen_map_release(source);
        source = existing;
        if (status == VOXEN_OK && source->hidden)
            status = check_level(ctx, source);
    }
    if (status == VOXEN_OK)
        status = build_levels(ctx, source, missing, count);
    voxen_map_release(source);
    return status;
}

voxen_status voxen_map_stride_ahead(voxen_context *ctx, voxen_map *map, const int32_t *strides,
                                    int32_t levels)
{
    return VOXEN_CALL(ctx, stride_ahead(ctx, map, strides, levels));
}
