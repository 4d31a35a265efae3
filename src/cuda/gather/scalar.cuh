/* The tiled gather-GEMM in f32 without tensor cores. It multiplies only the rows that exist.
 *
 * A warp keeps the sums of the rows that it copies, for all the tile's columns. It holds a step's
 * weights in registers and goes through its rows, which all lanes read alike, so a row without a
 * neighbour is skipped by a branch. The lanes form two teams, each of which takes half of the
 * step's channels. That is so in every tile, so the bits do not depend on the tile.
 */
#pragma once

#include "cuda/gather/bundles.cuh"
#include "cuda/gather/tiled.cuh"

namespace voxen {

template <class Copies, int COLUMNS, int BLOCKS>
class ScalarMultiplier {
    static constexpr int WARPS = 4, STAGES = 2, TEAMS = 2;

public:
    using Shape = TileShape<Copies, 1, COLUMNS, VOXEN_WIDE_PANEL, WARPS, STAGES, BLOCKS>;
    static constexpr bool IN_CODE = Copies::IN_CODE;

    /* Has bit_of(row) for each of the warp's rows that has a source. */
    __device__ static uint32_t note(const int32_t *sources)
    {
        constexpr uint32_t ONE_LANE_OF_EACH_ROW = 0x01010101, IS_STEP = 1U << 31;
        uint32_t present = IS_STEP;
#pragma unroll
        for (int pass = 0; pass < Shape::PASSES; pass++)
            present |= (__ballot_sync(ALL_LANES, sources[pass] >= 0) & ONE_LANE_OF_EACH_ROW)
                       << pass;
        return present;
    }

    template <class Steps>
    __device__ __forceinline__ void add_steps(Steps &pipeline)
    {
        for (Step step = pipeline.await_step(); step.note; step = pipeline.await_step()) {
            pipeline.refill();
            add_step(step.stage, uniform(step.note));
        }
    }

    __device__ __forceinline__ void store(const voxen_gather_job &job, int first_strip,
                                          TileStart start)
    {
        add_teams();
        const auto row_at = [&](int row) {
            return result_row(job.table, first_strip, place_of(team() * OWN_ROWS + row));
        };
        if constexpr (COLUMNS == VOXEN_BUNDLE_CHANNELS)
            mend_bundle<float, OWN_ROWS * LANE_COLUMNS>(job, start, sums_, [&](int i) {
                return SumPlace{row_at(i / LANE_COLUMNS), column_at(position_of(i % LANE_COLUMNS))};
            });
        int32_t rows[OWN_ROWS];
#pragma unroll
        for (int row = 0; row < OWN_ROWS; row++)
            rows[row] = row_at(row);
        const Columns columns = start.output(job);
#pragma unroll
        for (int j = 0; j < LANE_COLUMNS; j++)
            if (const int col = columns.first + column_at(position_of(j)); col < columns.end)
                store_column(job, rows, col, sums_ + j);
    }

private:
    using Layout = typename Shape::Rows;
    static constexpr int TEAM_LANES = WARP / TEAMS, TEAM_CHUNKS = Layout::CHUNKS / TEAMS;
    static constexpr int LANE_COLUMNS = COLUMNS / TEAM_LANES;
    static constexpr int PASS_ROWS = WARP / Layout::CHUNKS; /* A warp's. */
    static constexpr int ROWS = Shape::PASSES * PASS_ROWS, OWN_ROWS = ROWS / TEAMS;
    static_assert(Shape::PASSES < Layout::CHUNKS);

    __device__ static int team()
    {
        return lane_index() / TEAM_LANES;
    }
    __device__ static int position_of(int j)
    {
        return lane_index() % TEAM_LANES + j * TEAM_LANES;
    }

    __device__ static int place_of(int row)
    {
        return row / PASS_ROWS * Shape::PASS_ROWS + threadIdx.x / WARP * PASS_ROWS +
               row % PASS_ROWS;
    }

    __device__ static constexpr uint32_t bit_of(int row)
    {
        return 1U << (row % PASS_ROWS * Layout::CHUNKS + row / PASS_ROWS);
    }

