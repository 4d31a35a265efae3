/* What the parts of the reader of XYZ, CSV, PTS and TXT share. */
#ifndef VOXEN_IO_TEXT_H
#define VOXEN_IO_TEXT_H

#include "rows.h"

#define NAME_THE_COLUMNS "name the columns, as with --columns x,y,z,label"

/* In the order of their claim to a line that several could split. */
#define TEXT_SEPARATORS "\t;|, "

typedef struct text_file {
    const voxen_cloud *cloud;
    io_table table;
    io_rows rows;
    int width; /* Of the first point. */
    int64_t points;
    int64_t header_line; /* 0 if there is none. */
    char header_separator;
    bool has_row_names;     /* The first column has no heading. */
    int axes[IO_AXES];      /* The cells that the header calls x, y and z, if it does. */
    io_span below_header;   /* A line between it and the points, which may give units. */
    const char *header_end; /* Of its last name. */
} text_file;

/* text_header.c */

/* Finds the separator, the header and the first point, which it leaves in rows.cells. */
voxen_status voxen_text_find_points(text_file *file);

/* Returns the number of names. */
int voxen_text_split_header(io_span *cells, io_span line, char separator);

/* A header's cell without its quotes, and without a unit such as "(m)". */
io_span voxen_text_name(io_span cell);

/* Needs the table's columns. */
void voxen_text_find_units(text_file *file, voxen_cloud_source *source);

/* text_columns.c */

/* Counts the points, and takes the field from each column that is not all numbers. `target`, which
 * may be null, learns why. */
voxen_status voxen_text_survey(text_file *file, voxen_cloud *target);

#endif
