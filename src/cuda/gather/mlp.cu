/* A transformer's MLP on Hopper, whose hidden rows never leave the multiprocessor.
 *
 * A warpgroup normalises a strip of rows into shared memory. It then makes a pass of 64 hidden
 * channels at a time, and adds their product with the second weights to the sums of whole rows. One
 * pass's GELU runs during the second product of the pass before. Both weights stream through a ring
 * that the block's warpgroups share.
 */
#include <algorithm>

#include "cuda/gather/epilogue.cuh"
#include "cuda/gather/held_rows.cuh"

namespace voxen {
namespace {

using Narrow = Panel<VOXEN_NARROW_PANEL>;
using Wider = Panel<VOXEN_WIDE_PANEL>;
constexpr int PASS_COLUMNS = 64, PASS_GROUPS = PASS_COLUMNS / GROUP;
constexpr int PASS_FRAGMENTS = PASS_COLUMNS / MMA_DEPTH;
constexpr int PANEL_BYTES = PASS_COLUMNS * Narrow::ROW_BYTES;
static_assert(STRIP == PASS_COLUMNS, "panels of rows and of weights have one size");

/* The input has PANELS narrow panels, and the second weights have COLUMNS. */
template <int PANELS_, int COLUMNS_>
struct MlpShape {
    static constexpr int PANELS = PANELS_, COLUMNS = COLUMNS_;
    /* Beyond that, the second weights are too deep to be resident, and have wide panels. */
    static constexpr bool IS_PERMUTED = COLUMNS <= PASS_COLUMNS;
    using Second = std::conditional_t<IS_PERMUTED, Narrow, Wider>;
    static constexpr bool IS_WIDE = COLUMNS > 128;
    static constexpr int STRIPS = IS_WIDE ? 2 : 3, THREADS = (STRIPS + 1) * WARPGROUP;
    static constexpr int REGISTERS = IS_WIDE ? 232 : 160, LOADER_REGISTERS = 32;
    static constexpr int STAGES = IS_WIDE ? 4 : 8, STAGE_BYTES = COLUMNS * Wider::ROW_BYTES;
    static constexpr int HIDDEN_AT = PANELS * PANEL_BYTES; /* Within a warpgroup's bytes. */
    static constexpr int STRIP_BYTES = HIDDEN_AT + (IS_PERMUTED ? 0 : STRIP * Wider::ROW_BYTES);
    static constexpr int RING_AT = STRIPS * STRIP_BYTES;
    static constexpr int SHARED_BYTES = RING_AT + STAGES * STAGE_BYTES + PANEL_ALIGNMENT;
    static constexpr int HALVES = IS_WIDE ? 2 : 1; /* Products that span the columns. */

    struct State {
        Barrier full[STAGES], empty[STAGES];
        Factors norm[PANELS * Narrow::WIDTH / 4], hidden[VOXEN_MOST_HIDDEN / 4], last[COLUMNS / 4];
    };

