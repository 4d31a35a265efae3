/* Gather-GEMM of f32 on Hopper. The multipliers take the rows into their registers, to round them
 * to TF32 or to split them into parts. While one warpgroup does that, the other's products run. */
#include "cuda/gather/fragments.cuh"
#include "cuda/gather/wgmma_ring.cuh"

namespace voxen {
namespace {

template <class Shape>
class F32Multiplier {
public:
    __device__ F32Multiplier(const Schedule &schedule, Rings &rings, int strip)
        : stages_(schedule.stages), rings_(rings), strip_(strip),
          weights_(describe_panel<Shape::WEIGHT_WIDTH>(aligned_shared_memory() + Shape::WEIGHTS_AT))
    {
    }

    __device__ __forceinline__ void run(const voxen_gather_job &job)
    {
        for_each_tile<float, Shape>(job, rings_, stage_, strip_, [&](auto &total, auto prepare) {
            prepare();
            for (;;) {
                const uint32_t flags = uniform<uint32_t>(rings_.steps[stage_.index].flags);
                if (!(flags >> strip_ & 1))
                    rings_.stage_empty[stage_.index].arrive();
                else if constexpr (Shape::IS_SPLIT)
                    add_parts(total);
                else
                    add_rounded(total);
                stage_.advance(stages_);
                if (flags & ENDS_TILE)
                    return;
                rings_.stage_full[stage_.index].wait(stage_.parity);
            }
        });
    }

private:
    using Layout = typename Shape::Layout;
    using Sums = float[Shape::COLUMNS / 2];

    /* This warp's, in the stage's first panel. */
    __device__ uint32_t rows() const
    {
        const int row = strip_ * STRIP + threadIdx.x % WARPGROUP / WARP * MMA_ROWS;
        return aligned_shared_memory() + stage_.index * Shape::STAGE_BYTES +
               row * Layout::ROW_BYTES;
    }

    __device__ uint64_t weights(int panel_at, int slice) const
    {
        return moved_by(weights_, (stage_.index * Shape::STAGE_BYTES + panel_at) / VECTOR_BYTES +
                                      slice * (MMA_DEPTH / CHUNK));
    }

    __device__ __forceinline__ void finish_step(Sums &sums)
    {
        commit_wgmma();
        await_wgmma<0>();
        pin_sums(sums);
        rings_.stage_empty[stage_.index].arrive();
    }

    __device__ __forceinline__ void add_rounded(Sums &sums)
    {
        constexpr int SLICES = Layout::WIDTH / MMA_DEPTH;
        uint4 fragments[Shape::PANELS * SLICES];
#pragma unroll
        for (int i = 0; i < Shape::PANELS * SLICES; i++)
            fragments[i] =
                read_rows<Layout>(Tf32(), rows() + i / SLICES * Shape::SLICE_BYTES, i % SLICES);
#pragma unroll
        for (uint4 &fragment : fragments)
            pin_operand(fragment);
        pin_sums(sums);
        begin_wgmma();
#pragma unroll
        for (int i = 0; i < Shape::PANELS * SLICES; i++)
            wgmma_from_registers<float>(sums, fragments[i],
                                        weights(i / SLICES * Shape::SLICE_BYTES, i % SLICES), true);
        finish_step(sums);
    }

    __device__ __forceinline__ void add_parts(Sums &total)
    {
        constexpr int SLICES = VOXEN_NARROW_PANEL / MMA_DEPTH;
        ChunkParts fragments[SLICES];
#pragma unroll
        for (int i = 0; i < SLICES; i++)
            fragments[i] = read_rows<Layout>(F32Parts(), rows(), i);
#pragma unroll
        for (int i = 0; i < PARTS * SLICES; i++)
            pin_operand(fragments[i % SLICES].at[i / SLICES]);
        Sums sums;
        begin_wgmma();
#pragma unroll
        for (int i = 0; i < PART_PRODUCTS * SLICES; i++) {
            const PartPair pair = part_product(i / SLICES);
            wgmma_from_registers<bf16>(sums, fragments[i % SLICES].at[pair.left],
                                       weights(pair.right * Shape::WEIGHT_BYTES, i % SLICES),
                                       i > 0);
        }
        finish_step(sums);
        add_sums(total, sums);
    }

    const int stages_;
    Rings &rings_;
    const int strip_;
    const uint64_t weights_; /* The description of the first stage's. */
    RingPlace stage_;
};

template <voxen_weight_form FORM, int COLUMNS, int DEPTH = VOXEN_WIDE_PANEL>
constexpr voxen_gather_tile tile(float least_load = 0)
{
    using Shape = Tile<VOXEN_MAX_TILE_STRIPS, COLUMNS, DEPTH, FORM>;
    return describe_ring<Shape>(launch_ring<Shape, F32Multiplier<Shape>>, least_load);
}

constexpr auto TF32 = VOXEN_WEIGHTS_TF32, IN_PARTS = VOXEN_WEIGHTS_PARTS;

constexpr voxen_gather_tile TF32_TILES[] = {
    tile<TF32, 128, 128>(1.5), tile<TF32, 96, 128>(), tile<TF32, 64, 128>(),
    tile<TF32, 128, 64>(1.5),  tile<TF32, 96, 64>(),  tile<TF32, 64, 64>(),
    tile<TF32, 32, 64>(),
};

/* Wide tiles split each row less often. */
constexpr voxen_gather_tile PARTS_TILES[] = {
    tile<IN_PARTS, 128>(1.5),
    tile<IN_PARTS, 96>(),
    tile<IN_PARTS, 64>(),
    tile<IN_PARTS, 32>(),
};

} // namespace
} // namespace voxen

const voxen_gather_tiles voxen_gather_wgmma_tf32 = voxen::tiles_of(voxen::TF32_TILES);
const voxen_gather_tiles voxen_gather_wgmma_parts = voxen::tiles_of(voxen::PARTS_TILES);
