/* Sorting rows by their segment, where the rows are so few that launches decide the time.
 *
 * It is a radix sort of only those digits that a segment's number has, with one launch for each.
 * A block takes one tile of rows, and finds their places from the digit counts of all tiles.
 */
#include "cuda/rows/lists.cuh"

namespace voxen {
namespace {

constexpr int DIGIT_BITS = 9, DIGITS = 1 << DIGIT_BITS;
constexpr int THREADS = DIGITS, WARPS = THREADS / WARP, ROWS_PER_THREAD = 4;
constexpr int TILE = THREADS * ROWS_PER_THREAD;

struct Pass {
    const int32_t *owners, *rows; /* Null rows count up from 0. */
    int32_t *sorted_owners, *sorted_rows;
    const int32_t *counts; /* [tiles][DIGITS] */
    int32_t *next_counts;  /* Zeros, which become those of the next pass. Null in the last. */
    int32_t size;
    uint32_t none; /* The owner of rows without a segment, which sort to the end. */
    int shift;

    /* A warp's rows are consecutive, and each step takes the next WARP of them. */
    __device__ static int32_t position(int step)
    {
        return blockIdx.x * TILE + (threadIdx.x / WARP * ROWS_PER_THREAD + step) * WARP +
               lane_index();
    }

    __device__ uint32_t owner_at(int32_t at) const
    {
        return min((uint32_t)load_if(at < size, owners + at, 0), none);
    }

    __device__ uint32_t digit_of(uint32_t owner) const { return (owner >> shift) % DIGITS; }
};

/* `counts` is [passes][tiles][DIGITS]. */
__global__ void __launch_bounds__(THREADS)
    count_first_digits(int32_t *counts, int passes, const __grid_constant__ Pass pass)
{
    await_earlier_kernels();
    __shared__ int32_t own[DIGITS];
    own[threadIdx.x] = 0;
    uint32_t owners[ROWS_PER_THREAD];
#pragma unroll
    for (int step = 0; step < ROWS_PER_THREAD; step++)
        owners[step] = pass.owner_at(Pass::position(step));
    __syncthreads();
#pragma unroll
    for (int step = 0; step < ROWS_PER_THREAD; step++)
        if (Pass::position(step) < pass.size)
            atomicAdd(&own[pass.digit_of(owners[step])], 1);
    __syncthreads();
    for (int each = 0; each < passes; each++)
        counts[each * thread_count() + thread_index()] = each == 0 ? own[threadIdx.x] : 0;
}

/* Where this tile's rows with the digit threadIdx.x begin. */
__device__ int32_t first_place(const int32_t *counts)
{
    int32_t total = 0, in_earlier_tiles = 0;
#pragma unroll 32
    for (int tile = 0; tile < ceil_div((int)gridDim.x, 32) * 32; tile++) {
        const int32_t count =
            load_if(tile < (int)gridDim.x, counts + tile * DIGITS + threadIdx.x, 0);
        total += count;
        in_earlier_tiles += tile < (int)blockIdx.x ? count : 0;
    }
    return block_prefix(total).before + in_earlier_tiles;
}

/* Counts the warp's rows in `seen`. Returns how many with this lane's digit came before its own. */
__device__ int32_t rank_in_warp(int32_t *seen, uint32_t digit, bool exists)
{
    uint32_t alike = __ballot_sync(ALL_LANES, exists);
#pragma unroll
    for (int bit = 0; bit < DIGIT_BITS; bit++) {
        const uint32_t set = __ballot_sync(ALL_LANES, digit >> bit & 1);
        alike &= digit >> bit & 1 ? set : ~set;
    }
    const int32_t rank = seen[digit] + __popc(alike & ((1U << lane_index()) - 1));
    __syncwarp();
    if (alike >> lane_index() == 1)
        seen[digit] = rank + 1;
    __syncwarp();
    return rank;
}

__global__ void __launch_bounds__(THREADS) place_by_digit(const __grid_constant__ Pass pass)
{
    await_earlier_kernels();
    __shared__ int32_t by_warp[WARPS][DIGITS]; /* First each warp's counts, and then its places. */
    int32_t *own = by_warp[threadIdx.x / WARP];
    uint32_t owners[ROWS_PER_THREAD];
    int32_t rows[ROWS_PER_THREAD], ranks[ROWS_PER_THREAD];
#pragma unroll
    for (int step = 0; step < ROWS_PER_THREAD; step++) {
        const int32_t at = Pass::position(step);
        owners[step] = pass.owner_at(at);
        rows[step] = load_if(pass.rows && at < pass.size, pass.rows + at, at);
    }
    for (int digit = lane_index(); digit < DIGITS; digit += WARP)
        own[digit] = 0;
    int32_t next = first_place(pass.counts);
#pragma unroll
    for (int step = 0; step < ROWS_PER_THREAD; step++)
        ranks[step] =
            rank_in_warp(own, pass.digit_of(owners[step]), Pass::position(step) < pass.size);
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
        const int32_t count = by_warp[warp][threadIdx.x];
        by_warp[warp][threadIdx.x] = next;
        next += count;
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < ROWS_PER_THREAD; step++) {
        if (Pass::position(step) >= pass.size)
            break;
        const int32_t place = own[pass.digit_of(owners[step])] + ranks[step];
        pass.sorted_owners[place] = (int32_t)owners[step];
        pass.sorted_rows[place] = rows[step];
        if (pass.next_counts)
            atomicAdd(pass.next_counts + place / TILE * DIGITS +
                          pass.digit_of(owners[step] >> DIGIT_BITS),
                      1);
    }
}

} // namespace

voxen_status sort_few_rows(voxen_context *ctx, int32_t *owners, const voxen_segments &segments)
{
    const char *action = "sort rows into segments";
    const int32_t size = (int32_t)segments.size, tiles = ceil_div(size, TILE);
    const int passes = ceil_div(voxen_bit_length(segments.count), DIGIT_BITS);
    int32_t *spare = scratch<int32_t>(ctx, 2 * size + passes * tiles * DIGITS, "sorting segments");
    if (!spare)
        return VOXEN_ERR_MEMORY;
    int32_t *counts = spare + 2 * size;
    const voxen_cuda_grid grid = {dim3(tiles), dim3(THREADS), 0};
    Pass pass{};
    pass.owners = segments.owner, pass.size = size, pass.none = (uint32_t)segments.count;
    VOXEN_TRY(launch(ctx, action, count_first_digits, grid, counts, passes, pass));
    for (int left = passes - 1; left >= 0; left--, counts += tiles * DIGITS) {
        pass.sorted_owners = left % 2 == 0 ? owners : spare;
        pass.sorted_rows = left % 2 == 0 ? segments.members : spare + size;
        pass.counts = counts, pass.next_counts = left > 0 ? counts + tiles * DIGITS : nullptr;
        VOXEN_TRY(launch(ctx, action, place_by_digit, grid, pass));
        pass.owners = pass.sorted_owners, pass.rows = pass.sorted_rows, pass.shift += DIGIT_BITS;
    }
    return VOXEN_OK;
}

} // namespace voxen
