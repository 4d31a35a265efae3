/* Memory, streams and clocks on a GPU. */
#include "cuda/primitives.h"
#include "cuda/runtime/aside.h"

/* The largest pitch that two-dimensional copies and fills take. */
#define MAX_PITCH ((size_t)INT32_MAX)

static void make_current(const voxen_context *ctx)
{
    const voxen_cuda_device *device = voxen_cuda(ctx);
    device->push_context(device->primary_context);
}

static void enter(voxen_context *ctx)
{
    make_current(ctx);
    voxen_cuda(ctx)->has_settled_operands = false;
}

static void leave(voxen_context *ctx)
{
    void *popped;
    voxen_cuda(ctx)->pop_context(&popped);
}

static void *allocate(voxen_context *ctx, size_t bytes, void *stream)
{
    cudaMemPool_t pool = voxen_cuda(ctx)->pool;
    void *block = NULL;
    const cudaError_t error =
        pool ? cudaMallocFromPoolAsync(&block, bytes, pool, stream) : cudaMalloc(&block, bytes);
    if (error == cudaSuccess)
        return block;
    cudaGetLastError();
    return NULL;
}

static void release(voxen_context *ctx, void *block, void *stream)
{
    make_current(ctx);
    if ((voxen_cuda(ctx)->pool ? cudaFreeAsync(block, stream) : cudaFree(block)) != cudaSuccess)
        cudaGetLastError();
    leave(ctx);
}

static voxen_status synchronize(voxen_context *ctx)
{
    return voxen_cuda_check(ctx, cudaStreamSynchronize(voxen_cuda_stream(ctx)),
                            "finish the queued work");
}

static cudaError_t queue_copy(const voxen_copy *copy, cudaStream_t stream)
{
    if (copy->rows == 1 ||
        (copy->to_pitch == copy->row_bytes && copy->from_pitch == copy->row_bytes))
        return cudaMemcpyAsync(copy->to, copy->from, copy->rows * copy->row_bytes,
                               cudaMemcpyDefault, stream);
    if (copy->to_pitch <= MAX_PITCH && copy->from_pitch <= MAX_PITCH)
        return cudaMemcpy2DAsync(copy->to, copy->to_pitch, copy->from, copy->from_pitch,
                                 copy->row_bytes, copy->rows, cudaMemcpyDefault, stream);
    cudaError_t error = cudaSuccess;
    for (size_t row = 0; row < copy->rows && error == cudaSuccess; row++)
        error = cudaMemcpyAsync((char *)copy->to + row * copy->to_pitch,
                                (const char *)copy->from + row * copy->from_pitch, copy->row_bytes,
                                cudaMemcpyDefault, stream);
    return error;
}

static bool is_pageable(const void *data)
{
    struct cudaPointerAttributes attributes;
    return cudaPointerGetAttributes(&attributes, data) == cudaSuccess &&
           attributes.type == cudaMemoryTypeUnregistered;
}

/* Callers may reuse a pageable source on return. CUDA does not promise to have staged it by then,
 * and a GPU that shares the host's page tables has no need to. */
static voxen_status copy_rows(voxen_context *ctx, const voxen_copy *copy)
{
    cudaStream_t stream = voxen_cuda_stream(ctx);
    if (ctx->ledger && copy->kind != VOXEN_COPY_ON_DEVICE &&
        is_pageable(copy->kind == VOXEN_COPY_TO_HOST ? copy->to : copy->from))
        return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED,
                          "a copy to or from pageable host memory would wait; use the device's "
                          "memory, or pinned memory from cudaMallocHost()");
    ctx->counters.launches++;
    VOXEN_CUDA_TRY(ctx, queue_copy(copy, stream), "copy memory");
    if (ctx->ledger)
        return VOXEN_OK;
    if (copy->kind == VOXEN_COPY_TO_HOST)
        ctx->counters.read_backs++;
    const bool waits = copy->kind == VOXEN_COPY_TO_HOST ||
                       (copy->kind == VOXEN_COPY_TO_DEVICE && is_pageable(copy->from) &&
                        !voxen_cuda_is_capturing(stream));
    return waits ? synchronize(ctx) : VOXEN_OK;
}

static voxen_status fill_rows(voxen_context *ctx, void *data, int byte, size_t pitch,
                              size_t row_bytes, size_t rows)
{
    /* Unlike a kernel, the driver's fill cannot start early, nor let the next kernel do so. */
    enum { MOST_KERNEL_BYTES = 1 << 21, WORD = sizeof(uint32_t) };
    if (rows == 1 && row_bytes > 0 && row_bytes <= MOST_KERNEL_BYTES &&
        ((uintptr_t)data | row_bytes) % WORD == 0)
        return voxen_cuda_fill_words(ctx, data, (int64_t)(row_bytes / WORD), (uint8_t)byte);
    cudaStream_t stream = voxen_cuda_stream(ctx);
    ctx->counters.launches++;
    if (rows > 1 && pitch <= MAX_PITCH)
        return voxen_cuda_check(ctx, cudaMemset2DAsync(data, pitch, byte, row_bytes, rows, stream),
                                "fill memory");
    for (size_t row = 0; row < rows; row++)
        VOXEN_CUDA_TRY(ctx, cudaMemsetAsync((char *)data + row * pitch, byte, row_bytes, stream),
                       "fill memory");
    return VOXEN_OK;
}

