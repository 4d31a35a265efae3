/* The fast CPU back end. Each primitive is specified in core/backend.h.
 *
 * Work is cut into tasks for the context's pool. Where a sum crosses tasks, the cuts depend on the
 * data's shape alone and the parts are added in order, so the thread count never changes a bit.
 */
#ifndef VOXEN_CPU_CPU_H
#define VOXEN_CPU_CPU_H

#include "core/context.h"
#include "core/dtype.h"
#include "cpu/kernels.h"
#include "cpu/workers.h"

/* The most rows that a matrix product takes at a time. */
enum { VOXEN_CPU_MAX_BLOCK = 2048 };

typedef struct voxen_cpu {
    voxen_workers workers;
    voxen_route best_route;
    int32_t counting[VOXEN_CPU_MAX_BLOCK]; /* 0, 1, 2, ...: the list of consecutive rows. */
} voxen_cpu;

static inline voxen_cpu *voxen_cpu_of(const voxen_context *ctx)
{
    return ctx->state;
}

/* The forced route, or else the best that this machine has. */
voxen_route voxen_cpu_route(const voxen_context *ctx);

/* The kernels that compute in the wide type of `dtype`. */
const voxen_cpu_kernels *voxen_cpu_route_kernels(voxen_route route, voxen_dtype dtype);

static inline const voxen_cpu_kernels *voxen_cpu_kernels_for(const voxen_context *ctx,
                                                             voxen_dtype dtype)
{
    return voxen_cpu_route_kernels(voxen_cpu_route(ctx), dtype);
}

static inline void voxen_cpu_run(voxen_context *ctx, voxen_task *run, const void *job,
                                 int64_t tasks)
{
    voxen_workers_run(&voxen_cpu_of(ctx)->workers, run, job, tasks);
}

/* Part `part` of `parts` nearly equal ones of 0 to `count`. */
static inline voxen_span voxen_part(int64_t count, int64_t part, int64_t parts)
{
    const int64_t size = count / parts;
    const int64_t longer = count % parts;
    const int64_t begin = part * size + voxen_min(part, longer);
    return (voxen_span){begin, begin + size + (part < longer)};
}

static inline int64_t voxen_length(voxen_span span)
{
    return span.end - span.begin;
}

static inline voxen_matrix voxen_row_view(const voxen_matrix *matrix, voxen_span rows)
{
    voxen_matrix view = *matrix;
    view.data = voxen_element(matrix->data, matrix->dtype, rows.begin * matrix->stride);
    view.rows = voxen_length(rows);
    return view;
}

static inline double voxen_value_at(const voxen_matrix *matrix, int64_t row, int64_t col)
{
    return voxen_load(matrix->data, matrix->dtype, row * matrix->stride + col);
}

static inline void voxen_set_value(const voxen_matrix *matrix, int64_t row, int64_t col,
                                   double value)
{
    voxen_store(matrix->data, matrix->dtype, row * matrix->stride + col, value);
}

/* Row-wise work is cut into at most this many chunks. */
enum { VOXEN_CPU_MAX_CHUNKS = 256 };

typedef void voxen_chunk_task(const void *job, voxen_span rows, int64_t chunk);

/* How many chunks `rows` rows make, if one costs about as much as touching `cols` elements. */
int64_t voxen_cpu_chunks(int64_t rows, int64_t cols);
void voxen_cpu_run_chunks(voxen_context *ctx, voxen_chunk_task *run, const void *job, int64_t rows,
                          int64_t cols);

/* sets.c */
voxen_status voxen_cpu_insert_points(voxen_context *ctx, voxen_coord_set *set, int32_t *unique,
                                     int32_t *inverse, const voxen_matrix *points,
                                     const voxen_voxelizer *voxelizer);
voxen_status voxen_cpu_insert_strided(voxen_context *ctx, voxen_coord_set *const *levels,
                                      int32_t count, const voxen_coord_set *source);
voxen_status voxen_cpu_insert_generated(voxen_context *ctx, voxen_coord_set *set,
                                        const voxen_stencil_job *job);

/* index.c */
voxen_status voxen_cpu_find(voxen_context *ctx, voxen_coord_set *set, const voxen_matrix *rows,
                            const voxen_matrix *query);

/* tables.c */
voxen_status voxen_cpu_build_neighbours(voxen_context *ctx, voxen_table *const *tables,
                                        int32_t count);
voxen_status voxen_cpu_export_neighbours(voxen_context *ctx, const voxen_matrix *out,
                                         const voxen_table *table);

