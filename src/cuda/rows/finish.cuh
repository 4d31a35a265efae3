/* A voxen_epilogue in kernels that sweep rows. */
#pragma once

#include "cuda/rows/activation.cuh"
#include "cuda/rows/sweep.cuh"

namespace voxen {

struct RowEpilogue {
    Rows residual;
    const void *scale, *shift;
    bool activates;
    voxen_activation activation;

    RowEpilogue(const voxen_epilogue *given)
        : residual(given->residual), scale(given->scale), shift(given->shift),
          activates(given->activation != nullptr),
          activation(activates ? *given->activation : voxen_activation{})
    {
    }

    template <Function FUNCTION, class W>
    __device__ W activated(W value) const
    {
        if constexpr (FUNCTION == Function::ANY)
            return activates ? value_at(activation, value) : value;
        else if constexpr (FUNCTION == Function::SHORT_GELU)
            return ShortGelu(value).value();
        else
            return activates ? rectified(value) : value;
    }
};

/* For a thread's vector of columns. */
template <class V, Function FUNCTION>
class Finisher {
public:
    using W = Wide<typename V::Element>;

    /* Adding minus zero changes nothing, not even the sign of a zero. */
    __device__ Finisher(const RowEpilogue &epilogue, int64_t col)
        : epilogue_(epilogue), scale_(V::per_column(epilogue.scale, col, 1)),
          shift_(V::per_column(epilogue.shift, col, -0.0))
    {
    }

    __device__ W operator()(int i, W value, W residual) const
    {
        value = fma(value, scale_.at[i], shift_.at[i]);
        return epilogue_.activated<FUNCTION>(epilogue_.residual.data ? value + residual : value);
    }

private:
    const RowEpilogue &epilogue_;
    const V scale_, shift_;
};

} // namespace voxen
