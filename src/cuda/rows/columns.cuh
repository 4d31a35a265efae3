/* Sums over the rows of a matrix. Blocks sum two quantities over fixed chunks of rows, and a second
 * kernel adds the chunks in double, in a fixed order. */
#pragma once

#include "cuda/rows/sweep.cuh"

namespace voxen {

constexpr int FINISH_COLUMNS = 4, FINISH_THREADS = 512, CHUNKS_AT_ONCE = 5;

/* Wide values, [chunks][cols][PARTS]. A chunk's moments are taken about its own centre. */
struct Partials {
    enum { FIRST, SECOND, CENTRE, PARTS = 4 };
    void *data;
    int64_t rows, cols;
    int chunks;
    int longer_chunks; /* The first so many have one row more than the others. */
    double fewest_rows;
};

template <class W>
struct alignas(Partials::PARTS * sizeof(W)) Partial {
    W at[Partials::PARTS];
};

struct Moments {
    double first, second;

    template <class W>
    __device__ void add(const Partial<W> &part, double centre, double rows)
    {
        const double drift = part.at[Partials::CENTRE] - centre, sum = part.at[Partials::FIRST];
        first += sum + rows * drift;
        second += part.at[Partials::SECOND] + (drift ? drift * (2 * sum + rows * drift) : 0);
    }
};

/* `finish(col, inputs, moments, centre)` gets the moments of all rows about the first chunk's
 * centre. The kernel does little but wait for memory, so `finish.read(col)` fetches the inputs
 * meanwhile. */
template <class W, class Finish>
__global__ void __launch_bounds__(FINISH_THREADS)
    add_chunks(Partials partials, const __grid_constant__ Finish finish)
{
    await_earlier_kernels();
    __shared__ Moments shared[FINISH_THREADS / WARP][FINISH_COLUMNS];
    const int within = threadIdx.x % FINISH_COLUMNS;
    const int64_t col = (int64_t)blockIdx.x * FINISH_COLUMNS + within;
    const Partial<W> *column = static_cast<const Partial<W> *>(partials.data) + col;
    const bool finishes = threadIdx.x < FINISH_COLUMNS && col < partials.cols;
    const auto inputs = finishes ? finish.read(col) : decltype(finish.read(col)){};
    const double centre = col < partials.cols ? column->at[Partials::CENTRE] : 0;
    constexpr int ADDERS = FINISH_THREADS / FINISH_COLUMNS;
    const int chunks = col < partials.cols ? partials.chunks : 0;
    Moments sums{};
    for (int first = threadIdx.x / FINISH_COLUMNS; first < chunks;
         first += CHUNKS_AT_ONCE * ADDERS) {
        Partial<W> parts[CHUNKS_AT_ONCE];
#pragma unroll
        for (int i = 0; i < CHUNKS_AT_ONCE; i++)
            if (first + i * ADDERS < chunks)
                parts[i] = column[(first + i * ADDERS) * partials.cols];
#pragma unroll
        for (int i = 0; i < CHUNKS_AT_ONCE; i++)
            if (const int chunk = first + i * ADDERS; chunk < chunks)
                sums.add(parts[i], centre, partials.fewest_rows + (chunk < partials.longer_chunks));
    }
    for (int distance = WARP / 2; distance >= FINISH_COLUMNS; distance /= 2) {
        sums.first += __shfl_xor_sync(ALL_LANES, sums.first, distance);
        sums.second += __shfl_xor_sync(ALL_LANES, sums.second, distance);
    }
    if (lane_index() < FINISH_COLUMNS)
        shared[threadIdx.x / WARP][within] = sums;
    __syncthreads();
    if (!finishes)
        return;
    for (int warp = 1; warp < FINISH_THREADS / WARP; warp++) {
        sums.first += shared[warp][within].first;
        sums.second += shared[warp][within].second;
    }
    finish(col, inputs, sums, centre);
}

/* What a sum is added to. */
template <class W>
__device__ W earlier_sum(const void *sums, voxen_dtype dtype, int64_t col, bool accumulate)
{
    return accumulate ? load_as<W>(sums, dtype, col) : -W(0);
}

template <class W, class Finish>
voxen_status finish_columns(voxen_context *ctx, const Partials &partials, const Finish &finish)
{
    return launch(ctx, "sum columns", add_chunks<W, Finish>,
                  {(unsigned)voxen_ceil_div(partials.cols, FINISH_COLUMNS), FINISH_THREADS, 0},
                  partials, finish);
}

} // namespace voxen
