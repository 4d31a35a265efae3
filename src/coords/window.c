#include "coords/window.h"

#include "core/check.h"
#include "voxen/binding.h"

#include <inttypes.h>

static voxen_status count_offsets(voxen_context *ctx, voxen_window *window, int32_t dims)
{
    int64_t count = 1;
    switch (window->region) {
    case VOXEN_REGION_CUBE:
        for (int axis = 0; axis < dims && count <= VOXEN_MAX_VOLUME; axis++)
            count *= window->size[axis];
        break;
    case VOXEN_REGION_CROSS:
        for (int axis = 0; axis < dims; axis++) {
            if (window->size[axis] % 2 == 0)
                return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "a cross needs odd sizes, not %s",
                                  voxen_format_axes(window->size, dims).text);
            count += window->size[axis] - 1;
        }
        break;
    case VOXEN_REGION_CUSTOM:
        return voxen_check_offsets(ctx, window->offsets, window->offset_count);
    default:
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "region is %d, which is not a voxen_region",
                          (int)window->region);
    }
    if (count > VOXEN_MAX_VOLUME)
        return voxen_fail(ctx, VOXEN_ERR_RANGE, "a window of size %s has more than %d offsets",
                          voxen_format_axes(window->size, dims).text, VOXEN_MAX_VOLUME);
    window->offset_count = (int32_t)count;
    window->offsets = NULL;
    return VOXEN_OK;
}

voxen_status voxen_check_offsets(voxen_context *ctx, const int32_t *offsets, int32_t count)
{
    if (count < 1 || count > VOXEN_MAX_VOLUME)
        return voxen_fail(ctx, count < 1 ? VOXEN_ERR_ARGUMENT : VOXEN_ERR_RANGE,
                          "offset_count is %d; use 1 to %d offsets", count, VOXEN_MAX_VOLUME);
    VOXEN_CHECK_NOT_NULL(ctx, offsets);
    return VOXEN_OK;
}

voxen_status voxen_read_window(voxen_context *ctx, voxen_window *window, const voxen_window *given,
                               int32_t dims)
{
    if (!given)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "window must not be null");
    VOXEN_TRY(voxen_read_options(ctx, "window", window, sizeof *window, given));
    VOXEN_TRY(voxen_read_axes(ctx, "size", window->size, dims));
    VOXEN_TRY(voxen_read_axes(ctx, "stride", window->stride, dims));
    VOXEN_TRY(voxen_read_axes(ctx, "dilation", window->dilation, dims));
    return count_offsets(ctx, window, dims);
}

static voxen_status find_output(voxen_context *ctx, voxen_window_output *output,
                                const voxen_window *given, int32_t dims, const int32_t *before)
{
    voxen_window window;
    VOXEN_CHECK_NOT_NULL(ctx, output);
    VOXEN_CHECK_NOT_NULL(ctx, before);
    VOXEN_TRY(voxen_read_window(ctx, &window, given, dims));
    output->origin = window.expand       ? VOXEN_OUTPUT_GENERATED
                     : window.transposed ? VOXEN_OUTPUT_FINER
                                         : VOXEN_OUTPUT_STRIDED;
    for (int axis = 0; axis < VOXEN_MAX_DIMS; axis++) {
        const int64_t own = axis < dims ? before[axis] : 1, step = window.stride[axis];
        if (window.transposed && own % step != 0)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "a transposed layer's stride %s must divide the tensor stride %s",
                              voxen_format_axes(window.stride, dims).text,
                              voxen_format_axes(before, dims).text);
        const int64_t after = window.transposed ? own / step : own * step;
        if (after > INT32_MAX || (after < 1 && window.expand && !window.transposed))
            return voxen_fail(ctx, VOXEN_ERR_RANGE,
                              "the output would have a tensor stride of %" PRId64
                              ", which is not a positive int32",
                              after);
        output->tensor_stride[axis] = (int32_t)after;
    }
    return VOXEN_OK;
}

voxen_status voxen_find_window_output(voxen_context *ctx, voxen_window_output *output,
                                      const voxen_window *window, int32_t dims,
                                      const int32_t *tensor_stride)
{
    return VOXEN_CALL(ctx, find_output(ctx, output, window, dims, tensor_stride));
}

static void list_cube(int32_t *offsets, const voxen_window *window, int32_t dims)
{
    const int32_t *end = offsets + (size_t)window->offset_count * (size_t)dims;
    int32_t run = 1; /* Of offsets that are equal along the axis. */
    for (int axis = 0; axis < dims; run *= window->size[axis++]) {
        const int32_t size = window->size[axis], lowest = size % 2 ? -(size / 2) : 0;
        for (int32_t *offset = offsets; offset < end;)
            for (int32_t step = 0; step < size; step++)
                for (int32_t i = 0; i < run; i++, offset += dims)
                    offset[axis] = lowest + step;
    }
}

static void list_cross(int32_t *offsets, const voxen_window *window, int32_t dims)
{
    for (int32_t i = 0; i < window->offset_count * dims; i++)
        offsets[i] = 0;
    for (int axis = 0; axis < dims; axis++) {
        const int32_t size = window->size[axis];
        for (int32_t step = 1; step < size; step++) {
            offsets += dims;
            offsets[axis] = step <= size / 2 ? step : step - size;
        }
    }
}

voxen_status voxen_window_offsets(voxen_context *ctx, int32_t *offsets, const voxen_window *window,
                                  int32_t dims, const int32_t *tensor_stride)
{
    if (window->region == VOXEN_REGION_CUBE)
        list_cube(offsets, window, dims);
    else if (window->region == VOXEN_REGION_CROSS)
        list_cross(offsets, window, dims);
    const int32_t *unit = window->region == VOXEN_REGION_CUSTOM ? window->offsets : offsets;
    for (int axis = 0; axis < dims; axis++) {
        const int64_t step = (int64_t)window->dilation[axis] * tensor_stride[axis];
        for (int32_t i = axis; i < window->offset_count * dims; i += dims) {
            const int32_t offset = unit[i];
            if (__builtin_mul_overflow(offset, step, &offsets[i]))
                return voxen_fail(ctx, VOXEN_ERR_RANGE,
                                  "the offset %d times a dilation of %d and a tensor stride of %d "
                                  "is beyond int32",
                                  offset, window->dilation[axis], tensor_stride[axis]);
        }
    }
    return VOXEN_OK;
}
