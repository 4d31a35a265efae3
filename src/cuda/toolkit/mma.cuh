/* The instructions that came with sm_80. In code for older GPUs they are empty, and never run. */
#pragma once

#include "cuda/toolkit/panel.cuh"

#if __CUDA_ARCH__ >= 800
#define SM80_ASM(...) asm volatile(__VA_ARGS__)
constexpr bool IN_SM80_CODE = true;
#else
#define SM80_ASM(...) asm volatile("trap;")
constexpr bool IN_SM80_CODE = false;
#endif

/* Kernels are empty in code for GPUs that lack their instructions, so their helpers go unused. */
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#pragma nv_diag_suppress declared_but_not_referenced
#endif

namespace voxen {

constexpr int SMALLEST_SHARED_BYTES = 99 * 1024; /* Per block, on sm_86, sm_89 and sm_120. */

/* Starts copying a chunk to shared memory, or zeros if it is not `present`. */
__device__ inline void copy_chunk(uint32_t to, const void *from, bool present = true)
{
    SM80_ASM("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
             "r"(present ? VECTOR_BYTES : 0)
             : "memory");
}

__device__ inline void commit_copies()
{
    SM80_ASM("cp.async.commit_group;" ::: "memory");
}

/* Waits until at most PENDING of this thread's groups of copies are unfinished. */
template <int PENDING>
__device__ void await_copies()
{
    SM80_ASM("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* Four 8x8 matrices. Lane l gives the address of row l % 8 of matrix l / 8. */
__device__ inline uint4 load_matrices(uint32_t address)
{
    uint4 m{};
    SM80_ASM("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
             : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
             : "r"(address)
             : "memory");
    return m;
}

__device__ inline uint4 load_transposed_matrices(uint32_t address)
{
    uint4 m{};
    SM80_ASM("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
             : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
             : "r"(address)
             : "memory");
    return m;
}

constexpr int MMA_ROWS = 16, MMA_COLUMNS = 8, MMA_SUMS = 4;
constexpr int QUAD = 4; /* Lanes that share the rows of a fragment. */

/* sums += a * b, for 16 rows, 8 columns and a depth of 16. A lane's sums are columns
 * 2 * (lane % 4) and the next, of row lane / 4 and then of the row 8 further on. */
template <class T>
__device__ void mma(float *sums, uint4 a, uint32_t b_low, uint32_t b_high)
{
#define VOXEN_MMA(type)                                                                            \
    SM80_ASM("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                        \
             "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                     \
             : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                          \
             : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high))
    if constexpr (std::is_same_v<T, f16>)
        VOXEN_MMA("f16");
    else
        VOXEN_MMA("bf16");
#undef VOXEN_MMA
}

} // namespace voxen
