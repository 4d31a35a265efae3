/* Linear layers of up to 512 inputs on Hopper.
 *
 * Tiles that fetch both operands are bound by the L2 cache here, and their short sums leave the
 * tensor cores idle during each store. So a block keeps a slab of the weights' columns in shared
 * memory throughout. Each of its warpgroups takes whole strips of rows straight into registers, and
 * multiplies and stores them at its own pace, in passes of 64 columns.
 */
#include <algorithm>

#include "cuda/gather/slab.cuh"

namespace voxen {
namespace {

struct Slabs {
    int count, passes; /* The last may have fewer passes. */
};

/* A warp's part of a strip, through all passes. */
template <class T, int PANELS>
struct StripWork {
    const voxen_gather_job &job;
    const Slab<PANELS> &slab;
    const RowPair results;
    const HeldRows<T, PANELS> rows;

    __device__ __forceinline__ void run() const
    {
        if (job.in_vectors)
            return run_in_chunks<false>();
        if (job.in_halves)
            return run_in_chunks<true>();
#pragma unroll 1
        for (int pass = 0; pass < slab.passes; pass++) {
            PassSums sums;
            slab.multiply(sums, rows, pass);
            store_singly<T, PASS_GROUPS>(job, sums, results, slab.own_columns(job, pass));
        }
    }

    template <bool IN_HALVES>
    __device__ __forceinline__ void run_in_chunks() const
    {
        if (job.gelu)
            run_passes<IN_HALVES, Ending::GELU>();
        else if (job.residual)
            run_passes<IN_HALVES, Ending::RESIDUAL>();
        else
            run_passes<IN_HALVES, Ending::PLAIN>();
    }

    /* A pass's residuals arrive during its products. */
    template <bool IN_HALVES, Ending ENDING>
    __device__ __forceinline__ void run_passes() const
    {
        const auto factors_at = [&](int col) { return slab.factors_at(col); };
#pragma unroll 1
        for (int pass = 0; pass < slab.passes; pass++) {
            const Columns own = slab.own_columns(job, pass);
            ResidualQueue<T, PASS_GROUPS, IN_HALVES> residuals;
            if (ENDING == Ending::RESIDUAL)
                residuals.fill(job, results, own);
            PassSums sums;
            slab.multiply(sums, rows, pass);
            store_chunks<PASS_GROUPS, ENDING>(job, factors_at, residuals, sums, results, own);
        }
    }
};

template <class T, int PANELS>
__global__ void __launch_bounds__(WARPGROUPS<PANELS> *WARPGROUP, 1)
    gather_resident(const __grid_constant__ voxen_gather_job job, Slabs slabs)
{
    if (!job.is_settled)
        await_earlier_kernels<Successor::HELD>();
    if constexpr (IN_SM90A_CODE) {
        __shared__ SlabState state;
        const int strips = true_strips(job.table);
        if ((int)blockIdx.x / slabs.count >= strips)
            return await_earlier_kernels();
        const int first_pass = blockIdx.x % slabs.count * slabs.passes;
        const Slab<PANELS> slab = {
            state, first_pass * PASS_COLUMNS,
            min(slabs.passes, job.layout.columns / PASS_COLUMNS - first_pass)};
        slab.fetch(job, [] {});

        const int warp = uniform((int)threadIdx.x / WARP), warpgroup = warp / (WARPGROUP / WARP);
        const int place = warp % (WARPGROUP / WARP) * MMA_ROWS, peers = gridDim.x / slabs.count;
        const int first_strip = warpgroup * peers + blockIdx.x / slabs.count;
        /* Of two warpgroups, one is to multiply while the other loads. */
        constexpr bool STAGGERS = WARPGROUPS<PANELS> == 2;
        if (STAGGERS && warpgroup == 1)
            state.has_rows.wait(0);
        for (int strip = first_strip; strip < strips; strip += WARPGROUPS<PANELS> * peers) {
            const StripWork<T, PANELS> work = {
                job, slab, fragment_rows(job.table, strip, place), {job, strip, place}};
            if (STAGGERS && warpgroup == 0 && strip == first_strip)
                state.has_rows.arrive();
            work.run();
        }
        admit_next_kernel();
    }
}

/* Few rows get narrower slabs, so that every multiprocessor has work. A block's first warpgroup
 * has a strip if it fetches weights, so no block ends before its weights have arrived. */
template <class T, int PANELS>
voxen_status launch_panels(voxen_context *ctx, const voxen_gather_job &job)
{
    constexpr int PASS_BYTES = Slab<PANELS>::PASS_BYTES;
    const int multiprocessors = voxen_cuda(ctx)->card.multiprocessors;
    const int passes = job.layout.columns / PASS_COLUMNS, strips = job.table.expected_strips;
    const int wanted = std::max(ceil_div(passes, std::min(MOST_PASSES, SLAB_BYTES / PASS_BYTES)),
                                std::min(passes, multiprocessors / strips));
    const int slab_passes = ceil_div(passes, wanted);
    const Slabs slabs = {ceil_div(passes, slab_passes), slab_passes};
    const int peers = std::clamp(multiprocessors / slabs.count, 1, job.table.strips);
    const voxen_cuda_grid grid = {(unsigned)(peers * slabs.count), WARPGROUPS<PANELS> * WARPGROUP,
                                  (size_t)slabs.passes * PASS_BYTES + PANEL_ALIGNMENT};
    return launch(ctx, "multiply rows", gather_resident<T, PANELS>, grid, job, slabs);
}

voxen_status launch_resident(voxen_context *ctx, const voxen_gather_job *job)
{
    return with_16_bit_type(job->dtype, [&](auto element) {
        return with_panels<1, 2, 3, 4, 5, 6, 7, 8, 12, 16>(*job, [&](auto panels) {
            return launch_panels<decltype(element), decltype(panels)::value>(ctx, *job);
        });
    });
}

constexpr voxen_gather_tile TILES[] = {sole_tile(launch_resident, PASS_COLUMNS)};

} // namespace
} // namespace voxen

const voxen_gather_tiles voxen_gather_resident = voxen::tiles_of(voxen::TILES);
