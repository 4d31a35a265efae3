/* Gather-GEMM from sm_80 on: a block takes one strip, and all its threads both gather and multiply.
 * A step is one panel of one offset. Blocks start in the order of the tiles, heaviest first.
 * Two strips per block would halve the weights' traffic, but measure slower. */
#include "cuda/gather/epilogue.cuh"
#include "cuda/tables/table.cuh"

namespace voxen {
namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP, STAGES = 3;

template <int COLUMNS_, int WIDTH_>
struct Tile {
    static constexpr int COLUMNS = COLUMNS_, WIDTH = WIDTH_;
    using Layout = Panel<WIDTH>;
    static constexpr int WARPS_ACROSS = COLUMNS % (2 * GROUP) == 0 ? 2 : 1;
    static constexpr int WARP_COLUMNS = COLUMNS / WARPS_ACROSS;
    static constexpr int FRAGMENTS = WARPS_ACROSS; /* Of 16 rows, per warp. */
    static constexpr int WEIGHTS_AT = STRIP * Layout::ROW_BYTES;
    static constexpr int STAGE_BYTES = WEIGHTS_AT + COLUMNS * Layout::ROW_BYTES;
    static constexpr int SHARED_BYTES = STAGES * STAGE_BYTES + PANEL_ALIGNMENT;
    static_assert(SHARED_BYTES <= SMALLEST_SHARED_BYTES);
};

/* Copies the steps of a tile in turn. The source rows are read one offset ahead. */
template <class Shape>
class StepLoader {
public:
    __device__ StepLoader(const voxen_gather_job &job, const voxen_tile &tile, int first_col)
        : job_(job), offsets_(job.table, tile), strip_(tile.first_strip), first_col_(first_col)
    {
        look_ahead();
        take_offset();
    }

    /* Commits a group of copies either way, and returns whether there was a step. */
    __device__ bool load(uint32_t stage)
    {
        const bool has_step = offset_ >= 0;
        if (has_step) {
            copy_rows(stage);
            copy_weights(stage + Shape::WEIGHTS_AT);
            if (++panel_ * Shape::WIDTH == job_.layout.offset_depth)
                take_offset();
        }
        commit_copies();
        return has_step;
    }

private:
    using Layout = typename Shape::Layout;
    static constexpr int PASS_ROWS = THREADS / Layout::CHUNKS, PASSES = STRIP / PASS_ROWS;

    __device__ static int row_of(int pass)
    {
        return threadIdx.x / Layout::CHUNKS + pass * PASS_ROWS;
    }

    __device__ void look_ahead()
    {
        next_offset_ = offsets_.next();
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            next_sources_[pass] =
                next_offset_ >= 0 ? source_row(job_.table, strip_, next_offset_, row_of(pass)) : 0;
    }

    __device__ void take_offset()
    {
        offset_ = next_offset_;
        panel_ = 0;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            sources_[pass] = next_sources_[pass];
        look_ahead();
    }

    __device__ void copy_rows(uint32_t to) const
    {
        const int chunk = threadIdx.x % Layout::CHUNKS;
        const int channel = panel_ * Shape::WIDTH + chunk * CHUNK;
        const uint16_t *column = static_cast<const uint16_t *>(job_.in) + channel;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            copy_chunk(to + Layout::offset(row_of(pass), chunk),
                       column + max(sources_[pass], 0) * job_.in_stride,
                       channel < job_.in_channels && sources_[pass] >= 0);
    }

    __device__ void copy_weights(uint32_t to) const
    {
        const voxen_weight_layout &layout = job_.layout;
        const int64_t panel = (int64_t)offset_ * (layout.offset_depth / Shape::WIDTH) + panel_;
        const uint4 *from = static_cast<const uint4 *>(job_.weights) +
                            (panel * layout.columns + first_col_) * Layout::CHUNKS;
        const int chunks = (layout.columns - first_col_) * Layout::CHUNKS;
#pragma unroll
        for (int first = 0; first < Shape::COLUMNS * Layout::CHUNKS; first += THREADS) {
            const int chunk = first + threadIdx.x;
            if (chunk < chunks)
                copy_chunk(to + chunk * VECTOR_BYTES, from + chunk);
        }
    }

