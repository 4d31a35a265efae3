/* Replays MinkowskiEngine's recorded plain and transposed convolutions through the C API. */
#include "engine/golden.h"
#include "engine/layer.h"

#include <glob.h>
#include <math.h>
#include <string.h>

enum { CONVOLUTION_CASES = 42, MAX_STEPS = 8 };
static const double f32_tolerance = 1e-4;

typedef struct replay {
    const golden_case *file;
    double tolerance;
    int compared; /* Tensors of the file. */
    voxen_map *maps[MAX_STEPS];
} replay;

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static void read_axes(int32_t *values, const json_t *params, const char *key)
{
    const json_t *list = json_object_get(params, key);
    REQUIRE(json_array_size(list) >= 1 && json_array_size(list) <= VOXEN_MAX_DIMS, "bad %s", key);
    for (size_t axis = 0; axis < json_array_size(list); axis++)
        values[axis] = (int32_t)json_integer_value(json_array_get(list, axis));
}

/* Steps are named s0, s1 and so on. */
static int step_number(const json_t *name)
{
    const char *text = json_string_value(name);
    REQUIRE(text && strlen(text) == 2 && text[1] >= '0' && text[1] < '0' + MAX_STEPS,
            "bad step name");
    return text[1] - '0';
}

static int last_step(const golden_case *file)
{
    return (int)json_array_size(file->steps) - 1;
}

/* Sparse tensors, and then one convolution that picks its own output in the usual way. */
static bool is_plain_convolution(const golden_case *file)
{
    for (int i = 0; i < last_step(file); i++)
        if (strcmp(text_of(json_array_get(file->steps, i), "op"), "sparse_tensor") != 0)
            return false;
    const json_t *step = json_array_get(file->steps, last_step(file));
    const json_t *params = json_object_get(step, "params");
    return (strcmp(text_of(step, "op"), "conv") == 0 ||
            strcmp(text_of(step, "op"), "conv_transpose") == 0) &&
           !json_object_get(params, "target") &&
           !json_is_true(json_object_get(params, "expand_coordinates"));
}

static void expect_tensor(replay *run, const char *name, test_values got)
{
    const test_values want = golden_tensor(run->file, "expect.%s", name);
    double largest = 1;
    for (int64_t i = 0; i < want.rows * want.cols; i++)
        largest = fmax(largest, fabs(want.data[i]));
    const bool exact = strcmp(name, "coords") == 0 || strcmp(name, "tensor_stride") == 0;
    EXPECT_WITHIN(name, got, want, exact ? 0 : run->tolerance * largest);
    run->compared++;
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

static voxen_kernel_map *make_maps(voxen_context *ctx, replay *run, const json_t *step, int input)
{
    const golden_case *file = run->file;
    voxen_manager *manager = test_manager(ctx, (int32_t)golden_tensor(file, "s0.coords").cols - 1);
    REQUIRE(last_step(file) < MAX_STEPS, "too many steps");
    for (int i = 0; i < last_step(file); i++) {
        voxen_insert_options options = {.struct_size = sizeof options};
        read_axes(options.tensor_stride, json_object_get(json_array_get(file->steps, i), "params"),
                  "tensor_stride");
        run->maps[i] = test_insert(ctx, manager, golden_tensor(file, "s%d.coords", i), &options);
    }
    const json_t *params = json_object_get(step, "params");
    voxen_window window = {.struct_size = sizeof window};
    read_axes(window.size, params, "kernel_size");
    read_axes(window.stride, params, "stride");
    read_axes(window.dilation, params, "dilation");
    if (strcmp(text_of(params, "region_type"), "HYPER_CROSS") == 0)
        window.region = VOXEN_REGION_CROSS;
    window.transposed = strcmp(text_of(step, "op"), "conv_transpose") == 0;
    return test_kernel_map(ctx, run->maps[input], NULL, window);
}

static void replay_convolution(voxen_context *ctx, const golden_case *file, voxen_dtype dtype)
{
    replay run = {file, fmax(file->tolerance, dtype == VOXEN_F32 ? f32_tolerance : 0), 0, {0}};
    const int last = last_step(file);
    const json_t *step = json_array_get(file->steps, last);
    const int input = step_number(json_array_get(json_object_get(step, "inputs"), 0));
    layer conv = {.kernel_map = make_maps(ctx, &run, step, input)};

    voxen_map *out = voxen_kernel_map_output(conv.kernel_map);
    for (size_t i = 0; i < json_array_size(file->same_map_as); i++)
        EXPECT(out == run.maps[step_number(json_array_get(file->same_map_as, i))],
               "the output is not on the map that it must share");
    expect_tensor(&run, "tensor_stride",
                  test_decode(voxen_map_tensor_stride(out), 1, voxen_map_dims(out), VOXEN_I32));
    const test_values coordinates = test_coordinates(ctx, out);
    const test_values recorded = golden_tensor(file, "expect.coords");
    const test_values to_recorded = model_find(coordinates, recorded);
    EXPECT_INT(coordinates.rows, recorded.rows);
    expect_tensor(&run, "coords", file->sorted ? take_rows(coordinates, to_recorded) : coordinates);

    conv.neighbours = test_neighbours(ctx, conv.kernel_map);
    conv.inputs.in = golden_tensor(file, "s%d.feats", input);
    conv.inputs.weights = golden_tensor(file, "s%d.state.kernel", last);
    conv.inputs.grad_out =
        take_rows(golden_tensor(file, "grad_output"), model_find(recorded, coordinates));
    conv.spec = (layer_spec){
        .in_channels = (int32_t)conv.inputs.in.cols,
        .out_channels = (int32_t)conv.inputs.weights.cols,
        .groups = 1,
        .bias = json_is_true(json_object_get(json_object_get(step, "params"), "bias"))};
    if (conv.spec.bias)
        conv.inputs.bias = golden_tensor(file, "s%d.state.bias", last);

    const layer_operands operands = layer_upload(ctx, &conv, dtype);
    const layer_results got = layer_run(ctx, &conv, &operands, VOXEN_PASS_ALL);
    expect_tensor(&run, "feats", take_rows(got.out, to_recorded));
    expect_tensor(&run, test_format("grad.s%d.feats", input), got.grad_in);
    expect_tensor(&run, test_format("grad.s%d.state.kernel", last), got.grad_weights);
    if (conv.spec.bias)
        expect_tensor(&run, test_format("grad.s%d.state.bias", last), got.grad_bias);
    EXPECT_INT(run.compared, golden_expectations(file));
}

BACKEND_TEST(golden_convolutions)
{
    glob_t paths;
    const char *pattern = test_shared_path("compat/golden/*.safetensors");
    REQUIRE(glob(pattern, 0, NULL, &paths) == 0, "nothing matches %s", pattern);
    int replayed = 0;
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        const test_scope scope = test_scope_open();
        const char *name = strrchr(paths.gl_pathv[i], '/') + 1;
        test_case("%s", name);
        const golden_case file = golden_read(paths.gl_pathv[i]);
        if (is_plain_convolution(&file)) {
            test_case("%s, f64", name);
            replay_convolution(ctx, &file, VOXEN_F64);
            test_case("%s, f32", name);
            replay_convolution(ctx, &file, VOXEN_F32);
            replayed++;
        }
        test_scope_close(scope);
    }
    globfree(&paths);
    test_case("all cases");
    EXPECT_INT(replayed, CONVOLUTION_CASES);
}
