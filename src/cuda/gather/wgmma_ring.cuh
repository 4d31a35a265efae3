/* Gather-GEMM on Hopper: persistent blocks whose warps each have one role.
 *
 *                                 +-> warps that gather rows ---+
 *   scheduler --(ring of entries)-+                             +-(ring of stages)--> multipliers
 *                                 +-> 1 that fetches weights  --+
 *
 * The scheduler claims tiles, heaviest first, and posts an entry with the source rows of each
 * offset that the tile has. An entry becomes one or more steps: a slice of those rows' channels
 * beside the matching weights. Each multiplying warpgroup keeps the sums of one strip.
 *
 * A lone warp issues an instruction every few cycles, and a step can be as short as a hundred of
 * them. That is why the roles are so narrow, and why their loops do so little arithmetic.
 */
#pragma once

#include <algorithm>

#include "cuda/gather/epilogue.cuh"
#include "cuda/gather/wgmma_scheduler.cuh"

namespace voxen {

template <class Shape>
__device__ bool is_shortcut(const Note &note)
{
    return Shape::HAS_SHORTCUT && note.flags & IS_SHORTCUT;
}

/* Calls `take(entry, note)` for each entry, and then `fill(stage, note, first_panel, last)` for
 * each of its steps once that stage is free. An entry without an offset has a single step. */
template <class Shape, class Take, class Fill>
__device__ __forceinline__ void for_each_step(const Schedule &schedule, Rings &rings, Take take,
                                              Fill fill)
{
    for (RingPlace entry, stage;; entry.advance(ENTRIES)) {
        rings.entry_full[entry.index].wait(entry.parity);
        const Note note = rings.entries[entry.index];
        take(entry.index, note);
        const int panels = is_shortcut<Shape>(note) ? schedule.shortcut_panels
                           : note.flags % ENDS_TILE ? schedule.offset_panels
                                                    : 1;
#pragma unroll 1
        for (int first = 0; first < panels; first += Shape::PANELS) {
            rings.stage_empty[stage.index].wait(stage.parity ^ 1);
            fill(stage.index, note, first, first + Shape::PANELS >= panels);
            stage.advance(schedule.stages);
        }
        if (note.flags & ENDS_WORK)
            return;
    }
}

/* Which of a thread's PASSES rows are zeros in each stage. Half the rows of a step are absent, and
 * large steps are bound by shared memory, so zeros that are there already are not written again. */
template <class Shape, int PASSES>
class ZeroedRows {
public:
    __device__ void begin_entry(const int32_t (&sources)[PASSES])
    {
        absent_ = 0;
#pragma unroll
        for (int pass = PASSES - 1; pass >= 0; pass--)
            absent_ = __funnelshift_l(sources[pass], absent_, 1); /* Takes its sign. */
    }

