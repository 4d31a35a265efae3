/* Segments: their lists, their reductions and the adjoints of those. */
#include "ref/ref.h"

#include <stdlib.h>

static int compare_keys(const void *left, const void *right)
{
    const int64_t a = *(const int64_t *)left;
    const int64_t b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

voxen_status voxen_ref_build_segments(voxen_context *ctx, const voxen_segments *segments)
{
    const int64_t size = segments->size;
    int64_t *keys = voxen_scratch(ctx, (size_t)size * sizeof *keys, "sorting segments");
    if (!keys)
        return VOXEN_ERR_MEMORY;
    for (int64_t row = 0; row < size; row++)
        keys[row] = segments->owner[row] * size + row;
    qsort(keys, (size_t)size, sizeof *keys, compare_keys);

    int32_t next = 0;
    for (int64_t segment = 0; segment < segments->count; segment++) {
        segments->starts[segment] = next;
        for (; next < size && keys[next] / size == segment; next++)
            segments->members[next] = (int32_t)(keys[next] % size);
    }
    segments->starts[segments->count] = next;
    return VOXEN_OK;
}

static double reduce(const voxen_matrix *in, const int32_t *members, int32_t count, int64_t col,
                     voxen_reduction reduction)
{
    if (count == 0)
        return 0;
    double sum = voxen_ref_get(in, members[0], col);
    if (reduction == VOXEN_REDUCE_FIRST)
        return sum;
    for (int32_t i = 1; i < count; i++)
        sum += voxen_ref_get(in, members[i], col);
    return reduction == VOXEN_REDUCE_MEAN ? sum / count : sum;
}

voxen_status voxen_ref_segment_reduce(voxen_context *ctx, const voxen_matrix *out,
                                      const voxen_matrix *in, const voxen_segments *segments,
                                      voxen_reduction reduction)
{
    (void)ctx;
    for (int64_t segment = 0; segment < segments->count; segment++) {
        const int32_t *members = segments->members + segments->starts[segment];
        const int32_t count = segments->starts[segment + 1] - segments->starts[segment];
        for (int64_t col = 0; col < out->cols; col++)
            voxen_ref_set(out, segment, col, reduce(in, members, count, col, reduction));
    }
    return VOXEN_OK;
}

/* The part of its segment's `value` that goes to `row`. */
static double share(double value, const voxen_segments *segments, int64_t row,
                    voxen_reduction reduction)
{
    if (reduction == VOXEN_REDUCE_SUM)
        return value;
    const int32_t *start = segments->starts + segments->owner[row];
    if (reduction == VOXEN_REDUCE_MEAN)
        return value / (start[1] - start[0]);
    return segments->members[start[0]] == row ? value : 0;
}

voxen_status voxen_ref_segment_spread(voxen_context *ctx, const voxen_matrix *out,
                                      const voxen_matrix *in, const voxen_segments *segments,
                                      voxen_reduction reduction)
{
    (void)ctx;
    for (int64_t row = 0; row < segments->size; row++) {
        for (int64_t col = 0; col < out->cols; col++) {
            const double value = voxen_ref_get(in, segments->owner[row], col);
            voxen_ref_set(out, row, col, share(value, segments, row, reduction));
        }
    }
    return VOXEN_OK;
}
