#include "core/check.h"

#include "core/dtype.h"
#include "core/matrix.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* No option struct comes near this size, so a larger struct_size was never set. */
enum { MAX_OPTIONS_BYTES = 4096 };

/* Keeps every byte offset of a view inside int64. */
#define MAX_ELEMENTS (INT64_C(1) << 58)

typedef struct device_name {
    char text[32];
} device_name;

static device_name name_device(voxen_device device)
{
    device_name name = {"an unknown device"};
    if (device.type == VOXEN_DEVICE_CPU)
        snprintf(name.text, sizeof name.text, "cpu");
    else if (device.type == VOXEN_DEVICE_CUDA)
        snprintf(name.text, sizeof name.text, "cuda:%d", device.index);
    return name;
}

voxen_status voxen_read_options(voxen_context *ctx, const char *name, void *options, size_t size,
                                const void *given)
{
    memset(options, 0, size);
    if (given) {
        size_t given_size;
        memcpy(&given_size, given, sizeof given_size);
        if (given_size < sizeof given_size || given_size > MAX_OPTIONS_BYTES)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "%s->struct_size is %zu; set it to the size of the struct, %zu", name,
                              given_size, size);
        for (size_t byte = size; byte < given_size; byte++)
            if (((const char *)given)[byte] != 0)
                return voxen_fail(
                    ctx, VOXEN_ERR_UNSUPPORTED,
                    "%s sets a field that Voxen %s does not have; upgrade the library", name,
                    voxen_version());
        memcpy(options, given, given_size < size ? given_size : size);
    }
    memcpy(options, &size, sizeof size);
    return VOXEN_OK;
}

voxen_status voxen_read_axes(voxen_context *ctx, const char *name, int32_t *values, int32_t dims)
{
    for (int axis = 0; axis < VOXEN_MAX_DIMS; axis++) {
        if (axis >= dims || values[axis] == 0)
            values[axis] = 1;
        if (values[axis] < 0)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s[%d] is %d; it must be positive", name,
                              axis, values[axis]);
    }
    return VOXEN_OK;
}

voxen_axes_text voxen_format_axes(const int32_t *values, int32_t dims)
{
    voxen_axes_text axes = {""};
    size_t used = 0;
    for (int axis = 0; axis < dims; axis++)
        used += (size_t)snprintf(axes.text + used, sizeof axes.text - used, "%s%d%s",
                                 axis == 0 ? "(" : ", ", values[axis], axis == dims - 1 ? ")" : "");
    return axes;
}

voxen_status voxen_check_owner(voxen_context *ctx, const char *name, const voxen_context *owner)
{
    if (owner->backend == ctx->backend && voxen_same_device(owner->device, ctx->device))
        return VOXEN_OK;
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                      "%s belongs to another back end or device (%.200s), not to this context's "
                      "(%.200s)",
                      name, owner->description, ctx->description);
}

voxen_status voxen_check_memory(voxen_context *ctx, const char *name, const void *data,
                                voxen_device device, voxen_dtype dtype)
{
    if (!voxen_same_device(device, ctx->device))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "%s is on device %s but the context is on %s; move it with "
                          "voxen_matrix_copy()",
                          name, name_device(device).text, name_device(ctx->device).text);
    if (!data)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s has elements but its data is null", name);
    if ((uintptr_t)data % voxen_dtype_size(dtype) != 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s (%p) is not aligned for %s", name, data,
                          voxen_dtype_name(dtype));
    if (!ctx->trusts_addresses && !ctx->primitives->runtime->is_reachable(ctx, data))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "%s claims to be on device %s, but %p is not memory of that device", name,
                          name_device(device).text, data);
    return VOXEN_OK;
}