    /* Notes that a strip of a stage gets the entry's rows. Returns a bit for each pass that it
     * need not be given. */
    __device__ uint32_t refill(int stage, int strip)
    {
        if (!HAS_FEW_STAGES)
            return 0;
        constexpr int STRIP_PASSES = PASSES / Shape::STRIPS;
        const uint32_t own = ((1 << STRIP_PASSES) - 1) << strip * STRIP_PASSES;
        const uint32_t earlier = zeroed_ >> stage * PASSES;
        zeroed_ ^= ((absent_ ^ earlier) & own) << stage * PASSES;
        return absent_ & earlier;
    }

private:
    static constexpr int MOST_STAGES = 227 * 1024 / Shape::STAGE_BYTES;
    static constexpr bool HAS_FEW_STAGES = Shape::STRIPS > 1 && MOST_STAGES <= 32 / PASSES;
    uint32_t absent_ = 0, zeroed_ = 0; /* The second has PASSES bits for each stage. */
};

template <class Shape>
__device__ void gather_rows(const voxen_gather_job &job, const Schedule &schedule, Rings &rings)
{
    using Layout = typename Shape::Layout;
    constexpr int PASS_ROWS = Shape::GATHERERS / Layout::CHUNKS, STRIP_PASSES = STRIP / PASS_ROWS;
    constexpr int PASSES = Shape::STRIPS * STRIP_PASSES;
    const int first_row = threadIdx.x % Shape::GATHERERS / Layout::CHUNKS;
    const int chunk = threadIdx.x % Layout::CHUNKS;
    const uint32_t first_stage = aligned_shared_memory() + Layout::offset(first_row, chunk);

    await_earlier_kernels<Successor::HELD>();
    int32_t sources[PASSES];
    const char *column = nullptr;
    int32_t pitch = 0, own_panels = 0;
    ZeroedRows<Shape, PASSES> zeroed;
    const auto take = [&](int entry, const Note &note) {
        const bool is_other = is_shortcut<Shape>(note);
        column = (is_other ? static_cast<const char *>(job.shortcut.in) : note.start.input(job)) +
                 chunk * VECTOR_BYTES;
        pitch = (is_other ? job.shortcut.in_stride : (int32_t)job.in_stride) * UNIT_BYTES;
        own_panels = ceil_div((is_other ? job.shortcut.in_columns : job.in_columns) - chunk * CHUNK,
                              Shape::WIDTH);
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            sources[pass] = rings.sources[entry][first_row + pass * PASS_ROWS];
        rings.entry_empty[entry].arrive();
        zeroed.begin_entry(sources);
    };
    const auto fill = [&](int stage, const Note &note, int first_panel, bool) {
        const uint32_t to = first_stage + stage * Shape::STAGE_BYTES;
        const char *slice = column + first_panel * Layout::ROW_BYTES;
#pragma unroll
        for (int strip = 0; strip < Shape::STRIPS; strip++) {
            if (!(note.flags >> strip & 1))
                continue;
            const uint32_t kept = zeroed.refill(stage, strip);
#pragma unroll
            for (int i = 0; i < STRIP_PASSES * Shape::PANELS; i++) {
                const int pass = strip * STRIP_PASSES + i / Shape::PANELS,
                          panel = i % Shape::PANELS;
                if (!(kept >> pass & 1))
                    copy_chunk(to + panel * Shape::SLICE_BYTES +
                                   pass * PASS_ROWS * Layout::ROW_BYTES,
                               slice + (int64_t)sources[pass] * pitch + panel * Layout::ROW_BYTES,
                               sources[pass] >= 0 && first_panel + panel < own_panels);
            }
        }
        rings.stage_full[stage].arrive_after_copies();
    };
    for_each_step<Shape>(schedule, rings, take, fill);
    commit_copies();
    await_copies<0>();
}

template <class Shape>
__device__ void fetch_shortcut_weights(const voxen_gather_shortcut &shortcut, Barrier &full,
                                       uint32_t to, int first_column, int first_panel)
{
    constexpr int ROW_BYTES = Shape::Narrow::ROW_BYTES;
    const int first = first_panel * Shape::PER_SLICE;
    const int panels = min(shortcut.depth / VOXEN_NARROW_PANEL - first, Shape::PER_STEP);
    const uint32_t bytes = min(Shape::COLUMNS, max(shortcut.columns - first_column, 0)) * ROW_BYTES;
    full.arrive_expecting(panels * bytes);
    for (int i = 0; bytes > 0 && i < panels; i++)
        full.copy_bulk(to + Shape::narrow_weights_at(i),
                       static_cast<const char *>(shortcut.weights) +
                           ((int64_t)(first + i) * shortcut.columns + first_column) * ROW_BYTES,
                       bytes);
}

/* For a single thread, which also tells the multipliers what each step is. */
template <class Shape>
__device__ void fetch_weights(const voxen_gather_job &job, const Schedule &schedule, Rings &rings)
{
    constexpr int ROW_BYTES = Panel<Shape::WEIGHT_WIDTH>::ROW_BYTES,
                  PER_SLICE = Shape::WEIGHT_PANELS;
    const uint32_t first_stage = aligned_shared_memory() + Shape::WEIGHTS_AT;
    const int64_t panel_bytes = (int64_t)job.layout.columns * ROW_BYTES;
    const char *from = nullptr;
    uint32_t bytes = 0;
    const auto take = [&](int entry, const Note &note) {
        rings.entry_empty[entry].arrive();
        from = static_cast<const char *>(job.weights) +
               note.offset * (schedule.offset_panels * PER_SLICE * panel_bytes) +
               (int64_t)note.start.packed_column(job) * ROW_BYTES;
        bytes = min(Shape::COLUMNS, job.layout.bundle_columns - note.start.col) * ROW_BYTES;
    };
    const auto fill = [&](int stage, Note note, [[maybe_unused]] int first_panel, bool last) {
        Barrier &full = rings.stage_full[stage];
        note.flags = last ? note.flags : note.flags & ~ENDS_TILE;
        rings.steps[stage] = note;
        if constexpr (Shape::HAS_SHORTCUT)
            if (is_shortcut<Shape>(note))
                return fetch_shortcut_weights<Shape>(job.shortcut, full,
                                                     first_stage + stage * Shape::STAGE_BYTES,
                                                     note.start.col, first_panel);
        full.arrive_expecting(Shape::PANELS * PER_SLICE * bytes);
#pragma unroll
        for (int i = 0; i < Shape::PANELS * PER_SLICE; i++, from += panel_bytes)
            full.copy_bulk(first_stage + stage * Shape::STAGE_BYTES +
                               i / PER_SLICE * Shape::SLICE_BYTES +
                               i % PER_SLICE * Shape::WEIGHT_BYTES,
                           from, bytes);
    };
    for_each_step<Shape>(schedule, rings, take, fill);
}

/* A warpgroup's copy of the factors of its tile's columns. Loads from global memory would queue
 * behind those that gather rows. */
template <class Shape>
__device__ Factors *staged_factors(bool of_shortcut = false)
{
    __shared__ Factors factors[1 + Shape::HAS_SHORTCUT][Shape::STRIPS][Shape::COLUMNS / 4];
    return factors[of_shortcut][unhoisted_thread() / WARPGROUP];
}

template <class Shape>
__device__ __forceinline__ void stage_factors(const voxen_gather_job &job, Columns columns)
{
    const int own = unhoisted_thread() % WARPGROUP / (1 + Shape::HAS_SHORTCUT);
    const bool has_place = 4 * own < Shape::COLUMNS;
    const bool of_shortcut = Shape::HAS_SHORTCUT && unhoisted_thread() % 2;
    const Factors factors = load_factors(of_shortcut ? job.shortcut.scale : job.scale,
                                         of_shortcut ? job.shortcut.shift : job.shift,
                                         columns.first + 4 * own, has_place ? columns.end : 0);
    sync_warpgroup();
    if (has_place)
        staged_factors<Shape>(of_shortcut)[own] = factors;
    sync_warpgroup();
}

/* What a multiplying warp knows of its next tile, once that has begun. */
template <class Shape>
struct OwnTile {
    uint32_t flags;
    RowPair rows;
    Columns columns;

