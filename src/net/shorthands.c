/* The building functions that spell out a node for voxen_net_append(). */
#include "coords/window.h"
#include "net/graph.h"

#include <stdlib.h>

enum { CONV_ATTRIBUTES = 9 };

voxen_value voxen_net_input(voxen_net *net, const char *name, int32_t channels)
{
    const voxen_attribute attribute = {"channels", 1, &(double){channels}};
    return voxen_net_append(net, &(voxen_node){"input", name, 0, NULL, 1, &attribute});
}

static voxen_attribute integer_list(const char *name, double *values, const int32_t *integers,
                                    int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        values[i] = integers[i];
    return (voxen_attribute){name, count, values};
}

voxen_value voxen_net_conv(voxen_net *net, const char *name, voxen_value in, int32_t out_channels,
                           const voxen_window *window, bool bias)
{
    if (!voxen_net_is_open(net))
        return VOXEN_NO_VALUE;
    voxen_node node = {"conv", name, 1, &in, CONV_ATTRIBUTES - 2, NULL};
    voxen_context messages = {0};
    voxen_window read;
    const voxen_status status = voxen_read_window(&messages, &read, window, net->dims);
    if (status != VOXEN_OK)
        return voxen_net_reject(net, &messages, &node, status);

    double size[VOXEN_MAX_DIMS];
    double stride[VOXEN_MAX_DIMS];
    double dilation[VOXEN_MAX_DIMS];
    voxen_attribute attributes[CONV_ATTRIBUTES] = {
        {"out_channels", 1, &(double){out_channels}},
        {"bias", 1, &(double){bias}},
        integer_list("size", size, read.size, net->dims),
        integer_list("stride", stride, read.stride, net->dims),
        integer_list("dilation", dilation, read.dilation, net->dims),
        {"region", 1, &(double){read.region}},
        {"transposed", 1, &(double){read.transposed}},
    };
    node.attributes = attributes;
    const voxen_attribute expand = {"expand", 1, &(double){true}};
    if (read.expand)
        attributes[node.attribute_count++] = expand;
    double *offsets = NULL;
    if (read.region == VOXEN_REGION_CUSTOM) {
        const int32_t count = read.offset_count * net->dims;
        offsets = voxen_host_allocate(&messages, (size_t)count, sizeof *offsets, "offsets");
        if (!offsets)
            return voxen_net_reject(net, &messages, &node, VOXEN_ERR_MEMORY);
        attributes[node.attribute_count++] = integer_list("offsets", offsets, read.offsets, count);
    }
    const voxen_value value = voxen_net_append(net, &node);
    free(offsets);
    return value;
}

voxen_value voxen_net_linear(voxen_net *net, const char *name, voxen_value in, int32_t out_channels,
                             bool bias)
{
    const voxen_attribute attributes[] = {
        {"out_channels", 1, &(double){out_channels}},
        {"bias", 1, &(double){bias}},
    };
    return voxen_net_append(net, &(voxen_node){"linear", name, 1, &in, 2, attributes});
}

voxen_value voxen_net_batch_norm(voxen_net *net, const char *name, voxen_value in)
{
    return voxen_net_append(net, &(voxen_node){"batch_norm", name, 1, &in, 0, NULL});
}

voxen_value voxen_net_relu(voxen_net *net, voxen_value in)
{
    return voxen_net_append(net, &(voxen_node){"relu", "", 1, &in, 0, NULL});
}

voxen_value voxen_net_add(voxen_net *net, voxen_value a, voxen_value b)
{
    return voxen_net_append(net, &(voxen_node){"add", "", 2, (voxen_value[]){a, b}, 0, NULL});
}

voxen_value voxen_net_concat(voxen_net *net, voxen_value a, voxen_value b)
{
    return voxen_net_append(net, &(voxen_node){"concat", "", 2, (voxen_value[]){a, b}, 0, NULL});
}
