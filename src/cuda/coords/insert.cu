/* Insertion: reduces candidate coordinates to their first occurrences, for several sets at once.
 *
 * Equal candidates meet in one slot of a hash table, which keeps the lowest of their numbers. Those
 * winners are then ranked within chunks, and each block that writes them adds up the chunks for
 * itself. A library's scan would take the host longer to launch than all this takes the GPU.
 * Candidates are never stored: they are computed again on demand.
 */
#include <algorithm>

#include "cuda/coords/points.cuh"

namespace voxen {
namespace {

constexpr int MAX_LEVELS = 8, MAX_CHUNKS = 4 * BLOCK;

struct Level {
    int32_t *coords;
    voxen_set_summary *summary;
    int32_t tensor_stride[VOXEN_MAX_DIMS];
};

/* Candidate i of level l has the number l * capacity + i. */
struct Insertion {
    Level levels[MAX_LEVELS];
    int32_t dims;
    int32_t capacity;
    uint32_t table_slots; /* Per level. */
    int32_t most_rows;
    uint32_t *table; /* With one more slot, which stays empty. */
    int32_t *slots;  /* Of each candidate. Those without a coordinate have that slot. */
    int32_t *ranks;  /* Of each winner within its chunk, and -1 for the others. */
    int32_t *totals; /* [levels][MAX_CHUNKS] */
    int32_t chunks, chunk_shift;
    int32_t *unique; /* These two may be null, and go with a single level. */
    int32_t *inverse;
};

/* Points and these two are the sources of candidates. `per_row` of them come from each row. */

struct FinerRows {
    const int32_t *coords;
    const voxen_set_summary *summary;
    static constexpr int per_row = 1;

    template <int WIDTH>
    __device__ Site get(Coord<WIDTH> &coord, const int32_t *tensor_stride, int dims,
                        int32_t row) const
    {
        if (row >= summary->rows)
            return Site::ABSENT;
        coord = Coord<WIDTH>::load(coords, row, dims);
        return snap(coord, tensor_stride);
    }
};

struct StencilSites {
    const int32_t *coords;
    const voxen_set_summary *summary;
    voxen_stencil stencil; /* Without offsets, they are `listed`, which saves their upload. */
    voxen_bounds bounds;
    int per_row;
    int32_t listed[5 * 5 * 5 * 3];
    uint8_t divisible[VOXEN_MAX_DIVISIBLE];

    template <int WIDTH>
    __device__ int remainder_of(const Coord<WIDTH> &from, int dims) const
    {
        int remainder = 0;
#pragma unroll
        for (int axis = 0; axis < WIDTH - 1; axis++) {
            if (axis >= dims)
                break;
            remainder =
                remainder * stencil.scale[axis] + modulo(from.at[1 + axis], stencil.scale[axis]);
        }
        return remainder;
    }

