/* Estimating a network's memory from its graph. */
#include "tiles.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A window's table and the lists made from it, per offset; the hashed maps; and the indices between
 * points and voxels. */
enum { OFFSET_BYTES = 10, MAP_BYTES = 256, INDEX_BYTES = 80, MAX_ALIGNMENT = 1 << 20 };

/* Buffers are reused by size, so more are held than are in use. */
static const double slack = 1.5;

typedef struct value_facts {
    int64_t stride;
    bool on_field;
    voxen_value last_reader;
} value_facts;

static int64_t common_multiple(int64_t a, int64_t b)
{
    int64_t divisor = a;
    for (int64_t rest = b; rest;) {
        int64_t next = divisor % rest;
        divisor = rest, rest = next;
    }
    const int64_t multiple = divisor > 0 ? a / divisor * b : 1;
    return multiple < 1 ? 1 : multiple < MAX_ALIGNMENT ? multiple : MAX_ALIGNMENT;
}

static const voxen_attribute *attribute_of(const voxen_node *node, const char *name)
{
    for (int32_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0 && node->attributes[i].count > 0)
            return &node->attributes[i];
    return NULL;
}

static bool flag_of(const voxen_node *node, const char *name)
{
    const voxen_attribute *flag = attribute_of(node, name);
    return flag && flag->values[0] != 0;
}

static int64_t stride_after(const voxen_node *node, int64_t before)
{
    const voxen_attribute *stride = attribute_of(node, "stride");
    int64_t step = 1;
    for (int32_t i = 0; stride && i < stride->count; i++)
        step = common_multiple(step, (int64_t)stride->values[i]);
    if (flag_of(node, "transposed"))
        return before > step && step > 0 ? before / step : 1;
    return before * step < MAX_ALIGNMENT ? before * step : MAX_ALIGNMENT;
}

static value_facts facts_of(const voxen_node *node, const value_facts *earlier)
{
    if (node->input_count == 0)
        return (value_facts){1, .on_field = flag_of(node, "field")};
    const voxen_attribute *onto = attribute_of(node, "onto");
    if (onto)
        return earlier[(voxen_value)onto->values[0]];
    const value_facts *input = &earlier[node->inputs[0]];
    return (value_facts){stride_after(node, input->stride),
                         .on_field = input->on_field && strcmp(node->op, "quantize") != 0};
}

static double window_of(const voxen_node *node)
{
    const voxen_attribute *size = attribute_of(node, "size");
    const voxen_attribute *listed = attribute_of(node, "offsets");
    double offsets = listed ? (double)listed->count / IO_AXES : 1;
    for (int axis = 0; size && axis < IO_AXES; axis++)
        offsets *= size->values[axis < size->count ? axis : 0];
    return offsets;
}

voxen_status voxen_io_find_demands(io_demands *demands, const voxen_net *net, voxen_dtype dtype,
                                   voxen_error *error)
{
    const int32_t count = voxen_net_node_count(net);
    for (voxen_value value = 0; value < count; value++)
        if (attribute_of(voxen_net_node(net, value), "upper") ||
            attribute_of(voxen_net_node(net, value), "shape"))
            return io_fail(error, VOXEN_ERR_UNSUPPORTED,
                           "the network works within a fixed spatial shape, as spconv's do, so it "
                           "cannot label an arbitrary cloud; give its indices to a runner");
    value_facts *facts = voxen_io_array(count, sizeof *facts);
    if (!facts)
        return io_no_memory(error);
    int64_t alignment = 1;
    double window = 0, in_channels = 0, most_channels[2] = {0}; /* On maps, and on fields. */
    for (voxen_value value = 0; value < count; value++) {
        const voxen_node *node = voxen_net_node(net, value);
        facts[value] = facts_of(node, facts);
        facts[value].last_reader = value;
        for (int32_t i = 0; i < node->input_count; i++)
            facts[node->inputs[i]].last_reader = value;
        alignment = common_multiple(alignment, facts[value].stride);
        window = fmax(window, window_of(node));
        in_channels += node->input_count ? 0 : voxen_net_channels(net, value);
    }
    /* Doubling the voxel size about halves the rows of a thinly sampled surface. */
    for (voxen_value now = 0; now < count; now++) {
        double channels[2] = {0};
        for (voxen_value value = 0; value <= now; value++)
            if (facts[value].last_reader >= now)
                channels[facts[value].on_field] +=
                    voxen_net_channels(net, value) / (double)facts[value].stride;
        for (int i = 0; i < 2; i++)
            most_channels[i] = fmax(most_channels[i], channels[i]);
    }
    const bool takes_field = facts[0].on_field;
    free(facts);
    const double channel_bytes = slack * (double)voxen_dtype_size(dtype);
    *demands = (io_demands){
        .point_bytes =
            INDEX_BYTES + 2 * sizeof(float) * in_channels + channel_bytes * most_channels[1],
        .voxel_bytes = MAP_BYTES + OFFSET_BYTES * window + channel_bytes * most_channels[0],
        .alignment = (double)alignment,
        .takes_field = takes_field,
    };
    return VOXEN_OK;
}
