/* The CUDA back end's primitives, as core/backend.h describes them, and its small services. */
#ifndef VOXEN_CUDA_PRIMITIVES_H
#define VOXEN_CUDA_PRIMITIVES_H

#include "cuda/runtime/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* probes.cu */

/* Runs a kernel that reports the loaded code to the mailbox, and waits for it. */
cudaError_t voxen_cuda_probe(voxen_cuda_mailbox *mailbox, cudaStream_t stream);
voxen_status voxen_cuda_idle(voxen_context *ctx, double seconds);
voxen_status voxen_cuda_fill_words(voxen_context *ctx, uint32_t *words, int64_t count,
                                   uint8_t byte);
/* A copy of host data in scratch. It travels as kernel arguments, so the data may be freed at once,
 * even during a capture. */
voxen_status voxen_cuda_upload(voxen_context *ctx, const void **copy, const void *data,
                               size_t bytes, const char *purpose);
/* Queues a copy of up to VOXEN_CUDA_MAILBOX_SETS summaries to the mailbox. */
voxen_status voxen_cuda_post_summaries(voxen_context *ctx, voxen_coord_set *const *sets,
                                       int32_t count);

/* curves.cu */
voxen_status voxen_cuda_measure_extent(voxen_context *ctx, voxen_extent *extent,
                                       const voxen_coord_set *set);
voxen_status voxen_cuda_post_extent(voxen_context *ctx, const voxen_coord_set *set);
void voxen_cuda_collect_extent(const voxen_context *ctx, voxen_extent *extent);
voxen_status voxen_cuda_write_codes(voxen_context *ctx, uint32_t *words,
                                    const voxen_curve_job *job);
voxen_status voxen_cuda_sort_along_curves(voxen_context *ctx, const voxen_curve_job *jobs,
                                          int32_t count);

/* searches.cu */
voxen_status voxen_cuda_find_neighbours(voxen_context *ctx, const voxen_search_job *job);
voxen_status voxen_cuda_sample_farthest(voxen_context *ctx, const voxen_sampling_job *job);

voxen_status voxen_cuda_pad_sets(voxen_context *ctx, voxen_coord_set *const *sets, int32_t count);
voxen_status voxen_cuda_read_frame(voxen_context *ctx, const voxen_frame_job *job);
voxen_status voxen_cuda_average_points(voxen_context *ctx, const voxen_average_job *job);
voxen_status voxen_cuda_label_points(voxen_context *ctx, const voxen_label_job *job);
voxen_status voxen_cuda_write_dense(voxen_context *ctx, const voxen_dense_job *job);

/* attention.c */
voxen_status voxen_cuda_attend(voxen_context *ctx, const voxen_attention_job *job);

/* thrust.cu */

voxen_status voxen_cuda_build_segments(voxen_context *ctx, const voxen_segments *segments);
/* A stable sort by the keys' lowest bits. It may move the two arrays to other scratch. */
voxen_status voxen_cuda_sort_by_keys(voxen_context *ctx, uint64_t **keys, int32_t **values,
                                     int32_t count, int bits);

/* insert.cu, index.cu */

voxen_status voxen_cuda_insert_points(voxen_context *ctx, voxen_coord_set *set, int32_t *unique,
                                      int32_t *inverse, const voxen_matrix *points,
                                      const voxen_voxelizer *voxelizer);
voxen_status voxen_cuda_insert_strided(voxen_context *ctx, voxen_coord_set *const *levels,
                                       int32_t count, const voxen_coord_set *source);
voxen_status voxen_cuda_insert_generated(voxen_context *ctx, voxen_coord_set *set,
                                         const voxen_stencil_job *job);
/* Builds the set's general hash table unless it has one. */
voxen_status voxen_cuda_require_index(voxen_context *ctx, voxen_coord_set *set);
voxen_status voxen_cuda_find(voxen_context *ctx, voxen_coord_set *set, const voxen_matrix *rows,
                             const voxen_matrix *query);

/* plan.c, pair_lists.cu, parents.cu */

voxen_status voxen_cuda_find_parents(voxen_context *ctx, int32_t *parents,
                                     const voxen_coord_set *fine, const voxen_coord_set *coarse);
voxen_status voxen_cuda_build_neighbours(voxen_context *ctx, voxen_table *const *tables,
                                         int32_t count);
voxen_status voxen_cuda_build_pairs(voxen_context *ctx, voxen_table *const *tables, int32_t count);
voxen_status voxen_cuda_export_neighbours(voxen_context *ctx, const voxen_matrix *out,
                                          const voxen_table *table);

/* gather.c, pack.cu, fused.c, pair.c */

void voxen_cuda_plan_packed(voxen_context *ctx, voxen_packed *packed);
voxen_status voxen_cuda_pack(voxen_context *ctx, const voxen_packed *packed,
                             const voxen_filter *filter);
voxen_status voxen_cuda_pack_all(voxen_context *ctx, const voxen_packed *packed,
                                 const voxen_filter *filters, int32_t count);
voxen_status voxen_cuda_gather_gemm(voxen_context *ctx, const voxen_matrix *out,
                                    const voxen_matrix *in, const voxen_table *table,
                                    const voxen_packed *packed, const voxen_epilogue *epilogue);
