#include "core/box_tree.h"

enum { MOST_DEPTH = 16, MOST_CODE_BITS = 62 };

static voxen_status allocate(voxen_context *ctx, voxen_box_tree *tree, int32_t count)
{
    tree->counts[0] = count;
    tree->points = voxen_scratch(ctx, (size_t)count * sizeof *tree->points, "a search tree");
    for (int32_t level = 0; tree->points; level++) {
        count = tree->counts[1 + level] = (int32_t)voxen_ceil_div(count, VOXEN_BRANCHES);
        tree->boxes[level] = voxen_scratch(ctx, (size_t)count * sizeof(voxen_box), "a search tree");
        tree->root_level = level;
        if (!tree->boxes[level])
            break;
        if (count == 1 && level >= VOXEN_BUCKET_LEVEL)
            return VOXEN_OK;
    }
    return VOXEN_ERR_MEMORY;
}

static voxen_status fill(voxen_context *ctx, const voxen_box_tree *tree,
                         const voxen_point_batch *points, const int32_t *order,
                         voxen_stage_runner *run)
{
    voxen_tree_stage stage = {*tree, VOXEN_LAY_POINTS, *points, .order = order};
    VOXEN_TRY(run(ctx, &stage, tree->counts[0]));
    for (stage.step = VOXEN_BOUND_LEVEL; stage.level <= tree->root_level; stage.level++)
        VOXEN_TRY(run(ctx, &stage, tree->counts[1 + stage.level]));
    return VOXEN_OK;
}

static voxen_status find_cells(voxen_context *ctx, voxen_box_tree *tree, int which,
                               const voxen_point_batch *batch, voxen_stage_runner *run)
{
    const int32_t rows = (int32_t)batch->points.rows, items = (int32_t)batch->starts.rows - 1;
    const size_t cell_words = (size_t)rows * VOXEN_CURVE_COLUMNS;
    int32_t *cells = voxen_scratch(
        ctx, (cell_words + (size_t)rows + (size_t)items + 1) * sizeof *cells, "a search tree");
    if (!cells)
        return VOXEN_ERR_MEMORY;
    const int32_t depth = (MOST_CODE_BITS - voxen_bit_length((uint64_t)items)) / VOXEN_CURVE_AXES;
    tree->curves[which] = (voxen_curve_job){cells,
                                            .rows = rows,
                                            .items = items,
                                            .tensor_stride = {1, 1, 1},
                                            .curve = VOXEN_CURVE_HILBERT,
                                            .depth = depth < MOST_DEPTH ? depth : MOST_DEPTH,
                                            .order = cells + cell_words,
                                            .starts = cells + cell_words + rows};
    return run(ctx, &(voxen_tree_stage){*tree, VOXEN_FIND_CELLS, *batch, .cells = cells}, rows);
}

/* A first tree, of the points as they come, gives the bounds for the cells. */
voxen_status voxen_build_box_tree(voxen_context *ctx, voxen_box_tree *tree,
                                  const voxen_point_batch *points, const voxen_point_batch *queries,
                                  voxen_stage_runner *run)
{
    *tree = (voxen_box_tree){0};
    VOXEN_TRY(allocate(ctx, tree, (int32_t)points->points.rows));
    VOXEN_TRY(fill(ctx, tree, points, NULL, run));
    VOXEN_TRY(find_cells(ctx, tree, 0, points, run));
    if (queries)
        VOXEN_TRY(find_cells(ctx, tree, 1, queries, run));
    VOXEN_TRY(
        VOXEN_CALL(ctx, ctx->primitives->sort_along_curves(ctx, tree->curves, queries ? 2 : 1)));
    return fill(ctx, tree, points, tree->curves[0].order, run);
}
