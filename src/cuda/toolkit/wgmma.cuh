/* The instructions of sm_90a. In code for other GPUs they are empty, and never run. */
#pragma once

#include "cuda/toolkit/mma.cuh"

namespace voxen {

constexpr int WARPGROUP = 4 * WARP;

/* In shared memory. A phase ends when it has had its arrivals and the bytes that they announced. */
class Barrier {
public:
    __device__ void initialize(int arrivals)
    {
        SM90A_ASM("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
    }

    __device__ void arrive()
    {
        SM90A_ASM("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory");
    }

    __device__ void arrive_expecting(uint32_t bytes)
    {
        SM90A_ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                  : "memory");
    }

    /* Arrives once this thread's copy_chunk() calls so far have finished. */
    __device__ void arrive_after_copies()
    {
        SM90A_ASM("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
    }

    /* Starts a copy to shared memory, whose bytes count toward this barrier. */
    __device__ void copy_bulk(uint32_t to, const void *from, uint32_t bytes)
    {
        SM90A_ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                  "[%0], [%1], %2, [%3];" ::"r"(to),
                  "l"(from), "r"(bytes), "r"(address())
                  : "memory");
    }

    /* Waits for the end of the phase with this parity. At the start, 1 passes at once. */
    __device__ void wait(uint32_t parity)
    {
        SM90A_ASM("{ .reg .pred ended;\n"
                  "again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;\n"
                  "@!ended bra again; }" ::"r"(address()),
                  "r"(parity)
                  : "memory");
    }

    __device__ bool has_ended(uint32_t parity)
    {
        uint32_t ended = 0;
        SM90A_ASM("{ .reg .pred ended;\n"
                  "mbarrier.test_wait.parity.shared.b64 ended, [%1], %2;\n"
                  "selp.u32 %0, 1, 0, ended; }"
                  : "=r"(ended)
                  : "r"(address()), "r"(parity)
                  : "memory");
        return ended;
    }

private:
    __device__ uint32_t address() const { return shared_address(this); }

    [[maybe_unused]] uint64_t state_;
};

/* A slot in a ring of barriers, and the parity of its phase. */
struct RingPlace {
    int index = 0;
    uint32_t parity = 0;

