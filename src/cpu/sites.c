/* The sites of points, and the cells of grids. */
#include "cpu/sites.h"

#include "cpu/stencil.h"

#include <math.h>

static bool floor_to_int32(int32_t *result, double value)
{
    if (!(value >= INT32_MIN && value < INT32_MAX + 1.0))
        return false;
    const int32_t truncated = (int32_t)value;
    *result = truncated - (truncated > value);
    return true;
}

/* `positions` gets the point in voxels, before rounding down. */
static bool voxelize(int32_t *coord, double *positions, const voxen_matrix *points, int64_t row,
                     const voxen_voxelizer *voxelizer)
{
    const void *point = voxen_element(points->data, points->dtype, row * points->stride);
    if (points->dtype == VOXEN_I32) {
        memcpy(coord, point, (size_t)points->cols * sizeof *coord);
        for (int64_t col = 1; col < points->cols; col++)
            positions[col - 1] = coord[col];
        return true;
    }
    const bool f64 = points->dtype == VOXEN_F64;
    const double *doubles = point;
    const float *floats = point;
    bool fits = floor_to_int32(coord, rint(f64 ? doubles[0] : floats[0]));
    for (int64_t col = 1; col < points->cols; col++) {
        const double size = voxelizer->voxel_size[col - 1];
        positions[col - 1] = f64 ? doubles[col] / size : floats[col] / (float)size;
        fits &= floor_to_int32(coord + col, positions[col - 1]);
    }
    return fits;
}

static bool is_in_extent(const int32_t *coord, const voxen_voxelizer *voxelizer, int32_t dims)
{
    for (int32_t col = 0; voxelizer->bounded && col <= dims; col++)
        if (coord[col] < 0 || coord[col] >= voxelizer->extent[col])
            return false;
    return true;
}

bool voxen_snap(int32_t *snapped, const int32_t *coord, const int32_t *tensor_stride, int32_t dims)
{
    int64_t site[VOXEN_MAX_DIMS];
    for (int32_t axis = 0; axis < dims; axis++) {
        const int32_t x = coord[1 + axis];
        const int32_t step = tensor_stride[axis];
        const bool is_power_of_two = (step & (step - 1)) == 0;
        const int32_t rest = is_power_of_two ? x & (step - 1) : x % step;
        site[axis] = (int64_t)x - (rest < 0 ? rest + step : rest);
    }
    return voxen_narrow(snapped, coord[0], site, dims);
}

static bool write_corners(const voxen_site_job *job, int64_t point, const int32_t *lowest,
                          const double *positions)
{
    const int32_t dims = (int32_t)job->points->cols - 1;
    bool fits = true;
    for (int64_t corner = 0; corner < 1 << dims; corner++) {
        const int64_t entry = point << dims | corner;
        int64_t site[VOXEN_MAX_DIMS];
        double weight = 1;
        for (int32_t axis = 0; axis < dims; axis++) {
            const int64_t upper = corner >> (dims - 1 - axis) & 1;
            const double share = (positions[axis] - lowest[1 + axis]) / job->tensor_stride[axis];
            site[axis] = lowest[1 + axis] + upper * job->tensor_stride[axis];
            weight *= upper ? share : 1 - share;
        }
        fits &= voxen_narrow(job->sites + entry * (1 + dims), lowest[0], site, dims);
        voxen_store(job->weights, voxen_wide_dtype(job->points->dtype), entry, weight);
    }
    return fits;
}

typedef struct sites_task {
    const voxen_site_job *job;
    uint32_t *first_bad_rows; /* One per chunk. */
} sites_task;

static void sites_chunk(const void *argument, voxen_span points, int64_t chunk)
{
    const sites_task *task = argument;
    const voxen_site_job *job = task->job;
    const int32_t dims = (int32_t)job->points->cols - 1;
    for (int64_t point = points.begin; point < points.end; point++) {
        const int64_t row = job->selection ? job->selection[point] : point;
        int32_t lowest[1 + VOXEN_MAX_DIMS] = {0};
        int32_t *coord = job->corners ? lowest : job->sites + point * (1 + dims);
        double positions[VOXEN_MAX_DIMS] = {0};
        if (!voxelize(coord, positions, job->points, row, &job->voxelizer) ||
            !is_in_extent(coord, &job->voxelizer, dims) ||
            (job->voxelizer.snap && !voxen_snap(coord, coord, job->tensor_stride, dims)) ||
            (job->corners && !write_corners(job, point, lowest, positions))) {
            task->first_bad_rows[chunk] = (uint32_t)row;
            return;
        }
    }
}

voxen_status voxen_cpu_make_sites(voxen_context *ctx, const voxen_site_job *job)
{
    uint32_t first_bad_rows[VOXEN_CPU_MAX_CHUNKS];
    memset(first_bad_rows, 0xff, sizeof first_bad_rows);
    const sites_task task = {job, first_bad_rows};
    voxen_cpu_run_chunks(ctx, sites_chunk, &task, job->count, job->points->cols);
    for (int chunk = 0; chunk < VOXEN_CPU_MAX_CHUNKS; chunk++)
        if (first_bad_rows[chunk] < *job->first_bad_row)
            *job->first_bad_row = first_bad_rows[chunk];
    return VOXEN_OK;
}

/* Negative outside the grid. */
static int64_t cell_of(const voxen_grid *grid, const int32_t *coord, int32_t dims)
{
    int64_t cell = coord[0] < grid->batches ? coord[0] : -1;
    for (int32_t axis = 0; axis < dims && cell >= 0; axis++) {
        const int64_t distance = (int64_t)coord[1 + axis] - grid->origin[axis];
        const int64_t index = distance / grid->step[axis];
        cell = distance >= 0 && index < grid->size[axis] ? cell * grid->size[axis] + index : -1;
    }
    return cell;
}

voxen_status voxen_cpu_find_cells(voxen_context *ctx, const voxen_grid_job *job)
{
    (void)ctx;
    for (int64_t row = 0; row < job->count; row++) {
        job->cells[row] =
            (int32_t)cell_of(&job->grid, job->coords + row * (1 + job->dims), job->dims);
        if (job->cells[row] < 0) {
            *job->first_bad_row = (uint32_t)row;
            break;
        }
    }
    return VOXEN_OK;
}

voxen_status voxen_cpu_locate_cells(voxen_context *ctx, const voxen_grid_job *job)
{
    (void)ctx;
    const voxen_grid *grid = &job->grid;
    for (int64_t row = 0; row < job->count; row++) {
        int32_t *coord = job->coords + row * (1 + job->dims);
        int32_t rest = job->cells[row];
        for (int32_t axis = job->dims - 1; axis >= 0; axis--) {
            const int64_t index = rest % grid->size[axis];
            coord[1 + axis] = (int32_t)(grid->origin[axis] + index * grid->step[axis]);
            rest /= grid->size[axis];
        }
        coord[0] = rest;
    }
    return VOXEN_OK;
}
