/* A sensor's frames give what their usable points give when they are preprocessed by hand. */
#include "harness/allocator.h"
#include "net/support.h"

#include <math.h>
#include <string.h>

enum { CHANNELS = 3, CLASSES = 5, POINTS = 600, STEP = 23 };

/* Nothing is aligned in most points. */
static const voxen_frame_field fields[] = {{"ring", 0, VOXEN_FIELD_U8},
                                           {"z", 1, VOXEN_FIELD_F64},
                                           {"x", 9, VOXEN_FIELD_F32},
                                           {"y", 13, VOXEN_FIELD_I16},
                                           {"intensity", 19, VOXEN_FIELD_F32}};
static const voxen_feature features[CHANNELS] = {{VOXEN_FEATURE_FIELD, "intensity", 0.25, 2, 0},
                                                 {VOXEN_FEATURE_RANGE, .scale = 0.125},
                                                 {VOXEN_FEATURE_Z, .offset = -1, .scale = 1}};

static void destroy_runner(void *runner)
{
    voxen_runner_destroy(runner);
}

/* The model's unit is half a metre, and its voxels are 1.5 m. */
static voxen_runner *make_runner(voxen_context *ctx, voxen_dtype dtype, bool from_lowest)
{
    const voxen_preprocessing how = {sizeof how, 3, CHANNELS, features, from_lowest, .unit = 0.5};
    const voxen_runner_options options = {sizeof options, POINTS, .dtype = dtype,
                                          .preprocessing = &how};
    voxen_net *net = net_randomize(ctx, net_tiny_minkunet(ctx, CHANNELS, CLASSES), VOXEN_F32);
    voxen_runner *runner = NULL;
    REQUIRE_OK(ctx, voxen_runner_create(ctx, &runner, net, &options));
    test_defer(destroy_runner, runner);
    return runner;
}

static bool is_spoilt(int64_t point, int period)
{
    return period && point % period == 0;
}

/* x, y, z and the intensity. Every `period`th point has one of four faults. */
static voxen_frame pack(test_values points, int period)
{
    char *bytes = test_alloc(POINTS + 1, STEP);
    for (int64_t i = 0; i < points.rows; i++) {
        const double *row = test_row(points, i);
        const int64_t fault = is_spoilt(i, period) ? i / period % 4 : -1;
        const float x = fault == 0 ? NAN : fault == 1 ? 1e12F : (float)row[0];
        const int16_t y = (int16_t)row[1];
        const double z = fault == 2 ? -INFINITY : row[2];
        const float intensity = fault == 3 ? 1e35F : (float)row[3];
        memcpy(bytes + i * STEP + fields[1].offset, &z, sizeof z);
        memcpy(bytes + i * STEP + fields[2].offset, &x, sizeof x);
        memcpy(bytes + i * STEP + fields[3].offset, &y, sizeof y);
        memcpy(bytes + i * STEP + fields[4].offset, &intensity, sizeof intensity);
    }
    return (voxen_frame){sizeof(voxen_frame),
                         bytes,
                         .points = points.rows,
                         .point_step = STEP,
                         .field_count = COUNT_OF(fields),
                         .fields = fields};
}

/* With a row for each usable point. */
static test_values scores_by_hand(voxen_context *ctx, voxen_runner *runner, test_values points,
                                  int period, bool from_lowest)
{
    test_values sites = test_zeros(points.rows, 4), values = test_zeros(points.rows, CHANNELS);
    sites.rows = values.rows = 0;
    for (int64_t i = 0; i < points.rows; i++) {
        const double *row = test_row(points, i);
        if (is_spoilt(i, period))
            continue;
        for (int axis = 0; axis < 3; axis++)
            test_row(sites, sites.rows)[1 + axis] = floor(row[axis] / 1.5);
        const double own[CHANNELS] = {2 * row[3] - 0.5, hypot(row[0], row[1]) / 4, 2 * row[2] + 1};
        memcpy(test_row(values, values.rows++), own, sizeof own);
        sites.rows++;
    }
    for (int col = 1; from_lowest && col < 4; col++) {
        double lowest = INFINITY;
        for (int64_t i = 0; i < sites.rows; i++)
            lowest = fmin(lowest, test_row(sites, i)[col]);
        for (int64_t i = 0; i < sites.rows; i++)
            test_row(sites, i)[col] -= lowest;
    }
    const voxen_matrix coordinates = test_upload(ctx, sites, VOXEN_I32, TEST_DENSE);
    const voxen_matrix inputs = test_upload(ctx, values, VOXEN_F32, TEST_DENSE);
    const voxen_matrix scores = test_output(ctx, sites.rows, CLASSES, VOXEN_F32, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_runner_run(ctx, runner, &scores, &coordinates, &inputs));
    return test_download(ctx, &scores);
}

