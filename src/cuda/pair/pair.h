/* Pair-GEMM: the job that each of its kernels takes.
 *
 * Blocks are shared among the offsets by their numbers of pairs. Each block writes a partial sum,
 * and a second kernel adds those in block order, so the bits depend only on the number of blocks.
 */
#ifndef VOXEN_CUDA_PAIR_H
#define VOXEN_CUDA_PAIR_H

#include "cuda/tables/table.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { VOXEN_PARTIAL_ALIGNMENT = 8 };

typedef struct voxen_pair_side {
    const void *data;
    int64_t stride;
    int32_t channels; /* For tensor cores a multiple of 8, in aligned rows; once for each part. */
} voxen_pair_side;

typedef struct voxen_pair_job {
    voxen_dtype dtype;
    voxen_pair_side target;
    voxen_pair_side query;
    voxen_pairs_view lists; /* Without `pairs`: one list of `capacity` rows, each with itself. */
    const int32_t *first_blocks; /* [volume + 1], for this job's budget. Null: `blocks` for each. */
    int32_t blocks;              /* Per tile of the result. Some may find nothing to do. */
    int32_t tile_rows;           /* Of target channels, */
    int32_t tile_columns;        /* and of query channels. */
    int32_t partial_rows;
    int32_t partial_columns; /* A multiple of VOXEN_PARTIAL_ALIGNMENT. */
    void *partials;          /* Wide values, [blocks][partial_rows][partial_columns]. */
} voxen_pair_job;

voxen_status voxen_pair_wgmma(voxen_context *ctx, const voxen_pair_job *job);
voxen_status voxen_pair_mma(voxen_context *ctx, const voxen_pair_job *job);
voxen_status voxen_pair_plain(voxen_context *ctx, const voxen_pair_job *job);
voxen_status voxen_pair_sum(voxen_context *ctx, const voxen_filter *result,
                            const voxen_pair_job *job, bool accumulate);

#ifdef __cplusplus
}
#endif

#endif
