/* The body of a PLY file. Every element is walked, so that damage anywhere is noticed. */
#include "ply.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct ply_walk {
    ply_header header;
    io_cursor cursor;
    io_table table; /* A column for each property of the vertices. */
    const ply_element *vertices, *element;
    int64_t row;
    io_copier copier; /* Has a stream when the file is rewritten. */
    voxen_error *error;
} ply_walk;

static voxen_status truncated(const ply_walk *walk)
{
    return io_damaged(walk->error,
                      "truncated: the file ends after %" PRId64 " of %" PRId64 " '%s' rows",
                      walk->row, walk->element->count, walk->element->name);
}

static voxen_status read_text(ply_walk *walk, double *value, io_span *place, const char *name)
{
    const io_span word = *place = voxen_io_word(&walk->cursor);
    if (!word.length && walk->cursor.at == walk->cursor.end)
        return truncated(walk);
    if (!word.length)
        return io_damaged(walk->error, "line %" PRId64 " has no value for '%s'", walk->cursor.line,
                          name);
    char *end;
    *value = strtod(word.text, &end);
    if (end != word.text + word.length)
        return io_damaged(walk->error, "line %" PRId64 ": '%.*s' is not a number%s",
                          walk->cursor.line, IO_QUOTE(word),
                          *end == ',' ? "; PLY has decimal points, and spaces between values" : "");
    return VOXEN_OK;
}

static voxen_status take_bytes(ply_walk *walk, io_span *place, size_t size)
{
    if ((size_t)(walk->cursor.end - walk->cursor.at) < size)
        return truncated(walk);
    *place = (io_span){walk->cursor.at, size};
    walk->cursor.at += size;
    return VOXEN_OK;
}

static voxen_status skip_values(ply_walk *walk, const ply_property *property, int64_t count)
{
    io_span place;
    double value;
    if (!walk->table.is_text)
        return take_bytes(walk, &place, (size_t)count * voxen_io_field_size(property->type));
    for (; count > 0; count--)
        IO_TRY(read_text(walk, &value, &place, property->name));
    return VOXEN_OK;
}

static voxen_status impossible(const ply_walk *walk, const ply_property *property, double value)
{
    return io_damaged(walk->error, "'%s' row %" PRId64 ": %g cannot be the %s '%s'",
                      walk->element->name, walk->row, value,
                      property->is_list ? "length of" : voxen_ply_type_name(property->type),
                      property->name);
}

static voxen_status skip_list(ply_walk *walk, const ply_property *property)
{
    io_span place;
    double length;
    if (walk->table.is_text) {
        IO_TRY(read_text(walk, &length, &place, property->name));
    } else {
        io_column column;
        column.type = property->length_type;
        column.big_endian = walk->table.big_endian;
        IO_TRY(take_bytes(walk, &place, voxen_io_field_size(column.type)));
        length = voxen_io_decode(column.type, voxen_io_load(&column, place.text));
    }
    if (!(length >= 0 && length <= UINT32_MAX) || length != (double)(int64_t)length)
        return impossible(walk, property, length);
    return skip_values(walk, property, (int64_t)length);
}

static void write_value(const ply_walk *walk, const io_column *column, uint64_t stored)
{
    char bytes[sizeof stored];
    if (walk->table.is_text) {
        voxen_io_print_number(walk->copier.stream, column->type, stored, '.');
    } else {
        voxen_io_store(column, bytes, stored);
        fwrite_unlocked(bytes, voxen_io_field_size(column->type), 1, walk->copier.stream);
    }
}

static voxen_status visit_value(ply_walk *walk, const ply_property *property,
                                const io_column *column)
{
    io_span place;
    uint64_t stored;
    if (walk->table.is_text) {
        double value;
        IO_TRY(read_text(walk, &value, &place, property->name));
        if (!voxen_io_encode(column->type, &stored, value))
            return impossible(walk, property, value);
    } else {
        IO_TRY(take_bytes(walk, &place, voxen_io_field_size(column->type)));
        stored = voxen_io_load(column, place.text);
    }
    if (!walk->copier.stream) {
        voxen_io_take(column, walk->row, stored);
        return VOXEN_OK;
    }
    uint64_t updated = stored;
    IO_TRY(voxen_io_give(column, walk->row, &updated, walk->error));
    if (updated != stored) {
        voxen_io_copy_to(&walk->copier, place.text, place.length);
        write_value(walk, column, updated);
    }
    return VOXEN_OK;
}

static voxen_status write_added_values(ply_walk *walk)
{
    for (int i = walk->table.stored_count; i < walk->table.count; i++) {
        uint64_t stored = 0;
        IO_TRY(voxen_io_give(&walk->table.columns[i], walk->row, &stored, walk->error));
        voxen_io_copy_to(&walk->copier, walk->cursor.at, 0);
        if (walk->table.is_text)
            fputc_unlocked(' ', walk->copier.stream);
        write_value(walk, &walk->table.columns[i], stored);
    }
    return VOXEN_OK;
}

