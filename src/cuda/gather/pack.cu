/* Rounding weights and laying them out for a gather kernel. */
#include <algorithm>
#include <type_traits>

#include "cuda/gather/weights.cuh"
#include "cuda/toolkit/mma.cuh"

namespace voxen {
namespace {

constexpr const char *ACTION = "pack weights";

template <class From>
__device__ const From *weight_at(const voxen_filter &filter, int group, int64_t offset, int in,
                                 int out)
{
    return static_cast<const From *>(filter.data) + group * filter.group_stride +
           offset * filter.offset_stride + in * filter.in_stride + out * filter.out_stride;
}

/* A filter is cut into slices as deep as a narrow panel. A thread writes one chunk of a slice's
 * column, so a warp reads whole sectors whether the weights' inputs or their outputs are adjacent.
 */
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

/* One packed column under one offset, which is zero outside its group's inputs. */
template <class From>
class Column {
public:
    __device__ Column(const PanelJob &job, int64_t offset, int column)
        : stride_(job.filter.in_stride)
    {
        const voxen_filter &filter = job.filter;
        const int bundle = filter.groups == 1 ? 0 : column / job.layout.bundle_columns;
        const int col = column - bundle * job.layout.bundle_columns;
        const int member =
            filter.groups == 1 ? col >= filter.out_channels : col / filter.out_channels;
        first_ = member * filter.in_channels;
        count_ = offset < filter.volume && member < job.layout.bundle_size ? filter.in_channels : 0;
        weights_ = weight_at<From>(filter, bundle * job.layout.bundle_size + member, offset,
                                   -first_, col - member * filter.out_channels);
    }

    /* `in` counts the bundle's inputs. */
    __device__ From at(int in) const
    {
        From weight{};
        if ((uint32_t)(in - first_) < count_)
            weight = weights_[in * stride_];
        return weight;
    }

private:
    const From *weights_;
    int64_t stride_;
    int first_;
    uint32_t count_;
};

template <class T, class From>
__device__ void pack_chunk(const PanelJob &job, int64_t slice, int column, int within)
{
    constexpr int UNITS = sizeof(T) / UNIT_BYTES, COUNT = CHUNK / UNITS;
    const int64_t depth = slice * VOXEN_NARROW_PANEL + within * CHUNK;
    const int64_t offset = depth / job.layout.offset_depth;
    const int first_in = (int)(depth - offset * job.layout.offset_depth) / UNITS;
    const Column<From> weights(job, offset, column);
    /* All are read before any is rounded, so that the reads overlap. */
    From given[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        given[i] = weights.at(job.layout.form == VOXEN_WEIGHTS_PERMUTED ? column_at(first_in + i)
                                                                        : first_in + i);
    typename Values<T, COUNT>::Stored values;
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        values.at[i] = T(Wide<From>(given[i]));
    uint4 bits;
    memcpy(&bits, &values, sizeof bits);
    if (std::is_same_v<T, float> && job.layout.form == VOXEN_WEIGHTS_TF32)
        bits = round_to_tf32(bits);
    static_cast<uint4 *>(job.packed)[weight_chunk(job.layout, depth, column)] = bits;
}

/* The chunk of all three parts. A slice is 32 channels here. */
template <class From>
__device__ void pack_parts(const PanelJob &job, int64_t slice, int column, int chunk)
{
    constexpr int WIDTH = VOXEN_NARROW_PANEL;
    const int offset_slices = job.layout.offset_depth / (PARTS * WIDTH);
    const int64_t offset = slice / offset_slices;
    const int first_in = (int)(slice - offset * offset_slices) * WIDTH;
    const Column<From> weights(job, offset, column);
    float values[CHUNK];
#pragma unroll
    for (int i = 0; i < CHUNK; i++)
        values[i] = float(Wide<From>(weights.at(first_in + column_at(chunk * CHUNK + i))));
    const ChunkParts parts(values);
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
        const int64_t depth = (slice * PARTS + part) * WIDTH + chunk * CHUNK;
        static_cast<uint4 *>(job.packed)[weight_chunk(job.layout, depth, column)] = parts.at[part];
    }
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
    if (std::is_same_v<T, float> && job.layout.form == VOXEN_WEIGHTS_PARTS)
        pack_parts<From>(job, block / slice_blocks, column, threadIdx.x % SLICE_CHUNKS);
    else
        pack_chunk<T, From>(job, block / slice_blocks, column, threadIdx.x % SLICE_CHUNKS);
}

template <class T, class From>
__global__ void pack_plain(T *packed, const __grid_constant__ voxen_filter filter, int64_t count)
{
    await_earlier_kernels();
    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        const int columns = filter.groups * filter.out_channels, col = (int)(i % columns);
        const int64_t row = i / columns;
        packed[i] = T(Wide<From>(
            *weight_at<From>(filter, col / filter.out_channels, row / filter.in_channels,
                             (int)(row % filter.in_channels), col % filter.out_channels)));
    }
}

template <class From, int CAPACITY>
voxen_status launch_panels(voxen_context *ctx, const voxen_packed *packed,
                           const voxen_filter *filters, int32_t count)
{
    PanelJobs<CAPACITY> jobs{};
    int64_t blocks = 0;
    for (; jobs.count < count; jobs.count++) {
        const voxen_weight_layout layout = voxen_weight_layout_of(&packed[jobs.count]);
        const int64_t panels =
            packed[jobs.count].bytes / ((size_t)layout.columns * VOXEN_NARROW_PANEL * UNIT_BYTES);
        const int64_t slices = layout.form == VOXEN_WEIGHTS_PARTS ? panels / PARTS : panels;
        jobs.at[jobs.count] = {packed[jobs.count].data, filters[jobs.count], layout, blocks};
        blocks += slices * ceil_div(layout.columns, BLOCK_COLUMNS);
    }
    const auto launch_for = [&](auto element) {
        return launch(ctx, ACTION, pack_panels<decltype(element), From, CAPACITY>,
                      {(unsigned)blocks, BLOCK, 0}, jobs);
    };
    return unsettle_operands(ctx, packed->dtype == VOXEN_F32
                                      ? launch_for(float())
                                      : with_16_bit_type(packed->dtype, launch_for));
}

bool has_panels(const voxen_packed &packed)
{
    return voxen_weight_layout_of(&packed).form != VOXEN_WEIGHTS_PLAIN;
}

template <class From>
voxen_status pack_from(voxen_context *ctx, const voxen_packed *packed, const voxen_filter *filter)
{
    if (has_panels(*packed))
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
    const auto launch_from = [&](auto from) {
        return voxen::launch_panels<decltype(from), VOXEN_MAX_BATCHED>(ctx, packed, filters, count);
    };
    if (filters->dtype != VOXEN_F64 && std::all_of(packed, packed + count, voxen::has_panels))
        return filters->dtype == VOXEN_F32 ? launch_from(float())
                                           : voxen::with_16_bit_type(filters->dtype, launch_from);
    for (int32_t i = 0; i < count; i++)
        VOXEN_TRY(voxen_cuda_pack(ctx, &packed[i], &filters[i]));
    return VOXEN_OK;
}
