/* A sensor's frames: from raw points in pinned host memory to their classes there, or to a
 * detector's dense outputs on the device. */
#include "bench.h"

#include <stdlib.h>
#include <string.h>

#include "command/driver.h"
#include "voxen/io.h"

enum { GPU_FRAMES = 1000, CPU_FRAMES = 5, CLASSES = 20, MAX_DENSE_OUTPUTS = 8, MAX_FIELDS = 64 };

typedef enum manner { WAITED_FOR, QUEUED, REPLAYED, MANNERS } manner;

typedef struct frame_job {
    bench *run;
    voxen_context *ctx;
    const workload *scans[1 + MAX_STREAM_SCANS];
    int scan_count;
    int64_t max_points;

    voxen_model *model; /* Or else a network of its own. */
    voxen_net *net;
    voxen_runner *runner;
    voxen_frame_field fields[MAX_FIELDS];
    int field_count;
    const voxen_port *ports[MAX_DENSE_OUTPUTS];
    voxen_matrix dense[MAX_DENSE_OUTPUTS];
    int dense_count;

    void *stream, *graph;
    int32_t *count; /* Host memory for this, then the classes, then the points. */
} frame_job;

static int32_t *classes_of(const frame_job *job)
{
    return job->count + SENSOR_FIELDS;
}

static float *points_of(const frame_job *job)
{
    return (float *)(classes_of(job) + job->max_points);
}

/* A graph has room for any scan, and reads its count. */
static cli_status start_frame(const frame_job *job, manner how)
{
    voxen_context *ctx = job->ctx;
    const int64_t points = how == REPLAYED ? job->max_points : *job->count;
    const voxen_frame frame = {sizeof frame,
                               points_of(job),
                               .points = points,
                               .point_step = SENSOR_FIELDS * sizeof(float),
                               .field_count = job->field_count,
                               .fields = job->fields};
    const voxen_matrix column = voxen_host_matrix(classes_of(job), points, 1, VOXEN_I32);
    const voxen_matrix *classes = job->dense_count ? NULL : &column;
    CLI_TRY_ENGINE(ctx, how == WAITED_FOR
                            ? voxen_runner_label(ctx, job->runner, classes, NULL, NULL, &frame)
                            : voxen_runner_queue(ctx, job->runner, classes, NULL, NULL, &frame,
                                                 how == REPLAYED ? job->count : NULL));
    for (int i = 0; i < job->dense_count; i++)
        CLI_TRY_ENGINE(ctx, voxen_runner_dense(ctx, job->runner, &job->dense[i], job->ports[i]));
    return CLI_OK;
}

static cli_status run_frame(const frame_job *job, double *seconds, int index, manner how)
{
    const voxen_matrix *records = &job->scans[index % job->scan_count]->records;
    memcpy(points_of(job), records->data, (size_t)records->rows * SENSOR_FIELDS * sizeof(float));
    *job->count = (int32_t)records->rows;
    const double started = cli_seconds();
    if (how != REPLAYED)
        CLI_TRY(start_frame(job, how));
    else if (!driver_replay(job->graph, job->stream))
        return cli_fail("cannot replay a CUDA graph");
    CLI_TRY_ENGINE(job->ctx, voxen_runner_check(job->ctx, job->runner));
    *seconds = cli_seconds() - started;
    return CLI_OK;
}

/* A position-weighted sum of the latest frame's results. */
static cli_status sum_up(const frame_job *job, double *sum)
{
    *sum = 0;
    for (int64_t i = 0; !job->dense_count && i < *job->count; i++)
        *sum += (double)(i + 1) * (classes_of(job)[i] + 1);
    for (int output = 0; output < job->dense_count; output++) {
        float *values = bench_download(job->run, &job->dense[output]);
        if (!values)
            return cli_no_memory();
        for (int64_t i = 0; i < job->dense[output].cols; i++)
            *sum += (double)(i + 1) * values[i];
        free(values);
    }
    return CLI_OK;
}

static cli_status check_manner(const frame_job *job, manner how)
{
    for (int scan = job->scan_count - 1; scan >= 0; scan--) {
        double seconds, want, got;
        CLI_TRY(run_frame(job, &seconds, scan, WAITED_FOR));
        CLI_TRY(sum_up(job, &want));
        memset(classes_of(job), 0xff, (size_t)job->max_points * sizeof(int32_t));
        CLI_TRY(run_frame(job, &seconds, scan, how));
        CLI_TRY(sum_up(job, &got));
        if (got != want || want == 0)
            return cli_fail("a frame's results are empty or differ, so it is not timed");
    }
    return CLI_OK;
}

static cli_status capture(frame_job *job)
{
    const cli_status status = driver_begin_capture(job->stream)
                                  ? start_frame(job, REPLAYED)
                                  : cli_fail("cannot capture a CUDA graph");
    job->graph = driver_end_capture(job->stream);
    return status != CLI_OK || job->graph ? status : cli_fail("cannot make a CUDA graph");
}

