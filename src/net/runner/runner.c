/* A runner works through a context of its own, whose allocator is an arena. */
#include "voxen/runner.h"

#include "coords/point_map.h"
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "net/graph.h"
#include "net/runner/arena.h"
#include "net/runner/idle.h"
#include "net/runner/sensor.h"
#include "voxen/quantize.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { SPARE_PARTS = 256, PARTS_PER_NODE = 16 };

/* Frames in which no two points ever share a voxel, by distance and by batch index, keep every
 * level full. A solid block has the most neighbours. */
typedef enum probe { SCATTERED, APART, SOLID, PROBE_COUNT } probe;

struct voxen_runner {
    voxen_net *net;
    voxen_runner_options limits;
    voxen_context *inner;
    voxen_arena arena;
    voxen_sensor sensor;

    /* The latest frame. */
    voxen_manager *manager;
    voxen_point_map *point_map;
    voxen_point_field field; /* If the network takes one. Its points are the runner's copy. */
    voxen_tensor input;
    voxen_run *run;
};

static const voxen_vertex *input_of(const voxen_net *net)
{
    return net->vertices[net->entries[0]];
}

static void drop_frame(voxen_runner *runner)
{
    voxen_run_destroy(runner->run);
    voxen_matrix_free(runner->inner, &runner->input.features);
    voxen_matrix_free(runner->inner, &runner->field.points);
    voxen_point_map_release(runner->point_map);
    voxen_map_release(runner->input.map);
    voxen_manager_release(runner->manager);
    runner->run = NULL, runner->point_map = NULL, runner->input.map = NULL, runner->manager = NULL;
}

static voxen_status copy_to_scratch(voxen_context *ctx, voxen_matrix *copy,
                                    const voxen_matrix *from, voxen_dtype dtype)
{
    VOXEN_TRY(voxen_scratch_matrix(ctx, copy, from->rows, from->cols, dtype, "a frame"));
    return voxen_matrix_copy(ctx, copy, from);
}

static voxen_status keep_copy(voxen_context *ctx, voxen_matrix *copy, const voxen_matrix *from,
                              voxen_dtype dtype)
{
    VOXEN_TRY(voxen_matrix_allocate(ctx, copy, from->rows, from->cols, dtype));
    return voxen_matrix_copy(ctx, copy, from);
}

/* Makes the input's map, and reduces the points into scratch. */
static voxen_status reduce_points(voxen_runner *runner, voxen_matrix *voxels,
                                  const voxen_matrix *sites, const voxen_matrix *points,
                                  voxen_reduction reduction)
{
    voxen_context *ctx = runner->inner;
    int64_t rows;
    VOXEN_TRY(voxen_map_insert(ctx, runner->manager, &runner->input.map, &runner->point_map, sites,
                               NULL));
    const voxen_pyramid *pyramid = &input_of(runner->net)->pyramid;
    VOXEN_TRY(voxen_map_stride_ahead(ctx, runner->input.map, pyramid->strides, pyramid->levels));
    VOXEN_TRY(voxen_map_rows(ctx, runner->input.map, &rows));
    VOXEN_TRY(voxen_scratch_matrix(ctx, voxels, rows, points->cols, points->dtype, "a frame"));
    return voxen_quantize(ctx, runner->point_map, voxels, points, reduction);
}

static voxen_status quantize(voxen_runner *runner, const voxen_matrix *coordinates,
                             const voxen_matrix *features)
{
    voxen_context *ctx = runner->inner;
    voxen_matrix sites, points, means;
    VOXEN_TRY(copy_to_scratch(ctx, &sites, coordinates, VOXEN_I32));
    VOXEN_TRY(copy_to_scratch(ctx, &points, features, voxen_wide_dtype(runner->limits.dtype)));
    VOXEN_TRY(reduce_points(runner, &means, &sites, &points, VOXEN_REDUCE_MEAN));
    return keep_copy(ctx, &runner->input.features, &means, runner->limits.dtype);
}

