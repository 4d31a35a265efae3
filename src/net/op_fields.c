/* The operators between a field and a map: "quantize" and "slice". */
#include "core/matrix.h"
#include "net/linked.h"
#include "net/reach.h"
#include "voxen/quantize.h"

#include <string.h>

typedef struct crossing {
    voxen_value onto;
    bool corners;
    int32_t stride[VOXEN_MAX_DIMS];
} crossing;

static size_t crossing_size(const voxen_node *node)
{
    (void)node;
    return sizeof(crossing);
}

static voxen_status read_crossing(voxen_context *ctx, const voxen_layer *layer)
{
    crossing *config = layer->config;
    VOXEN_TRY(voxen_read_flag(ctx, &config->corners, &layer->node, "corners"));
    return voxen_read_onto(ctx, &config->onto, layer);
}

static voxen_status configure_quantize(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    crossing *config = layer->config;
    const voxen_node *node = &layer->node;
    VOXEN_TRY(read_crossing(ctx, layer));
    if (config->onto != VOXEN_NO_VALUE && voxen_find_attribute(node, "stride"))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "attribute \"stride\" does not go with \"onto\"");
    for (int32_t axis = 0; axis < net->dims; axis++)
        config->stride[axis] = 1;
    VOXEN_TRY(voxen_read_integers(ctx, config->stride, net->dims, node, "stride", 1, INT32_MAX));
    layer->generates = config->corners && config->onto == VOXEN_NO_VALUE;
    return voxen_read_integers(ctx, &layer->mode, 1, node, "reduction", 0, VOXEN_REDUCE_MAX_TIES);
}

static voxen_status configure_slice(voxen_context *ctx, voxen_net *net, voxen_layer *layer)
{
    (void)net;
    VOXEN_TRY(read_crossing(ctx, layer));
    return voxen_require_onto(ctx, ((const crossing *)layer->config)->onto);
}

/* The weights of corners have the precision of the points, which must not be below the run's. */
static voxen_status read_points(voxen_context *ctx, voxen_matrix *points, const voxen_run *run,
                                const voxen_point_field *field, bool corners)
{
    *points = field->points;
    if (!corners || run->dtype != VOXEN_F64 || points->dtype == VOXEN_F64)
        return VOXEN_OK;
    VOXEN_TRY(voxen_scratch_matrix(ctx, points, points->rows, points->cols, VOXEN_F64, "points"));
    return voxen_matrix_copy(ctx, points, &field->points);
}

/* Those of an earlier node between the same field and map, if there is one. */
static voxen_point_map *known_links(const voxen_run *run, const voxen_layer *layer,
                                    const voxen_point_field *field, const voxen_map *map)
{
    for (voxen_value value = 0; value < layer->value; value++) {
        const voxen_layer *other = run->net->layers[value];
        const voxen_slot *slot = &run->slots[value];
        if (other->op != &voxen_op_quantize && other->op != &voxen_op_slice)
            continue;
        const voxen_slot *input = voxen_input_slot(run, other, 0);
        if ((slot->field ? slot : input)->field == field &&
            (slot->map ? slot : input)->map == map &&
            ((crossing *)other->config)->corners == ((crossing *)layer->config)->corners)
            return slot->path;
    }
    return NULL;
}

static voxen_status link_to_map(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                                const voxen_point_field *field, voxen_map *map)
{
    const crossing *config = layer->config;
    voxen_slot *slot = &run->slots[layer->value];
    slot->path = known_links(run, layer, field, map);
    if (slot->path)
        return VOXEN_OK;
    const voxen_locate_options options = {sizeof options, .placement = config->corners
                                                                           ? VOXEN_PLACE_AT_CORNERS
                                                                           : VOXEN_PLACE_IN_CELL};
    voxen_matrix points;
    VOXEN_TRY(read_points(ctx, &points, run, field, config->corners));
    VOXEN_TRY(voxen_point_map_locate(ctx, &slot->links[0], map, &points, &options));
    slot->path = slot->links[0];
    return VOXEN_OK;
}

static voxen_status insert_field(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                                 const voxen_point_field *field)
{
    const crossing *config = layer->config;
    voxen_slot *slot = &run->slots[layer->value];
    voxen_insert_options options = {sizeof options, .snap = true, .corners = config->corners};
    memcpy(options.tensor_stride, config->stride, sizeof config->stride);
    voxen_matrix points;
    VOXEN_TRY(read_points(ctx, &points, run, field, config->corners));
    if (layer->generates && run->net->stand_ins) {
        /* The real links hold the real sites, for the memory that those take. */
        voxen_map *real;
        voxen_insert_options plain = options;
        plain.snap = plain.corners = false;
        VOXEN_TRY(voxen_map_insert(ctx, field->manager, &slot->made_map, NULL, run->net->stand_ins,
                                   &plain));
        VOXEN_TRY(voxen_map_insert(ctx, field->manager, &real, &slot->links[1], &points, &options));
        voxen_map_release(real);
        return link_to_map(ctx, run, layer, field, slot->made_map);
    }
    VOXEN_TRY(
        voxen_map_insert(ctx, field->manager, &slot->made_map, &slot->links[0], &points, &options));
    slot->path = slot->links[0];
    return VOXEN_OK;
}

static voxen_status locate_quantize(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    const voxen_value onto = ((const crossing *)layer->config)->onto;
    const voxen_point_field *field = voxen_input_slot(run, layer, 0)->field;
    voxen_slot *slot = &run->slots[layer->value];
    if (!field)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "its input is on a map, not on a field");
    if (onto != VOXEN_NO_VALUE) {
        VOXEN_TRY(voxen_map_of(ctx, &slot->map, run, onto));
        return link_to_map(ctx, run, layer, field, slot->map);
    }
    VOXEN_TRY(insert_field(ctx, run, layer, field));
    slot->map = slot->made_map;
    return VOXEN_OK;
}

static voxen_status locate_slice(voxen_context *ctx, voxen_run *run, const voxen_layer *layer)
{
    const voxen_value onto = ((const crossing *)layer->config)->onto;
    voxen_slot *slot = &run->slots[layer->value];
    voxen_map *map;
    slot->field = run->slots[onto].field;
    if (!slot->field)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "node %d is on a map, not on a field", onto);
    VOXEN_TRY(voxen_map_of(ctx, &map, run, layer->node.inputs[0]));
    return link_to_map(ctx, run, layer, slot->field, map);
}

const voxen_operator voxen_op_quantize = {
    "quantize",
    VOXEN_REDUCING_ALONG_LINKS,
    .attributes = (const char *const[]){"reduction", "stride", "corners", "onto", NULL},
    .starts_pyramid = true,
    .config_size = crossing_size,
    .configure = configure_quantize,
    .locate = locate_quantize,
};

const voxen_operator voxen_op_slice = {
    "slice",
    VOXEN_SLICING_ALONG_LINKS,
    .attributes = (const char *const[]){"corners", "onto", NULL},
    .config_size = crossing_size,
    .configure = configure_slice,
    .locate = locate_slice,
};
