/* The body of a PLY file. Every element is walked, so that damage anywhere is noticed. */
#include "ply.h"

#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct ply_reader {
    ply_header header;
    ply_cursor cursor;
    locale_t numbers; /* The C locale, whatever the program's is. */
    const ply_element *element;
    int64_t row;
    voxen_error *error;
} ply_reader;

static voxen_status truncated(const ply_reader *reader)
{
    return io_damaged(reader->error,
                      "truncated: the file ends after %" PRId64 " of %" PRId64 " '%s' rows",
                      reader->row, reader->element->count, reader->element->name);
}

static voxen_status read_text(ply_reader *reader, double *value, const char *name)
{
    ply_word word = voxen_ply_word(&reader->cursor);
    if (!word.length && reader->cursor.at == reader->cursor.end)
        return truncated(reader);
    if (!word.length)
        return io_damaged(reader->error, "line %" PRId64 " has no value for '%s'",
                          reader->cursor.line, name);
    char *end;
    *value = strtod_l(word.text, &end, reader->numbers);
    if (end != word.text + word.length)
        return io_damaged(reader->error, "line %" PRId64 ": '%.*s' is not a number%s",
                          reader->cursor.line, PLY_QUOTE(word),
                          *end == ',' ? "; PLY has decimal points, and spaces between values" : "");
    return VOXEN_OK;
}

static voxen_status read_value(ply_reader *reader, double *value, voxen_field_type type,
                               const char *name)
{
    if (reader->header.encoding == PLY_ASCII)
        return read_text(reader, value, name);

    size_t size = voxen_io_field_size(type);
    if ((size_t)(reader->cursor.end - reader->cursor.at) < size)
        return truncated(reader);
    _Alignas(double) char bytes[sizeof(double)];
    for (size_t i = 0; i < size; i++)
        bytes[i] = reader->cursor.at[reader->header.encoding == PLY_BIG_ENDIAN ? size - 1 - i : i];
    reader->cursor.at += size;
    *value = voxen_field_get(&(voxen_field){.type = type, .values = bytes}, 0);
    return VOXEN_OK;
}

static voxen_status impossible(const ply_reader *reader, const ply_property *property, double value)
{
    return io_damaged(reader->error, "'%s' row %" PRId64 ": %g cannot be the %s '%s'",
                      reader->element->name, reader->row, value,
                      property->is_list ? "length of" : voxen_ply_type_name(property->type),
                      property->name);
}

static voxen_status read_property(ply_reader *reader, const ply_property *property)
{
    double value;
    if (property->is_list) {
        IO_TRY(read_value(reader, &value, property->length_type, property->name));
        if (!(value >= 0 && value <= UINT32_MAX) || value != (double)(int64_t)value)
            return impossible(reader, property, value);
        for (int64_t left = (int64_t)value; left > 0; left--)
            IO_TRY(read_value(reader, &value, property->type, property->name));
        return VOXEN_OK;
    }
    IO_TRY(read_value(reader, &value, property->type, property->name));
    if (property->axis)
        property->axis[reader->row * IO_AXES] = value;
    if (property->field && !voxen_field_set(property->field, reader->row, value))
        return impossible(reader, property, value);
    return VOXEN_OK;
}

static voxen_status read_row(ply_reader *reader)
{
    bool text = reader->header.encoding == PLY_ASCII;
    if (text)
        voxen_ply_skip_blank_lines(&reader->cursor);
    for (int i = 0; i < reader->element->property_count; i++)
        IO_TRY(read_property(reader, &reader->element->properties[i]));
    if (text && voxen_ply_word(&reader->cursor).length)
        return io_damaged(reader->error, "line %" PRId64 " has more values than a '%s' row",
                          reader->cursor.line, reader->element->name);
    return VOXEN_OK;
}

