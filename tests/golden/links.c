/* The steps that follow a point map. */
#include "engine/model.h"
#include "golden/replay.h"

#include <math.h>
#include <string.h>

static voxen_matrix points_of(const replay *run, const step *source)
{
    voxen_matrix points = source->points;
    if (source->map)
        REQUIRE_OK(run->ctx, voxen_map_coordinates(run->ctx, source->map, &points));
    return points;
}

static voxen_map *link_batches(replay *run, step *self, int which)
{
    const voxen_matrix points = points_of(run, self->inputs[0]);
    voxen_map *origin;
    REQUIRE_OK(run->ctx, voxen_map_batches(run->ctx, run->manager, &origin,
                                           &self->point_maps[which], &points));
    test_own_point_map(self->point_maps[which]);
    return test_own_map(origin);
}

static void quantized_backward(replay *run, step *self)
{
    const voxen_matrix gradient = replay_quantize_gradient(run, self);
    add_gradient(run, self->inputs[0], &gradient);
}

void replay_global_pool(replay *run, step *self)
{
    self->map = link_batches(run, self, 0);
    self->mode = strstr(self->op, "avg")   ? VOXEN_REDUCE_MEAN
                 : strstr(self->op, "max") ? VOXEN_REDUCE_MAX
                                           : VOXEN_REDUCE_SUM;
    replay_quantize(run, self, self->inputs[0]->features, test_map_rows(run->ctx, self->map));
    self->backward = quantized_backward;
}

static voxen_matrix slice(replay *run, step *self, int which, int64_t rows)
{
    const voxen_matrix voxels = replay_upload(run, self->inputs[which]->features);
    const voxen_matrix points = replay_output(run, rows, voxels.cols);
    REQUIRE_OK(run->ctx, voxen_slice(run->ctx, self->point_maps[which], &points, &voxels));
    self->features = test_download(run->ctx, &points);
    return points;
}

static void pass_through_slice(replay *run, step *self, int which, const voxen_matrix *gradient)
{
    step *source = self->inputs[which];
    const voxen_matrix result = replay_output(run, source->features.rows, gradient->cols);
    REQUIRE_OK(run->ctx,
               voxen_slice_gradient(run->ctx, self->point_maps[which], &result, gradient));
    add_gradient(run, source, &result);
}

static void slice_backward(replay *run, step *self)
{
    const voxen_matrix given = replay_upload(run, self->gradient);
    for (int i = 0; i < self->input_count; i++)
        if (self->point_maps[i])
            pass_through_slice(run, self, i, &given);
}

static voxen_combination combination_of(const step *self)
{
    return strstr(self->op, "sub")   ? VOXEN_COMBINE_SUBTRACT
           : strstr(self->op, "mul") ? VOXEN_COMBINE_MULTIPLY
           : strstr(self->op, "div") ? VOXEN_COMBINE_DIVIDE
           : strstr(self->op, "cat") ? VOXEN_COMBINE_CONCATENATE
                                     : VOXEN_COMBINE_ADD;
}

/* Combines `points` with an input, along that input's point map. */
static voxen_matrix combine(replay *run, step *self, int which, voxen_matrix points)
{
    const voxen_combination combination = combination_of(self);
    self->kept[0] = points;
    self->kept[1] = replay_upload(run, self->inputs[which]->features);
    const voxen_matrix out = replay_output(
        run, points.rows,
        points.cols + (combination == VOXEN_COMBINE_CONCATENATE ? self->kept[1].cols : 0));
    REQUIRE_OK(run->ctx, voxen_broadcast(run->ctx, self->point_maps[which], &out, &points,
                                         &self->kept[1], combination));
    self->features = test_download(run->ctx, &out);
    return out;
}

static void combine_backward(replay *run, step *self)
{
    const voxen_matrix given = replay_upload(run, self->gradient), *kept = self->kept;
    const voxen_matrix grad_points = replay_output(run, kept[0].rows, kept[0].cols);
    const voxen_matrix grad_voxels = replay_output(run, kept[1].rows, kept[1].cols);
    REQUIRE_OK(run->ctx,
               voxen_broadcast_gradient(run->ctx, self->point_maps[1], &grad_points, &grad_voxels,
                                        &given, &kept[0], &kept[1], combination_of(self)));
    add_gradient(run, self->inputs[1], &grad_voxels);
    if (self->point_maps[0])
        pass_through_slice(run, self, 0, &grad_points);
    else
        add_gradient(run, self->inputs[0], &grad_points);
}

void replay_broadcast(replay *run, step *self)
{
    const step *source = self->inputs[0];
    EXPECT(link_batches(run, self, 1) == self->inputs[1]->map, "the origin map is not shared");
    self->map = source->map;
    if (step_is(self, "broadcast_copy")) {
        slice(run, self, 1, source->features.rows);
        self->backward = slice_backward;
        return;
    }
    combine(run, self, 1, replay_upload(run, source->features));
    self->backward = combine_backward;
}

