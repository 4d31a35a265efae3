/* The jobs of the primitives that work on lists of rows, and on sites and grids. */
#ifndef VOXEN_CORE_LISTS_H
#define VOXEN_CORE_LISTS_H

#include "core/ledger.h"
#include "voxen/quantize.h"
#include "voxen/structure.h"

typedef enum voxen_list_form {
    VOXEN_LISTS_SORTED, /* List s has the entries members[starts[s]] and on; all have a row. */
    VOXEN_LISTS_ROWS,   /* Entries form a matrix of `width` columns, and a list is a row of it. */
} voxen_list_form;

/* `count` lists over `size` numbered entries, each of which stands for a row of some matrix. */
typedef struct voxen_lists {
    voxen_list_form form;
    int64_t count;
    int64_t size;
    int32_t width;
    const int32_t *starts;
    const int32_t *members;
    const int32_t *rows; /* Per entry; negative for none. Null: the entry's number over `width`. */
    const void *weights; /* Per entry, f32 or f64. May be null. */
    voxen_dtype weight_dtype;
    bool complete; /* Every entry is in a list. */
    /* A tag names an entry to the lists of the opposite direction. It is the entry's column if this
     * is set, and otherwise its number. */
    bool tags_are_columns;
} voxen_lists;

/* out[s] = the reduction of the terms of list s, or 0 without any. A term is in[row] times the
 * entry's weight. For a sum or a mean, the optional parts below change it further, in this order.
 * All matrices have the type and columns of `in`, which may have no rows; `out` may have any type.
 */
typedef struct voxen_list_job {
    const voxen_matrix *out;
    const voxen_matrix *in;
    const voxen_lists *lists;
    voxen_reduction reduction; /* Not VOXEN_REDUCE_MAX_TIES. The first and max have no weights. */
    int32_t *winners;          /* For a max: [count][cols] tags, or -1. May be null. */

    const voxen_matrix *factors; /* Times factors[row]. */
    const int32_t *divisors;     /* Divided by divisors[row]. */
    /* Kept only where chosen[row][col] is the entry's tag; with one column, for all channels. */
    const int32_t *chosen;
    int64_t chosen_cols;
    const voxen_matrix *candidates; /* Kept only where candidates[s][col] == peaks[row][col]. */
    const voxen_matrix *peaks;
} voxen_list_job;

typedef enum voxen_arithmetic {
    VOXEN_ADD,
    VOXEN_SUBTRACT,
    VOXEN_MULTIPLY,
    VOXEN_DIVIDE,
    VOXEN_DIVIDE_BY_ROOT,   /* a / sqrt(b + epsilon) */
    VOXEN_DIVISOR_GRADIENT, /* -a / b / b */
} voxen_arithmetic;

/* out[r] = left[r] with right[rows[r]], or left[r] itself if that row is negative. Without `rows`,
 * r meets r. The three share a type, and `out` may be `left`. */
typedef struct voxen_combine_job {
    const voxen_matrix *out;
    const voxen_matrix *left;
    const voxen_matrix *right;
    const int32_t *rows;
    voxen_arithmetic arithmetic;
    double epsilon;
} voxen_combine_job;

/* How points become coordinates: see voxen_map_insert(). */
typedef struct voxen_voxelizer {
    double voxel_size[VOXEN_MAX_DIMS]; /* Rounded to the points' type before dividing. */
    bool snap;                         /* To the tensor stride. Leaving int32 is a bad row. */
    bool bounded;                      /* Whether a coordinate must lie in [0, extent). */
    int32_t extent[1 + VOXEN_MAX_DIMS];
    /* If positive, an insertion keeps only that many rows, and passes over the points whose batch
     * index is VOXEN_PADDING_BATCH. Those left without a row have the `inverse` VOXEN_NO_ROW. */
    int32_t most_rows;
} voxen_voxelizer;

/* The coordinates of `count` points: one each, or with `corners` as voxen_placement describes them.
 * Snapping to a tensor stride of 0 gives 0. */
typedef struct voxen_site_job {
    const voxen_matrix *points;
    const int32_t *selection; /* Which rows of `points`. Null: the first `count`. */
    int64_t count;
    voxen_voxelizer voxelizer;
    int32_t tensor_stride[VOXEN_MAX_DIMS];
    bool corners; /* Comes with `snap` and a positive tensor stride. */
    int32_t *sites;
    void *weights;           /* Of the corners: f64 for f64 points, and else f32. */
    uint32_t *first_bad_row; /* Lowered to any point that has no int32 coordinate. */
} voxen_site_job;

/* Converts `count` coordinates to the numbers of their cells, or back. */
typedef struct voxen_grid_job {
    voxen_grid grid; /* Checked: its cells and their coordinates fit int32. */
    int32_t dims;
    int64_t count;
    int32_t *coords;
    int32_t *cells;
    uint32_t *first_bad_row; /* Lowered to any coordinate outside the grid. */
} voxen_grid_job;

#endif
