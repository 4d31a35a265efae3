/* The inside of a runner. */
#ifndef VOXEN_NET_RUNNER_RUNNER_H
#define VOXEN_NET_RUNNER_RUNNER_H

#include "coords/point_map.h"
#include "net/runner/arena.h"
#include "net/runner/sensor.h"

struct voxen_runner {
    voxen_net *net;
    voxen_frozen *frozen; /* A reference. */
    voxen_runner_options limits;
    voxen_context *inner; /* It has the ledger while the latest frame is a padded one. */
    voxen_arena arena;
    voxen_transients transients;
    voxen_sensor sensor;
    voxen_ledger ledger;
    voxen_error overrun; /* On the host, the first unchecked failure of a queued frame. */

    /* The latest frame. */
    voxen_manager *manager;
    voxen_point_map *point_map;
    voxen_point_field field; /* If the network takes one. Its points are the runner's copy. */
    voxen_tensor input;
    voxen_run *run;
};

static inline const voxen_vertex *voxen_input_of(const voxen_net *net)
{
    return net->vertices[net->entries[0]];
}

/* Gives `ctx` the message of a call on the inner context. */
static inline voxen_status voxen_runner_pass_on(voxen_context *ctx, const voxen_runner *runner,
                                                voxen_status status)
{
    return status == VOXEN_OK ? status
                              : voxen_fail(ctx, status, "%s", runner->inner->error.message);
}

/* runner.c. The steps of a frame, in order. Those without a context use the inner one. */

/* Checks the handle, and moves the runner to the stream of `ctx`. */
voxen_status voxen_runner_enter(voxen_context *ctx, voxen_runner *runner);
void voxen_runner_drop_frame(voxen_runner *runner);
/* Makes the manager and the input. */
voxen_status voxen_runner_take_points(voxen_runner *runner, const voxen_matrix *coordinates,
                                      const voxen_matrix *features);
/* Of the input's map. Its coarser levels are built first, so that one wait serves all. */
voxen_status voxen_runner_count_voxels(voxen_runner *runner, int64_t *rows);
/* See voxen_net for the arguments. */
voxen_status voxen_runner_forward(voxen_runner *runner, const voxen_matrix *stand_ins,
                                  bool trusts_shape);
/* Fails unless the first output gives scores to the points. */
voxen_status voxen_runner_check_scores(const voxen_runner *runner);
voxen_status voxen_runner_write_scores(voxen_runner *runner, const voxen_matrix *scores,
                                       int64_t points);
/* Drops a frame that has failed. */
voxen_status voxen_runner_end_frame(voxen_context *ctx, voxen_runner *runner, voxen_status status);

/* frames.c */

/* Runs a padded frame at the limits, if the runner can have any. */
voxen_status voxen_runner_probe_padded(voxen_runner *runner);
/* Fails with the fault's message, if there is one. */
voxen_status voxen_runner_explain(voxen_context *ctx, const voxen_runner *runner,
                                  voxen_fault fault);

/* reserve.c: fills the arena and the transients. */
voxen_status voxen_runner_reserve(voxen_context *ctx, voxen_runner *runner);

#endif
