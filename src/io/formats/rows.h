/* Rows of text: one point per line, in cells. */
#ifndef VOXEN_IO_ROWS_H
#define VOXEN_IO_ROWS_H

#include "words.h"

enum { IO_MAX_CELLS = IO_MAX_COLUMNS + 1 };

typedef struct io_rows {
    io_cursor start;
    char separator;  /* A space stands for any run of spaces and tabs. */
    io_span header;  /* Skipped where it comes again, as in files that were joined. */
    bool has_counts; /* Lines of one number count the points after them, as in PTS. */

    /* The first line with a decimal point, and with a decimal comma. Reading sets them. */
    int64_t point_line, comma_line;
    io_span cells[IO_MAX_CELLS];
} io_rows;

/* Returns the number of cells, which are trimmed but keep their quotes. */
int voxen_io_split(io_span cells[IO_MAX_CELLS], io_span line, char separator);

io_span voxen_io_unquote(io_span cell);

/* The next line, with those after it that a quoted cell runs over. It overwrites `cells`. */
io_span voxen_io_record(io_cursor *cursor, io_span cells[IO_MAX_CELLS], char separator);

/* Whether a comment could as well start with a point's name, such as #12. */
bool voxen_io_may_be_a_name(io_span comment);

/* Whether it is blank, has only separators, or is a comment. */
bool voxen_io_holds_no_point(io_span line);

/* Takes a decimal point or comma. `mark`, which may be null, gets that or 0. */
bool voxen_io_parse_number(double *value, char *mark, io_span cell);

/* Whether it is empty or a word such as NA, which reads as NaN. */
bool voxen_io_is_missing(io_span cell);

typedef void io_row_visitor(void *user, const io_table *table, const io_span *cells, int64_t line);

/* Checks the shape of every row and counts them. `visit` may be null. */
voxen_status voxen_io_survey_rows(const io_table *table, io_rows *rows, int64_t *points,
                                  io_row_visitor *visit, void *user);

/* `points` comes from the survey. */
voxen_status voxen_io_read_rows(io_table *table, io_rows *rows, voxen_cloud *cloud, int64_t points);

/* Copies on to the end of the file. */
voxen_status voxen_io_rewrite_rows(const io_table *table, io_rows *rows, io_copier *copier);

#endif
