/* The registry, the operators on single rows, and values with types of their own. */
#include "harness/files.h"
#include "net/support.h"
#include "voxen/binding.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct single {
    const char *op;
    int32_t channels;
    const char *attribute;
    double value;
} single;

static int32_t one_node(voxen_net *net, voxen_value *outputs, const void *argument)
{
    const single *node = argument;
    const voxen_value x = voxen_net_input(net, "x", node->channels);
    const voxen_attribute attribute = {node->attribute, 1, &node->value};
    outputs[0] = voxen_net_append(
        net, &(voxen_node){node->op, "n", 1, &x, node->attribute != NULL, &attribute});
    return 1;
}

static voxen_net *net_of(voxen_context *ctx, single node, voxen_dtype dtype)
{
    voxen_net *net = net_build(ctx, one_node, &node);
    REQUIRE_OK(ctx, voxen_net_initialize(ctx, net, dtype == VOXEN_F64 ? VOXEN_F64 : VOXEN_F32, 0));
    return net;
}

static net_inputs on_a_line(voxen_context *ctx, const voxen_net *net, test_values flat,
                            voxen_dtype dtype)
{
    return net_inputs_from(ctx, net, net_line(ctx, flat.rows / voxen_net_channels(net, 0)), flat,
                           dtype, TEST_DENSE);
}

static void expect_row(voxen_context *ctx, single node, test_values in, test_values want)
{
    test_case("%s", node.op);
    voxen_net *net = net_of(ctx, node, VOXEN_F64);
    const voxen_run *run =
        net_forward(ctx, net, on_a_line(ctx, net, in, VOXEN_F64), VOXEN_RUN_INFERENCE);
    net_expect_close("the result", net_outputs(ctx, run), want, 1e-9);
}

#define FLAT(...) ((test_values){(double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__})), 1})

BACKEND_TEST(operators_give_the_values_derived_by_hand)
{
    const double third = sqrt(1.5), pair = 1 / sqrt(1 + 1e-5), wide = 2 / sqrt(4 + 1e-5);
    expect_row(ctx, (single){"layer_norm", 3, "epsilon", 0}, FLAT(1e6, 1e6 + 1, 1e6 + 2),
               FLAT(-third, 0, third));
    expect_row(ctx, (single){"group_norm", 4, "groups", 2}, FLAT(1, 3, 9, 5),
               FLAT(-pair, pair, wide, -wide));
    expect_row(ctx, (single){"softmax", 3, NULL, 0}, FLAT(900, 900 + log(3), -INFINITY),
               FLAT(0.25, 0.75, 0));
    expect_row(ctx, (single){"softmax", 2, "log", 1}, FLAT(0, -800), FLAT(0, -800));
    expect_row(ctx, (single){"activation", 1, "function", 10}, FLAT(1), FLAT(0.8411919906082768));
    expect_row(ctx, (single){"argmax", 3, NULL, 0}, FLAT(1, 2, 2, 5, NAN, 7, -1, -2, -3),
               FLAT(1, 1, 0));
    expect_row(ctx, (single){"cast", 1, "dtype", VOXEN_BF16}, FLAT(257, 259), FLAT(256, 260));
    expect_row(ctx, (single){"dropout", 2, "probability", 1}, FLAT(4, 5), FLAT(4, 5));
}

static double loss_at(voxen_context *ctx, voxen_net *net, test_values in, test_values weights)
{
    const voxen_run *run =
        net_forward(ctx, net, on_a_line(ctx, net, in, VOXEN_F64), VOXEN_RUN_INFERENCE);
    const test_values out = net_outputs(ctx, run);
    double sum = 0;
    for (int64_t i = 0; i < out.rows; i++)
        sum += out.data[i] * weights.data[i];
    return sum;
}

BACKEND_TEST(operators_have_the_gradients_of_finite_differences)
{
    enum { COUNT = 3 * 6 };
    static const single nodes[] = {{"layer_norm", 6, NULL, 0},
                                   {"group_norm", 6, "groups", 2},
                                   {"softmax", 6, NULL, 0},
                                   {"softmax", 6, "log", 1},
                                   {"activation", 6, "function", 10}};
    const double step = 1e-6;
    for (int i = 0; i < COUNT_OF(nodes); i++) {
        test_case("%s", nodes[i].op);
        voxen_net *net = net_randomize(ctx, net_build(ctx, one_node, &nodes[i]), VOXEN_F64);
        const test_values in = net_random_flat(1, COUNT), weights = net_random_flat(2, COUNT);
        const test_values want = test_zeros(COUNT, 1);
        for (int64_t j = 0; j < COUNT; j++) {
            const double own = in.data[j];
            in.data[j] = own + step;
            const double above = loss_at(ctx, net, in, weights);
            in.data[j] = own - step;
            want.data[j] = (above - loss_at(ctx, net, in, weights)) / (2 * step);
            in.data[j] = own;
        }
        const net_inputs inputs = on_a_line(ctx, net, in, VOXEN_F64);
        voxen_run *run = net_forward(ctx, net, inputs, VOXEN_RUN_TRAINING);
        net_expect_close("the gradient", net_backward(ctx, run, inputs, weights, false), want,
                         1e-6);
    }
}

