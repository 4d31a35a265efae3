/* The plain pair-GEMM, for the types that have no tuned kernel on a GPU. */
#include "cuda/pair/share.cuh"
#include "cuda/toolkit/plain_tile.cuh"

namespace voxen {
namespace {

template <class T>
__device__ Wide<T> element_of(const voxen_pair_side &side, int bundle, int32_t row, int channel)
{
    if (row < 0 || channel >= side.columns)
        return 0;
    return Wide<T>(
        static_cast<const T *>(side.data)[row * side.stride + bundle * side.columns + channel]);
}

template <class T>
__global__ void __launch_bounds__(BLOCK) pair_plain(const __grid_constant__ voxen_pair_job job)
{
    await_earlier_kernels<Successor::HELD>();
    using W = Wide<T>;
    __shared__ PlainOperands<W> operands;
    const PairShare share(job);
    if (share.is_idle())
        return;
    const int channel = threadIdx.x % PLAIN_SIDE, steps = share.steps<PLAIN_DEPTH>();
    PlainSums<W> sums;
    for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int i = 0; i < PLAIN_LOADS; i++) {
            const int place = (threadIdx.x + i * BLOCK) / PLAIN_SIDE;
            const voxen_pair pair = share.pair<PLAIN_DEPTH>(step, place);
            operands.left[place][channel] = element_of<T>(
                job.target, share.bundle, share.target_of(pair), share.first_row + channel);
            operands.right[place][channel] = element_of<T>(
                job.query, share.bundle, share.query_of(pair), share.first_col + channel);
        }
        sums.add_product(operands);
    }
#pragma unroll
    for (int i = 0; i < THREAD_SIDE; i++)
#pragma unroll
        for (int j = 0; j < THREAD_SIDE; j++)
            share.store(job, sums.first_row() + i, sums.first_col() + j, sums.at[i][j]);
}

voxen_status launch_plain(voxen_context *ctx, const voxen_pair_job *job)
{
    return with_type(job->dtype, [&](auto element) {
        return launch(ctx, PAIR_ACTION, pair_plain<decltype(element)>,
                      {pair_blocks(*job), BLOCK, 0}, *job);
    });
}

constexpr voxen_pair_tile TILES[] = {{launch_plain, PLAIN_SIDE, PLAIN_SIDE, 4, 0}};

} // namespace
} // namespace voxen

const voxen_pair_tiles voxen_pair_plain = voxen::tiles_of(voxen::TILES);
