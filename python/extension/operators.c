/* Any operator, forward and backward, on PyTorch's tensors: see voxen_net_apply(). */
#include "extension.h"

enum { MAX_NODES = 8, MAX_PARAMETERS = 8, MAX_HELD = 2 * (MAX_NODES + MAX_PARAMETERS) + 2 };

/* Both functions start with the context, and then these arguments. */
#define COMMON_LETTERS "XxNNx"
enum { NET, MAPS, MODE, SEED, COLLECTIVE, COMMON_COUNT };

typedef struct application {
    call c;
    voxen_net *net;
    int32_t node_count, input_count, parameter_count;
    voxen_application given;
    voxen_matrix values[MAX_NODES], parameters[MAX_PARAMETERS];
    PyObject *dense_parameters[MAX_PARAMETERS]; /* Each one, or its contiguous copy. */
    PyObject *dense;          /* The first input, if it is contiguous and has several rows. */
    PyObject *held[MAX_HELD]; /* References that last until the call ends. */
    int held_count;
} application;

/* Takes over `object`, which may be null. */
static PyObject *hold(application *a, PyObject *object)
{
    if (object)
        a->held[a->held_count++] = object;
    return object;
}

static PyObject *finish(application *a, PyObject *result)
{
    while (a->held_count > 0)
        Py_DECREF(a->held[--a->held_count]);
    return result;
}

/* From a kernel map and two point maps, any of which may be None. */
static bool read_maps(voxen_maps *maps, PyObject *handles)
{
    void *read[3] = {0};
    for (int i = 0; i < 3 && handles != Py_None; i++) {
        PyObject *handle = PyTuple_GetItem(handles, i);
        if (!handle || (handle != Py_None && !(read[i] = unwrap(handle, i == 0 ? 'K' : 'P'))))
            return false;
    }
    *maps = (voxen_maps){read[0], .point_maps = {read[1], read[2]}};
    return true;
}

static bool start(application *a, arguments given, const char *letters)
{
    a->held_count = 0;
    a->dense = NULL;
    if (!parse(&a->c, given, letters) || !(a->net = net_of(a->c.at[NET].object)))
        return false;
    a->node_count = voxen_net_node_count(a->net);
    a->input_count = count_inputs(a->net);
    a->parameter_count = voxen_net_parameter_count(a->net);
    if (a->node_count > MAX_NODES || a->parameter_count > MAX_PARAMETERS)
        return PyErr_Format(PyExc_ValueError, "the operator has too many nodes or parameters");
    a->c.collective = a->c.at[COLLECTIVE].object;
    a->given =
        (voxen_application){.mode = (uint32_t)a->c.at[MODE].integer,
                            .seed = (uint64_t)a->c.at[SEED].integer,
                            .collective = a->c.collective == Py_None ? NULL : sum_over_processes,
                            .collective_user = &a->c,
                            .values = a->values,
                            .parameters = a->parameters};
    memset(a->values, 0, sizeof a->values);
    memset(a->parameters, 0, sizeof a->parameters);
    return read_maps(&a->given.maps, a->c.at[MAPS].object);
}

static bool read_rows(application *a, voxen_matrix *view, PyObject *tensor)
{
    argument read = {.object = tensor};
    const bool fine = tensor && read_matrix(a->c.context, &read, false);
    hold(a, read.copy);
    *view = read.view;
    return fine;
}

static bool is_trainable(const application *a, int32_t index)
{
    return voxen_net_parameter(a->net, index)->trainable;
}

static bool read_parameter(application *a, int32_t index, PyObject *tensor)
{
    argument read = {.object = tensor};
    const bool fine = tensor && read_elements(a->c.context, &read, !is_trainable(a, index));
    hold(a, read.copy);
    a->parameters[index] = read.view;
    a->dense_parameters[index] = read.copy ? read.copy : tensor;
    return fine;
}

/* Takes over a new, contiguous tensor, which may be null, and points `view` at it. */
static PyObject *adopt(application *a, voxen_matrix *view, PyObject *tensor)
{
    view->data = hold(a, tensor) ? read_address(a->c.context, tensor) : NULL;
    view->stride = view->cols;
    return PyErr_Occurred() ? NULL : tensor;
}

