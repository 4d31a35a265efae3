/* Element types on the device, vectors of them, and choosing a template by a voxen_dtype. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <initializer_list>
#include <type_traits>

#include "cuda/toolkit/launch.cuh"

namespace voxen {

using f16 = __half;
using bf16 = __nv_bfloat16;

constexpr int VECTOR_BYTES = 16;

template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

/* Calls `work` with a value of the type. */
template <class Work>
voxen_status with_16_bit_type(voxen_dtype dtype, Work work)
{
    return dtype == VOXEN_F16 ? work(f16()) : work(bf16());
}

template <class Work>
voxen_status with_wide_type(voxen_dtype dtype, Work work)
{
    return dtype == VOXEN_F64 ? work(double()) : work(float());
}

template <class Work>
voxen_status with_type(voxen_dtype dtype, Work work)
{
    return voxen_dtype_size(dtype) == 2 ? with_16_bit_type(dtype, work)
                                        : with_wide_type(dtype, work);
}

/* Rounds two values with one instruction. */
__device__ inline void round_pair(f16 *to, float first, float second)
{
    const __half2 pair = __floats2half2_rn(first, second);
    to[0] = pair.x, to[1] = pair.y;
}

__device__ inline void round_pair(bf16 *to, float first, float second)
{
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    to[0] = pair.x, to[1] = pair.y;
}

template <class T>
__device__ uint32_t pack_pair(float first, float second)
{
    T pair[2];
    round_pair(pair, first, second);
    uint32_t word;
    memcpy(&word, pair, sizeof word);
    return word;
}

/* N wide values that are stored as one aligned run of T. */
template <class T, int N>
struct Values {
    using Element = T;
    static constexpr int COUNT = N;
    struct alignas(N * sizeof(T)) Stored {
        T at[N];
    };

    Wide<T> at[N];

    __device__ static Values load(const T *from)
    {
        const Stored stored = *reinterpret_cast<const Stored *>(from);
        Values values;
#pragma unroll
        for (int i = 0; i < N; i++)
            values.at[i] = Wide<T>(stored.at[i]);
        return values;
    }

    /* Zeros unless `wanted`. The values are not converted, so the load can still be under way. */
    __device__ static Stored load_if(bool wanted, const T *from)
    {
        Stored stored{};
        if constexpr (sizeof(Stored) == VECTOR_BYTES) {
            const uint4 bits = load_vector_if(wanted, from);
            memcpy(static_cast<void *>(&stored), &bits, sizeof bits);
        } else if (wanted) {
            stored = *reinterpret_cast<const Stored *>(from);
        }
        return stored;
    }

    __device__ void add_product(const Stored &left, const Stored &right)
    {
#pragma unroll
        for (int i = 0; i < N; i++)
            at[i] = fma(Wide<T>(left.at[i]), Wide<T>(right.at[i]), at[i]);
    }

    /* From wide values of any alignment, or `otherwise` if there are none. */
    __device__ static Values per_column(const void *from, int64_t col, Wide<T> otherwise)
    {
        Values values;
        const Wide<T> *first = static_cast<const Wide<T> *>(from) + col;
        if (N > 1 && from && (uintptr_t)first % VECTOR_BYTES == 0) {
#pragma unroll
            for (int i = 0; i < (int)sizeof values / VECTOR_BYTES; i++) {
                const uint4 bits = reinterpret_cast<const uint4 *>(first)[i];
                memcpy(reinterpret_cast<char *>(&values) + i * VECTOR_BYTES, &bits, sizeof bits);
            }
            return values;
        }
#pragma unroll
        for (int i = 0; i < N; i++)
            values.at[i] = from ? first[i] : otherwise;
        return values;
    }

    __device__ Stored rounded() const
    {
        Stored stored;
#pragma unroll
        for (int i = 0; i < N; i++) {
            if constexpr (sizeof(T) > 2 || N == 1)
                stored.at[i] = T(at[i]);
            else if (i % 2 == 0)
                round_pair(stored.at + i, at[i], at[i + 1]);
        }
        return stored;
    }

    __device__ void store(T *to) const
    {
        *reinterpret_cast<Stored *>(to) = rounded();
    }
};