/* products.c */
void voxen_cpu_plan_packed(voxen_context *ctx, voxen_packed *packed);
voxen_status voxen_cpu_pack(voxen_context *ctx, const voxen_packed *packed,
                            const voxen_filter *filter);
voxen_status voxen_cpu_gather_gemm(voxen_context *ctx, const voxen_matrix *out,
                                   const voxen_matrix *in, const voxen_table *table,
                                   const voxen_packed *packed, const voxen_epilogue *epilogue);
voxen_status voxen_cpu_pair_gemm(voxen_context *ctx, const voxen_filter *result,
                                 const voxen_matrix *target, const voxen_matrix *query,
                                 const voxen_table *table, bool accumulate);
size_t voxen_cpu_gather_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape);
size_t voxen_cpu_pair_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape);

/* curves.c */
voxen_status voxen_cpu_measure_extent(voxen_context *ctx, voxen_extent *extent,
                                      const voxen_coord_set *set);
voxen_status voxen_cpu_write_codes(voxen_context *ctx, uint32_t *words, const voxen_curve_job *job);
voxen_status voxen_cpu_sort_along_curves(voxen_context *ctx, const voxen_curve_job *jobs,
                                         int32_t count);

/* searches.c */
voxen_status voxen_cpu_find_neighbours(voxen_context *ctx, const voxen_search_job *job);
voxen_status voxen_cpu_sample_farthest(voxen_context *ctx, const voxen_sampling_job *job);

/* frames.c */
voxen_status voxen_cpu_read_frame(voxen_context *ctx, const voxen_frame_job *job);
voxen_status voxen_cpu_average_points(voxen_context *ctx, const voxen_average_job *job);
voxen_status voxen_cpu_label_points(voxen_context *ctx, const voxen_label_job *job);
voxen_status voxen_cpu_write_dense(voxen_context *ctx, const voxen_dense_job *job);

/* attention.c */
voxen_status voxen_cpu_attend(voxen_context *ctx, const voxen_attention_job *job);

/* segments.c */
voxen_status voxen_cpu_build_segments(voxen_context *ctx, const voxen_segments *segments);
voxen_status voxen_cpu_reduce_lists(voxen_context *ctx, const voxen_list_job *job);
voxen_status voxen_cpu_survey_lists(voxen_context *ctx, int32_t *marks, const voxen_lists *lists,
                                    bool first_tags);
voxen_status voxen_cpu_agree_labels(voxen_context *ctx, const voxen_matrix *out,
                                    const voxen_matrix *in, const voxen_lists *lists,
                                    int32_t otherwise);

/* sites.c */
voxen_status voxen_cpu_make_sites(voxen_context *ctx, const voxen_site_job *job);
voxen_status voxen_cpu_find_cells(voxen_context *ctx, const voxen_grid_job *job);
voxen_status voxen_cpu_locate_cells(voxen_context *ctx, const voxen_grid_job *job);

/* rows.c */
voxen_status voxen_cpu_combine(voxen_context *ctx, const voxen_combine_job *job);
voxen_status voxen_cpu_mark_nonzero(voxen_context *ctx, int32_t *mask, int64_t rows,
                                    const voxen_matrix *in);
voxen_status voxen_cpu_affine(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                              const voxen_epilogue *epilogue);
voxen_status voxen_cpu_activation_gradient(voxen_context *ctx,
                                           const voxen_activation_gradient *job);
voxen_status voxen_cpu_drop(voxen_context *ctx, const voxen_dropout *job);
voxen_status voxen_cpu_normalize_rows(voxen_context *ctx, const voxen_row_norm *job);
voxen_status voxen_cpu_find_maxima(voxen_context *ctx, const voxen_matrix *out,
                                   const voxen_matrix *in);

/* columns.c */
voxen_status voxen_cpu_column_sum(voxen_context *ctx, void *sums, const voxen_matrix *in,
                                  bool accumulate);
voxen_status voxen_cpu_norm_statistics(voxen_context *ctx, const voxen_norm *norm,
                                       const voxen_matrix *in);
voxen_status voxen_cpu_norm_gradient(voxen_context *ctx, const voxen_norm_gradient *job);

/* train.c */
voxen_status voxen_cpu_cross_entropy(voxen_context *ctx, const voxen_loss *loss);
voxen_status voxen_cpu_add_squares(voxen_context *ctx, double *total, const void *values,
                                   int64_t count, voxen_dtype dtype);
voxen_status voxen_cpu_adamw(voxen_context *ctx, const voxen_adamw *step);

#endif
