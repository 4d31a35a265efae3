/* What attention's kernels on mma.sync share.
 *
 * A warp keeps some fragments of the tile's places in registers. Two matrices of the places that
 * those meet stream through shared memory in steps. A fragment's sums are laid out as mma.cuh says:
 * sum i of a lane belongs to the upper or lower row by bit 1, and its column follows bits 0 and 2.
 */
#pragma once

#include "cuda/attention/tiles.cuh"
#include "cuda/toolkit/mma.cuh"

namespace voxen {

constexpr int SWEEP_WARPS = 4, SWEEP_THREADS = SWEEP_WARPS * WARP, STEP_PLACES = 64;
constexpr int LAST_PLACES = 8 * STEP_PLACES; /* They last about as long as a kernel's start. */
constexpr int BLOCKS = 4;                    /* On a multiprocessor, where the registers allow. */
constexpr float LOG2_E = 1.44269504088896341F;

using Sums = float[FRAGMENT_SUMS];

__device__ constexpr int half_of(int sum)
{
    return sum >> 1 & 1;
}

__device__ inline int column_of(int sum)
{
    return sum / MMA_SUMS * MMA_COLUMNS + lane_index() % QUAD * 2 + sum % 2;
}

/* Sums as the left factor of the next product. */
template <class T>
__device__ uint4 pack_fragment(const Sums &sums)
{
    return {pack_pair<T>(sums[0], sums[1]), pack_pair<T>(sums[2], sums[3]),
            pack_pair<T>(sums[4], sums[5]), pack_pair<T>(sums[6], sums[7])};
}

/* A copy that the compiler cannot see through. */
template <class Word>
__device__ Word own_copy(Word value)
{
    return __shfl_sync(ALL_LANES, value, lane_index());
}

/* A value for each of a lane's two rows, as products start from it. Plain copies would be made
 * again before each product. */
struct Start {
    float sums[MMA_SUMS] = {};

    __device__ float of(int half) const { return sums[2 * half]; }

    __device__ void set(int half, float value)
    {
        sums[2 * half] = value;
        sums[2 * half + 1] = own_copy(value);
    }
};

/* Narrow heads keep the unit for powers busy two thirds of the time, and nothing is issued during a
 * product. A polynomial for some of the scores measured slower, as did keeping all of a patch's
 * keys in shared memory. Products on wgmma were no faster. */
struct Exponentials {
    float factor;

    __device__ static Exponentials of(double scale) { return {float(scale) * LOG2_E}; }

    __device__ void raise(Sums &scores) const
    {
#pragma unroll
        for (float &score : scores)
            score = power_of_two(score * factor);
    }
};

/* The notes of two adjacent queries, as the sums of their columns start from them. */
struct NotePair {
    float4 log_sums, mean_slopes;
};

/* Some rows in shared memory, by this lane's addresses for reading them as they are or transposed.
 */
struct StagedRows {
    uint32_t plain, transposed;

    __device__ StagedRows operator+(uint32_t bytes) const
    {
        return {plain + bytes, transposed + bytes};
    }
};

/* A warp's places: DOWN fragments of them, with SLICES fragments of channels. The last slice may
 * have only its first half. */
template <class T_, int PITCH_, int DOWN_, bool IS_AXIAL_ = false>
struct WarpShape {
    using T = T_;
    static constexpr bool IS_AXIAL = IS_AXIAL_;
    static constexpr int PITCH = PITCH_, DOWN = DOWN_, SLICES = ceil_div(PITCH, FRAGMENT);
    static constexpr int TILE = SWEEP_WARPS * DOWN * FRAGMENT;
    /* Rows are padded, so that any 8 cover all banks. */
    static constexpr int ROW_BYTES = (PITCH / CHUNK | 1) * VECTOR_BYTES;
    static constexpr int MATRIX_BYTES = STEP_PLACES * ROW_BYTES;
    static constexpr int NOTE_BYTES = STEP_PLACES / 2 * sizeof(NotePair);
    static constexpr int STAGE_BYTES = 2 * MATRIX_BYTES + NOTE_BYTES,
                         SHARED_BYTES = 2 * STAGE_BYTES;

    using Factors = uint4[DOWN][SLICES];
    using Results = Sums[DOWN][SLICES];
    using Scores = Sums[DOWN]; /* Against 16 other places. */

    __device__ static constexpr bool is_whole(int slice) { return slice < PITCH / FRAGMENT; }

