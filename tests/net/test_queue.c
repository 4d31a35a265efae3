/* Queued and replayed frames give the bits of ordinary ones, and report their limits afterwards. */
#include "harness/heap.h"
#include "harness/streams.h"
#include "net/support.h"

#include <math.h>
#include <string.h>

enum { POINTS = 4000, FIELDS = 4, CLASSES = 5, SIDE = 40, DENSE_SIDE = SIDE / 2, WIDE = 64 };

static const voxen_frame_field fields[FIELDS] = {{"x", 0, VOXEN_FIELD_F32},
                                                 {"y", 4, VOXEN_FIELD_F32},
                                                 {"z", 8, VOXEN_FIELD_F32},
                                                 {"intensity", 12, VOXEN_FIELD_F32}};
static const voxen_feature features[] = {{VOXEN_FEATURE_FIELD, "intensity", .scale = 1},
                                         {VOXEN_FEATURE_Z, .scale = 0.125}};

/* A runner and the pinned memory around it. */
typedef struct rig {
    voxen_context *ctx;
    void *stream;
    voxen_net *net;
    voxen_runner *runner;
    voxen_frame frame;
    float (*points)[FIELDS];
    int32_t *count;
    voxen_matrix classes, scores;
} rig;

static void destroy_runner(void *runner)
{
    voxen_runner_destroy(runner);
}

static voxen_context *context_with_stream(void **stream, const voxen_context *like)
{
    *stream = test_on_cuda(like) ? test_stream() : NULL;
    return test_context_with(
        (voxen_context_options){.backend = voxen_context_backend(like), .stream = *stream});
}

static rig make_rig(const voxen_context *like, graph_builder *builder, voxen_dtype dtype,
                    const voxen_voxel_grid *grid)
{
    rig made = {0};
    voxen_context *ctx = made.ctx = context_with_stream(&made.stream, like);
    voxen_net *net = made.net = builder ? net_build(ctx, builder, NULL)
                                        : net_tiny_minkunet(ctx, COUNT_OF(features), CLASSES);
    const voxen_preprocessing how = {sizeof how, grid ? 0 : 1, COUNT_OF(features), features,
                                     .grid = grid};
    const voxen_runner_options options = {sizeof options, POINTS, grid ? POINTS / 2 : POINTS, dtype,
                                          .preprocessing = &how};
    REQUIRE_OK(
        ctx, voxen_runner_create(ctx, &made.runner, net_randomize(ctx, net, VOXEN_F32), &options));
    test_defer(destroy_runner, made.runner);
    made.points = test_pinned(ctx, POINTS * sizeof *made.points);
    made.count = test_pinned(ctx, sizeof *made.count);
    made.frame = (voxen_frame){sizeof made.frame,   made.points, .points = POINTS,
                               sizeof *made.points, FIELDS,      fields};
    made.classes =
        voxen_host_matrix(test_pinned(ctx, POINTS * sizeof(int32_t)), POINTS, 1, VOXEN_I32);
    made.scores = voxen_host_matrix(test_pinned(ctx, sizeof(float) * POINTS * CLASSES), POINTS,
                                    CLASSES, VOXEN_F32);
    return made;
}

/* The points past the count would change the result. */
static void receive(const rig *r, int32_t count, double side)
{
    test_random random = {(uint64_t)count};
    for (int i = 0; i < POINTS * FIELDS; i++)
        r->points[i / FIELDS][i % FIELDS] =
            i % 97 == 5 ? NAN : (float)test_uniform(&random, 0, i % FIELDS < 3 ? side : 1);
    *r->count = count;
}

static voxen_status queue_labels(const rig *r)
{
    return voxen_runner_queue(r->ctx, r->runner, &r->classes, NULL, &r->scores, &r->frame,
                              r->count);
}

/* The latest results are an ordinary frame's, followed by those of skipped points. */
static void expect_ordinary_labels(const rig *r)
{
    voxen_frame frame = r->frame;
    frame.points = *r->count;
    int32_t *classes = memset(test_alloc(POINTS, sizeof *classes), 0xff, POINTS * sizeof *classes);
    float *scores = test_alloc(POINTS, CLASSES * sizeof *scores);
    const voxen_matrix want[] = {voxen_host_matrix(classes, frame.points, 1, VOXEN_I32),
                                 voxen_host_matrix(scores, frame.points, CLASSES, VOXEN_F32)};
    REQUIRE_OK(r->ctx, voxen_runner_label(r->ctx, r->runner, &want[0], NULL, &want[1], &frame));
    EXPECT(frame.points == 0 || classes[0] >= 0, "the first point has no class");
    EXPECT(memcmp(classes, r->classes.data, POINTS * sizeof *classes) == 0, "the classes differ");
    EXPECT(memcmp((void *)scores, r->scores.data, sizeof *scores * POINTS * CLASSES) == 0,
           "the scores differ");
}

