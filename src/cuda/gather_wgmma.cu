/* Gather-GEMM on Hopper: persistent blocks whose warps each have one role.
 *
 *   scheduler --(ring of entries)--> 4 gathering warps --(ring of stages)--> multiplying warpgroups
 *
 * The scheduler claims tiles, heaviest first, and posts an entry with the source rows of each
 * offset that the tile has. The gatherers turn an entry into one or more steps: a slice of those
 * rows' channels beside the matching weights. Each warpgroup keeps the sums of one strip.
 */
#include <algorithm>

#include "cuda/epilogue.cuh"
#include "cuda/hopper.cuh"
#include "cuda/table.cuh"

namespace voxen
{
namespace
{

constexpr int ENTRIES = 4;
constexpr int MAX_STAGES = 8;

/* Bit s of `flags` says that strip s has the offset. */
constexpr uint32_t LIVE_STRIPS = 0b11, ENDS_TILE = 1 << 2, ENDS_WORK = 1 << 3;

struct alignas(16) Note {
    uint32_t flags;
    int32_t first_strip;
    int32_t first_col;
    int32_t offset;
};

struct Schedule {
    uint32_t items; /* Tiles times their blocks of columns. */
    uint32_t column_blocks;
    uint32_t *counter; /* Null if a fixed order will do. */
    int32_t stages;
    int32_t panels_per_step;
};

struct Rings {
    int32_t sources[ENTRIES][VOXEN_MAX_TILE_STRIPS][STRIP];
    Note entries[ENTRIES];
    Note steps[MAX_STAGES];
    Barrier entry_full[ENTRIES], entry_empty[ENTRIES];
    Barrier stage_full[MAX_STAGES], stage_empty[MAX_STAGES];
};

struct RingPlace {
    int index = 0;
    uint32_t parity = 0;

    __device__ void advance(int size)
    {
        if (++index == size) {
            index = 0;
            parity ^= 1;
        }
    }
};

template <int STRIPS_, int COLUMNS_, int WIDTH_>
struct Tile {
    static constexpr int STRIPS = STRIPS_, COLUMNS = COLUMNS_, WIDTH = WIDTH_;
    static constexpr int THREADS = (STRIPS + 1) * WARPGROUP + WARP;
    static constexpr int MAX_BLOCKS =
        STRIPS == 1 ? (COLUMNS <= 64 ? 3 : 2) : (COLUMNS <= 64 ? 2 : 1);
    /* A stage is a run of slices: one panel of each strip's rows, then one of weights. */
    static constexpr int STRIP_BYTES = STRIP * Panel<WIDTH>::ROW_BYTES;
    static constexpr int WEIGHTS_AT = STRIPS * STRIP_BYTES;
    static constexpr int SLICE_BYTES = WEIGHTS_AT + COLUMNS * Panel<WIDTH>::ROW_BYTES;
};

template <class Shape>
class Scheduler
{
public:
    __device__ Scheduler(const voxen_table_view &table, Rings &rings) : table_(table), rings_(rings)
    {
    }

    __device__ void run(const Schedule &schedule)
    {
        for (uint32_t item = blockIdx.x; item < schedule.items;) {
            post_tile(tile_at<Shape::STRIPS>(table_, item / schedule.column_blocks),
                      item % schedule.column_blocks * Shape::COLUMNS);
            /* Every item is followed by one claim, so the last claim wraps the counter to zero. */
            item = gridDim.x +
                   (schedule.counter ? atomicInc(schedule.counter, schedule.items - 1) : item);
        }
        post({ENDS_WORK, 0, 0, 0});
    }

private:
    /* Each entry is held back until it is known whether it is the last. */
    __device__ void post_tile(const voxen_tile &tile, int first_col)
    {
        Note held{0, tile.first_strip, first_col, 0};
        for (int word = 0; word < table_.words; word++) {
            const uint32_t first = mask_word(table_, tile, 0, word);
            const uint32_t second = Shape::STRIPS == 2 ? mask_word(table_, tile, 1, word) : 0;
            for (uint32_t left = first | second; left;) {
                if (held.flags)
                    post(held);
                const int bit = pop_lowest(left);
                held.flags = (first >> bit & 1) | (second >> bit & 1) << 1;
                held.offset = word * VOXEN_MASK_BITS + bit;
            }
        }
        held.flags |= ENDS_TILE;
        post(held);
    }

