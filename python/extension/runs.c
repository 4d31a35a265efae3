/* The passes of networks. */
#include "extension.h"

#include <string.h>

static const char RUN_NAME[] = "voxen.run";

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

/* What a forward pass takes for each input, side by side. */
typedef struct pass_inputs {
    voxen_tensor *tensors;
    voxen_point_field *fields;
    voxen_point_map **duplicates;
    int32_t count;
} pass_inputs;

/* Item `index` of the tuple is (map, its duplicates or None), or a field: (manager, points). */
static bool read_rows(const call *c, const pass_inputs *inputs, PyObject *places, Py_ssize_t index)
{
    PyObject *place = PyTuple_GetItem(places, index), *handle;
    argument other = {0};
    if (!PyArg_ParseTuple(place, "OO", &handle, &other.object))
        return false;
    if (other.object == Py_None || PyCapsule_CheckExact(other.object))
        return (inputs->tensors[index].map = unwrap(handle, 'M')) &&
               (other.object == Py_None || (inputs->duplicates[index] = unwrap(other.object, 'P')));
    if (!read_matrix(c->context, &other, true))
        return false;
    Py_ssize_t first = 0;
    while (PyTuple_GetItem(places, first) != place)
        first++;
    inputs->tensors[index].field = &inputs->fields[first];
    inputs->fields[index] = (voxen_point_field){unwrap(handle, 'G'), other.view};
    return inputs->fields[index].manager;
}

/* Free `tensors` with PyMem_Free(), even after a failure. */
static bool read_inputs(const call *c, pass_inputs *inputs, PyObject *places, PyObject *tensors)
{
    const Py_ssize_t count = PyTuple_Size(places);
    voxen_matrix *features = count < 0 ? NULL : read_matrices(c, tensors, count);
    if (!features)
        return false;
    voxen_tensor *block = PyMem_Calloc(
        (size_t)count + 1, sizeof(voxen_tensor) + sizeof(voxen_point_field) + sizeof(void *));
    if (!block) {
        PyMem_Free(features);
        PyErr_NoMemory();
        return false;
    }
    voxen_point_field *fields = (voxen_point_field *)(block + count);
    *inputs = (pass_inputs){block, fields, (voxen_point_map **)(fields + count), (int32_t)count};
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) {
        block[i].features = features[i];
        (void)read_rows(c, inputs, places, i);
    }
    PyMem_Free(features);
    return !PyErr_Occurred();
}

/* Bytes of int64, in records that start with a node. */
typedef struct node_records {
    const int64_t *at, *end;
} node_records;

static bool read_records(node_records *records, PyObject *bytes, size_t width)
{
    char *data;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(bytes, &data, &size) != 0)
        return false;
    records->at = (const int64_t *)data;
    records->end = records->at + (size_t)size / sizeof(int64_t) / width * width;
    return true;
}

/* A network's collective lasts for one call. */
static void lend_collective(call *c, voxen_net *net, PyObject *collective)
{
    c->collective = collective;
    voxen_net_set_device_collective(net, collective == Py_None ? NULL : sum_over_processes, c);
}

static voxen_status go_forward(call *c, voxen_net *net, voxen_run **run, const pass_inputs *inputs,
                               node_records seeds, node_records uppers)
{
    const int32_t dims = voxen_net_dims(net);
    for (; seeds.at < seeds.end; seeds.at += 2)
        voxen_net_set_seed(net, (voxen_value)seeds.at[0], (uint64_t)seeds.at[1]);
    for (; uppers.at < uppers.end; uppers.at += 1 + dims) {
        int32_t upper[VOXEN_MAX_DIMS];
        for (int32_t axis = 0; axis < dims; axis++)
            upper[axis] =
                uppers.at[1 + axis] < INT32_MAX ? (int32_t)uppers.at[1 + axis] : INT32_MAX;
        const voxen_status status =
            voxen_net_set_upper(c->ctx, net, (voxen_value)uppers.at[0], upper);
        if (status != VOXEN_OK)
            return status;
    }
    for (int32_t i = 0; i < inputs->count; i++)
        voxen_net_set_duplicates(net, i, inputs->duplicates[i]);
    lend_collective(c, net, c->at[6].object);
    return voxen_net_forward(c->ctx, net, run, inputs->tensors, inputs->count, c->at[3].integer);
}

