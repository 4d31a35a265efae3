/* Gather-GEMM of 16-bit types on Hopper. Both operands stay in shared memory. */
#include "cuda/gather/wgmma_ring.cuh"

namespace voxen {
namespace {

/* One step's products run while the next is prepared. */
template <class T, class Shape>
class Multiplier {
public:
    __device__ Multiplier(const Schedule &schedule, Rings &rings, int strip)
        : stages_(schedule.stages), rings_(rings), strip_(strip),
          weights_(describe_panel<Shape::WIDTH>(aligned_shared_memory() + Shape::WEIGHTS_AT)),
          rows_(describe_panel<Shape::WIDTH>(aligned_shared_memory() + strip * Shape::STRIP_BYTES))
    {
    }

    __device__ __forceinline__ void run(const voxen_gather_job &job)
    {
        const auto finish = [&](auto &sums, auto prepare) {
            pin_sums(sums);
            add_steps(sums);
            prepare();
            await_wgmma<0>();
            pin_sums(sums);
            release();
        };
        if constexpr (!Shape::HAS_SHORTCUT) {
            for_each_tile<T, Shape>(job, rings_, stage_, strip_, finish);
        } else {
            for (OwnTile<Shape> tile; tile.await(job, rings_, stage_, strip_);) {
                const auto residuals = take_shortcut(job, tile);
                float sums[Shape::COLUMNS / 2] = {};
                finish(sums, [] {});
                store_chunks<GROUPS, Ending::RESIDUAL>(
                    job, tile.factors(), residuals, sums, tile.rows,
                    tile.columns.moved_by(lane_index() % QUAD * CHUNK));
            }
        }
    }

private:
    static constexpr int GROUPS = Shape::COLUMNS / GROUP;

    /* Its rows go through registers, as its weights ask. Returns once the next step is there. */
    __device__ __forceinline__ auto take_shortcut(const voxen_gather_job &job,
                                                  const OwnTile<Shape> &tile)
    {
        if (tile.flags & HAS_NEW_COLUMNS)
            stage_factors<Shape>(job, tile.columns);
        float sums[Shape::COLUMNS / 2] = {};
        for (int left = job.shortcut.depth / VOXEN_NARROW_PANEL; left > 0;
             left -= Shape::PER_STEP) {
            if (tile.flags >> strip_ & 1)
                add_shortcut_step(sums, left);
            rings_.stage_empty[stage_.index].arrive();
            stage_.advance(stages_);
            if (left > Shape::PER_STEP)
                rings_.stage_full[stage_.index].wait(stage_.parity);
        }
        /* None is pending, but CUDA 12.1 serialises the kernel's products without this wait. */
        await_wgmma<0>();
        pin_sums(sums);
        ResidualQueue<T, GROUPS> residuals;
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            const auto chunks = finish_group<T, Ending::PLAIN>(
                tile.factors(true), sums, tile.columns.first + lane_index() % QUAD * CHUNK, group);
            residuals.of[group] = {{chunks.words(0), chunks.words(1)}};
        }
        rings_.stage_full[stage_.index].wait(stage_.parity);
        return residuals;
    }

    __device__ __forceinline__ void add_shortcut_step(float (&sums)[Shape::COLUMNS / 2], int panels)
    {
        const uint32_t stage = aligned_shared_memory() + stage_.index * Shape::STAGE_BYTES;
        const int row = unhoisted_thread() % WARPGROUP / WARP * MMA_ROWS + lane_index() / QUAD;
        uint4 fragments[Shape::PER_STEP][2];
#pragma unroll
        for (int panel = 0; panel < Shape::PER_STEP; panel++) {
            const uint32_t upper =
                stage + panel / Shape::PER_SLICE * Shape::SLICE_BYTES +
                strip_ * Shape::STRIP_BYTES +
                Shape::Layout::offset(row, panel % Shape::PER_SLICE * QUAD + lane_index() % QUAD);
            const uint4 chunks[] = {
                shared_at<uint4>(upper),
                shared_at<uint4>(upper + MMA_ROWS / 2 * Shape::Layout::ROW_BYTES)};
#pragma unroll
            for (int i = 0; i < 2; i++)
                pin_operand(fragments[panel][i] = fragment_of(chunks[0], chunks[1], i));
        }
        const uint64_t weights = describe_panel<VOXEN_NARROW_PANEL>(stage + Shape::WEIGHTS_AT);
#pragma unroll
        for (int panel = 0; panel < Shape::PER_STEP && panel < panels; panel++) {
            pin_sums(sums);
            begin_wgmma();
#pragma unroll
            for (int i = 0; i < 2; i++)
                wgmma_from_registers<T>(
                    sums, fragments[panel][i],
                    moved_by(weights, Shape::narrow_weights_at(panel) / VECTOR_BYTES +
                                          i * MMA_DEPTH / CHUNK),
                    true);
            commit_wgmma();
            await_wgmma<0>();
            pin_sums(sums);
        }
    }