    __device__ static uint32_t stage_address(RingPlace stage)
    {
        return aligned_shared_memory() + RING_AT + stage.index * STAGE_BYTES;
    }
};

/* For a whole block. Those from `count` on are zeros. */
template <int QUARTETS>
__device__ void stage_factors(Factors (&staged)[QUARTETS], const void *scale, const void *shift,
                              int count)
{
    for (int col = threadIdx.x; col < 4 * QUARTETS; col += blockDim.x) {
        const auto value = [&](const void *from, float otherwise) {
            return col >= count ? 0 : from ? static_cast<const float *>(from)[col] : otherwise;
        };
        (&staged[col / 4].scale.x)[col % 4] = value(scale, 1);
        (&staged[col / 4].shift.x)[col % 4] = value(shift, 0);
    }
}

__device__ int count_passes(const voxen_mlp_launch &job)
{
    return job.first.layout.columns / PASS_COLUMNS;
}

/* For a single thread. The first weights run one pass ahead of the second. */
template <class Shape>
__device__ void fetch_weights(const voxen_mlp_launch &job, typename Shape::State &state, int rounds)
{
    const int passes = count_passes(job);
    RingPlace stage;
    const auto fetch = [&](const void *weights, int first_byte, int runs, int run_bytes,
                           int pitch) {
        state.empty[stage.index].wait(stage.parity ^ 1);
        state.full[stage.index].arrive_expecting(runs * run_bytes);
#pragma unroll 1
        for (int run = 0; run < runs; run++)
            state.full[stage.index].copy_bulk(
                Shape::stage_address(stage) + run * run_bytes,
                static_cast<const char *>(weights) + first_byte + run * pitch, run_bytes);
        stage.advance(Shape::STAGES);
    };
    for (int round = 0; round < rounds; round++) {
        for (int pass = 0; pass <= passes; pass++) {
            if (pass < passes)
                fetch(job.first.weights, pass * PANEL_BYTES, Shape::PANELS, PANEL_BYTES,
                      passes * PANEL_BYTES);
            if (pass > 0)
                fetch(job.second.weights, (pass - 1) * Shape::STAGE_BYTES, 1, Shape::STAGE_BYTES,
                      0);
        }
    }
}

/* A multiplying warpgroup. */
template <class T, class Shape>
class StripWorker {
public:
    __device__ StripWorker(const voxen_mlp_launch &job, typename Shape::State &state, int index)
        : job_(job), state_(state), memory_(aligned_shared_memory() + index * Shape::STRIP_BYTES)
    {
    }

    __device__ __forceinline__ void run(int strip)
    {
        take_rows(strip);
        Sums sums = {};
        Hidden hidden;
        Activated activated;
        Fragments fragments;
        start_first(hidden);
        await_wgmma<0>();
        release();
        activate(activated, hidden, 0);
        arrange(fragments, activated);
#pragma unroll 1
        for (int pass = 1; pass < count_passes(job_); pass++) {
            start_first(hidden);
            start_second(sums, fragments);
            await_wgmma<1>();
            release();
            activate(activated, hidden, pass);
            finish_second(sums, fragments);
            arrange(fragments, activated);
        }
        start_second(sums, fragments);
        finish_second(sums, fragments);
        store(sums, strip);
    }

    /* Lets the ring go round once, for the warpgroups that have a strip. */
    __device__ void stand_by()
    {
        for (int i = 0; i < 2 * count_passes(job_); i++) {
            take_stage();
            release();
        }
    }

private:
    using Hidden = float[PASS_COLUMNS / 2];
    using Activated = uint4[PASS_GROUPS][2]; /* A lane's chunks of its two rows. */
    using Fragments = uint4[PASS_FRAGMENTS];
    using Sums = float[Shape::HALVES][Shape::COLUMNS / Shape::HALVES / 2];

    __device__ static int place() { return unhoisted_thread() % WARPGROUP / WARP * MMA_ROWS; }

    __device__ uint32_t take_stage()
    {
        state_.full[taken_.index].wait(taken_.parity);
        const uint32_t address = Shape::stage_address(taken_);
        taken_.advance(Shape::STAGES);
        return address;
    }

    __device__ void release()
    {
        state_.empty[released_.index].arrive();
        released_.advance(Shape::STAGES);
    }

    __device__ __forceinline__ void take_rows(int strip)
    {
        HeldRows<T, Shape::PANELS> rows(job_.first, strip, place());
        if (job_.normalizes)
            rows.normalize(state_.norm, job_.first.group_inputs, job_.epsilon);
        sync_warpgroup();
        rows.stash(memory_, place());
        fence_async_proxy();
        sync_warpgroup();
    }

