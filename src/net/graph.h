/* The inside of a network: its nodes, its parameters and the plans that run it. */
#ifndef VOXEN_NET_GRAPH_H
#define VOXEN_NET_GRAPH_H

#include "core/context.h"
#include "voxen/conv.h"
#include "voxen/net.h"

enum { VOXEN_MAX_CHANNELS = 1 << 24 };

/* The optimiser's order: weights first, then the other trainable parameters. */
typedef enum voxen_parameter_kind {
    VOXEN_PARAMETER_WEIGHT,
    VOXEN_PARAMETER_UNDECAYED,
    VOXEN_PARAMETER_STATISTIC,
    VOXEN_PARAMETER_KIND_COUNT,
} voxen_parameter_kind;

/* What an operator declares. Initial values are uniform within `spread` of `centre`. */
typedef struct voxen_parameter_spec {
    const char *suffix;
    voxen_parameter_kind kind;
    int32_t rank;
    int64_t shape[3];
    double centre;
    double spread;
} voxen_parameter_spec;

typedef struct voxen_stored_parameter {
    voxen_parameter view;
    voxen_parameter_spec spec;
    int64_t offset; /* In elements, within the network's flat values and gradients. */
    bool bound;
    bool gradient_bound;
    char name[];
} voxen_stored_parameter;

enum { VOXEN_MAX_LEVELS_AHEAD = 8 };

/* The successive strides that the graph applies to a map. */
typedef struct voxen_pyramid {
    int32_t levels;
    int32_t strides[VOXEN_MAX_LEVELS_AHEAD * VOXEN_MAX_DIMS]; /* [levels][dims] */
} voxen_pyramid;

/* A node. Each lives in its own allocation, so pointers into it stay valid as the graph grows. */
typedef struct voxen_layer {
    voxen_node node;
    voxen_value value;
    const struct voxen_operator *op;
    void *config; /* The operator's own. */

    /* Set by the operator's configure(). */
    int32_t channels;
    const struct voxen_reach *reach; /* If it reads its input through a kernel map. */
    int32_t mode;                    /* A reduction, a function or the like, */
    double constants[2];             /* and its constants. */
    int32_t groups;
    bool by_cell, out_major;
    bool takes_field;             /* Of an input. */
    bool generates;               /* Its map may have many times the rows of its input. */
    voxen_stored_parameter *bias; /* If its epilogue starts by adding one. */
    int64_t first_statistic;      /* A norm's place in a run's statistics. */

    voxen_pyramid pyramid; /* Set by the plan. */
    int32_t first_parameter;
    int32_t parameter_count;
    voxen_packed_weights *packed; /* While the network is frozen. */
} voxen_layer;

/* One operator, and the nodes after it that run as its epilogue. */
typedef struct voxen_step {
    const voxen_layer *head;
    int32_t input_count;     /* Of the head's inputs, those that are not the residual. */
    const voxen_layer *norm; /* Null, the head itself, or a norm that follows it. */
    voxen_value residual;    /* Or VOXEN_NO_VALUE. */
    bool relu;
    voxen_value result; /* The values of the other nodes are never stored. */
} voxen_step;

/* Where a value is stored, and for how long. */
typedef struct voxen_residence {
    voxen_value home; /* Itself, or the outermost concatenation that it is a part of. */
    int32_t first_column;
    int32_t forward_reads; /* An output has one more, which is never made. */
    int32_t backward_reads;
} voxen_residence;

typedef struct voxen_plan {
    voxen_step *steps;
    int32_t step_count;
    voxen_residence *placements; /* One per node. */
} voxen_plan;

struct voxen_net {
    voxen_context *ctx;
    int32_t dims;
    void *stream; /* All work on the network's memory so far is on it, or ordered before it. */

    voxen_layer **layers;
    int32_t layer_count;
    voxen_stored_parameter **parameters;
    int32_t parameter_count;
    int64_t elements[VOXEN_PARAMETER_KIND_COUNT];
    int64_t statistic_count;
    voxen_status build_status; /* The first mistake made while building. */
    voxen_error build_error;

