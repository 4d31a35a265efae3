#include "golden/replay.h"

#include "harness/compare.h"

#include <math.h>
#include <string.h>

void replay_expect(replay *run, const char *name, test_values got)
{
    if (!json_object_get(run->file->header, test_format("expect.%s", name)))
        return;
    const test_values want = golden_tensor(run->file, "expect.%s", name);
    double largest = 1;
    for (int64_t i = 0; i < want.rows * want.cols; i++)
        largest = fmax(largest, fabs(want.data[i]));
    if (got.rows * got.cols == want.rows * want.cols)
        got = (test_values){got.data, want.rows, want.cols};
    const bool exact = !golden_is_real(run->file, test_format("expect.%s", name));
    EXPECT_WITHIN(name, got, want, exact ? 0 : run->tolerance * largest);
    run->compared++;
}

void replay_expect_gradient(replay *run, const step *self, const char *name, test_values got)
{
    replay_expect(run, test_format("grad.s%d.%s", self->index, name), got);
}

test_values step_tensor(const replay *run, const step *self, const char *name)
{
    return golden_tensor(run->file, "s%d.%s", self->index, name);
}

const char *step_text(const step *self, const char *key)
{
    const char *text = json_string_value(json_object_get(self->params, key));
    return text ? text : "";
}

bool step_is(const step *self, const char *op)
{
    return strcmp(self->op, op) == 0;
}

void step_axes(int32_t *values, const step *self, const char *key)
{
    const json_t *list = json_object_get(self->params, key);
    for (size_t axis = 0; axis < json_array_size(list) && axis < VOXEN_MAX_DIMS; axis++)
        values[axis] = (int32_t)json_integer_value(json_array_get(list, axis));
}

voxen_matrix replay_upload(const replay *run, test_values values)
{
    return test_upload(run->ctx, values, run->dtype, TEST_DENSE);
}

voxen_matrix replay_output(const replay *run, int64_t rows, int64_t cols)
{
    return test_output(run->ctx, rows, cols, run->dtype, TEST_DENSE);
}

void add_gradient(const replay *run, step *to, const voxen_matrix *gradient)
{
    const test_values more = test_download(run->ctx, gradient);
    REQUIRE(more.rows == to->gradient.rows && more.cols == to->gradient.cols, "wrong shape");
    for (int64_t i = 0; i < more.rows * more.cols; i++)
        to->gradient.data[i] += more.data[i];
}

/* Swaps the last two axes of [batches, height, width]. */
static test_values transposed(test_values values, int64_t batches, int64_t height, int64_t width)
{
    const test_values swapped = test_zeros(batches * width, height);
    for (int64_t i = 0; i < batches * height * width; i++)
        test_row(swapped, i / (height * width) * width + i % width)[i / width % height] =
            values.data[i];
    return swapped;
}

test_values channels_last(test_values dense, int64_t batches, int64_t channels)
{
    return transposed(dense, batches, channels, dense.rows * dense.cols / batches / channels);
}

test_values channels_first(test_values rows, int64_t batches)
{
    return transposed(rows, batches, rows.rows / batches, rows.cols);
}

static int compare_rows(const void *left, const void *right, void *cols)
{
    const double *a = left, *b = right;
    for (int64_t i = 0; i < *(int64_t *)cols; i++)
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    return 0;
}

test_values sorted_rows(test_values values)
{
    test_values sorted = test_values_from(values.data, values.rows, values.cols);
    qsort_r(sorted.data, (size_t)sorted.rows, (size_t)sorted.cols * sizeof(double), compare_rows,
            &sorted.cols);
    return sorted;
}

void replay_quantize(replay *run, step *self, test_values source, int64_t voxels)
{
    const voxen_matrix out = replay_output(run, voxels, source.cols);
    self->kept[0] = replay_upload(run, source);
    REQUIRE_OK(run->ctx,
               voxen_quantize(run->ctx, self->point_maps[0], &out, &self->kept[0], self->mode));
    self->features = test_download(run->ctx, &out);
}

voxen_matrix replay_quantize_gradient(replay *run, step *self)
{
    const voxen_matrix *source = &self->kept[0], given = replay_upload(run, self->gradient);
    const voxen_matrix result = replay_output(run, source->rows, source->cols);
    REQUIRE_OK(run->ctx, voxen_quantize_gradient(run->ctx, self->point_maps[0], &result, &given,
                                                 source, self->mode));
    return result;
}
