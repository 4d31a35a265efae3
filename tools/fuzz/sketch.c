#include "sketch.h"

#include "voxen/binding.h"

#include <math.h>
#include <string.h>

enum { MAX_STEPS = 6, LONGEST_STEP = 4, STRIDED_AXES = 3, MAX_LEVEL = 2 };

/* The activations, as docs/networks.md numbers them. */
enum {
    LINEAR,
    SIGMOID,
    TANH,
    LEAKY_RELU,
    ELU,
    GELU,
    SILU,
    SOFTPLUS,
    CLAMP,
    STEP,
    GELU_TANH,
    FUNCTIONS
};

/* The whole numbers up to these are exact in bf16, and in the f32 of a parameter's gradient. */
static const double exact_value = 256, exact_sum = 1 << 24;

typedef struct artist {
    sketch *graph;
    random_source *random;
    const fuzz_case *item;
} artist;

static voxen_value last(const artist *a)
{
    return a->graph->count - 1;
}

static const sketch_node *node_at(const artist *a, voxen_value value)
{
    return &a->graph->nodes[value];
}

static bool is_exact(const artist *a)
{
    return a->graph->kind == SKETCH_EXACT;
}

static bool toss(const artist *a)
{
    return random_chance(a->random, 0.5);
}

/* A node on its input's map, whose values are at most gain * x + shift. */
static sketch_node *append(const artist *a, const char *op, voxen_value in, double gain,
                           double shift)
{
    const sketch_node *from = node_at(a, in);
    sketch_node *node = &a->graph->nodes[a->graph->count++];
    *node = (sketch_node){op,
                          .input_count = 1,
                          .inputs = {in},
                          .channels = from->channels,
                          .level = from->level,
                          .bound = gain * from->bound + shift,
                          .gains = {gain}};
    return node;
}

static double *add_attribute(sketch_node *node, const char *name, int32_t count)
{
    node->names[node->attribute_count] = name;
    node->counts[node->attribute_count] = count;
    return node->numbers[node->attribute_count++];
}

static void set(sketch_node *node, const char *name, double value)
{
    *add_attribute(node, name, 1) = value;
}

/* The first `axes` get the value, and the others 1. */
static void set_axes(const artist *a, sketch_node *node, const char *name, double value, int axes)
{
    double *numbers = add_attribute(node, name, a->item->dims);
    for (int axis = 0; axis < a->item->dims; axis++)
        numbers[axis] = axis < axes ? value : 1;
}

static void set_cells(const artist *a, sketch_node *node)
{
    set_axes(a, node, "size", 2, STRIDED_AXES);
    set_axes(a, node, "stride", 2, STRIDED_AXES);
}

static sketch_node *append_pair(const artist *a, const char *op, voxen_value left,
                                voxen_value right)
{
    sketch_node *node = append(a, op, left, 1, node_at(a, right)->bound);
    node->inputs[node->input_count++] = right;
    node->gains[1] = 1;
    return node;
}

/* An earlier node on that level, of these channels unless they are 0; or VOXEN_NO_VALUE. */
static voxen_value find_node(const artist *a, int32_t level, int32_t channels)
{
    const int32_t count = a->graph->count, start = (int32_t)random_below(a->random, count);
    for (int32_t i = 0; i < count; i++) {
        const voxen_value value = (start + i) % count;
        if (node_at(a, value)->level == level &&
            (!channels || node_at(a, value)->channels == channels))
            return value;
    }
    return VOXEN_NO_VALUE;
}

/* There is always one, since it may be `like` itself. */
static voxen_value find_twin(const artist *a, voxen_value like)
{
    return find_node(a, node_at(a, like)->level, node_at(a, like)->channels);
}

static sketch_node *append_weighted(const artist *a, const char *op, voxen_value in)
{
    sketch_node *node = append(a, op, in, 2, 1);
    set(node, "bias", toss(a));
    if (strcmp(op, "channelwise") != 0) {
        node->channels = fuzz_graph_width(toss(a) ? a->item->channels : a->item->out_channels);
        set(node, "out_channels", node->channels);
    }
    return node;
}

