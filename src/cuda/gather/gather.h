/* Gather-GEMM: the layout of packed weights, and the job that each of its kernels takes. */
#ifndef VOXEN_CUDA_GATHER_H
#define VOXEN_CUDA_GATHER_H

#include "cuda/tables/table.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { VOXEN_COLUMN_GROUP = 32, VOXEN_NARROW_PANEL = 32, VOXEN_WIDE_PANEL = 64 };

/* Weights for tensor cores are [panels][columns][panel_width], padded with zeros. Channel i of
 * offset j has the depth j * offset_depth + i, which gives its panel and its place in that.
 *
 * Within each group of 32 columns, column 8t + 2j + e lies at 8j + 2t + e (t, j < 4; e < 2), so
 * that a thread's results are 8 adjacent channels. The plain kernel's weights are
 * [volume][in][out]. For f32, each 32 channels have three narrow panels, their bf16 parts,
 * in which the channels are permuted as the columns are.
 */
typedef struct voxen_weight_layout {
    int32_t offset_depth;
    int32_t columns;
    int32_t panel_width;
    int32_t swizzled; /* Then each panel is an image of its shared memory: see panel.cuh. */
    int64_t panels;
} voxen_weight_layout;

voxen_weight_layout voxen_weight_layout_of(const voxen_packed *packed);

/* If not, the weights are a plain [volume * in, out] matrix. */
static inline bool voxen_has_panels(const voxen_packed *packed)
{
    return packed->route != VOXEN_ROUTE_GATHER_PLAIN && packed->route != VOXEN_ROUTE_GATHER_CUBLAS;
}

typedef struct voxen_gather_job {
    voxen_table_view table;
    voxen_dtype dtype;
    int32_t in_channels; /* For tensor cores, as voxen_cuda_pad() leaves them. */
    int32_t out_channels;
    const void *in;
    int64_t in_stride;
    const void *weights;
    voxen_weight_layout layout;

    void *out;
    int64_t out_stride;
    const void *scale;
    const void *shift;
    const void *residual;
    int64_t residual_stride;
    bool relu;
    bool in_vectors; /* Whether all of this paragraph can be accessed 16 bytes at a time. */
} voxen_gather_job;

/* The tile of the wgmma kernel, and its ring in shared memory. */
typedef struct voxen_gather_tiling {
    int32_t strips;  /* 1 or 2. */
    int32_t columns; /* 64, 96 or 128; for f32 also 32. */
    int32_t
        depth; /* Channels per step: 32 to 128, in whole panels, and a divisor of the offset's. */
    int32_t blocks_per_multiprocessor; /* The ring gets as many stages as then fit. */
} voxen_gather_tiling;

/* How many blocks the registers of a multiprocessor hold. */
#define voxen_resident_tiles(strips, columns) ((columns) <= 64 ? 4 - (strips) : 3 - (strips))

voxen_status voxen_gather_wgmma(voxen_context *ctx, const voxen_gather_job *job,
                                const voxen_gather_tiling *tiling);
voxen_status voxen_gather_split(voxen_context *ctx, const voxen_gather_job *job,
                                const voxen_gather_tiling *tiling);
voxen_status voxen_gather_mma(voxen_context *ctx, const voxen_gather_job *job, int32_t columns);
voxen_status voxen_gather_register(voxen_context *ctx, const voxen_gather_job *job);
voxen_status voxen_gather_plain(voxen_context *ctx, const voxen_gather_job *job);

#ifdef __cplusplus
}
#endif

#endif
