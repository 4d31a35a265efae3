/* The life of runs and parameters: freezing, overlapping runs, binding, memory and cost. */
#include "harness/allocator.h"
#include "net/support.h"

#include <math.h>

static test_values cloud_of(uint64_t seed, int64_t rows)
{
    return test_cloud(&(test_random){seed}, rows, 3, 2, 0.3);
}

static voxen_net *ready_unet(voxen_context *ctx, voxen_dtype dtype)
{
    return net_randomize(ctx, net_build(ctx, small_unet, NULL), dtype);
}

static test_values infer(voxen_context *ctx, voxen_net *net, test_values cloud, voxen_dtype dtype)
{
    return net_pass(ctx, net, cloud, dtype, VOXEN_RUN_INFERENCE).outputs;
}

static int64_t differences(test_values a, test_values b)
{
    int64_t count = 0;
    for (int64_t i = 0; i < a.rows; i++)
        count += a.data[i] != b.data[i];
    return count;
}

BACKEND_TEST(net_freezing_keeps_the_bits)
{
    const test_values cloud = cloud_of(1, 300);
    for (int i = 0; i < TEST_FLOAT_TYPE_COUNT; i++) {
        const voxen_dtype dtype = test_float_types[i];
        test_case("%s", voxen_dtype_name(dtype));
        voxen_net *net = ready_unet(ctx, dtype);
        const test_values want = infer(ctx, net, cloud, dtype);
        REQUIRE_OK(ctx, voxen_net_freeze(ctx, net, dtype == VOXEN_F64 ? dtype : VOXEN_F16));
        EXPECT_EQUAL("frozen for f16 or f64", infer(ctx, net, cloud, dtype), want);
        REQUIRE_OK(ctx, voxen_net_freeze(ctx, net, dtype));
        EXPECT_EQUAL("frozen", infer(ctx, net, cloud, dtype), want);

        /* This shows that the frozen copy is what runs. */
        const voxen_matrix *kernel = &net_find(net, "mix.kernel")->value;
        net_write(ctx, kernel, test_zeros(kernel->rows, kernel->cols));
        EXPECT_EQUAL("after a write", infer(ctx, net, cloud, dtype), want);
        REQUIRE_OK(ctx, voxen_net_freeze(ctx, net, dtype));
        EXPECT(differences(infer(ctx, net, cloud, dtype), want) > 0, "freezing again did nothing");
    }
}

/* More filters and norms than one launch takes, and more weights than are packed at a time. */
static int32_t long_chain(voxen_net *net, voxen_value *outputs, const void *unused)
{
    enum { CHANNELS = 512, BLOCKS = 45 };
    (void)unused;
    voxen_value x = voxen_net_input(net, "x", CHANNELS);
    for (int i = 0; i < BLOCKS; i++) {
        const voxen_attribute attributes[] = {{"out_channels", NUMBER(CHANNELS)},
                                              {"size", NUMBER(i % 15 == 0 ? 2 : 1)},
                                              {"groups", NUMBER(i % 4 == 1 ? 8 : 1)}};
        const voxen_node conv = {"conv", test_format("conv%d", i), 1, &x, 3, attributes};
        const voxen_value y = voxen_net_append(net, &conv);
        x = voxen_net_add(net, x, voxen_net_batch_norm(net, test_format("norm%d", i), y));
    }
    outputs[0] = x;
    return 1;
}

FAST_BACKEND_TEST(net_packs_the_weights_of_many_layers_together)
{
    const test_values cloud = cloud_of(1, 12);
    voxen_net *exact = net_randomize(ctx, net_build(ctx, long_chain, NULL), VOXEN_F64);
    voxen_net *net = net_randomize(ctx, net_build(ctx, long_chain, NULL), VOXEN_F32);
    net_expect_results(net_pass(ctx, net, cloud, VOXEN_F32, VOXEN_RUN_GRADIENTS),
                       net_pass(ctx, exact, cloud, VOXEN_F64, VOXEN_RUN_GRADIENTS), 1e-4);

    /* Freezing packs each filter by itself. */
    const test_values got = infer(ctx, net, cloud, VOXEN_BF16);
    REQUIRE_OK(ctx, voxen_net_freeze(ctx, net, VOXEN_BF16));
    EXPECT_EQUAL("frozen", infer(ctx, net, cloud, VOXEN_BF16), got);
}

static void destroy_optimizer(void *optimizer)
{
    voxen_optimizer_destroy(optimizer);
}