/* See voxen_frame_job. */
static voxen_status average_terms(voxen_runner *runner, const voxen_matrix *sites,
                                  const voxen_matrix *terms)
{
    voxen_context *ctx = runner->inner;
    voxen_matrix both;
    VOXEN_TRY(reduce_points(runner, &both, sites, terms, VOXEN_REDUCE_SUM));
    const int64_t channels = both.cols / 2;
    const voxen_matrix sums = voxen_columns(&both, 0, channels),
                       counts = voxen_columns(&both, channels, channels);
    if (both.rows > 0)
        VOXEN_TRY(ctx->primitives->combine(
            ctx, &(voxen_combine_job){&sums, &sums, &counts, .arithmetic = VOXEN_DIVIDE}));
    return keep_copy(ctx, &runner->input.features, &sums, runner->limits.dtype);
}

static voxen_status make_field(voxen_runner *runner, const voxen_matrix *coordinates,
                               const voxen_matrix *features)
{
    runner->field.manager = runner->manager;
    runner->input.field = &runner->field;
    VOXEN_TRY(keep_copy(runner->inner, &runner->field.points, coordinates, coordinates->dtype));
    return keep_copy(runner->inner, &runner->input.features, features, runner->limits.dtype);
}

static bool scores_points(const voxen_runner *runner)
{
    return voxen_run_output(runner->run, 0)->map == runner->input.map;
}

static voxen_status check_scores(const voxen_runner *runner)
{
    if (scores_points(runner))
        return VOXEN_OK;
    return voxen_fail(runner->inner, VOXEN_ERR_ARGUMENT,
                      "the first output is not on the input's %s; use voxen_runner_output()",
                      runner->input.field ? "field" : "voxels");
}

static voxen_status write_scores(voxen_runner *runner, const voxen_matrix *scores, int64_t points)
{
    voxen_context *ctx = runner->inner;
    const voxen_tensor *output = voxen_run_output(runner->run, 0);
    VOXEN_TRY(check_scores(runner));
    if (output->field)
        return voxen_matrix_copy(ctx, scores, &output->features);
    voxen_matrix sliced;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &sliced, points, output->features.cols,
                                   output->features.dtype, "a frame's scores"));
    VOXEN_TRY(voxen_slice(ctx, runner->point_map, &sliced, &output->features));
    return voxen_matrix_copy(ctx, scores, &sliced);
}

typedef voxen_status input_maker(voxen_runner *runner, const voxen_matrix *coordinates,
                                 const voxen_matrix *features);

static input_maker *maker_for_matrices(const voxen_runner *runner)
{
    return input_of(runner->net)->layer.takes_field ? make_field : quantize;
}

static voxen_status run_frame(voxen_runner *runner, input_maker *make_input,
                              const voxen_matrix *coordinates, const voxen_matrix *features,
                              const voxen_matrix *stand_ins)
{
    voxen_context *ctx = runner->inner;
    voxen_net *net = runner->net;
    VOXEN_TRY(voxen_manager_create(ctx, &runner->manager, net->dims));
    VOXEN_TRY(VOXEN_CALL(ctx, make_input(runner, coordinates, features)));
    net->row_limit = stand_ins ? 0 : runner->limits.max_rows;
    net->stand_ins = stand_ins;
    const voxen_status status =
        voxen_net_forward(ctx, net, &runner->run, &runner->input, 1, VOXEN_RUN_INFERENCE);
    net->row_limit = 0;
    net->stand_ins = NULL;
    return status;
}

static voxen_status pass_on(voxen_context *ctx, const voxen_runner *runner, voxen_status status)
{
    return status == VOXEN_OK ? status
                              : voxen_fail(ctx, status, "%s", runner->inner->error.message);
}

static void put(const voxen_matrix *sites, int64_t index, int64_t value)
{
    if (sites->dtype == VOXEN_I32)
        ((int32_t *)sites->data)[index] = (int32_t)value;
    else
        ((double *)sites->data)[index] = (double)value;
}

