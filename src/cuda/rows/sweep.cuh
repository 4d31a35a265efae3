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

template <size_t BYTES>
using WordsOf = std::conditional_t<
    BYTES == 2, uint16_t,
    std::conditional_t<BYTES == 4, uint32_t, std::conditional_t<BYTES == 8, uint2, uint4>>>;

/* A vector of each of several matrices. Absent ones give zeros. It is held in whole words: halves
 * would be unpacked right after their load, which would make the next load wait. */
template <class V, int COUNT>
struct Fetched {
    using Words = WordsOf<sizeof(typename V::Stored)>;
    static_assert(sizeof(Words) == sizeof(typename V::Stored));
    Words of[COUNT];

    __device__ Wide<typename V::Element> value(int which, int i) const
    {
        typename V::Stored stored;
        memcpy(static_cast<void *>(&stored), &of[which], sizeof stored);
        return Wide<typename V::Element>(stored.at[i]);
    }
};

/* Rows that may be read before the wait for earlier kernels pass the L1 cache by. */
enum class Reading { AFTER_WAIT, EARLY };

template <class V, Reading WHEN = Reading::AFTER_WAIT, class... Matrices>
__device__ Fetched<V, sizeof...(Matrices)> fetch(int64_t row, int64_t col,
                                                 const Matrices &...matrices)
{
    using Words = typename Fetched<V, sizeof...(Matrices)>::Words;
    const auto read = [&](const auto &matrix) {
        const auto *from =
            reinterpret_cast<const Words *>(matrix.template at<typename V::Element>(row, col));
        return WHEN == Reading::EARLY ? __ldcg(from) : *from;
    };
    return {{(matrices.data ? read(matrices) : Words{})...}};
}

} // namespace voxen
