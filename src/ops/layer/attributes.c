#include "ops/layer/attributes.h"

#include "ops/layer/window.h"

#include <string.h>

static bool is_in_table(const voxen_attribute_spec *table, const char *name)
{
    for (; table && table->name; table++)
        if (strcmp(table->name, name) == 0)
            return true;
    return false;
}

static bool knows_attribute(const voxen_operator *op, const char *name)
{
    if (strcmp(name, "onto") == 0)
        return op->onto != VOXEN_ONTO_NEVER;
    const bool of_window =
        strcmp(name, "offsets") == 0 || is_in_table(voxen_window_attributes, name);
    return (of_window && op->info.flow == VOXEN_FLOW_WINDOW) ||
           is_in_table(op->info.attributes, name);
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

static voxen_status read_number(voxen_context *ctx, double *value, const voxen_node *node,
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

static voxen_status read_attribute(voxen_context *ctx, void *member, const voxen_node *node,
                                   const voxen_attribute_spec *spec, int32_t dims)
{
    const bool is_required = isnan(spec->fallback);
    if (is_required && !voxen_find_attribute(node, spec->name))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "attribute \"%s\" is missing", spec->name);
    if (spec->kind == VOXEN_ATTRIBUTE_NUMBER) {
        *(double *)member = spec->fallback;
        return read_number(ctx, member, node, spec->name, spec->low, spec->high);
    }
    const int32_t count = spec->kind == VOXEN_ATTRIBUTE_AXES ? dims : 1;
    int32_t values[VOXEN_MAX_DIMS] = {0};
    for (int32_t i = 0; i < count && !is_required; i++)
        values[i] = (int32_t)spec->fallback;
    VOXEN_TRY(voxen_read_integers(ctx, values, count, node, spec->name, (int32_t)spec->low,
                                  (int32_t)spec->high));
    if (spec->kind == VOXEN_ATTRIBUTE_FLAG)
        *(bool *)member = values[0] == 1;
    else
        memcpy(member, values, (size_t)count * sizeof *values);
    return VOXEN_OK;
}

voxen_status voxen_read_attributes(voxen_context *ctx, void *config, const voxen_node *node,
                                   const voxen_attribute_spec *table, int32_t dims)
{
    for (; table && table->name; table++)
        VOXEN_TRY(read_attribute(ctx, (char *)config + table->offset, node, table, dims));
    return VOXEN_OK;
}
