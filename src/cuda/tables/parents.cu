/* The cell of a coarser set that each row lies in, from the block hash that tables have left. */
#include "cuda/tables/blocks.cuh"

namespace voxen {
namespace {

/* `job` has the finer set's rows, and the coarser one's index and cells. */
__global__ void find_parents(int32_t *parents, const __grid_constant__ voxen_index_job job)
{
    await_earlier_kernels();
    const int32_t row = (int32_t)thread_index();
    if (row >= job.rows)
        return;
    const auto coord = Coord<SPATIAL_WIDTH>::load(job.coords, row, VOXEN_BLOCK_DIMS);
    bool has_key = (uint32_t)coord.at[0] >> VOXEN_KEY_BATCH_BITS == 0;
#pragma unroll
    for (int axis = 0; axis < VOXEN_BLOCK_DIMS; axis++)
        has_key &= is_within_blocks(coord.at[1 + axis] >> job.cell_shift[axis]);
    parents[row] = has_key ? find_cell(job.index, cell_of(job, row)) : VOXEN_NO_ROW;
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_find_parents(voxen_context *ctx, int32_t *parents,
                                     const voxen_coord_set *fine, const voxen_coord_set *coarse)
{
    voxen_index_job job = voxen_index_job_of(coarse);
    job.coords = fine->coords;
    job.rows = fine->host.rows;
    return launch(ctx, "find cells", find_parents, threads_for(job.rows), parents, job);
}