BACKEND_TEST(net_changes_undo_freezing)
{
    enum { INITIALIZE, BIND, STATISTICS, STEP, CHANGE_COUNT };
    const test_values cloud = cloud_of(1, 100);
    for (int change = 0; change < CHANGE_COUNT; change++) {
        test_case("change %d", change);
        const voxen_matrix mean = test_upload(ctx, test_filled(1, 6, 3), VOXEN_F32, TEST_DENSE);
        voxen_net *net = ready_unet(ctx, VOXEN_F32);
        voxen_optimizer *optimizer = NULL;
        REQUIRE_OK(ctx, voxen_optimizer_create(ctx, &optimizer, net, NULL));
        test_defer(destroy_optimizer, optimizer);
        REQUIRE_OK(ctx, voxen_net_freeze(ctx, net, VOXEN_F32));
        const test_values before = infer(ctx, net, cloud, VOXEN_F32);
        net_pass(ctx, net, cloud, VOXEN_F32,
                 change == STATISTICS ? VOXEN_RUN_BATCH_STATISTICS : VOXEN_RUN_GRADIENTS);
        if (change == INITIALIZE)
            REQUIRE_OK(ctx, voxen_net_initialize(ctx, net, VOXEN_F32, 1));
        if (change == BIND)
            REQUIRE_OK(ctx, voxen_net_bind(ctx, net, "mix_norm.bn.running_mean", &mean, NULL));
        if (change == STEP)
            REQUIRE_OK(ctx, voxen_optimizer_step(ctx, optimizer));

        voxen_net *twin = ready_unet(ctx, VOXEN_F32);
        net_set_parameters(ctx, twin, net_parameters(ctx, net));
        const test_values after = infer(ctx, net, cloud, VOXEN_F32);
        EXPECT_EQUAL("outputs", after, infer(ctx, twin, cloud, VOXEN_F32));
        EXPECT(differences(after, before) > 0, "the change had no effect");
    }
}

BACKEND_TEST(net_runs_overlap_and_accumulate)
{
    voxen_net *net = ready_unet(ctx, VOXEN_F64);
    net_results alone[2];
    net_inputs inputs[2];
    voxen_run *runs[2];
    for (int i = 0; i < 2; i++)
        alone[i] = net_pass(ctx, net, cloud_of(i, 80 + 50 * i), VOXEN_F64, VOXEN_RUN_TRAINING);
    for (int i = 0; i < 2; i++) {
        voxen_map *map = test_map(ctx, cloud_of(i, 80 + 50 * i));
        inputs[i] = net_random_inputs(ctx, net, map, 1, VOXEN_F64);
        runs[i] = net_forward(ctx, net, inputs[i], VOXEN_RUN_TRAINING);
    }
    const test_values sum = test_zeros(alone[0].gradients.rows, 1);
    for (int i = 0; i < 2; i++) {
        test_case("run %d", i);
        const test_values gradient = net_random_flat(2, alone[i].outputs.rows);
        EXPECT_EQUAL("outputs", net_outputs(ctx, runs[i]), alone[i].outputs);
        EXPECT_EQUAL("grad_inputs", net_backward(ctx, runs[i], inputs[i], gradient, i > 0),
                     alone[i].grad_inputs);
        for (int64_t j = 0; j < sum.rows; j++)
            sum.data[j] += alone[i].gradients.data[j];
        net_expect_close("gradients", net_gradients(ctx, net), sum, i > 0 ? 1e-14 : 0);
    }
}

BACKEND_TEST(net_first_accumulation_starts_from_zero)
{
    test_allocator *allocator = NULL;
    voxen_context *poisoned = test_watched_context(&allocator, ctx);
    const test_values cloud = cloud_of(1, 60);
    const net_results want =
        net_pass(ctx, ready_unet(ctx, VOXEN_F32), cloud, VOXEN_F32, VOXEN_RUN_TRAINING);
    voxen_net *net = ready_unet(poisoned, VOXEN_F32);
    const net_inputs inputs = net_random_inputs(ctx, net, test_map(ctx, cloud), 1, VOXEN_F32);
    net_backward(poisoned, net_forward(poisoned, net, inputs, VOXEN_RUN_TRAINING), inputs,
                 net_random_flat(2, want.outputs.rows), true);
    EXPECT_EQUAL("gradients", net_gradients(ctx, net), want.gradients);
}

