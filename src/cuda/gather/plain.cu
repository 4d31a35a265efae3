/* Gather-GEMM without tensor cores, for every type and GPU. A block takes one strip. */
#include "cuda/gather/epilogue.cuh"
#include "cuda/tables/table.cuh"
#include "cuda/toolkit/plain_tile.cuh"

namespace voxen {
namespace {

static_assert(PLAIN_SIDE == STRIP);

template <class T>
__device__ void add_offset(PlainSums<Wide<T>> &sums, const voxen_gather_job &job, int strip,
                           int offset, int first_col)
{
    using W = Wide<T>;
    constexpr int PASS_ROWS = BLOCK / PLAIN_DEPTH, PASS_DEPTH = BLOCK / PLAIN_SIDE;
    __shared__ PlainOperands<W> operands;
    const int row = threadIdx.x / PLAIN_DEPTH, row_depth = threadIdx.x % PLAIN_DEPTH;
    const int col = threadIdx.x % PLAIN_SIDE, col_depth = threadIdx.x / PLAIN_SIDE;
    const T *in = static_cast<const T *>(job.in);
    const T *weights = static_cast<const T *>(job.weights) +
                       (int64_t)offset * job.in_channels * job.out_channels + first_col + col;

    int32_t sources[PLAIN_LOADS];
#pragma unroll
    for (int i = 0; i < PLAIN_LOADS; i++)
        sources[i] = source_row(job.table, strip, offset, row + i * PASS_ROWS);
    for (int first = 0; first < job.in_channels; first += PLAIN_DEPTH) {
#pragma unroll
        for (int i = 0; i < PLAIN_LOADS; i++) {
            const int channel = first + row_depth, depth = col_depth + i * PASS_DEPTH;
            operands.left[row_depth][row + i * PASS_ROWS] =
                sources[i] >= 0 && channel < job.in_channels
                    ? W(in[sources[i] * job.in_stride + channel])
                    : W(0);
            operands.right[depth][col] =
                first + depth < job.in_channels && first_col + col < job.out_channels
                    ? W(weights[(int64_t)(first + depth) * job.out_channels])
                    : W(0);
        }
        sums.add_product(operands);
    }
}

template <class T>
__global__ void __launch_bounds__(BLOCK)
    gather_plain(const __grid_constant__ voxen_gather_job job, int column_blocks)
{
    await_earlier_kernels<Successor::HELD>();
    const voxen_tile tile = tile_at<1>(job.table, blockIdx.x / column_blocks);
    const int first_col = blockIdx.x % column_blocks * PLAIN_SIDE;
    PlainSums<Wide<T>> sums;
    OffsetWalk offsets(job.table, tile);
    for (int offset = offsets.next(); offset >= 0; offset = offsets.next())
        add_offset<T>(sums, job, tile.first_strip, offset, first_col);
#pragma unroll
    for (int i = 0; i < THREAD_SIDE; i++) {
        const int32_t row = result_row(job.table, tile.first_strip, sums.first_row() + i);
#pragma unroll
        for (int j = 0; j < THREAD_SIDE; j++)
            store_element<T>(job, sums.at[i][j], row, first_col + sums.first_col() + j);
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_gather_plain(voxen_context *ctx, const voxen_gather_job *job)
{
    const int column_blocks = ceil_div(job->out_channels, PLAIN_SIDE);
    return with_type(job->dtype, [&](auto element) {
        return launch(ctx, "convolve", gather_plain<decltype(element)>,
                      {dim3(job->table.strips * column_blocks), BLOCK, 0}, *job, column_blocks);
    });
}