    __device__ static StagedRows rows_at(uint32_t address)
    {
        const int lane = lane_index();
        return {
            settled(address + (lane / 16 * 8 + lane % 8) * ROW_BYTES + lane / 8 % 2 * VECTOR_BYTES),
            settled(address + lane % 16 * ROW_BYTES + lane / 16 * VECTOR_BYTES)};
    }

    /* scores += own rows times 16 others. */
    __device__ static void project(Scores &scores, const Factors &own, StagedRows rows)
    {
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            const uint4 other = load_matrices(rows.plain + slice * FRAGMENT * UNIT_BYTES);
#pragma unroll
            for (int down = 0; down < DOWN; down++) {
                const uint4 &left = own[down][slice];
                if (is_whole(slice)) {
                    Ampere<T>::template multiply<false>(scores[down], left, other);
                } else {
                    mma_half_depth<T>(scores[down], left.x, left.y, other.x);
                    mma_half_depth<T>(scores[down] + MMA_SUMS, left.x, left.y, other.z);
                }
            }
        }
    }

    /* Adds 16 rows, by their weights. */
    __device__ static void add_weighted(Results &results, const uint4 (&weights)[DOWN],
                                        StagedRows rows)
    {
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            const uint4 other =
                load_transposed_matrices(rows.transposed + slice * FRAGMENT * UNIT_BYTES);
#pragma unroll
            for (int down = 0; down < DOWN; down++) {
                mma<T>(results[down][slice], weights[down], other.x, other.y);
                if (is_whole(slice))
                    mma<T>(results[down][slice] + MMA_SUMS, weights[down], other.z, other.w);
            }
        }
    }
};

template <class Visit>
__device__ __forceinline__ void for_sums(int fragments, Visit visit)
{
#pragma unroll
    for (int down = 0; down < fragments; down++)
#pragma unroll
        for (int i = 0; i < FRAGMENT_SUMS; i++)
            visit(down, i);
}

/* The row at a place, or -1 from `end` on. Nothing waits for it until it is used. */
__device__ inline int row_before(const voxen_head_job &job, uint32_t place, uint32_t end)
{
    const bool exists = place < end;
    return load_if(exists && job.patches.order, job.patches.order + place,
                   exists ? (int32_t)place : -1);
}

/* Loads that are first used in a loop share their counter with the loop's own, so that every step
 * would wait for its look-ahead. This uses them before. */
template <int DOWN, int SLICES>
__device__ __forceinline__ void await_loads(uint4 (&factors)[DOWN][SLICES])
{
#pragma unroll
    for (int i = 0; i < DOWN * SLICES; i++) {
        uint4 &four = factors[i / SLICES][i % SLICES];
        four = {own_copy(four.x), own_copy(four.y), own_copy(four.z), own_copy(four.w)};
    }
}

/* A lane's part of the warp's places. */
template <class Shape>
class OwnRows {
public:
    using T = typename Shape::T;
    static constexpr int DOWN = Shape::DOWN, SLICES = Shape::SLICES;
    const HeadTile tile;

    __device__ OwnRows(const voxen_head_job &job, int side)
        : tile(job, side, Shape::TILE), job_(job)
    {
    }

    __device__ int value_column() const
    {
        return tile.head * (Shape::IS_AXIAL ? job_.value_pitch : Shape::PITCH);
    }

    /* The columns that come before the head's own, in the values' vectors and so in the results. */
    __device__ int shift() const { return value_column() & (CHUNK - 1); }

    /* Of an axial head. That column of the values is made of ones, to add up the weights. */
    __device__ int spare_column() const { return (shift() + VOXEN_AXIAL_WIDTH) % Shape::PITCH; }

    __device__ bool is_idle() const { return first_in_tile() >= tile.end - tile.first; }

    __device__ int place(int down, int half) const
    {
        return tile.first + first_in_tile() + down * FRAGMENT + half * 8 + lane_index() / QUAD;
    }

    /* Calls `visit(down, half, row)` for those that exist. */
    template <class Visit>
    __device__ __forceinline__ void for_rows(Visit visit) const
    {
        int rows[2 * DOWN];
#pragma unroll
        for (int i = 0; i < 2 * DOWN; i++)
            rows[i] = row_before(job_, place(i / 2, i % 2), tile.end);
#pragma unroll
        for (int i = 0; i < 2 * DOWN; i++)
            if (rows[i] >= 0)
                visit(i / 2, i % 2, rows[i]);
    }

