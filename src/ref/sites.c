/* The sites of points, and the cells of grids. Everything is exact in double. */
#include "ref/ref.h"

#include <math.h>

/* The batch index, or a position in voxels. */
static double position_of(const voxen_site_job *job, int64_t row, int64_t col)
{
    const voxen_matrix *points = job->points;
    if (points->dtype == VOXEN_I32)
        return ((const int32_t *)points->data)[row * points->stride + col];
    const double value = voxen_ref_get(points, row, col);
    if (col == 0)
        return nearbyint(value);
    const double size = job->voxelizer.voxel_size[col - 1];
    return points->dtype == VOXEN_F64 ? value / size : (float)value / (float)size;
}

static bool fits_int32(double value)
{
    return value >= INT32_MIN && value <= INT32_MAX;
}

static bool write_site(const voxen_site_job *job, int64_t site, int64_t row, int64_t corner)
{
    const int64_t dims = job->points->cols - 1;
    double weight = 1;
    for (int64_t col = 0; col <= dims; col++) {
        const double x = position_of(job, row, col);
        double at = floor(x);
        if (!fits_int32(at))
            return false;
        if (col > 0 && job->voxelizer.snap) {
            const double step = job->tensor_stride[col - 1];
            const bool upper = corner >> (dims - col) & 1;
            const double lower = step == 0 ? 0 : floor(at / step) * step;
            at = upper ? lower + step : lower;
            if (job->corners)
                weight *= upper ? (x - lower) / step : 1 - (x - lower) / step;
        }
        if (!fits_int32(at))
            return false;
        job->sites[site * (1 + dims) + col] = (int32_t)at;
    }
    if (job->corners)
        voxen_store(job->weights, voxen_wide_dtype(job->points->dtype), site, weight);
    return true;
}

voxen_status voxen_ref_make_sites(voxen_context *ctx, const voxen_site_job *job)
{
    (void)ctx;
    const int64_t corners = job->corners ? 1 << (job->points->cols - 1) : 1;
    for (int64_t site = job->count * corners - 1; site >= 0; site--) {
        const int64_t row = job->selection ? job->selection[site / corners] : site / corners;
        if (!write_site(job, site, row, site % corners))
            *job->first_bad_row = (uint32_t)row;
    }
    return VOXEN_OK;
}

voxen_status voxen_ref_find_cells(voxen_context *ctx, const voxen_grid_job *job)
{
    (void)ctx;
    const voxen_grid *grid = &job->grid;
    for (int64_t row = job->count - 1; row >= 0; row--) {
        const int32_t *coord = job->coords + row * (1 + job->dims);
        double cell = coord[0];
        bool inside = cell >= 0 && cell < grid->batches;
        for (int32_t axis = 0; axis < job->dims; axis++) {
            const double index =
                floor(((double)coord[1 + axis] - grid->origin[axis]) / grid->step[axis]);
            inside = inside && index >= 0 && index < grid->size[axis];
            cell = cell * grid->size[axis] + index;
        }
        if (inside)
            job->cells[row] = (int32_t)cell;
        else
            *job->first_bad_row = (uint32_t)row;
    }
    return VOXEN_OK;
}

voxen_status voxen_ref_locate_cells(voxen_context *ctx, const voxen_grid_job *job)
{
    (void)ctx;
    const voxen_grid *grid = &job->grid;
    int64_t item_cells = 1;
    for (int32_t axis = 0; axis < job->dims; axis++)
        item_cells *= grid->size[axis];
    for (int64_t row = 0; row < job->count; row++) {
        int32_t *coord = job->coords + row * (1 + job->dims);
        int64_t pitch = item_cells;
        coord[0] = (int32_t)(job->cells[row] / pitch);
        for (int32_t axis = 0; axis < job->dims; axis++) {
            pitch /= grid->size[axis];
            coord[1 + axis] =
                (int32_t)(grid->origin[axis] +
                          job->cells[row] / pitch % grid->size[axis] * grid->step[axis]);
        }
    }
    return VOXEN_OK;
}
