/* A second implementation of the forward pass, without fusion or shared memory. */
#include "net/support.h"

#include <math.h>
#include <string.h>

typedef struct known_value {
    voxen_map *map;
    test_values values;
} known_value;

typedef struct node_context {
    voxen_context *ctx;
    const voxen_net *net;
    const voxen_node *node;
} node_context;

static double attribute(const voxen_node *node, const char *name, double fallback)
{
    for (int32_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return node->attributes[i].values[0];
    return fallback;
}

static test_values parameter(node_context at, const char *suffix)
{
    const char *name = test_format("%s.%s", at.node->name, suffix);
    return test_download(at.ctx, &net_find(at.net, name)->value);
}

static test_values rows_of_bias(node_context at, const char *suffix, int64_t rows)
{
    const test_values out = test_zeros(rows, (int64_t)attribute(at.node, "out_channels", 0));
    if (attribute(at.node, "bias", 0) != 0) {
        const test_values bias = parameter(at, suffix);
        for (int64_t i = 0; i < rows * out.cols; i++)
            out.data[i] = bias.data[i % out.cols];
    }
    return out;
}

static known_value convolve(node_context at, known_value in)
{
    voxen_window window = voxen_window_cube((int32_t)attribute(at.node, "size", 1),
                                            (int32_t)attribute(at.node, "stride", 1));
    window.transposed = attribute(at.node, "transposed", 0) != 0;
    voxen_kernel_map *kernel_map = test_kernel_map(at.ctx, in.map, NULL, window);
    const test_values neighbours = test_neighbours(at.ctx, kernel_map);
    const test_values kernel = parameter(at, "kernel");
    const test_values out = rows_of_bias(at, "bias", neighbours.rows);
    for (int64_t row = 0; row < out.rows; row++) {
        for (int64_t j = 0; j < neighbours.cols; j++) {
            const int64_t from = (int64_t)test_row(neighbours, row)[j];
            for (int64_t i = 0; from >= 0 && i < in.values.cols; i++)
                for (int64_t o = 0; o < out.cols; o++)
                    test_row(out, row)[o] +=
                        test_row(in.values, from)[i] * test_row(kernel, j * in.values.cols + i)[o];
        }
    }
    return (known_value){voxen_kernel_map_output(kernel_map), out};
}

static test_values project(node_context at, test_values in)
{
    const test_values weight = parameter(at, "linear.weight");
    const test_values out = rows_of_bias(at, "linear.bias", in.rows);
    for (int64_t row = 0; row < out.rows; row++)
        for (int64_t o = 0; o < out.cols; o++)
            for (int64_t i = 0; i < in.cols; i++)
                test_row(out, row)[o] += test_row(in, row)[i] * test_row(weight, o)[i];
    return out;
}

static test_values normalize(node_context at, test_values in, bool batch_statistics)
{
    const test_values weight = parameter(at, "bn.weight");
    const test_values bias = parameter(at, "bn.bias");
    test_values mean = parameter(at, "bn.running_mean");
    test_values variance = parameter(at, "bn.running_var");
    const int64_t count = in.rows * in.cols;
    if (batch_statistics) {
        mean = test_zeros(1, in.cols);
        variance = test_zeros(1, in.cols);
        for (int64_t i = 0; i < count; i++)
            mean.data[i % in.cols] += in.data[i] / (double)in.rows;
        for (int64_t i = 0; i < count; i++)
            variance.data[i % in.cols] +=
                pow(in.data[i] - mean.data[i % in.cols], 2) / (double)in.rows;
    }
    const test_values out = test_zeros(in.rows, in.cols);
    for (int64_t i = 0; i < count; i++) {
        const int64_t col = i % in.cols;
        const double deviation = sqrt(variance.data[col] + attribute(at.node, "epsilon", 1e-5));
        out.data[i] = (in.data[i] - mean.data[col]) / deviation * weight.data[col] + bias.data[col];
    }
    return out;
}

static test_values combine(const char *op, test_values a, test_values b)
{
    const bool joins = strcmp(op, "concat") == 0;
    const bool adds = strcmp(op, "add") == 0;
    const test_values out = test_zeros(a.rows, joins ? a.cols + b.cols : a.cols);
    for (int64_t row = 0; row < out.rows; row++) {
        const double *x = test_row(a, row);
        const double *y = test_row(b, row);
        for (int64_t col = 0; col < out.cols; col++) {
            if (joins)
                test_row(out, row)[col] = col < a.cols ? x[col] : y[col - a.cols];
            else
                test_row(out, row)[col] = adds ? x[col] + y[col] : fmax(x[col], 0);
        }
    }
    return out;
}

static known_value evaluate(node_context at, const known_value *known, bool batch_statistics)
{
    const voxen_node *node = at.node;
    const known_value in = known[node->inputs[0]];
    if (strcmp(node->op, "conv") == 0)
        return convolve(at, in);
    if (strcmp(node->op, "linear") == 0)
        return (known_value){in.map, project(at, in.values)};
    if (strcmp(node->op, "batch_norm") == 0)
        return (known_value){in.map, normalize(at, in.values, batch_statistics)};
    const test_values last = known[node->inputs[node->input_count - 1]].values;
    return (known_value){in.map, combine(node->op, in.values, last)};
}

test_values net_interpret(voxen_context *ctx, const voxen_net *net, net_inputs inputs,
                          bool batch_statistics)
{
    known_value *known = test_alloc(voxen_net_node_count(net), sizeof *known);
    const voxen_tensor *input = inputs.tensors;
    for (voxen_value value = 0; value < voxen_net_node_count(net); value++) {
        const node_context at = {ctx, net, voxen_net_node(net, value)};
        if (at.node->input_count > 0) {
            known[value] = evaluate(at, known, batch_statistics);
        } else {
            known[value] = (known_value){input->map, test_download(ctx, &input->features)};
            input++;
        }
    }
    int64_t total = 0;
    for (int32_t i = 0; i < voxen_net_output_count(net); i++) {
        const test_values output = known[voxen_net_output(net, i)].values;
        total += output.rows * output.cols;
    }
    const test_values flat = test_zeros(total, 1);
    double *next = flat.data;
    for (int32_t i = 0; i < voxen_net_output_count(net); i++) {
        const test_values output = known[voxen_net_output(net, i)].values;
        for (int64_t j = 0; j < output.rows * output.cols; j++)
            *next++ = output.data[j];
    }
    return flat;
}
