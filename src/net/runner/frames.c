/* A sensor's frames: those that the host waits for, and queued ones, which a GPU pads. */
#include "coords/insert.h"
#include "core/check.h"
#include "core/matrix.h"
#include "net/runner/runner.h"

#include <inttypes.h>
#include <string.h>

static voxen_status average(voxen_runner *runner, const voxen_matrix *values)
{
    voxen_context *ctx = runner->inner;
    voxen_matrix *means = &runner->input.features;
    int64_t rows;
    voxen_lists lists;
    VOXEN_TRY(voxen_runner_count_voxels(runner, &rows));
    VOXEN_TRY(voxen_matrix_allocate(ctx, means, rows, values->cols, runner->limits.dtype));
    if (rows == 0)
        return VOXEN_OK;
    VOXEN_TRY(voxen_point_map_open(ctx, runner->point_map));
    VOXEN_TRY(voxen_lists_by_voxel(ctx, &lists, runner->point_map));
    const voxen_average_job job = {*means, values->data, lists.starts, lists.members,
                                   runner->sensor.most_points};
    return ctx->primitives->average_points(ctx, &job);
}

static voxen_status voxelize(voxen_runner *runner, const voxen_matrix *sites,
                             const voxen_matrix *values)
{
    voxen_context *ctx = runner->inner;
    VOXEN_TRY(voxen_manager_create(ctx, &runner->manager, VOXEN_FRAME_AXES));
    VOXEN_TRY(
        VOXEN_CALL(ctx, voxen_insert_frame(ctx, runner->manager, &runner->input.map,
                                           &runner->point_map, sites, runner->sensor.most_voxels)));
    return average(runner, values);
}

static voxen_status take_frame(voxen_runner *runner, const voxen_frame *frame, const int32_t *count)
{
    voxen_matrix sites, values;
    VOXEN_TRY(voxen_sensor_read(runner->inner, &runner->sensor, &sites, &values, frame, count));
    return voxelize(runner, &sites, &values);
}

/* `count` is null or on the device. */
static voxen_status label(voxen_runner *runner, voxen_sensor_results results,
                          const voxen_frame *frame, const int32_t *count)
{
    const bool has_grid = runner->sensor.largest.voxel_size == 0;
    VOXEN_TRY(VOXEN_CALL(runner->inner, take_frame(runner, frame, count)));
    VOXEN_TRY(voxen_runner_forward(runner, NULL, has_grid || runner->inner->ledger));
    if (!results.classes && !results.confidences && !results.scores)
        return VOXEN_OK;
    VOXEN_TRY(voxen_runner_check_scores(runner));
    const voxen_set_summary *voxels = runner->input.map->set.summary;
    const voxen_label_job job = {frame->points, runner->point_map->links.entry_voxels,
                                 voxels ? &voxels->rows : NULL,
                                 .voxel_scores = voxen_run_output(runner->run, 0)->features};
    return voxen_sensor_write(runner->inner, results, job);
}

static voxen_status begin(voxen_context *ctx, voxen_runner *runner, voxen_frame *frame,
                          const voxen_frame *given)
{
    VOXEN_TRY(voxen_runner_enter(ctx, runner));
    voxen_runner_drop_frame(runner);
    VOXEN_TRY(voxen_read_options(ctx, "frame", frame, sizeof *frame, given));
    if (!runner->sensor.features)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "the runner was created without preprocessing");
    if (frame->points < 0 || frame->points > runner->limits.max_points)
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "the frame has %" PRId64 " points; max_points is %" PRId64, frame->points,
                          runner->limits.max_points);
    return VOXEN_OK;
}

static voxen_status label_at_once(voxen_context *ctx, voxen_runner *runner,
                                  voxen_sensor_results results, const voxen_frame *given)
{
    voxen_frame frame;
    VOXEN_TRY(begin(ctx, runner, &frame, given));
    return voxen_runner_end_frame(ctx, runner,
                                  VOXEN_CALL(runner->inner, label(runner, results, &frame, NULL)));
}

voxen_status voxen_runner_label(voxen_context *ctx, voxen_runner *runner,
                                const voxen_matrix *classes, const voxen_matrix *confidences,
                                const voxen_matrix *scores, const voxen_frame *frame)
{
    const voxen_sensor_results results = {classes, confidences, scores};
    return VOXEN_CALL(ctx, label_at_once(ctx, runner, results, frame));
}

/* The first node through which padding would reach true rows, or null. */
static const voxen_vertex *find_obstacle(const voxen_net *net)
{
    for (int32_t value = 0; value < net->vertex_count; value++) {
        const voxen_flow flow = net->vertices[value]->layer.op->info.flow;
        if (flow != VOXEN_FLOW_ROWS && flow != VOXEN_FLOW_WINDOW)
            return net->vertices[value];
    }
    return NULL;
}

static void open_ledger(voxen_runner *runner, const int32_t *points, int64_t point_limit)
{
    voxen_ledger *ledger = runner->inner->ledger = &runner->ledger;
    ledger->row_limit = (int32_t)runner->limits.max_rows;
    ledger->shape = voxen_input_of(runner->net)->layer.shape;
    ledger->points = points;
    ledger->point_limit = (int32_t)point_limit;
    ledger->set_count = 0;
}

