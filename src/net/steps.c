/* Running a plan's steps forward: one at a time, or several in one kernel. */
#include "coords/manager.h"
#include "coords/tables.h"
#include "core/dtype.h"
#include "net/run.h"
#include "ops/parts/duplicates.h"
#include "ops/parts/product.h"
#include "ops/parts/row_norm.h"

/* Gives a value its memory. The first part of a concatenation brings that of the whole. */
static voxen_status place(voxen_context *ctx, voxen_run *run, voxen_value value)
{
    const voxen_residence *placement = &run->plan->placements[value];
    voxen_slot *home = &run->slots[placement->home];
    if (!home->value.present)
        VOXEN_TRY(voxen_take_like(ctx, run, &home->value, home));
    if (!run->slots[value].value.present)
        run->slots[value].value = voxen_hold_columns(&home->value, placement->first_column,
                                                     voxen_channels_of(run, &run->slots[value]));
    return VOXEN_OK;
}

static voxen_status describe_step(voxen_context *ctx, voxen_step_call *own, voxen_run *run,
                                  const voxen_step *step)
{
    voxen_prepare_call(ctx, own, run, step);
    if (step->norm && !run->training)
        VOXEN_TRY(voxen_read_folded_norm(ctx, &own->call.epilogue, run->net, step, &run->memory));
    if (ctx->ledger)
        ctx->ledger->results = &run->slots[step->result].on.map->set;
    return VOXEN_OK;
}

static voxen_status begin_step(voxen_context *ctx, voxen_step_call *own, voxen_run *run,
                               const voxen_step *step)
{
    const voxen_slot *result = &run->slots[step->result];
    VOXEN_TRY(place(ctx, run, step->result));
    if (run->can_go_backward && step->head->layer.noted_channels > 0)
        VOXEN_TRY(voxen_recycler_take(ctx, &run->recycler, &run->slots[step->head->value].notes,
                                      result->rows, step->head->layer.noted_channels,
                                      voxen_wide_dtype(result->dtype), INFINITY));
    return describe_step(ctx, own, run, step);
}

static void end_step(voxen_run *run, const voxen_step *step)
{
    voxen_slot *result = &run->slots[step->result];
    for (int32_t i = 0; i < step->input_count; i++)
        voxen_finish_read(run, voxen_input_slot(run, step->head, i));
    if (step->residual != VOXEN_NO_VALUE)
        voxen_finish_read(run, &run->slots[step->residual]);
    if (result->reads_left == 0)
        voxen_recycler_drop(&run->recycler, &result->value);
}

voxen_status voxen_run_step(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    voxen_step_call own;
    VOXEN_TRY(begin_step(ctx, &own, run, step));
    VOXEN_TRY(own.call.layer->op->forward(ctx, &own.call));
    end_step(run, step);
    return VOXEN_OK;
}

/* Calls share the run's operands, so the job's input is pointed at its slot. */
static voxen_status read_row_norm(voxen_context *ctx, voxen_row_norm *job, const voxen_run *run,
                                  const voxen_step *step, const voxen_call *call)
{
    VOXEN_TRY(call->layer->op->layer_norm(ctx, job, call));
    job->in = &voxen_input_slot(run, step->head, 0)->value.matrix;
    return VOXEN_OK;
}

static voxen_status run_norm_pair(voxen_context *ctx, voxen_run *run, const voxen_step steps[2])
{
    voxen_row_norm jobs[2];
    for (int i = 0; i < 2; i++) {
        voxen_step_call own;
        VOXEN_TRY(begin_step(ctx, &own, run, &steps[i]));
        VOXEN_TRY(read_row_norm(ctx, &jobs[i], run, &steps[i], &own.call));
    }
    jobs[0].next = &jobs[1];
    return voxen_run_row_norm(ctx, jobs);
}

/* In the fusions from here on, only the last step's result gets memory. */

static voxen_status read_product(voxen_context *ctx, const voxen_packed **weights,
                                 voxen_epilogue *epilogue, voxen_run *run, const voxen_step *step)
{
    voxen_step_call own;
    VOXEN_TRY(describe_step(ctx, &own, run, step));
    *weights = &own.call.packed->filter;
    return voxen_product_epilogue(ctx, epilogue, &own.call, run->slots[step->result].dtype);
}

/* `like` has the type of the norm's input. */
static voxen_status read_inner_norm(voxen_context *ctx, voxen_row_norm *job, voxen_run *run,
                                    const voxen_step *step, const voxen_matrix *like)
{
    voxen_step_call own;
    VOXEN_TRY(describe_step(ctx, &own, run, step));
    own.call.inputs = like;
    return step->head->layer.op->layer_norm(ctx, job, &own.call);
}

