#include "support.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_STRUCT_SIZE = 4096 };

void voxen_io_say(voxen_error *error, const char *format, ...)
{
    if (!error)
        return;
    voxen_error said;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(said.message, sizeof said.message, format, arguments);
    va_end(arguments);

    /* Messages quote damaged files, whose control characters would upset a terminal. */
    for (char *letter = said.message; *letter; letter++)
        if ((unsigned char)*letter < ' ')
            *letter = '?';
    memcpy(error->message, said.message, strlen(said.message) + 1);
}

voxen_status voxen_io_read_options(void *options, size_t size, const void *given,
                                   voxen_error *error)
{
    memset(options, 0, size);
    if (!given)
        return VOXEN_OK;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof given_size || given_size > MAX_STRUCT_SIZE)
        return io_fail(error, VOXEN_ERR_ARGUMENT,
                       "struct_size is %zu; set it to the struct's sizeof", given_size);
    for (size_t i = size; i < given_size; i++)
        if (((const char *)given)[i])
            return io_fail(error, VOXEN_ERR_UNSUPPORTED,
                           "an option is set that Voxen %s does not know", voxen_version());
    memcpy(options, given, given_size < size ? given_size : size);
    return VOXEN_OK;
}

void *voxen_io_array(int64_t count, size_t size)
{
    return calloc(count > 0 ? (size_t)count : 1, size);
}
