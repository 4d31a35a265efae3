#include "words.h"

#include <errno.h>
#include <float.h>
#include <iconv.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_COUNT_DIGITS = 18, NUMBER_SIZE = 32 };

static bool is_space(char letter)
{
    return letter == ' ' || letter == '\t';
}

static bool is_line_end(char letter)
{
    return letter == '\n' || letter == '\r';
}

voxen_status voxen_io_to_utf8(io_bytes *converted, io_span text, const char *encoding,
                              voxen_error *error)
{
    size_t room = 2 * text.length;
    *converted = (io_bytes){calloc(room + 1, 1), 0};
    if (!converted->data)
        return io_no_memory(error);
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return io_fail(error, VOXEN_ERR_UNSUPPORTED, "cannot convert %s: %s", encoding,
                       strerror(errno));
    char *from = (char *)text.text, *to = converted->data;
    const bool is_whole = iconv(converter, &from, &text.length, &to, &room) != (size_t)-1;
    iconv_close(converter);
    converted->size = (size_t)(to - converted->data);
    return is_whole ? VOXEN_OK
                    : io_damaged(error, "truncated, or not %s as its start says", encoding);
}

io_cursor voxen_io_cursor(io_bytes bytes)
{
    static const char mark[] = "\xEF\xBB\xBF";
    size_t skipped = strncmp(bytes.data, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
    return (io_cursor){bytes.data + skipped, bytes.data + bytes.size, 1};
}

io_span voxen_io_word(io_cursor *cursor)
{
    while (cursor->at < cursor->end && is_space(*cursor->at))
        cursor->at++;
    const char *start = cursor->at;
    while (cursor->at < cursor->end && !is_space(*cursor->at) && !is_line_end(*cursor->at))
        cursor->at++;
    return (io_span){start, (size_t)(cursor->at - start)};
}

io_span voxen_io_line(io_cursor *cursor)
{
    const char *start = cursor->at;
    while (cursor->at < cursor->end && !is_line_end(*cursor->at))
        cursor->at++;
    io_span line = {start, (size_t)(cursor->at - start)};
    if (cursor->at < cursor->end)
        cursor->at += cursor->at[0] == '\r' && cursor->at[1] == '\n' ? 2 : 1;
    cursor->line++;
    return line;
}

void voxen_io_skip_blank_lines(io_cursor *cursor)
{
    for (; cursor->at < cursor->end; cursor->at++) {
        if (is_line_end(*cursor->at))
            cursor->line += cursor->at[0] == '\n' || cursor->at[1] != '\n';
        else if (!is_space(*cursor->at))
            return;
    }
}

const char *voxen_io_line_end(io_bytes bytes)
{
    const char *first = strpbrk(bytes.data, "\r\n");
    return !first || *first == '\n' ? "\n" : first[1] == '\n' ? "\r\n" : "\r";
}

bool voxen_io_word_is(io_span word, const char *text)
{
    return word.length == strlen(text) && strncasecmp(word.text, text, word.length) == 0;
}

bool voxen_io_parse_count(int64_t *count, io_span word)
{
    *count = 0;
    if (word.length == 0 || word.length > MAX_COUNT_DIGITS)
        return false;
    for (size_t i = 0; i < word.length; i++) {
        if (word.text[i] < '0' || word.text[i] > '9')
            return false;
        *count = *count * 10 + (word.text[i] - '0');
    }
    return true;
}

voxen_status voxen_io_parse_name(char name[IO_NAME_SIZE], io_span word, voxen_error *error)
{
    if (word.length == 0 || word.length >= IO_NAME_SIZE || memchr(word.text, 0, word.length))
        return io_damaged(error, "expected a name of 1 to %d letters", IO_NAME_SIZE - 1);
    memcpy(name, word.text, word.length);
    name[word.length] = '\0';
    return VOXEN_OK;
}

voxen_status voxen_io_check_end(const char *at, const char *end, voxen_error *error)
{
    for (const char *rest = at; rest < end; rest++)
        if (*rest && !is_space(*rest) && !is_line_end(*rest))
            return io_damaged(error,
                              "%zu bytes follow the rows that the header declares; its counts or "
                              "types are wrong",
                              (size_t)(end - at));
    return VOXEN_OK;
}

void voxen_io_copy_to(io_copier *copier, const char *at, size_t skipped)
{
    fwrite_unlocked(copier->copied, 1, (size_t)(at - copier->copied), copier->stream);
    copier->copied = at + skipped;
}

void voxen_io_print_number(FILE *stream, voxen_field_type type, uint64_t stored, char decimal_mark)
{
    char text[NUMBER_SIZE];
    double value = voxen_io_decode(type, stored);
    bool narrow = type == VOXEN_FIELD_F32;
    if (type == VOXEN_FIELD_U64 || type == VOXEN_FIELD_I64) {
        snprintf(text, sizeof text, type == VOXEN_FIELD_U64 ? "%" PRIu64 : "%" PRId64, stored);
    } else {
        for (int digits = narrow ? FLT_DIG : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
            snprintf(text, sizeof text, "%.*g", digits, value);
            if (isnan(value) || (narrow ? strtof(text, NULL) : strtod(text, NULL)) == value)
                break;
        }
    }
    char *point = strchr(text, '.');
    if (point)
        *point = decimal_mark;
    fputs_unlocked(text, stream);
}

void voxen_io_print_name(FILE *stream, const char *name)
{
    for (; *name; name++)
        fputc(is_space(*name) || is_line_end(*name) ? '_' : *name, stream);
}
