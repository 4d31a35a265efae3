/* The tree that the CPU and the CUDA back end search in.
 *
 * Points are sorted by their cells on a Hilbert curve. A leaf bounds 8 consecutive ones, and each
 * further box 8 boxes. Unlike a grid with one size of cell, that suits any density and any
 * distance. It only decides what can be skipped, so it changes no result.
 */
#ifndef VOXEN_CORE_BOX_TREE_H
#define VOXEN_CORE_BOX_TREE_H

#include "core/context.h"

#include <float.h>
#include <stdalign.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { VOXEN_BRANCH_BITS = 3, VOXEN_BRANCHES = 1 << VOXEN_BRANCH_BITS, VOXEN_MAX_TREE_LEVELS = 11 };
enum { VOXEN_TREE_AXES = VOXEN_CURVE_AXES };

typedef struct voxen_tree_point {
    alignas(16) float at[VOXEN_TREE_AXES];
    int32_t row;
} voxen_tree_point;

/* Around finite points. Both rows are the lowest of those. */
typedef struct voxen_box {
    voxen_tree_point low, high;
} voxen_box;

typedef struct voxen_box_tree {
    voxen_tree_point *points;
    voxen_box *boxes[VOXEN_MAX_TREE_LEVELS];   /* From the leaves to the root, which is no leaf. */
    int32_t counts[1 + VOXEN_MAX_TREE_LEVELS]; /* Of the points, and then of each level's boxes. */
    int32_t root_level;
    voxen_curve_job curves[2]; /* Of the points, and of the queries if there are any. */
} voxen_box_tree;

typedef enum voxen_tree_step {
    VOXEN_LAY_POINTS,
    VOXEN_BOUND_LEVEL,
    VOXEN_FIND_CELLS
} voxen_tree_step;

typedef struct voxen_tree_stage {
    voxen_box_tree tree;
    voxen_tree_step step;
    voxen_point_batch batch;
    const int32_t *order; /* Of the points to lay. May be null. */
    int32_t level;
    int32_t *cells;
} voxen_tree_stage;

/* Calls voxen_work_on_tree() for 0 up to `count`. */
typedef voxen_status voxen_stage_runner(voxen_context *ctx, const voxen_tree_stage *stage,
                                        int64_t count);

/* In scratch. `queries` may be null. */
voxen_status voxen_build_box_tree(voxen_context *ctx, voxen_box_tree *tree,
                                  const voxen_point_batch *points, const voxen_point_batch *queries,
                                  voxen_stage_runner *run);

#ifdef __cplusplus
}
#endif

VOXEN_PORTABLE voxen_tree_point voxen_point_of(const voxen_point_batch *batch, int32_t row)
{
    const float *at = (const float *)batch->points.data + row * batch->points.stride;
    const voxen_tree_point point = {{at[0], at[1], at[2]}, row};
    return point;
}

VOXEN_PORTABLE bool voxen_is_finite_point(const voxen_tree_point *point)
{
    return fabsf(point->at[0]) <= FLT_MAX && fabsf(point->at[1]) <= FLT_MAX &&
           fabsf(point->at[2]) <= FLT_MAX;
}

/* Each product and sum is rounded, so a box is never farther than a point in it. */
VOXEN_PORTABLE float voxen_squared_length(float x, float y, float z)
{
#ifdef __CUDA_ARCH__
    return __fmul_rn(x, x) + __fmul_rn(y, y) + __fmul_rn(z, z);
#else
    return x * x + y * y + z * z;
#endif
}

VOXEN_PORTABLE float voxen_point_distance(const voxen_tree_point *a, const voxen_tree_point *b)
{
    return voxen_squared_length(a->at[0] - b->at[0], a->at[1] - b->at[1], a->at[2] - b->at[2]);
}

VOXEN_PORTABLE float voxen_box_distance(const voxen_box *box, const voxen_tree_point *point)
{
    float gaps[VOXEN_TREE_AXES];
    for (int axis = 0; axis < VOXEN_TREE_AXES; axis++) {
        const float below = box->low.at[axis] - point->at[axis];
        const float above = point->at[axis] - box->high.at[axis];
        const float gap = below > above ? below : above;
        gaps[axis] = gap < 0 ? 0 : gap;
    }
    return voxen_squared_length(gaps[0], gaps[1], gaps[2]);
}

