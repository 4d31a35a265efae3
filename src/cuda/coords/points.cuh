/* From a point to its coordinate. */
#pragma once

#include "cuda/coords/coords.cuh"
#include "cuda/toolkit/numbers.cuh"

namespace voxen {

/* From 0 to `step` - 1; `x` itself if that is 0. */
__device__ inline int32_t modulo(int32_t x, int32_t step)
{
    if ((step & (step - 1)) == 0)
        return x & (step - 1);
    const int32_t rest = x % step;
    return rest < 0 ? rest + step : rest;
}

/* Rounds down to a tensor stride; to 0 if that is 0. */
template <int WIDTH>
__device__ Site snap(Coord<WIDTH> &coord, const int32_t *tensor_stride)
{
    bool beyond = false;
#pragma unroll
    for (int axis = 0; axis < WIDTH - 1; axis++) {
        const int32_t step = tensor_stride[axis], x = coord.at[1 + axis];
        const int64_t snapped = (int64_t)x - modulo(x, step);
        beyond |= snapped < INT32_MIN;
        coord.at[1 + axis] = (int32_t)snapped;
    }
    return beyond ? Site::BEYOND_INT32 : Site::FOUND;
}

struct Points {
    Rows points;
    voxen_dtype dtype;
    voxen_voxelizer voxelizer;
    static constexpr int per_row = 1;

    /* In voxels, before rounding down. */
    template <class T>
    __device__ T position(int32_t row, int col) const
    {
        const T value = *points.at<T>(row, col);
        return col == 0 ? rint(value) : value / T(voxelizer.voxel_size[col - 1]);
    }

    __device__ double exact_position(int32_t row, int col) const
    {
        return dtype == VOXEN_I32   ? *points.at<int32_t>(row, col)
               : dtype == VOXEN_F32 ? (double)position<float>(row, col)
                                    : position<double>(row, col);
    }

    template <class T>
    __device__ bool voxelize(int32_t &cell, int32_t row, int col) const
    {
        const T whole = floor(position<T>(row, col));
        cell = (int32_t)whole;
        return whole >= T(INT32_MIN) && whole < -T(INT32_MIN);
    }

    template <int WIDTH>
    __device__ Site get(Coord<WIDTH> &coord, const int32_t *tensor_stride, int dims,
                        int32_t row) const
    {
        bool fits = true;
#pragma unroll
        for (int col = 0; col < WIDTH; col++) {
            if (col > dims)
                coord.at[col] = 0;
            else if (dtype == VOXEN_I32)
                coord.at[col] = *points.at<int32_t>(row, col);
            else if (dtype == VOXEN_F32)
                fits &= voxelize<float>(coord.at[col], row, col);
            else
                fits &= voxelize<double>(coord.at[col], row, col);
            if (voxelizer.bounded && col <= dims)
                fits &= coord.at[col] >= 0 && coord.at[col] < voxelizer.extent[col];
        }
        if (!fits)
            return Site::BEYOND_INT32;
        if (voxelizer.most_rows && coord.at[0] == VOXEN_PADDING_BATCH)
            return Site::ABSENT;
        return voxelizer.snap ? snap(coord, tensor_stride) : Site::FOUND;
    }
};

} // namespace voxen
