/* The backward pass. A gradient is shared for as long as nothing has to be added to it. */
#include "core/check.h"
#include "core/matrix.h"
#include "net/run.h"
#include "ops/parts/duplicates.h"

#include <stdio.h>

/* Memory for a term of the slot's gradient. An input's first goes straight to the caller's. */
static voxen_status take_term(voxen_context *ctx, voxen_run *run, voxen_held *term,
                              voxen_slot *slot)
{
    if (!slot->destination)
        return voxen_take_like(ctx, run, term, slot);
    *term = voxen_borrow(slot->destination);
    term->is_writable = true;
    slot->destination = NULL;
    return VOXEN_OK;
}

/* Makes the slot's gradient writable, and moves what it held to `earlier`, which may be "none" or
 * the same memory. The caller drops `earlier`. */
static voxen_status open_gradient(voxen_context *ctx, voxen_run *run, voxen_slot *slot,
                                  voxen_held *earlier)
{
    if (voxen_is_sole_holder(&slot->gradient)) {
        *earlier = voxen_hold(&slot->gradient);
        return VOXEN_OK;
    }
    *earlier = voxen_move(&slot->gradient);
    return take_term(ctx, run, &slot->gradient, slot);
}

/* Adds `term` to the slot's gradient, if that is wanted. Drops `term`, also on failure. */
static voxen_status pass_gradient(voxen_context *ctx, voxen_run *run, voxen_slot *slot,
                                  voxen_held term)
{
    if (slot->wants_gradient && !slot->gradient.present) {
        slot->gradient = term;
        return VOXEN_OK;
    }
    voxen_status status = VOXEN_OK;
    if (slot->wants_gradient) {
        voxen_held earlier;
        status = open_gradient(ctx, run, slot, &earlier);
        if (status == VOXEN_OK)
            status = voxen_affine(ctx, &slot->gradient.matrix, &term.matrix,
                                  &(voxen_epilogue){.residual = &earlier.matrix});
        voxen_recycler_drop(&run->recycler, &earlier);
    }
    voxen_recycler_drop(&run->recycler, &term);
    return status;
}

/* Null if nobody wants it. */
static const voxen_matrix *parameter_gradient(const voxen_run *run, const voxen_vertex *vertex,
                                              int32_t index)
{
    index += vertex->first_parameter;
    const voxen_parameter *view = &run->net->parameters[index]->view;
    if (run->grad_parameters)
        return voxen_is_given(run->grad_parameters, index) ? &run->grad_parameters[index] : NULL;
    return view->trainable ? &view->gradient : NULL;
}

static int32_t differentiable_inputs(const voxen_layer *layer, int32_t count)
{
    return layer->result.dtype == VOXEN_I32 ? 0 : voxen_feature_inputs(layer, count);
}

/* Takes the result's gradient back through the step's ReLU and on to its residual. */
static voxen_status undo_epilogue(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    voxen_slot *result = &run->slots[step->result];
    if (voxen_is_relu(step->activation) && result->rows > 0) {
        voxen_held earlier;
        voxen_status status = open_gradient(ctx, run, result, &earlier);
        const voxen_activation_gradient job = {&result->gradient.matrix, &earlier.matrix,
                                               &result->value.matrix, *step->activation};
        if (status == VOXEN_OK)
            status = ctx->primitives->activation_gradient(ctx, &job);
        voxen_recycler_drop(&run->recycler, &earlier);
        VOXEN_TRY(status);
    }
    if (step->residual == VOXEN_NO_VALUE)
        return VOXEN_OK;
    return pass_gradient(ctx, run, &run->slots[step->residual], voxen_hold(&result->gradient));
}

static voxen_status pass_columns(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    const voxen_held *whole = &run->slots[step->result].gradient;
    int64_t column = 0;
    for (int32_t i = 0; i < step->input_count; i++) {
        voxen_slot *input = voxen_input_slot(run, step->head, i);
        const int32_t channels = voxen_channels_of(run, input);
        VOXEN_TRY(pass_gradient(ctx, run, input, voxen_hold_columns(whole, column, channels)));
        column += channels;
    }
    return VOXEN_OK;
}

