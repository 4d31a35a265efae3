/* Which linear layers run as one kernel with what is around them, and those kernels' jobs. */
#include "cuda/gather/gather.h"
#include "cuda/primitives.h"

static bool is_linear(const voxen_packed *packed)
{
    return packed->volume == 1 && packed->groups == 1 && voxen_dtype_size(packed->dtype) == 2;
}

static voxen_fused_norm fuse_norm(const voxen_row_norm *norm)
{
    return norm ? (voxen_fused_norm){true, (float)norm->epsilon, norm->weight, norm->bias}
                : (voxen_fused_norm){0};
}

static const voxen_mlp_kernel *find_kernel(const voxen_packed *first, const voxen_packed *second)
{
    if (!is_linear(first) || !is_linear(second))
        return NULL;
    const voxen_weight_layout in = voxen_weight_layout_of(first),
                              out = voxen_weight_layout_of(second);
    if (in.form != VOXEN_WEIGHTS_PERMUTED || in.columns > VOXEN_MOST_HIDDEN ||
        in.columns > out.offset_depth)
        return NULL;
    for (const voxen_mlp_kernel *kernel = voxen_mlp_kernels; kernel->launch; kernel++)
        if (kernel->depth == in.offset_depth && kernel->columns == out.columns &&
            kernel->form == out.form && kernel->panel_width == out.panel_width)
            return kernel;
    return NULL;
}

/* Returns whether the kernel can take it. */
static bool give_projection(voxen_context *ctx, voxen_mlp_launch *own, const voxen_mlp_job *job)
{
    voxen_gather_job *projection = &own->projection;
    *projection = voxen_start_gather(ctx, job->projection, job->out->rows);
    voxen_give_gather_results(projection, job->out, &job->after_projection);
    return own->adds_input && !projection->scale && projection->in_halves &&
           projection->layout.form == VOXEN_WEIGHTS_PERMUTED &&
           projection->layout.offset_depth == own->first.layout.offset_depth;
}

voxen_status voxen_cuda_mlp(voxen_context *ctx, const voxen_mlp_job *job, bool *served)
{
    const voxen_mlp_kernel *kernel = find_kernel(job->first, job->second);
    *served = false;
    if (!kernel)
        return VOXEN_OK;
    voxen_epilogue epilogue = job->epilogue;
    voxen_mlp_launch own = {.first = voxen_start_gather(ctx, job->first, job->out->rows),
                            .second = voxen_start_gather(ctx, job->second, job->out->rows),
                            .adds_input = epilogue.residual == job->in && !epilogue.scale,
                            .norm = fuse_norm(job->norm)};
    if (job->projection && !give_projection(ctx, &own, job))
        return VOXEN_OK;
    *served = true;
    VOXEN_TRY(voxen_give_gather_rows(ctx, &own.first, job->in));
    own.first.shift = job->hidden_bias;
    epilogue.residual = own.adds_input ? NULL : epilogue.residual;
    voxen_give_gather_results(&own.second, job->out, &epilogue);
    voxen_count_route(ctx, VOXEN_ROUTE_GATHER_RESIDENT);
    return kernel->launch(ctx, &own);
}

voxen_status voxen_cuda_add_branch(voxen_context *ctx, const voxen_branch_job *job, bool *served)
{
    voxen_branch_launch own = {voxen_start_gather(ctx, job->weights, job->out->rows),
                               fuse_norm(job->norm), job->addend_rows};
    const voxen_epilogue ending = {job->epilogue.scale, job->epilogue.shift,
                                   .residual = job->addend};
    voxen_give_gather_results(&own.product, job->out, &ending);
    const voxen_weight_layout *layout = &own.product.layout;
    *served = layout->form == VOXEN_WEIGHTS_PERMUTED && own.product.in_halves &&
              layout->offset_depth <= VOXEN_MOST_BRANCH_CHANNELS &&
              layout->columns <= VOXEN_MOST_BRANCH_CHANNELS &&
              (!job->norm ||
               (layout->offset_depth <= VOXEN_MOST_NORMALIZED_CHANNELS &&
                layout->offset_depth == voxen_round_up(job->out->cols, VOXEN_NARROW_PANEL)));
    if (!*served)
        return VOXEN_OK;
    VOXEN_TRY(voxen_give_gather_rows(ctx, &own.product, job->in));
    voxen_count_route(ctx, VOXEN_ROUTE_GATHER_RESIDENT);
    return voxen_launch_branch(ctx, &own);
}

voxen_status voxen_cuda_add_shortcut(voxen_context *ctx, const voxen_shortcut_job *job,
                                     bool *served)
{
    const voxen_weight_layout layout = voxen_weight_layout_of(job->shortcut_weights);
    const voxen_matrix *rows = job->shortcut_in;
    const voxen_epilogue *factors = &job->shortcut_epilogue;
    voxen_gather_job own = voxen_start_gather(ctx, job->weights, job->out->rows);
    voxen_give_gather_results(&own, job->out, &job->epilogue);
    voxen_view_table(&own.table, job->table);
    const voxen_gather_tile *tile = voxen_choose_gather_tile(ctx, job->weights, &own);
    *served = tile && tile->takes_shortcut && own.bundles == 1 && own.in_vectors &&
              layout.form == VOXEN_WEIGHTS_PERMUTED && voxen_cuda_in_vectors(rows) &&
              rows->stride <= INT32_MAX / 2 &&
              ((uintptr_t)factors->scale | (uintptr_t)factors->shift) % 16 == 0;
    if (!*served)
        return VOXEN_OK;
    own.shortcut = (voxen_gather_shortcut){rows->data,
                                           (int32_t)rows->cols,
                                           (int32_t)rows->stride,
                                           job->shortcut_weights->data,
                                           layout.offset_depth,
                                           layout.columns,
                                           factors->scale,
                                           factors->shift};
    VOXEN_TRY(voxen_give_gather_rows(ctx, &own, job->in));
    voxen_count_route(ctx, VOXEN_ROUTE_GATHER_WGMMA);
    return tile->launch(ctx, &own);
}