    template <int WIDTH>
    __device__ Site get(Coord<WIDTH> &coord, const int32_t *, int dims, int32_t candidate) const
    {
        if (candidate / per_row >= summary->rows)
            return Site::ABSENT;
        const auto from = Coord<WIDTH>::load(coords, candidate / per_row, dims);
        voxen_stencil own = stencil;
        own.offsets = stencil.offsets ? stencil.offsets : listed;
        const int n = candidate % per_row;
        const int offset =
            per_row == stencil.volume ? n : divisible[remainder_of(from, dims) * per_row + n];
        return offset < stencil.volume ? find_site(coord, from, dims, own, offset, &bounds)
                                       : Site::ABSENT;
    }
};

template <int WIDTH>
__device__ bool fits_blocks(const Coord<WIDTH> &coord, const Level &level)
{
    bool fits = WIDTH == SPATIAL_WIDTH && (uint32_t)coord.at[0] >> VOXEN_KEY_BATCH_BITS == 0;
#pragma unroll
    for (int axis = 0; axis < VOXEN_BLOCK_DIMS; axis++) {
        const int32_t step = level.tensor_stride[axis], x = coord.at[1 + axis];
        const int32_t cell = x >> max(__ffs(step) - 1, 0);
        fits &= step > 0 && ((step | x) & (step - 1)) == 0;
        fits &= is_within_blocks(cell);
    }
    return fits;
}

__device__ int32_t spare_slot(const Insertion &job)
{
    return gridDim.y * job.table_slots;
}

__global__ void clear_table(const __grid_constant__ Insertion job)
{
    await_earlier_kernels();
    for (int64_t slot = thread_index(); slot < job.table_slots; slot += thread_count())
        job.table[blockIdx.y * job.table_slots + slot] = EMPTY_SLOT;
    if (thread_index() == 0)
        *job.levels[blockIdx.y].summary = {0, UINT32_MAX, 0};
    if (thread_index() == 0 && blockIdx.y == 0)
        job.table[spare_slot(job)] = EMPTY_SLOT;
}

template <int WIDTH, class Source>
__global__ void claim_slots(const __grid_constant__ Insertion job,
                            const __grid_constant__ Source source)
{
    await_earlier_kernels();
    if (thread_index() >= job.capacity)
        return;
    const Level &level = job.levels[blockIdx.y];
    const int32_t candidate = (int32_t)thread_index();
    const uint32_t first = blockIdx.y * job.capacity, number = first + candidate;
    Coord<WIDTH> coord, other;
    const Site site = source.get(coord, level.tensor_stride, job.dims, candidate);
    if (site != Site::FOUND) {
        if (site == Site::BEYOND_INT32)
            atomicMin(&level.summary->first_bad_row, candidate / source.per_row);
        job.slots[number] = spare_slot(job);
        return;
    }

    uint32_t *table = job.table + blockIdx.y * job.table_slots;
    uint32_t slot = home_slot(coord, job.table_slots);
    for (;; slot = next_slot(slot, job.table_slots)) {
        const uint32_t holder = atomicCAS(&table[slot], EMPTY_SLOT, number);
        if (holder == EMPTY_SLOT)
            break;
        source.get(other, level.tensor_stride, job.dims, holder - first);
        if (other == coord) {
            if (number < holder)
                atomicMin(&table[slot], number);
            break;
        }
    }
    job.slots[number] = blockIdx.y * job.table_slots + slot;
}

/* A block takes a chunk. */
__global__ void rank_winners(const __grid_constant__ Insertion job)
{
    await_earlier_kernels();
    const uint32_t begin = blockIdx.x << job.chunk_shift;
    const uint32_t end = min(begin + (1U << job.chunk_shift), (uint32_t)job.capacity);
    int32_t total = 0;
    for (uint32_t first = begin; first < end; first += BLOCK) {
        const uint32_t number = blockIdx.y * job.capacity + first + threadIdx.x;
        const bool exists = first + threadIdx.x < end;
        const bool wins = exists && job.table[job.slots[number]] == number;
        const Prefix prefix = block_prefix(wins);
        if (exists)
            job.ranks[number] = wins ? total + prefix.before : -1;
        total += prefix.total;
    }
    if (threadIdx.x == 0)
        job.totals[blockIdx.y * MAX_CHUNKS + blockIdx.x] = total;
}

template <int WIDTH, class Source>
__global__ void write_winners(const __grid_constant__ Insertion job,
                              const __grid_constant__ Source source)
{
    await_earlier_kernels();
    __shared__ __align__(sizeof(int4)) int32_t starts[MAX_CHUNKS];
    const Level &level = job.levels[blockIdx.y];
    const int32_t candidate = (int32_t)thread_index();
    const bool exists = candidate < job.capacity;
    const int32_t own = load_if(exists, job.ranks + blockIdx.y * job.capacity + candidate, -1);
    const auto total = [&](int i) {
        const int chunk = 4 * threadIdx.x + i;
        return load_if(chunk < job.chunks, job.totals + blockIdx.y * MAX_CHUNKS + chunk, 0);
    };
    const int32_t rows = scan_chunk(reinterpret_cast<int4 *>(starts)[threadIdx.x],
                                    {total(0), total(1), total(2), total(3)});
    __syncthreads();
    if (candidate == 0)
        level.summary->rows = min(rows, job.most_rows);
    if (job.inverse && exists) {
        const uint32_t winner = job.table[job.slots[candidate]];
        const int32_t rank = winner == EMPTY_SLOT
                                 ? job.most_rows
                                 : starts[winner >> job.chunk_shift] + job.ranks[winner];
        job.inverse[candidate] = rank < job.most_rows ? rank : VOXEN_NO_ROW;
    }
    const int32_t row = own < 0 ? job.most_rows : starts[candidate >> job.chunk_shift] + own;
    if (row >= job.most_rows)
        return;

    Coord<WIDTH> coord;
    source.get(coord, level.tensor_stride, job.dims, candidate);
    coord.store(level.coords, row, job.dims);
    if (job.unique)
        job.unique[row] = candidate;
    if (!fits_blocks(coord, level))
        level.summary->flags = VOXEN_SET_UNFIT_FOR_BLOCKS;
}

template <int WIDTH, class Source>
voxen_status run_insertion(voxen_context *ctx, const Insertion &job, int levels,
                           const Source &source)
{
    const char *action = "insert coordinates";
    const voxen_cuda_grid grid = threads_for(job.capacity, levels);
    VOXEN_TRY(launch(ctx, action, clear_table, grid, job));
    VOXEN_TRY(launch(ctx, action, claim_slots<WIDTH, Source>, grid, job, source));
    VOXEN_TRY(launch(ctx, action, rank_winners, {dim3(job.chunks, levels), BLOCK, 0}, job));
    return launch(ctx, action, write_winners<WIDTH, Source>, grid, job, source);
}

/* The sets have one capacity, and no more than VOXEN_MAX_ROWS between them. */
template <class Source>
voxen_status insert(voxen_context *ctx, voxen_coord_set *const *sets, int levels,
                    const Source &source, int32_t *unique = nullptr, int32_t *inverse = nullptr,
                    int32_t most_rows = 0)
{
    Insertion job{};
    for (int i = 0; i < levels; i++) {
        job.levels[i] = {sets[i]->coords, sets[i]->summary, {}};
        std::copy_n(sets[i]->tensor_stride, VOXEN_MAX_DIMS, job.levels[i].tensor_stride);
    }
    job.dims = sets[0]->dims;
    job.capacity = (int32_t)sets[0]->capacity;
    job.table_slots = voxen_hash_slots(job.capacity);
    job.most_rows = most_rows > 0 ? most_rows : job.capacity;
    job.unique = unique;
    job.inverse = inverse;
    const int64_t candidates = (int64_t)levels * job.capacity;
    const int64_t slots = (int64_t)levels * job.table_slots;
    job.chunk_shift = voxen_bit_length(std::max(BLOCK, ceil_div(job.capacity, MAX_CHUNKS)) - 1);
    job.chunks = ceil_div(job.capacity, 1 << job.chunk_shift);
    job.slots = scratch<int32_t>(ctx, 2 * candidates + levels * MAX_CHUNKS + slots + 1,
                                 "inserting coordinates");
    if (!job.slots)
        return VOXEN_ERR_MEMORY;
    job.ranks = job.slots + candidates;
    job.totals = job.ranks + candidates;
    job.table = reinterpret_cast<uint32_t *>(job.totals + levels * MAX_CHUNKS);
    return job.dims == VOXEN_BLOCK_DIMS ? run_insertion<SPATIAL_WIDTH>(ctx, job, levels, source)
                                        : run_insertion<ANY_WIDTH>(ctx, job, levels, source);
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_insert_points(voxen_context *ctx, voxen_coord_set *set, int32_t *unique,
                                      int32_t *inverse, const voxen_matrix *points,
                                      const voxen_voxelizer *voxelizer)
{
    return insert(ctx, &set, 1, Points{points, points->dtype, *voxelizer}, unique, inverse,
                  voxelizer->most_rows);
}

voxen_status voxen_cuda_insert_strided(voxen_context *ctx, voxen_coord_set *const *levels,
                                       int32_t count, const voxen_coord_set *source)
{
    const int batch = (int)std::min<int64_t>(MAX_LEVELS, VOXEN_MAX_ROWS / levels[0]->capacity);
    const FinerRows rows{source->coords, source->summary};
    for (int first = 0; first < count; first += batch)
        VOXEN_TRY(
            VOXEN_CALL(ctx, insert(ctx, levels + first, std::min(batch, count - first), rows)));
    return VOXEN_OK;
}

voxen_status voxen_cuda_insert_generated(voxen_context *ctx, voxen_coord_set *set,
                                         const voxen_stencil_job *job)
{
    StencilSites sites{job->source->coords,
                       job->source->summary,
                       job->stencil,
                       job->bounds,
                       job->sites_per_row,
                       {},
                       {}};
    memcpy(sites.divisible, job->divisible, sizeof sites.divisible);
    const size_t bytes = sizeof(int32_t) * job->stencil.volume * set->dims;
    const void *offsets = nullptr;
    if (bytes <= sizeof sites.listed)
        memcpy(sites.listed, job->stencil.offsets, bytes);
    else
        VOXEN_TRY(voxen_cuda_upload(ctx, &offsets, job->stencil.offsets, bytes, "kernel offsets"));
    sites.stencil.offsets = static_cast<const int32_t *>(offsets);
    return insert(ctx, &set, 1, sites);
}
