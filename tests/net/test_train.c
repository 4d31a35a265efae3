/* The loss and the optimiser. */
#include "harness/cloud.h"
#include "harness/compare.h"
#include "net/support.h"

#include <math.h>

typedef struct loss_result {
    double loss;
    test_values gradient;
} loss_result;

static loss_result take_loss(voxen_context *ctx, test_values logits, test_values labels,
                             voxen_dtype dtype, const voxen_loss_options *options)
{
    const voxen_matrix in = test_upload(ctx, logits, dtype, TEST_MISALIGNED);
    const voxen_matrix truth = test_upload(ctx, labels, VOXEN_I32, TEST_PADDED);
    const voxen_matrix gradient = test_output(ctx, logits.rows, logits.cols, dtype, TEST_PADDED);
    loss_result result = {0};
    REQUIRE_OK(ctx, voxen_cross_entropy(ctx, &result.loss, &gradient, &in, &truth, options));
    result.gradient = test_download(ctx, &gradient);
    return result;
}

BACKEND_TEST(loss_gives_the_values_derived_by_hand)
{
    /* The probabilities are (1/4, 3/4) and (1/2, 1/2). The last two rows are ignored. */
    const test_values logits = VALUES(2, 1000, 1000 + log(3), -7, -7, 1, 2, NAN, 0);
    const voxen_matrix weights = test_upload(ctx, VALUES(2, 1, 3), VOXEN_F32, TEST_DENSE);
    const voxen_loss_options options = {sizeof options, 255, true, &weights, 8};
    const loss_result got = take_loss(ctx, logits, VALUES(1, 0, 1, -1, 255), VOXEN_F64, &options);
    EXPECT(fabs(got.loss - (log(4) + 3 * log(2)) / 4) < 1e-12, "the loss is %.15g", got.loss);
    EXPECT_WITHIN("gradient", got.gradient, VALUES(2, -1.5, 1.5, 3, -3, 0, 0, 0, 0), 1e-12);

    const loss_result none = take_loss(ctx, logits, test_filled(4, 1, -1), VOXEN_F32, NULL);
    EXPECT(none.loss == 0, "the loss of no rows is %g", none.loss);
    EXPECT_EQUAL("gradient of no rows", none.gradient, test_zeros(4, 2));
}

BACKEND_TEST(loss_names_a_label_that_is_no_class)
{
    const test_values labels = test_zeros(3000, 1);
    labels.data[1234] = 5, labels.data[2900] = 77;
    const voxen_matrix logits = test_upload(ctx, test_zeros(3000, 5), VOXEN_F32, TEST_DENSE);
    const voxen_matrix truth = test_upload(ctx, labels, VOXEN_I32, TEST_DENSE);
    const voxen_matrix gradient = test_output(ctx, 3000, 5, VOXEN_F32, TEST_DENSE);
    double loss;
    EXPECT_ERROR(ctx, voxen_cross_entropy(ctx, &loss, NULL, &logits, &truth, NULL), VOXEN_ERR_RANGE,
                 "1234");
    REQUIRE_OK(ctx, voxen_cross_entropy(ctx, NULL, &gradient, &logits, &truth, NULL));
    EXPECT(isnan(test_row(test_download(ctx, &gradient), 1234)[0]), "the bad row is hidden");
}

FAST_BACKEND_TEST(loss_matches_the_reference)
{
    static const int64_t shapes[][2] = {{1, 1}, {77, 3}, {70001, 19}, {33, 1000}};
    static const double tolerances[] = {
        [VOXEN_F32] = 1e-5, [VOXEN_F16] = 1e-3, [VOXEN_BF16] = 8e-3, [VOXEN_F64] = 1e-12};
    voxen_context *reference = test_context(VOXEN_BACKEND_REFERENCE);
    test_random random = {3};
    for (int i = 0; i < COUNT_OF(shapes) * TEST_FLOAT_TYPE_COUNT; i++) {
        const int64_t *shape = shapes[i / TEST_FLOAT_TYPE_COUNT];
        const voxen_dtype dtype = test_float_types[i % TEST_FLOAT_TYPE_COUNT];
        test_case("%d x %d, %s", (int)shape[0], (int)shape[1], voxen_dtype_name(dtype));
        const test_scope scope = test_scope_open();
        const test_values logits = test_random_values(&random, shape[0], shape[1], dtype);
        const test_values labels = test_random_integers(&random, shape[0], 1, -1, shape[1] - 1);
        const voxen_loss_options options = {sizeof options, .gradient_scale = (double)shape[0]};
        const loss_result got = take_loss(ctx, logits, labels, dtype, &options);
        const loss_result want = take_loss(reference, logits, labels, dtype, &options);
        EXPECT(fabs(got.loss - want.loss) <= (dtype == VOXEN_F64 ? 1e-12 : 1e-6) * want.loss,
               "the loss is %.15g, expected %.15g", got.loss, want.loss);
        net_expect_close("gradient", got.gradient, want.gradient, tolerances[dtype]);
        test_scope_close(scope);
    }
}

enum { INPUTS = 70, OUTPUTS = 33, WEIGHTS = INPUTS * OUTPUTS, PARAMETERS = WEIGHTS + OUTPUTS };

