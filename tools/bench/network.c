/* Whole networks from coordinates on the device, with every map built again in every iteration. */
#include "bench.h"

#include <stdlib.h>
#include <string.h>

enum { IN_CHANNELS = 4, CLASSES = 20, GPU_CALLS = 7, MAX_VALUES = 512 };

/* Rounding errors of the 63 layers add up about as the square root of their number. */
static const double network_roundings = 8;

typedef struct frame {
    voxen_matrix voxels, features, labels, gradient;
} frame;

typedef struct network_job {
    bench *run;
    voxen_context *ctx;
    voxen_net *net;
    const char *transformer; /* Null for MinkUNet34C. */
    uint32_t mode;
    frame frames[MAX_STREAM_SCANS];
    int frame_count;
    float *logits; /* If set, an iteration copies its result here. */
} network_job;

static voxen_status run_on(const network_job *job, voxen_run **pass, voxen_tensor input,
                           const frame *scan)
{
    voxen_context *ctx = job->ctx;
    voxen_status status = voxen_net_forward(ctx, job->net, pass, &input, 1, job->mode);
    if (status != VOXEN_OK)
        return status;
    const voxen_matrix *logits = &voxen_run_output(*pass, 0)->features;
    if (job->logits) {
        voxen_matrix host = voxen_host_matrix(job->logits, logits->rows, CLASSES, VOXEN_F32);
        return voxen_matrix_copy(ctx, &host, logits);
    }
    if (job->mode == VOXEN_RUN_INFERENCE)
        return VOXEN_OK;
    status = voxen_cross_entropy(ctx, NULL, &scan->gradient, logits, &scan->labels, NULL);
    return status == VOXEN_OK ? voxen_run_backward(ctx, *pass, NULL, &scan->gradient, false)
                              : status;
}

static cli_status iterate(void *state, int index)
{
    const network_job *job = state;
    const frame *scan = &job->frames[index % job->frame_count];
    voxen_manager *manager;
    voxen_tensor input = {.features = scan->features};
    voxen_run *pass = NULL;
    CLI_TRY_ENGINE(job->ctx, voxen_manager_create(job->ctx, &manager, SPACE_DIMS));
    voxen_status status =
        voxen_map_insert(job->ctx, manager, &input.map, NULL, &scan->voxels, NULL);
    if (status == VOXEN_OK)
        status = run_on(job, &pass, input, scan);
    voxen_run_destroy(pass);
    voxen_map_release(input.map);
    voxen_manager_release(manager);
    return cli_check(job->ctx, status);
}

static cli_status create_network(network_job *job, voxen_dtype dtype)
{
    const voxen_minkunet_options options = {sizeof options, "34C", .in_channels = IN_CHANNELS,
                                            .classes = CLASSES};
    const voxen_transformer_options other = {sizeof other, job->transformer, IN_CHANNELS, CLASSES};
    CLI_TRY_ENGINE(job->ctx, job->transformer
                                 ? voxen_net_create_transformer(job->ctx, &job->net, &other)
                                 : voxen_net_create_minkunet(job->ctx, &job->net, &options));
    CLI_TRY_ENGINE(job->ctx, voxen_net_initialize(job->ctx, job->net, VOXEN_F32, 0));
    return cli_check(job->ctx, voxen_net_freeze(job->ctx, job->net, dtype));
}

static cli_status add_frame(network_job *job, const workload *load)
{
    bench *run = job->run;
    frame *scan = &job->frames[job->frame_count++];
    int64_t rows = load->voxels.rows;
    float *features = bench_random_values(rows * IN_CHANNELS, 0);
    if (!features)
        return cli_no_memory();
    voxen_matrix host = voxen_host_matrix(features, rows, IN_CHANNELS, VOXEN_F32);
    cli_status status = bench_copy(run, &scan->features, &host, run->dtype);
    free(features);
    CLI_TRY(status);
    return bench_copy(run, &scan->voxels, &load->voxels, VOXEN_I32);
}

