/* Creating a network, storing its nodes and reading them back. */
#include "net/graph.h"
#include "core/check.h"
#include "core/random.h"
#include "ops/layer/attributes.h"
#include "ops/layer/window.h"

#include <stdlib.h>
#include <string.h>

void *voxen_grow(voxen_context *ctx, void *array, int32_t count, size_t size)
{
    const bool is_full = (count & (count - 1)) == 0;
    if (!is_full)
        return array;
    const size_t capacity = count == 0 ? 1 : 2 * (size_t)count;
    void *grown = capacity <= INT32_MAX ? realloc(array, capacity * size) : NULL;
    if (!grown)
        voxen_set_message(ctx, "out of memory: a graph of more than %d parts", count);
    return grown;
}

static voxen_status blame_node(voxen_context *ctx, const voxen_node *node, voxen_value value,
                               voxen_status status)
{
    if (status == VOXEN_OK)
        return status;
    if (node->name && node->name[0])
        return voxen_fail(ctx, status, "node %d (%s \"%s\"): %s", value, node->op, node->name,
                          ctx->error.message);
    return voxen_fail(ctx, status, "node %d (%s): %s", value, node->op, ctx->error.message);
}

voxen_status voxen_blame(voxen_context *ctx, const voxen_vertex *vertex, voxen_status status)
{
    return blame_node(ctx, &vertex->node, vertex->value, status);
}

static voxen_status create(voxen_context *ctx, voxen_net **net, int32_t dims)
{
    VOXEN_CHECK_NOT_NULL(ctx, net);
    *net = NULL;
    if (dims < 1 || dims > VOXEN_MAX_DIMS)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "dims is %d, but must be 1 to %d", dims,
                          VOXEN_MAX_DIMS);
    *net = voxen_host_allocate(ctx, 1, sizeof **net, "a network");
    if (!*net)
        return VOXEN_ERR_MEMORY;
    **net = (voxen_net){.ctx = voxen_context_retain(ctx), .dims = dims, .stream = ctx->stream};
    return VOXEN_OK;
}

voxen_status voxen_net_create(voxen_context *ctx, voxen_net **net, int32_t dims)
{
    return VOXEN_CALL(ctx, create(ctx, net, dims));
}

void voxen_net_destroy(voxen_net *net)
{
    if (!net)
        return;
    voxen_net_free_frozen(net);
    voxen_net_free_buffer(net, &net->values);
    voxen_net_free_buffer(net, &net->gradients);
    voxen_net_free_plans(net);
    for (int32_t i = 0; i < net->vertex_count; i++) {
        voxen_layer_free(&net->vertices[i]->layer);
        free(net->vertices[i]);
    }
    for (int32_t i = 0; i < net->parameter_count; i++)
        free(net->parameters[i]);
    free(net->vertices);
    free(net->parameters);
    free(net->outputs);
    voxen_context_destroy(net->ctx);
    free(net);
}

static bool has_value(const voxen_net *net, voxen_value value)
{
    return net && value >= 0 && value < net->vertex_count;
}

static voxen_status check_inputs(voxen_context *ctx, const voxen_net *net, const voxen_node *node,
                                 const voxen_operator *op)
{
    if (node->input_count < op->info.min_inputs || node->input_count > op->info.max_inputs)
        return voxen_fail(
            ctx, VOXEN_ERR_ARGUMENT, "it has %d inputs, but takes %s%d", node->input_count,
            op->info.min_inputs < op->info.max_inputs ? "at least " : "", op->info.min_inputs);
    if (node->input_count > 0)
        VOXEN_CHECK_NOT_NULL(ctx, node->inputs);
    for (int32_t i = 0; i < node->input_count; i++)
        if (!has_value(net, node->inputs[i]))
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "input %d is %d, which is no earlier node",
                              i, node->inputs[i]);
    return VOXEN_OK;
}

static size_t padded(size_t bytes)
{
    return (size_t)voxen_round_up((int64_t)bytes, sizeof(double));
}

static void *stash(char **next, const void *data, size_t bytes)
{
    void *copy = *next;
    if (bytes > 0)
        memcpy(copy, data, bytes);
    *next += padded(bytes);
    return copy;
}

