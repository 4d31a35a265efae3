/* Buffers, scratch, and the call frames that give scratch back. */
#include "core/context.h"

#include <stdlib.h>
#include <string.h>

/* Larger requests are refused before size arithmetic can wrap. */
#define MAX_BYTES ((size_t)1 << (sizeof(size_t) * 8 - 2))

static void count_bytes(voxen_context *ctx, int64_t change)
{
    const int64_t bytes = __atomic_add_fetch(&ctx->counters.bytes, change, __ATOMIC_RELAXED);
    if (change > 0 && bytes > ctx->counters.peak_bytes)
        ctx->counters.peak_bytes = bytes;
}

void *voxen_raw_allocate(voxen_context *ctx, size_t bytes, void *stream)
{
    return ctx->allocator.allocate ? ctx->allocator.allocate(ctx->allocator.user, bytes, stream)
                                   : ctx->primitives->runtime->allocate(ctx, bytes, stream);
}

void voxen_raw_release(voxen_context *ctx, void *block, size_t bytes, void *stream)
{
    if (ctx->allocator.release)
        ctx->allocator.release(ctx->allocator.user, block, bytes, stream);
    else
        ctx->primitives->runtime->release(ctx, block, stream);
}

voxen_status voxen_buffer_allocate(voxen_context *ctx, voxen_buffer *buffer, size_t bytes,
                                   const char *purpose)
{
    *buffer = (voxen_buffer){0};
    if (bytes == 0)
        return VOXEN_OK;
    const voxen_allocator *allocator = &ctx->allocator;
    void *data = NULL;
    if (bytes <= MAX_BYTES && bytes <= ctx->memory_bytes) {
        ctx->counters.allocations++;
        data = voxen_raw_allocate(ctx, bytes, ctx->stream);
    }
    if (!data && ctx->primitives->runtime->check_device)
        VOXEN_TRY(ctx->primitives->runtime->check_device(ctx));
    if (!data)
        return voxen_fail(ctx, VOXEN_ERR_MEMORY,
                          "out of memory: %zu bytes for %s; free memory or use a smaller input",
                          bytes, purpose);
    if ((uintptr_t)data % VOXEN_BLOCK_ALIGNMENT != 0 && allocator->release) {
        allocator->release(allocator->user, data, bytes, ctx->stream);
        return voxen_fail(ctx, VOXEN_ERR_MEMORY,
                          "the allocator returned %p for %s, which is not aligned to %d bytes",
                          data, purpose, VOXEN_BLOCK_ALIGNMENT);
    }
    count_bytes(ctx, (int64_t)bytes);
    *buffer = (voxen_buffer){data, bytes, voxen_context_retain(ctx), .stream = ctx->stream};
    return VOXEN_OK;
}

typedef struct voxen_shared_block {
    voxen_buffer buffer;
    int32_t parts; /* Atomic. */
} voxen_shared_block;

voxen_status voxen_buffers_allocate(voxen_context *ctx, const voxen_buffer_part *parts,
                                    int32_t count, const char *purpose)
{
    if (count < 2)
        return count == 1 ? voxen_buffer_allocate(ctx, parts->buffer, parts->bytes, purpose)
                          : VOXEN_OK;
    size_t total = 0;
    for (int32_t i = 0; i < count; i++)
        total += voxen_aligned(parts[i].bytes);
    voxen_shared_block *whole = voxen_transient_allocate(ctx, 1, sizeof *whole, purpose);
    if (!whole)
        return VOXEN_ERR_MEMORY;
    const voxen_status status = voxen_buffer_allocate(ctx, &whole->buffer, total, purpose);
    if (status != VOXEN_OK) {
        voxen_transient_free(ctx, whole);
        return status;
    }
    whole->parts = count;
    char *data = whole->buffer.data;
    for (int32_t i = 0; i < count; data += voxen_aligned(parts[i++].bytes))
        *parts[i].buffer = (voxen_buffer){data, parts[i].bytes, ctx, ctx->stream, whole};
    return VOXEN_OK;
}

void voxen_buffer_free(voxen_buffer *buffer)
{
    voxen_buffer freed = *buffer;
    *buffer = (voxen_buffer){0};
    if (!freed.data)
        return;
    voxen_context *ctx = freed.ctx;
    voxen_shared_block *whole = freed.whole;
    if (whole) {
        if (__atomic_sub_fetch(&whole->parts, 1, __ATOMIC_ACQ_REL) > 0)
            return;
        freed = whole->buffer;
        voxen_transient_free(ctx, whole);
    }
    voxen_raw_release(ctx, freed.data, freed.bytes, freed.stream);
    count_bytes(ctx, -(int64_t)freed.bytes);
    voxen_context_destroy(ctx);
}

