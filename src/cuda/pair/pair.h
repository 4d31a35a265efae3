/* Pair-GEMM: the job that each of its kernels takes.
 *
 * Blocks are shared among the offsets by their numbers of pairs. Each block writes a partial sum,
 * and a second kernel adds those in block order, so the bits depend only on the number of blocks.
 * Of a bundle (see voxen_bundle_size()), that kernel keeps only the products within each group.
 */
#ifndef VOXEN_CUDA_PAIR_H
#define VOXEN_CUDA_PAIR_H

#include "cuda/runtime/choice.h"
#include "cuda/tables/table.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { VOXEN_PARTIAL_ALIGNMENT = 8 };

/* For a kernel with stages, as voxen_cuda_pad() or voxen_cuda_split() leaves it. */
typedef struct voxen_pair_side {
    const void *data;
    int64_t stride;
    int32_t columns; /* Of one bundle, in one part. */
} voxen_pair_side;

typedef struct voxen_pair_job {
    voxen_dtype dtype;
    voxen_pair_side target;
    voxen_pair_side query;
    bool in_vectors;        /* Whether both sides can be read 16 bytes at a time. */
    voxen_pairs_view lists; /* Without `pairs`: one list of `capacity` rows, each with itself. */
    const int32_t *first_blocks; /* [volume + 1], for this job's budget. Null: `blocks` for each. */
    int32_t blocks;              /* Per tile of the result. Some may find nothing to do. */
    int32_t tile_rows;           /* Of target channels, */
    int32_t tile_columns;        /* and of query channels. */
    int32_t bundles;
    int32_t partial_rows;
    int32_t partial_columns; /* A multiple of VOXEN_PARTIAL_ALIGNMENT. */
    void *partials;          /* Wide values, [blocks][bundles][partial_rows][partial_columns]. */
} voxen_pair_job;

/* One compiled shape of a kernel. */
typedef struct voxen_pair_tile {
    voxen_status (*launch)(voxen_context *ctx, const voxen_pair_job *job);
    int32_t rows;
    int32_t columns;
    int32_t blocks; /* How many the registers of a multiprocessor hold. */
    int32_t shared_bytes;
} voxen_pair_tile;

typedef struct voxen_pair_tiles {
    const voxen_pair_tile *at;
    int32_t count;
} voxen_pair_tiles;

extern const voxen_pair_tiles voxen_pair_depthwise, voxen_pair_plain;
extern const voxen_pair_tiles voxen_pair_wgmma, voxen_pair_wgmma_parts;
extern const voxen_pair_tiles voxen_pair_mma, voxen_pair_mma_tf32, voxen_pair_mma_parts;
extern const voxen_pair_tiles voxen_pair_turing, voxen_pair_volta;
extern const voxen_pair_tiles voxen_pair_scalar, voxen_pair_scalar_before_ampere;

voxen_status voxen_pair_sum(voxen_context *ctx, const voxen_filter *result,
                            const voxen_pair_job *job, bool accumulate);

#ifdef __cplusplus
}
#endif

#endif
