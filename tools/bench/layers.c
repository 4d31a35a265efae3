/* One 3x3x3 submanifold layer with its maps cached: forward, and forward with both gradients. It is
 * timed at several widths, or at one width in several numbers of groups. */
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    ROTATED_BYTES = 128 << 20,
    MAX_COPIES = 24,
    MIN_GPU_CALLS = 8,
    SAMPLES = 512,
    WEIGHT_SAMPLES = 54
};
enum { FEWEST_CHANNELS = 32, MOST_CHANNELS = 256, GROUPED_CHANNELS = 64 };
enum { IN, GRAD_OUT, WEIGHTS, OPERANDS };
enum { OUT, GRAD_IN, GRAD_WEIGHTS, RESULTS };

typedef struct layer_job {
    bench *run;
    const workload *load;
    cube_map cube;
    int32_t *neighbours;
    int64_t pairs;
    bool in_groups;

    int64_t channels, groups;
    float *operands[OPERANDS], *results[RESULTS]; /* On the host. */
    int copies; /* Of each input, so that none stays in a cache. */
    voxen_matrix in[MAX_COPIES], grad_out[MAX_COPIES], outputs[RESULTS];
    voxen_weights weights;
    voxen_packed_weights *packed;
} layer_job;

static voxen_weights weights_in(const layer_job *job, const voxen_matrix *matrix)
{
    voxen_weights weights = voxen_weights_from_matrix(matrix, CUBE_VOLUME);
    weights.groups = (int32_t)job->groups;
    weights.in_channels *= weights.groups;
    return weights;
}

static cli_status forward(void *state, int index)
{
    const layer_job *job = state;
    voxen_context *ctx = job->run->ctx;
    return cli_check(ctx,
                     voxen_conv_forward_packed(ctx, job->cube.kernel_map, &job->outputs[OUT],
                                               &job->in[index % job->copies], job->packed, NULL));
}

/* As in training, the weights are packed again for each pass. */
static cli_status forward_and_backward(void *state, int index)
{
    const layer_job *job = state;
    voxen_context *ctx = job->run->ctx;
    voxen_kernel_map *map = job->cube.kernel_map;
    const voxen_matrix *in = &job->in[index % job->copies];
    const voxen_matrix *grad_out = &job->grad_out[index % job->copies];
    voxen_weights gradient = weights_in(job, &job->outputs[GRAD_WEIGHTS]);
    CLI_TRY_ENGINE(ctx, voxen_conv_forward(ctx, map, &job->outputs[OUT], in, &job->weights, NULL));
    CLI_TRY_ENGINE(
        ctx, voxen_conv_input_gradient(ctx, map, &job->outputs[GRAD_IN], grad_out, &job->weights));
    return cli_check(ctx, voxen_conv_weight_gradient(ctx, map, &gradient, NULL, in, grad_out));
}

static cli_status set_up(layer_job *job)
{
    bench *run = job->run;
    int64_t rows = job->load->voxels.rows, channels = job->channels;
    voxen_matrix host[OPERANDS], weights;
    for (int i = 0; i < OPERANDS; i++) {
        int64_t height = i == WEIGHTS ? CUBE_VOLUME * channels / job->groups : rows;
        job->operands[i] = bench_random_values(height * channels, (uint64_t)i);
        if (!job->operands[i])
            return cli_no_memory();
        host[i] = voxen_host_matrix(job->operands[i], height, channels, VOXEN_F32);
        CLI_TRY(bench_allocate(run, &job->outputs[i], height, channels,
                               i == WEIGHTS ? VOXEN_F32 : run->dtype));
    }
    int64_t copies = 1 + ROTATED_BYTES / (rows * channels * (int64_t)voxen_dtype_size(run->dtype));
    job->copies = copies < MAX_COPIES ? (int)copies : MAX_COPIES;
    for (int i = 0; i < job->copies; i++) {
        CLI_TRY(bench_copy(run, &job->in[i], i ? job->in : &host[IN], run->dtype));
        CLI_TRY(
            bench_copy(run, &job->grad_out[i], i ? job->grad_out : &host[GRAD_OUT], run->dtype));
    }
    CLI_TRY(bench_copy(run, &weights, &host[WEIGHTS], VOXEN_F32));
    job->weights = weights_in(job, &weights);
    return cli_check(run->ctx,
                     voxen_weights_pack(run->ctx, &job->packed, &job->weights, run->dtype));
}

/* One element of the output, or of the input's gradient, which sees the cube mirrored. */
static double exact_feature(const layer_job *job, int which, int64_t row, int64_t col)
{
    int64_t channels = job->channels, width = channels / job->groups, first = col - col % width;
    double sum = 0;
    for (int64_t j = 0; j < CUBE_VOLUME; j++) {
        int64_t source =
            job->neighbours[row * CUBE_VOLUME + (which == OUT ? j : CUBE_VOLUME - 1 - j)];
        const float *weights = job->operands[WEIGHTS] + j * width * channels;
        for (int64_t i = 0; source >= 0 && i < width; i++)
            sum += which == OUT ? job->operands[IN][source * channels + first + i] *
                                      weights[i * channels + col]
                                : job->operands[GRAD_OUT][source * channels + first + i] *
                                      weights[col % width * channels + first + i];
    }
    return sum;
}

