#include "cli.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

void cli_complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs(isatty(STDERR_FILENO) ? "\033[Kvoxen: " : "voxen: ", stderr); /* Clears a progress bar. */
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

void cli_set_error(voxen_error *error, const char *format, ...)
{
    voxen_error said = {{0}};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(said.message, sizeof said.message, format, arguments);
    va_end(arguments);
    *error = said;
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
    char *text = object ? json_dumps(object, CLI_JSON_NUMBERS) : NULL;
    json_decref(object);
    if (!text)
        return cli_fail("the result cannot be written as JSON");
    puts(text);
    free(text);
    return CLI_OK;
}

cli_status cli_check_output(const char *path, const char *input)
{
    struct stat output, other;
    if (stat(path, &output) == 0) {
        if (S_ISDIR(output.st_mode))
            return cli_fail("%s: cannot write: it is a folder", path);
        if (input && stat(input, &other) == 0 && other.st_dev == output.st_dev &&
            other.st_ino == output.st_ino)
            return cli_fail("%s: the output would replace an input; choose another name", path);
        if (access(path, W_OK) != 0)
            return cli_fail("%s: cannot write: %s", path, strerror(errno));
        if (!S_ISREG(output.st_mode))
            return CLI_OK;
    } else if (errno != ENOENT) {
        return cli_fail("%s: cannot write: %s", path, strerror(errno));
    }
    const char *slash = strrchr(path, '/');
    char *folder = slash ? strndup(path, (size_t)(slash + 1 - path)) : strdup(".");
    if (!folder)
        return cli_no_memory();
    cli_status status = CLI_OK;
    if (access(folder, W_OK | X_OK) != 0)
        status = cli_fail("%s: cannot write in the folder %s: %s", path, folder, strerror(errno));
    free(folder);
    return status;
}

void *cli_array(int64_t count, size_t size)
{
    return calloc(count > 0 ? (size_t)count : 1, size);
}

bool cli_ends_with(const char *text, const char *ending)
{
    return strlen(text) >= strlen(ending) &&
           strcasecmp(text + strlen(text) - strlen(ending), ending) == 0;
}

int cli_compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double cli_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
