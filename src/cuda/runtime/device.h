/* The state of a CUDA context, and what every file of the back end needs from it. */
#ifndef VOXEN_CUDA_DEVICE_H
#define VOXEN_CUDA_DEVICE_H

#include <cuda_runtime_api.h>

#include "cuda/runtime/card.h"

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

/* Page-locked host memory that kernels write their reports to. */
typedef struct voxen_cuda_mailbox {
    voxen_cuda_code code;
    voxen_set_summary summaries[VOXEN_CUDA_MAILBOX_SETS];
    voxen_extent extents[VOXEN_CUDA_MAILBOX_SETS];
    voxen_report report;
} voxen_cuda_mailbox;

typedef struct voxen_cuda_device {
    /* The runtime's way to switch devices would create a context on the one it switches back to. */
    void *primary_context;
    int (*push_context)(void *context);
    int (*pop_context)(void **context);

    voxen_cuda_card card; /* What work is planned for: the device, or a profile. */
    voxen_cuda_card real;
    bool launches_early; /* See await_earlier_kernels(). */
    bool captures_early_launches;
    /* Whether this call has launched a kernel, and the latest wrote no table and no packed weights.
     * Those are then complete when the next kernel starts, even if it starts early. */
    bool has_settled_operands;
    cudaMemPool_t pool; /* Null if the device has no stream-ordered pools. */
    voxen_cuda_mailbox *mailbox;
    cudaEvent_t timer_events[2];

    uint32_t *counters; /* On the device; zero between kernels. */
    unsigned long long counter_streams[VOXEN_CUDA_COUNTERS];
    int32_t counter_count;
    const void *big_kernels[VOXEN_CUDA_BIG_KERNELS];
    int32_t big_kernel_count;
    struct voxen_paddings *paddings; /* Under a profile; null until first used. */

    struct voxen_aside *aside; /* These three are null until first used. */
    struct voxen_cusparse *cusparse;
    struct voxen_cublas *cublas;
} voxen_cuda_device;

static inline voxen_cuda_device *voxen_cuda(const voxen_context *ctx)
{
    return (voxen_cuda_device *)ctx->state;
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

/* Under a profile: fails if a block would not fit that card, and else pads the grid's shared memory
 * until a multiprocessor holds no more blocks than that card's would. */
voxen_status voxen_cuda_confine(voxen_context *ctx, const void *kernel, voxen_cuda_grid *grid);

/* Lets a kernel ask for all the shared memory that the device has. */
voxen_status voxen_cuda_allow_big_shared_memory(voxen_context *ctx, const void *kernel);

/* A device counter that is zero for the next kernel on the stream, which must leave it at zero.
 * It may take VOXEN_ALIGNMENT bytes of scratch. */
voxen_status voxen_cuda_work_counter(voxen_context *ctx, uint32_t **counter);

/* A power of two divides this if it divides every row's address and length in bytes. */
static inline size_t voxen_cuda_row_bits(const voxen_matrix *matrix)
{
    return matrix ? (uintptr_t)matrix->data |
                        (size_t)(matrix->stride | matrix->cols) * voxen_dtype_size(matrix->dtype)
                  : 0;
}

/* Whether rows can be read and written in whole vectors of 16 bytes. Null can. */
static inline bool voxen_cuda_in_vectors(const voxen_matrix *matrix)
{
    return voxen_cuda_row_bits(matrix) % 16 == 0;
}

/* Likewise for each of `runs` equal runs of its columns. */
static inline bool voxen_cuda_runs_in_vectors(const voxen_matrix *matrix, int32_t runs)
{
    return voxen_cuda_in_vectors(matrix) &&
           (size_t)(matrix->cols / runs) * voxen_dtype_size(matrix->dtype) % 16 == 0;
}

/* Waits for the kernels that write to it. */
voxen_status voxen_cuda_await_mailbox(voxen_context *ctx);

bool voxen_cuda_is_capturing(cudaStream_t stream);

extern const voxen_runtime voxen_cuda_runtime;

#ifdef __cplusplus
}
#endif

#endif
