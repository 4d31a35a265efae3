/* Gathers the tables of one call into batches, and gives each its memory and its way to search. */
#include "cuda/primitives.h"
#include "cuda/runtime/aside.h"
#include "cuda/tables/build.h"

#include <string.h>

typedef struct planner {
    voxen_context *ctx;
    voxen_table_batch batch;
    voxen_table *tables[VOXEN_BATCH_TABLES]; /* Of the batch's jobs, as are the next. */
    voxen_coord_set *unbuilt[VOXEN_BATCH_INDEXES];
} planner;

/* Returns the bytes used. The first `zeroed_bytes` of them must start at zero. */
static size_t carve_scratch(voxen_table_batch *batch, void *memory)
{
    size_t used = 0;
    for (int32_t i = 0; i < batch->table_count; i++) {
        const size_t bins = (size_t)batch->tables[i].bins;
        batch->tables[i].histogram =
            voxen_carve(memory, &used, (bins + bins / VOXEN_SCAN_CHUNK) * sizeof(int32_t));
    }
    for (int32_t i = 0; i < batch->index_count; i++)
        batch->indexes[i].listed = voxen_carve(memory, &used, sizeof(int32_t));
    batch->zeroed = memory;
    batch->zeroed_bytes = used;
    for (int32_t i = 0; i < batch->table_count; i++) {
        voxen_table_job *job = &batch->tables[i];
        job->row_bins = voxen_carve(memory, &used, (size_t)job->view.rows * sizeof(uint32_t));
    }
    for (int32_t i = 0; i < batch->index_count; i++)
        batch->indexes[i].row_slots =
            voxen_carve(memory, &used, (size_t)batch->indexes[i].rows * sizeof(uint32_t));
    return used;
}

voxen_index_job voxen_index_job_of(const voxen_coord_set *set)
{
    voxen_index_job job = {{set->block_index.data, voxen_block_slots(set->host.rows)},
                           set->coords,
                           .rows = set->host.rows,
                           .true_rows = voxen_true_rows(set)};
    for (int axis = 0; axis < VOXEN_BLOCK_DIMS; axis++)
        job.cell_shift[axis] = (uint8_t)__builtin_ctz((unsigned)set->tensor_stride[axis]);
    return job;
}

static size_t index_bytes(const voxen_coord_set *set)
{
    const size_t rows = (size_t)set->host.rows, slots = voxen_block_slots(set->host.rows);
    return slots * sizeof(voxen_block_slot) + (slots + rows) * sizeof(int32_t);
}

/* Gives the batch's tables and indexes their memory, and the jobs their addresses. */
static voxen_status allocate(planner *plan)
{
    voxen_table_batch *batch = &plan->batch;
    voxen_buffer_part parts[VOXEN_BATCH_TABLES + VOXEN_BATCH_INDEXES];
    int32_t count = 0;
    for (int32_t i = 0; i < batch->table_count; i++)
        parts[count++] =
            (voxen_buffer_part){&plan->tables[i]->neighbours,
                                voxen_view_table(&batch->tables[i].view, plan->tables[i])};
    for (int32_t i = 0; i < batch->index_count; i++)
        parts[count++] =
            (voxen_buffer_part){&plan->unbuilt[i]->block_index, index_bytes(plan->unbuilt[i])};
    VOXEN_TRY(voxen_buffers_allocate(plan->ctx, parts, count, "neighbour tables"));
    for (int32_t i = 0; i < batch->index_count; i++)
        batch->indexes[i] = voxen_index_job_of(plan->unbuilt[i]);
    for (int32_t i = 0; i < batch->table_count; i++) {
        voxen_table_job *job = &batch->tables[i];
        voxen_view_table(&job->view, plan->tables[i]);
        if (!job->hash)
            job->blocks.index = voxen_index_job_of(plan->tables[i]->target).index;
    }
    return VOXEN_OK;
}

