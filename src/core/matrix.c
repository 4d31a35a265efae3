/* Allocating, copying and converting matrices. */
#include "core/matrix.h"

#include "core/check.h"
#include "core/dtype.h"

#include <inttypes.h>

voxen_matrix voxen_columns(const voxen_matrix *matrix, int64_t first, int64_t count)
{
    voxen_matrix view = *matrix;
    if (view.data)
        view.data = (char *)view.data + (size_t)first * voxen_dtype_size(view.dtype);
    view.cols = count;
    return view;
}

static voxen_status fill_bytes(voxen_context *ctx, const voxen_matrix *matrix, int byte)
{
    if (voxen_is_empty(matrix))
        return VOXEN_OK;
    const size_t size = voxen_dtype_size(matrix->dtype), rows = (size_t)matrix->rows;
    const size_t row_bytes = (size_t)matrix->cols * size, pitch = (size_t)matrix->stride * size;
    const voxen_runtime *runtime = ctx->primitives->runtime;
    if (pitch == row_bytes)
        return runtime->fill(ctx, matrix->data, byte, rows * row_bytes, rows * row_bytes, 1);
    return runtime->fill(ctx, matrix->data, byte, pitch, row_bytes, rows);
}

voxen_status voxen_zero(voxen_context *ctx, const voxen_matrix *matrix)
{
    return fill_bytes(ctx, matrix, 0);
}

voxen_status voxen_fill_no_row(voxen_context *ctx, const voxen_matrix *matrix)
{
    return fill_bytes(ctx, matrix, 0xff);
}

voxen_status voxen_affine(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                          const voxen_epilogue *epilogue)
{
    const voxen_epilogue identity = {0};
    if (voxen_is_empty(out))
        return VOXEN_OK;
    return ctx->primitives->affine(ctx, out, in, epilogue ? epilogue : &identity);
}

voxen_status voxen_widen_row(voxen_context *ctx, const void **values, const voxen_matrix *row,
                             voxen_dtype wide)
{
    *values = row ? row->data : NULL;
    if (!row || row->dtype == wide)
        return VOXEN_OK;
    voxen_matrix copy;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &copy, 1, row->cols, wide, "a converted row"));
    *values = copy.data;
    return voxen_affine(ctx, &copy, row, NULL);
}

voxen_status voxen_copy_bytes(voxen_context *ctx, voxen_copy_kind kind, void *to, const void *from,
                              size_t bytes)
{
    const voxen_copy copy = {kind, to, bytes, from, bytes, bytes, 1};
    return bytes > 0 ? ctx->primitives->runtime->copy(ctx, &copy) : VOXEN_OK;
}

static voxen_status allocate_matrix(voxen_context *ctx, voxen_matrix *matrix, int64_t rows,
                                    int64_t cols, voxen_dtype dtype)
{
    VOXEN_CHECK_NOT_NULL(ctx, matrix);
    *matrix = (voxen_matrix){0};
    /* Any aligned address stands in for the data while the shape is checked. */
    voxen_matrix view = voxen_device_matrix(ctx, ctx, rows, cols, dtype);
    VOXEN_TRY(voxen_check_view(ctx, "the matrix", &view));
    voxen_buffer buffer;
    VOXEN_TRY(voxen_buffer_allocate(ctx, &buffer, (size_t)(rows * cols) * voxen_dtype_size(dtype),
                                    "a matrix"));
    view.data = buffer.data;
    *matrix = view;
    return VOXEN_OK;
}

voxen_status voxen_matrix_allocate(voxen_context *ctx, voxen_matrix *matrix, int64_t rows,
                                   int64_t cols, voxen_dtype dtype)
{
    return VOXEN_CALL(ctx, allocate_matrix(ctx, matrix, rows, cols, dtype));
}

