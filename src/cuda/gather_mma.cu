/* Gather-GEMM from sm_80 on: a block takes a tile, and four warps both gather and multiply each
 * of its strips. Two strips share the weights, which are most of the traffic.
 * A step is one panel of one offset. Blocks start in the order of the tiles, heaviest first. */
#include "cuda/epilogue.cuh"
#include "cuda/table.cuh"

namespace voxen {
namespace {

/* The largest tile's stages fit the 99 KB of sm_86, sm_89 and sm_120. */
constexpr int STRIP_WARPS = 4, STRIP_THREADS = STRIP_WARPS * WARP, STAGES = 3;

template <int STRIPS_, int COLUMNS_, int WIDTH_>
struct Tile {
    static constexpr int STRIPS = STRIPS_, COLUMNS = COLUMNS_, WIDTH = WIDTH_;
    static constexpr int THREADS = STRIPS * STRIP_THREADS;
    using Layout = Panel<WIDTH>;
    static constexpr int WARPS_ACROSS = COLUMNS % (2 * GROUP) == 0 ? 2 : 1;
    static constexpr int WARP_COLUMNS = COLUMNS / WARPS_ACROSS;
    static constexpr int FRAGMENTS = WARPS_ACROSS; /* Of 16 rows, per warp. */
    static constexpr int WEIGHTS_AT = STRIPS * STRIP * Layout::ROW_BYTES;
    static constexpr int STAGE_BYTES = WEIGHTS_AT + COLUMNS * Layout::ROW_BYTES;
    static constexpr int SHARED_BYTES = STAGES * STAGE_BYTES + PANEL_ALIGNMENT;
    static_assert(SHARED_BYTES <= 99 * 1024);

    __device__ static int own_strip() { return STRIPS == 1 ? 0 : threadIdx.x / STRIP_THREADS; }
};

/* Copies the steps of a tile in turn. The source rows are read one offset ahead. */
template <class Shape>
class StepLoader {
public:
    __device__ StepLoader(const voxen_gather_job &job, const voxen_tile &tile, int first_col)
        : job_(job), offsets_(job.table, tile, Shape::own_strip()),
          strip_(tile.first_strip + Shape::own_strip()), first_col_(first_col)
    {
        look_ahead();
        take_offset();
    }

    /* Commits a group of copies either way, and returns whether there was a step. */
    __device__ bool load(uint32_t stage)
    {
        const bool has_step = offset_ >= 0;
        own_steps_ = own_steps_ << 1 | is_own_;
        if (has_step) {
            if (is_own_)
                copy_rows(stage + Shape::own_strip() * STRIP * Layout::ROW_BYTES);
            copy_weights(stage + Shape::WEIGHTS_AT);
            if (++panel_ * Shape::WIDTH == job_.layout.offset_depth)
                take_offset();
        }
        commit_copies();
        return has_step;
    }

    /* Whether this thread's strip has the step that is next to be multiplied. */
    __device__ bool has_oldest() const
    {
        return Shape::STRIPS == 1 || (own_steps_ >> (STAGES - 1) & 1);
    }

private:
    using Layout = typename Shape::Layout;
    static constexpr int PASS_ROWS = STRIP_THREADS / Layout::CHUNKS, PASSES = STRIP / PASS_ROWS;

    __device__ static int row_of(int pass)
    {
        return threadIdx.x % STRIP_THREADS / Layout::CHUNKS + pass * PASS_ROWS;
    }

    __device__ void look_ahead()
    {
        next_offset_ = offsets_.next(next_is_own_);
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            next_sources_[pass] =
                next_is_own_ ? source_row(job_.table, strip_, next_offset_, row_of(pass)) : 0;
    }

    __device__ void take_offset()
    {
        offset_ = next_offset_;
        is_own_ = next_is_own_;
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
        const int chunks = min(layout.columns - first_col_, Shape::COLUMNS) * Layout::CHUNKS;
#pragma unroll
        for (int first = 0; first < Shape::COLUMNS * Layout::CHUNKS; first += Shape::THREADS) {
            const int chunk = first + threadIdx.x;
            if (chunk < chunks)
                copy_chunk(to + chunk * VECTOR_BYTES, from + chunk);
        }
    }

    const voxen_gather_job &job_;
    OffsetWalk<Shape::STRIPS> offsets_;
    const int strip_, first_col_;
    int offset_, next_offset_, panel_;
    bool is_own_, next_is_own_;
    uint32_t own_steps_ = 0; /* A bit for each load(), the latest lowest. */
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
__global__ void __launch_bounds__(Shape::THREADS, 2)
    gather_mma(const __grid_constant__ voxen_gather_job job, int column_blocks)
{
    await_earlier_kernels<Successor::HELD>();
    if constexpr (IN_SM80_CODE) {
        const voxen_tile tile = tile_at<Shape::STRIPS>(job.table, blockIdx.x / column_blocks);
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
            if (loader.has_oldest())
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
    const voxen_cuda_grid grid = {dim3(job.table.strips / Shape::STRIPS * column_blocks),
                                  Shape::THREADS, Shape::SHARED_BYTES};
    return with_16_bit_type(job.dtype, [&](auto element) {
        return launch(ctx, "convolve", gather_mma<decltype(element), Shape>, grid, job,
                      column_blocks);
    });
}

template <int STRIPS, int WIDTH>
voxen_status launch_columns(voxen_context *ctx, const voxen_gather_job &job, int columns)
{
    switch (columns) {
    case 32:
        return launch_shape<Tile<STRIPS, 32, WIDTH>>(ctx, job);
    case 64:
        return launch_shape<Tile<STRIPS, 64, WIDTH>>(ctx, job);
    case 96:
        return launch_shape<Tile<STRIPS, 96, WIDTH>>(ctx, job);
    default:
        return launch_shape<Tile<STRIPS, 128, WIDTH>>(ctx, job);
    }
}

template <int STRIPS>
voxen_status launch_width(voxen_context *ctx, const voxen_gather_job &job, int columns)
{
    return job.layout.panel_width == VOXEN_WIDE_PANEL
               ? launch_columns<STRIPS, VOXEN_WIDE_PANEL>(ctx, job, columns)
               : launch_columns<STRIPS, VOXEN_NARROW_PANEL>(ctx, job, columns);
}

} // namespace
} // namespace voxen

voxen_status voxen_gather_mma(voxen_context *ctx, const voxen_gather_job *job,
                              const voxen_gather_tiling *tiling)
{
    return tiling->strips == 1 ? voxen::launch_width<1>(ctx, *job, tiling->columns)
                               : voxen::launch_width<2>(ctx, *job, tiling->columns);
}
