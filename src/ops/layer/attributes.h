/* Checking and reading a node's attributes. */
#ifndef VOXEN_OPS_LAYER_ATTRIBUTES_H
#define VOXEN_OPS_LAYER_ATTRIBUTES_H

#include "ops/layer/operator.h"

/* The node's attributes are well formed, distinct and known to `op`. */
voxen_status voxen_check_attributes(voxen_context *ctx, const voxen_node *node,
                                    const voxen_operator *op);

const voxen_attribute *voxen_find_attribute(const voxen_node *node, const char *name);

/* Fills the members of `config` that the table names. */
voxen_status voxen_read_attributes(voxen_context *ctx, void *config, const voxen_node *node,
                                   const voxen_attribute_spec *table, int32_t dims);

/* `count` integers, or one that stands for all. They stay as they are if it is absent. */
voxen_status voxen_read_integers(voxen_context *ctx, int32_t *values, int32_t count,
                                 const voxen_node *node, const char *name, int32_t low,
                                 int32_t high);

#endif
