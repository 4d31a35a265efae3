/* The columns of a file, and how their values go into a cloud and back.
 *
 * A format lists its columns, and then reads or rewrites its rows through them. Rewriting starts
 * from the stored value, so whatever the cloud has not changed keeps its bytes.
 */
#ifndef VOXEN_IO_TABLE_H
#define VOXEN_IO_TABLE_H

#include "formats.h"

enum { IO_NAME_SIZE = 256, IO_MAX_COLUMNS = 4096 };

typedef struct io_column {
    char title[IO_NAME_SIZE]; /* What the file calls it. Empty for the later parts of an array. */
    char name[IO_NAME_SIZE];  /* An axis, or the field that it gives. Empty for neither. */
    voxen_field_type type;    /* As stored. */
    size_t at;                /* Its first byte in a record, or its cell in a line of text. */
    bool big_endian;
    bool is_half;     /* The stored u16 is a 16-bit float, and gives an f32 field. */
    bool has_no_data; /* The file marks a missing value by storing `no_data`. */
    uint64_t no_data;
    int shift, bits;      /* If there are bits, it is that part of the stored value. */
    double scale, offset; /* If there is a scale, it is the stored value * scale + offset. */

    double *axis; /* Where the values are: every third double, or a field. */
    const voxen_field *field;
} io_column;

/* Starts zeroed but for the first three members. The owner frees `columns`. */
typedef struct io_table {
    voxen_error *error;
    bool is_text;
    bool big_endian; /* Of the columns that are added next. */
    io_column *columns;
    int count;
    size_t width;     /* Bytes or cells per row. */
    int stored_count; /* The two above, without the columns for added fields. */
    size_t stored_width;
} io_table;

/* Appends `count` values, which give the field `title` or else the fields title_0 and so on. */
voxen_status voxen_io_add_column(io_table *table, const char *title, voxen_field_type type,
                                 int64_t count);

/* Appends `width` bytes or cells that give no field. */
voxen_status voxen_io_add_gap(io_table *table, const char *title, int64_t width);

/* Gives bits of the latest column a field. The first call replaces the column's own field. */
voxen_status voxen_io_add_bits(io_table *table, const char *name, int shift, int bits);

/* Appends `count` columns of a file that names none: as the user called them, or else x, y, z,
 * then the comma-separated `usual` names, then column3 and so on. */
voxen_status voxen_io_add_unnamed(io_table *table, const voxen_cloud *cloud, const char *usual,
                                  voxen_field_type type, int64_t count);

/* For reading: gives the cloud its points and fields. The file must be known to hold as many. */
voxen_status voxen_io_shape_cloud(io_table *table, voxen_cloud *cloud, int64_t points);

/* For rewriting: finds each column's field, and appends a column for each added field. */
voxen_status voxen_io_match_cloud(io_table *table, const voxen_cloud *cloud,
                                  const voxen_field_type *only_type);

/* A stored value is held as its bytes, in the low end of a word. */
uint64_t voxen_io_load(const io_column *column, const char *bytes);
void voxen_io_store(const io_column *column, char *bytes, uint64_t stored);
double voxen_io_decode(voxen_field_type type, uint64_t stored);
bool voxen_io_encode(voxen_field_type type, uint64_t *stored, double value);

/* Puts a stored value into the cloud. */
void voxen_io_take(const io_column *column, int64_t point, uint64_t stored);

/* Brings a stored value up to date with the cloud. */
voxen_status voxen_io_give(const io_column *column, int64_t point, uint64_t *stored,
                           voxen_error *error);

/* half.c */

double voxen_io_from_half(uint64_t stored);

/* Rounds fractions. Returns false for a value that is too large, or a whole one that would change.
 */
bool voxen_io_to_half(uint64_t *stored, double value);

/* scan_layout.c */

bool voxen_io_is_plausible_scan(io_bytes file, int width);

/* records.c: rows of bytes */

/* Refuses a count that `size` bytes cannot hold, before memory is taken for it. */
voxen_status voxen_io_check_room(const io_table *table, uint64_t points, size_t size);

voxen_status voxen_io_read_records(io_table *table, voxen_cloud *cloud, const char *records,
                                   int64_t points);
voxen_status voxen_io_rewrite_records(const io_table *table, FILE *stream, const char *records,
                                      int64_t points);

/* Copies between records and the layout that has one titled column after the other. */
void voxen_io_transpose(const io_table *table, char *to, const char *from, int64_t points,
                        bool to_records);

#endif
