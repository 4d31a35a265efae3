/* An allocator within one block of memory. It is for one stream, so a part can be used again as
 * soon as it is released. */
#ifndef VOXEN_NET_RUNNER_ARENA_H
#define VOXEN_NET_RUNNER_ARENA_H

#include "core/context.h"

typedef struct voxen_arena {
    voxen_context *parent; /* Serves requests until there is a block. */
    voxen_buffer block;
    struct voxen_arena_part *parts; /* Those in use, in order. */
    size_t part_count, part_capacity;
} voxen_arena;

voxen_allocator voxen_arena_allocator(voxen_arena *arena);

/* Nothing from the arena may be in use during these two. */
voxen_status voxen_arena_reserve(voxen_arena *arena, size_t bytes, size_t parts);
void voxen_arena_free(voxen_arena *arena);

#endif
