/* Facts about tensor strides. */
#ifndef VOXEN_COORDS_STRIDE_H
#define VOXEN_COORDS_STRIDE_H

#include "core/maps.h"

/* Whether floor(x / t) * t can fall below int32. It cannot if t is a power of two, so that only
 * other strides have to wait for their result before they can report success. */
static inline bool voxen_snap_can_overflow(const voxen_coord_set *set)
{
    for (int axis = 0; axis < set->dims; axis++)
        if (set->tensor_stride[axis] & (set->tensor_stride[axis] - 1))
            return true;
    return false;
}

#endif
