/* The index is a tree in an array: the node in the middle of a range has the hull of that range,
 * and the halves on its two sides are ranges again. */
#include "boxes.h"

#include <math.h>
#include <stdlib.h>

typedef struct box_node {
    plan_box own, hull;
    int64_t number;
} box_node;

plan_box box_widen(plan_box box, double margin)
{
    for (int axis = 0; axis < 2; axis++)
        box.along[axis] =
            (voxen_range){box.along[axis].low - margin, box.along[axis].high + margin};
    return box;
}

bool boxes_meet(plan_box a, plan_box b)
{
    for (int axis = 0; axis < 2; axis++)
        if (fmax(a.along[axis].low, b.along[axis].low) >
            fmin(a.along[axis].high, b.along[axis].high))
            return false;
    return true;
}

bool box_holds(plan_box box, const double position[2])
{
    return position[0] >= box.along[0].low && position[0] <= box.along[0].high &&
           position[1] >= box.along[1].low && position[1] <= box.along[1].high;
}

static int by_low_edge(const void *a, const void *b, void *axis)
{
    return cli_compare_doubles(&((const box_node *)a)->own.along[*(int *)axis].low,
                               &((const box_node *)b)->own.along[*(int *)axis].low);
}

/* NOLINTBEGIN(misc-no-recursion): each call halves the range. */
static void arrange(box_node *nodes, int64_t count)
{
    if (count == 0)
        return;
    plan_box hull = EMPTY_BOX;
    double spreads[2];
    for (int axis = 0; axis < 2; axis++) {
        voxen_range *all = &hull.along[axis];
        double last_start = -INFINITY;
        for (int64_t i = 0; i < count; i++) {
            const voxen_range own = nodes[i].own.along[axis];
            *all = (voxen_range){fmin(all->low, own.low), fmax(all->high, own.high)};
            last_start = fmax(last_start, own.low);
        }
        spreads[axis] = last_start - all->low;
    }
    qsort_r(nodes, (size_t)count, sizeof *nodes, by_low_edge, &(int){spreads[1] > spreads[0]});
    nodes[count / 2].hull = hull;
    arrange(nodes, count / 2);
    arrange(nodes + count / 2 + 1, count - count / 2 - 1);
}

static int64_t *search(const box_node *nodes, int64_t count, int64_t *found, plan_box wanted)
{
    if (count == 0 || !boxes_meet(nodes[count / 2].hull, wanted))
        return found;
    if (boxes_meet(nodes[count / 2].own, wanted))
        *found++ = nodes[count / 2].number;
    found = search(nodes, count / 2, found, wanted);
    return search(nodes + count / 2 + 1, count - count / 2 - 1, found, wanted);
}
/* NOLINTEND(misc-no-recursion) */

cli_status box_index_build(box_index *index, const plan_box *boxes, int64_t count)
{
    index->nodes = cli_array(count, sizeof *index->nodes);
    if (!index->nodes)
        return cli_no_memory();
    for (int64_t i = 0; i < count; i++)
        if (boxes_meet(boxes[i], boxes[i]))
            index->nodes[index->count++] = (box_node){boxes[i], .number = i};
    arrange(index->nodes, index->count);
    return CLI_OK;
}

static int ascending(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

int64_t box_index_search(const box_index *index, int64_t *found, plan_box wanted)
{
    const int64_t count = search(index->nodes, index->count, found, wanted) - found;
    qsort(found, (size_t)count, sizeof *found, ascending);
    return count;
}

void box_index_free(box_index *index)
{
    free(index->nodes);
    *index = (box_index){0};
}
