/* Panels: the form of matrices in shared memory, for wgmma and ldmatrix alike.
 *
 * A panel has rows of WIDTH units of 16 bits, in chunks of 16 bytes. The chunks of a row are
 * permuted so that any 8 rows of one column of chunks cover all banks.
 */
#pragma once

#include "cuda/toolkit/numbers.cuh"

namespace voxen {

constexpr int UNIT_BYTES = 2, CHUNK = VECTOR_BYTES / UNIT_BYTES;
constexpr int MMA_DEPTH = 16;
constexpr int PANEL_ALIGNMENT = 1024; /* For wgmma. */

__device__ constexpr int swizzled_chunk(int width, int row, int chunk)
{
    return chunk ^ (width == 64 ? row & 7 : row >> 1 & 3);
}

template <int WIDTH_, bool SWIZZLED = true>
struct Panel {
    static constexpr int WIDTH = WIDTH_;
    static_assert(WIDTH == 32 || WIDTH == 64);
    static constexpr int CHUNKS = WIDTH / CHUNK;
    static constexpr int ROW_BYTES = UNIT_BYTES * WIDTH;

    __device__ static constexpr uint32_t offset(int row, int chunk)
    {
        return row * ROW_BYTES +
               (SWIZZLED ? swizzled_chunk(WIDTH, row, chunk) : chunk) * VECTOR_BYTES;
    }

    /* The offset of a later chunk of the same row. The two chunk numbers must share no bit. */
    __device__ static constexpr uint32_t further(uint32_t offset, int chunks)
    {
        return offset ^ chunks * VECTOR_BYTES;
    }
};

__device__ inline uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* The start of the dynamic shared memory, which is that of a row of banks. */
__device__ inline uint32_t shared_memory()
{
    extern __shared__ __align__(128) uint4 dynamic_memory[];
    return shared_address(dynamic_memory);
}

/* For wgmma. The launch needs PANEL_ALIGNMENT bytes to spare for this. */
__device__ inline uint32_t aligned_shared_memory()
{
    return (shared_memory() + PANEL_ALIGNMENT - 1) & ~(PANEL_ALIGNMENT - 1U);
}

} // namespace voxen
