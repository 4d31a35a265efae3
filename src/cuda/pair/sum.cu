/* The second stage of a pair-GEMM: adds each offset's partial sums in a fixed order. */
#include "cuda/pair/share.cuh"

namespace voxen {
namespace {

constexpr int MAX_ADDERS = 32, READS_IN_FLIGHT = 6;

/* Where an element of a partial sum lies in the result. `col` may be outside its group. */
struct Place {
    int group = 0, row, col;

    __device__ Place(const voxen_filter &result, const voxen_pair_job &job, int64_t element)
        : row((int)(element / job.partial_columns)),
          col((int)(element - (int64_t)row * job.partial_columns))
    {
        if (result.groups == 1)
            return;
        group = row / result.in_channels;
        col -= row % job.partial_rows / result.in_channels * result.out_channels;
        row -= group * result.in_channels;
    }
};

template <class V>
__device__ void store_sums(const voxen_filter &result, Place place, V sums, bool accumulate)
{
    using W = typename V::Element;
    const int col = place.col;
    const int64_t first = blockIdx.y * result.offset_stride + place.group * result.group_stride +
                          place.row * result.in_stride + col * result.out_stride;
    W *direct = static_cast<W *>(result.data) + first;
    const voxen_dtype wide = sizeof(W) == sizeof(double) ? VOXEN_F64 : VOXEN_F32;
    if (!accumulate && result.dtype == wide && result.out_stride == 1 && col >= 0 &&
        col + V::COUNT <= result.out_channels && (uintptr_t)direct % VECTOR_BYTES == 0) {
        sums.store(direct);
        return;
    }
#pragma unroll
    for (int i = 0; i < V::COUNT; i++) {
        const int64_t index = first + i * result.out_stride;
        if (col + i < 0 || col + i >= result.out_channels)
            continue;
        if (accumulate)
            store_as(result.data, result.dtype, index,
                     load_as<double>(result.data, result.dtype, index) + sums.at[i]);
        else
            store_as(result.data, result.dtype, index, sums.at[i]);
    }
}

/* The first element of this thread's vector. Where the result runs along the rows of a partial sum,
 * adjacent threads take adjacent rows, so that they store whole sectors. */
__device__ int64_t own_element(const voxen_filter &result, const voxen_pair_job &job, int count)
{
    constexpr int BAND = 16;
    if (result.in_stride != 1 || job.partial_rows % BAND != 0 || blockDim.x < WARP)
        return thread_index() * count;
    const uint32_t vectors = job.partial_columns / count, piece = (uint32_t)(thread_index() / BAND);
    const int64_t row = piece / vectors * BAND + threadIdx.x % BAND;
    return row * job.partial_columns + piece % vectors * count;
}

/* Threads along x take vectors of the result; those along y share the partials of one vector. */
template <class W>
__global__ void add_partials(const __grid_constant__ voxen_filter result,
                             const __grid_constant__ voxen_pair_job job, bool accumulate)
{
    await_earlier_kernels();
    using V = Values<W, VECTOR_BYTES / sizeof(W)>;
    __shared__ V shared[BLOCK];
    const int64_t size = (int64_t)job.bundles * job.partial_rows * job.partial_columns;
    const int64_t element = own_element(result, job, V::COUNT);
    const int first = job.first_blocks ? job.first_blocks[blockIdx.y] : blockIdx.y * job.blocks;
    const int end = job.first_blocks ? job.first_blocks[blockIdx.y + 1] : first + job.blocks;

    const Place place(result, job, element);
    const bool is_kept = element < size && place.col > -V::COUNT && place.col < result.out_channels;

    V sums{};
    const auto add = [&](const V &more) {
#pragma unroll
        for (int i = 0; i < V::COUNT; i++)
            sums.at[i] += more.at[i];
    };
    const W *partials = static_cast<const W *>(job.partials) + element;
    for (int block = first + threadIdx.y; block < end && is_kept;) {
        V read[READS_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < READS_IN_FLIGHT; i++, block += blockDim.y)
            read[i] = block < end ? V::load(partials + block * size) : V{};
#pragma unroll
        for (const V &more : read)
            add(more);
    }
    shared[threadIdx.y * blockDim.x + threadIdx.x] = sums;
    __syncthreads();
    if (threadIdx.y > 0 || !is_kept)
        return;
    for (int other = 1; other < min((int)blockDim.y, end - first); other++)
        add(shared[other * blockDim.x + threadIdx.x]);
    store_sums(result, place, sums, accumulate);
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_pair_sum(voxen_context *ctx, const voxen_filter *result,
                            const voxen_pair_job *job, bool accumulate)
{
    /* One offset, the centre, may have a third of all blocks. */
    constexpr int BLOCKS_PER_ADDER = 48, IDENTITY_BLOCKS_PER_ADDER = 16;
    const int per_adder = result->volume == 1 ? IDENTITY_BLOCKS_PER_ADDER : BLOCKS_PER_ADDER;
    int adders = 1;
    while (adders < MAX_ADDERS && adders * per_adder < job->blocks - result->volume)
        adders *= 2;
    return with_wide_type(job->dtype, [&](auto wide) {
        using W = decltype(wide);
        const int64_t vectors = (int64_t)job->bundles * job->partial_rows * job->partial_columns *
                                sizeof(W) / VECTOR_BYTES;
        const dim3 threads(BLOCK / adders, adders);
        const dim3 blocks((unsigned)voxen_ceil_div(vectors, threads.x), result->volume);
        return launch(ctx, PAIR_ACTION, add_partials<W>, {blocks, threads, 0}, *result, *job,
                      accumulate);
    });
}
