/* Order between the streams that use one manager. With a single stream, none of it costs an event.
 */
#include "coords/manager.h"

#include "core/check.h"

static voxen_stream_record *find_record(voxen_manager *manager, const void *stream)
{
    for (int32_t i = 0; i < manager->stream_count; i++)
        if (manager->streams[i].stream == stream)
            return &manager->streams[i];
    return NULL;
}

static voxen_stream_record *add_record(voxen_context *ctx, voxen_manager *manager)
{
    voxen_stream_record *records = voxen_transient_allocate(ctx, (size_t)manager->stream_count + 1,
                                                            sizeof *records, "a list of streams");
    if (!records)
        return NULL;
    for (int32_t i = 0; i < manager->stream_count; i++)
        records[i] = manager->streams[i];
    voxen_transient_free(manager->ctx, manager->streams);
    manager->streams = records;
    records[manager->stream_count] = (voxen_stream_record){.stream = ctx->stream};
    return &records[manager->stream_count++];
}

static voxen_status catch_up(voxen_context *ctx, voxen_manager *manager)
{
    voxen_stream_record *own = find_record(manager, ctx->stream);
    if (!own)
        own = add_record(ctx, manager);
    if (!own)
        return VOXEN_ERR_MEMORY;
    for (int32_t i = 0; i < manager->stream_count; i++) {
        const voxen_stream_record *other = &manager->streams[i];
        if (other != own && other->built > own->seen &&
            !ctx->primitives->runtime->order_streams(ctx, own->stream, other->stream))
            return voxen_fail(ctx, VOXEN_ERR_DEVICE,
                              "stream %p cannot wait for stream %p, on which the manager built "
                              "maps; a stream must outlive the managers used on it",
                              own->stream, other->stream);
    }
    own->seen = manager->builds;
    return VOXEN_OK;
}

voxen_status voxen_manager_enter(voxen_context *ctx, voxen_manager *manager, const char *name)
{
    VOXEN_TRY(voxen_check_owner(ctx, name, manager->ctx));
    pthread_mutex_lock(&manager->lock);
    const voxen_status status = catch_up(ctx, manager);
    pthread_mutex_unlock(&manager->lock);
    return status;
}

void voxen_manager_mark_built(voxen_context *ctx, voxen_manager *manager)
{
    pthread_mutex_lock(&manager->lock);
    voxen_stream_record *own = find_record(manager, ctx->stream);
    if (own)
        own->built = ++manager->builds;
    pthread_mutex_unlock(&manager->lock);
}

void voxen_manager_free_buffer(voxen_manager *manager, voxen_buffer *buffer)
{
    if (!buffer->data)
        return;
    const voxen_runtime *runtime = buffer->ctx->primitives->runtime;
    pthread_mutex_lock(&manager->lock);
    /* This fails only if a stream is gone or the device is lost, and then nothing is reading. */
    for (int32_t i = 0; i < manager->stream_count; i++)
        if (manager->streams[i].stream != buffer->stream)
            runtime->order_streams(buffer->ctx, buffer->stream, manager->streams[i].stream);
    pthread_mutex_unlock(&manager->lock);
    voxen_buffer_free(buffer);
}