voxen_status voxen_check_view(voxen_context *ctx, const char *name, const voxen_matrix *matrix)
{
    if (!matrix)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s must not be null", name);
    if (voxen_dtype_size(matrix->dtype) == 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s has dtype %d, which is not a voxen_dtype",
                          name, (int)matrix->dtype);
    if (matrix->rows < 0 || matrix->cols < 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "%s has the negative shape [%" PRId64 ", %" PRId64 "]", name,
                          matrix->rows, matrix->cols);
    if (matrix->stride < matrix->cols)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "%s has a stride of %" PRId64 ", less than its %" PRId64 " columns", name,
                          matrix->stride, matrix->cols);
    if (voxen_is_empty(matrix))
        return VOXEN_OK;
    if (matrix->stride > MAX_ELEMENTS / matrix->rows)
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "%s is too large: %" PRId64 " rows with a stride of %" PRId64, name,
                          matrix->rows, matrix->stride);
    if (!matrix->data)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s has elements but its data is null", name);
    if ((uintptr_t)matrix->data % voxen_dtype_size(matrix->dtype) != 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s (%p) is not aligned for %s", name,
                          matrix->data, voxen_dtype_name(matrix->dtype));
    return VOXEN_OK;
}

voxen_status voxen_check_matrix(voxen_context *ctx, const char *name, const voxen_matrix *matrix,
                                int64_t rows, int64_t cols, voxen_dtype dtype)
{
    VOXEN_TRY(voxen_check_view(ctx, name, matrix));
    if (matrix->dtype != dtype)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s has dtype %s, expected %s", name,
                          voxen_dtype_name(matrix->dtype), voxen_dtype_name(dtype));
    if (rows != VOXEN_ANY && matrix->rows != rows)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s has %" PRId64 " rows, expected %" PRId64,
                          name, matrix->rows, rows);
    if (cols != VOXEN_ANY && matrix->cols != cols)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s has %" PRId64 " columns, expected %" PRId64,
                          name, matrix->cols, cols);
    if (voxen_is_empty(matrix))
        return VOXEN_OK;
    return voxen_check_memory(ctx, name, matrix->data, matrix->device, dtype);
}

voxen_status voxen_check_float_dtype(voxen_context *ctx, const char *name, voxen_dtype dtype)
{
    if (voxen_is_float(dtype))
        return VOXEN_OK;
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s has dtype %s, expected f16, bf16, f32 or f64",
                      name, voxen_dtype_name(dtype));
}

voxen_status voxen_check_float_matrix(voxen_context *ctx, const char *name,
                                      const voxen_matrix *matrix, int64_t rows, int64_t cols)
{
    if (!matrix)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s must not be null", name);
    VOXEN_TRY(voxen_check_float_dtype(ctx, name, matrix->dtype));
    return voxen_check_matrix(ctx, name, matrix, rows, cols, matrix->dtype);
}

/* The bytes of a view: runs of `width`, every `pitch`, within [first, end). */
typedef struct extent {
    uintptr_t first;
    uintptr_t end;
    size_t width;
    size_t pitch;
} extent;

static extent extent_of(const voxen_matrix *matrix)
{
    const size_t size = voxen_dtype_size(matrix->dtype);
    extent bytes = {(uintptr_t)matrix->data, 0, (size_t)matrix->cols * size,
                    (size_t)matrix->stride * size};
    bytes.end = bytes.first + (size_t)(matrix->rows - 1) * bytes.pitch + bytes.width;
    return bytes;
}

static bool overlap(extent low, extent high)
{
    if (high.first >= low.end)
        return false;
    if (low.pitch != high.pitch)
        return true;
    const size_t column = (high.first - low.first) % low.pitch;
    return column < low.width || column + high.width > low.pitch;
}

voxen_status voxen_check_disjoint(voxen_context *ctx, const char *out_name, const voxen_matrix *out,
                                  const char *in_name, const voxen_matrix *in)
{
    if (voxen_is_empty(out) || voxen_is_empty(in))
        return VOXEN_OK;
    const extent a = extent_of(out), b = extent_of(in);
    if (a.first <= b.first ? overlap(a, b) : overlap(b, a))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s must not overlap %s", out_name, in_name);
    return VOXEN_OK;
}