/* Wide layers, both kinds of pool, a depthwise layer, a hashed table, and operators on rows. */
static int32_t assorted(voxen_net *net, voxen_value *outputs, const void *argument)
{
    (void)argument;
    const voxen_window cube = voxen_window_cube(3, 1), down = voxen_window_cube(2, 2);
    voxen_window up = down, dilated = cube;
    up.transposed = true, dilated.dilation[0] = 4;
    const voxen_value input = voxen_net_input(net, "", COUNT_OF(features));
    voxen_value fine = voxen_net_conv(net, "stem", input, WIDE, &cube, true);
    const voxen_value thirds = NODE(net, "pool", (fine), {"size", NUMBER(3)}, {"stride", NUMBER(3)},
                                    {"by_cell", NUMBER(1)});
    fine = voxen_net_add(net, fine,
                         NODE(net, "pool", (thirds), {"size", NUMBER(3)}, {"stride", NUMBER(3)},
                              {"by_cell", NUMBER(1)}, {"transposed", NUMBER(1)}));
    voxen_value x = NODE(net, "pool", (fine), {"size", NUMBER(2)}, {"stride", NUMBER(2)},
                         {"by_cell", NUMBER(1)});
    x = voxen_net_conv(net, "dilated", voxen_net_linear(net, "up", x, 2 * WIDE, true), WIDE,
                       &dilated, false);
    x = NODE(net, "pool", (x), {"size", NUMBER(3)}, {"reduction", NUMBER(VOXEN_REDUCE_MAX)});
    x = voxen_net_append(net, &(voxen_node){"channelwise", "depthwise", 1, &x, 1,
                                            &(voxen_attribute){"size", NUMBER(3)}});
    x = voxen_net_append(net, &(voxen_node){"layer_norm", "norm", 1, .inputs = &x});
    x = voxen_net_concat(net, voxen_net_conv(net, "back", x, WIDE, &up, false), fine);
    outputs[0] = voxen_net_linear(net, "head", voxen_net_relu(net, x), CLASSES, true);
    return 1;
}

static const struct {
    int32_t count;
    double side;
} scans[] = {{1500, 20}, {POINTS, 500}, {1, 9}, {0, 9}, {POINTS, 12}, {129, 3}, {3000, 40}};

FAST_BACKEND_TEST(queued_frame_has_the_bits_of_an_ordinary_one_and_takes_no_memory)
{
    for (int kind = 0; kind < 4; kind++) {
        const rig r =
            make_rig(ctx, kind / 2 ? assorted : NULL, kind % 2 ? VOXEN_F16 : VOXEN_F32, NULL);
        /* The second round has its kernels loaded, which CUDA does on first use. */
        for (int i = 0; i < 2 * COUNT_OF(scans); i++) {
            test_case("network %d, frame %d", kind, i);
            receive(&r, scans[i % COUNT_OF(scans)].count, scans[i % COUNT_OF(scans)].side);
            const int64_t calls = test_heap_calls();
            const voxen_status status = queue_labels(&r);
            EXPECT(i < COUNT_OF(scans) || test_heap_calls() == calls, "the heap was used");
            REQUIRE_OK(r.ctx, status);
            REQUIRE_OK(r.ctx, voxen_runner_check(r.ctx, r.runner));
            expect_ordinary_labels(&r);
        }
    }
    const int64_t calls = test_heap_calls();
    test_context(VOXEN_BACKEND_CPU);
    EXPECT(test_heap_calls() > calls, "the library's allocations are not counted");
}

/* A capture fails on any wait, and on any allocation of CUDA's that is not in stream order. */
CUDA_TEST(queued_frame_replays_on_scans_of_other_sizes)
{
    for (int kind = 0; kind < 4; kind++) {
        const rig r =
            make_rig(ctx, kind / 2 ? assorted : NULL, kind % 2 ? VOXEN_F16 : VOXEN_F32, NULL);
        test_begin_capture(r.stream);
        EXPECT_OK(r.ctx, queue_labels(&r));
        void *graph = test_end_capture(r.stream);
        for (int i = 0; i < COUNT_OF(scans); i++) {
            test_case("network %d, frame %d", kind, i);
            receive(&r, scans[i].count, scans[i].side);
            test_replay(graph, r.stream);
            REQUIRE_OK(r.ctx, voxen_runner_check(r.ctx, r.runner));
            expect_ordinary_labels(&r);
        }
    }
}

