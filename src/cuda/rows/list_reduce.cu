/* Reductions over lists of rows. A thread takes one vector of columns of one list.
 *
 * Few long lists would leave the GPU idle, so those are cut into parts, whose results a second
 * kernel joins in a fixed order. The number of parts depends only on the lists' shape.
 *
 * Among many lists of uneven length, the longest would decide when the kernel ends. So those are
 * cut into pieces, which the threads of a block share out and join.
 */
#include "cuda/rows/lists.cuh"
#include "cuda/rows/sweep.cuh"
#include "cuda/vendor/vendor.h"

namespace voxen {
namespace {

constexpr int ENTRIES_PER_PART = 16, MAX_PARTS = 4096, MIN_CUT_LENGTH = 64;
constexpr int PIECE = 4, PIECE_COLUMNS = BLOCK / WARP;

struct ListJob {
    voxen_lists lists;
    Rows out, in, factors, candidates, peaks;
    int64_t cols;
    voxen_reduction reduction;
    voxen_dtype out_dtype;
    int32_t *winners;
    const int32_t *divisors, *chosen;
    int64_t chosen_cols;

    int32_t parts;
    void *partials;           /* Wide, [count][parts][cols]. Null if the lists are not cut. */
    int32_t *partial_winners; /* Likewise; -1 for a part without entries. */
};

/* What one thread has made of its entries so far. */
template <class V, Kind KIND>
struct Reduction {
    using T = typename V::Element;
    using W = Wide<T>;
    V values;
    int32_t winners[V::COUNT];
    int32_t terms = 0;

    __device__ Reduction()
    {
#pragma unroll
        for (int i = 0; i < V::COUNT; i++) {
            values.at[i] = -W(0); /* So that a lone term keeps the sign of its zero. */
            winners[i] = -1;
        }
    }

    __device__ bool is_complete(const ListJob &job) const
    {
        return KIND == Kind::SUM && job.reduction == VOXEN_REDUCE_FIRST && terms > 0;
    }

    __device__ void adjust(V &term, const ListJob &job, int64_t list, Entry entry, int32_t tag,
                           int64_t col) const
    {
        const voxen_lists &lists = job.lists;
        if (lists.weights) {
            const W weight = load_as<W>(lists.weights, lists.weight_dtype, entry.number);
            for (W &value : term.at)
                value *= weight;
        }
        if (job.divisors) {
            const W divisor = W(job.divisors[entry.row]);
            for (W &value : term.at)
                value /= divisor;
        }
        if (job.chosen) {
            const int32_t *chosen = job.chosen + entry.row * job.chosen_cols;
#pragma unroll
            for (int i = 0; i < V::COUNT; i++)
                term.at[i] = chosen[job.chosen_cols == 1 ? 0 : col + i] == tag ? term.at[i] : 0;
        }
        if (job.peaks.data) {
            const V own = job.candidates.load<V>(list, col),
                    peak = job.peaks.load<V>(entry.row, col);
#pragma unroll
            for (int i = 0; i < V::COUNT; i++)
                term.at[i] = own.at[i] == peak.at[i] ? term.at[i] : 0;
        }
    }

