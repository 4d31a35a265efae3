/* The tiles of gather-GEMM for f32 on mma.sync: rounded to TF32, or in parts. */
#include "cuda/gather/mma.cuh"

namespace voxen {
namespace {

/* Strips, columns, panel width, warps down and across, stages and blocks. */
constexpr voxen_gather_tile TF32_TILES[] = {
    mma_tile<Tf32, 1, 128, 64, 2, 2, 2, 2>(3),
    mma_tile<Tf32, 1, 96, 64, 4, 1, 2, 2>(),
    mma_tile<Tf32, 1, 64, 64, 2, 2, 2, 3>(),
    mma_tile<Tf32, 1, 32, 64, 4, 1, 2, 4>(),
};

constexpr voxen_gather_tile PARTS_TILES[] = {
    mma_tile<F32Parts, 1, 128, 64, 2, 2, 2, 2>(3),
    mma_tile<F32Parts, 1, 96, 64, 4, 1, 2, 2>(),
    mma_tile<F32Parts, 1, 64, 64, 2, 2, 2, 2>(),
    mma_tile<F32Parts, 1, 32, 64, 4, 1, 2, 4>(),
};

} // namespace
} // namespace voxen

const voxen_gather_tiles voxen_gather_mma_tf32 = voxen::tiles_of(voxen::TF32_TILES);
const voxen_gather_tiles voxen_gather_mma_parts = voxen::tiles_of(voxen::PARTS_TILES);
