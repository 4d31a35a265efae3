/* Gather-GEMM: the layout of packed weights, and the job that each of its kernels takes. */
#ifndef VOXEN_CUDA_GATHER_H
#define VOXEN_CUDA_GATHER_H

#include "cuda/runtime/choice.h"
#include "cuda/tables/table.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { VOXEN_COLUMN_GROUP = 32, VOXEN_NARROW_PANEL = 32, VOXEN_WIDE_PANEL = 64 };
/* Resident weights of more than half the most inputs are padded to a multiple of the step. */
enum { VOXEN_MOST_RESIDENT_INPUTS = 512, VOXEN_RESIDENT_STEP = 128 };

typedef enum voxen_weight_form {
    VOXEN_WEIGHTS_PLAIN,    /* A [volume * in, groups * out] matrix. All others are in panels. */
    VOXEN_WEIGHTS_FOLDED,   /* Offsets of 8 or 16 channels share a panel. */
    VOXEN_WEIGHTS_TILED,    /* Each panel is an image of its shared memory: see panel.cuh. */
    VOXEN_WEIGHTS_PERMUTED, /* Likewise, with the channels permuted as the columns are. */
    VOXEN_WEIGHTS_TF32,     /* Tiled, and rounded. */
    /* Tiled, with three narrow panels for each 32 channels: their bf16 parts, in which the
     * channels are permuted as the columns are. */
    VOXEN_WEIGHTS_PARTS,
} voxen_weight_form;

/* Weights in panels are [panels][columns][panel_width], padded with zeros. Widths and depths count
 * units of 16 bits. Unit i of offset j has the depth j * offset_depth + i, which gives its panel
 * and its place in that. The bundles (see voxen_bundle_size()) lie side by side in the columns.
 *
 * Within each 32 columns, column 8t + 2j + e lies at 8j + 2t + e (t, j < 4; e < 2), so that a
 * thread's results are 8 adjacent channels.
 */
typedef struct voxen_weight_layout {
    voxen_weight_form form;
    int32_t offset_depth;
    int32_t panel_width;
    int32_t columns;
    int32_t bundle_columns; /* Whole tiles. */
    int32_t bundle_size;    /* 1 for a kernel that takes each group by itself. */
} voxen_weight_layout;

voxen_weight_layout voxen_weight_layout_of(const voxen_packed *packed);

/* A linear layer with permuted weights, whose result is a residual. Its rows are in vectors. */
typedef struct voxen_gather_shortcut {
    const void *in; /* Null if there is none. */
    int32_t in_columns, in_stride;
    const void *weights;
    int32_t depth, columns; /* Of their layout. */
    const void *scale, *shift;
} voxen_gather_shortcut;

typedef struct voxen_gather_job {
    voxen_table_view table;
    voxen_dtype dtype;
    int32_t bundles;
    int32_t group_inputs; /* The channels of one group. */
    int32_t group_outputs;
    const void *in;     /* With weights in panels, as voxen_cuda_pad() leaves it. */
    int32_t in_columns; /* Of one bundle. */
    int64_t in_stride;
    bool reads_halves; /* Permuted weights take multiples of 8 bytes too. Then it may be so aligned.
                        */
    const void *weights;
    voxen_weight_layout layout;
    bool is_settled; /* The table and the weights may be read before await_earlier_kernels(). */

    int32_t out_columns; /* Of one bundle. */
    void *out;
    int64_t out_stride;
    const void *scale;
    const void *shift;
    const void *residual;
    int64_t residual_stride;
    bool relu;
    bool in_vectors; /* Whether all of this paragraph can be accessed 16 bytes at a time, */
    bool in_halves;  /* or else, with 16-bit values, 8. */
    bool gelu;       /* Only with one of those two, and on mma.sync or wgmma. */

    voxen_gather_shortcut shortcut; /* It needs a table, one bundle and `in_vectors`. */
} voxen_gather_job;

