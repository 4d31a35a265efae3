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

/* One of the two fragments in a lane's chunks of its upper and lower row. It suits permuted
 * weights. */
__device__ inline uint4 fragment_of(uint4 upper, uint4 lower, int index)
{
    return index ? uint4{upper.z, lower.z, upper.w, lower.w}
                 : uint4{upper.x, lower.x, upper.y, lower.y};
}

/* The i-th of the 8 adjacent channels that a lane holds of one row of one group. */
template <class Sum>
__device__ Sum &channel_sum(Sum *group_sums, int half, int i)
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

/* Those from column `end` on are 1 and 0. */
__device__ inline Factors load_factors(const void *scale, const void *shift, int col, int end)
{
    return {load_factors(col < end ? scale : nullptr, col, 1),
            load_factors(col < end ? shift : nullptr, col, 0)};
}

struct JobFactors {
    const voxen_gather_job &job;
    int end;

    __device__ Factors operator()(int col) const
    {
        return load_factors(job.scale, job.shift, col, end);
    }
};

/* A lane's two rows of a matrix, from one column on. A lone warp takes long over an address, so
 * each is computed once. */
template <class T>
struct RowPointers {
    T *at[2];
    bool exists[2];

    __device__ RowPointers(T *matrix, int64_t stride, RowPair rows, int col)
    {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            at[half] = settled(matrix + col + rows.at[half] * stride);
            exists[half] = matrix && rows.at[half] >= 0;
        }
    }
};

template <class T>
__device__ RowPointers<const T> residual_rows(const voxen_gather_job &job, RowPair rows, int col)
{
    return {static_cast<const T *>(job.residual), job.residual_stride, rows, col};
}

template <class T>
__device__ RowPointers<T> result_rows(const voxen_gather_job &job, RowPair rows, int col)
{
    return {static_cast<T *>(job.out), job.out_stride, rows, col};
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
            return load_vector_if(wanted, from);
        const uint2 *halves = static_cast<const uint2 *>(from);
        const uint2 low = load_if(wanted, halves, uint2{});
        const uint2 high = load_if(wanted && has_second_half(at), halves + 1, uint2{});
        return {low.x, low.y, high.x, high.y};
    }

    __device__ static void store(bool wanted, void *to, Columns at, uint4 chunk)
    {
        store_if(wanted && is_whole(to, at), static_cast<uint4 *>(to), chunk);
        if (!IN_HALVES)
            return;
        uint2 *halves = static_cast<uint2 *>(to);
        store_if(wanted && !is_whole(to, at), halves, {chunk.x, chunk.y});
        store_if(wanted && !is_whole(to, at) && has_second_half(at), halves + 1,
                 {chunk.z, chunk.w});
    }
};

/* Those of one group. `from` and `own` start at the first. */
template <bool IN_HALVES, class T>
__device__ Residuals load_residuals(const RowPointers<const T> &from, Columns own, int group)
{
    const Columns at = own.moved_by(group * GROUP);
    Residuals residuals;
#pragma unroll
    for (int half = 0; half < 2; half++)
        residuals.of[half] = ChunkAccess<IN_HALVES>::load(from.exists[half] && at.first < at.end,
                                                          from.at[half] + group * GROUP, at);
    return residuals;
}

/* What follows the scale and the shift. The first two end with the job's ReLU. */
enum class Ending { RESIDUAL, PLAIN, GELU };

/* A lane's part of one group: first the residuals, then the results. */
template <class T>
struct ChunkPair {
    using Stored = typename Values<T, CHUNK>::Stored;
    Stored of[2];

    __device__ explicit ChunkPair(const Residuals &residuals)
    {
        memcpy(static_cast<void *>(of), residuals.of, sizeof of);
    }

    __device__ uint4 words(int half) const
    {
        uint4 four;
        memcpy(&four, static_cast<const void *>(&of[half]), sizeof four);
        return four;
    }

    template <Ending ENDING, class FactorsAt>
    __device__ void finish(bool relu, FactorsAt factors_at, const float *group_sums, int col)
    {
#pragma unroll
        for (int first = 0; first < CHUNK; first += 4) {
            const auto [scale, shift] = factors_at(col + first);
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const auto value = [&](int i, float times, float plus) {
                    const float result =
                        fmaf(channel_sum(group_sums, half, first + i), times, plus);
                    return ENDING == Ending::RESIDUAL ? result + float(of[half].at[first + i])
                           : ENDING == Ending::GELU   ? ShortGelu(result).value()
                                                      : result;
                };
                T *to = of[half].at + first;
                round_pair(to, value(0, scale.x, shift.x), value(1, scale.y, shift.y));
                round_pair(to + 2, value(2, scale.z, shift.z), value(3, scale.w, shift.w));
                if (ENDING != Ending::GELU && relu)
                    rectify_pair(to), rectify_pair(to + 2);
            }
        }
    }
};

/* A lane's part of one group, with neither a residual nor a ReLU. `sums` and `col` start at the
 * first. */
template <class T, Ending ENDING, class FactorsAt>
__device__ __forceinline__ ChunkPair<T> finish_group(FactorsAt factors_at, const float *sums,
                                                     int col, int group)
{
    ChunkPair<T> chunks(Residuals{});
    chunks.template finish<ENDING>(false, factors_at, sums + group * GROUP_SUMS,
                                   col + group * GROUP);
    return chunks;
}

/* Finishes and stores a lane's part of one group. `to`, `sums` and `own` start at the first. It has
 * no branch, so that groups can overlap: `factors_at` must take columns that do not exist. */
