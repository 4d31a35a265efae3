/* Noticing that a model has changed. It runs before each compiled call, on thousands of values. */
#include "extension.h"

/* Compares the container's values with those of `seen` from `*at` on, and moves past them. */
static bool holds(PyObject *container, PyObject *seen, Py_ssize_t *at, Py_ssize_t end)
{
    if (PyList_Check(container)) {
        for (Py_ssize_t i = 0; i < PyList_Size(container); i++)
            if (*at == end || PyList_GetItem(container, i) != PyList_GetItem(seen, (*at)++))
                return false;
    } else {
        PyObject *value;
        for (Py_ssize_t position = 0; PyDict_Next(container, &position, NULL, &value);)
            if (*at == end || value != PyList_GetItem(seen, (*at)++))
                return false;
    }
    return true;
}

/* Takes a list of dictionaries and lists, and says whether their values, one after another, are
 * still the very objects of a second list. */
static PyObject *unchanged(PyObject *module, PyObject *given)
{
    (void)module;
    PyObject *containers, *seen;
    if (!PyArg_ParseTuple(given, "O!O!", &PyList_Type, &containers, &PyList_Type, &seen))
        return NULL;
    const Py_ssize_t end = PyList_Size(seen);
    Py_ssize_t at = 0;
    for (Py_ssize_t i = 0; i < PyList_Size(containers); i++)
        if (!holds(PyList_GetItem(containers, i), seen, &at, end))
            Py_RETURN_FALSE;
    return PyBool_FromLong(at == end);
}

PyMethodDef watch_functions[] = {
    {"unchanged", unchanged, METH_VARARGS, NULL},
    {0},
};
