/* Inference on frame after frame, in memory that is reserved once. */
#ifndef VOXEN_RUNNER_H
#define VOXEN_RUNNER_H

#include "voxen/frame.h"
#include "voxen/net.h"

typedef struct voxen_runner voxen_runner;

typedef struct voxen_runner_options {
    size_t struct_size;
    int64_t max_points; /**< Of a frame. */
    int64_t max_rows;   /**< Of any level, if layers generate sites. At least the input's. */
    voxen_dtype dtype;  /**< Of the activations. Default: the type of the parameters. */

    /** For a sensor's frames. Its features must outlive the runner. */
    const voxen_preprocessing *preprocessing;
    size_t max_point_step; /**< Default 64. */
} voxen_runner_options;

/** Freezes `net`, which has one input and must outlive the runner, runs it on the most demanding
 * frames within the limits, and takes one block of memory from the context's allocator. The
 * runner keeps the context's present TF32 setting. Runners of any types may share a network, which
 * serves one call at a time. */
VOXEN_API voxen_status voxen_runner_create(voxen_context *ctx, voxen_runner **runner,
                                           voxen_net *net, const voxen_runner_options *options);

/** Null is ignored. */
VOXEN_API void voxen_runner_destroy(voxen_runner *runner);

/** The size of the reserved block. */
VOXEN_API size_t voxen_runner_bytes(const voxen_runner *runner);

/** Averages the features of the points in each voxel and runs the network, on the context's stream
 * and without calling its allocator.
 *
 * `coordinates` is i32 [N, 1 + dims] and `features` [N, channels] of any floating-point type. If
 * `scores` is not null, it receives each point's row of the first output, which must be on the
 * input's voxels. Each may be in host memory. A frame beyond the limits is VOXEN_ERR_RANGE.
 *
 * If the network's input is a field, the points are that field: nothing is averaged, `coordinates`
 * is f32 or f64, and the scores need a first output on the field.
 */
VOXEN_API voxen_status voxen_runner_run(voxen_context *ctx, voxen_runner *runner,
                                        const voxen_matrix *scores, const voxen_matrix *coordinates,
                                        const voxen_matrix *features);

/** As voxen_runner_run(), on a sensor's points. Their voxels and features are made on the device.
 *
 * `classes`, i32 [N, 1], receives the channel of each point's largest score, and `confidences`,
 * [N, 1], its softmax. Each result may be null, or in host memory. A point whose position or
 * features are not finite, or too large for the grid or the activations' type, takes no part. It
 * gets the class -1 and zeros, as does a point whose scores give no softmax.
 */
VOXEN_API voxen_status voxen_runner_label(voxen_context *ctx, voxen_runner *runner,
                                          const voxen_matrix *classes,
                                          const voxen_matrix *confidences,
                                          const voxen_matrix *scores, const voxen_frame *frame);

/** As voxen_runner_label(), but it neither waits nor allocates, so a CUDA graph can capture it.
 *
 * Host memory must be pinned, and results are there once the stream has come that far. If `count`
 * is not null, the frame has only the first `*count` of its points, and the others get the class
 * -1. It is read in the stream's order from the device's memory or pinned memory, so each replay
 * may have another. Every point of a frame that proves to be beyond a limit gets the class -1, and
 * its outputs mean nothing.
 *
 * On a GPU, outputs are padded to a fixed number of rows by rows with the batch index -1. A network
 * with layers other than convolutions, local pools and those on single rows is
 * VOXEN_ERR_UNSUPPORTED.
 */
VOXEN_API voxen_status voxen_runner_queue(voxen_context *ctx, voxen_runner *runner,
                                          const voxen_matrix *classes,
                                          const voxen_matrix *confidences,
                                          const voxen_matrix *scores, const voxen_frame *frame,
                                          const int32_t *count);

/** Waits for the context's stream. Fails with VOXEN_ERR_RANGE if a frame that was queued or
 * replayed since the last check was beyond a limit. Otherwise later calls choose the kernels that
 * suit the latest frame's size. */
VOXEN_API voxen_status voxen_runner_check(voxen_context *ctx, voxen_runner *runner);

/** Writes an output of the latest frame in the dense layout of `port`.
 *
 * `dense` is in the device's memory. It has any floating-point type, a row for each batch item, and
 * a column for each channel of each cell. A value that is not finite is VOXEN_ERR_RANGE. After a
 * queued frame, this call is queued and reported likewise.
 */
VOXEN_API voxen_status voxen_runner_dense(voxen_context *ctx, voxen_runner *runner,
                                          const voxen_matrix *dense, const voxen_port *port);

/** A read-only output of the latest frame; null if there is none at `index`. The tensor and its map
 * are valid until the next frame, and must not be retained or built upon. */
VOXEN_API const voxen_tensor *voxen_runner_output(const voxen_runner *runner, int32_t index);

#endif
