/* Drawing, writing, reading and simplifying cases. */
#include "case.h"

#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_ROWS = 200000,
    MAX_CHANNELS = 1024,
    MAX_SIZE = 7,
    MAX_WINDOW = 2401,
    LARGE_ROWS = 60000
};

/* Of the reference's work on an ordinary case: products, and look-ups or elements. */
static const double product_budget = 4e6, element_budget = 6e4, large_share = 0.004;

const char *const fuzz_op_names[OP_COUNT] = {
    "none",          "conv",     "channelwise", "pool",        "global-pool", "broadcast",
    "instance-norm", "quantize", "splat",       "interpolate", "spmm",        "prune",
    "union",         "dense",    "batch-norm",  "conv-norm",   "activation",  "graph",
    "rows",          "order",    "attention",   "search",      "frame",
};

typedef struct field {
    const char *name;
    size_t offset;
    int32_t lowest, highest;
} field;

#define FIELD(name, lowest, highest)                                                               \
    {                                                                                              \
#name, offsetof(fuzz_case, name), lowest, highest                                          \
    }

static const field fields[] = {
    {"op3", offsetof(fuzz_case, ops[2]), 0, OP_COUNT - 1},
    {"op2", offsetof(fuzz_case, ops[1]), 0, OP_COUNT - 1},
    {"op", offsetof(fuzz_case, ops[0]), 0, OP_COUNT - 1},
    FIELD(seed, 0, INT32_MAX),
    FIELD(rows, 0, MAX_ROWS),
    FIELD(dims, 1, VOXEN_MAX_DIMS),
    FIELD(dtype, 0, VOXEN_F64),
    FIELD(channels, 1, MAX_CHANNELS),
    FIELD(out_channels, 1, MAX_CHANNELS),
    FIELD(groups, 1, 32),
    FIELD(cloud, 0, CLOUD_COUNT - 1),
    FIELD(tensor_stride, 1, 64),
    FIELD(layout, 0, LAYOUT_COUNT - 1),
    FIELD(size, 1, MAX_SIZE),
    FIELD(stride, 1, 4),
    FIELD(dilation, 1, 4),
    FIELD(region, 0, VOXEN_REGION_CUSTOM),
    FIELD(uneven, 0, 1),
    FIELD(transposed, 0, 1),
    FIELD(expand, 0, 1),
    FIELD(padded, 0, 3),
    FIELD(reduction, 0, VOXEN_REDUCE_MAX_TIES),
    FIELD(variant, 0, 59),
    FIELD(bias, 0, 1),
    FIELD(integers, 0, 1),
    FIELD(tf32, 0, 1),
    FIELD(streams, 0, 1),
    FIELD(faults, 0, 1),
    {"gather", offsetof(fuzz_case, routes[0]), 0, VOXEN_ROUTE_COUNT},
    {"pair", offsetof(fuzz_case, routes[1]), 0, VOXEN_ROUTE_COUNT},
    {"table", offsetof(fuzz_case, routes[2]), 0, VOXEN_ROUTE_COUNT},
    {"segment", offsetof(fuzz_case, routes[3]), 0, VOXEN_ROUTE_COUNT},
    {"cpu", offsetof(fuzz_case, routes[4]), 0, VOXEN_ROUTE_COUNT},
    {"attention", offsetof(fuzz_case, routes[5]), 0, VOXEN_ROUTE_COUNT},
};

enum { FIRST_ROUTE_FIELD = COUNT_OF(fields) - ROUTE_FAMILIES };

static int32_t *value_of(const fuzz_case *item, const field *which)
{
    return (int32_t *)((char *)item + which->offset);
}

fuzz_op fuzz_op_named(const char *name)
{
    for (int op = OP_NONE; op < OP_COUNT; op++)
        if (strcmp(name, fuzz_op_names[op]) == 0)
            return (fuzz_op)op;
    return OP_NONE;
}

static int32_t pick(random_source *random, const int32_t *values, int count)
{
    return values[random_below(random, count)];
}

#define PICK(random, ...)                                                                          \
    pick((random), (const int32_t[]){__VA_ARGS__}, COUNT_OF(((const int32_t[]){__VA_ARGS__})))

static int32_t draw_channels(random_source *random)
{
    if (random_chance(random, 0.08))
        return PICK(random, 128, 136, 160, 192, 255, 256, 257, 288, 384, 513);
    return PICK(random, 1, 2, 3, 4, 7, 8, 9, 16, 17, 20, 24, 31, 32, 33, 40, 48, 64, 65, 96);
}

static int32_t draw_op(random_source *random)
{
    if (random_chance(random, 0.35))
        return random_chance(random, 0.75) ? OP_CONV : OP_POOL;
    return 1 + (int32_t)random_below(random, OP_COUNT - 1);
}