static void lay_out_probe(const voxen_matrix *sites, const voxen_pyramid *pyramid, probe kind)
{
    const int32_t dims = (int32_t)sites->cols - 1;
    const int64_t side = (int64_t)ceil(pow((double)sites->rows, 1.0 / dims)) + 1;
    for (int32_t axis = 0; axis < dims; axis++) {
        int64_t spacing = 1, period = 1;
        for (int32_t level = 0; kind == SCATTERED && level < pyramid->levels; level++)
            spacing = (int64_t)fmin((double)spacing * pyramid->strides[level * dims + axis],
                                    INT32_MAX / (double)side);
        for (int32_t earlier = 0; earlier < axis; earlier++)
            period *= side;
        for (int64_t row = 0; row < sites->rows; row++) {
            const int64_t site = row * sites->cols;
            put(sites, site, kind == APART ? row : 0);
            put(sites, site + 1 + axis, kind == APART ? 0 : row / period % side * spacing);
        }
    }
}

/* `values` is zeroed host memory for the features or the scores of every point, in f64. */
static voxen_status run_probe(voxen_runner *runner, const voxen_matrix *sites, void *values)
{
    voxen_context *ctx = runner->inner;
    const voxen_net *net = runner->net;
    const int64_t points = runner->limits.max_points;
    voxen_matrix stand_ins, coordinates = *sites;
    coordinates.rows = points;
    VOXEN_TRY(copy_to_scratch(ctx, &stand_ins, sites, sites->dtype));
    const voxen_matrix features =
        voxen_host_matrix(values, points, input_of(net)->layer.result.channels, VOXEN_F64);
    VOXEN_TRY(run_frame(runner, maker_for_matrices(runner), &coordinates, &features, &stand_ins));
    const voxen_tensor *output = voxen_run_output(runner->run, 0);
    const voxen_matrix scores = voxen_host_matrix(values, points, output->features.cols, VOXEN_F64);
    return scores_points(runner) ? write_scores(runner, &scores, points) : VOXEN_OK;
}

/* A frame can be solid in places and scattered in others, so it gets the room of both. */
static voxen_status reserve(voxen_context *ctx, voxen_runner *runner)
{
    const voxen_net *net = runner->net;
    const int64_t rows = runner->limits.max_rows, cols = 1 + net->dims;
    const int64_t channels = (int64_t)input_of(net)->layer.result.channels +
                             net->vertices[net->outputs[0]]->layer.result.channels;
    const voxen_dtype dtype = input_of(net)->layer.takes_field ? VOXEN_F64 : VOXEN_I32;
    void *sites = voxen_host_allocate(ctx, (size_t)(rows * cols), sizeof(double), "a frame");
    void *values = voxen_host_allocate(ctx, (size_t)(rows * channels), sizeof(double), "a frame");
    voxen_status status = sites && values ? VOXEN_OK : VOXEN_ERR_MEMORY;
    size_t peaks[PROBE_COUNT] = {0};
    for (probe kind = 0; status == VOXEN_OK && kind < PROBE_COUNT; kind++) {
        const voxen_matrix frame = voxen_host_matrix(sites, rows, cols, dtype);
        lay_out_probe(&frame, &input_of(net)->pyramid, kind);
        runner->arena.reach = 0;
        status = pass_on(ctx, runner, VOXEN_CALL(runner->inner, run_probe(runner, &frame, values)));
        peaks[kind] = runner->arena.reach;
        drop_frame(runner);
    }
    free(sites);
    free(values);
    VOXEN_TRY(status);
    const size_t emptiest = peaks[SCATTERED] > peaks[APART] ? peaks[SCATTERED] : peaks[APART];
    return voxen_arena_reserve(
        &runner->arena, emptiest + peaks[SOLID] +
                            voxen_sensor_bytes(&runner->sensor, net, runner->limits.max_points) +
                            runner->arena.part_capacity * VOXEN_ALIGNMENT);
}

