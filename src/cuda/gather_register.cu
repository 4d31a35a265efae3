/* Gather-GEMM for at most 32 input channels, without shared memory or barriers.
 *
 * A warp takes 32 rows and 32 columns. In each round, every lane of a quad loads one chunk of a row
 * and uses it directly as its part of two MMAs, beside the same chunk of the weights, which stay in
 * the L1 cache. With 16 or 8 channels a round covers 2 or 4 offsets. Which offsets share a round is
 * fixed, so the sums do not depend on the strip that a row was sorted into.
 */
#include "cuda/epilogue.cuh"
#include "cuda/table.cuh"

namespace voxen
{
namespace
{

constexpr int WARPS = STRIP / WARP, THREADS = WARPS * WARP;
constexpr int LANE_ROWS = 4, FRAGMENTS = LANE_ROWS / 2;
constexpr int ROUNDS_AT_ONCE = 3;
constexpr int BLOCKS_PER_MULTIPROCESSOR = 8;

struct Round {
    int index; /* Negative after the last. */
    int32_t sources[LANE_ROWS];
};

/* Yields the rounds in which a strip has any offset. */
template <int FOLD>
class RoundWalk
{
public:
    __device__ RoundWalk(const voxen_table_view &table, const voxen_tile &tile, int first_place)
        : table_(table), strip_(tile.first_strip), first_place_(first_place), left_(tile.masks[0])
    {
    }

    __device__ Round next()
    {
        Round round{-1, {VOXEN_NO_ROW, VOXEN_NO_ROW, VOXEN_NO_ROW, VOXEN_NO_ROW}};
        while (left_ == 0 && word_ + 1 < table_.words)
            left_ = table_.strip_masks[(int64_t)strip_ * table_.words + ++word_];
        if (left_ == 0)
            return round;
        const int first_bit = (__ffs(left_) - 1) / FOLD * FOLD;
        const int bit = first_bit + lane_index() % QUAD / (QUAD / FOLD);
        if (left_ >> bit & 1)
            read_sources(round.sources, word_ * VOXEN_MASK_BITS + bit);
        left_ &= ~(((1U << FOLD) - 1) << first_bit);
        round.index = (word_ * VOXEN_MASK_BITS + first_bit) / FOLD;
        return round;
    }

private:
    __device__ void read_sources(int32_t (&sources)[LANE_ROWS], int offset) const
    {
        if (table_.sources) {
            const int4 four = __ldg(reinterpret_cast<const int4 *>(
                strip_sources(table_, strip_, offset) + first_place_));
            sources[0] = four.x, sources[1] = four.y, sources[2] = four.z, sources[3] = four.w;
            return;
        }
#pragma unroll
        for (int i = 0; i < LANE_ROWS; i++)
            sources[i] = own_row(table_, strip_, first_place_ + i);
    }

    const voxen_table_view &table_;
    const int strip_, first_place_;
    int word_ = 0;
    uint32_t left_;
};

/* Zeros if not `present`. It bypasses the L1 cache, to leave that to the weights. */
__device__ uint4 load_row_chunk(const void *from, bool present)
{
    uint4 chunk{};
    if (present)
        SM80_ASM("ld.global.nc.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
                 : "l"(from));
    return chunk;
}

template <class T>
__device__ __forceinline__ void multiply_round(float (&sums)[FRAGMENTS][GROUP_SUMS],
                                               const uint4 (&rows)[LANE_ROWS], const uint4 *weights)
{
#pragma unroll
    for (int j = 0; j < GROUP / MMA_COLUMNS; j++) {
        const uint4 b = __ldg(weights + j * WARP);
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            const uint4 upper = rows[2 * i], lower = rows[2 * i + 1];
            mma<T>(sums[i] + j * MMA_SUMS, {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
            mma<T>(sums[i] + j * MMA_SUMS, {upper.z, lower.z, upper.w, lower.w}, b.z, b.w);
        }
    }
}

template <class T, int FOLD>
__global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
    gather_register(const __grid_constant__ voxen_gather_job job, int column_blocks)
{
    if constexpr (IN_SM80_CODE) {
        const voxen_tile tile = tile_at<1>(job.table, blockIdx.x / column_blocks);
        const int first_col = blockIdx.x % column_blocks * GROUP;
        const int first_place = threadIdx.x / QUAD * LANE_ROWS;
        const int channel = lane_index() % (QUAD / FOLD) * CHUNK;
        const T *column = static_cast<const T *>(job.in) + channel;
        const uint4 *weights =
            static_cast<const uint4 *>(job.weights) + first_col * QUAD + lane_index();

        RoundWalk<FOLD> walk(job.table, tile, first_place);
        Round rounds[ROUNDS_AT_ONCE];
#pragma unroll
        for (Round &round : rounds)
            round = walk.next();
        RowPair results[FRAGMENTS];
#pragma unroll
        for (int i = 0; i < LANE_ROWS; i++)
            results[i / 2].at[i % 2] = result_row(job.table, tile.first_strip, first_place + i);

        float sums[FRAGMENTS][GROUP_SUMS] = {};
        while (rounds[0].index >= 0) {
            uint4 rows[ROUNDS_AT_ONCE][LANE_ROWS];
            int indices[ROUNDS_AT_ONCE];
#pragma unroll
            for (int r = 0; r < ROUNDS_AT_ONCE; r++) {
#pragma unroll
                for (int i = 0; i < LANE_ROWS; i++)
                    rows[r][i] =
                        load_row_chunk(column + rounds[r].sources[i] * job.in_stride,
                                       rounds[r].sources[i] >= 0 && channel < job.in_channels);
                indices[r] = rounds[r].index;
            }
#pragma unroll
            for (Round &round : rounds)
                round = walk.next();
#pragma unroll
            for (int r = 0; r < ROUNDS_AT_ONCE; r++)
                if (indices[r] >= 0)
                    multiply_round<T>(sums, rows[r],
                                      weights + (int64_t)indices[r] * job.layout.columns * QUAD);
        }
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++)
            store_fragment<T, 1>(job, sums[i], results[i], first_col);
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_gather_register(voxen_context *ctx, const voxen_gather_job *job)
{
    const int column_blocks = job->layout.columns / GROUP;
    const int fold = VOXEN_NARROW_PANEL / job->layout.offset_depth;
    return with_16_bit_type(job->dtype, [&](auto element) {
        using T = decltype(element);
        const auto kernel = fold == 1   ? gather_register<T, 1>
                            : fold == 2 ? gather_register<T, 2>
                                        : gather_register<T, 4>;
        return launch(ctx, "convolve", kernel,
                      {dim3(job->table.strips * column_blocks), THREADS, 0}, *job, column_blocks);
    });
}
