/* Moving 16-byte chunks into and out of shared memory. */
#pragma once

#include "cuda/toolkit/architectures.cuh"
#include "cuda/toolkit/panel.cuh"

namespace voxen {

/* Starts copying a chunk to shared memory, or zeros if it is not `present`. */
__device__ inline void copy_chunk(uint32_t to, const void *from, bool present = true)
{
    SM80_ASM("{ .reg .pred absent; setp.eq.u32 absent, %2, 0;\n"
             "cp.async.cg.shared.global [%0], [%1], 16, absent; }" ::"r"(to),
             "l"(from), "r"((uint32_t)present)
             : "memory");
}

/* Likewise for four bytes. */
__device__ inline void copy_word(uint32_t to, const void *from, bool present)
{
    SM80_ASM("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
             "r"(present ? 4 : 0)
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

template <class T>
__device__ T &shared_at(uint32_t address)
{
    return *static_cast<T *>(__cvta_shared_to_generic(address));
}

/* Four 8x8 matrices of 16-bit values. Lane l gives the address of row l % 8 of matrix l / 8. */
__device__ inline uint4 load_matrices(uint32_t address)
{
    uint4 m{};
    SM75_ASM("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
             : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
             : "r"(address)
             : "memory");
    return m;
}

__device__ inline uint4 load_transposed_matrices(uint32_t address)
{
    uint4 m{};
    SM75_ASM("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
             : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
             : "r"(address)
             : "memory");
    return m;
}

/* How a pipeline fills its stages. */

struct AsyncCopies {
    static constexpr bool IN_CODE = CODE_ARCHITECTURE >= 80, THROUGH_REGISTERS = false;
    static constexpr int SHARED_LIMIT = 99 * 1024; /* For a block, on GeForce cards. */
};

/* Before sm_80, a chunk waits in registers while the previous step is multiplied. */
struct RegisterCopies {
    static constexpr bool IN_CODE = in_code_for(70, 79), THROUGH_REGISTERS = true;
    static constexpr int SHARED_LIMIT = 64 * 1024; /* On Turing. */
};

} // namespace voxen
