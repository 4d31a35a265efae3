/* Rectangles in plan view, and finding those among many that meet one. */
#ifndef TOOLS_DATA_BOXES_H
#define TOOLS_DATA_BOXES_H

#include "command/cli.h"
#include "voxen/io.h"

/* It is empty if an axis has `low` above `high`. */
typedef struct plan_box {
    voxen_range along[2];
} plan_box;

#define EMPTY_BOX ((plan_box){{{INFINITY, -INFINITY}, {INFINITY, -INFINITY}}})

plan_box box_widen(plan_box box, double margin);
bool boxes_meet(plan_box a, plan_box b);
bool box_holds(plan_box box, const double position[2]);

/* Starts zeroed. */
typedef struct box_index {
    int64_t count;
    struct box_node *nodes;
} box_index;

cli_status box_index_build(box_index *index, const plan_box *boxes, int64_t count);

/* Lists the boxes that meet `wanted` in ascending order, and returns their number. `found` has room
 * for all. */
int64_t box_index_search(const box_index *index, int64_t *found, plan_box wanted);

void box_index_free(box_index *index);

#endif
