/* Device memory: owned buffers, and scratch that lasts for one call. */
#ifndef VOXEN_CORE_MEMORY_H
#define VOXEN_CORE_MEMORY_H

#include "voxen/context.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    VOXEN_BLOCK_ALIGNMENT = 64, /* What allocators promise. */
    VOXEN_ALIGNMENT = 256,      /* Parts of one block start at multiples of this. */
};

/* Memory from a context's allocator. It keeps that context alive. All zeros is the empty buffer. */
typedef struct voxen_buffer {
    void *data;
    size_t bytes;
    voxen_context *ctx;
    void *stream; /* It was allocated on this stream, and is freed in its order. */
    struct voxen_shared_block *whole; /* Null, unless it is one of several parts. */
} voxen_buffer;

static inline size_t voxen_aligned(size_t bytes)
{
    return (bytes + VOXEN_ALIGNMENT - 1) / VOXEN_ALIGNMENT * VOXEN_ALIGNMENT;
}

static inline int64_t voxen_ceil_div(int64_t value, int64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline int64_t voxen_round_up(int64_t value, int64_t multiple)
{
    return voxen_ceil_div(value, multiple) * multiple;
}

/* `purpose` completes "out of memory: N bytes for ...". Zero bytes gives the empty buffer. */
voxen_status voxen_buffer_allocate(voxen_context *ctx, voxen_buffer *buffer, size_t bytes,
                                   const char *purpose);

typedef struct voxen_buffer_part {
    voxen_buffer *buffer;
    size_t bytes; /* At least one. */
} voxen_buffer_part;

/* Several buffers from one allocation, which goes back when the last of them is freed. That
 * spares the host some microseconds for each. */
voxen_status voxen_buffers_allocate(voxen_context *ctx, const voxen_buffer_part *parts,
                                    int32_t count, const char *purpose);

/* Safe from any thread. Leaves the empty buffer. */
void voxen_buffer_free(voxen_buffer *buffer);

/* The caller's allocator, or else the back end's, without checks, counts or messages. */
void *voxen_raw_allocate(voxen_context *ctx, size_t bytes, void *stream);
void voxen_raw_release(voxen_context *ctx, void *block, size_t bytes, void *stream);

/* Device memory that is given back when the innermost VOXEN_CALL ends. It takes
 * voxen_aligned(bytes) of the caller's workspace if that fits. Null on failure, with the message
 * set: return VOXEN_ERR_MEMORY. Zero bytes is not a failure. */
void *voxen_scratch(voxen_context *ctx, size_t bytes, const char *purpose);

/* A densely packed matrix in scratch. */
voxen_status voxen_scratch_matrix(voxen_context *ctx, voxen_matrix *matrix, int64_t rows,
                                  int64_t cols, voxen_dtype dtype, const char *purpose);

/* Zeroed host memory for free(). Null on failure, with the message set. */
void *voxen_host_allocate(voxen_context *ctx, size_t count, size_t size, const char *purpose);

/* Likewise for what lives no longer than one pass of a network. It comes from the context's
 * transients while those last, and is freed through that context. */
void *voxen_transient_allocate(voxen_context *ctx, size_t count, size_t size, const char *purpose);
void voxen_transient_free(const voxen_context *ctx, void *memory);

#ifdef __cplusplus
}
#endif

#endif
