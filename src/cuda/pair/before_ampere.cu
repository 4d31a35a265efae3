/* The tiles of pair-GEMM for Turing and Volta. Their blocks fill Turing's 64 KB of shared memory.
 */
#include "cuda/pair/mma.cuh"
#include "cuda/pair/scalar.cuh"

namespace voxen {
namespace {

/* A warp's rows and columns; warps down, across and over the pairs; pairs, stages and blocks. */
constexpr voxen_pair_tile TURING_TILES[] = {
    mma_tile<Turing, 64, 64, 2, 2, 1, 32, 2, 2>(),
    mma_tile<Turing, 48, 48, 2, 2, 1, 32, 2, 2>(),
    mma_tile<Turing, 32, 32, 2, 2, 1, 32, 2, 4>(),
    mma_tile<Turing, 32, 32, 1, 1, 4, 64, 2, 4>(),
};

constexpr voxen_pair_tile VOLTA_TILES[] = {
    mma_tile<Volta, 64, 32, 2, 4, 1, 32, 2, 1>(),
    mma_tile<Volta, 32, 32, 2, 2, 1, 32, 2, 3>(),
    mma_tile<Volta, 32, 32, 1, 1, 4, 64, 2, 3>(),
};

constexpr voxen_pair_tile SCALAR_TILES[] = {
    scalar_tile<RegisterCopies, 64, 32, 1, 2, 2, 32, 2, 2>(),
    scalar_tile<RegisterCopies, 32, 32, 1, 1, 4, 32, 2, 4>(),
};

} // namespace
} // namespace voxen

const voxen_pair_tiles voxen_pair_turing = voxen::tiles_of(voxen::TURING_TILES);
const voxen_pair_tiles voxen_pair_volta = voxen::tiles_of(voxen::VOLTA_TILES);
const voxen_pair_tiles voxen_pair_scalar_before_ampere = voxen::tiles_of(voxen::SCALAR_TILES);
