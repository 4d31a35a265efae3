/* Lines, words and numbers in text that is followed by a zero byte. */
#ifndef VOXEN_IO_WORDS_H
#define VOXEN_IO_WORDS_H

#include "table.h"

enum { IO_MAX_QUOTE = 40 };

typedef struct io_span {
    const char *text;
    size_t length;
} io_span;

/* The arguments of a "%.*s" that quotes a span. */
#define IO_QUOTE(span)                                                                             \
    ((span).length < IO_MAX_QUOTE ? (int)(span).length : IO_MAX_QUOTE), (span).text

typedef struct io_cursor {
    const char *at;
    const char *end;
    int64_t line; /* Of `at`, from 1. */
} io_cursor;

/* Converts text with iconv(). The caller frees `converted`, even after a failure. */
voxen_status voxen_io_to_utf8(io_bytes *converted, io_span text, const char *encoding,
                              voxen_error *error);

/* Starts after a UTF-8 byte-order mark. */
io_cursor voxen_io_cursor(io_bytes bytes);

/* The next word of this line. It is empty at the end of the line. */
io_span voxen_io_word(io_cursor *cursor);

/* The rest of the line, without its LF, CRLF or CR. The cursor moves to the next line. */
io_span voxen_io_line(io_cursor *cursor);

/* Moves to the first word of the next line that has one, or to the end. */
void voxen_io_skip_blank_lines(io_cursor *cursor);

/* The line end that the text uses first. */
const char *voxen_io_line_end(io_bytes bytes);

bool voxen_io_word_is(io_span word, const char *text); /* In any letter case. */
bool voxen_io_parse_count(int64_t *count, io_span word);
voxen_status voxen_io_parse_name(char name[IO_NAME_SIZE], io_span word, voxen_error *error);

/* Fails unless the rest is white space and zero bytes, which some writers pad with. */
voxen_status voxen_io_check_end(const char *at, const char *end, voxen_error *error);

/* Copies a kept text to a stream, leaving gaps for what is written in between. */
typedef struct io_copier {
    FILE *stream;
    const char *copied;
} io_copier;

/* Copies up to `at`, and leaves out the `skipped` bytes there. */
void voxen_io_copy_to(io_copier *copier, const char *at, size_t skipped);

/* In the fewest digits that give the same value again. */
void voxen_io_print_number(FILE *stream, voxen_field_type type, uint64_t stored, char decimal_mark);

/* With underscores for the white space that a header of words cannot hold. */
void voxen_io_print_name(FILE *stream, const char *name);

#endif
