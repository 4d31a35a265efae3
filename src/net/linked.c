#include "net/linked.h"

#include "voxen/quantize.h"

voxen_status voxen_reduce_along(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                                const voxen_matrix *out, const voxen_epilogue *epilogue)
{
    (void)epilogue;
    const voxen_layer *layer = step->head;
    return voxen_quantize(ctx, voxen_path_of(run, layer), out, voxen_input_of(run, layer, 0),
                          (voxen_reduction)layer->mode);
}

voxen_status voxen_reduce_terms(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                                const voxen_matrix *grad_inputs, const voxen_matrix *grad_out)
{
    return voxen_quantize_gradient(ctx, voxen_path_of(run, layer), grad_inputs, grad_out,
                                   voxen_input_of(run, layer, 0), (voxen_reduction)layer->mode);
}

voxen_status voxen_slice_along(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                               const voxen_matrix *out, const voxen_epilogue *epilogue)
{
    (void)epilogue;
    const voxen_layer *layer = step->head;
    return voxen_slice(ctx, voxen_path_of(run, layer), out, voxen_input_of(run, layer, 0));
}

voxen_status voxen_slice_terms(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                               const voxen_matrix *grad_inputs, const voxen_matrix *grad_out)
{
    return voxen_slice_gradient(ctx, voxen_path_of(run, layer), grad_inputs, grad_out);
}
