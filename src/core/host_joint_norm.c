#include "core/backend.h"
#include "core/dtype.h"

#define VOXEN_LOAD voxen_load
#define VOXEN_STORE voxen_store
#include "core/joint_norm.h"

voxen_status voxen_host_joint_norm(voxen_context *ctx, const voxen_joint_norm *job)
{
    (void)ctx;
    for (int32_t channel = 0; channel < job->norm.channels; channel++)
        voxen_joint_channel(job, channel);
    return VOXEN_OK;
}