    /* `factors` start as zeros. */
    __device__ void load(typename Shape::Factors &factors, const voxen_matrix &matrix) const
    {
        for_rows([&](int down, int half, int row) {
            const uint32_t *from = reinterpret_cast<const uint32_t *>(
                element_at<T>(matrix, row, tile.head * Shape::PITCH + column_of(0)));
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++) {
                uint4 &to = factors[down][slice];
                (half ? to.y : to.x) = from[slice * FRAGMENT / 2];
                if (Shape::is_whole(slice))
                    (half ? to.w : to.z) = from[slice * FRAGMENT / 2 + QUAD];
            }
        });
    }

    /* Calls `visit(slice, sum, address, count)` for a row's pairs of channels in an unpadded
     * matrix.
     */
    template <class Visit>
    __device__ __forceinline__ void for_pairs(const voxen_matrix &matrix, int half, int row,
                                              Visit visit) const
    {
        const int width = Shape::IS_AXIAL ? VOXEN_AXIAL_WIDTH : job_.width;
        T *head = element_at<T>(matrix, row, tile.head * width);
#pragma unroll
        for (int i = 0; i < 2 * SLICES; i++) {
            const int sum = i % 2 * MMA_SUMS + 2 * half,
                      col = i / 2 * FRAGMENT + column_of(sum) - shift();
            if (i * CHUNK < Shape::PITCH && col >= 0 && col < width)
                visit(i / 2, sum, head + col, width - col);
        }
    }

    template <class Factor>
    __device__ void store(const voxen_matrix &matrix, const typename Shape::Results &results,
                          Factor factor_of) const
    {
        for_rows([&](int down, int half, int row) {
            const float factor = factor_of(down, half);
            for_pairs(matrix, half, row, [&](int slice, int sum, T *to, int count) {
                const float *pair = results[down][slice] + sum;
                if (Shape::IS_AXIAL || job_.in_pairs) {
                    *reinterpret_cast<uint32_t *>(to) =
                        pack_pair<T>(factor * pair[0], factor * pair[1]);
                    return;
                }
                to[0] = T(factor * pair[0]);
                if (count > 1)
                    to[1] = T(factor * pair[1]);
            });
        });
    }

private:
    __device__ static int first_in_tile()
    {
        return threadIdx.x / WARP * DOWN * FRAGMENT;
    }

    const voxen_head_job &job_;
};

/* One column of a matrix whose rows are less than 4 GiB apart. An address takes one instruction. */
template <class T>
class RowAddresses {
public:
    __device__ RowAddresses(const voxen_matrix &matrix, int col)
        : first_(settled(element_at<T>(matrix, 0, col))),
          pitch_((uint32_t)matrix.stride * sizeof(T))
    {
    }

    __device__ const T *of(uint32_t row) const
    {
        const T *address;
        asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(address) : "r"(row), "r"(pitch_), "l"(first_));
        return address;
    }

private:
    const T *first_;
    uint32_t pitch_;
};

/* One step in shared memory. Rows beyond `count` are zeros. */
struct Step {
    StagedRows first_rows, second_rows;
    uint32_t notes;
    int first, count;
};

/* Calls `prepare()` during the first copy, and `use(step, copy_next)` for the places that the tile
 * meets. That calls `copy_next()` once, best after its first products, which would else queue
 * behind the copies. A few adjacent threads copy each place, whose row they look up a step earlier.
 */
