/* Element types on the host. Conversions round to nearest even, once, and keep NaN and infinity. */
#ifndef VOXEN_CORE_DTYPE_H
#define VOXEN_CORE_DTYPE_H

#include "voxen/base.h"

#ifdef __cplusplus
extern "C" {
#endif

static inline bool voxen_is_float(voxen_dtype dtype)
{
    return dtype == VOXEN_F32 || dtype == VOXEN_F16 || dtype == VOXEN_BF16 || dtype == VOXEN_F64;
}

/* The type in which sums of `dtype` are kept. */
static inline voxen_dtype voxen_wide_dtype(voxen_dtype dtype)
{
    return dtype == VOXEN_F64 ? VOXEN_F64 : VOXEN_F32;
}

float voxen_f16_to_float(uint16_t bits);
float voxen_bf16_to_float(uint16_t bits);
uint16_t voxen_f16_from_double(double value);
uint16_t voxen_bf16_from_double(double value);

/* Element `index` of a floating-point array in host memory. */
double voxen_load(const void *data, voxen_dtype dtype, int64_t index);
void voxen_store(void *data, voxen_dtype dtype, int64_t index, double value);

#ifdef __cplusplus
}
#endif

#endif