static cli_status add_labels(bench *run, frame *scan)
{
    int64_t rows = scan->voxels.rows;
    int32_t *labels = cli_array(rows, sizeof *labels);
    if (!labels)
        return cli_no_memory();
    random_source random = random_start(0, 0);
    for (int64_t i = 0; i < rows; i++)
        labels[i] = (int32_t)random_below(&random, CLASSES);
    voxen_matrix host = voxen_host_matrix(labels, rows, 1, VOXEN_I32);
    cli_status status = bench_copy(run, &scan->labels, &host, VOXEN_I32);
    free(labels);
    CLI_TRY(status);
    return bench_allocate(run, &scan->gradient, rows, CLASSES, run->dtype);
}

/* The reference would take many minutes, so a GPU is held to the CPU back end, in f32. */
static cli_status check_logits(network_job *job, const workload *load)
{
    int64_t rows = load->voxels.rows;
    float *features = bench_random_values(rows * IN_CHANNELS, 0);
    network_job twin = {.ctx = job->run->host, .transformer = job->transformer, .frame_count = 1};
    twin.frames[0].voxels = load->voxels;
    twin.frames[0].features = voxen_host_matrix(features, rows, IN_CHANNELS, VOXEN_F32);
    twin.logits = cli_array(rows * CLASSES, sizeof(float));
    job->logits = cli_array(rows * CLASSES, sizeof(float));

    cli_status status = features && twin.logits && job->logits ? iterate(job, 0) : cli_no_memory();
    if (status == CLI_OK)
        status = create_network(&twin, VOXEN_F32);
    if (status == CLI_OK)
        status = iterate(&twin, 0);
    deviation total = {0};
    for (int64_t i = 0; status == CLI_OK && i < rows * CLASSES; i++)
        deviation_add(&total, job->logits[i], twin.logits[i]);
    if (status == CLI_OK)
        status = bench_check(job->run, job->run->dtype, "the network's output", total,
                             network_roundings);
    voxen_net_destroy(twin.net);
    free(twin.logits);
    free(features);
    free(job->logits);
    job->logits = NULL;
    return status;
}

