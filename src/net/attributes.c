/* Checking and reading a node's attributes. */
#include "net/operator.h"

#include <math.h>
#include <string.h>

static bool knows_attribute(const voxen_operator *op, const char *name)
{
    for (const char *const *known = op->attributes; known && *known; known++)
        if (strcmp(*known, name) == 0)
            return true;
    return false;
}

const voxen_attribute *voxen_find_attribute(const voxen_node *node, const char *name)
{
    for (int32_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return NULL;
}

voxen_status voxen_check_attributes(voxen_context *ctx, const voxen_node *node,
                                    const voxen_operator *op)
{
    if (node->attribute_count < 0 || (node->attribute_count > 0 && !node->attributes))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "attribute_count is %d: it must not be negative, and needs attributes",
                          node->attribute_count);
    for (int32_t i = 0; i < node->attribute_count; i++) {
        const voxen_attribute *attribute = &node->attributes[i];
        if (!attribute->name)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "attribute %d has no name", i);
        /* Ignoring it could make a model from a later release compute something else. */
        if (!knows_attribute(op, attribute->name))
            return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED, "unknown attribute \"%s\"",
                              attribute->name);
        if (voxen_find_attribute(node, attribute->name) != attribute)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "attribute \"%s\" is given twice",
                              attribute->name);
        if (attribute->count < 1 || !attribute->values)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "attribute \"%s\" has no values",
                              attribute->name);
    }
    return VOXEN_OK;
}

static voxen_status check_count(voxen_context *ctx, const voxen_attribute *attribute, int32_t count)
{
    if (attribute->count == 1 || attribute->count == count)
        return VOXEN_OK;
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "attribute \"%s\" has %d values, but takes %d",
                      attribute->name, attribute->count, count);
}

voxen_status voxen_read_number(voxen_context *ctx, double *value, const voxen_node *node,
                               const char *name, double low, double high)
{
    const voxen_attribute *attribute = voxen_find_attribute(node, name);
    if (!attribute)
        return VOXEN_OK;
    VOXEN_TRY(check_count(ctx, attribute, 1));
    const double given = attribute->values[0];
    if (!(given >= low && given <= high))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "attribute \"%s\" is %g, but must be from %g to %g", name, given, low,
                          high);
    *value = given;
    return VOXEN_OK;
}

voxen_status voxen_read_integers(voxen_context *ctx, int32_t *values, int32_t count,
                                 const voxen_node *node, const char *name, int32_t low,
                                 int32_t high)
{
    const voxen_attribute *attribute = voxen_find_attribute(node, name);
    if (!attribute)
        return VOXEN_OK;
    VOXEN_TRY(check_count(ctx, attribute, count));
    for (int32_t i = 0; i < count; i++) {
        const double given = attribute->values[attribute->count == 1 ? 0 : i];
        if (!(given >= low && given <= high && given == floor(given)))
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "attribute \"%s\" holds %.10g, but takes integers from %d to %d",
                              name, given, low, high);
        values[i] = (int32_t)given;
    }
    return VOXEN_OK;
}

voxen_status voxen_read_flag(voxen_context *ctx, bool *flag, const voxen_node *node,
                             const char *name)
{
    int32_t value = *flag;
    VOXEN_TRY(voxen_read_integers(ctx, &value, 1, node, name, 0, 1));
    *flag = value == 1;
    return VOXEN_OK;
}

voxen_status voxen_read_channels(voxen_context *ctx, int32_t *channels, const voxen_node *node,
                                 const char *name)
{
    if (!voxen_find_attribute(node, name))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "attribute \"%s\" is missing", name);
    return voxen_read_integers(ctx, channels, 1, node, name, 1, VOXEN_MAX_CHANNELS);
}
