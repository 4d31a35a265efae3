/* The state of a CUDA context, and what every file of the back end needs from it. */
#ifndef VOXEN_CUDA_DEVICE_H
#define VOXEN_CUDA_DEVICE_H

#include <cuda_runtime_api.h>

#include "core/context.h"

#ifdef __cplusplus
extern "C" {
#define VOXEN_BOTH_SIDES __host__ __device__
#else
#define VOXEN_BOTH_SIDES
#endif

enum {
    VOXEN_SPLIT_PARTS = 3,        /* Of an f32 value on tensor cores: see f32_parts.cuh. */
    VOXEN_CUDA_COUNTERS = 64,     /* Streams that can have a work counter of their own. */
    VOXEN_CUDA_BIG_KERNELS = 128, /* Kernels whose shared-memory limit is remembered as raised. */
    VOXEN_CUDA_MAILBOX_SETS = 64,
};

/* The code that the driver loaded, which may be older than the device. */
typedef struct voxen_cuda_code {
    int32_t architecture; /* 90 for sm_90. */
    int32_t has_wgmma;
} voxen_cuda_code;

static inline bool voxen_has_mma(voxen_cuda_code code)
{
    return code.architecture >= 80;
}

/* Page-locked host memory that kernels write their reports to. */
typedef struct voxen_cuda_mailbox {
    voxen_cuda_code code;
    voxen_set_summary summaries[VOXEN_CUDA_MAILBOX_SETS];
} voxen_cuda_mailbox;

typedef struct voxen_cuda_device {
    /* The runtime's way to switch devices would create a context on the one it switches back to. */
    void *primary_context;
    int (*push_context)(void *context);
    int (*pop_context)(void **context);

    int32_t multiprocessors;
    int32_t shared_bytes; /* The most that one block may ask for. */
    voxen_cuda_code code;
    cudaMemPool_t pool; /* Null if the device has no stream-ordered pools. */
    voxen_cuda_mailbox *mailbox;
    cudaEvent_t timer_events[2];

    uint32_t *counters; /* On the device; zero between kernels. */
    unsigned long long counter_streams[VOXEN_CUDA_COUNTERS];
    int32_t counter_count;
    const void *big_kernels[VOXEN_CUDA_BIG_KERNELS];
    int32_t big_kernel_count;

    struct voxen_cusparse *cusparse; /* Null until first used. */
    struct voxen_cublas *cublas;
} voxen_cuda_device;

static inline voxen_cuda_device *voxen_cuda(const voxen_context *ctx)
{
    return (voxen_cuda_device *)ctx->state;
}

/* Whether f32 goes to tensor cores. Through mma.sync, six products would be no faster than the
 * plain kernel on most cards. */
static inline bool voxen_splits_f32(const voxen_context *ctx, voxen_route plain)
{
    return voxen_cuda(ctx)->code.has_wgmma && !ctx->forced[plain];
}

static inline cudaStream_t voxen_cuda_stream(const voxen_context *ctx)
{
    return (cudaStream_t)ctx->stream;
}

/* Turns a CUDA error into a status and a message. `action` completes "CUDA failed to ...". */
voxen_status voxen_cuda_check(voxen_context *ctx, cudaError_t error, const char *action);

#define VOXEN_CUDA_TRY(ctx, call, action) VOXEN_TRY(voxen_cuda_check((ctx), (call), (action)))

typedef struct voxen_cuda_grid {
    dim3 blocks;
    dim3 threads;
    size_t shared_bytes;
} voxen_cuda_grid;

voxen_status voxen_cuda_launch(voxen_context *ctx, const char *action, const void *kernel,
                               const voxen_cuda_grid *grid, void **arguments);

/* A device counter that is zero for the next kernel on the stream, which must leave it at zero.
 * It may take VOXEN_ALIGNMENT bytes of scratch. */
voxen_status voxen_cuda_work_counter(voxen_context *ctx, uint32_t **counter);

/* A copy of host data in scratch. */
voxen_status voxen_cuda_upload(voxen_context *ctx, const void **copy, const void *data,
                               size_t bytes, const char *purpose);

/* Whether rows can be read and written in whole vectors of 16 bytes. Null can. */
static inline bool voxen_cuda_in_vectors(const voxen_matrix *matrix)
{
    if (!matrix)
        return true;
    const size_t size = voxen_dtype_size(matrix->dtype);
    return ((uintptr_t)matrix->data | (size_t)matrix->stride * size | (size_t)matrix->cols * size) %
               16 ==
           0;
}

extern const voxen_runtime voxen_cuda_runtime;

#ifdef __cplusplus
}
#endif

#endif
