/* Quantization and slicing: the segment primitive and its adjoint, along a point map. */
#include "coords/point_map.h"
#include "core/check.h"
#include "core/matrix.h"

typedef struct operand {
    const char *name;
    const voxen_matrix *matrix;
} operand;

static voxen_status check_operands(voxen_context *ctx, voxen_point_map *point_map, operand points,
                                   operand voxels, voxen_reduction reduction)
{
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    if (reduction != VOXEN_REDUCE_MEAN && reduction != VOXEN_REDUCE_SUM &&
        reduction != VOXEN_REDUCE_FIRST)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "reduction is %d, which is not a voxen_reduction", (int)reduction);
    const voxen_segments *segments = &point_map->segments;
    VOXEN_TRY(voxen_check_float_matrix(ctx, points.name, points.matrix, segments->size, VOXEN_ANY));
    VOXEN_TRY(voxen_check_matrix(ctx, voxels.name, voxels.matrix, segments->count,
                                 points.matrix->cols, points.matrix->dtype));
    return voxen_check_disjoint(ctx, voxels.name, voxels.matrix, points.name, points.matrix);
}

static voxen_status reduce(voxen_context *ctx, voxen_point_map *point_map, operand voxels,
                           operand points, voxen_reduction reduction)
{
    VOXEN_TRY(check_operands(ctx, point_map, points, voxels, reduction));
    if (voxen_is_empty(voxels.matrix))
        return VOXEN_OK;
    VOXEN_TRY(voxen_point_map_build_lists(ctx, point_map));
    return ctx->primitives->segment_reduce(ctx, voxels.matrix, points.matrix, &point_map->segments,
                                           reduction);
}

static voxen_status spread(voxen_context *ctx, voxen_point_map *point_map, operand points,
                           operand voxels, voxen_reduction reduction)
{
    VOXEN_TRY(check_operands(ctx, point_map, points, voxels, reduction));
    if (voxen_is_empty(points.matrix))
        return VOXEN_OK;
    if (reduction != VOXEN_REDUCE_SUM)
        VOXEN_TRY(voxen_point_map_build_lists(ctx, point_map));
    return ctx->primitives->segment_spread(ctx, points.matrix, voxels.matrix, &point_map->segments,
                                           reduction);
}

voxen_status voxen_quantize(voxen_context *ctx, voxen_point_map *point_map,
                            const voxen_matrix *voxels, const voxen_matrix *points,
                            voxen_reduction reduction)
{
    const operand to = {"voxels", voxels}, from = {"points", points};
    return VOXEN_CALL(ctx, reduce(ctx, point_map, to, from, reduction));
}

voxen_status voxen_quantize_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                     const voxen_matrix *grad_points,
                                     const voxen_matrix *grad_voxels, voxen_reduction reduction)
{
    const operand to = {"grad_points", grad_points}, from = {"grad_voxels", grad_voxels};
    return VOXEN_CALL(ctx, spread(ctx, point_map, to, from, reduction));
}

voxen_status voxen_slice(voxen_context *ctx, voxen_point_map *point_map, const voxen_matrix *points,
                         const voxen_matrix *voxels)
{
    const operand to = {"points", points}, from = {"voxels", voxels};
    return VOXEN_CALL(ctx, spread(ctx, point_map, to, from, VOXEN_REDUCE_SUM));
}

voxen_status voxen_slice_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                  const voxen_matrix *grad_voxels, const voxen_matrix *grad_points)
{
    const operand to = {"grad_voxels", grad_voxels}, from = {"grad_points", grad_points};
    return VOXEN_CALL(ctx, reduce(ctx, point_map, to, from, VOXEN_REDUCE_SUM));
}
