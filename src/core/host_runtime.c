/* Memory and clocks for the back ends that run on the host, where every call is synchronous. */
#include "core/context.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

static void *allocate(voxen_context *ctx, size_t bytes, void *stream)
{
    (void)ctx, (void)stream;
    void *block = NULL;
    return posix_memalign(&block, VOXEN_BLOCK_ALIGNMENT, bytes) == 0 ? block : NULL;
}

static void release(voxen_context *ctx, void *block, void *stream)
{
    (void)ctx, (void)stream;
    free(block);
}

static voxen_status copy_rows(voxen_context *ctx, const voxen_copy *copy)
{
    (void)ctx;
    if (copy->to_pitch == copy->row_bytes && copy->from_pitch == copy->row_bytes) {
        memcpy(copy->to, copy->from, copy->rows * copy->row_bytes);
        return VOXEN_OK;
    }
    for (size_t row = 0; row < copy->rows; row++)
        memcpy((char *)copy->to + row * copy->to_pitch,
               (const char *)copy->from + row * copy->from_pitch, copy->row_bytes);
    return VOXEN_OK;
}

static voxen_status fill_rows(voxen_context *ctx, void *data, int byte, size_t pitch,
                              size_t row_bytes, size_t rows)
{
    (void)ctx;
    for (size_t row = 0; row < rows; row++)
        memset((char *)data + row * pitch, byte, row_bytes);
    return VOXEN_OK;
}

static voxen_status synchronize(voxen_context *ctx)
{
    (void)ctx;
    return VOXEN_OK;
}

static bool order_streams(voxen_context *ctx, void *waiter, void *other)
{
    (void)ctx, (void)waiter, (void)other;
    return true;
}

static bool is_reachable(voxen_context *ctx, const void *data)
{
    (void)ctx, (void)data;
    return true;
}

static voxen_status fetch_summaries(voxen_context *ctx, voxen_coord_set *const *sets, int32_t count)
{
    (void)ctx;
    for (int32_t i = 0; i < count; i++)
        sets[i]->host = *sets[i]->summary;
    return VOXEN_OK;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static voxen_status timer_start(voxen_context *ctx, double head_start)
{
    (void)head_start;
    ctx->timer_origin = now();
    return VOXEN_OK;
}

static voxen_status timer_stop(voxen_context *ctx, double *seconds)
{
    *seconds = now() - ctx->timer_origin;
    return VOXEN_OK;
}

const voxen_runtime voxen_host_runtime = {
    .allocate = allocate,
    .release = release,
    .copy = copy_rows,
    .fill = fill_rows,
    .synchronize = synchronize,
    .order_streams = order_streams,
    .is_reachable = is_reachable,
    .fetch_summaries = fetch_summaries,
    .timer_start = timer_start,
    .timer_stop = timer_stop,
};
