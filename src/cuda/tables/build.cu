/* Builds a batch of neighbour tables, and the block hashes that they lack, in a few launches.
 *
 * Each layer of a grid works on one table or one index. Rows are ordered by a counting sort on a
 * 16-bit key that sums up their neighbours.
 *
 * That scatters each row's readers over the whole order, so a cloud that outgrows the L2 cache
 * would be fetched many times. It is cut into regions, which are sorted and computed one after
 * another.
 */
#include <algorithm>

#include "cuda/tables/nearby.cuh"

namespace voxen {
namespace {

static_assert(sizeof(voxen_table_batch) <= 4096 && VOXEN_SCAN_CHUNK == 4 * BLOCK);

using Batch = voxen_table_batch;

/* A row's neighbours in the general hash table. Each look-up waits for memory, so a thread
 * takes only one word of a row's offsets, and the grid's third axis counts the words. */
class HashNeighbours {
public:
    static constexpr int AT_ONCE = 1;

    __device__ HashNeighbours(const voxen_table_job &job, int32_t row)
        : search_(*job.hash), coord_(Coord<ANY_WIDTH>::load(job.coords, row, search_.dims))
    {
    }

    __device__ bool has(int offset) const { return source(offset, true) != VOXEN_NO_ROW; }

    __device__ int32_t source(int offset, bool wanted) const
    {
        Coord<ANY_WIDTH> site;
        if (!wanted ||
            find_site(site, coord_, search_.dims, search_.stencil, offset, nullptr) != Site::FOUND)
            return VOXEN_NO_ROW;
        return find_row(search_.index, search_.coords, search_.rows, search_.dims, site);
    }

private:
    const voxen_hash_search &search_;
    Coord<ANY_WIDTH> coord_;
};

__global__ void clear(const __grid_constant__ Batch batch)
{
    await_earlier_kernels();
    uint4 *memory = static_cast<uint4 *>(batch.zeroed);
    int64_t count = batch.zeroed_bytes / sizeof(uint4);
    if (blockIdx.y < batch.index_count) {
        memory = reinterpret_cast<uint4 *>(batch.indexes[blockIdx.y].index.slots);
        count = batch.indexes[blockIdx.y].index.slot_count;
    }
    for (int64_t i = thread_index(); i < count; i += thread_count())
        memory[i] = uint4{};
}

__global__ void occupy_cells(const __grid_constant__ Batch batch)
{
    await_earlier_kernels();
    const voxen_index_job &job = batch.indexes[blockIdx.y];
    if (thread_index() < true_rows(job))
        occupy_cell(job, (int32_t)thread_index());
}

/* Neighbouring Gray ranks differ in one bit of the key. */
__device__ uint32_t gray_rank(uint32_t key)
{
#pragma unroll
    for (int shift = 1; shift < VOXEN_SORT_KEY_BITS; shift *= 2)
        key ^= key >> shift;
    return key;
}

__global__ void __launch_bounds__(BLOCK) mark_hashed_words(const __grid_constant__ Batch batch)
{
    await_earlier_kernels<Successor::HELD>();
    const voxen_table_job &job = batch.tables[blockIdx.y];
    const int32_t row = (int32_t)thread_index();
    const int first = blockIdx.z * VOXEN_MASK_BITS;
    if (!job.hash || first >= job.view.volume || row >= true_rows(job.view))
        return;
    const HashNeighbours neighbours(job, row);
    uint32_t mask = 0;
    for (int bit = 0; bit < min(VOXEN_MASK_BITS, job.view.volume - first); bit++)
        mask |= uint32_t(neighbours.has(first + bit)) << bit;
    job.view.row_masks[(int64_t)blockIdx.z * job.view.rows + row] = mask;
}

__device__ uint32_t key_of_marked(const voxen_table_job &job, int32_t row)
{
    uint32_t key = 0;
    for (int word = 0; word < job.view.words; word++)
        for (uint32_t left = job.view.row_masks[(int64_t)word * job.view.rows + row]; left;)
            key |= job.hash->key_bits[word * VOXEN_MASK_BITS + pop_lowest(left)];
    return gray_rank(key);
}

/* Writes the row's mask and returns its bin. */
__device__ uint32_t mark_neighbours(const voxen_table_job &job, BlockNeighbours neighbours)
{
    return neighbours.region(job.regions) * (job.bins / job.regions) + gray_rank(neighbours.mark());
}

/* A few keys are very common, and atomic additions to one address queue up. So a block's rows first
 * meet in a hash table in shared memory, and each key then takes its ranks with one addition. */
class BinRanker {
public:
    __device__ void clear()
    {
        for (int slot = threadIdx.x; slot < SLOTS; slot += BLOCK) {
            keys_[slot] = EMPTY_SLOT;
            counts_[slot] = 0;
        }
        __syncthreads();
    }