BACKEND_TEST(net_unreached_gradients_become_zero)
{
    voxen_net *net = ready_unet(ctx, VOXEN_F32);
    const test_values cloud = cloud_of(1, 60);
    net_pass(ctx, net, cloud, VOXEN_F32, VOXEN_RUN_TRAINING);
    const net_inputs inputs = net_random_inputs(ctx, net, test_map(ctx, cloud), 1, VOXEN_F32);
    voxen_run *run = net_forward(ctx, net, inputs, VOXEN_RUN_TRAINING);

    /* The second output lies before the decoder, where the second input joins. */
    const voxen_matrix *coarse = &voxen_run_output(run, 1)->features;
    const voxen_matrix grad_outputs[] = {
        {0}, test_upload(ctx, test_filled(coarse->rows, coarse->cols, 1), VOXEN_F32, TEST_DENSE)};
    const voxen_matrix grad_inputs[] = {{0}, test_output(ctx, 60, 2, VOXEN_F32, TEST_PADDED)};
    REQUIRE_OK(ctx, voxen_run_backward(ctx, run, grad_inputs, grad_outputs, false));
    EXPECT_EQUAL("extra", test_download(ctx, &grad_inputs[1]), test_zeros(60, 2));
    const char *const names[] = {"stem.kernel", "up.kernel", "up.bias", "mix_norm.bn.weight"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const test_values gradient = test_download(ctx, &net_find(net, names[i])->gradient);
        EXPECT((test_dot(gradient, gradient) > 0) == (i == 0), "%s is wrong", names[i]);
    }
}

BACKEND_TEST(net_bound_memory_gives_the_same_results)
{
    const test_values cloud = cloud_of(1, 120);
    voxen_net *owner = ready_unet(ctx, VOXEN_F32);
    const test_values parameters = net_parameters(ctx, owner);
    const net_results want = net_pass(ctx, owner, cloud, VOXEN_F32, VOXEN_RUN_TRAINING);
    for (int32_t every = 1; every <= 2; every++) {
        test_case("one parameter in %d is bound", every);
        voxen_net *net = net_build(ctx, small_unet, NULL);
        for (int32_t i = 0; i < voxen_net_parameter_count(net); i += every) {
            const voxen_parameter *parameter = voxen_net_parameter(net, i);
            const int64_t rows = parameter->value.rows;
            const int64_t cols = parameter->value.cols;
            const voxen_matrix value = test_output(ctx, rows, cols, VOXEN_F32, TEST_DENSE);
            const voxen_matrix gradient = test_output(ctx, rows, cols, VOXEN_F32, TEST_DENSE);
            const bool with_gradient = parameter->trainable && i % 3 != 0;
            REQUIRE_OK(ctx, voxen_net_bind(ctx, net, parameter->name, &value,
                                           with_gradient ? &gradient : NULL));
            EXPECT(parameter->value.data == value.data, "%s has other memory", parameter->name);
            EXPECT(parameter->gradient.data == (with_gradient ? gradient.data : NULL),
                   "the gradient of %s has other memory", parameter->name);
        }
        if (every > 1)
            REQUIRE_OK(ctx, voxen_net_initialize(ctx, net, VOXEN_F32, 0));
        net_set_parameters(ctx, net, parameters);
        net_expect_results(net_pass(ctx, net, cloud, VOXEN_F32, VOXEN_RUN_TRAINING), want, 0);
    }
}

BACKEND_TEST(net_initial_values_depend_only_on_the_seed)
{
    voxen_context *reference = test_context(VOXEN_BACKEND_REFERENCE);
    voxen_net *net = net_build(ctx, small_unet, NULL);
    voxen_net *twin = net_build(reference, small_unet, NULL);
    REQUIRE_OK(reference, voxen_net_initialize(reference, twin, VOXEN_F64, 7));
    REQUIRE_OK(ctx, voxen_net_initialize(ctx, net, VOXEN_F64, 8));
    const test_values want = net_parameters(reference, twin);
    EXPECT(differences(net_parameters(ctx, net), want) > want.rows / 2, "the seed has no effect");
    REQUIRE_OK(ctx, voxen_net_initialize(ctx, net, VOXEN_F32, 7));
    EXPECT_EQUAL("values", net_parameters(ctx, net), test_rounded(want, VOXEN_F32));

    /* Uniform within 1 / sqrt(fan): offsets times input channels, or output ones if transposed. */
    const char *const names[] = {"mix.kernel", "up.kernel", "head.linear.weight"};
    const double fans[] = {27 * 14, 8 * 7, 6};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const test_values values = test_download(ctx, &net_find(net, names[i])->value);
        const int64_t count = values.rows * values.cols;
        double low = 0;
        double high = 0;
        for (int64_t j = 0; j < count; j++) {
            low = fmin(low, values.data[j] * sqrt(fans[i]));
            high = fmax(high, values.data[j] * sqrt(fans[i]));
        }
        const double least = 1 - 12 / (double)count;
        EXPECT(low >= -1 && low < -least && high > least && high <= 1, "%s spans %g to %g",
               names[i], low, high);
    }

    const voxen_matrix bias = test_upload(ctx, test_filled(1, 5, 9), VOXEN_F32, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_net_bind(ctx, net, "stem.bias", &bias, NULL));
    REQUIRE_OK(ctx, voxen_net_initialize(ctx, net, VOXEN_F32, 7));
    EXPECT_EQUAL("bound values", test_download(ctx, &bias), test_filled(1, 5, 9));
    EXPECT_INT(differences(net_parameters(ctx, net), test_rounded(want, VOXEN_F32)), 5);
}

