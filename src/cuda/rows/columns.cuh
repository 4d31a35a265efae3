/* Sums over the rows of a matrix. Blocks sum two quantities over fixed chunks of rows, and a second
 * kernel adds the chunks in a fixed order. */
#pragma once

#include "cuda/rows/sweep.cuh"

namespace voxen {

constexpr int SLAB_COLUMNS = 2 * WARP; /* The most that one block adds up. */

template <class W>
struct alignas(2 * sizeof(W)) SumPair {
    W first, second;

    __device__ void add(W more_first, W more_second) { first += more_first, second += more_second; }
};

struct Partials {
    void *data; /* Wide pairs, [chunks][cols]. */
    int64_t cols;
    int chunks;

    template <class W>
    __device__ SumPair<W> *of_chunk(int chunk) const
    {
        return static_cast<SumPair<W> *>(data) + chunk * cols;
    }
};

template <class W>
voxen_status allocate_partials(voxen_context *ctx, Partials *partials, int64_t chunks, int64_t cols)
{
    *partials = {scratch<SumPair<W>>(ctx, chunks * cols, "column sums"), cols, (int)chunks};
    return partials->data ? VOXEN_OK : VOXEN_ERR_MEMORY;
}

__device__ inline int rank_in_block()
{
    return threadIdx.y * blockDim.x + threadIdx.x;
}

/* For a whole block, whose threads lie `across` to a row, a power of two. Each brings COUNT
 * adjacent columns, and thread i gets the total of column i. */
template <int THREADS, class W, int COUNT>
__device__ __forceinline__ SumPair<W> add_down(SumPair<W> (&own)[COUNT], int across)
{
    __shared__ SumPair<W> rows[THREADS / WARP][SLAB_COLUMNS];
    for (int distance = WARP / 2; distance >= across; distance /= 2)
#pragma unroll
        for (SumPair<W> &sums : own)
            sums.add(__shfl_xor_sync(ALL_LANES, sums.first, distance),
                     __shfl_xor_sync(ALL_LANES, sums.second, distance));
    /* Now each warp has one row, or a part of one. */
    const int thread = rank_in_block(), shift = __ffs(max(across, WARP)) - 1;
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        if (thread % WARP < across)
            rows[thread >> shift][(thread & (across - 1)) * COUNT + i] = own[i];
    __syncthreads();
    if (thread >= across * COUNT)
        return {};
    constexpr int WARPS = THREADS / WARP;
    SumPair<W> tree[WARPS];
#pragma unroll
    for (int row = 0; row < WARPS; row++)
        tree[row] = row < THREADS >> shift ? rows[row][thread] : SumPair<W>{};
#pragma unroll
    for (int i = WARPS - 1; i > 0; i--) {
        const SumPair<W> &branch = tree[i];
        tree[i & (i - 1)].add(branch.first, branch.second);
    }
    return tree[0];
}

/* For a whole block: thread i gets the total of the i-th of its `width` columns, a power of two. */
template <int THREADS, class W>
__device__ __forceinline__ SumPair<double> add_chunks(const Partials &partials, int width)
{
    constexpr int AT_ONCE = 5;
    const int64_t col = (int64_t)blockIdx.x * width + (rank_in_block() & (width - 1));
    const int shift = __ffs(width) - 1, adders = THREADS >> shift;
    const int chunks = col < partials.cols ? partials.chunks : 0;
    SumPair<W> own{};
    for (int chunk = rank_in_block() >> shift; chunk < chunks;) {
        SumPair<W> parts[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++, chunk += adders)
            parts[i] = chunk < chunks ? partials.of_chunk<W>(chunk)[col] : SumPair<W>{};
#pragma unroll
        for (const SumPair<W> &part : parts)
            own.add(part.first, part.second);
    }
    /* Only the last few sums are in double, which most cards are slow at. */
    SumPair<double> sums[] = {{own.first, own.second}};
    return add_down<THREADS>(sums, width);
}

/* What a sum is added to. */
template <class W>
__device__ W earlier_sum(const void *sums, voxen_dtype dtype, int64_t col, bool accumulate)
{
    return accumulate ? load_as<W>(sums, dtype, col) : -W(0);
}

/* Adds the chunks into two rows of any type, either of which may have no data. */
voxen_status finish_columns(voxen_context *ctx, const Partials &partials, voxen_dtype wide,
                            const voxen_matrix &firsts, const voxen_matrix &seconds,
                            bool accumulate);

/* Slabs: a block sums a few columns of many rows, so that each column has few chunks. It fills a
 * multiprocessor. Smaller blocks that start early would crowd onto the first ones to fall idle. */

constexpr int SLAB_THREADS = 512;

/* Slabs are as wide as wastes no thread, but at least a warp of columns if there are so many. */
template <class V>
voxen_cuda_grid slab_grid(const voxen_context *ctx, int64_t rows, int64_t cols)
{
    const int64_t width = cols % SLAB_COLUMNS == 0 ? SLAB_COLUMNS : std::min<int64_t>(cols, WARP);
    unsigned across = 1;
    while (across * V::COUNT < width)
        across *= 2;
    const unsigned down = SLAB_THREADS / across;
    const int64_t slabs = voxen_ceil_div(cols, across * V::COUNT);
    const int64_t multiprocessors = voxen_cuda(ctx)->card.multiprocessors;
    /* Many slabs would leave too much of a single wave empty. */
    const int64_t waves = 8 * slabs > multiprocessors ? 4 : 1;
    const int64_t chunks =
        std::clamp<int64_t>(waves * multiprocessors / slabs, 1, voxen_ceil_div(rows, down));
    return {dim3((unsigned)slabs, (unsigned)chunks), dim3(across, down), 0};
}

/* A thread's part in settling the columns of its block's slab. */
template <class V>
struct Slab {
    using W = Wide<typename V::Element>;
    const int width = blockDim.x * V::COUNT;
    const int64_t col = (int64_t)blockIdx.x * width + rank_in_block();
    const bool has_column;

    __device__ explicit Slab(const Partials &partials)
        : has_column(rank_in_block() < width && col < partials.cols)
    {
    }

    __device__ __forceinline__ void write_chunk(const Partials &partials,
                                                SumPair<W> (&own)[V::COUNT]) const
    {
        const SumPair<W> total = add_down<SLAB_THREADS>(own, blockDim.x);
        if (has_column)
            partials.of_chunk<W>(blockIdx.y)[col] = total;
    }

    __device__ SumPair<double> totals(const Partials &partials) const
    {
        return add_chunks<SLAB_THREADS, W>(partials, width);
    }

    /* Hands two values of each column to the threads that sweep it. */
    __device__ void share(SumPair<W> own, V &firsts, V &seconds) const
    {
        __shared__ SumPair<W> shared[SLAB_COLUMNS];
        if (rank_in_block() < width)
            shared[rank_in_block()] = own;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < V::COUNT; i++) {
            firsts.at[i] = shared[threadIdx.x * V::COUNT + i].first;
            seconds.at[i] = shared[threadIdx.x * V::COUNT + i].second;
        }
    }
};

} // namespace voxen
