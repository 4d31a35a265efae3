/* The jobs of the primitives that normalise columns or rows. */
#ifndef VOXEN_CORE_NORMS_H
#define VOXEN_CORE_NORMS_H

#include "voxen/base.h"

/* A batch norm. All pointers are to [channels] values. */
typedef struct voxen_norm {
    voxen_dtype wide;            /* Of the results. */
    voxen_dtype parameter_dtype; /* Of the weight, the bias and their gradients. */
    voxen_dtype running_dtype;
    voxen_dtype input_bias_dtype;
    int32_t channels;
    double epsilon;
    double momentum;
    const void *weight;
    const void *bias;
    void *running_mean;
    void *running_var;
    const void *input_bias; /* Null, or the bias of the layer before, which `shift` takes in. */
    void *mean;             /* Results of norm_statistics(): */
    void *inv_std;          /* 1 / sqrt(biased variance + epsilon), */
    void *scale;            /* weight * inv_std, */
    void *shift;            /* bias - (mean - input_bias) * scale. */
} voxen_norm;

/* The backward pass of out = relu(norm(in) + residual). With g = grad_out where out > 0, else 0:
 * grad_residual = g, grad_bias = sum g, grad_weight = sum g * xhat, and grad_in = scale * g, or
 * with batch statistics scale * (g - mean(g) - xhat * mean(g * xhat)). Outputs overlap no input. */
typedef struct voxen_norm_gradient {
    const voxen_norm *norm; /* Only its types, its channels and its results are read. */
    bool batch_statistics;
    bool accumulate; /* Add to grad_weight and grad_bias. */
    const voxen_matrix *in;
    const voxen_matrix *out; /* Null without ReLU. */
    /* Whether `out` is what affine() made of `in` with the norm's scale and shift, and ReLU. */
    bool can_recompute_out;
    const voxen_matrix *grad_out;
    const voxen_matrix *grad_in;
    const voxen_matrix *grad_residual; /* May be null. */
    void *grad_weight;
    void *grad_bias;
} voxen_norm_gradient;

/* The steps of a batch norm over several processes, before and after they add up their sums. */
typedef enum voxen_joint_step {
    VOXEN_OFFER_MOMENTS,     /* `own` is the mean and the unbiased variance of the own rows. */
    VOXEN_SETTLE_STATISTICS, /* Fills the norm's results and moves its running values. */
    VOXEN_OFFER_GRADIENTS,   /* `own` is the gradients of the bias and of the weight. */
    VOXEN_SETTLE_GRADIENTS,  /* Then in * own[0] + own[1] is the gradient through the statistics. */
} voxen_joint_step;

/* The arrays of `sums`. The processes add up those before the centre, about which moments are
 * taken. All start as zeros, and a second offer moves the centre to the mean. */
enum { VOXEN_JOINT_ROWS, VOXEN_JOINT_FIRST, VOXEN_JOINT_SECOND, VOXEN_JOINT_CENTRE };

typedef struct voxen_joint_norm {
    voxen_joint_step step;
    voxen_norm norm;
    double rows;  /* This process's. */
    void *own[2]; /* [channels], wide. */
    double *sums; /* [VOXEN_JOINT_CENTRE + 1][channels] */
} voxen_joint_norm;

typedef enum voxen_row_function {
    VOXEN_STANDARDIZE, /* (x - mean) / sqrt(biased variance + epsilon) * weight + bias */
    VOXEN_SOFTMAX,
    VOXEN_LOG_SOFTMAX,
} voxen_row_function;

/* Applies a function to each of the `groups` equal runs of each row. With `grad_out`, `out` gets
 * the gradient of `in` instead. The three share a type and shape, and `out` overlaps no other. */
typedef struct voxen_row_norm {
    voxen_row_function function;
    int32_t groups;
    double epsilon;
    const void *weight; /* [cols], wide. Both may be null. */
    const void *bias;
    const voxen_matrix *out;
    const voxen_matrix *in;
    const voxen_matrix *grad_out;
    /* Wide, and may be null. It gets grad_out times the standardised `in`, whose columns add up to
     * the weight's gradient. */
    const voxen_matrix *weight_terms;
    const voxen_matrix *residual; /* Added to `out`, which it may be. May be null. */
    /* Null, or a forward job like this one without a residual, whose `in` is this one's `out`. Of
     * the primitives, only layer_norm() runs it too. */
    const struct voxen_row_norm *next;
} voxen_row_norm;

/* The gradients of such a job's weight and bias, as rows of any type. Either may be null. */
typedef struct voxen_row_sums {
    const voxen_matrix *weight, *bias;
    bool accumulate;
} voxen_row_sums;

#endif
