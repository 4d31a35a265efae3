/* A transformer's MLP on Hopper, whose hidden rows never leave the multiprocessor.
 *
 * A warpgroup normalises a strip of rows into shared memory. It then makes a pass of 64 hidden
 * channels at a time, and adds their product with the second weights to the sums of whole rows. One
 * pass's GELU runs during the second product of the pass before. Both weights stream through a ring
 * that the block's warpgroups share. So do those of a projection, which may come first.
 */
#include <algorithm>

#include "cuda/gather/epilogue.cuh"
#include "cuda/gather/held_rows.cuh"
#include "cuda/gather/parameter_stage.cuh"

namespace voxen {
namespace {

using Narrow = Panel<VOXEN_NARROW_PANEL>;
using Wider = Panel<VOXEN_WIDE_PANEL>;
constexpr int PASS_FRAGMENTS = PASS_COLUMNS / MMA_DEPTH;
static_assert(STRIP == PASS_COLUMNS, "panels of rows and of weights have one size");

/* The input has PANELS narrow panels, and the second weights have COLUMNS. */
template <int PANELS_, int COLUMNS_>
struct MlpShape {
    static constexpr int PANELS = PANELS_, COLUMNS = COLUMNS_;
    /* Wider MLPs' second weights are too deep to be resident, so they come in wide panels. */
    static constexpr bool IS_PERMUTED = COLUMNS <= PASS_COLUMNS;
    using Second = std::conditional_t<IS_PERMUTED, Narrow, Wider>;
    static constexpr bool IS_WIDE = COLUMNS > 128; /* Its sums leave registers for fewer strips. */
    static constexpr int STRIPS = IS_WIDE ? 2 : 3, THREADS = (STRIPS + 1) * WARPGROUP;
    static constexpr int REGISTERS = IS_WIDE ? 232 : 160, LOADER_REGISTERS = 32;
    static constexpr int STAGES = IS_WIDE ? 4 : 8, STAGE_BYTES = COLUMNS * Wider::ROW_BYTES;
    static constexpr int HIDDEN_AT = PANELS * PANEL_BYTES; /* Within a warpgroup's bytes. */
    static constexpr int STRIP_BYTES = HIDDEN_AT + (IS_PERMUTED ? 0 : STRIP * Wider::ROW_BYTES);
    static constexpr int RING_AT = STRIPS * STRIP_BYTES;
    static constexpr int SHARED_BYTES = RING_AT + STAGES * STAGE_BYTES + PANEL_ALIGNMENT;
    static constexpr int PROJECTION_PASSES = ceil_div(PANELS, PASS_GROUPS);
    static constexpr int HALVES = IS_WIDE ? 2 : 1; /* Products that span the columns. */