    __device__ void advance(int size)
    {
        const bool wraps = index + 1 == size;
        index = wraps ? 0 : index + 1;
        parity ^= wraps;
    }
};

/* Lets wgmma and bulk copies see what threads wrote to shared memory, by copy_chunk() too. No test
 * is likely to notice if one is missing. */
__device__ inline void fence_async_proxy()
{
    SM90A_ASM("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Like __syncthreads(), among the threads of one warpgroup. */
__device__ inline void sync_warpgroup()
{
    asm volatile("bar.sync %0, %1;" ::"r"(1 + unhoisted_thread() / WARPGROUP), "n"(WARPGROUP)
                 : "memory");
}

/* The opposite of load_matrices(). */
__device__ inline void store_matrices(uint32_t address, uint4 four)
{
    SM90A_ASM("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
              "r"(four.x), "r"(four.y), "r"(four.z), "r"(four.w)
              : "memory");
}

/* Describes panels to wgmma. `panel_bytes` matters only to a transposed operand of several. */
template <int WIDTH>
__device__ uint64_t describe_panel(uint32_t address, uint32_t panel_bytes = VECTOR_BYTES)
{
    constexpr uint64_t SWIZZLE_MODE = WIDTH == 64 ? 1 : 2;
    constexpr uint64_t EIGHT_ROWS_BYTES = 8 * Panel<WIDTH>::ROW_BYTES;
    constexpr uint32_t ADDRESS_MASK = (1 << 18) - 1;
    return SWIZZLE_MODE << 62 | EIGHT_ROWS_BYTES / VECTOR_BYTES << 32 |
           (panel_bytes / VECTOR_BYTES << 16 | (address & ADDRESS_MASK) / VECTOR_BYTES);
}

/* The description of the same panels, so many chunks further on. */
__device__ inline uint64_t moved_by(uint64_t description, uint32_t chunks)
{
    return (description >> 32 << 32) | ((uint32_t)description + chunks);
}

__device__ inline void begin_wgmma()
{
    SM90A_ASM("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void commit_wgmma()
{
    SM90A_ASM("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Keeps the compiler from moving a use of the sums across this point. */
template <int COUNT>
__device__ void pin_sums(float (&sums)[COUNT])
{
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        asm volatile("" : "+f"(sums[i])::"memory");
}

/* Waits until at most PENDING of the committed groups are unfinished. */
template <int PENDING>
__device__ void await_wgmma()
{
    SM90A_ASM("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* Inline PTX names every register. The two descriptors come first, so sum i is always %(i + 2). */
#define SUMS_TEXT_16 "%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17"
#define SUMS_TEXT_32                                                                               \
    SUMS_TEXT_16 ", %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, "   \
                 "%33"
#define SUMS_TEXT_48                                                                               \
    SUMS_TEXT_32 ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, "   \
                 "%49"
#define SUMS_TEXT_64                                                                               \
    SUMS_TEXT_48 ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, "   \
                 "%65"
#define SUMS_TEXT_80                                                                               \
    SUMS_TEXT_64 ", %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, "   \
                 "%81"
#define SUMS_TEXT_96                                                                               \
    SUMS_TEXT_80 ", %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, "   \
                 "%97"
#define SUMS_TEXT_112                                                                              \
    SUMS_TEXT_96 ", %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, "  \
                 "%111, %112, %113"
#define SUMS_TEXT_128                                                                              \
    SUMS_TEXT_112 ", %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, "     \
                  "%126, %127, %128, %129"
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4((i) + 4), SUMS_4((i) + 8), SUMS_4((i) + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16((i) + 16)
#define SUMS_48(i) SUMS_32(i), SUMS_16((i) + 32)
#define SUMS_64(i) SUMS_32(i), SUMS_32((i) + 32)
#define SUMS_80(i) SUMS_64(i), SUMS_16((i) + 64)
#define SUMS_96(i) SUMS_64(i), SUMS_32((i) + 64)
#define SUMS_128(i) SUMS_64(i), SUMS_64((i) + 64)

#define WGMMA_AS(columns, count, type, transposed)                                                 \
    SM90A_ASM("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type                \
              " {" SUMS_TEXT_##count "}, %0, %1, 1, 1, 1, " transposed ", " transposed ";"         \
              : "+l"(a), "+l"(b), SUMS_##count(0))

#define WGMMA_IF_COLUMNS(columns, count)                                                           \
    if constexpr (COUNT == (count) && std::is_same_v<T, f16> && !TRANSPOSED)                       \
        WGMMA_AS(columns, count, "f16", "0");                                                      \
    else if constexpr (COUNT == (count) && std::is_same_v<T, f16>)                                 \
        WGMMA_AS(columns, count, "f16", "1");                                                      \
    else if constexpr (COUNT == (count) && !TRANSPOSED)                                            \
        WGMMA_AS(columns, count, "bf16", "0");                                                     \
    else if constexpr (COUNT == (count))                                                           \
    WGMMA_AS(columns, count, "bf16", "1")

/* Starts sums += a * b for a warpgroup: 64 rows, 2 * COUNT columns and a depth of 16. The depth
 * runs along the panels' rows, or with TRANSPOSED across them. Each warp has 16 rows, and its sums
 * are laid out as by successive mma() calls. */
template <class T, bool TRANSPOSED, int COUNT>
__device__ __forceinline__ void wgmma(float (&sums)[COUNT], uint64_t a, uint64_t b)
{
    static_assert(COUNT == 32 || COUNT == 48 || COUNT == 64 || COUNT == 80 || COUNT == 96 ||
                  COUNT == 128);
    WGMMA_IF_COLUMNS(64, 32);
    WGMMA_IF_COLUMNS(96, 48);
    WGMMA_IF_COLUMNS(128, 64);
    WGMMA_IF_COLUMNS(160, 80);
    WGMMA_IF_COLUMNS(192, 96);
    WGMMA_IF_COLUMNS(256, 128);
}

/* Operands 0 and 1 are `b` and `adds`, and the left fragment follows the sums. That must be named
 * register by register: if it is moved inside the statement, newer ptxas serialises the products.
 */
#define WGMMA_FROM_REGISTERS_AS(shape, count, a_operands, last_operands)                           \
    SM90A_ASM("{ .reg .pred adds; setp.ne.u32 adds, %1, 0;\n"                                      \
              "wgmma.mma_async.sync.aligned.m64n" shape " {" SUMS_TEXT_##count                     \
              "}, {" a_operands "}, %0, adds, " last_operands "; }"                                \
              : "+l"(b), "+r"(adds), SUMS_##count(0)                                               \
              : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w))

#define WGMMA_FROM_REGISTERS(columns, count, a_operands)                                           \
    if constexpr (COUNT == (count) && std::is_same_v<T, bf16>)                                     \
        WGMMA_FROM_REGISTERS_AS(#columns "k16.f32.bf16.bf16", count, a_operands, "1, 1, 0");       \
    else if constexpr (COUNT == (count) && std::is_same_v<T, f16>)                                 \
        WGMMA_FROM_REGISTERS_AS(#columns "k16.f32.f16.f16", count, a_operands, "1, 1, 0");         \
    else if constexpr (COUNT == (count))                                                           \
    WGMMA_FROM_REGISTERS_AS(#columns "k8.f32.tf32.tf32", count, a_operands, "1, 1")

/* As wgmma(), in TF32 too, with `a` as for mma(). Unless it `adds`, the sums are overwritten. */
template <class T, int COUNT>
__device__ __forceinline__ void wgmma_from_registers(float (&sums)[COUNT], uint4 a, uint64_t b,
                                                     uint32_t adds)
{
    static_assert(COUNT == 16 || COUNT == 32 || COUNT == 48 || COUNT == 64);
    WGMMA_FROM_REGISTERS(32, 16, "%18, %19, %20, %21");
    WGMMA_FROM_REGISTERS(64, 32, "%34, %35, %36, %37");
    WGMMA_FROM_REGISTERS(96, 48, "%50, %51, %52, %53");
    WGMMA_FROM_REGISTERS(128, 64, "%66, %67, %68, %69");
}

/* Has a fragment computed before this point. */
__device__ inline void pin_operand(uint4 &a)
{
    asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)::"memory");
}

/* For a whole warpgroup. The block's other warpgroups must give up as many as it takes. */
template <int COUNT>
__device__ void take_registers()
{
    SM90A_ASM("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
__device__ void give_up_registers()
{
    SM90A_ASM("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

} // namespace voxen
