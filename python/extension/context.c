/* A device's context: its lock, its stream, memory from PyTorch, and statuses as exceptions. */
#include "extension.h"

#include <stdlib.h>
#include <string.h>

enum { WORKSPACE_ALIGNMENT = 256, WORKSPACE_BYTES = (20 << 20) - WORKSPACE_ALIGNMENT };

static const char CONTEXT[] = "voxen.context";

device_context *context_of(PyObject *capsule)
{
    return PyCapsule_GetPointer(capsule, CONTEXT);
}

static PyObject *take_exception(void)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

/* PyTorch allocates for its current stream, which is the call's. */
static void *allocate(void *user, size_t bytes, void *stream)
{
    (void)stream;
    device_context *context = user;
    const PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *storage = PyObject_CallFunction(context->new_block, "K", (unsigned long long)bytes);
    PyObject *address =
        storage ? PyObject_CallMethodObjArgs(storage, context->attributes[ATTRIBUTE_DATA_PTR], NULL)
                : NULL;
    void *block = NULL;
    if (address && PyDict_SetItem(context->blocks, address, storage) == 0) {
        block = PyLong_AsVoidPtr(address);
    } else {
        Py_XDECREF(context->refusal);
        context->refusal = take_exception();
    }
    Py_XDECREF(address);
    Py_XDECREF(storage);
    PyGILState_Release(gil);
    return block;
}

/* A capsule may be destroyed while an exception is on its way. */
static void release(void *user, void *block, size_t bytes, void *stream)
{
    (void)bytes, (void)stream;
    const device_context *context = user;
    const PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *address = PyLong_FromVoidPtr(block);
    if (address)
        PyDict_DelItem(context->blocks, address);
    Py_XDECREF(address);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(gil);
}

/* Takes over `refusal`, which may be null. */
static void raise_status(const device_context *context, voxen_status status, const char *message,
                         PyObject *refusal)
{
    const bool is_mistake =
        status == VOXEN_ERR_ARGUMENT || status == VOXEN_ERR_RANGE || status == VOXEN_ERR_FORMAT;
    PyObject *type = is_mistake                   ? PyExc_ValueError
                     : status == VOXEN_ERR_MEMORY ? context->out_of_memory
                     : status == VOXEN_ERR_IO     ? PyExc_OSError
                                                  : PyExc_RuntimeError;
    if (!refusal || status != VOXEN_ERR_MEMORY)
        PyErr_Format(type, "%s", message);
    else if (PyErr_GivenExceptionMatches(refusal, context->out_of_memory))
        PyErr_Format(type, "%s. %S", message, refusal);
    else
        PyErr_SetObject((PyObject *)Py_TYPE(refusal), refusal);
    Py_XDECREF(refusal);
}

/* It saves most calls a round trip to PyTorch's allocator. Only the default stream gets it: that is
 * never captured, so no graph can come to share it. */
static voxen_status lend_workspace(call *c)
{
    device_context *context = c->context;
    char *block = c->stream || context->workspace
                      ? NULL
                      : allocate(context, WORKSPACE_BYTES + WORKSPACE_ALIGNMENT, NULL);
    if (block)
        context->workspace = block + -(uintptr_t)block % WORKSPACE_ALIGNMENT;
    const bool lends = !c->stream && context->workspace;
    if (lends == context->lends_workspace)
        return VOXEN_OK;
    const voxen_status status = voxen_context_set_workspace(
        c->ctx, lends ? context->workspace : NULL, lends ? WORKSPACE_BYTES : 0);
    context->lends_workspace = lends && status == VOXEN_OK;
    return status;
}

/* Managers that an earlier CPU context made stay valid with its successor. */
static voxen_status open_engine(call *c)
{
    device_context *context = c->context;
    if (!context->engine || context->threads != c->threads) {
        voxen_context_options options = {sizeof options, .threads = c->threads};
        if (context->gpu >= 0) {
            options.backend = VOXEN_BACKEND_CUDA;
            options.device_index = context->gpu;
            options.allocator = (voxen_allocator){allocate, release, context};
        }
        voxen_context *created;
        const voxen_status status = voxen_context_create(&created, &options, &c->error);
        if (status != VOXEN_OK)
            return status;
        voxen_context_trust_addresses(created); /* PyTorch knows where its tensors are. */
        voxen_context_destroy(context->engine);
        context->engine = created;
        context->threads = c->threads;
        context->stream = NULL;
        context->lends_workspace = false;
    }
    c->ctx = context->engine;
    voxen_context_allow_tf32(c->ctx, c->allows_tf32);
    const voxen_status status =
        c->stream == context->stream ? VOXEN_OK : voxen_context_set_stream(c->ctx, c->stream);
    context->stream = c->stream;
    return status == VOXEN_OK ? lend_workspace(c) : status;
}

static bool read_setting(call *c)
{
    PyObject *setting = PyObject_CallNoArgs(c->context->setting);
    if (!setting)
        return false;
    const bool on_gpu = c->context->gpu >= 0;
    c->stream = on_gpu ? PyLong_AsVoidPtr(setting) : NULL;
    c->threads = on_gpu ? 0 : (int32_t)PyLong_AsLong(setting);
    Py_DECREF(setting);
    PyObject *answer = on_gpu && c->multiplies_f32 && !PyErr_Occurred()
                           ? PyObject_CallNoArgs(c->context->wants_tf32)
                           : NULL;
    c->allows_tf32 = answer == Py_True;
    Py_XDECREF(answer);
    return !PyErr_Occurred();
}