/* The memory that one backward() is lent. */
typedef struct step_terms {
    voxen_held inputs[VOXEN_MAX_OPERANDS], residual, addend;
} step_terms;

static voxen_status lend_terms(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                               step_terms *terms, voxen_gradients *grad)
{
    const voxen_layer *layer = &step->head->layer;
    for (int32_t i = 0; i < differentiable_inputs(layer, step->input_count); i++) {
        voxen_slot *input = voxen_input_slot(run, step->head, i);
        if (input->wants_gradient &&
            (layer->op->stage == VOXEN_STAGE_PRODUCT || layer->op->takes_residual)) {
            VOXEN_TRY(open_gradient(ctx, run, input, &terms->addend));
            grad->inputs[i] = &input->gradient.matrix;
            grad->addend = terms->addend.present ? &terms->addend.matrix : NULL;
        } else if (input->wants_gradient) {
            VOXEN_TRY(take_term(ctx, run, &terms->inputs[i], input));
            grad->inputs[i] = &terms->inputs[i].matrix;
        }
    }
    if (!step->norm || step->residual == VOXEN_NO_VALUE ||
        !run->slots[step->residual].wants_gradient)
        return VOXEN_OK;
    if (!step->activation) {
        terms->residual = voxen_hold(&run->slots[step->result].gradient);
        return VOXEN_OK;
    }
    grad->residual = &terms->residual.matrix;
    return take_term(ctx, run, &terms->residual, &run->slots[step->residual]);
}

static void drop_deferred(voxen_run *run)
{
    voxen_recycler_drop(&run->recycler, &run->deferred[0]);
    voxen_recycler_drop(&run->recycler, &run->deferred[1]);
}

/* After a step that has deferred its weight gradient, waits for the one before. A wait keeps the
 * next kernel from starting early, which costs least here, while the new one fills the GPU. */
static voxen_status replace_deferred(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    const voxen_status status = ctx->primitives->runtime->finish_deferred(ctx, ctx->deferrals - 1);
    drop_deferred(run);
    run->deferred[0] = voxen_hold(&voxen_input_slot(run, step->head, 0)->value);
    run->deferred[1] = voxen_hold(&run->slots[step->result].gradient);
    return status;
}

/* Nothing in a pass reads a weight's gradient, so a product may finish that late. Accumulated ones
 * may share memory, and duplicates are merged into scratch. */
static voxen_status call_backward(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                                  const voxen_gradients *grad)
{
    voxen_step_call own;
    voxen_prepare_call(ctx, &own, run, step);
    const voxen_operator *op = step->head->layer.op;
    const int64_t earlier = ctx->deferrals;
    if (op->stage == VOXEN_STAGE_PRODUCT &&
        (step != run->plan->steps || step->head->layer.has_bias) && !run->accumulate &&
        !voxen_has_duplicates(&own.call.maps))
        ctx->may_defer = VOXEN_DEFER_PAIR_GEMM;
    const voxen_status status = op->backward(ctx, &own.call, grad);
    ctx->may_defer = VOXEN_DEFER_NOTHING;
    const voxen_status replaced =
        ctx->deferrals > earlier ? replace_deferred(ctx, run, step) : VOXEN_OK;
    return status != VOXEN_OK ? status : replaced;
}

static voxen_status differentiate_into(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                                       step_terms *terms)
{
    const voxen_vertex *head = step->head;
    voxen_gradients grad = {&run->slots[step->result].gradient.matrix,
                            .accumulate = run->accumulate};
    for (int32_t i = 0; i < head->layer.parameter_count; i++)
        grad.parameters[i] = parameter_gradient(run, head, i);
    VOXEN_TRY(lend_terms(ctx, run, step, terms, &grad));
    VOXEN_TRY(call_backward(ctx, run, step, &grad));
    for (int32_t i = 0; i < VOXEN_MAX_OPERANDS; i++)
        if (terms->inputs[i].present)
            VOXEN_TRY(pass_gradient(ctx, run, voxen_input_slot(run, head, i),
                                    voxen_move(&terms->inputs[i])));
    return terms->residual.present
               ? pass_gradient(ctx, run, &run->slots[step->residual], voxen_move(&terms->residual))
               : VOXEN_OK;
}

