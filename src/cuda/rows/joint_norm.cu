/* The steps of a batch norm over several processes. A thread takes one channel. */
#include "cuda/toolkit/numbers.cuh"

#define VOXEN_LOAD voxen::load_as<double>
#define VOXEN_STORE voxen::store_as<double>
#include "core/joint_norm.h"

namespace voxen {
namespace {

__global__ void take_joint_step(const __grid_constant__ voxen_joint_norm job)
{
    await_earlier_kernels();
    if (thread_index() < job.norm.channels)
        voxen_joint_channel(&job, thread_index());
}

} // namespace
} // namespace voxen

voxen_status voxen_cuda_joint_norm(voxen_context *ctx, const voxen_joint_norm *job)
{
    return voxen::launch(ctx, "join a norm's sums", voxen::take_joint_step,
                         voxen::threads_for(job->norm.channels), *job);
}
