#include "cuda/runtime/aside.h"

#include <stdlib.h>

enum { MOST_PENDING = 2, MOST_SCRATCH_BLOCKS = 4 };

typedef struct deferred_work {
    bool is_pending;
    cudaEvent_t end;
    voxen_buffer scratch[MOST_SCRATCH_BLOCKS];
} deferred_work;

typedef struct voxen_aside {
    cudaStream_t stream;
    cudaEvent_t start;
    deferred_work ring[MOST_PENDING];

    bool is_open;
    int64_t allocations; /* The context's, when the second stream last waited for the first. */
    voxen_scratch_mark scratch; /* This and the next are the context's, from before. */
    bool had_settled_operands;
} voxen_aside;

static voxen_status create(voxen_context *ctx)
{
    const char *action = "create a second stream";
    voxen_aside *aside = voxen_host_allocate(ctx, 1, sizeof *aside, "a stream");
    if (!aside)
        return VOXEN_ERR_MEMORY;
    voxen_cuda(ctx)->aside = aside;
    cudaError_t error = cudaStreamCreateWithFlags(&aside->stream, cudaStreamNonBlocking);
    for (int i = 0; error == cudaSuccess && i <= MOST_PENDING; i++)
        error = cudaEventCreateWithFlags(i > 0 ? &aside->ring[i - 1].end : &aside->start,
                                         cudaEventDisableTiming);
    if (error != cudaSuccess)
        voxen_cuda_close_aside(ctx);
    return voxen_cuda_check(ctx, error, action);
}

void voxen_cuda_close_aside(voxen_context *ctx)
{
    voxen_aside *aside = voxen_cuda(ctx)->aside;
    if (!aside)
        return;
    for (int i = 0; i <= MOST_PENDING; i++) {
        cudaEvent_t event = i > 0 ? aside->ring[i - 1].end : aside->start;
        if (event)
            cudaEventDestroy(event);
    }
    if (aside->stream)
        cudaStreamDestroy(aside->stream);
    free(aside);
    voxen_cuda(ctx)->aside = NULL;
}

static voxen_status finish(voxen_context *ctx, deferred_work *work)
{
    const cudaError_t error =
        work->is_pending ? cudaStreamWaitEvent(voxen_cuda_stream(ctx), work->end, 0) : cudaSuccess;
    work->is_pending = false;
    for (int i = 0; i < MOST_SCRATCH_BLOCKS; i++)
        voxen_buffer_free(&work->scratch[i]);
    return voxen_cuda_check(ctx, error, "wait for a second stream");
}

voxen_status voxen_cuda_finish_deferred(voxen_context *ctx, int64_t end)
{
    voxen_aside *aside = voxen_cuda(ctx)->aside;
    voxen_status status = VOXEN_OK;
    for (int64_t i = end - 1; i >= 0 && i >= ctx->deferrals - MOST_PENDING; i--) {
        const voxen_status own = finish(ctx, &aside->ring[i % MOST_PENDING]);
        status = status != VOXEN_OK ? status : own;
    }
    voxen_cuda(ctx)->has_settled_operands = false;
    return status;
}

bool voxen_cuda_is_behind(const voxen_context *ctx)
{
    const voxen_aside *aside = voxen_cuda(ctx)->aside;
    if (!aside || ctx->deferrals == 0)
        return false;
    const deferred_work *latest = &aside->ring[(ctx->deferrals - 1) % MOST_PENDING];
    if (!latest->is_pending || cudaEventQuery(latest->end) != cudaErrorNotReady)
        return false;
    cudaGetLastError();
    return true;
}

voxen_status voxen_cuda_begin_aside(voxen_context *ctx)
{
    if (!voxen_cuda(ctx)->aside)
        VOXEN_TRY(create(ctx));
    const voxen_cuda_device *device = voxen_cuda(ctx);
    voxen_aside *aside = device->aside;
    VOXEN_TRY(finish(ctx, &aside->ring[ctx->deferrals % MOST_PENDING]));
    aside->is_open = true;
    aside->allocations = -1;
    aside->had_settled_operands = device->has_settled_operands;
    aside->scratch = ctx->scratch;
    ctx->scratch.workspace_used = ctx->workspace_bytes; /* The next call would use it again. */
    return VOXEN_OK;
}

/* Memory is ready only in the order of the stream that it was allocated on. */
voxen_status voxen_cuda_launch_stream(voxen_context *ctx, cudaStream_t *stream)
{
    const char *action = "start work on a second stream";
    voxen_aside *aside = voxen_cuda(ctx)->aside;
    *stream = aside && aside->is_open ? aside->stream : voxen_cuda_stream(ctx);
    if (!aside || !aside->is_open || aside->allocations == ctx->counters.allocations)
        return VOXEN_OK;
    aside->allocations = ctx->counters.allocations;
    VOXEN_CUDA_TRY(ctx, cudaEventRecord(aside->start, voxen_cuda_stream(ctx)), action);
    return voxen_cuda_check(ctx, cudaStreamWaitEvent(aside->stream, aside->start, 0), action);
}

voxen_status voxen_cuda_end_aside(voxen_context *ctx, voxen_status status)
{
    voxen_aside *aside = voxen_cuda(ctx)->aside;
    deferred_work *work = &aside->ring[ctx->deferrals++ % MOST_PENDING];
    aside->is_open = false;
    voxen_cuda(ctx)->has_settled_operands = aside->had_settled_operands;
    for (int i = 0;
         i < MOST_SCRATCH_BLOCKS && ctx->scratch.block_count > aside->scratch.block_count; i++)
        work->scratch[i] = ctx->blocks[--ctx->scratch.block_count];
    ctx->scratch.workspace_used = aside->scratch.workspace_used;
    work->is_pending = true;
    const voxen_status recorded = voxen_cuda_check(ctx, cudaEventRecord(work->end, aside->stream),
                                                   "end work on a second stream");
    VOXEN_TRY(status);
    VOXEN_TRY(recorded);
    return ctx->scratch.block_count > aside->scratch.block_count ? finish(ctx, work) : VOXEN_OK;
}
