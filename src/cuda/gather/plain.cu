/* The plain gather-GEMM, for the types that have no tuned kernel on a GPU. A block takes one strip.
 */
#include "cuda/gather/epilogue.cuh"
#include "cuda/tables/table.cuh"
#include "cuda/toolkit/plain_tile.cuh"

namespace voxen {
namespace {

static_assert(PLAIN_SIDE == STRIP);

template <class T>
__device__ void add_offset(PlainSums<Wide<T>> &sums, const voxen_gather_job &job, int strip,
                           int offset, TileStart start)
{
    using W = Wide<T>;
    constexpr int PASS_ROWS = BLOCK / PLAIN_DEPTH, PASS_DEPTH = BLOCK / PLAIN_SIDE;
    __shared__ PlainOperands<W> operands;
    const int row = threadIdx.x / PLAIN_DEPTH, row_depth = threadIdx.x % PLAIN_DEPTH;
    const int col = threadIdx.x % PLAIN_SIDE, col_depth = threadIdx.x / PLAIN_SIDE;
    const int64_t columns = (int64_t)job.bundles * job.out_columns;
    const T *in = static_cast<const T *>(job.in) + (int64_t)start.bundle * job.in_columns;
    const T *weights = static_cast<const T *>(job.weights) + offset * columns * job.in_columns +
                       start.output(job).first + col;

    int32_t sources[PLAIN_LOADS];
#pragma unroll
    for (int i = 0; i < PLAIN_LOADS; i++)
        sources[i] = source_row(job.table, strip, offset, row + i * PASS_ROWS);
    for (int first = 0; first < job.in_columns; first += PLAIN_DEPTH) {
#pragma unroll
        for (int i = 0; i < PLAIN_LOADS; i++) {
            const int channel = first + row_depth, depth = col_depth + i * PASS_DEPTH;
            operands.left[row_depth][row + i * PASS_ROWS] =
                sources[i] >= 0 && channel < job.in_columns
                    ? W(in[sources[i] * job.in_stride + channel])
                    : W(0);
            operands.right[depth][col] =
                first + depth < job.in_columns && start.col + col < job.out_columns
                    ? W(weights[(first + depth) * columns])
                    : W(0);
        }
        sums.add_product(operands);
    }
}

template <class T>
__global__ void __launch_bounds__(BLOCK)
    gather_plain(const __grid_constant__ voxen_gather_job job, TileOrder order)
{
    await_earlier_kernels<Successor::HELD>();
    const voxen_tile tile = tile_at<1>(job.table, order.rank(blockIdx.x));
    if (is_padding<1>(job.table, order.rank(blockIdx.x)))
        return;
    const TileStart start = order.start<PLAIN_SIDE>(blockIdx.x);
    PlainSums<Wide<T>> sums;
    for (OffsetWalk<1> offsets(job.table, tile); offsets.exists(); offsets.prepare()) {
        add_offset<T>(sums, job, tile.first_strip, offsets.offset(), start);
        offsets.advance_if(true);
    }
    const Columns own = start.output(job).moved_by(sums.first_col());
#pragma unroll
    for (int i = 0; i < THREAD_SIDE; i++) {
        const int32_t row = result_row(job.table, tile.first_strip, sums.first_row() + i);
#pragma unroll
        for (int j = 0; j < THREAD_SIDE; j++)
            if (own.first + j < own.end)
                store_element<T>(job, sums.at[i][j], row, own.first + j);
    }
}

voxen_status launch_plain(voxen_context *ctx, const voxen_gather_job *job)
{
    const TileOrder order(*job, PLAIN_SIDE);
    return with_type(job->dtype, [&](auto element) {
        return launch(ctx, "convolve", gather_plain<decltype(element)>,
                      {dim3(job->table.strips * order.across), BLOCK, 0}, *job, order);
    });
}

constexpr voxen_gather_tile TILES[] = {sole_tile(launch_plain)};

} // namespace
} // namespace voxen

const voxen_gather_tiles voxen_gather_plain = voxen::tiles_of(voxen::TILES);
