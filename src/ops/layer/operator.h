/* What an operator is. Each has one file in src/ops, and a line in that folder's meson.build.
 *
 * Its callbacks get checked arguments, whose matrices may be empty, and know nothing of who calls
 * them: a network's run, or a single call from PyTorch. CONTRIBUTING.md has an example.
 */
#ifndef VOXEN_OPS_LAYER_OPERATOR_H
#define VOXEN_OPS_LAYER_OPERATOR_H

#include "core/context.h"
#include "voxen/binding.h"
#include "voxen/conv.h"

#include <math.h>
#include <stddef.h>

enum {
    VOXEN_MAX_CHANNELS = 1 << 24,
    VOXEN_MAX_OPERANDS = 4, /* Of an operator that has a locate() or a backward(). */
    VOXEN_MAX_PARAMETERS = 4,
    VOXEN_RUN_DTYPE = -1, /* The type of the features that a network is run on. */
};

/* Rows of a table of attributes. Each is read into the member of `config` that has its name. */
#define VOXEN_REQUIRED NAN
#define VOXEN_FLAG(config, name)                                                                   \
    {                                                                                              \
#name, VOXEN_ATTRIBUTE_FLAG, 0, 1, 0, offsetof(config, name)                               \
    }
#define VOXEN_INTEGER(config, name, low, high, fallback)                                           \
    {                                                                                              \
#name, VOXEN_ATTRIBUTE_INTEGER, low, high, fallback, offsetof(config, name)                \
    }
#define VOXEN_NUMBER(config, name, low, high, fallback)                                            \
    {                                                                                              \
#name, VOXEN_ATTRIBUTE_NUMBER, low, high, fallback, offsetof(config, name)                 \
    }
#define VOXEN_AXES(config, name, low, high, fallback)                                              \
    {                                                                                              \
#name, VOXEN_ATTRIBUTE_AXES, low, high, fallback, offsetof(config, name)                   \
    }

typedef struct voxen_value_type {
    int32_t channels;
    int32_t dtype; /* A voxen_dtype, or VOXEN_RUN_DTYPE. */
} voxen_value_type;

/* The optimiser's order: weights first, then the other trainable parameters. */
typedef enum voxen_parameter_kind {
    VOXEN_PARAMETER_WEIGHT,
    VOXEN_PARAMETER_UNDECAYED,
    VOXEN_PARAMETER_STATISTIC,
    VOXEN_PARAMETER_KIND_COUNT,
} voxen_parameter_kind;

/* Initial values are uniform within `spread` of `centre`. */
typedef struct voxen_parameter_spec {
    const char *suffix;
    voxen_parameter_kind kind;
    int32_t rank;
    int64_t shape[3];
    double centre;
    double spread;
} voxen_parameter_spec;

/* An operator with its attributes read. */
typedef struct voxen_layer {
    const struct voxen_operator *op;
    const voxen_node *node;
    const voxen_value_type *inputs;
    void *config;
    struct voxen_layer_window *window; /* Null if each row meets only itself. */
    voxen_value onto;                  /* The node whose rows the result is on, if it names one. */

    /* For configure() to change. The result starts with the type of the first input. */
    voxen_value_type result;
    voxen_parameter_spec parameters[VOXEN_MAX_PARAMETERS];
    int32_t parameter_count;
    bool has_bias;      /* Its last parameter, which a norm in its epilogue takes over. */
    int32_t saved_rows; /* Of wide values for each channel, which it leaves to its backward(). */
    int32_t noted_channels; /* Wide values for each row, likewise. */
    bool backward_reads_inputs;
    bool backward_reads_result;
    bool is_linear;              /* See voxen_net_is_linear(). */
    bool generates;              /* Its map may have many times the rows of its input. */
    bool reads_cells;            /* Of its window, and so none of its tables. */
    bool takes_field;            /* Of an input, */
    const int32_t *shape;        /* as are the extents that its sites must lie in. May be null. */
    voxen_activation activation; /* Of VOXEN_STAGE_ACTIVATION. */
} voxen_layer;

/* What the rows of a value stand for: the sites of a map, or the points of a field. */
typedef struct voxen_rows {
    voxen_map *map;
    const voxen_point_field *field;
    voxen_point_map *duplicates; /* From the rows to the map's, if some share a site. */
} voxen_rows;

/* The question where a layer's result lies, and its answer. */
typedef struct voxen_locating {
    const voxen_layer *layer;
    struct voxen_map_store *store; /* Owns the maps that are made. */
    voxen_rows inputs[VOXEN_MAX_OPERANDS];
    voxen_rows onto;
    voxen_map *finest; /* The map that the first input's was strided from. May be null. */
    bool training;
    uint64_t seed;
    voxen_dtype dtype;
    const voxen_matrix *mask; /* If the operator has one. */

    voxen_rows result; /* Starts as the first input's. */
    voxen_maps maps;
} voxen_locating;

