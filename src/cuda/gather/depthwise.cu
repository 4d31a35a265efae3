/* The gather of a depthwise layer. A thread takes one vector of channels of one row, and visits
 * only the neighbours that exist. Rows go in the caller's order, in which neighbours are usually
 * close enough to be found in a cache. */
#include "cuda/gather/weights.cuh"
#include "cuda/rows/sweep.cuh"
#include "cuda/tables/table.cuh"

namespace voxen {
namespace {

constexpr int NEIGHBOURS_AT_ONCE = 2;

template <class V>
__device__ V sum_neighbours(const voxen_gather_job &job, int32_t row, int col)
{
    using T = typename V::Element;
    const voxen_table_view &table = job.table;
    const T *in = static_cast<const T *>(job.in) + col;
    const T *weights = static_cast<const T *>(job.weights) + col;
    V sums{};
    if (!table.sources) {
        sums.add_product(V::load_if(true, in + row * job.in_stride), V::load_if(true, weights));
        return sums;
    }
    const int32_t place = table.places[row];
    const int32_t *sources = strip_sources(table, place / STRIP, 0) + place % STRIP;
    for (int word = 0; word < table.words; word++) {
        for (uint32_t left = table.row_masks[(int64_t)word * table.rows + row]; left;) {
            int32_t offsets[NEIGHBOURS_AT_ONCE], rows[NEIGHBOURS_AT_ONCE];
#pragma unroll
            for (int i = 0; i < NEIGHBOURS_AT_ONCE; i++) {
                const bool exists = left != 0;
                offsets[i] = word * VOXEN_MASK_BITS + pop_lowest(left);
                rows[i] = load_if(exists, sources + offsets[i] * STRIP, VOXEN_NO_ROW);
            }
            typename V::Stored values[NEIGHBOURS_AT_ONCE];
#pragma unroll
            for (int i = 0; i < NEIGHBOURS_AT_ONCE; i++)
                values[i] = V::load_if(rows[i] >= 0, in + rows[i] * job.in_stride);
#pragma unroll
            for (int i = 0; i < NEIGHBOURS_AT_ONCE; i++)
                sums.add_product(values[i], V::load_if(rows[i] >= 0, weights + (int64_t)offsets[i] *
                                                                                   job.bundles));
        }
    }
    return sums;
}

template <class V>
__global__ void __launch_bounds__(BLOCK)
    gather_depthwise(const __grid_constant__ voxen_gather_job job)
{
    await_earlier_kernels<Successor::HELD>();
    using T = typename V::Element;
    const int col = (int)sweep_column<V>();
    if (col >= job.bundles)
        return;
    const int32_t rows = true_rows(job.table);
    for (int32_t row = blockIdx.y * blockDim.y + threadIdx.y; row < rows;
         row += gridDim.y * blockDim.y) {
        V sums = sum_neighbours<V>(job, row, col);
        const V scale = V::per_column(job.scale, col, 1), shift = V::per_column(job.shift, col, 0);
        const V residual =
            job.residual
                ? V::load(static_cast<const T *>(job.residual) + row * job.residual_stride + col)
                : V{};
#pragma unroll
        for (int i = 0; i < V::COUNT; i++) {
            const Wide<T> value = fma(sums.at[i], scale.at[i], shift.at[i]) + residual.at[i];
            sums.at[i] = job.relu ? rectified(value) : value;
        }
        sums.store(static_cast<T *>(job.out) + row * job.out_stride + col);
    }
}

voxen_status launch_depthwise(voxen_context *ctx, const voxen_gather_job *job)
{
    return with_values(job->dtype, job->in_vectors, [&](auto values) {
        using V = decltype(values);
        return launch(ctx, "convolve", gather_depthwise<V>,
                      sweep_grid(ctx, job->table.rows, job->bundles / V::COUNT, 1), *job);
    });
}

constexpr voxen_gather_tile TILES[] = {sole_tile(launch_depthwise)};

} // namespace
} // namespace voxen

const voxen_gather_tiles voxen_gather_depthwise = voxen::tiles_of(voxen::TILES);
