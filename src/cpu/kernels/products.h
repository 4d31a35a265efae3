/* The microkernels of the two matrix products.
 *
 * Both keep a tile of `rows` by `vectors` sums in registers. Those two arguments are constants
 * after inlining, so that every tile shape becomes straight-line code.
 */
#ifndef VOXEN_CPU_KERNELS_PRODUCTS_H
#define VOXEN_CPU_KERNELS_PRODUCTS_H

#include "cpu/kernels/vector.h"

/* SUM_REGISTERS leaves room for one row of the right factor and one element of the left. */
#if defined(KERNELS_AVX512) || defined(KERNELS_NEON)
enum { PANEL_VECTORS = 4, SUM_REGISTERS = 24 };
#elif defined(KERNELS_AVX2)
enum { PANEL_VECTORS = 2, SUM_REGISTERS = 12 };
#else
enum { PANEL_VECTORS = 2, SUM_REGISTERS = 10 };
#endif

enum {
    LINE_REALS = VOXEN_CACHE_LINE / sizeof(real),
    TO_LEVEL_2 = 2, /* The locality argument of __builtin_prefetch(). */
};

typedef vec tile[VOXEN_MAX_TILE_ROWS][PANEL_VECTORS];

INLINE int tile_rows(int vectors)
{
    return (int)voxen_min(SUM_REGISTERS / vectors, VOXEN_MAX_TILE_ROWS);
}

INLINE void clear_tile(tile sums, int rows, int vectors)
{
    UNROLLED
    for (int64_t m = 0; m < rows; m++) {
        UNROLLED
        for (int64_t v = 0; v < vectors; v++)
            sums[m][v] = splat(0);
    }
}

/* sums[m] += left[m][at] * right */
INLINE void add_outer_product(tile sums, const real *const *left, int64_t at, const real *right,
                              int rows, int vectors)
{
    vec factors[PANEL_VECTORS];
    UNROLLED
    for (int64_t v = 0; v < vectors; v++)
        factors[v] = load(right + v * LANES);
    UNROLLED
    for (int64_t m = 0; m < rows; m++) {
        const vec element = splat(left[m][at]);
        UNROLLED
        for (int64_t v = 0; v < vectors; v++)
            sums[m][v] = multiply_add(element, factors[v], sums[m][v]);
    }
}

INLINE void add_tile_row(real *to, const vec *sums, int vectors)
{
    UNROLLED
    for (int64_t v = 0; v < vectors; v++)
        store(to + v * LANES, load(to + v * LANES) + sums[v]);
}

INLINE void prefetch_upcoming(voxen_upcoming *upcoming, int64_t lines)
{
    const char *next = upcoming->next;
    if (upcoming->end - next < lines * VOXEN_CACHE_LINE)
        return;
    UNROLLED
    for (int64_t line = 0; line < lines; line++)
        __builtin_prefetch(next + line * VOXEN_CACHE_LINE, 0, TO_LEVEL_2);
    upcoming->next = next + lines * VOXEN_CACHE_LINE;
}

/* Gathered rows defeat the hardware's prefetcher, so each tile fetches those of the next. */
INLINE void find_next_rows(const real **next, const voxen_gather_panel *panel, int64_t first,
                           int rows)
{
    const bool is_last = first == panel->from.count;
    const real *in = is_last ? panel->next_in : panel->in;
    const int32_t *from = is_last ? panel->next_from.rows : panel->from.rows + first;
    const int64_t count = is_last ? panel->next_from.count : panel->from.count - first;
    UNROLLED
    for (int64_t m = 0; m < rows; m++)
        next[m] = in + from[voxen_min(m, count - 1)] * panel->in_stride;
}

INLINE void gather_tile(const voxen_gather_panel *panel, int64_t first, int rows, int vectors)
{
    const real *left[VOXEN_MAX_TILE_ROWS];
    UNROLLED
    for (int64_t m = 0; m < rows; m++)
        left[m] = (const real *)panel->in + panel->from.rows[first + m] * panel->in_stride;
    const real *next[VOXEN_MAX_TILE_ROWS];
    find_next_rows(next, panel, first + rows, tile_rows(vectors));

    tile sums;
    clear_tile(sums, rows, vectors);
    const real *weights = panel->weights;
    for (int64_t k = 0; k < panel->depth;) {
        UNROLLED
        for (int64_t m = 0; m < tile_rows(vectors); m++)
            __builtin_prefetch(next[m] + k);
        prefetch_upcoming(panel->upcoming, vectors);
        const int64_t line_end = voxen_min(k + LINE_REALS, panel->depth);
        for (; k < line_end; k++, weights += (int64_t)vectors * LANES)
            add_outer_product(sums, left, k, weights, rows, vectors);
    }

    real *const all_sums = panel->sums;
    const int32_t *to = panel->to + first;
    const int64_t first_sum = panel->first_sum;
    const int64_t stride = panel->sums_stride;
    UNROLLED
    for (int64_t m = 0; m < rows; m++)
        add_tile_row(all_sums + (to[m] - first_sum) * stride, sums[m], vectors);
}

