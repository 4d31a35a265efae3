/* The grid of kernels that sweep a matrix: a thread keeps its columns and steps through rows. */
#pragma once

#include <algorithm>
#include <type_traits>

#include "cuda/toolkit/numbers.cuh"

namespace voxen {

/* `rows_per_thread` is an aim. Fewer are taken to fill the GPU, and more to fit a grid. */
inline voxen_cuda_grid sweep_grid(const voxen_context *ctx, int64_t rows, int64_t vectors,
                                  int rows_per_thread)
{
    const int64_t across = voxen_ceil_div(vectors, BLOCK);
    const unsigned width = (unsigned)voxen_ceil_div(vectors, across), height = BLOCK / width;
    const int64_t passes = voxen_ceil_div(rows, height);
    const int64_t filling = std::min<int64_t>(passes, voxen_cuda(ctx)->card.multiprocessors);
    const int64_t down = std::max(voxen_ceil_div(passes, rows_per_thread), filling);
    return {dim3((unsigned)across, (unsigned)std::min<int64_t>(down, UINT16_MAX)),
            dim3(width, height), 0};
}

template <class V>
__device__ int64_t sweep_column()
{
    return thread_index() * V::COUNT;
}

/* Calls `use(row, read(row))` for this thread's rows, with several reads in flight. While the first
 * are, every thread calls `prepare()`, even one without rows. */
template <int AT_ONCE, class Prepare, class Read, class Use>
__device__ __forceinline__ void sweep_rows_after(Prepare prepare, int64_t rows, Read read, Use use)
{
    const int step = gridDim.y * blockDim.y;
    int64_t row = blockIdx.y * blockDim.y + threadIdx.y;
    decltype(read(row)) values[AT_ONCE];
    const auto read_ahead = [&] {
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (row + i * step < rows)
                values[i] = read(row + i * step);
    };
    read_ahead();
    prepare();
    while (row < rows) {
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (row + i * step < rows)
                use(row + i * step, values[i]);
        row += AT_ONCE * step;
        read_ahead();
    }
}

template <int AT_ONCE = 4, class Read, class Use>
__device__ __forceinline__ void sweep_rows(int64_t rows, Read read, Use use)
{
    sweep_rows_after<AT_ONCE>([] {}, rows, read, use);
}

/* A vector of each of several matrices. Absent ones give zeros. It is held in whole words: halves
 * would be unpacked right after their load, which would make the next load wait. */
template <class V, int COUNT>
struct Fetched {
    using Words = std::conditional_t<
        V::COUNT == 1, typename V::Stored,
        std::conditional_t<sizeof(typename V::Stored) == VECTOR_BYTES, uint4, uint2>>;
    static_assert(sizeof(Words) == sizeof(typename V::Stored));
    Words of[COUNT];

    __device__ Wide<typename V::Element> value(int which, int i) const
    {
        typename V::Stored stored;
        memcpy(static_cast<void *>(&stored), &of[which], sizeof stored);
        return Wide<typename V::Element>(stored.at[i]);
    }
};

template <class V, class... Matrices>
__device__ Fetched<V, sizeof...(Matrices)> fetch(int64_t row, int64_t col,
                                                 const Matrices &...matrices)
{
    using Words = typename Fetched<V, sizeof...(Matrices)>::Words;
    return {{(matrices.data ? *reinterpret_cast<const Words *>(
                                  matrices.template at<typename V::Element>(row, col))
                            : Words{})...}};
}

} // namespace voxen
