/* The tiles of pair-GEMM for 16-bit types on mma.sync. Their blocks fill 100 KB of shared memory.
 */
#include "cuda/pair/mma.cuh"

namespace voxen {
namespace {

template <class T, int ROWS, int COLUMNS, int... SHAPE>
struct ShapeFor {
    using Type = TiledShape<MmaProduct<Ampere<T>, ROWS, COLUMNS>, SHAPE...>;
};

template <int... SHAPE>
voxen_status launch_shape(voxen_context *ctx, const voxen_pair_job *job)
{
    return with_16_bit_type(job->dtype, [&](auto element) {
        return launch_tiled<typename ShapeFor<decltype(element), SHAPE...>::Type>(ctx, job);
    });
}

template <int... SHAPE>
constexpr voxen_pair_tile tile()
{
    return describe_tile<typename ShapeFor<f16, SHAPE...>::Type>(launch_shape<SHAPE...>);
}

/* A warp's rows and columns; warps down, across and over the pairs; pairs, stages and blocks. */
constexpr voxen_pair_tile TILES[] = {
    tile<64, 32, 2, 4, 1, 64, 3, 1>(), tile<64, 64, 2, 4, 1, 32, 4, 1>(),
    tile<48, 48, 2, 2, 1, 64, 2, 2>(), tile<32, 32, 2, 2, 1, 64, 3, 2>(),
    tile<32, 32, 1, 1, 4, 64, 3, 4>(),
};

} // namespace
} // namespace voxen

const voxen_pair_tiles voxen_pair_mma = voxen::tiles_of(voxen::TILES);