    /* `tag_of(i)` names the entry that element i comes from. */
    template <class Tags>
    __device__ void take(const V &term, Tags tag_of)
    {
#pragma unroll
        for (int i = 0; i < V::COUNT; i++) {
            if constexpr (KIND != Kind::MAX) {
                values.at[i] += term.at[i];
            } else if (terms == 0 || exceeds(term.at[i], values.at[i])) {
                values.at[i] = term.at[i];
                winners[i] = tag_of(i);
            }
        }
        terms++;
    }
};

template <class V>
__device__ typename V::Stored load_row_if(bool wanted, const Rows &matrix, int64_t row, int64_t col)
{
    return V::load_if(wanted, matrix.at<typename V::Element>(row, col));
}

template <class V, Kind KIND, int AT_ONCE>
__device__ __forceinline__ void
take_places(Reduction<V, KIND> &result, const ListJob &job, const List &list, int64_t index,
            const int32_t (&places)[AT_ONCE], int32_t end, int64_t col)
{
    using W = Wide<typename V::Element>;
    Entry entries[AT_ONCE];
    typename V::Stored rows[AT_ONCE], factors[AT_ONCE];
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++)
        entries[k] = list.at(places[k], end);
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++) {
        const int32_t row = entries[k].row;
        rows[k] = load_row_if<V>(row >= 0, job.in, row, col);
        if (KIND == Kind::SUM)
            factors[k] = load_row_if<V>(row >= 0 && job.factors.data, job.factors, row, col);
    }
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++) {
        if (entries[k].row < 0 || result.is_complete(job))
            continue;
        const int32_t tag = list.tag(places[k], entries[k]);
        V term;
#pragma unroll
        for (int i = 0; i < V::COUNT; i++) {
            term.at[i] = W(rows[k].at[i]);
            if (KIND == Kind::SUM && job.factors.data)
                term.at[i] *= W(factors[k].at[i]);
        }
        if constexpr (KIND == Kind::SUM)
            result.adjust(term, job, index, entries[k], tag, col);
        result.take(term, [=](int) { return tag; });
    }
}

/* Most places of a window are empty, so the filled ones are found first. */
template <class V, Kind KIND, int AT_ONCE>
__device__ __forceinline__ void reduce_places(Reduction<V, KIND> &result, const ListJob &job,
                                              const List &list, int64_t index, int32_t begin,
                                              int32_t end, int64_t col)
{
    constexpr int32_t SPAN = AT_ONCE == 1 ? 1 : MASK_PLACES;
    for (int32_t first = begin; first < end && !result.is_complete(job); first += SPAN) {
        for (uint32_t left = AT_ONCE == 1 ? 1 : list.filled_places(first, end); left != 0;) {
            int32_t places[AT_ONCE];
#pragma unroll
            for (int32_t &place : places) {
                place = left != 0 ? first + __ffs(left) - 1 : end;
                left &= left - 1;
            }
            take_places<V, KIND, AT_ONCE>(result, job, list, index, places, end, col);
        }
    }
}

template <class W>
__device__ W finished(const ListJob &job, W value, int32_t terms)
{
    if (terms == 0)
        return 0;
    return job.reduction == VOXEN_REDUCE_MEAN && terms > 1 ? value / W(terms) : value;
}

template <class V, Kind KIND>
__device__ __forceinline__ void store_result(const ListJob &job, Reduction<V, KIND> &result,
                                             int64_t index, int64_t col)
{
#pragma unroll
    for (auto &value : result.values.at)
        value = KIND == Kind::MAX && result.terms > 0 ? value : finished(job, value, result.terms);
    job.out.store(index, col, result.values);
}

/* A task is a list, or with partials a part of one. */
template <class V, Kind KIND>
__device__ __forceinline__ void deliver(const ListJob &job, Reduction<V, KIND> &result,
                                        int64_t task, int64_t col)
{
    using W = Wide<typename V::Element>;
    int32_t *winners = job.partials ? job.partial_winners : job.winners;
#pragma unroll
    for (int i = 0; i < V::COUNT; i++) {
        if (KIND == Kind::MAX && winners)
            winners[task * job.cols + col + i] = result.winners[i];
        if (job.partials)
            static_cast<W *>(job.partials)[task * job.cols + col + i] = result.values.at[i];
    }
    if (!job.partials)
        store_result(job, result, task, col);
}

