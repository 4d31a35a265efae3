/* Column sums. */
#include "core/dtype.h"
#include "core/matrix.h"
#include "cuda/rows/columns.cuh"

namespace voxen {
namespace {

constexpr int FINISH_COLUMNS = 4, FINISH_THREADS = 512;

template <class V>
__global__ void __launch_bounds__(SLAB_THREADS, 1)
    sum_columns(Partials partials, Rows in, int64_t rows)
{
    await_earlier_kernels();
    const int64_t col = sweep_column<V>();
    SumPair<Wide<typename V::Element>> sums[V::COUNT] = {};
    if (col < partials.cols)
        sweep_rows<8>(
            rows, [&](int64_t row) { return fetch<V>(row, col, in); },
            [&](int64_t, const Fetched<V, 1> &read) {
#pragma unroll
                for (int i = 0; i < V::COUNT; i++)
                    sums[i].first += read.value(0, i);
            });
    Slab<V>(partials).write_chunk(partials, sums);
}

template <class W>
__global__ void __launch_bounds__(FINISH_THREADS)
    store_totals(Partials partials, voxen_matrix firsts, voxen_matrix seconds, bool accumulate)
{
    await_earlier_kernels();
    const int64_t col = (int64_t)blockIdx.x * FINISH_COLUMNS + threadIdx.x;
    const bool finishes = threadIdx.x < FINISH_COLUMNS && col < partials.cols;
    const bool adds = finishes && accumulate;
    const W first = earlier_sum<W>(firsts.data, firsts.dtype, col, adds && firsts.data);
    const W second = earlier_sum<W>(seconds.data, seconds.dtype, col, adds && seconds.data);
    const auto totals = add_chunks<FINISH_THREADS, W>(partials, FINISH_COLUMNS);
    if (finishes && firsts.data)
        store_as(firsts.data, firsts.dtype, col, first + totals.first);
    if (finishes && seconds.data)
        store_as(seconds.data, seconds.dtype, col, second + totals.second);
}

} // namespace

voxen_status finish_columns(voxen_context *ctx, const Partials &partials, voxen_dtype wide,
                            const voxen_matrix &firsts, const voxen_matrix &seconds,
                            bool accumulate)
{
    return launch(ctx, "sum columns",
                  wide == VOXEN_F64 ? store_totals<double> : store_totals<float>,
                  {(unsigned)voxen_ceil_div(partials.cols, FINISH_COLUMNS), FINISH_THREADS, 0},
                  partials, firsts, seconds, accumulate);
}

} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_column_sum(voxen_context *ctx, void *sums, const voxen_matrix *in,
                                   bool accumulate)
{
    const voxen_matrix row =
        voxen_device_matrix(ctx, sums, 1, in->cols, voxen_wide_dtype(in->dtype));
    return with_values(in->dtype, access_to({in}), [&](auto values) {
        using V = decltype(values);
        const voxen_cuda_grid grid = slab_grid<V>(ctx, in->rows, in->cols);
        Partials partials;
        VOXEN_TRY(
            allocate_partials<Wide<typename V::Element>>(ctx, &partials, grid.blocks.y, in->cols));
        VOXEN_TRY(launch(ctx, "sum columns", sum_columns<V>, grid, partials, in, in->rows));
        return finish_columns(ctx, partials, row.dtype, row, {}, accumulate);
    });
}

size_t voxen_cuda_column_sum_scratch(voxen_context *ctx, int64_t rows, int64_t cols)
{
    if (cols == 0)
        return 0;
    /* Single elements make the most chunks. */
    const int64_t chunks = slab_grid<Values<double, 1>>(ctx, rows, cols).blocks.y;
    return voxen_aligned(chunks * cols * sizeof(SumPair<double>));
}
