/* The inside of a network: its nodes, its parameters and the plans that run it. */
#ifndef VOXEN_NET_GRAPH_H
#define VOXEN_NET_GRAPH_H

#include "ops/layer/operator.h"

typedef struct voxen_stored_parameter {
    voxen_parameter view;
    voxen_parameter_spec spec;
    voxen_value owner;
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
typedef struct voxen_vertex {
    voxen_node node;
    voxen_value value;
    voxen_layer layer;
    int32_t first_parameter;
    int64_t first_saved; /* Its place among the values that a run saves. */
    uint64_t seed;
    voxen_point_map *duplicates; /* Of an input. */
    voxen_pyramid pyramid;       /* Set by the plan, */
    voxen_value base;            /* as is the node whose pyramid its map comes from. */
} voxen_vertex;

/* What may run as one kernel, starting with a step. */
typedef enum voxen_fusion {
    VOXEN_FUSE_NOTHING,
    VOXEN_FUSE_NORMS, /* Two layer norms. */
    VOXEN_FUSE_MLP,   /* Two linear layers with a GELU between them. */
    VOXEN_FUSE_NORM_AND_MLP,
    VOXEN_FUSE_PROJECTION_AND_MLP, /* A linear layer, which such a norm and MLP are added to. */
    VOXEN_FUSE_LINEAR_AND_NORM,
    VOXEN_FUSE_SKIP,     /* A linear layer with a GELU, and the unpooling that it is added to. */
    VOXEN_FUSE_SHORTCUT, /* A linear layer, and the convolution that it is added to. */
} voxen_fusion;

/* One operator, and the nodes after it that run as its epilogue. */
typedef struct voxen_step {
    const voxen_vertex *head;
    int32_t input_count;      /* Of the head's inputs, those that are not the residual. */
    const voxen_vertex *norm; /* Null, the head itself, or a norm that follows it. */
    voxen_value residual;     /* Or VOXEN_NO_VALUE. */
    const voxen_activation *activation;
    voxen_value result; /* The values of the other nodes are never stored. */
    voxen_fusion fusion;
} voxen_step;

/* Where a value is stored, and for how long. */
typedef struct voxen_residence {
    voxen_value home; /* Itself, or the outermost concatenation that it is a part of. */
    int32_t first_column;
    int32_t forward_reads; /* An output has one more, which is never made. */
    int32_t backward_reads;
    float slack; /* How many times its size a block that it takes over may have. */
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

    voxen_vertex **vertices;
    int32_t vertex_count;
    voxen_stored_parameter **parameters;
    int32_t parameter_count;
    int64_t elements[VOXEN_PARAMETER_KIND_COUNT];
    int64_t saved_count;
    int32_t most_inputs;       /* Of any node. */
    voxen_status build_status; /* The first mistake made while building. */
    voxen_error build_error;

    bool finished;
    voxen_value *outputs;
    int32_t output_count;
    voxen_value *entries; /* The inputs. */
    int32_t entry_count;
    voxen_plan inference; /* Folds norms and all activations into the operators before them. */
    voxen_plan training;

    voxen_dtype dtype; /* Of the memory that it owns: f64 if the parameters are, and else f32. */
    voxen_buffer values;
    voxen_buffer gradients;
    int64_t updates; /* How often the library has rewritten the trainable parameters. */

    voxen_collective host_collective;
    voxen_device_collective device_collective;
    void *collective_user;

    /* Set by a runner for one pass. See voxen_map_store for `stand_ins`. */
    int64_t row_limit;
    const voxen_matrix *stand_ins;
    bool trusts_shape; /* The runner sees to it that the input lies within its own. */

    struct voxen_frozen *frozen; /* A list, with a reference to each. */
    bool is_frozen;              /* Whether those are up to date. */
};

static inline bool voxen_is_input(const voxen_vertex *vertex)
{
    return vertex->node.input_count == 0;
}

/* Of a layer's first `count` inputs, those that hold features. The others come last. */
static inline int32_t voxen_feature_inputs(const voxen_layer *layer, int32_t count)
{
    return layer->op->has_positions ? 1 : count - layer->op->has_mask;
}

static inline bool voxen_keeps_result(const voxen_step *step)
{
    return voxen_is_relu(step->activation) || step->head->layer.backward_reads_result;
}

/* Its type in a run on features of type `dtype`. */
static inline voxen_dtype voxen_dtype_of(const voxen_vertex *vertex, voxen_dtype dtype)
{
    const int32_t own = vertex->layer.result.dtype;
    return own == VOXEN_RUN_DTYPE ? dtype : (voxen_dtype)own;
}

/* Each saved row is padded, so that kernels can read it in vectors. */
static inline int64_t voxen_saved_stride(const voxen_layer *layer)
{
    enum { ALIGNMENT = 16 };
    return voxen_round_up(layer->result.channels, ALIGNMENT);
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
voxen_status voxen_blame(voxen_context *ctx, const voxen_vertex *vertex, voxen_status status);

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

voxen_status voxen_declare_parameters(voxen_context *ctx, voxen_net *net, voxen_vertex *vertex);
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

/* calls.c */

/* The memory that layers work on, besides features. */
typedef struct voxen_layer_memory {
    const voxen_matrix *parameters; /* In place of the network's own, or null. */
    voxen_matrix saved;             /* One row of `saved_count` wide values. */
} voxen_layer_memory;

voxen_status voxen_allocate_saved(voxen_context *ctx, const voxen_net *net, voxen_buffer *buffer,
                                  voxen_layer_memory *memory);

/* A call with the node's layer, its parameters and what it saves. */
voxen_call voxen_start_call(const voxen_net *net, const voxen_vertex *vertex,
                            const voxen_layer_memory *memory);

/* Runs all the plan's norms on their running values, as far as that needs no features. */
voxen_status voxen_fold_norms(voxen_context *ctx, const voxen_net *net, const voxen_plan *plan,
                              const voxen_layer_memory *memory);

/* Sets the scale and shift that this left for a step. They include the head's bias. */
voxen_status voxen_read_folded_norm(voxen_context *ctx, voxen_epilogue *epilogue,
                                    const voxen_net *net, const voxen_step *step,
                                    const voxen_layer_memory *memory);

/* freeze.c */

/* What inference in one type derives from the parameters. A runner holds a reference, so that the
 * addresses in a captured frame last as long as it does. */
typedef struct voxen_frozen {
    struct voxen_frozen *next;
    int32_t references;
    voxen_dtype dtype;
    bool is_tf32;
    void *stream; /* That its memory was allocated on. */
    voxen_buffer saved;
    voxen_layer_memory memory;
    int32_t node_count;
    voxen_packed_weights *packed[]; /* For each node that has weights. */
} voxen_frozen;

/* Null unless the network is frozen for that type, and for the context's TF32 setting. */
voxen_frozen *voxen_find_frozen(const voxen_context *ctx, const voxen_net *net, voxen_dtype dtype);
void voxen_frozen_release(voxen_frozen *frozen);

/* Frees those that no runner holds. The others are out of date until the next freeze. */
void voxen_net_thaw(voxen_net *net);
void voxen_net_free_frozen(voxen_net *net);

#endif
