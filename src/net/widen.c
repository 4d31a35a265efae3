/* Converting the 16-bit biases and norms' weights of all layers together, which saves each of them
 * a launch. */
#include "net/run.h"

static bool needs_widening(const voxen_net *net, const voxen_stored_parameter *parameter)
{
    return voxen_dtype_size(parameter->view.value.dtype) == 2 &&
           parameter->spec.kind == VOXEN_PARAMETER_UNDECAYED &&
           !net->vertices[parameter->owner]->layer.op->norm;
}

static size_t widened_bytes(const voxen_net *net, const voxen_stored_parameter *parameter)
{
    const size_t bytes = (size_t)voxen_parameter_elements(parameter) * sizeof(float);
    return needs_widening(net, parameter) ? voxen_aligned(bytes) : 0;
}

voxen_status voxen_widen_parameters(voxen_context *ctx, voxen_run *run)
{
    const voxen_net *net = run->net;
    size_t bytes = 0;
    for (int32_t i = 0; ctx->primitives->widen_rows && i < net->parameter_count; i++)
        bytes += widened_bytes(net, net->parameters[i]);
    if (bytes == 0)
        return VOXEN_OK;
    run->parameters = voxen_transient_allocate(ctx, (size_t)net->parameter_count,
                                               sizeof *run->parameters, "a list of parameters");
    if (!run->parameters)
        return VOXEN_ERR_MEMORY;
    VOXEN_TRY(voxen_buffer_allocate(ctx, &run->widened, bytes, "converted parameters"));
    run->memory.parameters = run->parameters;

    voxen_widening jobs[VOXEN_MAX_WIDENED];
    int32_t count = 0;
    char *memory = run->widened.data;
    for (int32_t i = 0; i < net->parameter_count; i++) {
        const voxen_stored_parameter *parameter = net->parameters[i];
        voxen_matrix *value = &run->parameters[i];
        *value = parameter->view.value;
        if (needs_widening(net, parameter)) {
            jobs[count++] =
                (voxen_widening){(float *)memory, value->data,
                                 (int32_t)voxen_parameter_elements(parameter), value->dtype};
            value->data = memory;
            value->dtype = VOXEN_F32;
            memory += widened_bytes(net, parameter);
        }
        if (count == VOXEN_MAX_WIDENED || (count > 0 && i == net->parameter_count - 1)) {
            VOXEN_TRY(ctx->primitives->widen_rows(ctx, jobs, count));
            count = 0;
        }
    }
    return VOXEN_OK;
}
