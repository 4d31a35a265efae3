/* Runners: the results of a plain pass, within limits and without the allocator. */
#include "harness/allocator.h"
#include "net/support.h"

enum { CHANNELS = 3, CLASSES = 5, MAX_POINTS = 600 };

#define LIMITS(...)                                                                                \
    (&(voxen_runner_options){.struct_size = sizeof(voxen_runner_options), __VA_ARGS__})

static void destroy_runner(void *runner)
{
    voxen_runner_destroy(runner);
}

static voxen_runner *make_runner(voxen_context *ctx, voxen_net *net,
                                 const voxen_runner_options *limits)
{
    voxen_runner *runner = NULL;
    REQUIRE_OK(ctx, voxen_runner_create(ctx, &runner, net, limits));
    test_defer(destroy_runner, runner);
    return runner;
}

typedef struct frame {
    voxen_matrix coordinates, features, scores;
} frame;

static frame frame_of(voxen_context *ctx, test_values points, voxen_dtype dtype)
{
    const test_values values =
        test_random_values(&(test_random){7}, points.rows, CHANNELS, VOXEN_BF16);
    return (frame){test_upload(ctx, points, VOXEN_I32, TEST_DENSE),
                   test_upload(ctx, values, VOXEN_F32, TEST_PADDED),
                   test_output(ctx, points.rows, CLASSES, dtype, TEST_MISALIGNED)};
}

static voxen_status run_frame(voxen_context *ctx, voxen_runner *runner, const frame *f)
{
    return voxen_runner_run(ctx, runner, &f->scores, &f->coordinates, &f->features);
}

static test_values plain_scores(voxen_context *ctx, voxen_net *net, const frame *f)
{
    const voxen_dtype dtype = f->scores.dtype;
    voxen_map *map;
    voxen_point_map *links = test_point_map(ctx, &map, &f->coordinates, NULL);
    const voxen_matrix means =
        test_output(ctx, test_map_rows(ctx, map), CHANNELS, VOXEN_F32, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_quantize(ctx, links, &means, &f->features, VOXEN_REDUCE_MEAN));
    voxen_tensor input = {map, .features =
                                   test_upload(ctx, test_download(ctx, &means), dtype, TEST_DENSE)};
    const voxen_run *run = net_forward(ctx, net, (net_inputs){1, &input, {0}}, VOXEN_RUN_INFERENCE);
    const voxen_matrix scores = test_output(ctx, f->scores.rows, CLASSES, dtype, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_slice(ctx, links, &scores, &voxen_run_output(run, 0)->features));
    return test_download(ctx, &scores);
}

static test_values cloud_of_kind(test_random *random, int kind)
{
    enum { DUPLICATES, SOLID, SCATTERED, MANY_ITEMS, EMPTY, ANY };
    switch (kind) {
    case DUPLICATES:
        return test_random_integers(random, MAX_POINTS, 4, 0, 3);
    case SOLID:
        return test_cloud(random, MAX_POINTS, 3, 1, 0.9);
    case SCATTERED:
        return test_moved(test_cloud(random, MAX_POINTS, 3, 1, 0.5), 40, 0);
    case MANY_ITEMS:
        return test_cloud(random, MAX_POINTS, 3, MAX_POINTS / 2, 0.5);
    case EMPTY:
        return test_zeros(0, 4);
    default:
        return test_cloud(random, test_integer(random, 1, MAX_POINTS), 3, 1,
                          test_uniform(random, 0.001, 0.5));
    }
}

typedef voxen_net *net_maker(voxen_context *ctx, int32_t in_channels, int32_t classes);

static void check_frames(voxen_context *ctx, net_maker *make, int frames)
{
    const voxen_dtype dtypes[] = {VOXEN_F32, VOXEN_F16};
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        test_allocator *allocator;
        voxen_context *robot = test_watched_context(&allocator, ctx);
        voxen_net *plain = make(ctx, CHANNELS, CLASSES), *net = make(robot, CHANNELS, CLASSES);
        voxen_runner *runner =
            make_runner(robot, net, LIMITS(.max_points = MAX_POINTS, .dtype = dtypes[i]));
        const int64_t calls = allocator->calls;
        EXPECT(allocator->bytes >= (int64_t)voxen_runner_bytes(runner),
               "the block is not the allocator's");
        test_random random = {1};
        for (int kind = 0; kind < frames; kind++) {
            test_case("%s, frame %d", voxen_dtype_name(dtypes[i]), kind);
            const frame f = frame_of(ctx, cloud_of_kind(&random, kind), dtypes[i]);
            REQUIRE_OK(robot, run_frame(robot, runner, &f));
            EXPECT_EQUAL("scores", test_download(ctx, &f.scores), plain_scores(ctx, plain, &f));
            EXPECT_INT(allocator->calls, calls);
        }
    }
}

