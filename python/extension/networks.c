/* Networks and their runs. */
#include "extension.h"

#include <string.h>

static const char RUN_NAME[] = "voxen.run";

static void destroy_network(PyObject *capsule)
{
    network *own = PyCapsule_GetPointer(capsule, NETWORK_CAPSULE);
    voxen_net_destroy(own->net);
    Py_XDECREF(own->collective);
    PyMem_Free(own);
}

static bool sum_over_processes(void *user, voxen_value node, double *values, int64_t count)
{
    const network *own = user;
    const Py_ssize_t size = (Py_ssize_t)(count * (int64_t)sizeof *values);
    const PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *sums = PyObject_CallFunction(own->collective, "iN", node,
                                           PyByteArray_FromStringAndSize((char *)values, size));
    const bool fine = sums && PyBytes_Check(sums) && PyBytes_Size(sums) == size;
    if (fine)
        memcpy(values, PyBytes_AsString(sums), (size_t)size);
    Py_XDECREF(sums);
    PyErr_Clear();
    PyGILState_Release(gil);
    return fine;
}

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

static bool build(call *c, network *own)
{
    PyObject *nodes = c->at[1].object;
    char *outputs;
    Py_ssize_t size;
    if (!RUN(c, voxen_net_create(c->ctx, &own->net, (int32_t)c->at[0].integer)))
        return false;
    for (Py_ssize_t i = 0; i < PyList_Size(nodes); i++)
        if (!append_node(own->net, PyList_GetItem(nodes, i)))
            return false;
    if (PyErr_Occurred() || PyBytes_AsStringAndSize(c->at[2].object, &outputs, &size) != 0)
        return false;
    if (c->at[3].object != Py_None) {
        own->collective = Py_NewRef(c->at[3].object);
        voxen_net_set_collective(own->net, sum_over_processes, own);
    }
    return RUN(c, voxen_net_finish(c->ctx, own->net, (const voxen_value *)outputs,
                                   (int32_t)((size_t)size / sizeof(voxen_value))));
}

/* Takes the axes, a list of nodes, the outputs as bytes, and the collective. */
FUNCTION(net_create)
{
    call c;
    if (!parse(&c, given, "NXXx"))
        return NULL;
    network *own = PyMem_Calloc(1, sizeof *own);
    if (!own)
        return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(own, NETWORK_CAPSULE, destroy_network);
    if (!capsule)
        PyMem_Free(own);
    else if (!build(&c, own))
        Py_CLEAR(capsule);
    return capsule;
}

FUNCTION(net_parameters)
{
    call c;
    const voxen_net *net = parse(&c, given, "X") ? net_of(c.at[0].object) : NULL;
    return net ? describe_parameters(net) : NULL;
}

static voxen_status bind_values(voxen_context *ctx, voxen_net *net, const uint64_t *addresses,
                                voxen_dtype dtype)
{
    voxen_status status = VOXEN_OK;
    for (int32_t i = 0; status == VOXEN_OK && i < voxen_net_parameter_count(net); i++) {
        const voxen_parameter *parameter = voxen_net_parameter(net, i);
        voxen_matrix value = parameter->value;
        memcpy(&value.data, &addresses[i], sizeof value.data);
        value.dtype = dtype;
        status = voxen_net_bind(ctx, net, parameter->name, &value, NULL);
    }
    return status;
}

/* PyTorch's allocator mostly hands out the same block again, and then nothing is to do. */
static voxen_status bind_gradients(voxen_context *ctx, voxen_net *net, char *block,
                                   const uint64_t *offsets)
{
    voxen_status status = VOXEN_OK;
    for (int32_t i = 0; status == VOXEN_OK && i < voxen_net_parameter_count(net); i++) {
        const voxen_parameter *parameter = voxen_net_parameter(net, i);
        const voxen_matrix value = parameter->value;
        voxen_matrix gradient = value;
        gradient.data = block + offsets[i];
        if (parameter->trainable && gradient.data != parameter->gradient.data)
            status = voxen_net_bind(ctx, net, parameter->name, &value, &gradient);
    }
    return status;
}

/* From bytes with one uint64 for each parameter. */
static const uint64_t *per_parameter(const voxen_net *net, PyObject *bytes)
{
    if (PyBytes_Size(bytes) == voxen_net_parameter_count(net) * (Py_ssize_t)sizeof(uint64_t))
        return (const uint64_t *)PyBytes_AsString(bytes);
    PyErr_SetString(PyExc_ValueError, "expected one number for each parameter");
    return NULL;
}

/* Takes the parameters' addresses and their type. The caller answers for their sizes. */
FUNCTION(net_bind)
{
    call c;
    voxen_net *net = parse(&c, given, "XXN") ? net_of(c.at[0].object) : NULL;
    const uint64_t *addresses = net ? per_parameter(net, c.at[1].object) : NULL;
    return none_if(addresses && RUN(&c, bind_values(c.ctx, net, addresses, c.at[2].integer)));
}

FUNCTION(net_freeze)
{
    call c;
    voxen_net *net = parse(&c, given, "XN") ? net_of(c.at[0].object) : NULL;
    return none_if(net && RUN(&c, voxen_net_freeze(c.ctx, net, (voxen_dtype)c.at[1].integer)));
}

static void destroy_run(PyObject *capsule)
{
    voxen_run_destroy(PyCapsule_GetPointer(capsule, RUN_NAME));
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
}

/* The run keeps its network alive. */
static PyObject *wrap_run(voxen_run *run, PyObject *owner)
{
    PyObject *capsule = PyCapsule_New(run, RUN_NAME, destroy_run);
    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(owner));
    else
        voxen_run_destroy(run);
    return capsule;
}

