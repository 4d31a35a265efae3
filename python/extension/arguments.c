/* From Python's objects to the engine's arguments. */
#include "extension.h"

#include <ctype.h>
#include <string.h>

enum { MAX_RANK = 2 };

typedef struct tensor {
    void *data;
    int rank;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK];
    voxen_dtype dtype;
} tensor;

/* Takes over `tuple`, which may be null. Returns its length, or -1. */
static int read_sizes(int64_t *sizes, PyObject *tuple)
{
    Py_ssize_t count = tuple ? PyTuple_Size(tuple) : -1;
    for (Py_ssize_t i = 0; i < count && i < MAX_RANK; i++)
        sizes[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    Py_XDECREF(tuple);
    return PyErr_Occurred() ? -1 : (int)count;
}

static bool check_device(const device_context *context, PyObject *object)
{
    PyObject *device = PyObject_GetAttr(object, context->attributes[ATTRIBUTE_DEVICE]);
    const int same = device ? PyObject_RichCompareBool(device, context->device, Py_EQ) : -1;
    if (same == 0)
        PyErr_Format(PyExc_ValueError,
                     "a tensor is on %S, but the coordinates are on %S; move it with .to()", device,
                     context->device);
    Py_XDECREF(device);
    return same > 0;
}

static bool read_dtype(const device_context *context, voxen_dtype *dtype, PyObject *object)
{
    PyObject *type = PyObject_GetAttr(object, context->attributes[ATTRIBUTE_DTYPE]);
    if (!type)
        return false;
    int index = VOXEN_I32;
    while (index >= 0 && PyTuple_GetItem(context->dtypes, index) != type)
        index--;
    if (index < 0)
        PyErr_Format(PyExc_TypeError, "a tensor has dtype %S; convert it with .float()", type);
    Py_DECREF(type);
    *dtype = (voxen_dtype)index;
    return index >= 0;
}

static PyObject *call_method(const device_context *context, PyObject *object, tensor_attribute name)
{
    return PyObject_CallMethodObjArgs(object, context->attributes[name], NULL);
}

void *read_address(const device_context *context, PyObject *object)
{
    PyObject *address = call_method(context, object, ATTRIBUTE_DATA_PTR);
    void *data = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    return data;
}

static bool read_tensor(const device_context *context, tensor *read, PyObject *object)
{
    *read = (tensor){0};
    if (!check_device(context, object) || !read_dtype(context, &read->dtype, object))
        return false;
    read->rank =
        read_sizes(read->shape, PyObject_GetAttr(object, context->attributes[ATTRIBUTE_SHAPE]));
    if (read->rank < 0 ||
        read_sizes(read->strides, call_method(context, object, ATTRIBUTE_STRIDE)) < 0)
        return false;
    if (read->rank < 1 || read->rank > MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "a tensor has %d axes, expected %d", read->rank, MAX_RANK);
        return false;
    }
    read->data = read_address(context, object);
    return !PyErr_Occurred();
}

static voxen_device device_of(const device_context *context)
{
    return context->gpu < 0 ? (voxen_device){VOXEN_DEVICE_CPU, 0}
                            : (voxen_device){VOXEN_DEVICE_CUDA, context->gpu};
}

/* False if the tensor's rows are not runs of elements, one after another. */
static bool view_rows(voxen_matrix *view, const tensor *read, voxen_device device)
{
    const int last = read->rank - 1;
    const int64_t rows = last ? read->shape[0] : 1, cols = read->shape[last];
    const int64_t stride = rows > 1 && cols > 0 ? read->strides[0] : cols;
    *view = (voxen_matrix){read->data, rows, cols, stride, read->dtype, device};
    return stride >= cols && (cols <= 1 || rows == 0 || read->strides[last] == 1);
}