/* A vertex, followed in the same allocation by all that it points to. */
static voxen_vertex *copy_node(voxen_context *ctx, const voxen_net *net, const voxen_node *node)
{
    const char *name = node->name ? node->name : "";
    const size_t input_bytes = (size_t)node->input_count * sizeof(voxen_value);
    const size_t attribute_bytes = (size_t)node->attribute_count * sizeof(voxen_attribute);
    size_t bytes = sizeof(voxen_vertex) + padded(strlen(node->op) + 1) + padded(strlen(name) + 1) +
                   padded(input_bytes) + attribute_bytes +
                   (size_t)node->input_count * sizeof(voxen_value_type);
    for (int32_t i = 0; i < node->attribute_count; i++)
        bytes += padded(strlen(node->attributes[i].name) + 1) +
                 (size_t)node->attributes[i].count * sizeof(double);
    voxen_vertex *vertex = voxen_host_allocate(ctx, 1, bytes, "a node");
    if (!vertex)
        return NULL;

    voxen_value_type *types = (voxen_value_type *)(vertex + 1);
    for (int32_t i = 0; i < node->input_count; i++)
        types[i] = net->vertices[node->inputs[i]]->layer.result;
    vertex->layer = (voxen_layer){.node = &vertex->node, .inputs = types};
    char *next = (char *)(types + node->input_count);
    vertex->node = *node;
    vertex->node.op = stash(&next, node->op, strlen(node->op) + 1);
    vertex->node.name = stash(&next, name, strlen(name) + 1);
    vertex->node.inputs = stash(&next, node->inputs, input_bytes);
    voxen_attribute *attributes = stash(&next, node->attributes, attribute_bytes);
    vertex->node.attributes = attributes;
    for (int32_t i = 0; i < node->attribute_count; i++) {
        const voxen_attribute *given = &node->attributes[i];
        attributes[i].name = stash(&next, given->name, strlen(given->name) + 1);
        attributes[i].values = stash(&next, given->values, (size_t)given->count * sizeof(double));
    }
    return vertex;
}

static voxen_status configure(voxen_context *ctx, voxen_net *net, voxen_vertex *vertex)
{
    vertex->value = net->vertex_count;
    vertex->seed = voxen_random_at(0, (uint64_t)vertex->value);
    VOXEN_TRY(voxen_layer_configure(ctx, &vertex->layer, net->dims, vertex->value));
    vertex->first_saved = net->saved_count;
    net->saved_count += vertex->layer.saved_rows * voxen_saved_stride(&vertex->layer);
    if (vertex->node.input_count > net->most_inputs)
        net->most_inputs = vertex->node.input_count;
    return voxen_declare_parameters(ctx, net, vertex);
}

static voxen_status append(voxen_context *ctx, voxen_net *net, const voxen_node *node)
{
    const voxen_operator *op = NULL;
    VOXEN_TRY(voxen_find_operator(ctx, &op, node->op));
    VOXEN_TRY(check_inputs(ctx, net, node, op));
    VOXEN_TRY(voxen_check_attributes(ctx, node, op));
    voxen_vertex **vertices =
        voxen_grow(ctx, net->vertices, net->vertex_count, sizeof(voxen_vertex *));
    if (!vertices)
        return VOXEN_ERR_MEMORY;
    net->vertices = vertices;
    voxen_vertex *vertex = copy_node(ctx, net, node);
    if (!vertex)
        return VOXEN_ERR_MEMORY;
    vertex->layer.op = op;
    const voxen_status status = configure(ctx, net, vertex);
    if (status != VOXEN_OK) {
        voxen_layer_free(&vertex->layer);
        free(vertex);
        return status;
    }
    vertices[net->vertex_count++] = vertex;
    return VOXEN_OK;
}

voxen_value voxen_net_reject(voxen_net *net, voxen_context *messages, const voxen_node *node,
                             voxen_status status)
{
    net->build_status = blame_node(messages, node, net->vertex_count, status);
    net->build_error = messages->error;
    return VOXEN_NO_VALUE;
}

voxen_value voxen_net_append(voxen_net *net, const voxen_node *node)
{
    if (!voxen_net_is_open(net))
        return VOXEN_NO_VALUE;
    voxen_context messages = {0};
    if (!node || !node->op) {
        voxen_set_message(&messages, "the node and its op must not be null");
        return voxen_net_reject(net, &messages, &(voxen_node){.op = "?"}, VOXEN_ERR_ARGUMENT);
    }
    const voxen_status status = append(&messages, net, node);
    if (status != VOXEN_OK)
        return voxen_net_reject(net, &messages, node, status);
    return net->vertex_count - 1;
}

static voxen_status check_outputs(voxen_context *ctx, const voxen_net *net,
                                  const voxen_value *outputs, int32_t output_count)
{
    if (output_count < 1)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "output_count is %d, but must be at least 1",
                          output_count);
    VOXEN_CHECK_NOT_NULL(ctx, outputs);
    for (int32_t i = 0; i < output_count; i++)
        if (!has_value(net, outputs[i]))
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "output %d is %d, which is no node", i,
                              outputs[i]);
    return VOXEN_OK;
}

