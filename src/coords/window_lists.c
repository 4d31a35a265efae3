/* A kernel map as lists of rows, for the operators that are no matrix products. */
#include "coords/manager.h"
#include "coords/tables.h"

static voxen_status link_cells(voxen_context *ctx, voxen_relation *relation)
{
    voxen_links *cells = &relation->cells;
    voxen_map *coarse = relation->query;
    voxen_matrix fine;
    VOXEN_TRY(voxen_map_coordinates(ctx, relation->target, &fine));
    if (!ctx->primitives->find_parents || !coarse->set.block_index.data || fine.rows == 0) {
        const voxen_site_job job = {&fine, .count = fine.rows, .voxelizer.snap = true};
        return voxen_links_locate(ctx, cells, coarse, job);
    }
    *cells = (voxen_links){fine.rows, coarse->set.host.rows, fine.rows, .width = 1};
    VOXEN_TRY(voxen_links_allocate(ctx, cells, VOXEN_I32));
    const voxen_status status = ctx->primitives->find_parents(ctx, cells->entry_voxels,
                                                              &relation->target->set, &coarse->set);
    voxen_manager_mark_built(ctx, coarse->manager);
    return status;
}

static voxen_status require_cells(voxen_context *ctx, voxen_relation *relation)
{
    if (relation->cells.width)
        return VOXEN_OK;
    const voxen_status status = VOXEN_CALL(ctx, link_cells(ctx, relation));
    if (status != VOXEN_OK)
        voxen_links_free(relation->query->manager, &relation->cells);
    return status;
}

voxen_status voxen_cell_lists(voxen_context *ctx, voxen_lists *lists, voxen_kernel_map *kernel_map,
                              bool by_output)
{
    voxen_relation *relation = kernel_map->relation;
    voxen_manager *manager = relation->query->manager;
    VOXEN_TRY(require_cells(ctx, relation));
    return by_output != kernel_map->transposed
               ? voxen_links_by_voxel(ctx, manager, lists, &relation->cells)
               : voxen_links_by_point(ctx, manager, lists, &relation->cells);
}

voxen_status voxen_window_lists(voxen_context *ctx, voxen_lists *lists,
                                voxen_kernel_map *kernel_map, bool by_output)
{
    voxen_relation *relation = kernel_map->relation;
    const bool by_query = by_output != kernel_map->transposed;
    const int64_t rows = (by_query ? relation->query : relation->target)->set.host.rows;
    const int32_t volume = relation->direct.stencil.volume;
    voxen_buffer *buffer = by_query ? &relation->query_windows : &relation->target_windows;
    if (!buffer->data && rows > 0) {
        VOXEN_TRY(voxen_buffer_allocate(ctx, buffer, (size_t)(rows * volume) * sizeof(int32_t),
                                        "the windows of a kernel map"));
        const voxen_matrix table = voxen_device_matrix(ctx, buffer->data, rows, volume, VOXEN_I32);
        const voxen_status status = voxen_kernel_map_neighbours(
            ctx, by_query ? &relation->plain : &relation->transposed, &table);
        if (status != VOXEN_OK)
            voxen_buffer_free(buffer);
        VOXEN_TRY(status);
        voxen_manager_mark_built(ctx, relation->query->manager);
    }
    *lists = (voxen_lists){.form = VOXEN_LISTS_ROWS,
                           .count = rows,
                           .size = rows * volume,
                           .width = volume,
                           .rows = buffer->data,
                           .tags_are_columns = true};
    return VOXEN_OK;
}
