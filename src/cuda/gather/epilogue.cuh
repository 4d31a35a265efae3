/* Finishing and storing the sums of the tensor-core gather kernels, straight from registers. */
#pragma once

#include "cuda/gather/bundles.cuh"
#include "cuda/rows/activation.cuh"
#include "cuda/toolkit/mma.cuh"

namespace voxen {

constexpr int GROUP_SUMS = GROUP / MMA_COLUMNS * MMA_SUMS; /* A lane's, for 16 rows. */

/* A lane's two rows of a fragment; either may be VOXEN_NO_ROW. */
struct RowPair {
    int32_t at[2];
};

/* `place` is that of the fragment's first row, counted from the start of a strip. */
__device__ inline RowPair fragment_rows(const voxen_table_view &table, int strip, int place)
{
    const int own = place + lane_index() / QUAD;
    return {{result_row(table, strip, own), result_row(table, strip, own + MMA_ROWS / 2)}};
}

/* mend_bundle() for a warp's 16 rows. */
template <class T>
__device__ __forceinline__ void mend_fragment(const voxen_gather_job &job, TileStart bundle,
                                              float *sums, RowPair rows)
{
    mend_bundle<T, GROUP_SUMS>(job, bundle, sums, [&](int i) {
        return SumPlace{i & 2 ? rows.at[1] : rows.at[0],
                        lane_index() % QUAD * CHUNK + i / MMA_SUMS * 2 + i % 2};
    });
}

/* The i-th of the 8 adjacent channels that a lane holds of one row of one group. */
__device__ inline float channel_sum(const float *group_sums, int half, int i)
{
    return group_sums[i / 2 * MMA_SUMS + half * 2 + i % 2];
}

__device__ inline float4 load_factors(const void *from, int col, float otherwise)
{
    return from ? __ldg(static_cast<const float4 *>(from) + col / 4)
                : make_float4(otherwise, otherwise, otherwise, otherwise);
}

/* Of four columns. */
struct Factors {
    float4 scale, shift;
};

struct JobFactors {
    const voxen_gather_job &job;

    __device__ Factors operator()(int col) const
    {
        return {load_factors(job.scale, col, 1), load_factors(job.shift, col, 0)};
    }
};

template <class T>
__device__ const T *residual_at(const voxen_gather_job &job, int32_t row, Columns at)
{
    const bool exists = job.residual && row >= 0 && at.first < at.end;
    return exists ? static_cast<const T *>(job.residual) + row * job.residual_stride + at.first
                  : nullptr;
}

/* Brings the residuals of a fragment to the L2 cache. Each lane of a quad takes one group. */
template <class T>
__device__ void prefetch_residual(const voxen_gather_job &job, RowPair rows, Columns tile,
                                  int columns)
{
    const int col = lane_index() % QUAD * GROUP;
#pragma unroll
    for (const int32_t row : rows.at)
        if (const T *residual =
                col < columns ? residual_at<T>(job, row, tile.moved_by(col)) : nullptr)
            asm volatile("prefetch.global.L2 [%0];" ::"l"(residual));
}

/* In whole words: halves would be unpacked right after their load, which waits for it. */
struct Residuals {
    uint4 of[2];
};

/* A chunk as a whole vector; or in rows that may be aligned to 8 bytes, or end halfway through it,
 * as halves where that is so. */
template <bool IN_HALVES>
struct ChunkAccess {
    __device__ static bool has_second_half(Columns at)
    {
        return !IN_HALVES || at.first + CHUNK / 2 < at.end;
    }

    __device__ static bool is_whole(const void *address, Columns at)
    {
        return !IN_HALVES || ((uintptr_t)address % VECTOR_BYTES == 0 && has_second_half(at));
    }

    /* Zeros unless `wanted`. */
    __device__ static uint4 load(bool wanted, const void *from, Columns at)
    {
        if (!IN_HALVES)
            return wanted ? *static_cast<const uint4 *>(from) : uint4{};
        const uint2 *halves = static_cast<const uint2 *>(from);
        const uint2 low = wanted ? halves[0] : uint2{};
        const uint2 high = wanted && has_second_half(at) ? halves[1] : uint2{};
        return {low.x, low.y, high.x, high.y};
    }

