/* Cross-entropy. A few lanes share a row, and the sums over rows follow a fixed order. */
#include <algorithm>

#include "cuda/toolkit/numbers.cuh"

namespace voxen {
namespace {

constexpr int ROW_LANES = 4, BLOCK_ROWS = BLOCK / ROW_LANES, MAX_BLOCKS = 1024;

struct Loss {
    Rows logits, labels, grad_logits;
    int64_t rows, classes;
    const void *class_weights;
    int32_t ignore_label;
    double gradient_scale;
    voxen_loss_summary *summary;
    double2 *partials;                 /* Per block: the weighted loss, and the weight. */
    unsigned long long *first_bad_row; /* The summary's. */
};

/* A row as each of its lanes sees it. Lanes past the last row take part in shuffles only. */
template <class T>
struct ScoredRow {
    using W = Wide<T>;
    const T *logits;
    int32_t label = -1;
    bool counted, bad;
    W weight = 0, largest = -INFINITY, sum = 0;

    __device__ static int first_class() { return threadIdx.x % ROW_LANES; }

    __device__ ScoredRow(const Loss &job, int64_t row) : logits(job.logits.at<T>(row, 0))
    {
        if (row < job.rows)
            label = *job.labels.at<int32_t>(row, 0);
        const bool ignored = label < 0 || label == job.ignore_label;
        bad = !ignored && label >= job.classes;
        counted = !ignored && !bad;
        if (counted)
            weight = job.class_weights ? static_cast<const W *>(job.class_weights)[label] : W(1);
        const int64_t classes = counted ? job.classes : 0;
        for (int64_t i = first_class(); i < classes; i += ROW_LANES)
            largest = fmax(largest, W(logits[i]));
        for (int distance = ROW_LANES / 2; distance > 0; distance /= 2)
            largest = fmax(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
        for (int64_t i = first_class(); i < classes; i += ROW_LANES)
            sum += exp(W(logits[i]) - largest);
        sum = warp_sum<ROW_LANES>(sum);
    }
};

template <class Visit>
__device__ void for_each_row(int64_t rows, Visit visit)
{
    for (int64_t first = (int64_t)blockIdx.x * BLOCK_ROWS; first < rows;
         first += (int64_t)gridDim.x * BLOCK_ROWS)
        visit(first + threadIdx.x / ROW_LANES);
}

template <class T>
__global__ void sum_losses(const __grid_constant__ Loss job)
{
    await_earlier_kernels();
    double loss = 0, weight = 0;
    for_each_row(job.rows, [&](int64_t index) {
        const ScoredRow<T> row(job, index);
        if (row.first_class() != 0)
            return;
        if (row.bad)
            atomicMin(job.first_bad_row, (unsigned long long)index);
        if (row.counted) {
            loss += row.weight * (row.largest - Wide<T>(row.logits[row.label]) + log(row.sum));
            weight += row.weight;
        }
    });
    loss = block_sum(loss);
    weight = block_sum(weight);
    if (threadIdx.x == 0)
        job.partials[blockIdx.x] = make_double2(loss, weight);
}

__global__ void summarize(const __grid_constant__ Loss job, int blocks)
{
    await_earlier_kernels();
    const double2 part = threadIdx.x < blocks ? job.partials[threadIdx.x] : double2{};
    const double loss = block_sum(part.x), weight = block_sum(part.y);
    if (threadIdx.x == 0) {
        job.summary->loss = weight == 0 ? 0 : loss / weight;
        job.summary->weight = weight;
    }
}

template <class T>
__global__ void write_gradient(const __grid_constant__ Loss job)
{
    await_earlier_kernels();
    using W = Wide<T>;
    const double total = job.summary->weight;
    const W share = W(job.gradient_scale / total);
    for_each_row(job.rows, [&](int64_t index) {
        const ScoredRow<T> row(job, index);
        for (int64_t i = row.first_class(); index < job.rows && i < job.classes; i += ROW_LANES) {
            W gradient = row.bad ? W(NAN) : W(0);
            if (row.counted && total != 0)
                gradient = share * row.weight *
                           (exp(W(row.logits[i]) - row.largest) / row.sum - (i == row.label));
            *job.grad_logits.at<T>(index, i) = T(gradient);
        }
    });
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_cross_entropy(voxen_context *ctx, const voxen_loss *loss)
{
    const char *action = "compute the loss";
    const voxen_matrix *logits = loss->logits;
    const int blocks = (int)std::min<int64_t>(voxen_ceil_div(logits->rows, BLOCK_ROWS), MAX_BLOCKS);
    int64_t *first_bad_row = &loss->summary->first_bad_row;
    const Loss job = {logits,
                      loss->labels,
                      loss->grad_logits,
                      logits->rows,
                      logits->cols,
                      loss->class_weights,
                      loss->ignore_label,
                      loss->gradient_scale,
                      loss->summary,
                      scratch<double2>(ctx, blocks, "partial losses"),
                      reinterpret_cast<unsigned long long *>(first_bad_row)};
    if (!job.partials)
        return VOXEN_ERR_MEMORY;
    /* Minus one is also the largest unsigned row. */
    VOXEN_TRY(voxen_cuda_runtime.fill(ctx, first_bad_row, 0xff, 0, sizeof *first_bad_row, 1));
    return with_type(logits->dtype, [&](auto element) {
        using T = decltype(element);
        VOXEN_TRY(launch(ctx, action, sum_losses<T>, {dim3(blocks), BLOCK, 0}, job));
        VOXEN_TRY(launch(ctx, action, summarize, {1, MAX_BLOCKS, 0}, job, blocks));
        if (!loss->grad_logits)
            return VOXEN_OK;
        return launch(ctx, action, write_gradient<T>, striding_over(ctx, job.rows * ROW_LANES),
                      job);
    });
}
