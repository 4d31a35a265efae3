/* Element-wise functions and their slopes, for the CPU and the CUDA back end alike. */
#ifndef VOXEN_CORE_ACTIVATION_H
#define VOXEN_CORE_ACTIVATION_H

#include "voxen/base.h"

#include <math.h>

/* The numbers are part of the model format. a and b are the constants. */
typedef enum voxen_function {
    VOXEN_LINEAR = 0, /* a x + b */
    VOXEN_SIGMOID = 1,
    VOXEN_TANH = 2,
    VOXEN_LEAKY_RELU = 3, /* With the slope a below zero. */
    VOXEN_ELU = 4,        /* a (e^x - 1) below zero. */
    VOXEN_GELU = 5,
    VOXEN_SILU = 6,
    VOXEN_SOFTPLUS = 7, /* ln(1 + e^(a x)) / a, and x where a x > b. */
    VOXEN_CLAMP = 8,    /* To [a, b]. */
    VOXEN_STEP = 9,     /* 1 above a, b at a, and else 0. */
    VOXEN_GELU_TANH = 10,
    VOXEN_RELU, /* Files have an operator for it, and no number. */
} voxen_function;

typedef struct voxen_activation {
    voxen_function function;
    double a, b;
} voxen_activation;

/* ReLU has paths of its own in most kernels. `activation` may be null, for none. */
static inline bool voxen_is_relu(const voxen_activation *activation)
{
    return activation && activation->function == VOXEN_RELU;
}

static inline bool voxen_is_other_than_relu(const voxen_activation *activation)
{
    return activation && activation->function != VOXEN_RELU;
}

/* grad_in = grad_out * f'(in). All have one type and shape, and the gradients may be one matrix.
 * ReLU gives grad_out where in > 0 and else exactly 0, so `in` may as well be its output. */
typedef struct voxen_activation_gradient {
    const voxen_matrix *grad_in;
    const voxen_matrix *grad_out;
    const voxen_matrix *in;
    voxen_activation activation;
} voxen_activation_gradient;

/* Defines `name`, which gives f(x) or f'(x) in the type T. */
#define VOXEN_DEFINE_ACTIVATION(name, T)                                                           \
    T name(voxen_function function, T x, T a, T b, bool slope)                                     \
    {                                                                                              \
        T share;                                                                                   \
        switch (function) {                                                                        \
        case VOXEN_SIGMOID:                                                                        \
            share = 1 / (1 + exp(-x));                                                             \
            return slope ? share * (1 - share) : share;                                            \
        case VOXEN_TANH:                                                                           \
            share = tanh(x);                                                                       \
            return slope ? 1 - share * share : share;                                              \
        case VOXEN_LEAKY_RELU:                                                                     \
            return (x > 0 ? 1 : a) * (slope ? 1 : x);                                              \
        case VOXEN_ELU:                                                                            \
            return x > 0 ? (slope ? 1 : x) : a * (slope ? exp(x) : expm1(x));                      \
        case VOXEN_GELU:                                                                           \
            share = erfc(-x * (T)M_SQRT1_2) / 2;                                                   \
            return slope ? share + x * exp(-x * x / 2) * (T)(M_2_SQRTPI * M_SQRT1_2 / 2)           \
                         : x * share;                                                              \
        case VOXEN_GELU_TANH: /* (1 + tanh u) / 2 is the logistic function of 2 u. */              \
            a = (T)(M_2_SQRTPI * M_SQRT2), b = a * (T)0.044715 * x * x;                            \
            share = 1 / (1 + exp(-x * (a + b)));                                                   \
            if (slope && share > 0 && share < 1)                                                   \
                return share * (1 + x * (1 - share) * (a + 3 * b));                                \
            return slope ? share : x * share;                                                      \
        case VOXEN_RELU:                                                                           \
            return slope ? (T)(x > 0) : x < 0 ? 0 : x;                                             \
        case VOXEN_SILU:                                                                           \
            share = 1 / (1 + exp(-x));                                                             \
            return slope ? share * (1 + x * (1 - share)) : x * share;                              \
        case VOXEN_SOFTPLUS:                                                                       \
            if (a * x > b)                                                                         \
                return slope ? 1 : x;                                                              \
            return slope ? 1 / (1 + exp(-a * x)) : log1p(exp(a * x)) / a;                          \
        case VOXEN_CLAMP:                                                                          \
            return slope ? (T)(x > a && x < b) : x < a ? a : x > b ? b : x;                        \
        case VOXEN_STEP:                                                                           \
            return slope ? 0 : x == a ? b : (T)(x > a);                                            \
        default:                                                                                   \
            return slope ? a : a * x + b;                                                          \
        }                                                                                          \
    }

#endif
