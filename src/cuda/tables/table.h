/* The layout of neighbour tables and pair lists on the device.
 *
 * Rows are sorted so that those with like neighbours are adjacent, and cut into strips of 64. That
 * order varies from run to run, so nothing may sum across rows in it. A tile is one strip or two.
 */
#ifndef VOXEN_CUDA_TABLE_H
#define VOXEN_CUDA_TABLE_H

#include "cuda/runtime/device.h"

enum { VOXEN_STRIP_ROWS = 64, VOXEN_MASK_BITS = 32, VOXEN_MAX_TILE_STRIPS = 2 };

typedef struct __attribute__((aligned(16))) voxen_tile {
    int32_t first_strip;
    uint32_t masks[VOXEN_MAX_TILE_STRIPS]; /* The first word of each strip's. */
} voxen_tile;

/* A mask has one bit per offset, in `words` words. Without `sources` the view stands for the table
 * that pairs each row with itself, and only the counts are set. */
typedef struct voxen_table_view {
    int32_t rows;
    int32_t volume;
    int32_t words;
    int32_t strips; /* Rounded up to whole tiles of either height. */
    /* Null, unless the rows are padded: see voxen_ledger. Then the two counts above give only the
     * layout, and nothing exists for the padding. */
    const int32_t *true_rows;
    int32_t expected_strips;
    uint32_t *row_masks;   /* [words][rows], in the caller's order, as is `places`. */
    int32_t *places;       /* [rows]: where each row was sorted to. */
    int32_t *sorted_rows;  /* [strips * 64]: the row in each place, or VOXEN_NO_ROW. */
    uint32_t *strip_masks; /* [strips][words]: the union of the rows' masks. */
    voxen_tile *tiles[VOXEN_MAX_TILE_STRIPS]; /* By height less one; the heaviest come first. */
    int32_t *sources; /* [strips][volume][64]: target rows. Unwritten outside the strip's mask. */
} voxen_table_view;

/* How many blocks a pair-GEMM may share among the offsets: see voxen_pair_budget(). */
enum { VOXEN_PAIR_BUDGETS = 8, VOXEN_MIN_PAIRS_PER_BLOCK = 256 };

typedef struct __attribute__((aligned(8))) voxen_pair {
    int32_t target;
    int32_t query;
} voxen_pair;

/* The pairs of each offset, by ascending row. If the table is its own mirror image, only the first
 * half of the lists exist, and offset volume - 1 - j reads list j with the sides exchanged. */
typedef struct voxen_pairs_view {
    int32_t volume;
    int32_t lists;
    int32_t capacity;
    int32_t *counts;       /* [lists] */
    int32_t *first_blocks; /* [VOXEN_PAIR_BUDGETS][volume + 1]: the blocks of each offset. */
    voxen_pair *pairs;     /* [lists][capacity] */
} voxen_pairs_view;

#ifdef __cplusplus
extern "C" {
#endif

/* Each fills the view from the table's buffer, and returns the bytes that this needs. */
size_t voxen_view_table(voxen_table_view *view, const voxen_table *table);
size_t voxen_view_pairs(voxen_pairs_view *view, const voxen_table *table);

/* `set` is the one that the rows are on, or null. */
voxen_table_view voxen_identity_table(int64_t rows, const voxen_coord_set *set);

/* A number of blocks, at least one per offset. It falls as `budget` rises. */
int32_t voxen_pair_budget(const voxen_context *ctx, int budget, int32_t volume);

#ifdef __cplusplus
}
#endif

/* Where the device counts a set's rows, or null unless they are padded. `set` may be null. */
static inline const int32_t *voxen_true_rows(const voxen_coord_set *set)
{
    return set && set->is_padded ? &set->summary->rows : NULL;
}

VOXEN_BOTH_SIDES static inline int32_t voxen_strips_for(int32_t rows)
{
    const int32_t tile_rows = VOXEN_MAX_TILE_STRIPS * VOXEN_STRIP_ROWS;
    return (rows + tile_rows - 1) / tile_rows * VOXEN_MAX_TILE_STRIPS;
}

/* Hands out the next part of a buffer, whose address may be null while its size is being found. */
static inline void *voxen_carve(void *buffer, size_t *used, size_t bytes)
{
    void *part = buffer ? (char *)buffer + *used : NULL;
    *used += voxen_aligned(bytes);
    return part;
}

#endif
