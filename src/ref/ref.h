/* The reference back end: plain loops in double, with one rounding at the end.
 * Each primitive is specified in core/backend.h. */
#ifndef VOXEN_REF_REF_H
#define VOXEN_REF_REF_H

#include "core/context.h"
#include "core/dtype.h"

static inline double voxen_ref_get(const voxen_matrix *matrix, int64_t row, int64_t col)
{
    return voxen_load(matrix->data, matrix->dtype, row * matrix->stride + col);
}

static inline void voxen_ref_set(const voxen_matrix *matrix, int64_t row, int64_t col, double value)
{
    voxen_store(matrix->data, matrix->dtype, row * matrix->stride + col, value);
}

/* Stores `value`, plus what was there if `accumulate`. */
static inline void voxen_ref_put(void *data, voxen_dtype dtype, int64_t index, double value,
                                 bool accumulate)
{
    voxen_store(data, dtype, index, accumulate ? voxen_load(data, dtype, index) + value : value);
}

/* Stores epilogue(value) in one element of `out`. The epilogue may be null. */
void voxen_ref_finish(const voxen_matrix *out, int64_t row, int64_t col, double value,
                      const voxen_epilogue *epilogue);

/* The row that `row` meets under `offset`, or VOXEN_NO_ROW. The table may be null. */
int64_t voxen_ref_neighbour(const voxen_table *table, int64_t row, int32_t offset);

/* coords.c */
voxen_status voxen_ref_insert_points(voxen_context *ctx, voxen_coord_set *set, int32_t *unique,
                                     int32_t *inverse, const voxen_matrix *points,
                                     const voxen_voxelizer *voxelizer);
voxen_status voxen_ref_insert_strided(voxen_context *ctx, voxen_coord_set *const *levels,
                                      int32_t count, const voxen_coord_set *source);
voxen_status voxen_ref_insert_generated(voxen_context *ctx, voxen_coord_set *set,
                                        const voxen_stencil_job *job);
voxen_status voxen_ref_find(voxen_context *ctx, voxen_coord_set *set, const voxen_matrix *rows,
                            const voxen_matrix *query);
voxen_status voxen_ref_build_neighbours(voxen_context *ctx, voxen_table *const *tables,
                                        int32_t count);
voxen_status voxen_ref_export_neighbours(voxen_context *ctx, const voxen_matrix *out,
                                         const voxen_table *table);

/* gemm.c */
void voxen_ref_plan_packed(voxen_context *ctx, voxen_packed *packed);
voxen_status voxen_ref_pack(voxen_context *ctx, const voxen_packed *packed,
                            const voxen_filter *filter);
voxen_status voxen_ref_gather_gemm(voxen_context *ctx, const voxen_matrix *out,
                                   const voxen_matrix *in, const voxen_table *table,
                                   const voxen_packed *packed, const voxen_epilogue *epilogue);
voxen_status voxen_ref_pair_gemm(voxen_context *ctx, const voxen_filter *result,
                                 const voxen_matrix *target, const voxen_matrix *query,
                                 const voxen_table *table, bool accumulate);
size_t voxen_ref_gather_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape);
size_t voxen_ref_pair_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape);

/* curves.c */
voxen_status voxen_ref_measure_extent(voxen_context *ctx, voxen_extent *extent,
                                      const voxen_coord_set *set);
voxen_status voxen_ref_write_codes(voxen_context *ctx, uint32_t *words, const voxen_curve_job *job);
voxen_status voxen_ref_sort_along_curves(voxen_context *ctx, const voxen_curve_job *jobs,
                                         int32_t count);

/* searches.c */
voxen_status voxen_ref_find_neighbours(voxen_context *ctx, const voxen_search_job *job);
voxen_status voxen_ref_sample_farthest(voxen_context *ctx, const voxen_sampling_job *job);

/* frames.c */
voxen_status voxen_ref_read_frame(voxen_context *ctx, const voxen_frame_job *job);
voxen_status voxen_ref_average_points(voxen_context *ctx, const voxen_average_job *job);
voxen_status voxen_ref_label_points(voxen_context *ctx, const voxen_label_job *job);
voxen_status voxen_ref_write_dense(voxen_context *ctx, const voxen_dense_job *job);

/* attention.c */
voxen_status voxen_ref_attend(voxen_context *ctx, const voxen_attention_job *job);

/* segments.c */
voxen_status voxen_ref_build_segments(voxen_context *ctx, const voxen_segments *segments);
voxen_status voxen_ref_reduce_lists(voxen_context *ctx, const voxen_list_job *job);
voxen_status voxen_ref_survey_lists(voxen_context *ctx, int32_t *marks, const voxen_lists *lists,
                                    bool first_tags);
voxen_status voxen_ref_agree_labels(voxen_context *ctx, const voxen_matrix *out,
                                    const voxen_matrix *in, const voxen_lists *lists,
                                    int32_t otherwise);

/* sites.c */
voxen_status voxen_ref_make_sites(voxen_context *ctx, const voxen_site_job *job);
voxen_status voxen_ref_find_cells(voxen_context *ctx, const voxen_grid_job *job);
voxen_status voxen_ref_locate_cells(voxen_context *ctx, const voxen_grid_job *job);

/* rows.c, activation.c and row_norm.c */
double voxen_ref_activate(const voxen_activation *activation, double x);
voxen_status voxen_ref_combine(voxen_context *ctx, const voxen_combine_job *job);
voxen_status voxen_ref_mark_nonzero(voxen_context *ctx, int32_t *mask, int64_t rows,
                                    const voxen_matrix *in);
voxen_status voxen_ref_affine(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                              const voxen_epilogue *epilogue);
voxen_status voxen_ref_activation_gradient(voxen_context *ctx,
                                           const voxen_activation_gradient *job);
voxen_status voxen_ref_drop(voxen_context *ctx, const voxen_dropout *job);
voxen_status voxen_ref_normalize_rows(voxen_context *ctx, const voxen_row_norm *job);
voxen_status voxen_ref_find_maxima(voxen_context *ctx, const voxen_matrix *out,
                                   const voxen_matrix *in);
voxen_status voxen_ref_column_sum(voxen_context *ctx, void *sums, const voxen_matrix *in,
                                  bool accumulate);

/* norm.c */
voxen_status voxen_ref_norm_statistics(voxen_context *ctx, const voxen_norm *norm,
                                       const voxen_matrix *in);
voxen_status voxen_ref_norm_gradient(voxen_context *ctx, const voxen_norm_gradient *job);

/* train.c */
voxen_status voxen_ref_cross_entropy(voxen_context *ctx, const voxen_loss *loss);
voxen_status voxen_ref_add_squares(voxen_context *ctx, double *total, const void *values,
                                   int64_t count, voxen_dtype dtype);
voxen_status voxen_ref_adamw(voxen_context *ctx, const voxen_adamw *step);

#endif
