/* The tiles of gather-GEMM for f32 without tensor cores, from sm_80 on. */
#include "cuda/gather/scalar.cuh"

namespace voxen {
namespace {

/* Columns and blocks. */
constexpr voxen_gather_tile TILES[] = {
    scalar_tile<AsyncCopies, 96, 2>(2),
    scalar_tile<AsyncCopies, 64, 3>(6),
    scalar_tile<AsyncCopies, 32, 4>(),
};

} // namespace
} // namespace voxen

const voxen_gather_tiles voxen_gather_scalar = voxen::tiles_of(voxen::TILES);