static voxen_status finish(voxen_context *ctx, voxen_net *net, const voxen_value *outputs,
                           int32_t output_count)
{
    VOXEN_CHECK_NOT_NULL(ctx, net);
    VOXEN_TRY(voxen_check_owner(ctx, "net", net->ctx));
    if (net->finished)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "the network is already finished");
    if (net->build_status != VOXEN_OK)
        return voxen_fail(ctx, net->build_status, "%s", net->build_error.message);
    VOXEN_TRY(check_outputs(ctx, net, outputs, output_count));

    net->outputs = voxen_host_allocate(ctx, (size_t)output_count, sizeof *outputs, "a graph");
    if (!net->outputs)
        return VOXEN_ERR_MEMORY;
    memcpy(net->outputs, outputs, (size_t)output_count * sizeof *outputs);
    net->output_count = output_count;
    const voxen_status status = voxen_net_plan(ctx, net);
    if (status != VOXEN_OK) {
        voxen_net_free_plans(net);
        free(net->outputs);
        net->outputs = NULL;
        net->output_count = 0;
        return status;
    }
    voxen_lay_out_parameters(net);
    net->finished = true;
    return VOXEN_OK;
}

voxen_status voxen_net_finish(voxen_context *ctx, voxen_net *net, const voxen_value *outputs,
                              int32_t output_count)
{
    return VOXEN_CALL(ctx, finish(ctx, net, outputs, output_count));
}

voxen_status voxen_net_enter(voxen_context *ctx, voxen_net *net)
{
    VOXEN_CHECK_NOT_NULL(ctx, net);
    VOXEN_TRY(voxen_check_owner(ctx, "net", net->ctx));
    if (!net->finished)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the network is not finished: call voxen_net_finish() first");
    if (net->stream != ctx->stream &&
        !ctx->primitives->runtime->order_streams(ctx, ctx->stream, net->stream))
        return voxen_fail(ctx, VOXEN_ERR_DEVICE,
                          "the stream cannot wait for the one that the network last ran on");
    net->stream = ctx->stream;
    return VOXEN_OK;
}

void voxen_net_settle(const voxen_net *net, void *stream)
{
    /* This fails only on a device that no longer runs anything. */
    if (stream != net->stream)
        (void)net->ctx->primitives->runtime->order_streams(net->ctx, stream, net->stream);
}

void voxen_net_free_buffer(const voxen_net *net, voxen_buffer *buffer)
{
    if (buffer->data)
        voxen_net_settle(net, buffer->stream);
    voxen_buffer_free(buffer);
}

void voxen_net_set_collective(voxen_net *net, voxen_collective collective, void *user)
{
    if (!net)
        return;
    net->host_collective = collective;
    net->device_collective = NULL;
    net->collective_user = user;
}

void voxen_net_set_device_collective(voxen_net *net, voxen_device_collective collective, void *user)
{
    voxen_net_set_collective(net, NULL, user);
    if (net)
        net->device_collective = collective;
}

void voxen_net_set_seed(voxen_net *net, voxen_value node, uint64_t seed)
{
    if (has_value(net, node))
        net->vertices[node]->seed = seed;
}

static voxen_status set_upper(voxen_context *ctx, voxen_net *net, voxen_value node,
                              const int32_t *upper)
{
    VOXEN_CHECK_NOT_NULL(ctx, upper);
    voxen_layer_window *window = has_value(net, node) ? net->vertices[node]->layer.window : NULL;
    if (!window || !window->geometry.bounded)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "node %d has no attribute \"upper\"", node);
    memcpy(window->geometry.upper, upper, (size_t)net->dims * sizeof *upper);
    return VOXEN_OK;
}

voxen_status voxen_net_set_upper(voxen_context *ctx, voxen_net *net, voxen_value node,
                                 const int32_t *upper)
{
    return VOXEN_CALL(ctx, set_upper(ctx, net, node, upper));
}

void voxen_net_set_duplicates(voxen_net *net, int32_t input, voxen_point_map *duplicates)
{
    if (net && input >= 0 && input < net->entry_count)
        net->vertices[net->entries[input]]->duplicates = duplicates;
}

bool voxen_net_keeps(const voxen_net *net, voxen_value value)
{
    return has_value(net, value) && net->finished &&
           net->training.placements[value].backward_reads > 0;
}

int64_t voxen_net_saved_count(const voxen_net *net)
{
    return net ? net->saved_count : 0;
}

bool voxen_net_is_linear(const voxen_net *net, voxen_value value)
{
    return has_value(net, value) && net->vertices[value]->layer.is_linear;
}

int32_t voxen_net_dims(const voxen_net *net)
{
    return net ? net->dims : 0;
}

int32_t voxen_net_node_count(const voxen_net *net)
{
    return net ? net->vertex_count : 0;
}

const voxen_node *voxen_net_node(const voxen_net *net, voxen_value value)
{
    return has_value(net, value) ? &net->vertices[value]->node : NULL;
}

int32_t voxen_net_channels(const voxen_net *net, voxen_value value)
{
    return has_value(net, value) ? net->vertices[value]->layer.result.channels : 0;
}

int32_t voxen_net_output_count(const voxen_net *net)
{
    return net ? net->output_count : 0;
}

voxen_value voxen_net_output(const voxen_net *net, int32_t index)
{
    return index >= 0 && index < voxen_net_output_count(net) ? net->outputs[index] : VOXEN_NO_VALUE;
}