static void append_function(const artist *a, voxen_value in, int function, double first,
                            double second)
{
    sketch_node *node = append(a, "activation", in, 2, 1);
    set(node, "function", function);
    set(node, "a", first);
    set(node, "b", second);
}

static void draw_function(const artist *a, voxen_value in)
{
    typedef struct choice {
        int function;
        double a, b;
    } choice;
    static const choice exact[] = {
        {LINEAR, -2, 1}, {LEAKY_RELU, -2, 0}, {CLAMP, -1, 2}, {STEP, 0, 1}};
    static const choice smooth[] = {{SIGMOID, 0, 0},  {TANH, 0, 0}, {ELU, 1, 0},
                                    {GELU, 0, 0},     {SILU, 0, 0}, {SOFTPLUS, 1, 60},
                                    {GELU_TANH, 0, 0}};
    const choice drawn = is_exact(a) ? exact[random_below(a->random, COUNT_OF(exact))]
                                     : smooth[random_below(a->random, COUNT_OF(smooth))];
    append_function(a, in, drawn.function, drawn.a, drawn.b);
}

/* What a plan may fuse into the step before: a norm, a residual and an activation. */
static void draw_epilogue(const artist *a)
{
    const bool has_norm = toss(a);
    if (has_norm) {
        sketch_node *norm = append(a, "batch_norm", last(a), 2, 3);
        set(norm, "epsilon", 0.25);
        set(norm, "frozen", is_exact(a) || random_chance(a->random, 0.2));
    }
    if (toss(a)) {
        const voxen_value own = last(a), other = find_twin(a, own);
        const bool swaps = toss(a);
        append_pair(a, "add", swaps ? other : own, swaps ? own : other);
    }
    if (toss(a) && (is_exact(a) || (has_norm && a->graph->kind == SKETCH_SMOOTH_F64)))
        append(a, "relu", last(a), 1, 0);
    else if (random_chance(a->random, 0.3))
        draw_function(a, last(a));
}

static void draw_layer(const artist *a, voxen_value in)
{
    static const char *const ops[] = {"conv", "conv", "channelwise", "linear"};
    const char *op = ops[random_below(a->random, COUNT_OF(ops))];
    sketch_node *node = append_weighted(a, op, in);
    if (strcmp(op, "linear") != 0)
        set_axes(a, node, "size", a->item->size, VOXEN_MAX_DIMS);
}

static void draw_change_of_level(const artist *a, voxen_value in)
{
    const int32_t level = node_at(a, in)->level;
    if (level < 0)
        return;
    const bool climbs = level == MAX_LEVEL || (level > 0 && toss(a));
    const voxen_value onto = climbs ? find_node(a, level - 1, 0) : VOXEN_NO_VALUE;
    const bool pools = !climbs && toss(a);
    sketch_node *node = pools ? append(a, "pool", in, 1, 0) : append_weighted(a, "conv", in);
    set_cells(a, node);
    node->level += climbs ? -1 : 1;
    if (pools && is_exact(a))
        set(node, "reduction", VOXEN_REDUCE_FIRST + (double)random_below(a->random, 3));
    else if (pools)
        set(node, "reduction", VOXEN_REDUCE_MEAN);
    if (climbs) {
        set(node, "transposed", 1);
        set(node, "onto", onto);
    }
}

static void draw_product(const artist *a, voxen_value in)
{
    sketch_node *node = append_pair(a, "multiply", in, find_twin(a, in));
    node->gains[0] = node_at(a, node->inputs[1])->bound;
    node->gains[1] = node_at(a, in)->bound;
    node->bound = node->gains[0] * node->gains[1];
}

