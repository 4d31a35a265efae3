/* Operators. To add one, fill in a voxen_operator and list it in operators.c. */
#ifndef VOXEN_NET_OPERATOR_H
#define VOXEN_NET_OPERATOR_H

#include "net/graph.h"

/* An operator's place in a step. A node joins the step that makes its input if its own stage is a
 * later one, and nothing else reads that input. */
typedef enum voxen_stage {
    VOXEN_STAGE_ALONE,   /* It takes no epilogue and is no part of one. */
    VOXEN_STAGE_PRODUCT, /* It applies an epilogue to its result. */
    VOXEN_STAGE_NORM,
    VOXEN_STAGE_ADD,
    VOXEN_STAGE_RELU,
} voxen_stage;

typedef struct voxen_operator {
    const char *name;
    int32_t min_inputs;
    int32_t max_inputs;
    const char *const *attributes; /* The names that it knows, up to a null. May be null. */
    voxen_stage stage;
    bool joins_columns;         /* Its result is its inputs side by side. */
    bool backward_reads_inputs; /* They are kept for it. */
    bool locates_by_features;   /* Its locate() waits until all earlier nodes have run. */
    bool starts_pyramid;        /* The strides that follow it are built ahead, from its map. */

    /* The bytes of the layer's `config`, which starts as zeros. Optional. */
    size_t (*config_size)(const voxen_node *node);
    /* Reads the attributes, declares the parameters and sets the layer's channels, which start as
     * those of its first input. `ctx` only takes messages. Optional. */
    voxen_status (*configure)(voxen_context *ctx, voxen_net *net, voxen_layer *layer);
    /* Sets the map or the field in the layer's slot. Optional: without it, the inputs must share
     * one, which is also the result's. */
    voxen_status (*locate)(voxen_context *ctx, voxen_run *run, const voxen_layer *layer);
    /* The weights that are packed for it. Optional. */
    voxen_weights (*weights)(const voxen_net *net, const voxen_layer *layer);
    /* Writes `out`, which may be empty. The epilogue does nothing for VOXEN_STAGE_ALONE. */
    voxen_status (*forward)(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                            const voxen_matrix *out, const voxen_epilogue *epilogue);
    /* Writes its parameters' gradients and passes on those of the inputs that want one. The
     * gradient of the step's result has already gone back through the ReLU and on to the residual,
     * unless the head is a norm, which does all that in one pass. */
    voxen_status (*backward)(voxen_context *ctx, voxen_run *run, const voxen_step *step);
    /* For voxen_backward_by_terms(): writes a gradient for each input, and the parameters'. */
    voxen_status (*terms)(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                          const voxen_matrix *grad_inputs, const voxen_matrix *grad_out);
} voxen_operator;

extern const voxen_operator voxen_op_input;
extern const voxen_operator voxen_op_conv;
extern const voxen_operator voxen_op_linear;
extern const voxen_operator voxen_op_batch_norm;
extern const voxen_operator voxen_op_relu;
extern const voxen_operator voxen_op_add;
extern const voxen_operator voxen_op_concat;
extern const voxen_operator voxen_op_pool;
extern const voxen_operator voxen_op_channelwise;
extern const voxen_operator voxen_op_global_pool;
extern const voxen_operator voxen_op_spread;
extern const voxen_operator voxen_op_broadcast;
extern const voxen_operator voxen_op_instance_norm;
extern const voxen_operator voxen_op_activation;
extern const voxen_operator voxen_op_multiply;
extern const voxen_operator voxen_op_divide;
extern const voxen_operator voxen_op_union;
extern const voxen_operator voxen_op_quantize;
extern const voxen_operator voxen_op_slice;
extern const voxen_operator voxen_op_prune;

voxen_status voxen_find_operator(voxen_context *ctx, const voxen_operator **op, const char *name);

/* The forward() of an operator that is nothing but its epilogue. */
voxen_status voxen_apply_epilogue(voxen_context *ctx, voxen_run *run, const voxen_step *step,
                                  const voxen_matrix *out, const voxen_epilogue *epilogue);

/* The configure() of two operands with equal channels, and perhaps a "combination". */
voxen_status voxen_configure_combination(voxen_context *ctx, voxen_net *net, voxen_layer *layer);

/* Room for the results of all the network's norms. */
voxen_status voxen_allocate_statistics(voxen_context *ctx, const voxen_net *net,
                                       voxen_buffer *statistics);

/* Fills the results of all the plan's norms from their running values. */
voxen_status voxen_fold_norms(voxen_context *ctx, const voxen_net *net, const voxen_plan *plan,
                              void *statistics);

/* Fills the results of one norm, in a run with batch statistics. */
voxen_status voxen_measure_norm(voxen_context *ctx, voxen_run *run, const voxen_layer *layer);

/* The scale and shift of a step whose norm has been measured. They include the head's bias. */
voxen_epilogue voxen_norm_epilogue(const voxen_net *net, const voxen_step *step, void *statistics);

/* attributes.c. The readers leave their result as it is if the attribute is absent. */

/* The node's attributes are well formed, distinct and known to `op`. */
voxen_status voxen_check_attributes(voxen_context *ctx, const voxen_node *node,
                                    const voxen_operator *op);
const voxen_attribute *voxen_find_attribute(const voxen_node *node, const char *name);

voxen_status voxen_read_number(voxen_context *ctx, double *value, const voxen_node *node,
                               const char *name, double low, double high);

/* `count` integers, or a single one that stands for all of them. */
voxen_status voxen_read_integers(voxen_context *ctx, int32_t *values, int32_t count,
                                 const voxen_node *node, const char *name, int32_t low,
                                 int32_t high);
voxen_status voxen_read_flag(voxen_context *ctx, bool *flag, const voxen_node *node,
                             const char *name);

/* This one must be present. */
voxen_status voxen_read_channels(voxen_context *ctx, int32_t *channels, const voxen_node *node,
                                 const char *name);

#endif