template <class V, Kind KIND, int AT_ONCE>
__global__ void __launch_bounds__(BLOCK) reduce_lists(const __grid_constant__ ListJob job)
{
    await_earlier_kernels<Successor::HELD>();
    const int64_t col = sweep_column<V>(), tasks = job.lists.count * job.parts;
    if (col >= job.cols)
        return;
    for (int64_t task = (int64_t)blockIdx.y * blockDim.y + threadIdx.y; task < tasks;
         task += (int64_t)gridDim.y * blockDim.y) {
        const int64_t index = job.parts == 1 ? task : (uint32_t)task / job.parts;
        const List list(job.lists, index);
        const int32_t share = job.parts == 1 ? list.length : ceil_div(list.length, job.parts);
        const int32_t begin = (int32_t)(task - index * job.parts) * share;
        const int32_t end = min(begin + share, list.length);
        Reduction<V, KIND> result;
        reduce_places<V, KIND, AT_ONCE>(result, job, list, index, begin, end, col);
        deliver(job, result, task, col);
    }
}

/* The sum of reduce_pieces(), to the bit: padding a frame's lists may change which kernel runs. Its
 * speed follows the number of resident threads, so it holds little. */
template <class V>
__global__ void __launch_bounds__(BLOCK) sum_short_lists(const __grid_constant__ ListJob job)
{
    await_earlier_kernels<Successor::HELD>();
    using Sum = Reduction<V, Kind::PLAIN_SUM>;
    const int64_t col = sweep_column<V>();
    for (uint32_t index = blockIdx.y * blockDim.y + threadIdx.y;
         index < job.lists.count && col < job.cols; index += gridDim.y * blockDim.y) {
        const List list(job.lists, index);
        Sum result, part;
#pragma unroll 1
        for (int32_t place = 0; place < list.length; place++) {
            take_places(part, job, list, index, {place}, list.length, col);
            if ((place + 1) % PIECE == 0 || place + 1 == list.length) {
                result.take(part.values, [](int) { return -1; });
                part = Sum();
            }
        }
        result.terms = max(list.length, 0);
        store_result(job, result, index, col);
    }
}

/* What a piece of a list came to. */
template <class V, Kind KIND>
struct Piece {
    V values;
    int32_t winners[KIND == Kind::MAX ? V::COUNT : 1];

    __device__ void hold(const Reduction<V, KIND> &result)
    {
        values = result.values;
        if constexpr (KIND == Kind::MAX)
            memcpy(winners, result.winners, sizeof winners);
    }
};

/* The first lane whose `through` is above `piece`, if any is. They ascend along the warp. */
__device__ int lane_of_piece(int32_t through, int32_t piece)
{
    int lane = 0;
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2)
        lane += __shfl_sync(ALL_LANES, through, lane + step - 1) <= piece ? step : 0;
    return lane;
}

/* A block has WARP sorted lists and as many rows of threads. In each round, every row reduces one
 * piece of any list, and then joins the pieces of its own. A block's lists lie far apart, since
 * long ones tend to be neighbours. */