VOXEN_PORTABLE voxen_box voxen_bound_children(const voxen_box_tree *tree, int32_t level,
                                              int64_t node)
{
    voxen_box box = {{{INFINITY, INFINITY, INFINITY}, INT32_MAX},
                     {{-INFINITY, -INFINITY, -INFINITY}, INT32_MAX}};
    const int64_t first = node * VOXEN_BRANCHES;
    for (int64_t i = first; i < first + VOXEN_BRANCHES && i < tree->counts[level]; i++) {
        const voxen_tree_point low = level ? tree->boxes[level - 1][i].low : tree->points[i];
        const voxen_tree_point high = level ? tree->boxes[level - 1][i].high : low;
        if (!voxen_is_finite_point(&low))
            continue;
        for (int axis = 0; axis < VOXEN_TREE_AXES; axis++) {
            box.low.at[axis] = low.at[axis] < box.low.at[axis] ? low.at[axis] : box.low.at[axis];
            box.high.at[axis] =
                high.at[axis] > box.high.at[axis] ? high.at[axis] : box.high.at[axis];
        }
        box.low.row = box.high.row = low.row < box.low.row ? low.row : box.low.row;
    }
    return box;
}

/* In a cube around the root. A point outside gets the nearest cell. */
VOXEN_PORTABLE void voxen_find_cell(const voxen_tree_stage *stage, int32_t row)
{
    const int32_t *starts = (const int32_t *)stage->batch.starts.data;
    int32_t *cell = stage->cells + (int64_t)row * VOXEN_CURVE_COLUMNS, item = 0;
    for (int32_t beyond = stage->tree.curves[0].items; beyond - item > 1;) {
        const int32_t middle = item + (beyond - item) / 2;
        *(starts[middle] <= row ? &item : &beyond) = middle;
    }
    cell[0] = item;
    const voxen_box root = stage->tree.boxes[stage->tree.root_level][0];
    const voxen_tree_point point = voxen_point_of(&stage->batch, row);
    const float last = (float)((1 << stage->tree.curves[0].depth) - 1);
    float side = FLT_MIN;
    for (int axis = 0; axis < VOXEN_TREE_AXES; axis++)
        side = fmaxf(side, root.high.at[axis] - root.low.at[axis]);
    for (int axis = 0; axis < VOXEN_TREE_AXES; axis++) {
        const float place = (point.at[axis] - root.low.at[axis]) / side * last;
        cell[1 + axis] = (int32_t)(place > 0 ? (place < last ? place : last) : 0);
    }
}

VOXEN_PORTABLE void voxen_work_on_tree(const voxen_tree_stage *stage, int32_t index)
{
    const voxen_box_tree *tree = &stage->tree;
    if (stage->step == VOXEN_LAY_POINTS)
        tree->points[index] =
            voxen_point_of(&stage->batch, stage->order ? stage->order[index] : index);
    else if (stage->step == VOXEN_BOUND_LEVEL)
        tree->boxes[stage->level][index] = voxen_bound_children(tree, stage->level, index);
    else
        voxen_find_cell(stage, index);
}

/* Sampling keeps, for each box of this level within an item, the point farthest from the samples.
 */
enum { VOXEN_BUCKET_LEVEL = 1, VOXEN_BUCKET_POINTS = VOXEN_BRANCHES * VOXEN_BRANCHES };

/* Of two keys, the larger belongs to the farther point, or to the first of equals. */
VOXEN_PORTABLE uint64_t voxen_sampling_key(float distance, int32_t row)
{
    uint32_t bits;
    memcpy(&bits, &distance, sizeof bits);
    return (uint64_t)bits << 32 | ~(uint32_t)row;
}

VOXEN_PORTABLE int32_t voxen_row_of_key(uint64_t key)
{
    return (int32_t) ~(uint32_t)key;
}

VOXEN_PORTABLE bool voxen_reaches_bucket(const voxen_box *box, const voxen_tree_point *sample,
                                         uint64_t farthest)
{
    return voxen_sampling_key(voxen_box_distance(box, sample), 0) < farthest;
}

/* Lowers a point's distance from the samples, and returns its key. */
VOXEN_PORTABLE uint64_t voxen_meet_sample(float *distance, const voxen_tree_point *point,
                                          const voxen_tree_point *sample, bool is_first)
{
    const float own = voxen_point_distance(point, sample);
    const float earlier = !is_first ? *distance : voxen_is_finite_point(point) ? INFINITY : 0;
    *distance = own < earlier ? own : earlier;
    return voxen_sampling_key(*distance, point->row);
}

#endif
