/* The table of primitives that a back end implements.
 *
 * Callers validate, so primitives assume valid arguments, and no matrix is empty unless a slot says
 * so. Any matrix may have padded rows and be aligned only to its element size. Work is queued on
 * ctx->stream. Temporaries come from voxen_scratch(). Every result must repeat bit for bit, at any
 * thread count. "Wide" values are f64 beside f64 features and f32 beside all others.
 */
#ifndef VOXEN_CORE_BACKEND_H
#define VOXEN_CORE_BACKEND_H

#include "core/activation.h"
#include "core/attention.h"
#include "core/curves.h"
#include "core/frames.h"
#include "core/lists.h"
#include "core/norms.h"
#include "core/searches.h"
#include "voxen/testing.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Items of pack_all() and fold_norms(), and of widen_rows(). That many fit the 4 KB of a kernel's
 * arguments. */
enum { VOXEN_MAX_BATCHED = 36, VOXEN_MAX_WIDENED = 160 };

/* Weights, with the channels of one group. Element (j, i, o) of group g is at data +
 * j * offset_stride + i * in_stride + o * out_stride + g * group_stride; a stride may be negative.
 */
typedef struct voxen_filter {
    void *data;
    voxen_dtype dtype; /* Any floating-point type. */
    int32_t volume;
    int32_t in_channels;
    int32_t out_channels;
    int32_t groups;
    int64_t offset_stride;
    int64_t in_stride;
    int64_t out_stride;
    int64_t group_stride;
} voxen_filter;

/* A filter rounded to `dtype`, in a back end's own layout. */
typedef struct voxen_packed {
    voxen_dtype dtype;
    int32_t volume;
    int32_t in_channels; /* Of one group, as in the filter. */
    int32_t out_channels;
    int32_t groups;
    int32_t kernel; /* Set by plan_packed(), as are the next two. It fixes the layout. */
    bool is_tf32;
    size_t bytes;
    void *data;
} voxen_packed;

/* out = activation(x * scale + shift + residual), in wide precision with one rounding at the end.
 * ReLU passes NaN on. Each part is optional. */
typedef struct voxen_epilogue {
    const void *scale; /* [cols], wide for the output's type, as is `shift`. */
    const void *shift;
    const voxen_matrix *residual; /* Of the output's shape and type. May be the output itself. */
    const voxen_activation *activation;
} voxen_epilogue;

/* out = epilogue(gelu(norm(in) * first + hidden_bias) * second). It rounds where separate
 * primitives would. The epilogue's activation is ReLU or none. */
typedef struct voxen_mlp_job {
    const voxen_matrix *out, *in;
    /* May be null. Its result then stands for `in`, also as the epilogue's residual. */
    const voxen_packed *projection;
    voxen_epilogue after_projection; /* Without an activation. */
    const voxen_row_norm *norm;      /* Null, or a layer norm's epsilon, weight and bias. */
    const voxen_packed *first, *second;
    const void *hidden_bias; /* Wide. May be null. */
    voxen_epilogue epilogue;
} voxen_mlp_job;

/* out[r] = norm(epilogue(in[r] * weights)) + addend[addend_rows[r]]. It rounds where separate
 * primitives would. The epilogue has no residual. It has a GELU, or else no activation but a norm.
 */
typedef struct voxen_branch_job {
    const voxen_matrix *out, *in;
    const voxen_packed *weights;
    voxen_epilogue epilogue;
    const voxen_row_norm *norm; /* Null, or a layer norm's epsilon, weight and bias. */
    const voxen_matrix *addend; /* May be null. */
    const int32_t *addend_rows; /* Negative for none. Null: the row's own number. */
} voxen_branch_job;

/* A gather-GEMM whose residual is a linear layer's result. It gives the bits of the two. The
 * epilogues have no residual, and the only activation may be the gather-GEMM's ReLU. */
typedef struct voxen_shortcut_job {
    const voxen_matrix *out, *in, *shortcut_in;
    const voxen_table *table;
    const voxen_packed *weights, *shortcut_weights;
    voxen_epilogue epilogue, shortcut_epilogue;
} voxen_shortcut_job;

/* out = in * (kept ? scale : 0) + residual. Element i in row order, or with `whole_rows` row i, is
 * kept if the upper half of voxen_random_at(seed, i) is at least `threshold`. `out` may be either
 * other matrix. */
