/* The sorts that Thrust and CUB do. They are kept in one file, since they compile slowly. */
#include <cub/device/device_radix_sort.cuh>
#include <new>
#include <thrust/binary_search.h>
#include <thrust/execution_policy.h>
#include <thrust/sort.h>
#include <thrust/system_error.h>

#include "cuda/rows/lists.cuh"

namespace cub = voxen_cccl::cub;
namespace thrust = voxen_cccl::thrust;

namespace voxen {
namespace {

struct NoScratch {};

/* Scratch goes back when the call ends. */
struct ScratchAllocator {
    using value_type = char;
    voxen_context *ctx;

    char *allocate(std::ptrdiff_t bytes)
    {
        char *memory = scratch<char>(ctx, bytes, "a sort");
        if (!memory)
            throw NoScratch();
        return memory;
    }
    void deallocate(char *, size_t) {}
};

template <class Work>
voxen_status with_thrust(voxen_context *ctx, const char *action, Work work)
{
    ScratchAllocator allocator{ctx};
    try {
        ctx->counters.launches++;
        work(thrust::cuda::par_nosync(allocator).on(voxen_cuda_stream(ctx)));
        return VOXEN_OK;
    } catch (const NoScratch &) {
        return VOXEN_ERR_MEMORY;
    } catch (const thrust::system_error &error) {
        return voxen_cuda_check(ctx, (cudaError_t)error.code().value(), action);
    } catch (const std::exception &error) {
        return voxen_fail(ctx, VOXEN_ERR_DEVICE, "Thrust failed to %s: %s", action, error.what());
    }
}

/* Rows without a segment sort to the end. */
__global__ void list_rows(int32_t *owners, int32_t *rows, const voxen_segments segments)
{
    await_earlier_kernels();
    const int64_t row = thread_index();
    if (row < segments.size) {
        owners[row] = (int32_t)min((int64_t)(uint32_t)segments.owner[row], segments.count);
        rows[row] = (int32_t)row;
    }
}

__global__ void find_starts(int32_t *starts, const int32_t *owners, int64_t count, int64_t size)
{
    await_earlier_kernels();
    const int64_t segment = thread_index();
    if (segment <= count)
        starts[segment] = thrust::lower_bound(thrust::seq, owners, owners + size, segment) - owners;
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_build_segments(voxen_context *ctx, const voxen_segments *segments)
{
    const char *action = "sort rows into segments";
    const int64_t size = segments->size;
    int32_t *owners = scratch<int32_t>(ctx, size, "sorting segments");
    if (!owners)
        return VOXEN_ERR_MEMORY;
    if (size <= MAX_FEW_ROWS) {
        VOXEN_TRY(sort_few_rows(ctx, owners, *segments));
    } else {
        VOXEN_TRY(launch(ctx, action, list_rows, threads_for(size), owners, segments->members,
                         *segments));
        VOXEN_TRY(with_thrust(ctx, action, [&](auto policy) {
            thrust::stable_sort_by_key(policy, owners, owners + size, segments->members);
        }));
    }
    return launch(ctx, action, find_starts, threads_for(segments->count + 1), segments->starts,
                  owners, segments->count, size);
}

voxen_status voxen_cuda_sort_by_keys(voxen_context *ctx, uint64_t **keys, int32_t **values,
                                     int32_t count, int bits)
{
    const char *purpose = "a sort";
    cub::DoubleBuffer<uint64_t> both_keys(*keys, scratch<uint64_t>(ctx, count, purpose));
    cub::DoubleBuffer<int32_t> both_values(*values, scratch<int32_t>(ctx, count, purpose));
    size_t bytes = 0;
    const auto sort = [&](void *memory) {
        return voxen_cuda_check(
            ctx,
            cub::DeviceRadixSort::SortPairs(memory, bytes, both_keys, both_values, count, 0,
                                            bits > 0 ? bits : 1, voxen_cuda_stream(ctx)),
            "sort");
    };
    VOXEN_TRY(sort(nullptr));
    void *memory = voxen_scratch(ctx, bytes, purpose);
    if (!both_keys.Alternate() || !both_values.Alternate() || !memory)
        return VOXEN_ERR_MEMORY;
    ctx->counters.launches++;
    VOXEN_TRY(sort(memory));
    *keys = both_keys.Current(), *values = both_values.Current();
    return VOXEN_OK;
}
