/* Pair-GEMM: the table of its kernels, and the choice of a kernel, its tile and its blocks. */
#include "cuda/pair/pair.h"

#include "core/dtype.h"
#include "cuda/primitives.h"
#include "cuda/runtime/aside.h"
#include "cuda/vendor/vendor.h"

/* How a kernel wants its rows. */
typedef enum row_form { AS_GIVEN, PADDED, IN_PARTS } row_form;

typedef struct pair_kernel {
    voxen_kernel_rule rule;
    row_form rows;
    const voxen_pair_tiles *tiles;
    /* Gathering a channel of a pair takes as long as this many products. */
    int32_t gather_cost;
} pair_kernel;

/* wgmma's smallest tile is four times mma.sync's. */
static bool has_many_channels(const voxen_cuda_card *card, const voxen_gemm_shape *shape)
{
    (void)card;
    return shape->target_channels > VOXEN_BUNDLE_CHANNELS ||
           shape->query_channels > VOXEN_BUNDLE_CHANNELS;
}

/* clang-format off */
static const pair_kernel KERNELS[] = {
    {{VOXEN_ROUTE_PAIR_DEPTHWISE, VOXEN_ON_ALL, VOXEN_TAKES_ALL, .takes = voxen_has_single_channels},
     AS_GIVEN, &voxen_pair_depthwise, 0},

    {{VOXEN_ROUTE_PAIR_WGMMA, VOXEN_ON_HOPPER, VOXEN_TAKES_16_BIT, .suits = has_many_channels},
     PADDED, &voxen_pair_wgmma, 128},
    {{VOXEN_ROUTE_PAIR_MMA, VOXEN_FROM_AMPERE, .types = VOXEN_TAKES_16_BIT},
     PADDED, &voxen_pair_mma, 128},
    {{VOXEN_ROUTE_PAIR_MMA, VOXEN_ON_TURING, .types = VOXEN_TAKES_F16},
     PADDED, &voxen_pair_turing, 128},
    {{VOXEN_ROUTE_PAIR_MMA, VOXEN_ON_VOLTA, .types = VOXEN_TAKES_F16},
     PADDED, &voxen_pair_volta, 128},

    /* wgmma cannot read TF32 across rows. */
    {{VOXEN_ROUTE_PAIR_MMA, VOXEN_FROM_AMPERE, VOXEN_TAKES_F32, .is_tf32 = true},
     PADDED, &voxen_pair_mma_tf32, 128},
    {{VOXEN_ROUTE_PAIR_WGMMA, VOXEN_ON_HOPPER, VOXEN_TAKES_F32, .suits = has_many_channels},
     IN_PARTS, &voxen_pair_wgmma_parts, 128},
    {{VOXEN_ROUTE_PAIR_MMA, VOXEN_FROM_AMPERE, VOXEN_TAKES_F32, .suits = voxen_favours_f32_parts},
     IN_PARTS, &voxen_pair_mma_parts, 128},
    {{VOXEN_ROUTE_PAIR_SCALAR, VOXEN_FROM_AMPERE, .types = VOXEN_TAKES_F32},
     PADDED, &voxen_pair_scalar, 16},
    {{VOXEN_ROUTE_PAIR_SCALAR, VOXEN_BEFORE_AMPERE, .types = VOXEN_TAKES_F32},
     PADDED, &voxen_pair_scalar_before_ampere, 16},

    {{VOXEN_ROUTE_PAIR_PLAIN, VOXEN_ON_ALL, .types = VOXEN_TAKES_ALL},
     AS_GIVEN, &voxen_pair_plain, 0},
};
/* clang-format on */

typedef struct pair_plan {
    const pair_kernel *kernel;
    const voxen_pair_tile *tile;
    int32_t bundles, rows, columns; /* The result of one offset. */
    int budget;
    int32_t blocks;
    int32_t partial_columns;
    size_t partial_bytes;
} pair_plan;

static const pair_kernel *choose_kernel(const voxen_context *ctx, const voxen_gemm_shape *shape)
{
    return &KERNELS[VOXEN_CHOOSE_KERNEL(ctx, KERNELS, shape)];
}

