/* The tiles of gather-GEMM for Turing and Volta. Their blocks fill Turing's 64 KB of shared memory.
 */
#include "cuda/gather/mma.cuh"
#include "cuda/gather/scalar.cuh"

namespace voxen {
namespace {

/* Strips, columns, panel width, warps down and across, stages and blocks. */
constexpr voxen_gather_tile TURING_TILES[] = {
    mma_tile<Turing, 1, 128, 32, 2, 2, 2, 2>(1.5),
    mma_tile<Turing, 1, 96, 32, 4, 1, 2, 3>(),
    mma_tile<Turing, 1, 64, 32, 2, 2, 2, 4>(),
    mma_tile<Turing, 1, 32, 32, 4, 1, 2, 5>(),
};

constexpr voxen_gather_tile VOLTA_TILES[] = {
    mma_tile<Volta, 1, 128, 32, 2, 2, 2, 2>(1.5),
    mma_tile<Volta, 1, 96, 32, 4, 1, 2, 3>(),
    mma_tile<Volta, 1, 64, 32, 2, 2, 2, 3>(),
    mma_tile<Volta, 1, 32, 32, 4, 1, 2, 4>(),
};

/* Columns and blocks. */
constexpr voxen_gather_tile SCALAR_TILES[] = {
    scalar_tile<RegisterCopies, 64, 2>(4),
    scalar_tile<RegisterCopies, 32, 2>(),
};

} // namespace
} // namespace voxen

const voxen_gather_tiles voxen_gather_turing = voxen::tiles_of(voxen::TURING_TILES);
const voxen_gather_tiles voxen_gather_volta = voxen::tiles_of(voxen::VOLTA_TILES);
const voxen_gather_tiles voxen_gather_scalar_before_ampere = voxen::tiles_of(voxen::SCALAR_TILES);
