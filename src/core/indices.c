#include "core/indices.h"

#include "core/check.h"
#include "core/matrix.h"

#include <inttypes.h>
#include <stdlib.h>

voxen_status voxen_check_column(voxen_context *ctx, const char *name, const voxen_matrix *column,
                                int64_t rows)
{
    VOXEN_TRY(voxen_check_matrix(ctx, name, column, rows, 1, VOXEN_I32));
    if (column->rows > 1 && column->stride != 1)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s has gaps between its rows", name);
    return VOXEN_OK;
}

voxen_status voxen_read_column(voxen_context *ctx, int32_t **values, const voxen_matrix *column)
{
    *values = voxen_host_allocate(ctx, (size_t)column->rows, sizeof **values, "indices");
    if (!*values)
        return VOXEN_ERR_MEMORY;
    return voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, *values, column->data,
                            (size_t)column->rows * sizeof **values);
}

static voxen_status check_ascent(voxen_context *ctx, const char *name, const int32_t *starts,
                                 int64_t count, int64_t places)
{
    for (int64_t i = 1; i < count; i++)
        if (starts[i] < starts[i - 1])
            return voxen_fail(ctx, VOXEN_ERR_RANGE, "%s falls from %d to %d", name, starts[i - 1],
                              starts[i]);
    if (starts[0] != 0 || starts[count - 1] != places)
        return voxen_fail(ctx, VOXEN_ERR_RANGE, "%s goes from %d to %d, not from 0 to %" PRId64,
                          name, starts[0], starts[count - 1], places);
    return VOXEN_OK;
}

/* It marks a row as listed by inverting the value at its number. */
static voxen_status check_permutation(voxen_context *ctx, const char *name, int32_t *order,
                                      int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (order[i] < 0 || order[i] >= count)
            return voxen_fail(ctx, VOXEN_ERR_RANGE, "%s holds %d, but there are %" PRId64 " rows",
                              name, order[i], count);
    for (int64_t i = 0; i < count; i++) {
        const int32_t row = order[i] < 0 ? ~order[i] : order[i];
        if (order[row] < 0)
            return voxen_fail(ctx, VOXEN_ERR_RANGE, "%s lists row %d twice", name, row);
        order[row] = ~order[row];
    }
    return VOXEN_OK;
}

voxen_status voxen_check_starts(voxen_context *ctx, const char *name, const voxen_matrix *starts,
                                int64_t count, int64_t places, bool trusted)
{
    if (count < 1)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s is empty; it begins with 0", name);
    VOXEN_TRY(voxen_check_column(ctx, name, starts, count));
    if (trusted)
        return VOXEN_OK;
    int32_t *values;
    voxen_status status = voxen_read_column(ctx, &values, starts);
    if (status == VOXEN_OK)
        status = check_ascent(ctx, name, values, count, places);
    free(values);
    return status;
}

voxen_status voxen_check_order(voxen_context *ctx, const char *name, const voxen_matrix *order,
                               int64_t rows, bool trusted)
{
    VOXEN_TRY(voxen_check_column(ctx, name, order, rows));
    if (trusted)
        return VOXEN_OK;
    int32_t *values;
    voxen_status status = voxen_read_column(ctx, &values, order);
    if (status == VOXEN_OK)
        status = check_permutation(ctx, name, values, rows);
    free(values);
    return status;
}
