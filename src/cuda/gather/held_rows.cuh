/* A strip of rows in the registers of a warpgroup, as the left factor of wgmma. */
#pragma once

#include "cuda/gather/epilogue.cuh"
#include "cuda/toolkit/wgmma.cuh"

namespace voxen {

/* Held rows meet their weights in passes of so many columns. */
constexpr int PASS_COLUMNS = 64, PASS_GROUPS = PASS_COLUMNS / GROUP;
constexpr int PANEL_BYTES = PASS_COLUMNS * Panel<VOXEN_NARROW_PANEL>::ROW_BYTES; /* Of one pass. */

/* Of a lane's two rows. */
struct Standardizer {
    float centres[2], scales[2];

    __device__ float operator()(int half, float value) const
    {
        return (value - centres[half]) * scales[half];
    }
};

/* A lane has one chunk of each narrow panel of its two rows, which suits permuted weights. */
template <class T, int PANELS>
class HeldRows {
public:
    HeldRows() = default;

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

    /* sums = rows * one pass's weights, plus the old sums if it `adds`. */
    template <int COUNT>
    __device__ __forceinline__ void multiply(float (&sums)[COUNT], uint64_t weights,
                                             bool adds) const
    {
        pin_sums(sums);
        begin_wgmma();
#pragma unroll
        for (int i = 0; i < 2 * PANELS; i++)
            wgmma_from_registers<T>(
                sums, fragments_[i],
                moved_by(weights, i / 2 * (PANEL_BYTES / VECTOR_BYTES) + i % 2 * MMA_DEPTH / CHUNK),
                adds || i > 0);
        commit_wgmma();
        await_wgmma<0>();
        pin_sums(sums);
    }

    __device__ __forceinline__ void set_panel(int panel, const ChunkPair<T> &chunks)
    {
#pragma unroll
        for (int i = 0; i < 2; i++)
            fragments_[2 * panel + i] = fragment_of(chunks.words(0), chunks.words(1), i);
    }

    /* In the places of a product's sums. */
    __device__ __forceinline__ void copy_to(float *sums, Standardizer standardize = {{}, {1, 1}})
    {
        for_values([&](int half, int col, float value) {
            channel_sum(sums + col / GROUP * GROUP_SUMS, half, col % GROUP) =
                standardize(half, value);
        });
    }

    /* Writes them to a strip's narrow panels, where they go with the same weights. */
    __device__ __forceinline__ void stash(uint32_t panels, int place) const
    {
#pragma unroll
        for (int i = 0; i < 2 * PANELS; i++)
            stash_fragment(panels, place, i, fragments_[i]);
    }

    /* For a layer norm over `channels`. The columns beyond must be zeros. */
    __device__ __forceinline__ Standardizer measure(int channels, float epsilon)
    {
        const int first = lane_index() % QUAD * CHUNK;
        const float share = 1 / float(channels);
        Standardizer own = {};
        for_values([&](int half, int, float value) { own.centres[half] += value; });
        for (float &centre : own.centres)
            centre = warp_sum<QUAD>(centre) * share;
        for_values([&](int half, int col, float value) {
            const float offset =
                col < WHOLE * WIDTH || first + col < channels ? value - own.centres[half] : 0;
            own.scales[half] = fmaf(offset, offset, own.scales[half]);
        });
        for (float &scale : own.scales)
            scale = rsqrtf(warp_sum<QUAD>(scale) * share + epsilon);
        return own;
    }

    /* stash() after such a norm. The factors of the columns beyond are zeros. */
    __device__ __forceinline__ void
    stash_normalized(uint32_t panels, int place, const Factors *factors, Standardizer standardize)
    {
        const int first = lane_index() % QUAD * CHUNK;
#pragma unroll
        for (int i = 0; i < 2 * PANELS; i++) {
            pin_operand(fragments_[i]);
            const auto [weight, bias] = factors[(first + first_column(i)) / 4];
            T values[CHUNK];
            memcpy(static_cast<void *>(values), &fragments_[i], sizeof values);
            const auto redo = [&](int word, float2 times, float2 plus) {
                const auto standard = [&](int at) {
                    return standardize(word % 2, values[2 * word + at]);
                };
                round_pair(values + 2 * word, fmaf(standard(0), times.x, plus.x),
                           fmaf(standard(1), times.y, plus.y));
            };
#pragma unroll
            for (int half = 0; half < 2; half++) {
                redo(half, {weight.x, weight.y}, {bias.x, bias.y});
                redo(2 + half, {weight.z, weight.w}, {bias.z, bias.w});
            }
            uint4 fragment;
            memcpy(&fragment, static_cast<const void *>(values), sizeof values);
            stash_fragment(panels, place, i, fragment);
        }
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

    __device__ static void stash_fragment(uint32_t panels, int place, int index, uint4 fragment)
    {
        using Layout = Panel<WIDTH>;
        store_matrices(panels + index / 2 * STRIP * Layout::ROW_BYTES +
                           Layout::offset(place + lane_index() % MMA_ROWS,
                                          index % 2 * 2 + lane_index() / MMA_ROWS),
                       fragment);
    }

    /* Of the four in a fragment, counted from the lane's first. */
    __device__ static constexpr int first_column(int fragment)
    {
        return fragment / 2 * WIDTH + fragment % 2 * HALF;
    }

    /* Calls `visit(half, col, value)`. Values are converted anew each time, for want of registers.
     */
    template <class Visit>
    __device__ __forceinline__ void for_values(Visit visit)
    {
#pragma unroll
        for (int i = 0; i < 2 * PANELS; i++) {
            pin_operand(fragments_[i]);
            T values[CHUNK];
            memcpy(static_cast<void *>(values), &fragments_[i], sizeof values);
#pragma unroll
            for (int at = 0; at < CHUNK; at++)
                visit(at / 2 % 2, first_column(i) + at / 4 * 2 + at % 2, float(values[at]));
        }
    }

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
            const int panel = i / 2, col = panel < WHOLE ? 0 : first_column(i);
            const auto chunk = [&](int half) {
                return col >= sources[half].count ? uint4{} : chunks[half][panel];
            };
            fragments_[i] = fragment_of(chunk(0), chunk(1), i % 2);
            pin_operand(fragments_[i]);
        }
    }

    uint4 fragments_[2 * PANELS];
};

} // namespace voxen
