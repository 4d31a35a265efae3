/* Launching kernels with checked argument types, and cooperation within warps and blocks. */
#pragma once

#include "cuda/primitives.h"

namespace voxen {

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffU;
constexpr int BLOCK = 256; /* Threads of a kernel that has no reason for another size. */
constexpr int MAX_BLOCK = 1024;

template <class T>
struct Exactly {
    using Type = T;
};

/* `action` completes "CUDA failed to ...". */
template <class... Parameters>
voxen_status launch(voxen_context *ctx, const char *action, void (*kernel)(Parameters...),
                    voxen_cuda_grid grid, typename Exactly<Parameters>::Type... arguments)
{
    void *pointers[] = {&arguments...};
    return voxen_cuda_launch(ctx, action, (const void *)kernel, &grid, pointers);
}

/* For a kernel that writes tables or packed weights: see voxen_cuda_device. */
inline voxen_status unsettle_operands(voxen_context *ctx, voxen_status launched)
{
    voxen_cuda(ctx)->has_settled_operands = false;
    return launched;
}

/* Lets the next kernel's blocks be placed, once every block has called this or ended. */
__device__ inline void admit_next_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* A long kernel holds its successor back: a profiler would count the wait as that one's time. */
enum class Successor { ADMITTED, HELD };

/* Every kernel must start with this. From sm_90 on, a kernel's blocks are placed while the one
 * before it still runs, which hides the launch. Only settled operands, which that one does not
 * write, may be read before the wait: see voxen_cuda_device and batch_norm.cu.
 * tests/package/kernels checks that no other access to memory comes before it, since the compiler
 * may move read-only loads. */
template <Successor NEXT = Successor::ADMITTED>
__device__ void await_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    if constexpr (NEXT == Successor::ADMITTED)
        admit_next_kernel();
}

/* One thread per item, in `layers` layers. */
inline voxen_cuda_grid threads_for(int64_t items, int layers = 1)
{
    return {dim3((unsigned)voxen_ceil_div(items, BLOCK), layers), dim3(BLOCK), 0};
}

/* For kernels that stride over their items. */
inline voxen_cuda_grid striding_over(const voxen_context *ctx, int64_t items)
{
    constexpr int BLOCKS_PER_MULTIPROCESSOR = 32;
    const int64_t most =
        (int64_t)voxen_cuda(ctx)->card.multiprocessors * BLOCKS_PER_MULTIPROCESSOR * BLOCK;
    return threads_for(items < most ? items : most);
}

template <class T>
T *scratch(voxen_context *ctx, int64_t count, const char *purpose)
{
    return static_cast<T *>(voxen_scratch(ctx, (size_t)count * sizeof(T), purpose));
}

template <class T>
__host__ __device__ constexpr T ceil_div(T value, typename Exactly<T>::Type divisor)
{
    return (value + divisor - 1) / divisor;
}

