/* Point maps that come from look-ups in a map, or from the caller's entries or arrays. */
#include "coords/insert.h"
#include "coords/point_map.h"
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "voxen/binding.h"

#include <inttypes.h>

static voxen_status locate(voxen_context *ctx, voxen_point_map **point_map, voxen_map *map,
                           const voxen_matrix *points, const voxen_locate_options *given)
{
    VOXEN_CHECK_NOT_NULL(ctx, point_map);
    *point_map = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, map);
    VOXEN_TRY(voxen_manager_enter(ctx, map->manager, "map"));
    VOXEN_TRY(voxen_check_points(ctx, points, map->set.dims));
    voxen_locate_options options;
    VOXEN_TRY(voxen_read_options(ctx, "options", &options, sizeof options, given));
    if ((unsigned)options.placement > VOXEN_PLACE_AT_CORNERS)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "placement is %d, which is not a voxen_placement",
                          (int)options.placement);
    voxen_site_job job = {points, .count = points->rows,
                          .voxelizer.snap = options.placement != VOXEN_PLACE_EXACTLY,
                          .corners = options.placement == VOXEN_PLACE_AT_CORNERS};
    if (job.corners && voxen_is_origin(map))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "an origin map has no corners to interpolate");
    VOXEN_TRY(voxen_read_voxel_size(ctx, &job.voxelizer, options.voxel_size, points));

    voxen_point_map *made;
    VOXEN_TRY(voxen_point_map_create(ctx, &made, map->manager));
    return voxen_point_map_deliver(ctx, point_map, made,
                                   voxen_links_locate(ctx, &made->links, map, job));
}

voxen_status voxen_point_map_locate(voxen_context *ctx, voxen_point_map **point_map, voxen_map *map,
                                    const voxen_matrix *points, const voxen_locate_options *options)
{
    return VOXEN_CALL(ctx, locate(ctx, point_map, map, points, options));
}

/* Sorting leaves out the entries whose index is out of range. */
static voxen_status check_all_listed(voxen_context *ctx, const char *name, const voxen_lists *lists,
                                     const int32_t *indices)
{
    int32_t listed;
    VOXEN_TRY(voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, &listed, lists->starts + lists->count,
                               sizeof listed));
    return listed == lists->size
               ? VOXEN_OK
               : voxen_report_bad_index(ctx, name, indices, lists->size, lists->count);
}

static voxen_status copy_entries(voxen_context *ctx, void *to, voxen_dtype dtype,
                                 const voxen_matrix *from)
{
    const voxen_matrix column = voxen_device_matrix(ctx, to, from->rows, 1, dtype);
    return voxen_matrix_copy(ctx, &column, from);
}

static voxen_status fill_entries(voxen_context *ctx, voxen_point_map *made,
                                 const voxen_matrix *voxels, const voxen_matrix *points,
                                 const voxen_matrix *weights)
{
    voxen_links *links = &made->links;
    VOXEN_TRY(voxen_manager_enter(ctx, made->manager, "point_map"));
    VOXEN_TRY(
        voxen_links_allocate(ctx, links, weights ? voxen_wide_dtype(weights->dtype) : VOXEN_I32));
    VOXEN_TRY(copy_entries(ctx, links->entry_voxels, VOXEN_I32, voxels));
    VOXEN_TRY(copy_entries(ctx, links->entry_points, VOXEN_I32, points));
    if (weights)
        VOXEN_TRY(copy_entries(ctx, links->weights, links->weight_dtype, weights));
    voxen_lists by_voxel, by_point;
    VOXEN_TRY(voxen_lists_by_voxel(ctx, &by_voxel, made));
    VOXEN_TRY(voxen_lists_by_point(ctx, &by_point, made));
    VOXEN_TRY(check_all_listed(ctx, "voxels", &by_voxel, links->entry_voxels));
    return check_all_listed(ctx, "points", &by_point, links->entry_points);
}

static voxen_status check_counts(voxen_context *ctx, int64_t voxel_count, int64_t point_count)
{
    if ((uint64_t)voxel_count > VOXEN_MAX_ROWS || (uint64_t)point_count > VOXEN_MAX_ROWS)
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "the counts are %" PRId64 " and %" PRId64 "; use 0 to %d", voxel_count,
                          point_count, VOXEN_MAX_ROWS);
    return VOXEN_OK;
}

static voxen_status create_alone(voxen_context *ctx, voxen_point_map **point_map)
{
    voxen_manager *manager; /* It holds no map, and serves only to order streams. */
    VOXEN_TRY(voxen_manager_create(ctx, &manager, 1));
    const voxen_status status = voxen_point_map_create(ctx, point_map, manager);
    voxen_manager_release(manager);
    return status;
}

