/* The time from distinct coordinates to a sorted 3x3x3 table: hash, look-ups and sort. */
#include "bench.h"

#include <stdlib.h>
#include <string.h>

enum { MAPS_PER_ROUND = 4 };

cli_status cube_map_create(voxen_context *ctx, cube_map *cube, const voxen_matrix *voxels)
{
    const voxen_window window = voxen_window_cube(3, 1);
    int64_t rows;
    CLI_TRY_ENGINE(ctx, voxen_manager_create(ctx, &cube->manager, SPACE_DIMS));
    CLI_TRY_ENGINE(ctx, voxen_map_insert(ctx, cube->manager, &cube->map, NULL, voxels, NULL));
    CLI_TRY_ENGINE(ctx, voxen_map_rows(ctx, cube->map, &rows));
    return cli_check(
        ctx, voxen_kernel_map_from_window(ctx, &cube->kernel_map, cube->map, NULL, &window));
}

void cube_map_free(cube_map *cube)
{
    voxen_kernel_map_release(cube->kernel_map);
    voxen_map_release(cube->map);
    voxen_manager_release(cube->manager);
    *cube = (cube_map){0};
}

/* In host memory, for free(), even after a failure. */
static cli_status read_neighbours(voxen_context *ctx, int32_t **neighbours, int64_t *count,
                                  voxen_kernel_map *kernel_map)
{
    int64_t rows, volume = voxen_kernel_map_volume(kernel_map);
    CLI_TRY_ENGINE(ctx, voxen_map_rows(ctx, voxen_kernel_map_output(kernel_map), &rows));
    *count = rows * volume;
    *neighbours = cli_array(*count, sizeof **neighbours);
    if (!*neighbours)
        return cli_no_memory();
    voxen_matrix table, host = voxen_host_matrix(*neighbours, rows, volume, VOXEN_I32);
    CLI_TRY_ENGINE(ctx, voxen_matrix_allocate(ctx, &table, rows, volume, VOXEN_I32));
    voxen_status status = voxen_kernel_map_neighbours(ctx, kernel_map, &table);
    if (status == VOXEN_OK)
        status = voxen_matrix_copy(ctx, &host, &table);
    voxen_matrix_free(ctx, &table);
    return cli_check(ctx, status);
}

cli_status bench_count_pairs(voxen_context *ctx, int64_t *pairs, voxen_kernel_map *kernel_map)
{
    int32_t *neighbours = NULL;
    int64_t count;
    cli_status status = read_neighbours(ctx, &neighbours, &count, kernel_map);
    *pairs = 0;
    for (int64_t i = 0; status == CLI_OK && i < count; i++)
        *pairs += neighbours[i] >= 0;
    free(neighbours);
    return status;
}

cli_status bench_reference_neighbours(int32_t **neighbours, const workload *load)
{
    voxen_context_options options = {sizeof options, .backend = VOXEN_BACKEND_REFERENCE};
    voxen_context *reference;
    voxen_error error;
    *neighbours = NULL;
    if (voxen_context_create(&reference, &options, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    cube_map cube = {0};
    int64_t count;
    cli_status status = cube_map_create(reference, &cube, &load->voxels);
    if (status == CLI_OK)
        status = read_neighbours(reference, neighbours, &count, cube.kernel_map);
    cube_map_free(&cube);
    voxen_context_destroy(reference);
    return status;
}

typedef struct map_job {
    bench *run;
    voxen_matrix voxels;
    cube_map cubes[MAPS_PER_ROUND];
    int32_t *got, *want;
} map_job;

static cli_status renew_maps(void *state)
{
    map_job *job = state;
    for (int i = 0; i < MAPS_PER_ROUND; i++) {
        cube_map_free(&job->cubes[i]);
        CLI_TRY(cube_map_create(job->run->ctx, &job->cubes[i], &job->voxels));
    }
    return CLI_OK;
}

static cli_status build_table(void *state, int index)
{
    map_job *job = state;
    voxen_context *ctx = job->run->ctx;
    return cli_check(
        ctx, voxen_kernel_map_prepare(ctx, &job->cubes[index].kernel_map, 1, VOXEN_PASS_FORWARD));
}

static cli_status time_maps(map_job *job, const workload *load)
{
    bench *run = job->run;
    int64_t count;
    CLI_TRY(bench_copy(run, &job->voxels, &load->voxels, VOXEN_I32));
    CLI_TRY(renew_maps(job));
    CLI_TRY(read_neighbours(run->ctx, &job->got, &count, job->cubes[0].kernel_map));
    CLI_TRY(bench_reference_neighbours(&job->want, load));
    if (memcmp(job->got, job->want, (size_t)count * sizeof *job->got) != 0)
        return cli_fail("the table of %s differs from the reference's", load->name);

    cost work = {.bytes = (double)load->voxels.rows * (COORDINATE_WIDTH + CUBE_VOLUME) *
                          sizeof(int32_t)};
    result figures = {"map", load->name, .floor_seconds = bench_floor(run, work)};
    CLI_TRY(bench_device_time(run, &figures.seconds,
                              (timed_work){renew_maps, build_table, job, MAPS_PER_ROUND}));
    return bench_report(run, figures);
}

cli_status bench_maps(bench *run, const workload *load)
{
    map_job job = {.run = run};
    int owned = run->owned_count;
    cli_status status = time_maps(&job, load);
    for (int i = 0; i < MAPS_PER_ROUND; i++)
        cube_map_free(&job.cubes[i]);
    free(job.got);
    free(job.want);
    bench_free(run, owned);
    return status;
}
