/* Pair-GEMM: choosing a kernel, its tile and its number of blocks by the layer's shape. */
#include "cuda/pair/pair.h"

#include "core/dtype.h"
#include "cuda/primitives.h"
#include "cuda/vendor/vendor.h"

enum { CHUNK_CHANNELS = 8 };
enum { SMALL_SIDE = 32, MEDIUM_SIDE = 64, LARGE_SIDE = 128, WIDE_SIDE = 256 };

typedef struct pair_plan {
    voxen_route route;
    int32_t tile_rows, tile_columns;
    int32_t resident; /* Blocks that a multiprocessor holds at once. */
    int budget;
    int32_t blocks;
    int32_t partial_columns;
    size_t partial_bytes;
} pair_plan;

static voxen_route choose_route(const voxen_context *ctx, const voxen_gemm_shape *shape)
{
    const voxen_cuda_code code = voxen_cuda(ctx)->code;
    if (shape->dtype == VOXEN_F32 && voxen_splits_f32(ctx, VOXEN_ROUTE_PAIR_PLAIN))
        return VOXEN_ROUTE_PAIR_WGMMA;
    if (voxen_dtype_size(shape->dtype) != 2 || !voxen_has_mma(code) ||
        ctx->forced[VOXEN_ROUTE_PAIR_PLAIN])
        return VOXEN_ROUTE_PAIR_PLAIN;
    if (ctx->forced[VOXEN_ROUTE_PAIR_WGMMA])
        return VOXEN_ROUTE_PAIR_WGMMA;
    const bool small = shape->target_channels <= SMALL_SIDE && shape->query_channels <= SMALL_SIDE;
    return small || !code.has_wgmma || ctx->forced[VOXEN_ROUTE_PAIR_MMA] ? VOXEN_ROUTE_PAIR_MMA
                                                                         : VOXEN_ROUTE_PAIR_WGMMA;
}

static bool takes_cublas(voxen_context *ctx, const voxen_gemm_shape *shape)
{
    return ctx->forced[VOXEN_ROUTE_PAIR_CUBLAS] ||
           (!ctx->forced[VOXEN_ROUTE_PAIR_PLAIN] && voxen_cublas_is_faster(ctx, shape));
}

static pair_plan choose_tile(voxen_route route, const voxen_gemm_shape *shape)
{
    const int32_t rows = shape->target_channels, columns = shape->query_channels;
    if (route == VOXEN_ROUTE_PAIR_PLAIN)
        return (pair_plan){route, MEDIUM_SIDE, MEDIUM_SIDE, .resident = 4};
    if (route == VOXEN_ROUTE_PAIR_MMA) {
        if (rows <= SMALL_SIDE || columns <= SMALL_SIDE)
            return (pair_plan){route, SMALL_SIDE, SMALL_SIDE, .resident = 4};
        if (rows <= MEDIUM_SIDE || columns <= MEDIUM_SIDE)
            return (pair_plan){route, MEDIUM_SIDE, MEDIUM_SIDE, .resident = 2};
        return (pair_plan){route, LARGE_SIDE, LARGE_SIDE, .resident = 2};
    }
    const int32_t tile_rows = rows <= MEDIUM_SIDE ? MEDIUM_SIDE : LARGE_SIDE;
    if (tile_rows == LARGE_SIDE && columns % WIDE_SIDE == 0 && shape->dtype != VOXEN_F32)
        return (pair_plan){route, LARGE_SIDE, WIDE_SIDE, .resident = 1};
    const int32_t tile_columns = columns <= MEDIUM_SIDE ? MEDIUM_SIDE : LARGE_SIDE;
    return (pair_plan){route, tile_rows, tile_columns,
                       .resident = tile_rows == LARGE_SIDE && tile_columns == LARGE_SIDE ? 1 : 2};
}