static voxen_status differentiate(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    step_terms terms = {0};
    const voxen_status status = differentiate_into(ctx, run, step, &terms);
    for (int32_t i = 0; i < VOXEN_MAX_OPERANDS; i++)
        voxen_recycler_drop(&run->recycler, &terms.inputs[i]);
    voxen_recycler_drop(&run->recycler, &terms.residual);
    voxen_recycler_drop(&run->recycler, &terms.addend);
    return status;
}

static voxen_status zero_parameter_gradients(voxen_context *ctx, const voxen_run *run,
                                             const voxen_vertex *vertex)
{
    for (int32_t i = 0; !run->accumulate && i < vertex->layer.parameter_count; i++)
        if (parameter_gradient(run, vertex, i))
            VOXEN_TRY(voxen_zero(ctx, parameter_gradient(run, vertex, i)));
    return VOXEN_OK;
}

static voxen_status reverse_step(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    const voxen_vertex *head = step->head;
    voxen_slot *result = &run->slots[step->result];
    if (result->gradient.present) {
        if (!step->norm)
            VOXEN_TRY(undo_epilogue(ctx, run, step));
        VOXEN_TRY((head->layer.op->backward ? differentiate : pass_columns)(ctx, run, step));
    } else {
        VOXEN_TRY(zero_parameter_gradients(ctx, run, head));
    }

    voxen_recycler_drop(&run->recycler, &result->gradient);
    voxen_recycler_drop(&run->recycler, &run->slots[head->value].notes);
    if (voxen_keeps_result(step))
        voxen_finish_read(run, result);
    for (int32_t i = 0; head->layer.backward_reads_inputs && i < step->input_count; i++)
        voxen_finish_read(run, voxen_input_slot(run, head, i));
    return VOXEN_OK;
}

/* A gradient is wanted wherever it can reach a parameter or an input that the caller asks for. */
static void mark_wanted(voxen_run *run, const voxen_matrix *grad_inputs)
{
    const voxen_net *net = run->net;
    for (int32_t i = 0; i < net->entry_count; i++) {
        voxen_slot *slot = &run->slots[net->entries[i]];
        slot->wants_gradient = voxen_is_given(grad_inputs, i);
        slot->destination = slot->wants_gradient ? &grad_inputs[i] : NULL;
    }
    for (int32_t value = 0; value < net->vertex_count; value++) {
        const voxen_vertex *vertex = net->vertices[value];
        voxen_slot *slot = &run->slots[value];
        for (int32_t i = 0; i < vertex->layer.parameter_count; i++)
            slot->wants_gradient |= parameter_gradient(run, vertex, i) != NULL;
        for (int32_t i = 0; i < differentiable_inputs(&vertex->layer, vertex->node.input_count);
             i++)
            slot->wants_gradient |= voxen_input_slot(run, vertex, i)->wants_gradient;
    }
}

static voxen_status reverse_steps(voxen_context *ctx, voxen_run *run,
                                  const voxen_matrix *grad_inputs, const voxen_matrix *grad_outputs)
{
    const voxen_net *net = run->net;
    mark_wanted(run, grad_inputs);
    for (int32_t i = 0; i < net->output_count; i++)
        if (voxen_is_given(grad_outputs, i))
            VOXEN_TRY(pass_gradient(ctx, run, &run->slots[net->outputs[i]],
                                    voxen_borrow(&grad_outputs[i])));
    for (int32_t i = run->plan->step_count - 1, unpacked = i; i >= 0; i--) {
        const voxen_step *step = &run->plan->steps[i];
        if (i == unpacked && run->packs_ahead)
            VOXEN_TRY(voxen_pack_ahead(ctx, run, &unpacked, true));
        VOXEN_TRY(voxen_blame(ctx, step->head, VOXEN_CALL(ctx, reverse_step(ctx, run, step))));
    }
    for (int32_t i = 0; i < net->entry_count; i++) {
        voxen_held *gradient = &run->slots[net->entries[i]].gradient;
        if (!gradient->present && voxen_is_given(grad_inputs, i))
            VOXEN_TRY(voxen_zero(ctx, &grad_inputs[i]));
        else if (gradient->present && !gradient->is_writable)
            VOXEN_TRY(voxen_affine(ctx, &grad_inputs[i], &gradient->matrix, NULL));
        voxen_recycler_drop(&run->recycler, gradient);
    }
    return VOXEN_OK;
}

