/* Gather-GEMM: choosing a kernel and its tile by the layer's shape. */
#include "cuda/gather/gather.h"

#include "cuda/primitives.h"
#include "cuda/vendor/vendor.h"

enum { CHUNK_CHANNELS = 8, MAX_TILE_COLUMNS = 128 };

static voxen_route choose_route(const voxen_context *ctx, const voxen_packed *packed)
{
    const voxen_cuda_code code = voxen_cuda(ctx)->code;
    if (ctx->forced[VOXEN_ROUTE_GATHER_CUBLAS])
        return VOXEN_ROUTE_GATHER_CUBLAS;
    if (packed->dtype == VOXEN_F32 && voxen_splits_f32(ctx, VOXEN_ROUTE_GATHER_PLAIN))
        return VOXEN_ROUTE_GATHER_WGMMA;
    if (voxen_dtype_size(packed->dtype) != 2 || !voxen_has_mma(code) ||
        ctx->forced[VOXEN_ROUTE_GATHER_PLAIN])
        return VOXEN_ROUTE_GATHER_PLAIN;
    if (ctx->forced[VOXEN_ROUTE_GATHER_WGMMA])
        return VOXEN_ROUTE_GATHER_WGMMA;
    if (ctx->forced[VOXEN_ROUTE_GATHER_MMA])
        return VOXEN_ROUTE_GATHER_MMA;
    /* The register kernel gathers again for each group of columns, but folds narrow offsets. */
    if (packed->in_channels <= VOXEN_NARROW_PANEL &&
        (packed->out_channels <= VOXEN_COLUMN_GROUP ||
         (packed->in_channels <= VOXEN_NARROW_PANEL / 2 && packed->volume > 1) ||
         ctx->forced[VOXEN_ROUTE_GATHER_REGISTER]))
        return VOXEN_ROUTE_GATHER_REGISTER;
    return code.has_wgmma ? VOXEN_ROUTE_GATHER_WGMMA : VOXEN_ROUTE_GATHER_MMA;
}

static bool takes_cublas(voxen_context *ctx, const voxen_gemm_shape *shape)
{
    return ctx->forced[VOXEN_ROUTE_GATHER_CUBLAS] ||
           (!ctx->forced[VOXEN_ROUTE_GATHER_PLAIN] && voxen_cublas_is_faster(ctx, shape));
}

voxen_weight_layout voxen_weight_layout_of(const voxen_packed *packed)
{
    voxen_weight_layout layout = {
        .offset_depth = (int32_t)voxen_round_up(packed->in_channels, VOXEN_NARROW_PANEL),
        .columns = (int32_t)voxen_round_up(packed->out_channels, VOXEN_COLUMN_GROUP),
        .swizzled = packed->route != VOXEN_ROUTE_GATHER_REGISTER,
    };
    const bool is_split = packed->dtype == VOXEN_F32;
    layout.panel_width = !is_split && layout.offset_depth % VOXEN_WIDE_PANEL == 0
                             ? VOXEN_WIDE_PANEL
                             : VOXEN_NARROW_PANEL;
    layout.offset_depth *= is_split ? VOXEN_SPLIT_PARTS : 1;
    while (!layout.swizzled && layout.offset_depth > CHUNK_CHANNELS &&
           layout.offset_depth >= 2 * packed->in_channels)
        layout.offset_depth /= 2;
    layout.panels =
        voxen_ceil_div((int64_t)packed->volume * layout.offset_depth, layout.panel_width);
    return layout;
}

void voxen_cuda_plan_packed(voxen_context *ctx, voxen_packed *packed)
{
    packed->route = choose_route(ctx, packed);
    packed->bytes = (size_t)packed->volume * (size_t)packed->in_channels *
                    (size_t)packed->out_channels * voxen_dtype_size(packed->dtype);
    if (voxen_has_panels(packed)) {
        const voxen_weight_layout layout = voxen_weight_layout_of(packed);
        packed->bytes =
            (size_t)(layout.panels * layout.columns * layout.panel_width) * sizeof(uint16_t);
    }
}

static int32_t tile_columns(int32_t columns)
{
    enum { THREE_GROUPS = 3 * VOXEN_COLUMN_GROUP };
    if (columns <= MAX_TILE_COLUMNS)
        return columns;
    return columns % MAX_TILE_COLUMNS != 0 && columns % THREE_GROUPS == 0 ? THREE_GROUPS
                                                                          : MAX_TILE_COLUMNS;
}

/* The deepest step of at most `channels` that divides an offset into whole panels. */
static int32_t step_depth(const voxen_weight_layout *layout, int32_t channels)
{
    int32_t depth = channels - channels % layout->panel_width;
    while (layout->offset_depth % depth != 0)
        depth -= layout->panel_width;
    return depth;
}

