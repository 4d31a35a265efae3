/* The table of operators. Their names and attributes are part of the model format. */
#include "net/operator.h"

#include <string.h>

static const voxen_operator *const operators[] = {
    &voxen_op_input,         &voxen_op_conv,       &voxen_op_linear,
    &voxen_op_batch_norm,    &voxen_op_relu,       &voxen_op_add,
    &voxen_op_concat,        &voxen_op_pool,       &voxen_op_channelwise,
    &voxen_op_global_pool,   &voxen_op_spread,     &voxen_op_broadcast,
    &voxen_op_instance_norm, &voxen_op_activation, &voxen_op_multiply,
    &voxen_op_divide,        &voxen_op_union,      &voxen_op_quantize,
    &voxen_op_slice,         &voxen_op_prune,      NULL,
};

voxen_status voxen_find_operator(voxen_context *ctx, const voxen_operator **op, const char *name)
{
    for (const voxen_operator *const *next = operators; *next; next++) {
        if (strcmp((*next)->name, name) == 0) {
            *op = *next;
            return VOXEN_OK;
        }
    }
    return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED, "Voxen %s has no operator \"%s\"",
                      voxen_version(), name);
}