    /* Returns whether there is one. */
    __device__ __forceinline__ bool await(const voxen_gather_job &job, Rings &rings,
                                          const RingPlace &stage, int strip_in_tile)
    {
        rings.stage_full[stage.index].wait(stage.parity);
        const Note tile = rings.steps[stage.index];
        flags = uniform<uint32_t>(tile.flags);
        if (flags & ENDS_WORK)
            return false;
        const int place = unhoisted_thread() % WARPGROUP / WARP * MMA_ROWS;
        rows = fragment_rows(job.table, tile.first_strip + strip_in_tile, place);
        columns = tile.start.output(job);
        if (Shape::CAN_HALVE && flags >> (IDLE_STRIPS + strip_in_tile) & 1)
            rows = {{VOXEN_NO_ROW, VOXEN_NO_ROW}};
        return true;
    }

    __device__ auto factors(bool of_shortcut = false) const
    {
        return [staged = staged_factors<Shape>(of_shortcut), first = columns.first](int col) {
            return staged[(uint32_t)(col - first) / 4];
        };
    }
};

/* For each tile, calls `finish(sums, prepare)` and stores the sums. That takes all the tile's
 * steps, and calls `prepare()` while one is under way. */
template <class T, class Shape, class Finish>
__device__ __forceinline__ void for_each_tile(const voxen_gather_job &job, Rings &rings,
                                              const RingPlace &stage, int strip_in_tile,
                                              Finish finish)
{
    constexpr int COLUMNS = Shape::COLUMNS, GROUPS = COLUMNS / GROUP;
    /* The residuals that there are registers for. */
    constexpr int AHEAD = Shape::IS_LEAN || COLUMNS > 128 ? 0 : GROUPS < 3 ? GROUPS : 3;
    for (OwnTile<Shape> tile; tile.await(job, rings, stage, strip_in_tile);) {
        FragmentStore<T, GROUPS, AHEAD, Shape::IS_LEAN> store(job, tile.rows, tile.columns);
        float sums[COLUMNS / 2] = {};
        finish(sums, [&] {
            store.prepare();
            if (tile.flags & HAS_NEW_COLUMNS && (job.in_vectors || job.in_halves))
                stage_factors<Shape>(job, tile.columns);
        });
        store.run(tile.factors(), sums);
    }
}

template <class Shape, class Multiplier>
__global__ void __launch_bounds__(Shape::THREADS, IN_SM90A_CODE ? Shape::BLOCKS : 1)
    gather_wgmma(const __grid_constant__ voxen_gather_job job,
                 const __grid_constant__ Schedule schedule)
{
    if (!job.is_settled)
        await_earlier_kernels<Successor::HELD>();
    if constexpr (IN_SM90A_CODE) {
        __shared__ Rings rings;
        if (threadIdx.x < ENTRIES) {
            rings.entry_full[threadIdx.x].initialize(2 * WARP);
            rings.entry_empty[threadIdx.x].initialize(Shape::GATHERERS + 1);
        } else if (const unsigned stage = threadIdx.x - WARP; stage < MAX_STAGES) {
            rings.stage_full[stage].initialize(Shape::GATHERERS + 1);
            rings.stage_empty[stage].initialize(Shape::STRIPS * WARPGROUP);
            fence_async_proxy();
        }
        __syncthreads();

        const uint32_t warp = uniform(threadIdx.x / WARP), warpgroup = warp / GROUP_WARPS;
        if (warpgroup < Shape::STRIPS) {
            if constexpr (Shape::LENDS_REGISTERS)
                take_registers<MULTIPLIER_REGISTERS>();
            await_earlier_kernels<Successor::HELD>();
            Multiplier(schedule, rings, warpgroup).run(job);
            return;
        }
        if constexpr (Shape::LENDS_REGISTERS)
            give_up_registers<LOADER_REGISTERS>();
        constexpr int SCHEDULER = Shape::STRIPS * GROUP_WARPS + Shape::GATHERERS / WARP;
        if (warp < SCHEDULER)
            gather_rows<Shape>(job, schedule, rings);
        else if (warp == SCHEDULER)
            Scheduler<Shape>(job, rings).run(schedule);
        else if (threadIdx.x == (SCHEDULER + 1) * WARP)
            fetch_weights<Shape>(job, schedule, rings);
    }
}

/* The ring gets as many stages as fit beside a multiprocessor's other blocks. */
template <class Shape, class Multiplier>
voxen_status launch_ring(voxen_context *ctx, const voxen_gather_job *job)
{
    const voxen_cuda_card &card = voxen_cuda(ctx)->card;
    constexpr int STATIC_BYTES = sizeof(Rings) + (1 + Shape::HAS_SHORTCUT) * Shape::STRIPS *
                                                     Shape::COLUMNS / 4 * sizeof(Factors);
    const int room =
        card.shared_bytes / Shape::BLOCKS - card.reserved_bytes - STATIC_BYTES - PANEL_ALIGNMENT;

    Schedule schedule{};
    schedule.order = TileOrder(*job, Shape::COLUMNS);
    const uint32_t items =
        job->table.strips / Shape::STRIPS * schedule.order.across * (Shape::CAN_HALVE ? 2 : 1);
    schedule.stages = std::clamp(room / Shape::STAGE_BYTES, 2, MAX_STAGES);
    schedule.offset_panels =
        job->layout.offset_depth / (Shape::WEIGHT_PANELS * Shape::WEIGHT_WIDTH);
    schedule.shortcut_panels = ceil_div(job->shortcut.depth, Shape::WIDTH);
    const uint32_t blocks = std::min<uint32_t>(items, card.multiprocessors * Shape::BLOCKS);
    if (job->table.sources && blocks < items)
        VOXEN_TRY(voxen_cuda_work_counter(ctx, &schedule.counter));
    const voxen_cuda_grid grid = {blocks, Shape::THREADS,
                                  (size_t)schedule.stages * Shape::STAGE_BYTES + PANEL_ALIGNMENT};
    return launch(ctx, "convolve", gather_wgmma<Shape, Multiplier>, grid, *job, schedule);
}

template <class Shape>
constexpr voxen_gather_tile describe_ring(decltype(voxen_gather_tile::launch) launch,
                                          float least_load)
{
    constexpr int DEPTH = Shape::PANELS * Shape::WEIGHT_PANELS * Shape::WEIGHT_WIDTH;
    return {launch,     Shape::STRIPS,  Shape::COLUMNS,     DEPTH, Shape::WEIGHT_WIDTH,
            least_load, Shape::IS_LEAN, Shape::HAS_SHORTCUT};
}

} // namespace voxen
