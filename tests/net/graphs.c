/* The graphs that several tests run. */
#include "net/support.h"

static voxen_value conv(voxen_net *net, const char *name, voxen_value in, int32_t channels,
                        int32_t size, int32_t stride, bool bias)
{
    voxen_window window = voxen_window_cube(size, stride < 0 ? -stride : stride);
    window.transposed = stride < 0;
    return voxen_net_conv(net, name, in, channels, &window, bias);
}

static voxen_value activate(voxen_net *net, voxen_value in, const bool *relus)
{
    return !relus || *relus ? voxen_net_relu(net, in) : in;
}

int32_t small_unet(voxen_net *net, voxen_value *outputs, const void *argument)
{
    const voxen_value points = voxen_net_input(net, "points", 3);
    const voxen_value extra = voxen_net_input(net, "extra", 2);
    voxen_value x = conv(net, "stem", points, 5, 3, 1, true);
    const voxen_value skip = activate(net, voxen_net_batch_norm(net, "stem_norm", x), argument);

    x = voxen_net_batch_norm(net, "down_norm", conv(net, "down", skip, 8, 2, 2, false));
    const voxen_value coarse = activate(net, x, argument);
    x = voxen_net_batch_norm(net, "block_norm", conv(net, "block", coarse, 8, 3, 1, false));
    x = activate(net, voxen_net_add(net, x, coarse), argument);
    outputs[1] = x;

    x = activate(net, conv(net, "up", x, 7, 2, -2, true), argument);
    const voxen_value joined = voxen_net_concat(net, voxen_net_concat(net, x, skip), extra);
    x = voxen_net_batch_norm(net, "mix_norm", conv(net, "mix", joined, 6, 3, 1, false));
    x = voxen_net_add(net, conv(net, "shortcut", joined, 6, 1, 1, false), x);
    outputs[0] = voxen_net_linear(net, "head", activate(net, x, argument), 4, true);
    return 2;
}

enum { MAX_RANDOM_NODES = 24, MAX_RANDOM_CHANNELS = 12 };

typedef struct growing_graph {
    voxen_net *net;
    test_random random;
    bool coarse[MAX_RANDOM_NODES];
} growing_graph;

static int32_t draw(growing_graph *graph, int32_t low, int32_t high)
{
    return (int32_t)test_integer(&graph->random, low, high);
}

/* A value on the map of `like`, with `low` to `high` channels, or VOXEN_NO_VALUE. */
static voxen_value partner(growing_graph *graph, voxen_value like, int32_t low, int32_t high)
{
    const int32_t count = voxen_net_node_count(graph->net);
    const int32_t start = draw(graph, 0, count - 1);
    for (int32_t i = 0; i < count; i++) {
        const voxen_value value = (start + i) % count;
        const int32_t channels = voxen_net_channels(graph->net, value);
        if (graph->coarse[value] == graph->coarse[like] && channels >= low && channels <= high)
            return value;
    }
    return VOXEN_NO_VALUE;
}

static void append_random_node(growing_graph *graph)
{
    voxen_net *net = graph->net;
    const voxen_value next = voxen_net_node_count(net);
    const voxen_value in = draw(graph, 0, 3) > 0 ? next - 1 : draw(graph, 0, next - 1);
    const int32_t channels = voxen_net_channels(net, in);
    const int32_t out_channels = draw(graph, 2, 3);
    const bool coin = draw(graph, 0, 1);
    const char *name = test_format("node%d", next);
    const voxen_value addend = partner(graph, in, channels, channels);
    const voxen_value part = partner(graph, in, 1, MAX_RANDOM_CHANNELS - channels);
    graph->coarse[next] = graph->coarse[in];

    const int32_t kind = draw(graph, 0, 10);
    if (kind == 0) {
        conv(net, name, in, out_channels, 2 * draw(graph, 0, 1) + 1, 1, coin);
    } else if (kind == 1) {
        conv(net, name, in, out_channels, draw(graph, 2, 3), graph->coarse[in] ? -2 : 2, coin);
        graph->coarse[next] = !graph->coarse[in];
    } else if (kind == 2) {
        voxen_net_linear(net, name, in, out_channels, coin);
    } else if (kind <= 4) {
        voxen_net_batch_norm(net, name, in);
    } else if (kind <= 6) {
        voxen_net_add(net, coin ? in : addend, coin ? addend : in);
    } else if (kind <= 8 && part != VOXEN_NO_VALUE) {
        voxen_net_concat(net, coin ? in : part, coin ? part : in);
    } else {
        voxen_net_relu(net, in);
    }
}

int32_t random_graph(voxen_net *net, voxen_value *outputs, const void *argument)
{
    growing_graph graph = {.net = net, .random = {*(const uint64_t *)argument}};
    for (int32_t inputs = draw(&graph, 1, 2); inputs > 0; inputs--)
        voxen_net_input(net, "", draw(&graph, 2, 3));
    const int32_t nodes = draw(&graph, 3, MAX_RANDOM_NODES);
    for (int32_t i = voxen_net_node_count(net); i < nodes; i++)
        append_random_node(&graph);
    const int32_t count = draw(&graph, 1, 3);
    for (int32_t i = 0; i < count; i++)
        outputs[i] = i == 0 ? nodes - 1 : draw(&graph, 0, nodes - 1);
    return count;
}

voxen_value net_field_input(voxen_net *net, int32_t channels)
{
    const voxen_attribute attributes[] = {{"channels", NUMBER(channels)}, {"field", NUMBER(1)}};
    return voxen_net_append(net, &(voxen_node){"input", "", 0, NULL, 2, attributes});
}

int32_t splat_and_prune(voxen_net *net, voxen_value *outputs, const void *argument)
{
    (void)argument;
    const voxen_window cube = voxen_window_cube(3, 1), halving = voxen_window_cube(2, 2);
    const voxen_value x = net_field_input(net, 3);
    const voxen_value sites =
        NODE(net, "quantize", (x), {"corners", NUMBER(1)}, {"reduction", NUMBER(VOXEN_REDUCE_SUM)});
    const voxen_value mask = voxen_net_relu(net, voxen_net_linear(net, "score", sites, 1, false));
    voxen_value y =
        voxen_net_append(net, &(voxen_node){"prune", "", 2, (voxen_value[]){sites, mask}, 0, NULL});
    y = voxen_net_conv(net, "wide", y, 32, &cube, false);
    y = voxen_net_conv(net, "down", y, 5, &halving, true);
    outputs[0] = NODE(net, "slice", (y), {"onto", NUMBER(x)}, {"corners", NUMBER(1)});
    return 1;
}