template <class Shape, bool WITH_NOTES, class Prepare, class Use>
__device__ __forceinline__ void sweep(const voxen_head_job &job, const OwnRows<Shape> &own,
                                      const voxen_matrix &first_matrix,
                                      const voxen_matrix &second_matrix, Prepare prepare, Use use)
{
    using T = typename Shape::T;
    const HeadTile &tile = own.tile;
    /* The L2 cache is bound by requests here, and a place's threads share theirs. */
    constexpr int CHUNKS = Shape::PITCH / CHUNK, LANES = CHUNKS == 2 ? 2 : 4;
    constexpr int ROUND_PLACES = SWEEP_THREADS / LANES, ROUNDS = STEP_PLACES / ROUND_PLACES;
    const int lane_place = threadIdx.x / LANES, lane = threadIdx.x % LANES;
    const RowAddresses<T> firsts(first_matrix, tile.head * Shape::PITCH + lane * CHUNK);
    const RowAddresses<T> seconds(second_matrix, own.value_column() - own.shift() + lane * CHUNK);
    const uint32_t memory = shared_memory(), notes = memory + 2 * Shape::MATRIX_BYTES;
    const uint32_t chunks = settled(memory + lane_place * Shape::ROW_BYTES + lane * VECTOR_BYTES);
    /* Two threads copy each place's note. */
    const int noted = threadIdx.x / 2, half = threadIdx.x % 2;
    const uint32_t words = settled(notes + noted / 2 * (uint32_t)sizeof(NotePair) +
                                   (half * MMA_SUMS + noted % 2) * (uint32_t)sizeof(float));
    const float *note_words = &notes_of_head<float>(job, tile.head)->log_sum + half;
    const uint32_t end = tile.other_end, ordered_end = settled(job.patches.order ? end : 0);
    uint32_t place = settled((uint32_t)tile.other_first + lane_place);
    int next_rows[ROUNDS];
    const auto look_up = [&] {
        const int32_t *order = settled(job.patches.order + place);
#pragma unroll
        for (int at = 0; at < STEP_PLACES; at += ROUND_PLACES)
            next_rows[at / ROUND_PLACES] =
                load_if(place + at < ordered_end, order + at, place + at);
    };
    const auto copy_step = [&](uint32_t stage) {
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            const bool exists = place + round * ROUND_PLACES < end;
            const T *first = firsts.of(next_rows[round]), *second = seconds.of(next_rows[round]);
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk += LANES) {
                if (CHUNKS % LANES != 0 && lane >= CHUNKS)
                    break;
                const uint32_t to =
                    chunks + stage + round * ROUND_PLACES * Shape::ROW_BYTES + chunk * VECTOR_BYTES;
                copy_chunk(to, first + chunk * CHUNK, exists);
                copy_chunk(to + Shape::MATRIX_BYTES, second + chunk * CHUNK, exists);
            }
        }
        const uint32_t noted_place = place - lane_place + noted;
        const bool has_note = noted_place < end;
#pragma unroll
        for (int copy = 0; WITH_NOTES && copy < 2; copy++)
            copy_word(words + stage + copy * sizeof(float2),
                      note_words + 2UL * (has_note ? noted_place : 0), has_note);
        commit_copies();
        place += STEP_PLACES;
        look_up();
    };

    const uint32_t ones =
        settled(own.spare_column() / CHUNK != lane
                    ? 0
                    : chunks + Shape::MATRIX_BYTES + own.spare_column() % CHUNK * UNIT_BYTES);
    const StagedRows rows = Shape::rows_at(memory);
    const bool is_idle = uniform(own.is_idle());
    uint32_t stage = 0;
    look_up();
    copy_step(stage);
    prepare();
    for (int left = tile.other_end - tile.other_first; left > 0; left -= STEP_PLACES) {
        await_copies<0>();
#pragma unroll
        for (int round = 0; Shape::IS_AXIAL && round < ROUNDS; round++)
            if (ones)
                shared_at<uint32_t>(ones + stage + round * ROUND_PLACES * Shape::ROW_BYTES) =
                    pack_pair<T>(1, 1);
        __syncthreads();
        const auto copy_next = [&] {
            if (left > STEP_PLACES)
                copy_step(stage ^ Shape::STAGE_BYTES);
        };
        if (left <= LAST_PLACES)
            admit_next_kernel();
        if (is_idle)
            copy_next();
        else
            use(Step{rows + stage, rows + (stage + Shape::MATRIX_BYTES), notes + stage,
                     tile.other_end - left, left},
                copy_next);
        stage ^= Shape::STAGE_BYTES;
    }
    await_copies<0>();
}

/* Calls `work` with the shape for the job's heads. Wider ones leave registers for fewer places. */
template <class Work>
voxen_status with_warp_shape(const voxen_head_job &job, Work work)
{
    return with_16_bit_type(job.out.dtype, [&](auto element) {
        using T = decltype(element);
        switch (job.pitch) {
        case 16:
            return work(WarpShape<T, 16, 2>());
        case 24:
            return work(WarpShape<T, 24, 2>());
        case 32:
            return work(WarpShape<T, 32, 2>());
        case 64:
            return work(WarpShape<T, 64, 1>());
        default:
            return work(WarpShape<T, VOXEN_WIDEST_MMA_HEAD, 1>());
        }
    });
}

} // namespace voxen
