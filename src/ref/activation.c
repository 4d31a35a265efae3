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

/* Hendrycks and Gimpel's approximation of it. */
static tangent tanh_distribution(double x)
{
    const double scale = sqrt(2 / M_PI), cubic = 0.044715;
    const double t = tanh(scale * (x + cubic * pow(x, 3)));
    return (tangent){(1 + t) / 2, (1 - t * t) / 2 * scale * (1 + 3 * cubic * x * x)};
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
    case VOXEN_GELU_TANH:
        return gated(x, tanh_distribution(x));
    case VOXEN_RELU:
        return clamp(x, 0, INFINITY);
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

double voxen_ref_activate(const voxen_activation *activation, double x)
{
    return evaluate(activation->function, x, activation->a, activation->b).value;
}

voxen_status voxen_ref_activation_gradient(voxen_context *ctx, const voxen_activation_gradient *job)
{
    (void)ctx;
    const voxen_activation f = job->activation;
    for (int64_t row = 0; row < job->in->rows; row++) {
        for (int64_t col = 0; col < job->in->cols; col++) {
            const double x = voxen_ref_get(job->in, row, col);
            const double given = voxen_ref_get(job->grad_out, row, col);
            if (f.function == VOXEN_RELU)
                voxen_ref_set(job->grad_in, row, col, x > 0 ? given : 0);
            else
                voxen_ref_set(job->grad_in, row, col,
                              given * evaluate(f.function, x, f.a, f.b).slope);
        }
    }
    return VOXEN_OK;
}
