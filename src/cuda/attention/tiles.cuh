/* The grid of all attention kernels: a block takes one head of one tile. */
#pragma once

#include "cuda/attention/attention.h"
#include "cuda/toolkit/numbers.cuh"

namespace voxen {

using HeadKernel = void (*)(voxen_head_job);

/* The heads of a tile are adjacent, since they share lines of the cache. */
inline voxen_status launch_tiles(voxen_context *ctx, HeadKernel kernel, const voxen_head_job &job,
                                 int side, int tile_size, int threads, size_t shared_bytes)
{
    const int64_t blocks =
        job.heads * voxen_tiles_before(job.inputs[side].rows, job.patches.segments,
                                       job.patches.size, tile_size);
    if (blocks > INT32_MAX)
        return voxen_fail(ctx, VOXEN_ERR_RANGE, "there are too many heads and patches for a GPU");
    return launch(ctx, "attend", kernel, {dim3((unsigned)blocks), dim3(threads), shared_bytes},
                  job);
}

struct HeadTile : voxen_patch_tile {
    int head;

    __device__ HeadTile(const voxen_head_job &job, int side, int tile_size)
        : voxen_patch_tile(
              voxen_find_tile(&job.patches, side == VOXEN_KEYS, blockIdx.x / job.heads, tile_size)),
          head(blockIdx.x % job.heads)
    {
    }
};

/* What the pass over the keys needs of each query. A slope is the gradient of a weight. */
template <class W>
struct alignas(2 * sizeof(W)) QueryNote {
    W log_sum, mean_slope;
};

template <class W>
__device__ QueryNote<W> *notes_of_head(const voxen_head_job &job, int head)
{
    return static_cast<QueryNote<W> *>(job.query_notes) + head * job.inputs[VOXEN_QUERIES].rows;
}

template <class T>
__device__ T *element_at(const voxen_matrix &matrix, int64_t row, int col)
{
    return static_cast<T *>(matrix.data) + row * matrix.stride + col;
}

} // namespace voxen
