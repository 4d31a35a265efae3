/* Broadcasts and arithmetic across maps. */
#include "voxen/broadcast.h"

#include "coords/point_map.h"
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "ops/reduce.h"

static const voxen_arithmetic ARITHMETIC[] = {[VOXEN_COMBINE_ADD] = VOXEN_ADD,
                                              [VOXEN_COMBINE_SUBTRACT] = VOXEN_SUBTRACT,
                                              [VOXEN_COMBINE_MULTIPLY] = VOXEN_MULTIPLY,
                                              [VOXEN_COMBINE_DIVIDE] = VOXEN_DIVIDE};

typedef struct broadcast {
    voxen_point_map *point_map;
    const voxen_matrix *points;
    const voxen_matrix *voxels;
    voxen_combination combination;
} broadcast;

/* `result` is the output or its gradient. */
static voxen_status check(voxen_context *ctx, broadcast job, const char *name,
                          const voxen_matrix *result)
{
    VOXEN_TRY(voxen_point_map_open_simple(ctx, job.point_map));
    if ((unsigned)job.combination > VOXEN_COMBINE_CONCATENATE)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "combination is %d, which is not a voxen_combination",
                          (int)job.combination);
    const bool joins = job.combination == VOXEN_COMBINE_CONCATENATE;
    const voxen_links *links = &job.point_map->links;
    VOXEN_TRY(voxen_check_float_matrix(ctx, "points", job.points, links->points, VOXEN_ANY));
    VOXEN_TRY(voxen_check_matrix(ctx, "voxels", job.voxels, links->voxels,
                                 joins ? VOXEN_ANY : job.points->cols, job.points->dtype));
    return voxen_check_matrix(ctx, name, result, links->points,
                              job.points->cols + (joins ? job.voxels->cols : 0), job.points->dtype);
}

static voxen_status apply(voxen_context *ctx, broadcast job, const voxen_matrix *out,
                          const voxen_matrix *left)
{
    return voxen_combine(ctx, &(voxen_combine_job){out, left, job.voxels,
                                                   job.point_map->links.entry_voxels,
                                                   .arithmetic = ARITHMETIC[job.combination]});
}

static voxen_status forward(voxen_context *ctx, broadcast job, const voxen_matrix *out)
{
    VOXEN_TRY(check(ctx, job, "out", out));
    const voxen_matrix *points = job.points;
    const bool joins = job.combination == VOXEN_COMBINE_CONCATENATE;
    if (joins || out->data != points->data || out->stride != points->stride)
        VOXEN_TRY(voxen_check_disjoint(ctx, "out", out, "points", points));
    VOXEN_TRY(voxen_check_disjoint(ctx, "out", out, "voxels", job.voxels));
    if (!joins)
        return apply(ctx, job, out, points);
    const voxen_matrix own = voxen_columns(out, 0, points->cols);
    const voxen_matrix appended = voxen_columns(out, points->cols, job.voxels->cols);
    VOXEN_TRY(voxen_affine(ctx, &own, points, NULL));
    return voxen_slice(ctx, job.point_map, &appended, job.voxels);
}

voxen_status voxen_broadcast(voxen_context *ctx, voxen_point_map *point_map,
                             const voxen_matrix *out, const voxen_matrix *points,
                             const voxen_matrix *voxels, voxen_combination combination)
{
    const broadcast job = {point_map, points, voxels, combination};
    return VOXEN_CALL(ctx, forward(ctx, job, out));
}

/* For a difference or a quotient, the sums stay wide until they have been scaled. */
static voxen_status scaled_gradient(voxen_context *ctx, broadcast job, voxen_list_job sum)
{
    const voxen_matrix *result = sum.out;
    voxen_matrix sums, other;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &sums, result->rows, result->cols,
                                   voxen_wide_dtype(result->dtype), "a broadcast's gradient"));
    sum.out = &sums;
    VOXEN_TRY(voxen_run_lists(ctx, &sum));
    voxen_combine_job scale = {&sums, &sums, &other, .arithmetic = VOXEN_DIVISOR_GRADIENT};
    if (job.combination == VOXEN_COMBINE_DIVIDE) {
        VOXEN_TRY(voxen_widen(ctx, &other, job.voxels));
    } else {
        VOXEN_TRY(voxen_scratch_matrix(ctx, &other, sums.rows, sums.cols, sums.dtype, "zeros"));
        VOXEN_TRY(voxen_zero(ctx, &other));
        scale = (voxen_combine_job){&other, &other, &sums, .arithmetic = VOXEN_SUBTRACT};
    }
    VOXEN_TRY(voxen_combine(ctx, &scale));
    return voxen_affine(ctx, result, scale.out, NULL);
}

static voxen_status check_gradient(voxen_context *ctx, broadcast job, const char *name,
                                   const voxen_matrix *gradient, const voxen_matrix *like,
                                   const voxen_matrix *grad_out)
{
    if (!gradient)
        return VOXEN_OK;
    VOXEN_TRY(voxen_check_matrix(ctx, name, gradient, like->rows, like->cols, like->dtype));
    VOXEN_TRY(voxen_check_disjoint(ctx, name, gradient, "points", job.points));
    VOXEN_TRY(voxen_check_disjoint(ctx, name, gradient, "voxels", job.voxels));
    return voxen_check_disjoint(ctx, name, gradient, "grad_out", grad_out);
}

static voxen_status backward(voxen_context *ctx, broadcast job, const voxen_matrix *grad_points,
                             const voxen_matrix *grad_voxels, const voxen_matrix *grad_out)
{
    VOXEN_TRY(check(ctx, job, "grad_out", grad_out));
    VOXEN_TRY(check_gradient(ctx, job, "grad_points", grad_points, job.points, grad_out));
    VOXEN_TRY(check_gradient(ctx, job, "grad_voxels", grad_voxels, job.voxels, grad_out));
    if (grad_points && grad_voxels)
        VOXEN_TRY(
            voxen_check_disjoint(ctx, "grad_points", grad_points, "grad_voxels", grad_voxels));
    const bool divides = job.combination == VOXEN_COMBINE_DIVIDE;
    const bool scales = divides || job.combination == VOXEN_COMBINE_MULTIPLY;

    const voxen_matrix own = voxen_columns(grad_out, 0, job.points->cols);
    if (grad_points)
        VOXEN_TRY(scales ? apply(ctx, job, grad_points, &own)
                         : voxen_affine(ctx, grad_points, &own, NULL));
    if (!grad_voxels)
        return VOXEN_OK;
    const voxen_matrix shared =
        voxen_columns(grad_out, grad_out->cols - job.voxels->cols, job.voxels->cols);
    voxen_lists lists;
    VOXEN_TRY(voxen_lists_by_voxel(ctx, &lists, job.point_map));
    const voxen_list_job sum = {grad_voxels, &shared, &lists, VOXEN_REDUCE_SUM,
                                .factors = scales ? job.points : NULL};
    return divides || job.combination == VOXEN_COMBINE_SUBTRACT ? scaled_gradient(ctx, job, sum)
                                                                : voxen_run_lists(ctx, &sum);
}

voxen_status voxen_broadcast_gradient(voxen_context *ctx, voxen_point_map *point_map,
                                      const voxen_matrix *grad_points,
                                      const voxen_matrix *grad_voxels, const voxen_matrix *grad_out,
                                      const voxen_matrix *points, const voxen_matrix *voxels,
                                      voxen_combination combination)
{
    const broadcast job = {point_map, points, voxels, combination};
    return VOXEN_CALL(ctx, backward(ctx, job, grad_points, grad_voxels, grad_out));
}
