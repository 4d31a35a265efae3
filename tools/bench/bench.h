/* What the parts of `voxen bench` share. docs/performance.md describes the method. */
#ifndef TOOLS_BENCH_BENCH_H
#define TOOLS_BENCH_BENCH_H

#include "command/cli.h"
#include "data/random.h"
#include "voxen/testing.h"

enum { SPACE_DIMS = 3, COORDINATE_WIDTH = 1 + SPACE_DIMS, CUBE_VOLUME = 27 };
enum { SENSOR_FIELDS = SPACE_DIMS + 1 };
#define BENCH_STREET_VOXEL 0.05
enum { MAX_WORKLOADS = 4, MAX_STREAM_SCANS = 16, MAX_OWNED = 64 };

/* Distinct voxels in order of first appearance, in host memory. */
typedef struct workload {
    const char *name;
    voxen_matrix voxels;
    voxen_matrix points;  /* The voxel of each point that they came from. */
    voxen_matrix records; /* Those points' x, y, z and intensity in f32, without turned copies. */
} workload;

typedef struct bench {
    voxen_context *ctx;
    voxen_context *host; /* On the CPU back end. */
    voxen_dtype dtype;
    bool allows_tf32;
    double flop_rate, byte_rate; /* Per second, for the floors. */
    workload workloads[MAX_WORKLOADS], stream[MAX_STREAM_SCANS];
    int workload_count, stream_count;
    json_t *results; /* Null if a table is printed instead. */
    voxen_matrix owned[MAX_OWNED];
    int owned_count;
} bench;

/* workloads.c. Without a folder, the scans are simulated. */
cli_status bench_load(bench *run, const char *folder, const char *chosen);
void bench_unload(bench *run);

/* support.c */

/* These matrices are on the device, and last until bench_free() goes back past them. */
cli_status bench_allocate(bench *run, voxen_matrix *matrix, int64_t rows, int64_t cols,
                          voxen_dtype dtype);
cli_status bench_copy(bench *run, voxen_matrix *copy, const voxen_matrix *from, voxen_dtype dtype);
void bench_free(bench *run, int owned_count);

/* Host f32 values for free(), in [-1, 1], never zero, and exact in every type. Null on failure. */
float *bench_random_values(int64_t count, uint64_t seed);
float *bench_download(const bench *run, const voxen_matrix *matrix);

/* Fails unless the root-mean-square error is within `roundings` of the type's precision. */
typedef struct deviation {
    double error_squares, squares;
} deviation;
void deviation_add(deviation *total, double got, double want);
cli_status bench_check(const bench *run, voxen_dtype dtype, const char *what, deviation total,
                       double roundings);

typedef struct timed_work {
    cli_status (*prepare)(void *state); /* Before each round, untimed. May be null. */
    cli_status (*call)(void *state, int index);
    void *state;
    int calls; /* Per round. */
} timed_work;

/* Median seconds per call: on the device's clock with the calls queued beforehand, or on the
 * host's with a wait after each. */
cli_status bench_device_time(const bench *run, double *seconds, timed_work work);
cli_status bench_wall_time(const bench *run, double *seconds, timed_work work);

typedef struct cost {
    double flops, bytes;
} cost;
double bench_floor(const bench *run, cost work);

typedef struct result {
    const char *measure, *workload;
    int channels; /* 0 if there is no such number, as for the two below. */
    double seconds, floor_seconds;
    int64_t peak_bytes;
} result;
cli_status bench_report(const bench *run, result figures);

/* The number of (output, offset) pairs that have an input. */
cli_status bench_count_pairs(voxen_context *ctx, int64_t *pairs, voxen_kernel_map *kernel_map);

/* Sets the floors' rates for a context on the CPU. */
cli_status bench_measure_cpu(bench *run);

/* The parts. */
cli_status bench_layers(bench *run, const workload *load);
cli_status bench_groups(bench *run, const workload *load);
cli_status bench_maps(bench *run, const workload *load);
cli_status bench_operators(bench *run, const workload *load);
cli_status bench_network(bench *run, const workload *load);
cli_status bench_transformers(bench *run, const workload *load);
cli_status bench_stream(bench *run);
cli_status bench_frames(bench *run, const char *model); /* Null for MinkUNet34C. */

/* A 3x3x3 kernel map on one context, with what keeps it alive. Starts zeroed. */
typedef struct cube_map {
    voxen_manager *manager;
    voxen_map *map;
    voxen_kernel_map *kernel_map;
} cube_map;
cli_status cube_map_create(voxen_context *ctx, cube_map *cube, const voxen_matrix *voxels);
void cube_map_free(cube_map *cube);

/* The reference back end's table for these voxels, [rows][CUBE_VOLUME], for free(). */
cli_status bench_reference_neighbours(int32_t **neighbours, const workload *load);

#endif
