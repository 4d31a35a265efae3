/* Creating a context, its settings and its error message. */
#include "core/check.h"
#include "voxen/binding.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

enum { MAX_THREADS = 4096 };

void voxen_set_message(voxen_context *ctx, const char *format, ...)
{
    voxen_error error; /* A copy, because the arguments may quote the current message. */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    ctx->error = error;
}

static voxen_status open_cuda(voxen_context *ctx, const voxen_context_options *options)
{
    ctx->backend = VOXEN_BACKEND_CUDA;
    ctx->device = (voxen_device){VOXEN_DEVICE_CUDA, options->device_index};
    ctx->stream = options->stream;
    return voxen_cuda_open(ctx);
}

static voxen_status open_host(voxen_context *ctx, voxen_backend backend, int32_t threads)
{
    ctx->backend = backend;
    ctx->device = (voxen_device){VOXEN_DEVICE_CPU, 0};
    ctx->stream = NULL;
    struct sysinfo machine;
    ctx->memory_bytes = sysinfo(&machine) == 0
                            ? (machine.totalram + machine.totalswap) * machine.mem_unit
                            : SIZE_MAX;
    return backend == VOXEN_BACKEND_CPU ? voxen_cpu_open(ctx, threads) : voxen_ref_open(ctx);
}

static voxen_status open_best(voxen_context *ctx, const voxen_context_options *options)
{
    if (open_cuda(ctx, options) == VOXEN_OK)
        return VOXEN_OK;
    const voxen_error reason = ctx->error;
    ctx->error.message[0] = '\0';
    VOXEN_TRY(open_host(ctx, VOXEN_BACKEND_CPU, options->threads));
    const size_t used = strlen(ctx->description);
    snprintf(ctx->description + used, sizeof ctx->description - used, " (no GPU: %.400s)",
             reason.message);
    return VOXEN_OK;
}

static voxen_status open_context(voxen_context *ctx, const voxen_context_options *given)
{
    voxen_context_options options;
    VOXEN_TRY(voxen_read_options(ctx, "options", &options, sizeof options, given));
    if (options.threads < 0 || options.threads > MAX_THREADS)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "threads is %d; use 1 to %d, or 0 for all cores",
                          options.threads, MAX_THREADS);
    if (options.device_index < 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "device_index is %d; GPUs count from 0",
                          options.device_index);
    if (!options.allocator.allocate != !options.allocator.release)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "the allocator needs both allocate and release");
    ctx->allocator = options.allocator;
    ctx->threads = options.threads;

    switch (options.backend) {
    case VOXEN_BACKEND_CPU:
    case VOXEN_BACKEND_REFERENCE:
        if (options.stream)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "a CPU back end takes no stream");
        return open_host(ctx, options.backend, options.threads);
    case VOXEN_BACKEND_CUDA:
        return open_cuda(ctx, &options);
    case VOXEN_BACKEND_AUTO:
        if (options.stream || options.allocator.allocate)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "a stream or allocator belongs to one kind of device; name the back "
                              "end in place of VOXEN_BACKEND_AUTO");
        return open_best(ctx, &options);
    }
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "backend is %d, which is not a voxen_backend",
                      (int)options.backend);
}

static voxen_status report(voxen_error *error, voxen_status status, const char *message)
{
    if (error)
        snprintf(error->message, sizeof error->message, "voxen_context_create: %.990s", message);
    return status;
}

voxen_status voxen_context_create(voxen_context **ctx, const voxen_context_options *options,
                                  voxen_error *error)
{
    if (!ctx)
        return report(error, VOXEN_ERR_ARGUMENT, "ctx must not be null");
    *ctx = NULL;
    voxen_context *created = calloc(1, sizeof *created);
    if (!created)
        return report(error, VOXEN_ERR_MEMORY, "out of host memory");
    created->references = 1;
    const voxen_status status = open_context(created, options);
    if (status != VOXEN_OK) {
        report(error, status, created->error.message);
        free(created);
        return status;
    }
    *ctx = created;
    return VOXEN_OK;
}

voxen_context *voxen_context_retain(voxen_context *ctx)
{
    __atomic_add_fetch(&ctx->references, 1, __ATOMIC_RELAXED);
    return ctx;
}

void voxen_context_destroy(voxen_context *ctx)
{
    if (!ctx || __atomic_sub_fetch(&ctx->references, 1, __ATOMIC_ACQ_REL) > 0)
        return;
    if (ctx->primitives->destroy)
        ctx->primitives->destroy(ctx);
    free(ctx->blocks);
    free(ctx);
}

const char *voxen_context_error(const voxen_context *ctx)
{
    return ctx ? ctx->error.message : "ctx must not be null";
}

voxen_backend voxen_context_backend(const voxen_context *ctx)
{
    return ctx ? ctx->backend : VOXEN_BACKEND_CPU;
}

voxen_device voxen_context_device(const voxen_context *ctx)
{
    return ctx ? ctx->device : (voxen_device){VOXEN_DEVICE_CPU, 0};
}

bool voxen_context_has_fast_bf16(const voxen_context *ctx)
{
    return ctx && ctx->has_fast_bf16;
}

const char *voxen_context_description(const voxen_context *ctx)
{
    return ctx ? ctx->description : "no context";
}

static voxen_status set_stream(voxen_context *ctx, void *stream)
{
    if (stream && ctx->device.type == VOXEN_DEVICE_CPU)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "a CPU back end takes no stream");
    ctx->stream = stream;
    return VOXEN_OK;
}

voxen_status voxen_context_set_stream(voxen_context *ctx, void *stream)
{
    return VOXEN_CALL(ctx, set_stream(ctx, stream));
}

static voxen_status set_workspace(voxen_context *ctx, void *memory, size_t bytes)
{
    if (!memory && bytes > 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "memory is null but bytes is %zu", bytes);
    if ((uintptr_t)memory % VOXEN_ALIGNMENT != 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "memory (%p) must be aligned to %d bytes",
                          memory, VOXEN_ALIGNMENT);
    if (bytes > 0)
        VOXEN_TRY(voxen_check_memory(ctx, "memory", memory, ctx->device, VOXEN_F32));
    ctx->workspace = memory;
    ctx->workspace_bytes = bytes;
    return VOXEN_OK;
}

voxen_status voxen_context_set_workspace(voxen_context *ctx, void *memory, size_t bytes)
{
    return VOXEN_CALL(ctx, set_workspace(ctx, memory, bytes));
}

voxen_status voxen_context_synchronize(voxen_context *ctx)
{
    return VOXEN_CALL(ctx, ctx->primitives->runtime->synchronize(ctx));
}

void voxen_context_allow_tf32(voxen_context *ctx, bool allowed)
{
    if (ctx)
        ctx->allows_tf32 = allowed;
}

void voxen_context_trust_addresses(voxen_context *ctx)
{
    if (ctx)
        ctx->trusts_addresses = true;
}
