/* A narrow linear layer on Hopper with what follows it: see voxen_branch_job. It works as
 * resident.cu does, on one slab. */
#include <algorithm>

#include "cuda/gather/slab.cuh"

namespace voxen {
namespace {

/* A warp's part of a strip. */
template <class T, int PANELS, bool IN_HALVES>
class BranchWork {
public:
    __device__ BranchWork(const voxen_branch_launch &job, const Slab<PANELS> &slab, int strip,
                          int place)
        : job_(job.product), slab_(slab),
          results_(fragment_rows(job_.table, strip, place)), addends_{{addend_row(job, 0),
                                                                       addend_row(job, 1)}},
          rows_(job_, strip, place)
    {
    }

    __device__ __forceinline__ void add_activated() const
    {
#pragma unroll 1
        for (int pass = 0; pass < slab_.passes; pass++) {
            const Columns own = slab_.own_columns(job_, pass);
            ResidualQueue<T, PASS_GROUPS, IN_HALVES> addends;
            addends.fill(job_, addends_, own);
            HeldRows<T, PASS_GROUPS> held;
            hold_pass<Ending::GELU>(held, 0, pass);
            PassSums values;
            held.copy_to(values);
            const auto unchanged = [](int) {
                return Factors{{1, 1, 1, 1}, {-0.F, -0.F, -0.F, -0.F}};
            };
            store_chunks<PASS_GROUPS, Ending::RESIDUAL>(job_, unchanged, addends, values, results_,
                                                        own);
        }
    }

    /* The results have as many panels as the rows. */
    __device__ __forceinline__ void add_normalized(const Factors *norm, float epsilon) const
    {
        const Columns own = slab_.own_columns(job_, 0);
        HeldRows<T, PANELS> held;
#pragma unroll
        for (int panel = 0; panel < PANELS; panel += PASS_GROUPS)
            hold_pass<Ending::PLAIN>(held, panel, panel / PASS_GROUPS);
        ResidualQueue<T, PANELS, IN_HALVES> addends;
        addends.fill(job_, addends_, own);
        float values[PANELS * GROUP_SUMS];
        held.copy_to(values, held.measure(job_.out_columns, epsilon));
        store_chunks<PANELS, Ending::RESIDUAL>(
            job_, [&](int col) { return norm[col >> 2]; }, addends, values, results_, own);
    }

private:
    __device__ int32_t addend_row(const voxen_branch_launch &job, int half) const
    {
        const int32_t row = results_.at[half];
        return load_if(job.addend_rows && row >= 0, job.addend_rows + row, row);
    }

    /* Puts a pass's results in the panels from `first` on, as far as there are any. */
    template <Ending ENDING, int HELD>
    __device__ __forceinline__ void hold_pass(HeldRows<T, HELD> &held, int first, int pass) const
    {
        PassSums sums;
        slab_.multiply(sums, rows_, pass);
#pragma unroll
        for (int group = 0; group < PASS_GROUPS && first + group < HELD; group++)
            held.set_panel(first + group, finish_group<T, ENDING>(
                                              [&](int col) { return slab_.factors_at(col); }, sums,
                                              slab_.own_columns(job_, pass).first, group));
    }

    const voxen_gather_job &job_;
    const Slab<PANELS> &slab_;
    const RowPair results_, addends_;
    const HeldRows<T, PANELS> rows_;
};

template <class T, int PANELS, bool NORMALIZES, bool IN_HALVES>
__device__ __forceinline__ void add_strips(const voxen_branch_launch &job, const Slab<PANELS> &slab,
                                           const Factors *norm, int strips)
{
    const int warp = uniform((int)threadIdx.x / WARP), warpgroup = warp / (WARPGROUP / WARP);
    for (int strip = warpgroup * gridDim.x + blockIdx.x; strip < strips;
         strip += WARPGROUPS<PANELS> * gridDim.x) {
        const BranchWork<T, PANELS, IN_HALVES> work(job, slab, strip,
                                                    warp % (WARPGROUP / WARP) * MMA_ROWS);
        if constexpr (NORMALIZES)
            work.add_normalized(norm, job.norm.epsilon);
        else
            work.add_activated();
    }
}

template <class T, int PANELS, bool NORMALIZES>
__global__ void __launch_bounds__(WARPGROUPS<PANELS> *WARPGROUP, 1)
    gather_resident_branch(const __grid_constant__ voxen_branch_launch job)
{
    if (!job.product.is_settled)
        await_earlier_kernels<Successor::HELD>();
    if constexpr (IN_SM90A_CODE) {
        __shared__ SlabState state;
        __shared__ Factors norm[VOXEN_MOST_BRANCH_CHANNELS / 4];
        const voxen_gather_job &product = job.product;
        const int strips = true_strips(product.table);
        if ((int)blockIdx.x >= strips)
            return await_earlier_kernels();
        const Slab<PANELS> slab = {state, 0, product.layout.columns / PASS_COLUMNS};
        slab.fetch(product, [&] {
            if (NORMALIZES)
                ParameterStage::copy(norm, product.layout.columns, job.norm.weight, job.norm.bias,
                                     {0, product.out_columns});
        });
        if (product.in_vectors)
            add_strips<T, PANELS, NORMALIZES, false>(job, slab, norm, strips);
        else
            add_strips<T, PANELS, NORMALIZES, true>(job, slab, norm, strips);
        admit_next_kernel();
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_launch_branch(voxen_context *ctx, const voxen_branch_launch *job)
{
    const voxen_gather_job &product = job->product;
    const unsigned blocks = std::min(product.table.strips, voxen_cuda(ctx)->card.multiprocessors);
    const size_t passes = product.layout.columns / PASS_COLUMNS;
    return with_16_bit_type(product.dtype, [&](auto element) {
        return with_panels<1, 2, 3, 4, 5, 6, 7, 8>(product, [&](auto panels) {
            using T = decltype(element);
            constexpr int PANELS = decltype(panels)::value;
            constexpr bool CAN_NORMALIZE =
                PANELS * VOXEN_NARROW_PANEL <= VOXEN_MOST_NORMALIZED_CHANNELS;
            return launch(ctx, "multiply rows",
                          job->norm.exists ? gather_resident_branch<T, PANELS, CAN_NORMALIZE>
                                           : gather_resident_branch<T, PANELS, false>,
                          {blocks, WARPGROUPS<PANELS> * WARPGROUP,
                           passes * Slab<PANELS>::PASS_BYTES + PANEL_ALIGNMENT},
                          *job);
        });
    });
}
