/* One table of kernels. The build names it (KERNELS_TABLE) and sets its precision (KERNELS_BITS)
 * and instruction set (KERNELS_AVX512, KERNELS_AVX2, KERNELS_NEON or none). */
#include "cpu/kernels/attention.h"
#include "cpu/kernels/lists.h"
#include "cpu/kernels/products.h"
#include "cpu/kernels/row_norm.h"
#include "cpu/kernels/rows.h"
#include "cpu/kernels/train.h"

const voxen_cpu_kernels KERNELS_TABLE = {
    .real = REAL_DTYPE,
    .lanes = LANES,
    .panel_vectors = PANEL_VECTORS,
    .gather_panel = gather_panel,
    .pair_panel = pair_panel,
    .add_product = add_product,
    .collect_rows = collect_rows,
    .affine = affine,
    .relu_gradient = relu_gradient,
    .normalize_rows = normalize_rows,
    .reduce_lists = reduce_lists,
    .combine = combine,
    .adamw = adamw,
    .attention_tile = ATTENTION_TILE,
    .attend = attend,
    .differentiate_queries = differentiate_queries,
    .differentiate_keys = differentiate_keys,
    .rotate_head = rotate_head,
    .add_moments = add_moments,
    .norm_backward = norm_backward,
    .cross_entropy = cross_entropy,
    .sum_squares = sum_squares,
};