static void check_frame(voxen_context *ctx, voxen_runner *runner, voxen_frame frame,
                        test_values usable, int period)
{
    const test_values classes = test_filled(frame.points, 1, -1),
                      shares = test_zeros(frame.points, 1);
    const test_values scores = test_zeros(frame.points, CLASSES);
    for (int64_t i = 0, next = 0; i < frame.points; i++) {
        if (is_spoilt(i, period))
            continue;
        const double *row =
            memcpy(test_row(scores, i), test_row(usable, next++), CLASSES * sizeof *row);
        int best = 0;
        double sum = 0;
        for (int col = 0; col < CLASSES; col++)
            best = row[col] > row[best] ? col : best;
        for (int col = 0; col < CLASSES; col++)
            sum += exp(row[col] - row[best]);
        classes.data[i] = best, shares.data[i] = 1 / sum;
    }
    const voxen_matrix got[] = {
        test_output(ctx, frame.points, 1, VOXEN_I32, TEST_PADDED),
        test_output(ctx, frame.points, 1, VOXEN_F32, TEST_DENSE),
        test_output(ctx, frame.points, CLASSES, VOXEN_F32, TEST_MISALIGNED)};
    REQUIRE_OK(ctx, voxen_runner_label(ctx, runner, &got[0], &got[1], &got[2], &frame));
    EXPECT_EQUAL("classes", test_download(ctx, &got[0]), classes);
    /* A sum in double may differ from one in f32 in its last bit. */
    EXPECT_WITHIN("confidences", test_download(ctx, &got[1]), shares, 1e-5);
    EXPECT_WITHIN("scores", test_download(ctx, &got[2]), scores, 1e-5);
}

BACKEND_TEST(frame_gives_the_labels_of_its_usable_points)
{
    static const struct {
        int64_t points;
        int period;
    } cases[] = {{POINTS, 0}, {POINTS, 7}, {1, 0}, {0, 0}, {9, 1}};
    test_random random = {3};
    for (int from_lowest = 0; from_lowest < 2; from_lowest++) {
        voxen_runner *runner = make_runner(ctx, from_lowest ? VOXEN_F16 : VOXEN_F32, from_lowest);
        for (int i = 0; i < COUNT_OF(cases); i++) {
            test_case("case %d, from_lowest %d", i, from_lowest);
            const test_values points = test_random_integers(&random, cases[i].points, 4, -7, 7);
            const test_values want =
                scores_by_hand(ctx, runner, points, cases[i].period, from_lowest);
            voxen_frame frame = pack(points, cases[i].period);
            check_frame(ctx, runner, frame, want, cases[i].period);

            const voxen_matrix words =
                voxen_host_matrix((void *)frame.data, POINTS * STEP / 4, 1, VOXEN_I32);
            const voxen_matrix copy = test_output(ctx, words.rows, 1, VOXEN_I32, TEST_DENSE);
            REQUIRE_OK(ctx, voxen_matrix_copy(ctx, &copy, &words));
            frame.data = copy.data, frame.device = copy.device;
            check_frame(ctx, runner, frame, want, cases[i].period);
        }
    }
}

FAST_BACKEND_TEST(frame_faults_are_named_and_the_next_one_runs)
{
    test_allocator *allocator;
    voxen_context *robot = test_watched_context(&allocator, ctx);
    voxen_runner *runner = make_runner(robot, VOXEN_F32, false);
    const int64_t calls = allocator->calls;
    const voxen_frame good =
        pack(test_random_integers(&(test_random){1}, POINTS, 4, -9999, 9999), 0);
    const voxen_matrix classes = voxen_host_matrix(test_alloc(POINTS, 4), POINTS, 1, VOXEN_I32);
    voxen_frame bad[] = {good, good, good, good, good};
    bad[0].points++, bad[1].field_count--, bad[2].point_step--, bad[3].point_step = 65,
                                                                bad[4].points--;
    const voxen_status statuses[] = {VOXEN_ERR_RANGE, VOXEN_ERR_NOT_FOUND, VOXEN_ERR_ARGUMENT,
                                     VOXEN_ERR_RANGE, VOXEN_ERR_ARGUMENT};
    const char *words[] = {"max_points", "no field \"intensity\"", "ends beyond", "max_point_step",
                           "classes must be"};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        EXPECT_ERROR(robot, voxen_runner_label(robot, runner, &classes, NULL, NULL, &bad[i]),
                     statuses[i], words[i]);
        EXPECT_OK(robot, voxen_runner_label(robot, runner, &classes, NULL, NULL, &good));
    }
    EXPECT_INT(allocator->calls, calls);
}