static voxen_gather_tiling choose_tiling(const voxen_context *ctx, const voxen_gather_job *job)
{
    const voxen_weight_layout *layout = &job->layout;
    const int32_t columns = layout->columns < 64 ? 64 : tile_columns(layout->columns);
    const int64_t tiles = job->table.strips * voxen_ceil_div(layout->columns, columns);
    const int64_t multiprocessors = voxen_cuda(ctx)->multiprocessors;
    /* With few rows, a tile with every offset outlasts all the rest: so tiles get smaller. */
    const int64_t narrow_tiles = job->table.strips * voxen_ceil_div(layout->columns, 64);
    const int32_t depth = step_depth(layout, 128);
    if (columns == 64)
        return (voxen_gather_tiling){tiles > 2 * multiprocessors ? 2 : 1, 64, depth,
                                     tiles > 6 * multiprocessors && depth <= 96 ? 2 : 1};
    if (columns == MAX_TILE_COLUMNS && narrow_tiles <= 6 * multiprocessors)
        return (voxen_gather_tiling){2 * narrow_tiles > 3 * multiprocessors ? 2 : 1, 64, depth, 1};
    return (voxen_gather_tiling){tiles > 2 * multiprocessors ? 2 : 1, columns, depth, 1};
}

/* Wide tiles split each row less often, but too few of them leave multiprocessors idle. */
static voxen_gather_tiling choose_split_tiling(const voxen_context *ctx,
                                               const voxen_gather_job *job)
{
    int32_t columns = tile_columns(job->layout.columns);
    const int64_t tiles = job->table.strips / 2 * voxen_ceil_div(job->layout.columns, columns);
    if (columns == MAX_TILE_COLUMNS && 2 * tiles < 3 * (int64_t)voxen_cuda(ctx)->multiprocessors)
        columns /= 2;
    return (voxen_gather_tiling){2, columns, VOXEN_WIDE_PANEL, 1};
}

static voxen_status run_kernel(voxen_context *ctx, voxen_route route, const voxen_gather_job *job)
{
    voxen_count_route(ctx, route);
    switch (route) {
    case VOXEN_ROUTE_GATHER_WGMMA: {
        const voxen_gather_tiling tiling =
            job->dtype == VOXEN_F32 ? choose_split_tiling(ctx, job) : choose_tiling(ctx, job);
        return job->dtype == VOXEN_F32 ? voxen_gather_split(ctx, job, &tiling)
                                       : voxen_gather_wgmma(ctx, job, &tiling);
    }
    case VOXEN_ROUTE_GATHER_MMA:
        return voxen_gather_mma(ctx, job, tile_columns(job->layout.columns));
    case VOXEN_ROUTE_GATHER_REGISTER:
        return voxen_gather_register(ctx, job);
    default:
        return voxen_gather_plain(ctx, job);
    }
}

voxen_status voxen_cuda_gather_gemm(voxen_context *ctx, const voxen_matrix *out,
                                    const voxen_matrix *in, const voxen_table *table,
                                    const voxen_packed *packed, const voxen_epilogue *epilogue)
{
    const voxen_gemm_shape shape = {in->dtype, packed->volume,      in->rows,
                                    out->rows, packed->in_channels, packed->out_channels};
    if (packed->route == VOXEN_ROUTE_GATHER_CUBLAS ||
        (packed->route == VOXEN_ROUTE_GATHER_PLAIN && !table && takes_cublas(ctx, &shape))) {
        const voxen_status status = voxen_explicit_gather(ctx, out, in, table, packed, epilogue);
        if (packed->route == VOXEN_ROUTE_GATHER_CUBLAS || !voxen_cublas_give_up(ctx, status))
            return status;
    }
    voxen_matrix rows = *in;
    if (packed->route != VOXEN_ROUTE_GATHER_PLAIN)
        VOXEN_TRY(voxen_cuda_pad(ctx, &rows, in));
    const voxen_matrix *residual = epilogue->residual;
    voxen_gather_job job = {
        .table = voxen_identity_table(out->rows),
        .dtype = out->dtype,
        .in_channels = (int32_t)rows.cols,
        .out_channels = (int32_t)out->cols,
        .in = rows.data,
        .in_stride = rows.stride,
        .weights = packed->data,
        .layout = voxen_weight_layout_of(packed),
        .out = out->data,
        .out_stride = out->stride,
        .scale = epilogue->scale,
        .shift = epilogue->shift,
        .residual = residual ? residual->data : NULL,
        .residual_stride = residual ? residual->stride : 0,
        .relu = epilogue->relu,
        .in_vectors = voxen_cuda_in_vectors(out) && voxen_cuda_in_vectors(residual) &&
                      ((uintptr_t)epilogue->scale | (uintptr_t)epilogue->shift) % 16 == 0,
    };
    if (table)
        voxen_view_table(&job.table, table);
    return run_kernel(ctx, packed->route, &job);
}

size_t voxen_cuda_gather_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape)
{
    if (takes_cublas(ctx, shape))
        return voxen_explicit_scratch(shape);
    return VOXEN_ALIGNMENT +
           voxen_cuda_pad_scratch(shape->dtype, shape->target_rows, shape->target_channels);
}
