/* Local pooling: reductions along a kernel map. */
#include "voxen/pool.h"

#include "coords/tables.h"
#include "core/check.h"
#include "ops/reduce.h"

static voxen_status read_lists(voxen_context *ctx, voxen_lists *lists, voxen_kernel_map *kernel_map,
                               voxen_pool_extent extent, bool by_output)
{
    if (extent == VOXEN_POOL_WINDOW)
        return voxen_window_lists(ctx, lists, kernel_map, by_output);
    if (extent == VOXEN_POOL_CELL)
        return voxen_cell_lists(ctx, lists, kernel_map, by_output);
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "extent is %d, which is not a voxen_pool_extent",
                      (int)extent);
}

static voxen_status pool(voxen_context *ctx, voxen_kernel_map *kernel_map, const voxen_matrix *out,
                         const voxen_matrix *in, voxen_reduction reduction,
                         voxen_pool_extent extent)
{
    int64_t in_rows, out_rows;
    voxen_lists lists;
    VOXEN_TRY(voxen_kernel_map_open(ctx, kernel_map, &in_rows, &out_rows));
    VOXEN_TRY(voxen_check_reduction(ctx, reduction));
    VOXEN_TRY(voxen_check_operands(ctx, (voxen_operand){"out", out, out_rows},
                                   (voxen_operand){"in", in, in_rows}));
    VOXEN_TRY(read_lists(ctx, &lists, kernel_map, extent, true));
    return voxen_reduce(ctx, out, in, &lists, reduction);
}

voxen_status voxen_pool(voxen_context *ctx, voxen_kernel_map *kernel_map, const voxen_matrix *out,
                        const voxen_matrix *in, voxen_reduction reduction, voxen_pool_extent extent)
{
    return VOXEN_CALL(ctx, pool(ctx, kernel_map, out, in, reduction, extent));
}

static voxen_status differentiate(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                  const voxen_matrix *grad_in, const voxen_matrix *grad_out,
                                  const voxen_matrix *in, voxen_reduction reduction,
                                  voxen_pool_extent extent)
{
    int64_t in_rows, out_rows;
    voxen_lists by_output, by_input;
    VOXEN_TRY(voxen_kernel_map_open(ctx, kernel_map, &in_rows, &out_rows));
    VOXEN_TRY(voxen_check_reduction(ctx, reduction));
    const voxen_operand result = {"grad_in", grad_in, in_rows};
    VOXEN_TRY(voxen_check_operands(ctx, result, (voxen_operand){"grad_out", grad_out, out_rows}));
    if (voxen_is_max(reduction))
        VOXEN_TRY(voxen_check_operands(ctx, result, (voxen_operand){"in", in, in_rows}));
    if (reduction != VOXEN_REDUCE_SUM)
        VOXEN_TRY(read_lists(ctx, &by_output, kernel_map, extent, true));
    VOXEN_TRY(read_lists(ctx, &by_input, kernel_map, extent, false));
    return voxen_reduce_gradient(ctx, grad_in, grad_out, in, &by_output, &by_input, reduction);
}

voxen_status voxen_pool_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                 const voxen_matrix *grad_in, const voxen_matrix *grad_out,
                                 const voxen_matrix *in, voxen_reduction reduction,
                                 voxen_pool_extent extent)
{
    return VOXEN_CALL(ctx,
                      differentiate(ctx, kernel_map, grad_in, grad_out, in, reduction, extent));
}