static double epsilon_of(const step *self)
{
    return step_is(self, "instance_norm") ? 1e-8 : 1e-6;
}

static void instance_norm_backward(replay *run, step *self)
{
    const voxen_matrix given = replay_upload(run, self->gradient);
    const voxen_matrix grad_in = replay_output(run, given.rows, given.cols);
    const voxen_matrix grad_weight = replay_output(run, 1, given.cols);
    const voxen_matrix grad_bias = replay_output(run, 1, given.cols);
    REQUIRE_OK(run->ctx, voxen_instance_norm_gradient(
                             run->ctx, self->point_maps[0], &grad_in, &grad_weight, &grad_bias,
                             &given, &self->kept[0], &self->kept[1], epsilon_of(self)));
    add_gradient(run, self->inputs[0], &grad_in);
    replay_expect_gradient(run, self, "state.weight", test_download(run->ctx, &grad_weight));
    replay_expect_gradient(run, self, "state.bias", test_download(run->ctx, &grad_bias));
}

void replay_instance_norm(replay *run, step *self)
{
    link_batches(run, self, 0);
    self->map = self->inputs[0]->map;
    self->kept[0] = replay_upload(run, self->inputs[0]->features);
    self->kept[1] = replay_upload(run, step_tensor(run, self, "state.weight"));
    const voxen_matrix bias = replay_upload(run, step_tensor(run, self, "state.bias"));
    const voxen_matrix out = replay_output(run, self->kept[0].rows, bias.cols);
    REQUIRE_OK(run->ctx, voxen_instance_norm(run->ctx, self->point_maps[0], &out, &self->kept[0],
                                             &self->kept[1], &bias, epsilon_of(self)));
    self->features = test_download(run->ctx, &out);
    self->backward = instance_norm_backward;
}

void replay_union(replay *run, step *self)
{
    voxen_map *maps[MAX_INPUTS] = {0};
    for (int i = 0; i < self->input_count; i++)
        maps[i] = self->inputs[i]->map;
    REQUIRE_OK(run->ctx,
               voxen_map_union(run->ctx, &self->map, self->point_maps, maps, self->input_count));
    voxen_matrix result = slice(run, self, 0, test_map_rows(run->ctx, test_own_map(self->map)));
    for (int i = 1; i < self->input_count; i++)
        result = combine(run, self, i, result);
    for (int i = 0; i < self->input_count; i++)
        test_own_point_map(self->point_maps[i]);
    if (maps[0] ==
        maps[1]) /* Then the union has the same rows, and the result stays on that map. */
        self->map = maps[0];
    self->backward = step_is(self, "union") ? slice_backward : combine_backward;
}

static void locate(replay *run, step *self, int which, const voxen_matrix *points,
                   voxen_placement placement)
{
    const voxen_locate_options options = {sizeof options, .placement = placement};
    REQUIRE_OK(run->ctx, voxen_point_map_locate(run->ctx, &self->point_maps[which],
                                                self->inputs[which]->map, points, &options));
    test_own_point_map(self->point_maps[which]);
}

void replay_cat(replay *run, step *self)
{
    const voxen_matrix points = points_of(run, self->inputs[0]);
    self->map = self->inputs[0]->map;
    locate(run, self, 1, &points, VOXEN_PLACE_EXACTLY);
    combine(run, self, 1, replay_upload(run, self->inputs[0]->features));
    self->backward = combine_backward;
}

void replay_prune(replay *run, step *self)
{
    voxen_map *source = self->inputs[0]->map;
    const test_values given = step_tensor(run, self, "mask"),
                      rows = test_coordinates(run->ctx, source);
    const bool sorted = strcmp(step_text(self, "mask_order"), "sorted") == 0;
    const test_values places = model_find(sorted ? sorted_rows(rows) : rows, rows);
    for (int64_t i = 0; i < places.rows; i++)
        places.data[i] = given.data[(int64_t)places.data[i]];
    const voxen_matrix mask = test_upload(run->ctx, places, VOXEN_I32, TEST_PADDED);
    REQUIRE_OK(run->ctx,
               voxen_map_prune(run->ctx, &self->map, &self->point_maps[0], source, &mask));
    test_own_point_map(self->point_maps[0]);
    slice(run, self, 0, test_map_rows(run->ctx, test_own_map(self->map)));
    self->backward = slice_backward;
}

