/* A network's graph as JSON. Operators and attributes pass through by name, unexamined. */
#include "model.h"

static json_t *attributes_to_json(const voxen_node *node)
{
    json_t *attributes = json_object();
    for (int32_t i = 0; i < node->attribute_count; i++) {
        const voxen_attribute *attribute = &node->attributes[i];
        json_t *values = voxen_io_json_from_numbers(attribute->values, attribute->count);
        if (json_object_set_new(attributes, attribute->name, values) != 0) {
            json_decref(attributes);
            return NULL;
        }
    }
    return attributes;
}

json_t *voxen_io_graph_to_json(const voxen_net *net)
{
    json_t *nodes = json_array();
    for (voxen_value value = 0; value < voxen_net_node_count(net); value++) {
        const voxen_node *node = voxen_net_node(net, value);
        nodes = voxen_io_json_append(
            nodes, json_pack("{ss ss so so}", "op", node->op, "name", node->name, "inputs",
                             voxen_io_json_from_integers(node->inputs, node->input_count),
                             "attributes", attributes_to_json(node)));
    }
    json_t *outputs = json_array();
    for (int32_t i = 0; i < voxen_net_output_count(net); i++)
        outputs = voxen_io_json_append(outputs, json_integer(voxen_net_output(net, i)));
    return json_pack("{si so so}", "dims", voxen_net_dims(net), "nodes", nodes, "outputs", outputs);
}

static voxen_status attribute_from_json(io_arena *arena, voxen_attribute *attribute,
                                        const char *name, const json_t *list, voxen_error *error)
{
    double *values = voxen_io_arena_array(arena, json_array_size(list), sizeof *values);
    if (!values)
        return io_no_memory(error);
    bool valid = json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        valid &= json_is_number(item);
        values[i] = json_number_value(item);
    }
    *attribute = (voxen_attribute){name, (int32_t)json_array_size(list), values};
    return valid ? VOXEN_OK : io_damaged(error, "the attribute '%s' is no list of numbers", name);
}

static voxen_status append_node(io_arena *arena, voxen_net *net, json_t *json, voxen_error *error)
{
    voxen_node node = {0};
    json_t *inputs, *attributes;
    IO_TRY(voxen_io_json_unpack(error, json, "{ss ss so so !}", "op", &node.op, "name", &node.name,
                                "inputs", &inputs, "attributes", &attributes));
    IO_TRY(voxen_io_json_to_integers(arena, &node.inputs, &node.input_count, inputs, error));
    if (!json_is_object(attributes))
        return io_damaged(error, "a node's attributes are no object");

    voxen_attribute *list = voxen_io_arena_array(arena, json_object_size(attributes), sizeof *list);
    if (!list)
        return io_no_memory(error);
    const char *name;
    json_t *values;
    json_object_foreach (attributes, name, values)
        IO_TRY(attribute_from_json(arena, &list[node.attribute_count++], name, values, error));
    node.attributes = list;
    voxen_net_append(net, &node); /* voxen_net_finish() reports mistakes. */
    return VOXEN_OK;
}

static voxen_status build(voxen_context *ctx, io_arena *arena, voxen_net **net, json_t *graph,
                          voxen_error *error)
{
    json_int_t dims;
    json_t *nodes, *outputs;
    IO_TRY(voxen_io_json_unpack(error, graph, "{sI so so !}", "dims", &dims, "nodes", &nodes,
                                "outputs", &outputs));
    if (dims < 1 || dims > VOXEN_MAX_DIMS)
        return io_damaged(error, "dims must be 1 to %d", VOXEN_MAX_DIMS);
    IO_TRY_ENGINE(error, ctx, voxen_net_create(ctx, net, (int32_t)dims));
    for (size_t i = 0; i < json_array_size(nodes); i++)
        IO_TRY(append_node(arena, *net, json_array_get(nodes, i), error));

    const voxen_value *values;
    int32_t count;
    IO_TRY(voxen_io_json_to_integers(arena, &values, &count, outputs, error));
    voxen_status status = io_engine(error, ctx, voxen_net_finish(ctx, *net, values, count));
    bool fault_of_file = status == VOXEN_ERR_ARGUMENT || status == VOXEN_ERR_RANGE;
    return fault_of_file ? VOXEN_ERR_FORMAT : status;
}

voxen_status voxen_io_graph_from_json(voxen_context *ctx, voxen_net **net, json_t *graph,
                                      voxen_error *error)
{
    io_arena arena = {0};
    voxen_status status = build(ctx, &arena, net, graph, error);
    voxen_io_arena_free(&arena);
    return status;
}
