#include "net/support.h"

#include <math.h>
#include <string.h>

static void destroy_net(void *net)
{
    voxen_net_destroy(net);
}

static void destroy_run(void *run)
{
    voxen_run_destroy(run);
}

voxen_map *net_line(voxen_context *ctx, int64_t rows)
{
    const test_values line = test_zeros(rows, 4);
    for (int64_t row = 0; row < rows; row++)
        test_row(line, row)[1] = (double)row;
    return test_map(ctx, line);
}

voxen_net *net_own(voxen_net *net)
{
    test_defer(destroy_net, net);
    return net;
}

voxen_run *net_own_run(voxen_run *run)
{
    test_defer(destroy_run, run);
    return run;
}

voxen_net *net_empty(voxen_context *ctx, int32_t dims)
{
    voxen_net *net = NULL;
    REQUIRE_OK(ctx, voxen_net_create(ctx, &net, dims));
    return net_own(net);
}

voxen_net *net_build(voxen_context *ctx, graph_builder *builder, const void *argument)
{
    voxen_net *net = net_empty(ctx, 3);
    voxen_value outputs[MAX_OUTPUTS];
    const int32_t count = builder(net, outputs, argument);
    REQUIRE_OK(ctx, voxen_net_finish(ctx, net, outputs, count));
    return net;
}

voxen_net *net_tiny_minkunet(voxen_context *ctx, int32_t in_channels, int32_t classes)
{
    const voxen_minkunet_options options = {.struct_size = sizeof options,
                                            .variant = "14A",
                                            .in_channels = in_channels,
                                            .classes = classes,
                                            .stem_size = 3,
                                            .stem_channels = 4,
                                            .planes = {4, 6, 8, 8, 8, 6, 5, 8}};
    voxen_net *net = NULL;
    REQUIRE_OK(ctx, voxen_net_create_minkunet(ctx, &net, &options));
    return net_own(net);
}

void net_write(voxen_context *ctx, const voxen_matrix *matrix, test_values values)
{
    const voxen_matrix host = voxen_host_matrix(values.data, matrix->rows, matrix->cols, VOXEN_F64);
    REQUIRE_OK(ctx, voxen_matrix_copy(ctx, matrix, &host));
}

static int64_t elements(const voxen_matrix *matrix)
{
    return matrix->rows * matrix->cols;
}

voxen_net *net_randomize(voxen_context *ctx, voxen_net *net, voxen_dtype dtype)
{
    REQUIRE_OK(ctx, voxen_net_initialize(ctx, net, dtype == VOXEN_F64 ? dtype : VOXEN_F32, 0));
    test_random random = {11};
    for (int32_t i = 0; i < voxen_net_parameter_count(net); i++) {
        const voxen_parameter *parameter = voxen_net_parameter(net, i);
        const voxen_matrix *value = &parameter->value;
        const bool positive =
            strstr(parameter->name, "bn.weight") || strstr(parameter->name, "running_var");
        const double spread = value->rows > 1 ? 2 / sqrt((double)value->rows) : 0.5;
        const test_values values = test_zeros(elements(value), 1);
        for (int64_t j = 0; j < values.rows; j++)
            values.data[j] = (float)(positive + test_uniform(&random, -spread, spread));
        net_write(ctx, value, values);
    }
    return net;
}

const voxen_parameter *net_find(const voxen_net *net, const char *name)
{
    for (int32_t i = 0; i < voxen_net_parameter_count(net); i++)
        if (strcmp(voxen_net_parameter(net, i)->name, name) == 0)
            return voxen_net_parameter(net, i);
    REQUIRE(false, "there is no parameter %s", name);
    return NULL;
}

/* A matrix without data counts as zeros. */
static test_values flatten(voxen_context *ctx, const voxen_matrix *matrices, int32_t count)
{
    int64_t total = 0;
    for (int32_t i = 0; i < count; i++)
        total += elements(&matrices[i]);
    const test_values flat = test_zeros(total, 1);
    double *next = flat.data;
    for (int32_t i = 0; i < count; i++) {
        if (matrices[i].data)
            memcpy(next, test_download(ctx, &matrices[i]).data,
                   (size_t)elements(&matrices[i]) * sizeof *next);
        next += elements(&matrices[i]);
    }
    return flat;
}

static test_values flatten_parameters(voxen_context *ctx, const voxen_net *net, bool gradients)
{
    const int32_t count = voxen_net_parameter_count(net);
    voxen_matrix *matrices = test_alloc(count, sizeof *matrices);
    for (int32_t i = 0; i < count; i++) {
        const voxen_parameter *parameter = voxen_net_parameter(net, i);
        matrices[i] = gradients ? parameter->gradient : parameter->value;
    }
    return flatten(ctx, matrices, count);
}

test_values net_parameters(voxen_context *ctx, const voxen_net *net)
{
    return flatten_parameters(ctx, net, false);
}

test_values net_gradients(voxen_context *ctx, const voxen_net *net)
{
    return flatten_parameters(ctx, net, true);
}

void net_set_parameters(voxen_context *ctx, const voxen_net *net, test_values flat)
{
    for (int32_t i = 0; i < voxen_net_parameter_count(net); i++) {
        const voxen_matrix *value = &voxen_net_parameter(net, i)->value;
        net_write(ctx, value, flat);
        flat.data += elements(value);
    }
}

