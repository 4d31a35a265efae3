#include "cli.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { JSON_DIGITS = 15 };

void cli_complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("voxen: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

cli_status cli_open_device(voxen_context **ctx, const cli_device *device)
{
    voxen_context_options options = {
        .struct_size = sizeof options,
        .backend = device->backend,
        .device_index = device->index,
        .threads = device->threads,
    };
    voxen_error error;
    if (voxen_context_create(ctx, &options, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    fprintf(stderr, "Device: %s\n", voxen_context_description(*ctx));
    return CLI_OK;
}

cli_status cli_print_json(json_t *object)
{
    char *text = object ? json_dumps(object, JSON_REAL_PRECISION(JSON_DIGITS)) : NULL;
    json_decref(object);
    if (!text)
        return cli_fail("the result cannot be written as JSON");
    puts(text);
    free(text);
    return CLI_OK;
}

double cli_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
