/* Element-wise functions in kernels. */
#pragma once

#include "cuda/toolkit/numbers.cuh"

namespace voxen {

/* Out of line, so that a kernel has one copy of all the functions and not one for each element. */
template <class W>
__device__ __noinline__ VOXEN_DEFINE_ACTIVATION(evaluate, W);

template <class W>
__device__ W value_at(const voxen_activation &f, W x)
{
    return evaluate<W>(f.function, x, W(f.a), W(f.b), false);
}

template <class W>
__device__ W slope_at(const voxen_activation &f, W x)
{
    return evaluate<W>(f.function, x, W(f.a), W(f.b), true);
}

} // namespace voxen