    __device__ __forceinline__ void start_first(Hidden &hidden)
    {
#pragma unroll
        for (float &sum : hidden)
            sum = 0;
        const uint64_t rows = describe_panel<Narrow::WIDTH>(memory_);
        const uint64_t weights = describe_panel<Narrow::WIDTH>(take_stage());
        pin_sums(hidden);
        begin_wgmma();
#pragma unroll
        for (int i = 0; i < 2 * Shape::PANELS; i++) {
            const uint32_t at = i / 2 * (PANEL_BYTES / VECTOR_BYTES) + i % 2 * (MMA_DEPTH / CHUNK);
            wgmma<T, false>(hidden, moved_by(rows, at), moved_by(weights, at));
        }
        commit_wgmma();
    }

    __device__ __forceinline__ void activate(Activated &activated, Hidden &hidden, int pass) const
    {
        pin_sums(hidden);
#pragma unroll
        for (int group = 0; group < PASS_GROUPS; group++) {
            ChunkPair<T> chunks(Residuals{});
            chunks.template finish<Ending::GELU>(
                job_.first, [&](int col) { return state_.hidden[(uint32_t)col / 4]; },
                hidden + group * GROUP_SUMS,
                pass * PASS_COLUMNS + group * GROUP + lane_index() % QUAD * CHUNK);
#pragma unroll
            for (int half = 0; half < 2; half++) {
                activated[group][half] = chunks.words(half);
                if constexpr (!Shape::IS_PERMUTED)
                    shared_at<uint4>(hidden_address(half * MMA_ROWS / 2 + lane_index() / QUAD,
                                                group * QUAD + lane_index() % QUAD)) =
                                 activated[group][half];
                else
                    pin_operand(activated[group][half]);
            }
        }
    }

    __device__ uint32_t hidden_address(int row, int chunk) const
    {
        return memory_ + Shape::HIDDEN_AT + threadIdx.x % WARPGROUP / WARP * MMA_ROWS * Wider::ROW_BYTES +
               Wider::offset(row, chunk);
    }

    /* A lane's chunks suit permuted weights as they are. For others, they change lanes. */
    __device__ __forceinline__ void arrange(Fragments &fragments, const Activated &activated) const
    {
        __syncwarp();
#pragma unroll
        for (int i = 0; i < PASS_FRAGMENTS; i++) {
            if constexpr (!Shape::IS_PERMUTED)
                fragments[i] = load_matrices(
                    hidden_address(lane_index() % MMA_ROWS, 2 * i + lane_index() / MMA_ROWS));
            else
                fragments[i] = fragment_of(activated[i / 2][0], activated[i / 2][1], i % 2);
            pin_operand(fragments[i]);
        }
        __syncwarp();
    }

    __device__ __forceinline__ void start_second(Sums &sums, const Fragments &fragments)
    {
        using Layout = typename Shape::Second;
        constexpr int PANEL_CHUNKS = Shape::COLUMNS * Layout::CHUNKS;
        const uint64_t weights = describe_panel<Layout::WIDTH>(take_stage());
        begin_wgmma();
#pragma unroll
        for (int chunk = 0; chunk < PASS_COLUMNS / CHUNK; chunk += MMA_DEPTH / CHUNK)
#pragma unroll
            for (int half = 0; half < Shape::HALVES; half++)
                wgmma_from_registers<T>(sums[half], fragments[chunk * CHUNK / MMA_DEPTH],
                                        moved_by(weights, chunk / Layout::CHUNKS * PANEL_CHUNKS +
                                                              chunk % Layout::CHUNKS +
                                                              half * PANEL_CHUNKS / 2),
                                        true);
        commit_wgmma();
    }

    __device__ __forceinline__ void finish_second(Sums &sums, Fragments &fragments)
    {
        await_wgmma<0>();
#pragma unroll
        for (auto &half : sums)
            pin_sums(half);
#pragma unroll
        for (uint4 &fragment : fragments)
            pin_operand(fragment);
        release();
    }

