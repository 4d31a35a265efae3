#include "ply.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum { MAX_COUNT_DIGITS = 18 };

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

static bool is_space(char letter)
{
    return letter == ' ' || letter == '\t';
}

static bool is_line_end(char letter)
{
    return letter == '\n' || letter == '\r';
}

ply_word voxen_ply_word(ply_cursor *cursor)
{
    while (cursor->at < cursor->end && is_space(*cursor->at))
        cursor->at++;
    const char *start = cursor->at;
    while (cursor->at < cursor->end && !is_space(*cursor->at) && !is_line_end(*cursor->at))
        cursor->at++;
    return (ply_word){start, (size_t)(cursor->at - start)};
}

void voxen_ply_skip_blank_lines(ply_cursor *cursor)
{
    for (; cursor->at < cursor->end; cursor->at++) {
        if (is_line_end(*cursor->at))
            cursor->line += cursor->at[0] == '\n' || cursor->at[1] != '\n';
        else if (!is_space(*cursor->at))
            return;
    }
}

static bool word_is(ply_word word, const char *text)
{
    return word.length == strlen(text) && strncasecmp(word.text, text, word.length) == 0;
}

static voxen_status parse_name(char name[PLY_NAME_SIZE], ply_word word, voxen_error *error)
{
    if (word.length == 0 || word.length >= PLY_NAME_SIZE || memchr(word.text, 0, word.length))
        return io_damaged(error, "expected a name of 1 to %d letters", PLY_NAME_SIZE - 1);
    memcpy(name, word.text, word.length);
    return VOXEN_OK;
}

static voxen_status parse_type(voxen_field_type *type, ply_word word, voxen_error *error)
{
    for (int i = 0; i < COUNT_OF(type_names); i++) {
        if (word_is(word, type_names[i][0]) || word_is(word, type_names[i][1])) {
            *type = (voxen_field_type)i;
            return VOXEN_OK;
        }
    }
    return io_damaged(error, "'%.*s' is not a PLY type", PLY_QUOTE(word));
}

static voxen_status parse_format(ply_header *header, ply_cursor *cursor, voxen_error *error)
{
    ply_word word = voxen_ply_word(cursor);
    ply_word version = voxen_ply_word(cursor);
    for (int i = 0; i < COUNT_OF(encoding_names); i++) {
        if (!word_is(word, encoding_names[i]))
            continue;
        header->encoding = (ply_encoding)i;
        if (!word_is(version, "1.0") && !word_is(version, "1"))
            return io_damaged(error, "the PLY version is '%.*s', not 1.0", PLY_QUOTE(version));
        return VOXEN_OK;
    }
    return io_damaged(error, "'%.*s' is not a PLY encoding", PLY_QUOTE(word));
}

static voxen_status parse_element(ply_header *header, ply_cursor *cursor, voxen_error *error)
{
    if (header->element_count == PLY_MAX_ELEMENTS)
        return io_damaged(error, "more than %d elements", PLY_MAX_ELEMENTS);
    ply_element *element = &header->elements[header->element_count++];
    element->properties = header->properties + header->property_count;
    IO_TRY(parse_name(element->name, voxen_ply_word(cursor), error));

    ply_word count = voxen_ply_word(cursor);
    if (!count.length || count.length > MAX_COUNT_DIGITS ||
        strspn(count.text, "0123456789") != count.length)
        return io_damaged(error, "'%.*s' is not a possible count", PLY_QUOTE(count));
    for (size_t i = 0; i < count.length; i++)
        element->count = element->count * 10 + (count.text[i] - '0');
    return VOXEN_OK;
}

static voxen_status parse_property(ply_header *header, ply_cursor *cursor, voxen_error *error)
{
    if (header->element_count == 0)
        return io_damaged(error, "a property comes before any element");
    if (header->property_count == PLY_MAX_PROPERTIES)
        return io_damaged(error, "more than %d properties", PLY_MAX_PROPERTIES);
    ply_property *property = &header->properties[header->property_count++];
    header->elements[header->element_count - 1].property_count++;

    ply_word word = voxen_ply_word(cursor);
    property->is_list = word_is(word, "list");
    if (property->is_list) {
        IO_TRY(parse_type(&property->length_type, voxen_ply_word(cursor), error));
        word = voxen_ply_word(cursor);
    }
    IO_TRY(parse_type(&property->type, word, error));
    return parse_name(property->name, voxen_ply_word(cursor), error);
}

static voxen_status parse_line(ply_header *header, ply_word keyword, ply_cursor *cursor,
                               voxen_error *error)
{
    if (word_is(keyword, "format"))
        IO_TRY(parse_format(header, cursor, error));
    else if (word_is(keyword, "element"))
        IO_TRY(parse_element(header, cursor, error));
    else if (word_is(keyword, "property"))
        IO_TRY(parse_property(header, cursor, error));
    else if (word_is(keyword, "comment") || word_is(keyword, "obj_info"))
        while (cursor->at < cursor->end && !is_line_end(*cursor->at))
            cursor->at++;
    else if (!word_is(keyword, "end_header"))
        return io_damaged(error, "'%.*s' is not a PLY keyword", PLY_QUOTE(keyword));

    ply_word extra = voxen_ply_word(cursor);
    return extra.length ? io_damaged(error, "unexpected '%.*s'", PLY_QUOTE(extra)) : VOXEN_OK;
}

static voxen_status parse_magic(ply_cursor *cursor, voxen_error *error)
{
    static const char utf8_mark[] = "\xEF\xBB\xBF";
    if (strncmp(cursor->at, "\xFF\xFE", 2) == 0 || strncmp(cursor->at, "\xFE\xFF", 2) == 0)
        return io_damaged(error, "the text is UTF-16, which PLY does not allow; save it as UTF-8");
    if (strncmp(cursor->at, utf8_mark, strlen(utf8_mark)) == 0)
        cursor->at += strlen(utf8_mark);
    voxen_ply_skip_blank_lines(cursor);
    if (!word_is(voxen_ply_word(cursor), "ply") || voxen_ply_word(cursor).length)
        return io_damaged(error, "not a PLY file: its first line is not 'ply'");
    return VOXEN_OK;
}

voxen_status voxen_ply_parse_header(ply_header *header, ply_cursor *cursor, voxen_error *error)
{
    IO_TRY(parse_magic(cursor, error));
    /* A binary body may start with the byte '\n', which a lone '\r' must not swallow. */
    bool lone_returns = cursor->at[0] == '\r' && cursor->at[1] != '\n';

    bool has_format = false;
    ply_word keyword;
    do {
        voxen_ply_skip_blank_lines(cursor);
        keyword = voxen_ply_word(cursor);
        has_format |= word_is(keyword, "format");
        voxen_status status = parse_line(header, keyword, cursor, error);
        if (status == VOXEN_OK)
            continue;
        if (cursor->at == cursor->end)
            return io_damaged(error, "truncated: the header ends before 'end_header'");
        return io_damaged(error, "line %" PRId64 ": %s", cursor->line, error ? error->message : "");
    } while (!word_is(keyword, "end_header"));

    if (!has_format)
        return io_damaged(error, "the header has no 'format' line");
    if (header->encoding != PLY_ASCII && cursor->at < cursor->end)
        cursor->at += !lone_returns && cursor->at[0] == '\r' && cursor->at[1] == '\n' ? 2 : 1;
    return VOXEN_OK;
}
