/* The arithmetic of the CPU back end: one table per instruction set and precision.
 *
 * A kernel runs on one thread and computes in its table's type, called "real" here. Matrices may
 * have any floating-point type; they are converted on the way in and rounded once on the way out.
 */
#ifndef VOXEN_CPU_KERNELS_H
#define VOXEN_CPU_KERNELS_H

#include "core/backend.h"

enum { VOXEN_CACHE_LINE = 64, VOXEN_MAX_TILE_ROWS = 8, VOXEN_PAIRS_PER_PREFETCH = 16 };

typedef struct voxen_span {
    int64_t begin;
    int64_t end;
} voxen_span;

typedef struct voxen_row_list {
    const int32_t *rows;
    int64_t count;
} voxen_row_list;

/* Memory that is needed soon. A kernel prefetches from its front, a little at a time. */
typedef struct voxen_upcoming {
    const char *next;
    const char *end;
} voxen_upcoming;

/* sums[to[p] - first_sum] += in[from[p]] * weights for each pair p, over one panel of columns.
 * All three hold reals. A row's result does not depend on its place in the list. */
typedef struct voxen_gather_panel {
    void *sums;
    int64_t sums_stride;
    const int32_t *to;
    int64_t first_sum;
    const void *in;
    int64_t in_stride;
    voxen_row_list from;
    const void *weights; /* [depth][vectors * lanes] */
    int64_t depth;
    int32_t vectors;
    const void *next_in; /* With `next_from`, what the next call starts on. Only prefetched. */
    voxen_row_list next_from;
    voxen_upcoming *upcoming;
} voxen_gather_panel;

/* Listed rows that are needed soon. */
typedef struct voxen_upcoming_rows {
    const char *data;
    int64_t pitch;
    int64_t row_bytes;
    voxen_row_list list;
    int64_t pace; /* Rows that a tile prefetches for every VOXEN_PAIRS_PER_PREFETCH pairs. */
} voxen_upcoming_rows;

/* sums[i] += the sum over p of left[p][i] * right[p], over one panel of columns. All hold reals. */
typedef struct voxen_pair_panel {
    void *sums;
    int64_t sums_stride;
    int64_t sums_rows;
    const void *left;
    int64_t left_stride;
    const void *right;
    int64_t right_stride;
    int64_t pairs;
    int32_t vectors;
    voxen_upcoming_rows *upcoming; /* [2] */
} voxen_pair_panel;

/* With d = in - centre, and g = `factor` where `gate` > 0, else 0: the column sums of g and g * d.
 * Without `factor`, g is d. Without `centre` it is 0, and the second sums are left out. */
typedef struct voxen_moments {
    const voxen_matrix *in;
    const void *centre; /* Reals, padded to whole vectors. */
    const voxen_matrix *factor;
    const voxen_matrix *gate; /* May be null. */
} voxen_moments;

/* grad_in = scale * (g - offset - slope * (in - mean)), or scale * g without batch statistics. */
typedef struct voxen_norm_backward {
    const voxen_norm_gradient *job;
    const void *offset; /* Reals. */
    const void *slope;
} voxen_norm_backward;

/* The matrices of an attention job as reals: [heads][places][width], or with a width of 1. */
typedef struct voxen_laid_heads {
    const voxen_attention_job *job;
    int32_t width;
    void *inputs[VOXEN_ATTENTION_INPUTS], *gradients[VOXEN_ATTENTION_INPUTS];
    void *out, *grad_out;
    void *log_sums, *mean_slopes;
} voxen_laid_heads;

typedef void voxen_tile_kernel(const voxen_laid_heads *heads, int32_t head,
                               const voxen_patch_tile *tile);

