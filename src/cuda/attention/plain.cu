/* Attention for any type, card and head, without tensor cores. A team of adjacent lanes takes one
 * place, each lane 16 channels of it. The places that it meets come through the L1 cache. */
#include "cuda/attention/tiles.cuh"

namespace voxen {
namespace {

constexpr int PART = VOXEN_NARROWEST_HEAD, THREADS = 128;

template <class W>
struct Part {
    W at[PART];

    __device__ void add(W factor, const Part &other)
    {
#pragma unroll
        for (int i = 0; i < PART; i++)
            at[i] = fma(factor, other.at[i], at[i]);
    }
};

template <class W>
class Team {
public:
    const HeadTile tile;
    int place, row;
    bool exists; /* If not, it repeats the tile's last place, to stay for its warp's shuffles. */

    __device__ Team(const voxen_head_job &job, int side)
        : tile(job, side, THREADS * PART / job.pitch), job_(job), lanes_(job.pitch / PART),
          channel_(threadIdx.x % lanes_ * PART)
    {
        exists = (int)threadIdx.x / lanes_ < tile.end - tile.first;
        place = exists ? tile.first + threadIdx.x / lanes_ : tile.end - 1;
        row = is_idle() ? 0 : voxen_row_at(&job.patches, place);
    }

    /* For the whole warp. */
    __device__ bool is_idle() const
    {
        return (int)threadIdx.x / WARP * WARP / lanes_ >= tile.end - tile.first;
    }

    __device__ bool leads() const { return exists && channel_ == 0; }

    __device__ Part<W> load(const voxen_matrix &matrix, int of_row) const
    {
        using V = Values<W, VECTOR_BYTES / sizeof(W)>;
        const W *from = element_at<W>(matrix, of_row, tile.head * job_.pitch + channel_);
        Part<W> part;
#pragma unroll
        for (int i = 0; i < PART; i += V::COUNT)
            memcpy(part.at + i, V::load(from + i).at, sizeof(V));
        return part;
    }

    __device__ Part<W> load_result() const
    {
        Part<W> part;
#pragma unroll
        for (int i = 0; i < PART; i++)
            part.at[i] = channel_ + i < job_.width
                             ? load_as<W>(job_.out.data, job_.out.dtype, index_in(job_.out) + i)
                             : 0;
        return part;
    }

    __device__ void store(const voxen_matrix &matrix, const Part<W> &part, W factor) const
    {
#pragma unroll
        for (int i = 0; i < PART; i++)
            if (exists && channel_ + i < job_.width)
                store_as(matrix.data, matrix.dtype, index_in(matrix) + i, factor * part.at[i]);
    }

    __device__ W dot(const Part<W> &a, const Part<W> &b) const
    {
        W sum = 0;
#pragma unroll
        for (int i = 0; i < PART; i++)
            sum = fma(a.at[i], b.at[i], sum);
        for (int distance = lanes_ / 2; distance > 0; distance /= 2)
            sum += __shfl_xor_sync(ALL_LANES, sum, distance);
        return sum;
    }

private:
    __device__ int64_t index_in(const voxen_matrix &matrix) const
    {
        return row * matrix.stride + tile.head * job_.width + channel_;
    }