voxen_status voxen_runner_probe_padded(voxen_runner *runner)
{
    voxen_context *ctx = runner->inner;
    const voxen_frame_job *largest = &runner->sensor.largest;
    if (!ctx->report || !runner->sensor.features || find_obstacle(runner->net))
        return VOXEN_OK;
    voxen_matrix sites, values;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &sites, largest->points, 1 + VOXEN_FRAME_AXES, VOXEN_I32,
                                   "a frame"));
    VOXEN_TRY(voxen_scratch_matrix(ctx, &values, largest->points, largest->feature_count, VOXEN_F32,
                                   "a frame"));
    VOXEN_TRY(voxen_fill_no_row(ctx, &sites)); /* So no point is usable. */
    open_ledger(runner, NULL, 0);
    VOXEN_TRY(voxelize(runner, &sites, &values));
    VOXEN_TRY(voxen_runner_forward(runner, NULL, true));
    return voxen_context_synchronize(ctx);
}

static voxen_status label_padded(voxen_runner *runner, voxen_sensor_results results,
                                 const voxen_frame *frame, const int32_t *count)
{
    voxen_context *ctx = runner->inner;
    int32_t *copy = count ? voxen_scratch(ctx, sizeof *copy, "a frame") : NULL;
    if (count && !copy)
        return VOXEN_ERR_MEMORY;
    open_ledger(runner, copy, frame->points);
    if (count)
        VOXEN_TRY(voxen_copy_bytes(ctx, VOXEN_COPY_TO_DEVICE, copy, count, sizeof *count));
    return label(runner, results, frame, copy);
}

static voxen_status report_count(voxen_context *ctx, int32_t count)
{
    return voxen_fail(ctx, VOXEN_ERR_RANGE, "its count, %d, is not from 0 to its points", count);
}

/* The host knows every count at once. A frame beyond a limit runs again without its points. */
static voxen_status label_on_host(voxen_runner *runner, voxen_sensor_results results,
                                  const voxen_frame *frame, const int32_t *count)
{
    voxen_context *ctx = runner->inner;
    const voxen_status status = count && (*count < 0 || *count > frame->points)
                                    ? report_count(ctx, *count)
                                    : VOXEN_CALL(ctx, label(runner, results, frame, count));
    if (status != VOXEN_ERR_RANGE)
        return status;
    const voxen_error reason = ctx->error;
    voxen_runner_drop_frame(runner);
    VOXEN_TRY(label(runner, results, frame, &(int32_t){0}));
    if (!runner->overrun.message[0])
        runner->overrun = reason;
    return VOXEN_OK;
}

static voxen_status queue(voxen_context *ctx, voxen_runner *runner, voxen_sensor_results results,
                          const voxen_frame *given, const int32_t *count)
{
    voxen_frame frame;
    VOXEN_TRY(begin(ctx, runner, &frame, given));
    if (count && frame.points == 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "with a count, the frame's `points` must be the most that it may have");
    const voxen_vertex *obstacle = find_obstacle(runner->net);
    if (obstacle)
        return voxen_blame(ctx, obstacle,
                           voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED,
                                      "it needs row counts on the host; use voxen_runner_label()"));
    voxen_context *inner = runner->inner;
    return voxen_runner_end_frame(
        ctx, runner,
        VOXEN_CALL(inner, inner->report ? label_padded(runner, results, &frame, count)
                                        : label_on_host(runner, results, &frame, count)));
}

voxen_status voxen_runner_queue(voxen_context *ctx, voxen_runner *runner,
                                const voxen_matrix *classes, const voxen_matrix *confidences,
                                const voxen_matrix *scores, const voxen_frame *frame,
                                const int32_t *count)
{
    const voxen_sensor_results results = {classes, confidences, scores};
    return VOXEN_CALL(ctx, queue(ctx, runner, results, frame, count));
}

voxen_status voxen_runner_explain(voxen_context *ctx, const voxen_runner *runner, voxen_fault fault)
{
    switch ((voxen_fault_kind)fault.kind) {
    case VOXEN_NO_FAULT:
        break;
    case VOXEN_FAULT_POINTS:
        return report_count(ctx, fault.value);
    case VOXEN_FAULT_ROWS:
        return voxen_fail(ctx, VOXEN_ERR_RANGE, "a level has %d rows, but max_rows is %" PRId64,
                          fault.value, runner->limits.max_rows);
    case VOXEN_FAULT_FAR:
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "a point is more than 524,283 voxels from the origin; move the points "
                          "nearer, or use voxen_runner_label()");
    case VOXEN_FAULT_SHAPE:
        return voxen_fail(
            ctx, VOXEN_ERR_RANGE,
            "the cloud lies beyond the spatial shape that the model was exported with");
    case VOXEN_FAULT_DENSE:
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "a site of the output is outside the dense array's shape or batch");
    case VOXEN_FAULT_NOT_FINITE:
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "the dense output is not finite: the network has overflowed; look for "
                          "wild features, or use a wider type");
    }
    return VOXEN_OK;
}

static voxen_status check(voxen_context *ctx, voxen_runner *runner)
{
    VOXEN_TRY(voxen_runner_enter(ctx, runner));
    VOXEN_TRY(voxen_context_synchronize(ctx));
    voxen_report none = {0}, *report = runner->inner->report ? runner->inner->report : &none;
    const voxen_status status =
        runner->overrun.message[0] ? voxen_fail(ctx, VOXEN_ERR_RANGE, "%s", runner->overrun.message)
                                   : voxen_runner_explain(ctx, runner, report->fault);
    report->fault = none.fault;
    runner->overrun.message[0] = '\0';
    if (status != VOXEN_OK)
        return voxen_fail(ctx, status, "a queued frame failed: %s", ctx->error.message);
    memcpy(runner->ledger.expected_rows, report->rows, sizeof report->rows);
    return VOXEN_OK;
}

voxen_status voxen_runner_check(voxen_context *ctx, voxen_runner *runner)
{
    return VOXEN_CALL(ctx, check(ctx, runner));
}