typedef struct voxen_cpu_kernels {
    voxen_dtype real;
    int32_t lanes;         /* Reals per vector. */
    int32_t panel_vectors; /* The widest panel. */

    void (*gather_panel)(const voxen_gather_panel *panel);
    void (*pair_panel)(const voxen_pair_panel *panel);
    /* Adds a row of `left` times a row of `right` to reals that are padded to whole vectors. */
    void (*add_product)(void *sums, const voxen_matrix *left, int64_t left_row,
                        const voxen_matrix *right, int64_t right_row);
    /* Copies the listed rows to reals, and pads each with zeros to whole vectors. */
    void (*collect_rows)(void *to, int64_t to_stride, const voxen_matrix *from,
                         voxen_row_list list);

    /* These do the primitive of the same name, on the given rows or else on all. */
    void (*affine)(const voxen_matrix *out, const voxen_matrix *in, const voxen_epilogue *epilogue);
    void (*relu_gradient)(const voxen_matrix *grad_in, const voxen_matrix *grad_out,
                          const voxen_matrix *out, voxen_span rows);
    void (*normalize_rows)(const voxen_row_norm *job, voxen_span rows);
    void (*reduce_lists)(const voxen_list_job *job, voxen_span lists);
    void (*combine)(const voxen_combine_job *job, voxen_span rows);
    void (*adamw)(const voxen_adamw *step, voxen_span elements);

    /* The pass over the queries leaves `mean_slopes` to that over the keys. */
    int32_t attention_tile;
    voxen_tile_kernel *attend, *differentiate_queries, *differentiate_keys;
    /* Turns the reals of one head, with `pairs` angles for each axis. */
    void (*rotate_head)(void *head, const double *cosines, const double *sines, int32_t pairs);

    /* Adds to `first` and `second`, which are reals padded to whole vectors. */
    void (*add_moments)(void *first, void *second, const voxen_moments *moments, voxen_span rows);
    void (*norm_backward)(const voxen_norm_backward *backward, voxen_span rows);
    /* Writes the rows' gradients, and returns the weighted sum of their losses. */
    double (*cross_entropy)(const voxen_loss *loss, double total_weight, voxen_span rows);
    double (*sum_squares)(const void *values, voxen_dtype dtype, voxen_span elements);
} voxen_cpu_kernels;

/* An activation's value, or its slope. */
double voxen_cpu_evaluate(voxen_function function, double x, double a, double b, bool slope);

/* kernels/kernels.c defines each of these: AVX only on x86-64, and NEON only on AArch64. */
extern const voxen_cpu_kernels voxen_cpu_portable_f32;
extern const voxen_cpu_kernels voxen_cpu_portable_f64;
extern const voxen_cpu_kernels voxen_cpu_avx2_f32;
extern const voxen_cpu_kernels voxen_cpu_avx2_f64;
extern const voxen_cpu_kernels voxen_cpu_avx512_f32;
extern const voxen_cpu_kernels voxen_cpu_avx512_f64;
extern const voxen_cpu_kernels voxen_cpu_neon_f32;
extern const voxen_cpu_kernels voxen_cpu_neon_f64;

static inline int64_t voxen_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t voxen_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* voxen_dtype_size() for inner loops. */
static inline int64_t voxen_element_bytes(voxen_dtype dtype)
{
    return dtype == VOXEN_F64 ? 8 : dtype == VOXEN_F16 || dtype == VOXEN_BF16 ? 2 : 4;
}

static inline void *voxen_element(const void *data, voxen_dtype dtype, int64_t index)
{
    return (char *)data + index * voxen_element_bytes(dtype);
}

static inline int32_t voxen_label(const voxen_loss *loss, int64_t row)
{
    return ((const int32_t *)loss->labels->data)[row * loss->labels->stride];
}

static inline bool voxen_is_ignored(const voxen_loss *loss, int32_t label)
{
    return label < 0 || label == loss->ignore_label;
}

static inline double voxen_class_weight(const voxen_loss *loss, int32_t label)
{
    if (!loss->class_weights)
        return 1;
    return loss->logits->dtype == VOXEN_F64 ? ((const double *)loss->class_weights)[label]
                                            : ((const float *)loss->class_weights)[label];
}

#endif