voxen_status voxen_reverse_plan(voxen_context *ctx, voxen_run *run, const voxen_matrix *grad_inputs,
                                const voxen_matrix *grad_outputs)
{
    const int64_t earlier = ctx->deferrals;
    const voxen_status status =
        voxen_finish_deferred(ctx, earlier, reverse_steps(ctx, run, grad_inputs, grad_outputs));
    drop_deferred(run);
    return status;
}

static voxen_status check_gradient(voxen_context *ctx, const voxen_run *run, const char *array,
                                   const voxen_matrix *matrices, int32_t index, voxen_value value)
{
    if (!voxen_is_given(matrices, index))
        return VOXEN_OK;
    char name[32];
    (void)snprintf(name, sizeof name, "%s[%d]", array, index);
    return voxen_check_matrix(ctx, name, &matrices[index], run->slots[value].rows,
                              voxen_channels_of(run, &run->slots[value]), run->slots[value].dtype);
}

static voxen_status check_overlaps(voxen_context *ctx, const voxen_net *net,
                                   const voxen_matrix *grad_inputs, int32_t index,
                                   const voxen_matrix *grad_outputs)
{
    const voxen_matrix *own = &grad_inputs[index];
    for (int32_t i = 0; i < index; i++)
        if (voxen_is_given(grad_inputs, i))
            VOXEN_TRY(
                voxen_check_disjoint(ctx, "one of grad_inputs", own, "another", &grad_inputs[i]));
    for (int32_t i = 0; i < net->output_count; i++)
        if (voxen_is_given(grad_outputs, i))
            VOXEN_TRY(
                voxen_check_disjoint(ctx, "grad_inputs", own, "grad_outputs", &grad_outputs[i]));
    return VOXEN_OK;
}

static voxen_status check_arguments(voxen_context *ctx, const voxen_run *run,
                                    const voxen_matrix *grad_inputs,
                                    const voxen_matrix *grad_outputs)
{
    const voxen_net *net = run->net;
    if (!run->can_go_backward)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the forward pass ran without VOXEN_RUN_GRADIENTS");
    if (run->went_backward)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "a run can go backward only once: make another forward pass");
    if (run->updates != net->updates)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the parameters have changed since the forward pass");
    VOXEN_CHECK_NOT_NULL(ctx, grad_outputs);
    for (int32_t i = 0; i < net->output_count; i++)
        VOXEN_TRY(check_gradient(ctx, run, "grad_outputs", grad_outputs, i, net->outputs[i]));
    for (int32_t i = 0; i < net->entry_count; i++) {
        VOXEN_TRY(check_gradient(ctx, run, "grad_inputs", grad_inputs, i, net->entries[i]));
        if (voxen_is_given(grad_inputs, i))
            VOXEN_TRY(check_overlaps(ctx, net, grad_inputs, i, grad_outputs));
    }
    return VOXEN_OK;
}

static voxen_status backward(voxen_context *ctx, voxen_run *run, const voxen_matrix *grad_inputs,
                             const voxen_matrix *grad_outputs, bool accumulate)
{
    VOXEN_CHECK_NOT_NULL(ctx, run);
    VOXEN_TRY(voxen_net_enter(ctx, run->net));
    VOXEN_TRY(check_arguments(ctx, run, grad_inputs, grad_outputs));
    VOXEN_TRY(voxen_provide_gradients(ctx, run->net));
    run->went_backward = true;
    run->accumulate = accumulate;
    const voxen_status status = voxen_reverse_plan(ctx, run, grad_inputs, grad_outputs);
    voxen_buffer_free(&run->packed_weights);
    voxen_recycler_trim(&run->recycler);
    return status;
}

voxen_status voxen_run_backward(voxen_context *ctx, voxen_run *run, const voxen_matrix *grad_inputs,
                                const voxen_matrix *grad_outputs, bool accumulate)
{
    return VOXEN_CALL(ctx, backward(ctx, run, grad_inputs, grad_outputs, accumulate));
}