size_t voxen_cuda_gather_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape);
voxen_status voxen_cuda_mlp(voxen_context *ctx, const voxen_mlp_job *job, bool *served);
voxen_status voxen_cuda_add_shortcut(voxen_context *ctx, const voxen_shortcut_job *job,
                                     bool *served);
voxen_status voxen_cuda_add_branch(voxen_context *ctx, const voxen_branch_job *job, bool *served);
voxen_status voxen_cuda_pair_gemm(voxen_context *ctx, const voxen_filter *result,
                                  const voxen_matrix *target, const voxen_matrix *query,
                                  const voxen_table *table, bool accumulate);
size_t voxen_cuda_pair_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape);

/* pad.cu, pair/f32_parts.cu: a matrix as the tuned products need it, counted in 16-bit units. Its
 * columns are `runs` equal runs, one for each bundle, and each is widened to whole vectors. */

/* The matrix itself if it is in that form and its rows are less than 2 GiB apart, or else a copy in
 * scratch. */
voxen_status voxen_cuda_pad(voxen_context *ctx, voxen_matrix *padded, const voxen_matrix *matrix,
                            int32_t runs);
/* An f32 matrix as its bf16 parts side by side, in scratch. */
voxen_status voxen_cuda_split(voxen_context *ctx, voxen_matrix *parts, const voxen_matrix *matrix,
                              int32_t runs);
/* Covers either. */
size_t voxen_cuda_pad_scratch(voxen_dtype dtype, int64_t rows, int64_t run_cols, int32_t runs);

/* list_reduce.cu, narrow_lists.cu, list_facts.cu, sites.cu */

voxen_status voxen_cuda_reduce_lists(voxen_context *ctx, const voxen_list_job *job);
voxen_status voxen_cuda_reduce_narrow_lists(voxen_context *ctx, const voxen_list_job *job,
                                            const voxen_epilogue *epilogue, bool *served);
voxen_status voxen_cuda_survey_lists(voxen_context *ctx, int32_t *marks, const voxen_lists *lists,
                                     bool first_tags);
voxen_status voxen_cuda_agree_labels(voxen_context *ctx, const voxen_matrix *out,
                                     const voxen_matrix *in, const voxen_lists *lists,
                                     int32_t otherwise);
voxen_status voxen_cuda_make_sites(voxen_context *ctx, const voxen_site_job *job);
voxen_status voxen_cuda_find_cells(voxen_context *ctx, const voxen_grid_job *job);
voxen_status voxen_cuda_locate_cells(voxen_context *ctx, const voxen_grid_job *job);

/* The other kernels of the folder rows. */

voxen_status voxen_cuda_affine(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                               const voxen_epilogue *epilogue);
voxen_status voxen_cuda_combine(voxen_context *ctx, const voxen_combine_job *job);
voxen_status voxen_cuda_mark_nonzero(voxen_context *ctx, int32_t *mask, int64_t rows,
                                     const voxen_matrix *in);
voxen_status voxen_cuda_activation_gradient(voxen_context *ctx,
                                            const voxen_activation_gradient *job);
voxen_status voxen_cuda_drop(voxen_context *ctx, const voxen_dropout *job);
voxen_status voxen_cuda_normalize_rows(voxen_context *ctx, const voxen_row_norm *job);
voxen_status voxen_cuda_layer_norm(voxen_context *ctx, const voxen_row_norm *job,
                                   const voxen_row_sums *sums, bool *served);
voxen_status voxen_cuda_widen_rows(voxen_context *ctx, const voxen_widening *jobs, int32_t count);
voxen_status voxen_cuda_find_maxima(voxen_context *ctx, const voxen_matrix *out,
                                    const voxen_matrix *in);
voxen_status voxen_cuda_joint_norm(voxen_context *ctx, const voxen_joint_norm *job);
voxen_status voxen_cuda_column_sum(voxen_context *ctx, void *sums, const voxen_matrix *in,
                                   bool accumulate);
size_t voxen_cuda_column_sum_scratch(voxen_context *ctx, int64_t rows, int64_t cols);
voxen_status voxen_cuda_norm_statistics(voxen_context *ctx, const voxen_norm *norm,
                                        const voxen_matrix *in);
voxen_status voxen_cuda_normalize_batch(voxen_context *ctx, const voxen_norm *norm,
                                        const voxen_matrix *out, const voxen_matrix *in,
                                        const voxen_matrix *residual, bool relu);
voxen_status voxen_cuda_fold_norms(voxen_context *ctx, const voxen_norm *norms, int32_t count);
voxen_status voxen_cuda_norm_gradient(voxen_context *ctx, const voxen_norm_gradient *job);
voxen_status voxen_cuda_cross_entropy(voxen_context *ctx, const voxen_loss *loss);
voxen_status voxen_cuda_add_squares(voxen_context *ctx, double *total, const void *values,
                                    int64_t count, voxen_dtype dtype);
voxen_status voxen_cuda_adamw(voxen_context *ctx, const voxen_adamw *step);

#ifdef __cplusplus
}
#endif

#endif
