/* Managers, coordinate maps, point maps and kernel maps. */
#include "extension.h"

#include <string.h>

#define COPY_AXES(to, from) memcpy((to), (from).axes, sizeof(to))

static PyObject *wrap_pair(voxen_map *map, voxen_point_map *point_map)
{
    return Py_BuildValue("NN", wrap_map(map), wrap_point_map(point_map));
}

FUNCTION(manager_create)
{
    call c;
    voxen_manager *manager;
    if (!parse(&c, given, "N") ||
        !RUN(&c, voxen_manager_create(c.ctx, &manager, (int32_t)c.at[0].integer)))
        return NULL;
    return wrap_manager(manager);
}

static voxen_status unless_absent(voxen_status status)
{
    return status == VOXEN_ERR_NOT_FOUND ? VOXEN_OK : status;
}

FUNCTION(manager_find)
{
    call c;
    voxen_map *map;
    if (!parse(&c, given, "GAS") ||
        !RUN(&c, unless_absent(
                     voxen_manager_find(c.ctx, c.at[0].handle, &map, c.at[1].axes, c.at[2].text))))
        return NULL;
    return map ? wrap_map(map) : none_if(true);
}

static PyObject *pack_axes(const int32_t *values, int32_t dims)
{
    PyObject *tuple = PyTuple_New(dims);
    for (int axis = 0; tuple && axis < dims; axis++) {
        PyObject *value = PyLong_FromLong(values[axis]);
        if (!value || PyTuple_SetItem(tuple, axis, value) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

FUNCTION(map_key)
{
    call c;
    if (!parse(&c, given, "M"))
        return NULL;
    const voxen_map *map = c.at[0].handle;
    return Py_BuildValue("Ns", pack_axes(voxen_map_tensor_stride(map), voxen_map_dims(map)),
                         voxen_map_id(map));
}

FUNCTION(map_rows)
{
    call c;
    int64_t rows;
    if (!parse(&c, given, "M") || !RUN(&c, voxen_map_rows(c.ctx, c.at[0].handle, &rows)))
        return NULL;
    return PyLong_FromLongLong(rows);
}

/* Of the three axes. */
FUNCTION(map_span)
{
    call c;
    int32_t lowest[4], highest[4];
    if (!parse(&c, given, "M") || !RUN(&c, voxen_map_span(c.ctx, c.at[0].handle, lowest, highest)))
        return NULL;
    return Py_BuildValue("NN", pack_axes(lowest + 1, 3), pack_axes(highest + 1, 3));
}

FUNCTION(map_coordinates)
{
    call c;
    voxen_matrix view;
    if (!parse(&c, given, "M") || !RUN(&c, voxen_map_coordinates(c.ctx, c.at[0].handle, &view)))
        return NULL;
    return copy_out(&c, &view);
}

FUNCTION(map_insert)
{
    call c;
    if (!parse(&c, given, "GIASNN"))
        return NULL;
    voxen_insert_options options = {sizeof options, .id = c.at[3].text, .snap = c.at[4].integer,
                                    .corners = c.at[5].integer};
    COPY_AXES(options.tensor_stride, c.at[2]);
    voxen_map *map;
    voxen_point_map *point_map;
    if (!RUN(&c,
             voxen_map_insert(c.ctx, c.at[0].handle, &map, &point_map, c.at[1].matrix, &options)))
        return NULL;
    return wrap_pair(map, point_map);
}

/* Takes the batch size and the spatial shape. */
FUNCTION(map_insert_within)
{
    call c;
    if (!parse(&c, given, "GINA"))
        return NULL;
    int32_t extent[1 + VOXEN_MAX_DIMS] = {(int32_t)c.at[2].integer};
    memcpy(extent + 1, c.at[3].axes, sizeof c.at[3].axes);
    voxen_map *map;
    voxen_point_map *point_map;
    if (!RUN(&c, voxen_map_insert_within(c.ctx, c.at[0].handle, &map, &point_map, c.at[1].matrix,
                                         extent)))
        return NULL;
    return wrap_pair(map, point_map);
}

FUNCTION(map_stride)
{
    call c;
    voxen_map *map;
    if (!parse(&c, given, "MA") ||
        !RUN(&c, voxen_map_stride(c.ctx, &map, c.at[0].handle, c.at[1].axes)))
        return NULL;
    return wrap_map(map);
}

FUNCTION(map_sort)
{
    call c;
    voxen_map *map;
    if (!parse(&c, given, "M") || !RUN(&c, voxen_map_sort(c.ctx, &map, c.at[0].handle)))
        return NULL;
    return wrap_map(map);
}

FUNCTION(map_prune)
{
    call c;
    voxen_map *map;
    voxen_point_map *point_map;
    if (!parse(&c, given, "MI") ||
        !RUN(&c, voxen_map_prune(c.ctx, &map, &point_map, c.at[0].handle, c.at[1].matrix)))
        return NULL;
    return wrap_pair(map, point_map);
}

static PyObject *unite(call *c, PyObject *capsules, voxen_map **maps, voxen_point_map **point_maps,
                       int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        maps[i] = unwrap(PyTuple_GetItem(capsules, i), 'M');
        if (!maps[i])
            return NULL;
    }
    voxen_map *united;
    const int32_t wanted = point_maps ? count : 0;
    PyObject *list = PyList_New(wanted);
    if (!list || !RUN(c, voxen_map_union(c->ctx, &united, point_maps, maps, count))) {
        Py_XDECREF(list);
        return NULL;
    }
    for (int32_t i = 0; i < wanted; i++)
        PyList_SetItem(list, i, wrap_point_map(point_maps[i]));
    if (PyErr_Occurred())
        Py_CLEAR(list);
    return Py_BuildValue("NN", wrap_map(united), list);
}

FUNCTION(map_union)
{
    call c;
    const Py_ssize_t count = parse(&c, given, "XN") ? PyTuple_Size(c.at[0].object) : -1;
    if (count < 0)
        return NULL;
    voxen_map **maps = PyMem_Calloc((size_t)count, sizeof(voxen_map *));
    voxen_point_map **point_maps = PyMem_Calloc((size_t)count, sizeof(voxen_point_map *));
    PyObject *result =
        maps && point_maps
            ? unite(&c, c.at[0].object, maps, c.at[1].integer ? point_maps : NULL, (int32_t)count)
            : PyErr_NoMemory();
    PyMem_Free(maps);
    PyMem_Free(point_maps);
    return result;
}

FUNCTION(map_batches)
{
    call c;
    voxen_map *origin;
    voxen_point_map *point_map;
    if (!parse(&c, given, "GI") ||
        !RUN(&c, voxen_map_batches(c.ctx, c.at[0].handle, &origin, &point_map, c.at[1].matrix)))
        return NULL;
    return wrap_pair(origin, point_map);
}

/* From four arguments: batches, size, origin and step. */
static voxen_grid read_grid(const argument *at)
{
    const int64_t batches = at[0].integer;
    voxen_grid grid = {sizeof grid, .batches = batches > INT32_MAX ? INT32_MAX : (int32_t)batches};
    COPY_AXES(grid.size, at[1]);
    COPY_AXES(grid.origin, at[2]);
    COPY_AXES(grid.step, at[3]);
    return grid;
}

FUNCTION(map_from_grid)
{
    call c;
    if (!parse(&c, given, "GNAAAi"))
        return NULL;
    const voxen_grid grid = read_grid(&c.at[1]);
    voxen_map *map;
    voxen_point_map *point_map;
    if (!RUN(&c,
             voxen_map_from_grid(c.ctx, c.at[0].handle, &map, &point_map, &grid, c.at[5].matrix)))
        return NULL;
    return wrap_pair(map, point_map);
}

FUNCTION(point_map_to_grid)
{
    call c;
    if (!parse(&c, given, "MNAAA"))
        return NULL;
    const voxen_grid grid = read_grid(&c.at[1]);
    voxen_point_map *point_map;
    if (!RUN(&c, voxen_point_map_to_grid(c.ctx, &point_map, c.at[0].handle, &grid)))
        return NULL;
    return wrap_point_map(point_map);
}

FUNCTION(point_map_locate)
{
    call c;
    if (!parse(&c, given, "MIN"))
        return NULL;
    const voxen_locate_options options = {sizeof options, .placement = c.at[2].integer};
    voxen_point_map *point_map;
    if (!RUN(&c,
             voxen_point_map_locate(c.ctx, &point_map, c.at[0].handle, c.at[1].matrix, &options)))
        return NULL;
    return wrap_point_map(point_map);
}

FUNCTION(point_map_from_entries)
{
    call c;
    voxen_point_map *point_map;
    if (!parse(&c, given, "NNIIi") ||
        !RUN(&c, voxen_point_map_from_entries(c.ctx, &point_map, c.at[0].integer, c.at[1].integer,
                                              c.at[2].matrix, c.at[3].matrix, c.at[4].matrix)))
        return NULL;
    return wrap_point_map(point_map);
}

/* Takes the members of a voxen_lent_links. The tensors are read as outputs, which are never
 * replaced by copies. */
FUNCTION(point_map_borrow)
{
    call c;
    if (!parse(&c, given, "NNoooo"))
        return NULL;
    const voxen_lent_links lent = {c.at[0].integer, c.at[1].integer, c.at[2].matrix,
                                   c.at[3].matrix,  c.at[4].matrix,  c.at[5].matrix};
    voxen_point_map *point_map;
    if (!RUN(&c, voxen_point_map_borrow(c.ctx, &point_map, &lent)))
        return NULL;
    return wrap_point_map(point_map);
}

FUNCTION(duplicates_read_first)
{
    call c;
    return none_if(parse(&c, given, "P") &&
                   RUN(&c, voxen_duplicates_read_first(c.ctx, c.at[0].handle)));
}

static voxen_status view_part(voxen_context *ctx, voxen_point_map *point_map, const char *part,
                              voxen_matrix *view)
{
    if (strcmp(part, "unique") == 0)
        return voxen_point_map_indices(ctx, point_map, view, NULL);
    if (strcmp(part, "inverse") == 0)
        return voxen_point_map_indices(ctx, point_map, NULL, view);
    if (strcmp(part, "starts") == 0)
        return voxen_point_map_members(ctx, point_map, view, NULL);
    if (strcmp(part, "members") == 0)
        return voxen_point_map_members(ctx, point_map, NULL, view);
    return voxen_point_map_weights(ctx, point_map, view);
}

FUNCTION(point_map_read)
{
    call c;
    voxen_matrix view;
    if (!parse(&c, given, "PS") || !RUN(&c, view_part(c.ctx, c.at[0].handle, c.at[1].text, &view)))
        return NULL;
    return copy_out(&c, &view);
}

FUNCTION(quantize_labels)
{
    call c;
    return none_if(parse(&c, given, "POIN") &&
                   RUN(&c, voxen_quantize_labels(c.ctx, c.at[0].handle, c.at[1].matrix,
                                                 c.at[2].matrix, (int32_t)c.at[3].integer)));
}

FUNCTION(quantize_winners)
{
    call c;
    return none_if(parse(&c, given, "POOI") &&
                   RUN(&c, voxen_quantize_winners(c.ctx, c.at[0].handle, c.at[1].matrix,
                                                  c.at[2].matrix, c.at[3].matrix)));
}

/* The kernel map, and its output map or None if that is its input. */
static PyObject *wrap_with_output(voxen_kernel_map *kernel_map)
{
    voxen_map *out = voxen_kernel_map_output(kernel_map);
    PyObject *wrapped =
        out == voxen_kernel_map_input(kernel_map) ? none_if(true) : wrap_map(voxen_map_retain(out));
    return Py_BuildValue("NN", wrap_kernel_map(kernel_map), wrapped);
}

static bool read_offsets(const int32_t **offsets, int32_t *count, PyObject *bytes, int32_t dims)
{
    char *data;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(bytes, &data, &size) != 0)
        return false;
    *offsets = (const int32_t *)data;
    *count = (int32_t)((size_t)size / sizeof(int32_t) / (size_t)dims);
    return true;
}

/* From the members of a Window. */
#define WINDOW_LETTERS "AAANNNx"

static bool read_window(voxen_window *window, const argument *at, int32_t dims)
{
    *window = (voxen_window){sizeof *window, .region = at[3].integer, .transposed = at[4].integer,
                             .expand = at[5].integer};
    COPY_AXES(window->size, at[0]);
    COPY_AXES(window->stride, at[1]);
    COPY_AXES(window->dilation, at[2]);
    return at[6].object == Py_None ||
           read_offsets(&window->offsets, &window->offset_count, at[6].object, dims);
}

/* Takes a tensor stride and a window. Returns the voxen_output_origin and the tensor stride. */
FUNCTION(window_output)
{
    call c;
    voxen_window window;
    voxen_window_output output;
    const int32_t dims =
        parse(&c, given, "A" WINDOW_LETTERS) ? (int32_t)PySequence_Size(c.at[0].object) : 0;
    if (dims == 0)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "there are no axes");
    if (!read_window(&window, &c.at[1], dims) ||
        !RUN(&c, voxen_find_window_output(c.ctx, &output, &window, dims, c.at[0].axes)))
        return NULL;
    return Py_BuildValue("iN", (int)output.origin, pack_axes(output.tensor_stride, dims));
}

