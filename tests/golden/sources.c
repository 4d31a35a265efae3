/* The steps that start from recorded points or dense tensors. */
#include "golden/replay.h"

#include <string.h>

static voxen_reduction mode_of(const step *self, voxen_reduction otherwise)
{
    const char *mode = step_text(self, "quantization_mode");
    return strstr(mode, "AVERAGE") ? VOXEN_REDUCE_MEAN
           : strstr(mode, "SUM")   ? VOXEN_REDUCE_SUM
           : strstr(mode, "MAX")   ? VOXEN_REDUCE_MAX
           : mode[0]               ? VOXEN_REDUCE_FIRST
                                   : otherwise;
}

static voxen_manager *manager_for(replay *run, int64_t dims)
{
    if (!run->manager)
        run->manager = test_manager(run->ctx, (int32_t)dims);
    return run->manager;
}

static void insert(replay *run, step *self, const voxen_matrix *points,
                   voxen_insert_options options)
{
    options.struct_size = sizeof options;
    step_axes(options.tensor_stride, self, "tensor_stride");
    REQUIRE_OK(run->ctx, voxen_map_insert(run->ctx, manager_for(run, points->cols - 1), &self->map,
                                          &self->point_maps[0], points, &options));
    test_own_map(self->map);
    test_own_point_map(self->point_maps[0]);
}

static void expect_indices(replay *run, const step *self)
{
    voxen_matrix unique, inverse;
    REQUIRE_OK(run->ctx, voxen_point_map_indices(run->ctx, self->point_maps[0], &unique, &inverse));
    replay_expect(run, "index", test_download(run->ctx, &unique));
    replay_expect(run, "inverse", test_download(run->ctx, &inverse));
}

static void quantized_backward(replay *run, step *self)
{
    const voxen_matrix gradient = replay_quantize_gradient(run, self);
    if (self->input_count)
        add_gradient(run, self->inputs[0], &gradient);
    else
        replay_expect_gradient(run, self, strstr(self->op, "spmm") ? "mat" : "feats",
                               test_download(run->ctx, &gradient));
}

static void leaf_backward(replay *run, step *self)
{
    replay_expect_gradient(run, self, "feats", self->gradient);
}

void replay_sparse_tensor(replay *run, step *self)
{
    const bool real = golden_is_real(run->file, test_format("s%d.coords", self->index));
    self->points = test_upload(run->ctx, step_tensor(run, self, "coords"),
                               real ? VOXEN_F64 : VOXEN_I32, TEST_DENSE);
    self->mode = mode_of(self, VOXEN_REDUCE_FIRST);
    insert(run, self, &self->points, (voxen_insert_options){0});
    replay_quantize(run, self, step_tensor(run, self, "feats"), test_map_rows(run->ctx, self->map));
    expect_indices(run, self);
    self->backward = quantized_backward;
}

void replay_field(replay *run, step *self)
{
    self->points = replay_upload(run, step_tensor(run, self, "coords"));
    manager_for(run, self->points.cols - 1);
    self->mode = mode_of(self, VOXEN_REDUCE_MEAN);
    self->features = step_tensor(run, self, "feats");
    self->backward = leaf_backward;
}

void replay_field_sparse(replay *run, step *self)
{
    const step *field = self->inputs[0];
    const bool splats = step_is(self, "splat");
    self->mode = splats ? VOXEN_REDUCE_SUM : field->mode;
    insert(run, self, &field->points, (voxen_insert_options){.snap = true, .corners = splats});
    replay_quantize(run, self, field->features, test_map_rows(run->ctx, self->map));
    self->backward = quantized_backward;
}

void replay_per_batch(replay *run, step *self)
{
    REQUIRE_OK(run->ctx,
               voxen_map_batches(run->ctx, run->manager, &self->map, NULL, &run->steps[0].points));
    test_own_map(self->map);
    self->features = step_tensor(run, self, "feats");
    self->backward = leaf_backward;
}

static void to_sparse_backward(replay *run, step *self)
{
    const voxen_matrix given = replay_upload(run, self->gradient);
    const voxen_matrix cells = replay_output(run, self->kept[0].rows, given.cols);
    REQUIRE_OK(run->ctx, voxen_slice_gradient(run->ctx, self->point_maps[0], &cells, &given));
    const test_values gradient = test_download(run->ctx, &cells);
    const test_values shape = golden_shape(run->file, "s0.dense");
    replay_expect_gradient(
        run, self, "dense",
        step_text(self, "format")[0] ? gradient : channels_first(gradient, (int64_t)shape.data[0]));
}