static int64_t count_differences(test_values first, test_values second)
{
    int64_t count = 0;
    for (int64_t i = 0; i < first.rows; i++)
        count += first.data[i] != second.data[i];
    return count;
}

/* The result for threes, which is also their gradient if that of the result is 3. */
static test_values drop_threes(voxen_context *ctx, voxen_net *net, int64_t count)
{
    const net_inputs inputs = on_a_line(ctx, net, test_filled(count, 1, 3), VOXEN_F16);
    voxen_run *run = net_forward(ctx, net, inputs, VOXEN_RUN_TRAINING);
    const test_values out = net_outputs(ctx, run);
    EXPECT_INT(count_differences(net_backward(ctx, run, inputs, inputs.flat, false), out), 0);
    return out;
}

FAST_BACKEND_TEST(operators_drop_by_their_seed_alone)
{
    enum { CHANNELS = 5, COUNT = 4000 * CHANNELS };
    voxen_context *reference = test_context(VOXEN_BACKEND_REFERENCE);
    for (int whole_rows = 0; whole_rows < 2; whole_rows++) {
        const single node = {whole_rows ? "drop_path" : "dropout", CHANNELS, "probability", 0.25};
        test_case("%s", node.op);
        voxen_net *net = net_of(ctx, node, VOXEN_F16), *twin = net_of(reference, node, VOXEN_F16);
        voxen_net_set_seed(net, 1, 7);
        voxen_net_set_seed(twin, 1, 7);
        const test_values out = drop_threes(ctx, net, COUNT);
        EXPECT_INT(count_differences(out, drop_threes(reference, twin, COUNT)), 0);
        EXPECT(count_differences(out, drop_threes(ctx, net, COUNT)) > COUNT / 4,
               "the mask repeats");
        const int64_t dropped = count_differences(out, test_filled(COUNT, 1, 4));
        EXPECT_INT(count_differences(out, test_filled(COUNT, 1, 0)), COUNT - dropped);
        EXPECT(fabs((double)dropped / COUNT - 0.25) < 0.03, "%d were dropped", (int)dropped);
        int64_t changes = 0;
        for (int64_t i = 0; i < COUNT; i++)
            changes += out.data[i] != out.data[i - i % CHANNELS];
        EXPECT_INT(changes == 0, whole_rows);
    }
}

/* Stands for a second process that has the same rows. */
static bool double_on_host(void *user, voxen_value node, double *values, int64_t count)
{
    (void)node;
    ++*(int *)user;
    for (int64_t i = 0; i < count; i++)
        values[i] *= 2;
    return true;
}

static bool double_on_device(void *user, voxen_value node, const voxen_matrix *values)
{
    (void)node;
    const test_values host = test_download(user, values);
    for (int64_t i = 0; i < host.rows * host.cols; i++)
        host.data[i] *= 2;
    net_write(user, values, host);
    return true;
}

static test_values twice(test_values flat)
{
    const test_values both = test_zeros(2 * flat.rows, 1);
    for (int64_t i = 0; i < both.rows; i++)
        both.data[i] = flat.data[i % flat.rows];
    return both;
}

BACKEND_TEST(operators_synchronized_norm_equals_one_over_all_rows)
{
    enum { CHANNELS = 7, COUNT = 90 * CHANNELS };
    const test_values in = net_random_flat(1, COUNT), grad = net_random_flat(2, COUNT);
    for (int i = 0; i < 4; i++) {
        const voxen_dtype dtype = i < 2 ? VOXEN_F32 : VOXEN_F64;
        const double tolerance = dtype == VOXEN_F32 ? 1e-5 : 1e-13;
        test_case("%s, on the %s", voxen_dtype_name(dtype), i % 2 ? "device" : "host");
        voxen_net *joint = net_of(ctx, (single){"batch_norm", CHANNELS, "synchronized", 1}, dtype);
        voxen_net *whole = net_of(ctx, (single){"batch_norm", CHANNELS, NULL, 0}, dtype);
        int calls = 0;
        if (i % 2)
            voxen_net_set_device_collective(joint, double_on_device, ctx);
        else
            voxen_net_set_collective(joint, double_on_host, &calls);
        const net_inputs own = on_a_line(ctx, joint, in, dtype),
                         all = on_a_line(ctx, whole, twice(in), dtype);
        voxen_run *run = net_forward(ctx, joint, own, VOXEN_RUN_TRAINING);
        voxen_run *wanted = net_forward(ctx, whole, all, VOXEN_RUN_TRAINING);
        net_expect_close("the result", twice(net_outputs(ctx, run)), net_outputs(ctx, wanted),
                         tolerance);
        net_expect_close("the gradient", twice(net_backward(ctx, run, own, grad, false)),
                         net_backward(ctx, wanted, all, twice(grad), false), tolerance);
        net_expect_close("the running values", net_parameters(ctx, joint),
                         net_parameters(ctx, whole), tolerance);
        EXPECT_INT(calls > 0, i % 2 == 0);
    }
}

