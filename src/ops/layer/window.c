#include "ops/layer/window.h"

#include "coords/window.h"
#include "ops/layer/attributes.h"
#include "ops/layer/map_store.h"

#include <stdlib.h>
#include <string.h>

typedef struct window_config {
    int32_t size[VOXEN_MAX_DIMS], stride[VOXEN_MAX_DIMS], dilation[VOXEN_MAX_DIMS];
    int32_t scale[VOXEN_MAX_DIMS], upper[VOXEN_MAX_DIMS];
    int32_t region;
    bool transposed, expand;
} window_config;

const voxen_attribute_spec voxen_window_attributes[] = {
    VOXEN_AXES(window_config, size, 1, INT32_MAX, 1),
    VOXEN_AXES(window_config, stride, 1, INT32_MAX, 1),
    VOXEN_AXES(window_config, dilation, 1, INT32_MAX, 1),
    VOXEN_INTEGER(window_config, region, 0, VOXEN_REGION_CUSTOM, VOXEN_REGION_CUBE),
    VOXEN_FLAG(window_config, transposed),
    VOXEN_FLAG(window_config, expand),
    VOXEN_AXES(window_config, scale, 1, INT32_MAX, 1),
    VOXEN_AXES(window_config, upper, 0, INT32_MAX, 0),
    {0},
};

static voxen_status read_window(voxen_context *ctx, voxen_layer_window *own, const voxen_node *node,
                                const window_config *config)
{
    const bool is_custom =
        config->region == VOXEN_REGION_CUSTOM || voxen_find_attribute(node, "scale");
    voxen_window given = {sizeof given, .region = is_custom ? VOXEN_REGION_CUSTOM : config->region,
                          .transposed = config->transposed, .expand = config->expand};
    memcpy(given.size, config->size, sizeof given.size);
    memcpy(given.stride, config->stride, sizeof given.stride);
    memcpy(given.dilation, config->dilation, sizeof given.dilation);

    const voxen_attribute *offsets = voxen_find_attribute(node, "offsets");
    if ((offsets != NULL) != is_custom)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "attribute \"offsets\" goes with a custom region or a scale, and with "
                          "nothing else");
    if (offsets) {
        if (offsets->count % own->dims != 0)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "attribute \"offsets\" has %d values, which is no multiple of %d",
                              offsets->count, own->dims);
        VOXEN_TRY(voxen_read_integers(ctx, own->offsets, offsets->count, node, "offsets", INT32_MIN,
                                      INT32_MAX));
        given.offset_count = offsets->count / own->dims;
        given.offsets = own->offsets;
    }
    return voxen_read_window(ctx, &own->window, &given, own->dims);
}

static voxen_status read_geometry(voxen_context *ctx, voxen_layer_window *own,
                                  const voxen_node *node, const window_config *config)
{
    static const char *const of_windows[] = {"size",   "stride", "dilation",
                                             "region", "expand", NULL};
    const bool bounded = voxen_find_attribute(node, "upper") != NULL;
    if (!voxen_find_attribute(node, "scale"))
        return bounded ? voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "attribute \"upper\" needs \"scale\"")
                       : VOXEN_OK;
    for (const char *const *name = of_windows; *name; name++)
        if (voxen_find_attribute(node, *name))
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "attribute \"%s\" does not go with \"scale\"", *name);
    voxen_geometry *geometry = &own->geometry;
    *geometry = (voxen_geometry){sizeof *geometry, .offset_count = own->window.offset_count,
                                 .offsets = own->offsets, .transposed = config->transposed,
                                 .bounded = bounded};
    memcpy(geometry->scale, config->scale, sizeof geometry->scale);
    memcpy(geometry->upper, config->upper, sizeof geometry->upper);
    return VOXEN_OK;
}

voxen_status voxen_read_layer_window(voxen_context *ctx, voxen_layer *layer, int32_t dims)
{
    const voxen_attribute *offsets = voxen_find_attribute(layer->node, "offsets");
    const size_t offset_bytes = offsets ? (size_t)offsets->count * sizeof(int32_t) : 0;
    voxen_layer_window *own = voxen_host_allocate(ctx, 1, sizeof *own + offset_bytes, "a node");
    if (!own)
        return VOXEN_ERR_MEMORY;
    layer->window = own;
    own->dims = dims;
    window_config config = {0};
    VOXEN_TRY(voxen_read_attributes(ctx, &config, layer->node, voxen_window_attributes, dims));
    VOXEN_TRY(read_window(ctx, own, layer->node, &config));
    VOXEN_TRY(read_geometry(ctx, own, layer->node, &config));
    layer->generates =
        layer->onto == VOXEN_NO_VALUE && (config.expand || own->geometry.struct_size);
    return VOXEN_OK;
}

void voxen_drop_pointwise_window(voxen_layer *layer)
{
    const voxen_window *window = &layer->window->window;
    if (window->offset_count != 1 || layer->onto != VOXEN_NO_VALUE || layer->generates)
        return;
    for (int32_t axis = 0; axis < layer->window->dims; axis++)
        if (window->stride[axis] != 1 ||
            (window->region == VOXEN_REGION_CUSTOM && window->offsets[axis] != 0))
            return;
    free(layer->window);
    layer->window = NULL;
}

bool voxen_same_window(const voxen_layer_window *a, const voxen_layer_window *b)
{
    const voxen_window *x = &a->window, *y = &b->window;
    const size_t bytes = sizeof x->size;
    if (x->region != y->region || x->transposed != y->transposed || x->expand != y->expand ||
        x->offset_count != y->offset_count || a->geometry.bounded != b->geometry.bounded ||
        memcmp(x->size, y->size, bytes) != 0 || memcmp(x->stride, y->stride, bytes) != 0 ||
        memcmp(x->dilation, y->dilation, bytes) != 0 ||
        memcmp(a->geometry.scale, b->geometry.scale, bytes) != 0 ||
        memcmp(a->geometry.upper, b->geometry.upper, bytes) != 0)
        return false;
    return x->region != VOXEN_REGION_CUSTOM ||
           memcmp(a->offsets, b->offsets,
                  (size_t)x->offset_count * (size_t)a->dims * sizeof *a->offsets) == 0;
}

voxen_status voxen_locate_window(voxen_context *ctx, voxen_locating *place)
{
    const voxen_layer *layer = place->layer;
    if (!layer->window)
        return VOXEN_OK;
    VOXEN_TRY(voxen_require_map(ctx, "its input", place->inputs[0]));
    if (layer->onto != VOXEN_NO_VALUE)
        VOXEN_TRY(voxen_require_map(ctx, "the node \"onto\"", place->onto));
    VOXEN_TRY(voxen_store_kernel_map(ctx, place->store, &place->maps.kernel_map,
                                     place->inputs[0].map, place->onto.map, layer));
    place->result = (voxen_rows){voxen_kernel_map_output(place->maps.kernel_map),
                                 .duplicates = place->onto.duplicates};
    place->maps.point_maps[0] = place->inputs[0].duplicates;
    place->maps.point_maps[1] = place->result.duplicates;
    return VOXEN_OK;
}