template <class V, Kind KIND>
__global__ void __launch_bounds__(BLOCK, 4)
    reduce_pieces(const __grid_constant__ ListJob job, uint32_t blocks_across)
{
    await_earlier_kernels<Successor::HELD>();
    __shared__ Piece<V, KIND> pieces[WARP][PIECE_COLUMNS];
    const int64_t col = (int64_t)(blockIdx.x % blocks_across * blockDim.x + threadIdx.x) * V::COUNT;
    const uint32_t first_list = blockIdx.x / blocks_across, spacing = gridDim.x / blocks_across;
    const auto list_of = [&](int lane) { return first_list + lane * spacing; };

    /* Each warp numbers the block's pieces, with a lane for each list. */
    const int lane = (threadIdx.y * blockDim.x + threadIdx.x) % WARP;
    const int32_t length =
        list_of(lane) < job.lists.count ? max(List(job.lists, list_of(lane)).length, 0) : 0;
    const int32_t through = warp_running_sum(ceil_div(length, PIECE), lane);
    const int32_t before = through - ceil_div(length, PIECE);
    const int32_t total = __shfl_sync(ALL_LANES, through, WARP - 1);
    const int32_t own_length = __shfl_sync(ALL_LANES, length, threadIdx.y);
    const int32_t own_end = __shfl_sync(ALL_LANES, through, threadIdx.y);

    Reduction<V, KIND> result;
    for (int32_t first = 0, joined = own_end - ceil_div(own_length, PIECE); first < total;
         first += WARP) {
        const int32_t piece = first + threadIdx.y;
        const int source = lane_of_piece(through, piece);
        const int32_t begin = (piece - __shfl_sync(ALL_LANES, before, source)) * PIECE;
        if (piece < total && col < job.cols) {
            const List list(job.lists, list_of(source));
            int32_t places[PIECE];
#pragma unroll
            for (int k = 0; k < PIECE; k++)
                places[k] = begin + k;
            Reduction<V, KIND> part;
            take_places(part, job, list, list_of(source), places, list.length, col);
            pieces[threadIdx.y][threadIdx.x].hold(part);
        }
        __syncthreads();
        for (; col < job.cols && joined < min(own_end, first + WARP); joined++) {
            const Piece<V, KIND> &made = pieces[joined - first][threadIdx.x];
            result.take(made.values, [&](int i) { return made.winners[i]; });
        }
        __syncthreads();
    }
    result.terms = own_length;
    if (list_of(threadIdx.y) < job.lists.count && col < job.cols)
        deliver(job, result, list_of(threadIdx.y), col);
}

template <class W>
struct Partial {
    W value;
    int32_t winner;

    /* Tags ascend along a list, so the lower one came first. */
    __device__ void join(Partial other, bool is_max)
    {
        if (!is_max)
            value += other.value;
        else if (other.winner >= 0 && (winner < 0 || exceeds(other.value, value) ||
                                       (!exceeds(value, other.value) && other.winner < winner)))
            *this = other;
    }
};

constexpr int JOIN_COLUMNS = 8;

/* Threads along y share the parts of one element. A cut list that is averaged has no gaps. */
template <class W>
__global__ void join_parts(const __grid_constant__ ListJob job)
{
    await_earlier_kernels<Successor::HELD>();
    __shared__ Partial<W> shared[MAX_BLOCK];
    const bool is_max = job.reduction == VOXEN_REDUCE_MAX;
    const int64_t element = thread_index(), index = element / job.cols, col = element % job.cols;
    const int thread = threadIdx.y * blockDim.x + threadIdx.x;
    Partial<W> own{0, -1};
    if (index < job.lists.count) {
#pragma unroll 8
        for (int part = threadIdx.y; part < job.parts; part += blockDim.y) {
            const int64_t at = (index * job.parts + part) * job.cols + col;
            own.join(
                {static_cast<const W *>(job.partials)[at], is_max ? job.partial_winners[at] : 0},
                is_max);
        }
    }
    for (int half = blockDim.y / 2; half > 0; half /= 2) {
        shared[thread] = own;
        __syncthreads();
        if (threadIdx.y < half)
            own.join(shared[thread + half * blockDim.x], is_max);
        __syncthreads();
    }
    if (threadIdx.y > 0 || index >= job.lists.count)
        return;
    store_as(job.out.data, job.out_dtype, index * job.out.stride + col,
             finished(job, own.value, List(job.lists, index).length));
    if (job.winners)
        job.winners[element] = own.winner;
}

int32_t count_parts(const voxen_list_job &job)
{
    const voxen_lists &lists = *job.lists;
    const int64_t length = lists.size / lists.count;
    if (lists.form == VOXEN_LISTS_ROWS || job.reduction == VOXEN_REDUCE_FIRST ||
        length < MIN_CUT_LENGTH)
        return 1;
    return (int32_t)std::min<int64_t>(length / ENTRIES_PER_PART, MAX_PARTS);
}

template <class V, int AT_ONCE>
auto kernel_for(Kind kind)
{
    return kind == Kind::MAX         ? reduce_lists<V, Kind::MAX, AT_ONCE>
           : kind == Kind::PLAIN_SUM ? reduce_lists<V, Kind::PLAIN_SUM, AT_ONCE>
                                     : reduce_lists<V, Kind::SUM, AT_ONCE>;
}

