/* Rotating axial heads. Each axis gets a vector of its own, with a pair of channels in each word
 * but the last. Scores do not depend on the channels' order. */
#pragma once

#include "cuda/attention/attention.h"
#include "cuda/toolkit/numbers.cuh"

namespace voxen {

constexpr int AXIS_PAIRS = VOXEN_AXIS_PAIRS, AXIS_CHANNELS = 2 * AXIS_PAIRS;

struct PairTurn {
    float cosine, sine;

    template <class T>
    __device__ uint32_t operator()(T low, T high) const
    {
        return pack_pair<T>(fmaf(low, cosine, float(high) * -sine),
                            fmaf(high, cosine, float(low) * sine));
    }
};

/* A row's position along one axis. It and its turns are sums of two floats, since most cards are
 * slow at doubles. */
class AxisPosition {
public:
    __device__ static int32_t site_of(const voxen_axis_rotation &by, int32_t row)
    {
        return load_if(by.sites, by.sites + row, row);
    }

    __device__ AxisPosition(const voxen_axis_rotation &by, int32_t site, int axis)
    {
        constexpr int32_t LOW_BITS = 0x7f;
        const int32_t bits = __ldg(by.positions + site * by.stride + axis);
        high_ = by.is_whole ? float(bits & ~LOW_BITS) : __int_as_float(bits);
        low_ = by.is_whole ? float(bits & LOW_BITS) : 0;
    }

    __device__ PairTurn turn(float2 per_unit, float factor = 1) const
    {
        const float turns = __fmul_rn(high_, per_unit.x);
        const float rest =
            fmaf(low_, per_unit.x, fmaf(high_, per_unit.y, fmaf(high_, per_unit.x, -turns)));
        const float angle = (turns - rintf(turns + rest) + rest) * float(2 * M_PI);
        return {factor * __cosf(angle), factor * __sinf(angle)};
    }

private:
    float high_, low_;
};

} // namespace voxen
