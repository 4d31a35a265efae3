/* The sites of points, and the cells of grids. */
#include "cuda/coords/points.cuh"

namespace voxen {
namespace {

/* Moves the lowest corner to the one with this number, and writes its weight. */
__device__ bool move_to_corner(Coord<ANY_WIDTH> &coord, const voxen_site_job &job,
                               const Points &source, int dims, int32_t row, int64_t site)
{
    double weight = 1;
    bool fits = true;
#pragma unroll
    for (int axis = 0; axis < VOXEN_MAX_DIMS; axis++) {
        if (axis >= dims)
            break;
        const int32_t step = job.tensor_stride[axis];
        const bool upper = site >> (dims - 1 - axis) & 1;
        const double share = (source.exact_position(row, 1 + axis) - coord.at[1 + axis]) / step;
        const int64_t moved = (int64_t)coord.at[1 + axis] + (upper ? step : 0);
        weight *= upper ? share : 1 - share;
        fits &= moved <= INT32_MAX;
        coord.at[1 + axis] = (int32_t)moved;
    }
    store_as(job.weights, source.dtype == VOXEN_F64 ? VOXEN_F64 : VOXEN_F32, site, weight);
    return fits;
}

__global__ void write_sites(const __grid_constant__ voxen_site_job job,
                            const __grid_constant__ Points source, int dims)
{
    await_earlier_kernels();
    const int64_t site = thread_index(), point = job.corners ? site >> dims : site;
    if (point >= job.count)
        return;
    const int32_t row = job.selection ? job.selection[point] : (int32_t)point;
    Coord<ANY_WIDTH> coord;
    if (source.get(coord, job.tensor_stride, dims, row) != Site::FOUND ||
        (job.corners && !move_to_corner(coord, job, source, dims, row, site)))
        atomicMin(job.first_bad_row, (uint32_t)row);
    coord.store(job.sites, site, dims);
}

__global__ void find_cells(const __grid_constant__ voxen_grid_job job)
{
    await_earlier_kernels();
    const int64_t row = thread_index();
    if (row >= job.count)
        return;
    const voxen_grid &grid = job.grid;
    const int32_t *coord = job.coords + row * (1 + job.dims);
    uint32_t cell = coord[0];
    bool inside = cell < (uint32_t)grid.batches;
    for (int axis = 0; axis < job.dims; axis++) {
        const uint32_t index = ((uint32_t)coord[1 + axis] - grid.origin[axis]) / grid.step[axis];
        inside &= coord[1 + axis] >= grid.origin[axis] && index < (uint32_t)grid.size[axis];
        cell = cell * grid.size[axis] + index;
    }
    job.cells[row] = (int32_t)cell;
    if (!inside)
        atomicMin(job.first_bad_row, (uint32_t)row);
}

__global__ void locate_cells(const __grid_constant__ voxen_grid_job job)
{
    await_earlier_kernels();
    const int64_t row = thread_index();
    if (row >= job.count)
        return;
    const voxen_grid &grid = job.grid;
    int32_t *coord = job.coords + row * (1 + job.dims);
    uint32_t rest = job.cells[row];
    for (int axis = job.dims - 1; axis >= 0; axis--) {
        coord[1 + axis] = (int32_t)(grid.origin[axis] + rest % grid.size[axis] * grid.step[axis]);
        rest /= grid.size[axis];
    }
    coord[0] = (int32_t)rest;
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_make_sites(voxen_context *ctx, const voxen_site_job *job)
{
    const int dims = (int)job->points->cols - 1;
    return launch(ctx, "place points", write_sites,
                  threads_for(job->corners ? job->count << dims : job->count), *job,
                  Points{job->points, job->points->dtype, job->voxelizer}, dims);
}

voxen_status voxen_cuda_find_cells(voxen_context *ctx, const voxen_grid_job *job)
{
    return launch(ctx, "place rows in a grid", find_cells, threads_for(job->count), *job);
}

voxen_status voxen_cuda_locate_cells(voxen_context *ctx, const voxen_grid_job *job)
{
    return launch(ctx, "list the cells of a grid", locate_cells, threads_for(job->count), *job);
}