FUNCTION(kernel_map_from_window)
{
    call c;
    voxen_window window;
    if (!parse(&c, given, "Mm" WINDOW_LETTERS) ||
        !read_window(&window, &c.at[2], voxen_map_dims(c.at[0].handle)))
        return NULL;
    voxen_map *in = c.at[0].handle;
    voxen_kernel_map *kernel_map;
    if (!RUN(&c, voxen_kernel_map_from_window(c.ctx, &kernel_map, in, c.at[1].handle, &window)))
        return NULL;
    return wrap_with_output(kernel_map);
}

FUNCTION(kernel_map_from_geometry)
{
    call c;
    if (!parse(&c, given, "MmAXNa"))
        return NULL;
    voxen_map *in = c.at[0].handle;
    voxen_geometry geometry = {sizeof geometry, .transposed = c.at[4].integer,
                               .bounded = c.at[5].object != Py_None};
    COPY_AXES(geometry.scale, c.at[2]);
    if (geometry.bounded)
        COPY_AXES(geometry.upper, c.at[5]);
    voxen_kernel_map *kernel_map;
    if (!read_offsets(&geometry.offsets, &geometry.offset_count, c.at[3].object,
                      voxen_map_dims(in)) ||
        !RUN(&c, voxen_kernel_map_from_geometry(c.ctx, &kernel_map, in, c.at[1].handle, &geometry)))
        return NULL;
    return wrap_with_output(kernel_map);
}