static voxen_status from_entries(voxen_context *ctx, voxen_point_map **point_map,
                                 int64_t voxel_count, int64_t point_count,
                                 const voxen_matrix *voxels, const voxen_matrix *points,
                                 const voxen_matrix *weights)
{
    VOXEN_CHECK_NOT_NULL(ctx, point_map);
    *point_map = NULL;
    VOXEN_TRY(check_counts(ctx, voxel_count, point_count));
    VOXEN_TRY(voxen_check_matrix(ctx, "voxels", voxels, VOXEN_ANY, 1, VOXEN_I32));
    VOXEN_TRY(voxen_check_matrix(ctx, "points", points, voxels->rows, 1, VOXEN_I32));
    if (weights)
        VOXEN_TRY(voxen_check_float_matrix(ctx, "weights", weights, voxels->rows, 1));

    voxen_point_map *made;
    VOXEN_TRY(create_alone(ctx, &made));
    made->links = (voxen_links){point_count, voxel_count, voxels->rows, .complete = true};
    return voxen_point_map_deliver(ctx, point_map, made,
                                   fill_entries(ctx, made, voxels, points, weights));
}

voxen_status voxen_point_map_from_entries(voxen_context *ctx, voxen_point_map **point_map,
                                          int64_t voxel_count, int64_t point_count,
                                          const voxen_matrix *voxels, const voxen_matrix *points,
                                          const voxen_matrix *weights)
{
    return VOXEN_CALL(
        ctx, from_entries(ctx, point_map, voxel_count, point_count, voxels, points, weights));
}

static voxen_status check_lent(voxen_context *ctx, const char *name, const voxen_matrix *matrix,
                               int64_t rows, int64_t cols, voxen_dtype dtype)
{
    VOXEN_TRY(voxen_check_matrix(ctx, name, matrix, rows, cols, dtype));
    if (rows > 1 && matrix->stride != cols)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s has gaps between its rows", name);
    return VOXEN_OK;
}

static voxen_status read_lent(voxen_context *ctx, voxen_links *links, const voxen_lent_links *lent)
{
    const int64_t points = lent->point_count, voxels = lent->voxel_count;
    const int64_t width = lent->voxels && !lent->starts ? lent->voxels->cols : 1;
    VOXEN_TRY(check_counts(ctx, voxels, points));
    if (width < 1 || (width & (width - 1)) != 0 || width > VOXEN_MAX_ROWS / (points ? points : 1))
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "voxels has %" PRId64 " columns; use a power of two, and at most %d "
                          "entries",
                          width, VOXEN_MAX_ROWS);
    *links =
        (voxen_links){points, voxels, points * width, (int32_t)width, .weight_dtype = VOXEN_I32};
    if (!lent->voxels && !lent->starts)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "voxels and starts must not both be null");
    if (lent->voxels) {
        VOXEN_TRY(check_lent(ctx, "voxels", lent->voxels, points, width, VOXEN_I32));
        links->entry_voxels = lent->voxels->data;
    }
    if (lent->weights) {
        links->weight_dtype = lent->weights->dtype == VOXEN_F64 ? VOXEN_F64 : VOXEN_F32;
        VOXEN_TRY(check_lent(ctx, "weights", lent->weights, points, width, links->weight_dtype));
        links->weights = lent->weights->data;
    }
    if (lent->starts) {
        VOXEN_TRY(check_lent(ctx, "starts", lent->starts, 1, voxels + 1, VOXEN_I32));
        VOXEN_TRY(check_lent(ctx, "members", lent->members, 1, points, VOXEN_I32));
        links->lent_starts = lent->starts->data;
        links->lent_members = lent->members->data;
    }
    return VOXEN_OK;
}

static voxen_status borrow(voxen_context *ctx, voxen_point_map **point_map,
                           const voxen_lent_links *lent)
{
    VOXEN_CHECK_NOT_NULL(ctx, point_map);
    *point_map = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, lent);
    voxen_links links;
    VOXEN_TRY(read_lent(ctx, &links, lent));
    VOXEN_TRY(create_alone(ctx, point_map));
    (*point_map)->links = links;
    return VOXEN_OK;
}

voxen_status voxen_point_map_borrow(voxen_context *ctx, voxen_point_map **point_map,
                                    const voxen_lent_links *lent)
{
    return VOXEN_CALL(ctx, borrow(ctx, point_map, lent));
}