static void draw_concat(const artist *a, voxen_value in)
{
    const voxen_value other = find_node(a, node_at(a, in)->level, 0);
    if (node_at(a, in)->channels + node_at(a, other)->channels <= 3 * MAX_GRAPH_WIDTH)
        append_pair(a, "concat", in, other)->channels += node_at(a, other)->channels;
}

static void draw_union(const artist *a, voxen_value in)
{
    const sketch_node *own = node_at(a, in);
    const voxen_value other = find_node(a, own->level == 0, own->channels);
    if (other == VOXEN_NO_VALUE)
        return;
    sketch_node *node = append_pair(a, "union", in, other);
    set(node, "combination", toss(a) ? VOXEN_COMBINE_ADD : VOXEN_COMBINE_SUBTRACT);
    node->level = -a->graph->count;
}

/* These sum over a batch item, which no bound keeps exact. */
static void draw_per_item(const artist *a, voxen_value in)
{
    if (is_exact(a))
        return;
    if (toss(a)) {
        set(append(a, "instance_norm", in, 1, 0), "epsilon", 0.25);
        return;
    }
    sketch_node *pooled = append(a, "global_pool", in, 1, 0);
    set(pooled, "reduction", VOXEN_REDUCE_MEAN);
    pooled->level = -a->graph->count;
    set(append_pair(a, "broadcast", in, last(a)), "combination",
        toss(a) ? VOXEN_COMBINE_SUBTRACT : VOXEN_COMBINE_MULTIPLY);
}

static void draw_per_row(const artist *a, voxen_value in)
{
    if (is_exact(a) || random_chance(a->random, 0.3))
        set(append(a, toss(a) ? "dropout" : "drop_path", in, 2, 0), "probability", 0.5);
    else if (toss(a))
        set(append(a, "layer_norm", in, 1, 0), "epsilon", 0.25);
    else
        append(a, "softmax", in, 1, 0);
}

static void start(const artist *a, sketch_kind kind, int32_t channels)
{
    *a->graph = (sketch){kind, .count = 1, .nodes = {{"input", .channels = channels, .bound = 1}}};
    set(&a->graph->nodes[0], "channels", channels);
}

static bool is_per_item(const sketch_node *node)
{
    return strcmp(node->op, "global_pool") == 0;
}

static void draw_nodes(const artist *a, int64_t steps)
{
    static void (*const draws[])(const artist *a, voxen_value in) = {
        draw_layer,           draw_layer,    draw_layer,   draw_change_of_level,
        draw_change_of_level, draw_function, draw_product, draw_concat,
        draw_union,           draw_per_item, draw_per_row};
    sketch *graph = a->graph;
    for (; steps > 0 && graph->count + LONGEST_STEP + 1 <= SKETCH_NODES; steps--) {
        const bool branches = random_chance(a->random, 0.2);
        const voxen_value in = branches ? (int32_t)random_below(a->random, graph->count) : last(a);
        draws[random_below(a->random, COUNT_OF(draws))](a, is_per_item(node_at(a, in)) ? 0 : in);
        if (toss(a))
            draw_epilogue(a);
    }
    if (graph->count == 1)
        draw_function(a, 0);
    graph->outputs[graph->output_count++] = last(a);
    if (graph->count > 2 && toss(a))
        graph->outputs[graph->output_count++] = 1 + (int32_t)random_below(a->random, last(a) - 1);
}

static bool stays_exact(const sketch *graph, int64_t rows)
{
    const double most_rows = (MAX_LEVEL + 1) * (double)rows; /* Of a union of all levels. */
    double gradients[SKETCH_NODES] = {0};
    for (int32_t i = 0; i < graph->output_count; i++)
        gradients[graph->outputs[i]] = 1;
    for (voxen_value value = graph->count - 1; value >= 0; value--) {
        const sketch_node *node = &graph->nodes[value];
        if (fmax(node->bound, gradients[value]) > exact_value ||
            most_rows * node->bound * gradients[value] > exact_sum)
            return false;
        for (int32_t i = 0; i < node->input_count; i++)
            gradients[node->inputs[i]] += node->gains[i] * gradients[value];
    }
    return true;
}

