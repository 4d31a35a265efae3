/* A small random graph, before it becomes a network. */
#ifndef TOOLS_FUZZ_SKETCH_H
#define TOOLS_FUZZ_SKETCH_H

#include "case.h"

enum { SKETCH_NODES = 16, SKETCH_ATTRIBUTES = 6, SKETCH_OUTPUTS = 2 };

/* Rounding errors pass from node to node, and can flip a ReLU or a maximum. So a graph is either
 * exact or smooth. */
typedef enum sketch_kind {
    /* With the parameters that networks.c draws and inputs of -1, 0 and 1, every value and gradient
     * is a whole number that every type holds. It must equal the reference's. */
    SKETCH_EXACT,
    SKETCH_SMOOTH,     /* It has no kinks. */
    SKETCH_SMOOTH_F64, /* It has ReLUs after norms too, which f64's errors are too small to flip. */
} sketch_kind;

typedef struct sketch_node {
    const char *op;
    int32_t input_count, attribute_count;
    voxen_value inputs[2];
    const char *names[SKETCH_ATTRIBUTES];
    int32_t counts[SKETCH_ATTRIBUTES];
    double numbers[SKETCH_ATTRIBUTES][VOXEN_MAX_DIMS];

    int32_t channels;
    int32_t level;   /* How often its map has been strided; negative for a map of its own. */
    double bound;    /* Of its values, in an exact graph. */
    double gains[2]; /* By which each input's gradient may exceed its own, likewise. */
} sketch_node;

/* Node 0 is the input. */
typedef struct sketch {
    sketch_kind kind;
    int32_t count, output_count;
    sketch_node nodes[SKETCH_NODES];
    voxen_value outputs[SKETCH_OUTPUTS];
} sketch;

/* For a map of `rows` rows. */
void sketch_graph(sketch *graph, random_source *random, const fuzz_case *item, int64_t rows);

/* One activation of any kind, with constants that every type holds. */
void sketch_activation(sketch *graph, random_source *random, const fuzz_case *item);

/* One of the registry's operators on single rows, with attributes drawn from its own table. So a
 * new one is fuzzed as soon as it is registered. */
void sketch_registered(sketch *graph, random_source *random, const fuzz_case *item);

/* Appends the nodes, each named by its number. */
void sketch_build(const sketch *graph, voxen_net *net);

#endif
