/* Steps that run as one kernel, against the same steps one by one. */
#include "net/support.h"
#include "voxen/quantize.h"

#include <math.h>

enum { GELU = 5 }; /* As docs/networks.md numbers it. */

static voxen_value layer_norm(voxen_net *net, const char *name, voxen_value x, double epsilon)
{
    const voxen_attribute attribute = {"epsilon", NUMBER(epsilon)};
    return voxen_net_append(net, &(voxen_node){"layer_norm", name, 1, &x, 1, &attribute});
}

typedef struct two_norms {
    int32_t channels;
    bool are_apart; /* Another step comes between them. */
} two_norms;

static int32_t norm_after_norm(voxen_net *net, voxen_value *outputs, const void *argument)
{
    const two_norms *own = argument;
    const voxen_value x = voxen_net_input(net, "", own->channels);
    const voxen_value first =
        voxen_net_append(net, &(voxen_node){"layer_norm", "first", 1, &x, 0, NULL});
    outputs[0] = voxen_net_add(net, first, x);
    if (own->are_apart)
        voxen_net_relu(net, x);
    outputs[1] = layer_norm(net, "second", outputs[0], 0.25);
    return 2;
}

BACKEND_TEST(smoke_layer_norms_that_run_as_a_pair_give_the_same_values)
{
    static const int32_t widths[] = {7, 32, 252, 512, 1000, 1032};
    for (int i = 0; i < 2 * COUNT_OF(widths); i++) {
        const voxen_dtype dtype = i % 2 ? VOXEN_F16 : VOXEN_F32;
        test_case("%d channels, %s", widths[i / 2], voxen_dtype_name(dtype));
        test_values results[2];
        for (int apart = 0; apart < 2; apart++) {
            voxen_net *net = net_randomize(
                ctx, net_build(ctx, norm_after_norm, &(two_norms){widths[i / 2], apart}), dtype);
            const net_inputs inputs = net_random_inputs(ctx, net, net_line(ctx, 75), 1, dtype);
            results[apart] = net_outputs(ctx, net_forward(ctx, net, inputs, VOXEN_RUN_INFERENCE));
        }
        net_expect_close("the results", results[0], results[1], 0);
    }
}

static voxen_value gelu(voxen_net *net, voxen_value x)
{
    return NODE(net, "activation", (x), {"function", NUMBER(GELU)});
}

/* The first output. `launches` may be null. */
static test_values infer(voxen_context *ctx, voxen_net *net, net_inputs inputs, int64_t *launches)
{
    voxen_context_reset_counters(ctx);
    const voxen_run *run = net_forward(ctx, net, inputs, VOXEN_RUN_INFERENCE);
    if (launches)
        *launches = voxen_context_counters(ctx).launches;
    return test_download(ctx, &voxen_run_output(run, 0)->features);
}

/* Two units in the last place of the largest value. */
static double tolerance_of(voxen_dtype dtype)
{
    return dtype == VOXEN_BF16 ? 0x1p-6 : dtype == VOXEN_F16 ? 0x1p-9 : 0x1p-20;
}

typedef struct mlp {
    int32_t channels, hidden, outputs;
    bool is_plain; /* Without the layer norm and the biases, but with a batch norm and a ReLU. */
    bool projects; /* A linear layer is added to the input first. */
    bool stores_inner; /* Which keeps its steps apart. */
} mlp;

static int32_t build_mlp(voxen_net *net, voxen_value *outputs, const void *argument)
{
    const mlp *own = argument;
    voxen_value x = voxen_net_input(net, "", own->channels);
    if (own->projects)
        x = voxen_net_add(
            net, voxen_net_linear(net, "projection", voxen_net_relu(net, x), own->channels, true),
            x);
    voxen_value y = own->is_plain ? x : layer_norm(net, "norm", x, 0.01);
    y = voxen_net_linear(net, "first", y, own->hidden, !own->is_plain);
    y = outputs[1] = gelu(net, y);
    y = voxen_net_linear(net, "second", y, own->outputs, !own->is_plain);
    y = own->is_plain ? voxen_net_batch_norm(net, "outer", y) : y;
    y = own->outputs == own->channels ? voxen_net_add(net, x, y) : y;
    outputs[0] = own->is_plain ? voxen_net_relu(net, y) : y;
    return 1 + own->stores_inner;
}

