/* Making a map from points. */
#include "coords/insert.h"

#include "coords/point_map.h"
#include "coords/stride.h"

#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "voxen/binding.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

voxen_status voxen_check_points(voxen_context *ctx, const voxen_matrix *points, int32_t dims)
{
    VOXEN_CHECK_NOT_NULL(ctx, points);
    if (points->dtype != VOXEN_I32 && points->dtype != VOXEN_F32 && points->dtype != VOXEN_F64)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "points has dtype %s, expected i32, f32 or f64",
                          voxen_dtype_name(points->dtype));
    if (points->cols != 1 + dims)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "points has %" PRId64
                          " columns, expected %d: the batch index and %d axes",
                          points->cols, 1 + dims, dims);
    VOXEN_TRY(voxen_check_matrix(ctx, "points", points, VOXEN_ANY, VOXEN_ANY, points->dtype));
    if (points->rows > VOXEN_MAX_ROWS)
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "points has %" PRId64 " rows, more than the %d of one insertion",
                          points->rows, VOXEN_MAX_ROWS);
    return VOXEN_OK;
}

voxen_status voxen_read_voxel_size(voxen_context *ctx, voxen_voxelizer *voxelizer,
                                   const double *voxel_size, const voxen_matrix *points)
{
    const voxen_dtype dtype = points->dtype;
    for (int axis = 0; axis < VOXEN_MAX_DIMS; axis++) {
        const double given = axis < points->cols - 1 ? voxel_size[axis] : 0;
        const double size = given == 0 ? 1 : given;
        const double rounded = dtype == VOXEN_F32 ? (float)size : size;
        if (!(rounded > 0 && isfinite(rounded)))
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "voxel_size[%d] is %g; it must be positive and finite", axis, size);
        if (dtype == VOXEN_I32 && size != 1)
            return voxen_fail(
                ctx, VOXEN_ERR_ARGUMENT,
                "voxel_size[%d] is %g, but i32 points are taken as they are; pass f32 "
                "or f64 points, or use snap with a tensor stride",
                axis, size);
        voxelizer->voxel_size[axis] = size;
    }
    return VOXEN_OK;
}

voxen_status voxen_report_bad_point(voxen_context *ctx, const voxen_matrix *points, int64_t row)
{
    union {
        double reals[1 + VOXEN_MAX_DIMS];
        int32_t integers[1 + VOXEN_MAX_DIMS];
    } values;
    const size_t size = voxen_dtype_size(points->dtype);
    const char *from = (const char *)points->data + (size_t)(row * points->stride) * size;
    VOXEN_TRY(
        voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, &values, from, (size_t)points->cols * size));
    char text[(1 + VOXEN_MAX_DIMS) * 24] = "";
    size_t used = 0;
    bool finite = true;
    for (int64_t col = 0; col < points->cols; col++) {
        const double value = points->dtype == VOXEN_I32 ? values.integers[col]
                                                        : voxen_load(&values, points->dtype, col);
        finite = finite && isfinite(value);
        used += (size_t)snprintf(text + used, sizeof text - used, col ? ", %.10g" : "%.10g", value);
    }
    return voxen_fail(ctx, VOXEN_ERR_RANGE, "row %" PRId64 " of points, (%s), %s", row, text,
                      finite ? "gives a coordinate beyond int32; move the points nearer to the "
                               "origin or use larger voxels"
                             : "is not finite (NaN or infinity); remove such points first");
}

static voxen_status fill_map(voxen_context *ctx, voxen_map *map, const voxen_point_map *point_map,
                             const voxen_matrix *points, const voxen_voxelizer *voxelizer)
{
    if (points->rows == 0)
        return VOXEN_OK;
    voxen_coord_set *set = &map->set;
    VOXEN_TRY(ctx->primitives->insert_points(ctx, set, point_map ? point_map->unique.data : NULL,
                                             point_map ? point_map->links.entry_voxels : NULL,
                                             points, voxelizer));
    voxen_manager_mark_built(ctx, map->manager);
    if (points->dtype == VOXEN_I32 && !voxelizer->bounded &&
        !(voxelizer->snap && voxen_snap_can_overflow(set)))
        return VOXEN_OK;
    VOXEN_TRY(voxen_map_fetch(ctx, map));
    const uint32_t bad_row = set->host.first_bad_row;
    if (bad_row == UINT32_MAX)
        return VOXEN_OK;
    return voxelizer->bounded
               ? voxen_fail(ctx, VOXEN_ERR_RANGE, "row %" PRIu32 " of points is outside the extent",
                            bad_row)
               : voxen_report_bad_point(ctx, points, bad_row);
}

