/* Bringing a layer's scales and shifts to shared memory. */
#pragma once

#include "cuda/gather/epilogue.cuh"
#include "cuda/toolkit/wgmma.cuh"

namespace voxen {

/* Three warps copy a layer's parameters to shared memory, and nobody waits before needing them.
 * Columns from `end` on get zeros. */
class ParameterStage {
public:
    static constexpr int THREADS = WARPGROUP - WARP;

    /* Negative in a warpgroup's first warp, which is left free. */
    __device__ static int rank() { return int(threadIdx.x % WARPGROUP) - WARP; }

    __device__ void initialize() { done_.initialize(2 * THREADS); }

    __device__ static void copy(float &to, const void *values, int col, int end, float otherwise)
    {
        if (values && col < end)
            copy_word(shared_address(&to), static_cast<const float *>(values) + col, true);
        else
            to = col < end ? otherwise : 0;
    }

    /* `count` columns. */
    __device__ static void copy(Factors *to, int count, const void *scale, const void *shift,
                                Columns columns)
    {
        for (int i = rank(); i < count; i += THREADS) {
            copy((&to[i / 4].scale.x)[i % 4], scale, columns.first + i, columns.end, 1);
            copy((&to[i / 4].shift.x)[i % 4], shift, columns.first + i, columns.end, 0);
        }
    }

    /* After the last copy. Those warps must wait too, before they end. */
    __device__ void finish()
    {
        done_.arrive_after_copies();
        done_.arrive();
    }

    __device__ void wait() { done_.wait(0); }

private:
    Barrier done_;
};

} // namespace voxen
