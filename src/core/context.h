/* The inside of a context, and the frame that every public call runs in. */
#ifndef VOXEN_CORE_CONTEXT_H
#define VOXEN_CORE_CONTEXT_H

#include "core/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { VOXEN_MAX_CALL_DEPTH = 16 };

typedef enum voxen_deferrable {
    VOXEN_DEFER_NOTHING,
    VOXEN_DEFER_PAIR_GEMM,
    VOXEN_DEFER_NEIGHBOURS,
    VOXEN_DEFER_PAIR_LISTS,
} voxen_deferrable;

/* How much scratch was in use when a call began. */
typedef struct voxen_scratch_mark {
    size_t workspace_used;
    size_t block_count;
} voxen_scratch_mark;

/* A block for voxen_transient_allocate(). Its owner empties it. */
typedef struct voxen_transients {
    char *memory;
    size_t bytes;
    size_t asked; /* It may be more than `bytes`. */
} voxen_transients;

struct voxen_context {
    const voxen_primitives *primitives;
    void *state; /* The back end's own. */
    voxen_backend backend;
    voxen_device device;
    void *stream;
    int32_t threads;           /* As asked for. */
    voxen_allocator allocator; /* All zeros for the back end's default. */
    size_t memory_bytes;       /* All that the device has. */
    int64_t references;        /* Atomic, as are the byte counts in `counters`. */

    char *workspace;
    size_t workspace_bytes;
    voxen_buffer *blocks; /* Scratch that did not fit the workspace. */
    size_t block_capacity;
    voxen_scratch_mark scratch;
    voxen_scratch_mark marks[VOXEN_MAX_CALL_DEPTH];
    int32_t depth;
    voxen_transients *transients; /* May be null. */

    voxen_ledger *ledger; /* Null, unless nothing may wait. */
    voxen_report *report; /* Host memory that kernels can write. Null on the host. */

    /* The primitive that `may_defer` names may run beside the stream's later work, and then counts
     * itself in `deferrals`. Its operands must stay as they are, and its results are not ready,
     * until finish_deferred() is called. */
    voxen_deferrable may_defer;
    int64_t deferrals;

    bool is_inner; /* Its errors are passed on to the user's context, which names the call. */
    bool has_fast_bf16;
    bool allows_tf32;
    bool trusts_addresses;
    bool forced[VOXEN_ROUTE_COUNT]; /* At most one per family. */
    voxen_counters counters;
    double timer_origin; /* For the host runtime. */
    char description[512];
    voxen_error error;
};

#define VOXEN_TRY(expression)                                                                      \
    do {                                                                                           \
        const voxen_status tried_ = (expression);                                                  \
        if (tried_ != VOXEN_OK)                                                                    \
            return tried_;                                                                         \
    } while (0)

/* Evaluates `work`, a status, then gives back the scratch that it took. The outermost call puts the
 * enclosing function's name before a failure's message. A null context is an error. */
#define VOXEN_CALL(ctx, work)                                                                      \
    ((ctx) ? (voxen_call_begin(ctx), voxen_call_end((ctx), __func__, (work))) : VOXEN_ERR_ARGUMENT)

void voxen_call_begin(voxen_context *ctx);
voxen_status voxen_call_end(voxen_context *ctx, const char *function, voxen_status status);

/* Sets the context's message, which the arguments may quote, and evaluates to `status`. It is a
 * macro so that analysers see that status. */
#define voxen_fail(ctx, status, ...) (voxen_set_message((ctx), __VA_ARGS__), (status))

void voxen_set_message(voxen_context *ctx, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Internal references, which voxen_context_destroy() drops. Safe from any thread. */
voxen_context *voxen_context_retain(voxen_context *ctx);

/* Waits for what was deferred since `deferrals` was `earlier`, even if `status` is a failure. */
static inline voxen_status voxen_finish_deferred(voxen_context *ctx, int64_t earlier,
                                                 voxen_status status)
{
    const voxen_status finished =
        ctx->deferrals > earlier ? ctx->primitives->runtime->finish_deferred(ctx, ctx->deferrals)
                                 : VOXEN_OK;
    return status != VOXEN_OK ? status : finished;
}

static inline void voxen_count_route(voxen_context *ctx, voxen_route route)
{
    ctx->counters.routes[route]++;
}

#ifdef __cplusplus
}
#endif

#endif
