/* An allocator within one block of memory. It is for one stream, so a part can be used again as
 * soon as it is released. */
#ifndef VOXEN_NET_RUNNER_ARENA_H
#define VOXEN_NET_RUNNER_ARENA_H

#include "core/context.h"

typedef struct voxen_arena {
    voxen_context
        *parent; /* Serves requests until there is a block; their places are only counted. */
    voxen_buffer block;
    struct voxen_arena_part *parts; /* Those in use, in order. */
    size_t part_count, part_capacity;
    size_t reach; /* The most of a block that the parts have spanned, with their gaps. */
} voxen_arena;

voxen_allocator voxen_arena_allocator(voxen_arena *arena);

/* Nothing from the arena may be in use during these three. */
voxen_status voxen_arena_open(voxen_arena *arena, size_t most_parts);
voxen_status voxen_arena_reserve(voxen_arena *arena, size_t bytes);
void voxen_arena_free(voxen_arena *arena);

#endif