void sketch_graph(sketch *graph, random_source *random, const fuzz_case *item, int64_t rows)
{
    const artist a = {graph, random, item};
    const bool is_narrow = item->dtype == VOXEN_F16 || item->dtype == VOXEN_BF16;
    const sketch_kind kind = item->integers || is_narrow ? SKETCH_EXACT
                             : item->dtype == VOXEN_F64  ? SKETCH_SMOOTH_F64
                                                         : SKETCH_SMOOTH;
    for (int64_t steps = 2 + random_below(random, MAX_STEPS - 1);; steps--) {
        start(&a, kind, fuzz_graph_width(item->channels));
        draw_nodes(&a, steps);
        if (kind != SKETCH_EXACT || steps == 0 || stays_exact(graph, rows))
            return;
    }
}

void sketch_activation(sketch *graph, random_source *random, const fuzz_case *item)
{
    const artist a = {graph, random, item};
    const double first = (double)(1 + random_below(random, 8)) / (toss(&a) ? 4 : -4);
    const double second = first + (double)random_below(random, 17) / 4;
    start(&a, SKETCH_SMOOTH, item->channels);
    append_function(&a, 0, item->variant % FUNCTIONS, first, second);
    graph->outputs[graph->output_count++] = last(&a);
}

/* Products have cases of their own, which know what TF32 holds. */
static bool works_on_single_rows(const voxen_operator_info *info)
{
    return info->flow == VOXEN_FLOW_ROWS && info->min_inputs == 1 && info->max_inputs == 1 &&
           strcmp(info->name, "linear") != 0;
}

/* A number is a few quarters. An integer is small, and divides the channels if it cannot be 0. */
static double draw_attribute(const artist *a, const voxen_attribute_spec *spec)
{
    enum { SMALL = 12 };
    if (spec->kind == VOXEN_ATTRIBUTE_NUMBER)
        return fmin(spec->high, fmax(spec->low, (double)(1 + random_below(a->random, 4)) / 4));
    if (spec->low < 0) /* A type, which the case has chosen. */
        return spec->fallback;
    int32_t value =
        (int32_t)spec->low +
        (int32_t)random_below(a->random, (int64_t)fmin(spec->high - spec->low + 1, SMALL));
    while (spec->low == 1 && a->item->channels % value != 0)
        value--;
    return value;
}

void sketch_registered(sketch *graph, random_source *random, const fuzz_case *item)
{
    const artist a = {graph, random, item};
    const voxen_operator_info *info = NULL;
    for (int32_t i = 0, seen = 0; voxen_operator_at(i); i++)
        if (works_on_single_rows(voxen_operator_at(i)) && random_below(random, ++seen) == 0)
            info = voxen_operator_at(i);
    start(&a, SKETCH_SMOOTH, item->channels);
    sketch_node *node = append(&a, info ? info->name : "", 0, 1, 0);
    for (const voxen_attribute_spec *spec = info ? info->attributes : NULL; spec && spec->name;
         spec++)
        set(node, spec->name, draw_attribute(&a, spec));
    graph->outputs[graph->output_count++] = last(&a);
}

void sketch_build(const sketch *graph, voxen_net *net)
{
    for (voxen_value value = 0; value < graph->count; value++) {
        const sketch_node *node = &graph->nodes[value];
        voxen_attribute attributes[SKETCH_ATTRIBUTES];
        for (int32_t i = 0; i < node->attribute_count; i++)
            attributes[i] = (voxen_attribute){node->names[i], node->counts[i], node->numbers[i]};
        char name[12];
        snprintf(name, sizeof name, "%d", value);
        voxen_net_append(net, &(voxen_node){node->op, name, node->input_count, node->inputs,
                                            node->attribute_count, attributes});
    }
}
