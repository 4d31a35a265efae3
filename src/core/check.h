/* Argument checks. Each fails with a message that quotes `name`. */
#ifndef VOXEN_CORE_CHECK_H
#define VOXEN_CORE_CHECK_H

#include "core/context.h"

/* In place of a row or column count that may be anything. */
enum { VOXEN_ANY = -1 };

#define VOXEN_CHECK_NOT_NULL(ctx, pointer)                                                         \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return voxen_fail((ctx), VOXEN_ERR_ARGUMENT, "%s must not be null", #pointer);         \
    } while (0)

static inline bool voxen_same_device(voxen_device a, voxen_device b)
{
    return a.type == b.type && (a.type == VOXEN_DEVICE_CPU || a.index == b.index);
}

/* Copies the caller's sized struct, which may be null, older or newer, into `options`, and zeroes
 * the rest. Fields that this library does not know must be zero. */
voxen_status voxen_read_options(voxen_context *ctx, const char *name, void *options, size_t size,
                                const void *given);

/* Checks VOXEN_MAX_DIMS positive values in place. Zeros, and the axes after `dims`, become 1. */
voxen_status voxen_read_axes(voxen_context *ctx, const char *name, int32_t *values, int32_t dims);

typedef struct voxen_axes_text {
    char text[16 * VOXEN_MAX_DIMS];
} voxen_axes_text;

/* One value per axis, such as "(2, 2, 1)", for a message. */
voxen_axes_text voxen_format_axes(const int32_t *values, int32_t dims);

/* Something that `owner` made can be used on `ctx`: same back end, same device. */
voxen_status voxen_check_owner(voxen_context *ctx, const char *name, const voxen_context *owner);

/* `data` is on the context's device, as `device` claims, and is aligned for `dtype`. */
voxen_status voxen_check_memory(voxen_context *ctx, const char *name, const void *data,
                                voxen_device device, voxen_dtype dtype);

/* A consistent view of a known type, wherever it lives. */
voxen_status voxen_check_view(voxen_context *ctx, const char *name, const voxen_matrix *matrix);

/* A consistent view on the context's device, with this shape and type. */
voxen_status voxen_check_matrix(voxen_context *ctx, const char *name, const voxen_matrix *matrix,
                                int64_t rows, int64_t cols, voxen_dtype dtype);

/* Likewise, of any floating-point type. */
voxen_status voxen_check_float_matrix(voxen_context *ctx, const char *name,
                                      const voxen_matrix *matrix, int64_t rows, int64_t cols);

voxen_status voxen_check_float_dtype(voxen_context *ctx, const char *name, voxen_dtype dtype);

/* Two checked views share no element. Column slices of one matrix may lie side by side. */
voxen_status voxen_check_disjoint(voxen_context *ctx, const char *out_name, const voxen_matrix *out,
                                  const char *in_name, const voxen_matrix *in);

#endif
