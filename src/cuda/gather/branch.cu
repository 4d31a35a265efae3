/* A narrow linear layer on Hopper with what follows it: see voxen_branch_job.
 *
 * It works as resident.cu does, on one slab. The tensor cores have time to spare here, so a layer
 * norm's rows are not held but multiplied twice: to be measured, and to be stored.
 */
#include <algorithm>

#include "cuda/gather/slab.cuh"

namespace voxen {
namespace {

/* A warp's part of a strip. */
template <class T, int PANELS, bool NORMALIZES>
class BranchWork {
public:
    __device__ BranchWork(const voxen_branch_launch &job, const Slab<PANELS> &slab, int strip,
                          int place)
        : job_(job.product), slab_(slab),
          results_(fragment_rows(job_.table, strip, place)), addends_{{addend_row(job, 0),
                                                                       addend_row(job, 1)}},
          rows_(job_, strip, place)
    {
        if constexpr (NORMALIZES)
            measure(job.norm.epsilon);
    }

    template <bool IN_HALVES>
    __device__ __forceinline__ void store(const Factors *norm) const
    {
#pragma unroll 1
        for (int pass = 0; pass < slab_.passes; pass++) {
            const Columns own = slab_.own_columns(job_, pass);
            ResidualQueue<T, PASS_GROUPS, IN_HALVES> addends;
            addends.fill(job_, addends_, own);
            PassSums values;
            compute(values, pass);
            if constexpr (NORMALIZES)
                for_values(values, pass, [&](int half, bool, float &value) {
                    value = (value - centres_[half]) * scales_[half];
                });
            const auto factors_at = [&](int col) {
                return NORMALIZES ? norm[col >> 2]
                                  : Factors{{1, 1, 1, 1}, {-0.F, -0.F, -0.F, -0.F}};
            };
            store_chunks<PASS_GROUPS, Ending::RESIDUAL>(job_, factors_at, addends, values, results_,
                                                        own);
        }
    }

private:
    __device__ int32_t addend_row(const voxen_branch_launch &job, int half) const
    {
        const int32_t row = results_.at[half];
        return load_if(job.addend_rows && row >= 0, job.addend_rows + row, row);
    }

    /* Calls `visit(half, exists, value)`. Columns exist by fours. */
    template <class Visit>
    __device__ __forceinline__ void for_values(PassSums &values, int pass, Visit visit) const
    {
        const Columns own = slab_.own_columns(job_, pass);
#pragma unroll
        for (int i = 0; i < PASS_COLUMNS / 2; i++)
            visit(i / 2 % 2, own.first + first_of_four(i) < own.end, values[i]);
    }

    __device__ static constexpr int first_of_four(int sum)
    {
        return sum / GROUP_SUMS * GROUP + sum % GROUP_SUMS / (2 * MMA_SUMS) * 4;
    }

    /* The epilogue's results, as they would be stored. */
    __device__ __forceinline__ void compute(PassSums &values, int pass) const
    {
        slab_.multiply(values, rows_, pass);
#pragma unroll
        for (int i = 0; i < PASS_COLUMNS / 2; i += 2) {
            const Factors factors =
                slab_.factors_at(slab_.own_columns(job_, pass).first + first_of_four(i));
            const auto value = [&](int next) {
                const int at = i / MMA_SUMS % 2 * 2 + next;
                const float sum =
                    fmaf(values[i + next], (&factors.scale.x)[at], (&factors.shift.x)[at]);
                return NORMALIZES ? sum : ShortGelu(sum).value();
            };
            T pair[2];
            round_pair(pair, value(0), value(1));
            values[i] = pair[0], values[i + 1] = pair[1];
        }
    }

    /* Moments are taken about the first pass's mean, so that a large one cannot swamp them. */
    __device__ __forceinline__ void measure(float epsilon)
    {
        float sums[2] = {}, squares[2] = {};
#pragma unroll 1
        for (int pass = 0; pass < slab_.passes; pass++) {
            PassSums values;
            compute(values, pass);
            if (pass == 0) {
                for_values(values, pass,
                           [&](int half, bool, float value) { centres_[half] += value; });
                for (float &centre : centres_)
                    centre =
                        __fdividef(warp_sum<QUAD>(centre), min(job_.out_columns, PASS_COLUMNS));
            }
            for_values(values, pass, [&](int half, bool exists, float value) {
                const float offset = value - (exists ? centres_[half] : 0);
                sums[half] += offset;
                squares[half] = fmaf(offset, offset, squares[half]);
            });
        }
        const float share = 1 / float(job_.out_columns);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float drift = warp_sum<QUAD>(sums[half]) * share;
            centres_[half] += drift;
            scales_[half] =
                rsqrtf(rectified(warp_sum<QUAD>(squares[half]) * share - drift * drift) + epsilon);
        }
    }

    const voxen_gather_job &job_;
    const Slab<PANELS> &slab_;
    const RowPair results_, addends_;
    const HeldRows<T, PANELS> rows_;
    float centres_[2] = {}, scales_[2] = {};
};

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
        const int warp = uniform((int)threadIdx.x / WARP), warpgroup = warp / (WARPGROUP / WARP);
        const Slab<PANELS> slab = {state, 0, product.layout.columns / PASS_COLUMNS};
        slab.fetch(product, [&] {
            if (NORMALIZES)
                ParameterStage::copy(norm, product.layout.columns, job.norm.weight, job.norm.bias,
                                     {0, product.out_columns});
        });
        for (int strip = warpgroup * gridDim.x + blockIdx.x; strip < strips;
             strip += WARPGROUPS<PANELS> * gridDim.x) {
            const BranchWork<T, PANELS, NORMALIZES> work(job, slab, strip,
                                                         warp % (WARPGROUP / WARP) * MMA_ROWS);
            if (product.in_vectors)
                work.template store<false>(norm);
            else
                work.template store<true>(norm);
        }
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
            return launch(ctx, "multiply rows",
                          job->norm.exists ? gather_resident_branch<T, PANELS, true>
                                           : gather_resident_branch<T, PANELS, false>,
                          {blocks, WARPGROUPS<PANELS> * WARPGROUP,
                           passes * Slab<PANELS>::PASS_BYTES + PANEL_ALIGNMENT},
                          *job);
        });
    });
}
