/* Coordinate sets and neighbour tables, by sorting and binary search.
 *
 * A set's index is its rows as sorted entries. A table's neighbours are i32 [query rows][volume].
 */
#include "ref/ref.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_WIDTH = 1 + VOXEN_MAX_DIMS };

typedef struct entry {
    int32_t coord[MAX_WIDTH]; /* Unused axes are 0. */
    int32_t row;
} entry;

static int compare_coords(const void *left, const void *right)
{
    const entry *a = left;
    const entry *b = right;
    for (int i = 0; i < MAX_WIDTH; i++)
        if (a->coord[i] != b->coord[i])
            return a->coord[i] < b->coord[i] ? -1 : 1;
    return 0;
}

static int compare_coords_then_rows(const void *left, const void *right)
{
    const int order = compare_coords(left, right);
    return order != 0 ? order : ((const entry *)left)->row - ((const entry *)right)->row;
}

static int32_t *coord_of(const voxen_coord_set *set, int64_t row)
{
    return set->coords + row * (1 + set->dims);
}

static entry make_entry(const int32_t *coord, int32_t dims, int64_t row)
{
    entry made = {.row = (int32_t)row};
    memcpy(made.coord, coord, (1 + (size_t)dims) * sizeof *coord);
    return made;
}

static void sort_rows(entry *entries, const voxen_coord_set *set, int64_t count)
{
    for (int64_t row = 0; row < count; row++)
        entries[row] = make_entry(coord_of(set, row), set->dims, row);
    qsort(entries, (size_t)count, sizeof *entries, compare_coords_then_rows);
}

/* Reduces the first `count` rows of the set to their first occurrences, and writes its summary. */
static voxen_status keep_distinct(voxen_context *ctx, voxen_coord_set *set, int32_t *unique,
                                  int32_t *inverse, int64_t count, int32_t most_rows)
{
    entry *entries = voxen_scratch(ctx, (size_t)count * sizeof *entries, "sorting coordinates");
    int32_t *first = voxen_scratch(ctx, (size_t)count * sizeof *first, "sorting coordinates");
    if (!entries || !first)
        return VOXEN_ERR_MEMORY;
    sort_rows(entries, set, count);
    for (int64_t i = 0; i < count; i++) {
        const bool repeats = i > 0 && compare_coords(&entries[i], &entries[i - 1]) == 0;
        first[entries[i].row] = repeats ? first[entries[i - 1].row] : entries[i].row;
    }

    int32_t rows = 0;
    for (int32_t i = 0; i < count; i++) {
        const bool is_new = first[i] == i;
        const bool is_left_out =
            most_rows > 0 && (rows == most_rows || *coord_of(set, i) == VOXEN_PADDING_BATCH);
        if (inverse)
            inverse[i] = !is_new ? inverse[first[i]] : is_left_out ? VOXEN_NO_ROW : rows;
        if (!is_new || is_left_out)
            continue;
        if (unique)
            unique[rows] = i;
        memmove(coord_of(set, rows++), coord_of(set, i), (1 + (size_t)set->dims) * sizeof(int32_t));
    }
    *set->summary = (voxen_set_summary){.rows = rows, .first_bad_row = UINT32_MAX};
    return VOXEN_OK;
}

static voxen_status report_bad_row(voxen_coord_set *set, int64_t row)
{
    *set->summary = (voxen_set_summary){.rows = 0, .first_bad_row = (uint32_t)row};
    return VOXEN_OK;
}

/* False for NaN too. */
static bool fits_int32(double value)
{
    return value >= INT32_MIN && value <= INT32_MAX;
}

/* Moves a coordinate down to multiples of the set's tensor stride. False if that leaves int32. */
static bool snap(int32_t *coord, const voxen_coord_set *set)
{
    for (int32_t axis = 0; axis < set->dims; axis++) {
        const int64_t step = set->tensor_stride[axis];
        const int64_t x = coord[1 + axis];
        const int64_t snapped = x - (x % step + step) % step;
        if (snapped < INT32_MIN)
            return false;
        coord[1 + axis] = (int32_t)snapped;
    }
    return true;
}

