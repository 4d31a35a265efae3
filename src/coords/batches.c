/* Origin maps: one row per batch item. They are few rows, so the host sorts and compares them. */
#include "coords/insert.h"
#include "coords/point_map.h"
#include "core/check.h"
#include "core/matrix.h"

#include <stdlib.h>

static const int32_t NO_STRIDE[VOXEN_MAX_DIMS] = {0};

static int compare_batches(const void *left, const void *right)
{
    const int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;
    return (a > b) - (a < b);
}

/* The sorted rows of the origin map, for free(). */
static voxen_status list_batches(voxen_context *ctx, int32_t **rows, int64_t *count,
                                 voxen_manager *manager, const voxen_site_job *job)
{
    const size_t row_bytes = (size_t)(1 + manager->dims) * sizeof(int32_t);
    voxen_map *distinct;
    VOXEN_TRY(voxen_insert_sites(ctx, manager, &distinct, job->sites, job->count, NO_STRIDE, NULL));
    voxen_status status = voxen_map_rows(ctx, distinct, count);
    if (status == VOXEN_OK) {
        *rows = voxen_host_allocate(ctx, (size_t)*count, row_bytes, "batch indices");
        status = *rows ? voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, *rows, distinct->set.coords,
                                          (size_t)*count * row_bytes)
                       : VOXEN_ERR_MEMORY;
    }
    voxen_map_release(distinct);
    if (status == VOXEN_OK)
        qsort(*rows, (size_t)*count, row_bytes, compare_batches);
    return status;
}

/* A new map takes `*rows`. */
static voxen_status find_or_insert(voxen_context *ctx, voxen_manager *manager, voxen_map **origin,
                                   int32_t **rows, int64_t count)
{
    *origin = voxen_manager_look_up_origin(manager, *rows, count);
    if (*origin)
        return VOXEN_OK;
    const voxen_matrix host = voxen_host_matrix(*rows, count, 1 + manager->dims, VOXEN_I32);
    voxen_matrix sites;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &sites, count, host.cols, VOXEN_I32, "batch indices"));
    VOXEN_TRY(voxen_matrix_copy(ctx, &sites, &host));
    VOXEN_TRY(voxen_insert_sites(ctx, manager, origin, sites.data, count, NO_STRIDE, ""));
    voxen_manager_add_origin(*origin, *rows, count);
    *rows = NULL;
    return VOXEN_OK;
}

static voxen_status fill_batches(voxen_context *ctx, voxen_manager *manager, voxen_map **origin,
                                 voxen_links *links, const voxen_matrix *points)
{
    voxen_site_job job = {points, .count = points->rows, .voxelizer.snap = true};
    VOXEN_TRY(voxen_read_voxel_size(ctx, &job.voxelizer, (double[VOXEN_MAX_DIMS]){0}, points));
    VOXEN_TRY(voxen_make_sites(ctx, &job));
    int32_t *rows = NULL;
    int64_t count = 0;
    voxen_status status = list_batches(ctx, &rows, &count, manager, &job);
    if (status == VOXEN_OK)
        status = find_or_insert(ctx, manager, origin, &rows, count);
    free(rows);
    VOXEN_TRY(status);

    *links = (voxen_links){job.count, count, job.count, .width = 1, .complete = true};
    VOXEN_TRY(voxen_links_allocate(ctx, links, VOXEN_I32));
    const voxen_matrix sites =
        voxen_device_matrix(ctx, job.sites, job.count, points->cols, VOXEN_I32);
    const voxen_matrix items =
        voxen_device_matrix(ctx, links->entry_voxels, job.count, 1, VOXEN_I32);
    return voxen_map_find(ctx, *origin, &items, &sites);
}

static voxen_status batches(voxen_context *ctx, voxen_manager *manager, voxen_map **origin,
                            voxen_point_map **point_map, const voxen_matrix *points)
{
    if (point_map)
        *point_map = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, origin);
    *origin = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, manager);
    VOXEN_TRY(voxen_manager_enter(ctx, manager, "manager"));
    VOXEN_TRY(voxen_check_points(ctx, points, manager->dims));
    voxen_point_map *made;
    VOXEN_TRY(voxen_point_map_create(ctx, &made, manager));
    const voxen_status status = fill_batches(ctx, manager, origin, &made->links, points);
    if (status != VOXEN_OK) {
        voxen_map_release(*origin);
        *origin = NULL;
    }
    return voxen_point_map_deliver(ctx, point_map, made, status);
}

voxen_status voxen_map_batches(voxen_context *ctx, voxen_manager *manager, voxen_map **origin,
                               voxen_point_map **point_map, const voxen_matrix *points)
{
    return VOXEN_CALL(ctx, batches(ctx, manager, origin, point_map, points));
}