/* A tensor for a node's value or gradient, beside `like`, whose view that is. */
static PyObject *make_rows(application *a, voxen_matrix *view, voxen_value value, int64_t rows,
                           PyObject *like, const voxen_matrix *like_view)
{
    *view = *like_view;
    view->rows = rows;
    view->cols = voxen_net_channels(a->net, value);
    /* PyTorch parses this call in half the time. It keeps the layout, so that must be dense. */
    if (like == a->dense && rows == like_view->rows && view->cols == like_view->cols)
        return adopt(a, view, PyObject_CallFunctionObjArgs(a->c.context->empty_like, like, NULL));
    PyObject *shape = Py_BuildValue("LL", (long long)rows, (long long)view->cols);
    PyObject *name = a->c.context->attributes[ATTRIBUTE_NEW_EMPTY];
    PyObject *tensor = shape ? PyObject_CallMethodObjArgs(like, name, shape, NULL) : NULL;
    Py_XDECREF(shape);
    return adopt(a, view, tensor);
}

static PyObject *make_saved(application *a)
{
    const device_context *context = a->c.context;
    voxen_matrix *view = &a->given.saved;
    *view = (voxen_matrix){.rows = 1,
                           .cols = voxen_net_saved_count(a->net),
                           .dtype = a->values[0].dtype == VOXEN_F64 ? VOXEN_F64 : VOXEN_F32,
                           .device = a->values[0].device};
    return adopt(a, view,
                 PyObject_CallFunction(context->empty, "iLO", 1, (long long)view->cols,
                                       PyTuple_GetItem(context->dtypes, view->dtype)));
}

/* Lists what the backward pass reads, and makes those that are missing: the kept values, the
 * trainable parameters, and the saved row if there is one. */
static PyObject *make_kept(application *a, PyObject *tensors, PyObject *out, int64_t rows)
{
    PyObject *kept = PyList_New(0), *first = PyTuple_GetItem(tensors, 0);
    for (voxen_value value = 0; kept && value < a->node_count; value++) {
        if (!voxen_net_keeps(a->net, value))
            continue;
        PyObject *tensor = value < a->input_count ? PyTuple_GetItem(tensors, value)
                           : value == a->node_count - 1
                               ? out
                               : make_rows(a, &a->values[value], value, rows, first, a->values);
        append_to(&kept, Py_XNewRef(tensor));
    }
    for (int32_t i = 0; kept && i < a->parameter_count; i++)
        if (is_trainable(a, i))
            append_to(&kept, Py_NewRef(PyTuple_GetItem(tensors, a->input_count + i)));
    if (kept && voxen_net_saved_count(a->net) > 0)
        append_to(&kept, Py_XNewRef(make_saved(a)));
    return hold(a, kept);
}

static PyObject *list_input_rows(application *a)
{
    PyObject *rows = PyList_New(0);
    for (int32_t i = 0; rows && i < a->input_count; i++)
        append_to(&rows, PyLong_FromLongLong(a->values[i].rows));
    return rows;
}

static PyObject *go_forward(application *a, PyObject *tensors, int64_t rows)
{
    for (int32_t i = 0; i < a->input_count; i++)
        if (!read_rows(a, &a->values[i], PyTuple_GetItem(tensors, i)))
            return NULL;
    for (int32_t i = 0; i < a->parameter_count; i++)
        if (!read_parameter(a, i, PyTuple_GetItem(tensors, a->input_count + i)))
            return NULL;
    const voxen_matrix *first = &a->values[0];
    if (a->held_count == 0 && first->rows > 1 && first->stride == first->cols)
        a->dense = PyTuple_GetItem(tensors, 0);
    const voxen_value last = a->node_count - 1;
    const bool keeps = a->given.mode & VOXEN_RUN_GRADIENTS;
    rows = rows < 0 ? a->values[0].rows : rows;
    PyObject *out =
        make_rows(a, &a->values[last], last, rows, PyTuple_GetItem(tensors, 0), a->values);
    PyObject *kept = out && keeps ? make_kept(a, tensors, out, rows) : NULL;
    a->c.multiplies_f32 = a->values[0].dtype == VOXEN_F32;
    if (PyErr_Occurred() || !RUN(&a->c, voxen_net_apply(a->c.ctx, a->net, &a->given)))
        return NULL;
    return keeps ? Py_BuildValue("OON", out, kept, list_input_rows(a)) : Py_NewRef(out);
}