static cli_status time_manner(frame_job *job, manner how)
{
    static const char *const names[MANNERS] = {"frame", "queued frame", "replayed frame"};
    if (how == REPLAYED)
        CLI_TRY(capture(job));
    CLI_TRY(check_manner(job, how));
    const int frames = job->stream ? GPU_FRAMES : CPU_FRAMES;
    double times[GPU_FRAMES], of_first[GPU_FRAMES];
    for (int i = 0; i < frames; i++) {
        CLI_TRY(run_frame(job, &times[i], i, how));
        if (i % job->scan_count == 0)
            of_first[i / job->scan_count] = times[i];
    }
    const int firsts = (frames - 1) / job->scan_count + 1;
    qsort(times, (size_t)frames, sizeof *times, cli_compare_doubles);
    qsort(of_first, (size_t)firsts, sizeof *times, cli_compare_doubles);
    char tail[48];
    snprintf(tail, sizeof tail, "%s, 99%%", names[how]);
    CLI_TRY(bench_report(
        job->run, (result){names[how], job->scans[0]->name, .seconds = of_first[firsts / 2]}));
    CLI_TRY(
        bench_report(job->run, (result){names[how], "stream", .seconds = times[frames / 2],
                                        .peak_bytes = (int64_t)voxen_runner_bytes(job->runner)}));
    return bench_report(job->run, (result){tail, "stream", .seconds = times[frames * 99 / 100]});
}

static cli_status read_model(frame_job *job, const char *path)
{
    voxen_error error;
    if (voxen_model_read(job->ctx, &job->model, path, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    const voxen_model_info *info = voxen_model_get_info(job->model);
    for (int32_t i = 0; i < info->output_count && job->dense_count < MAX_DENSE_OUTPUTS; i++) {
        const voxen_port *port = job->ports[job->dense_count] = &info->outputs[i];
        int64_t elements = 1;
        for (int32_t axis = 0; axis < port->rank; axis++)
            elements *= port->shape[axis];
        if (port->layout != VOXEN_LAYOUT_SPARSE)
            CLI_TRY(bench_allocate(job->run, &job->dense[job->dense_count++], 1, elements,
                                   job->run->dtype));
    }
    return CLI_OK;
}

/* The intensity stands for any field that the model names. */
static void name_fields(frame_job *job, const voxen_preprocessing *how)
{
    static const char *const axes[SPACE_DIMS] = {"x", "y", "z"};
    for (int i = 0; how && i < SPACE_DIMS + how->feature_count && i < MAX_FIELDS; i++)
        job->fields[job->field_count++] = (voxen_frame_field){
            i < SPACE_DIMS ? axes[i] : how->features[i - SPACE_DIMS].field,
            sizeof(float) * (size_t)(i < SPACE_DIMS ? i : SPACE_DIMS), VOXEN_FIELD_F32};
}

static cli_status create_runner(frame_job *job, const char *path)
{
    static const voxen_feature features[SENSOR_FIELDS] = {
        {VOXEN_FEATURE_X, .scale = 0.02},
        {VOXEN_FEATURE_Y, .scale = 0.02},
        {VOXEN_FEATURE_Z, .scale = 1},
        {VOXEN_FEATURE_FIELD, "intensity", .scale = 1}};
    const voxen_preprocessing own = {sizeof own, BENCH_STREET_VOXEL, SENSOR_FIELDS,
                                     .features = features};
    const voxen_minkunet_options shape = {sizeof shape, "34C", SENSOR_FIELDS, .classes = CLASSES};
    voxen_context *ctx = job->ctx;
    if (path) {
        CLI_TRY(read_model(job, path));
    } else {
        CLI_TRY_ENGINE(ctx, voxen_net_create_minkunet(ctx, &job->net, &shape));
        CLI_TRY_ENGINE(ctx, voxen_net_initialize(ctx, job->net, VOXEN_F32, 0));
    }
    const voxen_runner_options options = {
        sizeof options, job->max_points, job->max_points, job->run->dtype,
        .preprocessing = path ? voxen_model_get_preprocessing(job->model) : &own};
    name_fields(job, options.preprocessing);
    return cli_check(ctx, voxen_runner_create(ctx, &job->runner,
                                              path ? voxen_model_get_net(job->model) : job->net,
                                              &options));
}

static cli_status time_frames(frame_job *job, const char *path)
{
    const size_t bytes = (size_t)(job->max_points + 1) * (1 + SENSOR_FIELDS) * sizeof(float);
    const voxen_device device = voxen_context_device(job->ctx);
    if (device.type == VOXEN_DEVICE_CUDA) {
        job->stream = driver_select(device.index) ? driver_create_stream() : NULL;
        if (!job->stream)
            return cli_fail("cannot create a CUDA stream");
        CLI_TRY_ENGINE(job->ctx, voxen_context_set_stream(job->ctx, job->stream));
    }
    job->count = job->stream ? driver_allocate_pinned(bytes) : malloc(bytes);
    if (!job->count)
        return cli_no_memory();
    CLI_TRY(create_runner(job, path));
    for (manner how = WAITED_FOR; how < (job->stream ? MANNERS : QUEUED); how++)
        CLI_TRY(time_manner(job, how));
    return CLI_OK;
}

cli_status bench_frames(bench *run, const char *model)
{
    frame_job job = {run, run->ctx, .scans = {run->workloads}, .scan_count = 1 + run->stream_count};
    for (int i = 0; i < job.scan_count; i++) {
        job.scans[i] = i > 0 ? &run->stream[i - 1] : run->workloads;
        if (job.scans[i]->records.rows > job.max_points)
            job.max_points = job.scans[i]->records.rows;
    }
    const int owned = run->owned_count;
    const cli_status status = time_frames(&job, model);
    driver_destroy_graph(job.graph);
    voxen_runner_destroy(job.runner);
    voxen_net_destroy(job.net);
    voxen_model_destroy(job.model);
    bench_free(run, owned);
    (job.stream ? driver_free_pinned : free)(job.count);
    voxen_context_set_stream(run->ctx, NULL);
    driver_destroy_stream(job.stream);
    return status;
}
