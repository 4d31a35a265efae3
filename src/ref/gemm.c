/* The two matrix products. Packed weights are f64 [groups][volume][in][out]. */
#include "ref/ref.h"

#include <string.h>

static int64_t filter_index(const voxen_filter *filter, int64_t group, int64_t j, int64_t i,
                            int64_t o)
{
    return group * filter->group_stride + j * filter->offset_stride + i * filter->in_stride +
           o * filter->out_stride;
}

static double round_to(voxen_dtype dtype, double value)
{
    union {
        double f64;
        float f32;
        uint16_t half;
    } element;
    voxen_store(&element, dtype, 0, value);
    return voxen_load(&element, dtype, 0);
}

static void add_multiple(double *restrict sums, double factor, const double *restrict values,
                         int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sums[i] += factor * values[i];
}

void voxen_ref_plan_packed(voxen_context *ctx, voxen_packed *packed)
{
    (void)ctx;
    packed->bytes = (size_t)packed->groups * (size_t)packed->volume * (size_t)packed->in_channels *
                    (size_t)packed->out_channels * sizeof(double);
}

voxen_status voxen_ref_pack(voxen_context *ctx, const voxen_packed *packed,
                            const voxen_filter *filter)
{
    (void)ctx;
    double *next = packed->data;
    for (int32_t group = 0; group < filter->groups; group++)
        for (int32_t j = 0; j < filter->volume; j++)
            for (int32_t i = 0; i < filter->in_channels; i++)
                for (int32_t o = 0; o < filter->out_channels; o++)
                    *next++ =
                        round_to(packed->dtype, voxen_load(filter->data, filter->dtype,
                                                           filter_index(filter, group, j, i, o)));
    return VOXEN_OK;
}

size_t voxen_ref_gather_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape)
{
    (void)ctx;
    return voxen_aligned((size_t)shape->groups * (size_t)shape->query_channels * sizeof(double));
}

voxen_status voxen_ref_gather_gemm(voxen_context *ctx, const voxen_matrix *out,
                                   const voxen_matrix *in, const voxen_table *table,
                                   const voxen_packed *packed, const voxen_epilogue *epilogue)
{
    const double *weights = packed->data;
    const int64_t ins = packed->in_channels, outs = packed->out_channels;
    const size_t row_bytes = (size_t)out->cols * sizeof(double);
    double *sums = voxen_scratch(ctx, row_bytes, "a row of sums");
    if (!sums)
        return VOXEN_ERR_MEMORY;
    for (int64_t row = 0; row < out->rows; row++) {
        memset(sums, 0, row_bytes);
        for (int32_t j = 0; j < packed->volume; j++) {
            const int64_t neighbour = voxen_ref_neighbour(table, row, j);
            if (neighbour == VOXEN_NO_ROW)
                continue;
            for (int64_t col = 0; col < in->cols; col++) {
                const int64_t group = col / ins, i = col % ins;
                add_multiple(sums + group * outs, voxen_ref_get(in, neighbour, col),
                             weights + ((group * packed->volume + j) * ins + i) * outs, outs);
            }
        }
        for (int64_t o = 0; o < out->cols; o++)
            voxen_ref_finish(out, row, o, sums[o], epilogue);
    }
    return VOXEN_OK;
}

/* The sums of one offset, and one query row. */
static size_t pair_bytes(const voxen_gemm_shape *shape)
{
    return (size_t)shape->groups * ((size_t)shape->target_channels + 1) *
           (size_t)shape->query_channels * sizeof(double);
}

size_t voxen_ref_pair_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape)
{
    (void)ctx;
    return voxen_aligned(pair_bytes(shape));
}

voxen_status voxen_ref_pair_gemm(voxen_context *ctx, const voxen_filter *result,
                                 const voxen_matrix *target, const voxen_matrix *query,
                                 const voxen_table *table, bool accumulate)
{
    const voxen_gemm_shape shape = voxen_pair_shape(result, target, query);
    const int64_t ins = result->in_channels, outs = result->out_channels;
    const size_t bytes = pair_bytes(&shape);
    double *sums = voxen_scratch(ctx, bytes, "the sums of a weight gradient");
    if (!sums)
        return VOXEN_ERR_MEMORY;
    double *query_row = sums + target->cols * outs;
    for (int32_t j = 0; j < result->volume; j++) {
        memset(sums, 0, bytes);
        for (int64_t row = 0; row < query->rows; row++) {
            const int64_t neighbour = voxen_ref_neighbour(table, row, j);
            if (neighbour == VOXEN_NO_ROW)
                continue;
            for (int64_t o = 0; o < query->cols; o++)
                query_row[o] = voxen_ref_get(query, row, o);
            for (int64_t col = 0; col < target->cols; col++)
                add_multiple(sums + col * outs, voxen_ref_get(target, neighbour, col),
                             query_row + col / ins * outs, outs);
        }
        for (int64_t col = 0; col < target->cols; col++)
            for (int64_t o = 0; o < outs; o++)
                voxen_ref_put(result->data, result->dtype,
                              filter_index(result, col / ins, j, col % ins, o),
                              sums[col * outs + o], accumulate);
    }
    return VOXEN_OK;
}
