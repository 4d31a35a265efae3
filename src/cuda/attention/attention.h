/* What the kernels of attention take. */
#ifndef VOXEN_CUDA_ATTENTION_H
#define VOXEN_CUDA_ATTENTION_H

#include "cuda/runtime/device.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { VOXEN_NARROWEST_HEAD = 16, VOXEN_WIDEST_MMA_HEAD = 128 };

/* `inputs` and `grad_out` are rotated already, and can be read in vectors. Their heads are padded
 * with zeros to `pitch`: a power of two, or on mma.sync also 24. The other matrices have heads
 * of `width`. */
typedef struct voxen_head_job {
    voxen_matrix inputs[VOXEN_ATTENTION_INPUTS], grad_out;
    voxen_matrix out, log_sums, gradients[VOXEN_ATTENTION_INPUTS];
    int32_t heads, width, pitch;
    /* `pitch`, or in a forward pass on mma.sync also `width`. Each head then lies within the
     * `pitch` columns from the start of its first vector. */
    int32_t value_pitch;
    double scale;
    voxen_patches patches;
    bool in_pairs; /* Whether `out` and `gradients` can be accessed two elements at a time. */
    /* Wide [heads][places][2], from the pass over the queries to that over the keys. */
    void *query_notes;
} voxen_head_job;

/* forward.cu and backward.cu, on 16-bit inputs */
voxen_status voxen_attend_on_mma(voxen_context *ctx, const voxen_head_job *job);
voxen_status voxen_differentiate_on_mma(voxen_context *ctx, const voxen_head_job *job);

/* plain.cu, on wide inputs, in either direction */
voxen_status voxen_attend_plainly(voxen_context *ctx, const voxen_head_job *job);

/* Copies heads into ones that are as wide or wider. One matrix has the other's type or its wide
 * type. `direction` is 1 to rotate them, -1 to rotate them back, and else 0. */
typedef struct voxen_head_copy {
    const voxen_matrix *to, *from;
    int direction;
} voxen_head_copy;

enum { VOXEN_MOST_HEAD_COPIES = VOXEN_ATTENTION_INPUTS + 1 };

/* Whether each head can be accessed two elements at a time. */
static inline bool voxen_is_in_pairs(const voxen_matrix *matrix, int32_t heads)
{
    return voxen_cuda_row_bits(matrix) % (2 * voxen_dtype_size(matrix->dtype)) == 0 &&
           matrix->cols / heads % 2 == 0;
}

/* heads.cu. The copies differ in nothing but their memory, their rows and their direction. A
 * forward pass may find its queries' and keys' channels in another order. */
voxen_status voxen_copy_heads(voxen_context *ctx, const voxen_head_copy *copies, int count,
                              const voxen_attention_job *job);

#ifdef __cplusplus
}
#endif

#endif