/* Takes a tuple of maps or fields, one of features, the mode, records of seeds and of upper bounds,
 * and the collective. */
FUNCTION(net_forward)
{
    call c;
    voxen_net *net = parse(&c, given, "XXXNXXx") ? net_of(c.at[0].object) : NULL;
    pass_inputs inputs = {0};
    node_records seeds, uppers;
    voxen_run *run = NULL;
    const bool ran = net && read_records(&seeds, c.at[4].object, 2) &&
                     read_records(&uppers, c.at[5].object, 1 + (size_t)voxen_net_dims(net)) &&
                     read_inputs(&c, &inputs, c.at[1].object, c.at[2].object) &&
                     RUN(&c, go_forward(&c, net, &run, &inputs, seeds, uppers));
    PyMem_Free(inputs.tensors);
    return ran ? wrap_run(run, c.at[0].object) : NULL;
}

static voxen_run *run_of(const call *c)
{
    return PyCapsule_GetPointer(c->at[0].object, RUN_NAME);
}

/* A list of copies of the outputs' features. */
FUNCTION(run_outputs)
{
    call c;
    const voxen_run *run = parse(&c, given, "X") ? run_of(&c) : NULL;
    PyObject *list = run ? PyList_New(0) : NULL;
    c.multiplies_f32 = false;
    for (int32_t i = 0; list && voxen_run_output(run, i); i++)
        append_to(&list, copy_out(&c, &voxen_run_output(run, i)->features));
    return list;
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

/* PyTorch's allocator mostly hands out the same blocks again, and then nothing is to do. */
static voxen_status bind_gradients(voxen_context *ctx, voxen_net *net, const voxen_matrix *blocks,
                                   const uint64_t *offsets)
{
    voxen_status status = VOXEN_OK;
    for (int32_t i = 0; status == VOXEN_OK && i < voxen_net_parameter_count(net); i++) {
        const voxen_parameter *parameter = voxen_net_parameter(net, i);
        const voxen_matrix value = parameter->value;
        if (!parameter->trainable)
            continue;
        voxen_matrix gradient = value;
        gradient.data = (char *)blocks[value.dtype].data + offsets[i];
        if (gradient.data != parameter->gradient.data)
            status = voxen_net_bind(ctx, net, parameter->name, &value, &gradient);
    }
    return status;
}

typedef struct pass_gradients {
    voxen_matrix *inputs, *outputs, *blocks;
    const uint64_t *offsets;
} pass_gradients;

static voxen_status go_backward(call *c, voxen_run *run, voxen_net *net, const pass_gradients *grad)
{
    lend_collective(c, net, c->at[5].object);
    const voxen_status status = bind_gradients(c->ctx, net, grad->blocks, grad->offsets);
    return status == VOXEN_OK ? voxen_run_backward(c->ctx, run, grad->inputs, grad->outputs, false)
                              : status;
}

/* Takes the gradients of the inputs and of the outputs; for those of the parameters a block of each
 * floating-point type, or None, and their offsets in it, in bytes; and the collective. */
FUNCTION(run_backward)
{
    call c;
    voxen_run *run = parse(&c, given, "XXXXXx") ? run_of(&c) : NULL;
    voxen_net *net = run ? net_of(PyCapsule_GetContext(c.at[0].object)) : NULL;
    pass_gradients grad = {.offsets = net ? per_parameter(net, c.at[4].object) : NULL};
    const bool ran =
        grad.offsets && (grad.inputs = read_matrices(&c, c.at[1].object, count_inputs(net))) &&
        (grad.outputs = read_matrices(&c, c.at[2].object, voxen_net_output_count(net))) &&
        (grad.blocks = read_matrices(&c, c.at[3].object, VOXEN_F64 + 1)) &&
        RUN(&c, go_backward(&c, run, net, &grad));
    PyMem_Free(grad.inputs);
    PyMem_Free(grad.outputs);
    PyMem_Free(grad.blocks);
    return none_if(ran);
}

PyMethodDef run_functions[] = {
    ENTRY(net_forward), ENTRY(run_outputs), ENTRY(run_map), ENTRY(run_backward), {0},
};
