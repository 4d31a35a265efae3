/* Rounding weights and laying them out for a gather kernel. */
#include "cuda/gather.h"
#include "cuda/panel.cuh"
#include "cuda/split.cuh"

namespace voxen {
namespace {

template <class T, class From>
__device__ T weight_at(const voxen_filter &filter, int64_t offset, int in, int out)
{
    const From value = static_cast<const From *>(
        filter
            .data)[offset * filter.offset_stride + in * filter.in_stride + out * filter.out_stride];
    return T(Wide<From>(value));
}

/* The permutation of voxen_weight_layout, which is its own inverse. */
__device__ int column_at(int position)
{
    return (position & ~0b11110) | (position >> 2 & 0b00110) | (position << 2 & 0b11000);
}

/* A thread writes one chunk. A warp takes 4 chunks of 8 columns, which reads whole sectors
 * whether the weights' inputs or their outputs are adjacent. */
template <class T, class From>
__global__ void pack_panels(T *packed, const __grid_constant__ voxen_filter filter,
                            const __grid_constant__ voxen_weight_layout layout)
{
    await_earlier_kernels();
    constexpr int WARP_CHUNKS = VOXEN_NARROW_PANEL / CHUNK;
    const int64_t slices = layout.panels * (layout.panel_width / VOXEN_NARROW_PANEL);
    const int index = blockIdx.x * BLOCK + threadIdx.x, column = index / WARP_CHUNKS;
    if (column >= layout.columns)
        return;
    const int position = column_at(column);
    for (int64_t slice = blockIdx.y; slice < slices; slice += gridDim.y) {
        const int64_t depth = slice * VOXEN_NARROW_PANEL + index % WARP_CHUNKS * CHUNK;
        const int64_t offset = depth / layout.offset_depth;
        const int first_in = (int)(depth - offset * layout.offset_depth);
        typename Values<T, CHUNK>::Stored values{};
#pragma unroll
        for (int i = 0; i < CHUNK; i++)
            if (offset < filter.volume && first_in + i < filter.in_channels &&
                column < filter.out_channels)
                values.at[i] = weight_at<T, From>(filter, offset, first_in + i, column);

        const int64_t panel = layout.panel_width == VOXEN_WIDE_PANEL ? slice / 2 : slice;
        int chunk = (int)(depth - panel * layout.panel_width) / CHUNK;
        if (layout.swizzled)
            chunk = swizzled_chunk(layout.panel_width, position, chunk);
        T *row = packed + (panel * layout.columns + position) * layout.panel_width;
        *reinterpret_cast<decltype(values) *>(row + chunk * CHUNK) = values;
    }
}

/* As above, but a thread writes its chunk of all three parts. */
template <class From>
__global__ void pack_parts(uint4 *packed, const __grid_constant__ voxen_filter filter,
                           const __grid_constant__ voxen_weight_layout layout)
{
    await_earlier_kernels();
    constexpr int WIDTH = VOXEN_NARROW_PANEL, CHUNKS = WIDTH / CHUNK;
    const int index = blockIdx.x * BLOCK + threadIdx.x, column = index / CHUNKS,
              chunk = index % CHUNKS;
    if (column >= layout.columns)
        return;
    const int position = column_at(column), offset_steps = layout.offset_depth / (PARTS * WIDTH);
    for (int64_t step = blockIdx.y; step * PARTS < layout.panels; step += gridDim.y) {
        const int64_t offset = step / offset_steps;
        const int first_in = (int)(step - offset * offset_steps) * WIDTH;
        float values[CHUNK] = {};
#pragma unroll
        for (int i = 0; i < CHUNK; i++) {
            const int in = first_in + column_at(chunk * CHUNK + i);
            if (in < filter.in_channels && column < filter.out_channels)
                values[i] = weight_at<float, From>(filter, offset, in, column);
        }
        uint4 parts[PARTS];
        split_chunk(parts, values);
#pragma unroll
        for (int part = 0; part < PARTS; part++)
            packed[((step * PARTS + part) * layout.columns + position) * CHUNKS +
                   swizzled_chunk(WIDTH, position, chunk)] = parts[part];
    }
}

template <class T, class From>
__global__ void pack_plain(T *packed, const __grid_constant__ voxen_filter filter, int64_t count)
{
    await_earlier_kernels();
    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        const int64_t row = i / filter.out_channels;
        packed[i] =
            weight_at<T, From>(filter, row / filter.in_channels, (int)(row % filter.in_channels),
                               (int)(i % filter.out_channels));
    }
}

template <class From>
voxen_status pack_from(voxen_context *ctx, const voxen_packed *packed, const voxen_filter *filter)
{
    const char *action = "pack weights";
    if (!voxen_has_panels(packed))
        return with_type(packed->dtype, [&](auto element) {
            using T = decltype(element);
            const int64_t count = (int64_t)(packed->bytes / sizeof(T));
            return launch(ctx, action, pack_plain<T, From>, striding_over(ctx, count),
                          static_cast<T *>(packed->data), *filter, count);
        });
    constexpr int64_t MAX_LAYERS = 65535;
    const voxen_weight_layout layout = voxen_weight_layout_of(packed);
    const bool is_split = packed->dtype == VOXEN_F32;
    const int64_t slices = is_split ? layout.panels / PARTS
                                    : layout.panels * (layout.panel_width / VOXEN_NARROW_PANEL);
    const voxen_cuda_grid grid = threads_for((int64_t)layout.columns * (VOXEN_NARROW_PANEL / CHUNK),
                                             (int)(slices < MAX_LAYERS ? slices : MAX_LAYERS));
    if (is_split)
        return launch(ctx, action, pack_parts<From>, grid, static_cast<uint4 *>(packed->data),
                      *filter, layout);
    return with_16_bit_type(packed->dtype, [&](auto element) {
        using T = decltype(element);
        return launch(ctx, action, pack_panels<T, From>, grid, static_cast<T *>(packed->data),
                      *filter, layout);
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
