/* Linear layers of up to 256 inputs on Hopper.
 *
 * Tiles that fetch both operands are bound by the L2 cache here, and their short sums leave the
 * tensor cores idle during each store. So a block keeps a slab of the weights' columns in shared
 * memory throughout. Each of its warpgroups takes whole strips of rows straight into registers, and
 * multiplies and stores them at its own pace.
 */
#include <algorithm>
#include <iterator>

#include "cuda/gather/epilogue.cuh"
#include "cuda/tables/table.cuh"
#include "cuda/toolkit/wgmma.cuh"

namespace voxen {
namespace {

using Layout = Panel<VOXEN_NARROW_PANEL>;
constexpr int WARPGROUPS = 4, THREADS = WARPGROUPS * WARPGROUP;
constexpr int PASS_COLUMNS = 64, SLAB_BYTES = 128 * 1024;

struct Slabs {
    int count, columns; /* The last may have fewer columns. */
};

/* A lane's chunk of each panel, for its two rows. */
template <class T, int PANELS>
class HeldRows {
public:
    __device__ HeldRows(const voxen_gather_job &job, int strip, int place)
    {
        const bool has_offset =
            !job.table.sources || job.table.strip_masks[(int64_t)strip * job.table.words] != 0;
        uint4 chunks[2][PANELS];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int own = place + half * MMA_ROWS / 2 + lane_index() / QUAD;
            const int32_t row = has_offset ? source_row(job.table, strip, 0, own) : VOXEN_NO_ROW;
            const int first = lane_index() % QUAD * CHUNK, count = row < 0 ? 0 : job.in_columns - first;
            const T *from = static_cast<const T *>(job.in) + row * job.in_stride + first;
#pragma unroll
            for (int col = 0; col < PANELS * Layout::WIDTH; col += Layout::WIDTH) {
                uint4 &chunk = chunks[half][col / Layout::WIDTH];
                if (job.reads_halves) {
                    const uint2 low = load_pair_if(col < count, from + col);
                    const uint2 high = load_pair_if(col + CHUNK / 2 < count, from + col + CHUNK / 2);
                    chunk = {low.x, low.y, high.x, high.y};
                } else {
                    chunk = load_vector_if(col < count, from + col, 0);
                }
            }
        }
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            const uint4 upper = chunks[0][panel], lower = chunks[1][panel];
            fragments_[2 * panel] = {upper.x, lower.x, upper.y, lower.y};
            fragments_[2 * panel + 1] = {upper.z, lower.z, upper.w, lower.w};
        }
#pragma unroll
        for (uint4 &fragment : fragments_)
            pin_operand(fragment);
    }

    __device__ __forceinline__ void multiply(float (&sums)[PASS_COLUMNS / 2], uint64_t weights,
                                             uint32_t panel_chunks) const
    {
        pin_sums(sums);
        begin_wgmma();
#pragma unroll
        for (int i = 0; i < 2 * PANELS; i++)
            wgmma_from_registers<T>(sums, fragments_[i],
                                    moved_by(weights, i / 2 * panel_chunks + i % 2 * MMA_DEPTH / CHUNK), i > 0);
        commit_wgmma();
        await_wgmma<0>();
        pin_sums(sums);
    }

private:
    uint4 fragments_[2 * PANELS];
};

template <class T, int PANELS>
__global__ void __launch_bounds__(THREADS, 1)
    gather_resident(const __grid_constant__ voxen_gather_job job, Slabs slabs)
{
    await_earlier_kernels<Successor::HELD>();
    if constexpr (IN_SM90A_CODE) {
        __shared__ Barrier loaded;
        const int first = blockIdx.x % slabs.count * slabs.columns;
        const int columns = min(slabs.columns, job.layout.columns - first);
        const uint32_t slab = aligned_shared_memory(), panel_bytes = columns * Layout::ROW_BYTES;
        if (threadIdx.x == 0) {
            loaded.initialize(1);
            fence_async_proxy();
            loaded.arrive_expecting(PANELS * panel_bytes);
            for (int panel = 0; panel < PANELS; panel++)
                loaded.copy_bulk(slab + panel * panel_bytes,
                                 static_cast<const char *>(job.weights) +
                                     ((int64_t)panel * job.layout.columns + first) * Layout::ROW_BYTES,
                                 panel_bytes);
        }
        __syncthreads();

        const int warp = uniform((int)threadIdx.x / WARP), place = warp % (WARPGROUP / WARP) * MMA_ROWS;
        const int peers = gridDim.x / slabs.count;
        const uint64_t weights = describe_panel<Layout::WIDTH>(slab);
        for (int strip = warp / (WARPGROUP / WARP) * peers + blockIdx.x / slabs.count;
             strip < job.table.strips; strip += WARPGROUPS * peers) {
            const HeldRows<T, PANELS> rows(job, strip, place);
            const RowPair results = fragment_rows(job.table, strip, place);
            loaded.wait(0);
#pragma unroll 1
            for (int col = 0; col < columns; col += PASS_COLUMNS) {
                const Columns pass = {first + col, job.out_columns};
                float sums[PASS_COLUMNS / 2];
                prefetch_residual<T>(job, results, pass, PASS_COLUMNS);
                rows.multiply(sums, moved_by(weights, col * Layout::CHUNKS), panel_bytes / VECTOR_BYTES);
                store_fragment<T, PASS_COLUMNS / GROUP>(job, sums, results, pass);
            }
        }
        admit_next_kernel();
        loaded.wait(0);
    }
}

/* Few rows get narrower slabs, so that every multiprocessor has work. */
template <class T, int PANELS>
voxen_status launch_panels(voxen_context *ctx, const voxen_gather_job &job)
{
    constexpr int COLUMN_BYTES = PANELS * Layout::ROW_BYTES;
    const int multiprocessors = voxen_cuda(ctx)->card.multiprocessors;
    const int passes = job.layout.columns / PASS_COLUMNS, strips = job.table.strips;
    const int wanted = std::max(ceil_div(passes, SLAB_BYTES / COLUMN_BYTES / PASS_COLUMNS),
                                std::min(passes, multiprocessors / strips));
    const int slab_passes = ceil_div(passes, wanted);
    const Slabs slabs = {ceil_div(passes, slab_passes), slab_passes * PASS_COLUMNS};
    const int peers = std::clamp(multiprocessors / slabs.count, 1, strips);
    const voxen_cuda_grid grid = {(unsigned)(peers * slabs.count), THREADS,
                                  (size_t)slabs.columns * COLUMN_BYTES + PANEL_ALIGNMENT};
    return launch(ctx, "multiply rows", gather_resident<T, PANELS>, grid, job, slabs);
}

voxen_status launch_resident(voxen_context *ctx, const voxen_gather_job *job)
{
    return with_16_bit_type(job->dtype, [&](auto element) {
        using T = decltype(element);
        constexpr decltype(&launch_panels<T, 1>) BY_PANELS[] = {
            launch_panels<T, 1>, launch_panels<T, 2>, launch_panels<T, 3>, launch_panels<T, 4>,
            launch_panels<T, 5>, launch_panels<T, 6>, launch_panels<T, 7>, launch_panels<T, 8>};
        static_assert(std::size(BY_PANELS) * Layout::WIDTH == VOXEN_MOST_RESIDENT_INPUTS);
        return BY_PANELS[job->layout.offset_depth / Layout::WIDTH - 1](ctx, *job);
    });
}

constexpr voxen_gather_tile TILES[] = {sole_tile(launch_resident, PASS_COLUMNS)};

} // namespace
} // namespace voxen

const voxen_gather_tiles voxen_gather_resident = voxen::tiles_of(voxen::TILES);