void *voxen_host_allocate(voxen_context *ctx, size_t count, size_t size, const char *purpose)
{
    void *memory = calloc(count > 0 ? count : 1, size > 0 ? size : 1);
    if (!memory)
        voxen_set_message(ctx, "out of host memory: %zu times %zu bytes for %s", count, size,
                          purpose);
    return memory;
}

void *voxen_transient_allocate(voxen_context *ctx, size_t count, size_t size, const char *purpose)
{
    voxen_transients *block = ctx->transients;
    if (block) {
        const size_t start = block->asked, bytes = count * size;
        block->asked += (size_t)voxen_round_up((int64_t)bytes + 1, _Alignof(max_align_t));
        if (block->asked <= block->bytes)
            return memset(block->memory + start, 0, bytes);
    }
    return voxen_host_allocate(ctx, count, size, purpose);
}

void voxen_transient_free(const voxen_context *ctx, void *memory)
{
    const voxen_transients *block = ctx->transients;
    if (!block || (uintptr_t)memory - (uintptr_t)block->memory >= block->bytes)
        free(memory);
}

static bool reserve_block(voxen_context *ctx)
{
    if (ctx->scratch.block_count < ctx->block_capacity)
        return true;
    const size_t capacity = 2 * ctx->block_capacity + 8;
    voxen_buffer *blocks = realloc(ctx->blocks, capacity * sizeof *blocks);
    if (!blocks) {
        voxen_set_message(ctx, "out of host memory");
        return false;
    }
    ctx->blocks = blocks;
    ctx->block_capacity = capacity;
    return true;
}

void *voxen_scratch(voxen_context *ctx, size_t bytes, const char *purpose)
{
    if (bytes == 0)
        return ctx; /* Any address will do, since nothing is read or written there. */
    if (bytes <= MAX_BYTES &&
        voxen_aligned(bytes) <= ctx->workspace_bytes - ctx->scratch.workspace_used) {
        char *memory = ctx->workspace + ctx->scratch.workspace_used;
        ctx->scratch.workspace_used += voxen_aligned(bytes);
        return memory;
    }
    voxen_buffer block;
    if (!reserve_block(ctx) || voxen_buffer_allocate(ctx, &block, bytes, purpose) != VOXEN_OK)
        return NULL;
    ctx->blocks[ctx->scratch.block_count++] = block;
    return block.data;
}

voxen_status voxen_scratch_matrix(voxen_context *ctx, voxen_matrix *matrix, int64_t rows,
                                  int64_t cols, voxen_dtype dtype, const char *purpose)
{
    void *data = voxen_scratch(ctx, (size_t)rows * (size_t)cols * voxen_dtype_size(dtype), purpose);
    *matrix = voxen_device_matrix(ctx, data, rows, cols, dtype);
    return data ? VOXEN_OK : VOXEN_ERR_MEMORY;
}

/* Frames nested deeper than the marks reach leave their scratch to an outer one. */
void voxen_call_begin(voxen_context *ctx)
{
    if (ctx->depth == 0 && ctx->primitives->runtime->enter)
        ctx->primitives->runtime->enter(ctx);
    if (ctx->depth < VOXEN_MAX_CALL_DEPTH)
        ctx->marks[ctx->depth] = ctx->scratch;
    ctx->depth++;
}

voxen_status voxen_call_end(voxen_context *ctx, const char *function, voxen_status status)
{
    if (--ctx->depth < VOXEN_MAX_CALL_DEPTH) {
        const voxen_scratch_mark mark = ctx->marks[ctx->depth];
        while (ctx->scratch.block_count > mark.block_count)
            voxen_buffer_free(&ctx->blocks[--ctx->scratch.block_count]);
        ctx->scratch = mark;
    }
    if (ctx->depth > 0)
        return status;
    if (ctx->primitives->runtime->leave)
        ctx->primitives->runtime->leave(ctx);
    if (status != VOXEN_OK && !ctx->is_inner)
        voxen_set_message(ctx, "%s: %s", function, ctx->error.message);
    return status;
}
