/* Orders and attention. */
#include "extension.h"

/* Both take a map, the point map of its insertion or None, and a voxen_curve. */
static voxen_order_options order_options(const call *c)
{
    return (voxen_order_options){sizeof(voxen_order_options), (voxen_curve)c->at[2].integer,
                                 .points = c->at[1].handle};
}

/* Copies of the order and of the items' starts. */
FUNCTION(map_order)
{
    call c;
    if (!parse(&c, given, "MpN"))
        return NULL;
    const voxen_order_options options = order_options(&c);
    voxen_matrix order, starts;
    if (!RUN(&c, voxen_map_order(c.ctx, c.at[0].handle, &order, &starts, &options)))
        return NULL;
    PyObject *first = copy_out(&c, &order);
    return first ? Py_BuildValue("NN", first, copy_out(&c, &starts)) : NULL;
}

FUNCTION(map_codes)
{
    call c;
    if (!parse(&c, given, "MpNO"))
        return NULL;
    const voxen_order_options options = order_options(&c);
    return none_if(RUN(&c, voxen_map_codes(c.ctx, c.at[0].handle, c.at[3].matrix, &options)));
}

/* Both start with the members of a voxen_attention, in its order. */
#define ATTENTION_LETTERS "IIINFIiNiNiF"
enum { OUT = sizeof ATTENTION_LETTERS - 1, LOG_SUMS, GRAD_OUT, GRADIENTS };

static voxen_attention attention_of(const argument *at)
{
    return (voxen_attention){sizeof(voxen_attention),
                             at[0].view,
                             at[1].view,
                             at[2].view,
                             (int32_t)at[3].integer,
                             at[4].number,
                             at[5].matrix,
                             at[6].matrix,
                             (int32_t)at[7].integer,
                             at[8].matrix,
                             at[9].integer != 0,
                             at[10].matrix,
                             at[11].number};
}

FUNCTION(attend)
{
    call c;
    if (!parse(&c, given, ATTENTION_LETTERS "Oo"))
        return NULL;
    const voxen_attention attention = attention_of(c.at);
    return none_if(
        RUN(&c, voxen_attend(c.ctx, c.at[OUT].matrix, c.at[LOG_SUMS].matrix, &attention)));
}

FUNCTION(attend_gradient)
{
    call c;
    if (!parse(&c, given, ATTENTION_LETTERS "IIIOOO"))
        return NULL;
    const voxen_attention attention = attention_of(c.at);
    const argument *wanted = &c.at[GRADIENTS];
    const voxen_matrix gradients[] = {wanted[0].view, wanted[1].view, wanted[2].view};
    return none_if(
        RUN(&c, voxen_attend_gradient(c.ctx, gradients, c.at[GRAD_OUT].matrix, c.at[OUT].matrix,
                                      c.at[LOG_SUMS].matrix, &attention)));
}

PyMethodDef attention_functions[] = {
    ENTRY(map_order), ENTRY(map_codes), ENTRY(attend), ENTRY(attend_gradient), {0},
};