static bool has_fused_kernels(voxen_context *ctx)
{
    const bool is_hopper = voxen_context_force_route(ctx, VOXEN_ROUTE_GATHER_RESIDENT) == VOXEN_OK;
    voxen_context_reset_routes(ctx);
    return is_hopper;
}

/* With `*stores_inner`, which lies in `shape`, the graph's steps must run apart. */
typedef struct fusable {
    int32_t (*build)(voxen_net *net, voxen_value *outputs, const void *shape);
    const void *shape;
    bool *stores_inner;
    int32_t channels;
    bool is_served;
    bool is_exact; /* It must then give the same bits. */
} fusable;

static void check_fusion(voxen_context *ctx, fusable graph, int64_t rows, voxen_dtype dtype,
                         test_layout layout)
{
    const test_scope scope = test_scope_open();
    const test_values cloud = test_cloud(&(test_random){1}, rows, 3, 1, 0.3);
    const test_values flat = net_random_flat(3, cloud.rows * graph.channels);
    for (int64_t i = 0; i < flat.rows; i++) /* Each row has its own mean. */
        flat.data[i] += (double)(i / graph.channels % 3);
    test_values results[2];
    int64_t launches[2];
    for (int apart = 0; apart < 2; apart++) {
        *graph.stores_inner = apart;
        voxen_net *net = net_randomize(ctx, net_build(ctx, graph.build, graph.shape), dtype);
        const net_inputs inputs =
            net_inputs_from(ctx, net, test_map(ctx, cloud), flat, dtype, layout);
        results[apart] = infer(ctx, net, inputs, &launches[apart]);
        REQUIRE_OK(ctx, voxen_net_freeze(ctx, net, dtype));
        EXPECT_EQUAL("the frozen results", infer(ctx, net, inputs, NULL), results[apart]);
    }
    net_expect_close("the results", results[0], results[1],
                     graph.is_exact ? 0 : tolerance_of(dtype));
    if (graph.is_served && has_fused_kernels(ctx))
        EXPECT(launches[0] < launches[1], "it took %d launches either way", (int)launches[0]);
    test_scope_close(scope);
}

static void check_mlp(voxen_context *ctx, mlp shape, int64_t rows, voxen_dtype dtype,
                      test_layout layout)
{
    test_case("%d, %d and %d channels, plain %d, projection %d, %d rows, %s, %s", shape.channels,
              shape.hidden, shape.outputs, shape.is_plain, shape.projects, (int)rows,
              voxen_dtype_name(dtype), test_layout_name(layout));
    const fusable graph = {build_mlp, &shape, &shape.stores_inner, shape.channels,
                           .is_served = true};
    check_fusion(ctx, graph, rows, dtype, layout);
}

static const int32_t WIDTHS[][3] = {{32, 128, 32},    {36, 128, 36},    {64, 256, 64},
                                    {96, 384, 96},    {128, 512, 128},  {192, 768, 192},
                                    {252, 1008, 252}, {256, 1024, 256}, {45, 61, 13},
                                    {128, 320, 100},  {250, 900, 250}};

/* Each width comes without a projection, and with one. */
static mlp mlp_at(int index, bool is_plain)
{
    const int32_t *own = WIDTHS[index / 2];
    return (mlp){own[0], own[1], own[2], is_plain, .projects = index % 2};
}

CUDA_TEST(smoke_an_mlp_in_one_kernel_gives_the_same_values)
{
    for (int i = 0; i < 2 * COUNT_OF(WIDTHS); i++)
        check_mlp(ctx, mlp_at(i, false), 70, VOXEN_F16, TEST_DENSE);
}

/* On two multiprocessors, a block takes several rounds, and not all its warpgroups the last. */
CUDA_TEST(an_mlp_in_one_kernel_takes_any_rows)
{
    static const int64_t rows[] = {1, 64, 129, 450, 833};
    REQUIRE_OK(ctx, voxen_context_limit_multiprocessors(ctx, 2));
    for (int i = 0; i < 2 * COUNT_OF(WIDTHS); i++) {
        for (int turn = 0; turn < COUNT_OF(rows); turn++) {
            check_mlp(ctx, mlp_at(i, (i + turn) % 5 == 0), rows[turn],
                      (i / 2 + turn) % 2 ? VOXEN_BF16 : VOXEN_F16, (i + turn) % TEST_LAYOUT_COUNT);
        }
    }
}

