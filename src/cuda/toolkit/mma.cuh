/* The mma.sync instructions of each generation, behind one form: a warp adds the product of two
 * fragments to 16 x 16 sums, of which each lane holds eight.
 *
 * A fragment is 16 rows or columns by DEPTH. ACROSS says that it was read with the depth running
 * across the rows in memory, as for a weight gradient; only Volta's instruction cares.
 */
#pragma once

#include "cuda/toolkit/copies.cuh"
#include "cuda/toolkit/f32_parts.cuh"

namespace voxen {

constexpr int MMA_ROWS = 16, MMA_COLUMNS = 8, MMA_SUMS = 4;
constexpr int FRAGMENT = 16, FRAGMENT_SUMS = 2 * MMA_SUMS;
constexpr int QUAD = 4; /* Lanes that share the rows of a fragment. */

#define FOUR_SUMS(sums) "+f"((sums)[0]), "+f"((sums)[1]), "+f"((sums)[2]), "+f"((sums)[3])
#define SM80_MMA(shape, type)                                                                      \
    SM80_ASM("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                       \
             "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                     \
             : FOUR_SUMS(sums)                                                                     \
             : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high))

/* sums += a * b, for 16 rows, 8 columns and a depth of 32 bytes; float stands for TF32. A lane's
 * sums are columns 2 * (lane % 4) and the next, of row lane / 4 and then of the row 8 further on.
 */
template <class T>
__device__ void mma(float *sums, uint4 a, uint32_t b_low, uint32_t b_high)
{
    if constexpr (std::is_same_v<T, f16>)
        SM80_MMA("m16n8k16", "f16");
    else if constexpr (std::is_same_v<T, bf16>)
        SM80_MMA("m16n8k16", "bf16");
    else
        SM80_MMA("m16n8k8", "tf32");
}

