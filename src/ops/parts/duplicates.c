#include "ops/parts/duplicates.h"

#include "coords/point_map.h"
#include "coords/tables.h"
#include "core/check.h"
#include "core/matrix.h"
#include "ops/parts/point_moves.h"
#include "ops/parts/reduce.h"

static voxen_status take_rows(voxen_context *ctx, voxen_matrix *matrix, int64_t rows,
                              const voxen_matrix *like)
{
    return voxen_scratch_matrix(ctx, matrix, rows, like->cols, like->dtype, "duplicate rows");
}

voxen_status voxen_site_matrix(voxen_context *ctx, voxen_matrix *sites, const voxen_matrix *rows,
                               const voxen_point_map *duplicates)
{
    *sites = *rows;
    return duplicates ? take_rows(ctx, sites, duplicates->links.voxels, rows) : VOXEN_OK;
}

voxen_status voxen_merge_duplicates(voxen_context *ctx, voxen_matrix *merged,
                                    const voxen_matrix *rows, voxen_point_map *duplicates,
                                    voxen_reduction reduction)
{
    VOXEN_TRY(voxen_site_matrix(ctx, merged, rows, duplicates));
    return duplicates ? voxen_to_voxels(ctx, duplicates, merged, rows, reduction) : VOXEN_OK;
}

/* The offset at which each row sees itself; negative unless the layer is submanifold. */
static int32_t centre_of(const voxen_maps *maps)
{
    return maps->point_maps[0] == maps->point_maps[1] ? voxen_kernel_map_centre(maps->kernel_map)
                                                      : -1;
}

static voxen_status read_first(voxen_context *ctx, voxen_point_map *duplicates)
{
    VOXEN_CHECK_NOT_NULL(ctx, duplicates);
    duplicates->reads_first = true;
    return VOXEN_OK;
}

voxen_status voxen_duplicates_read_first(voxen_context *ctx, voxen_point_map *duplicates)
{
    return VOXEN_CALL(ctx, read_first(ctx, duplicates));
}

static voxen_reduction merging_of(const voxen_maps *maps)
{
    const bool reads_first = maps->point_maps[0] && maps->point_maps[0]->reads_first;
    return reads_first || centre_of(maps) >= 0 ? VOXEN_REDUCE_FIRST : VOXEN_REDUCE_SUM;
}

static voxen_weights one_offset(const voxen_weights *weights, int32_t offset)
{
    voxen_weights part = *weights;
    part.data =
        (char *)part.data + offset * part.offset_stride * (int64_t)voxen_dtype_size(part.dtype);
    part.volume = 1;
    return part;
}

/* What each row differs from its site's first by, which is zero for most. */
static voxen_status find_excess(voxen_context *ctx, voxen_matrix *excess, const voxen_call *call,
                                const voxen_matrix *first)
{
    const voxen_matrix *in = &call->inputs[0];
    VOXEN_TRY(take_rows(ctx, excess, in->rows, in));
    return voxen_combine(ctx, &(voxen_combine_job){excess, in, first,
                                                   call->maps.point_maps[0]->links.entry_voxels,
                                                   .arithmetic = VOXEN_SUBTRACT});
}

voxen_status voxen_convolve_duplicates(voxen_context *ctx, const voxen_call *call,
                                       voxen_factor factor, const voxen_epilogue *epilogue)
{
    const voxen_maps *maps = &call->maps;
    voxen_matrix merged, sums, excess;
    VOXEN_TRY(voxen_merge_duplicates(ctx, &merged, &call->inputs[0], maps->point_maps[0],
                                     merging_of(maps)));
    if (!maps->point_maps[1])
        return voxen_convolve(ctx, maps->kernel_map, call->out, &merged, factor, epilogue);
    VOXEN_TRY(voxen_site_matrix(ctx, &sums, call->out, maps->point_maps[1]));
    VOXEN_TRY(voxen_convolve(ctx, maps->kernel_map, &sums, &merged, factor, NULL));
    VOXEN_TRY(voxen_to_points(ctx, maps->point_maps[1], call->out, &sums));
    if (centre_of(maps) >= 0) {
        const voxen_weights centre = one_offset(factor.weights, centre_of(maps));
        VOXEN_TRY(find_excess(ctx, &excess, call, &merged));
        VOXEN_TRY(voxen_convolve(ctx, NULL, call->out, &excess, (voxen_factor){.weights = &centre},
                                 &(voxen_epilogue){.residual = call->out}));
    }
    const bool finishes = epilogue->shift || epilogue->residual || epilogue->activation;
    return finishes ? voxen_affine(ctx, call->out, call->out, epilogue) : VOXEN_OK;
}