FAST_BACKEND_TEST(net_bits_repeat)
{
    const test_values cloud = cloud_of(1, 6000);
    const voxen_dtype types[] = {VOXEN_F32, VOXEN_F16, VOXEN_BF16};
    for (int i = 0; i < COUNT_OF(types); i++) {
        net_results first = {0};
        for (int32_t threads = 1; threads <= 3; threads++) {
            test_case("%s with %d threads", voxen_dtype_name(types[i]), threads);
            voxen_context *own = test_context_with((voxen_context_options){
                sizeof(voxen_context_options), voxen_context_backend(ctx), .threads = threads});
            voxen_net *net = net_randomize(own, net_tiny_minkunet(own, 4, 5), types[i]);
            const net_results got = net_pass(own, net, cloud, types[i], VOXEN_RUN_TRAINING);
            if (threads == 1)
                first = got;
            else
                net_expect_results(got, first, 0);
        }
    }
}

/* Everything from an empty network to frozen inference, with all handles in one place. */
typedef struct lifetime {
    voxen_net *net;
    voxen_manager *manager;
    voxen_optimizer *optimizer;
    voxen_tensor inputs[2];
    voxen_run *runs[2];
} lifetime;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const voxen_status status = (call);                                                        \
        if (status != VOXEN_OK)                                                                    \
            return status;                                                                         \
    } while (0)

static voxen_status live(voxen_context *ctx, lifetime *life, const voxen_matrix *coordinates,
                         const voxen_matrix *labels, const voxen_matrix *grad_logits)
{
    voxen_value outputs[MAX_OUTPUTS];
    TRY(voxen_net_create(ctx, &life->net, 3));
    TRY(voxen_net_finish(ctx, life->net, outputs, small_unet(life->net, outputs, NULL)));
    TRY(voxen_net_initialize(ctx, life->net, VOXEN_F32, 0));
    TRY(voxen_optimizer_create(ctx, &life->optimizer, life->net, NULL));
    TRY(voxen_manager_create(ctx, &life->manager, 3));
    TRY(voxen_map_insert(ctx, life->manager, &life->inputs[0].map, NULL, coordinates, NULL));
    life->inputs[1].map = life->inputs[0].map;
    TRY(voxen_net_forward(ctx, life->net, &life->runs[0], life->inputs, 2, VOXEN_RUN_TRAINING));
    TRY(voxen_cross_entropy(ctx, NULL, grad_logits, &voxen_run_output(life->runs[0], 0)->features,
                            labels, NULL));
    TRY(voxen_run_backward(ctx, life->runs[0], NULL, (voxen_matrix[]){*grad_logits, {0}}, false));
    TRY(voxen_optimizer_step(ctx, life->optimizer));
    TRY(voxen_net_freeze(ctx, life->net, VOXEN_F32));
    return voxen_net_forward(ctx, life->net, &life->runs[1], life->inputs, 2, VOXEN_RUN_INFERENCE);
}