CUDA_TEST(a_projection_shares_its_mlps_kernel)
{
    int64_t launches[2];
    for (int projects = 0; projects < 2; projects++) {
        const mlp shape = {252, 1008, 252, .projects = projects};
        voxen_net *net = net_randomize(ctx, net_build(ctx, build_mlp, &shape), VOXEN_F16);
        REQUIRE_OK(ctx, voxen_net_freeze(ctx, net, VOXEN_F16));
        const net_inputs inputs = net_random_inputs(ctx, net, net_line(ctx, 70), 1, VOXEN_F16);
        infer(ctx, net, inputs, NULL);
        infer(ctx, net, inputs, &launches[projects]);
    }
    const int64_t more = launches[1] - launches[0]; /* One is the ReLU's. */
    EXPECT(has_fused_kernels(ctx) ? more == 1 : more > 1, "it took %d launches more", (int)more);
}

FAST_BACKEND_TEST(a_bad_value_in_an_mlp_stays_in_its_row)
{
    enum { ROWS = 20, BAD_ROW = 9, CHANNELS = 252 };
    const mlp shape = {CHANNELS, 4 * CHANNELS, .outputs = CHANNELS};
    voxen_net *net = net_randomize(ctx, net_build(ctx, build_mlp, &shape), VOXEN_F16);
    const test_values flat = net_random_flat(3, (int64_t)ROWS * CHANNELS);
    flat.data[(int64_t)BAD_ROW * CHANNELS] = INFINITY;
    const test_values got =
        infer(ctx, net,
              net_inputs_from(ctx, net, net_line(ctx, ROWS), flat, VOXEN_F16, TEST_PADDED), NULL);
    for (int i = 0; i < ROWS * CHANNELS; i++)
        EXPECT(!isnan(got.data[i]) == (i / CHANNELS != BAD_ROW), "value %d is %g", i, got.data[i]);
}

typedef struct branch {
    int32_t channels, outputs;
    bool is_skip; /* It has a GELU and meets an unpooling, and else a layer norm. */
    bool stores_inner;
} branch;

static voxen_value unpool(voxen_net *net, voxen_value x, voxen_value onto)
{
    return NODE(net, "pool", (x), {"size", NUMBER(2)}, {"stride", NUMBER(2)},
                {"transposed", NUMBER(1)}, {"by_cell", NUMBER(1)}, {"onto", NUMBER(onto)},
                {"reduction", NUMBER(VOXEN_REDUCE_SUM)});
}

static int32_t build_branch(voxen_net *net, voxen_value *outputs, const void *argument)
{
    const branch *own = argument;
    const voxen_value x = voxen_net_input(net, "", own->channels);
    if (own->is_skip) {
        voxen_value coarse = NODE(net, "pool", (x), {"size", NUMBER(2)}, {"stride", NUMBER(2)});
        coarse = voxen_net_linear(net, "coarse", coarse, own->outputs, true);
        const voxen_value skip = voxen_net_linear(net, "skip", x, own->outputs, true);
        outputs[1] = gelu(net, voxen_net_batch_norm(net, "norm", skip));
        outputs[0] = voxen_net_add(net, unpool(net, coarse, x), outputs[1]);
    } else {
        outputs[1] = voxen_net_linear(net, "linear", x, own->outputs, true);
        const voxen_value y = layer_norm(net, "norm", outputs[1], 0.01);
        outputs[0] = own->outputs == own->channels ? voxen_net_add(net, y, x) : y;
    }
    return 1 + own->stores_inner;
}

/* A kernel takes the first so many with a norm, and so many as skips. */
enum { SERVED_NORMS = 6, SERVED_SKIPS = 12 };
static const int32_t BRANCHES[][2] = {{36, 36},   {72, 72},   {128, 128}, {144, 144}, {192, 192},
                                      {70, 96},   {24, 40},   {36, 72},   {190, 100}, {220, 4},
                                      {252, 252}, {256, 256}, {24, 4},    {45, 45},   {64, 320}};