/* Takes a tuple of kernel maps, and whether there will be gradients. */
FUNCTION(kernel_maps_prepare)
{
    call c;
    const Py_ssize_t count = parse(&c, given, "XN") ? PyTuple_Size(c.at[0].object) : -1;
    if (count < 0)
        return NULL;
    voxen_kernel_map **list = PyMem_Calloc((size_t)count + 1, sizeof(voxen_kernel_map *));
    if (!list)
        return PyErr_NoMemory();
    bool fine = true;
    for (Py_ssize_t i = 0; fine && i < count; i++)
        fine = (list[i] = unwrap(PyTuple_GetItem(c.at[0].object, i), 'K')) != NULL;
    const uint32_t passes = c.at[1].integer ? VOXEN_PASS_ALL : VOXEN_PASS_FORWARD;
    fine = fine && RUN(&c, voxen_kernel_map_prepare(c.ctx, list, (int32_t)count, passes));
    PyMem_Free(list);
    return none_if(fine);
}

FUNCTION(kernel_map_neighbours)
{
    call c;
    return none_if(parse(&c, given, "KO") &&
                   RUN(&c, voxen_kernel_map_neighbours(c.ctx, c.at[0].handle, c.at[1].matrix)));
}

PyMethodDef map_functions[] = {
    ENTRY(manager_create),
    ENTRY(manager_find),
    ENTRY(map_key),
    ENTRY(map_rows),
    ENTRY(map_span),
    ENTRY(map_coordinates),
    ENTRY(map_insert),
    ENTRY(map_insert_within),
    ENTRY(map_stride),
    ENTRY(map_sort),
    ENTRY(map_prune),
    ENTRY(map_union),
    ENTRY(map_batches),
    ENTRY(map_from_grid),
    ENTRY(point_map_to_grid),
    ENTRY(point_map_locate),
    ENTRY(point_map_from_entries),
    ENTRY(point_map_borrow),
    ENTRY(duplicates_read_first),
    ENTRY(point_map_read),
    ENTRY(quantize_labels),
    ENTRY(quantize_winners),
    ENTRY(window_output),
    ENTRY(kernel_map_from_window),
    ENTRY(kernel_map_from_geometry),
    ENTRY(kernel_maps_prepare),
    ENTRY(kernel_map_neighbours),
    {0},
};
