/* Building coordinate sets. Candidates are written to the set's own rows, and then thinned out in
 * place. Thinning is sequential, because the first occurrence must win. */
#include "cpu/sites.h"
#include "cpu/stencil.h"

static const uint32_t NO_BAD_ROW = UINT32_MAX;

static void *allocate_slots(voxen_context *ctx, int64_t candidates, int64_t sets)
{
    return voxen_scratch(ctx, voxen_slot_bytes(candidates) * (size_t)sets, "hashing coordinates");
}

static void reject(voxen_coord_set *set, int64_t bad_row)
{
    *set->summary = (voxen_set_summary){.first_bad_row = (uint32_t)bad_row};
}

static void keep_first_occurrences(voxen_coord_set *set, int32_t *unique, int32_t *inverse,
                                   int64_t candidates, int32_t most_rows, void *slot_memory)
{
    const int32_t width = 1 + set->dims;
    const voxen_slots slots = {slot_memory, voxen_slot_bits(candidates), set->coords, width};
    voxen_clear_slots(&slots);
    int32_t rows = 0;
    for (int64_t i = 0; i < candidates; i++) {
        const int32_t *coord = set->coords + i * width;
        int32_t *slot = voxen_probe(&slots, coord, voxen_hash(voxen_key(coord, width)));
        if (*slot == VOXEN_NO_ROW &&
            (!most_rows || (rows < most_rows && coord[0] != VOXEN_PADDING_BATCH))) {
            for (int32_t col = 0; col < width; col++)
                set->coords[(int64_t)rows * width + col] = coord[col];
            if (unique)
                unique[rows] = (int32_t)i;
            *slot = rows++;
        }
        if (inverse)
            inverse[i] = *slot;
    }
    *set->summary = (voxen_set_summary){.rows = rows, .first_bad_row = NO_BAD_ROW};
}

voxen_status voxen_cpu_insert_points(voxen_context *ctx, voxen_coord_set *set, int32_t *unique,
                                     int32_t *inverse, const voxen_matrix *points,
                                     const voxen_voxelizer *voxelizer)
{
    void *slots = allocate_slots(ctx, points->rows, 1);
    if (!slots)
        return VOXEN_ERR_MEMORY;
    uint32_t bad_row = NO_BAD_ROW;
    voxen_site_job job = {points, .count = points->rows, .voxelizer = *voxelizer,
                          .sites = set->coords, .first_bad_row = &bad_row};
    memcpy(job.tensor_stride, set->tensor_stride, sizeof job.tensor_stride);
    VOXEN_TRY(voxen_cpu_make_sites(ctx, &job));
    if (bad_row != NO_BAD_ROW) {
        reject(set, bad_row);
        return VOXEN_OK;
    }
    keep_first_occurrences(set, unique, inverse, points->rows, voxelizer->most_rows, slots);
    return VOXEN_OK;
}

typedef struct levels_job {
    voxen_coord_set *const *levels;
    const voxen_coord_set *source;
    char *slots; /* One table per worker. */
} levels_job;

static void build_level(const void *argument, int64_t task, int32_t worker)
{
    const levels_job *job = argument;
    voxen_coord_set *level = job->levels[task];
    const int64_t rows = job->source->summary->rows;
    const int64_t width = 1 + level->dims;
    for (int64_t row = 0; row < rows; row++) {
        if (!voxen_snap(level->coords + row * width, job->source->coords + row * width,
                        level->tensor_stride, level->dims)) {
            reject(level, row);
            return;
        }
    }
    keep_first_occurrences(level, NULL, NULL, rows, 0,
                           job->slots + worker * voxen_slot_bytes(rows));
}

voxen_status voxen_cpu_insert_strided(voxen_context *ctx, voxen_coord_set *const *levels,
                                      int32_t count, const voxen_coord_set *source)
{
    const int32_t workers = voxen_workers_for(&voxen_cpu_of(ctx)->workers, count);
    const levels_job job = {levels, source, allocate_slots(ctx, source->summary->rows, workers)};
    if (!job.slots)
        return VOXEN_ERR_MEMORY;
    voxen_cpu_run(ctx, build_level, &job, count);
    return VOXEN_OK;
}

static bool is_within(const int64_t *site, const voxen_bounds *bounds, int32_t dims)
{
    for (int32_t axis = 0; bounds->bounded && axis < dims; axis++)
        if (site[axis] < bounds->lower[axis] || site[axis] > bounds->upper[axis])
            return false;
    return true;
}

voxen_status voxen_cpu_insert_generated(voxen_context *ctx, voxen_coord_set *set,
                                        const voxen_stencil_job *job)
{
    const voxen_coord_set *source = job->source;
    const voxen_stencil *stencil = &job->stencil;
    const int32_t dims = set->dims;
    int64_t candidates = 0;
    for (int64_t row = 0; row < source->summary->rows; row++) {
        const int32_t *coord = source->coords + row * (1 + dims);
        for (int32_t j = 0; j < stencil->volume; j++) {
            int64_t site[VOXEN_MAX_DIMS];
            if (!voxen_follow(site, coord, stencil, j, dims) ||
                !is_within(site, &job->bounds, dims))
                continue;
            if (!voxen_narrow(set->coords + candidates++ * (1 + dims), coord[0], site, dims)) {
                reject(set, row);
                return VOXEN_OK;
            }
        }
    }
    void *slots = allocate_slots(ctx, candidates, 1);
    if (!slots)
        return VOXEN_ERR_MEMORY;
    keep_first_occurrences(set, NULL, NULL, candidates, 0, slots);
    return VOXEN_OK;
}
