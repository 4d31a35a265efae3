/* Errors, sized structs and whole files. */
#ifndef VOXEN_IO_SUPPORT_H
#define VOXEN_IO_SUPPORT_H

#include <stdio.h>

#include "voxen/io.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are written in the host's order");

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define IO_TRY(call)                                                                               \
    do {                                                                                           \
        voxen_status io_try_status = (call);                                                       \
        if (io_try_status != VOXEN_OK)                                                             \
            return io_try_status;                                                                  \
    } while (0)

/* For calls that leave their message in the context. */
#define IO_TRY_ENGINE(error, ctx, call) IO_TRY(io_engine((error), (ctx), (call)))

/* Sets the message, whose arguments may include the previous one, and evaluates to `status`. */
#define io_fail(error, status, ...) (voxen_io_say((error), __VA_ARGS__), (status))
#define io_damaged(error, ...) io_fail((error), VOXEN_ERR_FORMAT, __VA_ARGS__)
#define io_no_memory(error) io_fail((error), VOXEN_ERR_MEMORY, "out of memory")

#define IO_CHECK_NOT_NULL(error, pointer)                                                          \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return io_fail((error), VOXEN_ERR_ARGUMENT, "%s must not be null", #pointer);          \
    } while (0)

void voxen_io_say(voxen_error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static inline voxen_status io_engine(voxen_error *error, const voxen_context *ctx,
                                     voxen_status status)
{
    if (status != VOXEN_OK)
        voxen_io_say(error, "%s", voxen_context_error(ctx));
    return status;
}

/* Puts the file's name before the message of a failure. */
static inline voxen_status io_in_file(voxen_error *error, const char *path, voxen_status status)
{
    if (status != VOXEN_OK && error)
        voxen_io_say(error, "%s: %s", path, error->message);
    return status;
}

/* Copies the caller's sized struct, which may be null, older or newer, and zeroes the rest. */
voxen_status voxen_io_read_options(void *options, size_t size, const void *given,
                                   voxen_error *error);

/* Zeroed memory, or null. An empty array is not null. */
void *voxen_io_array(int64_t count, size_t size);

/* `data` comes from malloc() and has a zero byte after its end. */
typedef struct io_bytes {
    char *data;
    size_t size;
} io_bytes;

voxen_status voxen_io_read_file(io_bytes *bytes, const char *path, voxen_error *error);

/* For looking at a small part of a file. No zero byte follows it, and the caller unmaps it. */
bool voxen_io_map_file(io_bytes *bytes, const char *path);

/* Need not check its writes: errors of the stream are found afterwards. */
typedef voxen_status (*io_writer)(FILE *stream, const void *content, voxen_error *error);

/* Writes a file beside `path`, flushes it to disk and only then renames it. */
voxen_status voxen_io_write_file(const char *path, io_writer writer, const void *content,
                                 voxen_error *error);

#endif
