/* What a call needs besides its features and maps: parameters, saved values and folded norms. */
#include "core/matrix.h"
#include "net/graph.h"

voxen_status voxen_allocate_saved(voxen_context *ctx, const voxen_net *net, voxen_buffer *buffer,
                                  voxen_layer_memory *memory)
{
    const size_t bytes = (size_t)net->saved_count * voxen_dtype_size(net->dtype);
    VOXEN_TRY(voxen_buffer_allocate(ctx, buffer, bytes, "the statistics of norms"));
    memory->saved = voxen_device_matrix(ctx, buffer->data, 1, net->saved_count, net->dtype);
    return VOXEN_OK;
}

static const voxen_matrix *parameter_of(const voxen_net *net, const voxen_vertex *vertex,
                                        const voxen_layer_memory *memory, int32_t index)
{
    index += vertex->first_parameter;
    return memory->parameters ? &memory->parameters[index] : &net->parameters[index]->view.value;
}

voxen_call voxen_start_call(const voxen_net *net, const voxen_vertex *vertex,
                            const voxen_layer_memory *memory)
{
    const voxen_layer *layer = &vertex->layer;
    voxen_call call = {.layer = layer};
    for (int32_t i = 0; i < layer->parameter_count; i++)
        call.parameters[i] = *parameter_of(net, vertex, memory, i);
    if (layer->saved_rows > 0) {
        call.saved = voxen_columns(&memory->saved, vertex->first_saved, layer->result.channels);
        call.saved.rows = layer->saved_rows;
        call.saved.stride = voxen_saved_stride(layer);
    }
    return call;
}

static voxen_status describe_norm(voxen_context *ctx, voxen_norm *norm, const voxen_net *net,
                                  const voxen_step *step, const voxen_layer_memory *memory)
{
    const voxen_call call = voxen_start_call(net, step->norm, memory);
    VOXEN_TRY(voxen_blame(ctx, step->norm, call.layer->op->norm(ctx, norm, &call)));
    const voxen_layer *head = &step->head->layer;
    if (head->has_bias) {
        const voxen_matrix *bias = parameter_of(net, step->head, memory, head->parameter_count - 1);
        norm->input_bias = bias->data;
        norm->input_bias_dtype = bias->dtype;
    }
    return VOXEN_OK;
}

static voxen_status fold_batch(voxen_context *ctx, const voxen_norm *norms, int32_t count)
{
    if (count > 1 && ctx->primitives->fold_norms)
        return ctx->primitives->fold_norms(ctx, norms, count);
    for (int32_t i = 0; i < count; i++)
        VOXEN_TRY(ctx->primitives->norm_statistics(ctx, &norms[i], NULL));
    return VOXEN_OK;
}

voxen_status voxen_fold_norms(voxen_context *ctx, const voxen_net *net, const voxen_plan *plan,
                              const voxen_layer_memory *memory)
{
    for (int32_t i = 0; i < plan->step_count;) {
        voxen_norm norms[VOXEN_MAX_BATCHED];
        int32_t count = 0;
        for (; i < plan->step_count && count < VOXEN_MAX_BATCHED; i++)
            if (plan->steps[i].norm)
                VOXEN_TRY(describe_norm(ctx, &norms[count++], net, &plan->steps[i], memory));
        VOXEN_TRY(fold_batch(ctx, norms, count));
    }
    return VOXEN_OK;
}

voxen_status voxen_read_folded_norm(voxen_context *ctx, voxen_epilogue *epilogue,
                                    const voxen_net *net, const voxen_step *step,
                                    const voxen_layer_memory *memory)
{
    voxen_norm norm;
    VOXEN_TRY(describe_norm(ctx, &norm, net, step, memory));
    epilogue->scale = norm.scale;
    epilogue->shift = norm.shift;
    return VOXEN_OK;
}