static voxen_status launch_batch(voxen_context *ctx, voxen_table_batch *batch)
{
    void *memory = voxen_scratch(ctx, carve_scratch(batch, NULL), "sorting rows");
    if (!memory)
        return VOXEN_ERR_MEMORY;
    carve_scratch(batch, memory);
    return voxen_cuda_run_table_batch(ctx, batch);
}

/* A batch with a general search reads scratch that would not last on a second stream. */
static bool can_defer(const planner *plan)
{
    for (int32_t i = 0; i < plan->batch.table_count; i++)
        if (plan->batch.tables[i].hash)
            return false;
    return voxen_cuda_may_defer(plan->ctx, VOXEN_DEFER_NEIGHBOURS);
}

static voxen_status flush(planner *plan, bool is_last)
{
    voxen_context *ctx = plan->ctx;
    voxen_table_batch *batch = &plan->batch;
    VOXEN_TRY(allocate(plan));
    const bool defers = is_last && can_defer(plan);
    if (defers)
        VOXEN_TRY(voxen_cuda_begin_aside(ctx));
    const voxen_status status = launch_batch(ctx, batch);
    VOXEN_TRY(defers ? voxen_cuda_end_aside(ctx, status) : status);
    batch->table_count = batch->index_count = batch->step_count = 0;
    return VOXEN_OK;
}

/* Where the batch has steps with these spots, or would have them if they were appended. The levels
 * of a pyramid have the same ones, and so the same keys. */
static int32_t find_steps(const voxen_table_batch *batch, const uint32_t *spots, int32_t count)
{
    for (int32_t i = 0; i < batch->table_count; i++) {
        const voxen_table_job *job = &batch->tables[i];
        const int32_t first = job->blocks.first_step;
        if (!job->hash && job->view.volume == count &&
            memcmp(batch->steps.spots + first, spots, (size_t)count * sizeof *spots) == 0)
            return first;
    }
    return batch->step_count;
}

static bool has_index(const planner *plan, const voxen_coord_set *set)
{
    for (int32_t i = 0; i < plan->batch.index_count; i++)
        if (plan->unbuilt[i] == set)
            return true;
    return set->block_index.data != NULL;
}

static voxen_status plan_block_search(planner *plan, voxen_block_search *search,
                                      const uint32_t *spots, const voxen_table *table)
{
    voxen_table_batch *batch = &plan->batch;
    const int32_t volume = table->stencil.volume;
    const bool indexed = has_index(plan, table->target);
    if (find_steps(batch, spots, volume) + volume > VOXEN_BATCH_STEPS ||
        (!indexed && batch->index_count == VOXEN_BATCH_INDEXES))
        VOXEN_TRY(flush(plan, false));
    search->first_step = (uint8_t)find_steps(batch, spots, volume);
    if (search->first_step == batch->step_count) {
        memcpy(batch->steps.spots + batch->step_count, spots, (size_t)volume * sizeof *spots);
        voxen_choose_sort_keys(batch->steps.key_bits + batch->step_count, &table->stencil,
                               VOXEN_BLOCK_DIMS);
        batch->step_count += volume;
    }
    if (!indexed)
        plan->unbuilt[batch->index_count++] = table->target;
    /* A later table or an unpooling nearly always wants this one, which is free to build now. */
    if (batch->index_count < VOXEN_BATCH_INDEXES - 1 && !has_index(plan, table->query) &&
        !(table->query->host.flags & VOXEN_SET_UNFIT_FOR_BLOCKS))
        plan->unbuilt[batch->index_count++] = table->query;
    voxen_count_route(plan->ctx, VOXEN_ROUTE_TABLE_BLOCKS);
    return VOXEN_OK;
}

static voxen_status upload_key_bits(voxen_context *ctx, const void **copy, const voxen_table *table)
{
    const size_t volume = (size_t)table->stencil.volume;
    uint16_t *key_bits = voxen_transient_allocate(ctx, volume, sizeof *key_bits, "sort keys");
    if (!key_bits)
        return VOXEN_ERR_MEMORY;
    voxen_choose_sort_keys(key_bits, &table->stencil, table->target->dims);
    const voxen_status status =
        voxen_cuda_upload(ctx, copy, key_bits, volume * sizeof *key_bits, "sort keys");
    voxen_transient_free(ctx, key_bits);
    return status;
}