    bool finished;
    voxen_value *outputs;
    int32_t output_count;
    voxen_value *entries; /* The inputs. */
    int32_t entry_count;
    voxen_plan inference; /* Folds norms into the operators before them. */
    voxen_plan training;

    voxen_dtype dtype; /* Of the parameters that have data. */
    voxen_buffer values;
    voxen_buffer gradients;
    int64_t updates; /* How often the library has rewritten the trainable parameters. */

    voxen_collective collective;
    void *collective_user;

    /* Set by a runner for one pass. With `stand_ins`, each generated map has these coordinates in
     * place of its own, so that the pass takes the most memory that it can. */
    int64_t row_limit;
    const voxen_matrix *stand_ins;

    bool frozen;
    voxen_dtype frozen_dtype;
    bool frozen_allows_tf32;
    void *frozen_stream;
    voxen_buffer frozen_statistics;
};

static inline voxen_stored_parameter *voxen_layer_parameter(const voxen_net *net,
                                                            const voxen_layer *layer, int32_t index)
{
    return net->parameters[layer->first_parameter + index];
}

static inline int64_t voxen_parameter_elements(const voxen_stored_parameter *parameter)
{
    return parameter->view.value.rows * parameter->view.value.cols;
}

static inline int64_t voxen_trainable_elements(const voxen_net *net)
{
    return net->elements[VOXEN_PARAMETER_WEIGHT] + net->elements[VOXEN_PARAMETER_UNDECAYED];
}

/* graph.c */

/* Makes room for one more element in an array that grows by doubling. Null on failure, which
 * leaves `array` as it is and sets the message. */
void *voxen_grow(voxen_context *ctx, void *array, int32_t count, size_t size);

/* Puts the node's index, operator and name before the message of a failure. Returns `status`. */
voxen_status voxen_blame(voxen_context *ctx, const voxen_layer *layer, voxen_status status);

/* Whether nodes can be appended. */
static inline bool voxen_net_is_open(const voxen_net *net)
{
    return net && !net->finished && net->build_status == VOXEN_OK;
}

/* Records why `node` cannot be appended, and returns VOXEN_NO_VALUE. Building takes no context, and
 * the network's may be busy on another thread, so `messages` is a blank one that only holds text.
 */
voxen_value voxen_net_reject(voxen_net *net, voxen_context *messages, const voxen_node *node,
                             voxen_status status);

/* Checks that `net` is finished and usable on `ctx`, and moves it to the context's stream. */
voxen_status voxen_net_enter(voxen_context *ctx, voxen_net *net);

/* Makes `stream` wait for all work on the network's memory, before some of that is freed on it. */
void voxen_net_settle(const voxen_net *net, void *stream);
void voxen_net_free_buffer(const voxen_net *net, voxen_buffer *buffer);

/* parameters.c */

voxen_status voxen_declare_parameter(voxen_context *ctx, voxen_net *net, voxen_layer *layer,
                                     const voxen_parameter_spec *spec);
void voxen_lay_out_parameters(voxen_net *net);

/* Every parameter has data. */
voxen_status voxen_check_parameters(voxen_context *ctx, const voxen_net *net);

/* That too, and their type suits features of type `dtype`. */
voxen_status voxen_check_precision(voxen_context *ctx, const voxen_net *net, voxen_dtype dtype);

/* Gives zeroed memory to each trainable parameter's gradient that has none. */
voxen_status voxen_provide_gradients(voxen_context *ctx, voxen_net *net);

/* plan.c: fills `entries`, the pyramids and both plans. voxen_net_free_plans() frees them, even
 * after a failure. */
voxen_status voxen_net_plan(voxen_context *ctx, voxen_net *net);
void voxen_net_free_plans(voxen_net *net);

/* freeze.c */
void voxen_net_thaw(voxen_net *net);

#endif
