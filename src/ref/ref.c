/* The reference back end's table. */
#include "ref/ref.h"

#include <stdio.h>

static const voxen_primitives PRIMITIVES = {
    .runtime = &voxen_host_runtime,
    .insert_points = voxen_ref_insert_points,
    .insert_strided = voxen_ref_insert_strided,
    .insert_generated = voxen_ref_insert_generated,
    .find = voxen_ref_find,
    .build_neighbours = voxen_ref_build_neighbours,
    .export_neighbours = voxen_ref_export_neighbours,
    .measure_extent = voxen_ref_measure_extent,
    .write_codes = voxen_ref_write_codes,
    .sort_along_curves = voxen_ref_sort_along_curves,
    .find_neighbours = voxen_ref_find_neighbours,
    .sample_farthest = voxen_ref_sample_farthest,
    .read_frame = voxen_ref_read_frame,
    .average_points = voxen_ref_average_points,
    .label_points = voxen_ref_label_points,
    .write_dense = voxen_ref_write_dense,
    .plan_packed = voxen_ref_plan_packed,
    .pack = voxen_ref_pack,
    .gather_gemm = voxen_ref_gather_gemm,
    .pair_gemm = voxen_ref_pair_gemm,
    .gather_gemm_scratch = voxen_ref_gather_gemm_scratch,
    .pair_gemm_scratch = voxen_ref_pair_gemm_scratch,
    .attend = voxen_ref_attend,
    .build_segments = voxen_ref_build_segments,
    .reduce_lists = voxen_ref_reduce_lists,
    .survey_lists = voxen_ref_survey_lists,
    .agree_labels = voxen_ref_agree_labels,
    .make_sites = voxen_ref_make_sites,
    .find_cells = voxen_ref_find_cells,
    .locate_cells = voxen_ref_locate_cells,
    .combine = voxen_ref_combine,
    .mark_nonzero = voxen_ref_mark_nonzero,
    .affine = voxen_ref_affine,
    .activation_gradient = voxen_ref_activation_gradient,
    .drop = voxen_ref_drop,
    .normalize_rows = voxen_ref_normalize_rows,
    .find_maxima = voxen_ref_find_maxima,
    .column_sum = voxen_ref_column_sum,
    .norm_statistics = voxen_ref_norm_statistics,
    .norm_gradient = voxen_ref_norm_gradient,
    .joint_norm = voxen_host_joint_norm,
    .cross_entropy = voxen_ref_cross_entropy,
    .add_squares = voxen_ref_add_squares,
    .adamw = voxen_ref_adamw,
};

voxen_status voxen_ref_open(voxen_context *ctx)
{
    ctx->primitives = &PRIMITIVES;
    ctx->state = NULL;
    snprintf(ctx->description, sizeof ctx->description, "CPU reference, 1 thread, f64 sums");
    return VOXEN_OK;
}