static void check_branch(voxen_context *ctx, int index, bool is_skip, int64_t rows,
                         voxen_dtype dtype, test_layout layout)
{
    branch shape = {BRANCHES[index][0], BRANCHES[index][1], .is_skip = is_skip};
    test_case("%d and %d channels, skip %d, %d rows, %s, %s", shape.channels, shape.outputs,
              is_skip, (int)rows, voxen_dtype_name(dtype), test_layout_name(layout));
    const bool adds_input = !is_skip && shape.channels == shape.outputs;
    const bool is_served =
        index < (is_skip ? SERVED_SKIPS : SERVED_NORMS) && (!adds_input || layout == TEST_DENSE);
    const fusable graph = {build_branch, &shape, &shape.stores_inner, shape.channels,
                           .is_served = is_served};
    check_fusion(ctx, graph, rows, dtype, layout);
}

FAST_BACKEND_TEST(smoke_a_branch_in_one_kernel_gives_the_same_values)
{
    for (int i = 0; i < 2 * COUNT_OF(BRANCHES); i++)
        check_branch(ctx, i / 2, i % 2, 70, VOXEN_F16, TEST_DENSE);
}

CUDA_TEST(a_branch_in_one_kernel_takes_any_rows)
{
    static const int64_t rows[] = {1, 64, 129, 833};
    REQUIRE_OK(ctx, voxen_context_limit_multiprocessors(ctx, 2));
    for (int i = 0; i < 2 * COUNT_OF(BRANCHES); i++) {
        for (int turn = 0; turn < COUNT_OF(rows); turn++) {
            check_branch(ctx, i / 2, i % 2, rows[turn], (i / 2 + turn) % 2 ? VOXEN_BF16 : VOXEN_F16,
                         (i + turn) % TEST_LAYOUT_COUNT);
        }
    }
}

typedef struct residual_block {
    int32_t channels, outputs;
    bool stores_inner;
} residual_block;

static int32_t build_block(voxen_net *net, voxen_value *outputs, const void *argument)
{
    const residual_block *own = argument;
    const voxen_window cube = voxen_window_cube(3, 1);
    const voxen_value x = voxen_net_input(net, "", own->channels);
    voxen_value y = voxen_net_linear(net, "first", x, own->outputs, false);
    y = voxen_net_batch_norm(net, "norm",
                             voxen_net_conv(net, "second", y, own->outputs, &cube, false));
    outputs[1] = voxen_net_batch_norm(net, "outer",
                                      voxen_net_linear(net, "shortcut", x, own->outputs, true));
    outputs[0] = voxen_net_relu(net, voxen_net_add(net, y, outputs[1]));
    return 1 + own->stores_inner;
}

/* The last two are too odd and too narrow for one kernel. */
static const int32_t BLOCKS[][2] = {{32, 64},   {128, 96}, {64, 128}, {192, 128}, {384, 256},
                                    {264, 248}, {40, 384}, {36, 64},  {16, 32}};

static void check_block(voxen_context *ctx, int index, int64_t rows, voxen_dtype dtype,
                        test_layout layout)
{
    residual_block shape = {BLOCKS[index][0], .outputs = BLOCKS[index][1]};
    test_case("%d and %d channels, %d rows, %s, %s", shape.channels, shape.outputs, (int)rows,
              voxen_dtype_name(dtype), test_layout_name(layout));
    const bool is_served = index < COUNT_OF(BLOCKS) - 2 && layout == TEST_DENSE;
    const fusable graph = {build_block,    &shape,    &shape.stores_inner,
                           shape.channels, is_served, true};
    check_fusion(ctx, graph, rows, dtype, layout);
}

/* So few rows get the tiles that take a shortcut only on so few multiprocessors. */
CUDA_TEST(smoke_a_shortcut_in_its_convolutions_kernel_gives_the_same_bits)
{
    REQUIRE_OK(ctx, voxen_context_limit_multiprocessors(ctx, 1));
    for (int i = 0; i < 4; i++)
        check_block(ctx, i, 200, VOXEN_F16, TEST_DENSE);
}

