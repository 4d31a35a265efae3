/* Networks: graphs of operators with parameters, run forward and backward as one call each.
 *
 * Build the graph, call voxen_net_finish(), give it parameters (voxen_net_initialize() or
 * voxen_net_bind()), then run it. One thread uses a network at a time.
 */
#ifndef VOXEN_NET_H
#define VOXEN_NET_H

#include "voxen/kernel_map.h"

typedef struct voxen_net voxen_net;

/** The result of a node, which is also the node's index. */
typedef int32_t voxen_value;

/** What the building functions return on failure. They accept it and pass it on, so a whole graph
 * can be built unchecked: voxen_net_finish() reports the first mistake. */
#define VOXEN_NO_VALUE (-1)

/** A named list of numbers that configures a node. */
typedef struct voxen_attribute {
    const char *name;
    int32_t count;
    const double *values;
} voxen_attribute;

/** A node in the form in which it is stored. docs/networks.md lists operators and attributes. */
typedef struct voxen_node {
    const char *op;   /**< Such as "conv" or "relu". */
    const char *name; /**< Prefix of its parameters' names. May be empty if it has none. */
    int32_t input_count;
    const voxen_value *inputs;
    int32_t attribute_count;
    const voxen_attribute *attributes;
} voxen_node;

/** Creates an empty network for `dims` spatial axes on the context's device. */
VOXEN_API voxen_status voxen_net_create(voxen_context *ctx, voxen_net **net, int32_t dims);

/** Null is ignored. The network's runs and optimisers must be destroyed first. */
VOXEN_API void voxen_net_destroy(voxen_net *net);

/** Appends a copy of `node`. The functions after it are shorthands for this one. */
VOXEN_API voxen_value voxen_net_append(voxen_net *net, const voxen_node *node);

VOXEN_API voxen_value voxen_net_input(voxen_net *net, const char *name, int32_t channels);

/** Parameters: NAME.kernel and, with `bias`, NAME.bias. */
VOXEN_API voxen_value voxen_net_conv(voxen_net *net, const char *name, voxen_value in,
                                     int32_t out_channels, const voxen_window *window, bool bias);

/** Parameters: NAME.linear.weight, which is [out, in], and with `bias` NAME.linear.bias. */
VOXEN_API voxen_value voxen_net_linear(voxen_net *net, const char *name, voxen_value in,
                                       int32_t out_channels, bool bias);

/** Parameters: NAME.bn.weight, .bias, .running_mean and .running_var. Epsilon is 1e-5 and the
 * momentum 0.1; voxen_net_append() can set others. */
VOXEN_API voxen_value voxen_net_batch_norm(voxen_net *net, const char *name, voxen_value in);

VOXEN_API voxen_value voxen_net_relu(voxen_net *net, voxen_value in);

/** The operands of these two must arrive on the same coordinate map. */
VOXEN_API voxen_value voxen_net_add(voxen_net *net, voxen_value a, voxen_value b);
VOXEN_API voxen_value voxen_net_concat(voxen_net *net, voxen_value a, voxen_value b);

/** Closes the graph with these outputs, or reports the first mistake made while building it. */
VOXEN_API voxen_status voxen_net_finish(voxen_context *ctx, voxen_net *net,
                                        const voxen_value *outputs, int32_t output_count);

typedef struct voxen_minkunet_options {
    size_t struct_size;
    const char *variant; /**< 14A to 14D, 18A, 18B, 18D, or 34A to 34C. Default "34C". */
    int32_t in_channels;
    int32_t classes;
    int32_t dims;          /**< Default 3. */
    int32_t stem_size;     /**< Kernel size of the first layer. Default 5. */
    int32_t stem_channels; /**< Default 32. */
    int32_t planes[8];     /**< Channels of the four stages down and the four up. Default: the */
    int32_t blocks[8];     /**< variant's, as for the residual blocks in each stage. */
} voxen_minkunet_options;