CUDA_TEST(captured_frame_outlasts_other_runners_and_takes_new_weights)
{
    const rig r = make_rig(ctx, NULL, VOXEN_F16, NULL);
    receive(&r, POINTS, 20);
    test_begin_capture(r.stream);
    EXPECT_OK(r.ctx, queue_labels(&r));
    void *graph = test_end_capture(r.stream);
    const voxen_dtype dtypes[] = {VOXEN_F32, VOXEN_F16};
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        voxen_runner *other;
        const voxen_runner_options options = {sizeof options, POINTS, .dtype = dtypes[i]};
        REQUIRE_OK(r.ctx, voxen_net_initialize(r.ctx, r.net, VOXEN_F32, 5 + (uint64_t)i));
        REQUIRE_OK(r.ctx, voxen_runner_create(r.ctx, &other, r.net, &options));
        voxen_runner_destroy(other);
        test_replay(graph, r.stream);
        REQUIRE_OK(r.ctx, voxen_runner_check(r.ctx, r.runner));
        expect_ordinary_labels(&r);
    }
}

CUDA_TEST(queued_frame_refuses_pageable_memory_and_reports_a_far_point)
{
    rig r = make_rig(ctx, NULL, VOXEN_F16, NULL);
    receive(&r, POINTS, 20);
    r.points[7][0] = 1e6F;
    EXPECT_OK(r.ctx, queue_labels(&r));
    EXPECT_ERROR(r.ctx, voxen_runner_check(r.ctx, r.runner), VOXEN_ERR_RANGE, "from the origin");
    r.classes.data = test_alloc(POINTS, sizeof(int32_t));
    EXPECT_ERROR(r.ctx, queue_labels(&r), VOXEN_ERR_UNSUPPORTED, "pinned");
}

/* Its first output labels the points. The second has up to 8 times the rows, as in spconv. */
static int32_t detector(voxen_net *net, voxen_value *outputs, const void *argument)
{
    (void)argument;
    double offsets[27][3];
    for (int i = 0; i < 27 * 3; i++)
        offsets[i / 3][i % 3] = i / 3 / (int[]){9, 3, 1}[i % 3] % 3 - 1;
    const voxen_value input = voxen_net_append(
        net, &(voxen_node){"input", "", .attribute_count = 2,
                           (voxen_attribute[]){{"channels", NUMBER(2)}, {"shape", NUMBER(SIDE)}}});
    const voxen_attribute down[] = {{"out_channels", NUMBER(CLASSES)},
                                    {"offsets", 27 * 3, *offsets},
                                    {"scale", NUMBER(2)},
                                    {"upper", NUMBER(DENSE_SIDE - 1)}};
    outputs[0] = voxen_net_linear(net, "head", input, CLASSES, true);
    outputs[1] =
        voxen_net_append(net, &(voxen_node){"conv", "down", 1, &input, COUNT_OF(down), down});
    return 2;
}

static test_values dense_by_hand(const rig *r, const voxen_port *port)
{
    enum { CELLS = DENSE_SIDE * DENSE_SIDE * DENSE_SIDE };
    voxen_frame frame = r->frame;
    frame.points = *r->count;
    REQUIRE_OK(r->ctx, voxen_runner_label(r->ctx, r->runner, NULL, NULL, NULL, &frame));
    const voxen_tensor *output = voxen_runner_output(r->runner, port->index);
    const test_values sites = test_coordinates(r->ctx, output->map);
    const test_values rows = test_download(r->ctx, &output->features);
    const test_values dense = test_zeros(1, (int64_t)CLASSES * CELLS);
    for (int64_t i = 0; i < rows.rows * CLASSES; i++) {
        const double *site = test_row(sites, i / CLASSES);
        const int64_t cell = (int64_t)((site[1] * DENSE_SIDE + site[2]) * DENSE_SIDE + site[3]);
        dense.data[port->layout == VOXEN_LAYOUT_CHANNELS_LAST ? cell * CLASSES + i % CLASSES
                                                              : i % CLASSES * CELLS + cell] =
            rows.data[i];
    }
    return dense;
}

static voxen_status write_and_check(const rig *r, const voxen_matrix *dense, const voxen_port *port)
{
    const voxen_status status = voxen_runner_dense(r->ctx, r->runner, dense, port);
    return status != VOXEN_OK ? status : voxen_runner_check(r->ctx, r->runner);
}

