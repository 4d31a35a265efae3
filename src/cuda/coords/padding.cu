/* Padding sets and checking them on the device, in place of reading their counts: see ledger.h. */
#include <algorithm>

#include "cuda/coords/coords.cuh"

namespace voxen {
namespace {

constexpr int SETS_AT_ONCE = 16;

struct PaddedSet {
    int32_t *coords;
    voxen_set_summary *summary;
    int32_t rows;
    int32_t number; /* Within the pass. */
    bool takes_blocks;
};

struct Padding {
    PaddedSet sets[SETS_AT_ONCE];
    int32_t dims;
    voxen_set_summary *first;
    voxen_report *report;
    const int32_t *points; /* The rest is for the first set. */
    int32_t point_limit;
    bool has_shape;
    int32_t shape[VOXEN_MAX_DIMS];
};

__device__ voxen_fault find_fault(const Padding &job, const PaddedSet &set,
                                  const voxen_set_summary &summary)
{
    if (set.summary == job.first && job.points && (uint32_t)*job.points > (uint32_t)job.point_limit)
        return {VOXEN_FAULT_POINTS, *job.points};
    if (summary.rows > set.rows)
        return {VOXEN_FAULT_ROWS, summary.rows};
    const bool is_far = summary.first_bad_row != UINT32_MAX ||
                        (set.takes_blocks && summary.flags & VOXEN_SET_UNFIT_FOR_BLOCKS);
    return {is_far ? VOXEN_FAULT_FAR : VOXEN_NO_FAULT, 0};
}

/* Threads that read a count after this pad rows that were true, which no longer matters. */
__device__ void fail(const Padding &job, const PaddedSet &set, voxen_fault fault)
{
    set.summary->rows = job.first->rows = 0;
    if (job.report->fault.kind == VOXEN_NO_FAULT)
        job.report->fault = fault;
}

__global__ void __launch_bounds__(BLOCK) pad_sets(const __grid_constant__ Padding job)
{
    await_earlier_kernels();
    const PaddedSet &set = job.sets[blockIdx.y];
    const voxen_set_summary summary = *set.summary;
    const int64_t row = thread_index();
    bool is_outside = false;
    if (row >= summary.rows && row < set.rows) {
        Coord<ANY_WIDTH>{{VOXEN_PADDING_BATCH}}.store(set.coords, row, job.dims);
    } else if (row < set.rows && job.has_shape && set.summary == job.first) {
        for (int axis = 0; axis < job.dims; axis++)
            is_outside |=
                (uint32_t)set.coords[row * (1 + job.dims) + 1 + axis] >= (uint32_t)job.shape[axis];
    }
    if (__syncthreads_or(is_outside) && threadIdx.x == 0)
        fail(job, set, {VOXEN_FAULT_SHAPE, 0});
    if (row > 0)
        return;
    if (set.number < VOXEN_LEDGER_SETS)
        job.report->rows[set.number] = summary.rows;
    if (const voxen_fault fault = find_fault(job, set, summary); fault.kind != VOXEN_NO_FAULT)
        fail(job, set, fault);
}

/* Whether it does unless a coordinate is far out. */
bool takes_blocks(const voxen_coord_set &set)
{
    return set.dims == VOXEN_BLOCK_DIMS &&
           std::all_of(set.tensor_stride, set.tensor_stride + set.dims,
                       [](int32_t step) { return step > 0 && (step & (step - 1)) == 0; });
}

PaddedSet enter(voxen_ledger &ledger, voxen_coord_set &set)
{
    const int32_t rows = (int32_t)std::min<int64_t>(set.capacity, ledger.row_limit);
    const int32_t number = ledger.set_count++;
    const int32_t expected = number < VOXEN_LEDGER_SETS ? ledger.expected_rows[number] : 0;
    ledger.first = number == 0 ? set.summary : ledger.first;
    set.host = {rows, UINT32_MAX, takes_blocks(set) ? 0U : (uint32_t)VOXEN_SET_UNFIT_FOR_BLOCKS};
    set.is_padded = true;
    set.expected_rows = expected > 0 ? std::min(expected, rows) : rows;
    return {set.coords, set.summary, rows, number, takes_blocks(set)};
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_pad_sets(voxen_context *ctx, voxen_coord_set *const *sets, int32_t count)
{
    voxen_ledger &ledger = *ctx->ledger;
    for (int32_t done = 0; done < count; done += SETS_AT_ONCE) {
        const int batch = std::min(count - done, SETS_AT_ONCE);
        Padding job{};
        int32_t rows = 0;
        for (int i = 0; i < batch; i++) {
            job.sets[i] = enter(ledger, *sets[done + i]);
            rows = std::max(rows, job.sets[i].rows);
        }
        job.dims = sets[0]->dims;
        job.first = ledger.first;
        job.report = ctx->report;
        job.points = ledger.points;
        job.point_limit = ledger.point_limit;
        job.has_shape = ledger.shape != nullptr;
        std::copy_n(ledger.shape, job.has_shape ? job.dims : 0, job.shape);
        VOXEN_TRY(unsettle_operands(
            ctx, launch(ctx, "pad coordinates", pad_sets, threads_for(rows, batch), job)));
    }
    return VOXEN_OK;
}