    __device__ void post(const Note &note)
    {
        constexpr int BYTES = STRIP * sizeof(int32_t);
        const uint32_t copied = table_.sources ? note.flags & LIVE_STRIPS : 0;
        Barrier &full = rings_.entry_full[place_.index];
        rings_.entry_empty[place_.index].wait(place_.parity ^ 1);
        rings_.entries[place_.index] = note;
        full.arrive_expecting(__popc(copied) * BYTES);
#pragma unroll
        for (int strip = 0; strip < Shape::STRIPS; strip++)
            if (copied >> strip & 1)
                full.copy_bulk(shared_address(rings_.sources[place_.index][strip]),
                               strip_sources(table_, note.first_strip + strip, note.offset), BYTES);
        place_.advance(ENTRIES);
    }

    const voxen_table_view &table_;
    Rings &rings_;
    RingPlace place_;
};

template <class Shape>
class Gatherer
{
public:
    __device__ Gatherer(const voxen_gather_job &job, const Schedule &schedule, Rings &rings)
        : job_(job), schedule_(schedule), rings_(rings),
          offset_panels_(job.layout.offset_depth / Shape::WIDTH)
    {
    }

    __device__ void run()
    {
        for (RingPlace entry;; entry.advance(ENTRIES)) {
            const Note note = take_entry(entry);
            const int panels = note.flags & LIVE_STRIPS ? offset_panels_ : 0;
            int first = 0;
            do {
                const int count = min(schedule_.panels_per_step, panels - first);
                fill_stage(note, first, count, first + count == panels);
                first += count;
            } while (first < panels);
            if (note.flags & ENDS_WORK)
                break;
        }
        commit_copies();
        await_copies<0>();
    }

private:
    using Layout = Panel<Shape::WIDTH>;
    static constexpr int PASS_ROWS = WARPGROUP / Layout::CHUNKS, PASSES = STRIP / PASS_ROWS;

    __device__ static int first_row() { return threadIdx.x % WARPGROUP / Layout::CHUNKS; }
    __device__ static int chunk() { return threadIdx.x % Layout::CHUNKS; }

    __device__ Note take_entry(RingPlace entry)
    {
        rings_.entry_full[entry.index].wait(entry.parity);
        const Note note = rings_.entries[entry.index];
#pragma unroll
        for (int strip = 0; strip < Shape::STRIPS; strip++) {
#pragma unroll
            for (int pass = 0; pass < PASSES; pass++) {
                const int place = first_row() + pass * PASS_ROWS;
                sources_[strip][pass] = job_.table.sources
                                            ? rings_.sources[entry.index][strip][place]
                                            : own_row(job_.table, note.first_strip + strip, place);
            }
        }
        __syncwarp();
        if (lane_index() == 0)
            rings_.entry_empty[entry.index].arrive();
        return note;
    }

    /* The multipliers read the number of panels from the note's `offset`. */
    __device__ void fetch_weights(uint32_t stage, Note note, int first_panel, int panels, bool last)
    {
        const int columns = job_.layout.columns;
        const uint32_t bytes = min(Shape::COLUMNS, columns - note.first_col) * Layout::ROW_BYTES;
        const int64_t panel = (int64_t)note.offset * offset_panels_ + first_panel;
        const char *from = static_cast<const char *>(job_.weights) +
                           (panel * columns + note.first_col) * Layout::ROW_BYTES;
        Barrier &full = rings_.stage_full[place_.index];
        rings_.steps[place_.index] = {last ? note.flags : note.flags & ~ENDS_TILE, note.first_strip,
                                      note.first_col, panels};
        full.arrive_expecting(panels * bytes);
        for (int i = 0; i < panels; i++)
            full.copy_bulk(stage + i * Shape::SLICE_BYTES + Shape::WEIGHTS_AT,
                           from + (int64_t)i * columns * Layout::ROW_BYTES, bytes);
    }

