/* For functions that the host back ends and CUDA kernels share. */
#ifndef VOXEN_CORE_PORTABLE_H
#define VOXEN_CORE_PORTABLE_H

#ifdef __CUDACC__
#define VOXEN_PORTABLE __device__ inline
#else
#define VOXEN_PORTABLE static inline
#endif

#endif