/* A route's name starts with that of its family. */
static int32_t draw_route(random_source *random, const char *family, const bool *usable)
{
    int32_t choices[1 + VOXEN_ROUTE_COUNT] = {0};
    int count = 1;
    for (int32_t route = 0; route < VOXEN_ROUTE_COUNT; route++)
        if (usable[route] && strncmp(voxen_route_name(route), family, strlen(family)) == 0)
            choices[count++] = 1 + route;
    return pick(random, choices, count);
}

static bool has_op(const fuzz_case *item, int32_t op)
{
    return item->ops[0] == op || item->ops[1] == op || item->ops[2] == op;
}

static bool has_conv(const fuzz_case *item)
{
    return has_op(item, OP_CONV) || has_op(item, OP_CONV_NORM);
}

static double window_volume(const fuzz_case *item)
{
    const bool windowed = has_conv(item) || has_op(item, OP_POOL) || has_op(item, OP_CHANNELWISE) ||
                          has_op(item, OP_GRAPH);
    return windowed ? pow(item->size, item->dims) : 1;
}

static double weights_per_offset(const fuzz_case *item)
{
    enum { USUAL_LAYERS = 3 };
    const double width = fuzz_graph_width((int32_t)fmax(item->channels, item->out_channels));
    return fmax(has_conv(item) ? (double)item->channels * item->out_channels * item->groups : 0,
                has_op(item, OP_GRAPH) ? USUAL_LAYERS * width * width : 0);
}

/* Lowers the window and the rows until the reference is quick. */
static void fit_budget(fuzz_case *item)
{
    while (pow(item->size, item->dims) > MAX_WINDOW)
        item->size--;
    while (window_volume(item) * weights_per_offset(item) > product_budget / 4) {
        item->size -= item->size > 1;
        item->groups = 1;
        if (item->size == 1)
            return;
    }
    const double volume = window_volume(item), weights = weights_per_offset(item);
    const bool corners = has_op(item, OP_SPLAT) || has_op(item, OP_INTERPOLATE);
    const double growth = (item->expand || item->transposed || item->padded ? volume : 1) *
                          (corners ? 1 << item->dims : 1);
    const double per_row = fmax(weights * fmin(volume, 4) / product_budget,
                                (volume + item->channels / 4.0) / element_budget);
    item->rows = (int32_t)fmin(item->rows, 2 + 1 / (per_row * growth));
    if (growth > 8)
        item->ops[1] = item->ops[2] = OP_NONE;
}

/* Many more tiles than a GPU has blocks, and lists long enough to be cut. */
static void make_large(fuzz_case *item, random_source *random)
{
    item->ops[1] = item->ops[2] = OP_NONE;
    item->rows = LARGE_ROWS + (int32_t)random_below(random, LARGE_ROWS);
    item->dims = 3;
    item->size = 2;
    item->groups = 1;
    item->expand = 0;
    item->padded *= item->stride == 2;
    item->transposed &= item->stride == 1;
    item->channels = PICK(random, 3, 8, 16);
    item->out_channels = PICK(random, 8, 9);
}

fuzz_case fuzz_draw(random_source *random, fuzz_op op, const bool *usable, bool has_scan)
{
    fuzz_case item = {0};
    for (int i = 0; i < FIRST_ROUTE_FIELD; i++)
        *value_of(&item, &fields[i]) =
            fields[i].lowest +
            (int32_t)random_below(random, (int64_t)fields[i].highest - fields[i].lowest + 1);
    for (int i = 0; i < ROUTE_FAMILIES; i++)
        item.routes[i] = draw_route(random, fields[FIRST_ROUTE_FIELD + i].name, usable);
    for (int i = 0; i < CHAIN_LENGTH; i++) {
        const bool present = i == 0 || (item.ops[i - 1] && random_chance(random, 0.3));
        item.ops[i] = !present ? OP_NONE : op ? (int32_t)op : draw_op(random);
    }
    item.rows = random_chance(random, 0.1) ? PICK(random, 0, 1, 2, 63, 64, 65, 128, 129)
                                           : (int32_t)exp(random_between(random, 1, 8.3));
    item.dims = PICK(random, 3, 3, 3, 3, 3, 3, 2, 2, 1, 4, 4, 5, 6, 7);
    item.channels = draw_channels(random);
    item.out_channels = draw_channels(random);
    item.groups = PICK(random, 1, 1, 1, 1, 1, 1, 2, 3);
    if (random_chance(random, 0.1)) {
        item.groups = PICK(random, 4, 7, 8, 16, 24, 32);
        item.channels = PICK(random, 1, 2, 3, 4, 8, 16);
        item.out_channels = PICK(random, 1, 2, 3, 4, 8, 16);
    }
    item.cloud = (int32_t)random_below(random, has_scan ? CLOUD_COUNT : CLOUD_SCAN);
    item.tensor_stride = PICK(random, 1, 1, 1, 2, 2, 4, 3, 12, 64);
    item.size = PICK(random, 3, 3, 3, 2, 2, 1, 4, 5, 7);
    item.stride = PICK(random, 1, 1, 1, 2, 2, 3, 4);
    item.dilation = PICK(random, 1, 1, 1, 1, 2, 3);
    item.region = PICK(random, VOXEN_REGION_CUBE, VOXEN_REGION_CUBE, VOXEN_REGION_CUBE,
                       VOXEN_REGION_CROSS, VOXEN_REGION_CUSTOM);
    item.faults = random_chance(random, 0.03);
    item.uneven = random_chance(random, 0.2);
    item.transposed = random_chance(random, 0.25);
    item.expand = random_chance(random, 0.12);
    item.padded *= random_chance(random, 0.25);
    if (random_chance(random, large_share))
        make_large(&item, random);
    else
        fit_budget(&item);
    return item;
}