/* A job is made in three parts. It starts with the weights, and a table that pairs row r with r. */
voxen_gather_job voxen_start_gather(voxen_context *ctx, const voxen_packed *packed, int64_t rows);
voxen_status voxen_give_gather_rows(voxen_context *ctx, voxen_gather_job *job,
                                    const voxen_matrix *in);
void voxen_give_gather_results(voxen_gather_job *job, const voxen_matrix *out,
                               const voxen_epilogue *epilogue);

/* One compiled shape of a kernel. */
typedef struct voxen_gather_tile {
    voxen_status (*launch)(voxen_context *ctx, const voxen_gather_job *job);
    int32_t strips;
    int32_t columns;
    int32_t depth; /* Of the weights of a step. It must divide an offset's. */
    int32_t panel_width;
    /* It needs more than this many tiles for each multiprocessor. With few rows, a tile with every
     * offset would outlast all the rest. */
    float least_load;
    bool is_lean; /* It has no registers for `gelu` or `in_halves`. */
    bool takes_shortcut;
} voxen_gather_tile;

/* For a whole job on these weights. Null if none takes it. */
const voxen_gather_tile *voxen_choose_gather_tile(const voxen_context *ctx,
                                                  const voxen_packed *packed,
                                                  const voxen_gather_job *job);

/* The first tile that suits a layer is taken. The last is the narrowest. */
typedef struct voxen_gather_tiles {
    const voxen_gather_tile *at;
    int32_t count;
    /* Whether steps of one narrow panel would cost more than a panel of zeros. */
    bool widens_depth;
} voxen_gather_tiles;

extern const voxen_gather_tiles voxen_gather_depthwise, voxen_gather_plain, voxen_gather_register,
    voxen_gather_resident;
extern const voxen_gather_tiles voxen_gather_wgmma, voxen_gather_wgmma_tf32,
    voxen_gather_wgmma_parts;
extern const voxen_gather_tiles voxen_gather_mma, voxen_gather_mma_tf32, voxen_gather_mma_parts;
extern const voxen_gather_tiles voxen_gather_turing, voxen_gather_volta;
extern const voxen_gather_tiles voxen_gather_scalar, voxen_gather_scalar_before_ampere;

enum {
    VOXEN_MOST_HIDDEN = 1024,
    VOXEN_MOST_BRANCH_CHANNELS = 256,
    VOXEN_MOST_NORMALIZED_CHANNELS = 192
};

typedef struct voxen_fused_norm {
    bool exists;
    float epsilon;
    const void *weight, *bias;
} voxen_fused_norm;

/* See voxen_branch_job. The product's residual is the addend, and it is `in_halves`. With a
 * norm, its results and its inputs fill the same number of narrow panels. */
typedef struct voxen_branch_launch {
    voxen_gather_job product;
    voxen_fused_norm norm;
    const int32_t *addend_rows;
} voxen_branch_launch;

voxen_status voxen_launch_branch(voxen_context *ctx, const voxen_branch_launch *job);

/* See voxen_mlp_job. Only `first` has rows, and only `second` results. */
typedef struct voxen_mlp_launch {
    /* All zeros if there is none. It has no scale, and is `in_halves`. */
    voxen_gather_job projection;
    voxen_gather_job first, second;
    bool adds_input; /* The second sums start from the rows before the norm. */
    voxen_fused_norm norm;
} voxen_mlp_launch;

typedef struct voxen_mlp_kernel {
    voxen_status (*launch)(voxen_context *ctx, const voxen_mlp_launch *job);
    int32_t depth;   /* Of the first weights, which are permuted. */
    int32_t columns; /* This and the rest describe the second. */
    voxen_weight_form form;
    int32_t panel_width;
} voxen_mlp_kernel;

extern const voxen_mlp_kernel voxen_mlp_kernels[]; /* The last is all zeros. */

#ifdef __cplusplus
}
#endif

#endif
