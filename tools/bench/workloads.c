/* The clouds that are timed: real scans from a folder, or simulated ones. */
#include "bench.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/listing.h"
#include "data/simulator/street.h"

enum { SIMULATED_SCANS = 5, SIMULATED_COLUMNS = 2048 };
enum { USUAL_WORKLOADS = 3 }; /* The others are timed only when they are named. */

typedef struct scan_file {
    const char *workload, *name, *columns;
    double voxel_size;
    int copies; /* As a batch, each turned 30 degrees further about z. */
} scan_file;

static const scan_file scan_files[MAX_WORKLOADS] = {
    {"kitti", "kitti_000000.bin", NULL, 0.05, 1},
    {"street", "street.npy", NULL, 0.1, 1},
    {"room4", "scannet.bin", "x,y,z,r,g,b", 0.05, 4},
    {"kitti10", "kitti_000000.bin", NULL, 0.05, 10},
};

static cli_status keep_voxels(voxen_context *host, workload *load, voxen_map *map,
                              voxen_point_map *point_map)
{
    voxen_matrix voxels, inverse;
    CLI_TRY_ENGINE(host, voxen_map_coordinates(host, map, &voxels));
    CLI_TRY_ENGINE(host, voxen_point_map_indices(host, point_map, NULL, &inverse));
    if (voxels.rows == 0)
        return cli_fail("the workload %s has no points", load->name);
    CLI_TRY_ENGINE(
        host, voxen_matrix_allocate(host, &load->points, inverse.rows, voxels.cols, VOXEN_I32));
    for (int64_t i = 0; i < inverse.rows * voxels.cols; i++)
        ((int32_t *)load->points.data)[i] =
            ((const int32_t *)
                 voxels.data)[((const int32_t *)inverse.data)[i / voxels.cols] * voxels.cols +
                              i % voxels.cols];
    CLI_TRY_ENGINE(host,
                   voxen_matrix_allocate(host, &load->voxels, voxels.rows, voxels.cols, VOXEN_I32));
    return cli_check(host, voxen_matrix_copy(host, &load->voxels, &voxels));
}

static cli_status keep_records(voxen_context *host, workload *load, const voxen_cloud *cloud)
{
    const int64_t count = voxen_cloud_points(cloud);
    const voxen_field *intensity = NULL;
    if (voxen_cloud_find_field(cloud, &intensity, "intensity", NULL) != VOXEN_OK)
        intensity = NULL;
    CLI_TRY_ENGINE(host,
                   voxen_matrix_allocate(host, &load->records, count, SENSOR_FIELDS, VOXEN_F32));
    float(*records)[SENSOR_FIELDS] = load->records.data;
    for (int64_t i = 0; i < count; i++) {
        for (int axis = 0; axis < SPACE_DIMS; axis++)
            records[i][axis] = (float)voxen_cloud_positions(cloud)[SPACE_DIMS * i + axis];
        records[i][SPACE_DIMS] = intensity ? (float)voxen_field_get(intensity, i) : 1;
    }
    return CLI_OK;
}

static cli_status voxelize(voxen_context *host, workload *load, const voxen_cloud *cloud,
                           double voxel_size, int copies)
{
    CLI_TRY(keep_records(host, load, cloud));
    int64_t count = voxen_cloud_points(cloud);
    float(*points)[COORDINATE_WIDTH] = cli_array(count * copies, sizeof *points);
    if (!points)
        return cli_no_memory();
    for (int copy = 0; copy < copies; copy++) {
        double cosine = cos(copy * M_PI / 6), sine = sin(copy * M_PI / 6);
        for (int64_t i = 0; i < count; i++) {
            const double *from = voxen_cloud_positions(cloud) + SPACE_DIMS * i;
            const float to[] = {(float)copy, (float)(cosine * from[0] - sine * from[1]),
                                (float)(sine * from[0] + cosine * from[1]), (float)from[2]};
            memcpy(points[copy * count + i], to, sizeof to);
        }
    }
    voxen_matrix matrix = voxen_host_matrix(points, count * copies, COORDINATE_WIDTH, VOXEN_F32);
    voxen_insert_options options = {sizeof options,
                                    .voxel_size = {voxel_size, voxel_size, voxel_size}};
    voxen_manager *manager = NULL;
    voxen_map *map = NULL;
    voxen_point_map *point_map = NULL;
    voxen_status status = voxen_manager_create(host, &manager, SPACE_DIMS);
    if (status == VOXEN_OK)
        status = voxen_map_insert(host, manager, &map, &point_map, &matrix, &options);
    cli_status kept =
        status == VOXEN_OK ? keep_voxels(host, load, map, point_map) : cli_check(host, status);
    voxen_point_map_release(point_map);
    voxen_map_release(map);
    voxen_manager_release(manager);
    free(points);
    return kept;
}

