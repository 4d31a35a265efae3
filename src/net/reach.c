#include "net/reach.h"

#include "coords/window.h"

#include <string.h>

size_t voxen_reach_size(const voxen_node *node)
{
    const voxen_attribute *offsets = voxen_find_attribute(node, "offsets");
    return sizeof(voxen_reach) + (offsets ? (size_t)offsets->count * sizeof(int32_t) : 0);
}

static voxen_status read_window(voxen_context *ctx, voxen_reach *reach, const voxen_node *node,
                                int32_t dims)
{
    voxen_window given = {.struct_size = sizeof given};
    int32_t region = voxen_find_attribute(node, "scale") ? VOXEN_REGION_CUSTOM : VOXEN_REGION_CUBE;
    VOXEN_TRY(voxen_read_integers(ctx, given.size, dims, node, "size", 1, INT32_MAX));
    VOXEN_TRY(voxen_read_integers(ctx, given.stride, dims, node, "stride", 1, INT32_MAX));
    VOXEN_TRY(voxen_read_integers(ctx, given.dilation, dims, node, "dilation", 1, INT32_MAX));
    VOXEN_TRY(voxen_read_integers(ctx, &region, 1, node, "region", 0, VOXEN_REGION_CUSTOM));
    VOXEN_TRY(voxen_read_flag(ctx, &given.transposed, node, "transposed"));
    VOXEN_TRY(voxen_read_flag(ctx, &given.expand, node, "expand"));
    given.region = (voxen_region)region;

    const voxen_attribute *offsets = voxen_find_attribute(node, "offsets");
    if ((offsets != NULL) != (region == VOXEN_REGION_CUSTOM))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "attribute \"offsets\" goes with a custom region or a scale, and with "
                          "nothing else");
    if (offsets) {
        if (offsets->count % dims != 0)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "attribute \"offsets\" has %d values, which is no multiple of %d",
                              offsets->count, dims);
        VOXEN_TRY(voxen_read_integers(ctx, reach->offsets, offsets->count, node, "offsets",
                                      INT32_MIN, INT32_MAX));
        given.offset_count = offsets->count / dims;
        given.offsets = reach->offsets;
    }
    return voxen_read_window(ctx, &reach->window, &given, dims);
}

static voxen_status read_geometry(voxen_context *ctx, voxen_reach *reach, const voxen_node *node,
                                  int32_t dims)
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
    voxen_geometry *geometry = &reach->geometry;
    *geometry = (voxen_geometry){sizeof *geometry, .offset_count = reach->window.offset_count,
                                 .offsets = reach->offsets, .transposed = reach->window.transposed,
                                 .bounded = bounded};
    VOXEN_TRY(voxen_read_integers(ctx, geometry->scale, dims, node, "scale", 1, INT32_MAX));
    return voxen_read_integers(ctx, geometry->upper, dims, node, "upper", 0, INT32_MAX);
}

voxen_status voxen_read_onto(voxen_context *ctx, voxen_value *onto, const voxen_layer *layer)
{
    *onto = VOXEN_NO_VALUE;
    return voxen_read_integers(ctx, onto, 1, &layer->node, "onto", 0, layer->value - 1);
}

voxen_status voxen_require_onto(voxen_context *ctx, voxen_value onto)
{
    return onto == VOXEN_NO_VALUE
               ? voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "attribute \"onto\" is missing")
               : VOXEN_OK;
}

voxen_status voxen_read_reach(voxen_context *ctx, const voxen_net *net, voxen_layer *layer)
{
    voxen_reach *reach = layer->config;
    layer->reach = reach;
    VOXEN_TRY(read_window(ctx, reach, &layer->node, net->dims));
    VOXEN_TRY(read_geometry(ctx, reach, &layer->node, net->dims));
    VOXEN_TRY(voxen_read_onto(ctx, &reach->onto, layer));
    layer->generates = voxen_generates(reach);
    return VOXEN_OK;
}

bool voxen_is_pointwise(const voxen_reach *reach, int32_t dims)
{
    const voxen_window *window = &reach->window;
    if (window->offset_count != 1 || reach->onto != VOXEN_NO_VALUE || voxen_generates(reach))
        return false;
    for (int32_t axis = 0; axis < dims; axis++)
        if (window->stride[axis] != 1 ||
            (window->region == VOXEN_REGION_CUSTOM && window->offsets[axis] != 0))
            return false;
    return true;
}

bool voxen_same_reach(const voxen_reach *a, const voxen_reach *b, int32_t dims)
{
    const size_t bytes = (size_t)dims * sizeof(int32_t);
    const voxen_window *x = &a->window, *y = &b->window;
    if (x->region != y->region || x->transposed != y->transposed || x->expand != y->expand ||
        x->offset_count != y->offset_count || a->onto != b->onto ||
        a->geometry.bounded != b->geometry.bounded || memcmp(x->size, y->size, bytes) != 0 ||
        memcmp(x->stride, y->stride, bytes) != 0 || memcmp(x->dilation, y->dilation, bytes) != 0 ||
        memcmp(a->geometry.scale, b->geometry.scale, bytes) != 0 ||
        memcmp(a->geometry.upper, b->geometry.upper, bytes) != 0)
        return false;
    return x->region != VOXEN_REGION_CUSTOM ||
           memcmp(a->offsets, b->offsets, (size_t)x->offset_count * bytes) == 0;
}
