/* Takes the place of the CUDA back end in a build without it. */
#include "core/context.h"

voxen_status voxen_cuda_open(voxen_context *ctx)
{
    return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED,
                      "this build has no CUDA back end; install the CUDA toolkit and rebuild with "
                      "-Dcuda=enabled");
}
