/* One run of a case on one context. An operator's code is the same in every role: it draws its
 * inputs from the trial and records its results there. After a failed call, all of this does
 * nothing, and matrices come back empty. */
#ifndef TOOLS_FUZZ_TRIAL_H
#define TOOLS_FUZZ_TRIAL_H

#include "device.h"

typedef enum fuzz_role {
    ROLE_TARGET,
    ROLE_REFERENCE, /* In f64, on the same values. */
    ROLE_MAGNITUDE, /* Likewise on their absolute values, which gives the sums of absolute terms. */
} fuzz_role;

typedef struct values {
    double *data;
    int64_t rows, cols;
} values;

/* A matrix on the device, and its values on the host: what went in, or once recorded what came out.
 */
typedef struct tensor {
    voxen_matrix matrix;
    voxen_matrix storage; /* With its padding. */
    voxen_dtype dtype;    /* In the target's role. */
    values host;
} tensor;

/* How far a result may be from the reference's. All zeros demands equality. */
typedef struct tolerance {
    int64_t terms;    /* At most so many are summed. */
    bool inexact;     /* Even on small integers, since it divides or has fractional weights. */
    double magnitude; /* In place of the sum of absolute terms, for what is no such sum. */
    bool f32_weights; /* The weights of f32 points carry f32's rounding, whatever the features'
                         type. */
    double roundings; /* To the result's type, of the terms on their way. */
} tolerance;

typedef struct record {
    const char *name;
    fuzz_op op;
    voxen_dtype dtype;
    values host;
    tolerance bound;
} record;

enum { MAX_RECORDS = 64, MAX_HELD = 512, COMPLAINT_SIZE = 400 };

typedef struct held {
    void (*release)(void *object);
    void *object;
} held;

typedef struct trial {
    const fuzz_case *item;
    fuzz_role role;
    voxen_context *ctx;
    const voxen_matrix *scan; /* Voxels of a real cloud on the host. May be null. */
    fuzz_op op;
    random_source random;
    voxen_manager *manager;

    fuzz_device *starved; /* May be null. */
    int64_t failing_allocation, blocks_before, attempts;

    voxen_status status;
    voxen_error error;
    char complaint[COMPLAINT_SIZE]; /* Of a check that needs no other trial. Empty if all passed. */
    record records[MAX_RECORDS];
    int record_count;
    int64_t independent_checks;

    held memory[MAX_HELD], handles[MAX_HELD];
    voxen_matrix matrices[MAX_HELD];
    int memory_count, handle_count, matrix_count;
} trial;

/* Evaluates to whether the call succeeded. With `starved`, it is first made to fail at each of its
 * allocations in turn. */
#define CALL(t, call)                                                                              \
    __extension__({                                                                                \
        if ((t)->status == VOXEN_OK)                                                               \
            for (trial_begin_call(t); trial_must_retry((t), (call));) {                            \
            }                                                                                      \
        (t)->status == VOXEN_OK;                                                                   \
    })
void trial_begin_call(trial *t);
bool trial_must_retry(trial *t, voxen_status status);
void trial_complain(trial *t, const char *format, ...) CLI_PRINTF(2);

/* Zeroed, and kept until trial_free(). Running out of memory ends the program. */
values trial_values(trial *t, int64_t rows, int64_t cols);

static inline double *row_of(values host, int64_t row)
{
    return host.data + row * host.cols;
}

static inline voxen_matrix host_view(values host)
{
    return voxen_host_matrix(host.data, host.rows, host.cols, VOXEN_F64);
}

/* Each hands a handle, which may be null, to the trial, and returns it. */
voxen_map *hold_map(trial *t, voxen_map *map);
voxen_point_map *hold_point_map(trial *t, voxen_point_map *point_map);
voxen_kernel_map *hold_kernel_map(trial *t, voxen_kernel_map *kernel_map);

