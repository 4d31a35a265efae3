/* The backward pass. A gradient is shared for as long as nothing has to be added to it. */
#include "core/check.h"
#include "core/matrix.h"
#include "net/run.h"

#include <stdio.h>

static bool is_given(const voxen_matrix *matrices, int32_t index)
{
    return matrices && (matrices[index].data || matrices[index].rows || matrices[index].cols);
}

voxen_status voxen_open_gradient(voxen_context *ctx, voxen_run *run, voxen_slot *slot,
                                 voxen_held *earlier)
{
    if (voxen_is_sole_holder(&slot->gradient)) {
        *earlier = voxen_hold(&slot->gradient);
        return VOXEN_OK;
    }
    *earlier = voxen_move(&slot->gradient);
    return voxen_take_like(ctx, run, &slot->gradient, slot);
}

voxen_status voxen_pass_gradient(voxen_context *ctx, voxen_run *run, voxen_slot *slot,
                                 voxen_held term)
{
    if (slot->wants_gradient && !slot->gradient.present) {
        slot->gradient = term;
        return VOXEN_OK;
    }
    voxen_status status = VOXEN_OK;
    if (slot->wants_gradient) {
        voxen_held earlier;
        status = voxen_open_gradient(ctx, run, slot, &earlier);
        if (status == VOXEN_OK)
            status = voxen_affine(ctx, &slot->gradient.matrix, &term.matrix,
                                  &(voxen_epilogue){.residual = &earlier.matrix});
        voxen_pool_drop(&run->pool, &earlier);
    }
    voxen_pool_drop(&run->pool, &term);
    return status;
}

voxen_status voxen_backward_by_terms(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    const voxen_layer *layer = step->head;
    voxen_held terms[2] = {0};
    voxen_status status = VOXEN_OK;
    for (int32_t i = 0; status == VOXEN_OK && i < 2 && i < step->input_count; i++)
        status = voxen_take_like(ctx, run, &terms[i], voxen_input_slot(run, layer, i));
    if (status == VOXEN_OK)
        status =
            layer->op->terms(ctx, run, layer, (voxen_matrix[]){terms[0].matrix, terms[1].matrix},
                             &run->slots[step->result].gradient.matrix);
    for (int32_t i = 0; i < 2; i++) {
        if (status == VOXEN_OK && terms[i].present)
            status = voxen_pass_gradient(ctx, run, voxen_input_slot(run, layer, i),
                                         voxen_move(&terms[i]));
        voxen_pool_drop(&run->pool, &terms[i]);
    }
    return status;
}

voxen_status voxen_open_parameter_terms(voxen_context *ctx, const voxen_run *run,
                                        const voxen_layer *layer, voxen_matrix *terms,
                                        int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        const voxen_matrix *gradient = &voxen_layer_parameter(run->net, layer, i)->view.gradient;
        terms[i] = *gradient;
        if (run->accumulate)
            VOXEN_TRY(voxen_scratch_matrix(ctx, &terms[i], gradient->rows, gradient->cols,
                                           gradient->dtype, "a parameter's gradient"));
    }
    return VOXEN_OK;
}

voxen_status voxen_add_parameter_terms(voxen_context *ctx, const voxen_run *run,
                                       const voxen_layer *layer, const voxen_matrix *terms,
                                       int32_t count)
{
    for (int32_t i = 0; run->accumulate && i < count; i++) {
        const voxen_matrix *gradient = &voxen_layer_parameter(run->net, layer, i)->view.gradient;
        VOXEN_TRY(voxen_affine(ctx, gradient, &terms[i], &(voxen_epilogue){.residual = gradient}));
    }
    return VOXEN_OK;
}

/* Takes the result's gradient back through the step's ReLU and on to its residual. */
static voxen_status undo_epilogue(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    voxen_slot *result = &run->slots[step->result];
    if (step->relu && result->rows > 0) {
        voxen_held earlier;
        voxen_status status = voxen_open_gradient(ctx, run, result, &earlier);
        if (status == VOXEN_OK)
            status = ctx->primitives->relu_gradient(ctx, &result->gradient.matrix, &earlier.matrix,
                                                    &result->value.matrix);
        voxen_pool_drop(&run->pool, &earlier);
        VOXEN_TRY(status);
    }
    if (step->residual == VOXEN_NO_VALUE)
        return VOXEN_OK;
    return voxen_pass_gradient(ctx, run, &run->slots[step->residual],
                               voxen_hold(&result->gradient));
}

voxen_status voxen_skip_parameters(voxen_context *ctx, const voxen_run *run,
                                   const voxen_layer *layer)
{
    for (int32_t i = 0; !run->accumulate && i < layer->parameter_count; i++) {
        const voxen_parameter *view = &voxen_layer_parameter(run->net, layer, i)->view;
        if (view->trainable)
            VOXEN_TRY(voxen_zero(ctx, &view->gradient));
    }
    return VOXEN_OK;
}