template <class V>
voxen_status run_in_pieces(voxen_context *ctx, const ListJob &job, Kind kind)
{
    const int64_t vectors = job.cols / V::COUNT, across = voxen_ceil_div(vectors, PIECE_COLUMNS);
    const dim3 blocks((unsigned)(across * voxen_ceil_div(job.lists.count, WARP)));
    const dim3 threads((unsigned)voxen_ceil_div(vectors, across), WARP);
    const auto kernel =
        kind == Kind::MAX ? reduce_pieces<V, Kind::MAX> : reduce_pieces<V, Kind::PLAIN_SUM>;
    return launch(ctx, "reduce rows", kernel, {blocks, threads, 0}, job, (uint32_t)across);
}

template <class V>
voxen_status run(voxen_context *ctx, ListJob job, const voxen_list_job &given)
{
    using W = Wide<typename V::Element>;
    const char *action = "reduce rows";
    const int64_t tasks = job.lists.count * job.parts;
    if (job.parts > 1 || job.out_dtype != given.in->dtype) {
        const bool is_max = job.reduction == VOXEN_REDUCE_MAX;
        job.partials = scratch<W>(ctx, tasks * job.cols, "partial reductions");
        job.partial_winners = scratch<int32_t>(ctx, is_max * tasks * job.cols, "partial maxima");
        if (!job.partials || !job.partial_winners)
            return VOXEN_ERR_MEMORY;
    }
    /* Short lists gain more from many resident threads than from several loads in each. */
    const bool are_short = job.lists.size <= 3 * job.lists.count;
    const Kind kind = kind_of(given);
    const bool has_pieces =
        job.lists.form == VOXEN_LISTS_SORTED && kind != Kind::SUM && !job.partials;
    if (has_pieces && !are_short)
        return run_in_pieces<V>(ctx, job, kind);
    auto kernel =
        has_pieces && kind == Kind::PLAIN_SUM ? sum_short_lists<V> : kernel_for<V, 1>(kind);
    if constexpr (V::COUNT > 1)
        kernel = are_short ? kernel : kernel_for<V, 4>(kind);
    VOXEN_TRY(launch(ctx, action, kernel, sweep_grid(ctx, tasks, job.cols / V::COUNT, 1), job));
    if (!job.partials)
        return VOXEN_OK;
    unsigned height = 1;
    while (height < MAX_BLOCK / JOIN_COLUMNS && height * 4 < (unsigned)job.parts)
        height *= 2;
    const dim3 threads(std::max<unsigned>(JOIN_COLUMNS, BLOCK / height), height);
    return launch(ctx, action, join_parts<W>,
                  {(unsigned)voxen_ceil_div(job.lists.count * job.cols, threads.x), threads, 0},
                  job);
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_reduce_lists(voxen_context *ctx, const voxen_list_job *given)
{
    bool served = false;
    const voxen_epilogue identity{};
    VOXEN_TRY(ctx->forced[VOXEN_ROUTE_SEGMENT_CUSPARSE]
                  ? voxen_cusparse_reduce(ctx, given, &served)
                  : voxen_cuda_reduce_narrow_lists(ctx, given, &identity, &served));
    if (served)
        return VOXEN_OK;
    voxen_count_route(ctx, VOXEN_ROUTE_SEGMENT_KERNEL);
    const ListJob job = {*given->lists,      given->out,          given->in,       given->factors,
                         given->candidates,  given->peaks,        given->in->cols, given->reduction,
                         given->out->dtype,  given->winners,      given->divisors, given->chosen,
                         given->chosen_cols, count_parts(*given), nullptr,         nullptr};
    const Access access =
        access_to({given->out, given->in, given->factors, given->candidates, given->peaks});
    return with_values(given->in->dtype, access,
                       [&](auto values) { return run<decltype(values)>(ctx, job, *given); });
}