__device__ inline int64_t thread_index()
{
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ inline int64_t thread_count()
{
    return (int64_t)gridDim.x * blockDim.x;
}

/* In a block whose rows are whole warps. */
__device__ inline int lane_index()
{
    return threadIdx.x % WARP;
}

/* threadIdx.x, read anew. What is made from it then holds no register throughout a loop. */
__device__ inline uint32_t unhoisted_thread()
{
    uint32_t thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    return thread;
}

/* Tells the compiler that a value is the same in all lanes. */
template <class T>
__device__ T uniform(T value)
{
    return __shfl_sync(ALL_LANES, value, 0);
}

/* Has an address computed once. The compiler would add its parts again at each use. */
template <class T>
__device__ T *settled(T *address)
{
    asm("" : "+l"(address));
    return address;
}

__device__ inline uint32_t settled(uint32_t address)
{
    asm volatile("" : "+r"(address));
    return address;
}

/* Over aligned groups of LANES lanes, all of which get the result. */
template <int LANES = WARP, class T>
__device__ T warp_sum(T value)
{
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

__device__ inline uint32_t warp_or(uint32_t value)
{
#if __CUDA_ARCH__ >= 800
    return __reduce_or_sync(ALL_LANES, value);
#else
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value |= __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
#endif
}

/* The sum over a one-dimensional block, in a fixed order, for every thread. */
template <class T>
__device__ T block_sum(T value)
{
    __shared__ T warp_sums[WARP];
    value = warp_sum(value);
    __syncthreads();
    if (lane_index() == 0)
        warp_sums[threadIdx.x / WARP] = value;
    __syncthreads();
    return warp_sum(lane_index() < (int)blockDim.x / WARP ? warp_sums[lane_index()] : T(0));
}

/* Over this lane and those before it. */
__device__ inline int warp_running_sum(int value, int lane)
{
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int earlier = __shfl_up_sync(ALL_LANES, value, distance);
        value += lane >= distance ? earlier : 0;
    }
    return value;
}

struct Prefix {
    int before; /* The sum over the earlier threads. */
    int total;
};

__device__ inline Prefix block_prefix(int value)
{
    __shared__ int warp_sums[WARP];
    const int lane = lane_index(), warp = threadIdx.x / WARP;
    const int through = warp_running_sum(value, lane);
    __syncthreads();
    if (lane == WARP - 1)
        warp_sums[warp] = through;
    __syncthreads();
    const int sum = lane < (int)blockDim.x / WARP ? warp_sums[lane] : 0;
    return {through - value + warp_sum(lane < warp ? sum : 0), warp_sum(sum)};
}

/* For a whole block, whose threads bring four counts each: stores the sums of those before each,
 * and returns their total. */
__device__ inline int32_t scan_chunk(int4 &starts, int4 counts)
{
    const Prefix prefix = block_prefix(counts.x + counts.y + counts.z + counts.w);
    const int second = prefix.before + counts.x, third = second + counts.y;
    starts = {prefix.before, second, third, third + counts.z};
    return prefix.total;
}

/* Predicated loads. The compiler may make a branch of `?:`, and wait for the load inside it. */
__device__ inline int32_t load_if(bool wanted, const int32_t *from, int32_t otherwise)
{
    asm("{ .reg .pred wanted; setp.ne.u32 wanted, %2, 0; @wanted ld.global.nc.s32 %0, [%1]; }"
        : "+r"(otherwise)
        : "l"(from), "r"((uint32_t)wanted));
    return otherwise;
}

__device__ inline uint2 load_if(bool wanted, const uint2 *from, uint2 two)
{
    asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %3, 0;\n"
                 "@wanted ld.global.nc.v2.u32 {%0, %1}, [%2]; }"
                 : "+r"(two.x), "+r"(two.y)
                 : "l"(from), "r"((uint32_t)wanted));
    return two;
}

__device__ inline uint4 load_if(bool wanted, const uint4 *from, uint4 four)
{
    asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %5, 0;\n"
                 "@wanted ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(four.x), "+r"(four.y), "+r"(four.z), "+r"(four.w)
                 : "l"(from), "r"((uint32_t)wanted));
    return four;
}

__device__ inline uint4 load_vector_if(bool wanted, const void *from)
{
    return load_if(wanted, static_cast<const uint4 *>(from), uint4{});
}

__device__ inline void store_if(bool wanted, uint2 *to, uint2 two)
{
    asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %3, 0;\n"
                 "@wanted st.global.v2.u32 [%2], {%0, %1}; }" ::"r"(two.x),
                 "r"(two.y), "l"(to), "r"((uint32_t)wanted));
}

__device__ inline void store_if(bool wanted, uint4 *to, uint4 four)
{
    asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %5, 0;\n"
                 "@wanted st.global.v4.u32 [%4], {%0, %1, %2, %3}; }" ::"r"(four.x),
                 "r"(four.y), "r"(four.z), "r"(four.w), "l"(to), "r"((uint32_t)wanted));
}

/* Removes the lowest set bit and returns its position. */
__device__ inline int pop_lowest(uint32_t &bits)
{
    const int position = __ffs(bits) - 1;
    bits &= bits - 1;
    return position;
}

} // namespace voxen
