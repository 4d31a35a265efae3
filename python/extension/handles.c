/* The engine's handles as capsules, which release them. */
#include "extension.h"

static const char MANAGER[] = "voxen.manager", MAP[] = "voxen.map";
static const char KERNEL_MAP[] = "voxen.kernel_map", POINT_MAP[] = "voxen.point_map";
static const char NET[] = "voxen.net";

static void release(const char *kind, void *handle)
{
    if (kind == MANAGER)
        voxen_manager_release(handle);
    else if (kind == NET)
        voxen_net_destroy(handle);
    else if (kind == MAP)
        voxen_map_release(handle);
    else if (kind == KERNEL_MAP)
        voxen_kernel_map_release(handle);
    else
        voxen_point_map_release(handle);
}

static void destroy(PyObject *capsule)
{
    const char *kind = PyCapsule_GetName(capsule);
    release(kind, PyCapsule_GetPointer(capsule, kind));
}

static PyObject *wrap(const char *kind, void *handle)
{
    PyObject *capsule = PyCapsule_New(handle, kind, destroy);
    if (!capsule)
        release(kind, handle);
    return capsule;
}

PyObject *wrap_manager(voxen_manager *manager)
{
    return wrap(MANAGER, manager);
}

PyObject *wrap_map(voxen_map *map)
{
    return wrap(MAP, map);
}

PyObject *wrap_kernel_map(voxen_kernel_map *kernel_map)
{
    return wrap(KERNEL_MAP, kernel_map);
}

PyObject *wrap_point_map(voxen_point_map *point_map)
{
    return wrap(POINT_MAP, point_map);
}

void *unwrap(PyObject *capsule, char letter)
{
    return PyCapsule_GetPointer(capsule, letter == 'G'   ? MANAGER
                                         : letter == 'M' ? MAP
                                         : letter == 'K' ? KERNEL_MAP
                                                         : POINT_MAP);
}

PyObject *wrap_net(voxen_net *net)
{
    return wrap(NET, net);
}

voxen_net *net_of(PyObject *capsule)
{
    return PyCapsule_GetPointer(capsule, NET);
}

int32_t count_inputs(const voxen_net *net)
{
    int32_t count = 0;
    for (voxen_value value = 0; value < voxen_net_node_count(net); value++)
        count += voxen_net_node(net, value)->input_count == 0;
    return count;
}

PyObject *describe_parameters(const voxen_net *net)
{
    static const char *const formats[] = {"()", "(L)", "(LL)", "(LLL)"};
    PyObject *list = PyList_New(0);
    for (int32_t i = 0; list && i < voxen_net_parameter_count(net); i++) {
        const voxen_parameter *parameter = voxen_net_parameter(net, i);
        const int64_t *shape = parameter->shape;
        append_to(&list, Py_BuildValue("sNNi", parameter->name,
                                       Py_BuildValue(formats[parameter->rank], (long long)shape[0],
                                                     (long long)shape[1], (long long)shape[2]),
                                       PyBool_FromLong(parameter->trainable),
                                       voxen_net_parameter_node(net, i)));
    }
    return list;
}

void append_to(PyObject **list, PyObject *item)
{
    if (!item || PyList_Append(*list, item) != 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}
