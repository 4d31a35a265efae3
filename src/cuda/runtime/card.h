/* What planning knows of a GPU, and the profiles with which Hopper stands in for other cards. */
#ifndef VOXEN_CUDA_CARD_H
#define VOXEN_CUDA_CARD_H

#include "core/context.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { VOXEN_PROFILE_HOST = 90 }; /* The architecture whose code has every kernel. */

/* The code that the driver loaded, which may be older than the device. */
typedef struct voxen_cuda_code {
    int32_t architecture; /* 90 for sm_90. */
    int32_t has_wgmma;
} voxen_cuda_code;

typedef struct voxen_cuda_card {
    const char *profile; /* Null for the device itself. */
    int32_t capability;  /* The device's own architecture, which tells its rates. */
    voxen_cuda_code code;
    int32_t multiprocessors;
    int32_t shared_bytes; /* These three are what one multiprocessor holds. */
    int32_t threads;
    int32_t blocks;
    int32_t reserved_bytes; /* Of shared memory, which the system takes for each block. */
} voxen_cuda_card;

/* Becomes the profile that VOXEN_CARD names, if it is set. */
voxen_status voxen_apply_card_profile(voxen_context *ctx, voxen_cuda_card *card);

/* How many blocks with this much shared memory a multiprocessor has room for. */
static inline int32_t voxen_blocks_that_fit(const voxen_cuda_card *card, size_t shared_bytes)
{
    const size_t taken = shared_bytes + (size_t)card->reserved_bytes;
    const size_t blocks = (size_t)card->shared_bytes / (taken > 0 ? taken : 1);
    return blocks < (size_t)card->blocks ? (int32_t)blocks : card->blocks;
}

#ifdef __cplusplus
}
#endif

#endif
