/* Rounding weights and laying them out for a gather kernel. */
#include <algorithm>
#include <type_traits>

#include "cuda/gather/gather.h"
#include "cuda/toolkit/f32_parts.cuh"
#include "cuda/toolkit/panel.cuh"

namespace voxen {
namespace {

constexpr const char *ACTION = "pack weights";

template <class From>
__device__ const From *weight_at(const voxen_filter &filter, int64_t offset, int in, int out)
{
    return static_cast<const From *>(filter.data) + offset * filter.offset_stride +
           in * filter.in_stride + out * filter.out_stride;
}

/* The permutation of voxen_weight_layout, which is its own inverse. */
__device__ int column_at(int position)
{
    return (position & ~0b11110) | (position >> 2 & 0b00110) | (position << 2 & 0b11000);
}

/* A filter is cut into slices of 32 input channels. A thread writes one chunk of a slice's column,
 * so a warp reads whole sectors whether the weights' inputs or their outputs are adjacent. */
constexpr int SLICE_CHUNKS = VOXEN_NARROW_PANEL / CHUNK, BLOCK_COLUMNS = BLOCK / SLICE_CHUNKS;

struct PanelJob {
    void *packed;
    voxen_filter filter;
    voxen_weight_layout layout;
    int64_t first_block;
};

template <int CAPACITY>
struct PanelJobs {
    PanelJob at[CAPACITY];
    int count;