bool read_matrix(const device_context *context, argument *to, bool is_output)
{
    tensor read;
    to->matrix = &to->view;
    if (!read_tensor(context, &read, to->object))
        return false;
    if (view_rows(&to->view, &read, device_of(context)))
        return true;
    if (!is_output) {
        to->copy = call_method(context, to->object, ATTRIBUTE_CONTIGUOUS);
        if (!to->copy || !read_tensor(context, &read, to->copy))
            return false;
        if (view_rows(&to->view, &read, device_of(context)))
            return true;
    }
    PyErr_SetString(PyExc_ValueError, "a tensor that is written to must have contiguous rows");
    return false;
}

bool read_elements(const device_context *context, argument *to, bool is_output)
{
    PyObject *object = to->object;
    voxen_dtype dtype;
    if (!check_device(context, object) || !read_dtype(context, &dtype, object))
        return false;
    PyObject *answer = call_method(context, object, ATTRIBUTE_IS_CONTIGUOUS);
    const bool is_strided = answer == Py_False;
    Py_XDECREF(answer);
    if (is_strided && is_output)
        PyErr_SetString(PyExc_ValueError, "a tensor that is written to must be contiguous");
    else if (is_strided)
        object = to->copy = call_method(context, object, ATTRIBUTE_CONTIGUOUS);
    answer = PyErr_Occurred() ? NULL : call_method(context, object, ATTRIBUTE_NUMEL);
    if (!answer)
        return false;
    const int64_t count = PyLong_AsLongLong(answer);
    Py_DECREF(answer);
    to->view =
        (voxen_matrix){read_address(context, object), 1, count, count, dtype, device_of(context)};
    to->matrix = &to->view;
    return !PyErr_Occurred();
}

bool read_axes(int32_t *axes, PyObject *sequence)
{
    memset(axes, 0, VOXEN_MAX_DIMS * sizeof *axes);
    const Py_ssize_t count = PySequence_Size(sequence);
    if (count > VOXEN_MAX_DIMS)
        PyErr_Format(PyExc_ValueError, "%R has more than %d axes", sequence, VOXEN_MAX_DIMS);
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) {
        PyObject *item = PySequence_GetItem(sequence, i);
        const long long value = item ? PyLong_AsLongLong(item) : 0;
        Py_XDECREF(item);
        if (value < INT32_MIN || value > INT32_MAX)
            PyErr_Format(PyExc_ValueError, "%R is beyond int32", sequence);
        axes[i] = (int32_t)value;
    }
    return !PyErr_Occurred();
}

static bool read_argument(const device_context *context, argument *to, char letter)
{
    switch (letter) {
    case 'I':
    case 'O':
        return read_matrix(context, to, letter == 'O');
    case 'A':
        return read_axes(to->axes, to->object);
    case 'N':
        to->integer = PyLong_AsLongLong(to->object);
        return !PyErr_Occurred();
    case 'F':
        to->number = PyFloat_AsDouble(to->object);
        return !PyErr_Occurred();
    case 'S':
        to->text = PyUnicode_AsUTF8AndSize(to->object, NULL);
        return to->text != NULL;
    case 'X':
        return true;
    default:
        to->handle = unwrap(to->object, letter);
        return to->handle != NULL;
    }
}

void drop_copies(call *c)
{
    while (c->count > 0)
        Py_XDECREF(c->at[--c->count].copy);
}

bool parse(call *c, arguments given, const char *letters)
{
    const Py_ssize_t wanted = (Py_ssize_t)strlen(letters);
    c->count = 0;
    c->multiplies_f32 = true;
    c->collective = c->raised = NULL;
    if (given.count != 1 + wanted) {
        PyErr_Format(PyExc_TypeError, "expected %zd arguments, not %zd", 1 + wanted, given.count);
        return false;
    }
    c->context = context_of(given.items[0]);
    bool fine = c->context != NULL;
    for (Py_ssize_t i = 0; i < wanted && fine; i++) {
        argument *to = &c->at[c->count++];
        *to = (argument){.object = given.items[1 + i]};
        if (to->object != Py_None || isupper(letters[i]))
            fine = read_argument(c->context, to, (char)toupper(letters[i]));
    }
    if (!fine)
        drop_copies(c);
    return fine;
}