/* The largest budget whose blocks all run at once. */
static pair_plan plan_for(const voxen_context *ctx, const voxen_gemm_shape *shape)
{
    pair_plan plan = choose_tile(choose_route(ctx, shape), shape);
    const int64_t tiles = voxen_ceil_div(shape->target_channels, plan.tile_rows) *
                          voxen_ceil_div(shape->query_channels, plan.tile_columns);
    const int64_t room = (int64_t)voxen_cuda(ctx)->multiprocessors * plan.resident;
    while (plan.budget + 1 < VOXEN_PAIR_BUDGETS &&
           voxen_pair_budget(ctx, plan.budget, 1) * tiles > room)
        plan.budget++;
    const int64_t useful =
        shape->volume * voxen_ceil_div(shape->query_rows, VOXEN_MIN_PAIRS_PER_BLOCK);
    plan.blocks = voxen_pair_budget(ctx, plan.budget, shape->volume);
    if (useful < plan.blocks)
        plan.blocks = (int32_t)useful;
    plan.partial_columns = (int32_t)voxen_round_up(shape->query_channels, VOXEN_PARTIAL_ALIGNMENT);
    plan.partial_bytes = (size_t)plan.blocks * (size_t)shape->target_channels *
                         (size_t)plan.partial_columns *
                         voxen_dtype_size(voxen_wide_dtype(shape->dtype));
    return plan;
}

static voxen_status read_side(voxen_context *ctx, voxen_pair_side *side, const voxen_matrix *matrix,
                              voxen_route route)
{
    voxen_matrix rows = *matrix;
    int32_t channels = (int32_t)matrix->cols;
    if (route != VOXEN_ROUTE_PAIR_PLAIN) {
        channels = (int32_t)voxen_round_up(channels, CHUNK_CHANNELS);
        VOXEN_TRY(matrix->dtype == VOXEN_F32 ? voxen_cuda_split(ctx, &rows, matrix)
                                             : voxen_cuda_pad(ctx, &rows, matrix));
    }
    *side = (voxen_pair_side){rows.data, rows.stride, channels};
    return VOXEN_OK;
}

voxen_status voxen_cuda_pair_gemm(voxen_context *ctx, const voxen_filter *result,
                                  const voxen_matrix *target, const voxen_matrix *query,
                                  const voxen_table *table, bool accumulate)
{
    const voxen_gemm_shape shape = {target->dtype, result->volume,      target->rows,
                                    query->rows,   result->in_channels, result->out_channels};
    if (!table && takes_cublas(ctx, &shape)) {
        const voxen_status status = voxen_explicit_pair(ctx, result, target, query, accumulate);
        if (ctx->forced[VOXEN_ROUTE_PAIR_CUBLAS] || !voxen_cublas_give_up(ctx, status))
            return status;
    }
    const pair_plan plan = plan_for(ctx, &shape);
    voxen_pair_job job = {
        .dtype = shape.dtype,
        .lists = {.volume = 1, .lists = 1, .capacity = (int32_t)query->rows},
        .blocks = plan.blocks,
        .tile_rows = plan.tile_rows,
        .tile_columns = plan.tile_columns,
        .partial_rows = shape.target_channels,
        .partial_columns = plan.partial_columns,
        .partials = voxen_scratch(ctx, plan.partial_bytes, "partial weight gradients"),
    };
    if (!job.partials)
        return VOXEN_ERR_MEMORY;
    VOXEN_TRY(read_side(ctx, &job.target, target, plan.route));
    VOXEN_TRY(read_side(ctx, &job.query, query, plan.route));
    if (table) {
        voxen_view_pairs(&job.lists, table);
        job.first_blocks = job.lists.first_blocks + (int64_t)plan.budget * (shape.volume + 1);
    }
    voxen_count_route(ctx, plan.route);
    VOXEN_TRY(plan.route == VOXEN_ROUTE_PAIR_WGMMA ? voxen_pair_wgmma(ctx, &job)
              : plan.route == VOXEN_ROUTE_PAIR_MMA ? voxen_pair_mma(ctx, &job)
                                                   : voxen_pair_plain(ctx, &job));
    return voxen_pair_sum(ctx, result, &job, accumulate);
}

size_t voxen_cuda_pair_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape)
{
    return (shape->volume == 1 && takes_cublas(ctx, shape) ? voxen_explicit_scratch(shape) : 0) +
           voxen_aligned(plan_for(ctx, shape).partial_bytes) +
           voxen_cuda_pad_scratch(shape->dtype, shape->target_rows, shape->target_channels) +
           voxen_cuda_pad_scratch(shape->dtype, shape->query_rows, shape->query_channels);
}
