/* What is particular to the CPU back end: its microkernel routes and its threads. */
#include "harness/cloud.h"
#include "harness/compare.h"

#include <dirent.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct layer {
    int64_t rows;
    double density;
    int32_t size;
    int32_t stride;
    int32_t in_channels;
    int32_t out_channels;
} layer;

typedef struct operands {
    test_values coordinates;
    test_values in;
    test_values weights;
    test_values bias;
    test_values grad_out; /* As many rows as `in`; a strided layer uses the first ones. */
} operands;

enum { OUT, GRAD_IN, GRAD_WEIGHTS, GRAD_BIAS, RESULT_COUNT };

static const char *const RESULT_NAMES[RESULT_COUNT] = {"out", "grad_in", "grad_weights",
                                                       "grad_bias"};

typedef struct results {
    test_values values[RESULT_COUNT];
} results;

static int32_t volume_of(const layer *shape)
{
    return shape->size * shape->size * shape->size;
}

static operands random_operands(const layer *shape, voxen_dtype dtype)
{
    test_random random = {(uint64_t)(shape->rows + shape->in_channels)};
    const int64_t weight_rows = (int64_t)volume_of(shape) * shape->in_channels;
    operands made;
    made.coordinates = test_cloud(&random, shape->rows, 3, 1, shape->density);
    made.in = test_random_values(&random, shape->rows, shape->in_channels, dtype);
    made.weights = test_random_values(&random, weight_rows, shape->out_channels, dtype);
    made.bias = test_random_values(&random, 1, shape->out_channels, dtype);
    made.grad_out = test_random_values(&random, shape->rows, shape->out_channels, dtype);
    return made;
}

static operands absolute_operands(const operands *given)
{
    return (operands){given->coordinates, test_absolute(given->in), test_absolute(given->weights),
                      test_absolute(given->bias), test_absolute(given->grad_out)};
}

/* Builds the maps and runs all three passes. */
static results run_layer(voxen_context *ctx, const layer *shape, const operands *given,
                         voxen_dtype dtype, test_layout layout)
{
    voxen_kernel_map *map = test_kernel_map(ctx, test_map(ctx, given->coordinates), NULL,
                                            voxen_window_cube(shape->size, shape->stride));
    test_values gradient = given->grad_out;
    gradient.rows = test_map_rows(ctx, voxen_kernel_map_output(map));
    const voxen_matrix in = test_upload(ctx, given->in, dtype, layout);
    const voxen_matrix kernel = test_upload(ctx, given->weights, dtype, layout);
    const voxen_matrix bias = test_upload(ctx, given->bias, dtype, layout);
    const voxen_matrix grad_out = test_upload(ctx, gradient, dtype, layout);
    const voxen_matrix *like[RESULT_COUNT] = {&grad_out, &in, &kernel, &bias};
    voxen_matrix outputs[RESULT_COUNT];
    for (int i = 0; i < RESULT_COUNT; i++)
        outputs[i] = test_output(ctx, like[i]->rows, like[i]->cols, dtype, layout);

    const voxen_weights weights = voxen_weights_from_matrix(&kernel, volume_of(shape));
    const voxen_weights grad_weights =
        voxen_weights_from_matrix(&outputs[GRAD_WEIGHTS], volume_of(shape));
    REQUIRE_OK(ctx, voxen_conv_forward(ctx, map, &outputs[OUT], &in, &weights, &bias));
    REQUIRE_OK(ctx, voxen_conv_input_gradient(ctx, map, &outputs[GRAD_IN], &grad_out, &weights));
    REQUIRE_OK(ctx, voxen_conv_weight_gradient(ctx, map, &grad_weights, &outputs[GRAD_BIAS], &in,
                                               &grad_out));
    results made;
    for (int i = 0; i < RESULT_COUNT; i++)
        made.values[i] = test_download(ctx, &outputs[i]);
    return made;
}

static voxen_context *threaded_context(int32_t threads)
{
    return test_context_with((voxen_context_options){.struct_size = sizeof(voxen_context_options),
                                                     .backend = VOXEN_BACKEND_CPU,
                                                     .threads = threads});
}

static void check_layer(voxen_context *ctx, const layer *shape, voxen_dtype dtype,
                        test_layout layout)
{
    const test_scope scope = test_scope_open();
    test_case("%d to %d channels, size %d, %s, %s", shape->in_channels, shape->out_channels,
              shape->size, voxen_dtype_name(dtype), test_layout_name(layout));
    voxen_context *reference = test_context(VOXEN_BACKEND_REFERENCE);
    const operands given = random_operands(shape, dtype);
    const operands absolute = absolute_operands(&given);
    const results want = run_layer(reference, shape, &given, VOXEN_F64, TEST_DENSE);
    const results magnitude = run_layer(reference, shape, &absolute, VOXEN_F64, TEST_DENSE);
    const results got = run_layer(ctx, shape, &given, dtype, layout);
    const int64_t volume = volume_of(shape);
    const int64_t terms[RESULT_COUNT] = {volume * shape->in_channels + 1,
                                         volume * shape->out_channels, shape->rows, shape->rows};
    for (int i = 0; i < RESULT_COUNT; i++)
        EXPECT_SUMS(RESULT_NAMES[i], got.values[i], want.values[i], magnitude.values[i], terms[i],
                    dtype);
    test_scope_close(scope);
}

