/* Columns of a linear layer's weights that stay in shared memory, to meet held rows. */
#pragma once

#include "cuda/gather/held_rows.cuh"
#include "cuda/gather/parameter_stage.cuh"

namespace voxen {

constexpr int SLAB_BYTES = 192 * 1024, MOST_PASSES = 8;

using PassSums = float[PASS_COLUMNS / 2];

/* As many as the registers hold. */
template <int PANELS>
constexpr int WARPGROUPS = PANELS > 8   ? 2
                           : PANELS > 4 ? 3
                           : PANELS > 2 ? 4
                                        : 5;

struct SlabState {
    Barrier loaded[MOST_PASSES]; /* Each pass can start as soon as its own weights are there. */
    Barrier has_rows;            /* The first warpgroup has its first. */
    ParameterStage staged;
    Factors factors[MOST_PASSES * PASS_COLUMNS / 4];
};

/* A block's columns. */
template <int PANELS>
struct Slab {
    using Layout = Panel<VOXEN_NARROW_PANEL>;
    static constexpr int PASS_BYTES = PANELS * PANEL_BYTES;
    SlabState &state;
    int first_column, passes;

    /* For the whole block, which waits for earlier kernels. The first warpgroup stages the factors,
     * and calls `stage_more()`. */
    template <class StageMore>
    __device__ void fetch(const voxen_gather_job &job, StageMore stage_more) const
    {
        if (const int pass = uniform((int)threadIdx.x / WARP); pass < passes && lane_index() == 0) {
            Barrier &loaded = state.loaded[pass];
            loaded.initialize(1);
            fence_async_proxy();
            loaded.arrive_expecting(PASS_BYTES);
            const char *from = static_cast<const char *>(job.weights) +
                               (int64_t)(first_column + pass * PASS_COLUMNS) * Layout::ROW_BYTES;
#pragma unroll
            for (int panel = 0; panel < PANELS; panel++)
                loaded.copy_bulk(aligned_shared_memory() + pass * PASS_BYTES + panel * PANEL_BYTES,
                                 from + (int64_t)panel * job.layout.columns * Layout::ROW_BYTES,
                                 PANEL_BYTES);
        }
        if (threadIdx.x == 0) {
            state.has_rows.initialize(WARPGROUP);
            state.staged.initialize();
        }
        __syncthreads();
        await_earlier_kernels<Successor::HELD>();
        if (threadIdx.x >= WARPGROUP || ParameterStage::rank() < 0)
            return;
        ParameterStage::copy(state.factors, passes * PASS_COLUMNS, job.scale, job.shift,
                             {first_column, job.out_columns});
        stage_more();
        state.staged.finish();
    }

    template <class Rows>
    __device__ __forceinline__ void multiply(PassSums &sums, const Rows &rows, int pass) const
    {
        if (pass == 0)
            state.staged.wait();
        state.loaded[pass].wait(0);
        rows.multiply(sums,
                      describe_panel<Layout::WIDTH>(aligned_shared_memory() + pass * PASS_BYTES),
                      false);
    }

    __device__ Columns own_columns(const voxen_gather_job &job, int pass) const
    {
        return {first_column + pass * PASS_COLUMNS + lane_index() % QUAD * CHUNK, job.out_columns};
    }

    __device__ Factors factors_at(int col) const
    {
        return state.factors[(col - first_column) >> 2];
    }
};

/* Calls `work` with the first of these counts of panels that holds the job's inputs. */
template <int PANELS, int... MORE, class Work>
voxen_status with_panels(const voxen_gather_job &job, Work work)
{
    if constexpr (sizeof...(MORE) > 0)
        if (job.layout.offset_depth > PANELS * VOXEN_NARROW_PANEL)
            return with_panels<MORE...>(job, work);
    return work(std::integral_constant<int, PANELS>());
}

} // namespace voxen
