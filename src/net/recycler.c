#include "net/recycler.h"

#include "core/matrix.h"

/* Unlinks the smallest idle block that is large enough, and not too large. */
static voxen_block *take_idle(voxen_recycler *recycler, size_t bytes, double slack)
{
    voxen_block **best = NULL;
    for (voxen_block **link = &recycler->idle; *link; link = &(*link)->next) {
        const size_t size = (*link)->buffer.bytes;
        if (size >= bytes && (double)size <= slack * (double)bytes &&
            (!best || size < (*best)->buffer.bytes))
            best = link;
    }
    if (!best)
        return NULL;
    voxen_block *block = *best;
    *best = block->next;
    return block;
}

static voxen_status take_block(voxen_context *ctx, voxen_recycler *recycler, voxen_block **block,
                               size_t bytes, double slack)
{
    *block = take_idle(recycler, bytes, slack);
    if (*block)
        return VOXEN_OK;

    /* No idle block fits, and they would only add to the peak. */
    voxen_recycler_trim(recycler);
    voxen_block *fresh = voxen_transient_allocate(ctx, 1, sizeof *fresh, "a block of activations");
    if (!fresh)
        return VOXEN_ERR_MEMORY;
    const voxen_status status = voxen_buffer_allocate(ctx, &fresh->buffer, bytes, "activations");
    if (status != VOXEN_OK) {
        voxen_transient_free(ctx, fresh);
        return status;
    }
    *block = fresh;
    return VOXEN_OK;
}

voxen_status voxen_recycler_take(voxen_context *ctx, voxen_recycler *recycler, voxen_held *held,
                                 int64_t rows, int64_t cols, voxen_dtype dtype, double slack)
{
    const size_t bytes = (size_t)rows * (size_t)cols * voxen_dtype_size(dtype);
    voxen_block *block = NULL;
    if (bytes > 0) {
        VOXEN_TRY(take_block(ctx, recycler, &block, bytes, slack));
        block->holders = 1;
    }
    void *data = block ? block->buffer.data : NULL;
    *held = (voxen_held){true, false, {data, rows, cols, cols, dtype, ctx->device}, block};
    return VOXEN_OK;
}

void voxen_recycler_drop(voxen_recycler *recycler, voxen_held *held)
{
    voxen_block *block = held->block;
    if (block && --block->holders == 0) {
        block->next = recycler->idle;
        recycler->idle = block;
    }
    *held = (voxen_held){0};
}

void voxen_recycler_trim(voxen_recycler *recycler)
{
    while (recycler->idle) {
        voxen_block *block = recycler->idle;
        recycler->idle = block->next;
        if (recycler->net)
            voxen_net_settle(recycler->net, block->buffer.stream);
        voxen_buffer buffer = block->buffer;
        voxen_transient_free(buffer.ctx, block);
        voxen_buffer_free(&buffer);
    }
}

voxen_held voxen_hold_columns(const voxen_held *whole, int64_t first, int64_t count)
{
    if (whole->block)
        whole->block->holders++;
    return (voxen_held){true, false, voxen_columns(&whole->matrix, first, count), whole->block};
}