    __device__ const PanelJob &of_block() const
    {
        int low = 0, high = CAPACITY == 1 ? 1 : count;
        while (high - low > 1) {
            const int middle = (low + high) / 2;
            (at[middle].first_block <= blockIdx.x ? low : high) = middle;
        }
        return at[low];
    }
};

template <class T, class From>
__device__ void pack_chunk(const PanelJob &job, int64_t slice, int column, int within)
{
    const voxen_filter &filter = job.filter;
    const voxen_weight_layout &layout = job.layout;
    const int64_t depth = slice * VOXEN_NARROW_PANEL + within * CHUNK;
    const int64_t offset = depth / layout.offset_depth;
    const int first_in = (int)(depth - offset * layout.offset_depth), position = column_at(column);
    const bool is_inside = offset < filter.volume && column < filter.out_channels;
    const int count = is_inside ? filter.in_channels - first_in : 0;
    /* All are read before any is rounded, so that the reads overlap. */
    const From *weights = weight_at<From>(filter, offset, first_in, column);
    From given[CHUNK] = {};
#pragma unroll
    for (int i = 0; i < CHUNK; i++, weights += filter.in_stride)
        if (i < count)
            given[i] = *weights;
    typename Values<T, CHUNK>::Stored values;
#pragma unroll
    for (int i = 0; i < CHUNK; i++)
        values.at[i] = T(Wide<From>(given[i]));

    const int64_t panel = layout.panel_width == VOXEN_WIDE_PANEL ? slice / 2 : slice;
    int chunk = (int)(depth - panel * layout.panel_width) / CHUNK;
    if (layout.swizzled)
        chunk = swizzled_chunk(layout.panel_width, position, chunk);
    T *row =
        static_cast<T *>(job.packed) + (panel * layout.columns + position) * layout.panel_width;
    *reinterpret_cast<decltype(values) *>(row + chunk * CHUNK) = values;
}

/* For f32: the chunk of all three parts. */
template <class From>
__device__ void pack_parts(const PanelJob &job, int64_t slice, int column, int chunk)
{
    constexpr int WIDTH = VOXEN_NARROW_PANEL;
    const int position = column_at(column),
              offset_slices = job.layout.offset_depth / (PARTS * WIDTH);
    const int64_t offset = slice / offset_slices;
    const int first_in = (int)(slice - offset * offset_slices) * WIDTH;
    float values[CHUNK] = {};
#pragma unroll
    for (int i = 0; i < CHUNK; i++) {
        const int in = first_in + column_at(chunk * CHUNK + i);
        if (in < job.filter.in_channels && column < job.filter.out_channels)
            values[i] = float(Wide<From>(*weight_at<From>(job.filter, offset, in, column)));
    }
    uint4 parts[PARTS], *packed = static_cast<uint4 *>(job.packed);
    split_chunk(parts, values);
#pragma unroll
    for (int part = 0; part < PARTS; part++)
        packed[((slice * PARTS + part) * job.layout.columns + position) * SLICE_CHUNKS +
               swizzled_chunk(WIDTH, position, chunk)] = parts[part];
}

template <class T, class From, int CAPACITY>
__global__ void pack_panels(const __grid_constant__ PanelJobs<CAPACITY> jobs)
{
    await_earlier_kernels();
    const PanelJob &job = jobs.of_block();
    const unsigned block = blockIdx.x - (unsigned)job.first_block;
    const unsigned slice_blocks = ceil_div(job.layout.columns, BLOCK_COLUMNS);
    const int column = block % slice_blocks * BLOCK_COLUMNS + threadIdx.x / SLICE_CHUNKS;
    if (column >= job.layout.columns)
        return;
    if constexpr (std::is_same_v<T, float>)
        pack_parts<From>(job, block / slice_blocks, column, threadIdx.x % SLICE_CHUNKS);
    else
        pack_chunk<T, From>(job, block / slice_blocks, column, threadIdx.x % SLICE_CHUNKS);
}

template <class T, class From>
__global__ void pack_plain(T *packed, const __grid_constant__ voxen_filter filter, int64_t count)
{
    await_earlier_kernels();
    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        const int64_t row = i / filter.out_channels;
        packed[i] = T(Wide<From>(*weight_at<From>(filter, row / filter.in_channels,
                                                  (int)(row % filter.in_channels),
                                                  (int)(i % filter.out_channels))));
    }
}

template <class From, int CAPACITY>
voxen_status launch_panels(voxen_context *ctx, const voxen_packed *packed,
                           const voxen_filter *filters, int32_t count)
{
    const bool is_split = packed->dtype == VOXEN_F32;
    PanelJobs<CAPACITY> jobs{};
    int64_t blocks = 0;
    for (; jobs.count < count; jobs.count++) {
        const voxen_weight_layout layout = voxen_weight_layout_of(&packed[jobs.count]);
        const int64_t slices = is_split ? layout.panels / PARTS
                                        : layout.panels * (layout.panel_width / VOXEN_NARROW_PANEL);
        jobs.at[jobs.count] = {packed[jobs.count].data, filters[jobs.count], layout, blocks};
        blocks += slices * ceil_div(layout.columns, BLOCK_COLUMNS);
    }
    const auto launch_for = [&](auto element) {
        return launch(ctx, ACTION, pack_panels<decltype(element), From, CAPACITY>,
                      {(unsigned)blocks, BLOCK, 0}, jobs);
    };
    return is_split ? launch_for(float()) : with_16_bit_type(packed->dtype, launch_for);
}

template <class From>
voxen_status pack_from(voxen_context *ctx, const voxen_packed *packed, const voxen_filter *filter)
{
    if (voxen_has_panels(packed))
        return launch_panels<From, 1>(ctx, packed, filter, 1);
    return with_type(packed->dtype, [&](auto element) {
        using T = decltype(element);
        const int64_t count = (int64_t)(packed->bytes / sizeof(T));
        return launch(ctx, ACTION, pack_plain<T, From>, striding_over(ctx, count),
                      static_cast<T *>(packed->data), *filter, count);
    });
}

} // namespace
} // namespace voxen

voxen_status voxen_cuda_pack(voxen_context *ctx, const voxen_packed *packed,
                             const voxen_filter *filter)
{
    return voxen::with_type(filter->dtype, [&](auto from) {
        return voxen::pack_from<decltype(from)>(ctx, packed, filter);
    });
}

voxen_status voxen_cuda_pack_all(voxen_context *ctx, const voxen_packed *packed,
                                 const voxen_filter *filters, int32_t count)
{
    if (filters->dtype == VOXEN_F32 && std::all_of(packed, packed + count, [](const auto &each) {
            return voxen_has_panels(&each);
        }))
        return voxen::launch_panels<float, VOXEN_MAX_BATCHED>(ctx, packed, filters, count);
    for (int32_t i = 0; i < count; i++)
        VOXEN_TRY(voxen_cuda_pack(ctx, &packed[i], &filters[i]));
    return VOXEN_OK;
}
