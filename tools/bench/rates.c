/* What a CPU can do at best: the rates of a large dense product and of a large copy. */
#include "bench.h"

#include <stdlib.h>

enum { ROWS = 1 << 15, CHANNELS = 512 };

typedef struct dense_job {
    voxen_context *ctx;
    cube_map line;
    voxen_kernel_map *pointwise;
    voxen_matrix in, out;
} dense_job;

static cli_status multiply(void *state, int index)
{
    (void)index;
    const dense_job *job = state;
    voxen_matrix square = voxen_host_matrix(job->in.data, CHANNELS, CHANNELS, VOXEN_F32);
    voxen_weights weights = voxen_weights_from_matrix(&square, 1);
    return cli_check(job->ctx, voxen_conv_forward(job->ctx, job->pointwise, &job->out, &job->in,
                                                  &weights, NULL));
}

static cli_status copy(void *state, int index)
{
    (void)index;
    const dense_job *job = state;
    return cli_check(job->ctx, voxen_matrix_copy(job->ctx, &job->out, &job->in));
}

static cli_status measure(bench *run, dense_job *job)
{
    voxen_matrix voxels;
    CLI_TRY(bench_allocate(run, &voxels, ROWS, COORDINATE_WIDTH, VOXEN_I32));
    for (int32_t i = 0; i < ROWS * COORDINATE_WIDTH; i++)
        ((int32_t *)voxels.data)[i] = i;
    const voxen_window window = voxen_window_cube(1, 1);
    CLI_TRY(cube_map_create(job->ctx, &job->line, &voxels));
    CLI_TRY_ENGINE(job->ctx, voxen_kernel_map_from_window(job->ctx, &job->pointwise, job->line.map,
                                                          NULL, &window));
    CLI_TRY(bench_allocate(run, &job->out, ROWS, CHANNELS, VOXEN_F32));

    double seconds;
    CLI_TRY(bench_device_time(run, &seconds, (timed_work){NULL, multiply, job, 1}));
    run->flop_rate = 2.0 * ROWS * CHANNELS * CHANNELS / seconds;
    CLI_TRY(bench_device_time(run, &seconds, (timed_work){NULL, copy, job, 1}));
    run->byte_rate = 2.0 * ROWS * CHANNELS * sizeof(float) / seconds;
    return CLI_OK;
}

cli_status bench_measure_cpu(bench *run)
{
    float *values = bench_random_values((int64_t)ROWS * CHANNELS, 0);
    dense_job job = {run->ctx, .in = voxen_host_matrix(values, ROWS, CHANNELS, VOXEN_F32)};
    int owned = run->owned_count;
    cli_status status = values ? measure(run, &job) : cli_no_memory();
    voxen_kernel_map_release(job.pointwise);
    cube_map_free(&job.line);
    bench_free(run, owned);
    free(values);
    return status;
}