static void check_route(voxen_context *ctx, voxen_route route)
{
    if (voxen_context_force_route(ctx, route) != VOXEN_OK)
        test_skip("%s", voxen_context_error(ctx));
    static const layer LAYERS[] = {
        /* Every width of a panel, whole and with a remainder. Lists of every short length. */
        {100, 0.15, 3, 1, 1, 1},
        {100, 0.15, 3, 1, 4, 32},
        {100, 0.15, 3, 1, 17, 7},
        {100, 0.15, 3, 1, 48, 20},
        {100, 0.15, 3, 1, 35, 64},
        {100, 0.3, 2, 2, 96, 61},
        /* Channels beyond one slab of weights, one patch of their gradient and one strip of sums.
         */
        {30, 0.3, 1, 1, 259, 263},
        /* Several blocks of rows, and lists long enough to be cut into pieces. */
        {2500, 0.3, 3, 1, 3, 5},
    };
    for (int i = 0; i < COUNT_OF(LAYERS); i++)
        for (int type = 0; type < TEST_FLOAT_TYPE_COUNT; type++)
            check_layer(ctx, &LAYERS[i], test_float_types[type],
                        (test_layout)((i + type) % TEST_LAYOUT_COUNT));

    const voxen_counters counters = voxen_context_counters(ctx);
    const int products = 3 * COUNT_OF(LAYERS) * TEST_FLOAT_TYPE_COUNT;
    for (voxen_route other = VOXEN_ROUTE_CPU_AVX512; other <= VOXEN_ROUTE_CPU_PORTABLE; other++)
        EXPECT_INT(counters.routes[other], other == route ? products : 0);
}

#if defined(__x86_64__)
CPU_TEST(route_avx512_matches_the_reference)
{
    check_route(ctx, VOXEN_ROUTE_CPU_AVX512);
}

CPU_TEST(route_avx2_matches_the_reference)
{
    check_route(ctx, VOXEN_ROUTE_CPU_AVX2);
}

CPU_TEST(route_of_arm_is_refused)
{
    EXPECT_ERROR(ctx, voxen_context_force_route(ctx, VOXEN_ROUTE_CPU_NEON), VOXEN_ERR_UNSUPPORTED,
                 "needs NEON");
}
#elif defined(__aarch64__)
CPU_TEST(route_neon_matches_the_reference)
{
    EXPECT(strstr(voxen_context_description(ctx), "NEON"), "NEON is not the default");
    check_route(ctx, VOXEN_ROUTE_CPU_NEON);
}
#endif

CPU_TEST(route_portable_matches_the_reference)
{
    check_route(ctx, VOXEN_ROUTE_CPU_PORTABLE);
}

CPU_TEST(route_of_a_gpu_is_refused)
{
    EXPECT_ERROR(ctx, voxen_context_force_route(ctx, VOXEN_ROUTE_GATHER_WGMMA),
                 VOXEN_ERR_UNSUPPORTED, voxen_route_name(VOXEN_ROUTE_GATHER_WGMMA));
}

static bool same_bits(test_values a, test_values b)
{
    return a.rows == b.rows && a.cols == b.cols &&
           memcmp(a.data, b.data, (size_t)(a.rows * a.cols) * sizeof *a.data) == 0;
}

static const int32_t THREAD_COUNTS[] = {2, 3, 7};

HOST_TEST(threads_do_not_change_a_convolution)
{
    static const layer LAYERS[] = {
        {9000, 0.2, 3, 1, 20, 36},
        {9000, 0.2, 2, 2, 8, 12},
        {200, 0.3, 3, 1, 24, 200}, /* So few rows that threads share them by columns. */
    };
    for (int i = 0; i < COUNT_OF(LAYERS); i++) {
        for (int type = 0; type < TEST_FLOAT_TYPE_COUNT; type++) {
            const test_scope scope = test_scope_open();
            const voxen_dtype dtype = test_float_types[type];
            const operands given = random_operands(&LAYERS[i], dtype);
            const results want =
                run_layer(threaded_context(1), &LAYERS[i], &given, dtype, TEST_DENSE);
            for (int t = 0; t < COUNT_OF(THREAD_COUNTS); t++) {
                test_case("layer %d, %s, %d threads", i, voxen_dtype_name(dtype), THREAD_COUNTS[t]);
                const results got = run_layer(threaded_context(THREAD_COUNTS[t]), &LAYERS[i],
                                              &given, dtype, TEST_DENSE);
                for (int r = 0; r < RESULT_COUNT; r++)
                    EXPECT(same_bits(got.values[r], want.values[r]), "%s differs", RESULT_NAMES[r]);
            }
            test_scope_close(scope);
        }
    }
}