typedef struct voxen_dropout {
    const voxen_matrix *out;
    const voxen_matrix *in;
    uint64_t seed;
    uint64_t threshold;
    double scale;
    bool whole_rows;
    const voxen_matrix *residual; /* May be null. */
} voxen_dropout;

typedef struct voxen_widening {
    float *to;
    const void *from;
    int32_t count;
    voxen_dtype dtype;
} voxen_widening;

/* The size of a gather-GEMM or pair-GEMM, for the scratch query. */
typedef struct voxen_gemm_shape {
    voxen_dtype dtype;
    int32_t volume;
    int64_t target_rows;     /* With `target_channels`, the shape of the gathered matrix; */
    int64_t query_rows;      /* these two, of the matrix that has one row per table row. */
    int32_t target_channels; /* Of one group. */
    int32_t query_channels;
    int32_t groups;
} voxen_gemm_shape;

static inline voxen_gemm_shape voxen_gather_shape(const voxen_matrix *out, const voxen_matrix *in,
                                                  const voxen_packed *packed)
{
    const voxen_gemm_shape shape = {packed->dtype, packed->volume,      in->rows,
                                    out->rows,     packed->in_channels, packed->out_channels,
                                    packed->groups};
    return shape;
}

static inline voxen_gemm_shape
voxen_pair_shape(const voxen_filter *result, const voxen_matrix *target, const voxen_matrix *query)
{
    const voxen_gemm_shape shape = {query->dtype,  result->volume,      target->rows,
                                    query->rows,   result->in_channels, result->out_channels,
                                    result->groups};
    return shape;
}

/* Whether a layer with these channels in each group is depthwise. */
static inline bool voxen_is_depthwise(int32_t in_channels, int32_t out_channels)
{
    return in_channels == 1 && out_channels == 1;
}

/* What cross_entropy() leaves on the device. */
typedef struct voxen_loss_summary {
    double loss;           /* The weighted mean; 0 if the weights sum to 0. */
    double weight;         /* The sum of the counted rows' class weights. */
    int64_t first_bad_row; /* The lowest counted row whose label is no class, or -1. */
} voxen_loss_summary;

/* See voxen_cross_entropy(). Bad rows add nothing to the sums. */
typedef struct voxen_loss {
    const voxen_matrix *logits;
    const voxen_matrix *labels;
    const voxen_matrix *grad_logits; /* May be null. */
    const void *class_weights;       /* Wide; may be null. */
    int32_t ignore_label;            /* Ignored besides the negative labels. */
    double gradient_scale;
    voxen_loss_summary *summary;
} voxen_loss;

/* With g = gradient * gradient_scale: m = beta1 m + (1 - beta1) g, v = beta2 v + (1 - beta2) g^2,
 * value = value * decay - step_size * m / (sqrt(v) * inv_root_bias2 + epsilon). */
typedef struct voxen_adamw {
    voxen_dtype dtype; /* f32 or f64, for all four arrays. */
    int64_t count;
    void *value;
    const void *gradient;
    void *m;
    void *v;
    double gradient_scale;
    double beta1;
    double beta2;
    double epsilon;
    double decay;
    double step_size;
    double inv_root_bias2;
} voxen_adamw;

typedef enum voxen_copy_kind {
    VOXEN_COPY_ON_DEVICE,
    VOXEN_COPY_TO_DEVICE,
    VOXEN_COPY_TO_HOST, /* Waits for the stream, unless the context has a ledger. */
} voxen_copy_kind;

/* `rows` runs of `row_bytes` bytes. */
typedef struct voxen_copy {
    voxen_copy_kind kind;
    void *to;
    size_t to_pitch;
    const void *from;
    size_t from_pitch;
    size_t row_bytes;
    size_t rows;
} voxen_copy;

