/* A model's inputs and outputs: checking them, and their JSON form. */
#include "model.h"

#include <math.h>
#include <string.h>

static const char *const layout_names[] = {[VOXEN_LAYOUT_SPARSE] = "sparse",
                                           [VOXEN_LAYOUT_CHANNELS_FIRST] = "channels_first",
                                           [VOXEN_LAYOUT_CHANNELS_LAST] = "channels_last"};

/* `channels` is 0 for an input, which cannot be dense. */
static bool is_consistent(const voxen_port *port, int32_t index, int32_t dims, int32_t channels)
{
    bool holds = port->name && port->index == index &&
                 (unsigned)port->layout < (unsigned)COUNT_OF(layout_names) &&
                 (unsigned)port->rank <= (unsigned)COUNT_OF(port->shape);
    double elements = channels, listed = 1;
    for (int32_t axis = 0; axis < dims; axis++) {
        holds &= port->stride[axis] > 0 && isfinite(port->stride[axis]) &&
                 port->spatial_shape[axis] >= 0;
        elements *= port->spatial_shape[axis];
    }
    for (int32_t axis = 0; holds && axis < port->rank; axis++) {
        holds = port->shape[axis] > 0;
        listed *= port->shape[axis];
    }
    return holds && (port->layout == VOXEN_LAYOUT_SPARSE ? port->rank == 0 : listed == elements);
}

voxen_status voxen_io_check_ports(const voxen_model_info *info, const voxen_net *net,
                                  int32_t input_count, voxen_error *error)
{
    if (info->input_count == 0 && info->output_count == 0)
        return VOXEN_OK;
    if (info->input_count != input_count || info->output_count != voxen_net_output_count(net) ||
        !info->inputs || !info->outputs)
        return io_fail(error, VOXEN_ERR_ARGUMENT,
                       "the network has %d inputs and %d outputs; describe all or none",
                       input_count, voxen_net_output_count(net));
    for (int32_t i = 0; i < info->input_count + info->output_count; i++) {
        const bool is_input = i < info->input_count;
        const int32_t index = is_input ? i : i - info->input_count;
        if (!is_consistent(is_input ? &info->inputs[index] : &info->outputs[index], index,
                           voxen_net_dims(net),
                           is_input ? 0 : voxen_net_channels(net, voxen_net_output(net, index))))
            return io_fail(error, VOXEN_ERR_ARGUMENT,
                           "%s %d needs a name, that index, positive strides, and shapes that suit "
                           "its layout and channels",
                           is_input ? "input" : "output", index);
    }
    return VOXEN_OK;
}

static json_t *list_to_json(const voxen_port *ports, int32_t count, int32_t dims)
{
    json_t *list = json_array();
    for (const voxen_port *port = ports; port < ports + count; port++)
        list = voxen_io_json_append(
            list, json_pack("{ss so so ss so}", "name", port->name, "stride",
                            voxen_io_json_from_numbers(port->stride, dims), "spatial_shape",
                            voxen_io_json_from_integers(port->spatial_shape, dims), "layout",
                            layout_names[port->layout], "shape",
                            voxen_io_json_from_integers(port->shape, port->rank)));
    return list;
}

json_t *voxen_io_ports_to_json(const voxen_model_info *info, int32_t dims)
{
    return json_pack("{so so}", "inputs", list_to_json(info->inputs, info->input_count, dims),
                     "outputs", list_to_json(info->outputs, info->output_count, dims));
}

static voxen_status port_from_json(io_arena *arena, voxen_port *port, json_t *json, int32_t dims,
                                   voxen_error *error)
{
    json_t *stride, *spatial_shape, *shape;
    const char *layout;
    const int32_t *extents, *sizes;
    int32_t extent_count;
    IO_TRY(voxen_io_json_unpack(error, json, "{ss so so ss so !}", "name", &port->name, "stride",
                                &stride, "spatial_shape", &spatial_shape, "layout", &layout,
                                "shape", &shape));
    IO_TRY(voxen_io_json_to_integers(arena, &extents, &extent_count, spatial_shape, error));
    IO_TRY(voxen_io_json_to_integers(arena, &sizes, &port->rank, shape, error));
    if (extent_count != dims || json_array_size(stride) != (size_t)dims ||
        port->rank > COUNT_OF(port->shape))
        return io_damaged(error, "'%s' has a wrong number of axes", port->name);
    memcpy(port->spatial_shape, extents, (size_t)dims * sizeof *extents);
    memcpy(port->shape, sizes, (size_t)port->rank * sizeof *sizes);
    for (int32_t axis = 0; axis < dims; axis++)
        port->stride[axis] = json_number_value(json_array_get(stride, (size_t)axis));
    for (int i = 0; i < COUNT_OF(layout_names); i++) {
        port->layout = (voxen_layout)i;
        if (strcmp(layout, layout_names[i]) == 0)
            return VOXEN_OK;
    }
    return io_damaged(error, "'%s' has the unknown layout '%s'", port->name, layout);
}

static voxen_status list_from_json(io_arena *arena, const voxen_port **ports, int32_t *count,
                                   json_t *list, int32_t dims, voxen_error *error)
{
    voxen_port *read = voxen_io_arena_array(arena, json_array_size(list), sizeof *read);
    if (!read)
        return io_no_memory(error);
    *ports = read;
    *count = (int32_t)json_array_size(list);
    for (int32_t i = 0; i < *count; i++) {
        read[i].index = i;
        IO_TRY(port_from_json(arena, &read[i], json_array_get(list, (size_t)i), dims, error));
    }
    return VOXEN_OK;
}

voxen_status voxen_io_ports_from_json(io_arena *arena, voxen_model_info *info, json_t *json,
                                      int32_t dims, voxen_error *error)
{
    json_t *inputs, *outputs;
    IO_TRY(voxen_io_json_unpack(error, json, "{so so !}", "inputs", &inputs, "outputs", &outputs));
    IO_TRY(list_from_json(arena, &info->inputs, &info->input_count, inputs, dims, error));
    return list_from_json(arena, &info->outputs, &info->output_count, outputs, dims, error);
}
