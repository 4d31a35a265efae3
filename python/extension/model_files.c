/* voxen._files: reading and writing model files.
 *
 * A model's information crosses as (from lowest, voxel size, features, classes, ignored codes,
 * training, label field, unit, density, ranges, grid, inputs, outputs). A feature is (source,
 * field, offset, scale, cell size), a class is (name, colour, codes), the density is (low, high),
 * the grid is None or its members in order, and a port is (name, stride, spatial shape, layout,
 * shape). Lists of numbers are bytes.
 */
#include "extension.h"

#include "voxen/io.h"

#include <string.h>

static PyObject *bytes_of(const void *values, int32_t count, size_t size)
{
    return PyBytes_FromStringAndSize(values, (Py_ssize_t)((size_t)count * size));
}

static bool read_parts(voxen_feature *features, PyObject *feature_list, voxen_class *classes,
                       PyObject *class_list)
{
    for (Py_ssize_t i = 0; i < PyList_Size(feature_list); i++) {
        voxen_feature *to = &features[i];
        int source;
        if (!PyArg_ParseTuple(PyList_GetItem(feature_list, i), "izddd", &source, &to->field,
                              &to->offset, &to->scale, &to->cell_size))
            return false;
        to->source = (voxen_feature_source)source;
    }
    for (Py_ssize_t i = 0; i < PyList_Size(class_list); i++) {
        voxen_class *to = &classes[i];
        Py_ssize_t size;
        if (!PyArg_ParseTuple(PyList_GetItem(class_list, i), "sIy#", &to->name, &to->color,
                              &to->codes, &size))
            return false;
        to->code_count = (int32_t)((size_t)size / sizeof *to->codes);
    }
    return true;
}

#define GRID_FORMAT "(ddd)(ddd)(ddd)(iii)ii"
#define GRID_MEMBERS(of)                                                                           \
    of size[0], of size[1], of size[2], of low[0], of low[1], of low[2], of high[0], of high[1],   \
        of high[2], of axes[0], of axes[1], of axes[2], of max_points, of max_voxels

static bool read_ports(voxen_port *ports, PyObject *list)
{
    for (Py_ssize_t i = 0; i < PyList_Size(list); i++) {
        voxen_port *to = &ports[i];
        const char *stride, *spatial_shape, *shape;
        Py_ssize_t sizes[3];
        int layout;
        if (!PyArg_ParseTuple(PyList_GetItem(list, i), "sy#y#iy#", &to->name, &stride, &sizes[0],
                              &spatial_shape, &sizes[1], &layout, &shape, &sizes[2]))
            return false;
        if ((size_t)sizes[0] > sizeof to->stride || (size_t)sizes[1] > sizeof to->spatial_shape ||
            (size_t)sizes[2] > sizeof to->shape)
            return PyErr_Format(PyExc_ValueError, "'%s' has too many axes", to->name) != NULL;
        memcpy(to->stride, stride, (size_t)sizes[0]);
        memcpy(to->spatial_shape, spatial_shape, (size_t)sizes[1]);
        memcpy(to->shape, shape, (size_t)sizes[2]);
        to->index = (int32_t)i;
        to->layout = (voxen_layout)layout;
        to->rank = (int32_t)((size_t)sizes[2] / sizeof *to->shape);
    }
    return true;
}

/* Takes a network, a path as bytes, and the information. */
FUNCTION(model_write)
{
    call c;
    const voxen_net *net = parse(&c, given, "XXX") ? net_of(c.at[0].object) : NULL;
    char *path;
    voxen_model_info info = {.struct_size = sizeof info};
    PyObject *feature_list, *class_list, *given_grid, *input_list, *output_list;
    voxen_voxel_grid grid;
    Py_ssize_t size, range_bytes;
    int from_lowest;
    if (!net || PyBytes_AsStringAndSize(c.at[1].object, &path, NULL) != 0 ||
        !PyArg_ParseTuple(c.at[2].object, "pdO!O!y#zzd(dd)y#OO!O!", &from_lowest, &info.voxel_size,
                          &PyList_Type, &feature_list, &PyList_Type, &class_list,
                          &info.ignored_codes, &size, &info.training, &info.label_field, &info.unit,
                          &info.density.low, &info.density.high, &info.ranges, &range_bytes,
                          &given_grid, &PyList_Type, &input_list, &PyList_Type, &output_list) ||
        (given_grid != Py_None && !PyArg_ParseTuple(given_grid, GRID_FORMAT, GRID_MEMBERS(&grid.))))
        return NULL;
    info.grid = given_grid != Py_None ? &grid : NULL;
    info.input_count = (int32_t)PyList_Size(input_list);
    info.output_count = (int32_t)PyList_Size(output_list);
    info.from_lowest = from_lowest;
    info.ignored_count = (int32_t)((size_t)size / sizeof *info.ignored_codes);
    info.feature_count = (int32_t)PyList_Size(feature_list);
    info.class_count = (int32_t)PyList_Size(class_list);
    if (range_bytes == 0)
        info.ranges = NULL;
    else if ((size_t)range_bytes != (size_t)info.feature_count * sizeof *info.ranges)
        return PyErr_Format(PyExc_ValueError,
                            "ranges must have one pair for each of the %d features",
                            info.feature_count);
    voxen_feature *features = PyMem_Calloc((size_t)info.feature_count + 1, sizeof *features);
    voxen_class *classes = PyMem_Calloc((size_t)info.class_count + 1, sizeof *classes);
    voxen_port *inputs = PyMem_Calloc((size_t)info.input_count + 1, sizeof *inputs);
    voxen_port *outputs = PyMem_Calloc((size_t)info.output_count + 1, sizeof *outputs);
    info.features = features;
    info.classes = classes;
    info.inputs = inputs;
    info.outputs = outputs;
    const bool has_room = features && classes && inputs && outputs;
    if (!has_room)
        PyErr_NoMemory();
    const bool written = has_room && read_parts(features, feature_list, classes, class_list) &&
                         read_ports(inputs, input_list) && read_ports(outputs, output_list) &&
                         RUN(&c, voxen_model_write(c.ctx, path, net, &info, NULL, &c.error));
    PyMem_Free(features);
    PyMem_Free(classes);
    PyMem_Free(inputs);
    PyMem_Free(outputs);
    return none_if(written);
}

