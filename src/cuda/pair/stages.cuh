/* How the tuned pair-GEMMs bring their pairs to shared memory. */
#pragma once

#include "cuda/pair/share.cuh"
#include "cuda/toolkit/pipeline.cuh"

namespace voxen {

/* A stage holds PAIRS rows of both sides: for each part of a value, the panels of the target's
 * channels, then the query's. A channel is UNITS wide. */
template <class Copies_, int THREADS_, int ROWS_, int COLUMNS_, int PAIRS_, int STAGES_,
          int UNITS_ = 1, int PARTS_ = 1, bool SWIZZLED = true>
struct PairShape {
    using Copies = Copies_;
    static constexpr int THREADS = THREADS_, ROWS = ROWS_, COLUMNS = COLUMNS_, PAIRS = PAIRS_;
    static constexpr int STAGES = STAGES_, UNITS = UNITS_, PARTS = PARTS_;
    static constexpr int WIDTH = (ROWS | COLUMNS) * UNITS % 64 ? 32 : 64;
    using Layout = Panel<WIDTH, SWIZZLED>;
    static constexpr int PANEL_BYTES = PAIRS * Layout::ROW_BYTES;
    static constexpr int QUERY_AT = ROWS * UNITS / WIDTH * PANEL_BYTES;
    static constexpr int PART_BYTES = QUERY_AT + COLUMNS * UNITS / WIDTH * PANEL_BYTES;
    static constexpr int STAGE_BYTES = PARTS * PART_BYTES, SHARED_BYTES = STAGES * STAGE_BYTES;

    /* Where a value lies within its side. */
    __device__ static uint32_t offset(int pair, int channel)
    {
        const uint32_t unit = channel * UNITS;
        return unit / WIDTH * PANEL_BYTES + Layout::offset(pair, unit % WIDTH / CHUNK) +
               unit % CHUNK * UNIT_BYTES;
    }
};

/* The Loader of a Pipeline. It reads the pairs one step ahead. */
template <class Shape>
class PairLoader {
    using Layout = typename Shape::Layout;
    static constexpr int PASS_PAIRS = Shape::THREADS / Layout::CHUNKS,
                         PASSES = Shape::PAIRS / PASS_PAIRS;
    static constexpr int TARGET_PANELS = Shape::QUERY_AT / Shape::PANEL_BYTES;
    static constexpr int PANELS = Shape::PART_BYTES / Shape::PANEL_BYTES;
    static_assert(Shape::PAIRS % PASS_PAIRS == 0);

public:
    static constexpr int COPIES = Shape::PARTS * PANELS * PASSES;

    __device__ PairLoader(const voxen_pair_job &job, const PairShare &share)
        : share_(share), target_(job, job.target, share.bundle, share.first_row),
          query_(job, job.query, share.bundle, share.first_col),
          steps_(uniform(share.steps<Shape::PAIRS>()))
    {
        read_pairs();
    }

    __device__ static uint32_t place(int copy)
    {
        return copy % (Shape::PARTS * PANELS) * Shape::PANEL_BYTES +
               copy / (Shape::PARTS * PANELS) * PASS_PAIRS * Layout::ROW_BYTES +
               Layout::offset(own_pair(), column());
    }

    __device__ bool has_next() const { return step_ < steps_; }
    __device__ void prepare() {}

    struct Share {
        uint32_t note;
        int32_t targets[PASSES], queries[PASSES];
    };

    __device__ __forceinline__ Share next()
    {
        Share share;
        share.note = step_++ < steps_;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            share.targets[pass] = share_.target_of(pairs_[pass]);
            share.queries[pass] = share_.query_of(pairs_[pass]);
        }
        read_pairs();
        return share;
    }

    /* The chunks of one row follow each other. */
    __device__ Source chunk(const Share &share, int copy) const
    {
        const int pass = copy / (Shape::PARTS * PANELS), part = copy / PANELS % Shape::PARTS,
                  panel = copy % PANELS;
        return panel < TARGET_PANELS
                   ? target_.chunk(share.targets[pass], part, panel)
                   : query_.chunk(share.queries[pass], part, panel - TARGET_PANELS);
    }

private:
    __device__ static int own_pair()
    {
        return threadIdx.x / Layout::CHUNKS;
    }
    __device__ static int column()
    {
        return threadIdx.x % Layout::CHUNKS;
    }

    __device__ void read_pairs()
    {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            pairs_[pass] = share_.pair<Shape::PAIRS>(step_, own_pair() + pass * PASS_PAIRS);
    }

    /* This thread's column of chunks on one side. */
    class Side {
    public:
        __device__ Side(const voxen_pair_job &job, const voxen_pair_side &side, int bundle,
                        int first_channel)
            : pitch_((int32_t)side.stride * UNIT_BYTES),
              part_bytes_(job.bundles * side.columns * UNIT_BYTES)
        {
            const int unit = first_channel * Shape::UNITS + column() * CHUNK;
            first_ = settled(static_cast<const char *>(side.data) +
                             (bundle * side.columns + unit) * UNIT_BYTES);
            units_ = side.columns - unit;
        }

        __device__ Source chunk(int32_t row, int part, int panel) const
        {
            return {first_ + (int64_t)row * pitch_ + part * part_bytes_ + panel * Layout::ROW_BYTES,
                    row >= 0 && panel * Shape::WIDTH < units_};
        }

    private:
        const int32_t pitch_, part_bytes_;
        const char *first_;
        int units_;
    };

    const PairShare &share_;
    const Side target_, query_;
    const int steps_;
    int step_ = 0;
    voxen_pair pairs_[PASSES];
};

} // namespace voxen