CUDA_TEST(a_shortcut_in_its_convolutions_kernel_takes_any_rows)
{
    REQUIRE_OK(ctx, voxen_context_limit_multiprocessors(ctx, 8));
    for (int i = 0; i < COUNT_OF(BLOCKS) * TEST_LAYOUT_COUNT; i++) {
        const int index = i % COUNT_OF(BLOCKS), layout = i / COUNT_OF(BLOCKS);
        check_block(ctx, index, 1100 + 33 * i, i % 2 ? VOXEN_BF16 : VOXEN_F16, layout);
    }
}

static int32_t lone_gelu(voxen_net *net, voxen_value *outputs, const void *argument)
{
    (void)argument;
    const voxen_value x = voxen_net_input(net, "", 8);
    outputs[0] = gelu(net, x);
    return 1;
}

BACKEND_TEST(gelu_hides_no_overflow)
{
    const test_values in = {(double[]){-INFINITY, INFINITY, NAN, -60000, 60000, -10, 10, 0}, 8, 1};
    for (int i = 0; i < TEST_FLOAT_TYPE_COUNT; i++) {
        const voxen_dtype dtype = test_float_types[i];
        test_case("%s", voxen_dtype_name(dtype));
        voxen_net *net = net_randomize(ctx, net_build(ctx, lone_gelu, NULL), dtype);
        const test_values got = infer(
            ctx, net, net_inputs_from(ctx, net, net_line(ctx, 1), in, dtype, TEST_DENSE), NULL);
        EXPECT(isnan(got.data[0]) && got.data[1] == INFINITY && isnan(got.data[2]),
               "they are %g, %g and %g", got.data[0], got.data[1], got.data[2]);
        EXPECT_WITHIN("the others", ((test_values){got.data + 3, 1, 5}),
                      VALUES(5, 0, test_round(60000, dtype), 0, 10, 0), 1e-7);
    }
}

/* Down by a maximum, and back by cells onto a skip, as in a point transformer. */
static int32_t down_and_up(voxen_net *net, voxen_value *outputs, const void *argument)
{
    const voxen_value x = voxen_net_input(net, "", *(const int32_t *)argument);
    voxen_value y = NODE(net, "pool", (x), {"size", NUMBER(2)}, {"stride", NUMBER(2)},
                         {"reduction", NUMBER(VOXEN_REDUCE_MAX)});
    y = gelu(net, voxen_net_batch_norm(net, "norm", y));
    y = NODE(net, "pool", (y), {"size", NUMBER(3)}, {"reduction", NUMBER(VOXEN_REDUCE_MEAN)});
    y = voxen_net_relu(net, y);
    y = unpool(net, y, x);
    outputs[0] = voxen_net_add(net, y, x);
    return 1;
}

static test_values run_down_and_up(voxen_context *ctx, test_values cloud, int32_t channels,
                                   voxen_dtype dtype, uint32_t mode)
{
    voxen_net *net = net_randomize(ctx, net_build(ctx, down_and_up, &channels), dtype);
    const net_inputs inputs = net_random_inputs(ctx, net, test_map(ctx, cloud), 1, dtype);
    return net_outputs(ctx, net_forward(ctx, net, inputs, mode));
}

/* A pass that keeps gradients fuses nothing into a pool. Far clouds have no block hash. */
BACKEND_TEST(smoke_pools_apply_what_follows_them)
{
    static const int32_t widths[] = {7, 36, 64};
    voxen_context *reference = test_context(VOXEN_BACKEND_REFERENCE);
    for (int i = 0; i < COUNT_OF(widths) * TEST_FLOAT_TYPE_COUNT; i++) {
        const voxen_dtype dtype = test_float_types[i % TEST_FLOAT_TYPE_COUNT];
        const int32_t channels = widths[i / TEST_FLOAT_TYPE_COUNT];
        test_case("%d channels, %s", channels, voxen_dtype_name(dtype));
        const test_values cloud =
            test_moved(test_cloud(&(test_random){i}, 300, 3, 2, 0.2), 1, i % 5 == 4 ? 1e8 : 0);
        net_expect_close(
            "the results", run_down_and_up(ctx, cloud, channels, dtype, VOXEN_RUN_INFERENCE),
            run_down_and_up(reference, cloud, channels, VOXEN_F64, VOXEN_RUN_GRADIENTS),
            tolerance_of(dtype));
    }
}