/* Memory, streams and clocks. Both host back ends use voxen_host_runtime. */
typedef struct voxen_runtime {
    /* These bracket each outermost call, to make the device current for this thread. Optional. */
    void (*enter)(voxen_context *ctx);
    void (*leave)(voxen_context *ctx);
    /* The default allocator. `release` may be called from any thread. */
    void *(*allocate)(voxen_context *ctx, size_t bytes, void *stream);
    void (*release)(voxen_context *ctx, void *block, void *stream);
    /* Fails if earlier work has left the device unusable. It does not wait. Optional. */
    voxen_status (*check_device)(voxen_context *ctx);
    voxen_status (*copy)(voxen_context *ctx, const voxen_copy *copy);
    voxen_status (*fill)(voxen_context *ctx, void *data, int byte, size_t pitch, size_t row_bytes,
                         size_t rows);
    voxen_status (*synchronize)(voxen_context *ctx);
    /* Makes later work on `waiter` follow what is queued on `other`. Safe from any thread, so it
     * sets no message. */
    bool (*order_streams)(voxen_context *ctx, void *waiter, void *other);
    /* Makes the stream wait for the deferrals before number `end`: see voxen_context. Optional. */
    voxen_status (*finish_deferred)(voxen_context *ctx, int64_t end);
    /* Whether kernels can reach this address. */
    bool (*is_reachable)(voxen_context *ctx, const void *data);
    /* Copies each set's summary to its `host` field, with one wait for all of them. With a ledger
     * it pads them instead. */
    voxen_status (*fetch_summaries)(voxen_context *ctx, voxen_coord_set *const *sets,
                                    int32_t count);
    voxen_status (*timer_start)(voxen_context *ctx, double head_start);
    voxen_status (*timer_stop)(voxen_context *ctx, double *seconds);
    void (*limit_multiprocessors)(voxen_context *ctx, int32_t count); /* Null on the host. */
} voxen_runtime;

