/* Quantization and slicing: reductions along a point map, in its two directions. */
#include "coords/point_map.h"
#include "core/check.h"
#include "ops/reduce.h"

static voxen_operand point_side(const voxen_point_map *point_map, const char *name,
                                const voxen_matrix *matrix)
{
    return (voxen_operand){name, matrix, point_map->links.points};
}

static voxen_operand voxel_side(const voxen_point_map *point_map, const char *name,
                                const voxen_matrix *matrix)
{
    return (voxen_operand){name, matrix, point_map->links.voxels};
}

static voxen_status reduce(voxen_context *ctx, voxen_point_map *point_map,
                           const voxen_matrix *voxels, const voxen_matrix *points,
                           voxen_reduction reduction, bool gradients)
{
    voxen_lists lists;
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    VOXEN_TRY(voxen_check_reduction(ctx, reduction));
    VOXEN_TRY(voxen_check_operands(
        ctx, voxel_side(point_map, gradients ? "grad_voxels" : "voxels", voxels),
        point_side(point_map, gradients ? "grad_points" : "points", points)));
    VOXEN_TRY(voxen_lists_by_voxel(ctx, &lists, point_map));
    return voxen_reduce(ctx, voxels, points, &lists, reduction);
}

voxen_status voxen_quantize(voxen_context *ctx, voxen_point_map *point_map,
                            const voxen_matrix *voxels, const voxen_matrix *points,
                            voxen_reduction reduction)
{
    return VOXEN_CALL(ctx, reduce(ctx, point_map, voxels, points, reduction, false));
}

voxen_status voxen_slice_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                  const voxen_matrix *grad_voxels, const voxen_matrix *grad_points)
{
    return VOXEN_CALL(ctx,
                      reduce(ctx, point_map, grad_voxels, grad_points, VOXEN_REDUCE_SUM, true));
}

static voxen_status differentiate(voxen_context *ctx, voxen_point_map *point_map,
                                  const voxen_matrix *grad_points, const voxen_matrix *grad_voxels,
                                  const voxen_matrix *points, voxen_reduction reduction)
{
    voxen_lists by_voxel, by_point;
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    VOXEN_TRY(voxen_check_reduction(ctx, reduction));
    const voxen_operand result = point_side(point_map, "grad_points", grad_points);
    VOXEN_TRY(voxen_check_operands(ctx, result, voxel_side(point_map, "grad_voxels", grad_voxels)));
    if (voxen_is_max(reduction))
        VOXEN_TRY(voxen_check_operands(ctx, result, point_side(point_map, "points", points)));
    if (reduction != VOXEN_REDUCE_SUM)
        VOXEN_TRY(voxen_lists_by_voxel(ctx, &by_voxel, point_map));
    VOXEN_TRY(voxen_lists_by_point(ctx, &by_point, point_map));
    return voxen_reduce_gradient(ctx, grad_points, grad_voxels, points, &by_voxel, &by_point,
                                 reduction);
}

voxen_status voxen_quantize_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                     const voxen_matrix *grad_points,
                                     const voxen_matrix *grad_voxels, const voxen_matrix *points,
                                     voxen_reduction reduction)
{
    return VOXEN_CALL(ctx,
                      differentiate(ctx, point_map, grad_points, grad_voxels, points, reduction));
}

static voxen_status slice(voxen_context *ctx, voxen_point_map *point_map,
                          const voxen_matrix *points, const voxen_matrix *voxels)
{
    voxen_lists lists;
    VOXEN_TRY(voxen_point_map_open(ctx, point_map));
    VOXEN_TRY(voxen_check_operands(ctx, point_side(point_map, "points", points),
                                   voxel_side(point_map, "voxels", voxels)));
    VOXEN_TRY(voxen_lists_by_point(ctx, &lists, point_map));
    return voxen_reduce(ctx, points, voxels, &lists, VOXEN_REDUCE_SUM);
}

voxen_status voxen_slice(voxen_context *ctx, voxen_point_map *point_map, const voxen_matrix *points,
                         const voxen_matrix *voxels)
{
    return VOXEN_CALL(ctx, slice(ctx, point_map, points, voxels));
}

static voxen_status agree(voxen_context *ctx, voxen_point_map *point_map,
                          const voxen_matrix *voxels, const voxen_matrix *points,
                          int32_t ignore_label)
{
    voxen_lists lists;
    VOXEN_TRY(voxen_point_map_open_simple(ctx, point_map));
    VOXEN_TRY(voxen_check_matrix(ctx, "points", points, point_map->links.points, 1, VOXEN_I32));
    VOXEN_TRY(voxen_check_matrix(ctx, "voxels", voxels, point_map->links.voxels, 1, VOXEN_I32));
    VOXEN_TRY(voxen_check_disjoint(ctx, "voxels", voxels, "points", points));
    VOXEN_TRY(voxen_lists_by_voxel(ctx, &lists, point_map));
    return lists.count > 0
               ? ctx->primitives->agree_labels(ctx, voxels, points, &lists, ignore_label)
               : VOXEN_OK;
}

voxen_status voxen_quantize_labels(voxen_context *ctx, voxen_point_map *point_map,
                                   const voxen_matrix *voxels, const voxen_matrix *points,
                                   int32_t ignore_label)
{
    return VOXEN_CALL(ctx, agree(ctx, point_map, voxels, points, ignore_label));
}
