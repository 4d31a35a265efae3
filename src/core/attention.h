/* The job of attention, and its tiles for the CPU and the CUDA back end alike. */
#ifndef VOXEN_CORE_ATTENTION_H
#define VOXEN_CORE_ATTENTION_H

#include "core/portable.h"
#include "voxen/attention.h"

#include <math.h>

enum { VOXEN_QUERIES, VOXEN_KEYS, VOXEN_VALUES, VOXEN_ATTENTION_INPUTS };
enum { VOXEN_ROTARY_AXES = 3 };

/* Which places meet: see voxen_attention. */
typedef struct voxen_patches {
    const int32_t *starts, *key_starts; /* They may be the same. */
    const int32_t *order;
    int32_t segments;
    int32_t size;
} voxen_patches;

/* A row's position is that of its site, times `scale`. */
typedef struct voxen_rotation {
    voxen_matrix positions; /* Without columns for none. */
    const int32_t *sites;   /* Of each row. Null: its number. */
    double scale[VOXEN_ROTARY_AXES];
    double base;
} voxen_rotation;

/* With `grad_out`, it reads `out` and `log_sums` and writes `gradients`. */
typedef struct voxen_attention_job {
    voxen_matrix inputs[VOXEN_ATTENTION_INPUTS];
    int32_t heads;
    double scale;
    voxen_patches patches;
    voxen_rotation rotation;
    const voxen_matrix *out;
    const voxen_matrix *log_sums; /* Wide. Going forward it may be null. */
    const voxen_matrix *grad_out;
    const voxen_matrix *gradients; /* [VOXEN_ATTENTION_INPUTS] */
} voxen_attention_job;

/* Consecutive places of one patch, as queries or as keys, and the places that they meet. */
typedef struct voxen_patch_tile {
    int32_t first, end; /* It is empty unless first < end. */
    int32_t other_first, other_end;
    /* As keys, only those from `lent_first` on meet the queries from `patch_end` on. */
    int32_t patch_end, lent_first;
} voxen_patch_tile;

/* The number of a segment's first tile. Leaving a gap after each segment makes it follow from the
 * segment's start alone, so that no table of tiles is needed. */
VOXEN_EVERYWHERE int64_t voxen_tiles_before(int64_t start, int32_t segment, int32_t patch_size,
                                            int32_t tile_size)
{
    const int64_t per_patch = ((int64_t)patch_size + tile_size - 1) / tile_size;
    return segment + (patch_size ? start * per_patch / patch_size : start / tile_size);
}

VOXEN_PORTABLE int32_t voxen_lesser_place(int64_t a, int32_t b)
{
    return a < b ? (int32_t)a : b;
}

VOXEN_PORTABLE voxen_patch_tile voxen_find_tile(const voxen_patches *patches, bool of_keys,
                                                int64_t index, int32_t tile_size)
{
    const int32_t *own = of_keys ? patches->key_starts : patches->starts;
    const int32_t *other = of_keys ? patches->starts : patches->key_starts;
    const int32_t size = patches->size;
    int32_t segment = 0;
    for (int32_t beyond = patches->segments; beyond - segment > 1;) {
        const int32_t middle = segment + (beyond - segment) / 2;
        if (voxen_tiles_before(own[middle], middle, size, tile_size) <= index)
            segment = middle;
        else
            beyond = middle;
    }
    const int32_t start = own[segment], end = own[segment + 1];
    const int32_t number = (int32_t)(index - voxen_tiles_before(start, segment, size, tile_size));
    voxen_patch_tile tile = {0, 0, other[segment], other[segment + 1], other[segment + 1], 0};
    int32_t in_patch = number, patch_first = start, patch_end = end;
    if (size && end - start > size) {
        const int32_t per_patch = (size - 1) / tile_size + 1;
        in_patch = number % per_patch;
        patch_first = voxen_lesser_place(start + (int64_t)(number / per_patch) * size, end);
        patch_end = voxen_lesser_place((int64_t)patch_first + size, end);
        tile.lent_first = end - size;
        tile.other_first = of_keys ? patch_first : voxen_lesser_place(patch_first, end - size);
        tile.other_end = tile.patch_end = patch_end;
    }
    tile.first = voxen_lesser_place(patch_first + (int64_t)in_patch * tile_size, patch_end);
    tile.end = voxen_lesser_place((int64_t)tile.first + tile_size, patch_end);
    if (of_keys && size && tile.end > tile.lent_first)
        tile.other_end = end;
    return tile;
}

VOXEN_PORTABLE int32_t voxen_row_at(const voxen_patches *patches, int32_t place)
{
    return patches->order ? patches->order[place] : place;
}

VOXEN_PORTABLE double voxen_position(const voxen_rotation *rotation, int64_t row, int axis)
{
    const voxen_matrix *positions = &rotation->positions;
    const int64_t at = (rotation->sites ? rotation->sites[row] : row) * positions->stride + axis;
    const double given = positions->dtype == VOXEN_I32 ? ((const int32_t *)positions->data)[at]
                         : positions->dtype == VOXEN_F32
                             ? (double)((const float *)positions->data)[at]
                             : ((const double *)positions->data)[at];
    return given * rotation->scale[axis];
}

#endif
