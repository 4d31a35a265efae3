#include "golden/file.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static void release_json(void *json)
{
    json_decref(json);
}

static json_t *parse(const char *text, size_t bytes)
{
    json_error_t error;
    json_t *json = json_loadb(text, bytes, 0, &error);
    REQUIRE(json, "bad JSON: %s", error.text);
    test_defer(release_json, json);
    return json;
}

static const char *metadata(const json_t *header, const char *key)
{
    const char *text =
        json_string_value(json_object_get(json_object_get(header, "__metadata__"), key));
    REQUIRE(text, "the metadata lacks %s", key);
    return text;
}

static json_t *parse_metadata(const json_t *header, const char *key)
{
    const char *text = metadata(header, key);
    return parse(text, strlen(text));
}

golden_case golden_read(const char *path)
{
    struct stat status;
    uint64_t header_bytes = 0;
    REQUIRE(stat(path, &status) == 0 && (size_t)status.st_size >= sizeof header_bytes,
            "%s is missing or empty", path);
    char *content = test_alloc(status.st_size, 1);
    FILE *stream = fopen(path, "rb");
    REQUIRE(stream, "cannot open %s", path);
    const size_t bytes = fread(content, 1, (size_t)status.st_size, stream);
    fclose(stream);
    memcpy(&header_bytes, content, sizeof header_bytes);
    REQUIRE(bytes == (size_t)status.st_size && header_bytes <= bytes - sizeof header_bytes,
            "%s is cut short", path);

    golden_case file = {.header = parse(content + sizeof header_bytes, header_bytes),
                        .data = content + sizeof header_bytes + header_bytes,
                        .data_bytes = bytes - sizeof header_bytes - header_bytes};
    file.steps = parse_metadata(file.header, "steps");
    file.same_map_as = parse_metadata(file.header, "same_map_as");
    file.sorted = strcmp(metadata(file.header, "row_order"), "sorted") == 0;
    file.tolerance = strtod(metadata(file.header, "tolerance"), NULL);
    return file;
}

test_values golden_tensor(const golden_case *file, const char *format, ...)
{
    char name[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);

    const char *type = NULL;
    json_t *shape = NULL;
    json_int_t begin = 0;
    json_int_t end = 0;
    REQUIRE(json_unpack(file->header, "{s:{s:s, s:o, s:[II]}}", name, "dtype", &type, "shape",
                        &shape, "data_offsets", &begin, &end) == 0,
            "the case has no tensor %s", name);
    int64_t rows = 1;
    int64_t cols = 1;
    for (size_t axis = 0; axis < json_array_size(shape); axis++) {
        rows *= cols;
        cols = json_integer_value(json_array_get(shape, axis));
    }
    REQUIRE(begin <= end && (size_t)end <= file->data_bytes, "%s lies outside the file", name);
    const char *data = file->data + begin;
    const int64_t count = rows * cols, size = type[0] == 'B' ? 1 : type[1] == '3' ? 4 : 8;
    REQUIRE(end - begin == count * size, "%s has the wrong size", name);
    if (type[0] == 'F')
        return test_decode(data, rows, cols, size == 4 ? VOXEN_F32 : VOXEN_F64);
    /* The low bytes of a little-endian integer come first, and no value needs more than four. */
    int32_t *integers = test_alloc(count, sizeof *integers);
    for (int64_t i = 0; i < count; i++)
        memcpy(&integers[i], data + i * size, size == 1 ? 1 : sizeof *integers);
    return test_decode(integers, rows, cols, VOXEN_I32);
}

test_values golden_shape(const golden_case *file, const char *name)
{
    const json_t *shape = json_object_get(json_object_get(file->header, name), "shape");
    const test_values axes = test_zeros(1, (int64_t)json_array_size(shape));
    for (size_t axis = 0; axis < json_array_size(shape); axis++)
        axes.data[axis] = json_number_value(json_array_get(shape, axis));
    return axes;
}

bool golden_is_real(const golden_case *file, const char *name)
{
    const char *type =
        json_string_value(json_object_get(json_object_get(file->header, name), "dtype"));
    return type && type[0] == 'F';
}

int golden_expectations(const golden_case *file)
{
    static const char prefix[] = "expect.";
    int count = 0;
    const char *name;
    json_t *tensor;
    json_object_foreach (file->header, name, tensor)
        count +=
            strncmp(name, prefix, sizeof prefix - 1) == 0 && !strstr(name, "num_batches_tracked");
    return count;
}
