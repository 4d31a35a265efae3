/* Gather-GEMM as an implicit GEMM for cards without wgmma. A block takes one tile, and all its
 * threads both gather and multiply. A step is one panel of the rows of one offset, beside the
 * matching weights. Blocks start in the order of the tiles, heaviest first. */
#pragma once

#include "cuda/gather/weights.cuh"
#include "cuda/tables/table.cuh"
#include "cuda/toolkit/pipeline.cuh"

namespace voxen {

/* WIDTH is that of the rows' panel. With PARTS, the rows are f32 and the weights in parts. BLOCKS
 * is how many the registers of a multiprocessor are to hold. */
template <class Copies_, int STRIPS_, int COLUMNS_, int WIDTH, int WARPS, int STAGES_, int BLOCKS_,
          int PARTS_ = 1>
struct TileShape {
    using Copies = Copies_;
    static constexpr int STRIPS = STRIPS_, COLUMNS = COLUMNS_, STAGES = STAGES_, BLOCKS = BLOCKS_;
    static constexpr int THREADS = WARPS * WARP, PARTS = PARTS_;
    using Rows = Panel<WIDTH>;
    using Weights = Panel<PARTS == 1 ? WIDTH : VOXEN_NARROW_PANEL>;
    static constexpr int DEPTH = PARTS * Weights::WIDTH;
    static constexpr int PASS_ROWS = THREADS / Rows::CHUNKS, PASSES = STRIPS * STRIP / PASS_ROWS;
    static constexpr int WEIGHTS_AT = STRIPS * STRIP * Rows::ROW_BYTES;
    static constexpr int WEIGHT_BYTES = COLUMNS * Weights::ROW_BYTES;
    static constexpr int STAGE_BYTES = WEIGHTS_AT + PARTS * WEIGHT_BYTES;
    static constexpr int SHARED_BYTES = STAGES * STAGE_BYTES;
    static_assert(STRIP % PASS_ROWS == 0 && WEIGHT_BYTES % (THREADS * VECTOR_BYTES) == 0);
    static_assert(SHARED_BYTES <= Copies::SHARED_LIMIT);
};

/* The Loader of a Pipeline. The source rows are read one step ahead. A step's note is what
 * Multiplier::note() makes of this thread's sources. */
template <class Multiplier, class Shape = typename Multiplier::Shape>
class StepLoader {
    using Rows = typename Shape::Rows;
    static constexpr int PASSES = Shape::PASSES, PASS_BYTES = Shape::THREADS * VECTOR_BYTES;
    static constexpr int WEIGHT_PASSES = Shape::WEIGHT_BYTES / PASS_BYTES,
                         WARP_BYTES = WARP * VECTOR_BYTES;

public:
    static constexpr int COPIES = PASSES + Shape::PARTS * WEIGHT_PASSES;

    __device__ StepLoader(const voxen_gather_job &job, const voxen_tile &tile, TileStart start)
        : job_(job), offsets_(job.table, tile),
          rows_(settled(start.input(job) + column() * VECTOR_BYTES)),
          weights_(settled(static_cast<const char *>(job.weights) + own_weights() +
                           (int64_t)start.packed_column(job) * Shape::Weights::ROW_BYTES)),
          first_sources_(settled(strip_sources(job.table, tile.first_strip, 0) + row()))
    {
        take_offset_if(true, job.table.sources);
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            if (!job.table.sources)
                sources_[pass] =
                    own_row(job.table, tile.first_strip, pass * Shape::PASS_ROWS + row());
    }

    __device__ static uint32_t place(int copy)
    {
        if (copy < PASSES)
            return copy * PASS_BYTES + Rows::offset(row(), column());
        const int part = (copy - PASSES) / WEIGHT_PASSES, pass = (copy - PASSES) % WEIGHT_PASSES;
        return Shape::WEIGHTS_AT + part * Shape::WEIGHT_BYTES + own_weights() + pass * WARP_BYTES;
    }

    __device__ bool has_next() const
    {
        return exists_;
    }
    __device__ void prepare()
    {
        offsets_.prepare();
    }

    struct Share {
        uint32_t note;
        const char *rows, *weights;
        int32_t sources[PASSES]; /* Negative if the chunk is not present. */
    };