static void expect_corners(replay *run, const step *self)
{
    voxen_matrix inverse, weights;
    REQUIRE_OK(run->ctx, voxen_point_map_indices(run->ctx, self->point_maps[0], NULL, &inverse));
    REQUIRE_OK(run->ctx, voxen_point_map_weights(run->ctx, self->point_maps[0], &weights));
    const test_values rows = test_download(run->ctx, &inverse),
                      shares = test_download(run->ctx, &weights);
    const test_values sites = test_coordinates(run->ctx, self->inputs[0]->map);
    test_values entries = test_zeros(rows.rows * rows.cols, 2 + sites.cols);
    entries.rows = 0;
    for (int64_t i = 0; i < rows.rows * rows.cols; i++) {
        if (rows.data[i] < 0)
            continue;
        double *entry = test_row(entries, entries.rows++);
        entry[0] = floor((double)i / (double)rows.cols);
        memcpy(entry + 1, test_row(sites, (int64_t)rows.data[i]),
               (size_t)sites.cols * sizeof(double));
        entry[1 + sites.cols] = shares.data[i];
    }
    entries = sorted_rows(entries);
    const test_values pairs = test_zeros(entries.rows, 1 + sites.cols),
                      listed = test_zeros(entries.rows, 1);
    for (int64_t i = 0; i < entries.rows; i++) {
        memcpy(test_row(pairs, i), test_row(entries, i), (size_t)pairs.cols * sizeof(double));
        listed.data[i] = test_row(entries, i)[pairs.cols];
    }
    replay_expect(run, "pairs", pairs);
    replay_expect(run, "weights", listed);
}

/* The field's own channels come last, so they are copied into a view of the result. */
static void cat_slice_backward(replay *run, step *self)
{
    voxen_matrix sliced = replay_upload(run, self->gradient), own = sliced;
    sliced.cols = self->inputs[0]->features.cols;
    own.cols -= sliced.cols;
    own.data = (char *)own.data + (size_t)sliced.cols * voxen_dtype_size(own.dtype);
    pass_through_slice(run, self, 0, &sliced);
    add_gradient(run, self->inputs[1], &own);
}

static void cat_slice(replay *run, step *self)
{
    const voxen_matrix voxels = replay_upload(run, self->inputs[0]->features);
    const voxen_matrix field = replay_upload(run, self->inputs[1]->features);
    const voxen_matrix out = replay_output(run, field.rows, voxels.cols + field.cols);
    voxen_matrix sliced = out, own = out;
    sliced.cols = voxels.cols;
    own.cols = field.cols;
    own.data = (char *)own.data + (size_t)voxels.cols * voxen_dtype_size(own.dtype);
    REQUIRE_OK(run->ctx, voxen_slice(run->ctx, self->point_maps[0], &sliced, &voxels));
    REQUIRE_OK(run->ctx, voxen_matrix_copy(run->ctx, &own, &field));
    self->features = test_download(run->ctx, &out);
    self->backward = cat_slice_backward;
}

void replay_slice(replay *run, step *self)
{
    const bool has_field = self->input_count > 1;
    const voxen_matrix points =
        has_field ? self->inputs[1]->points : replay_upload(run, step_tensor(run, self, "query"));
    if (has_field)
        self->points = points;
    locate(run, self, 0, &points,
           strstr(self->op, "slice") ? VOXEN_PLACE_IN_CELL : VOXEN_PLACE_AT_CORNERS);
    if (step_is(self, "cat_slice")) {
        cat_slice(run, self);
        return;
    }
    slice(run, self, 0, points.rows);
    if (step_is(self, "interpolation"))
        expect_corners(run, self);
    self->backward = slice_backward;
}

void replay_dense(replay *run, step *self)
{
    const step *source = self->inputs[0];
    const test_values shape = golden_shape(run->file, "expect.feats");
    const int32_t dims = voxen_map_dims(source->map);
    voxen_grid grid = {sizeof grid, .batches = (int32_t)shape.data[0]};
    step_axes(grid.origin, self, "min_coordinate");
    int64_t cells = grid.batches;
    for (int32_t axis = 0; axis < dims; axis++) {
        cells *= grid.size[axis] = (int32_t)shape.data[2 + axis];
        if (!json_is_false(json_object_get(self->params, "contract_stride")))
            grid.step[axis] = voxen_map_tensor_stride(source->map)[axis];
    }
    REQUIRE_OK(run->ctx,
               voxen_point_map_to_grid(run->ctx, &self->point_maps[0], source->map, &grid));
    test_own_point_map(self->point_maps[0]);
    self->mode = VOXEN_REDUCE_SUM;
    self->dense_batches = grid.batches;
    replay_quantize(run, self, source->features, cells);
    replay_expect(run, "min_coordinate", test_decode(grid.origin, 1, dims, VOXEN_I32));
    replay_expect(run, "tensor_stride",
                  test_decode(voxen_map_tensor_stride(source->map), 1, dims, VOXEN_I32));
    self->backward = quantized_backward;
}
