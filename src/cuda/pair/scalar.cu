/* The tiles of pair-GEMM for f32 without tensor cores, from sm_80 on. */
#include "cuda/pair/scalar.cuh"

namespace voxen {
namespace {

/* A warp's rows and columns; warps down, across and over the pairs; pairs, stages and blocks. */
constexpr voxen_pair_tile TILES[] = {
    scalar_tile<AsyncCopies, 64, 64, 2, 2, 1, 16, 3, 2>(),
    scalar_tile<AsyncCopies, 96, 32, 1, 3, 2, 24, 2, 2>(),
    scalar_tile<AsyncCopies, 64, 32, 1, 2, 2, 32, 3, 2>(),
    scalar_tile<AsyncCopies, 32, 32, 1, 1, 4, 32, 3, 4>(),
};

} // namespace
} // namespace voxen

const voxen_pair_tiles voxen_pair_scalar = voxen::tiles_of(voxen::TILES);
