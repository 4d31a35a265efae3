/* Takes the place of the CUDA back end in a build without it. */
#include "build_facts.h"
#include "core/context.h"

voxen_status voxen_cuda_open(voxen_context *ctx)
{
    return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED,
                      "this build has no CUDA back end: %s. Rebuild with CUDA 12.1 or later and "
                      "-Dcuda=enabled",
                      VOXEN_NO_CUDA_REASON);
}
