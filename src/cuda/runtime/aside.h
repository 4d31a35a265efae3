/* A second stream, for the work that a context may defer: see `may_defer`. */
#ifndef VOXEN_CUDA_ASIDE_H
#define VOXEN_CUDA_ASIDE_H

#include "cuda/runtime/device.h"

#ifdef __cplusplus
extern "C" {
#endif

static inline bool voxen_cuda_may_defer(const voxen_context *ctx, voxen_deferrable work)
{
    return ctx->may_defer == work && !voxen_cuda_is_capturing(voxen_cuda_stream(ctx));
}

/* Between these two, launches go to the second stream, and nothing else may be queued. Their
 * scratch is kept until the context's stream has waited for them. */
voxen_status voxen_cuda_begin_aside(voxen_context *ctx);
voxen_status voxen_cuda_end_aside(voxen_context *ctx, voxen_status status);

/* The stream for the next launch. */
voxen_status voxen_cuda_launch_stream(voxen_context *ctx, cudaStream_t *stream);

/* Whether the GPU has yet to finish the latest deferred work that nothing waits for. */
bool voxen_cuda_is_behind(const voxen_context *ctx);

voxen_status voxen_cuda_finish_deferred(voxen_context *ctx, int64_t end);
void voxen_cuda_close_aside(voxen_context *ctx);

#ifdef __cplusplus
}
#endif

#endif