    __device__ void fill_stage(const Note &note, int first_panel, int panels, bool last)
    {
        const uint32_t stage =
            aligned_shared_memory() + place_.index * schedule_.panels_per_step * Shape::SLICE_BYTES;
        rings_.stage_empty[place_.index].wait(place_.parity ^ 1);
        if (threadIdx.x % WARPGROUP == 0)
            fetch_weights(stage, note, first_panel, panels, last);

        for (int i = 0; i < panels; i++) {
            const int channel = (first_panel + i) * Shape::WIDTH + chunk() * CHUNK;
            const bool has_channel = channel < job_.in_channels;
            const uint16_t *column = static_cast<const uint16_t *>(job_.in) + channel;
            const uint32_t to =
                stage + i * Shape::SLICE_BYTES + Layout::offset(first_row(), chunk());
#pragma unroll
            for (int strip = 0; strip < Shape::STRIPS; strip++) {
                if (!(note.flags >> strip & 1))
                    continue;
#pragma unroll
                for (int pass = 0; pass < PASSES; pass++) {
                    const int32_t row = sources_[strip][pass];
                    copy_chunk(to + (strip * STRIP + pass * PASS_ROWS) * Layout::ROW_BYTES,
                               column + max(row, 0) * job_.in_stride, has_channel && row >= 0);
                }
            }
        }
        rings_.stage_full[place_.index].arrive_after_copies();
        place_.advance(schedule_.stages);
    }

