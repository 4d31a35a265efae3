/* Neighbour tables, in two passes. The first asks the target's filter about every site and marks
 * the candidates, which bounds the length of each list. The second looks up only those. */
#include "cpu/tables.h"
#include "cpu/stencil.h"

enum { BATCH_ROWS = 64 };

static int64_t group_count(const voxen_table *table)
{
    return voxen_ceil_div(table->query->host.rows, VOXEN_GROUP_ROWS);
}

static size_t starts_bytes(const voxen_table *table)
{
    return (size_t)table->stencil.volume * (size_t)(group_count(table) + 1) * sizeof(int64_t);
}

voxen_pair_lists voxen_pair_lists_of(const voxen_table *table)
{
    const size_t capacity = (table->neighbours.bytes - starts_bytes(table)) / (2 * sizeof(int32_t));
    int32_t *query = (void *)((char *)table->neighbours.data + starts_bytes(table));
    return (voxen_pair_lists){group_count(table), table->neighbours.data, query, query + capacity};
}

typedef struct table_job {
    const voxen_table *table;
    voxen_index index;
    int64_t groups;
    uint64_t *candidates; /* [volume][groups] masks of query rows. */
    voxen_pair_lists lists;
} table_job;

static bool is_unscaled(const voxen_table *table)
{
    for (int32_t axis = 0; axis < table->query->dims; axis++)
        if (table->stencil.scale[axis] != 1)
            return false;
    return true;
}

/* Whether offset j pairs every row with itself. */
static bool is_identity(const voxen_table *table, int64_t j)
{
    const int32_t dims = table->query->dims;
    for (int32_t axis = 0; axis < dims; axis++)
        if (table->stencil.offsets[j * dims + axis] != 0)
            return false;
    return table->query == table->target && is_unscaled(table);
}

static inline bool find_site(int32_t *found, const voxen_table *table, int64_t row, int64_t j,
                             int32_t dims)
{
    const int32_t *coord = table->query->coords + row * (1 + dims);
    int64_t site[VOXEN_MAX_DIMS];
    return voxen_follow(site, coord, &table->stencil, j, dims) &&
           voxen_narrow(found, coord[0], site, dims);
}

static voxen_span rows_of_group(const voxen_table *table, int64_t group)
{
    const int64_t first = group * VOXEN_GROUP_ROWS;
    return (voxen_span){first, voxen_min(first + VOXEN_GROUP_ROWS, table->query->host.rows)};
}

/* For stencils that do not divide: a site's key is a row's plus an offset's. */
static void mark_by_keys(const table_job *job, int64_t group)
{
    const voxen_stencil *stencil = &job->table->stencil;
    const int32_t dims = job->table->query->dims;
    const voxen_span rows = rows_of_group(job->table, group);
    const int64_t count = voxen_length(rows);
    uint64_t keys[VOXEN_GROUP_ROWS];
    for (int64_t i = 0; i < count; i++) {
        const int32_t *coord = job->table->query->coords + (rows.begin + i) * (1 + dims);
        keys[i] = voxen_key_term(coord[0], 0);
        for (int32_t axis = 0; axis < dims; axis++)
            keys[i] += voxen_key_term((int64_t)coord[1 + axis] * stencil->scale[axis], 1 + axis);
    }
    const int64_t sign = stencil->inverse ? -1 : 1;
    for (int64_t j = 0; j < stencil->volume; j++) {
        uint64_t step = 0;
        for (int32_t axis = 0; axis < dims; axis++)
            step += voxen_key_term(sign * stencil->offsets[j * dims + axis], 1 + axis);
        uint64_t mask = 0;
        for (int64_t i = count - 1; i >= 0; i--)
            mask = 2 * mask + voxen_may_hold(&job->index, keys[i] + step);
        job->candidates[j * job->groups + group] = mask;
    }
}