template <bool IN_HALVES, Ending ENDING, class T, class FactorsAt>
__device__ __forceinline__ void store_group(const voxen_gather_job &job, FactorsAt factors_at,
                                            const RowPointers<T> &to, const float *sums,
                                            const Residuals &residuals, Columns own, int group)
{
    const Columns at = own.moved_by(group * GROUP);
    ChunkPair<T> chunks(residuals);
    chunks.template finish<ENDING>(job.relu, factors_at, sums + group * GROUP_SUMS, at.first);
#pragma unroll
    for (int half = 0; half < 2; half++)
        ChunkAccess<IN_HALVES>::store(to.exists[half] && at.first < at.end,
                                      to.at[half] + group * GROUP, at, chunks.words(half));
}

/* The residuals of the next AHEAD groups. */
template <class T, int AHEAD, bool IN_HALVES = false>
struct ResidualQueue {
    Residuals of[AHEAD] = {};

    __device__ __forceinline__ void fill(const voxen_gather_job &job, RowPair rows, Columns own)
    {
        const auto from = residual_rows<T>(job, rows, own.first);
#pragma unroll
        for (int group = 0; group < AHEAD; group++)
            of[group] = load_residuals<IN_HALVES>(from, own, group);
    }
};

template <int GROUPS, Ending ENDING, class T, int AHEAD, bool IN_HALVES, class FactorsAt>
__device__ __forceinline__ void store_chunks(const voxen_gather_job &job, FactorsAt factors_at,
                                             ResidualQueue<T, AHEAD, IN_HALVES> queue,
                                             const float *sums, RowPair rows, Columns own)
{
    const auto to = result_rows<T>(job, rows, own.first);
    const auto from = residual_rows<T>(job, rows, own.first);
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
        /* This spares a very wide tile registers. */
        if (GROUPS > 4 && own.first + group * GROUP >= own.end)
            return;
        const Residuals residuals = queue.of[group % AHEAD];
        if (ENDING == Ending::RESIDUAL && group + AHEAD < GROUPS)
            queue.of[group % AHEAD] = load_residuals<IN_HALVES>(from, own, group + AHEAD);
        store_group<IN_HALVES, ENDING>(job, factors_at, to, sums, residuals, own, group);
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

template <int GROUPS, class FactorsAt>
__device__ __forceinline__ void store_wide_vectors(const voxen_gather_job &job,
                                                   FactorsAt factors_at, const float *sums,
                                                   RowPair rows, Columns own)
{
    const auto to = result_rows<float>(job, rows, own.first);
    const auto from = residual_rows<float>(job, rows, own.first);
#pragma unroll
    for (int i = 0; i < 4 * GROUPS; i++) {
        const int group = i / 4, half = i / 2 % 2, first = i % 2 * 4;
        const int col = own.first + group * GROUP + first;
        if (col >= own.end || rows.at[half] < 0)
            continue;
        const auto [scale, shift] = factors_at(col);
        const int ahead = col - own.first;
        const float4 added =
            from.exists[half] ? *reinterpret_cast<const float4 *>(from.at[half] + ahead) : float4{};
        const auto value = [&](int at, float times, float plus, float more) {
            const float sum = channel_sum(sums + group * GROUP_SUMS, half, first + at);
            const float result = fmaf(sum, times, plus) + more;
            return job.relu ? rectified(result) : result;
        };
        *reinterpret_cast<float4 *>(to.at[half] + ahead) = {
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
template <class T, int GROUPS, int AHEAD = 0, bool IS_LEAN = false>
class FragmentStore {
public:
    __device__ FragmentStore(const voxen_gather_job &job, RowPair rows, Columns columns)
        : job_(job), rows_(rows), own_(columns.moved_by(lane_index() % QUAD * CHUNK))
    {
    }

    /* Starts to load the residuals of AHEAD groups. It needs no sums, so it can come early. */
    __device__ __forceinline__ void prepare()
    {
        if (AHEAD > 0 && sizeof(T) == UNIT_BYTES && job_.in_vectors && job_.residual)
            queue_.fill(job_, rows_, own_);
    }

    template <class FactorsAt>
    __device__ __forceinline__ void run(FactorsAt factors_at, const float *sums)
    {
        if constexpr (std::is_same_v<T, float>) {
            if (job_.in_vectors)
                return store_wide_vectors<GROUPS>(job_, factors_at, sums, rows_, own_);
        } else {
            ResidualQueue<T, 1, true> halves;
            if (!IS_LEAN && job_.gelu)
                return store_chunks<GROUPS, Ending::GELU>(job_, factors_at, halves, sums, rows_,
                                                          own_);
            if (job_.in_vectors && job_.residual) {
                if (AHEAD == 0)
                    queue_.fill(job_, rows_, own_);
                return store_chunks<GROUPS, Ending::RESIDUAL>(job_, factors_at, queue_, sums, rows_,
                                                              own_);
            }
            if (job_.in_vectors)
                return store_chunks<GROUPS, Ending::PLAIN>(job_, factors_at, queue_, sums, rows_,
                                                           own_);
            if (!IS_LEAN && job_.in_halves) {
                halves.fill(job_, rows_, own_);
                return store_chunks<GROUPS, Ending::RESIDUAL>(job_, factors_at, halves, sums, rows_,
                                                              own_);
            }
        }
        store_singly<T, GROUPS>(job_, sums, rows_, own_);
    }

private:
    const voxen_gather_job &job_;
    const RowPair rows_;
    const Columns own_;
    ResidualQueue<T, (AHEAD > 0 ? AHEAD : 1)> queue_;
};

template <class T, int GROUPS>
__device__ __forceinline__ void store_fragment(const voxen_gather_job &job, const float *sums,
                                               RowPair rows, Columns columns)
{
    FragmentStore<T, GROUPS>(job, rows, columns).run(JobFactors{job, columns.end}, sums);
}

} // namespace voxen
