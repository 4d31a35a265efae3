/* Local pooling: reductions along a kernel map. */
#include "voxen/pool.h"

#include "coords/tables.h"
#include "core/check.h"
#include "ops/layer/window.h"
#include "ops/parts/duplicates.h"
#include "ops/parts/point_moves.h"
#include "ops/parts/reduce.h"

static const voxen_epilogue NO_EPILOGUE = {0};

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

static voxen_status reduce(voxen_context *ctx, voxen_kernel_map *kernel_map,
                           const voxen_matrix *out, const voxen_matrix *in,
                           voxen_reduction reduction, voxen_pool_extent extent,
                           const voxen_epilogue *epilogue)
{
    voxen_lists lists;
    VOXEN_TRY(read_lists(ctx, &lists, kernel_map, extent, true));
    return voxen_reduce_and_finish(ctx, out, in, &lists, reduction, epilogue);
}

static voxen_status reduce_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                    const voxen_matrix *grad_in, const voxen_matrix *grad_out,
                                    const voxen_matrix *in, voxen_reduction reduction,
                                    voxen_pool_extent extent)
{
    voxen_lists by_output, by_input;
    if (reduction != VOXEN_REDUCE_SUM)
        VOXEN_TRY(read_lists(ctx, &by_output, kernel_map, extent, true));
    VOXEN_TRY(read_lists(ctx, &by_input, kernel_map, extent, false));
    return voxen_reduce_gradient(ctx, grad_in, grad_out, in, &by_output, &by_input, reduction);
}

typedef struct pool_config {
    int32_t reduction;
    bool by_cell;
} pool_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_INTEGER(pool_config, reduction, 0, VOXEN_REDUCE_MAX_TIES, VOXEN_REDUCE_MEAN),
    VOXEN_FLAG(pool_config, by_cell),
    {0},
};

static voxen_pool_extent extent_of(const pool_config *config)
{
    return config->by_cell ? VOXEN_POOL_CELL : VOXEN_POOL_WINDOW;
}

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    const pool_config *config = layer->config;
    layer->reads_cells = config->by_cell;
    return voxen_configure_reducing(ctx, layer);
}

/* The rows of one site are first reduced to one, in the same way. Each gets its site's result. */
static voxen_status forward(voxen_context *ctx, const voxen_call *call)
{
    const pool_config *config = call->layer->config;
    voxen_point_map *duplicates = call->maps.point_maps[1];
    voxen_matrix merged, sites;
    VOXEN_TRY(voxen_merge_duplicates(ctx, &merged, &call->inputs[0], call->maps.point_maps[0],
                                     config->reduction));
    VOXEN_TRY(voxen_site_matrix(ctx, &sites, call->out, duplicates));
    VOXEN_TRY(reduce(ctx, call->maps.kernel_map, &sites, &merged, config->reduction,
                     extent_of(config), duplicates ? &NO_EPILOGUE : &call->epilogue));
    if (!duplicates)
        return VOXEN_OK;
    VOXEN_TRY(voxen_to_points(ctx, duplicates, call->out, &sites));
    return voxen_finish_in_place(ctx, call->out, &call->epilogue);
}

static voxen_status backward(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad)
{
    const pool_config *config = call->layer->config;
    voxen_point_map *duplicates = call->maps.point_maps[0];
    voxen_matrix merged = {0}, grad_merged, grad_sites;
    VOXEN_TRY(voxen_merge_duplicates(ctx, &grad_sites, grad->out, call->maps.point_maps[1],
                                     VOXEN_REDUCE_SUM));
    if (call->layer->backward_reads_inputs)
        VOXEN_TRY(
            voxen_merge_duplicates(ctx, &merged, &call->inputs[0], duplicates, config->reduction));
    VOXEN_TRY(voxen_site_matrix(ctx, &grad_merged, grad->inputs[0], duplicates));
    VOXEN_TRY(reduce_gradient(ctx, call->maps.kernel_map, &grad_merged, &grad_sites, &merged,
                              config->reduction, extent_of(config)));
    return duplicates ? voxen_to_voxels_gradient(ctx, duplicates, grad->inputs[0], &grad_merged,
                                                 &call->inputs[0], config->reduction)
                      : VOXEN_OK;
}

const voxen_operator voxen_op_pool = {
    .info = {"pool", "Reduces each channel within a window", NULL, 1, 1, VOXEN_FLOW_WINDOW,
             attributes},
    .config_size = sizeof(pool_config),
    .onto = VOXEN_ONTO_OPTIONAL,
    .locate = voxen_locate_window,
    .infers_with_epilogue = true,
    .configure = configure,
    .forward = forward,
    .backward = backward,
};

/* The same as calls of their own. */

static voxen_status pool(voxen_context *ctx, voxen_kernel_map *kernel_map, const voxen_matrix *out,
                         const voxen_matrix *in, voxen_reduction reduction,
                         voxen_pool_extent extent)
{
    int64_t in_rows, out_rows;
    VOXEN_TRY(voxen_kernel_map_open(ctx, kernel_map, &in_rows, &out_rows));
    VOXEN_TRY(voxen_check_reduction(ctx, reduction));
    VOXEN_TRY(voxen_check_operands(ctx, (voxen_operand){"out", out, out_rows},
                                   (voxen_operand){"in", in, in_rows}));
    return reduce(ctx, kernel_map, out, in, reduction, extent, &NO_EPILOGUE);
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
    VOXEN_TRY(voxen_kernel_map_open(ctx, kernel_map, &in_rows, &out_rows));
    VOXEN_TRY(voxen_check_reduction(ctx, reduction));
    const voxen_operand result = {"grad_in", grad_in, in_rows};
    VOXEN_TRY(voxen_check_operands(ctx, result, (voxen_operand){"grad_out", grad_out, out_rows}));
    if (voxen_is_max(reduction))
        VOXEN_TRY(voxen_check_operands(ctx, result, (voxen_operand){"in", in, in_rows}));
    return reduce_gradient(ctx, kernel_map, grad_in, grad_out, in, reduction, extent);
}

voxen_status voxen_pool_gradient(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                 const voxen_matrix *grad_in, const voxen_matrix *grad_out,
                                 const voxen_matrix *in, voxen_reduction reduction,
                                 voxen_pool_extent extent)
{
    return VOXEN_CALL(ctx,
                      differentiate(ctx, kernel_map, grad_in, grad_out, in, reduction, extent));
}
