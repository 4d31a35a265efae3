/* What the warps of wgmma_ring.cuh hand to each other, and the shapes of their tiles. */
#pragma once

#include "cuda/gather/weights.cuh"
#include "cuda/tables/table.cuh"
#include "cuda/toolkit/wgmma.cuh"
#include "voxen/kernel_map.h"

namespace voxen {

constexpr int ENTRIES = 4, MAX_STAGES = 8, GROUP_WARPS = WARPGROUP / WARP;

/* Bit s of `flags` says that strip s has the offset. */
constexpr uint32_t ENDS_TILE = 1 << 2, ENDS_WORK = 1 << 3;
constexpr uint32_t HAS_NEW_COLUMNS = 1 << 4; /* It starts elsewhere than the block's last one. */
constexpr uint32_t IS_SHORTCUT = 1 << 5; /* It comes before a tile's offsets, as a tile would. */
constexpr int IDLE_STRIPS = 6;           /* Bit s from here on leaves strip s to another item. */

struct alignas(16) Note {
    uint16_t flags;
    uint16_t offset;
    int32_t first_strip;
    TileStart start;
};

static_assert(VOXEN_MAX_VOLUME <= UINT16_MAX);

struct Schedule {
    TileOrder order;
    uint32_t *counter; /* Null if a fixed order will do. */
    int32_t stages;
    int32_t offset_panels, shortcut_panels;
};

/* Every thread that touches a slot arrives on its barriers. One per warp would be no faster, and
 * the race checker could not follow it. */
struct Rings {
    int32_t sources[ENTRIES][VOXEN_MAX_TILE_STRIPS * STRIP];
    Note entries[ENTRIES];
    Note steps[MAX_STAGES];
    Barrier entry_full[ENTRIES], entry_empty[ENTRIES];
    Barrier stage_full[MAX_STAGES], stage_empty[MAX_STAGES];
};

/* With 512 threads, each starts with 128. */
constexpr int MULTIPLIER_REGISTERS = 200, LOADER_REGISTERS = 56;

/* DEPTH is that of a step's rows. With weights in parts, each panel of rows goes with a narrow
 * panel for each part: see f32_parts.cuh. */
template <int STRIPS_, int COLUMNS_, int DEPTH, voxen_weight_form FORM = VOXEN_WEIGHTS_TILED,
          int BLOCKS_ = 1>
struct Tile {
    static constexpr bool IS_SPLIT = FORM == VOXEN_WEIGHTS_PARTS;
    static constexpr bool IS_WIDE = FORM != VOXEN_WEIGHTS_TILED; /* Whether its values are f32. */
    static constexpr int STRIPS = STRIPS_, COLUMNS = COLUMNS_;
    static constexpr int WIDTH = DEPTH % VOXEN_WIDE_PANEL ? VOXEN_NARROW_PANEL : VOXEN_WIDE_PANEL;
    static constexpr int PANELS = DEPTH / WIDTH;
    using Layout = Panel<WIDTH>;
    static constexpr int WEIGHT_PANELS = IS_SPLIT ? VOXEN_SPLIT_PARTS : 1;
    static constexpr int WEIGHT_WIDTH = IS_SPLIT ? VOXEN_NARROW_PANEL : WIDTH;
    static constexpr int WEIGHT_BYTES = COLUMNS * Panel<WEIGHT_WIDTH>::ROW_BYTES;
    /* Only whole warpgroups can give up registers, so two more warps then come along. */
    static constexpr bool LENDS_REGISTERS = IS_SPLIT;
    /* The widest sums fit the registers only in a block of three warpgroups. */
    static constexpr int GATHERERS = COLUMNS > 128 ? WARPGROUP / 2 : WARPGROUP;
    static constexpr int THREADS =
        STRIPS * WARPGROUP + GATHERERS + (LENDS_REGISTERS ? 4 : 2) * WARP;
    /* How many share a multiprocessor. Two have few registers: see voxen_gather_tile. */
    static constexpr int BLOCKS = BLOCKS_;
    static constexpr bool IS_LEAN = BLOCKS > 1;
    static constexpr bool CAN_HALVE = !IS_WIDE && COLUMNS == 128 && DEPTH == 128;
    /* A stage is a run of slices: one panel of each strip's rows, then one of weights. */
    static constexpr int STRIP_BYTES = STRIP * Layout::ROW_BYTES;
    static constexpr int WEIGHTS_AT = STRIPS * STRIP_BYTES;
    static constexpr int SLICE_BYTES = WEIGHTS_AT + WEIGHT_PANELS * WEIGHT_BYTES;
    static constexpr int STAGE_BYTES = PANELS * SLICE_BYTES;
    static constexpr bool HAS_SHORTCUT = false;
};

/* A shortcut's step has the same rows, but its weights are always in narrow panels. */
template <class Shape>
struct WithShortcut : Shape {
    static constexpr bool HAS_SHORTCUT = true, LENDS_REGISTERS = true;
    static constexpr int THREADS = (Shape::STRIPS + 2) * WARPGROUP;
    using Narrow = Panel<VOXEN_NARROW_PANEL>;
    static constexpr int PER_SLICE = Shape::WIDTH / Narrow::WIDTH,
                         PER_STEP = Shape::PANELS * PER_SLICE;

    /* From the stage's first weights. */
    __device__ static constexpr int narrow_weights_at(int panel)
    {
        return panel / PER_SLICE * Shape::SLICE_BYTES +
               panel % PER_SLICE * Shape::COLUMNS * Narrow::ROW_BYTES;
    }
};

} // namespace voxen
