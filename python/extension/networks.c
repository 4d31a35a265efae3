/* Building networks, and giving them parameters. */
#include "extension.h"

#include <string.h>

/* `spec` is (op, name, bytes of int32, ((name, bytes of float64), ...)). */
static bool append_node(voxen_net *net, PyObject *spec)
{
    enum { MAX_ATTRIBUTES = 32 };
    voxen_attribute attributes[MAX_ATTRIBUTES];
    voxen_node node = {.attributes = attributes};
    PyObject *pairs;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(spec, "ssy#O!", &node.op, &node.name, &node.inputs, &size, &PyTuple_Type,
                          &pairs))
        return false;
    node.input_count = (int32_t)((size_t)size / sizeof *node.inputs);
    if (PyTuple_Size(pairs) > MAX_ATTRIBUTES)
        return PyErr_Format(PyExc_ValueError, "node '%s' has too many attributes", node.name);
    for (; node.attribute_count < PyTuple_Size(pairs); node.attribute_count++) {
        voxen_attribute *to = &attributes[node.attribute_count];
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, node.attribute_count), "sy#", &to->name,
                              &to->values, &size))
            return false;
        to->count = (int32_t)((size_t)size / sizeof *to->values);
    }
    voxen_net_append(net, &node);
    return true;
}

static bool build(call *c, voxen_net **net)
{
    PyObject *nodes = c->at[1].object;
    char *outputs;
    Py_ssize_t size;
    if (!RUN(c, voxen_net_create(c->ctx, net, (int32_t)c->at[0].integer)))
        return false;
    for (Py_ssize_t i = 0; i < PyList_Size(nodes); i++)
        if (!append_node(*net, PyList_GetItem(nodes, i)))
            return false;
    if (PyErr_Occurred() || PyBytes_AsStringAndSize(c->at[2].object, &outputs, &size) != 0)
        return false;
    return RUN(c, voxen_net_finish(c->ctx, *net, (const voxen_value *)outputs,
                                   (int32_t)((size_t)size / sizeof(voxen_value))));
}

/* Takes the axes, a list of nodes, and the outputs as bytes. */
FUNCTION(net_create)
{
    call c;
    voxen_net *net = NULL;
    if (parse(&c, given, "NXX") && build(&c, &net))
        return wrap_net(net);
    voxen_net_destroy(net);
    return NULL;
}

FUNCTION(net_parameters)
{
    call c;
    const voxen_net *net = parse(&c, given, "X") ? net_of(c.at[0].object) : NULL;
    return net ? describe_parameters(net) : NULL;
}

/* For each node, its channels and whether it is linear. */
FUNCTION(net_values)
{
    call c;
    const voxen_net *net = parse(&c, given, "X") ? net_of(c.at[0].object) : NULL;
    PyObject *list = net ? PyList_New(0) : NULL;
    for (voxen_value value = 0; list && value < voxen_net_node_count(net); value++)
        append_to(&list, Py_BuildValue("iN", voxen_net_channels(net, value),
                                       PyBool_FromLong(voxen_net_is_linear(net, value))));
    return list;
}

static voxen_status bind_values(voxen_context *ctx, voxen_net *net, const uint64_t *addresses,
                                const uint64_t *dtypes)
{
    voxen_status status = VOXEN_OK;
    for (int32_t i = 0; status == VOXEN_OK && i < voxen_net_parameter_count(net); i++) {
        const voxen_parameter *parameter = voxen_net_parameter(net, i);
        voxen_matrix value = parameter->value;
        memcpy(&value.data, &addresses[i], sizeof value.data);
        value.dtype = (voxen_dtype)dtypes[i];
        status = voxen_net_bind(ctx, net, parameter->name, &value, NULL);
    }
    return status;
}

const uint64_t *per_parameter(const voxen_net *net, PyObject *bytes)
{
    if (PyBytes_Size(bytes) == voxen_net_parameter_count(net) * (Py_ssize_t)sizeof(uint64_t))
        return (const uint64_t *)PyBytes_AsString(bytes);
    PyErr_SetString(PyExc_ValueError, "expected one number for each parameter");
    return NULL;
}

/* Takes the parameters' addresses and types. The caller answers for their sizes. */
FUNCTION(net_bind)
{
    call c;
    voxen_net *net = parse(&c, given, "XXX") ? net_of(c.at[0].object) : NULL;
    const uint64_t *addresses = net ? per_parameter(net, c.at[1].object) : NULL;
    const uint64_t *dtypes = addresses ? per_parameter(net, c.at[2].object) : NULL;
    return none_if(dtypes && RUN(&c, bind_values(c.ctx, net, addresses, dtypes)));
}

FUNCTION(net_freeze)
{
    call c;
    voxen_net *net = parse(&c, given, "XN") ? net_of(c.at[0].object) : NULL;
    return none_if(net && RUN(&c, voxen_net_freeze(c.ctx, net, (voxen_dtype)c.at[1].integer)));
}

PyMethodDef network_functions[] = {
    ENTRY(net_create), ENTRY(net_parameters), ENTRY(net_values),
    ENTRY(net_bind),   ENTRY(net_freeze),     {0},
};
