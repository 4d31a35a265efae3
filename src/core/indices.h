/* Checks of the caller's columns of indices. Those that read values wait for the stream. */
#ifndef VOXEN_CORE_INDICES_H
#define VOXEN_CORE_INDICES_H

#include "core/context.h"

/* A dense i32 column. */
voxen_status voxen_check_column(voxen_context *ctx, const char *name, const voxen_matrix *column,
                                int64_t rows);

/* A copy of a checked column on the host. The caller frees it, even after a failure. */
voxen_status voxen_read_column(voxen_context *ctx, int32_t **values, const voxen_matrix *column);

/* That of `count` values, at least one, which ascend from 0 to `places` unless they are `trusted`.
 */
voxen_status voxen_check_starts(voxen_context *ctx, const char *name, const voxen_matrix *starts,
                                int64_t count, int64_t places, bool trusted);

/* Likewise for a column that lists each of the rows once. */
voxen_status voxen_check_order(voxen_context *ctx, const char *name, const voxen_matrix *order,
                               int64_t rows, bool trusted);

#endif