void voxen_matrix_free(voxen_context *ctx, voxen_matrix *matrix)
{
    if (!ctx || !matrix)
        return;
    const size_t bytes = (size_t)(matrix->rows * matrix->cols) * voxen_dtype_size(matrix->dtype);
    voxen_buffer buffer = {matrix->data, bytes, ctx, .stream = ctx->stream};
    voxen_buffer_free(&buffer);
    *matrix = (voxen_matrix){0};
}

static voxen_status copy_rows(voxen_context *ctx, voxen_copy_kind kind, const voxen_matrix *to,
                              const voxen_matrix *from)
{
    const size_t size = voxen_dtype_size(to->dtype);
    const voxen_copy copy = {.kind = kind,
                             .to = to->data,
                             .to_pitch = (size_t)to->stride * size,
                             .from = from->data,
                             .from_pitch = (size_t)from->stride * size,
                             .row_bytes = (size_t)to->cols * size,
                             .rows = (size_t)to->rows};
    return ctx->primitives->runtime->copy(ctx, &copy);
}

/* Conversions run on the device, so a host side goes through scratch of its own type. */
static voxen_status convert(voxen_context *ctx, voxen_copy_kind kind, const voxen_matrix *to,
                            const voxen_matrix *from)
{
    if (kind == VOXEN_COPY_ON_DEVICE)
        return voxen_affine(ctx, to, from, NULL);
    const voxen_matrix *host = kind == VOXEN_COPY_TO_HOST ? to : from;
    voxen_matrix staged;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &staged, to->rows, to->cols, host->dtype, "a conversion"));
    if (kind == VOXEN_COPY_TO_DEVICE) {
        VOXEN_TRY(copy_rows(ctx, kind, &staged, from));
        return voxen_affine(ctx, to, &staged, NULL);
    }
    VOXEN_TRY(voxen_affine(ctx, &staged, from, NULL));
    return copy_rows(ctx, kind, to, &staged);
}

static voxen_status copy_matrix(voxen_context *ctx, const voxen_matrix *to,
                                const voxen_matrix *from)
{
    VOXEN_TRY(voxen_check_view(ctx, "to", to));
    VOXEN_TRY(voxen_check_view(ctx, "from", from));
    if (to->rows != from->rows || to->cols != from->cols)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "to has the shape [%" PRId64 ", %" PRId64 "] but from has [%" PRId64
                          ", %" PRId64 "]",
                          to->rows, to->cols, from->rows, from->cols);
    if (to->dtype != from->dtype && !(voxen_is_float(to->dtype) && voxen_is_float(from->dtype)))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "cannot convert dtype %s to %s",
                          voxen_dtype_name(from->dtype), voxen_dtype_name(to->dtype));
    if (voxen_is_empty(to))
        return VOXEN_OK;

    voxen_copy_kind kind = VOXEN_COPY_ON_DEVICE;
    if (ctx->device.type != VOXEN_DEVICE_CPU && from->device.type == VOXEN_DEVICE_CPU)
        kind = VOXEN_COPY_TO_DEVICE;
    else if (ctx->device.type != VOXEN_DEVICE_CPU && to->device.type == VOXEN_DEVICE_CPU)
        kind = VOXEN_COPY_TO_HOST;
    if (kind != VOXEN_COPY_TO_HOST)
        VOXEN_TRY(voxen_check_memory(ctx, "to", to->data, to->device, to->dtype));
    if (kind != VOXEN_COPY_TO_DEVICE)
        VOXEN_TRY(voxen_check_memory(ctx, "from", from->data, from->device, from->dtype));
    VOXEN_TRY(voxen_check_disjoint(ctx, "to", to, "from", from));
    return to->dtype == from->dtype ? copy_rows(ctx, kind, to, from) : convert(ctx, kind, to, from);
}

voxen_status voxen_matrix_copy(voxen_context *ctx, const voxen_matrix *to, const voxen_matrix *from)
{
    return VOXEN_CALL(ctx, copy_matrix(ctx, to, from));
}