/** Creates a finished MinkUNet, with the parameter names and shapes of MinkowskiEngine's. */
VOXEN_API voxen_status voxen_net_create_minkunet(voxen_context *ctx, voxen_net **net,
                                                 const voxen_minkunet_options *options);

typedef struct voxen_transformer_options {
    size_t struct_size;
    const char *variant; /**< "ptv3" for Point Transformer V3, or "litept" for LitePT-S. */
    int32_t in_channels;
    int32_t classes;
} voxen_transformer_options;

/** Creates a finished 3-D point transformer with a linear head, in Pointcept's usual size. */
VOXEN_API voxen_status voxen_net_create_transformer(voxen_context *ctx, voxen_net **net,
                                                    const voxen_transformer_options *options);

/* Reading a graph back. Pointers stay valid while the network lives. An index out of range gives
 * null, VOXEN_NO_VALUE or 0. */
VOXEN_API int32_t voxen_net_dims(const voxen_net *net);
VOXEN_API int32_t voxen_net_node_count(const voxen_net *net);
VOXEN_API const voxen_node *voxen_net_node(const voxen_net *net, voxen_value value);
VOXEN_API int32_t voxen_net_channels(const voxen_net *net, voxen_value value);
VOXEN_API int32_t voxen_net_output_count(const voxen_net *net);
VOXEN_API voxen_value voxen_net_output(const voxen_net *net, int32_t index);

typedef enum voxen_layout {
    VOXEN_LAYOUT_SPARSE = 0,
    VOXEN_LAYOUT_CHANNELS_FIRST = 1, /**< Dense, with zeros where there is no site. */
    VOXEN_LAYOUT_CHANNELS_LAST = 2,
} voxen_layout;

/** An input or an output, as the model that was exported had it. The network's own is sparse. */
typedef struct voxen_port {
    const char *name;
    int32_t index;                         /**< Among the network's inputs or outputs. */
    double stride[VOXEN_MAX_DIMS];         /**< The first input's voxels from site to site. */
    int32_t spatial_shape[VOXEN_MAX_DIMS]; /**< Zeros if it has none. */
    voxen_layout layout;
    int32_t rank; /**< If it is dense: the shape of one batch item, after any reshaping. */
    int32_t shape[1 + VOXEN_MAX_DIMS];
} voxen_port;

/** A parameter or a running statistic. Only the library creates this struct, and it may grow. */
typedef struct voxen_parameter {
    const char *name;
    int32_t rank;
    int64_t shape[3]; /**< As in MinkowskiEngine's state_dict. */
    bool trainable;
    voxen_matrix value;    /**< Dense; its columns are the last axis. No data until it is given. */
    voxen_matrix gradient; /**< Likewise. No data before the first backward pass, unless bound. */
} voxen_parameter;

VOXEN_API int32_t voxen_net_parameter_count(const voxen_net *net);
VOXEN_API const voxen_parameter *voxen_net_parameter(const voxen_net *net, int32_t index);

/** Gives every unbound parameter memory of type `dtype` (f32 or f64) that the network owns, and
 * MinkowskiEngine's initial distribution. A seed gives the same values on every back end. */
VOXEN_API voxen_status voxen_net_initialize(voxen_context *ctx, voxen_net *net, voxen_dtype dtype,
                                            uint64_t seed);

/** Makes the parameter `name` use the caller's dense memory, which must outlive that use. Either
 * all parameters of a network are f64, or none is. The optimiser takes no f16 or bf16 ones.
 * `gradient` may be null. */
VOXEN_API voxen_status voxen_net_bind(voxen_context *ctx, voxen_net *net, const char *name,
                                      const voxen_matrix *value, const voxen_matrix *gradient);

/** Packs the weights and folds the norms once, for inference on features of type `dtype`.
 *
 * Binding, initialising, a pass with batch statistics and an optimiser step undo this. After
 * writing to parameters yourself, call it again. Results are the same bits without it.
 */