BACKEND_TEST(net_survives_every_failed_allocation)
{
    enum { ROWS = 20 };
    test_allocator *allocator = NULL;
    voxen_context *watched = test_watched_context(&allocator, ctx);
    test_random random = {1};
    const voxen_matrix coordinates = test_upload(ctx, cloud_of(1, ROWS), VOXEN_I32, TEST_DENSE);
    const voxen_matrix labels =
        test_upload(ctx, test_random_integers(&random, ROWS, 1, 0, 3), VOXEN_I32, TEST_DENSE);
    const voxen_matrix grad_logits = test_output(ctx, ROWS, 4, VOXEN_F32, TEST_DENSE);
    lifetime blank = {0};
    for (int i = 0; i < 2; i++)
        blank.inputs[i].features = test_upload(
            ctx, test_random_values(&random, ROWS, 3 - i, VOXEN_F32), VOXEN_F32, TEST_DENSE);

    int64_t kept = 0; /* By the context itself. */
    for (int64_t refused = 0;; refused++) {
        test_case("allocation %d refused", (int)refused);
        allocator->calls = 0;
        allocator->fail_at = refused;
        lifetime life = blank;
        const voxen_status status = live(watched, &life, &coordinates, &labels, &grad_logits);
        const bool was_refused = refused > 0 && allocator->calls >= refused;
        EXPECT_ERROR(watched, status, was_refused ? VOXEN_ERR_MEMORY : VOXEN_OK,
                     was_refused ? "out of memory" : "");
        voxen_run_destroy(life.runs[0]);
        voxen_run_destroy(life.runs[1]);
        voxen_map_release(life.inputs[0].map);
        voxen_manager_release(life.manager);
        voxen_optimizer_destroy(life.optimizer);
        voxen_net_destroy(life.net);
        if (refused == 0)
            kept = allocator->blocks;
        EXPECT_INT(allocator->blocks, kept);
        if (refused > 0 && !was_refused) {
            EXPECT(refused > 30, "there were only %d allocations", (int)refused);
            break;
        }
    }
}

static int64_t gather_count(const voxen_context *ctx)
{
    const voxen_counters counters = voxen_context_counters(ctx);
    int64_t count = 0;
    for (int route = VOXEN_ROUTE_GATHER_WGMMA; route <= VOXEN_ROUTE_GATHER_PLAIN; route++)
        count += counters.routes[route];
    return count;
}

enum { CHAIN_CHANNELS = 32, CHAIN_BLOCKS = 20 };

static int32_t residual_chain(voxen_net *net, voxen_value *outputs, const void *unused)
{
    (void)unused;
    voxen_value x = voxen_net_input(net, "x", CHAIN_CHANNELS);
    for (int i = 0; i < CHAIN_BLOCKS; i++) {
        voxen_value y = voxen_net_linear(net, test_format("layer%d", i), x, CHAIN_CHANNELS, false);
        y = voxen_net_batch_norm(net, test_format("norm%d", i), y);
        x = voxen_net_relu(net, voxen_net_add(net, y, x));
    }
    outputs[0] = x;
    return 1;
}

BACKEND_TEST(net_keeps_only_the_activations_it_needs)
{
    enum { ROWS = 1000 };
    const int64_t layer_bytes = (int64_t)sizeof(float) * ROWS * CHAIN_CHANNELS;
    voxen_net *net = net_randomize(ctx, net_build(ctx, residual_chain, NULL), VOXEN_F32);
    const net_inputs inputs =
        net_random_inputs(ctx, net, test_map(ctx, cloud_of(1, ROWS)), 1, VOXEN_F32);

    /* Training keeps each layer's result and each block's, and only the output once it is over. */
    int64_t before = voxen_context_counters(ctx).bytes;
    voxen_run *run = net_forward(ctx, net, inputs, VOXEN_RUN_TRAINING);
    EXPECT_INT((voxen_context_counters(ctx).bytes - before) / layer_bytes, 2 * CHAIN_BLOCKS);
    REQUIRE_OK(ctx, voxen_run_backward(ctx, run, NULL, &inputs.tensors[0].features, false));
    EXPECT_INT((voxen_context_counters(ctx).bytes - before) / layer_bytes, 1);

    REQUIRE_OK(ctx, voxen_net_freeze(ctx, net, VOXEN_F32));
    voxen_context_reset_counters(ctx);
    before = voxen_context_counters(ctx).bytes;
    net_forward(ctx, net, inputs, VOXEN_RUN_INFERENCE);
    EXPECT_INT((voxen_context_counters(ctx).peak_bytes - before) / layer_bytes, 2);
    EXPECT_INT(voxen_context_counters(ctx).bytes - before, layer_bytes);
}

