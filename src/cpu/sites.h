/* Coordinates and tensor strides. */
#ifndef VOXEN_CPU_SITES_H
#define VOXEN_CPU_SITES_H

#include "cpu/cpu.h"

/* Rounds down to a tensor stride. The two coordinates may be the same. False if the result is no
 * int32. */
bool voxen_snap(int32_t *snapped, const int32_t *coord, const int32_t *tensor_stride, int32_t dims);

#endif
