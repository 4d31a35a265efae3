/* Panels: the form of 16-bit matrices in shared memory, for wgmma and ldmatrix alike.
 *
 * A panel has rows of WIDTH elements, in chunks of 16 bytes. The chunks of a row are permuted so
 * that any 8 rows of one column of chunks cover all banks. It starts at a multiple of 1024 bytes.
 */
#pragma once

#include "cuda/toolkit/numbers.cuh"

namespace voxen {

constexpr int CHUNK = VECTOR_BYTES / 2; /* Elements. */
constexpr int MMA_DEPTH = 16;
constexpr int PANEL_ALIGNMENT = 1024;

__device__ constexpr int swizzled_chunk(int width, int row, int chunk)
{
    return chunk ^ (width == 64 ? row & 7 : row >> 1 & 3);
}

template <int WIDTH>
struct Panel {
    static_assert(WIDTH == 32 || WIDTH == 64);
    static constexpr int CHUNKS = WIDTH / CHUNK;
    static constexpr int ROW_BYTES = 2 * WIDTH;

    __device__ static constexpr uint32_t offset(int row, int chunk)
    {
        return row * ROW_BYTES + swizzled_chunk(WIDTH, row, chunk) * VECTOR_BYTES;
    }
};

__device__ inline uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* The start of the dynamic shared memory, which needs PANEL_ALIGNMENT bytes to spare for this. */
__device__ inline uint32_t aligned_shared_memory()
{
    extern __shared__ uint4 dynamic_memory[];
    return (shared_address(dynamic_memory) + PANEL_ALIGNMENT - 1) & ~(PANEL_ALIGNMENT - 1U);
}

} // namespace voxen