    const voxen_head_job &job_;
    const int lanes_, channel_;
};

template <class W>
__global__ void __launch_bounds__(THREADS) attend(const __grid_constant__ voxen_head_job job)
{
    await_earlier_kernels<Successor::HELD>();
    const Team<W> team(job, VOXEN_QUERIES);
    if (team.is_idle())
        return;
    const Part<W> query = team.load(job.inputs[VOXEN_QUERIES], team.row);
    const W scale = W(job.scale);
    Part<W> sums{};
    W largest = -INFINITY, total = 0;
    for (int place = team.tile.other_first; place < team.tile.other_end; place++) {
        const int row = voxen_row_at(&job.patches, place);
        const Part<W> value = team.load(job.inputs[VOXEN_VALUES], row);
        const W score = team.dot(query, team.load(job.inputs[VOXEN_KEYS], row));
        if (score > largest) {
            const W factor = exp((largest - score) * scale);
#pragma unroll
            for (W &sum : sums.at)
                sum *= factor;
            total *= factor, largest = score;
        }
        const W weight = exp((score - largest) * scale);
        total += weight;
        sums.add(weight, value);
    }
    const bool has_keys = team.tile.other_first < team.tile.other_end;
    team.store(job.out, sums, has_keys ? 1 / total : 0);
    if (job.log_sums.data && team.leads())
        *element_at<W>(job.log_sums, team.row, team.tile.head) =
            has_keys ? fma(largest, scale, log(total)) : 0;
}

template <class W>
__global__ void __launch_bounds__(THREADS)
    differentiate_queries(const __grid_constant__ voxen_head_job job)
{
    await_earlier_kernels<Successor::HELD>();
    const Team<W> team(job, VOXEN_QUERIES);
    if (team.is_idle())
        return;
    const Part<W> query = team.load(job.inputs[VOXEN_QUERIES], team.row);
    const Part<W> given = team.load(job.grad_out, team.row);
    const QueryNote<W> note = {*element_at<W>(job.log_sums, team.row, team.tile.head),
                               team.dot(given, team.load_result())};
    if (team.leads())
        notes_of_head<W>(job, team.tile.head)[team.place] = note;
    const W scale = W(job.scale);
    Part<W> sums{};
    for (int place = team.tile.other_first; place < team.tile.other_end; place++) {
        const int row = voxen_row_at(&job.patches, place);
        const Part<W> key = team.load(job.inputs[VOXEN_KEYS], row);
        const W slope = team.dot(given, team.load(job.inputs[VOXEN_VALUES], row));
        sums.add(exp(fma(team.dot(query, key), scale, -note.log_sum)) * (slope - note.mean_slope),
                 key);
    }
    team.store(job.gradients[VOXEN_QUERIES], sums, scale);
}

template <class W>
__global__ void __launch_bounds__(THREADS)
    differentiate_keys(const __grid_constant__ voxen_head_job job)
{
    await_earlier_kernels<Successor::HELD>();
    const Team<W> team(job, VOXEN_KEYS);
    if (team.is_idle())
        return;
    const Part<W> key = team.load(job.inputs[VOXEN_KEYS], team.row);
    const Part<W> value = team.load(job.inputs[VOXEN_VALUES], team.row);
    const W scale = W(job.scale);
    Part<W> key_sums{}, value_sums{};
    for (int place = team.tile.other_first; place < team.tile.other_end; place++) {
        const int row = voxen_row_at(&job.patches, place);
        const Part<W> query = team.load(job.inputs[VOXEN_QUERIES], row);
        const Part<W> given = team.load(job.grad_out, row);
        const QueryNote<W> note = notes_of_head<W>(job, team.tile.head)[place];
        const W weight = exp(fma(team.dot(query, key), scale, -note.log_sum));
        const W slope = team.dot(given, value);
        if (place < team.tile.patch_end || team.place >= team.tile.lent_first) {
            value_sums.add(weight, given);
            key_sums.add(weight * (slope - note.mean_slope), query);
        }
    }
    team.store(job.gradients[VOXEN_KEYS], key_sums, scale);
    team.store(job.gradients[VOXEN_VALUES], value_sums, 1);
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_attend_plainly(voxen_context *ctx, const voxen_head_job *job)
{
    const auto run = [&](HeadKernel kernel, int side) {
        return launch_tiles(ctx, kernel, *job, side, THREADS * PART / job->pitch, THREADS, 0);
    };
    return with_wide_type(job->out.dtype, [&](auto element) {
        using W = decltype(element);
        if (!job->query_notes)
            return run(attend<W>, VOXEN_QUERIES);
        VOXEN_TRY(run(differentiate_queries<W>, VOXEN_QUERIES));
        return run(differentiate_keys<W>, VOXEN_KEYS);
    });
}