typedef struct voxen_joint_sum {
    voxen_device_collective add_up; /* Null for a single process. */
    void *user;
    voxen_value node;
} voxen_joint_sum;

/* One use of a layer. The backward pass gets the same again, but for what it does not read. */
typedef struct voxen_call {
    const voxen_layer *layer;
    const voxen_matrix *inputs;
    voxen_matrix parameters[VOXEN_MAX_PARAMETERS]; /* Dense, of any floating-point type. */
    voxen_maps maps;
    const voxen_matrix *out;
    voxen_epilogue epilogue; /* Does nothing for VOXEN_STAGE_ALONE. */
    voxen_matrix saved;
    const voxen_matrix *notes;          /* Null unless a backward pass may follow. */
    const voxen_packed_weights *packed; /* For this pass, if they were packed ahead. */
    bool training;
    uint64_t seed;
    voxen_joint_sum joint_sum;
} voxen_call;

/* Those that nobody wants are null. */
typedef struct voxen_gradients {
    const voxen_matrix *out;
    const voxen_matrix *inputs[VOXEN_MAX_OPERANDS];
    const voxen_matrix *parameters[VOXEN_MAX_PARAMETERS];
    bool accumulate; /* Add to the parameters'. */
    const voxen_matrix
        *addend; /* A product, or what takes a residual, adds it to its input's, which it may be. */
    const voxen_matrix *residual; /* A norm writes it too, as it undoes its epilogue's ReLU. */
} voxen_gradients;

/* An operator's place in a step. A node joins the step that makes its input if its own stage is a
 * later one, and nothing else reads that input. */
typedef enum voxen_stage {
    VOXEN_STAGE_ALONE,   /* It takes no epilogue and is no part of one. */
    VOXEN_STAGE_PRODUCT, /* It applies an epilogue to its result. */
    VOXEN_STAGE_NORM,
    VOXEN_STAGE_ADD,
    VOXEN_STAGE_ACTIVATION,
} voxen_stage;

typedef enum voxen_onto { VOXEN_ONTO_NEVER, VOXEN_ONTO_OPTIONAL, VOXEN_ONTO_REQUIRED } voxen_onto;

typedef struct voxen_operator {
    voxen_operator_info info;
    size_t config_size;
    voxen_onto onto; /* Whether it takes that attribute. */
    voxen_stage stage;
    bool takes_residual;       /* Alone, it still adds its epilogue's, and its gradients' addend. */
    bool infers_with_epilogue; /* Alone, it still applies one where no gradient follows. */
    bool joins_columns;        /* Its result is its inputs side by side. */
    bool has_mask;             /* Its last input decides its map, and gets no gradient. */
    bool has_positions;        /* Its second input has any type, and gets no gradient. */
    bool unites_maps;          /* So its result may have more rows than any input. */
    bool starts_pyramid;       /* The strides that follow it are built ahead, from its map. */
    bool acts_in_training;     /* Otherwise its result is its input. */

    /* `ctx` only takes messages. Optional. */
    voxen_status (*configure)(voxen_context *ctx, voxen_layer *layer);
    /* Optional: without it, the inputs must share their rows, which are also the result's. */
    voxen_status (*locate)(voxen_context *ctx, voxen_locating *place);
    voxen_status (*forward)(voxen_context *ctx, const voxen_call *call);
    /* `grad->out` has already gone back through the epilogue, unless the layer is a norm. Optional:
     * without it, each input gets its own columns of that gradient as they are. */
    voxen_status (*backward)(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad);

    /* A product's view of its first parameter, or of that one's gradient. */
    voxen_weights (*weights)(const voxen_layer *layer, const voxen_matrix *matrix);
    /* A norm's job, which may be run ahead on its running values. Its forward() then finds the
     * results in its epilogue. */
    voxen_status (*norm)(voxen_context *ctx, voxen_norm *norm, const voxen_call *call);
    /* A layer norm's forward job, which a pass may run within another kernel. */
    voxen_status (*layer_norm)(voxen_context *ctx, voxen_row_norm *job, const voxen_call *call);
} voxen_operator;

/* registry.c */
voxen_status voxen_find_operator(voxen_context *ctx, const voxen_operator **op, const char *name);

/* layer.c */

/* Reads node number `value` into a layer that has its `op`, `node` and `inputs`. Free the layer
 * even after a failure. */
voxen_status voxen_layer_configure(voxen_context *ctx, voxen_layer *layer, int32_t dims,
                                   voxen_value value);
void voxen_layer_free(voxen_layer *layer);

static inline void voxen_declare(voxen_layer *layer, voxen_parameter_spec spec)
{
    layer->parameters[layer->parameter_count++] = spec;
}

/* A configure() for two inputs with equal channels. */
voxen_status voxen_check_same_channels(voxen_context *ctx, voxen_layer *layer);

/* The forward() of an operator that is nothing but its epilogue. */
voxen_status voxen_apply_epilogue(voxen_context *ctx, const voxen_call *call);

#endif