typedef struct voxen_primitives {
    const voxen_runtime *runtime;

    /* Frees ctx->state. Optional. */
    void (*destroy)(voxen_context *ctx);
    /* Fails with VOXEN_ERR_UNSUPPORTED if the route cannot run. Optional: without it none can. */
    voxen_status (*check_route)(voxen_context *ctx, voxen_route route);

    /* Coordinate sets. Each insertion keeps first occurrences in order, and writes `coords` and the
     * whole `summary` of a set whose capacity is the number of candidates, at least 1. If there is
     * a bad row, nothing else that it wrote is used. */

    /* `unique` and `inverse` each hold `points->rows` values, or are both null. */
    voxen_status (*insert_points)(voxen_context *ctx, voxen_coord_set *set, int32_t *unique,
                                  int32_t *inverse, const voxen_matrix *points,
                                  const voxen_voxelizer *voxelizer);
    /* Fills each level with floor(x / t) * t over the rows of `source`, for its tensor stride t. A
     * result below int32 is a bad row. `source` need not be fetched, and may turn out empty. */
    voxen_status (*insert_strided)(voxen_context *ctx, voxen_coord_set *const *levels,
                                   int32_t count, const voxen_coord_set *source);
    voxen_status (*insert_generated)(voxen_context *ctx, voxen_coord_set *set,
                                     const voxen_stencil_job *job);
    /* See voxen_map_find(). The set is fetched and not empty. */
    voxen_status (*find)(voxen_context *ctx, voxen_coord_set *set, const voxen_matrix *rows,
                         const voxen_matrix *query);
    /* For each row of `fine`, writes the row of `coarse` whose cell holds it, or VOXEN_NO_ROW. Both
     * are fetched, and `coarse` has its `block_index`. Optional. */
    voxen_status (*find_parents)(voxen_context *ctx, int32_t *parents, const voxen_coord_set *fine,
                                 const voxen_coord_set *coarse);

    /* Neighbour tables. The tables of one call are distinct and have the same dims. */

    voxen_status (*build_neighbours)(voxen_context *ctx, voxen_table *const *tables, int32_t count);
    /* The tables have their neighbours. Optional. */
    voxen_status (*build_pairs)(voxen_context *ctx, voxen_table *const *tables, int32_t count);
    /* Writes i32 [query rows, volume] in row order, with VOXEN_NO_ROW for none. */
    voxen_status (*export_neighbours)(voxen_context *ctx, const voxen_matrix *out,
                                      const voxen_table *table);

    /* Curves, over fetched sets of three axes. */

    /* `extent` is on the host, so this waits. */
    voxen_status (*measure_extent)(voxen_context *ctx, voxen_extent *extent,
                                   const voxen_coord_set *set);
    /* The same in two parts, between which the set is fetched. Both are optional. */
    voxen_status (*post_extent)(voxen_context *ctx, const voxen_coord_set *set);
    void (*collect_extent)(const voxen_context *ctx, voxen_extent *extent);
    /* Two words for each row, the low one first. */
    voxen_status (*write_codes)(voxen_context *ctx, uint32_t *words, const voxen_curve_job *job);
    /* Fills `order` and `starts`. With a job's index above it, any code fits 63 bits, and all the
     * rows together fit int32. */
    voxen_status (*sort_along_curves)(voxen_context *ctx, const voxen_curve_job *jobs,
                                      int32_t count);

    /* A sensor's points. */

    voxen_status (*read_frame)(voxen_context *ctx, const voxen_frame_job *job);
    voxen_status (*average_points)(voxen_context *ctx, const voxen_average_job *job);
    voxen_status (*label_points)(voxen_context *ctx, const voxen_label_job *job);
    voxen_status (*write_dense)(voxen_context *ctx, const voxen_dense_job *job);

    /* Searches among points. */

    voxen_status (*find_neighbours)(voxen_context *ctx, const voxen_search_job *job);
    voxen_status (*sample_farthest)(voxen_context *ctx, const voxen_sampling_job *job);

    /* Matrix products. A null table pairs row r with row r under a single offset. Each group of a
     * filter has its own run of columns in each matrix, and no value reaches another group. */

    /* Sets `kernel`, `is_tf32` and `bytes` from the fields before them. */
    void (*plan_packed)(voxen_context *ctx, voxen_packed *packed);
    voxen_status (*pack)(voxen_context *ctx, const voxen_packed *packed,
                         const voxen_filter *filter);
    /* pack() for several filters of one type, which are packed to one type. Optional. */
    voxen_status (*pack_all)(voxen_context *ctx, const voxen_packed *packed,
                             const voxen_filter *filters, int32_t count);
    /* out[r] = epilogue(sum over j of in[table(r, j)] * packed[j]), in ascending j. */
    voxen_status (*gather_gemm)(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                                const voxen_table *table, const voxen_packed *packed,
                                const voxen_epilogue *epilogue);
    /* result(j, i, o) = sum over r of target[table(r, j)][i] * query[r][o], plus its old value if
     * `accumulate`. Offsets without pairs get zeros. */
    voxen_status (*pair_gemm)(voxen_context *ctx, const voxen_filter *result,
                              const voxen_matrix *target, const voxen_matrix *query,
                              const voxen_table *table, bool accumulate);
    /* Upper bounds on the workspace that those two take, for any row stride and alignment. */
    size_t (*gather_gemm_scratch)(voxen_context *ctx, const voxen_gemm_shape *shape);
    size_t (*pair_gemm_scratch)(voxen_context *ctx, const voxen_gemm_shape *shape);
    /* These say whether they have `served` the job. They are optional. */
    voxen_status (*add_shortcut)(voxen_context *ctx, const voxen_shortcut_job *job, bool *served);
    voxen_status (*mlp)(voxen_context *ctx, const voxen_mlp_job *job, bool *served);
    voxen_status (*add_branch)(voxen_context *ctx, const voxen_branch_job *job, bool *served);

    /* See voxen_attend() and voxen_attend_gradient(). */
    voxen_status (*attend)(voxen_context *ctx, const voxen_attention_job *job);

    /* Lists of rows. */

    /* Fills `starts` and `members` from `owner`. */
    voxen_status (*build_segments)(voxen_context *ctx, const voxen_segments *segments);
    voxen_status (*reduce_lists)(voxen_context *ctx, const voxen_list_job *job);
    /* Likewise, with an epilogue. It says whether it has `served` the job. Optional. */
    voxen_status (*reduce_narrow_lists)(voxen_context *ctx, const voxen_list_job *job,
                                        const voxen_epilogue *epilogue, bool *served);
    /* Writes how many entries of each list have a row, or the tag of the first that has, or -1. */
    voxen_status (*survey_lists)(voxen_context *ctx, int32_t *marks, const voxen_lists *lists,
                                 bool first_tags);
    /* See voxen_quantize_labels(). The lists are sorted, and their members are rows of `in`, which
     * may have none. */
    voxen_status (*agree_labels)(voxen_context *ctx, const voxen_matrix *out,
                                 const voxen_matrix *in, const voxen_lists *lists,
                                 int32_t otherwise);

    /* Sites and grids. After a bad row, nothing else that they wrote is used. */

    voxen_status (*make_sites)(voxen_context *ctx, const voxen_site_job *job);
    voxen_status (*find_cells)(voxen_context *ctx, const voxen_grid_job *job);
    voxen_status (*locate_cells)(voxen_context *ctx, const voxen_grid_job *job);

    /* Row-wise maps and column statistics. */

    voxen_status (*combine)(voxen_context *ctx, const voxen_combine_job *job);
    /* Writes 1 for each row with an element other than zero, and else 0. `in` may have no columns;
     * if it is null, every row gets 1. */
    voxen_status (*mark_nonzero)(voxen_context *ctx, int32_t *mask, int64_t rows,
                                 const voxen_matrix *in);
    /* out = epilogue(in). The two may differ in type, or be the same matrix. */
    voxen_status (*affine)(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                           const voxen_epilogue *epilogue);
    /* Converts several arrays at once. Optional. */
    voxen_status (*widen_rows)(voxen_context *ctx, const voxen_widening *jobs, int32_t count);
    voxen_status (*activation_gradient)(voxen_context *ctx, const voxen_activation_gradient *job);
    voxen_status (*drop)(voxen_context *ctx, const voxen_dropout *job);
    voxen_status (*normalize_rows)(voxen_context *ctx, const voxen_row_norm *job);
    /* Likewise for standardising whole rows, with `sums` in place of the job's `weight_terms`. It
     * says whether it has `served` the job, or has left it alone. Optional. */
    voxen_status (*layer_norm)(voxen_context *ctx, const voxen_row_norm *job,
                               const voxen_row_sums *sums, bool *served);
    /* Writes the column of each row's first maximum to i32 [rows, 1]. NaN counts as the largest. */
    voxen_status (*find_maxima)(voxen_context *ctx, const voxen_matrix *out,
                                const voxen_matrix *in);
    /* Writes, or adds to, one wide sum per column. */
    voxen_status (*column_sum)(voxen_context *ctx, void *sums, const voxen_matrix *in,
                               bool accumulate);
    /* An upper bound on the workspace that it takes. Optional: without it, none. */
    size_t (*column_sum_scratch)(voxen_context *ctx, int64_t rows, int64_t cols);
    /* Fills the norm's results: from the running values if `in` is null; otherwise from `in`, and
     * then moves the running values by `momentum` toward its mean and unbiased variance. A single
     * row has no such variance, and leaves `running_var` as it is. */
    voxen_status (*norm_statistics)(voxen_context *ctx, const voxen_norm *norm,
                                    const voxen_matrix *in);
    /* norm_statistics(), and then affine() with its results between matrices of one type.
     * `residual` may be null. Optional. */
    voxen_status (*normalize_batch)(voxen_context *ctx, const voxen_norm *norm,
                                    const voxen_matrix *out, const voxen_matrix *in,
                                    const voxen_matrix *residual, bool relu);
    /* norm_statistics() without `in`, for several norms of one wide type. Optional. */
    voxen_status (*fold_norms)(voxen_context *ctx, const voxen_norm *norms, int32_t count);
    voxen_status (*norm_gradient)(voxen_context *ctx, const voxen_norm_gradient *job);
    voxen_status (*joint_norm)(voxen_context *ctx, const voxen_joint_norm *job);
    voxen_status (*cross_entropy)(voxen_context *ctx, const voxen_loss *loss);
    /* Adds the sum of the squares of `count` f32 or f64 values to the device's `*total`. */
    voxen_status (*add_squares)(voxen_context *ctx, double *total, const void *values,
                                int64_t count, voxen_dtype dtype);
    voxen_status (*adamw)(voxen_context *ctx, const voxen_adamw *step);
} voxen_primitives;

extern const voxen_runtime voxen_host_runtime;

/* Both host back ends use this one too. */
voxen_status voxen_host_joint_norm(voxen_context *ctx, const voxen_joint_norm *job);

/* Each sets ctx->primitives, ctx->state and ctx->description, or fails and leaves nothing behind.
 */
voxen_status voxen_ref_open(voxen_context *ctx);
voxen_status voxen_cpu_open(voxen_context *ctx, int32_t threads); /* 0: the usable cores. */
voxen_status voxen_cuda_open(voxen_context *ctx);                 /* On ctx->device. */

#ifdef __cplusplus
}
#endif

#endif