/* Calls `work` with Values of the type: whole vectors, or single elements. */
template <class Work>
voxen_status with_values(voxen_dtype dtype, bool in_vectors, Work work)
{
    return with_type(dtype, [&](auto element) {
        using T = decltype(element);
        return in_vectors ? work(Values<T, VECTOR_BYTES / sizeof(T)>()) : work(Values<T, 1>());
    });
}

/* Widths such as 36 and 252 leave rows of 16-bit values aligned to half a vector. */
enum class Access { BY_ELEMENT, BY_HALF_VECTOR, BY_VECTOR };

/* The widest that suits them all. Any may be null. */
inline Access access_to(std::initializer_list<const voxen_matrix *> matrices)
{
    size_t bytes = 0;
    for (const voxen_matrix *matrix : matrices)
        bytes |= voxen_cuda_row_bits(matrix);
    return bytes % VECTOR_BYTES == 0         ? Access::BY_VECTOR
           : bytes % (VECTOR_BYTES / 2) == 0 ? Access::BY_HALF_VECTOR
                                             : Access::BY_ELEMENT;
}

template <class Work>
voxen_status with_values(voxen_dtype dtype, Access access, Work work)
{
    if (access != Access::BY_HALF_VECTOR || voxen_dtype_size(dtype) != 2)
        return with_values(dtype, access == Access::BY_VECTOR, work);
    return with_16_bit_type(dtype, [&](auto element) {
        return work(Values<decltype(element), VECTOR_BYTES / 2 / sizeof element>());
    });
}

/* The rows of a matrix. Null stands for an absent one. */
struct Rows {
    void *data;
    int64_t stride;

    Rows() = default;
    Rows(const voxen_matrix *matrix)
        : data(matrix ? matrix->data : nullptr), stride(matrix ? matrix->stride : 0)
    {
    }

    template <class T>
    __device__ T *at(int64_t row, int64_t col) const
    {
        return static_cast<T *>(data) + row * stride + col;
    }

    template <class V>
    __device__ V load(int64_t row, int64_t col) const
    {
        return V::load(at<typename V::Element>(row, col));
    }

    template <class V>
    __device__ void store(int64_t row, int64_t col, const V &values) const
    {
        values.store(at<typename V::Element>(row, col));
    }
};

/* For arrays whose type is known only at run time. Each rounds once, straight to the result. */
template <class To>
__device__ To load_as(const void *data, voxen_dtype dtype, int64_t index)
{
    switch (dtype) {
    case VOXEN_F32:
        return To(static_cast<const float *>(data)[index]);
    case VOXEN_F16:
        return To(float(static_cast<const f16 *>(data)[index]));
    case VOXEN_BF16:
        return To(float(static_cast<const bf16 *>(data)[index]));
    default:
        return To(static_cast<const double *>(data)[index]);
    }
}

template <class From>
__device__ void store_as(void *data, voxen_dtype dtype, int64_t index, From value)
{
    switch (dtype) {
    case VOXEN_F32:
        static_cast<float *>(data)[index] = float(value);
        break;
    case VOXEN_F16:
        static_cast<f16 *>(data)[index] = f16(value);
        break;
    case VOXEN_BF16:
        static_cast<bf16 *>(data)[index] = bf16(value);
        break;
    default:
        static_cast<double *>(data)[index] = value;
    }
}

/* Within two units in the last place. */
__device__ inline float power_of_two(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* One instruction from sm_80 on. `b` is a number. */
__device__ inline float max_or_nan(float a, float b)
{
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a < b ? b : a;
#endif
}

/* Passes NaN on, as fmax would not. */
template <class W>
__device__ W rectified(W value)
{
    return value < 0 ? W(0) : value;
}

/* Raises two 16-bit values to at least two others. NaN counts as the largest. */
template <class T>
__device__ void raise_pair(T *values, T first, T second)
{
#if __CUDA_ARCH__ >= 800
    using Pair = std::conditional_t<std::is_same_v<T, f16>, __half2, __nv_bfloat162>;
    const Pair pair = __hmax2_nan(Pair(values[0], values[1]), Pair(first, second));
    values[0] = pair.x, values[1] = pair.y;
#else
    const auto larger = [](float a, float b) { return a < b || b != b ? b : a; };
    round_pair(values, larger(values[0], first), larger(values[1], second));
#endif
}

/* ReLU on two values at once. It passes NaN on. */
template <class T>
__device__ void rectify_pair(T *values)
{
    raise_pair(values, T(0.F), T(0.F));
}

} // namespace voxen
