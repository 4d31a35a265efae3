/* The warp of wgmma_ring.cuh that claims tiles and posts their entries. */
#pragma once

#include "cuda/gather/wgmma_stages.cuh"

namespace voxen {

/* Each lane brings four source rows of an entry. */
template <class Shape>
class Scheduler {
public:
    __device__ Scheduler(const voxen_gather_job &job, Rings &rings)
        : job_(job), table_(job.table), rings_(rings)
    {
    }

    __device__ void run(const Schedule &schedule)
    {
        const int tiles = true_strips(table_) / Shape::STRIPS;
        const uint32_t halved = Shape::CAN_HALVE ? count_halved(tiles, schedule.order.across) : 0;
        const uint32_t items = tiles * schedule.order.across + halved;
        int last_column = -1;
        for (uint32_t item = blockIdx.x; item < items;) {
            const bool is_half = Shape::CAN_HALVE && item < 2 * halved;
            const uint32_t whole = is_half ? item / 2 : item - halved;
            const TileStart start = schedule.order.start<Shape::COLUMNS>(whole);
            const voxen_tile tile = tile_at<Shape::STRIPS>(table_, schedule.order.rank(whole));
            const bool is_new = start.packed_column(job_) != last_column;
            last_column = start.packed_column(job_);
            post_tile(tile, start, is_half ? 2 >> item % 2 : 0, is_new ? HAS_NEW_COLUMNS : 0);
            await_earlier_kernels<Successor::HELD>();
            /* Every item is followed by one claim, so the last claim wraps the counter to zero. */
            if (schedule.counter && lane_index() == 0)
                item = atomicInc(schedule.counter, items - 1);
            if (job_.residual)
                prefetch_residuals(tile, start.output(job_));
            item = gridDim.x + uniform(item);
        }
        post({ENDS_WORK, 0, 0, {0, 0}}, nullptr);
        await_earlier_kernels();
        commit_copies();
        await_copies<0>();
    }

private:
    static constexpr int LANE_ROWS = VECTOR_BYTES / sizeof(int32_t);

    __device__ static int own_strip() { return lane_index() * LANE_ROWS / STRIP; }
    __device__ static int own_place() { return lane_index() * LANE_ROWS % STRIP; }

    /* A tile that would far outlast a block's even share of the work becomes two items of one strip
     * each. Those are the first so many, as judged by a sample of the order. Of equal tiles,
     * they are as many as the last round would have. */
    __device__ int count_halved(int tiles, int across) const
    {
        constexpr float SLACK = 1.35F;
        const float load = (float)tiles * across / gridDim.x;
        if (tiles == 0 || load > 3)
            return 0;
        if (const uint32_t rest = tiles * across % gridDim.x; !table_.sources)
            return 2 * rest <= gridDim.x ? rest : 0;
        const voxen_tile sample = tile_at<Shape::STRIPS>(table_, lane_index() * tiles / WARP);
        const int offsets = __popc(sample.masks[0] | sample.masks[1]);
        const float share = load * warp_sum(offsets) / WARP;
        return across *
               ceil_div(tiles * __popc(__ballot_sync(ALL_LANES, offsets > SLACK * share)), WARP);
    }

    /* To the L2 cache, some steps before the tile ends. It helps f32 and large clouds. */
    __device__ void prefetch_residuals(const voxen_tile &tile, Columns columns) const
    {
        constexpr int LINE_BYTES = 128;
        constexpr int SIZE = Shape::IS_WIDE ? sizeof(float) : UNIT_BYTES;
        const int bytes = min(Shape::COLUMNS, columns.end - columns.first) * SIZE;
        int32_t rows[LANE_ROWS];
#pragma unroll
        for (int i = 0; i < LANE_ROWS; i++)
            rows[i] = own_strip() < Shape::STRIPS
                          ? result_row(table_, tile.first_strip + own_strip(), own_place() + i)
                          : VOXEN_NO_ROW;
#pragma unroll
        for (const int32_t row : rows) {
            const char *first = static_cast<const char *>(job_.residual) +
                                (row * job_.residual_stride + columns.first) * SIZE;
#pragma unroll
            for (int at = 0; at < Shape::COLUMNS * SIZE; at += LINE_BYTES)
                if (row >= 0 && at < bytes)
                    asm volatile("prefetch.global.L2 [%0];" ::"l"(first + at));
        }
    }

    /* Each entry is held back until it is known whether it is the last. */
    __device__ void post_tile(const voxen_tile &tile, TileStart start, uint32_t idle,
                              uint32_t flags)
    {
        flags |= idle << IDLE_STRIPS;
        const int32_t *sources =
            strip_sources(table_, tile.first_strip + own_strip(), 0) + own_place();
        if constexpr (Shape::HAS_SHORTCUT)
            post({uint16_t(flags | IS_SHORTCUT | ENDS_TILE | ((1 << Shape::STRIPS) - 1 - idle)), 0,
                  tile.first_strip, start},
                 table_.sorted_rows + (tile.first_strip + own_strip()) * STRIP + own_place());
        Note held{(uint16_t)flags, 0, tile.first_strip, start};
        for (int word = 0; word < table_.words; word++) {
            const uint32_t first = idle & 1 ? 0 : mask_word(table_, tile, 0, word);
            const uint32_t second =
                Shape::STRIPS == 2 && !(idle & 2) ? mask_word(table_, tile, 1, word) : 0;
            for (uint32_t left = first | second; left;) {
                if (held.flags % ENDS_TILE)
                    post(held, sources);
                const int bit = pop_lowest(left);
                held.flags = flags | (first >> bit & 1) | (second >> bit & 1) << 1;
                held.offset = word * VOXEN_MASK_BITS + bit;
            }
        }
        held.flags |= ENDS_TILE;
        post(held, sources);
    }

    __device__ void post(const Note &note, const int32_t *sources)
    {
        int32_t *rows = rings_.sources[place_.index] + lane_index() * LANE_ROWS;
        rings_.entry_empty[place_.index].wait(place_.parity ^ 1);
        if (!table_.sources) {
#pragma unroll
            for (int i = 0; i < LANE_ROWS; i++)
                rows[i] = own_row(table_, note.first_strip + own_strip(), own_place() + i);
        } else if (note.flags >> own_strip() & 1) {
            copy_chunk(shared_address(rows), sources + note.offset * STRIP);
        }
        rings_.entry_full[place_.index].arrive_after_copies();
        if (lane_index() == 0)
            rings_.entries[place_.index] = note;
        rings_.entry_full[place_.index].arrive();
        place_.advance(ENTRIES);
    }

    const voxen_gather_job &job_;
    const voxen_table_view &table_;
    Rings &rings_;
    RingPlace place_;
};

} // namespace voxen
