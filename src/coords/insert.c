/* Making a map from points. */
#include "coords/point_map.h"
#include "coords/stride.h"

#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static voxen_status check_points(voxen_context *ctx, const voxen_matrix *points, int32_t dims)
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

static voxen_status read_voxelizer(voxen_context *ctx, voxen_voxelizer *voxelizer,
                                   const voxen_insert_options *options, voxen_dtype dtype,
                                   int32_t dims)
{
    voxelizer->snap = options->snap;
    for (int axis = 0; axis < VOXEN_MAX_DIMS; axis++) {
        const double given = axis < dims ? options->voxel_size[axis] : 0;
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

static voxen_status report_bad_point(voxen_context *ctx, const voxen_matrix *points, int64_t row)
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
    VOXEN_TRY(ctx->primitives->insert_points(
        ctx, set, point_map ? point_map->unique : NULL,
        point_map ? (int32_t *)point_map->segments.owner : NULL, points, voxelizer));
    voxen_manager_mark_built(ctx, map->manager);
    if (points->dtype == VOXEN_I32 && !(voxelizer->snap && voxen_snap_can_overflow(set)))
        return VOXEN_OK;
    VOXEN_TRY(voxen_map_fetch(ctx, map));
    if (set->host.first_bad_row != UINT32_MAX)
        return report_bad_point(ctx, points, set->host.first_bad_row);
    return VOXEN_OK;
}

static voxen_status insert(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                           voxen_point_map **point_map, const voxen_matrix *points,
                           const voxen_insert_options *given)
{
    if (point_map)
        *point_map = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, map);
    *map = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, manager);
    VOXEN_TRY(voxen_manager_enter(ctx, manager, "manager"));
    VOXEN_TRY(check_points(ctx, points, manager->dims));
    voxen_insert_options options;
    voxen_voxelizer voxelizer;
    VOXEN_TRY(voxen_read_options(ctx, "options", &options, sizeof options, given));
    VOXEN_TRY(voxen_read_axes(ctx, "tensor_stride", options.tensor_stride, manager->dims));
    VOXEN_TRY(read_voxelizer(ctx, &voxelizer, &options, points->dtype, manager->dims));
    const char *id = options.id ? options.id : "";
    if (id[0] == VOXEN_GENERATED_ID_MARK)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the id \"%.100s\" starts with '%c', which marks generated ids", id,
                          VOXEN_GENERATED_ID_MARK);

    voxen_map *holder = voxen_manager_look_up(manager, options.tensor_stride, id), *draft;
    if (holder)
        id = NULL;
    voxen_map_release(holder);
    VOXEN_TRY(voxen_map_draft(ctx, manager, &draft, options.tensor_stride, id, points->rows));
    voxen_point_map *indices = NULL;
    voxen_status status =
        point_map ? voxen_point_map_create(ctx, &indices, points->rows) : VOXEN_OK;
    if (status == VOXEN_OK)
        status = fill_map(ctx, draft, indices, points, &voxelizer);
    if (status != VOXEN_OK) {
        voxen_point_map_release(indices);
        voxen_map_discard(draft);
        return status;
    }
    voxen_map_publish(draft, NULL);
    *map = draft;
    if (indices) {
        indices->map = voxen_map_retain(draft);
        *point_map = indices;
    }
    return VOXEN_OK;
}

voxen_status voxen_map_insert(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                              voxen_point_map **point_map, const voxen_matrix *points,
                              const voxen_insert_options *options)
{
    return VOXEN_CALL(ctx, insert(ctx, manager, map, point_map, points, options));
}
