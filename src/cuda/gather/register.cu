/* Gather-GEMM for at most 32 input channels, without shared memory or barriers.
 *
 * A warp takes 32 rows and 32 columns. In each round, every lane of a quad loads one chunk of a row
 * and uses it directly as its part of two MMAs, beside the same chunk of the weights, which stay in
 * the L1 cache. With 16 or 8 channels a round covers 2 or 4 offsets. Which offsets share a round is
 * fixed, so the sums do not depend on the strip that a row was sorted into.
 */
#include "cuda/gather/epilogue.cuh"
#include "cuda/tables/table.cuh"

namespace voxen {
namespace {

constexpr int WARPS = STRIP / WARP, THREADS = WARPS * WARP;
constexpr int LANE_ROWS = 4, FRAGMENTS = LANE_ROWS / 2;
constexpr int ROUNDS_AT_ONCE = 2, WEIGHT_LOADS = GROUP / MMA_COLUMNS;
constexpr int BLOCKS_PER_MULTIPROCESSOR = 8;

struct Round {
    int index; /* Within its word of the mask. Negative after the last. */
    uint4 sources;
};

struct Operands {
    uint4 rows[LANE_ROWS];
    uint4 weights[WEIGHT_LOADS];
};

/* A lane's share of a warp's work. */
template <class T, int FOLD>
class RegisterTile {
public:
    float sums[FRAGMENTS][GROUP_SUMS] = {};

    __device__ RegisterTile(const voxen_gather_job &job, TileStart start)
        : column_(start.input(job) + chunk() * VECTOR_BYTES),
          pitch_((int32_t)job.in_stride * (int)sizeof(T)),
          row_limit_(chunk() * CHUNK < job.in_columns ? INT32_MAX : 0),
          weights_(static_cast<const uint4 *>(job.weights) + start.packed_column(job) * QUAD +
                   lane_index()),
          round_weights_(job.layout.columns * QUAD)
    {
    }

    /* `sources` are this lane's, for the first offset of the word. Words must come in order. */
    __device__ __forceinline__ void add_word(uint32_t mask, const int32_t *sources)
    {
        Round rounds[ROUNDS_AT_ONCE];
#pragma unroll
        for (Round &round : rounds)
            round = next_round(mask, sources);
        while (rounds[0].index >= 0) {
            Operands operands[ROUNDS_AT_ONCE];
            bool exists[ROUNDS_AT_ONCE];
#pragma unroll
            for (int i = 0; i < ROUNDS_AT_ONCE; i++) {
                exists[i] = rounds[i].index >= 0;
                operands[i] = load(rounds[i]);
                rounds[i] = next_round(mask, sources);
            }
#pragma unroll
            for (int i = 0; i < ROUNDS_AT_ONCE; i++)
                if (i == 0 || exists[i])
                    multiply(operands[i]);
        }
        weights_ += VOXEN_MASK_BITS / FOLD * (int64_t)round_weights_;
    }

    /* The only offset of the identity table. */
    __device__ __forceinline__ void add_rows(uint4 rows)
    {
        multiply(load({0, offset_in_round() == 0 ? rows : make_uint4(~0U, ~0U, ~0U, ~0U)}));
    }

private:
    __device__ static int chunk()
    {
        return lane_index() % (QUAD / FOLD);
    }
    __device__ static int offset_in_round()
    {
        return lane_index() % QUAD / (QUAD / FOLD);
    }

    __device__ static Round next_round(uint32_t &mask, const int32_t *sources)
    {
        const int first_bit = (__ffs(mask) - 1) & -FOLD, bit = first_bit + offset_in_round();
        const bool present = mask >> (bit & (VOXEN_MASK_BITS - 1)) & 1;
        mask &= ~(((1U << FOLD) - 1) << (first_bit & (VOXEN_MASK_BITS - 1)));
        return {first_bit / FOLD,
                load_if(present, reinterpret_cast<const uint4 *>(sources + bit * STRIP),
                        {~0U, ~0U, ~0U, ~0U})};
    }

