/* The two ends of voxen_runner_label(). All memory is scratch of the caller's call. */
#ifndef VOXEN_NET_RUNNER_SENSOR_H
#define VOXEN_NET_RUNNER_SENSOR_H

#include "core/context.h"
#include "net/graph.h"

typedef struct voxen_sensor {
    voxen_preprocessing preprocessing; /* Without features if the runner has none. */
    size_t max_point_step;
    voxen_dtype dtype; /* Of the activations. */
} voxen_sensor;

/* Reads `given`, which may be null, into a sensor that has its other members. */
voxen_status voxen_sensor_open(voxen_context *ctx, voxen_sensor *sensor, const voxen_net *net,
                               const voxen_preprocessing *given);

/* The most that the two calls below take. */
size_t voxen_sensor_bytes(const voxen_sensor *sensor, const voxen_net *net, int64_t points);

/* Gives the `sites` and `terms` of a voxen_frame_job. */
voxen_status voxen_sensor_read(voxen_context *ctx, const voxen_sensor *sensor, voxen_matrix *sites,
                               voxen_matrix *terms, const voxen_frame *frame);

typedef struct voxen_sensor_results {
    const voxen_matrix *classes, *confidences, *scores;
} voxen_sensor_results;

/* `job` comes with its inputs. */
voxen_status voxen_sensor_write(voxen_context *ctx, voxen_sensor_results results,
                                voxen_label_job job);

#endif