    __device__ __forceinline__ Share next()
    {
        const uint32_t offset_steps = (uint32_t)job_.layout.offset_depth / Shape::DEPTH;
        const uint32_t panel = (offset_ * offset_steps + step_) * Shape::PARTS;
        const bool has_chunk = exists_ && step_ * Rows::WIDTH + column() * CHUNK < job_.in_columns;
        Share share = {exists_ ? Multiplier::note(sources_) : 0,
                       settled(rows_ + step_ * Rows::ROW_BYTES),
                       weights_ + (uint64_t)panel * panel_bytes(),
                       {}};
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            share.sources[pass] = has_chunk ? sources_[pass] : VOXEN_NO_ROW;
        take_offset_if(++step_ == offset_steps, true);
        return share;
    }

    __device__ Source chunk(const Share &share, int copy) const
    {
        const int32_t pitch = (int32_t)job_.in_stride * UNIT_BYTES;
        if (copy < PASSES)
            return {share.rows + (int64_t)share.sources[copy] * pitch, share.sources[copy] >= 0};
        const int part = (copy - PASSES) / WEIGHT_PASSES, pass = (copy - PASSES) % WEIGHT_PASSES;
        return {share.weights + part * panel_bytes() + pass * WARP_BYTES, share.note != 0};
    }

private:
    __device__ static int row()
    {
        return threadIdx.x / Rows::CHUNKS;
    }
    __device__ static int column()
    {
        return threadIdx.x % Rows::CHUNKS;
    }

    __device__ uint32_t panel_bytes() const
    {
        return job_.layout.columns * Shape::Weights::ROW_BYTES;
    }

    /* A warp copies one run of a panel, which is in reach of one address. */
    __device__ static int own_weights()
    {
        return threadIdx.x / WARP * WEIGHT_PASSES * WARP_BYTES + lane_index() * VECTOR_BYTES;
    }

    /* The loads go straight to `sources_`: a move from elsewhere would wait for them. */
    __device__ __forceinline__ void take_offset_if(bool wanted, bool has_table)
    {
        exists_ = wanted ? offsets_.exists() : exists_;
        offset_ = wanted ? offsets_.offset() : offset_;
        step_ = wanted ? 0 : step_;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const int strip = pass * Shape::PASS_ROWS / STRIP;
            const int32_t *from =
                first_sources_ + (strip * job_.table.volume + (int)offset_) * STRIP;
            sources_[pass] = load_if(wanted && has_table && offsets_.is_in(strip),
                                     from + pass * Shape::PASS_ROWS % STRIP,
                                     Shape::STRIPS > 1 && wanted ? VOXEN_NO_ROW : sources_[pass]);
        }
        offsets_.advance_if(wanted);
    }

    const voxen_gather_job &job_;
    OffsetWalk<Shape::STRIPS> offsets_;
    const char *const rows_, *const weights_;
    const int32_t *const first_sources_;
    bool exists_ = false; /* These describe the next step. */
    uint32_t offset_ = 0, step_ = 0;
    int32_t sources_[PASSES] = {};
};

template <class Multiplier, class Shape = typename Multiplier::Shape>
__global__ void __launch_bounds__(Shape::THREADS, Multiplier::IN_CODE ? Shape::BLOCKS : 1)
    gather_tiled(const __grid_constant__ voxen_gather_job job, TileOrder order)
{
    await_earlier_kernels<Successor::HELD>();
    if constexpr (Multiplier::IN_CODE) {
        const voxen_tile tile = tile_at<Shape::STRIPS>(job.table, order.rank(blockIdx.x));
        if (is_padding<Shape::STRIPS>(job.table, order.rank(blockIdx.x)))
            return;
        const TileStart start = order.start<Shape::COLUMNS>(blockIdx.x);
        StepLoader<Multiplier> loader(job, tile, start);
        Pipeline<Shape, decltype(loader)> pipeline(loader, shared_memory());
        Multiplier multiplier;
        multiplier.add_steps(pipeline);
        admit_next_kernel();
        multiplier.store(job, tile.first_strip, start);
    }
}

template <class Multiplier, class Shape = typename Multiplier::Shape>
voxen_status launch_tiled(voxen_context *ctx, const voxen_gather_job *job)
{
    const TileOrder order(*job, Shape::COLUMNS);
    const voxen_cuda_grid grid = {job->table.strips / Shape::STRIPS * order.across, Shape::THREADS,
                                  Shape::SHARED_BYTES};
    return launch(ctx, "convolve", gather_tiled<Multiplier>, grid, *job, order);
}

template <class Shape>
constexpr voxen_gather_tile describe_tile(decltype(voxen_gather_tile::launch) launch,
                                          float least_load)
{
    return {launch,     Shape::STRIPS, Shape::COLUMNS, Shape::DEPTH, Shape::Weights::WIDTH,
            least_load, false,         false};
}

} // namespace voxen
