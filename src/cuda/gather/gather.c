/* Gather-GEMM: the table of its kernels, and the choice of a kernel and its tile. */
#include "cuda/gather/gather.h"

#include "cuda/primitives.h"
#include "cuda/vendor/vendor.h"

enum { CHUNK_CHANNELS = 8, MAX_TILE_COLUMNS = 128, DEEPEST_STEP = 128 };

static bool has_few_inputs(const voxen_cuda_card *card, const voxen_gemm_shape *shape)
{
    (void)card;
    return shape->target_channels <= VOXEN_NARROW_PANEL;
}

/* The register kernel gathers again for each 32 columns, but folds narrow offsets. */
static bool suits_registers(const voxen_cuda_card *card, const voxen_gemm_shape *shape)
{
    (void)card;
    return shape->query_channels <= VOXEN_COLUMN_GROUP ||
           (shape->target_channels <= VOXEN_NARROW_PANEL / 2 && shape->volume > 1);
}

static bool is_narrow_linear(const voxen_cuda_card *card, const voxen_gemm_shape *shape)
{
    (void)card;
    return shape->volume == 1 && shape->groups == 1 &&
           shape->target_channels <= VOXEN_MOST_RESIDENT_INPUTS;
}

/* Deep rows pay for their way into registers only over several passes. */
static bool suits_residence(const voxen_cuda_card *card, const voxen_gemm_shape *shape)
{
    (void)card;
    return shape->target_channels <= VOXEN_MOST_RESIDENT_INPUTS / 2 ||
           shape->query_channels > VOXEN_RESIDENT_STEP;
}

typedef struct gather_kernel {
    voxen_kernel_rule rule;
    voxen_weight_form form;
    const voxen_gather_tiles *tiles; /* Null for cuBLAS. */
    bool bundles;                    /* Whether its tile of 32 columns calls mend_bundle(). */
} gather_kernel;

/* clang-format off */
static const gather_kernel KERNELS[] = {
    {{VOXEN_ROUTE_GATHER_DEPTHWISE, VOXEN_ON_ALL, VOXEN_TAKES_ALL, .takes = voxen_has_single_channels},
     VOXEN_WEIGHTS_PLAIN, .tiles = &voxen_gather_depthwise},

    {{VOXEN_ROUTE_GATHER_REGISTER, VOXEN_FROM_AMPERE, VOXEN_TAKES_16_BIT, .takes = has_few_inputs,
      .suits = suits_registers},
     VOXEN_WEIGHTS_FOLDED, .tiles = &voxen_gather_register, .bundles = true},
    {{VOXEN_ROUTE_GATHER_RESIDENT, VOXEN_ON_HOPPER, VOXEN_TAKES_16_BIT, .takes = is_narrow_linear, .suits = suits_residence},
     VOXEN_WEIGHTS_PERMUTED, .tiles = &voxen_gather_resident},
    {{VOXEN_ROUTE_GATHER_WGMMA, VOXEN_ON_HOPPER, .types = VOXEN_TAKES_16_BIT},
     VOXEN_WEIGHTS_TILED, .tiles = &voxen_gather_wgmma},
    {{VOXEN_ROUTE_GATHER_MMA, VOXEN_FROM_AMPERE, .types = VOXEN_TAKES_16_BIT},
     VOXEN_WEIGHTS_TILED, .tiles = &voxen_gather_mma, .bundles = true},
    {{VOXEN_ROUTE_GATHER_MMA, VOXEN_ON_TURING, .types = VOXEN_TAKES_F16},
     VOXEN_WEIGHTS_TILED, .tiles = &voxen_gather_turing, .bundles = true},
    {{VOXEN_ROUTE_GATHER_MMA, VOXEN_ON_VOLTA, .types = VOXEN_TAKES_F16},
     VOXEN_WEIGHTS_TILED, .tiles = &voxen_gather_volta, .bundles = true},

    {{VOXEN_ROUTE_GATHER_WGMMA, VOXEN_ON_HOPPER, VOXEN_TAKES_F32, .is_tf32 = true,
      .suits = voxen_has_wide_groups},
     VOXEN_WEIGHTS_TF32, .tiles = &voxen_gather_wgmma_tf32},
    {{VOXEN_ROUTE_GATHER_MMA, VOXEN_FROM_AMPERE, VOXEN_TAKES_F32, .is_tf32 = true,
      .suits = voxen_has_wide_groups},
     VOXEN_WEIGHTS_TF32, .tiles = &voxen_gather_mma_tf32},
    {{VOXEN_ROUTE_GATHER_WGMMA, VOXEN_ON_HOPPER, VOXEN_TAKES_F32, .suits = voxen_has_wide_groups},
     VOXEN_WEIGHTS_PARTS, .tiles = &voxen_gather_wgmma_parts},
    {{VOXEN_ROUTE_GATHER_MMA, VOXEN_FROM_AMPERE, VOXEN_TAKES_F32, .suits = voxen_favours_f32_parts},
     VOXEN_WEIGHTS_PARTS, .tiles = &voxen_gather_mma_parts},
    {{VOXEN_ROUTE_GATHER_SCALAR, VOXEN_FROM_AMPERE, .types = VOXEN_TAKES_F32},
     VOXEN_WEIGHTS_TILED, .tiles = &voxen_gather_scalar, .bundles = true},
    {{VOXEN_ROUTE_GATHER_SCALAR, VOXEN_BEFORE_AMPERE, .types = VOXEN_TAKES_F32},
     VOXEN_WEIGHTS_TILED, .tiles = &voxen_gather_scalar_before_ampere, .bundles = true},

    {{VOXEN_ROUTE_GATHER_CUBLAS, VOXEN_ON_ALL, VOXEN_TAKES_ALL, .takes = voxen_has_one_group,
      .suits = voxen_only_if_forced},
     VOXEN_WEIGHTS_PLAIN, .tiles = NULL},
    {{VOXEN_ROUTE_GATHER_PLAIN, VOXEN_ON_ALL, .types = VOXEN_TAKES_ALL},
     VOXEN_WEIGHTS_PLAIN, .tiles = &voxen_gather_plain},
};
/* clang-format on */