static voxen_status reverse_step(voxen_context *ctx, voxen_run *run, const voxen_step *step)
{
    const voxen_layer *head = step->head;
    voxen_slot *result = &run->slots[step->result];
    if (result->gradient.present) {
        if (!step->norm)
            VOXEN_TRY(undo_epilogue(ctx, run, step));
        VOXEN_TRY(head->op->backward(ctx, run, step));
    } else {
        VOXEN_TRY(voxen_skip_parameters(ctx, run, head));
    }

    voxen_pool_drop(&run->pool, &result->gradient);
    if (step->relu)
        voxen_finish_read(run, result);
    for (int32_t i = 0; head->op->backward_reads_inputs && i < step->input_count; i++)
        voxen_finish_read(run, voxen_input_slot(run, head, i));
    return VOXEN_OK;
}

/* A gradient is wanted wherever it can reach a parameter or an input that the caller asks for. */
static void mark_wanted(voxen_run *run, const voxen_matrix *grad_inputs)
{
    const voxen_net *net = run->net;
    for (int32_t i = 0; i < net->entry_count; i++)
        run->slots[net->entries[i]].wants_gradient = is_given(grad_inputs, i);
    for (int32_t value = 0; value < net->layer_count; value++) {
        const voxen_layer *layer = net->layers[value];
        voxen_slot *slot = &run->slots[value];
        slot->wants_gradient |= layer->parameter_count > 0;
        for (int32_t i = 0; i < layer->node.input_count; i++)
            slot->wants_gradient |= voxen_input_slot(run, layer, i)->wants_gradient;
    }
}

static voxen_status reverse_plan(voxen_context *ctx, voxen_run *run,
                                 const voxen_matrix *grad_inputs, const voxen_matrix *grad_outputs)
{
    const voxen_net *net = run->net;
    mark_wanted(run, grad_inputs);
    for (int32_t i = 0; i < net->output_count; i++)
        if (is_given(grad_outputs, i))
            VOXEN_TRY(voxen_pass_gradient(ctx, run, &run->slots[net->outputs[i]],
                                          voxen_borrow(&grad_outputs[i])));
    for (int32_t i = run->plan->step_count - 1, unpacked = i; i >= 0; i--) {
        const voxen_step *step = &run->plan->steps[i];
        if (i == unpacked)
            VOXEN_TRY(voxen_pack_ahead(ctx, run, &unpacked, true));
        VOXEN_TRY(voxen_blame(ctx, step->head, VOXEN_CALL(ctx, reverse_step(ctx, run, step))));
    }
    for (int32_t i = 0; i < net->entry_count; i++) {
        voxen_held *gradient = &run->slots[net->entries[i]].gradient;
        if (gradient->present)
            VOXEN_TRY(voxen_affine(ctx, &grad_inputs[i], &gradient->matrix, NULL));
        else if (is_given(grad_inputs, i))
            VOXEN_TRY(voxen_zero(ctx, &grad_inputs[i]));
        voxen_pool_drop(&run->pool, gradient);
    }
    return VOXEN_OK;
}

static voxen_status check_gradient(voxen_context *ctx, const voxen_run *run, const char *array,
                                   const voxen_matrix *matrices, int32_t index, voxen_value value)
{
    if (!is_given(matrices, index))
        return VOXEN_OK;
    char name[32];
    (void)snprintf(name, sizeof name, "%s[%d]", array, index);
    return voxen_check_matrix(ctx, name, &matrices[index], run->slots[value].rows,
                              run->net->layers[value]->channels, run->dtype);
}

static voxen_status check_overlaps(voxen_context *ctx, const voxen_net *net,
                                   const voxen_matrix *grad_inputs, int32_t index,
                                   const voxen_matrix *grad_outputs)
{
    const voxen_matrix *own = &grad_inputs[index];
    for (int32_t i = 0; i < index; i++)
        if (is_given(grad_inputs, i))
            VOXEN_TRY(
                voxen_check_disjoint(ctx, "one of grad_inputs", own, "another", &grad_inputs[i]));
    for (int32_t i = 0; i < net->output_count; i++)
        if (is_given(grad_outputs, i))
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
        if (is_given(grad_inputs, i))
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
    const voxen_status status = reverse_plan(ctx, run, grad_inputs, grad_outputs);
    voxen_buffer_free(&run->packed_weights);
    voxen_pool_trim(&run->pool);
    return status;
}

voxen_status voxen_run_backward(voxen_context *ctx, voxen_run *run, const voxen_matrix *grad_inputs,
                                const voxen_matrix *grad_outputs, bool accumulate)
{
    return VOXEN_CALL(ctx, backward(ctx, run, grad_inputs, grad_outputs, accumulate));
}
