/* The engine's handles as capsules, which release them. */
#include "extension.h"

static const char MANAGER[] = "voxen.manager", MAP[] = "voxen.map";
static const char KERNEL_MAP[] = "voxen.kernel_map", POINT_MAP[] = "voxen.point_map";

static void release(const char *kind, void *handle)
{
    if (kind == MANAGER)
        voxen_manager_release(handle);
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