static voxen_status check_device(voxen_context *ctx)
{
    cudaStream_t stream = voxen_cuda_stream(ctx);
    const cudaError_t error =
        voxen_cuda_is_capturing(stream) ? cudaSuccess : cudaStreamQuery(stream);
    cudaGetLastError();
    return voxen_cuda_check(ctx, error == cudaErrorNotReady ? cudaSuccess : error,
                            "finish earlier work");
}

/* A graph cannot depend on work outside it, so the host waits for that work instead. */
static cudaError_t finish_outside_capture(cudaStream_t stream)
{
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    const cudaError_t error = cudaStreamSynchronize(stream);
    cudaThreadExchangeStreamCaptureMode(&mode);
    return error;
}

static cudaError_t wait_through_event(cudaStream_t waiter, cudaStream_t other)
{
    cudaEvent_t event;
    cudaError_t error = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    if (error != cudaSuccess)
        return error;
    error = cudaEventRecord(event, other);
    if (error == cudaSuccess)
        error = cudaStreamWaitEvent(waiter, event, 0);
    cudaEventDestroy(event);
    return error;
}

static bool order_streams(voxen_context *ctx, void *waiter, void *other)
{
    make_current(ctx);
    const bool waiter_captures = voxen_cuda_is_capturing(waiter),
               other_captures = voxen_cuda_is_capturing(other);
    cudaError_t error = cudaSuccess;
    if (waiter_captures == other_captures)
        error = wait_through_event(waiter, other);
    else if (waiter_captures)
        error = finish_outside_capture(other);
    cudaGetLastError();
    leave(ctx);
    return error == cudaSuccess;
}

static bool is_reachable(voxen_context *ctx, const void *data)
{
    struct cudaPointerAttributes attributes;
    if (cudaPointerGetAttributes(&attributes, data) != cudaSuccess) {
        cudaGetLastError();
        return true; /* The device is lost, which the next launch reports better. */
    }
    if (attributes.type == cudaMemoryTypeDevice)
        return attributes.device == ctx->device.index;
    return attributes.type != cudaMemoryTypeUnregistered && attributes.devicePointer == data;
}

voxen_status voxen_cuda_await_mailbox(voxen_context *ctx)
{
    if (voxen_cuda_is_capturing(voxen_cuda_stream(ctx)))
        return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED,
                          "a row count cannot be read while the stream is being captured; build "
                          "and prepare the maps before the capture");
    ctx->counters.read_backs++;
    return synchronize(ctx);
}

static voxen_status fetch_summaries(voxen_context *ctx, voxen_coord_set *const *sets, int32_t count)
{
    if (ctx->ledger)
        return voxen_cuda_pad_sets(ctx, sets, count);
    for (int32_t first = 0; first < count; first += VOXEN_CUDA_MAILBOX_SETS) {
        const int32_t left = count - first;
        const int32_t batch = left < VOXEN_CUDA_MAILBOX_SETS ? left : VOXEN_CUDA_MAILBOX_SETS;
        VOXEN_TRY(voxen_cuda_post_summaries(ctx, sets + first, batch));
        VOXEN_TRY(voxen_cuda_await_mailbox(ctx));
        for (int32_t i = 0; i < batch; i++)
            sets[first + i]->host = voxen_cuda(ctx)->mailbox->summaries[i];
    }
    return VOXEN_OK;
}

static voxen_status timer_start(voxen_context *ctx, double head_start)
{
    if (head_start > 0)
        VOXEN_TRY(voxen_cuda_idle(ctx, head_start));
    return voxen_cuda_check(
        ctx, cudaEventRecord(voxen_cuda(ctx)->timer_events[0], voxen_cuda_stream(ctx)),
        "start the timer");
}

static voxen_status timer_stop(voxen_context *ctx, double *seconds)
{
    cudaEvent_t *events = voxen_cuda(ctx)->timer_events;
    float milliseconds;
    VOXEN_CUDA_TRY(ctx, cudaEventRecord(events[1], voxen_cuda_stream(ctx)), "stop the timer");
    VOXEN_TRY(synchronize(ctx));
    VOXEN_CUDA_TRY(ctx, cudaEventElapsedTime(&milliseconds, events[0], events[1]),
                   "read the timer");
    *seconds = 1e-3 * milliseconds;
    return VOXEN_OK;
}

static void limit_multiprocessors(voxen_context *ctx, int32_t count)
{
    voxen_cuda_device *device = voxen_cuda(ctx);
    device->card.multiprocessors =
        count < device->real.multiprocessors ? count : device->real.multiprocessors;
}

const voxen_runtime voxen_cuda_runtime = {
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .release = release,
    .check_device = check_device,
    .copy = copy_rows,
    .fill = fill_rows,
    .synchronize = synchronize,
    .order_streams = order_streams,
    .finish_deferred = voxen_cuda_finish_deferred,
    .is_reachable = is_reachable,
    .fetch_summaries = fetch_summaries,
    .timer_start = timer_start,
    .timer_stop = timer_stop,
    .limit_multiprocessors = limit_multiprocessors,
};
