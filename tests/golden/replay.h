/* Replays a recorded case through the C API. Values live on the host between steps, and each step
 * leaves a function that passes its gradient on. */
#ifndef TESTS_GOLDEN_REPLAY_H
#define TESTS_GOLDEN_REPLAY_H

#include "golden/file.h"
#include "harness/cloud.h"

enum { MAX_STEPS = 8, MAX_INPUTS = 3 };

typedef struct replay replay;
typedef struct step step;

struct step {
    int index;
    const char *op;
    const json_t *params;
    int input_count;
    step *inputs[MAX_INPUTS];

    voxen_map *map;      /* Null for a field or a plain matrix. */
    voxen_matrix points; /* Of a field, or those that made a sparse tensor. */
    voxen_reduction mode;
    test_values features, gradient;
    int64_t dense_batches; /* If the features are a grid whose channels are recorded first. */

    void (*backward)(replay *run, step *self);
    voxen_point_map *point_maps[MAX_INPUTS];
    voxen_kernel_map *kernel_map;
    voxen_net *net;
    voxen_run *pass;
    voxen_matrix kept[MAX_INPUTS];
};

struct replay {
    voxen_context *ctx;
    const golden_case *file;
    voxen_dtype dtype;
    double tolerance;
    voxen_manager *manager;
    step steps[MAX_STEPS];
    int compared; /* Tensors of the file. */
};

typedef void step_function(replay *run, step *self);

/* Compares with the file's "expect.NAME", if it has that. */
void replay_expect(replay *run, const char *name, test_values got);
void replay_expect_gradient(replay *run, const step *self, const char *name, test_values got);

test_values step_tensor(const replay *run, const step *self, const char *name);
const char *step_text(const step *self, const char *key);
bool step_is(const step *self, const char *op);
/* Leaves `values` as they are if the parameter is absent. */
void step_axes(int32_t *values, const step *self, const char *key);

voxen_matrix replay_upload(const replay *run, test_values values);
voxen_matrix replay_output(const replay *run, int64_t rows, int64_t cols);
void add_gradient(const replay *run, step *to, const voxen_matrix *gradient);

/* Between [batches, channels, cells] and [batches * cells, channels]. */
test_values channels_last(test_values dense, int64_t batches, int64_t channels);
test_values channels_first(test_values rows, int64_t batches);

/* The rows in ascending order. */
test_values sorted_rows(test_values values);

/* sources.c */
step_function replay_sparse_tensor, replay_field, replay_field_sparse, replay_per_batch,
    replay_to_sparse, replay_spmm, replay_sparse_quantize;
/* windows.c */
step_function replay_conv, replay_pool, replay_kernel_map, replay_net;
/* links.c */
step_function replay_global_pool, replay_broadcast, replay_instance_norm, replay_union, replay_cat,
    replay_prune, replay_slice, replay_dense;

/* Sets the step's features by reducing those of `source` along its first point map. */
void replay_quantize(replay *run, step *self, test_values source, int64_t voxels);
/* The gradient with respect to that source. */
voxen_matrix replay_quantize_gradient(replay *run, step *self);

#endif