static void mark_by_sites(const table_job *job, int64_t group)
{
    const int32_t dims = job->table->query->dims;
    const voxen_span rows = rows_of_group(job->table, group);
    for (int64_t j = 0; j < job->table->stencil.volume; j++) {
        uint64_t mask = 0;
        for (int64_t row = rows.end - 1; row >= rows.begin; row--) {
            int32_t site[VOXEN_MAX_WIDTH] = {0};
            mask = 2 * mask + (find_site(site, job->table, row, j, dims) &&
                               voxen_may_hold(&job->index, voxen_key(site, 1 + dims)));
        }
        job->candidates[j * job->groups + group] = mask;
    }
}

static void mark_chunk(const void *argument, voxen_span groups, int64_t chunk)
{
    (void)chunk;
    const table_job *job = argument;
    const bool divides = job->table->stencil.inverse && !is_unscaled(job->table);
    for (int64_t group = groups.begin; group < groups.end; group++)
        (divides ? mark_by_sites : mark_by_keys)(job, group);
}

static int64_t count_candidates(const table_job *job, int64_t j)
{
    int64_t count = 0;
    for (int64_t group = 0; group < job->groups; group++)
        count += __builtin_popcountll(job->candidates[j * job->groups + group]);
    return count;
}

/* Looks up the sites of `count` query rows in stages, so that their cache misses overlap. */
static inline __attribute__((always_inline)) void
look_up_in_stages(int32_t *targets, const table_job *job, const int32_t *rows, int64_t count,
                  int64_t j, int32_t dims)
{
    voxen_slots slots = job->index.slots;
    slots.width = 1 + dims;
    int32_t sites[BATCH_ROWS][VOXEN_MAX_WIDTH] = {0};
    uint64_t hashes[BATCH_ROWS];
    bool exists[BATCH_ROWS];
    for (int64_t i = 0; i < count; i++)
        __builtin_prefetch(job->table->query->coords + (int64_t)rows[i] * slots.width);
    for (int64_t i = 0; i < count; i++) {
        exists[i] = find_site(sites[i], job->table, rows[i], j, dims);
        hashes[i] = exists[i] ? voxen_hash(voxen_key(sites[i], slots.width)) : 0;
        __builtin_prefetch(&slots.rows[voxen_first_slot(&slots, hashes[i])]);
    }
    for (int64_t i = 0; i < count; i++) {
        const int64_t row = slots.rows[voxen_first_slot(&slots, hashes[i])];
        __builtin_prefetch(slots.coords + voxen_max(row, 0) * slots.width);
    }
    for (int64_t i = 0; i < count; i++)
        targets[i] = exists[i] ? *voxen_probe(&slots, sites[i], hashes[i]) : VOXEN_NO_ROW;
}

/* Three axes get a copy with unrolled loops. */
static void look_up_batch(int32_t *targets, const table_job *job, const int32_t *rows,
                          int64_t count, int64_t j)
{
    const int32_t dims = job->table->query->dims;
    if (dims == 3)
        look_up_in_stages(targets, job, rows, count, j, 3);
    else
        look_up_in_stages(targets, job, rows, count, j, dims);
}

/* Lists offset j's candidates from the list's first start, which is already set, and then drops
 * the false ones. */
static void fill_list(const table_job *job, int64_t j)
{
    int64_t *starts = job->lists.starts + j * (job->groups + 1);
    int32_t *query = job->lists.query;
    int32_t *target = job->lists.target;
    int64_t end = starts[0];
    for (int64_t group = 0; group < job->groups; group++) {
        for (uint64_t mask = job->candidates[j * job->groups + group]; mask; mask &= mask - 1)
            query[end++] = (int32_t)(group * VOXEN_GROUP_ROWS + __builtin_ctzll(mask));
        starts[group + 1] = end;
    }
    if (is_identity(job->table, j)) {
        memcpy(target + starts[0], query + starts[0], (size_t)(end - starts[0]) * sizeof *query);
        return;
    }
    for (int64_t first = starts[0]; first < end; first += BATCH_ROWS)
        look_up_batch(target + first, job, query + first, voxen_min(end - first, BATCH_ROWS), j);

    int64_t kept = starts[0];
    for (int64_t group = 0, pair = starts[0]; group < job->groups; group++) {
        for (; pair < starts[group + 1]; pair++) {
            query[kept] = query[pair];
            target[kept] = target[pair];
            kept += target[pair] != VOXEN_NO_ROW;
        }
        starts[group + 1] = kept;
    }
}

