/* For functions that the host back ends and CUDA kernels share. */
#ifndef VOXEN_CORE_PORTABLE_H
#define VOXEN_CORE_PORTABLE_H

#ifdef __CUDACC__
#define VOXEN_PORTABLE __device__ inline
#define VOXEN_EVERYWHERE __host__ __device__ inline /* On the host of a CUDA file too. */
#else
#define VOXEN_PORTABLE static inline
#define VOXEN_EVERYWHERE static inline
#endif

#endif