static double voxel_of(const voxen_matrix *points, int64_t row, int64_t col,
                       const voxen_voxelizer *voxelizer)
{
    if (points->dtype == VOXEN_I32)
        return ((const int32_t *)points->data)[row * points->stride + col];
    const double value = voxen_ref_get(points, row, col);
    if (col == 0)
        return nearbyint(value);
    const double size = voxelizer->voxel_size[col - 1];
    return points->dtype == VOXEN_F64 ? floor(value / size) : floorf((float)value / (float)size);
}

voxen_status voxen_ref_insert_points(voxen_context *ctx, voxen_coord_set *set, int32_t *unique,
                                     int32_t *inverse, const voxen_matrix *points,
                                     const voxen_voxelizer *voxelizer)
{
    for (int64_t row = 0; row < points->rows; row++) {
        int32_t *coord = coord_of(set, row);
        for (int32_t col = 0; col <= set->dims; col++) {
            const double voxel = voxel_of(points, row, col, voxelizer);
            if (!fits_int32(voxel) ||
                (voxelizer->bounded && !(voxel >= 0 && voxel < voxelizer->extent[col])))
                return report_bad_row(set, row);
            coord[col] = (int32_t)voxel;
        }
        if (voxelizer->snap && !snap(coord, set))
            return report_bad_row(set, row);
    }
    return keep_distinct(ctx, set, unique, inverse, points->rows, voxelizer->most_rows);
}

static voxen_status insert_level(voxen_context *ctx, voxen_coord_set *level,
                                 const voxen_coord_set *source)
{
    const int64_t rows = source->summary->rows;
    for (int64_t row = 0; row < rows; row++) {
        int32_t *coord = coord_of(level, row);
        memcpy(coord, coord_of(source, row), (1 + (size_t)level->dims) * sizeof *coord);
        if (!snap(coord, level))
            return report_bad_row(level, row);
    }
    return keep_distinct(ctx, level, NULL, NULL, rows, 0);
}

voxen_status voxen_ref_insert_strided(voxen_context *ctx, voxen_coord_set *const *levels,
                                      int32_t count, const voxen_coord_set *source)
{
    for (int32_t i = 0; i < count; i++)
        VOXEN_TRY(insert_level(ctx, levels[i], source));
    return VOXEN_OK;
}

typedef enum site_kind { SITE_FOUND, SITE_ABSENT, SITE_BEYOND_INT32 } site_kind;

/* Where `offset` of the stencil leads from `from`. `bounds` may be null. */
static site_kind find_site(int32_t *site, const int32_t *from, int32_t dims,
                           const voxen_stencil *stencil, int32_t offset, const voxen_bounds *bounds)
{
    site_kind kind = SITE_FOUND;
    site[0] = from[0];
    for (int32_t axis = 0; axis < dims; axis++) {
        const int64_t x = from[1 + axis];
        const int64_t scale = stencil->scale[axis];
        const int64_t shift = stencil->offsets[(int64_t)offset * dims + axis];
        if (stencil->inverse && (x - shift) % scale != 0)
            return SITE_ABSENT;
        const int64_t y = stencil->inverse ? (x - shift) / scale : x * scale + shift;
        if (bounds && bounds->bounded && (y < bounds->lower[axis] || y > bounds->upper[axis]))
            return SITE_ABSENT;
        if (fits_int32((double)y))
            site[1 + axis] = (int32_t)y;
        else
            kind = SITE_BEYOND_INT32;
    }
    return kind;
}

