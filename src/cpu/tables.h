/* The layout of a table's `neighbours`, which both matrix products read.
 *
 * Each offset has a list of its pairs, in ascending query row. The query rows are cut into groups,
 * and `starts` gives the place where each group begins in each list. A pair is two rows, so memory
 * follows the number of pairs and not the window's volume.
 */
#ifndef VOXEN_CPU_TABLES_H
#define VOXEN_CPU_TABLES_H

#include "cpu/cpu.h"

enum { VOXEN_GROUP_ROWS = 64 }; /* The bits of a mask. */

typedef struct voxen_pair_lists {
    int64_t groups;
    int64_t *starts; /* [volume][groups + 1] */
    int32_t *query;
    int32_t *target;
} voxen_pair_lists;

voxen_pair_lists voxen_pair_lists_of(const voxen_table *table);

/* The places of offset j's pairs with these query rows, which must be whole groups. */
static inline voxen_span voxen_pairs_in(const voxen_pair_lists *lists, int64_t j, voxen_span rows)
{
    const int64_t *starts = lists->starts + j * (lists->groups + 1);
    return (voxen_span){starts[rows.begin / VOXEN_GROUP_ROWS],
                        starts[voxen_ceil_div(rows.end, VOXEN_GROUP_ROWS)]};
}

#endif