    struct State {
        Barrier full[STAGES], empty[STAGES];
        ParameterStage staged;
        Factors norm[PANELS * Narrow::WIDTH / 4], last[COLUMNS / 4], projection[COLUMNS / 4];
        float4 biases[VOXEN_MOST_HIDDEN / 2]; /* Each pair twice, as the sums of two rows start. */
    };
};

/* A pass's biases are in the order of the sums, and then of a quad's lanes. */
template <class Shape>
__device__ void stage_parameters(const voxen_mlp_launch &job, typename Shape::State &state)
{
    const voxen_gather_job &first = job.first, &second = job.second, &projection = job.projection;
    ParameterStage::copy(state.projection, Shape::COLUMNS, projection.scale, projection.shift,
                         {0, projection.group_outputs});
    ParameterStage::copy(state.norm, Shape::PANELS * Narrow::WIDTH, job.norm.weight, job.norm.bias,
                         {0, first.group_inputs});
    for (int i = ParameterStage::rank(); i < 2 * first.layout.columns; i += ParameterStage::THREADS)
        ParameterStage::copy((&state.biases[i / 4].x)[i % 4], first.shift,
                             column_at(i / 4 * 2) + i % 2, first.group_outputs, 0);
    ParameterStage::copy(state.last, Shape::COLUMNS, second.scale, second.shift,
                         {0, second.group_outputs});
    state.staged.finish();
}

__device__ int count_passes(const voxen_mlp_launch &job)
{
    return job.first.layout.columns / PASS_COLUMNS;
}

template <class Shape>
__device__ int count_projection_passes(const voxen_mlp_launch &job)
{
    return job.projection.weights ? Shape::PROJECTION_PASSES : 0;
}

/* For a single thread. The first weights run one pass ahead of the second. */
template <class Shape>
__device__ void fetch_weights(const voxen_mlp_launch &job, typename Shape::State &state, int rounds)
{
    const int passes = count_passes(job);
    const uint32_t ring = aligned_shared_memory() + Shape::RING_AT;
    RingPlace stage;
    const auto fetch = [&](const void *weights, int first_byte, int runs, int run_bytes,
                           int pitch) {
        state.empty[stage.index].wait(stage.parity ^ 1);
        state.full[stage.index].arrive_expecting(runs * run_bytes);
#pragma unroll 1
        for (int run = 0; run < runs; run++)
            state.full[stage.index].copy_bulk(
                ring + stage.index * Shape::STAGE_BYTES + run * run_bytes,
                static_cast<const char *>(weights) + first_byte + run * pitch, run_bytes);
        stage.advance(Shape::STAGES);
    };
    for (int round = 0; round < rounds; round++) {
        for (int pass = 0; pass < count_projection_passes<Shape>(job); pass++)
            fetch(job.projection.weights, pass * PANEL_BYTES, Shape::PANELS, PANEL_BYTES,
                  Shape::PROJECTION_PASSES * PANEL_BYTES);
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
        : job_(job), state_(shared_at<typename Shape::State>(settled(shared_address(&state)))),
          memory_(uniform(aligned_shared_memory() + index * Shape::STRIP_BYTES)),
          ring_(uniform(aligned_shared_memory() + Shape::RING_AT))
    {
    }

    __device__ __forceinline__ void run(int strip)
    {
        Sums sums = {};
        take_rows(sums, strip);
        Hidden hidden;
        Activated activated;
        Fragments fragments;
        take_biases(hidden, 0);
        multiply_first(hidden);
        activate(activated, hidden, 0);
        arrange(fragments, activated);
#pragma unroll 1
        for (int pass = 1; pass < count_passes(job_); pass++) {
            multiply_first(hidden);
            const uint32_t second = take_stage();
            begin_wgmma();
            start_second(sums, fragments, second);
            activate(activated, hidden, pass);
            finish_second(sums, fragments);
            arrange(fragments, activated);
        }
        const uint32_t last = take_stage();
        begin_wgmma();
        start_second(sums, fragments, last);
        finish_second(sums, fragments);
        store(sums, strip);
    }

    /* Lets the ring go round once, for the warpgroups that have a strip. */
    __device__ void stand_by()
    {
        for (int i = 0; i < count_projection_passes<Shape>(job_) + 2 * count_passes(job_); i++) {
            take_stage();
            release();
        }
    }

private:
    using Rows = HeldRows<T, Shape::PANELS>;
    using Hidden = float[PASS_COLUMNS / 2];
    using Activated = uint4[PASS_GROUPS][2]; /* A lane's chunks of its two rows. */
    using Fragments = uint4[PASS_FRAGMENTS];
    using Sums = float[Shape::HALVES][Shape::COLUMNS / Shape::HALVES / 2];

    __device__ static int place()
    {
        return unhoisted_thread() % WARPGROUP / WARP * MMA_ROWS;
    }

    __device__ uint32_t take_stage()
    {
        state_.full[taken_.index].wait(taken_.parity);
        const uint32_t address = ring_ + taken_.index * Shape::STAGE_BYTES;
        taken_.advance(Shape::STAGES);
        return address;
    }

    __device__ void release()
    {
        state_.empty[released_.index].arrive();
        released_.advance(Shape::STAGES);
    }

    /* Its sums start from the residual. IS_ALIGNED says that the rows of that start on vectors. */
    template <bool IS_ALIGNED>
    __device__ __forceinline__ void project(Rows &rows, float *sums, int strip)
    {
        const voxen_gather_job &job = job_.projection;
        const Columns own = {(int)(unhoisted_thread() % QUAD * CHUNK), job.out_columns};
        const auto from =
            residual_rows<T>(job, fragment_rows(job.table, strip, place()), own.first);
#pragma unroll
        for (int panel = 0; panel < Shape::PANELS; panel++)
            rows.set_panel(panel, ChunkPair<T>(IS_ALIGNED && panel < Shape::PANELS - 1
                                                   ? load_residuals<false>(from, own, panel)
                                                   : load_residuals<true>(from, own, panel)));
        const Rows given(job_.first, strip, place());
        rows.copy_to(sums);
#pragma unroll
        for (int col = 0; col < Shape::COLUMNS; col += PASS_COLUMNS) {
            const uint64_t weights = describe_panel<Narrow::WIDTH>(take_stage());
            if (col + PASS_COLUMNS <= Shape::COLUMNS)
                given.multiply(reinterpret_cast<Hidden &>(sums[col / 2]), weights, true);
            else
                given.multiply(reinterpret_cast<float(&)[GROUP_SUMS]>(sums[col / 2]), weights,
                               true);
            release();
        }
        state_.staged.wait();
#pragma unroll
        for (int panel = 0; panel < Shape::PANELS; panel++)
            rows.set_panel(panel, finish_group<T, Ending::PLAIN>(
                                      [&](int col) { return state_.projection[(uint32_t)col / 4]; },
                                      sums, own.first, panel));
    }

    __device__ __forceinline__ void take_rows(Sums &sums, int strip)
    {
        const voxen_gather_job &projection = job_.projection;
        Rows rows;
        if (!projection.weights)
            rows = Rows(job_.first, strip, place());
        else if (((uintptr_t)projection.residual | projection.residual_stride * sizeof(T)) %
                 VECTOR_BYTES)
            project<false>(rows, sums[0], strip);
        else
            project<true>(rows, sums[0], strip);
        state_.staged.wait();
        sync_warpgroup();
        if (job_.norm.exists)
            rows.stash_normalized(memory_, place(), state_.norm,
                                  rows.measure(job_.first.group_inputs, job_.norm.epsilon));
        else
            rows.stash(memory_, place());
        fence_async_proxy();
        memset(sums, 0, sizeof sums);
        if (job_.adds_input)
            rows.copy_to(sums[0]);
        sync_warpgroup();
    }

    __device__ __forceinline__ void take_biases(Hidden &hidden, int pass) const
    {
        const float4 *own = state_.biases +
                            pass % (VOXEN_MOST_HIDDEN / PASS_COLUMNS) * (PASS_COLUMNS / 2) +
                            lane_index() % QUAD;
#pragma unroll
        for (int i = 0; i < PASS_COLUMNS / MMA_COLUMNS; i++) {
            const float4 four = own[i * QUAD];
            memcpy(hidden + i * MMA_SUMS, &four, sizeof four);
        }
        pin_sums(hidden);
    }

    __device__ __forceinline__ void multiply_first(Hidden &hidden)
    {
        const uint32_t stage = take_stage();
        const uint64_t rows = describe_panel<Narrow::WIDTH>(memory_);
        const uint64_t weights = describe_panel<Narrow::WIDTH>(stage);
        begin_wgmma();
#pragma unroll
        for (int i = 0; i < 2 * Shape::PANELS; i++) {
            const uint32_t at = i / 2 * (PANEL_BYTES / VECTOR_BYTES) + i % 2 * (MMA_DEPTH / CHUNK);
            wgmma<T, false>(hidden, moved_by(rows, at), moved_by(weights, at));
        }
        commit_wgmma();
        await_wgmma<0>();
        release();
    }

    /* It leaves the next pass's biases in `hidden`. */
    __device__ __forceinline__ void activate(Activated &activated, Hidden &hidden, int pass) const
    {
        pin_sums(hidden);
#pragma unroll
        for (int i = 0; i < 2 * PASS_GROUPS; i++) {
            const int group = i / 2, half = i % 2;
            const auto value = [&](int at) {
                return ShortGelu(channel_sum(hidden + group * GROUP_SUMS, half, at)).value();
            };
            T values[CHUNK];
#pragma unroll
            for (int at = 0; at < CHUNK; at += 2)
                round_pair(values + at, value(at), value(at + 1));
            uint4 &chunk = activated[group][half];
            memcpy(&chunk, static_cast<const void *>(values), sizeof chunk);
            if constexpr (Shape::IS_PERMUTED)
                pin_operand(chunk);
            else
                shared_at<uint4>(hidden_address(half * MMA_ROWS / 2 + lane_index() / QUAD,
                                                group * QUAD + lane_index() % QUAD)) = chunk;
        }
        take_biases(hidden, pass + 1);
    }

    __device__ uint32_t hidden_address(int row, int chunk) const
    {
        return memory_ + Shape::HIDDEN_AT +
               threadIdx.x % WARPGROUP / WARP * MMA_ROWS * Wider::ROW_BYTES +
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

    __device__ __forceinline__ void start_second(Sums &sums, const Fragments &fragments,
                                                 uint32_t stage)
    {
        using Layout = typename Shape::Second;
        constexpr int PANEL_CHUNKS = Shape::COLUMNS * Layout::CHUNKS;
        const uint64_t weights = describe_panel<Layout::WIDTH>(stage);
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
        const auto factors_at = [&](int col) { return state_.last[(uint32_t)col / 4]; };
        ResidualQueue<T, AHEAD, true> residuals;
        if (!last.residual)
            return store_chunks<GROUPS, Ending::PLAIN>(last, factors_at, residuals, sums[0], rows,
                                                       own);
        residuals.fill(last, rows, own);
        store_chunks<GROUPS, Ending::RESIDUAL>(last, factors_at, residuals, sums[0], rows, own);
    }

    const voxen_mlp_launch &job_;
    typename Shape::State &state_;
    const uint32_t memory_, ring_;
    RingPlace taken_, released_;
};

template <class T, class Shape>
__global__ void __launch_bounds__(Shape::THREADS, 1)
    apply_mlp(const __grid_constant__ voxen_mlp_launch job)
{
    if (!job.first.is_settled)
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
        if (threadIdx.x == 0)
            state.staged.initialize();
        __syncthreads();

        const int warpgroup = uniform((int)threadIdx.x / WARPGROUP);
        if (warpgroup == Shape::STRIPS) {
            give_up_registers<Shape::LOADER_REGISTERS>();
            if (ParameterStage::rank() >= 0) {
                await_earlier_kernels<Successor::HELD>();
                stage_parameters<Shape>(job, state);
                state.staged.wait();
            } else if (lane_index() == 0) {
                fetch_weights<Shape>(job, state, rounds);
            }
            return;
        }
        take_registers<Shape::REGISTERS>();
        await_earlier_kernels<Successor::HELD>();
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

const voxen_mlp_kernel voxen_mlp_kernels[] = {kernel<1, 64>(),
                                              kernel<2, 64>(),
                                              kernel<3, 96>(),
                                              kernel<4, 128>(),
                                              kernel<6, 192>(),
                                              kernel<8, 256>(),
                                              {}};