static int32_t one_layer(voxen_net *net, voxen_value *outputs, const void *unused)
{
    (void)unused;
    outputs[0] = voxen_net_linear(net, "layer", voxen_net_input(net, "x", INPUTS), OUTPUTS, true);
    return 1;
}

static void destroy_optimizer(void *optimizer)
{
    voxen_optimizer_destroy(optimizer);
}

static voxen_optimizer *optimizer_of(voxen_context *ctx, voxen_net *net,
                                     voxen_optimizer_options options)
{
    voxen_optimizer *optimizer = NULL;
    options.struct_size = sizeof options;
    REQUIRE_OK(ctx, voxen_optimizer_create(ctx, &optimizer, net, &options));
    test_defer(destroy_optimizer, optimizer);
    return optimizer;
}

/* Leaves the gradients of a pass whose output gradient is `scale` times random values. */
static void fill_gradients(voxen_context *ctx, voxen_net *net, voxen_dtype dtype, uint64_t seed,
                           double scale)
{
    test_random random = {seed};
    voxen_map *map = test_map(ctx, test_cloud(&random, 5, 3, 1, 0.5));
    const net_inputs inputs = net_random_inputs(ctx, net, map, seed, dtype);
    const test_values gradient = net_random_flat(seed, INT64_C(5) * OUTPUTS);
    for (int64_t i = 0; i < gradient.rows; i++)
        gradient.data[i] *= scale;
    net_backward(ctx, net_forward(ctx, net, inputs, VOXEN_RUN_TRAINING), inputs,
                 test_rounded(gradient, dtype), false);
}

BACKEND_TEST(optimizer_follows_the_adamw_formulas)
{
    const double rates[] = {0.05, 0.1, 0.1, 0.05, 0}; /* Two steps of warm-up, two of cosine. */
    for (int type = 0; type < 2; type++) {
        const voxen_dtype dtype = type ? VOXEN_F64 : VOXEN_F32;
        voxen_net *net = net_randomize(ctx, net_build(ctx, one_layer, NULL), dtype);
        voxen_optimizer *optimizer = optimizer_of(ctx, net,
                                                  (voxen_optimizer_options){.learning_rate = 0.1,
                                                                            .weight_decay = 0.5,
                                                                            .warmup_steps = 2,
                                                                            .total_steps = 4,
                                                                            .clip_norm = 10});
        const test_values want = net_parameters(ctx, net), moments = test_zeros(PARAMETERS, 2);
        for (int step = 1; step <= COUNT_OF(rates); step++) {
            test_case("%s, step %d", voxen_dtype_name(dtype), step);
            fill_gradients(ctx, net, dtype, (uint64_t)step, step % 2 ? 1 : 0.125);
            const test_values gradient = net_gradients(ctx, net);
            const double norm = sqrt(test_dot(gradient, gradient)), rate = rates[step - 1];
            EXPECT_INT(norm > 10, step % 2);
            for (int i = 0; i < PARAMETERS; i++) {
                const double g = gradient.data[i] * fmin(1, 10 / norm);
                double *m = test_row(moments, i), *v = m + 1;
                *m = 0.9 * *m + 0.1 * g;
                *v = 0.999 * *v + 0.001 * g * g;
                want.data[i] *= i < WEIGHTS ? 1 - rate * 0.5 : 1;
                want.data[i] -=
                    rate * *m / (1 - pow(0.9, step)) / (sqrt(*v / (1 - pow(0.999, step))) + 1e-8);
            }
            REQUIRE_OK(ctx, voxen_optimizer_step(ctx, optimizer));
            net_expect_close("parameters", net_parameters(ctx, net), want, type ? 1e-12 : 1e-5);
        }
    }
}

BACKEND_TEST(optimizer_keeps_non_finite_gradients_out)
{
    voxen_net *net = net_randomize(ctx, net_build(ctx, one_layer, NULL), VOXEN_F32);
    const test_values before = net_parameters(ctx, net);
    voxen_optimizer *plain = optimizer_of(ctx, net, (voxen_optimizer_options){0});
    voxen_optimizer *scaled = optimizer_of(ctx, net, (voxen_optimizer_options){.loss_scale = 1024});
    fill_gradients(ctx, net, VOXEN_F16, 1, 1e6);
    EXPECT_ERROR(ctx, voxen_optimizer_step(ctx, plain), VOXEN_ERR_RANGE, "finite");
    EXPECT_OK(ctx, voxen_optimizer_step(ctx, scaled));
    EXPECT_INT(voxen_optimizer_loss_scale(scaled), 512);
    EXPECT_INT(voxen_optimizer_get_state(scaled)->skipped_steps, 1);
    EXPECT_EQUAL("parameters", net_parameters(ctx, net), before);

    fill_gradients(ctx, net, VOXEN_F16, 1, 512);
    const test_values gradient = net_gradients(ctx, net);
    EXPECT_OK(ctx, voxen_optimizer_step(ctx, scaled));
    const double norm = voxen_optimizer_get_state(scaled)->gradient_norm;
    EXPECT(fabs(512 * norm / sqrt(test_dot(gradient, gradient)) - 1) < 1e-6, "the norm is %g",
           norm);
}