    /* A chunk's place in its row is an XOR with the row's number, so each read is at one of a few
     * addresses plus a constant. */
    __device__ __forceinline__ void add_step(uint32_t stage, uint32_t present)
    {
        const int first_chunk = team() * TEAM_CHUNKS;
        const uint32_t columns =
            stage + Shape::WEIGHTS_AT + Layout::offset(position_of(0), first_chunk);
        const uint32_t rows = stage + Layout::offset(place_of(0), first_chunk);
        float4 weights[TEAM_CHUNKS][LANE_COLUMNS];
#pragma unroll
        for (int chunk = 0; chunk < TEAM_CHUNKS; chunk++)
#pragma unroll
            for (int j = 0; j < LANE_COLUMNS; j++)
                weights[chunk][j] = shared_at<float4>(Layout::further(columns, chunk) +
                                                      j * TEAM_LANES * Layout::ROW_BYTES);
        const auto read = [&](int row, int chunk) {
            const int down = row / PASS_ROWS * Shape::PASS_ROWS + row % PASS_ROWS;
            return read_chunk(Layout::further(rows, chunk ^ row % PASS_ROWS) +
                              down * Layout::ROW_BYTES);
        };
        /* The first chunk of each row is read one row ahead, whether that exists or not. */
        float4 ahead = read(0, 0);
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            float4 in[TEAM_CHUNKS] = {ahead};
            if (row + 1 < ROWS)
                ahead = read(row + 1, 0);
            if (!(present & bit_of(row)))
                continue;
#pragma unroll
            for (int chunk = 1; chunk < TEAM_CHUNKS; chunk++)
                in[chunk] = read(row, chunk);
#pragma unroll
            for (int chunk = 0; chunk < TEAM_CHUNKS; chunk++)
                add_chunk(sums_ + row * LANE_COLUMNS, weights[chunk], in[chunk]);
        }
    }

    /* The compiler would move a plain read into the branch that uses it. */
    __device__ static float4 read_chunk(uint32_t address)
    {
        float4 four;
        asm volatile("ld.volatile.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(four.x), "=f"(four.y), "=f"(four.z), "=f"(four.w)
                     : "r"(address)
                     : "memory");
        return four;
    }

    __device__ __forceinline__ static void add_chunk(float *sums, const float4 *weights, float4 in)
    {
#pragma unroll
        for (int j = 0; j < LANE_COLUMNS; j++)
            sums[j] = fmaf(in.w, weights[j].w,
                           fmaf(in.z, weights[j].z,
                                fmaf(in.y, weights[j].y, fmaf(in.x, weights[j].x, sums[j]))));
    }

    /* Leaves each team with the whole sums of its share of the rows, at the front. */
    __device__ __forceinline__ void add_teams()
    {
        constexpr int HALF = OWN_ROWS * LANE_COLUMNS;
#pragma unroll
        for (int i = 0; i < HALF; i++) {
            const float lower = sums_[i], upper = sums_[HALF + i];
            sums_[i] = (team() ? upper : lower) +
                       __shfl_xor_sync(ALL_LANES, team() ? lower : upper, TEAM_LANES);
        }
    }

    /* The residuals are all read first, since they may be the output. */
    __device__ __forceinline__ static void
    store_column(const voxen_gather_job &job, const int32_t *rows, int col, const float *sums)
    {
        const float scale = job.scale ? static_cast<const float *>(job.scale)[col] : 1;
        const float shift = job.shift ? static_cast<const float *>(job.shift)[col] : 0;
        float residuals[OWN_ROWS] = {};
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++)
            if (job.residual && rows[i] >= 0)
                residuals[i] =
                    static_cast<const float *>(job.residual)[rows[i] * job.residual_stride + col];
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++) {
            const float value = fmaf(sums[i * LANE_COLUMNS], scale, shift) + residuals[i];
            if (rows[i] >= 0)
                static_cast<float *>(job.out)[rows[i] * job.out_stride + col] =
                    job.relu ? rectified(value) : value;
        }
    }

    float sums_[ROWS * LANE_COLUMNS] = {};
};

template <class Copies, int COLUMNS, int BLOCKS>
constexpr voxen_gather_tile scalar_tile(float least_load = 0)
{
    using Multiplier = ScalarMultiplier<Copies, COLUMNS, BLOCKS>;
    return describe_tile<typename Multiplier::Shape>(launch_tiled<Multiplier>, least_load);
}

} // namespace voxen
