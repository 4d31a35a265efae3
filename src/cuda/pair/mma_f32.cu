/* The tiles of pair-GEMM for f32 on mma.sync: rounded to TF32, or in parts. */
#include "cuda/pair/mma.cuh"

namespace voxen {
namespace {

/* A warp's rows and columns; warps down, across and over the pairs; pairs, stages and blocks. */
constexpr voxen_pair_tile TF32_TILES[] = {
    mma_tile<Tf32, 64, 64, 2, 2, 1, 16, 3, 2>(),
    mma_tile<Tf32, 48, 48, 2, 2, 1, 32, 2, 2>(),
    mma_tile<Tf32, 32, 32, 2, 2, 1, 32, 3, 2>(),
    mma_tile<Tf32, 32, 32, 1, 1, 4, 64, 3, 2>(),
};

constexpr voxen_pair_tile PARTS_TILES[] = {
    mma_tile<F32Parts, 32, 32, 2, 2, 1, 32, 2, 3>(),
    mma_tile<F32Parts, 32, 32, 1, 1, 4, 64, 2, 3>(),
};

} // namespace
} // namespace voxen

const voxen_pair_tiles voxen_pair_mma_tf32 = voxen::tiles_of(voxen::TF32_TILES);
const voxen_pair_tiles voxen_pair_mma_parts = voxen::tiles_of(voxen::PARTS_TILES);
