/* Building coordinate sets. Candidates are written to the set's own rows, and then thinned out in
 * place. Thinning is sequential, because the first occurrence must win. */
#include "cpu/stencil.h"

#include <math.h>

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
                                   int64_t candidates, void *slot_memory)
{
    const int32_t width = 1 + set->dims;
    const voxen_slots slots = {slot_memory, voxen_slot_bits(candidates), set->coords, width};
    voxen_clear_slots(&slots);
    int32_t rows = 0;
    for (int64_t i = 0; i < candidates; i++) {
        const int32_t *coord = set->coords + i * width;
        int32_t *slot = voxen_probe(&slots, coord, voxen_hash(voxen_key(coord, width)));
        if (*slot == VOXEN_NO_ROW) {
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

/* Rounds down to the set's tensor stride. False if that is below int32. */
static bool snap_to_stride(int32_t *snapped, const int32_t *coord, const voxen_coord_set *set)
{
    int64_t site[VOXEN_MAX_DIMS];
    const int32_t dims = set->dims;
    for (int32_t axis = 0; axis < dims; axis++) {
        const int32_t x = coord[1 + axis];
        const int32_t step = set->tensor_stride[axis];
        const bool is_power_of_two = (step & (step - 1)) == 0;
        const int32_t rest = is_power_of_two ? x & (step - 1) : x % step;
        site[axis] = (int64_t)x - (rest < 0 ? rest + step : rest);
    }
    return voxen_narrow(snapped, coord[0], site, dims);
}

/* False if the floor is no int32. */
static bool floor_to_int32(int32_t *result, double value)
{
    if (!(value >= INT32_MIN && value < INT32_MAX + 1.0))
        return false;
    const int32_t truncated = (int32_t)value;
    *result = truncated - (truncated > value);
    return true;
}

typedef struct points_job {
    voxen_coord_set *set;
    const voxen_matrix *points;
    const voxen_voxelizer *voxelizer;
    uint32_t *first_bad_rows; /* One per chunk. */
} points_job;

static bool voxelize(int32_t *coord, const points_job *job, int64_t row)
{
    const voxen_matrix *points = job->points;
    const void *point = voxen_element(points->data, points->dtype, row * points->stride);
    if (points->dtype == VOXEN_I32) {
        memcpy(coord, point, (size_t)points->cols * sizeof *coord);
        return true;
    }
    const bool f64 = points->dtype == VOXEN_F64;
    const double *doubles = point;
    const float *floats = point;
    const double *size = job->voxelizer->voxel_size;
    bool fits = floor_to_int32(coord, rint(f64 ? doubles[0] : floats[0]));
    for (int64_t col = 1; col < points->cols; col++)
        fits &= floor_to_int32(coord + col, f64 ? doubles[col] / size[col - 1]
                                                : floats[col] / (float)size[col - 1]);
    return fits;
}

static void voxelize_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    const points_job *job = argument;
    job->first_bad_rows[chunk] = NO_BAD_ROW;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        int32_t *coord = job->set->coords + row * job->points->cols;
        if (!voxelize(coord, job, row) ||
            (job->voxelizer->snap && !snap_to_stride(coord, coord, job->set))) {
            job->first_bad_rows[chunk] = (uint32_t)row;
            return;
        }
    }
}

voxen_status voxen_cpu_insert_points(voxen_context *ctx, voxen_coord_set *set, int32_t *unique,
                                     int32_t *inverse, const voxen_matrix *points,
                                     const voxen_voxelizer *voxelizer)
{
    void *slots = allocate_slots(ctx, points->rows, 1);
    if (!slots)
        return VOXEN_ERR_MEMORY;
    uint32_t first_bad_rows[VOXEN_CPU_MAX_CHUNKS];
    const points_job job = {set, points, voxelizer, first_bad_rows};
    voxen_cpu_run_chunks(ctx, voxelize_chunk, &job, points->rows, points->cols);
    for (int64_t chunk = 0; chunk < voxen_cpu_chunks(points->rows, points->cols); chunk++) {
        if (first_bad_rows[chunk] != NO_BAD_ROW) {
            reject(set, first_bad_rows[chunk]);
            return VOXEN_OK;
        }
    }
    keep_first_occurrences(set, unique, inverse, points->rows, slots);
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
        if (!snap_to_stride(level->coords + row * width, job->source->coords + row * width,
                            level)) {
            reject(level, row);
            return;
        }
    }
    keep_first_occurrences(level, NULL, NULL, rows, job->slots + worker * voxen_slot_bytes(rows));
}

voxen_status voxen_cpu_insert_strided(voxen_context *ctx, voxen_coord_set *const *levels,
                                      int32_t count, const voxen_coord_set *source)
{
    const int32_t workers = voxen_pool_workers(&voxen_cpu_of(ctx)->pool, count);
    const levels_job job = {levels, source, allocate_slots(ctx, source->summary->rows, workers)};
    if (!job.slots)
        return VOXEN_ERR_MEMORY;
    voxen_cpu_run(ctx, build_level, &job, count);
    return VOXEN_OK;
}

static bool is_within(const int64_t *site, const voxen_bounds *bounds, int32_t dims)
{
    for (int32_t axis = 0; bounds && bounds->bounded && axis < dims; axis++)
        if (site[axis] < bounds->lower[axis] || site[axis] > bounds->upper[axis])
            return false;
    return true;
}

voxen_status voxen_cpu_insert_generated(voxen_context *ctx, voxen_coord_set *set,
                                        const voxen_coord_set *source, const voxen_stencil *stencil,
                                        const voxen_bounds *bounds)
{
    const int32_t dims = set->dims;
    int64_t candidates = 0;
    for (int64_t row = 0; row < source->host.rows; row++) {
        const int32_t *coord = source->coords + row * (1 + dims);
        for (int32_t j = 0; j < stencil->volume; j++) {
            int64_t site[VOXEN_MAX_DIMS];
            if (!voxen_follow(site, coord, stencil, j, dims) || !is_within(site, bounds, dims))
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
    keep_first_occurrences(set, NULL, NULL, candidates, slots);
    return VOXEN_OK;
}