BACKEND_TEST(queued_frame_gives_a_detector_its_dense_output)
{
    const voxen_voxel_grid grid = {{1, 0.5, 1}, {0, 2, 0}, {SIDE, 22, SIDE}, {2, 1, 0}, 2, 250};
    const rig r = make_rig(ctx, detector, VOXEN_F16, &grid);
    voxen_port port = {"map", 1, .spatial_shape = {DENSE_SIDE, DENSE_SIDE, DENSE_SIDE}};
    for (int i = 0; i < COUNT_OF(scans); i++) {
        test_case("frame %d", i);
        port.layout = i % 2 ? VOXEN_LAYOUT_CHANNELS_FIRST : VOXEN_LAYOUT_CHANNELS_LAST;
        receive(&r, scans[i].count, scans[i].side);
        const test_values want = dense_by_hand(&r, &port);
        for (int is_queued = 0; is_queued < 2; is_queued++) {
            const voxen_matrix dense = test_output(r.ctx, 1, want.cols, VOXEN_F32, TEST_DENSE);
            if (is_queued)
                REQUIRE_OK(r.ctx, queue_labels(&r));
            REQUIRE_OK(r.ctx, write_and_check(&r, &dense, &port));
            EXPECT_EQUAL("dense", test_download(r.ctx, &dense), want);
        }
    }
    const voxen_matrix dense = test_output(r.ctx, 1, 40000, VOXEN_F16, TEST_DENSE);
    const voxen_matrix kernel = net_find(r.net, "down.kernel")->value;
    net_write(r.ctx, &kernel, test_filled(kernel.rows, kernel.cols, 1e4));
    REQUIRE_OK(r.ctx, voxen_net_freeze(r.ctx, r.net, VOXEN_F16));
    REQUIRE_OK(r.ctx, queue_labels(&r));
    EXPECT_ERROR(r.ctx, write_and_check(&r, &dense, &port), VOXEN_ERR_RANGE, "overflowed");
    receive(&r, 1, 9);
    r.points[0][1] = 9, r.points[0][2] = 20;
    REQUIRE_OK(r.ctx, queue_labels(&r));
    const voxen_matrix small = test_output(r.ctx, 1, 8L * CLASSES, VOXEN_F32, TEST_DENSE);
    EXPECT_ERROR(r.ctx, voxen_runner_dense(r.ctx, r.runner, &small, &port), VOXEN_ERR_ARGUMENT,
                 "40000 columns");
    port = (voxen_port){"small", 1, .spatial_shape = {2, 2, 2}};
    EXPECT_ERROR(r.ctx, write_and_check(&r, &small, &port), VOXEN_ERR_RANGE, "outside the dense");
}

BACKEND_TEST(queued_frame_beyond_a_limit_is_reported_and_the_next_one_runs)
{
    static const struct {
        int32_t count;
        double side;
        const char *words;
    } faults[] = {{POINTS + 1, 9, "count, 4001,"},
                  {-1, 9, "count, -1,"},
                  {POINTS, SIDE, "max_rows is 4000"},
                  {50, 2 * SIDE, "spatial shape"}};
    const rig r = make_rig(ctx, detector, VOXEN_F32, NULL);
    for (int i = 0; i < COUNT_OF(faults); i++) {
        test_case("%s", faults[i].words);
        receive(&r, faults[i].count, faults[i].side);
        REQUIRE_OK(r.ctx, queue_labels(&r));
        REQUIRE_OK(r.ctx, voxen_context_synchronize(r.ctx));
        for (int point = 0; point < POINTS; point++)
            EXPECT_INT(((const int32_t *)r.classes.data)[point], -1);
        receive(&r, 900, 12);
        REQUIRE_OK(r.ctx, queue_labels(&r));
        EXPECT_ERROR(r.ctx, voxen_runner_check(r.ctx, r.runner), VOXEN_ERR_RANGE, faults[i].words);
        EXPECT_OK(r.ctx, voxen_runner_check(r.ctx, r.runner));
        expect_ordinary_labels(&r);
    }
}

static int32_t with_statistics(voxen_net *net, voxen_value *outputs, const void *argument)
{
    (void)argument;
    const voxen_value input = voxen_net_input(net, "", COUNT_OF(features));
    outputs[0] =
        voxen_net_append(net, &(voxen_node){"instance_norm", "culprit", 1, .inputs = &input});
    return 1;
}

FAST_BACKEND_TEST(queued_frame_refuses_a_layer_that_padding_would_change)
{
    const rig r = make_rig(ctx, with_statistics, VOXEN_F32, NULL);
    EXPECT_ERROR(r.ctx, queue_labels(&r), VOXEN_ERR_UNSUPPORTED, "culprit");
}
