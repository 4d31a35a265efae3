/* The cases recorded from MinkowskiEngine, through the C API. */
#include "engine/model.h"
#include "golden/replay.h"

#include <glob.h>
#include <math.h>
#include <string.h>

/* All 137 but the three that only collate arrays on the host. */
enum { ENGINE_CASES = 134 };
static const double f32_tolerance = 1e-4;

static const struct {
    const char *names;
    step_function *run;
} operations[] = {
    {" sparse_tensor ", replay_sparse_tensor},
    {" tensor_field ", replay_field},
    {" field_sparse splat ", replay_field_sparse},
    {" per_batch ", replay_per_batch},
    {" to_sparse to_sparse_all ", replay_to_sparse},
    {" spmm spmm_average ", replay_spmm},
    {" sparse_quantize ", replay_sparse_quantize},
    {" conv conv_transpose generative_conv_transpose channelwise_conv ", replay_conv},
    {" sum_pool avg_pool max_pool pool_transpose ", replay_pool},
    {" kernel_map ", replay_kernel_map},
    {" batch_norm basic_block ", replay_net},
    {" global_sum_pool global_avg_pool global_max_pool ", replay_global_pool},
    {" broadcast_add broadcast_mul broadcast_copy broadcast_concat ", replay_broadcast},
    {" instance_norm stable_instance_norm ", replay_instance_norm},
    {" union add sub mul div ", replay_union},
    {" cat ", replay_cat},
    {" prune ", replay_prune},
    {" slice cat_slice interpolate features_at_coordinates interpolation ", replay_slice},
    {" dense ", replay_dense},
};

/* Steps are named s0, s1 and so on. */
static step *step_named(replay *run, const json_t *name)
{
    const char *text = json_string_value(name);
    REQUIRE(text && strlen(text) == 2 && text[1] >= '0' && text[1] < '0' + MAX_STEPS,
            "bad step name");
    return &run->steps[text[1] - '0'];
}

static step *run_step(replay *run, json_t *description)
{
    step *self = step_named(run, json_object_get(description, "name"));
    json_t *inputs;
    self->index = (int)(self - run->steps);
    REQUIRE(json_unpack(description, "{ss so so}", "op", &self->op, "params", &self->params,
                        "inputs", &inputs) == 0 &&
                json_array_size(inputs) <= MAX_INPUTS,
            "bad step");
    for (; self->input_count < (int)json_array_size(inputs); self->input_count++)
        self->inputs[self->input_count] =
            step_named(run, json_array_get(inputs, (size_t)self->input_count));
    int i = 0;
    while (i < COUNT_OF(operations) && !strstr(operations[i].names, test_format(" %s ", self->op)))
        i++;
    REQUIRE(i < COUNT_OF(operations), "%s is not replayed", self->op);
    operations[i].run(run, self);
    self->gradient = test_zeros(self->features.rows, self->features.cols);
    return self;
}

/* Row r of the result is row order[r] of `values`. */
static test_values take_rows(test_values values, test_values order)
{
    const test_values taken = test_zeros(order.rows, values.cols);
    for (int64_t row = 0; row < order.rows; row++) {
        REQUIRE(order.data[row] >= 0, "the output has other coordinates than the recorded one");
        memcpy(test_row(taken, row), test_row(values, (int64_t)order.data[row]),
               (size_t)values.cols * sizeof(double));
    }
    return taken;
}

/* Compares the last step's results, and gives it the recorded gradient. */
static void finish(replay *run, step *last)
{
    test_values features = last->features;
    if (json_object_get(run->file->header, "grad_output"))
        last->gradient = golden_tensor(run->file, "grad_output");
    if (last->map) {
        test_values rows = test_coordinates(run->ctx, last->map);
        if (run->file->sorted) {
            const test_values sorted = sorted_rows(rows);
            features = take_rows(features, model_find(rows, sorted));
            last->gradient = take_rows(last->gradient, model_find(sorted, rows));
            rows = sorted;
        }
        replay_expect(run, "coords", rows);
        replay_expect(run, "tensor_stride",
                      test_decode(voxen_map_tensor_stride(last->map), 1, rows.cols - 1, VOXEN_I32));
    } else if (last->points.data) {
        replay_expect(run, "coords", test_download(run->ctx, &last->points));
    } else if (last->dense_batches) {
        last->gradient = channels_last(last->gradient, last->dense_batches, features.cols);
        features = channels_first(features, last->dense_batches);
    }
    replay_expect(run, "feats", features);
    for (size_t i = 0; i < json_array_size(run->file->same_map_as); i++)
        EXPECT(last->map == step_named(run, json_array_get(run->file->same_map_as, i))->map,
               "the output is not on the map that it must share");
}

static void replay_case(voxen_context *ctx, const golden_case *file, voxen_dtype dtype)
{
    replay run = {ctx, file, dtype,
                  .tolerance = fmax(file->tolerance, dtype == VOXEN_F32 ? f32_tolerance : 0)};
    step *last = run_step(&run, json_array_get(file->steps, 0));
    for (size_t i = 1; i < json_array_size(file->steps); i++)
        last = run_step(&run, json_array_get(file->steps, i));
    finish(&run, last);
    for (int i = last->index; i >= 0; i--)
        if (run.steps[i].backward)
            run.steps[i].backward(&run, &run.steps[i]);
    EXPECT_INT(run.compared, golden_expectations(file));
}

BACKEND_TEST(golden_cases)
{
    glob_t paths;
    const char *pattern = test_shared_path("compat/golden/*.safetensors");
    REQUIRE(glob(pattern, 0, NULL, &paths) == 0, "nothing matches %s", pattern);
    int replayed = 0;
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        const char *name = strrchr(paths.gl_pathv[i], '/') + 1;
        if (strstr(name, "batched_coordinates") || strstr(name, "sparse_collate"))
            continue;
        const test_scope scope = test_scope_open();
        test_case("%s, f64", name);
        const golden_case file = golden_read(paths.gl_pathv[i]);
        replay_case(ctx, &file, VOXEN_F64);
        test_case("%s, f32", name);
        replay_case(ctx, &file, VOXEN_F32);
        replayed++;
        test_scope_close(scope);
    }
    globfree(&paths);
    test_case("all cases");
    EXPECT_INT(replayed, ENGINE_CASES);
}