/* Large 1x1 layers that would take the plain kernel go to cuBLAS. */
static bool takes_cublas(voxen_context *ctx, const pair_kernel *kernel,
                         const voxen_gemm_shape *shape)
{
    const voxen_route route = kernel->rule.route;
    if (ctx->forced[VOXEN_ROUTE_PAIR_CUBLAS])
        return shape->groups == 1;
    return route == VOXEN_ROUTE_PAIR_PLAIN && !ctx->forced[route] &&
           voxen_cublas_is_faster(ctx, shape);
}

static int64_t count_tiles(const pair_plan *plan, const voxen_pair_tile *tile)
{
    return plan->bundles * voxen_ceil_div(plan->rows, tile->rows) *
           voxen_ceil_div(plan->columns, tile->columns);
}

/* The first of those that take the least time, padding included. */
static const voxen_pair_tile *choose_tile(const pair_plan *plan)
{
    const voxen_pair_tiles *tiles = plan->kernel->tiles;
    const voxen_pair_tile *best = tiles->at;
    int64_t least = INT64_MAX;
    for (const voxen_pair_tile *tile = tiles->at; tile < tiles->at + tiles->count; tile++) {
        const int64_t cost =
            count_tiles(plan, tile) *
            (tile->rows * tile->columns + plan->kernel->gather_cost * (tile->rows + tile->columns));
        if (cost < least) {
            best = tile;
            least = cost;
        }
    }
    return best;
}

/* It takes the largest budget whose blocks all run at once. The result of a depthwise layer is
 * summed as a single row. */
static pair_plan plan_for(const voxen_context *ctx, const voxen_gemm_shape *shape)
{
    const voxen_cuda_card *card = &voxen_cuda(ctx)->card;
    const int32_t size = voxen_bundle_size(shape);
    pair_plan plan = {choose_kernel(ctx, shape), .bundles = shape->groups / size,
                      .rows = size * shape->target_channels,
                      .columns = size * shape->query_channels};
    if (plan.kernel->rule.route == VOXEN_ROUTE_PAIR_DEPTHWISE)
        plan = (pair_plan){plan.kernel, .bundles = 1, .rows = 1, .columns = shape->groups};
    plan.tile = choose_tile(&plan);
    const int32_t fitting = voxen_blocks_that_fit(card, (size_t)plan.tile->shared_bytes);
    const int64_t room = (int64_t)card->multiprocessors *
                         (fitting < plan.tile->blocks ? fitting : plan.tile->blocks);
    while (plan.budget + 1 < VOXEN_PAIR_BUDGETS &&
           voxen_pair_budget(ctx, plan.budget, 1) * count_tiles(&plan, plan.tile) > room)
        plan.budget++;
    const int64_t useful =
        shape->volume * voxen_ceil_div(shape->query_rows, VOXEN_MIN_PAIRS_PER_BLOCK);
    plan.blocks = voxen_pair_budget(ctx, plan.budget, shape->volume);
    if (useful < plan.blocks)
        plan.blocks = (int32_t)useful;
    plan.partial_columns = (int32_t)voxen_round_up(plan.columns, VOXEN_PARTIAL_ALIGNMENT);
    plan.partial_bytes = (size_t)plan.blocks * (size_t)plan.bundles * (size_t)plan.rows *
                         (size_t)plan.partial_columns *
                         voxen_dtype_size(voxen_wide_dtype(shape->dtype));
    return plan;
}

static voxen_status read_side(voxen_context *ctx, voxen_pair_side *side, const voxen_matrix *matrix,
                              const pair_plan *plan)
{
    const row_form form = plan->kernel->rows;
    voxen_matrix rows = *matrix;
    if (form != AS_GIVEN)
        VOXEN_TRY((form == IN_PARTS ? voxen_cuda_split : voxen_cuda_pad)(ctx, &rows, matrix,
                                                                         plan->bundles));
    const int64_t columns = rows.cols / plan->bundles / (form == IN_PARTS ? VOXEN_SPLIT_PARTS : 1);
    *side = (voxen_pair_side){rows.data, rows.stride, (int32_t)columns};
    return VOXEN_OK;
}

