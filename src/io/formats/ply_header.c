#include "ply.h"

#include <inttypes.h>
#include <string.h>

static const char *const type_names[][2] = {
    [VOXEN_FIELD_I8] = {"char", "int8"},      [VOXEN_FIELD_U8] = {"uchar", "uint8"},
    [VOXEN_FIELD_I16] = {"short", "int16"},   [VOXEN_FIELD_U16] = {"ushort", "uint16"},
    [VOXEN_FIELD_I32] = {"int", "int32"},     [VOXEN_FIELD_U32] = {"uint", "uint32"},
    [VOXEN_FIELD_F32] = {"float", "float32"}, [VOXEN_FIELD_F64] = {"double", "float64"},
};

static const char *const encoding_names[] = {
    [PLY_ASCII] = "ascii",
    [PLY_LITTLE_ENDIAN] = "binary_little_endian",
    [PLY_BIG_ENDIAN] = "binary_big_endian",
};

const char *voxen_ply_type_name(voxen_field_type type)
{
    return type_names[type][0];
}

const char *voxen_ply_encoding_name(ply_encoding encoding)
{
    return encoding_names[encoding];
}

void voxen_ply_print_property(FILE *stream, const char *name, voxen_field_type type)
{
    fprintf(stream, "property %s ", voxen_ply_type_name(type));
    voxen_io_print_name(stream, name);
}

static voxen_status parse_type(voxen_field_type *type, io_span word, voxen_error *error)
{
    for (int i = 0; i < COUNT_OF(type_names); i++) {
        if (voxen_io_word_is(word, type_names[i][0]) || voxen_io_word_is(word, type_names[i][1])) {
            *type = (voxen_field_type)i;
            return VOXEN_OK;
        }
    }
    return io_damaged(error, "'%.*s' is not a PLY type", IO_QUOTE(word));
}

static voxen_status parse_format(ply_header *header, io_cursor *cursor, voxen_error *error)
{
    io_span word = voxen_io_word(cursor);
    io_span version = voxen_io_word(cursor);
    for (int i = 0; i < COUNT_OF(encoding_names); i++) {
        if (!voxen_io_word_is(word, encoding_names[i]))
            continue;
        header->encoding = (ply_encoding)i;
        if (!voxen_io_word_is(version, "1.0") && !voxen_io_word_is(version, "1"))
            return io_damaged(error, "the PLY version is '%.*s', not 1.0", IO_QUOTE(version));
        return VOXEN_OK;
    }
    return io_damaged(error, "'%.*s' is not a PLY encoding", IO_QUOTE(word));
}

static voxen_status parse_element(ply_header *header, io_cursor *cursor, voxen_error *error)
{
    if (header->element_count == PLY_MAX_ELEMENTS)
        return io_damaged(error, "more than %d elements", PLY_MAX_ELEMENTS);
    ply_element *element = &header->elements[header->element_count++];
    element->properties = header->properties + header->property_count;
    IO_TRY(voxen_io_parse_name(element->name, voxen_io_word(cursor), error));

    io_span count = voxen_io_word(cursor);
    if (!voxen_io_parse_count(&element->count, count))
        return io_damaged(error, "'%.*s' is not a possible count", IO_QUOTE(count));
    return VOXEN_OK;
}

static voxen_status parse_property(ply_header *header, io_cursor *cursor, voxen_error *error)
{
    if (header->element_count == 0)
        return io_damaged(error, "a property comes before any element");
    if (header->property_count == PLY_MAX_PROPERTIES)
        return io_damaged(error, "more than %d properties", PLY_MAX_PROPERTIES);
    ply_property *property = &header->properties[header->property_count++];
    header->elements[header->element_count - 1].property_count++;

    io_span word = voxen_io_word(cursor);
    property->is_list = voxen_io_word_is(word, "list");
    if (property->is_list) {
        IO_TRY(parse_type(&property->length_type, voxen_io_word(cursor), error));
        word = voxen_io_word(cursor);
    }
    IO_TRY(parse_type(&property->type, word, error));
    IO_TRY(voxen_io_parse_name(property->name, voxen_io_word(cursor), error));
    header->elements[header->element_count - 1].declaration_end = cursor->at;
    return VOXEN_OK;
}

static voxen_status parse_line(ply_header *header, io_span keyword, io_cursor *cursor,
                               voxen_error *error)
{
    if (voxen_io_word_is(keyword, "format"))
        IO_TRY(parse_format(header, cursor, error));
    else if (voxen_io_word_is(keyword, "element"))
        IO_TRY(parse_element(header, cursor, error));
    else if (voxen_io_word_is(keyword, "property"))
        IO_TRY(parse_property(header, cursor, error));
    else if (voxen_io_word_is(keyword, "comment") || voxen_io_word_is(keyword, "obj_info"))
        while (cursor->at < cursor->end && *cursor->at != '\n' && *cursor->at != '\r')
            cursor->at++;
    else if (!voxen_io_word_is(keyword, "end_header"))
        return io_damaged(error, "'%.*s' is not a PLY keyword", IO_QUOTE(keyword));

    io_span extra = voxen_io_word(cursor);
    return extra.length ? io_damaged(error, "unexpected '%.*s'", IO_QUOTE(extra)) : VOXEN_OK;
}

static voxen_status parse_magic(io_cursor *cursor, voxen_error *error)
{
    if (strncmp(cursor->at, "\xFF\xFE", 2) == 0 || strncmp(cursor->at, "\xFE\xFF", 2) == 0)
        return io_damaged(error, "the text is UTF-16, which PLY does not allow; save it as UTF-8");
    voxen_io_skip_blank_lines(cursor);
    if (!voxen_io_word_is(voxen_io_word(cursor), "ply") || voxen_io_word(cursor).length)
        return io_damaged(error, "not a PLY file: its first line is not 'ply'");
    return VOXEN_OK;
}

voxen_status voxen_ply_parse_header(ply_header *header, io_cursor *cursor, voxen_error *error)
{
    IO_TRY(parse_magic(cursor, error));
    /* A binary body may start with the byte '\n', which a lone '\r' must not swallow. */
    bool lone_returns = cursor->at[0] == '\r' && cursor->at[1] != '\n';

    bool has_format = false;
    io_span keyword;
    do {
        voxen_io_skip_blank_lines(cursor);
        keyword = voxen_io_word(cursor);
        has_format |= voxen_io_word_is(keyword, "format");
        voxen_status status = parse_line(header, keyword, cursor, error);
        if (status == VOXEN_OK)
            continue;
        if (cursor->at == cursor->end)
            return io_damaged(error, "truncated: the header ends before 'end_header'");
        return io_damaged(error, "line %" PRId64 ": %s", cursor->line, error ? error->message : "");
    } while (!voxen_io_word_is(keyword, "end_header"));

    if (!has_format)
        return io_damaged(error, "the header has no 'format' line");
    if (header->encoding != PLY_ASCII && cursor->at < cursor->end)
        cursor->at += !lone_returns && cursor->at[0] == '\r' && cursor->at[1] == '\n' ? 2 : 1;
    return VOXEN_OK;
}