static voxen_status plan_hash_search(voxen_context *ctx, const voxen_hash_search **search,
                                     const voxen_table *table)
{
    voxen_coord_set *target = table->target;
    const size_t values = (size_t)table->stencil.volume * (size_t)target->dims;
    const void *offsets, *key_bits, *copy;
    VOXEN_TRY(voxen_cuda_require_index(ctx, target));
    VOXEN_TRY(voxen_cuda_upload(ctx, &offsets, table->stencil.offsets, values * sizeof(int32_t),
                                "kernel offsets"));
    VOXEN_TRY(upload_key_bits(ctx, &key_bits, table));
    voxen_hash_search host = {table->stencil, key_bits,          target->index.data,
                              target->coords, target->host.rows, target->dims};
    host.stencil.offsets = offsets;
    VOXEN_TRY(voxen_cuda_upload(ctx, &copy, &host, sizeof host, "a stencil"));
    *search = copy;
    voxen_count_route(ctx, VOXEN_ROUTE_TABLE_HASH);
    return VOXEN_OK;
}

/* A GPU's L2 cache grows with its multiprocessors. */
static int32_t count_regions(const voxen_context *ctx, const voxen_table_job *job)
{
    enum { STRIPS_PER_MULTIPROCESSOR = 16 };
    const int32_t wanted = job->view.expected_strips /
                           (STRIPS_PER_MULTIPROCESSOR * voxen_cuda(ctx)->card.multiprocessors);
    return job->hash || wanted < 1 ? 1 : wanted < VOXEN_MOST_REGIONS ? wanted : VOXEN_MOST_REGIONS;
}

static voxen_status add_table(planner *plan, voxen_table *table)
{
    voxen_context *ctx = plan->ctx;
    if (plan->batch.table_count == VOXEN_BATCH_TABLES)
        VOXEN_TRY(flush(plan, false));
    voxen_table_job job = {.coords = table->query->coords};
    voxen_view_table(&job.view, table);

    uint32_t spots[VOXEN_BATCH_STEPS];
    if (!ctx->forced[VOXEN_ROUTE_TABLE_HASH] && voxen_fit_block_search(&job.blocks, spots, table))
        VOXEN_TRY(plan_block_search(plan, &job.blocks, spots, table));
    else
        VOXEN_TRY(plan_hash_search(ctx, &job.hash, table));
    const int32_t volume = table->stencil.volume;
    const int64_t keys = 1 << (volume < VOXEN_SORT_KEY_BITS ? volume : VOXEN_SORT_KEY_BITS);
    job.regions = count_regions(ctx, &job);
    job.bins = job.regions * (int32_t)voxen_round_up(keys, VOXEN_SCAN_CHUNK);
    plan->tables[plan->batch.table_count] = table;
    plan->batch.tables[plan->batch.table_count++] = job;
    return VOXEN_OK;
}

voxen_status voxen_cuda_build_neighbours(voxen_context *ctx, voxen_table *const *tables,
                                         int32_t count)
{
    planner plan = {.ctx = ctx};
    voxen_status status = VOXEN_OK;
    for (int32_t i = 0; i < count && status == VOXEN_OK; i++)
        status = add_table(&plan, tables[i]);
    if (status == VOXEN_OK)
        status = flush(&plan, true);
    if (status == VOXEN_OK)
        return VOXEN_OK;
    if (ctx->may_defer == VOXEN_DEFER_NEIGHBOURS)
        (void)voxen_cuda_finish_deferred(ctx, ctx->deferrals);
    for (int32_t i = 0; i < plan.batch.index_count; i++)
        voxen_buffer_free(&plan.unbuilt[i]->block_index);
    for (int32_t i = 0; i < count; i++)
        voxen_buffer_free(&tables[i]->neighbours);
    return status;
}