static voxen_status weight_gradient(voxen_context *ctx, const voxen_call *call,
                                    const voxen_gradients *grad, const voxen_weights *grad_weights,
                                    const voxen_matrix *grad_sums)
{
    const voxen_maps *maps = &call->maps;
    voxen_matrix merged, excess;
    VOXEN_TRY(voxen_merge_duplicates(ctx, &merged, &call->inputs[0], maps->point_maps[0],
                                     merging_of(maps)));
    VOXEN_TRY(voxen_convolve_weight_gradient(ctx, maps->kernel_map, grad_weights, NULL, &merged,
                                             grad_sums, grad->accumulate));
    if (centre_of(maps) < 0)
        return VOXEN_OK;
    const voxen_weights centre = one_offset(grad_weights, centre_of(maps));
    VOXEN_TRY(find_excess(ctx, &excess, call, &merged));
    return voxen_convolve_weight_gradient(ctx, NULL, &centre, NULL, &excess, grad->out, true);
}

static voxen_status input_gradient(voxen_context *ctx, const voxen_call *call,
                                   const voxen_gradients *grad, voxen_factor factor,
                                   const voxen_matrix *grad_sums)
{
    const voxen_maps *maps = &call->maps;
    const voxen_matrix *grad_in = grad->inputs[0];
    voxen_point_map *duplicates = maps->point_maps[0];
    if (!duplicates)
        return voxen_convolve_input_gradient(ctx, maps->kernel_map, grad_in, grad_sums, factor,
                                             grad->addend);

    voxen_matrix grad_merged, grad_excess = {0}, shared, term = *grad_in;
    VOXEN_TRY(voxen_site_matrix(ctx, &grad_merged, grad_in, duplicates));
    VOXEN_TRY(voxen_convolve_input_gradient(ctx, maps->kernel_map, &grad_merged, grad_sums, factor,
                                            NULL));
    if (centre_of(maps) >= 0) {
        const voxen_weights centre = one_offset(factor.weights, centre_of(maps));
        VOXEN_TRY(take_rows(ctx, &grad_excess, grad_in->rows, grad_in));
        VOXEN_TRY(voxen_convolve_input_gradient(ctx, NULL, &grad_excess, grad->out,
                                                (voxen_factor){.weights = &centre}, NULL));
        VOXEN_TRY(voxen_merge_duplicates(ctx, &shared, &grad_excess, duplicates, VOXEN_REDUCE_SUM));
        VOXEN_TRY(voxen_combine(ctx, &(voxen_combine_job){&grad_merged, &grad_merged, &shared,
                                                          .arithmetic = VOXEN_SUBTRACT}));
    }
    if (grad->addend)
        VOXEN_TRY(take_rows(ctx, &term, grad_in->rows, grad_in));
    VOXEN_TRY(
        voxen_to_voxels_gradient(ctx, duplicates, &term, &grad_merged, NULL, merging_of(maps)));
    if (grad_excess.data)
        VOXEN_TRY(voxen_affine(ctx, &term, &grad_excess, &(voxen_epilogue){.residual = &term}));
    return grad->addend
               ? voxen_affine(ctx, grad_in, &term, &(voxen_epilogue){.residual = grad->addend})
               : VOXEN_OK;
}

voxen_status voxen_convolve_duplicates_backward(voxen_context *ctx, const voxen_call *call,
                                                const voxen_gradients *grad, voxen_factor factor,
                                                const voxen_weights *grad_weights)
{
    voxen_matrix grad_sums;
    VOXEN_TRY(voxen_merge_duplicates(ctx, &grad_sums, grad->out, call->maps.point_maps[1],
                                     VOXEN_REDUCE_SUM));
    if (grad_weights)
        VOXEN_TRY(VOXEN_CALL(ctx, weight_gradient(ctx, call, grad, grad_weights, &grad_sums)));
    return grad->inputs[0] ? input_gradient(ctx, call, grad, factor, &grad_sums) : VOXEN_OK;
}
