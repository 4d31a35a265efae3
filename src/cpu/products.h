/* The two kinds of matrix product behind products.c. Arguments are those of the primitives. */
#ifndef VOXEN_CPU_PRODUCTS_H
#define VOXEN_CPU_PRODUCTS_H

#include "core/matrix.h"
#include "cpu/cpu.h"

/* Packed weights name their route as their kernel. */
static inline const voxen_cpu_kernels *voxen_cpu_packed_kernels(const voxen_packed *packed)
{
    return voxen_cpu_route_kernels((voxen_route)packed->kernel, packed->dtype);
}

/* The epilogue of `part`, which is these rows of the output from column `first` on. The result
 * points to `residual`. */
static inline voxen_epilogue voxen_epilogue_within(const voxen_epilogue *whole,
                                                   voxen_matrix *residual, voxen_span rows,
                                                   int64_t first, const voxen_matrix *part)
{
    const voxen_dtype wide = voxen_wide_dtype(part->dtype);
    if (whole->residual) {
        *residual = voxen_row_view(whole->residual, rows);
        *residual = voxen_columns(residual, first, part->cols);
    }
    return (voxen_epilogue){whole->scale ? voxen_element(whole->scale, wide, first) : NULL,
                            whole->shift ? voxen_element(whole->shift, wide, first) : NULL,
                            whole->residual ? residual : NULL, whole->activation};
}

/* pack.c, gather_gemm.c and pair_gemm.c: a single group. */

size_t voxen_cpu_dense_bytes(const voxen_packed *packed);
void voxen_cpu_pack_dense(voxen_context *ctx, const voxen_packed *packed,
                          const voxen_filter *filter);
voxen_status voxen_cpu_gather_dense(voxen_context *ctx, const voxen_matrix *out,
                                    const voxen_matrix *in, const voxen_table *table,
                                    const voxen_packed *packed, const voxen_epilogue *epilogue);
voxen_status voxen_cpu_pair_dense(voxen_context *ctx, const voxen_filter *result,
                                  const voxen_matrix *target, const voxen_matrix *query,
                                  const voxen_table *table, bool accumulate);
size_t voxen_cpu_gather_dense_scratch(voxen_context *ctx, const voxen_gemm_shape *shape);
size_t voxen_cpu_pair_dense_scratch(voxen_context *ctx, const voxen_gemm_shape *shape);

/* depthwise.c: one channel in each group. The weights are packed as a single group with one input
 * channel, which leaves a padded row of reals for each offset. */

voxen_status voxen_cpu_gather_depthwise(voxen_context *ctx, const voxen_matrix *out,
                                        const voxen_matrix *in, const voxen_table *table,
                                        const voxen_packed *packed, const voxen_epilogue *epilogue);
voxen_status voxen_cpu_pair_depthwise(voxen_context *ctx, const voxen_filter *result,
                                      const voxen_matrix *target, const voxen_matrix *query,
                                      const voxen_table *table, bool accumulate);
/* Covers either. */
size_t voxen_cpu_depthwise_scratch(const voxen_context *ctx, int32_t channels);

#endif
