/* The loss and the optimiser. */
#ifndef VOXEN_TRAIN_H
#define VOXEN_TRAIN_H

#include "voxen/net.h"

typedef struct voxen_loss_options {
    size_t struct_size;
    int32_t ignore_label;              /**< Ignored besides the negative labels, if `ignore`. */
    bool ignore;                       /**< Whether `ignore_label` applies. */
    const voxen_matrix *class_weights; /**< [1, classes] on the device. Default: all 1. */
    double gradient_scale;             /**< For f16, voxen_optimizer_loss_scale(). Default 1. */
} voxen_loss_options;

/** The weighted mean of the softmax cross-entropy of `logits`, [N, classes], and its gradient.
 *
 * `labels` is i32 [N, 1]. Rows with a negative or ignored label count for nothing; if all are, the
 * loss and gradient are 0. `loss`, `grad_logits` and `options` may be null. Asking for `loss` waits
 * for the stream, and a label that is no class then fails with VOXEN_ERR_RANGE. Such a row's
 * gradient is NaN, so it cannot go unnoticed when `loss` is null.
 */
VOXEN_API voxen_status voxen_cross_entropy(voxen_context *ctx, double *loss,
                                           const voxen_matrix *grad_logits,
                                           const voxen_matrix *logits, const voxen_matrix *labels,
                                           const voxen_loss_options *options);

/** AdamW over a network's trainable parameters. */
typedef struct voxen_optimizer voxen_optimizer;

typedef struct voxen_optimizer_options {
    size_t struct_size;
    double learning_rate; /**< The peak. Default 1e-3. */
    double beta1;         /**< Default 0.9. */
    double beta2;         /**< Default 0.999. */
    double epsilon;       /**< Default 1e-8. */
    double weight_decay;  /**< Decoupled; applies to weights, not to biases and norms. */
    int64_t warmup_steps; /**< The rate rises linearly over these steps, */
    int64_t total_steps;  /**< then falls to 0 along a cosine. Default: it stays. */
    double clip_norm;     /**< Scale the gradient down to this L2 norm. Default: never. */
    double loss_scale;    /**< First value of a dynamic loss scale, for f16. Default: none. */
} voxen_optimizer_options;

/** All that an optimiser remembers. Only the library creates this struct, and it may grow. */
typedef struct voxen_optimizer_state {
    int64_t steps;         /**< Calls so far: the place in the schedule. */
    int64_t skipped_steps; /**< Those among them that met a non-finite gradient under scaling. */
    int64_t stable_steps;  /**< Steps since the loss scale last changed. */
    double loss_scale;     /**< 1 without scaling. */
    double learning_rate;  /**< Of the latest step. */
    double gradient_norm;  /**< Of the latest step, unscaled and before clipping. */
    voxen_matrix moments;  /**< [2, trainable elements] on the device, in the optimiser's order. */
} voxen_optimizer_state;

/** The network must have its parameters. `options` may be null. */
VOXEN_API voxen_status voxen_optimizer_create(voxen_context *ctx, voxen_optimizer **optimizer,
                                              voxen_net *net,
                                              const voxen_optimizer_options *options);

/** Null is ignored. */
VOXEN_API void voxen_optimizer_destroy(voxen_optimizer *optimizer);

/** Updates the parameters from their gradients, whose norm it waits for.
 *
 * A non-finite gradient never reaches the parameters. Under loss scaling the step is skipped and
 * the scale halved; otherwise, or once the scale is down to 1, the call fails with VOXEN_ERR_RANGE.
 */
VOXEN_API voxen_status voxen_optimizer_step(voxen_context *ctx, voxen_optimizer *optimizer);

/** The factor by which the next step expects the loss's gradient to be scaled. */
VOXEN_API double voxen_optimizer_loss_scale(const voxen_optimizer *optimizer);

/** The live state. To resume training, write saved counters and the scale into it, and copy saved
 * moments into `moments`. */
VOXEN_API voxen_optimizer_state *voxen_optimizer_get_state(voxen_optimizer *optimizer);

#endif
