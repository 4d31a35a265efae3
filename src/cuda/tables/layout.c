/* Where the arrays of a table and of its pair lists lie in their buffers. */
#include "cuda/tables/table.h"

voxen_table_view voxen_identity_table(int64_t rows, const voxen_coord_set *set)
{
    const int32_t *true_rows = voxen_true_rows(set);
    return (voxen_table_view){.rows = (int32_t)rows,
                              .volume = 1,
                              .words = 1,
                              .strips = voxen_strips_for((int32_t)rows),
                              .true_rows = true_rows,
                              .expected_strips =
                                  voxen_strips_for(true_rows ? set->expected_rows : (int32_t)rows)};
}

size_t voxen_view_table(voxen_table_view *view, const voxen_table *table)
{
    *view = voxen_identity_table(table->query->host.rows, table->query);
    view->volume = table->stencil.volume;
    view->words = (int32_t)voxen_ceil_div(view->volume, VOXEN_MASK_BITS);
    const size_t row_bytes = (size_t)view->rows * sizeof(int32_t);
    const size_t strips = (size_t)view->strips, words = (size_t)view->words;
    const size_t place_bytes = strips * VOXEN_STRIP_ROWS * sizeof(int32_t);

    void *buffer = table->neighbours.data;
    size_t used = 0;
    view->row_masks = voxen_carve(buffer, &used, words * row_bytes);
    view->places = voxen_carve(buffer, &used, row_bytes);
    view->sorted_rows = voxen_carve(buffer, &used, place_bytes);
    view->strip_masks = voxen_carve(buffer, &used, strips * words * sizeof(uint32_t));
    for (size_t height = 1; height <= VOXEN_MAX_TILE_STRIPS; height++)
        view->tiles[height - 1] = voxen_carve(buffer, &used, strips / height * sizeof(voxen_tile));
    view->sources = voxen_carve(buffer, &used, (size_t)view->volume * place_bytes);
    return used;
}

static bool is_own_mirror(const voxen_table *table)
{
    const voxen_stencil *stencil = &table->stencil;
    const int64_t dims = table->query->dims, last = stencil->volume - 1;
    if (table->query != table->target)
        return false;
    for (int64_t axis = 0; axis < dims; axis++) {
        if (stencil->scale[axis] != 1)
            return false;
        for (int64_t j = 0; 2 * j <= last; j++)
            if (stencil->offsets[j * dims + axis] !=
                -(int64_t)stencil->offsets[(last - j) * dims + axis])
                return false;
    }
    return true;
}

size_t voxen_view_pairs(voxen_pairs_view *view, const voxen_table *table)
{
    const int32_t query_rows = table->query->host.rows, target_rows = table->target->host.rows;
    view->volume = table->stencil.volume;
    view->lists = is_own_mirror(table) ? (view->volume + 1) / 2 : view->volume;
    view->capacity = query_rows < target_rows ? query_rows : target_rows;
    const size_t lists = (size_t)view->lists;

    void *buffer = table->pairs.data;
    size_t used = 0;
    view->counts = voxen_carve(buffer, &used, lists * sizeof(int32_t));
    view->first_blocks = voxen_carve(
        buffer, &used, VOXEN_PAIR_BUDGETS * ((size_t)view->volume + 1) * sizeof(int32_t));
    view->pairs = voxen_carve(buffer, &used, lists * (size_t)view->capacity * sizeof(voxen_pair));
    return used;
}

int32_t voxen_pair_budget(const voxen_context *ctx, int budget, int32_t volume)
{
    static const int32_t twelfths[VOXEN_PAIR_BUDGETS] = {96, 48, 24, 12, 8, 6, 4, 3};
    const int32_t blocks = voxen_cuda(ctx)->card.multiprocessors * twelfths[budget] / 12;
    return blocks > volume ? blocks : volume;
}
