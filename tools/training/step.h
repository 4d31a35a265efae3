/* One training step: quantize, forward, loss on the points, backward, update. */
#ifndef TOOLS_TRAINING_STEP_H
#define TOOLS_TRAINING_STEP_H

#include "feeder.h"

typedef struct learner {
    voxen_context *ctx;
    const recipe *plan;
    voxen_net *net;
    voxen_optimizer *optimizer;
    voxen_matrix class_weights;
} learner;

/* Mixed precision where it is faster; bf16 has f32's range, so it needs no loss scaling. */
static inline voxen_dtype activation_dtype(const voxen_context *ctx)
{
    return voxen_context_has_fast_bf16(ctx) ? VOXEN_BF16 : VOXEN_F32;
}

/* Learns from the feeder's next batch. `loss` may be null, which saves a wait for the GPU. */
cli_status learner_step(const learner *self, feeder *feed, double *loss);

#endif
