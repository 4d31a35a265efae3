/* voxen._engine: the engine's calls on PyTorch's tensors, through CPython's limited API.
 *
 * It reads tensors by DLPack or their attributes, and never links libtorch. Handles are capsules.
 * Each function but a few takes a context first, and the rest in the order of the C call.
 */
#ifndef PYTHON_EXTENSION_H
#define PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <pthread.h>

#include "voxen/binding.h"
#include "voxen/voxen.h"

typedef enum tensor_attribute {
    ATTRIBUTE_SHAPE,
    ATTRIBUTE_STRIDE,
    ATTRIBUTE_DTYPE,
    ATTRIBUTE_DATA_PTR,
    ATTRIBUTE_DEVICE,
    ATTRIBUTE_CONTIGUOUS,
    ATTRIBUTE_NEW_EMPTY,
    ATTRIBUTE_COUNT,
} tensor_attribute;

/* One per device, for the life of the process. Its lock lets one call at a time use the engine,
 * which also keeps two threads from building in one manager. */
typedef struct device_context {
    voxen_context *engine;
    int32_t gpu;     /* Negative for the CPU. */
    int32_t threads; /* Of `engine`, on the CPU. */
    void *workspace;
    bool lends_workspace;
    void *stream; /* Of `engine`. */
    pthread_mutex_t lock;
    const void *exchange; /* See find_exchange(). */
    PyTypeObject *tensor_class;
    PyObject *device;
    PyObject *wants_tf32;    /* Returns whether the user allows it now. */
    PyObject *setting;       /* Returns the current stream, or the number of threads. */
    PyObject *empty;         /* (rows, columns, dtype) -> tensor */
    PyObject *empty_like;    /* torch.empty_like */
    PyObject *new_block;     /* bytes -> storage */
    PyObject *dtypes;        /* A tuple, by voxen_dtype. */
    PyObject *out_of_memory; /* The exception's class. */
    PyObject *blocks;        /* The storages that the engine holds, by address. */
    PyObject *refusal;       /* What `new_block` raised during this call. */
    PyObject *attributes[ATTRIBUTE_COUNT];
} device_context;

enum { MAX_ARGUMENTS = 18 };

typedef struct argument {
    PyObject *object;     /* Borrowed. */
    PyObject *copy;       /* Of a tensor whose layout the engine does not take. */
    voxen_matrix *matrix; /* Null for None. */
    union {
        void *handle;
        voxen_matrix view;
        int32_t axes[VOXEN_MAX_DIMS];
        int64_t integer;
        double number;
        const char *text;
    };
} argument;

/* A call in progress. */
typedef struct call {
    device_context *context;
    voxen_context *ctx; /* Valid inside RUN. */
    PyThreadState *thread;
    void *stream;
    int32_t threads;
    bool multiplies_f32; /* Unless this is set, TF32 is not asked about. */
    bool allows_tf32;
    PyObject *collective; /* Borrowed. It sums (node, tensor) in place over all processes. */
    PyObject *raised;     /* By that. */
    voxen_error error;    /* If the work leaves it empty, the context's message is used. */
    int count;
    argument at[MAX_ARGUMENTS];
} call;

typedef struct arguments {
    PyObject *const *items;
    Py_ssize_t count;
} arguments;

#define FUNCTION(name)                                                                             \
    static PyObject *name##_with(arguments given);                                                 \
    static PyObject *name(PyObject *module, PyObject *const *items, Py_ssize_t count)              \
    {                                                                                              \
        (void)module;                                                                              \
        return name##_with((arguments){items, count});                                             \
    }                                                                                              \
    static PyObject *name##_with(arguments given)

#define ENTRY(name)                                                                                \
    {                                                                                              \
#name, (PyCFunction)(void (*)(void))(name), METH_FASTCALL, NULL                            \
    }

extern PyMethodDef context_functions[], map_functions[], operator_functions[];
extern PyMethodDef network_functions[], run_functions[], watch_functions[], attention_functions[];
extern PyMethodDef search_functions[];

/* arguments.c. A function that returns false or null has set an exception. */

/* Reads the context and then one argument per letter. Upper case may not be None.
 *   G manager   M map   K kernel map   P point map   A per-axis integers   S string   X anything
 *   I input tensor   O output tensor   N integer   F float
 * A tensor of one axis is one row. After a success, RUN must follow. */
bool parse(call *c, arguments given, const char *letters);
bool read_axes(int32_t *axes, PyObject *sequence);
void drop_copies(call *c);

/* tensors.c, likewise. */

bool read_matrix(const device_context *context, argument *to, bool is_output);

/* All elements of a tensor of any shape, as one row. */
bool read_elements(const device_context *context, argument *to, bool is_output);

/* The address of a tensor's first element. Check PyErr_Occurred() if it is null. */
void *read_address(const device_context *context, PyObject *object);

/* DLPack's table of functions in that capsule, or null if it is none that can be used. */
const void *find_exchange(PyObject *capsule);

/* networks.c: from bytes with one uint64 for each parameter. */
const uint64_t *per_parameter(const voxen_net *net, PyObject *bytes);

/* context.c */

/* Evaluates `work`, a status, without the GIL and with the context's lock. */
#define RUN(c, work) (enter(c) && leave((c), (work)))

bool enter(call *c);
bool leave(call *c, voxen_status status);
device_context *context_of(PyObject *capsule);

/* A new tensor with the elements of one of the engine's views. */
PyObject *copy_out(call *c, const voxen_matrix *view);

/* A voxen_device_collective, whose user is a call inside RUN. */
bool sum_over_processes(void *user, voxen_value node, const voxen_matrix *values);

/* handles.c. Wrapping takes over the reference, even if it fails. */

PyObject *wrap_manager(voxen_manager *manager);
PyObject *wrap_map(voxen_map *map);
PyObject *wrap_kernel_map(voxen_kernel_map *kernel_map);
PyObject *wrap_point_map(voxen_point_map *point_map);
void *unwrap(PyObject *capsule, char letter);

PyObject *wrap_net(voxen_net *net);
voxen_net *net_of(PyObject *capsule);

/* Its inputs are the nodes without any. */
int32_t count_inputs(const voxen_net *net);

/* A list of (name, shape, trainable, node). */
PyObject *describe_parameters(const voxen_net *net);

/* Takes over `item`, which may be null. On failure the list is dropped and becomes null. */
void append_to(PyObject **list, PyObject *item);

static inline PyObject *none_if(bool succeeded)
{
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

#endif