static int32_t choose_kernel(const voxen_context *ctx, const voxen_gemm_shape *shape)
{
    return VOXEN_CHOOSE_KERNEL(ctx, KERNELS, shape);
}

static int32_t bundle_size(const gather_kernel *kernel, const voxen_gemm_shape *shape)
{
    return kernel->bundles ? voxen_bundle_size(shape) : 1;
}

static voxen_gemm_shape shape_without_rows(const voxen_packed *packed)
{
    const voxen_matrix empty = {0};
    return voxen_gather_shape(&empty, &empty, packed);
}

/* The widest tile worth having for so many outputs. Any tile that divides it may be taken. */
static int32_t widest_tile(int32_t outputs)
{
    enum { THREE_GROUPS = 3 * VOXEN_COLUMN_GROUP };
    const int32_t columns = (int32_t)voxen_round_up(outputs, VOXEN_COLUMN_GROUP);
    if (columns <= MAX_TILE_COLUMNS)
        return columns;
    const int64_t in_threes = voxen_round_up(columns, THREE_GROUPS);
    return in_threes < voxen_round_up(columns, MAX_TILE_COLUMNS) ? THREE_GROUPS : MAX_TILE_COLUMNS;
}

/* The first tile that can take a layer gives its weights their panels. One that is wider than
 * MAX_TILE_COLUMNS spans several of those, or else all the outputs. */
static bool can_take(const voxen_gather_tiles *tiles, int32_t index, int32_t offset_depth,
                     int32_t outputs)
{
    const int32_t narrowest = tiles->at[tiles->count - 1].columns;
    const int32_t columns = tiles->at[index].columns;
    if (columns > MAX_TILE_COLUMNS && columns % MAX_TILE_COLUMNS != 0)
        return offset_depth % tiles->at[index].depth == 0 &&
               voxen_round_up(outputs, VOXEN_COLUMN_GROUP) == columns;
    const int32_t span = columns > MAX_TILE_COLUMNS
                             ? (int32_t)voxen_round_up(outputs, MAX_TILE_COLUMNS)
                             : widest_tile(outputs > narrowest ? outputs : narrowest);
    return offset_depth % tiles->at[index].depth == 0 && span % columns == 0;
}

