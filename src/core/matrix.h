/* Helpers on matrices that have been checked. Unlike primitives, they accept empty ones. */
#ifndef VOXEN_CORE_MATRIX_H
#define VOXEN_CORE_MATRIX_H

#include "core/context.h"

#ifdef __cplusplus
extern "C" {
#endif

static inline bool voxen_is_empty(const voxen_matrix *matrix)
{
    return matrix->rows == 0 || matrix->cols == 0;
}

/* A view of `count` columns, starting at `first`. */
voxen_matrix voxen_columns(const voxen_matrix *matrix, int64_t first, int64_t count);

voxen_status voxen_zero(voxen_context *ctx, const voxen_matrix *matrix);

/* Sets every element of an i32 matrix to VOXEN_NO_ROW. */
voxen_status voxen_fill_no_row(voxen_context *ctx, const voxen_matrix *matrix);

/* out = epilogue(in) on the device. A null epilogue only converts. */
voxen_status voxen_affine(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                          const voxen_epilogue *epilogue);

/* The values of a one-row matrix in type `wide`: its own memory, or a copy in scratch. Null gives
 * null. */
voxen_status voxen_widen_row(voxen_context *ctx, const void **values, const voxen_matrix *row,
                             voxen_dtype wide);

/* One run of bytes. */
voxen_status voxen_copy_bytes(voxen_context *ctx, voxen_copy_kind kind, void *to, const void *from,
                              size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
