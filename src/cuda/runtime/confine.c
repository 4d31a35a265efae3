/* Holding a launch on Hopper to the limits of a card's profile. */
#include "cuda/runtime/device.h"

enum { WARP_THREADS = 32, REMEMBERED = 509 };

typedef struct padding {
    const void *kernel;
    int32_t threads;
    size_t planned_bytes, padded_bytes;
} padding;

/* A cache, since asking the driver takes longer than a launch. */
typedef struct voxen_paddings {
    padding at[REMEMBERED];
} voxen_paddings;

static voxen_status find_padding(voxen_context *ctx, padding *launch)
{
    const voxen_cuda_card *card = &voxen_cuda(ctx)->card, *real = &voxen_cuda(ctx)->real;
    struct cudaFuncAttributes attributes;
    VOXEN_CUDA_TRY(ctx, cudaFuncGetAttributes(&attributes, launch->kernel), "load a kernel");
    const size_t bytes = launch->planned_bytes + attributes.sharedSizeBytes;
    const int32_t by_threads =
        card->threads / (int32_t)voxen_round_up(launch->threads, WARP_THREADS);
    const int32_t by_memory = voxen_blocks_that_fit(card, bytes);
    const int32_t blocks = by_threads < by_memory ? by_threads : by_memory;
    if (blocks == 0)
        return voxen_fail(
            ctx, VOXEN_ERR_UNSUPPORTED,
            "a block of %d threads with %zu bytes of shared memory does not fit the card %s",
            launch->threads, bytes, card->profile);
    int resident = 0;
    VOXEN_TRY(voxen_cuda_allow_big_shared_memory(ctx, launch->kernel));
    VOXEN_CUDA_TRY(ctx,
                   cudaOccupancyMaxActiveBlocksPerMultiprocessor(
                       &resident, launch->kernel, launch->threads, launch->planned_bytes),
                   "count a kernel's blocks");
    /* Just too much for one more block. */
    const size_t least = (size_t)(real->shared_bytes / (blocks + 1) + 1 - real->reserved_bytes);
    launch->padded_bytes = resident > blocks && least > bytes ? least - attributes.sharedSizeBytes
                                                              : launch->planned_bytes;
    return VOXEN_OK;
}

voxen_status voxen_cuda_confine(voxen_context *ctx, const void *kernel, voxen_cuda_grid *grid)
{
    voxen_cuda_device *device = voxen_cuda(ctx);
    if (!device->paddings)
        device->paddings = voxen_host_allocate(ctx, 1, sizeof *device->paddings, "a card profile");
    if (!device->paddings)
        return VOXEN_ERR_MEMORY;
    padding launch = {kernel, (int32_t)(grid->threads.x * grid->threads.y * grid->threads.z),
                      .planned_bytes = grid->shared_bytes};
    padding *known =
        &device->paddings->at[((uintptr_t)kernel + (uintptr_t)launch.threads) % REMEMBERED];
    if (known->kernel != kernel || known->threads != launch.threads ||
        known->planned_bytes != launch.planned_bytes) {
        VOXEN_TRY(find_padding(ctx, &launch));
        *known = launch;
    }
    grid->shared_bytes = known->padded_bytes;
    return VOXEN_OK;
}