INLINE void prefetch_upcoming_rows(voxen_upcoming_rows *upcoming)
{
    const int64_t count = voxen_min(upcoming->list.count, upcoming->pace);
    for (int64_t i = 0; i < count; i++) {
        const char *row = upcoming->data + upcoming->list.rows[i] * upcoming->pitch;
        for (int64_t at = 0; at < upcoming->row_bytes; at += VOXEN_CACHE_LINE)
            __builtin_prefetch(row + at, 0, TO_LEVEL_2);
    }
    upcoming->list.rows += count;
    upcoming->list.count -= count;
}

INLINE void pair_tile(const voxen_pair_panel *panel, int64_t first, int rows, int vectors)
{
    const real *left[VOXEN_MAX_TILE_ROWS];
    UNROLLED
    for (int64_t m = 0; m < rows; m++)
        left[m] = (const real *)panel->left + first + m;

    tile sums;
    clear_tile(sums, rows, vectors);
    const real *right = panel->right;
    for (int64_t p = 0; p < panel->pairs;) {
        prefetch_upcoming_rows(&panel->upcoming[0]);
        prefetch_upcoming_rows(&panel->upcoming[1]);
        const int64_t end = voxen_min(p + VOXEN_PAIRS_PER_PREFETCH, panel->pairs);
        for (; p < end; p++)
            add_outer_product(sums, left, p * panel->left_stride, right + p * panel->right_stride,
                              rows, vectors);
    }

    real *const all_sums = panel->sums;
    const int64_t stride = panel->sums_stride;
    UNROLLED
    for (int64_t m = 0; m < rows; m++)
        add_tile_row(all_sums + (first + m) * stride, sums[m], vectors);
}

typedef enum product { GATHER_PRODUCT, PAIR_PRODUCT } product;

INLINE void run_tile(product kind, const void *panel, int64_t first, int rows, int vectors)
{
    if (rows > tile_rows(vectors))
        return;
    if (kind == GATHER_PRODUCT)
        gather_tile(panel, first, rows, vectors);
    else
        pair_tile(panel, first, rows, vectors);
}

INLINE void run_tiles(product kind, const void *panel, int64_t count, int vectors)
{
    if (vectors > PANEL_VECTORS)
        return;
    for (int64_t first = 0; first < count; first += tile_rows(vectors)) {
        /* clang-format off */
        switch (voxen_min(count - first, tile_rows(vectors))) {
        case 1: run_tile(kind, panel, first, 1, vectors); break;
        case 2: run_tile(kind, panel, first, 2, vectors); break;
        case 3: run_tile(kind, panel, first, 3, vectors); break;
        case 4: run_tile(kind, panel, first, 4, vectors); break;
        case 5: run_tile(kind, panel, first, 5, vectors); break;
        case 6: run_tile(kind, panel, first, 6, vectors); break;
        case 7: run_tile(kind, panel, first, 7, vectors); break;
        default: run_tile(kind, panel, first, VOXEN_MAX_TILE_ROWS, vectors); break;
        }
        /* clang-format on */
    }
}

INLINE void run_panel(product kind, const void *panel, int64_t count, int vectors)
{
    /* clang-format off */
    switch (vectors) {
    case 1: run_tiles(kind, panel, count, 1); break;
    case 2: run_tiles(kind, panel, count, 2); break;
    case 3: run_tiles(kind, panel, count, 3); break;
    default: run_tiles(kind, panel, count, 4); break;
    }
    /* clang-format on */
}

static void gather_panel(const voxen_gather_panel *panel)
{
    run_panel(GATHER_PRODUCT, panel, panel->from.count, panel->vectors);
}

static void pair_panel(const voxen_pair_panel *panel)
{
    run_panel(PAIR_PRODUCT, panel, panel->sums_rows, panel->vectors);
}

static void collect_rows(void *to, int64_t to_stride, const voxen_matrix *from, voxen_row_list list)
{
    const voxen_matrix source = *from;
    for (int64_t i = 0; i < list.count; i++) {
        const run row = row_of(&source, list.rows[i]);
        for (int64_t col = 0; col < row.length; col += LANES)
            store((real *)to + i * to_stride + col, get(row, col));
    }
}

#endif
