/* A strip of rows in the registers of a warpgroup, as the left factor of wgmma. */
#pragma once

#include "cuda/gather/gather.h"
#include "cuda/tables/table.cuh"
#include "cuda/toolkit/wgmma.cuh"

namespace voxen {

/* A lane has one chunk of each narrow panel of its two rows, which suits permuted weights. */
template <class T, int PANELS>
class HeldRows {
public:
    /* `place` is that of the warp's first row in the strip. */
    __device__ HeldRows(const voxen_gather_job &job, int strip, int place)
    {
        const bool has_offset =
            !job.table.sources || job.table.strip_masks[(int64_t)strip * job.table.words] != 0;
        const int first = lane_index() % QUAD * CHUNK;
        const T *weights = static_cast<const T *>(job.weights);
        Source sources[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int own = place + half * MMA_ROWS / 2 + lane_index() / QUAD;
            const int32_t row = has_offset ? source_row(job.table, strip, 0, own) : VOXEN_NO_ROW;
            sources[half] =
                row < 0 ? Source{weights, 0}
                        : Source{static_cast<const T *>(job.in) + row * job.in_stride + first,
                                 job.in_columns - first};
        }
        if (job.reads_halves)
            load<true>(sources, weights);
        else
            load<false>(sources, weights);
    }

    /* sums = rows * weights, whose panels are `panel_chunks` apart. */
    template <int COUNT>
    __device__ __forceinline__ void multiply(float (&sums)[COUNT], uint64_t weights,
                                             int panel_chunks) const
    {
        pin_sums(sums);
        begin_wgmma();
#pragma unroll
        for (int i = 0; i < 2 * PANELS; i++)
            wgmma_from_registers<T>(
                sums, fragments_[i],
                moved_by(weights, i / 2 * panel_chunks + i % 2 * MMA_DEPTH / CHUNK), i > 0);
        commit_wgmma();
        await_wgmma<0>();
        pin_sums(sums);
    }

private:
    static constexpr int WIDTH = VOXEN_NARROW_PANEL, DEPTH = PANELS * WIDTH, HALF = CHUNK / 2;
    /* Every row has all of these panels. */
    static constexpr int WHOLE =
        PANELS - (DEPTH > VOXEN_MOST_RESIDENT_INPUTS / 2 ? VOXEN_RESIDENT_STEP / WIDTH : 1);

    struct Source {
        const T *from;
        int count;
    };

    /* Conditional loads would be waited for in several batches. So what does not exist is read from
     * the weights, which are large enough, and then zeroed. */
    template <bool IN_HALVES>
    __device__ static uint4 load_chunk(Source source, int panel, const T *weights)
    {
        const int col = panel * WIDTH;
        const T *from = source.from + col;
        if (!IN_HALVES && panel < WHOLE)
            return __ldg(reinterpret_cast<const uint4 *>(from));
        const auto half = [&](int at) {
            return __ldg(reinterpret_cast<const uint2 *>(
                panel < WHOLE || col + at < source.count ? from + at : weights));
        };
        const uint2 low = half(0), high = half(HALF);
        return {low.x, low.y, high.x, high.y};
    }

    template <bool IN_HALVES>
    __device__ __forceinline__ void load(const Source (&sources)[2], const T *weights)
    {
        uint4 chunks[2][PANELS];
#pragma unroll
        for (int i = 0; i < 2 * PANELS; i++)
            chunks[i % 2][i / 2] = load_chunk<IN_HALVES>(sources[i % 2], i / 2, weights);
#pragma unroll
        for (int i = 0; i < 2 * PANELS; i++) {
            const int panel = i / 2, col = panel < WHOLE ? 0 : panel * WIDTH + i % 2 * HALF;
            const auto pair = [&](int half) {
                const uint4 chunk = chunks[half][panel];
                return col >= sources[half].count ? uint2{}
                       : i % 2                    ? uint2{chunk.z, chunk.w}
                                                  : uint2{chunk.x, chunk.y};
            };
            fragments_[i] = {pair(0).x, pair(1).x, pair(0).y, pair(1).y};
            pin_operand(fragments_[i]);
        }
    }

    uint4 fragments_[2 * PANELS];
};

} // namespace voxen