static voxen_net *unet(voxen_context *ctx, int32_t in_channels, int32_t classes)
{
    return net_randomize(ctx, net_tiny_minkunet(ctx, in_channels, classes), VOXEN_F32);
}

static voxen_net *litept(voxen_context *ctx, int32_t in_channels, int32_t classes)
{
    const voxen_transformer_options options = {sizeof options, "litept", in_channels, classes};
    voxen_net *net;
    REQUIRE_OK(ctx, voxen_net_create_transformer(ctx, &net, &options));
    REQUIRE_OK(ctx, voxen_net_initialize(ctx, net_own(net), VOXEN_F32, 1));
    return net;
}

FAST_BACKEND_TEST(runner_gives_the_bits_of_a_plain_pass_without_allocating)
{
    check_frames(ctx, unet, 12);
}

FAST_BACKEND_TEST(runner_does_so_for_a_transformer)
{
    check_frames(ctx, litept, 7);
}

FAST_BACKEND_TEST(runners_of_several_types_share_a_network)
{
    const voxen_dtype dtypes[] = {VOXEN_F16, VOXEN_F16, VOXEN_F32, VOXEN_BF16};
    test_allocator *allocator;
    voxen_context *robot = test_watched_context(&allocator, ctx);
    voxen_net *plain = unet(ctx, CHANNELS, CLASSES), *net = unet(robot, CHANNELS, CLASSES);
    voxen_runner *runners[COUNT_OF(dtypes)];
    for (int i = 0; i < COUNT_OF(dtypes); i++)
        runners[i] = make_runner(robot, net, LIMITS(.max_points = 20, .dtype = dtypes[i]));
    const test_values points = test_cloud(&(test_random){1}, 20, 3, 1, 0.5);
    for (uint64_t seed = 1; seed <= 2; seed++) {
        REQUIRE_OK(ctx, voxen_net_initialize(ctx, plain, VOXEN_F32, seed));
        REQUIRE_OK(robot, voxen_net_initialize(robot, net, VOXEN_F32, seed));
        const int64_t calls = allocator->calls;
        REQUIRE_OK(robot, voxen_net_freeze(robot, net, VOXEN_F32));
        for (int i = 0; i < COUNT_OF(dtypes); i++) {
            test_case("weights %d, runner %d", (int)seed, i);
            const frame f = frame_of(ctx, points, dtypes[i]);
            REQUIRE_OK(robot, run_frame(robot, runners[i], &f));
            EXPECT_EQUAL("scores", test_download(ctx, &f.scores), plain_scores(ctx, plain, &f));
        }
        EXPECT_INT(allocator->calls, calls); /* So the weights are where they were. */
    }
}

FAST_BACKEND_TEST(runner_keeps_the_tf32_setting_of_its_creation)
{
    voxen_net *net = litept(ctx, CHANNELS, CLASSES);
    const frame f = frame_of(ctx, test_cloud(&(test_random){1}, 20, 3, 1, 0.5), VOXEN_F32);
    voxen_runner *runners[2];
    test_values wanted[2];
    for (int allows = 0; allows < 2; allows++) {
        voxen_context_allow_tf32(ctx, allows);
        wanted[allows] = plain_scores(ctx, net, &f);
        runners[allows] = make_runner(ctx, net, LIMITS(.max_points = 20));
    }
    EXPECT(voxen_runner_bytes(runners[1]) < 2 * voxen_runner_bytes(runners[0]),
           "with TF32, frames pack their weights again");
    for (int allows = 0; allows < 2; allows++) {
        REQUIRE_OK(ctx, run_frame(ctx, runners[allows], &f));
        EXPECT_EQUAL("scores", test_download(ctx, &f.scores), wanted[allows]);
    }
}

