#include "cli.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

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

void *cli_lasting(int64_t count, size_t size)
{
    static struct block {
        struct block *next;
        max_align_t memory[];
    } * blocks;
    struct block *block = calloc(1, sizeof *block + (size_t)count * size);
    if (!block)
        return NULL;
    block->next = blocks;
    blocks = block;
    return block->memory;
}

char *cli_lasting_text(const char *text, size_t length)
{
    char *copy = cli_lasting((int64_t)length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

cli_status cli_list_add(cli_list *list, const char *item)
{
    if ((list->count & (list->count - 1)) == 0) {
        const char **items = cli_lasting(2 * list->count + 1, sizeof *items);
        if (!items)
            return cli_no_memory();
        for (int64_t i = 0; i < list->count; i++)
            items[i] = list->items[i];
        list->items = items;
    }
    list->items[list->count++] = item;
    return CLI_OK;
}

bool cli_parse_code(int32_t *code, const char *text, char end_mark)
{
    char *end;
    const long value = strtol(text, &end, 10);
    *code = (int32_t)value;
    return end != text && *end == end_mark && *code == value;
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