static voxen_status read_limits(voxen_context *ctx, voxen_runner_options *limits,
                                const voxen_net *net, const voxen_runner_options *given)
{
    VOXEN_CHECK_NOT_NULL(ctx, given);
    VOXEN_TRY(voxen_read_options(ctx, "options", limits, sizeof *limits, given));
    if (net->entry_count != 1)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "the network has %d inputs, not 1",
                          net->entry_count);
    if (limits->max_points < 1 || limits->max_points > VOXEN_MAX_ROWS || limits->max_rows < 0 ||
        limits->max_rows > VOXEN_MAX_ROWS)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "max_points and max_rows must be 1 to %d",
                          VOXEN_MAX_ROWS);
    for (int32_t value = 0; !limits->max_rows && value < net->vertex_count; value++)
        if (net->vertices[value]->layer.generates)
            return voxen_blame(
                ctx, net->vertices[value],
                voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "it generates sites; set max_rows"));
    if (limits->max_rows < limits->max_points)
        limits->max_rows = limits->max_points;
    if (net->dtype == VOXEN_F64 && limits->dtype == VOXEN_F32)
        limits->dtype = VOXEN_F64;
    return VOXEN_OK;
}

static voxen_status set_up(voxen_context *ctx, voxen_runner *runner,
                           const voxen_runner_options *options)
{
    VOXEN_TRY(read_limits(ctx, &runner->limits, runner->net, options));
    runner->sensor = (voxen_sensor){.max_point_step = runner->limits.max_point_step,
                                    .dtype = runner->limits.dtype};
    VOXEN_TRY(voxen_sensor_open(ctx, &runner->sensor, runner->net, runner->limits.preprocessing));
    VOXEN_TRY(voxen_net_freeze(ctx, runner->net, runner->limits.dtype));
    VOXEN_TRY(voxen_arena_open(&runner->arena,
                               SPARE_PARTS + PARTS_PER_NODE * (size_t)runner->net->vertex_count));
    const voxen_context_options inner = {sizeof inner,      ctx->backend,
                                         ctx->device.index, ctx->threads,
                                         ctx->stream,       voxen_arena_allocator(&runner->arena)};
    VOXEN_TRY(voxen_context_create(&runner->inner, &inner, &ctx->error));
    const voxen_primitives *real = runner->inner->primitives, idle = voxen_idle_primitives(real);
    /* A GPU's probes are quick, and load the kernels that the first frame would wait for. */
    runner->inner->primitives = ctx->backend == VOXEN_BACKEND_CUDA ? real : &idle;
    const voxen_status status = reserve(ctx, runner);
    runner->inner->primitives = real;
    return status;
}

static voxen_status create(voxen_context *ctx, voxen_runner **runner, voxen_net *net,
                           const voxen_runner_options *options)
{
    VOXEN_CHECK_NOT_NULL(ctx, runner);
    *runner = NULL;
    VOXEN_TRY(voxen_net_enter(ctx, net));
    voxen_runner *made = voxen_host_allocate(ctx, 1, sizeof *made, "a runner");
    if (!made)
        return VOXEN_ERR_MEMORY;
    made->net = net;
    made->arena.parent = voxen_context_retain(ctx);
    const voxen_status status = set_up(ctx, made, options);
    if (status == VOXEN_OK)
        *runner = made;
    else
        voxen_runner_destroy(made);
    return status;
}

voxen_status voxen_runner_create(voxen_context *ctx, voxen_runner **runner, voxen_net *net,
                                 const voxen_runner_options *options)
{
    return VOXEN_CALL(ctx, create(ctx, runner, net, options));
}

void voxen_runner_destroy(voxen_runner *runner)
{
    if (!runner)
        return;
    if (runner->inner) {
        drop_frame(runner);
        voxen_context_synchronize(runner->inner); /* The block may be of another stream. */
    }
    voxen_context_destroy(runner->inner);
    voxen_arena_free(&runner->arena);
    voxen_context_destroy(runner->arena.parent);
    free(runner);
}

size_t voxen_runner_bytes(const voxen_runner *runner)
{
    return runner ? runner->arena.block.bytes : 0;
}

static voxen_status run(voxen_runner *runner, const voxen_matrix *scores,
                        const voxen_matrix *coordinates, const voxen_matrix *features)
{
    VOXEN_TRY(run_frame(runner, maker_for_matrices(runner), coordinates, features, NULL));
    return scores ? write_scores(runner, scores, coordinates->rows) : VOXEN_OK;
}