/* Each point's scores are its voxel's features. */
static voxen_runner *make_mirror(voxen_context *ctx, const voxen_preprocessing *how)
{
    voxen_net *net = net_empty(ctx, 3);
    const voxen_value input = voxen_net_input(net, "", how->feature_count);
    REQUIRE_OK(ctx, voxen_net_finish(ctx, net, &input, 1));
    REQUIRE_OK(ctx, voxen_net_initialize(ctx, net, VOXEN_F32, 0));
    const voxen_runner_options options = {sizeof options, POINTS, .preprocessing = how};
    voxen_runner *runner = NULL;
    REQUIRE_OK(ctx, voxen_runner_create(ctx, &runner, net, &options));
    test_defer(destroy_runner, runner);
    return runner;
}

static test_values mirror_features(voxen_context *ctx, voxen_runner *runner, test_values points)
{
    const voxen_frame frame = pack(points, 0);
    const voxen_matrix scores = test_output(ctx, points.rows, 1, VOXEN_F32, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_runner_label(ctx, runner, NULL, NULL, &scores, &frame));
    return test_download(ctx, &scores);
}

static const voxen_feature intensity = {VOXEN_FEATURE_FIELD, "intensity", .scale = 1};

BACKEND_TEST(frame_in_a_grid_keeps_the_first_points_of_the_first_voxels)
{
    const voxen_voxel_grid grid = {{0.5, 2, 1}, {-1, 0, -2}, {1, 6, 0}, {2, 1, 0}, 2, 3};
    const voxen_preprocessing how = {sizeof how, 0, 1, &intensity, .grid = &grid};
    voxen_runner *runner = make_mirror(ctx, &how);
    double points[][4] = {{1, 0, -1, 100},   {0.9, 5, -0.1, 1}, {-1, 0, -2, 7},    {0.5, 4, -1, 2},
                          {0.7, 4, -1, 900}, {0, -1, -1, 100},  {0, 3, -1.5, NAN}, {0, 3, -1.5, 5},
                          {0, 0, -1, 100},   {-0.6, 1, -2, 8}};
    double means[] = {0, 1.5, 7.5, 1.5, 1.5, 0, 0, 5, 0, 7.5};
    double sites[][4] = {{0, 1, 2, 3}, {0, 0, 0, 0}, {0, 0, 1, 2}};
    EXPECT_EQUAL("features", mirror_features(ctx, runner, (test_values){*points, 10, 4}),
                 ((test_values){means, 10, 1}));
    EXPECT_EQUAL("sites", test_coordinates(ctx, voxen_runner_output(runner, 0)->map),
                 ((test_values){*sites, 3, 4}));
}

BACKEND_TEST(frame_measures_heights_from_the_usable_points_nearby)
{
    const voxen_feature height = {VOXEN_FEATURE_HEIGHT, .offset = 1, .scale = 2, .cell_size = 4};
    const voxen_preprocessing how = {sizeof how, 0.5, 1, .features = &height};
    double points[][4] = {{1, 1, 3}, {-3, 7, -1}, {8, 1, -9}, {NAN, 1, -50}, {5, 0, 0.5}};
    double want[] = {2 * log(9) - 2, -2, -2, 0, 2 * log(20) - 2};
    EXPECT_WITHIN("heights",
                  mirror_features(ctx, make_mirror(ctx, &how), (test_values){*points, 5, 4}),
                  ((test_values){want, 5, 1}), 1e-6);
}

BACKEND_TEST(frame_averages_a_crowded_voxel)
{
    const voxen_preprocessing how = {sizeof how, 1, 1, .features = &intensity};
    const test_values points = test_zeros(POINTS, 4), want = test_zeros(POINTS, 1);
    for (int64_t i = 0; i < POINTS; i++) {
        test_row(points, i)[0] = (double)(i % 2), test_row(points, i)[3] = (double)i;
        want.data[i] = POINTS / 2.0 - 1 + (double)(i % 2);
    }
    EXPECT_EQUAL("means", mirror_features(ctx, make_mirror(ctx, &how), points), want);
}