/* The probes' features are zero, by which this network would prune everything. */
FAST_BACKEND_TEST(runner_takes_a_field_and_has_room_for_what_pruning_keeps)
{
    enum { FRAMES = 8, CORNERS = 8 };
    test_allocator *allocator;
    voxen_context *robot = test_watched_context(&allocator, ctx);
    voxen_net *plain = net_randomize(ctx, net_build(ctx, splat_and_prune, NULL), VOXEN_F32);
    voxen_net *net = net_randomize(robot, net_build(robot, splat_and_prune, NULL), VOXEN_F32);
    voxen_runner *runner;
    EXPECT_ERROR(robot, voxen_runner_create(robot, &runner, net, LIMITS(.max_points = MAX_POINTS)),
                 VOXEN_ERR_ARGUMENT, "set max_rows");
    runner = make_runner(
        robot, net, LIMITS(.max_points = MAX_POINTS, .max_rows = (int64_t)CORNERS * MAX_POINTS));
    const int64_t calls = allocator->calls;
    test_random random = {1};
    for (int kind = 0; kind < FRAMES; kind++) {
        test_case("frame %d", kind);
        const test_values points = test_moved(cloud_of_kind(&random, kind), 2, 0.25);
        frame f = frame_of(ctx, points, VOXEN_F32);
        EXPECT_ERROR(robot, run_frame(robot, runner, &f), VOXEN_ERR_ARGUMENT, "f32 or f64");
        f.coordinates = test_upload(ctx, points, kind % 2 ? VOXEN_F32 : VOXEN_F64, TEST_PADDED);
        REQUIRE_OK(robot, run_frame(robot, runner, &f));
        const voxen_point_field field = {test_manager(ctx, 3), f.coordinates};
        voxen_tensor input = {.features = f.features, .field = &field};
        const voxen_run *run = net_forward(ctx, plain, (net_inputs){1, &input, {0}}, 0);
        EXPECT_EQUAL("scores", test_download(ctx, &f.scores),
                     test_download(ctx, &voxen_run_output(run, 0)->features));
        EXPECT_INT(allocator->calls, calls);
    }
}

static int32_t growing(voxen_net *net, voxen_value *outputs, const void *argument)
{
    (void)argument;
    voxen_window window = voxen_window_cube(3, 1);
    window.expand = true;
    outputs[0] =
        voxen_net_conv(net, "grow", voxen_net_input(net, "", CHANNELS), CLASSES, &window, false);
    return 1;
}

FAST_BACKEND_TEST(runner_refuses_what_exceeds_its_limits_and_goes_on)
{
    enum { POINTS = 10, MAX_ROWS = 200 };
    test_allocator *allocator;
    voxen_context *robot = test_watched_context(&allocator, ctx);
    voxen_net *net = net_randomize(robot, net_build(robot, growing, NULL), VOXEN_F32);
    voxen_runner *runner;
    EXPECT_ERROR(robot, voxen_runner_create(robot, &runner, net, LIMITS(.max_points = POINTS)),
                 VOXEN_ERR_ARGUMENT, "set max_rows");
    EXPECT_ERROR(robot, voxen_runner_create(robot, &runner, net, LIMITS(.max_rows = POINTS)),
                 VOXEN_ERR_ARGUMENT, "max_points");
    runner = make_runner(robot, net, LIMITS(.max_points = POINTS, .max_rows = MAX_ROWS));
    const int64_t calls = allocator->calls;

    test_values row = test_zeros(POINTS + 1, 4);
    for (int i = 0; i <= POINTS; i++)
        test_row(row, i)[1] = i;
    const frame too_many = frame_of(ctx, row, VOXEN_F32);
    row.rows = POINTS;
    const frame fitting = frame_of(ctx, row, VOXEN_F32);
    const frame apart = frame_of(ctx, test_moved(row, 5, 0), VOXEN_F32);
    EXPECT_ERROR(robot, run_frame(robot, runner, &too_many), VOXEN_ERR_RANGE, "max_points is 10");
    EXPECT_ERROR(robot, run_frame(robot, runner, &apart), VOXEN_ERR_RANGE, "270 rows");
    EXPECT(!voxen_runner_output(runner, 0), "a refused frame has an output");
    EXPECT_ERROR(robot, run_frame(robot, runner, &fitting), VOXEN_ERR_ARGUMENT,
                 "voxen_runner_run: the first output is not on the input's voxels");
    REQUIRE_OK(robot,
               voxen_runner_run(robot, runner, NULL, &fitting.coordinates, &fitting.features));
    EXPECT_INT(voxen_runner_output(runner, 0)->features.rows, (POINTS + 2) * 9);
    EXPECT_INT(allocator->calls, calls);
}

CPU_TEST(runner_creation_survives_every_refused_allocation)
{
    test_allocator *allocator;
    voxen_context *robot = test_watched_context(&allocator, ctx);
    voxen_net *net = net_randomize(robot, net_build(robot, growing, NULL), VOXEN_F32);
    voxen_status status = VOXEN_ERR_MEMORY;
    int64_t refusals = 0;
    for (; status == VOXEN_ERR_MEMORY; refusals++) {
        voxen_runner *runner;
        allocator->fail_at = allocator->calls + refusals + 1;
        status = voxen_runner_create(robot, &runner, net, LIMITS(.max_points = 4, .max_rows = 50));
        voxen_runner_destroy(runner);
    }
    allocator->fail_at = 0;
    EXPECT_OK(robot, status);
    EXPECT(refusals > 10, "only %d allocations were refused", (int)refusals);
}