static const char *describe_attributes(const voxen_operator_info *info)
{
    const char *text = info->flow == VOXEN_FLOW_WINDOW ? "a reach" : "";
    for (const voxen_attribute_spec *spec = info->attributes; spec && spec->name; spec++) {
        const bool has_default = spec->kind != VOXEN_ATTRIBUTE_FLAG && !isnan(spec->fallback);
        text = test_format("%s%s`%s`%s", text, *text ? ", " : "", spec->name,
                           has_default ? test_format(" (%g)", spec->fallback) : "");
    }
    return text;
}

HOST_TEST(operators_are_those_of_the_manual)
{
    const char *table =
        "| Operator | What it does | Attributes (defaults) | Parameters |\n|---|---|---|---|\n";
    for (int32_t i = 0; voxen_operator_at(i); i++) {
        const voxen_operator_info *info = voxen_operator_at(i);
        table = test_format("%s| `%s` | %s | %s | %s |\n", table, info->name, info->summary,
                            describe_attributes(info), info->parameters ? info->parameters : "");
    }
    const char *manual = test_read_file(TEST_SOURCE "/docs/networks.md").data;
    if (!EXPECT(strstr(manual, test_format("%s\n", table)),
                "docs/networks.md must have the table below"))
        fputs(table, stderr);
}

typedef struct before_a_sum {
    const voxen_operator_info *info;
    bool is_output; /* Which keeps the sum out of its step. */
} before_a_sum;

enum { SUM_CHANNELS = 6 };

static double usable_value(const voxen_attribute_spec *spec)
{
    if (strcmp(spec->name, "out_channels") == 0)
        return SUM_CHANNELS;
    return strcmp(spec->name, "dtype") == 0 ? VOXEN_F64 : fmin(fmax(1, spec->low), spec->high);
}

static int32_t operator_and_sum(voxen_net *net, voxen_value *outputs, const void *argument)
{
    const before_a_sum *own = argument;
    const voxen_value x = voxen_net_input(net, "", SUM_CHANNELS), residual = voxen_net_relu(net, x);
    voxen_attribute attributes[8];
    double values[COUNT_OF(attributes)];
    int32_t count = 0;
    for (const voxen_attribute_spec *spec = own->info->attributes; spec && spec->name; spec++)
        if (isnan(spec->fallback) && count < COUNT_OF(attributes)) {
            values[count] = usable_value(spec);
            attributes[count] = (voxen_attribute){spec->name, 1, &values[count]};
            count++;
        }
    const voxen_value y =
        voxen_net_append(net, &(voxen_node){own->info->name, "n", 1, &x, count, attributes});
    outputs[0] = voxen_net_channels(net, y) == SUM_CHANNELS ? voxen_net_add(net, y, residual) : y;
    outputs[1] = own->is_output ? y : x;
    return 2;
}

/* An operator that claims an epilogue and ignores it would lose the residual. */
BACKEND_TEST(operators_on_rows_keep_a_sum_that_follows_them)
{
    for (int32_t i = 0; voxen_operator_at(i / 2); i++) {
        const voxen_operator_info *info = voxen_operator_at(i / 2);
        if (info->flow != VOXEN_FLOW_ROWS || info->min_inputs != 1)
            continue;
        const uint32_t mode = i % 2 ? VOXEN_RUN_TRAINING : VOXEN_RUN_INFERENCE;
        test_case("%s in mode %u", info->name, mode);
        test_values sums[2];
        for (int apart = 0; apart < 2; apart++) {
            voxen_net *net = net_randomize(
                ctx, net_build(ctx, operator_and_sum, &(before_a_sum){info, apart}), VOXEN_F64);
            const net_inputs inputs = net_random_inputs(ctx, net, net_line(ctx, 9), 1, VOXEN_F64);
            const voxen_run *run = net_forward(ctx, net, inputs, mode);
            sums[apart] = test_download(ctx, &voxen_run_output(run, 0)->features);
        }
        net_expect_close("the sum", sums[0], sums[1], 1e-12);
    }
}
