/* Splitting rows of f32 into parts for the pair-GEMM. */
#include "cuda/rows/sweep.cuh"
#include "cuda/toolkit/f32_parts.cuh"
#include "cuda/toolkit/panel.cuh"

namespace voxen {
namespace {

using Chunk = Values<bf16, CHUNK>;
using Quad = Values<float, VECTOR_BYTES / sizeof(float)>;

template <bool IN_VECTORS>
__device__ Chunk read_chunk(const Rows &from, int64_t row, int64_t col, int64_t cols)
{
    Chunk chunk{};
#pragma unroll
    for (int first = 0; first < CHUNK; first += Quad::COUNT) {
        const Quad quad =
            IN_VECTORS && col + first < cols ? from.load<Quad>(row, col + first) : Quad{};
#pragma unroll
        for (int i = 0; i < Quad::COUNT; i++)
            chunk.at[first + i] = !IN_VECTORS && col + first + i < cols
                                      ? *from.at<float>(row, col + first + i)
                                      : quad.at[i];
    }
    return chunk;
}

template <bool IN_VECTORS>
__global__ void __launch_bounds__(BLOCK)
    split_rows(Rows to, Rows from, int64_t rows, int64_t run_cols, int64_t width)
{
    await_earlier_kernels<Successor::HELD>();
    const int64_t col = sweep_column<Chunk>();
    if (col >= width)
        return;
    const int64_t run_width = ceil_div(run_cols, CHUNK) * CHUNK, run = col / run_width;
    const int64_t from_col = col - run * (run_width - run_cols), end = (run + 1) * run_cols;
    sweep_rows<2>(
        rows, [&](int64_t row) { return read_chunk<IN_VECTORS>(from, row, from_col, end); },
        [&](int64_t row, const Chunk &chunk) {
            const ChunkParts parts(chunk.at);
#pragma unroll
            for (int part = 0; part < PARTS; part++)
                *reinterpret_cast<uint4 *>(to.at<bf16>(row, part * width + col)) = parts.at[part];
        });
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_split(voxen_context *ctx, voxen_matrix *parts, const voxen_matrix *matrix,
                              int32_t runs)
{
    const int64_t cols = runs * voxen_round_up(matrix->cols / runs, CHUNK);
    VOXEN_TRY(voxen_scratch_matrix(ctx, parts, matrix->rows, PARTS * cols, VOXEN_BF16,
                                   "f32 rows in parts"));
    return launch(ctx, "split rows",
                  voxen_cuda_runs_in_vectors(matrix, runs) ? split_rows<true> : split_rows<false>,
                  sweep_grid(ctx, matrix->rows, cols / CHUNK, 2), parts, matrix, matrix->rows,
                  matrix->cols / runs, cols);
}