bool enter(call *c)
{
    c->ctx = NULL;
    c->error.message[0] = '\0';
    if (!read_setting(c)) {
        drop_copies(c);
        return false;
    }
    c->thread = PyEval_SaveThread();
    if (pthread_mutex_lock(&c->context->lock) != 0) {
        PyEval_RestoreThread(c->thread);
        drop_copies(c);
        PyErr_SetString(PyExc_RuntimeError,
                        "Voxen cannot be called from a finalizer or a signal handler that "
                        "interrupts one of its calls");
        return false;
    }
    const voxen_status status = open_engine(c);
    return status == VOXEN_OK || leave(c, status);
}

bool leave(call *c, voxen_status status)
{
    device_context *context = c->context;
    PyObject *refusal = context->refusal;
    context->refusal = NULL;
    if (status != VOXEN_OK && c->ctx && !c->error.message[0])
        snprintf(c->error.message, sizeof c->error.message, "%s", voxen_context_error(c->ctx));
    pthread_mutex_unlock(&context->lock);
    PyEval_RestoreThread(c->thread);
    drop_copies(c);
    if (c->raised)
        PyErr_SetObject((PyObject *)Py_TYPE(c->raised), c->raised);
    if (status != VOXEN_OK && !c->raised)
        raise_status(context, status, c->error.message, refusal);
    else
        Py_XDECREF(refusal);
    Py_CLEAR(c->raised);
    return status == VOXEN_OK;
}

/* A new tensor of the view's shape and type, and a view of that. */
static PyObject *make_twin(const device_context *context, voxen_matrix *twin,
                           const voxen_matrix *view)
{
    PyObject *tensor =
        PyObject_CallFunction(context->empty, "LLO", (long long)view->rows, (long long)view->cols,
                              PyTuple_GetItem(context->dtypes, view->dtype));
    *twin = *view;
    twin->data = tensor ? read_address(context, tensor) : NULL;
    twin->stride = twin->cols;
    if (PyErr_Occurred())
        Py_CLEAR(tensor);
    return tensor;
}

PyObject *copy_out(call *c, const voxen_matrix *view)
{
    voxen_matrix copy;
    PyObject *tensor = make_twin(c->context, &copy, view);
    if (tensor && !RUN(c, voxen_matrix_copy(c->ctx, &copy, view)))
        Py_CLEAR(tensor);
    return tensor;
}

/* An exception cannot cross the engine, and is raised after it. */
bool sum_over_processes(void *user, voxen_value node, const voxen_matrix *values)
{
    call *c = user;
    const PyGILState_STATE gil = PyGILState_Ensure();
    voxen_matrix copy;
    PyObject *tensor = make_twin(c->context, &copy, values);
    PyObject *done = tensor && voxen_matrix_copy(c->ctx, &copy, values) == VOXEN_OK
                         ? PyObject_CallFunction(c->collective, "iO", node, tensor)
                         : NULL;
    const bool summed = done && voxen_matrix_copy(c->ctx, values, &copy) == VOXEN_OK;
    if (PyErr_Occurred())
        c->raised = take_exception();
    Py_XDECREF(done);
    Py_XDECREF(tensor);
    PyGILState_Release(gil);
    return summed;
}

static void create_lock(pthread_mutex_t *lock)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutex_init(lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

static PyObject *context_create(PyObject *module, PyObject *given)
{
    static const char *const names[ATTRIBUTE_COUNT] = {
        "shape", "stride", "dtype", "data_ptr", "device", "contiguous", "new_empty"};
    (void)module;
    device_context read = {0};
    PyObject *exchange;
    if (!PyArg_ParseTuple(given, "iOOOOOOO!OO!O", &read.gpu, &read.device, &read.setting,
                          &read.wants_tf32, &read.empty, &read.empty_like, &read.new_block,
                          &PyTuple_Type, &read.dtypes, &read.out_of_memory, &PyType_Type,
                          &read.tensor_class, &exchange))
        return NULL;
    read.exchange = find_exchange(exchange);
    read.blocks = PyDict_New();
    for (int i = 0; i < ATTRIBUTE_COUNT && !PyErr_Occurred(); i++)
        read.attributes[i] = PyUnicode_InternFromString(names[i]);
    if (PyErr_Occurred())
        return NULL;
    device_context *context = PyMem_Malloc(sizeof *context);
    if (!context)
        return PyErr_NoMemory();
    *context = read;
    create_lock(&context->lock);
    Py_INCREF(given); /* Keeps what was borrowed from it. */
    return PyCapsule_New(context, CONTEXT, NULL);
}

/* A call that another thread was making at the fork never ends, so its engine is abandoned. */
FUNCTION(context_after_fork)
{
    call c;
    if (!parse(&c, given, ""))
        return NULL;
    if (pthread_mutex_trylock(&c.context->lock) != 0)
        c.context->engine = NULL;
    create_lock(&c.context->lock);
    return none_if(true);
}

static voxen_status describe(call *c)
{
    snprintf(c->error.message, sizeof c->error.message, "%s", voxen_context_description(c->ctx));
    return VOXEN_OK;
}

FUNCTION(context_description)
{
    call c;
    return parse(&c, given, "") && RUN(&c, describe(&c)) ? PyUnicode_FromString(c.error.message)
                                                         : NULL;
}

PyMethodDef context_functions[] = {
    {"context_create", context_create, METH_VARARGS, NULL},
    ENTRY(context_after_fork),
    ENTRY(context_description),
    {0},
};