static voxen_status publish_points(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                                   voxen_point_map *point_map, const voxen_site_job *job,
                                   const char *id)
{
    voxen_map *draft;
    VOXEN_TRY(voxen_map_draft(ctx, manager, &draft, job->tensor_stride,
                              voxen_manager_free_id(manager, job->tensor_stride, id),
                              job->points->rows));
    const voxen_status status = fill_map(ctx, draft, point_map, job->points, &job->voxelizer);
    if (status != VOXEN_OK) {
        voxen_map_discard(draft);
        return status;
    }
    voxen_map_publish(draft, NULL);
    *map = draft;
    if (point_map)
        point_map->map = voxen_map_retain(draft);
    return VOXEN_OK;
}

voxen_status voxen_insert_sites(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                                const int32_t *sites, int64_t count, const int32_t *tensor_stride,
                                const char *id)
{
    const voxen_matrix points =
        voxen_device_matrix(ctx, sites, count, 1 + manager->dims, VOXEN_I32);
    voxen_site_job job = {.points = &points};
    memcpy(job.tensor_stride, tensor_stride, sizeof job.tensor_stride);
    return publish_points(ctx, manager, map, NULL, &job, id);
}

static voxen_status insert_linked(voxen_context *ctx, voxen_map **map, voxen_point_map *point_map,
                                  voxen_site_job job, const char *id)
{
    voxen_links *links = &point_map->links;
    const int32_t width = job.corners ? 1 << point_map->manager->dims : 1;
    *links = (voxen_links){job.count, 0, job.count * width, width,
                           .complete = job.voxelizer.most_rows == 0};
    VOXEN_TRY(voxen_links_allocate(ctx, links,
                                   job.corners ? voxen_wide_dtype(job.points->dtype) : VOXEN_I32));
    VOXEN_TRY(voxen_buffer_allocate(ctx, &point_map->unique, (size_t)links->size * sizeof(int32_t),
                                    "a point map"));
    voxen_matrix corners;
    if (job.corners) {
        job.weights = links->weights;
        VOXEN_TRY(voxen_make_sites(ctx, &job));
        corners = voxen_device_matrix(ctx, job.sites, links->size, job.points->cols, VOXEN_I32);
        job.points = &corners;
        job.voxelizer.snap = false;
    }
    return publish_points(ctx, point_map->manager, map, point_map, &job, id);
}

voxen_status voxen_insert_frame(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                                voxen_point_map **point_map, const voxen_matrix *sites,
                                int32_t most_rows)
{
    VOXEN_TRY(voxen_manager_enter(ctx, manager, "manager"));
    const voxen_site_job job = {sites, .count = sites->rows, .voxelizer.most_rows = most_rows,
                                .tensor_stride = {1, 1, 1}};
    voxen_point_map *made;
    VOXEN_TRY(voxen_point_map_create(ctx, &made, manager));
    return voxen_point_map_deliver(ctx, point_map, made, insert_linked(ctx, map, made, job, ""));
}

static voxen_status insert(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                           voxen_point_map **point_map, const voxen_matrix *points,
                           const voxen_insert_options *given, const int32_t *extent)
{
    if (point_map)
        *point_map = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, map);
    *map = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, manager);
    VOXEN_TRY(voxen_manager_enter(ctx, manager, "manager"));
    VOXEN_TRY(voxen_check_points(ctx, points, manager->dims));
    voxen_insert_options options;
    VOXEN_TRY(voxen_read_options(ctx, "options", &options, sizeof options, given));
    VOXEN_TRY(voxen_read_axes(ctx, "tensor_stride", options.tensor_stride, manager->dims));
    voxen_site_job job = {points, .count = points->rows,
                          .voxelizer.snap = options.snap || options.corners,
                          .voxelizer.bounded = extent != NULL, .corners = options.corners};
    if (extent)
        memcpy(job.voxelizer.extent, extent, (size_t)points->cols * sizeof *extent);
    memcpy(job.tensor_stride, options.tensor_stride, sizeof job.tensor_stride);
    VOXEN_TRY(voxen_read_voxel_size(ctx, &job.voxelizer, options.voxel_size, points));
    const char *id = options.id ? options.id : "";
    if (id[0] == VOXEN_GENERATED_ID_MARK)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the id \"%.100s\" starts with '%c', which marks generated ids", id,
                          VOXEN_GENERATED_ID_MARK);

    if (!point_map && !job.corners)
        return publish_points(ctx, manager, map, NULL, &job, id);
    voxen_point_map *made;
    VOXEN_TRY(voxen_point_map_create(ctx, &made, manager));
    return voxen_point_map_deliver(ctx, point_map, made, insert_linked(ctx, map, made, job, id));
}

voxen_status voxen_map_insert(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                              voxen_point_map **point_map, const voxen_matrix *points,
                              const voxen_insert_options *options)
{
    return VOXEN_CALL(ctx, insert(ctx, manager, map, point_map, points, options, NULL));
}

voxen_status voxen_map_insert_within(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                                     voxen_point_map **point_map, const voxen_matrix *points,
                                     const int32_t *extent)
{
    return VOXEN_CALL(ctx, insert(ctx, manager, map, point_map, points, NULL, extent));
}
