/* Gather-GEMM of f32 on Hopper. The multipliers split the rows into parts in their registers. */
#include "cuda/gather/wgmma_ring.cuh"
#include "cuda/toolkit/f32_parts.cuh"

namespace voxen {
namespace {

constexpr int STEP_CHANNELS = VOXEN_NARROW_PANEL, STEP_SLICES = STEP_CHANNELS / MMA_DEPTH;

__device__ inline float4 load_shared(uint32_t address)
{
    float4 four;
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(four.x), "=f"(four.y), "=f"(four.z), "=f"(four.w)
                 : "r"(address)
                 : "memory");
    return four;
}

/* While one warpgroup splits or adds, the other's products run. */
template <class Shape>
class SplitMultiplier {
public:
    __device__ SplitMultiplier(const Schedule &schedule, Rings &rings, int strip)
        : stages_(schedule.stages), rings_(rings), strip_(strip),
          weights_(describe_panel<STEP_CHANNELS>(aligned_shared_memory() + Shape::WEIGHTS_AT))
    {
    }

    __device__ __forceinline__ void run(const voxen_gather_job &job)
    {
        for_each_tile<float, Shape>(job, rings_, stage_, strip_, [&](auto &total, auto prefetch) {
            prefetch();
            for (;;) {
                const uint32_t flags = uniform(rings_.steps[stage_.index].flags);
                if (flags >> strip_ & 1)
                    add_step(total);
                else
                    rings_.stage_empty[stage_.index].arrive();
                stage_.advance(stages_);
                if (flags & ENDS_TILE)
                    return;
                rings_.stage_full[stage_.index].wait(stage_.parity);
            }
        });
    }

private:
    /* A lane takes 8 adjacent channels of its two rows; the weights are packed to match. */
    __device__ __forceinline__ void split_rows(uint32_t (&parts)[PARTS][STEP_SLICES][4]) const
    {
        const int row =
            strip_ * STRIP + threadIdx.x % WARPGROUP / WARP * MMA_ROWS + lane_index() / QUAD;
        const uint32_t rows = aligned_shared_memory() + stage_.index * Shape::STAGE_BYTES;
#pragma unroll
        for (int i = 0; i < 2 * STEP_SLICES; i++) {
            const int slice = i / 2, half = i % 2;
            const float4 four = load_shared(
                rows + Shape::Layout::offset(row + half * MMA_ROWS / 2,
                                             lane_index() % QUAD * STEP_SLICES + slice));
            const PartsOfTwo low(four.x, four.y), high(four.z, four.w);
#pragma unroll
            for (int part = 0; part < PARTS; part++) {
                parts[part][slice][half] = low.at[part];
                parts[part][slice][2 + half] = high.at[part];
            }
        }
    }

    __device__ __forceinline__ void add_step(float (&total)[Shape::COLUMNS / 2])
    {
        uint32_t parts[PARTS][STEP_SLICES][4];
        split_rows(parts);
        float sums[Shape::COLUMNS / 2];
        const uint32_t stage = stage_.index * (Shape::STAGE_BYTES / VECTOR_BYTES);
#pragma unroll
        for (int i = 0; i < PARTS * STEP_SLICES; i++)
            pin_operand(parts[i / STEP_SLICES][i % STEP_SLICES]);
        begin_wgmma();
#pragma unroll
        for (int i = 0; i < PART_PRODUCTS * STEP_SLICES; i++) {
            const PartPair pair = part_product(i / STEP_SLICES);
            const int slice = i % STEP_SLICES;
            const uint32_t at = stage + pair.right * (Shape::WEIGHT_BYTES / VECTOR_BYTES) +
                                slice * (MMA_DEPTH / CHUNK);
            wgmma_from_registers(sums, parts[pair.left][slice], moved_by(weights_, at), i > 0);
        }
        commit_wgmma();
        await_wgmma<0>();
        pin_sums(sums);
        rings_.stage_empty[stage_.index].arrive();
        add_sums(total, sums);
    }

    const int stages_;
    Rings &rings_;
    const int strip_;
    const uint64_t weights_; /* The description of the first stage's. */
    RingPlace stage_;
};

template <int COLUMNS>
voxen_status launch_shape(voxen_context *ctx, const voxen_gather_job &job,
                          const voxen_gather_tiling &tiling)
{
    using Shape = Tile<VOXEN_MAX_TILE_STRIPS, COLUMNS, VOXEN_WIDE_PANEL, true>;
    return launch_ring<Shape, SplitMultiplier<Shape>>(ctx, job, tiling);
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_gather_split(voxen_context *ctx, const voxen_gather_job *job,
                                const voxen_gather_tiling *tiling)
{
    switch (tiling->columns) {
    case 32:
        return launch_shape<32>(ctx, *job, *tiling);
    case 64:
        return launch_shape<64>(ctx, *job, *tiling);
    case 96:
        return launch_shape<96>(ctx, *job, *tiling);
    default:
        return launch_shape<128>(ctx, *job, *tiling);
    }
}
