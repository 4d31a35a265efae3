/* Networks and passes that are released with the scope. A failed call ends the test.
 *
 * "Flat" values are several matrices laid end to end in one column. */
#ifndef TESTS_NET_SUPPORT_H
#define TESTS_NET_SUPPORT_H

#include "harness/cloud.h"
#include "harness/compare.h"

/* Appends nodes and writes the outputs, at most MAX_OUTPUTS. Returns their number. */
enum { MAX_OUTPUTS = 64 };
typedef int32_t graph_builder(voxen_net *net, voxen_value *outputs, const void *argument);

/* A two-input U-Net with every operator, biases before norms and odd channel counts. `argument` is
 * null, or points to a bool that says whether it has ReLUs. */
graph_builder small_unet;

/* A random graph from the seed that `argument` points to, a uint64_t. */
graph_builder random_graph;

/* From a field of 3 channels through a splat and a pruning back to the field, with 5 channels. */
graph_builder splat_and_prune;

/* NODE(net, "pool", (x), {"size", NUMBER(3)}) appends a node without a name. */
#define NODE(net, op, inputs, ...)                                                                 \
    voxen_net_append((net), &(voxen_node){(op), "", COUNTED(voxen_value, SPREAD inputs),           \
                                          COUNTED(voxen_attribute, __VA_ARGS__)})
#define NUMBER(value)                                                                              \
    1, &(double)                                                                                   \
    {                                                                                              \
        (value)                                                                                    \
    }
#define SPREAD(...) __VA_ARGS__
#define COUNTED(type, ...)                                                                         \
    COUNT_OF(((type[]){__VA_ARGS__})), (type[])                                                    \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }

voxen_value net_field_input(voxen_net *net, int32_t channels);

/* A 3-D map of that many rows. */
voxen_map *net_line(voxen_context *ctx, int64_t rows);

voxen_net *net_own(voxen_net *net);
voxen_net *net_empty(voxen_context *ctx, int32_t dims);

/* A finished 3-D network without parameters. */
voxen_net *net_build(voxen_context *ctx, graph_builder *builder, const void *argument);

/* A MinkUNet of a few channels, likewise. */
voxen_net *net_tiny_minkunet(voxen_context *ctx, int32_t in_channels, int32_t classes);

/* Gives it parameters for features of type `dtype`. None is 0 or 1, and all are the same in f32 and
 * f64. Returns `net`. */
voxen_net *net_randomize(voxen_context *ctx, voxen_net *net, voxen_dtype dtype);

const voxen_parameter *net_find(const voxen_net *net, const char *name);
void net_write(voxen_context *ctx, const voxen_matrix *matrix, test_values values);

/* Flat, in the order of voxen_net_parameter(). Running statistics have a gradient of 0. */
test_values net_parameters(voxen_context *ctx, const voxen_net *net);
test_values net_gradients(voxen_context *ctx, const voxen_net *net);
void net_set_parameters(voxen_context *ctx, const voxen_net *net, test_values flat);

typedef struct net_inputs {
    int32_t count;
    voxen_tensor *tensors;
    test_values flat;
} net_inputs;

/* Features on `map` for every input: `flat`, or random ones that every type holds exactly. */
net_inputs net_inputs_from(voxen_context *ctx, const voxen_net *net, voxen_map *map,
                           test_values flat, voxen_dtype dtype, test_layout layout);
net_inputs net_random_inputs(voxen_context *ctx, const voxen_net *net, voxen_map *map,
                             uint64_t seed, voxen_dtype dtype);

/* Random values that every type holds exactly. */
test_values net_random_flat(uint64_t seed, int64_t count);

voxen_run *net_own_run(voxen_run *run);
voxen_run *net_forward(voxen_context *ctx, voxen_net *net, net_inputs inputs, uint32_t mode);
test_values net_outputs(voxen_context *ctx, const voxen_run *run);

/* Takes the outputs' flat gradient, and returns that of the inputs. */
test_values net_backward(voxen_context *ctx, voxen_run *run, net_inputs inputs,
                         test_values grad_outputs, bool accumulate);

/* All that one pass leaves behind, flat. The gradients need VOXEN_RUN_GRADIENTS. */
typedef struct net_results {
    test_values outputs;
    test_values parameters;
    test_values gradients;
    test_values grad_inputs;
} net_results;

/* A pass over `cloud` with fixed random features and output gradients. */
net_results net_pass(voxen_context *ctx, voxen_net *net, test_values cloud, voxen_dtype dtype,
                     uint32_t mode);

/* No element is off by more than `tolerance` times the largest that is wanted. */
void net_expect_close(const char *what, test_values got, test_values want, double tolerance);
void net_expect_results(net_results got, net_results want, double tolerance);

/* The flat outputs of a 3-D f64 network, from one plain loop per node. */
test_values net_interpret(voxen_context *ctx, const voxen_net *net, net_inputs inputs,
                          bool batch_statistics);

#endif