    /* For the whole block. A thread without a row passes EMPTY_SLOT. */
    __device__ int32_t rank(int32_t *histogram, uint32_t key)
    {
        uint32_t slot = home_slot(scramble(key), SLOTS);
        int32_t rank = -1;
        if (key != EMPTY_SLOT) {
            for (;; slot = next_slot(slot, SLOTS)) {
                const uint32_t holder = atomicCAS(&keys_[slot], EMPTY_SLOT, key);
                if (holder == EMPTY_SLOT || holder == key)
                    break;
            }
            rank = atomicAdd(&counts_[slot], 1);
        }
        __syncthreads();
        if (rank == 0)
            counts_[slot] = atomicAdd(&histogram[key], counts_[slot]);
        __syncthreads();
        return counts_[slot] + rank;
    }

private:
    static constexpr int SLOTS = 2 * BLOCK;
    uint32_t keys_[SLOTS];
    int32_t counts_[SLOTS];
};

__global__ void __launch_bounds__(BLOCK) mark_rows(const __grid_constant__ Batch batch)
{
    await_earlier_kernels<Successor::HELD>();
    __shared__ BinRanker ranker;
    __shared__ Nearby nearby;
    const int32_t row = (int32_t)thread_index();
    if (blockIdx.y >= batch.table_count) {
        const voxen_index_job &job = batch.indexes[blockIdx.y - batch.table_count];
        if (row - (int)threadIdx.x < true_rows(job))
            make_room(job, row);
        return;
    }
    const voxen_table_job &job = batch.tables[blockIdx.y];
    const int32_t rows = true_rows(job.view);
    if (row - (int)threadIdx.x >= rows)
        return;
    if (!job.hash)
        nearby.take_steps(batch.steps, job);
    ranker.clear();
    uint32_t bin = EMPTY_SLOT;
    if (row < rows)
        bin = job.hash ? key_of_marked(job, row) : mark_neighbours(job, {job, nearby, row});
    const int32_t rank = ranker.rank(job.histogram, bin);
    if (row < rows) {
        job.row_bins[row] = bin;
        job.view.places[row] = rank;
    }
}

/* Turns each chunk of bins into its prefix sums, and notes its total. */
__global__ void scan_bins(const __grid_constant__ Batch batch)
{
    await_earlier_kernels();
    const voxen_table_job &job = batch.tables[blockIdx.y];
    if (blockIdx.x * VOXEN_SCAN_CHUNK >= job.bins)
        return;
    int4 &bins = reinterpret_cast<int4 *>(job.histogram)[thread_index()];
    const int32_t total = scan_chunk(bins, bins);
    if (threadIdx.x == 0)
        job.histogram[job.bins + blockIdx.x] = total;
}

__global__ void place_rows(const __grid_constant__ Batch batch)
{
    await_earlier_kernels();
    const int32_t row = (int32_t)thread_index();
    if (blockIdx.y >= batch.table_count) {
        const voxen_index_job &job = batch.indexes[blockIdx.y - batch.table_count];
        if (row < true_rows(job))
            list_row(job, row);
        return;
    }
    const voxen_table_job &job = batch.tables[blockIdx.y];
    const voxen_table_view &view = job.view;
    const int32_t rows = true_rows(view), places = true_strips(view) * VOXEN_STRIP_ROWS;
    if (row - (int)threadIdx.x >= places)
        return;
    const bool has_chunks = 4 * threadIdx.x * VOXEN_SCAN_CHUNK < job.bins;
    const int4 totals =
        has_chunks ? reinterpret_cast<const int4 *>(job.histogram + job.bins)[threadIdx.x] : int4{};
    const uint32_t bin = row < rows ? job.row_bins[row] : 0;
    const int32_t within_chunk = row < rows ? job.histogram[bin] + view.places[row] : 0;
    __shared__ __align__(sizeof(int4)) int32_t chunk_starts[VOXEN_SCAN_CHUNK];
    scan_chunk(reinterpret_cast<int4 *>(chunk_starts)[threadIdx.x], totals);
    __syncthreads();
    if (row < rows) {
        const int32_t place = chunk_starts[bin / VOXEN_SCAN_CHUNK] + within_chunk;
        view.places[row] = place;
        view.sorted_rows[place] = row;
    } else if (row < places) {
        view.sorted_rows[row] = VOXEN_NO_ROW;
    }
}

/* The union over a strip, which is two warps. */
__device__ uint32_t strip_or(uint32_t mask)
{
    __shared__ uint32_t warp_masks[BLOCK / WARP];
    const int warp = threadIdx.x / WARP;
    mask = warp_or(mask);
    __syncthreads();
    if (lane_index() == 0)
        warp_masks[warp] = mask;
    __syncthreads();
    return mask | warp_masks[warp ^ 1];
}

/* Scattering the sources in the rows' own order measured slower on dense clouds. */
template <class Neighbours>
__device__ void write_strip(const voxen_table_view &view, int32_t place, int32_t row,
                            const Neighbours &neighbours, int first_word, int end_word)
{
    constexpr int AT_ONCE = Neighbours::AT_ONCE;
    const int64_t strip = place / VOXEN_STRIP_ROWS;
    for (int word = first_word; word < min(end_word, view.words); word++) {
        const uint32_t own = row >= 0 ? view.row_masks[(int64_t)word * view.rows + row] : 0;
        uint32_t left = strip_or(own);
        if (place % VOXEN_STRIP_ROWS == 0 && strip < view.strips)
            view.strip_masks[strip * view.words + word] = left;
        const int first = word * VOXEN_MASK_BITS;
        int32_t *column = view.sources + (strip * view.volume + first) * VOXEN_STRIP_ROWS +
                          place % VOXEN_STRIP_ROWS;
        while (left) {
            int bits[AT_ONCE];
            int32_t sources[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                bits[i] = pop_lowest(left);
                const bool present = bits[i] >= 0 && (own >> bits[i] & 1);
                sources[i] = neighbours.source(first + max(bits[i], 0), present);
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                if (bits[i] >= 0)
                    column[bits[i] * VOXEN_STRIP_ROWS] = sources[i];
        }
    }
}

template <bool ANY_HASH>
__global__ void __launch_bounds__(BLOCK) write_sources(const __grid_constant__ Batch batch)
{
    await_earlier_kernels<Successor::HELD>();
    __shared__ Nearby nearby;
    const voxen_table_job &job = batch.tables[blockIdx.y];
    const voxen_table_view &view = job.view;
    const int32_t place = (int32_t)thread_index();
    if (place - (int)threadIdx.x >= true_strips(view) * VOXEN_STRIP_ROWS)
        return;
    const int32_t row = place < true_rows(view) ? view.sorted_rows[place] : VOXEN_NO_ROW;
    if (ANY_HASH && job.hash) {
        write_strip(view, place, row, HashNeighbours(job, max(row, 0)), blockIdx.z, blockIdx.z + 1);
    } else if (blockIdx.z == 0) {
        nearby.take_steps(batch.steps, job);
        BlockNeighbours neighbours(job, nearby, max(row, 0));
        neighbours.find_starts();
        write_strip(view, place, row, neighbours, 0, view.words);
    }
}

constexpr int TILE_SORT_THREADS = 1024;

struct WeighedTile {
    voxen_tile tile;
    int bin; /* Heavier tiles get lower ones. */
};

__device__ WeighedTile weigh_tile(const voxen_table_view &view, int first_strip, int height)
{
    const uint32_t *masks = view.strip_masks + (int64_t)first_strip * view.words;
    const uint32_t *last_masks = masks + (height - 1) * view.words;
    int offsets = 0;
    for (int word = 0; word < view.words; word++)
        offsets += __popc(masks[word] | last_masks[word]);
    return {{first_strip, {masks[0], last_masks[0]}},
            (view.volume - offsets) * (TILE_SORT_THREADS - 1) / view.volume};
}

/* A block takes the tiles of one height of one table. Of several regions, it takes a share: only
 * the last is sorted, which is enough to end all multiprocessors together. */
__global__ void __launch_bounds__(TILE_SORT_THREADS)
    order_tiles(const __grid_constant__ Batch batch)
{
    await_earlier_kernels();
    __shared__ int32_t bins[TILE_SORT_THREADS];
    const voxen_table_job &job = batch.tables[blockIdx.y];
    const voxen_table_view &view = job.view;
    const int height = blockIdx.x + 1, step = TILE_SORT_THREADS * height;
    const int tall_tiles = true_strips(view) / VOXEN_MAX_TILE_STRIPS;
    const int share = tall_tiles / job.regions * VOXEN_MAX_TILE_STRIPS;
    const int start = blockIdx.z * share, first = start + threadIdx.x * height;
    if (blockIdx.z + 1 < job.regions)
        for (int strip = first; strip < start + share; strip += step)
            view.tiles[blockIdx.x][strip / height] = weigh_tile(view, strip, height).tile;
    if (blockIdx.z + 1 != job.regions)
        return;
    const int strips = true_strips(view);
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (int strip = first; strip < strips; strip += step)
        atomicAdd(&bins[weigh_tile(view, strip, height).bin], 1);
    __syncthreads();
    bins[threadIdx.x] = start / height + block_prefix(bins[threadIdx.x]).before;
    __syncthreads();
    for (int strip = first; strip < strips; strip += step) {
        const WeighedTile weighed = weigh_tile(view, strip, height);
        view.tiles[blockIdx.x][atomicAdd(&bins[weighed.bin], 1)] = weighed.tile;
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_run_table_batch(voxen_context *ctx, const voxen_table_batch *batch)
{
    const char *action = "build a neighbour table";
    const int tables = batch->table_count, indexes = batch->index_count;
    int64_t places = 0, indexed_rows = 0, bins = 0;
    int hashed_words = 0, regions = 0;
    for (int i = 0; i < tables; i++) {
        const voxen_table_job &job = batch->tables[i];
        places = std::max<int64_t>(places, job.view.strips * VOXEN_STRIP_ROWS);
        bins = std::max<int64_t>(bins, job.bins);
        regions = std::max(regions, job.regions);
        hashed_words = std::max(hashed_words, job.hash ? job.view.words : 0);
    }
    for (int i = 0; i < indexes; i++)
        indexed_rows = std::max<int64_t>(indexed_rows, batch->indexes[i].rows);
    const int64_t rows = std::max(places, indexed_rows);
    const voxen_cuda_grid all_rows = threads_for(rows, tables + indexes);
    voxen_cuda_grid all_words = threads_for(places, tables);
    all_words.blocks.z = std::max(hashed_words, 1);

    VOXEN_TRY(
        launch(ctx, action, clear, threads_for(std::max(rows, bins) / 2, indexes + 1), *batch));
    if (indexes > 0)
        VOXEN_TRY(launch(ctx, action, occupy_cells, threads_for(indexed_rows, indexes), *batch));
    if (hashed_words > 0)
        VOXEN_TRY(launch(ctx, action, mark_hashed_words, all_words, *batch));
    VOXEN_TRY(launch(ctx, action, mark_rows, all_rows, *batch));
    VOXEN_TRY(launch(ctx, action, scan_bins, threads_for(bins / 4, tables), *batch));
    VOXEN_TRY(launch(ctx, action, place_rows, all_rows, *batch));
    VOXEN_TRY(launch(ctx, action, hashed_words ? write_sources<true> : write_sources<false>,
                     all_words, *batch));
    return unsettle_operands(
        ctx, launch(ctx, action, order_tiles,
                    {dim3(VOXEN_MAX_TILE_STRIPS, tables, regions), TILE_SORT_THREADS, 0}, *batch));
}
