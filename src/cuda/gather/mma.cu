/* The tiles of gather-GEMM for 16-bit types on mma.sync. Their blocks fill 100 KB of shared memory.
 */
#include "cuda/gather/mma.cuh"

namespace voxen {
namespace {

template <int... SHAPE>
voxen_status launch_shape(voxen_context *ctx, const voxen_gather_job *job)
{
    return with_16_bit_type(job->dtype, [&](auto element) {
        return launch_tiled<MmaMultiplier<Ampere<decltype(element)>, SHAPE...>>(ctx, job);
    });
}

template <int... SHAPE>
constexpr voxen_gather_tile tile(float least_load = 0)
{
    using Shape = typename MmaMultiplier<Ampere<f16>, SHAPE...>::Shape;
    return describe_tile<Shape>(launch_shape<SHAPE...>, least_load);
}

/* Strips, columns, panel width, warps down and across, stages and blocks. */
constexpr voxen_gather_tile TILES[] = {
    tile<1, 128, 64, 2, 2, 2, 2>(3), tile<1, 64, 64, 2, 2, 2, 3>(3), tile<1, 64, 64, 2, 2, 3, 2>(),
    tile<1, 128, 32, 2, 2, 2, 3>(3), tile<2, 96, 32, 4, 1, 3, 2>(2), tile<1, 96, 32, 4, 1, 3, 3>(),
    tile<1, 64, 32, 2, 2, 4, 3>(),   tile<1, 32, 32, 4, 1, 3, 5>(),
};

} // namespace
} // namespace voxen

const voxen_gather_tiles voxen_gather_mma = voxen::tiles_of(voxen::TILES);
