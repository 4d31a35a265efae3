/* A set's index holds its filter and then its slots. */
#include "cpu/index.h"

/* One word per four slots gives each row 32 to 64 bits. */
enum { SLOT_BITS_PER_WORD = 2 };

static size_t filter_bytes(int64_t rows)
{
    return sizeof(uint64_t) << (voxen_slot_bits(rows) - SLOT_BITS_PER_WORD);
}

static voxen_index index_of(const voxen_coord_set *set)
{
    const int32_t bits = voxen_slot_bits(set->host.rows);
    void *slots = (char *)set->index.data + filter_bytes(set->host.rows);
    return (voxen_index){
        {slots, bits, set->coords, 1 + set->dims}, set->index.data, bits - SLOT_BITS_PER_WORD};
}

static void fill_index(const voxen_index *index, int64_t rows)
{
    const voxen_slots slots = index->slots;
    memset(index->filter, 0, filter_bytes(rows));
    voxen_clear_slots(&slots);
    for (int64_t row = 0; row < rows; row++) {
        const int32_t *coord = slots.coords + row * slots.width;
        const uint64_t hash = voxen_hash(voxen_key(coord, slots.width));
        *voxen_filter_word(index, hash) |=
            UINT64_C(1) << voxen_filter_bit(hash, 0) | UINT64_C(1) << voxen_filter_bit(hash, 1);
        *voxen_probe(&slots, coord, hash) = (int32_t)row;
    }
}

voxen_status voxen_require_index(voxen_context *ctx, voxen_index *index, voxen_coord_set *set)
{
    const int64_t rows = set->host.rows;
    const bool is_new = !set->index.data;
    if (is_new)
        VOXEN_TRY(voxen_buffer_allocate(
            ctx, &set->index, filter_bytes(rows) + voxen_slot_bytes(rows), "a coordinate index"));
    *index = index_of(set);
    if (is_new)
        fill_index(index, rows);
    return VOXEN_OK;
}

typedef struct find_job {
    voxen_index index;
    const voxen_matrix *rows;
    const voxen_matrix *query;
} find_job;

static void find_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    (void)chunk;
    const find_job *job = argument;
    int32_t *found = job->rows->data;
    const int32_t *coords = job->query->data;
    for (int64_t row = rows.begin; row < rows.end; row++)
        found[row * job->rows->stride] =
            voxen_look_up(&job->index.slots, coords + row * job->query->stride);
}

voxen_status voxen_cpu_find(voxen_context *ctx, voxen_coord_set *set, const voxen_matrix *rows,
                            const voxen_matrix *query)
{
    find_job job = {.rows = rows, .query = query};
    VOXEN_TRY(voxen_require_index(ctx, &job.index, set));
    voxen_cpu_run_chunks(ctx, find_chunk, &job, query->rows, query->cols);
    return VOXEN_OK;
}