/* `dtype` is the target's; the other roles make floating-point features f64. */
tensor trial_output(trial *t, int64_t rows, int64_t cols, voxen_dtype dtype);
tensor trial_output_like(trial *t, const tensor *like);

/* An output that starts with these values. */
tensor trial_fill(trial *t, values host, voxen_dtype dtype);

/* In exactly this type, in every role. */
tensor trial_upload(trial *t, values host, voxen_dtype dtype);

typedef enum input_kind {
    INPUT_TERM,
    INPUT_SELECTOR, /* Decides a maximum, so it keeps its signs in every role. It has many ties. */
    INPUT_DIVISOR,  /* Stays away from zero. */
} input_kind;

/* Random values that every type holds exactly. */
values trial_draw(trial *t, int64_t rows, int64_t cols, input_kind kind);
tensor trial_input(trial *t, int64_t rows, int64_t cols, voxen_dtype dtype, input_kind kind);
tensor trial_features(trial *t, int64_t rows, int64_t cols);

values trial_download(trial *t, const voxen_matrix *matrix);

/* Downloads a result, checks its padding, and keeps it to be compared. */
void trial_record(trial *t, const char *name, tensor *result, tolerance bound);

/* Likewise for a view that the library owns. */
values trial_record_view(trial *t, const char *name, const voxen_matrix *view, tolerance bound);
values trial_record_map(trial *t, voxen_map *map);

/* Keeps values that are on the host already. */
void trial_record_values(trial *t, const char *name, values host, voxen_dtype dtype,
                         tolerance bound);

int64_t trial_rows(trial *t, voxen_map *map);

/* The first two give back device memory; the last, everything. */
void trial_free_matrices(trial *t);
void trial_free_handles(trial *t);
void trial_free(trial *t);

/* clouds.c: `rows` coordinates of the case's kind, and points near those of a map. */
values draw_coordinates(trial *t, int64_t rows);
tensor draw_points_near(trial *t, values coordinates, int64_t count, const int32_t *tensor_stride,
                        double voxel_size);

/* networks.c: a random graph for a map of that many rows, with its parameters. The caller destroys
 * it. */
voxen_net *draw_network(trial *t, int64_t rows);

/* norms.c: a batch norm on its running values, with or without a residual and a ReLU. */
typedef struct norm_layer {
    tensor weight, bias, mean, variance, residual;
    voxen_batch_norm_layer layer;
} norm_layer;

norm_layer draw_norm(trial *t, int64_t rows, int64_t channels);

/* oracles.c: checks of the reference's role that share nothing with the library. */

/* For a linear operator, <out - bias, grad_out> = <in, grad_in>. `bias` may be null. */
void check_adjoint(trial *t, const tensor *out, const tensor *bias, const tensor *grad_out,
                   const tensor *in, const tensor *grad_in);

/* Applies the layer's formula to `in`. */
void check_normalised(trial *t, const norm_layer *norm, values out, values in);

typedef struct windowed {
    voxen_window window;
    voxen_kernel_map *kernel_map;
    values in_sites, out_sites;
} windowed;

/* Slides the window over a dense grid, if the input is compact enough. With `kernel`, which is
 * [volume * in, out] or [volume, channels], it convolves; otherwise it pools. */
void check_on_grid(trial *t, const windowed *layer, values out, values in, const values *kernel,
                   const tensor *bias);

/* The operators. Each returns the map that the next one works on. */
typedef voxen_map *fuzz_operator(trial *t, voxen_map *map);
fuzz_operator fuzz_conv, fuzz_conv_norm, fuzz_channelwise, fuzz_pool;
fuzz_operator fuzz_batch_norm, fuzz_activation, fuzz_graph, fuzz_rows;
fuzz_operator fuzz_order, fuzz_attention, fuzz_search, fuzz_frame;
fuzz_operator fuzz_global_pool, fuzz_broadcast, fuzz_instance_norm, fuzz_quantize, fuzz_splat,
    fuzz_interpolate, fuzz_spmm, fuzz_prune, fuzz_union, fuzz_dense;

#endif