/* Refuses a count that the rest of the file cannot hold, before memory is taken for it. */
static voxen_status check_room(const ply_reader *reader, const ply_element *element)
{
    size_t row_size = 0;
    for (int i = 0; i < element->property_count; i++) {
        const ply_property *property = &element->properties[i];
        row_size +=
            reader->header.encoding == PLY_ASCII
                ? 1
                : voxen_io_field_size(property->is_list ? property->length_type : property->type);
    }
    size_t left = (size_t)(reader->cursor.end - reader->cursor.at);
    if (row_size && (uint64_t)element->count > left / row_size)
        return io_damaged(reader->error,
                          "truncated: the header promises %" PRId64
                          " '%s' rows, but only %zu bytes follow",
                          element->count, element->name, left);
    return VOXEN_OK;
}

static ply_property *find_scalar(const ply_element *element, const char *name)
{
    for (int i = 0; i < element->property_count; i++)
        if (!element->properties[i].is_list && strcasecmp(element->properties[i].name, name) == 0)
            return &element->properties[i];
    return NULL;
}

static voxen_status create_cloud(voxen_cloud **cloud, const ply_element *vertices,
                                 voxen_error *error)
{
    static const char *const axis_names[IO_AXES] = {"x", "y", "z"};
    if (*cloud)
        return io_damaged(error, "the header has two 'vertex' elements");
    ply_property *axes[IO_AXES];
    for (int axis = 0; axis < IO_AXES; axis++) {
        axes[axis] = find_scalar(vertices, axis_names[axis]);
        if (!axes[axis])
            return io_damaged(error, "the vertices have no property '%s'", axis_names[axis]);
    }
    IO_TRY(voxen_cloud_create(cloud, vertices->count, error));
    for (int axis = 0; axis < IO_AXES; axis++)
        axes[axis]->axis = voxen_cloud_positions(*cloud) + axis;

    for (int i = 0; i < vertices->property_count; i++) {
        ply_property *property = &vertices->properties[i];
        if (property->axis || property->is_list)
            continue;
        voxen_status status =
            voxen_cloud_add_field(*cloud, &property->field, property->name, property->type, error);
        if (status == VOXEN_ERR_ARGUMENT)
            return io_damaged(error, "the vertices have the property '%s' twice", property->name);
        IO_TRY(status);
    }
    return VOXEN_OK;
}

/* Anything but padding after the last row means that the header's counts or types are wrong. */
static voxen_status check_end(const ply_reader *reader)
{
    static const char padding[] = " \t\r\n"; /* With its zero byte. */
    for (const char *at = reader->cursor.at; at < reader->cursor.end; at++)
        if (!memchr(padding, *at, sizeof padding))
            return io_damaged(reader->error,
                              "%zu bytes follow the rows that the header declares; its counts or "
                              "types are wrong",
                              (size_t)(reader->cursor.end - reader->cursor.at));
    return VOXEN_OK;
}

static voxen_status read_file(ply_reader *reader, voxen_cloud **cloud)
{
    IO_TRY(voxen_ply_parse_header(&reader->header, &reader->cursor, reader->error));
    for (int i = 0; i < reader->header.element_count; i++) {
        const ply_element *element = reader->element = &reader->header.elements[i];
        IO_TRY(check_room(reader, element));
        if (strcasecmp(element->name, "vertex") == 0)
            IO_TRY(create_cloud(cloud, element, reader->error));
        for (reader->row = 0; element->property_count && reader->row < element->count;
             reader->row++)
            IO_TRY(read_row(reader));
    }
    if (!*cloud)
        return io_damaged(reader->error, "the header has no 'vertex' element");
    return check_end(reader);
}

voxen_status voxen_io_parse_ply(voxen_cloud **cloud, io_bytes bytes, voxen_error *error)
{
    ply_reader *reader = calloc(1, sizeof *reader);
    locale_t numbers = reader ? newlocale(LC_ALL_MASK, "C", (locale_t)0) : (locale_t)0;
    if (!numbers) {
        free(reader);
        return io_no_memory(error);
    }
    reader->cursor = (ply_cursor){bytes.data, bytes.data + bytes.size, 1};
    reader->numbers = numbers;
    reader->error = error;
    voxen_status status = read_file(reader, cloud);
    freelocale(numbers);
    free(reader);
    return status;
}