/* Operators, types and routes are written by name, so that a saved case outlives their numbers. */
static const char *name_of(int index, int32_t value)
{
    if (index < CHAIN_LENGTH)
        return fuzz_op_names[value];
    if (index >= FIRST_ROUTE_FIELD)
        return value ? voxen_route_name(value - 1) : "default";
    return fields[index].offset == offsetof(fuzz_case, dtype) ? voxen_dtype_name(value) : NULL;
}

void fuzz_format(char text[CASE_TEXT_SIZE], const fuzz_case *item)
{
    int used = 0;
    text[0] = '\0';
    for (int i = 0; i < COUNT_OF(fields); i++) {
        const int32_t value = *value_of(item, &fields[i]);
        const char *name = name_of(i, value), *comma = used ? "," : "";
        const size_t room = (size_t)(CASE_TEXT_SIZE - used);
        if (value != fields[i].lowest)
            used += name ? snprintf(text + used, room, "%s%s=%s", comma, fields[i].name, name)
                         : snprintf(text + used, room, "%s%s=%d", comma, fields[i].name, value);
    }
}

static bool parse_value(int32_t *value, int index, const char *text)
{
    const field *which = &fields[index];
    if (name_of(index, 0)) {
        for (*value = 0; *value <= which->highest; (*value)++)
            if (strcmp(text, name_of(index, *value)) == 0)
                return true;
        return false;
    }
    char *end;
    const long long number = strtoll(text, &end, 10);
    *value = (int32_t)number;
    return end != text && !*end && number >= which->lowest && number <= which->highest;
}

cli_status fuzz_parse(fuzz_case *item, const char *text)
{
    char copy[CASE_TEXT_SIZE], *rest = copy;
    if (snprintf(copy, sizeof copy, "%s", text) >= CASE_TEXT_SIZE)
        return cli_misuse("the case is longer than any that the fuzzer writes");
    for (int i = 0; i < COUNT_OF(fields); i++)
        *value_of(item, &fields[i]) = fields[i].lowest;
    for (char *value; (value = strtok_r(rest, ", \r\n", &rest));) {
        const char *name = strsep(&value, "=");
        int i = 0;
        while (i < COUNT_OF(fields) && strcmp(name, fields[i].name) != 0)
            i++;
        if (i == COUNT_OF(fields) || !value)
            return cli_misuse("'%s' is neither a file nor a field of a case, such as rows=5", name);
        if (!parse_value(value_of(item, &fields[i]), i, value))
            return cli_misuse("'%s' is no possible %s", value, name);
    }
    if (!item->ops[0] && !item->ops[1] && !item->ops[2])
        return cli_misuse("the case names no operator, as op=conv would");
    return CLI_OK;
}

/* Each field goes to its lowest value, and a count also to its half and one lower. */
bool fuzz_simplify(fuzz_case *item, int attempt)
{
    enum { LOWEST, HALF, ONE_LOWER, WAYS };
    if (attempt >= WAYS * COUNT_OF(fields))
        return false;
    const int index = attempt / WAYS, way = attempt % WAYS;
    const field *which = &fields[index];
    int32_t *value = value_of(item, which);
    const bool is_count = !name_of(index, 0) && which->offset != offsetof(fuzz_case, seed);
    if (way == LOWEST)
        *value = which->lowest;
    else if (is_count && *value > which->lowest)
        *value = way == HALF ? (*value + which->lowest) / 2 : *value - 1;
    return true;
}
