/* Keeping the groups of a bundle apart. The zeros between them would turn one group's infinity or
 * NaN into a NaN in the others, so a sum that is not finite is taken again over its own group. */
#pragma once

#include "cuda/gather/weights.cuh"
#include "cuda/tables/table.cuh"

namespace voxen {

struct SumPlace {
    int32_t row;
    int col; /* Within the bundle. */
};

template <class T>
__device__ float sum_over_own_group(const voxen_gather_job &job, TileStart bundle, SumPlace at)
{
    constexpr int UNITS = sizeof(T) / UNIT_BYTES, CHUNK_VALUES = CHUNK / UNITS;
    const voxen_table_view &table = job.table;
    const int first = at.col / job.group_outputs * job.group_inputs;
    float sum = 0;
#pragma unroll 1
    for (int offset = 0; offset < table.volume; offset++) {
        if (table.sources && !has_neighbour(table, at.row, offset))
            continue;
        const int32_t source = table.sources ? neighbour_of(table, at.row, offset) : at.row;
        const T *row =
            reinterpret_cast<const T *>(bundle.input(job) + source * job.in_stride * UNIT_BYTES);
#pragma unroll 1
        for (int in = first; in < first + job.group_inputs; in++) {
            const int64_t chunk =
                weight_chunk(job.layout, offset * job.layout.offset_depth + in * UNITS,
                             bundle.packed_column(job) + at.col);
            const T weight =
                static_cast<const T *>(job.weights)[chunk * CHUNK_VALUES + in % CHUNK_VALUES];
            sum = fmaf(float(row[in]), float(weight), sum);
        }
    }
    return sum;
}

/* For a tile of 32 columns. `locate(i)` is the place of sum i. */
template <class T, int COUNT, class Locate>
__device__ __forceinline__ void mend_bundle(const voxen_gather_job &job, TileStart bundle,
                                            float *sums, Locate locate)
{
    static_assert(COUNT <= 32);
    if (job.layout.bundle_size == 1)
        return;
    uint32_t suspects = 0;
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        suspects |= uint32_t(!isfinite(sums[i])) << i;
    while (suspects) {
        const int suspect = pop_lowest(suspects);
        const SumPlace at = locate(suspect);
        if (at.row < 0 || at.col >= job.out_columns)
            continue;
        const float sum = sum_over_own_group<T>(job, bundle, at);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            sums[i] = i == suspect ? sum : sums[i];
    }
}

} // namespace voxen
