#include "core/dtype.h"

#include <math.h>
#include <string.h>

/* A 16-bit floating-point format: one sign bit, then the exponent, then the fraction. */
typedef struct half_format {
    int fraction_bits;
    int bias;
} half_format;

static const half_format F16 = {10, 15};
static const half_format BF16 = {7, 127};

enum { HALF_SIGN = 0x8000, DOUBLE_FRACTION_BITS = 52, DOUBLE_BIAS = 1023 };

size_t voxen_dtype_size(voxen_dtype dtype)
{
    switch (dtype) {
    case VOXEN_F16:
    case VOXEN_BF16:
        return 2;
    case VOXEN_F32:
    case VOXEN_I32:
        return 4;
    case VOXEN_F64:
        return 8;
    }
    return 0;
}

const char *voxen_dtype_name(voxen_dtype dtype)
{
    switch (dtype) {
    case VOXEN_F32:
        return "f32";
    case VOXEN_F16:
        return "f16";
    case VOXEN_BF16:
        return "bf16";
    case VOXEN_F64:
        return "f64";
    case VOXEN_I32:
        return "i32";
    }
    return "unknown";
}

static float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float voxen_f16_to_float(uint16_t bits)
{
    const uint32_t sign = (uint32_t)(bits & HALF_SIGN) << 16;
    const uint32_t exponent = (bits >> 10) & 0x1f;
    const uint32_t fraction = bits & 0x3ff;
    if (exponent == 0)
        return (sign ? -0x1p-24f : 0x1p-24f) * (float)fraction;
    const uint32_t rebiased = exponent == 0x1f ? 0xff : exponent + (127 - 15);
    return float_from_bits(sign | rebiased << 23 | fraction << 13);
}

float voxen_bf16_to_float(uint16_t bits)
{
    return float_from_bits((uint32_t)bits << 16);
}

static uint16_t narrow(double value, half_format format)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint64_t sign = (bits >> 48) & HALF_SIGN;
    const uint64_t infinity = (uint64_t)(2 * format.bias + 1) << format.fraction_bits;
    if (isnan(value))
        return (uint16_t)(sign | infinity | 1u << (format.fraction_bits - 1));

    const uint64_t leading_one = UINT64_C(1) << DOUBLE_FRACTION_BITS;
    const uint64_t significand = leading_one | (bits & (leading_one - 1));
    int exponent = (int)((bits >> DOUBLE_FRACTION_BITS) & 0x7ff) - DOUBLE_BIAS + format.bias;
    int dropped = DOUBLE_FRACTION_BITS - format.fraction_bits;
    if (exponent < 1) {
        dropped += 1 - exponent;
        exponent = 1;
    }
    if (dropped > DOUBLE_FRACTION_BITS + 1)
        return (uint16_t)sign;

    const uint64_t odd = (significand >> dropped) & 1;
    const uint64_t rounded = (significand + (UINT64_C(1) << (dropped - 1)) - 1 + odd) >> dropped;
    /* The leading one, and any carry from rounding, add to the exponent. */
    const uint64_t magnitude = ((uint64_t)(exponent - 1) << format.fraction_bits) + rounded;
    return (uint16_t)(sign | (magnitude < infinity ? magnitude : infinity));
}

uint16_t voxen_f16_from_double(double value)
{
    return narrow(value, F16);
}

uint16_t voxen_bf16_from_double(double value)
{
    return narrow(value, BF16);
}

double voxen_load(const void *data, voxen_dtype dtype, int64_t index)
{
    switch (dtype) {
    case VOXEN_F16:
        return voxen_f16_to_float(((const uint16_t *)data)[index]);
    case VOXEN_BF16:
        return voxen_bf16_to_float(((const uint16_t *)data)[index]);
    case VOXEN_F64:
        return ((const double *)data)[index];
    default:
        return ((const float *)data)[index];
    }
}

void voxen_store(void *data, voxen_dtype dtype, int64_t index, double value)
{
    switch (dtype) {
    case VOXEN_F16:
        ((uint16_t *)data)[index] = narrow(value, F16);
        break;
    case VOXEN_BF16:
        ((uint16_t *)data)[index] = narrow(value, BF16);
        break;
    case VOXEN_F64:
        ((double *)data)[index] = value;
        break;
    default:
        ((float *)data)[index] = (float)value;
    }
}