    template <class Stored>
    __device__ static void store(void *to, Columns at, const Stored &chunk)
    {
        if (is_whole(to, at)) {
            *static_cast<Stored *>(to) = chunk;
            return;
        }
        uint2 halves[2];
        memcpy(halves, static_cast<const void *>(&chunk), sizeof halves);
        static_cast<uint2 *>(to)[0] = halves[0];
        if (has_second_half(at))
            static_cast<uint2 *>(to)[1] = halves[1];
    }
};

template <class T, bool IN_HALVES>
__device__ Residuals load_residuals(const voxen_gather_job &job, RowPair rows, Columns at)
{
    Residuals residuals;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const T *residual = residual_at<T>(job, rows.at[half], at);
        residuals.of[half] = ChunkAccess<IN_HALVES>::load(residual, residual, at);
    }
    return residuals;
}

/* What follows the scale and the shift: the job's residual and ReLU, or one of two cases apart. */
enum class Ending { GENERAL, NONE, GELU };

/* A lane's part of one group: first the residuals, then the results. */
template <class T>
struct ChunkPair {
    using Stored = typename Values<T, CHUNK>::Stored;
    Stored of[2];

    __device__ explicit ChunkPair(const Residuals &residuals)
    {
        memcpy(static_cast<void *>(of), residuals.of, sizeof of);
    }

    template <Ending ENDING, class FactorsAt>
    __device__ void finish(const voxen_gather_job &job, FactorsAt factors_at,
                           const float *group_sums, int col, bool has_second_half)
    {
#pragma unroll
        for (int first = 0; first < CHUNK; first += 4) {
            const auto [scale, shift] = factors_at(col + (has_second_half ? first : 0));
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const auto value = [&](int i, float times, float plus) {
                    float result = fmaf(channel_sum(group_sums, half, first + i), times, plus);
                    if (ENDING != Ending::GENERAL)
                        return ENDING == Ending::GELU ? ShortGelu(result).value() : result;
                    result += float(of[half].at[first + i]);
                    return job.relu ? rectified(result) : result;
                };
                T *to = of[half].at + first;
                round_pair(to, value(0, scale.x, shift.x), value(1, scale.y, shift.y));
                round_pair(to + 2, value(2, scale.z, shift.z), value(3, scale.w, shift.w));
            }
        }
    }
};

/* Finishes and stores a lane's part of one group. */
template <class T, bool IN_HALVES, Ending ENDING, class FactorsAt>
__device__ __forceinline__ void store_group(const voxen_gather_job &job, FactorsAt factors_at,
                                            const float *group_sums, const Residuals &residuals,
                                            RowPair rows, Columns at)
{
    using Access = ChunkAccess<IN_HALVES>;
    ChunkPair<T> chunks(residuals);
    chunks.template finish<ENDING>(job, factors_at, group_sums, at.first,
                                   Access::has_second_half(at));
#pragma unroll
    for (int half = 0; half < 2; half++)
        if (rows.at[half] >= 0)
            Access::store(static_cast<T *>(job.out) + rows.at[half] * job.out_stride + at.first, at,
                          chunks.of[half]);
}

template <class T, int GROUPS, bool IN_HALVES, Ending ENDING>
__device__ __forceinline__ void store_chunks(const voxen_gather_job &job, const float *sums,
                                             RowPair rows, Columns own)
{
    constexpr bool ADDS = ENDING == Ending::GENERAL;
    Residuals next = ADDS ? load_residuals<T, IN_HALVES>(job, rows, own) : Residuals{};
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
        const Columns at = own.moved_by(group * GROUP);
        if (at.first >= at.end)
            break;
        const Residuals residuals = next;
        if (ADDS && group + 1 < GROUPS)
            next = load_residuals<T, IN_HALVES>(job, rows, at.moved_by(GROUP));
        store_group<T, IN_HALVES, ENDING>(job, JobFactors{job}, sums + group * GROUP_SUMS,
                                          residuals, rows, at);
    }
}

