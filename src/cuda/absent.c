/* Takes the place of the CUDA back end in a build without it. */
#include "core/context.h"

#ifndef VOXEN_NO_CUDA_REASON /* The linters read this file in a build with CUDA too. */
#define VOXEN_NO_CUDA_REASON ""
#endif

voxen_status voxen_cuda_open(voxen_context *ctx)
{
    return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED,
                      "this build has no CUDA back end: %s. Rebuild with CUDA 12.1 or later and "
                      "-Dcuda=enabled",
                      VOXEN_NO_CUDA_REASON);
}
