/* Kernels that serve the runtime: the probe, the idler, fills, uploads and the post to the mailbox.
 */
#include <algorithm>
#include <cstring>

#include "cuda/toolkit/launch.cuh"

namespace voxen {
namespace {

__global__ void report_code(voxen_cuda_code *code)
{
    await_earlier_kernels();
#ifdef __CUDA_ARCH__
    code->architecture = __CUDA_ARCH__ / 10;
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    code->has_wgmma = 1;
#else
    code->has_wgmma = 0;
#endif
}

__device__ uint64_t nanoseconds()
{
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__global__ void idle(uint64_t duration)
{
    await_earlier_kernels();
    const uint64_t start = nanoseconds();
    while (nanoseconds() - start < duration) {
    }
}

__global__ void fill_words(uint32_t *words, int64_t count, uint32_t value)
{
    await_earlier_kernels();
    for (int64_t i = thread_index(); i < count; i += thread_count())
        words[i] = value;
}

struct Parcel {
    uint32_t words[1000]; /* What the arguments of a kernel have room for. */
};

__global__ void unwrap(uint32_t *to, const __grid_constant__ Parcel parcel)
{
    await_earlier_kernels();
    to[threadIdx.x] = parcel.words[threadIdx.x];
}

struct SummaryList {
    const voxen_set_summary *at[VOXEN_CUDA_MAILBOX_SETS];
};

__global__ void post_summaries(voxen_set_summary *to, const __grid_constant__ SummaryList from)
{
    await_earlier_kernels();
    to[threadIdx.x] = *from.at[threadIdx.x];
}

} // namespace
} // namespace voxen

using namespace voxen;

cudaError_t voxen_cuda_probe(voxen_cuda_mailbox *mailbox, cudaStream_t stream)
{
    voxen_cuda_code *code = &mailbox->code;
    void *arguments[] = {&code};
    const cudaError_t error =
        cudaLaunchKernel((const void *)report_code, 1, 1, arguments, 0, stream);
    return error != cudaSuccess ? error : cudaStreamSynchronize(stream);
}

voxen_status voxen_cuda_fill_words(voxen_context *ctx, uint32_t *words, int64_t count, uint8_t byte)
{
    return unsettle_operands(ctx, launch(ctx, "fill memory", fill_words, striding_over(ctx, count),
                                         words, count, byte * 0x01010101U));
}

voxen_status voxen_cuda_idle(voxen_context *ctx, double seconds)
{
    return launch(ctx, "idle", idle, {1, 1, 0}, (uint64_t)(seconds * 1e9));
}

voxen_status voxen_cuda_upload(voxen_context *ctx, const void **copy, const void *data,
                               size_t bytes, const char *purpose)
{
    uint32_t *memory = scratch<uint32_t>(ctx, ceil_div(bytes, sizeof *memory), purpose);
    *copy = memory;
    if (!memory)
        return VOXEN_ERR_MEMORY;
    for (size_t sent = 0; sent < bytes; sent += sizeof(Parcel)) {
        const size_t size = std::min(bytes - sent, sizeof(Parcel));
        Parcel parcel{};
        memcpy(&parcel, static_cast<const char *>(data) + sent, size);
        VOXEN_TRY(launch(ctx, "copy memory", unwrap, {1, dim3(ceil_div(size, sizeof *memory)), 0},
                         memory + sent / sizeof *memory, parcel));
    }
    return VOXEN_OK;
}

voxen_status voxen_cuda_post_summaries(voxen_context *ctx, voxen_coord_set *const *sets,
                                       int32_t count)
{
    SummaryList list{};
    for (int32_t i = 0; i < count; i++)
        list.at[i] = sets[i]->summary;
    return launch(ctx, "read row counts", post_summaries, {1, dim3(count), 0},
                  voxen_cuda(ctx)->mailbox->summaries, list);
}