    const voxen_gather_job &job_;
    OffsetWalk offsets_;
    const int strip_, first_col_;
    int offset_, next_offset_, panel_;
    int32_t sources_[PASSES], next_sources_[PASSES];
};

template <class T, class Shape>
__device__ __forceinline__ void
multiply_stage(float (&sums)[Shape::FRAGMENTS][Shape::WARP_COLUMNS / 2], uint32_t stage,
               int first_row, int first_col)
{
    using Layout = typename Shape::Layout;
    const int lane = lane_index();
#pragma unroll
    for (int chunk = 0; chunk < Layout::CHUNKS; chunk += MMA_DEPTH / CHUNK) {
        uint4 rows[Shape::FRAGMENTS];
#pragma unroll
        for (int i = 0; i < Shape::FRAGMENTS; i++)
            rows[i] = load_matrices(
                stage + Layout::offset(first_row + i * MMA_ROWS + lane % 16, chunk + lane / 16));
#pragma unroll
        for (int col = 0; col < Shape::WARP_COLUMNS; col += 2 * MMA_COLUMNS) {
            const uint4 weights = load_matrices(
                stage + Shape::WEIGHTS_AT +
                Layout::offset(first_col + col + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
#pragma unroll
            for (int i = 0; i < Shape::FRAGMENTS; i++) {
                mma<T>(sums[i] + col / 2, rows[i], weights.x, weights.y);
                mma<T>(sums[i] + col / 2 + MMA_SUMS, rows[i], weights.z, weights.w);
            }
        }
    }
}

template <class T, class Shape>
__global__ void __launch_bounds__(THREADS, 2)
    gather_mma(const __grid_constant__ voxen_gather_job job, int column_blocks)
{
    await_earlier_kernels<Successor::HELD>();
    if constexpr (IN_SM80_CODE) {
        const voxen_tile tile = tile_at<1>(job.table, blockIdx.x / column_blocks);
        const int tile_col = blockIdx.x % column_blocks * Shape::COLUMNS, warp = threadIdx.x / WARP;
        const int first_row = warp / Shape::WARPS_ACROSS * Shape::FRAGMENTS * MMA_ROWS;
        const int first_col = warp % Shape::WARPS_ACROSS * Shape::WARP_COLUMNS;
        const auto stage = [](int step) {
            return aligned_shared_memory() + step % STAGES * Shape::STAGE_BYTES;
        };

        StepLoader<Shape> loader(job, tile, tile_col);
        float sums[Shape::FRAGMENTS][Shape::WARP_COLUMNS / 2] = {};
        int steps = 0;
        for (int step = 0; step < STAGES - 1; step++)
            steps += loader.load(stage(step));
        for (int step = 0; step < steps; step++) {
            await_copies<STAGES - 2>();
            __syncthreads();
            steps += loader.load(stage(step + STAGES - 1));
            multiply_stage<T, Shape>(sums, stage(step), first_row, first_col);
        }
        admit_next_kernel();
#pragma unroll
        for (int i = 0; i < Shape::FRAGMENTS; i++) {
            const int place = first_row + i * MMA_ROWS + lane_index() / QUAD;
            const RowPair rows = {{result_row(job.table, tile.first_strip, place),
                                   result_row(job.table, tile.first_strip, place + MMA_ROWS / 2)}};
            store_fragment<T, Shape::WARP_COLUMNS / GROUP>(job, sums[i], rows,
                                                           tile_col + first_col);
        }
    }
}

template <class Shape>
voxen_status launch_shape(voxen_context *ctx, const voxen_gather_job &job)
{
    const int column_blocks = ceil_div(job.layout.columns, Shape::COLUMNS);
    const voxen_cuda_grid grid = {dim3(job.table.strips * column_blocks), THREADS,
                                  Shape::SHARED_BYTES};
    return with_16_bit_type(job.dtype, [&](auto element) {
        return launch(ctx, "convolve", gather_mma<decltype(element), Shape>, grid, job,
                      column_blocks);
    });
}

template <int WIDTH>
voxen_status launch_columns(voxen_context *ctx, const voxen_gather_job &job, int columns)
{
    switch (columns) {
    case 32:
        return launch_shape<Tile<32, WIDTH>>(ctx, job);
    case 64:
        return launch_shape<Tile<64, WIDTH>>(ctx, job);
    case 96:
        return launch_shape<Tile<96, WIDTH>>(ctx, job);
    default:
        return launch_shape<Tile<128, WIDTH>>(ctx, job);
    }
}

} // namespace
} // namespace voxen

voxen_status voxen_gather_mma(voxen_context *ctx, const voxen_gather_job *job, int32_t columns)
{
    return job->layout.panel_width == VOXEN_WIDE_PANEL
               ? voxen::launch_columns<VOXEN_WIDE_PANEL>(ctx, *job, columns)
               : voxen::launch_columns<VOXEN_NARROW_PANEL>(ctx, *job, columns);
}
