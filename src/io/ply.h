/* The header of a PLY file, and the text cursor that also reads an ASCII body. */
#ifndef VOXEN_IO_PLY_H
#define VOXEN_IO_PLY_H

#include "formats.h"

enum { PLY_MAX_ELEMENTS = 64, PLY_MAX_PROPERTIES = 1024, PLY_NAME_SIZE = 256, PLY_MAX_QUOTE = 40 };

typedef enum ply_encoding { PLY_ASCII, PLY_LITTLE_ENDIAN, PLY_BIG_ENDIAN } ply_encoding;

typedef struct ply_property {
    char name[PLY_NAME_SIZE];
    voxen_field_type type;
    bool is_list;
    voxen_field_type length_type;

    /* Where the reader puts the values, if anywhere: every third double, or a field. */
    double *axis;
    const voxen_field *field;
} ply_property;

typedef struct ply_element {
    char name[PLY_NAME_SIZE];
    int64_t count;
    int property_count;
    ply_property *properties;
} ply_element;

typedef struct ply_header {
    ply_encoding encoding;
    int element_count;
    ply_element elements[PLY_MAX_ELEMENTS];
    int property_count;
    ply_property properties[PLY_MAX_PROPERTIES];
} ply_header;

typedef struct ply_cursor {
    const char *at;
    const char *end;
    int64_t line;
} ply_cursor;

typedef struct ply_word {
    const char *text;
    size_t length; /* 0 at the end of the line. */
} ply_word;

/* The arguments of a "%.*s" that quotes a word. */
#define PLY_QUOTE(word)                                                                            \
    ((word).length < PLY_MAX_QUOTE ? (int)(word).length : PLY_MAX_QUOTE), (word).text

ply_word voxen_ply_word(ply_cursor *cursor);

/* Moves to the first word of the next line that has one, or to the end. */
void voxen_ply_skip_blank_lines(ply_cursor *cursor);

/* `header` starts zeroed. Leaves the cursor at the body. */
voxen_status voxen_ply_parse_header(ply_header *header, ply_cursor *cursor, voxen_error *error);

const char *voxen_ply_type_name(voxen_field_type type);

#endif
