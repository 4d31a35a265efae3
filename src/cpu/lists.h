/* Walking one of a voxen_lists. */
#ifndef VOXEN_CPU_LISTS_H
#define VOXEN_CPU_LISTS_H

#include "core/backend.h"

/* Place p of the list is entry first + p, or the member with that index. */
typedef struct voxen_list {
    int64_t first, length;
} voxen_list;

static inline voxen_list voxen_list_at(const voxen_lists *lists, int64_t list)
{
    if (lists->form == VOXEN_LISTS_ROWS)
        return (voxen_list){list * lists->width, lists->width};
    return (voxen_list){lists->starts[list], lists->starts[list + 1] - lists->starts[list]};
}

static inline int64_t voxen_entry_at(const voxen_lists *lists, voxen_list list, int64_t place)
{
    const int64_t index = list.first + place;
    return lists->form == VOXEN_LISTS_SORTED ? lists->members[index] : index;
}

static inline int64_t voxen_entry_row(const voxen_lists *lists, int64_t entry)
{
    return lists->rows ? lists->rows[entry] : lists->width == 1 ? entry : entry / lists->width;
}

static inline int32_t voxen_entry_tag(const voxen_lists *lists, int64_t entry)
{
    return (int32_t)(lists->tags_are_columns ? entry % lists->width : entry);
}

#endif