    __device__ Operands load(const Round &round) const
    {
        const uint32_t rows[] = {round.sources.x, round.sources.y, round.sources.z,
                                 round.sources.w};
        const uint4 *weights = weights_ + (int64_t)max(round.index, 0) * round_weights_;
        Operands operands;
#pragma unroll
        for (int i = 0; i < LANE_ROWS; i++)
            operands.rows[i] =
                load_vector_if(rows[i] < row_limit_, column_ + (uint64_t)rows[i] * pitch_);
#pragma unroll
        for (int j = 0; j < WEIGHT_LOADS; j++)
            operands.weights[j] = load_weights(weights + j * WARP);
        return operands;
    }

    /* They should outlast the rows in the L1 cache. */
    __device__ static uint4 load_weights(const uint4 *from)
    {
        uint4 four{};
        SM80_ASM("ld.global.nc.L1::evict_last.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(four.x), "=r"(four.y), "=r"(four.z), "=r"(four.w)
                 : "l"(from));
        return four;
    }

    __device__ __forceinline__ void multiply(const Operands &operands)
    {
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            const uint4 upper = operands.rows[2 * i], lower = operands.rows[2 * i + 1];
#pragma unroll
            for (int j = 0; j < WEIGHT_LOADS; j++)
                mma<T>(sums[i] + j * MMA_SUMS, {upper.x, lower.x, upper.y, lower.y},
                       operands.weights[j].x, operands.weights[j].y);
#pragma unroll
            for (int j = 0; j < WEIGHT_LOADS; j++)
                mma<T>(sums[i] + j * MMA_SUMS, {upper.z, lower.z, upper.w, lower.w},
                       operands.weights[j].z, operands.weights[j].w);
        }
    }

    const char *column_;
    const uint32_t pitch_;
    const uint32_t
        row_limit_; /* Excludes VOXEN_NO_ROW, or all rows if they lack this lane's chunk. */
    const uint4 *weights_;
    const int32_t round_weights_;
};

template <class T, int FOLD>
__global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
    gather_register(const __grid_constant__ voxen_gather_job job, TileOrder order)
{
    if (!job.is_settled)
        await_earlier_kernels<Successor::HELD>();
    if constexpr (Ampere<T>::IN_CODE) {
        const voxen_table_view &table = job.table;
        const voxen_tile tile = tile_at<1>(table, order.rank(blockIdx.x));
        await_earlier_kernels<Successor::HELD>();
        if (is_padding<1>(table, order.rank(blockIdx.x)))
            return;
        const TileStart start = order.start<GROUP>(blockIdx.x);
        const int strip = tile.first_strip, place = threadIdx.x / QUAD * LANE_ROWS;
        RegisterTile<T, FOLD> work(job, start);
        uint4 rows;
        if (table.sources) {
            rows =
                __ldg(reinterpret_cast<const uint4 *>(table.sorted_rows + strip * STRIP + place));
            for (int word = 0; word < table.words; word++)
                work.add_word(mask_word(table, tile, 0, word),
                              strip_sources(table, strip, word * VOXEN_MASK_BITS) + place);
        } else {
            rows = make_uint4(own_row(table, strip, place), own_row(table, strip, place + 1),
                              own_row(table, strip, place + 2), own_row(table, strip, place + 3));
            work.add_rows(rows);
        }
        admit_next_kernel();
        const RowPair pairs[] = {{{(int32_t)rows.x, (int32_t)rows.y}},
                                 {{(int32_t)rows.z, (int32_t)rows.w}}};
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            mend_fragment<T>(job, start, work.sums[i], pairs[i]);
            store_fragment<T, 1>(job, work.sums[i], pairs[i], start.output(job));
        }
    }
}

voxen_status launch_register(voxen_context *ctx, const voxen_gather_job *job)
{
    const TileOrder order(*job, GROUP);
    const int fold = VOXEN_NARROW_PANEL / job->layout.offset_depth;
    return with_16_bit_type(job->dtype, [&](auto element) {
        using T = decltype(element);
        const auto kernel = fold == 1   ? gather_register<T, 1>
                            : fold == 2 ? gather_register<T, 2>
                                        : gather_register<T, 4>;
        return launch(ctx, "convolve", kernel, {dim3(job->table.strips * order.across), THREADS, 0},
                      *job, order);
    });
}

constexpr voxen_gather_tile TILES[] = {sole_tile(launch_register)};

} // namespace
} // namespace voxen

const voxen_gather_tiles voxen_gather_register = voxen::tiles_of(voxen::TILES);