voxen_weight_layout voxen_weight_layout_of(const voxen_packed *packed)
{
    const gather_kernel *kernel = &KERNELS[packed->kernel];
    const voxen_gemm_shape shape = shape_without_rows(packed);
    voxen_weight_layout layout = {kernel->form, .bundle_size = bundle_size(kernel, &shape)};
    if (layout.form == VOXEN_WEIGHTS_PLAIN)
        return layout;
    const int32_t inputs = layout.bundle_size * packed->in_channels;
    const int32_t outputs = layout.bundle_size * packed->out_channels;
    const int32_t units = layout.form == VOXEN_WEIGHTS_PARTS
                              ? VOXEN_SPLIT_PARTS
                              : (int32_t)(voxen_dtype_size(packed->dtype) / sizeof(uint16_t));
    const bool is_resident = layout.form == VOXEN_WEIGHTS_PERMUTED;
    layout.bundle_columns = (int32_t)voxen_round_up(
        outputs, is_resident ? kernel->tiles->at->columns : widest_tile(outputs));
    layout.columns = packed->groups / layout.bundle_size * layout.bundle_columns;
    layout.offset_depth = units * (int32_t)voxen_round_up(inputs, VOXEN_NARROW_PANEL);
    if (is_resident && inputs > VOXEN_MOST_RESIDENT_INPUTS / 2)
        layout.offset_depth = (int32_t)voxen_round_up(inputs, VOXEN_RESIDENT_STEP);
    if (kernel->tiles->widens_depth && layout.offset_depth > 2 * VOXEN_WIDE_PANEL &&
        layout.offset_depth % (3 * VOXEN_NARROW_PANEL) != 0)
        layout.offset_depth = (int32_t)voxen_round_up(inputs, VOXEN_WIDE_PANEL);
    const int32_t in_deepest_steps = (int32_t)voxen_round_up(inputs, DEEPEST_STEP);
    if (kernel->tiles->widens_depth && in_deepest_steps - inputs <= inputs / 32)
        layout.offset_depth = in_deepest_steps;
    layout.panel_width = VOXEN_NARROW_PANEL;
    for (int32_t i = kernel->tiles->count - 1; i >= 0; i--)
        if (can_take(kernel->tiles, i, layout.offset_depth, outputs))
            layout.panel_width = kernel->tiles->at[i].panel_width;
    while (layout.form == VOXEN_WEIGHTS_FOLDED && layout.offset_depth > CHUNK_CHANNELS &&
           layout.offset_depth >= 2 * inputs)
        layout.offset_depth /= 2;
    return layout;
}

void voxen_cuda_plan_packed(voxen_context *ctx, voxen_packed *packed)
{
    const voxen_gemm_shape shape = shape_without_rows(packed);
    packed->kernel = choose_kernel(ctx, &shape);
    packed->is_tf32 = KERNELS[packed->kernel].rule.is_tf32;
    const voxen_weight_layout layout = voxen_weight_layout_of(packed);
    if (layout.form == VOXEN_WEIGHTS_PLAIN) {
        packed->bytes = (size_t)packed->volume * (size_t)packed->groups *
                        (size_t)packed->in_channels * (size_t)packed->out_channels *
                        voxen_dtype_size(packed->dtype);
        return;
    }
    const int64_t depth =
        voxen_round_up((int64_t)packed->volume * layout.offset_depth, layout.panel_width);
    packed->bytes = (size_t)(depth * layout.columns) * sizeof(uint16_t);
}

const voxen_gather_tile *voxen_choose_gather_tile(const voxen_context *ctx,
                                                  const voxen_packed *packed,
                                                  const voxen_gather_job *job)
{
    const voxen_gather_tiles *tiles = KERNELS[packed->kernel].tiles;
    if (!tiles || tiles->count == 1)
        return tiles ? tiles->at : NULL;
    for (int32_t i = 0; i < tiles->count; i++) {
        const voxen_gather_tile *tile = &tiles->at[i];
        const int64_t count = (int64_t)job->table.expected_strips / tile->strips * job->bundles *
                              voxen_ceil_div(job->out_columns, tile->columns);
        if (can_take(tiles, i, job->layout.offset_depth, job->out_columns) &&
            tile->panel_width == job->layout.panel_width &&
            !(tile->is_lean && (job->gelu || (job->in_halves && !job->in_vectors))) &&
            (float)count > tile->least_load * (float)voxen_cuda(ctx)->card.multiprocessors)
            return tile;
    }
    return NULL;
}

/* Large 1x1 layers that would take the plain kernel go to cuBLAS. */
static bool takes_cublas(voxen_context *ctx, const gather_kernel *kernel,
                         const voxen_gemm_shape *shape)
{
    const voxen_route route = kernel->rule.route;
    return route == VOXEN_ROUTE_GATHER_CUBLAS ||
           (route == VOXEN_ROUTE_GATHER_PLAIN && !ctx->forced[route] && !ctx->ledger &&
            voxen_cublas_is_faster(ctx, shape));
}

static bool is_in_halves(const voxen_matrix *matrix)
{
    return voxen_cuda_row_bits(matrix) % 8 == 0;
}

voxen_gather_job voxen_start_gather(voxen_context *ctx, const voxen_packed *packed, int64_t rows)
{
    const voxen_weight_layout layout = voxen_weight_layout_of(packed);
    return (voxen_gather_job){
        .table = voxen_identity_table(rows, ctx->ledger ? ctx->ledger->results : NULL),
        .dtype = packed->dtype,
        .bundles = packed->groups / layout.bundle_size,
        .group_inputs = packed->in_channels,
        .group_outputs = packed->out_channels,
        .weights = packed->data,
        .layout = layout,
        .in_vectors = true,
    };
}