static int32_t attribute_of(const voxen_node *node, const char *name, int32_t otherwise)
{
    for (int32_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return (int32_t)node->attributes[i].values[0];
    return otherwise;
}

/* Adds one convolution's floor, and moves `map` to its output. The manager keeps those alive. */
static cli_status add_floor(const network_job *job, double *floor_seconds, voxen_map **map,
                            voxen_value value)
{
    voxen_context *ctx = job->ctx;
    const voxen_node *node = voxen_net_node(job->net, value);
    voxen_window window =
        voxen_window_cube(attribute_of(node, "size", 1), attribute_of(node, "stride", 1));
    window.transposed = attribute_of(node, "transposed", 0);
    voxen_kernel_map *kernel_map;
    int64_t in_rows, out_rows, pairs;
    CLI_TRY_ENGINE(ctx, voxen_map_rows(ctx, *map, &in_rows));
    CLI_TRY_ENGINE(ctx, voxen_kernel_map_from_window(ctx, &kernel_map, *map, NULL, &window));
    *map = voxen_kernel_map_output(kernel_map);
    double volume = voxen_kernel_map_volume(kernel_map);
    cli_status status = bench_count_pairs(ctx, &pairs, kernel_map);
    voxen_kernel_map_release(kernel_map);
    CLI_TRY(status);
    CLI_TRY_ENGINE(ctx, voxen_map_rows(ctx, *map, &out_rows));

    double in = voxen_net_channels(job->net, node->inputs[0]);
    double out = voxen_net_channels(job->net, value);
    double elements = (double)in_rows * in + (double)out_rows * out + volume * in * out;
    cost work = {2 * (double)pairs * in * out,
                 elements * (double)voxen_dtype_size(job->run->dtype)};
    *floor_seconds += bench_floor(job->run, work);
    return CLI_OK;
}

/* The sum of the convolutions' floors. */
static cli_status find_floor(const network_job *job, double *floor_seconds)
{
    cube_map cube = {0};
    voxen_map *maps[MAX_VALUES];
    cli_status status = cube_map_create(job->ctx, &cube, &job->frames[0].voxels);
    *floor_seconds = 0;
    for (voxen_value value = 0; status == CLI_OK && value < voxen_net_node_count(job->net);
         value++) {
        const voxen_node *node = voxen_net_node(job->net, value);
        maps[value] = node->input_count ? maps[node->inputs[0]] : cube.map;
        if (strcmp(node->op, "conv") == 0)
            status = add_floor(job, floor_seconds, &maps[value], value);
    }
    cube_map_free(&cube);
    return status;
}

static cli_status time_iterations(network_job *job, result *figures)
{
    bool on_gpu = voxen_context_backend(job->ctx) == VOXEN_BACKEND_CUDA;
    int calls = job->frame_count > 1 ? job->frame_count : on_gpu ? GPU_CALLS : 1;
    voxen_context_reset_counters(job->ctx);
    CLI_TRY(bench_wall_time(job->run, &figures->seconds, (timed_work){NULL, iterate, job, calls}));
    figures->peak_bytes = voxen_context_counters(job->ctx).peak_bytes;
    return CLI_OK;
}

static cli_status time_network(network_job *job, const workload *load)
{
    const char *name = job->transformer ? job->transformer : "network";
    char measure[32];
    snprintf(measure, sizeof measure, "%s inference", name);
    result figures = {measure, load->name, 0, 0, 0, 0};
    CLI_TRY(create_network(job, job->run->dtype));
    CLI_TRY(add_frame(job, load));
    if (voxen_context_backend(job->ctx) == VOXEN_BACKEND_CUDA)
        CLI_TRY(check_logits(job, load));
    if (!job->transformer)
        CLI_TRY(find_floor(job, &figures.floor_seconds));
    CLI_TRY(time_iterations(job, &figures));
    CLI_TRY(bench_report(job->run, figures));

    job->mode = VOXEN_RUN_TRAINING;
    snprintf(measure, sizeof measure, "%s training", name);
    figures.floor_seconds *= 3; /* Forward, and two gradients. */
    CLI_TRY(add_labels(job->run, &job->frames[0]));
    CLI_TRY(iterate(job, 0)); /* It drops the frozen weights, which are no part of the peak. */
    CLI_TRY(time_iterations(job, &figures));
    return bench_report(job->run, figures);
}

static cli_status bench_one(bench *run, const workload *load, const char *transformer)
{
    network_job job = {.run = run, .ctx = run->ctx, .transformer = transformer};
    int owned = run->owned_count;
    cli_status status = time_network(&job, load);
    voxen_net_destroy(job.net);
    bench_free(run, owned);
    return status;
}

cli_status bench_network(bench *run, const workload *load)
{
    return bench_one(run, load, NULL);
}

cli_status bench_transformers(bench *run, const workload *load)
{
    CLI_TRY(bench_one(run, load, "ptv3"));
    return bench_one(run, load, "litept");
}

/* The mean time of the scans in turn, beside that of each one repeated. */
static cli_status time_stream(network_job *job)
{
    const bench *run = job->run;
    result repeated = {"network inference, repeated", "stream", 0, 0, 0, 0};
    CLI_TRY(create_network(job, run->dtype));
    for (int i = 0; i < run->stream_count; i++) {
        CLI_TRY(add_frame(job, &run->stream[i]));
        network_job single = {job->run, job->ctx, job->net, .frames = {job->frames[i]}, 1};
        result one;
        CLI_TRY(time_iterations(&single, &one));
        repeated.seconds += one.seconds / run->stream_count;
    }
    result in_turn = {"network inference, in turn", "stream", 0, 0, 0, 0};
    CLI_TRY(time_iterations(job, &in_turn));
    in_turn.peak_bytes = 0;
    CLI_TRY(bench_report(run, repeated));
    return bench_report(run, in_turn);
}

cli_status bench_stream(bench *run)
{
    network_job job = {.run = run, .ctx = run->ctx};
    int owned = run->owned_count;
    cli_status status = run->stream_count > 1 ? time_stream(&job) : CLI_OK;
    voxen_net_destroy(job.net);
    bench_free(run, owned);
    return status;
}
