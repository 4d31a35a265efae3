#include "net/runner/arena.h"

#include <stdlib.h>
#include <string.h>

typedef struct voxen_arena_part {
    size_t begin, end;
    void *memory;
} voxen_arena_part;

/* The smallest gap that is large enough. */
static void *allocate(void *user, size_t bytes, void *stream)
{
    voxen_arena *arena = user;
    const size_t room = arena->block.data ? arena->block.bytes : SIZE_MAX - 1;
    voxen_arena_part *parts = arena->parts;
    size_t best = SIZE_MAX, best_gap = SIZE_MAX;
    const size_t size = voxen_aligned(bytes);
    for (size_t i = 0; i <= arena->part_count; i++) {
        const size_t gap =
            (i < arena->part_count ? parts[i].begin : room) - (i > 0 ? parts[i - 1].end : 0);
        if (gap >= size && gap < best_gap)
            best = i, best_gap = gap;
    }
    if (best == SIZE_MAX || arena->part_count == arena->part_capacity)
        return NULL;
    const size_t begin = best > 0 ? parts[best - 1].end : 0;
    void *memory = arena->block.data ? (char *)arena->block.data + begin
                                     : voxen_raw_allocate(arena->parent, bytes, stream);
    if (!memory)
        return NULL;
    memmove(parts + best + 1, parts + best, (arena->part_count++ - best) * sizeof *parts);
    parts[best] = (voxen_arena_part){begin, begin + size, memory};
    arena->reach = begin + size > arena->reach ? begin + size : arena->reach;
    return memory;
}

static void release(void *user, void *block, size_t bytes, void *stream)
{
    voxen_arena *arena = user;
    size_t i = 0;
    while (arena->parts[i].memory != block)
        i++;
    memmove(arena->parts + i, arena->parts + i + 1,
            (--arena->part_count - i) * sizeof *arena->parts);
    if (!arena->block.data)
        voxen_raw_release(arena->parent, block, bytes, stream);
}

voxen_allocator voxen_arena_allocator(voxen_arena *arena)
{
    return (voxen_allocator){allocate, release, arena};
}

voxen_status voxen_arena_open(voxen_arena *arena, size_t most_parts)
{
    arena->part_capacity = most_parts;
    arena->parts = voxen_host_allocate(arena->parent, most_parts, sizeof *arena->parts, "an arena");
    return arena->parts ? VOXEN_OK : VOXEN_ERR_MEMORY;
}

voxen_status voxen_arena_reserve(voxen_arena *arena, size_t bytes)
{
    return voxen_buffer_allocate(arena->parent, &arena->block, voxen_aligned(bytes),
                                 "the reserve of a runner");
}

void voxen_arena_free(voxen_arena *arena)
{
    voxen_buffer_free(&arena->block);
    free(arena->parts);
}
