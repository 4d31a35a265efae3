/* Element-wise functions. Each gives its value and its slope together. */
#include "ref/ref.h"

#include <math.h>

typedef struct tangent {
    double value, slope;
} tangent;

static tangent logistic(double x)
{
    const double decay = exp(-fabs(x));
    return (tangent){(x < 0 ? decay : 1) / (1 + decay), decay / (1 + decay) / (1 + decay)};
}

static tangent normal_distribution(double x)
{
    return (tangent){0.5 * erfc(x / -sqrt(2)), exp(-0.5 * x * x) / sqrt(2 * M_PI)};
}

/* x times a gate, by the product rule. */
static tangent gated(double x, tangent gate)
{
    return (tangent){x * gate.value, gate.value + x * gate.slope};
}

static tangent softplus(double x, double sharpness, double threshold)
{
    const double sharpened = sharpness * x;
    if (sharpened > threshold)
        return (tangent){x, 1};
    return (tangent){(fmax(sharpened, 0) + log1p(exp(-fabs(sharpened)))) / sharpness,
                     logistic(sharpened).value};
}

static tangent clamp(double x, double lowest, double highest)
{
    if (x > lowest && x < highest)
        return (tangent){x, 1};
    if (x < lowest)
        return (tangent){lowest, 0};
    return (tangent){x > highest ? highest : x, 0};
}

static tangent evaluate(voxen_function function, double x, double a, double b)
{
    switch (function) {
    case VOXEN_SIGMOID:
        return logistic(x);
    case VOXEN_TANH:
        return (tangent){tanh(x), 4 * logistic(2 * x).slope};
    case VOXEN_LEAKY_RELU:
        return x > 0 ? (tangent){x, 1} : (tangent){a * x, a};
    case VOXEN_ELU:
        return x > 0 ? (tangent){x, 1} : (tangent){a * expm1(x), a * exp(x)};
    case VOXEN_GELU:
        return gated(x, normal_distribution(x));
    case VOXEN_SILU:
        return gated(x, logistic(x));
    case VOXEN_SOFTPLUS:
        return softplus(x, a, b);
    case VOXEN_CLAMP:
        return clamp(x, a, b);
    case VOXEN_STEP:
        return (tangent){x > a ? 1 : x == a ? b : 0, 0};
    default:
        return (tangent){a * x + b, a};
    }
}

voxen_status voxen_ref_activate(voxen_context *ctx, const voxen_activation *job)
{
    (void)ctx;
    for (int64_t row = 0; row < job->out->rows; row++) {
        for (int64_t col = 0; col < job->out->cols; col++) {
            const tangent at =
                evaluate(job->function, voxen_ref_get(job->in, row, col), job->a, job->b);
            voxen_ref_set(job->out, row, col,
                          job->grad_out ? voxen_ref_get(job->grad_out, row, col) * at.slope
                                        : at.value);
        }
    }
    return VOXEN_OK;
}
