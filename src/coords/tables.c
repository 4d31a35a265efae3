/* Which table of a kernel map serves which pass, and building those that are missing. */
#include "coords/tables.h"

#include "coords/manager.h"
#include "core/check.h"
#include "core/matrix.h"

#include <string.h>

voxen_status voxen_kernel_map_open(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                   int64_t *in_rows, int64_t *out_rows)
{
    VOXEN_CHECK_NOT_NULL(ctx, kernel_map);
    voxen_map *in = voxen_kernel_map_input(kernel_map), *out = voxen_kernel_map_output(kernel_map);
    VOXEN_TRY(voxen_manager_enter(ctx, in->manager, "kernel_map"));
    VOXEN_TRY(voxen_map_fetch(ctx, in));
    VOXEN_TRY(voxen_map_fetch(ctx, out));
    *in_rows = in->set.host.rows;
    *out_rows = out->set.host.rows;
    return VOXEN_OK;
}

bool voxen_kernel_map_is_transposed(const voxen_kernel_map *kernel_map)
{
    return kernel_map->transposed;
}

int32_t voxen_kernel_map_centre(const voxen_kernel_map *kernel_map)
{
    static const int32_t zeros[VOXEN_MAX_DIMS] = {0};
    const voxen_table *table = &kernel_map->relation->direct;
    const size_t dims = (size_t)table->query->dims;
    for (int32_t i = 0; table->query == table->target && i < table->stencil.volume; i++)
        if (memcmp(table->stencil.offsets + (size_t)i * dims, zeros, dims * sizeof *zeros) == 0)
            return i;
    return -1;
}

voxen_status voxen_check_passes(voxen_context *ctx, uint32_t passes)
{
    if (passes & ~(uint32_t)VOXEN_PASS_ALL)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "passes is 0x%x, which is not a set of VOXEN_PASS_ bits", passes);
    return VOXEN_OK;
}

static bool has_rows(const voxen_relation *relation)
{
    return relation->query->set.host.rows > 0 && relation->target->set.host.rows > 0;
}

/* Pair lists always come from the direct table, so a layer and its transpose share them. */
static voxen_table *table_for(const voxen_kernel_map *kernel_map, uint32_t pass)
{
    voxen_relation *relation = kernel_map->relation;
    if (relation->identity || !has_rows(relation))
        return NULL;
    if (pass == VOXEN_PASS_FORWARD && kernel_map->transposed)
        return &relation->reverse;
    if (pass == VOXEN_PASS_INPUT_GRADIENT && !kernel_map->transposed && !relation->symmetric)
        return &relation->reverse;
    return &relation->direct;
}

/* Distinct tables that wait for a primitive. */
typedef struct table_list {
    voxen_table **tables;
    int32_t count;
} table_list;

static void add_table(table_list *list, voxen_table *table)
{
    for (int32_t i = 0; i < list->count; i++)
        if (list->tables[i] == table)
            return;
    list->tables[list->count++] = table;
}

static void list_missing(table_list *neighbours, table_list *pairs, voxen_table *table,
                         uint32_t pass)
{
    if (table && !table->has_neighbours)
        add_table(neighbours, table);
    if (table && !table->has_pairs && pass == VOXEN_PASS_WEIGHT_GRADIENT)
        add_table(pairs, table);
}

static voxen_status run_builders(voxen_context *ctx, table_list neighbours, table_list pairs)
{
    const voxen_primitives *primitives = ctx->primitives;
    if (neighbours.count > 0)
        VOXEN_TRY(VOXEN_CALL(
            ctx, primitives->build_neighbours(ctx, neighbours.tables, neighbours.count)));
    for (int32_t i = 0; i < neighbours.count; i++)
        neighbours.tables[i]->has_neighbours = true;
    if (pairs.count > 0 && primitives->build_pairs)
        VOXEN_TRY(VOXEN_CALL(ctx, primitives->build_pairs(ctx, pairs.tables, pairs.count)));
    for (int32_t i = 0; i < pairs.count; i++)
        pairs.tables[i]->has_pairs = true;
    return VOXEN_OK;
}

static voxen_status build(voxen_context *ctx, voxen_manager *manager, table_list neighbours,
                          table_list pairs)
{
    if (neighbours.count == 0 && pairs.count == 0)
        return VOXEN_OK;
    const voxen_status status = run_builders(ctx, neighbours, pairs);
    voxen_manager_mark_built(ctx, manager); /* Part of the work may stand even after a failure. */
    return status;
}