VOXEN_API voxen_status voxen_net_freeze(voxen_context *ctx, voxen_net *net, voxen_dtype dtype);

/** Replaces `values`, which is host memory, by their sums over all processes. Returns false if that
 * failed. It must not use the network or its context. */
typedef bool (*voxen_collective)(void *user, voxen_value node, double *values, int64_t count);

/** Makes the norms with the attribute "synchronized" take batch statistics over all processes. */
VOXEN_API void voxen_net_set_collective(voxen_net *net, voxen_collective collective, void *user);

/** Likewise for a matrix of f64 on the context's device, in the order of the context's stream, so
 * that the host need not wait. It may use the context only to copy matrices. */
typedef bool (*voxen_device_collective)(void *user, voxen_value node, const voxen_matrix *values);

/** Takes the place of voxen_net_set_collective()'s. */
VOXEN_API void voxen_net_set_device_collective(voxen_net *net, voxen_device_collective collective,
                                               void *user);

/** Sets the seed from which a node, such as a dropout, draws in the next training pass. Each such
 * pass leaves a new one, and voxen_net_initialize() sets them all. */
VOXEN_API void voxen_net_set_seed(voxen_net *net, voxen_value node, uint64_t seed);

/** Points at real coordinates, in units of a voxel. A run reads it only in its forward pass, and
 * tensors are on the same field if they have the same pointer to it. */
typedef struct voxen_point_field {
    voxen_manager *manager; /**< Gets the maps that are made from the points. */
    voxen_matrix points;    /**< f32 or f64 [N, 1 + dims], with the batch index first. */
} voxen_point_field;

/** Features on a coordinate map or on a field. The other pointer is null. */
typedef struct voxen_tensor {
    voxen_map *map;
    voxen_matrix features;
    const voxen_point_field *field;
} voxen_tensor;

/** One forward pass: its outputs, and what its backward pass needs. Several may be alive. */
typedef struct voxen_run voxen_run;

/** Bits for voxen_net_forward(). */
enum {
    VOXEN_RUN_INFERENCE = 0,
    VOXEN_RUN_GRADIENTS = 1, /**< Keep what voxen_run_backward() needs. */
    VOXEN_RUN_BATCH_STATISTICS =
        2, /**< Normalise by this batch; update the running values; apply dropout. */
    VOXEN_RUN_TRAINING = 3,
};

/** Runs the network on one tensor per input node, in the order of those nodes.
 *
 * The inputs share a manager. The first one's type is that of all values which have no "dtype" of
 * their own. f64 values need f64 parameters, and the others any other type. With
 * VOXEN_RUN_GRADIENTS, the features and the parameters must not change until the backward pass.
 */
VOXEN_API voxen_status voxen_net_forward(voxen_context *ctx, voxen_net *net, voxen_run **run,
                                         const voxen_tensor *inputs, int32_t input_count,
                                         uint32_t mode);

/** A read-only output, valid while the run lives; null if there is none at `index`. */
VOXEN_API const voxen_tensor *voxen_run_output(const voxen_run *run, int32_t index);

/** The map of any node, borrowed from the run; null if it has none. */
VOXEN_API voxen_map *voxen_run_map(const voxen_run *run, voxen_value value);

/** Propagates `grad_outputs`, one matrix per output, back to the parameters' gradients.
 *
 * Those are overwritten, or added to if `accumulate` is set. `grad_inputs` is null or has one
 * matrix per input, which is overwritten. In both arrays, an all-zero view means "none". A run
 * can go backward once.
 */
VOXEN_API voxen_status voxen_run_backward(voxen_context *ctx, voxen_run *run,
                                          const voxen_matrix *grad_inputs,
                                          const voxen_matrix *grad_outputs, bool accumulate);

/** Null is ignored. */
VOXEN_API void voxen_run_destroy(voxen_run *run);

#endif
