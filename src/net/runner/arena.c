#include "net/runner/arena.h"

#include <stdlib.h>
#include <string.h>

typedef struct voxen_arena_part {
    size_t begin, end;
} voxen_arena_part;

/* The smallest gap that is large enough. */
static void *allocate(void *user, size_t bytes, void *stream)
{
    voxen_arena *arena = user;
    if (!arena->block.data)
        return voxen_raw_allocate(arena->parent, bytes, stream);
    voxen_arena_part *parts = arena->parts;
    size_t best = SIZE_MAX, best_gap = SIZE_MAX;
    bytes = voxen_aligned(bytes);
    for (size_t i = 0; i <= arena->part_count; i++) {
        const size_t gap = (i < arena->part_count ? parts[i].begin : arena->block.bytes) -
                           (i > 0 ? parts[i - 1].end : 0);
        if (gap >= bytes && gap < best_gap)
            best = i, best_gap = gap;
    }
    if (best == SIZE_MAX || arena->part_count == arena->part_capacity)
        return NULL;
    const size_t begin = best > 0 ? parts[best - 1].end : 0;
    memmove(parts + best + 1, parts + best, (arena->part_count++ - best) * sizeof *parts);
    parts[best] = (voxen_arena_part){begin, begin + bytes};
    return (char *)arena->block.data + begin;
}

static void release(void *user, void *block, size_t bytes, void *stream)
{
    voxen_arena *arena = user;
    if (arena->block.data) {
        size_t i = 0;
        while ((char *)arena->block.data + arena->parts[i].begin != block)
            i++;
        memmove(arena->parts + i, arena->parts + i + 1,
                (--arena->part_count - i) * sizeof *arena->parts);
    } else {
        voxen_raw_release(arena->parent, block, bytes, stream);
    }
}

voxen_allocator voxen_arena_allocator(voxen_arena *arena)
{
    return (voxen_allocator){allocate, release, arena};
}

voxen_status voxen_arena_reserve(voxen_arena *arena, size_t bytes, size_t parts)
{
    arena->part_capacity = parts;
    arena->parts = voxen_host_allocate(arena->parent, parts, sizeof *arena->parts, "an arena");
    if (!arena->parts)
        return VOXEN_ERR_MEMORY;
    return voxen_buffer_allocate(arena->parent, &arena->block, voxen_aligned(bytes),
                                 "the reserve of a runner");
}

void voxen_arena_free(voxen_arena *arena)
{
    voxen_buffer_free(&arena->block);
    free(arena->parts);
}
