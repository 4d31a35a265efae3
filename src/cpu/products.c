/* The matrix products by their groups: a depthwise layer has kernels of its own, and any other runs
 * one group after another. */
#include "cpu/products.h"

#include "core/matrix.h"

static bool is_depthwise(const voxen_packed *packed)
{
    return voxen_is_depthwise(packed->in_channels, packed->out_channels);
}

/* The groups follow each other in memory. A depthwise layer's make up a single one. */
static voxen_packed packed_group(const voxen_packed *packed, int32_t group)
{
    voxen_packed part = *packed;
    part.groups = 1;
    if (is_depthwise(packed))
        part.out_channels = packed->groups;
    part.bytes = voxen_aligned(voxen_cpu_dense_bytes(&part));
    if (group > 0)
        part.data = (char *)part.data + (size_t)group * part.bytes;
    return part;
}

static voxen_filter filter_group(const voxen_filter *filter, int32_t group)
{
    voxen_filter part = *filter;
    part.groups = 1;
    part.data = voxen_element(filter->data, filter->dtype, group * filter->group_stride);
    return part;
}

static voxen_matrix columns_of(const voxen_matrix *matrix, int32_t group, int64_t channels)
{
    return voxen_columns(matrix, group * channels, channels);
}

void voxen_cpu_plan_packed(voxen_context *ctx, voxen_packed *packed)
{
    packed->kernel = (int32_t)voxen_cpu_route(ctx);
    packed->bytes =
        packed_group(packed, 0).bytes * (is_depthwise(packed) ? 1 : (size_t)packed->groups);
}

voxen_status voxen_cpu_pack(voxen_context *ctx, const voxen_packed *packed,
                            const voxen_filter *filter)
{
    for (int32_t group = 0; group < (is_depthwise(packed) ? 1 : packed->groups); group++) {
        const voxen_packed to = packed_group(packed, group);
        voxen_filter from = filter_group(filter, group);
        if (is_depthwise(packed)) {
            from.out_channels = filter->groups;
            from.out_stride = filter->group_stride;
        }
        voxen_cpu_pack_dense(ctx, &to, &from);
    }
    return VOXEN_OK;
}

static voxen_status gather_group(voxen_context *ctx, const voxen_matrix *out,
                                 const voxen_matrix *in, const voxen_table *table,
                                 const voxen_packed *packed, const voxen_epilogue *epilogue,
                                 int32_t group)
{
    const voxen_packed weights = packed_group(packed, group);
    const voxen_matrix out_part = columns_of(out, group, packed->out_channels);
    const voxen_matrix in_part = columns_of(in, group, packed->in_channels);
    voxen_matrix residual;
    const voxen_epilogue finish =
        voxen_epilogue_within(epilogue, &residual, (voxen_span){0, out->rows},
                              (int64_t)group * packed->out_channels, &out_part);
    return voxen_cpu_gather_dense(ctx, &out_part, &in_part, table, &weights, &finish);
}

voxen_status voxen_cpu_gather_gemm(voxen_context *ctx, const voxen_matrix *out,
                                   const voxen_matrix *in, const voxen_table *table,
                                   const voxen_packed *packed, const voxen_epilogue *epilogue)
{
    if (is_depthwise(packed))
        return voxen_cpu_gather_depthwise(ctx, out, in, table, packed, epilogue);
    for (int32_t group = 0; group < packed->groups; group++)
        VOXEN_TRY(VOXEN_CALL(ctx, gather_group(ctx, out, in, table, packed, epilogue, group)));
    return VOXEN_OK;
}

voxen_status voxen_cpu_pair_gemm(voxen_context *ctx, const voxen_filter *result,
                                 const voxen_matrix *target, const voxen_matrix *query,
                                 const voxen_table *table, bool accumulate)
{
    if (voxen_is_depthwise(result->in_channels, result->out_channels))
        return voxen_cpu_pair_depthwise(ctx, result, target, query, table, accumulate);
    for (int32_t group = 0; group < result->groups; group++) {
        const voxen_filter part = filter_group(result, group);
        const voxen_matrix target_part = columns_of(target, group, result->in_channels);
        const voxen_matrix query_part = columns_of(query, group, result->out_channels);
        VOXEN_TRY(VOXEN_CALL(
            ctx, voxen_cpu_pair_dense(ctx, &part, &target_part, &query_part, table, accumulate)));
    }
    return VOXEN_OK;
}

size_t voxen_cpu_gather_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape)
{
    return voxen_is_depthwise(shape->target_channels, shape->query_channels)
               ? voxen_cpu_depthwise_scratch(ctx, shape->groups)
               : voxen_cpu_gather_dense_scratch(ctx, shape);
}

size_t voxen_cpu_pair_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape)
{
    return voxen_is_depthwise(shape->target_channels, shape->query_channels)
               ? voxen_cpu_depthwise_scratch(ctx, shape->groups)
               : voxen_cpu_pair_dense_scratch(ctx, shape);
}
