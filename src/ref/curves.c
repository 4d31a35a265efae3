/* Codes one bit at a time, and a sort by comparison. */
#include "ref/ref.h"

#include <math.h>
#include <stdlib.h>

enum { AXES = VOXEN_CURVE_AXES, COLUMNS = VOXEN_CURVE_COLUMNS };

voxen_status voxen_ref_measure_extent(voxen_context *ctx, voxen_extent *extent,
                                      const voxen_coord_set *set)
{
    (void)ctx;
    for (int64_t i = 0; i < (int64_t)set->host.rows * COLUMNS; i++) {
        if (i < COLUMNS || set->coords[i] < extent->lowest[i % COLUMNS])
            extent->lowest[i % COLUMNS] = set->coords[i];
        if (i < COLUMNS || set->coords[i] > extent->highest[i % COLUMNS])
            extent->highest[i % COLUMNS] = set->coords[i];
    }
    return VOXEN_OK;
}

static void swap(int *a, int *b)
{
    const int first = *a;
    *a = *b, *b = first;
}

static int64_t cell_of(const voxen_curve_job *job, const int32_t *site, int axis)
{
    return (int64_t)floor((double)site[1 + axis] / job->tensor_stride[axis]) - job->origin[axis];
}

static uint64_t code_by_axes(const voxen_curve_job *job, const int32_t *site)
{
    uint64_t code = (uint64_t)site[0];
    for (int axis = 0; axis < AXES; axis++)
        code = (code << job->depth) + (uint64_t)cell_of(job, site, axis);
    return code;
}

/* Descends through the octants. The Hilbert curve enters each in a frame of its own: a permutation
 * of the axes, some of which are mirrored. */
static uint64_t code_of(const voxen_curve_job *job, int64_t row)
{
    const int32_t *site = job->coords + (job->sites ? job->sites[row] : row) * COLUMNS;
    if (job->by_axes)
        return code_by_axes(job, site);
    const bool is_hilbert = job->curve / 2 == 1;
    int axes[AXES] = {0, 1, 2}, mirrored[AXES] = {0}, parity = 0;
    if (job->curve % 2 == 1)
        swap(&axes[0], &axes[1]);
    uint64_t code = (uint64_t)site[0];
    for (int32_t level = job->depth - 1; level >= 0; level--) {
        int bits[AXES];
        for (int i = 0; i < AXES; i++) {
            bits[i] = (int)(cell_of(job, site, axes[i]) >> level & 1) ^ mirrored[i];
            parity ^= bits[i];
            code = 2 * code + (uint64_t)(is_hilbert ? parity : bits[i]);
        }
        for (int i = 0; is_hilbert && i < AXES; i++) {
            if (bits[i]) {
                mirrored[0] ^= 1;
            } else {
                swap(&axes[0], &axes[i]);
                swap(&mirrored[0], &mirrored[i]);
            }
        }
    }
    return code;
}

voxen_status voxen_ref_write_codes(voxen_context *ctx, uint32_t *words, const voxen_curve_job *job)
{
    (void)ctx;
    for (int64_t row = 0; row < job->rows; row++) {
        words[2 * row] = (uint32_t)code_of(job, row);
        words[2 * row + 1] = (uint32_t)(code_of(job, row) >> 32);
    }
    return VOXEN_OK;
}

typedef struct coded_row {
    uint64_t code;
    int32_t row;
} coded_row;

static int compare(const void *left, const void *right)
{
    const coded_row *a = left, *b = right;
    return a->code != b->code ? (a->code > b->code) - (a->code < b->code) : a->row - b->row;
}

voxen_status voxen_ref_sort_along_curves(voxen_context *ctx, const voxen_curve_job *jobs,
                                         int32_t count)
{
    for (const voxen_curve_job *job = jobs; job < jobs + count; job++) {
        coded_row *list = voxen_scratch(ctx, (size_t)job->rows * sizeof *list, "codes");
        if (!list)
            return VOXEN_ERR_MEMORY;
        for (int32_t row = 0; row < job->rows; row++)
            list[row] = (coded_row){code_of(job, row), row};
        qsort(list, (size_t)job->rows, sizeof *list, compare);
        for (int32_t place = 0; place < job->rows; place++)
            job->order[place] = list[place].row;
        for (int32_t item = 0, place = 0; item <= job->items; item++) {
            while (place < job->rows && list[place].code >> AXES * job->depth < (uint64_t)item)
                place++;
            job->starts[item] = place;
        }
    }
    return VOXEN_OK;
}