static int running_threads(void)
{
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks)
        test_skip("/proc does not list this process's threads");
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(tasks));)
        count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

enum { CHILD_OK, CHILD_FAILED, CHILD_DIFFERS, CHILD_HAS_NO_HELPERS, CHILD_SECONDS = 60 };

/* A child must not report through Criterion, so it answers with its exit status. */
static int convolve_in_child(voxen_context *ctx, voxen_kernel_map *map, const voxen_matrix *out,
                             const voxen_matrix *in, const voxen_weights *weights,
                             const voxen_matrix *want)
{
    alarm(CHILD_SECONDS);
    const int before = running_threads();
    if (voxen_conv_forward(ctx, map, out, in, weights, NULL) != VOXEN_OK)
        return CHILD_FAILED;
    if (memcmp(out->data, want->data, (size_t)(out->rows * out->cols) * sizeof(float)) != 0)
        return CHILD_DIFFERS;
    return running_threads() > before ? CHILD_OK : CHILD_HAS_NO_HELPERS;
}

static void expect_child_ok(pid_t child)
{
    int status = 0;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child, "fork or waitpid failed");
    if (EXPECT(WIFEXITED(status), "the child ended with signal %d", WTERMSIG(status)))
        EXPECT_INT(WEXITSTATUS(status), CHILD_OK);
}

HOST_TEST(threads_restart_after_fork)
{
    const layer shape = {5000, 0.2, 3, 1, 16, 16};
    const operands given = random_operands(&shape, VOXEN_F32);
    voxen_context *ctx = threaded_context(3);
    voxen_kernel_map *map =
        test_kernel_map(ctx, test_map(ctx, given.coordinates), NULL, voxen_window_cube(3, 1));
    const voxen_matrix in = test_upload(ctx, given.in, VOXEN_F32, TEST_DENSE);
    const voxen_matrix kernel = test_upload(ctx, given.weights, VOXEN_F32, TEST_DENSE);
    const voxen_weights weights = voxen_weights_from_matrix(&kernel, volume_of(&shape));
    const voxen_matrix want = test_output(ctx, in.rows, kernel.cols, VOXEN_F32, TEST_DENSE);
    const voxen_matrix out = test_output(ctx, in.rows, kernel.cols, VOXEN_F32, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_conv_forward(ctx, map, &want, &in, &weights, NULL));
    REQUIRE(running_threads() >= 3, "the parent has no helpers to lose");

    const pid_t child = fork();
    if (child == 0)
        _exit(convolve_in_child(ctx, map, &out, &in, &weights, &want));
    expect_child_ok(child);

    REQUIRE_OK(ctx, voxen_conv_forward(ctx, map, &out, &in, &weights, NULL));
    EXPECT(same_bits(test_download(ctx, &out), test_download(ctx, &want)), "the parent differs");
}

HOST_TEST(threads_of_the_parent_are_not_awaited_in_a_child)
{
    const voxen_context_options options = {.struct_size = sizeof options, .threads = 3};
    voxen_context *ctx = NULL;
    REQUIRE(voxen_context_create(&ctx, &options, NULL) == VOXEN_OK, "no context");
    const test_values values = test_zeros(2000, 100);
    const voxen_matrix from = voxen_host_matrix(values.data, values.rows, values.cols, VOXEN_F64);
    const voxen_matrix to = voxen_host_matrix(test_alloc(from.rows * from.cols, sizeof(float)),
                                              from.rows, from.cols, VOXEN_F32);
    const int before = running_threads();
    EXPECT_OK(ctx, voxen_matrix_copy(ctx, &to, &from));
    EXPECT_INT(running_threads(), before + 2);

    const pid_t child = fork();
    if (child == 0) {
        alarm(CHILD_SECONDS);
        voxen_context_destroy(ctx);
        _exit(CHILD_OK);
    }
    expect_child_ok(child);
    voxen_context_destroy(ctx);
}

HOST_TEST(threads_follow_the_affinity_mask)
{
    cpu_set_t before;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_getaffinity(0, sizeof before, &before) != 0 ||
        sched_setaffinity(0, sizeof one, &one) != 0)
        test_skip("the affinity mask cannot be changed");
    const char *by_default = voxen_context_description(threaded_context(0));
    const char *by_request = voxen_context_description(threaded_context(5));
    sched_setaffinity(0, sizeof before, &before);
    EXPECT(strstr(by_default, " 1 thread,"), "on one core: %s", by_default);
    EXPECT(strstr(by_request, " 5 threads,"), "five were asked for: %s", by_request);
}
