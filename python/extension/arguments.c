/* From Python's objects to the engine's arguments. */
#include "extension.h"

#include <ctype.h>
#include <string.h>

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