static cli_status load_file(bench *run, const char *folder, const scan_file *scan)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/scans/%s", folder, scan->name);
    if (access(path, F_OK) != 0)
        snprintf(path, sizeof path, "%s/%s", folder, scan->name);
    if (access(path, R_OK) != 0) {
        fprintf(stderr, "Leaving out %s: cannot read %s\n", scan->workload, path);
        return CLI_OK;
    }
    const voxen_cloud_options options = {sizeof options, .columns = scan->columns};
    voxen_cloud *cloud;
    voxen_error error;
    if (voxen_cloud_read(&cloud, path, &options, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    workload *load = &run->workloads[run->workload_count++];
    load->name = scan->workload;
    cli_status status = voxelize(run->host, load, cloud, scan->voxel_size, scan->copies);
    voxen_cloud_destroy(cloud);
    return status;
}

/* Takes the cloud. */
static cli_status add_scan(bench *run, workload *load, const char *name, voxen_cloud *cloud)
{
    load->name = name;
    cli_status status = voxelize(run->host, load, cloud, BENCH_STREET_VOXEL, 1);
    voxen_cloud_destroy(cloud);
    return status;
}

static cli_status load_stream(bench *run, const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/kitti", folder);
    if (access(path, F_OK) != 0)
        snprintf(path, sizeof path, "%s/../kitti", folder);
    if (access(path, F_OK) != 0)
        return CLI_OK;
    listing scans = {0};
    cli_status status = listing_find(&scans, path);
    for (int64_t i = 0; status == CLI_OK && i < scans.count && i < MAX_STREAM_SCANS; i++) {
        voxen_cloud *cloud;
        voxen_error error;
        status = voxen_cloud_read(&cloud, scans.paths[i], NULL, &error) == VOXEN_OK
                     ? add_scan(run, &run->stream[run->stream_count++], "stream", cloud)
                     : cli_fail("%s", error.message);
    }
    listing_free(&scans);
    return status;
}

static cli_status simulate(bench *run)
{
    for (int i = 0; i <= SIMULATED_SCANS; i++) {
        voxen_cloud *cloud;
        CLI_TRY(street_scan(&cloud, (uint64_t)i, SIMULATED_COLUMNS));
        workload *load =
            i == 0 ? &run->workloads[run->workload_count++] : &run->stream[run->stream_count++];
        CLI_TRY(add_scan(run, load, "simulated", cloud));
    }
    return CLI_OK;
}

cli_status bench_load(bench *run, const char *folder, const char *chosen)
{
    if (!folder)
        return simulate(run);
    for (int i = 0; i < MAX_WORKLOADS; i++)
        if (i < USUAL_WORKLOADS || (chosen && strcmp(chosen, scan_files[i].workload) == 0))
            CLI_TRY(load_file(run, folder, &scan_files[i]));
    if (run->workload_count == 0)
        return cli_fail("%s holds none of the benchmark's scans; leave out --data to use simulated "
                        "ones",
                        folder);
    return load_stream(run, folder);
}

static void unload(voxen_context *host, workload *loads, int count)
{
    for (int i = 0; i < count; i++) {
        voxen_matrix_free(host, &loads[i].voxels);
        voxen_matrix_free(host, &loads[i].points);
        voxen_matrix_free(host, &loads[i].records);
    }
}

void bench_unload(bench *run)
{
    unload(run->host, run->workloads, run->workload_count);
    unload(run->host, run->stream, run->stream_count);
}
