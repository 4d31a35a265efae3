/* Which instructions the code being compiled may use. A kernel is empty in code for GPUs that do
 * not take it, and an instruction that they lack is a trap that never runs. */
#pragma once

#include "cuda/runtime/card.h"

#ifdef __CUDA_ARCH__
constexpr int CODE_ARCHITECTURE = __CUDA_ARCH__ / 10;
/* The helpers of empty kernels go unused. */
#pragma nv_diag_suppress declared_but_not_referenced
#else
constexpr int CODE_ARCHITECTURE = 0;
#endif

/* Hopper's code has the kernels of older cards too, for their profiles. */
__host__ __device__ constexpr bool in_code_for(int first, int last)
{
    return (CODE_ARCHITECTURE >= first && CODE_ARCHITECTURE <= last) ||
           CODE_ARCHITECTURE == VOXEN_PROFILE_HOST;
}

#if __CUDA_ARCH__ >= 750
#define SM75_ASM(...) asm volatile(__VA_ARGS__)
#else
#define SM75_ASM(...) asm volatile("trap;")
#endif

#if __CUDA_ARCH__ >= 800
#define SM80_ASM(...) asm volatile(__VA_ARGS__)
#else
#define SM80_ASM(...) asm volatile("trap;")
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SM90A_ASM(...) asm volatile(__VA_ARGS__)
constexpr bool IN_SM90A_CODE = true;
#else
#define SM90A_ASM(...) asm volatile("trap;")
constexpr bool IN_SM90A_CODE = false;
#endif