static void fill_chunk(const void *argument, voxen_span offsets, int64_t chunk)
{
    (void)chunk;
    for (int64_t j = offsets.begin; j < offsets.end; j++)
        fill_list(argument, j);
}

/* `memory` has room for the table's starts. */
static voxen_status build_table(voxen_context *ctx, voxen_table *table, void *memory)
{
    const int64_t volume = table->stencil.volume;
    table_job job = {.table = table, .groups = group_count(table), .candidates = memory};
    VOXEN_TRY(voxen_require_index(ctx, &job.index, table->target));
    voxen_cpu_run_chunks(ctx, mark_chunk, &job, job.groups, volume * VOXEN_GROUP_ROWS);

    int64_t *firsts = (int64_t *)memory + volume * job.groups;
    int64_t capacity = 0;
    for (int64_t j = 0; j < volume; j++) {
        firsts[j] = capacity;
        capacity += count_candidates(&job, j);
    }
    VOXEN_TRY(voxen_buffer_allocate(ctx, &table->neighbours,
                                    starts_bytes(table) + (size_t)capacity * 2 * sizeof(int32_t),
                                    "a neighbour table"));
    job.lists = voxen_pair_lists_of(table);
    for (int64_t j = 0; j < volume; j++)
        job.lists.starts[j * (job.groups + 1)] = firsts[j];
    voxen_cpu_run_chunks(ctx, fill_chunk, &job, volume, table->query->host.rows);
    return VOXEN_OK;
}

voxen_status voxen_cpu_build_neighbours(voxen_context *ctx, voxen_table *const *tables,
                                        int32_t count)
{
    size_t bytes = 0;
    for (int32_t i = 0; i < count; i++)
        if (starts_bytes(tables[i]) > bytes)
            bytes = starts_bytes(tables[i]);
    void *memory = voxen_scratch(ctx, bytes, "building a neighbour table");
    if (!memory)
        return VOXEN_ERR_MEMORY;
    for (int32_t i = 0; i < count; i++) {
        const voxen_status status = build_table(ctx, tables[i], memory);
        if (status != VOXEN_OK) {
            while (i > 0)
                voxen_buffer_free(&tables[--i]->neighbours);
            return status;
        }
    }
    return VOXEN_OK;
}

typedef struct export_job {
    const voxen_matrix *out;
    const voxen_table *table;
} export_job;

static void export_chunk(const void *argument, voxen_span groups, int64_t chunk)
{
    (void)chunk;
    const export_job *job = argument;
    const voxen_pair_lists lists = voxen_pair_lists_of(job->table);
    const int64_t volume = job->table->stencil.volume;
    const int64_t stride = job->out->stride;
    int32_t *out = job->out->data;
    for (int64_t group = groups.begin; group < groups.end; group++) {
        const voxen_span rows = rows_of_group(job->table, group);
        for (int64_t row = rows.begin; row < rows.end; row++)
            memset(out + row * stride, VOXEN_NO_ROW, (size_t)volume * sizeof *out);
        for (int64_t j = 0; j < volume; j++) {
            const voxen_span pairs = voxen_pairs_in(&lists, j, rows);
            for (int64_t pair = pairs.begin; pair < pairs.end; pair++)
                out[lists.query[pair] * stride + j] = lists.target[pair];
        }
    }
}

voxen_status voxen_cpu_export_neighbours(voxen_context *ctx, const voxen_matrix *out,
                                         const voxen_table *table)
{
    const export_job job = {out, table};
    voxen_cpu_run_chunks(ctx, export_chunk, &job, group_count(table), out->cols * VOXEN_GROUP_ROWS);
    return VOXEN_OK;
}