/* Takes the result's rows, or -1 for the first input's, and a tuple of the inputs and parameters.
 * Returns the result, and with gradients what apply_backward() needs: (result, kept, rows). */
FUNCTION(apply)
{
    application a;
    return finish(
        &a, start(&a, given, COMMON_LETTERS "NX")
                ? go_forward(&a, a.c.at[COMMON_COUNT + 1].object, a.c.at[COMMON_COUNT].integer)
                : NULL);
}

/* The reverse of make_kept(). `parameters` gets the trainable ones' tensors. */
static bool read_kept(application *a, PyObject *kept, PyObject **parameters)
{
    Py_ssize_t next = 0;
    for (voxen_value value = 0; value < a->node_count; value++)
        if (voxen_net_keeps(a->net, value) &&
            !read_rows(a, &a->values[value], PyTuple_GetItem(kept, next++)))
            return false;
    for (int32_t i = 0; i < a->parameter_count; i++)
        if (is_trainable(a, i) &&
            !read_parameter(a, i, parameters[i] = PyTuple_GetItem(kept, next++)))
            return false;
    return voxen_net_saved_count(a->net) == 0 ||
           read_rows(a, &a->given.saved, PyTuple_GetItem(kept, next));
}

static PyObject *go_backward(application *a, PyObject *kept, PyObject *rows, PyObject *grad,
                             PyObject *wanted)
{
    PyObject *parameters[MAX_PARAMETERS] = {0};
    voxen_matrix grad_out, grads[MAX_NODES + MAX_PARAMETERS] = {0};
    const int32_t count = a->input_count + a->parameter_count;
    PyObject *list =
        read_kept(a, kept, parameters) && read_rows(a, &grad_out, grad) ? PyList_New(0) : NULL;
    for (int32_t i = 0; list && i < count; i++) {
        const int32_t index = i - a->input_count;
        PyObject *tensor = Py_None;
        if (PyTuple_GetItem(wanted, i) != Py_True) {
            tensor = PyErr_Occurred() ? NULL : tensor;
        } else if (index < 0) {
            PyObject *own_rows = PyList_GetItem(rows, i);
            tensor = own_rows
                         ? make_rows(a, &grads[i], i, PyLong_AsLongLong(own_rows), grad, &grad_out)
                         : NULL;
        } else if (parameters[index]) {
            grads[i] = a->parameters[index];
            tensor = adopt(a, &grads[i],
                           PyObject_CallFunctionObjArgs(a->c.context->empty_like,
                                                        a->dense_parameters[index], NULL));
        }
        append_to(&list, Py_XNewRef(tensor));
    }
    a->c.multiplies_f32 = list && grad_out.dtype == VOXEN_F32;
    if (list && !RUN(&a->c, voxen_net_apply_backward(a->c.ctx, a->net, &a->given, grads,
                                                     grads + a->input_count, &grad_out)))
        Py_CLEAR(list);
    return list;
}

/* Takes those `kept` as a tuple, those `rows`, the result's gradient, and a tuple that says which
 * inputs and parameters want theirs. Returns a list of these, with None for the others. */
FUNCTION(apply_backward)
{
    application a;
    const argument *own = &a.c.at[COMMON_COUNT];
    return finish(&a,
                  start(&a, given, COMMON_LETTERS "XXXX")
                      ? go_backward(&a, own[0].object, own[1].object, own[2].object, own[3].object)
                      : NULL);
}

PyMethodDef operator_functions[] = {ENTRY(apply), ENTRY(apply_backward), {0}};
