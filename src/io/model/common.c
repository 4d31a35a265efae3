/* What the reader and the writer of model files share. */
#include "model.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

struct io_block {
    struct io_block *next;
    max_align_t memory[];
};

void *voxen_io_arena_array(io_arena *arena, size_t count, size_t size)
{
    struct io_block *block = calloc(1, sizeof *block + count * size);
    if (!block)
        return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    return block->memory;
}

void voxen_io_arena_free(io_arena *arena)
{
    while (arena->blocks) {
        struct io_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
}

json_t *voxen_io_json_append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *voxen_io_json_from_numbers(const double *values, int32_t count)
{
    json_t *array = json_array();
    for (const double *value = values; value < values + count; value++) {
        const bool is_whole = fabs(*value) <= INT32_MAX && *value == floor(*value);
        array = voxen_io_json_append(array, is_whole ? json_integer((json_int_t)*value)
                                                     : json_real(*value));
    }
    return array;
}

json_t *voxen_io_json_from_integers(const int32_t *values, int32_t count)
{
    json_t *array = json_array();
    for (int32_t i = 0; i < count; i++)
        array = voxen_io_json_append(array, json_integer(values[i]));
    return array;
}

voxen_status voxen_io_json_to_integers(io_arena *arena, const int32_t **values, int32_t *count,
                                       const json_t *array, voxen_error *error)
{
    if (!json_is_array(array))
        return io_damaged(error, "expected a list of integers");
    int32_t *integers = voxen_io_arena_array(arena, json_array_size(array), sizeof *integers);
    if (!integers)
        return io_no_memory(error);
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        json_int_t value = json_integer_value(item);
        if (!json_is_integer(item) || value < INT32_MIN || value > INT32_MAX)
            return io_damaged(error, "expected a list of 32-bit integers");
        integers[i] = (int32_t)value;
    }
    *values = integers;
    *count = (int32_t)json_array_size(array);
    return VOXEN_OK;
}

voxen_status voxen_io_json_unpack(voxen_error *error, json_t *value, const char *format, ...)
{
    json_error_t reason;
    va_list arguments;
    va_start(arguments, format);
    int failed = json_vunpack_ex(value, &reason, 0, format, arguments);
    va_end(arguments);
    return failed ? io_damaged(error, "%s", reason.text) : VOXEN_OK;
}

void voxen_io_checksum(char text[MODEL_CHECKSUM_SIZE], const json_t *metadata,
                       const io_tensor *tensors, int32_t count)
{
    static const char *const keys[] = {MODEL_KEY_GRAPH,   MODEL_KEY_PREPROCESSING,
                                       MODEL_KEY_CLASSES, MODEL_KEY_OPTIMIZER,
                                       MODEL_KEY_DATA,    MODEL_KEY_PORTS};
    uLong sum = 0;
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const char *value = json_string_value(json_object_get(metadata, keys[i]));
        if (value)
            sum = crc32_z(sum, (const Bytef *)value, strlen(value));
    }
    for (int32_t i = 0; i < count; i++)
        sum = crc32_z(sum, tensors[i].values.data, io_tensor_bytes(&tensors[i]));
    snprintf(text, MODEL_CHECKSUM_SIZE, "%08x", (unsigned)sum);
}