static double exact_weight(const layer_job *job, int64_t row, int64_t col)
{
    int64_t channels = job->channels, width = channels / job->groups, first = col - col % width;
    double sum = 0;
    for (int64_t out = 0; out < job->load->voxels.rows; out++) {
        int64_t source = job->neighbours[out * CUBE_VOLUME + row / width];
        if (source >= 0)
            sum += job->operands[IN][source * channels + first + row % width] *
                   job->operands[GRAD_OUT][out * channels + col];
    }
    return sum;
}

/* Compares elements drawn at random with sums in double over the reference's table. */
static cli_status check(layer_job *job, int which)
{
    static const char *const names[RESULTS] = {"a layer's output", "a layer's input gradient",
                                               "a layer's weight gradient"};
    const voxen_matrix *matrix = &job->outputs[which];
    free(job->results[which]);
    job->results[which] = bench_download(job->run, matrix);
    if (!job->results[which])
        return CLI_FAILED;
    random_source random = random_start(0, 0);
    deviation total = {0};
    for (int i = 0; i < (which == GRAD_WEIGHTS ? WEIGHT_SAMPLES : SAMPLES); i++) {
        int64_t row = random_below(&random, matrix->rows);
        int64_t col = random_below(&random, matrix->cols);
        deviation_add(&total, job->results[which][row * matrix->cols + col],
                      which == GRAD_WEIGHTS ? exact_weight(job, row, col)
                                            : exact_feature(job, which, row, col));
    }
    return bench_check(job->run, job->run->dtype, names[which], total, 1);
}

static cli_status time_layer(layer_job *job)
{
    bench *run = job->run;
    CLI_TRY(set_up(job));
    double channels = (double)job->channels, size = (double)voxen_dtype_size(run->dtype);
    double width = channels / (double)job->groups;
    cost work = {2 * (double)job->pairs * channels * width,
                 size * channels * (2 * (double)job->load->voxels.rows + CUBE_VOLUME * width) +
                     sizeof(int32_t) * (double)job->pairs};
    bool on_gpu = voxen_context_backend(run->ctx) == VOXEN_BACKEND_CUDA;
    int calls = job->copies * (on_gpu ? 1 + (MIN_GPU_CALLS - 1) / job->copies : 1);
    result figures = {"layer forward", job->load->name, (int)job->channels,
                      .floor_seconds = bench_floor(run, work)};

    if (!job->in_groups) {
        CLI_TRY(forward(job, 0));
        CLI_TRY(check(job, OUT));
        CLI_TRY(bench_device_time(run, &figures.seconds, (timed_work){NULL, forward, job, calls}));
        CLI_TRY(bench_report(run, figures));
    }

    CLI_TRY(forward_and_backward(job, 0));
    for (int which = 0; which < RESULTS; which++)
        CLI_TRY(check(job, which));
    char grouped[32];
    snprintf(grouped, sizeof grouped, "both passes, groups=%d", (int)job->groups);
    figures.measure = job->in_groups ? grouped : "layer forward and backward";
    figures.floor_seconds *= RESULTS;
    CLI_TRY(bench_device_time(run, &figures.seconds,
                              (timed_work){NULL, forward_and_backward, job, calls}));
    return bench_report(run, figures);
}

static cli_status time_layers(layer_job *shared)
{
    bench *run = shared->run;
    voxen_matrix voxels;
    CLI_TRY(bench_reference_neighbours(&shared->neighbours, shared->load));
    CLI_TRY(bench_copy(run, &voxels, &shared->load->voxels, VOXEN_I32));
    CLI_TRY(cube_map_create(run->ctx, &shared->cube, &voxels));
    CLI_TRY(bench_count_pairs(run->ctx, &shared->pairs, shared->cube.kernel_map));
    const int64_t last = shared->in_groups ? GROUPED_CHANNELS : MOST_CHANNELS / FEWEST_CHANNELS;
    for (int64_t factor = 1; factor <= last; factor *= 2) {
        layer_job job = *shared;
        job.channels = job.in_groups ? GROUPED_CHANNELS : factor * FEWEST_CHANNELS;
        job.groups = job.in_groups ? factor : 1;
        int owned = run->owned_count;
        cli_status status = time_layer(&job);
        voxen_packed_weights_release(job.packed);
        for (int i = 0; i < RESULTS; i++) {
            free(job.operands[i]);
            free(job.results[i]);
        }
        bench_free(run, owned);
        CLI_TRY(status);
    }
    return CLI_OK;
}

static cli_status time_series(bench *run, const workload *load, bool in_groups)
{
    layer_job job = {.run = run, .load = load, .in_groups = in_groups};
    int owned = run->owned_count;
    cli_status status = time_layers(&job);
    cube_map_free(&job.cube);
    free(job.neighbours);
    bench_free(run, owned);
    return status;
}

cli_status bench_layers(bench *run, const workload *load)
{
    return time_series(run, load, false);
}

cli_status bench_groups(bench *run, const workload *load)
{
    return time_series(run, load, true);
}
