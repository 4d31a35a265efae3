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

/* GELU for 16-bit results, in a tenth of the instructions. The share of a normal distribution
 * beyond |x| is 2 to the power of a polynomial, within 4e-5 of itself or 2e-8. As in PyTorch,
 * minus infinity gives NaN. */
class ShortGelu {
public:
    __device__ explicit ShortGelu(float x) : x_(x), size_(fabsf(fminf(x, 9)))
    {
        float power = -0.00038130028F;
#pragma unroll
        for (const float next :
             {0.0063851872F, -0.050008613F, -0.46185855F, -1.1501691F, -1.0000523F})
            power = fmaf(power, size_, next);
        tail_ = power_of_two(power);
    }

    __device__ float value() const
    {
        return fmaf(-size_, tail_, max_or_nan(x_, 0));
    }

    __device__ float slope() const
    {
        const float density = power_of_two(fmaf(x_ * -0.72134752F, x_, -1.3257481F));
        const float below_zero = fmaf(-size_, density, tail_);
        return x_ > 0 ? 1 - below_zero : below_zero;
    }

private:
    float x_, size_, tail_;
};

/* Kernels for the common functions are spared the others' registers. */
enum class Function { RELU, SHORT_GELU, ANY };

/* Calls `work` with the constant for a function on values of type T. Null counts as ReLU. */
template <class T, class Work>
voxen_status with_function(const voxen_activation *activation, Work work)
{
    if (!voxen_is_other_than_relu(activation))
        return work(std::integral_constant<Function, Function::RELU>());
    if constexpr (sizeof(T) == 2)
        if (activation->function == VOXEN_GELU)
            return work(std::integral_constant<Function, Function::SHORT_GELU>());
    return work(std::integral_constant<Function, Function::ANY>());
}

} // namespace voxen