    const voxen_gather_job &job_;
    const Schedule &schedule_;
    Rings &rings_;
    const int offset_panels_;
    RingPlace place_;
    int32_t sources_[Shape::STRIPS][PASSES];
};

template <class T, class Shape>
__device__ __forceinline__ void multiply_stage(float (&sums)[Shape::COLUMNS / 2], uint32_t stage,
                                               int strip, int panels)
{
    fence_async_proxy();
#pragma unroll 1
    for (int i = 0; i < panels; i++) {
        const uint32_t slice = stage + i * Shape::SLICE_BYTES;
        const uint64_t rows = describe_panel<Shape::WIDTH>(slice + strip * Shape::STRIP_BYTES);
        const uint64_t weights = describe_panel<Shape::WIDTH>(slice + Shape::WEIGHTS_AT);
        begin_wgmma();
#pragma unroll
        for (int chunk = 0; chunk < Panel<Shape::WIDTH>::CHUNKS; chunk += MMA_DEPTH / CHUNK)
            wgmma<T, false>(sums, rows + chunk, weights + chunk);
        commit_wgmma();
    }
    await_wgmma(sums);
}

template <class T, class Shape>
__device__ __forceinline__ void multiply(const voxen_gather_job &job, const Schedule &schedule,
                                         Rings &rings, int strip)
{
    const int place_in_strip = threadIdx.x % WARPGROUP / WARP * MMA_ROWS + lane_index() / QUAD;
    const uint32_t stage_bytes = schedule.panels_per_step * Shape::SLICE_BYTES;
    for (RingPlace place;;) {
        rings.stage_full[place.index].wait(place.parity);
        const Note tile = rings.steps[place.index];
        if (uniform(tile.flags) & ENDS_WORK)
            return;
        const RowPair rows = {
            {result_row(job.table, tile.first_strip + strip, place_in_strip),
             result_row(job.table, tile.first_strip + strip, place_in_strip + MMA_ROWS / 2)}};
        float sums[Shape::COLUMNS / 2] = {};
        pin_sums(sums);
        for (;;) {
            const uint32_t flags = uniform(rings.steps[place.index].flags);
            const int panels = uniform(rings.steps[place.index].offset);
            if (flags & ENDS_TILE)
                prefetch_residual<T>(job, rows, tile.first_col, Shape::COLUMNS);
            if (flags >> strip & 1)
                multiply_stage<T, Shape>(sums, aligned_shared_memory() + place.index * stage_bytes,
                                         strip, panels);
            if (lane_index() == 0)
                rings.stage_empty[place.index].arrive();
            place.advance(schedule.stages);
            if (flags & ENDS_TILE)
                break;
            rings.stage_full[place.index].wait(place.parity);
        }
        store_fragment<T, Shape::COLUMNS / GROUP>(job, sums, rows, tile.first_col);
    }
}

template <class T, class Shape>
__global__ void __launch_bounds__(Shape::THREADS, IN_SM90A_CODE ? Shape::MAX_BLOCKS : 1)
    gather_wgmma(const __grid_constant__ voxen_gather_job job,
                 const __grid_constant__ Schedule schedule)
{
    if constexpr (IN_SM90A_CODE) {
        constexpr int GROUP_WARPS = WARPGROUP / WARP;
        __shared__ Rings rings;
        if (threadIdx.x < ENTRIES) {
            rings.entry_full[threadIdx.x].initialize(1);
            rings.entry_empty[threadIdx.x].initialize(GROUP_WARPS);
        }
        if (threadIdx.x < MAX_STAGES) {
            rings.stage_full[threadIdx.x].initialize(WARPGROUP + 1);
            rings.stage_empty[threadIdx.x].initialize(Shape::STRIPS * GROUP_WARPS);
            fence_async_proxy();
        }
        __syncthreads();

        const int warpgroup = uniform((int)threadIdx.x / WARPGROUP);
        if (warpgroup < Shape::STRIPS)
            multiply<T, Shape>(job, schedule, rings, warpgroup);
        else if (warpgroup == Shape::STRIPS)
            Gatherer<Shape>(job, schedule, rings).run();
        else if (lane_index() == 0)
            Scheduler<Shape>(job.table, rings).run(schedule);
    }
}

template <class Shape>
voxen_status launch_shape(voxen_context *ctx, const voxen_gather_job &job,
                          const voxen_gather_tiling &tiling)
{
    /* A multiprocessor has the limit of one block, plus what the system takes from each block. */
    constexpr int SYSTEM_BYTES = 1024, OVERHEAD = SYSTEM_BYTES + sizeof(Rings) + PANEL_ALIGNMENT;
    const voxen_cuda_device *device = voxen_cuda(ctx);
    const int resident = std::min<int>(tiling.blocks_per_multiprocessor, Shape::MAX_BLOCKS);
    const int stage_bytes = tiling.panels_per_step * Shape::SLICE_BYTES;
    const int room = (device->shared_bytes + SYSTEM_BYTES) / resident - OVERHEAD;

    Schedule schedule{};
    schedule.column_blocks = ceil_div(job.layout.columns, Shape::COLUMNS);
    schedule.items = job.table.strips / Shape::STRIPS * schedule.column_blocks;
    schedule.stages = std::clamp(room / stage_bytes, 2, MAX_STAGES);
    schedule.panels_per_step = tiling.panels_per_step;
    const uint32_t blocks = std::min<uint32_t>(schedule.items, device->multiprocessors * resident);
    if (job.table.sources && blocks < schedule.items)
        VOXEN_TRY(voxen_cuda_work_counter(ctx, &schedule.counter));
    const voxen_cuda_grid grid = {blocks, Shape::THREADS,
                                  (size_t)schedule.stages * stage_bytes + PANEL_ALIGNMENT};
    return with_16_bit_type(job.dtype, [&](auto element) {
        return launch(ctx, "convolve", gather_wgmma<decltype(element), Shape>, grid, job, schedule);
    });
}

template <int STRIPS, int WIDTH>
voxen_status launch_columns(voxen_context *ctx, const voxen_gather_job &job,
                            const voxen_gather_tiling &tiling)
{
    switch (tiling.columns) {
    case 32:
        return launch_shape<Tile<STRIPS, 32, WIDTH>>(ctx, job, tiling);
    case 64:
        return launch_shape<Tile<STRIPS, 64, WIDTH>>(ctx, job, tiling);
    case 96:
        return launch_shape<Tile<STRIPS, 96, WIDTH>>(ctx, job, tiling);
    default:
        return launch_shape<Tile<STRIPS, 128, WIDTH>>(ctx, job, tiling);
    }
}

template <int WIDTH>
voxen_status launch_strips(voxen_context *ctx, const voxen_gather_job &job,
                           const voxen_gather_tiling &tiling)
{
    return tiling.strips == 1 ? launch_columns<1, WIDTH>(ctx, job, tiling)
                              : launch_columns<2, WIDTH>(ctx, job, tiling);
}

} // namespace
} // namespace voxen

voxen_status voxen_gather_wgmma(voxen_context *ctx, const voxen_gather_job *job,
                                const voxen_gather_tiling *tiling)
{
    return job->layout.panel_width == VOXEN_WIDE_PANEL
               ? voxen::launch_strips<VOXEN_WIDE_PANEL>(ctx, *job, *tiling)
               : voxen::launch_strips<VOXEN_NARROW_PANEL>(ctx, *job, *tiling);
}