/* Reads a tuple of contiguous tensors, in which None gives "none". Free it with PyMem_Free(). */
static voxen_matrix *read_matrices(const call *c, PyObject *tensors, Py_ssize_t count)
{
    if (PyTuple_Size(tensors) != count)
        return (voxen_matrix *)PyErr_Format(PyExc_ValueError, "expected %zd tensors", count);
    voxen_matrix *matrices = PyMem_Calloc((size_t)count + 1, sizeof *matrices);
    if (!matrices)
        return (voxen_matrix *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        argument read = {.object = PyTuple_GetItem(tensors, i)};
        if (read.object != Py_None && !read_matrix(c->context, &read, true)) {
            PyMem_Free(matrices);
            return NULL;
        }
        matrices[i] = read.view;
    }
    return matrices;
}

/* Item `index` of the tuple is a map, or a field as (manager, contiguous points). */
static bool read_rows(const call *c, voxen_tensor *inputs, voxen_point_field *fields,
                      PyObject *places, Py_ssize_t index)
{
    PyObject *place = PyTuple_GetItem(places, index), *manager;
    if (!PyTuple_Check(place))
        return (inputs[index].map = unwrap(place, 'M'));
    argument points = {0};
    if (!PyArg_ParseTuple(place, "OO", &manager, &points.object) ||
        !read_matrix(c->context, &points, true))
        return false;
    Py_ssize_t first = 0;
    while (PyTuple_GetItem(places, first) != place)
        first++;
    inputs[index].field = &fields[first];
    fields[index] = (voxen_point_field){unwrap(manager, 'G'), points.view};
    return fields[index].manager;
}

/* Takes a tuple of maps or fields, one of features, and the mode. */
FUNCTION(net_forward)
{
    call c;
    voxen_net *net = parse(&c, given, "XXXN") ? net_of(c.at[0].object) : NULL;
    const Py_ssize_t count = net ? PyTuple_Size(c.at[1].object) : -1;
    voxen_matrix *features = count < 0 ? NULL : read_matrices(&c, c.at[2].object, count);
    voxen_tensor *inputs =
        features ? PyMem_Calloc((size_t)count + 1, sizeof *inputs + sizeof(voxen_point_field))
                 : NULL;
    if (features && !inputs)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; inputs && i < count; i++) {
        inputs[i].features = features[i];
        if (!read_rows(&c, inputs, (voxen_point_field *)(inputs + count), c.at[1].object, i))
            break;
    }
    voxen_run *run;
    const bool ran =
        !PyErr_Occurred() &&
        RUN(&c, voxen_net_forward(c.ctx, net, &run, inputs, (int32_t)count, c.at[3].integer));
    PyMem_Free(inputs);
    PyMem_Free(features);
    return ran ? wrap_run(run, c.at[0].object) : NULL;
}

static voxen_run *run_of(const call *c)
{
    return PyCapsule_GetPointer(c->at[0].object, RUN_NAME);
}

FUNCTION(run_output)
{
    call c;
    const voxen_run *run = parse(&c, given, "XN") ? run_of(&c) : NULL;
    const voxen_tensor *output = run ? voxen_run_output(run, (int32_t)c.at[1].integer) : NULL;
    if (run && !output)
        PyErr_SetString(PyExc_IndexError, "there is no such output");
    return output ? copy_out(&c, &output->features) : NULL;
}

FUNCTION(run_map)
{
    call c;
    const voxen_run *run = parse(&c, given, "XN") ? run_of(&c) : NULL;
    voxen_map *map = run ? voxen_run_map(run, (voxen_value)c.at[1].integer) : NULL;
    if (run && !map)
        PyErr_SetString(PyExc_IndexError, "there is no such node");
    return map ? wrap_map(voxen_map_retain(map)) : NULL;
}

static int32_t count_inputs(const voxen_net *net)
{
    int32_t count = 0;
    for (voxen_value value = 0; value < voxen_net_node_count(net); value++)
        count += voxen_net_node(net, value)->input_count == 0;
    return count;
}

static voxen_status go_backward(call *c, voxen_run *run, voxen_net *net, const uint64_t *offsets,
                                const voxen_matrix *grad_inputs, const voxen_matrix *grad_outputs)
{
    const voxen_status status = bind_gradients(c->ctx, net, c->at[3].view.data, offsets);
    return status == VOXEN_OK ? voxen_run_backward(c->ctx, run, grad_inputs, grad_outputs, false)
                              : status;
}

/* Takes the gradients of the inputs and of the outputs, and for those of the parameters a block
 * and their offsets in it, in bytes. */
FUNCTION(run_backward)
{
    call c;
    voxen_run *run = parse(&c, given, "XXXOX") ? run_of(&c) : NULL;
    voxen_net *net = run ? net_of(PyCapsule_GetContext(c.at[0].object)) : NULL;
    const uint64_t *offsets = net ? per_parameter(net, c.at[4].object) : NULL;
    voxen_matrix *inputs = offsets ? read_matrices(&c, c.at[1].object, count_inputs(net)) : NULL;
    voxen_matrix *outputs =
        inputs ? read_matrices(&c, c.at[2].object, voxen_net_output_count(net)) : NULL;
    const bool ran = outputs && RUN(&c, go_backward(&c, run, net, offsets, inputs, outputs));
    PyMem_Free(inputs);
    PyMem_Free(outputs);
    return none_if(ran);
}

PyMethodDef network_functions[] = {
    ENTRY(net_create), ENTRY(net_parameters), ENTRY(net_bind),
    ENTRY(net_freeze), ENTRY(net_forward),    ENTRY(run_output),
    ENTRY(run_map),    ENTRY(run_backward),   {0},
};