static voxen_status visit_row(ply_walk *walk)
{
    const bool is_vertex = walk->element == walk->vertices;
    if (walk->table.is_text)
        voxen_io_skip_blank_lines(&walk->cursor);
    for (int i = 0; i < walk->element->property_count; i++) {
        const ply_property *property = &walk->element->properties[i];
        if (property->is_list)
            IO_TRY(skip_list(walk, property));
        else if (is_vertex)
            IO_TRY(visit_value(walk, property, &walk->table.columns[i]));
        else
            IO_TRY(skip_values(walk, property, 1));
    }
    if (is_vertex)
        IO_TRY(write_added_values(walk));
    if (walk->table.is_text && voxen_io_word(&walk->cursor).length)
        return io_damaged(walk->error, "line %" PRId64 " has more values than a '%s' row",
                          walk->cursor.line, walk->element->name);
    return VOXEN_OK;
}

static voxen_status visit_body(ply_walk *walk)
{
    for (int i = 0; i < walk->header.element_count; i++) {
        const ply_element *element = walk->element = &walk->header.elements[i];
        for (walk->row = 0; element->property_count && walk->row < element->count; walk->row++)
            IO_TRY(visit_row(walk));
    }
    return voxen_io_check_end(walk->cursor.at, walk->cursor.end, walk->error);
}

/* Refuses a count that the file cannot hold, before memory is taken for it. */
static voxen_status check_room(const ply_walk *walk, const ply_element *element)
{
    size_t row_size = 0;
    for (int i = 0; i < element->property_count; i++) {
        const ply_property *property = &element->properties[i];
        row_size +=
            walk->table.is_text
                ? 1
                : voxen_io_field_size(property->is_list ? property->length_type : property->type);
    }
    size_t left = (size_t)(walk->cursor.end - walk->cursor.at);
    if (row_size && (uint64_t)element->count > left / row_size)
        return io_damaged(walk->error,
                          "truncated: the header promises %" PRId64
                          " '%s' rows, but only %zu bytes follow",
                          element->count, element->name, left);
    return VOXEN_OK;
}

static voxen_status open_file(ply_walk *walk, io_bytes bytes)
{
    io_table *table = &walk->table;
    walk->cursor = voxen_io_cursor(bytes);
    IO_TRY(voxen_ply_parse_header(&walk->header, &walk->cursor, walk->error));
    *table = (io_table){walk->error, .is_text = walk->header.encoding == PLY_ASCII,
                        .big_endian = walk->header.encoding == PLY_BIG_ENDIAN};
    for (int i = 0; i < walk->header.element_count; i++) {
        const ply_element *element = &walk->header.elements[i];
        IO_TRY(check_room(walk, element));
        if (strcasecmp(element->name, "vertex") != 0)
            continue;
        if (walk->vertices)
            return io_damaged(walk->error, "the header has two 'vertex' elements");
        walk->vertices = element;
    }
    if (!walk->vertices)
        return io_damaged(walk->error, "the header has no 'vertex' element");
    for (int i = 0; i < walk->vertices->property_count; i++) {
        const ply_property *property = &walk->vertices->properties[i];
        /* Text has all the digits of survey coordinates even if it calls them floats. */
        const bool is_wide = table->is_text && voxen_io_axis_named(property->name) >= 0;
        IO_TRY(property->is_list
                   ? voxen_io_add_gap(table, property->name, 0)
                   : voxen_io_add_column(table, property->name,
                                         is_wide ? VOXEN_FIELD_F64 : property->type, 1));
    }
    return VOXEN_OK;
}

static voxen_status parse(ply_walk *walk, voxen_cloud *cloud)
{
    voxen_io_describe(cloud, "PLY, %s", voxen_ply_encoding_name(walk->header.encoding));
    IO_TRY(voxen_io_shape_cloud(&walk->table, cloud, walk->vertices->count));
    return visit_body(walk);
}

static voxen_status rewrite(ply_walk *walk, const voxen_cloud *cloud, FILE *stream)
{
    io_table *table = &walk->table;
    IO_TRY(voxen_io_match_cloud(table, cloud, NULL));
    if (walk->header.property_count + table->count - table->stored_count > PLY_MAX_PROPERTIES)
        return io_fail(walk->error, VOXEN_ERR_RANGE, "more than %d properties", PLY_MAX_PROPERTIES);
    walk->copier = (io_copier){stream, cloud->file.data};
    voxen_io_copy_to(&walk->copier, walk->vertices->declaration_end, 0);
    for (int i = table->stored_count; i < table->count; i++) {
        table->columns[i].type = ply_type_for(table->columns[i].type);
        fputs(voxen_io_line_end(cloud->file), stream);
        voxen_ply_print_property(stream, table->columns[i].name, table->columns[i].type);
    }
    IO_TRY(visit_body(walk));
    voxen_io_copy_to(&walk->copier, walk->cursor.end, 0);
    return VOXEN_OK;
}

/* Parses into `target` or, without one, rewrites to `stream`. */
static voxen_status work_on(const voxen_cloud *cloud, voxen_cloud *target, FILE *stream,
                            voxen_error *error)
{
    ply_walk *walk = calloc(1, sizeof *walk);
    if (!walk)
        return io_no_memory(error);
    walk->error = error;
    voxen_status status = open_file(walk, cloud->file);
    if (status == VOXEN_OK)
        status = target ? parse(walk, target) : rewrite(walk, cloud, stream);
    free(walk->table.columns);
    free(walk);
    return status;
}

voxen_status voxen_io_parse_ply(voxen_cloud *cloud, voxen_error *error)
{
    return work_on(cloud, cloud, NULL, error);
}

voxen_status voxen_io_rewrite_ply(FILE *stream, const void *content, voxen_error *error)
{
    return work_on(content, NULL, stream, error);
}
