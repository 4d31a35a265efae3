/* A runner works through a context of its own, whose allocator is an arena. */
#include "net/runner/runner.h"

#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "voxen/quantize.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SPARE_PARTS = 256, PARTS_PER_NODE = 16 };

void voxen_runner_drop_frame(voxen_runner *runner)
{
    voxen_run_destroy(runner->run);
    voxen_matrix_free(runner->inner, &runner->input.features);
    voxen_matrix_free(runner->inner, &runner->field.points);
    voxen_point_map_release(runner->point_map);
    voxen_map_release(runner->input.map);
    voxen_manager_release(runner->manager);
    runner->run = NULL, runner->point_map = NULL, runner->input.map = NULL, runner->manager = NULL;
    runner->inner->ledger = NULL;
    runner->transients.asked = 0;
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

voxen_status voxen_runner_count_voxels(voxen_runner *runner, int64_t *rows)
{
    const voxen_pyramid *pyramid = &voxen_input_of(runner->net)->pyramid;
    voxen_map *map = runner->input.map;
    VOXEN_TRY(voxen_map_stride_ahead(runner->inner, map, pyramid->strides, pyramid->levels));
    VOXEN_TRY(voxen_map_rows(runner->inner, map, rows));
    const voxen_fault excess = {VOXEN_FAULT_ROWS, (int32_t)*rows};
    return *rows > runner->limits.max_rows ? voxen_runner_explain(runner->inner, runner, excess)
                                           : VOXEN_OK;
}

static voxen_status quantize(voxen_runner *runner, const voxen_matrix *coordinates,
                             const voxen_matrix *features)
{
    voxen_context *ctx = runner->inner;
    voxen_matrix sites, points, means;
    int64_t rows;
    VOXEN_TRY(copy_to_scratch(ctx, &sites, coordinates, VOXEN_I32));
    VOXEN_TRY(copy_to_scratch(ctx, &points, features, voxen_wide_dtype(runner->limits.dtype)));
    VOXEN_TRY(voxen_map_insert(ctx, runner->manager, &runner->input.map, &runner->point_map, &sites,
                               NULL));
    VOXEN_TRY(voxen_runner_count_voxels(runner, &rows));
    VOXEN_TRY(voxen_scratch_matrix(ctx, &means, rows, points.cols, points.dtype, "a frame"));
    VOXEN_TRY(voxen_quantize(ctx, runner->point_map, &means, &points, VOXEN_REDUCE_MEAN));
    return keep_copy(ctx, &runner->input.features, &means, runner->limits.dtype);
}

static voxen_status make_field(voxen_runner *runner, const voxen_matrix *coordinates,
                               const voxen_matrix *features)
{
    runner->field.manager = runner->manager;
    runner->input.field = &runner->field;
    VOXEN_TRY(keep_copy(runner->inner, &runner->field.points, coordinates, coordinates->dtype));
    return keep_copy(runner->inner, &runner->input.features, features, runner->limits.dtype);
}

voxen_status voxen_runner_check_scores(const voxen_runner *runner)
{
    if (voxen_run_output(runner->run, 0)->map == runner->input.map)
        return VOXEN_OK;
    return voxen_fail(runner->inner, VOXEN_ERR_ARGUMENT,
                      "the first output is not on the input's %s; use voxen_runner_output()",
                      runner->input.field ? "field" : "voxels");
}

voxen_status voxen_runner_write_scores(voxen_runner *runner, const voxen_matrix *scores,
                                       int64_t points)
{
    voxen_context *ctx = runner->inner;
    const voxen_tensor *output = voxen_run_output(runner->run, 0);
    VOXEN_TRY(voxen_runner_check_scores(runner));
    if (output->field)
        return voxen_matrix_copy(ctx, scores, &output->features);
    voxen_matrix sliced;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &sliced, points, output->features.cols,
                                   output->features.dtype, "a frame's scores"));
    VOXEN_TRY(voxen_slice(ctx, runner->point_map, &sliced, &output->features));
    return voxen_matrix_copy(ctx, scores, &sliced);
}

voxen_status voxen_runner_forward(voxen_runner *runner, const voxen_matrix *stand_ins,
                                  bool trusts_shape)
{
    voxen_net *net = runner->net;
    net->row_limit = stand_ins ? 0 : runner->limits.max_rows;
    net->stand_ins = stand_ins;
    net->trusts_shape = trusts_shape;
    const voxen_status status =
        voxen_net_forward(runner->inner, net, &runner->run, &runner->input, 1, VOXEN_RUN_INFERENCE);
    net->row_limit = 0;
    net->stand_ins = NULL;
    net->trusts_shape = false;
    return status;
}

voxen_status voxen_runner_take_points(voxen_runner *runner, const voxen_matrix *coordinates,
                                      const voxen_matrix *features)
{
    VOXEN_TRY(voxen_manager_create(runner->inner, &runner->manager, runner->net->dims));
    return VOXEN_CALL(runner->inner, voxen_input_of(runner->net)->layer.takes_field
                                         ? make_field(runner, coordinates, features)
                                         : quantize(runner, coordinates, features));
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
    if (net->dtype == VOXEN_F64 && limits->dtype == VOXEN_F32)
        limits->dtype = VOXEN_F64;
    return VOXEN_OK;
}