BACKEND_TEST(net_frozen_under_tf32_is_exact_once_that_is_off)
{
    voxen_net *net = net_randomize(ctx, net_build(ctx, residual_chain, NULL), VOXEN_F32);
    const net_inputs inputs =
        net_random_inputs(ctx, net, test_map(ctx, cloud_of(1, 100)), 1, VOXEN_F32);
    const test_values exact = test_download(
        ctx, &voxen_run_output(net_forward(ctx, net, inputs, VOXEN_RUN_INFERENCE), 0)->features);
    voxen_context_allow_tf32(ctx, true);
    REQUIRE_OK(ctx, voxen_net_freeze(ctx, net, VOXEN_F32));
    voxen_context_allow_tf32(ctx, false);
    const voxen_run *run = net_forward(ctx, net, inputs, VOXEN_RUN_INFERENCE);
    EXPECT_EQUAL("out", test_download(ctx, &voxen_run_output(run, 0)->features), exact);
}

CUDA_TEST(net_skips_the_input_gradient_that_nobody_needs)
{
    voxen_net *net = net_randomize(ctx, net_build(ctx, residual_chain, NULL), VOXEN_F16);
    const net_inputs inputs =
        net_random_inputs(ctx, net, test_map(ctx, cloud_of(1, 100)), 1, VOXEN_F16);
    voxen_run *run = net_forward(ctx, net, inputs, VOXEN_RUN_TRAINING);
    voxen_context_reset_counters(ctx);
    REQUIRE_OK(ctx, voxen_run_backward(ctx, run, NULL, &inputs.tensors[0].features, false));
    EXPECT_INT(gather_count(ctx), CHAIN_BLOCKS - 1);
}

CUDA_TEST(net_minkunet34c_runs_on_tensor_cores_with_one_launch_a_layer)
{
    enum { ROWS = 5000, CONVOLUTIONS = 63 };
    const bool has_bf16 = voxen_context_has_fast_bf16(ctx);
    const voxen_minkunet_options options = {sizeof options, .in_channels = 4, .classes = 20};
    voxen_net *net = NULL;
    REQUIRE_OK(ctx, voxen_net_create_minkunet(ctx, &net, &options));
    REQUIRE_OK(ctx, voxen_net_initialize(ctx, net_own(net), VOXEN_F32, 0));

    for (voxen_dtype dtype = VOXEN_F16; dtype <= (has_bf16 ? VOXEN_BF16 : VOXEN_F16); dtype++) {
        test_case("%s", voxen_dtype_name(dtype));
        const net_inputs inputs =
            net_random_inputs(ctx, net, test_map(ctx, cloud_of(1, ROWS)), 1, dtype);
        REQUIRE_OK(ctx, voxen_net_freeze(ctx, net, dtype));
        voxen_context_reset_counters(ctx);
        net_forward(ctx, net, inputs, VOXEN_RUN_INFERENCE);
        EXPECT_INT(voxen_context_counters(ctx).read_backs, 1);
        EXPECT_INT(gather_count(ctx), CONVOLUTIONS);
        EXPECT_INT(voxen_context_counters(ctx).routes[VOXEN_ROUTE_GATHER_PLAIN], 0);

        /* The maps exist now. The stem may take one more launch to pad its channels. */
        voxen_context_reset_counters(ctx);
        net_forward(ctx, net, inputs, VOXEN_RUN_INFERENCE);
        const voxen_counters cached = voxen_context_counters(ctx);
        EXPECT_INT(cached.read_backs, 0);
        EXPECT(cached.launches <= CONVOLUTIONS + 1, "%d launches", (int)cached.launches);

        const voxen_matrix gradient = test_upload(ctx, test_filled(ROWS, 20, 1), dtype, TEST_DENSE);
        voxen_run *run = net_forward(ctx, net, inputs, VOXEN_RUN_TRAINING);
        REQUIRE_OK(ctx, voxen_run_backward(ctx, run, NULL, &gradient, false));
        EXPECT_INT(voxen_context_counters(ctx).routes[VOXEN_ROUTE_GATHER_PLAIN], 0);
        EXPECT_INT(voxen_context_counters(ctx).routes[VOXEN_ROUTE_PAIR_PLAIN], 0);

        /* Training has undone the freezing. A few launches pack the weights and fold the norms. */
        voxen_context_reset_counters(ctx);
        net_forward(ctx, net, inputs, VOXEN_RUN_INFERENCE);
        const int64_t extra = voxen_context_counters(ctx).launches - cached.launches;
        EXPECT(extra > 0 && extra <= 8, "%d more launches", (int)extra);
    }
}
