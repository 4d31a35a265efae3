/* Between maps and dense grids. */
#include "coords/insert.h"
#include "coords/point_map.h"
#include "core/check.h"
#include "core/matrix.h"

#include <inttypes.h>

static voxen_status read_grid(voxen_context *ctx, voxen_grid_job *job, int64_t *cells,
                              const voxen_grid *grid, int32_t dims)
{
    VOXEN_CHECK_NOT_NULL(ctx, grid);
    *job = (voxen_grid_job){.dims = dims};
    voxen_grid *read = &job->grid;
    VOXEN_TRY(voxen_read_options(ctx, "grid", read, sizeof *read, grid));
    VOXEN_TRY(voxen_read_axes(ctx, "step", read->step, dims));
    double count = read->batches;
    bool negative = read->batches < 0;
    for (int axis = 0; axis < dims; axis++) {
        count *= read->size[axis];
        negative |= read->size[axis] < 0;
        if (read->origin[axis] + (read->size[axis] - INT64_C(1)) * read->step[axis] > INT32_MAX)
            return voxen_fail(ctx, VOXEN_ERR_RANGE, "the grid reaches beyond int32 on axis %d",
                              axis);
    }
    if (negative || count > VOXEN_MAX_ROWS)
        return voxen_fail(ctx, negative ? VOXEN_ERR_ARGUMENT : VOXEN_ERR_RANGE,
                          "the grid is %d times %s cells; it can have 0 to %d", read->batches,
                          voxen_format_axes(read->size, dims).text, VOXEN_MAX_ROWS);
    *cells = (int64_t)count;
    return VOXEN_OK;
}

static voxen_status report_outside(voxen_context *ctx, const voxen_grid_job *job, int64_t row)
{
    int32_t coord[1 + VOXEN_MAX_DIMS];
    const int32_t dims = job->dims;
    VOXEN_TRY(voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, coord, job->coords + row * (1 + dims),
                               (size_t)(1 + dims) * sizeof *coord));
    return voxen_fail(ctx, VOXEN_ERR_RANGE,
                      "row %" PRId64 ", at %s in batch item %d, is outside the grid of %d times %s "
                      "cells from %s",
                      row, voxen_format_axes(coord + 1, dims).text, coord[0], job->grid.batches,
                      voxen_format_axes(job->grid.size, dims).text,
                      voxen_format_axes(job->grid.origin, dims).text);
}

static voxen_status link_to_cells(voxen_context *ctx, voxen_links *links, voxen_map *map,
                                  const voxen_grid *grid)
{
    voxen_grid_job job;
    int64_t cells;
    VOXEN_TRY(read_grid(ctx, &job, &cells, grid, map->set.dims));
    VOXEN_TRY(voxen_map_rows(ctx, map, &job.count));
    *links = (voxen_links){job.count, cells, job.count, .width = 1, .complete = true};
    VOXEN_TRY(voxen_links_allocate(ctx, links, VOXEN_I32));
    if (job.count == 0)
        return VOXEN_OK;
    job.coords = map->set.coords;
    job.cells = links->entry_voxels;
    uint32_t bad_row;
    VOXEN_TRY(voxen_bad_row_create(ctx, &job.first_bad_row));
    VOXEN_TRY(ctx->primitives->find_cells(ctx, &job));
    VOXEN_TRY(voxen_bad_row_read(ctx, &bad_row, job.first_bad_row));
    return bad_row == UINT32_MAX ? VOXEN_OK : report_outside(ctx, &job, bad_row);
}

static voxen_status to_grid(voxen_context *ctx, voxen_point_map **point_map, voxen_map *map,
                            const voxen_grid *grid)
{
    VOXEN_CHECK_NOT_NULL(ctx, point_map);
    *point_map = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, map);
    voxen_point_map *made;
    VOXEN_TRY(voxen_point_map_create(ctx, &made, map->manager));
    return voxen_point_map_deliver(ctx, point_map, made,
                                   link_to_cells(ctx, &made->links, map, grid));
}

voxen_status voxen_point_map_to_grid(voxen_context *ctx, voxen_point_map **point_map,
                                     voxen_map *map, const voxen_grid *grid)
{
    return VOXEN_CALL(ctx, to_grid(ctx, point_map, map, grid));
}

static voxen_status insert_cells(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                                 voxen_links *links, const voxen_grid *grid,
                                 const voxen_matrix *dense)
{
    voxen_grid_job job;
    voxen_matrix mask, coords;
    int64_t cells;
    VOXEN_TRY(voxen_manager_enter(ctx, manager, "manager"));
    VOXEN_TRY(read_grid(ctx, &job, &cells, grid, manager->dims));
    if (dense)
        VOXEN_TRY(voxen_check_float_matrix(ctx, "dense", dense, cells, VOXEN_ANY));
    VOXEN_TRY(voxen_scratch_matrix(ctx, &mask, cells, 1, VOXEN_I32, "a mask"));
    if (cells > 0)
        VOXEN_TRY(ctx->primitives->mark_nonzero(ctx, mask.data, cells, dense));
    VOXEN_TRY(voxen_links_select(ctx, links, mask.data, cells));

    VOXEN_TRY(voxen_scratch_matrix(ctx, &coords, links->points, 1 + job.dims, VOXEN_I32, "sites"));
    job.count = links->points;
    job.cells = links->entry_voxels;
    job.coords = coords.data;
    if (job.count > 0)
        VOXEN_TRY(ctx->primitives->locate_cells(ctx, &job));
    return voxen_insert_sites(ctx, manager, map, job.coords, job.count, job.grid.step, "");
}

static voxen_status from_grid(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                              voxen_point_map **point_map, const voxen_grid *grid,
                              const voxen_matrix *dense)
{
    if (point_map)
        *point_map = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, map);
    *map = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, manager);
    voxen_point_map *made;
    VOXEN_TRY(voxen_point_map_create(ctx, &made, manager));
    return voxen_point_map_deliver(ctx, point_map, made,
                                   insert_cells(ctx, manager, map, &made->links, grid, dense));
}

voxen_status voxen_map_from_grid(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                                 voxen_point_map **point_map, const voxen_grid *grid,
                                 const voxen_matrix *dense)
{
    return VOXEN_CALL(ctx, from_grid(ctx, manager, map, point_map, grid, dense));
}