voxen_status voxen_ref_insert_generated(voxen_context *ctx, voxen_coord_set *set,
                                        const voxen_stencil_job *job)
{
    int64_t count = 0;
    for (int64_t row = 0; row < job->source->summary->rows; row++) {
        for (int32_t j = 0; j < job->stencil.volume; j++) {
            int32_t site[1 + VOXEN_MAX_DIMS];
            const site_kind kind = find_site(site, coord_of(job->source, row), set->dims,
                                             &job->stencil, j, &job->bounds);
            if (kind == SITE_BEYOND_INT32)
                return report_bad_row(set, row);
            if (kind == SITE_FOUND)
                memcpy(coord_of(set, count++), site, (1 + (size_t)set->dims) * sizeof *site);
        }
    }
    return keep_distinct(ctx, set, NULL, NULL, count, 0);
}

static voxen_status require_index(voxen_context *ctx, voxen_coord_set *set)
{
    if (set->index.data)
        return VOXEN_OK;
    VOXEN_TRY(voxen_buffer_allocate(ctx, &set->index, (size_t)set->host.rows * sizeof(entry),
                                    "a coordinate index"));
    sort_rows(set->index.data, set, set->host.rows);
    return VOXEN_OK;
}

static int32_t look_up(const voxen_coord_set *set, const int32_t *coord)
{
    const entry key = make_entry(coord, set->dims, 0);
    const entry *found =
        bsearch(&key, set->index.data, (size_t)set->host.rows, sizeof key, compare_coords);
    return found ? found->row : VOXEN_NO_ROW;
}

voxen_status voxen_ref_find(voxen_context *ctx, voxen_coord_set *set, const voxen_matrix *rows,
                            const voxen_matrix *query)
{
    VOXEN_TRY(require_index(ctx, set));
    int32_t *found = rows->data;
    const int32_t *coords = query->data;
    for (int64_t i = 0; i < query->rows; i++)
        found[i * rows->stride] = look_up(set, coords + i * query->stride);
    return VOXEN_OK;
}

static voxen_status build_table(voxen_context *ctx, voxen_table *table)
{
    const voxen_coord_set *query = table->query;
    const int32_t volume = table->stencil.volume;
    VOXEN_TRY(require_index(ctx, table->target));
    VOXEN_TRY(voxen_buffer_allocate(ctx, &table->neighbours,
                                    (size_t)query->host.rows * (size_t)volume * sizeof(int32_t),
                                    "a neighbour table"));
    int32_t *neighbours = table->neighbours.data;
    for (int64_t row = 0; row < query->host.rows; row++) {
        for (int32_t j = 0; j < volume; j++) {
            int32_t site[MAX_WIDTH];
            const site_kind kind =
                find_site(site, coord_of(query, row), query->dims, &table->stencil, j, NULL);
            neighbours[row * volume + j] =
                kind == SITE_FOUND ? look_up(table->target, site) : VOXEN_NO_ROW;
        }
    }
    return VOXEN_OK;
}

voxen_status voxen_ref_build_neighbours(voxen_context *ctx, voxen_table *const *tables,
                                        int32_t count)
{
    voxen_status status = VOXEN_OK;
    for (int32_t i = 0; i < count && status == VOXEN_OK; i++)
        status = build_table(ctx, tables[i]);
    for (int32_t i = 0; i < count && status != VOXEN_OK; i++)
        voxen_buffer_free(&tables[i]->neighbours);
    return status;
}

int64_t voxen_ref_neighbour(const voxen_table *table, int64_t row, int32_t offset)
{
    if (!table)
        return row;
    return ((const int32_t *)table->neighbours.data)[row * table->stencil.volume + offset];
}

voxen_status voxen_ref_export_neighbours(voxen_context *ctx, const voxen_matrix *out,
                                         const voxen_table *table)
{
    (void)ctx;
    int32_t *values = out->data;
    for (int64_t row = 0; row < out->rows; row++)
        for (int32_t j = 0; j < table->stencil.volume; j++)
            values[row * out->stride + j] = (int32_t)voxen_ref_neighbour(table, row, j);
    return VOXEN_OK;
}