    __device__ void release()
    {
        if (held_ >= 0)
            rings_.stage_empty[held_].arrive();
        held_ = -1;
    }

    /* Returns with the tile's last step under way. */
    __device__ __forceinline__ void add_steps(float (&sums)[Shape::COLUMNS / 2])
    {
        for (;;) {
            const uint32_t flags = uniform<uint32_t>(rings_.steps[stage_.index].flags);
            if (flags >> strip_ & 1) {
                start_step(sums);
                await_wgmma<1>();
            } else {
                await_wgmma<0>();
            }
            release();
            held_ = stage_.index;
            stage_.advance(stages_);
            if (flags & ENDS_TILE)
                return;
            /* If the loads lag, they need the held stage more than the tensor cores need overlap.
             */
            Barrier &full = rings_.stage_full[stage_.index];
            if (!__all_sync(ALL_LANES, full.has_ended(stage_.parity))) {
                await_wgmma<0>();
                release();
                full.wait(stage_.parity);
            }
        }
    }

    __device__ __forceinline__ void start_step(float (&sums)[Shape::COLUMNS / 2])
    {
        const uint32_t stage = stage_.index * (Shape::STAGE_BYTES / VECTOR_BYTES);
        fence_async_proxy();
        begin_wgmma();
#pragma unroll
        for (int i = 0; i < Shape::PANELS; i++) {
#pragma unroll
            for (int chunk = 0; chunk < Shape::Layout::CHUNKS; chunk += MMA_DEPTH / CHUNK) {
                const uint32_t at = stage + i * (Shape::SLICE_BYTES / VECTOR_BYTES) + chunk;
                wgmma<T, false>(sums, moved_by(rows_, at), moved_by(weights_, at));
            }
        }
        commit_wgmma();
    }

    const int stages_;
    Rings &rings_;
    const int strip_;
    const uint64_t weights_, rows_; /* Descriptions of the first stage. */
    RingPlace stage_;
    int held_ = -1; /* The stage that the latest products read. */
};

template <class Shape>
voxen_status launch_shape(voxen_context *ctx, const voxen_gather_job *job)
{
    return with_16_bit_type(job->dtype, [&](auto element) {
        return launch_ring<Shape, Multiplier<decltype(element), Shape>>(ctx, job);
    });
}

template <int STRIPS, int COLUMNS, int DEPTH, int BLOCKS = 1>
constexpr voxen_gather_tile tile(float least_load = 0)
{
    using Shape = Tile<STRIPS, COLUMNS, DEPTH, VOXEN_WEIGHTS_TILED, BLOCKS>;
    return describe_ring<Shape>(launch_shape<Shape>, least_load);
}

/* For the layers of residual blocks, which have as many inputs as outputs. */
template <int CHANNELS>
constexpr voxen_gather_tile square_tile(float least_load)
{
    using Shape = Tile<2, CHANNELS, CHANNELS>;
    const auto launch = [](voxen_context *ctx, const voxen_gather_job *job) {
        return (job->shortcut.in ? launch_shape<WithShortcut<Shape>> : launch_shape<Shape>)(ctx,
                                                                                            job);
    };
    return describe_ring<WithShortcut<Shape>>(launch, least_load);
}

/* clang-format off */
constexpr voxen_gather_tile TILES[] = {
    tile<2, 160, 64>(1), tile<2, 192, 64>(1), tile<2, 256, 64>(3.5),

    square_tile<128>(0.7), tile<2, 96, 128>(1), tile<1, 96, 128>(),
    tile<2, 64, 128>(0.75), tile<1, 64, 128>(),

    tile<2, 128, 96>(1.5), square_tile<96>(1), tile<1, 96, 96>(),
    tile<2, 64, 96, 2>(3), tile<2, 64, 96>(0.75), tile<1, 64, 96>(),

    tile<2, 128, 64>(1.5), tile<2, 96, 64>(1), tile<1, 96, 64>(),
    tile<2, 64, 64, 2>(3), square_tile<64>(0.75), tile<1, 64, 64>(),

    tile<2, 128, 32>(1.5), tile<2, 96, 32>(1), tile<1, 96, 32>(),
    tile<2, 64, 32, 2>(3), tile<2, 64, 32>(0.75), tile<1, 64, 32>(),
};
/* clang-format on */

} // namespace
} // namespace voxen

const voxen_gather_tiles voxen_gather_wgmma = voxen::tiles_of(voxen::TILES, true);
