/* The header of a PLY file. */
#ifndef VOXEN_IO_PLY_H
#define VOXEN_IO_PLY_H

#include "words.h"

enum { PLY_MAX_ELEMENTS = 64, PLY_MAX_PROPERTIES = 1024 };

typedef enum ply_encoding { PLY_ASCII, PLY_LITTLE_ENDIAN, PLY_BIG_ENDIAN } ply_encoding;

typedef struct ply_property {
    char name[IO_NAME_SIZE];
    voxen_field_type type;
    bool is_list;
    voxen_field_type length_type;
} ply_property;

typedef struct ply_element {
    char name[IO_NAME_SIZE];
    int64_t count;
    int property_count;
    ply_property *properties;
    const char *declaration_end; /* Of its last property. */
} ply_element;

typedef struct ply_header {
    ply_encoding encoding;
    int element_count;
    ply_element elements[PLY_MAX_ELEMENTS];
    int property_count;
    ply_property properties[PLY_MAX_PROPERTIES];
} ply_header;

/* `header` starts zeroed. Leaves the cursor at the body. */
voxen_status voxen_ply_parse_header(ply_header *header, io_cursor *cursor, voxen_error *error);

const char *voxen_ply_encoding_name(ply_encoding encoding);
const char *voxen_ply_type_name(voxen_field_type type);

/* PLY has no 64-bit integers. */
static inline voxen_field_type ply_type_for(voxen_field_type type)
{
    return type == VOXEN_FIELD_I64 || type == VOXEN_FIELD_U64 ? VOXEN_FIELD_F64 : type;
}

/* Without a line end. */
void voxen_ply_print_property(FILE *stream, const char *name, voxen_field_type type);

#endif
