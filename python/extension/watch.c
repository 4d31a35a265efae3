/* Noticing that a model has changed. It runs before each compiled call, on thousands of values. */
#include "extension.h"

/* The containers are scattered, and have mostly left the cache since the last call. */
enum { LOOK_AHEAD = 24 };

/* Compares a list's items, or a dictionary's keys and values in turn, with the addresses from `*at`
 * on, and moves past them. */
static bool holds(PyObject *container, const uint64_t **at, const uint64_t *end)
{
    const bool is_list = Py_IS_TYPE(container, &PyList_Type);
    const Py_ssize_t size = is_list ? PyList_Size(container) : PyDict_Size(container);
    if (size < 0 || size * (is_list ? 1 : 2) > end - *at)
        return false;
    Py_ssize_t position = 0;
    for (Py_ssize_t i = 0; i < size; i++) {
        PyObject *key = NULL, *value = NULL;
        if (is_list)
            value = PyList_GetItem(container, i);
        else if (!PyDict_Next(container, &position, &key, &value) || (uintptr_t)key != *(*at)++)
            return false;
        if ((uintptr_t)value != *(*at)++)
            return false;
    }
    return true;
}

/* Takes a list of dictionaries and lists, and says whether their items, one after another, still
 * have these addresses, which are bytes of uint64. The caller keeps those objects alive. */
static PyObject *unchanged(PyObject *module, PyObject *given)
{
    (void)module;
    PyObject *containers;
    const uint64_t *at;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(given, "O!y#", &PyList_Type, &containers, &at, &bytes))
        return NULL;
    const uint64_t *end = at + (size_t)bytes / sizeof *at;
    const Py_ssize_t count = PyList_Size(containers);
    bool same = true;
    for (Py_ssize_t i = 0; same && i < count; i++) {
        if (i + LOOK_AHEAD < count)
            __builtin_prefetch(PyList_GetItem(containers, i + LOOK_AHEAD));
        same = holds(PyList_GetItem(containers, i), &at, end);
    }
    return PyErr_Occurred() ? NULL : PyBool_FromLong(same && at == end);
}

/* Whether `holder` still has `value` under `key`. For the key None, `value` is its length. */
static bool has_entry(PyObject *holder, PyObject *key, PyObject *value)
{
    if (key == Py_None)
        return PyObject_Size(holder) == PyLong_AsSsize_t(value);
    PyObject *now = PyObject_GetItem(holder, key);
    Py_XDECREF(now);
    return now == value;
}

static bool has_attribute(PyObject *holder, PyObject *name, PyObject *value)
{
    PyObject *now = PyObject_GetAttr(holder, name);
    Py_XDECREF(now);
    return now == value;
}

static bool holds_all(PyObject *triples, bool (*test)(PyObject *, PyObject *, PyObject *))
{
    const Py_ssize_t count = PyList_Size(triples);
    bool all = count >= 0;
    for (Py_ssize_t i = 0; all && i + 2 < count; i += 3)
        all = test(PyList_GetItem(triples, i), PyList_GetItem(triples, i + 1),
                   PyList_GetItem(triples, i + 2));
    PyErr_Clear();
    return all;
}

/* Takes flat lists of (mapping, key, value) and of (object, name, value). */
FUNCTION(still_hold)
{
    if (given.count != 2)
        return PyErr_Format(PyExc_TypeError, "expected 2 arguments, not %zd", given.count);
    return PyBool_FromLong(holds_all(given.items[0], has_entry) &&
                           holds_all(given.items[1], has_attribute));
}

PyMethodDef watch_functions[] = {
    {"unchanged", unchanged, METH_VARARGS, NULL}, ENTRY(still_hold), {0}};