static PyObject *describe_ports(const voxen_port *ports, int32_t count, int32_t dims)
{
    PyObject *list = PyList_New(0);
    for (int32_t i = 0; list && i < count; i++) {
        const voxen_port *each = &ports[i];
        append_to(&list,
                  Py_BuildValue("sNNiN", each->name, bytes_of(each->stride, dims, sizeof(double)),
                                bytes_of(each->spatial_shape, dims, sizeof(int32_t)),
                                (int)each->layout,
                                bytes_of(each->shape, each->rank, sizeof(int32_t))));
    }
    return list;
}

static PyObject *describe_info(const voxen_model_info *info, int32_t dims)
{
    PyObject *features = PyList_New(0), *classes = PyList_New(0);
    for (int32_t i = 0; features && i < info->feature_count; i++) {
        const voxen_feature *each = &info->features[i];
        append_to(&features, Py_BuildValue("izddd", (int)each->source, each->field, each->offset,
                                           each->scale, each->cell_size));
    }
    for (int32_t i = 0; features && classes && i < info->class_count; i++) {
        const voxen_class *each = &info->classes[i];
        append_to(&classes,
                  Py_BuildValue("sIN", each->name, each->color,
                                bytes_of(each->codes, each->code_count, sizeof(int32_t))));
    }
    return Py_BuildValue(
        "idNNNzzd(dd)NNNN", (int)info->from_lowest, info->voxel_size, features, classes,
        bytes_of(info->ignored_codes, info->ignored_count, sizeof(int32_t)), info->training,
        info->label_field, info->unit, info->density.low, info->density.high,
        bytes_of(info->ranges, info->ranges ? info->feature_count : 0, sizeof *info->ranges),
        info->grid ? Py_BuildValue(GRID_FORMAT, GRID_MEMBERS(info->grid->)) : Py_BuildValue(""),
        describe_ports(info->inputs, info->input_count, dims),
        describe_ports(info->outputs, info->output_count, dims));
}

/* In the form that net_create takes. */
static PyObject *describe_node(const voxen_net *net, voxen_value value)
{
    const voxen_node *node = voxen_net_node(net, value);
    PyObject *attributes = PyList_New(0);
    for (int32_t i = 0; attributes && i < node->attribute_count; i++) {
        const voxen_attribute *each = &node->attributes[i];
        append_to(&attributes, Py_BuildValue("sN", each->name,
                                             bytes_of(each->values, each->count, sizeof(double))));
    }
    return Py_BuildValue("ssNN", node->op, node->name,
                         bytes_of(node->inputs, node->input_count, sizeof(voxen_value)),
                         attributes);
}

static PyObject *describe_model(call *c, voxen_model *model)
{
    const voxen_net *net = voxen_model_get_net(model);
    PyObject *nodes = PyList_New(0), *outputs = PyList_New(0), *values = PyList_New(0);
    for (int32_t i = 0; !PyErr_Occurred() && i < voxen_net_node_count(net); i++)
        append_to(&nodes, describe_node(net, i));
    for (int32_t i = 0; !PyErr_Occurred() && i < voxen_net_output_count(net); i++)
        append_to(&outputs, PyLong_FromLong(voxen_net_output(net, i)));
    for (int32_t i = 0; !PyErr_Occurred() && i < voxen_net_parameter_count(net); i++)
        append_to(&values, copy_out(c, &voxen_net_parameter(net, i)->value));
    PyObject *parameters = PyErr_Occurred() ? NULL : describe_parameters(net);
    PyObject *info =
        parameters ? describe_info(voxen_model_get_info(model), voxen_net_dims(net)) : NULL;
    return Py_BuildValue("iNNNNN", voxen_net_dims(net), nodes, outputs, parameters, values, info);
}

/* Returns the axes, nodes, outputs, parameters, their values, and the information. */
FUNCTION(model_read)
{
    call c;
    char *path;
    voxen_model *model;
    if (!parse(&c, given, "X") || PyBytes_AsStringAndSize(c.at[0].object, &path, NULL) != 0 ||
        !RUN(&c, voxen_model_read(c.ctx, &model, path, &c.error)))
        return NULL;
    PyObject *described = describe_model(&c, model);
    voxen_model_destroy(model);
    return described;
}

static PyMethodDef functions[] = {ENTRY(model_write), ENTRY(model_read), {0}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "voxen._files",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__files(void);

PyMODINIT_FUNC PyInit__files(void)
{
    return PyModule_Create(&definition);
}
