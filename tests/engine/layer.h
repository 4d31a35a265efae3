/* A convolution with random data, and its results as plain loops in this folder compute them.
 *
 * The data are small integers by default. Every sum is then exact in f32 in any order, so each
 * route must give exactly the expected value, rounded once, and a single lost term shows.
 */
#ifndef TESTS_ENGINE_LAYER_H
#define TESTS_ENGINE_LAYER_H

#include "engine/model.h"
#include "harness/cloud.h"
#include "harness/compare.h"
#include "harness/routes.h"

/* The order of the weights' axes in memory, slowest first. */
typedef enum weight_order {
    OFFSET_IN_OUT,
    OUT_OFFSET_IN,
    OFFSET_OUT_IN,
    WEIGHT_ORDER_COUNT,
} weight_order;

/* Whatever is left at zero takes its default. */
typedef struct layer_spec {
    int64_t rows; /* Of the finer map. */
    int32_t size; /* Of a cubic window in three dimensions. */
    int32_t in_channels;
    int32_t out_channels;
    int32_t stride;
    bool transposed;
    double density;
    int32_t groups;
    bool bias;
    bool narrow_weights; /* In the features' type, where the default is f32, or f64 beside f64. */
    test_layout layout;
    weight_order order;
    bool tiled_routes_only; /* Those that have several shapes of tile. */
} layer_spec;

/* The leading fields of a layer_spec. */
#define SHAPE(fine_rows, window, ins, outs)                                                        \
    .rows = (fine_rows), .size = (window), .in_channels = (ins), .out_channels = (outs)

/* Weights and their gradient are [volume * in_channels / groups, out_channels]. */
typedef struct layer_inputs {
    test_values in;
    test_values weights;
    test_values bias;
    test_values grad_out;
} layer_inputs;

typedef struct layer_results {
    test_values out;
    test_values grad_in;
    test_values grad_weights;
    test_values grad_bias;
} layer_results;

typedef struct layer {
    const char *name;
    layer_spec spec;
    voxen_kernel_map *kernel_map;
    test_values neighbours;
    layer_inputs inputs;
    layer_results want;
    layer_results magnitude; /* The sums of absolute terms, if the data are not integers. */
} layer;

/* Inputs on a device. */
typedef struct layer_operands {
    voxen_matrix in;
    voxen_weights weights;
    voxen_matrix bias;
    voxen_matrix grad_out;
} layer_operands;

/* Makes maps in a manager of their own, and data, from the spec alone. `want` stays empty. */
layer layer_create(voxen_context *ctx, layer_spec spec);

/* Likewise on a given kernel map. The spec's rows and window are not read. */
layer layer_on(voxen_context *ctx, const char *name, voxen_kernel_map *kernel_map,
               test_values neighbours, layer_spec spec);

/* Fills `want` from the inputs as they are now. */
void layer_solve(layer *conv);

/* Replaces the data by fractions that use every bit of their types. */
void layer_use_fractions(layer *conv, voxen_dtype dtype);

/* Fills `want` and `magnitude` for those. */
void layer_solve_fractions(layer *conv, voxen_dtype dtype);

layer_operands layer_upload(voxen_context *ctx, const layer *conv, voxen_dtype dtype);

/* Runs `passes` on the routes in force and reads their results. */
layer_results layer_run(voxen_context *ctx, const layer *conv, const layer_operands *operands,
                        uint32_t passes);

/* Likewise, where `worker` runs the passes and `ctx` only makes and reads the matrices. */
layer_results layer_run_on(voxen_context *ctx, voxen_context *worker, const layer *conv,
                           const layer_operands *operands, uint32_t passes);

/* Compares the results that `got` has with `want`. */
void layer_expect(const layer *conv, const layer_results *got, voxen_dtype dtype);

/* Runs all passes on the routes in force and compares. */
void layer_check(voxen_context *ctx, const layer *conv, voxen_dtype dtype);

/* Runs a pass on every route that serves it, compares, and checks that the route ran. */
void layer_check_pass(voxen_context *ctx, const layer *conv, const layer_operands *operands,
                      uint32_t pass);

/* Likewise for each pass. */
void layer_check_routes(voxen_context *ctx, const layer *conv, voxen_dtype dtype);

/* Creates, solves and checks each layer in every type and on every route. */
void layer_check_all(voxen_context *ctx, const layer_spec *specs, int count);

/* Whether a GEMM route serves this pass of the layer in this type. */
bool layer_route_serves(const voxen_context *ctx, voxen_route route, const layer *conv,
                        voxen_dtype dtype, uint32_t pass);

#endif