#define HALF_DEPTH_MMA(ASM, type)                                                                  \
    ASM("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 "                              \
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"                                      \
        : FOUR_SUMS(sums)                                                                          \
        : "r"(upper), "r"(lower), "r"(b))

/* Likewise for a depth of 8 values of 16 bits. Turing has it for f16. */
template <class T>
__device__ void mma_half_depth(float *sums, uint32_t upper, uint32_t lower, uint32_t b)
{
    if constexpr (std::is_same_v<T, f16>)
        HALF_DEPTH_MMA(SM75_ASM, "f16");
    else
        HALF_DEPTH_MMA(SM80_ASM, "bf16");
}

/* From sm_80 on. Its sums are laid out as by two mma() calls, and so are those of the next two. */
template <class T>
struct Ampere {
    using Element = T;
    using Fragment = uint4;
    using Copies = AsyncCopies;
    static constexpr bool IN_CODE = Copies::IN_CODE;
    static constexpr int DEPTH = 2 * VECTOR_BYTES / sizeof(T), PARTS = 1;

    template <bool ACROSS>
    __device__ static void multiply(float *sums, uint4 a, uint4 b)
    {
        mma<T>(sums, a, b.x, b.y);
        mma<T>(sums + MMA_SUMS, a, b.z, b.w);
    }
};

using Tf32 = Ampere<float>;

/* f32 at its own accuracy: see f32_parts.cuh. */
struct F32Parts {
    using Element = float;
    using Fragment = ChunkParts;
    using Copies = AsyncCopies;
    static constexpr bool IN_CODE = Copies::IN_CODE;
    static constexpr int DEPTH = MMA_DEPTH, PARTS = VOXEN_SPLIT_PARTS;

    template <bool ACROSS>
    __device__ static void multiply(float *total, const ChunkParts &a, const ChunkParts &b)
    {
        float sums[FRAGMENT_SUMS] = {};
#pragma unroll
        for (int i = 0; i < PART_PRODUCTS; i++)
            Ampere<bf16>::multiply<ACROSS>(sums, a.at[part_product(i).left],
                                           b.at[part_product(i).right]);
        add_sums(total, sums);
    }
};

struct Turing {
    using Element = f16;
    using Fragment = uint4;
    using Copies = RegisterCopies;
    static constexpr bool IN_CODE = in_code_for(75, 79);
    static constexpr int DEPTH = MMA_DEPTH, PARTS = 1;

    template <bool ACROSS>
    __device__ static void multiply(float *sums, uint4 a, uint4 b)
    {
        mma_half_depth<f16>(sums, a.x, a.y, b.x);
        mma_half_depth<f16>(sums + MMA_SUMS, a.x, a.y, b.z);
        mma_half_depth<f16>(sums, a.z, a.w, b.y);
        mma_half_depth<f16>(sums + MMA_SUMS, a.z, a.w, b.w);
    }
};

/* Bits 2 and 3 of a lane's number pick one of four products of 8 x 8 x 4, which are the quarters of
 * the sums. Within a quarter, a lane supplies row or column lane % 4 + 4 * bit 4, or if ACROSS,
 * depth lane % 4 of four of them from 4 * bit 4 on. Its sum i is in row bit 0 + (i & 2) + 4 * bit 4
 * and column (i & 5) + (lane & 2). */
struct Volta {
    using Element = f16;
    using Fragment = uint4;
    using Copies = RegisterCopies;
    static constexpr bool IN_CODE = in_code_for(70, 74);
    static constexpr int DEPTH = CHUNK, PARTS = 1;

    __device__ static int lane_bit(int bit) { return lane_index() >> bit & 1; }

    template <bool ACROSS>
    __device__ static void multiply(float *sums, uint4 a, uint4 b)
    {
        add_half<ACROSS>(sums, {a.x, a.y}, {b.x, b.y});
        add_half<ACROSS>(sums, {a.z, a.w}, {b.z, b.w});
    }

private:
    template <bool ACROSS>
    __device__ static void add_half(float *sums, uint2 a, uint2 b)
    {
#define VOLTA_MMA(layouts)                                                                         \
    asm volatile("mma.sync.aligned.m8n8k4." layouts ".f32.f16.f16.f32 "                            \
                 "{%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}, "                        \
                 "{%0, %1, %2, %3, %4, %5, %6, %7};"                                               \
                 : FOUR_SUMS(sums), FOUR_SUMS(sums + MMA_SUMS)                                     \
                 : "r"(a.x), "r"(a.y), "r"(b.x), "r"(b.y))
        if constexpr (ACROSS)
            VOLTA_MMA("col.row");
        else
            VOLTA_MMA("row.col");
    }
};

#undef VOLTA_MMA
#undef SM80_MMA
#undef FOUR_SUMS

/* Tensor cores would cut the low bits off, which shrinks every result a little. */
__device__ inline uint32_t round_to_tf32(uint32_t bits)
{
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#elif __CUDA_ARCH__ >= 800
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
    return bits;
}

__device__ inline uint4 round_to_tf32(uint4 four)
{
    return {round_to_tf32(four.x), round_to_tf32(four.y), round_to_tf32(four.z),
            round_to_tf32(four.w)};
}

/* A warp's sums, DOWN by ACROSS fragments, and its operands for one slice of the depth. */
template <class Mma, int DOWN, int ACROSS, bool IS_TRANSPOSED>
struct WarpProduct {
    struct Operands {
        typename Mma::Fragment left[DOWN], right[ACROSS];
    };

    float sums[DOWN * ACROSS * FRAGMENT_SUMS] = {};

    __device__ float *fragment(int i, int j) { return sums + (i * ACROSS + j) * FRAGMENT_SUMS; }

    /* `read(stage, slice)` gives the operands. */
    template <int SLICES, class Steps, class Read>
    __device__ __forceinline__ void add_steps(Steps &pipeline, Read read)
    {
        pipeline.template multiply_all<SLICES, DOWN * ACROSS>(
            read, [&](const Operands &operands, auto pause) {
#pragma unroll
                for (int n = 0; n < DOWN * ACROSS; n++) {
                    const int i = n % DOWN, j = n / DOWN;
                    Mma::template multiply<IS_TRANSPOSED>(fragment(i, j), operands.left[i],
                                                          operands.right[j]);
                    pause(n);
                }
            });
    }
};

} // namespace voxen