voxen_status voxen_give_gather_rows(voxen_context *ctx, voxen_gather_job *job,
                                    const voxen_matrix *in)
{
    const voxen_weight_form form = job->layout.form;
    voxen_matrix rows = *in;
    if (form == VOXEN_WEIGHTS_PLAIN)
        job->in_vectors &= voxen_cuda_in_vectors(in);
    else if (form != VOXEN_WEIGHTS_PERMUTED || !is_in_halves(in))
        VOXEN_TRY(voxen_cuda_pad(ctx, &rows, in, job->bundles));
    job->in = rows.data;
    job->in_columns = (int32_t)(rows.cols / job->bundles);
    job->in_stride = rows.stride;
    job->reads_halves = (uintptr_t)rows.data % 16 != 0 || rows.stride % CHUNK_CHANNELS != 0;
    job->is_settled = voxen_cuda(ctx)->has_settled_operands;
    return VOXEN_OK;
}

void voxen_give_gather_results(voxen_gather_job *job, const voxen_matrix *out,
                               const voxen_epilogue *epilogue)
{
    const voxen_matrix *residual = epilogue->residual;
    const bool in_panels = job->layout.form != VOXEN_WEIGHTS_PLAIN;
    const bool has_aligned_factors =
        ((uintptr_t)epilogue->scale | (uintptr_t)epilogue->shift) % 16 == 0;
    job->out_columns = (int32_t)(out->cols / job->bundles);
    job->out = out->data;
    job->out_stride = out->stride;
    job->scale = epilogue->scale;
    job->shift = epilogue->shift;
    job->residual = residual ? residual->data : NULL;
    job->residual_stride = residual ? residual->stride : 0;
    job->relu = voxen_is_relu(epilogue->activation);
    job->in_vectors &= voxen_cuda_runs_in_vectors(out, in_panels ? job->bundles : 1) &&
                       voxen_cuda_in_vectors(residual) && has_aligned_factors;
    job->in_halves = voxen_dtype_size(out->dtype) == 2 && in_panels && job->bundles == 1 &&
                     is_in_halves(out) && is_in_halves(residual) && has_aligned_factors;
    job->gelu = job->in_halves && !residual && epilogue->activation &&
                epilogue->activation->function == VOXEN_GELU;
}

voxen_status voxen_cuda_gather_gemm(voxen_context *ctx, const voxen_matrix *out,
                                    const voxen_matrix *in, const voxen_table *table,
                                    const voxen_packed *packed, const voxen_epilogue *epilogue)
{
    const gather_kernel *kernel = &KERNELS[packed->kernel];
    const voxen_gemm_shape shape = voxen_gather_shape(out, in, packed);
    if (!kernel->tiles || (!table && takes_cublas(ctx, kernel, &shape))) {
        const voxen_status status = voxen_explicit_gather(ctx, out, in, table, packed, epilogue);
        if (!kernel->tiles || !voxen_cublas_give_up(ctx, status))
            return status;
    }
    voxen_gather_job job = voxen_start_gather(ctx, packed, out->rows);
    VOXEN_TRY(voxen_give_gather_rows(ctx, &job, in));
    voxen_give_gather_results(&job, out, epilogue);
    if (table)
        voxen_view_table(&job.table, table);
    const voxen_gather_tile *tile = voxen_choose_gather_tile(ctx, packed, &job);
    if (!tile)
        return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED,
                          "no tile takes %d and %d channels; please report this", job.group_inputs,
                          job.group_outputs);
    voxen_count_route(ctx, kernel->rule.route);
    VOXEN_TRY(tile->launch(ctx, &job));
    /* Any other function would cost every tile its code and registers, so it gets a second pass. */
    if (job.gelu || !voxen_is_other_than_relu(epilogue->activation))
        return VOXEN_OK;
    return voxen_cuda_affine(ctx, out, out, &(voxen_epilogue){.activation = epilogue->activation});
}

size_t voxen_cuda_gather_gemm_scratch(voxen_context *ctx, const voxen_gemm_shape *shape)
{
    const gather_kernel *kernel = &KERNELS[choose_kernel(ctx, shape)];
    if (takes_cublas(ctx, kernel, shape))
        return voxen_explicit_scratch(shape);
    if (kernel->form == VOXEN_WEIGHTS_PLAIN)
        return 0;
    const int32_t size = bundle_size(kernel, shape);
    const int32_t inputs = size * shape->target_channels;
    return VOXEN_ALIGNMENT +
           voxen_cuda_pad_scratch(shape->dtype, shape->target_rows, inputs, shape->groups / size);
}
