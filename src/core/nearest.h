/* One query's search in a box tree, for the CPU and the CUDA back end alike. */
#ifndef VOXEN_CORE_NEAREST_H
#define VOXEN_CORE_NEAREST_H

#include "core/box_tree.h"

typedef struct voxen_candidate {
    float distance;
    int32_t row;
} voxen_candidate;

/* The best so far, as a heap in the query's rows of the results, with the worst on top. */
typedef struct voxen_shortlist {
    int32_t *rows;
    float *distances;
    int32_t size;
    voxen_candidate worst;
    float limit;
    bool takes_first;
} voxen_shortlist;

VOXEN_PORTABLE bool voxen_precedes(const voxen_shortlist *list, voxen_candidate a,
                                   voxen_candidate b)
{
    return list->takes_first || a.distance == b.distance ? a.row < b.row : a.distance < b.distance;
}

VOXEN_PORTABLE bool voxen_admits(const voxen_shortlist *list, voxen_candidate candidate)
{
    return candidate.distance < list->limit && voxen_precedes(list, candidate, list->worst);
}

VOXEN_PORTABLE voxen_candidate voxen_listed(const voxen_shortlist *list, int64_t place)
{
    const voxen_candidate listed = {list->distances[place], list->rows[place]};
    return listed;
}

VOXEN_PORTABLE void voxen_list(const voxen_shortlist *list, int64_t place,
                               voxen_candidate candidate)
{
    list->distances[place] = candidate.distance;
    list->rows[place] = candidate.row;
}

VOXEN_PORTABLE void voxen_replace_worst(voxen_shortlist *list, voxen_candidate candidate)
{
    int64_t place = 0;
    for (int64_t child = 1; child < list->size; place = child, child = 2 * child + 1) {
        child += child + 1 < list->size &&
                 voxen_precedes(list, voxen_listed(list, child), voxen_listed(list, child + 1));
        if (!voxen_precedes(list, candidate, voxen_listed(list, child)))
            break;
        voxen_list(list, place, voxen_listed(list, child));
    }
    voxen_list(list, place, candidate);
    list->worst = voxen_listed(list, 0);
}

VOXEN_PORTABLE void voxen_sort_shortlist(voxen_shortlist *list)
{
    while (list->size-- > 0) {
        voxen_candidate worst = list->worst;
        voxen_replace_worst(list, voxen_listed(list, list->size));
        worst.row = worst.row == INT32_MAX ? VOXEN_NO_ROW : worst.row;
        voxen_list(list, list->size, worst);
    }
}

VOXEN_PORTABLE void voxen_consider(voxen_shortlist *list, voxen_tree_point point,
                                   const voxen_tree_point *query)
{
    const voxen_candidate candidate = {voxen_point_distance(&point, query), point.row};
    if (voxen_admits(list, candidate))
        voxen_replace_worst(list, candidate);
}

typedef struct voxen_places {
    int64_t first, end;
} voxen_places;

/* Those of the item around the query's own place on the curve, which are a good first guess. */
VOXEN_PORTABLE voxen_places voxen_guess(const voxen_box_tree *tree, voxen_places item,
                                        int32_t query, int64_t reach)
{
    const uint64_t code = voxen_curve_code(&tree->curves[1], query);
    voxen_places own = item;
    while (own.end - own.first > VOXEN_BRANCHES / 2) {
        const int64_t middle = (own.first + own.end) / 2;
        const bool is_before = voxen_curve_code(&tree->curves[0], tree->points[middle].row) < code;
        *(is_before ? &own.first : &own.end) = middle;
    }
    own.first = own.first - reach > item.first ? own.first - reach : item.first;
    own.end = own.end + reach < item.end ? own.end + reach : item.end;
    return own;
}

/* Visits the boxes depth first, and without a stack. */
VOXEN_PORTABLE void voxen_walk_tree(voxen_shortlist *list, const voxen_box_tree *tree,
                                    const voxen_tree_point *query, voxen_places item,
                                    voxen_places done)
{
    int32_t level = tree->root_level;
    for (int64_t node = 0; level < tree->root_level || node == 0;) {
        const int shift = VOXEN_BRANCH_BITS * (level + 1);
        bool enters = node << shift < item.end && (node + 1) << shift > item.first;
        if (enters) {
            const voxen_box box = tree->boxes[level][node];
            const voxen_candidate best = {voxen_box_distance(&box, query), box.low.row};
            enters = voxen_admits(list, best);
        }
        if (enters && level > 0) {
            level--, node *= VOXEN_BRANCHES;
            continue;
        }
        for (int64_t place = node << shift; enters && place < (node + 1) << shift; place++)
            if (place >= item.first && place < item.end &&
                (place < done.first || place >= done.end))
                voxen_consider(list, tree->points[place], query);
        for (node++; node % VOXEN_BRANCHES == 0; node /= VOXEN_BRANCHES)
            level++;
    }
}

/* Queries are numbered along the curve, so that adjacent ones walk alike. */
VOXEN_PORTABLE void voxen_answer_query(const voxen_search_job *job, const voxen_box_tree *tree,
                                       int64_t number)
{
    const int32_t row = tree->curves[1].order[number];
    const int32_t *starts =
        tree->curves[0].starts + tree->curves[1].coords[(int64_t)row * VOXEN_CURVE_COLUMNS];
    const voxen_places item = {starts[0], starts[1]};
    const voxen_tree_point query = voxen_point_of(&job->queries, row);
    voxen_shortlist list = {(int32_t *)job->rows.data + row * job->rows.stride,
                            (float *)job->distances.data + row * job->distances.stride,
                            (int32_t)job->rows.cols,
                            {INFINITY, INT32_MAX},
                            job->limit,
                            job->takes_first};
    for (int32_t place = 0; place < list.size; place++)
        voxen_list(&list, place, list.worst);
    const voxen_places guess = voxen_guess(tree, item, row, list.size);
    for (int64_t place = guess.first; place < guess.end; place++)
        voxen_consider(&list, tree->points[place], &query);
    voxen_walk_tree(&list, tree, &query, item, guess);
    voxen_sort_shortlist(&list);
}

#endif
