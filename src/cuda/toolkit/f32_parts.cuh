/* f32 on tensor cores: a value is the exact sum of three bf16 parts, each 8 bits below the last.
 *
 * Six of the nine products between parts are taken; the others are below f32's rounding. Tensor
 * cores truncate as they add, which would bias a long sum. So each step has sums of its own, takes
 * the small products first, and is added to the total with ordinary rounding.
 */
#pragma once

#include "cuda/toolkit/numbers.cuh"

namespace voxen {

constexpr int PARTS = VOXEN_SPLIT_PARTS, PART_PRODUCTS = 6;

struct PartPair {
    int left, right;
};

__device__ constexpr PartPair part_product(int index)
{
    constexpr PartPair SMALLEST_FIRST[PART_PRODUCTS] = {{2, 0}, {0, 2}, {1, 1},
                                                        {1, 0}, {0, 1}, {0, 0}};
    return SMALLEST_FIRST[index];
}

/* Two values rounded to bf16, the first in the low half. The finite version stops at the largest.
 */
template <bool FINITE>
__device__ uint32_t round_two(float first, float second)
{
    uint32_t pair = 0;
#if __CUDA_ARCH__ >= 800
    if constexpr (FINITE)
        asm("cvt.rn.satfinite.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    else
        asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#endif
    return pair;
}

/* An infinity stays only in the last part. That meets only the other side's first, and so never a
 * zero that would turn it into NaN. */
struct PartsOfTwo {
    uint32_t at[PARTS];

    __device__ PartsOfTwo(float first, float second)
    {
#pragma unroll
        for (int part = 0; part < PARTS - 1; part++) {
            at[part] = round_two<true>(first, second);
            first -= __uint_as_float(at[part] << 16);
            second -= __uint_as_float(at[part] & 0xffff0000U);
        }
        at[PARTS - 1] = round_two<false>(first, second);
    }
};

/* Eight values, as one chunk of each part. */
struct ChunkParts {
    uint4 at[PARTS];

    ChunkParts() = default;
    __device__ explicit ChunkParts(const float (&values)[8])
    {
        const PartsOfTwo x(values[0], values[1]), y(values[2], values[3]);
        const PartsOfTwo z(values[4], values[5]), w(values[6], values[7]);
#pragma unroll
        for (int part = 0; part < PARTS; part++)
            at[part] = {x.at[part], y.at[part], z.at[part], w.at[part]};
    }
};

/* What tensor cores read in place of T. */
template <class T>
using Operand = std::conditional_t<std::is_same_v<T, float>, bf16, T>;

template <int COUNT>
__device__ __forceinline__ void add_sums(float *total, const float (&sums)[COUNT])
{
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        total[i] += sums[i];
}

} // namespace voxen
