/* Errors, launches and work counters. */
#include "cuda/runtime/device.h"

#include "cuda/runtime/aside.h"

enum { DEFAULT_SHARED_BYTES = 48 * 1024 };

/* After these, every CUDA call of the process fails. */
static bool is_sticky(cudaError_t error)
{
    return error == cudaErrorECCUncorrectable || error == cudaErrorIllegalAddress ||
           error == cudaErrorLaunchTimeout || error == cudaErrorAssert ||
           (error >= cudaErrorHardwareStackError && error <= cudaErrorLaunchFailure);
}

voxen_status voxen_cuda_check(voxen_context *ctx, cudaError_t error, const char *action)
{
    if (error == cudaSuccess)
        return VOXEN_OK;
    cudaGetLastError();
    return voxen_fail(ctx, error == cudaErrorMemoryAllocation ? VOXEN_ERR_MEMORY : VOXEN_ERR_DEVICE,
                      "CUDA failed to %s on GPU %d: %s (%s, error %d)%s", action, ctx->device.index,
                      cudaGetErrorString(error), cudaGetErrorName(error), (int)error,
                      is_sticky(error)
                          ? ". Any earlier kernel of the process may be the cause, and "
                            "the GPU stays unusable until the process restarts"
                          : "");
}

/* The limit is set to the device's, so that contexts cannot lower it for each other. */
voxen_status voxen_cuda_allow_big_shared_memory(voxen_context *ctx, const void *kernel)
{
    voxen_cuda_device *device = voxen_cuda(ctx);
    for (int32_t i = 0; i < device->big_kernel_count; i++)
        if (device->big_kernels[i] == kernel)
            return VOXEN_OK;
    struct cudaFuncAttributes attributes;
    VOXEN_CUDA_TRY(ctx, cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
    VOXEN_CUDA_TRY(ctx,
                   cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        device->real.shared_bytes - device->real.reserved_bytes -
                                            (int)attributes.sharedSizeBytes),
                   "give a kernel its shared memory");
    if (device->big_kernel_count < VOXEN_CUDA_BIG_KERNELS)
        device->big_kernels[device->big_kernel_count++] = kernel;
    return VOXEN_OK;
}

bool voxen_cuda_is_capturing(cudaStream_t stream)
{
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cudaStreamIsCapturing(stream, &capture);
    return capture != cudaStreamCaptureStatusNone;
}

voxen_status voxen_cuda_launch(voxen_context *ctx, const char *action, const void *kernel,
                               const voxen_cuda_grid *grid, void **arguments)
{
    voxen_cuda_device *device = voxen_cuda(ctx);
    cudaStream_t stream;
    VOXEN_TRY(voxen_cuda_launch_stream(ctx, &stream));
    voxen_cuda_grid held = *grid;
    if (device->card.profile)
        VOXEN_TRY(voxen_cuda_confine(ctx, kernel, &held));
    /* Half the default limit leaves room for a kernel's static shared memory. */
    if (held.shared_bytes > DEFAULT_SHARED_BYTES / 2)
        VOXEN_TRY(voxen_cuda_allow_big_shared_memory(ctx, kernel));
    ctx->counters.launches++;
    device->has_settled_operands = true;
    cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                 .val.programmaticStreamSerializationAllowed = 1};
    const bool is_early = device->launches_early &&
                          (device->captures_early_launches || !voxen_cuda_is_capturing(stream));
    const cudaLaunchConfig_t launch = {held.blocks, held.threads, held.shared_bytes,
                                       stream,      &early,       .numAttrs = is_early};
    return voxen_cuda_check(ctx, cudaLaunchKernelExC(&launch, kernel, arguments), action);
}

/* Null if the stream cannot have one. A captured kernel may be replayed on any stream. */
static uint32_t *stream_counter(voxen_context *ctx)
{
    voxen_cuda_device *device = voxen_cuda(ctx);
    enum cudaStreamCaptureStatus capture;
    unsigned long long id;
    if (cudaStreamIsCapturing(voxen_cuda_stream(ctx), &capture) != cudaSuccess ||
        capture != cudaStreamCaptureStatusNone ||
        cudaStreamGetId(voxen_cuda_stream(ctx), &id) != cudaSuccess)
        return NULL;
    for (int32_t i = 0; i < device->counter_count; i++)
        if (device->counter_streams[i] == id)
            return device->counters + i;
    if (device->counter_count == VOXEN_CUDA_COUNTERS)
        return NULL;
    device->counter_streams[device->counter_count] = id;
    return device->counters + device->counter_count++;
}

voxen_status voxen_cuda_work_counter(voxen_context *ctx, uint32_t **counter)
{
    /* Passes with a ledger share their memory, so they follow each other even when replayed. */
    *counter = ctx->ledger ? voxen_cuda(ctx)->counters : stream_counter(ctx);
    if (*counter)
        return VOXEN_OK;
    *counter = voxen_scratch(ctx, sizeof **counter, "a work counter");
    if (!*counter)
        return VOXEN_ERR_MEMORY;
    return voxen_cuda_runtime.fill(ctx, *counter, 0, sizeof **counter, sizeof **counter, 1);
}