test_values net_random_flat(uint64_t seed, int64_t count)
{
    test_random random = {seed};
    const test_values flat = test_zeros(count, 1);
    for (int64_t i = 0; i < count; i++)
        flat.data[i] = (double)(2 * test_integer(&random, -128, 127) + 1) / 256;
    return flat;
}

static int32_t input_channels(const voxen_net *net, voxen_value value)
{
    const bool is_input = strcmp(voxen_net_node(net, value)->op, "input") == 0;
    return is_input ? voxen_net_channels(net, value) : 0;
}

net_inputs net_inputs_from(voxen_context *ctx, const voxen_net *net, voxen_map *map,
                           test_values flat, voxen_dtype dtype, test_layout layout)
{
    const int32_t nodes = voxen_net_node_count(net);
    net_inputs inputs = {0, test_alloc(nodes, sizeof(voxen_tensor)), flat};
    test_values next = {flat.data, test_map_rows(ctx, map), 0};
    for (voxen_value value = 0; value < nodes; value++) {
        next.cols = input_channels(net, value);
        if (next.cols > 0)
            inputs.tensors[inputs.count++] =
                (voxen_tensor){map, .features = test_upload(ctx, next, dtype, layout)};
        next.data += next.rows * next.cols;
    }
    return inputs;
}

net_inputs net_random_inputs(voxen_context *ctx, const voxen_net *net, voxen_map *map,
                             uint64_t seed, voxen_dtype dtype)
{
    int64_t channels = 0;
    for (voxen_value value = 0; value < voxen_net_node_count(net); value++)
        channels += input_channels(net, value);
    const test_values flat = net_random_flat(seed, channels * test_map_rows(ctx, map));
    return net_inputs_from(ctx, net, map, flat, dtype, TEST_DENSE);
}

voxen_run *net_forward(voxen_context *ctx, voxen_net *net, net_inputs inputs, uint32_t mode)
{
    voxen_run *run = NULL;
    REQUIRE_OK(ctx, voxen_net_forward(ctx, net, &run, inputs.tensors, inputs.count, mode));
    return net_own_run(run);
}

static int32_t list_outputs(const voxen_run *run, voxen_matrix *matrices)
{
    int32_t count = 0;
    for (; voxen_run_output(run, count); count++)
        matrices[count] = voxen_run_output(run, count)->features;
    return count;
}

test_values net_outputs(voxen_context *ctx, const voxen_run *run)
{
    voxen_matrix matrices[MAX_OUTPUTS];
    return flatten(ctx, matrices, list_outputs(run, matrices));
}

test_values net_backward(voxen_context *ctx, voxen_run *run, net_inputs inputs,
                         test_values grad_outputs, bool accumulate)
{
    const bool dense = inputs.tensors[0].features.stride == inputs.tensors[0].features.cols;
    const test_layout layout = dense ? TEST_DENSE : TEST_MISALIGNED;
    voxen_matrix given[MAX_OUTPUTS];
    const int32_t count = list_outputs(run, given);
    double *next = grad_outputs.data;
    for (int32_t i = 0; i < count; i++) {
        const test_values part = {next, given[i].rows, given[i].cols};
        given[i] = test_upload(ctx, part, given[i].dtype, layout);
        next += elements(&given[i]);
    }
    voxen_matrix *grad_inputs = test_alloc(inputs.count, sizeof *grad_inputs);
    for (int32_t i = 0; i < inputs.count; i++) {
        const voxen_matrix *features = &inputs.tensors[i].features;
        grad_inputs[i] = test_output(ctx, features->rows, features->cols, features->dtype, layout);
    }
    REQUIRE_OK(ctx, voxen_run_backward(ctx, run, grad_inputs, given, accumulate));
    EXPECT_EQUAL("grad_outputs afterwards", flatten(ctx, given, count), grad_outputs);
    return flatten(ctx, grad_inputs, inputs.count);
}

net_results net_pass(voxen_context *ctx, voxen_net *net, test_values cloud, voxen_dtype dtype,
                     uint32_t mode)
{
    const net_inputs inputs = net_random_inputs(ctx, net, test_map(ctx, cloud), 1, dtype);
    voxen_run *run = net_forward(ctx, net, inputs, mode);
    net_results results = {.outputs = net_outputs(ctx, run),
                           .parameters = net_parameters(ctx, net)};
    if (mode & VOXEN_RUN_GRADIENTS) {
        results.grad_inputs =
            net_backward(ctx, run, inputs, net_random_flat(2, results.outputs.rows), false);
        results.gradients = net_gradients(ctx, net);
        EXPECT_EQUAL("outputs afterwards", net_outputs(ctx, run), results.outputs);
    }
    return results;
}

void net_expect_close(const char *what, test_values got, test_values want, double tolerance)
{
    double largest = 0;
    for (int64_t i = 0; i < want.rows * want.cols; i++)
        largest = fmax(largest, fabs(want.data[i]));
    EXPECT_WITHIN(what, got, want, tolerance * largest);
}

void net_expect_results(net_results got, net_results want, double tolerance)
{
    net_expect_close("outputs", got.outputs, want.outputs, tolerance);
    net_expect_close("parameters", got.parameters, want.parameters, tolerance);
    net_expect_close("gradients", got.gradients, want.gradients, tolerance);
    net_expect_close("grad_inputs", got.grad_inputs, want.grad_inputs, tolerance);
}
