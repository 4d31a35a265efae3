/* The context: a back end, a device, a stream and an allocator. */
#ifndef VOXEN_CONTEXT_H
#define VOXEN_CONTEXT_H

#include "voxen/base.h"

/** One thread uses a context at a time. Contexts share no state. */
typedef struct voxen_context voxen_context;

typedef enum voxen_backend {
    VOXEN_BACKEND_CPU = 0,       /**< Threads and SIMD. Never touches CUDA. */
    VOXEN_BACKEND_CUDA = 1,      /**< Fails if the device cannot be used. */
    VOXEN_BACKEND_REFERENCE = 2, /**< Plain loops in double, to check the others against. */
    VOXEN_BACKEND_AUTO = 3,      /**< CUDA if usable, else CPU. Takes no stream or allocator. */
} voxen_backend;

/** The source of all memory on the context's device.
 *
 * `allocate` returns memory aligned to 64 bytes that work queued on `stream` may use, or null.
 * `release` gets the same size and stream, and may be called while earlier work on that stream
 * still uses the block. Neither is called under a lock. Both must stay callable until the context
 * and everything made with it is gone, from any thread that releases a handle.
 */
typedef struct voxen_allocator {
    void *(*allocate)(void *user, size_t bytes, void *stream);
    void (*release)(void *user, void *block, size_t bytes, void *stream);
    void *user;
} voxen_allocator;

/** Like every struct that starts with `struct_size`: set that to its sizeof, and leave at zero
 * what should take its default. */
typedef struct voxen_context_options {
    size_t struct_size;
    voxen_backend backend;
    int32_t device_index;      /**< Which GPU. */
    int32_t threads;           /**< CPU threads. Default: the cores this process may use. */
    void *stream;              /**< A cudaStream_t. Null is CUDA's default stream. */
    voxen_allocator allocator; /**< Default: a stream-ordered pool, or the heap on the CPU. */
} voxen_context_options;

/** Creates a context. `options` and `error` may be null. */
VOXEN_API voxen_status voxen_context_create(voxen_context **ctx,
                                            const voxen_context_options *options,
                                            voxen_error *error);

/** Gives up the context. Managers and networks made with it stay valid. Null is ignored. */
VOXEN_API void voxen_context_destroy(voxen_context *ctx);

/** The message of the latest failed call on `ctx`, valid until the next failure. Never null. */
VOXEN_API const char *voxen_context_error(const voxen_context *ctx);

/** The back end in use; never VOXEN_BACKEND_AUTO. */
VOXEN_API voxen_backend voxen_context_backend(const voxen_context *ctx);

/** Where the matrices passed to operators must live. */
VOXEN_API voxen_device voxen_context_device(const voxen_context *ctx);

/** Whether the device has tensor cores for bf16, as GPUs do from sm_80 on. Elsewhere convolutions
 * are no faster in bf16 than in f32. */
VOXEN_API bool voxen_context_has_fast_bf16(const voxen_context *ctx);

/** One line for people: the device, and why it is the CPU if VOXEN_BACKEND_AUTO chose that. */
VOXEN_API const char *voxen_context_description(const voxen_context *ctx);

/** Sends later work to `stream`. The library orders its own maps between streams; the caller
 * orders its matrices. A stream must outlive the managers, networks and matrices used on it. */
VOXEN_API voxen_status voxen_context_set_stream(voxen_context *ctx, void *stream);

/** Lends device memory for the temporaries of later calls, or takes it back (null, 0). What does
 * not fit comes from the allocator. `memory` must be aligned to 256 bytes. */
VOXEN_API voxen_status voxen_context_set_workspace(voxen_context *ctx, void *memory, size_t bytes);

/** Lets later convolutions and linear layers in f32 round their operands to TF32, which keeps 11
 * significant bits, and sum in f32. It is off at first, and only GPUs from sm_80 on make use of it.
 * Results still repeat bit for bit. */
VOXEN_API void voxen_context_allow_tf32(voxen_context *ctx, bool allowed);

/** Waits for the work queued on the context's stream. */
VOXEN_API voxen_status voxen_context_synchronize(voxen_context *ctx);

/** Allocates an uninitialised, densely packed matrix on the context's device. */
VOXEN_API voxen_status voxen_matrix_allocate(voxen_context *ctx, voxen_matrix *matrix, int64_t rows,
                                             int64_t cols, voxen_dtype dtype);

/** Frees a matrix from voxen_matrix_allocate() on this context, and zeroes the view. The allocator
 * is given the current stream. The shape and type must be unchanged. A zeroed view is ignored. */
VOXEN_API void voxen_matrix_free(voxen_context *ctx, voxen_matrix *matrix);

/** Copies between matrices of one shape, converting between floating-point types.
 *
 * One of them may be in host memory. A copy to the host, or from pageable memory, waits for the
 * stream. So a host source may be reused on return unless it is page-locked.
 */
VOXEN_API voxen_status voxen_matrix_copy(voxen_context *ctx, const voxen_matrix *to,
                                         const voxen_matrix *from);

/** A view of densely packed rows on the context's device. */
static inline voxen_matrix voxen_device_matrix(const voxen_context *ctx, const void *data,
                                               int64_t rows, int64_t cols, voxen_dtype dtype)
{
    voxen_matrix matrix = {(void *)data, rows, cols, cols, dtype, voxen_context_device(ctx)};
    return matrix;
}

#endif