static voxen_status begin_frame(voxen_context *ctx, voxen_runner *runner)
{
    VOXEN_CHECK_NOT_NULL(ctx, runner);
    voxen_context *inner = runner->inner;
    VOXEN_TRY(voxen_check_owner(ctx, "runner", inner));
    drop_frame(runner);
    if (inner->stream != ctx->stream &&
        !ctx->primitives->runtime->order_streams(ctx, ctx->stream, inner->stream))
        return voxen_fail(ctx, VOXEN_ERR_DEVICE, "the stream cannot wait for the previous frame");
    inner->stream = ctx->stream;
    return VOXEN_OK;
}

static voxen_status end_frame(voxen_context *ctx, voxen_runner *runner, voxen_status status)
{
    if (status != VOXEN_OK)
        drop_frame(runner);
    return pass_on(ctx, runner, status);
}

static voxen_status check_and_run(voxen_context *ctx, voxen_runner *runner,
                                  const voxen_matrix *scores, const voxen_matrix *coordinates,
                                  const voxen_matrix *features)
{
    VOXEN_TRY(begin_frame(ctx, runner));
    VOXEN_TRY(voxen_check_view(ctx, "coordinates", coordinates));
    VOXEN_TRY(voxen_check_view(ctx, "features", features));
    if (coordinates->rows > runner->limits.max_points || features->rows != coordinates->rows)
        return voxen_fail(
            ctx, features->rows == coordinates->rows ? VOXEN_ERR_RANGE : VOXEN_ERR_ARGUMENT,
            "the frame has %" PRId64 " coordinates and %" PRId64
            " rows of features; max_points is %" PRId64,
            coordinates->rows, features->rows, runner->limits.max_points);
    return end_frame(ctx, runner,
                     VOXEN_CALL(runner->inner, run(runner, scores, coordinates, features)));
}

voxen_status voxen_runner_run(voxen_context *ctx, voxen_runner *runner, const voxen_matrix *scores,
                              const voxen_matrix *coordinates, const voxen_matrix *features)
{
    return VOXEN_CALL(ctx, check_and_run(ctx, runner, scores, coordinates, features));
}

static voxen_status label(voxen_runner *runner, voxen_sensor_results results,
                          const voxen_frame *frame)
{
    voxen_matrix sites, terms;
    VOXEN_TRY(voxen_sensor_read(runner->inner, &runner->sensor, &sites, &terms, frame));
    VOXEN_TRY(run_frame(runner, average_terms, &sites, &terms, NULL));
    if (!results.classes && !results.confidences && !results.scores)
        return VOXEN_OK;
    VOXEN_TRY(check_scores(runner));
    const voxen_label_job job = {frame->points, runner->point_map->links.entry_voxels,
                                 voxen_columns(&terms, terms.cols - 1, 1),
                                 .voxel_scores = voxen_run_output(runner->run, 0)->features};
    return voxen_sensor_write(runner->inner, results, job);
}

static voxen_status check_and_label(voxen_context *ctx, voxen_runner *runner,
                                    voxen_sensor_results results, const voxen_frame *given)
{
    voxen_frame frame;
    VOXEN_TRY(begin_frame(ctx, runner));
    VOXEN_TRY(voxen_read_options(ctx, "frame", &frame, sizeof frame, given));
    if (frame.points < 0 || frame.points > runner->limits.max_points)
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "the frame has %" PRId64 " points; max_points is %" PRId64, frame.points,
                          runner->limits.max_points);
    return end_frame(ctx, runner, VOXEN_CALL(runner->inner, label(runner, results, &frame)));
}

voxen_status voxen_runner_label(voxen_context *ctx, voxen_runner *runner,
                                const voxen_matrix *classes, const voxen_matrix *confidences,
                                const voxen_matrix *scores, const voxen_frame *frame)
{
    const voxen_sensor_results results = {classes, confidences, scores};
    return VOXEN_CALL(ctx, check_and_label(ctx, runner, results, frame));
}

const voxen_tensor *voxen_runner_output(const voxen_runner *runner, int32_t index)
{
    return runner ? voxen_run_output(runner->run, index) : NULL;
}
