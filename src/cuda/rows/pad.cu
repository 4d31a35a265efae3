/* Widening rows to whole vectors, for the kernels that copy them in chunks. */
#include "cuda/rows/sweep.cuh"

namespace voxen {
namespace {

using Chunk = Values<f16, VECTOR_BYTES / sizeof(f16)>::Stored;
constexpr int CHUNK_UNITS = sizeof(Chunk) / sizeof(f16), ROWS_PER_THREAD = 4;

/* Copies bits, so it serves every type. */
__global__ void pad_rows(Rows to, Rows from, int64_t rows, int64_t chunks, int64_t run_cols)
{
    await_earlier_kernels();
    const int64_t index = thread_index();
    if (index >= chunks)
        return;
    const int64_t run_chunks = ceil_div(run_cols, CHUNK_UNITS), run = index / run_chunks;
    const int64_t col = (index - run * run_chunks) * CHUNK_UNITS;
    const auto read = [&](int64_t row) {
        Chunk chunk{};
#pragma unroll
        for (int i = 0; i < CHUNK_UNITS; i++)
            if (col + i < run_cols)
                chunk.at[i] = *from.at<f16>(row, run * run_cols + col + i);
        return chunk;
    };
    sweep_rows(rows, read, [&](int64_t row, const Chunk &chunk) {
        *reinterpret_cast<Chunk *>(to.at<f16>(row, index * CHUNK_UNITS)) = chunk;
    });
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_pad(voxen_context *ctx, voxen_matrix *padded, const voxen_matrix *matrix,
                            int32_t runs)
{
    const int64_t units = voxen_dtype_size(matrix->dtype) / sizeof(f16);
    const voxen_matrix bits = {matrix->data,           matrix->rows, matrix->cols * units,
                               matrix->stride * units, VOXEN_F16,    matrix->device};
    *padded = bits;
    if (voxen_cuda_runs_in_vectors(&bits, runs) && bits.stride <= INT32_MAX / (int)sizeof(f16))
        return VOXEN_OK;
    const int64_t chunks = runs * voxen_ceil_div(bits.cols / runs, CHUNK_UNITS);
    VOXEN_TRY(voxen_scratch_matrix(ctx, padded, bits.rows, chunks * CHUNK_UNITS, bits.dtype,
                                   "padded rows"));
    return launch(ctx, "pad rows", pad_rows, sweep_grid(ctx, bits.rows, chunks, ROWS_PER_THREAD),
                  padded, &bits, bits.rows, chunks, bits.cols / runs);
}

size_t voxen_cuda_pad_scratch(voxen_dtype dtype, int64_t rows, int64_t run_cols, int32_t runs)
{
    const int units = dtype == VOXEN_F32 ? VOXEN_SPLIT_PARTS : 1;
    return voxen_aligned(rows * runs * units * voxen_round_up(run_cols, CHUNK_UNITS) * sizeof(f16));
}
