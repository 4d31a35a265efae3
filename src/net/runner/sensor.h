/* The two ends of a sensor's frame. All memory is scratch of the caller's call. */
#ifndef VOXEN_NET_RUNNER_SENSOR_H
#define VOXEN_NET_RUNNER_SENSOR_H

#include "core/context.h"
#include "net/graph.h"
#include "voxen/runner.h"

enum { VOXEN_LARGEST_F16 = 65504 };

/* All zeros if the runner has no preprocessing. */
typedef struct voxen_sensor {
    voxen_frame_job largest; /* Of a frame at the limits, without its fields and its memory. */
    const voxen_feature *features;
    int32_t most_points, most_voxels;
} voxen_sensor;

voxen_status voxen_sensor_open(voxen_context *ctx, voxen_sensor *sensor, const voxen_net *net,
                               const voxen_runner_options *limits);

/* The most that the two calls below take. */
size_t voxen_sensor_bytes(const voxen_sensor *sensor, const voxen_net *net);

/* Gives the `sites` and `values` of a voxen_frame_job. */
voxen_status voxen_sensor_read(voxen_context *ctx, const voxen_sensor *sensor, voxen_matrix *sites,
                               voxen_matrix *values, const voxen_frame *frame,
                               const int32_t *count);

typedef struct voxen_sensor_results {
    const voxen_matrix *classes, *confidences, *scores;
} voxen_sensor_results;

/* `job` comes with its inputs. */
voxen_status voxen_sensor_write(voxen_context *ctx, voxen_sensor_results results,
                                voxen_label_job job);

#endif