static voxen_status set_up(voxen_context *ctx, voxen_runner *runner,
                           const voxen_runner_options *options)
{
    VOXEN_TRY(read_limits(ctx, &runner->limits, runner->net, options));
    VOXEN_TRY(voxen_sensor_open(ctx, &runner->sensor, runner->net, &runner->limits));
    voxen_runner_options *limits = &runner->limits;
    const int64_t voxels = runner->sensor.most_voxels;
    const int64_t input_rows =
        limits->max_rows && voxels && voxels < limits->max_points ? voxels : limits->max_points;
    limits->max_rows = limits->max_rows > input_rows ? limits->max_rows : input_rows;
    VOXEN_TRY(voxen_net_freeze(ctx, runner->net, runner->limits.dtype));
    runner->frozen = voxen_find_frozen(ctx, runner->net, runner->limits.dtype);
    runner->frozen->references++;
    VOXEN_TRY(voxen_arena_open(&runner->arena,
                               SPARE_PARTS + PARTS_PER_NODE * (size_t)runner->net->vertex_count));
    const voxen_context_options inner = {sizeof inner,      ctx->backend,
                                         ctx->device.index, ctx->threads,
                                         ctx->stream,       voxen_arena_allocator(&runner->arena)};
    VOXEN_TRY(voxen_context_create(&runner->inner, &inner, &ctx->error));
    runner->inner->is_inner = true;
    runner->inner->allows_tf32 = ctx->allows_tf32;
    runner->inner->transients = &runner->transients;
    return voxen_runner_reserve(ctx, runner);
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
        voxen_runner_drop_frame(runner);
        voxen_context_synchronize(runner->inner); /* The block may be of another stream. */
    }
    voxen_context_destroy(runner->inner);
    voxen_frozen_release(runner->frozen);
    voxen_arena_free(&runner->arena);
    voxen_context_destroy(runner->arena.parent);
    free(runner->transients.memory);
    free(runner);
}

size_t voxen_runner_bytes(const voxen_runner *runner)
{
    return runner ? runner->arena.block.bytes : 0;
}

voxen_status voxen_runner_enter(voxen_context *ctx, voxen_runner *runner)
{
    VOXEN_CHECK_NOT_NULL(ctx, runner);
    voxen_context *inner = runner->inner;
    VOXEN_TRY(voxen_check_owner(ctx, "runner", inner));
    if (inner->stream != ctx->stream &&
        !ctx->primitives->runtime->order_streams(ctx, ctx->stream, inner->stream))
        return voxen_fail(ctx, VOXEN_ERR_DEVICE, "the stream cannot wait for the previous frame");
    inner->stream = ctx->stream;
    return VOXEN_OK;
}

voxen_status voxen_runner_end_frame(voxen_context *ctx, voxen_runner *runner, voxen_status status)
{
    if (status != VOXEN_OK)
        voxen_runner_drop_frame(runner);
    return voxen_runner_pass_on(ctx, runner, status);
}

static voxen_status run(voxen_runner *runner, const voxen_matrix *scores,
                        const voxen_matrix *coordinates, const voxen_matrix *features)
{
    VOXEN_TRY(voxen_runner_take_points(runner, coordinates, features));
    VOXEN_TRY(voxen_runner_forward(runner, NULL, false));
    return scores ? voxen_runner_write_scores(runner, scores, coordinates->rows) : VOXEN_OK;
}

static voxen_status check_and_run(voxen_context *ctx, voxen_runner *runner,
                                  const voxen_matrix *scores, const voxen_matrix *coordinates,
                                  const voxen_matrix *features)
{
    VOXEN_TRY(voxen_runner_enter(ctx, runner));
    voxen_runner_drop_frame(runner);
    VOXEN_TRY(voxen_check_view(ctx, "coordinates", coordinates));
    VOXEN_TRY(voxen_check_view(ctx, "features", features));
    if (coordinates->rows > runner->limits.max_points || features->rows != coordinates->rows)
        return voxen_fail(
            ctx, features->rows == coordinates->rows ? VOXEN_ERR_RANGE : VOXEN_ERR_ARGUMENT,
            "the frame has %" PRId64 " coordinates and %" PRId64
            " rows of features; max_points is %" PRId64,
            coordinates->rows, features->rows, runner->limits.max_points);
    return voxen_runner_end_frame(
        ctx, runner, VOXEN_CALL(runner->inner, run(runner, scores, coordinates, features)));
}

voxen_status voxen_runner_run(voxen_context *ctx, voxen_runner *runner, const voxen_matrix *scores,
                              const voxen_matrix *coordinates, const voxen_matrix *features)
{
    return VOXEN_CALL(ctx, check_and_run(ctx, runner, scores, coordinates, features));
}

const voxen_tensor *voxen_runner_output(const voxen_runner *runner, int32_t index)
{
    return runner ? voxen_run_output(runner->run, index) : NULL;
}