static voxen_status launch_plan(voxen_context *ctx, const pair_plan *plan,
                                const voxen_filter *result, const voxen_matrix *target,
                                const voxen_matrix *query, const voxen_table *table,
                                bool accumulate)
{
    voxen_pair_job job = {
        .dtype = query->dtype,
        .in_vectors = voxen_cuda_in_vectors(target) && voxen_cuda_in_vectors(query),
        .lists = {.volume = 1, .lists = 1, .capacity = (int32_t)query->rows},
        .blocks = plan->blocks,
        .tile_rows = plan->tile->rows,
        .tile_columns = plan->tile->columns,
        .bundles = plan->bundles,
        .partial_rows = plan->rows,
        .partial_columns = plan->partial_columns,
        .partials = voxen_scratch(ctx, plan->partial_bytes, "partial weight gradients"),
    };
    if (!job.partials)
        return VOXEN_ERR_MEMORY;
    VOXEN_TRY(read_side(ctx, &job.target, target, plan));
    VOXEN_TRY(read_side(ctx, &job.query, query, plan));
    if (table) {
        voxen_view_pairs(&job.lists, table);
        job.first_blocks = job.lists.first_blocks + (int64_t)plan->budget * (result->volume + 1);
    }
    voxen_count_route(ctx, plan->kernel->rule.route);
    VOXEN_TRY(plan->tile->launch(ctx, &job));

    voxen_filter sums = *result;
    if (plan->kernel->rule.route == VOXEN_ROUTE_PAIR_DEPTHWISE) {
        sums.out_channels = result->groups;
        sums.out_stride = result->group_stride;
        sums.groups = 1;
    }
    return voxen_pair_sum(ctx, &sums, &job, accumulate);
}

/* Then it fills the gaps among the small kernels that follow. A second stream costs the host more
 * than a short or linear layer gains, unless the host is ahead anyway. */
static bool is_worth_deferring(const voxen_context *ctx, const voxen_gemm_shape *shape)
{
    const double least_products = 4e8;
    const double products =
        (double)shape->query_rows * shape->target_channels * shape->query_channels * shape->groups;
    return voxen_cuda_may_defer(ctx, VOXEN_DEFER_PAIR_GEMM) &&
           ((shape->volume > 1 && products >= least_products) || voxen_cuda_is_behind(ctx));
}

voxen_status voxen_cuda_pair_gemm(voxen_context *ctx, const voxen_filter *result,
                                  const voxen_matrix *target, const voxen_matrix *query,
                                  const voxen_table *table, bool accumulate)
{
    const voxen_gemm_shape shape = voxen_pair_shape(result, target, query);
    const pair_plan plan = plan_for(ctx, &shape);
    if (!table && takes_cublas(ctx, plan.kernel, &shape)) {
        const voxen_status status = voxen_explicit_pair(ctx, result, target, query, accumulate);
        if (ctx->forced[VOXEN_ROUTE_PAIR_CUBLAS] || !voxen_cublas_give_up(ctx, status))
            return status;
    }
    if (!is_worth_deferring(ctx, &shape))
        return launch_plan(ctx, &plan, result, target, query, table, accumulate);
    VOXEN_TRY(voxen_cuda_begin_aside(ctx));
    return voxen_cuda_end_aside(ctx,
                                launch_plan(ctx, &plan, result, target, query, table, accumulate));
}

size_t voxen_cuda_pair_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape)
{
    const pair_plan plan = plan_for(ctx, shape);
    size_t bytes = voxen_aligned(plan.partial_bytes);
    if (shape->volume == 1 && takes_cublas(ctx, plan.kernel, shape))
        bytes += voxen_explicit_scratch(shape);
    if (plan.kernel->rows != AS_GIVEN)
        bytes +=
            voxen_cuda_pad_scratch(shape->dtype, shape->target_rows, plan.rows, plan.bundles) +
            voxen_cuda_pad_scratch(shape->dtype, shape->query_rows, plan.columns, plan.bundles);
    return bytes;
}