static voxen_status run_mlp(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                            const voxen_step *last, bool *served)
{
    voxen_mlp_job job = {&run->slots[last->result].value.matrix,
                         .in = &voxen_input_slot(run, step->head, 0)->value.matrix};
    voxen_row_norm norm;
    voxen_epilogue hidden;
    if (step->fusion == VOXEN_FUSE_PROJECTION_AND_MLP)
        VOXEN_TRY(read_product(ctx, &job.projection, &job.after_projection, run, step++));
    if (step->fusion == VOXEN_FUSE_NORM_AND_MLP) {
        VOXEN_TRY(read_inner_norm(ctx, &norm, run, step++, job.in));
        job.norm = &norm;
    }
    VOXEN_TRY(read_product(ctx, &job.first, &hidden, run, step));
    job.hidden_bias = hidden.shift;
    VOXEN_TRY(read_product(ctx, &job.second, &job.epilogue, run, last));
    job.epilogue.residual = job.projection ? job.in : job.epilogue.residual;
    VOXEN_TRY(place(ctx, run, last->result));
    return ctx->primitives->mlp(ctx, &job, served);
}

static voxen_status run_branch(voxen_context *ctx, voxen_run *run, const voxen_step steps[2],
                               bool *served)
{
    const voxen_maps *maps = &run->slots[steps[1].head->value].maps;
    voxen_branch_job job = {&run->slots[steps[1].result].value.matrix,
                            .in = &voxen_input_slot(run, steps->head, 0)->value.matrix};
    if (voxen_has_duplicates(maps))
        return VOXEN_OK;
    VOXEN_TRY(read_product(ctx, &job.weights, &job.epilogue, run, steps));
    voxen_row_norm norm;
    voxen_lists parents;
    if (steps->fusion == VOXEN_FUSE_SKIP) {
        VOXEN_TRY(voxen_cell_lists(ctx, &parents, maps->kernel_map, true));
        job.addend = &voxen_input_slot(run, steps[1].head, 0)->value.matrix;
        job.addend_rows = parents.rows;
    } else {
        VOXEN_TRY(read_inner_norm(ctx, &norm, run, &steps[1], job.in));
        job.norm = &norm;
        job.addend = norm.residual;
    }
    VOXEN_TRY(place(ctx, run, steps[1].result));
    return ctx->primitives->add_branch(ctx, &job, served);
}

static voxen_status run_shortcut(voxen_context *ctx, voxen_run *run, const voxen_step steps[2],
                                 bool *served)
{
    const voxen_maps *maps = &run->slots[steps[1].head->value].maps;
    voxen_pass_plan plan = {0};
    if (!voxen_has_duplicates(maps))
        VOXEN_TRY(voxen_plan_pass(ctx, &plan, maps->kernel_map, VOXEN_PASS_FORWARD));
    if (!plan.table)
        return VOXEN_OK;
    voxen_shortcut_job job = {&run->slots[steps[1].result].value.matrix,
                              &voxen_input_slot(run, steps[1].head, 0)->value.matrix,
                              &voxen_input_slot(run, steps[0].head, 0)->value.matrix,
                              .table = plan.table};
    VOXEN_TRY(read_product(ctx, &job.shortcut_weights, &job.shortcut_epilogue, run, &steps[0]));
    VOXEN_TRY(read_product(ctx, &job.weights, &job.epilogue, run, &steps[1]));
    job.epilogue.residual = NULL;
    VOXEN_TRY(place(ctx, run, steps[1].result));
    return ctx->primitives->add_shortcut(ctx, &job, served);
}

/* It says whether it has `served` them. */
static voxen_status run_fused(voxen_context *ctx, voxen_run *run, const voxen_step *steps,
                              const voxen_step *last, bool *served)
{
    switch (steps->fusion) {
    case VOXEN_FUSE_NORMS:
        *served = true;
        return run_norm_pair(ctx, run, steps);
    case VOXEN_FUSE_LINEAR_AND_NORM:
    case VOXEN_FUSE_SKIP:
        return ctx->primitives->add_branch ? run_branch(ctx, run, steps, served) : VOXEN_OK;
    case VOXEN_FUSE_SHORTCUT:
        return ctx->primitives->add_shortcut ? run_shortcut(ctx, run, steps, served) : VOXEN_OK;
    default:
        return ctx->primitives->mlp ? run_mlp(ctx, run, steps, last, served) : VOXEN_OK;
    }
}

voxen_status voxen_run_steps(voxen_context *ctx, voxen_run *run, int32_t *next, int32_t end)
{
    const voxen_step *steps = &run->plan->steps[*next];
    const int32_t count = steps->fusion == VOXEN_FUSE_PROJECTION_AND_MLP ? 4
                          : steps->fusion == VOXEN_FUSE_NORM_AND_MLP     ? 3
                                                                         : 2;
    bool served = false;
    if (steps->fusion != VOXEN_FUSE_NOTHING && *next + count <= end &&
        steps[count - 1].result < run->located && run->slots[steps->result].rows > 0)
        VOXEN_TRY(run_fused(ctx, run, steps, &steps[count - 1], &served));
    *next += served ? count : 1;
    for (int32_t i = 0; served && i < count; i++)
        end_step(run, &steps[i]);
    return served ? VOXEN_OK : voxen_run_step(ctx, run, steps);
}