/* The only format besides the default has its channels last. */
void replay_to_sparse(replay *run, step *self)
{
    const test_values shape = golden_shape(run->file, "s0.dense");
    const bool last = step_text(self, "format")[0];
    voxen_grid grid = {sizeof grid, .batches = (int32_t)shape.data[0]};
    for (int64_t axis = 0; axis < shape.cols - 2; axis++)
        grid.size[axis] = (int32_t)shape.data[axis + (last ? 1 : 2)];
    const test_values dense = step_tensor(run, self, "dense");
    self->kept[0] = replay_upload(
        run, last ? dense : channels_last(dense, grid.batches, (int64_t)shape.data[1]));
    REQUIRE_OK(run->ctx, voxen_map_from_grid(run->ctx, manager_for(run, shape.cols - 2), &self->map,
                                             &self->point_maps[0], &grid,
                                             step_is(self, "to_sparse") ? &self->kept[0] : NULL));
    test_own_map(self->map);
    test_own_point_map(self->point_maps[0]);
    const voxen_matrix out =
        replay_output(run, test_map_rows(run->ctx, self->map), self->kept[0].cols);
    REQUIRE_OK(run->ctx, voxen_slice(run->ctx, self->point_maps[0], &out, &self->kept[0]));
    self->features = test_download(run->ctx, &out);
    self->backward = to_sparse_backward;
}

static voxen_matrix column(const replay *run, const step *self, const char *name, voxen_dtype dtype)
{
    const test_values values = step_tensor(run, self, name);
    return test_upload(run->ctx, (test_values){values.data, values.cols, 1}, dtype, TEST_PADDED);
}

void replay_spmm(replay *run, step *self)
{
    int32_t size[VOXEN_MAX_DIMS] = {0};
    step_axes(size, self, "size");
    const bool weighted = step_is(self, "spmm");
    const voxen_matrix rows = column(run, self, "rows", VOXEN_I32);
    const voxen_matrix cols = column(run, self, "cols", VOXEN_I32);
    const voxen_matrix weights = weighted ? column(run, self, "vals", run->dtype) : rows;
    REQUIRE_OK(run->ctx,
               voxen_point_map_from_entries(run->ctx, &self->point_maps[0], size[0], size[1], &rows,
                                            &cols, weighted ? &weights : NULL));
    test_own_point_map(self->point_maps[0]);
    self->mode = weighted ? VOXEN_REDUCE_SUM : VOXEN_REDUCE_MEAN;
    replay_quantize(run, self, step_tensor(run, self, "mat"), size[0]);
    self->backward = quantized_backward;
}

/* Its points have no batch column, and it has no gradient. */
void replay_sparse_quantize(replay *run, step *self)
{
    const test_values given = step_tensor(run, self, "coords");
    const test_values batched = test_zeros(given.rows, 1 + given.cols);
    for (int64_t row = 0; row < given.rows; row++)
        memcpy(test_row(batched, row) + 1, test_row(given, row),
               (size_t)given.cols * sizeof(double));
    const voxen_matrix points = test_upload(run->ctx, batched, VOXEN_F32, TEST_DENSE);
    const json_t *size = json_object_get(self->params, "quantization_size");
    voxen_insert_options options = {0};
    for (int64_t axis = 0; axis < given.cols; axis++)
        options.voxel_size[axis] =
            json_number_value(json_is_array(size) ? json_array_get(size, (size_t)axis) : size);
    insert(run, self, &points, options);
    expect_indices(run, self);

    voxen_matrix voxels;
    REQUIRE_OK(run->ctx, voxen_map_coordinates(run->ctx, self->map, &voxels));
    voxels.data = (int32_t *)voxels.data + 1;
    voxels.cols--;
    replay_expect(run, "coords", test_download(run->ctx, &voxels));
    self->map = NULL;
    self->mode = VOXEN_REDUCE_FIRST;
    if (json_object_get(run->file->header, "s0.feats"))
        replay_quantize(run, self, step_tensor(run, self, "feats"), voxels.rows);
    if (!json_object_get(run->file->header, "s0.labels"))
        return;
    const json_t *ignore = json_object_get(self->params, "ignore_label");
    const voxen_matrix labels = column(run, self, "labels", VOXEN_I32);
    const voxen_matrix agreed = test_output(run->ctx, voxels.rows, 1, VOXEN_I32, TEST_PADDED);
    REQUIRE_OK(run->ctx,
               voxen_quantize_labels(run->ctx, self->point_maps[0], &agreed, &labels,
                                     ignore ? (int32_t)json_integer_value(ignore) : -100));
    replay_expect(run, "labels", test_download(run->ctx, &agreed));
}
