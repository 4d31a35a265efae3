/* The operators. Each writes to tensors that Python has made, and returns None. */
#include "extension.h"

/* Defines a function with these arguments, in which `work` may use HANDLE, MATRIX and so on. */
#define OPERATOR(name, letters, work)                                                              \
    FUNCTION(name)                                                                                 \
    {                                                                                              \
        call c;                                                                                    \
        return none_if(parse(&c, given, letters) && RUN(&c, work));                                \
    }

#define HANDLE c.ctx, c.at[0].handle
#define MATRIX(index) c.at[index].matrix
#define INTEGER(index) c.at[index].integer
#define NUMBER(index) c.at[index].number

/* A tensor's input axis covers one group. */
static const voxen_weights *grouped(argument *kernel, int64_t groups)
{
    const bool fits = groups > 0 && groups <= INT32_MAX / (kernel->weights.in_channels + 1LL);
    kernel->weights.groups = fits ? (int32_t)groups : 0;
    kernel->weights.in_channels *= fits ? (int32_t)groups : 1;
    return &kernel->weights;
}

OPERATOR(conv_forward, "KOIWiN",
         voxen_conv_forward(HANDLE, MATRIX(1), MATRIX(2), grouped(&c.at[3], INTEGER(5)), MATRIX(4)))
OPERATOR(conv_input_gradient, "KOIWN",
         voxen_conv_input_gradient(HANDLE, MATRIX(1), MATRIX(2), grouped(&c.at[3], INTEGER(4))))
OPERATOR(conv_weight_gradient, "KWoIIN",
         voxen_conv_weight_gradient(HANDLE, grouped(&c.at[1], INTEGER(5)), MATRIX(2), MATRIX(3),
                                    MATRIX(4)))

OPERATOR(pool, "KOINN", voxen_pool(HANDLE, MATRIX(1), MATRIX(2), INTEGER(3), INTEGER(4)))
OPERATOR(pool_gradient, "KOIiNN",
         voxen_pool_gradient(HANDLE, MATRIX(1), MATRIX(2), MATRIX(3), INTEGER(4), INTEGER(5)))

OPERATOR(quantize, "POIN", voxen_quantize(HANDLE, MATRIX(1), MATRIX(2), INTEGER(3)))
OPERATOR(quantize_gradient, "POIiN",
         voxen_quantize_gradient(HANDLE, MATRIX(1), MATRIX(2), MATRIX(3), INTEGER(4)))
OPERATOR(quantize_labels, "POIN",
         voxen_quantize_labels(HANDLE, MATRIX(1), MATRIX(2), (int32_t)INTEGER(3)))
OPERATOR(slice_rows, "POI", voxen_slice(HANDLE, MATRIX(1), MATRIX(2)))
OPERATOR(slice_gradient, "POI", voxen_slice_gradient(HANDLE, MATRIX(1), MATRIX(2)))

OPERATOR(broadcast, "POIIN", voxen_broadcast(HANDLE, MATRIX(1), MATRIX(2), MATRIX(3), INTEGER(4)))
OPERATOR(broadcast_gradient, "PooIIIN",
         voxen_broadcast_gradient(HANDLE, MATRIX(1), MATRIX(2), MATRIX(3), MATRIX(4), MATRIX(5),
                                  INTEGER(6)))

OPERATOR(instance_norm, "POIiiF",
         voxen_instance_norm(HANDLE, MATRIX(1), MATRIX(2), MATRIX(3), MATRIX(4), NUMBER(5)))
OPERATOR(instance_norm_gradient, "POooIIiF",
         voxen_instance_norm_gradient(HANDLE, MATRIX(1), MATRIX(2), MATRIX(3), MATRIX(4), MATRIX(5),
                                      MATRIX(6), NUMBER(7)))

/* The last arguments of both calls that apply a batch norm. */
#define NORM_LETTERS "IIiNOOFFN"

static voxen_batch_norm_layer read_norm(const argument *at)
{
    return (voxen_batch_norm_layer){
        .struct_size = sizeof(voxen_batch_norm_layer),
        .weight = at[0].view,
        .bias = at[1].view,
        .residual = at[2].matrix ? at[2].view : (voxen_matrix){0},
        .relu = at[3].integer,
        .running_mean = at[4].view,
        .running_var = at[5].view,
        .epsilon = at[6].number,
        .momentum = at[7].number,
        .batch_statistics = at[8].integer,
    };
}

#define NORM(index)                                                                                \
    (voxen_batch_norm_layer[])                                                                     \
    {                                                                                              \
        read_norm(&c.at[index])                                                                    \
    }

OPERATOR(batch_norm, "ooI" NORM_LETTERS,
         voxen_batch_norm(c.ctx, MATRIX(0), MATRIX(1), MATRIX(2), NORM(3)))
OPERATOR(conv_batch_norm, "KOIWN" NORM_LETTERS,
         voxen_conv_batch_norm(HANDLE, MATRIX(1), MATRIX(2), grouped(&c.at[3], INTEGER(4)),
                               NORM(5)))
OPERATOR(batch_norm_gradient, "OOOoIIIiN",
         voxen_batch_norm_gradient(c.ctx, (&(voxen_batch_norm_backward){
                                              sizeof(voxen_batch_norm_backward), MATRIX(0),
                                              MATRIX(1), MATRIX(2), MATRIX(3), MATRIX(4), MATRIX(5),
                                              MATRIX(6), MATRIX(7), INTEGER(8)})))

PyMethodDef operator_functions[] = {
    ENTRY(conv_forward),
    ENTRY(conv_input_gradient),
    ENTRY(conv_weight_gradient),
    ENTRY(pool),
    ENTRY(pool_gradient),
    ENTRY(quantize),
    ENTRY(quantize_gradient),
    ENTRY(quantize_labels),
    ENTRY(slice_rows),
    ENTRY(slice_gradient),
    ENTRY(broadcast),
    ENTRY(broadcast_gradient),
    ENTRY(instance_norm),
    ENTRY(instance_norm_gradient),
    ENTRY(batch_norm),
    ENTRY(conv_batch_norm),
    ENTRY(batch_norm_gradient),
    {0},
};
