/* What the kernels of attention take. */
#ifndef VOXEN_CUDA_ATTENTION_H
#define VOXEN_CUDA_ATTENTION_H

#include "cuda/runtime/device.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { VOXEN_NARROWEST_HEAD = 16, VOXEN_WIDEST_MMA_HEAD = 128 };

/* Axial heads are LitePT's, which have three pairs of channels for each axis of their positions. */
enum {
    VOXEN_AXIS_PAIRS = 3,
    VOXEN_AXIAL_WIDTH = VOXEN_ROTARY_AXES * 2 * VOXEN_AXIS_PAIRS,
    VOXEN_AXIAL_PITCH = 24,
};

typedef struct voxen_axis_rotation {
    const int32_t *positions; /* i32 if `is_whole`, and else f32. */
    int64_t stride;
    bool is_whole;
    const int32_t *sites;
    float2 turns[VOXEN_ROTARY_AXES][VOXEN_AXIS_PAIRS]; /* For a unit of position, as sums. */
} voxen_axis_rotation;

static inline double voxen_turns_of_pair(const voxen_rotation *rotation, int pair, int pairs)
{
    return pow(rotation->base, -(double)pair / pairs) / (2 * M_PI);
}

/* `inputs` and `grad_out` are rotated already, and can be read in vectors. Their heads are padded
 * with zeros to `pitch`: a power of two, or on mma.sync also 24. The other matrices have heads
 * of `width`. */
typedef struct voxen_head_job {
    voxen_matrix inputs[VOXEN_ATTENTION_INPUTS], grad_out;
    voxen_matrix out, log_sums, gradients[VOXEN_ATTENTION_INPUTS];
    int32_t heads, width, pitch;
    /* These go with voxen_attend_axially() alone. With a `value_pitch` of `width`, each head lies
     * within the `pitch` columns from the start of its first vector. */
    int32_t value_pitch;
    voxen_axis_rotation rotation;
    double scale;
    voxen_patches patches;
    bool in_pairs; /* Whether `out` and `gradients` can be accessed two elements at a time. */
    /* Wide [heads][places][2], from the pass over the queries to that over the keys. */
    void *query_notes;
} voxen_head_job;

/* forward.cu and backward.cu, on 16-bit inputs */
voxen_status voxen_attend_on_mma(voxen_context *ctx, const voxen_head_job *job);
voxen_status voxen_differentiate_on_mma(voxen_context *ctx, const voxen_head_job *job);

/* forward.cu. It rotates the queries itself, so those are as they were given. */
voxen_status voxen_attend_axially(voxen_context *ctx, const voxen_head_job *job);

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

/* heads.cu. The copies differ in nothing but their memory, their rows and their direction. */
voxen_status voxen_copy_heads(voxen_context *ctx, const voxen_head_copy *copies, int count,
                              const voxen_attention_job *job);

/* Replaces the job's keys with a copy for voxen_attend_axially(). */
voxen_status voxen_rotate_axial_keys(voxen_context *ctx, voxen_head_job *job);

#ifdef __cplusplus
}
#endif

#endif
