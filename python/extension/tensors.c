/* Where a tensor's elements are. */
#include "extension.h"

#include <string.h>

enum { MAX_RANK = 2 + VOXEN_MAX_DIMS }; /* That of spconv's weights. */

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

/* The parts of DLPack 1's interface in C that are used here. */
typedef struct dl_tensor {
    char *data;
    int32_t device_type, device_index, rank;
    uint8_t type_code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_exchange {
    uint32_t major, minor;
    void *unused[4];
    int (*describe)(void *object, dl_tensor *out);
} dl_exchange;

enum { DL_CPU = 1, DL_CUDA = 2, DL_INT = 0, DL_FLOAT = 2, DL_BFLOAT = 4 };

const void *find_exchange(PyObject *capsule)
{
    static const char name[] = "dlpack_exchange_api";
    const dl_exchange *api =
        PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : NULL;
    return api && api->major == 1 && api->describe ? api : NULL;
}

/* From PyTorch 2.10 on, this takes a tenth of the time of the attributes. It leaves to them the
 * errors for tensors that the engine does not take. */
static bool read_by_exchange(const device_context *context, tensor *read, PyObject *object)
{
    static const uint8_t types[][2] = {[VOXEN_F32] = {DL_FLOAT, 32},
                                       [VOXEN_F16] = {DL_FLOAT, 16},
                                       [VOXEN_BF16] = {DL_BFLOAT, 16},
                                       [VOXEN_F64] = {DL_FLOAT, 64},
                                       [VOXEN_I32] = {DL_INT, 32}};
    const dl_exchange *api = context->exchange;
    dl_tensor found;
    if (!api || !PyObject_TypeCheck(object, context->tensor_class))
        return false;
    if (api->describe(object, &found) != 0) {
        PyErr_Clear();
        return false;
    }
    const bool is_here = context->gpu < 0
                             ? found.device_type == DL_CPU
                             : found.device_type == DL_CUDA && found.device_index == context->gpu;
    int dtype = VOXEN_I32;
    while (dtype >= 0 && (types[dtype][0] != found.type_code || types[dtype][1] != found.bits))
        dtype--;
    if (!is_here || dtype < 0 || !found.data || !found.strides || found.rank > MAX_RANK)
        return false;
    *read = (tensor){found.data + found.byte_offset, found.rank, .dtype = (voxen_dtype)dtype};
    memcpy(read->shape, found.shape, (size_t)found.rank * sizeof *found.shape);
    memcpy(read->strides, found.strides, (size_t)found.rank * sizeof *found.strides);
    return true;
}

void *read_address(const device_context *context, PyObject *object)
{
    tensor read;
    if (read_by_exchange(context, &read, object))
        return read.data;
    PyObject *address = call_method(context, object, ATTRIBUTE_DATA_PTR);
    void *data = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    return data;
}

static bool read_by_attributes(const device_context *context, tensor *read, PyObject *object)
{
    *read = (tensor){0};
    if (!check_device(context, object) || !read_dtype(context, &read->dtype, object))
        return false;
    read->rank =
        read_sizes(read->shape, PyObject_GetAttr(object, context->attributes[ATTRIBUTE_SHAPE]));
    if (read->rank < 0 ||
        read_sizes(read->strides, call_method(context, object, ATTRIBUTE_STRIDE)) < 0)
        return false;
    read->data = read_address(context, object);
    return !PyErr_Occurred();
}

static bool read_tensor(const device_context *context, tensor *read, PyObject *object,
                        int least_rank, int most_rank)
{
    if (!read_by_exchange(context, read, object) && !read_by_attributes(context, read, object))
        return false;
    if (read->rank >= least_rank && read->rank <= most_rank)
        return true;
    PyErr_Format(PyExc_ValueError, "a tensor has %d axes, expected %d", read->rank, most_rank);
    return false;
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
    if (!read_tensor(context, &read, to->object, 1, 2))
        return false;
    if (view_rows(&to->view, &read, device_of(context)))
        return true;
    if (!is_output) {
        to->copy = call_method(context, to->object, ATTRIBUTE_CONTIGUOUS);
        if (!to->copy || !read_tensor(context, &read, to->copy, 1, 2))
            return false;
        if (view_rows(&to->view, &read, device_of(context)))
            return true;
    }
    PyErr_SetString(PyExc_ValueError, "a tensor that is written to must have contiguous rows");
    return false;
}

/* Negative if they are not contiguous. */
static int64_t count_elements(const tensor *read)
{
    int64_t count = 1;
    bool has_gaps = false;
    for (int axis = read->rank - 1; axis >= 0; axis--) {
        has_gaps |= read->shape[axis] != 1 && read->strides[axis] != count;
        count *= read->shape[axis];
    }
    return has_gaps ? -count : count;
}

bool read_elements(const device_context *context, argument *to, bool is_output)
{
    tensor read;
    if (!read_tensor(context, &read, to->object, 0, MAX_RANK))
        return false;
    int64_t count = count_elements(&read);
    if (count < 0 && is_output) {
        PyErr_SetString(PyExc_ValueError, "a tensor that is written to must be contiguous");
        return false;
    }
    if (count < 0) {
        to->copy = call_method(context, to->object, ATTRIBUTE_CONTIGUOUS);
        read.data = to->copy ? read_address(context, to->copy) : NULL;
        count = -count;
    }
    to->view = (voxen_matrix){read.data, 1, count, count, read.dtype, device_of(context)};
    to->matrix = &to->view;
    return !PyErr_Occurred();
}