static voxen_status build_one(voxen_context *ctx, const voxen_kernel_map *kernel_map,
                              voxen_table *table, uint32_t pass)
{
    voxen_table *slots[2];
    table_list neighbours = {&slots[0], 0}, pairs = {&slots[1], 0};
    list_missing(&neighbours, &pairs, table, pass);
    return build(ctx, kernel_map->relation->query->manager, neighbours, pairs);
}

voxen_status voxen_plan_pass(voxen_context *ctx, voxen_pass_plan *plan,
                             voxen_kernel_map *kernel_map, uint32_t pass)
{
    *plan = (voxen_pass_plan){0};
    if (!kernel_map)
        return VOXEN_OK;
    int64_t in_rows, out_rows;
    VOXEN_TRY(voxen_kernel_map_open(ctx, kernel_map, &in_rows, &out_rows));
    voxen_table *table = table_for(kernel_map, pass);
    plan->table = table;
    plan->mirrored = pass == VOXEN_PASS_INPUT_GRADIENT && !kernel_map->transposed &&
                     kernel_map->relation->symmetric;
    plan->gathers_output = pass == VOXEN_PASS_WEIGHT_GRADIENT ? kernel_map->transposed
                                                              : pass == VOXEN_PASS_INPUT_GRADIENT;
    return build_one(ctx, kernel_map, table, pass);
}

static voxen_status prepare(voxen_context *ctx, voxen_kernel_map *const *kernel_maps, int32_t count,
                            uint32_t passes)
{
    VOXEN_TRY(voxen_check_passes(ctx, passes));
    if (count < 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "count is %d; it must not be negative", count);
    if (count == 0)
        return VOXEN_OK;
    VOXEN_CHECK_NOT_NULL(ctx, kernel_maps);
    for (int32_t i = 0; i < count; i++) {
        int64_t in_rows, out_rows;
        VOXEN_TRY(voxen_kernel_map_open(ctx, kernel_maps[i], &in_rows, &out_rows));
        if (kernel_maps[i]->relation->query->manager != kernel_maps[0]->relation->query->manager)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "kernel maps 0 and %d belong to different managers", i);
    }
    /* A kernel map has two tables, and pair lists for one of them. */
    voxen_table **slots =
        voxen_transient_allocate(ctx, 3 * (size_t)count, sizeof(voxen_table *), "a list of tables");
    if (!slots)
        return VOXEN_ERR_MEMORY;
    table_list pairs = {slots, 0}, neighbours = {slots + count, 0};
    for (int32_t i = 0; i < count; i++)
        for (uint32_t pass = 1; pass < VOXEN_PASS_ALL; pass *= 2)
            if (passes & pass)
                list_missing(&neighbours, &pairs, table_for(kernel_maps[i], pass), pass);
    const voxen_status status =
        build(ctx, kernel_maps[0]->relation->query->manager, neighbours, pairs);
    voxen_transient_free(ctx, slots);
    return status;
}

voxen_status voxen_kernel_map_prepare(voxen_context *ctx, voxen_kernel_map *const *kernel_maps,
                                      int32_t count, uint32_t passes)
{
    return VOXEN_CALL(ctx, prepare(ctx, kernel_maps, count, passes));
}

static voxen_status export_neighbours(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                      const voxen_matrix *neighbours)
{
    int64_t in_rows, out_rows;
    VOXEN_TRY(voxen_kernel_map_open(ctx, kernel_map, &in_rows, &out_rows));
    VOXEN_TRY(voxen_check_matrix(ctx, "neighbours", neighbours, out_rows,
                                 voxen_kernel_map_volume(kernel_map), VOXEN_I32));
    voxen_relation *relation = kernel_map->relation;
    if (!has_rows(relation))
        return voxen_fill_no_row(ctx, neighbours);
    voxen_table *table = kernel_map->transposed ? &relation->reverse : &relation->direct;
    VOXEN_TRY(build_one(ctx, kernel_map, table, VOXEN_PASS_FORWARD));
    return ctx->primitives->export_neighbours(ctx, neighbours, table);
}

voxen_status voxen_kernel_map_neighbours(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                         const voxen_matrix *neighbours)
{
    return VOXEN_CALL(ctx, export_neighbours(ctx, kernel_map, neighbours));
}
