/* Following a stencil from one coordinate. */
#ifndef VOXEN_CPU_STENCIL_H
#define VOXEN_CPU_STENCIL_H

#include "cpu/index.h"

/* Where offset j leads from `coord`, on each spatial axis. False if it leads between sites. */
static inline bool voxen_follow(int64_t *site, const int32_t *coord, const voxen_stencil *stencil,
                                int64_t j, int32_t dims)
{
    const int32_t *offset = stencil->offsets + j * dims;
    for (int32_t axis = 0; axis < dims; axis++) {
        const int64_t x = coord[1 + axis];
        const int64_t scale = stencil->scale[axis];
        if (!stencil->inverse) {
            site[axis] = x * scale + offset[axis];
            continue;
        }
        const int64_t scaled = x - offset[axis];
        site[axis] = scale == 1 ? scaled : scaled / scale;
        if (site[axis] * scale != scaled)
            return false;
    }
    return true;
}

/* False if the site lies beyond int32. */
static inline bool voxen_narrow(int32_t *coord, int32_t batch, const int64_t *site, int32_t dims)
{
    bool fits = true;
    coord[0] = batch;
    for (int32_t axis = 0; axis < dims; axis++) {
        coord[1 + axis] = (int32_t)site[axis];
        fits &= coord[1 + axis] == site[axis];
    }
    return fits;
}

#endif