template <class T>
__device__ __forceinline__ void store_element(const voxen_gather_job &job, Wide<T> sum, int32_t row,
                                              int col)
{
    using W = Wide<T>;
    if (row < 0)
        return;
    W value = fma(sum, job.scale ? static_cast<const W *>(job.scale)[col] : W(1),
                  job.shift ? static_cast<const W *>(job.shift)[col] : W(0));
    if (job.residual)
        value += W(static_cast<const T *>(job.residual)[row * job.residual_stride + col]);
    static_cast<T *>(job.out)[row * job.out_stride + col] = T(job.relu ? rectified(value) : value);
}

template <int GROUPS>
__device__ __forceinline__ void store_wide_vectors(const voxen_gather_job &job, const float *sums,
                                                   RowPair rows, Columns own)
{
#pragma unroll
    for (int i = 0; i < 4 * GROUPS; i++) {
        const int group = i / 4, half = i / 2 % 2, first = i % 2 * 4;
        const int col = own.first + group * GROUP + first;
        if (col >= own.end || rows.at[half] < 0)
            continue;
        const float4 scale = load_factors(job.scale, col, 1),
                     shift = load_factors(job.shift, col, 0);
        const float *residual = residual_at<float>(job, rows.at[half], {col, own.end});
        const float4 added = residual ? *reinterpret_cast<const float4 *>(residual) : float4{};
        const auto value = [&](int at, float times, float plus, float more) {
            const float sum = channel_sum(sums + group * GROUP_SUMS, half, first + at);
            const float result = fmaf(sum, times, plus) + more;
            return job.relu ? rectified(result) : result;
        };
        *reinterpret_cast<float4 *>(static_cast<float *>(job.out) + rows.at[half] * job.out_stride +
                                    col) = {
            value(0, scale.x, shift.x, added.x), value(1, scale.y, shift.y, added.y),
            value(2, scale.z, shift.z, added.z), value(3, scale.w, shift.w, added.w)};
    }
}

/* A loop that shifts the sums down, since unrolling it would cost every kernel registers. */
template <class T>
__device__ __forceinline__ void store_elements(const voxen_gather_job &job, const float *group_sums,
                                               int half, int32_t row, Columns own)
{
    float waiting[CHUNK];
#pragma unroll
    for (int i = 0; i < CHUNK; i++)
        waiting[i] = channel_sum(group_sums, half, i);
#pragma unroll 1
    for (int col = own.first; col < min(own.first + CHUNK, own.end); col++) {
        store_element<T>(job, waiting[0], row, col);
#pragma unroll
        for (int i = 1; i < CHUNK; i++)
            waiting[i - 1] = waiting[i];
    }
}

template <class T, int GROUPS>
__device__ __forceinline__ void store_singly(const voxen_gather_job &job, const float *sums,
                                             RowPair rows, Columns own)
{
#pragma unroll
    for (int i = 0; i < 2 * GROUPS; i++)
        store_elements<T>(job, sums + i / 2 * GROUP_SUMS, i % 2, rows.at[i % 2],
                          own.moved_by(i / 2 * GROUP));
}

/* Stores a warp's 16 rows of GROUPS groups of columns. See voxen_gather_tile for IS_LEAN. */
template <class T, int GROUPS, bool IS_LEAN = false>
__device__ __forceinline__ void store_fragment(const voxen_gather_job &job, const float *sums,
                                               RowPair rows, Columns columns)
{
    const Columns own = columns.moved_by(lane_index() % QUAD * CHUNK);
    if constexpr (std::is_same_v<T, float>) {
        if (job.in_vectors)
            return store_wide_vectors<GROUPS>(job, sums, rows, own);
    } else {
        if (!IS_LEAN && job.gelu)
            return store_chunks<T, GROUPS, true, Ending::GELU>(job, sums, rows, own);
        if (job.in_vectors)
            return store_chunks<T, GROUPS, false, Ending::GENERAL>(job, sums, rows, own);
        if (!IS_LEAN && job.in_halves)
            return store_chunks<T, GROUPS, true, Ending::GENERAL>(job, sums, rows, own);
    }
    store_singly<T, GROUPS>(job, sums, rows, own);
}

} // namespace voxen