    __device__ __forceinline__ void store(const Sums &sums, int strip) const
    {
        constexpr int GROUPS = Shape::COLUMNS / GROUP, AHEAD = GROUPS < 6 ? GROUPS : 6;
        const voxen_gather_job &last = job_.second;
        const RowPair rows = fragment_rows(last.table, strip, place());
        const Columns own = {(int)(unhoisted_thread() % QUAD * CHUNK), last.out_columns};
        if (!last.in_halves)
            return store_singly<T, GROUPS>(last, sums[0], rows, own);
        ResidualQueue<T, AHEAD, true> residuals;
        residuals.fill(last, rows, own);
        store_chunks<GROUPS, Ending::RESIDUAL>(
            last, [&](int col) { return state_.last[(uint32_t)col / 4]; }, residuals, sums[0], rows,
            own);
    }

    const voxen_mlp_launch &job_;
    typename Shape::State &state_;
    const uint32_t memory_;
    RingPlace taken_, released_;
};

template <class T, class Shape>
__global__ void __launch_bounds__(Shape::THREADS, 1)
    apply_mlp(const __grid_constant__ voxen_mlp_launch job)
{
    await_earlier_kernels<Successor::HELD>();
    if constexpr (IN_SM90A_CODE) {
        __shared__ typename Shape::State state;
        const int own_strips =
            ceil_div(true_strips(job.first.table) - (int)blockIdx.x, (int)gridDim.x);
        const int rounds = ceil_div(own_strips, Shape::STRIPS);
        if (threadIdx.x < Shape::STAGES) {
            state.full[threadIdx.x].initialize(1);
            state.empty[threadIdx.x].initialize(Shape::STRIPS * WARPGROUP);
            fence_async_proxy();
        }
        stage_factors(state.norm, job.norm_weight, job.norm_bias, job.first.group_inputs);
        stage_factors(state.hidden, job.first.scale, job.first.shift, job.first.group_outputs);
        stage_factors(state.last, job.second.scale, job.second.shift, job.second.group_outputs);
        __syncthreads();

        const int warpgroup = uniform((int)threadIdx.x / WARPGROUP);
        if (warpgroup == Shape::STRIPS) {
            give_up_registers<Shape::LOADER_REGISTERS>();
            if (threadIdx.x % WARPGROUP == 0)
                fetch_weights<Shape>(job, state, rounds);
            return;
        }
        take_registers<Shape::REGISTERS>();
        StripWorker<T, Shape> worker(job, state, warpgroup);
        for (int own = warpgroup; own < rounds * Shape::STRIPS; own += Shape::STRIPS) {
            if (own < own_strips)
                worker.run(own * gridDim.x + blockIdx.x);
            else
                worker.stand_by();
        }
        admit_next_kernel();
    }
}

template <class Shape>
voxen_status launch_shape(voxen_context *ctx, const voxen_mlp_launch *job)
{
    const int blocks = std::min(job->first.table.strips, voxen_cuda(ctx)->card.multiprocessors);
    return with_16_bit_type(job->first.dtype, [&](auto element) {
        return launch(ctx, "apply an MLP", apply_mlp<decltype(element), Shape>,
                      {(unsigned)blocks, Shape::THREADS, Shape::SHARED_BYTES}, *job);
    });
}

template <int PANELS, int COLUMNS, class Shape = MlpShape<PANELS, COLUMNS>>
constexpr voxen_mlp_kernel kernel()
{
    return {launch_shape<Shape>, PANELS * Narrow::WIDTH, COLUMNS,
            Shape::IS_PERMUTED ? VOXEN_WEIGHTS_PERMUTED : VOXEN_WEIGHTS_TILED,
            Shape::Second::WIDTH};
}

} // namespace
} // namespace voxen

using namespace voxen;

const voxen_mlp_kernel voxen_mlp_kernels[] = {
    kernel<1, 64>(),  kernel<2, 64>(),  kernel<3, 96>(), kernel<4, 128>(),
    kernel<6, 192>(), kernel<8, 256>(), {}};
