#include "rows.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { NUMBER_SIZE = 96, END_OF_DOS_FILE = 0x1A, MAX_LINES_OF_A_ROW = 100 };

static bool is_padding(char letter, char separator)
{
    return letter == ' ' || (letter == '\t' && separator != '\t');
}

static bool separates(char letter, char separator)
{
    return separator == ' ' ? is_padding(letter, separator) : letter == separator;
}

int voxen_io_split(io_span cells[IO_MAX_CELLS], io_span line, char separator)
{
    const char *at = line.text, *end = at + line.length;
    int count = 0;
    for (bool more = true; more && count < IO_MAX_CELLS; at++) {
        while (at < end && is_padding(*at, separator))
            at++;
        if (at == end && separator == ' ')
            break;
        const char *start = at;
        const bool may_quote = at < end && *at == '"';
        for (bool quoted = false; at < end && (quoted || !separates(*at, separator)); at++)
            quoted ^= may_quote && *at == '"';
        const char *stop = at;
        while (stop > start && is_padding(stop[-1], separator))
            stop--;
        cells[count++] = (io_span){start, (size_t)(stop - start)};
        more = at < end;
    }
    return count;
}

io_span voxen_io_unquote(io_span cell)
{
    if (cell.length >= 2 && cell.text[0] == '"' && cell.text[cell.length - 1] == '"')
        cell = (io_span){cell.text + 1, cell.length - 2};
    while (cell.length && cell.text[0] == ' ')
        cell.text++, cell.length--;
    while (cell.length && cell.text[cell.length - 1] == ' ')
        cell.length--;
    return cell;
}

static bool starts_with_spreadsheet_error(const char *text)
{
    static const char *const errors[] = {"#N/A",  "#DIV/0!", "#VALUE!", "#REF!",
                                         "#NUM!", "#NAME?",  "#NULL!",  "#SPILL!"};
    for (int i = 0; text[0] == '#' && i < COUNT_OF(errors); i++)
        if (strncmp(text, errors[i], strlen(errors[i])) == 0)
            return true;
    return false;
}

bool voxen_io_holds_no_point(io_span line)
{
    size_t indent = strspn(line.text, " \t");
    if (line.text[indent] == '#' || strncmp(line.text + indent, "//", 2) == 0)
        return !starts_with_spreadsheet_error(line.text + indent);
    for (size_t i = indent; i < line.length; i++)
        if (line.text[i] != END_OF_DOS_FILE && !strchr(" \t,;|\"", line.text[i]))
            return false;
    return true;
}

bool voxen_io_parse_number(double *value, char *mark, io_span cell)
{
    cell = voxen_io_unquote(cell);
    if (cell.length == 0 || cell.length >= NUMBER_SIZE)
        return false;
    char text[NUMBER_SIZE], found = 0, *end;
    for (size_t i = 0; i < cell.length; i++) {
        text[i] = cell.text[i];
        if (text[i] == '.' || text[i] == ',')
            found = text[i], text[i] = '.';
    }
    text[cell.length] = '\0';
    *value = strtod(text, &end);
    if (mark)
        *mark = found;
    return end == text + cell.length;
}

bool voxen_io_is_missing(io_span cell)
{
    static const char *const words[] = {"", "-", "NA", "N/A", "null", "none"};
    for (int i = 0; i < COUNT_OF(words); i++)
        if (voxen_io_word_is(voxen_io_unquote(cell), words[i]))
            return true;
    return starts_with_spreadsheet_error(voxen_io_unquote(cell).text);
}

static bool is_open(io_span cell)
{
    bool is_quoted = false;
    for (size_t i = 0; i < cell.length && cell.text[0] == '"'; i++)
        is_quoted ^= cell.text[i] == '"';
    return is_quoted;
}

/* A bit for each of the first cells that is a number. */
static uint64_t find_numbers(const io_span *cells, int count)
{
    uint64_t numbers = 0;
    double value;
    for (int i = 0; i < count && i < 64; i++)
        numbers |= (uint64_t)voxen_io_parse_number(&value, NULL, cells[i]) << i;
    return numbers;
}

io_span voxen_io_record(io_cursor *cursor, io_span cells[IO_MAX_CELLS], char separator)
{
    const io_span line = voxen_io_line(cursor);
    if (!memchr(line.text, '"', line.length) || voxen_io_holds_no_point(line))
        return line;
    const int count = voxen_io_split(cells, line, separator);
    if (!is_open(cells[count - 1]))
        return line;
    const uint64_t numbers = find_numbers(cells, count);
    for (io_cursor rest = *cursor;
         rest.at < rest.end && rest.line - cursor->line < MAX_LINES_OF_A_ROW;) {
        /* A stray quote, or a ditto mark, must not swallow the points after it. */
        const io_span next = voxen_io_line(&rest);
        const uint64_t shared =
            numbers & find_numbers(cells, voxen_io_split(cells, next, separator));
        if (__builtin_popcountll(shared) >= IO_AXES)
            break;
        const io_span joined = {line.text, (size_t)(next.text - line.text) + next.length};
        if (is_open(cells[voxen_io_split(cells, joined, separator) - 1]))
            continue;
        if (cells[count - 1].text[cells[count - 1].length - 1] != '"')
            break;
        *cursor = rest;
        return joined;
    }
    return line;
}

bool voxen_io_may_be_a_name(io_span comment)
{
    return comment.length > 1 && comment.text[0] == '#' && comment.text[1] != ' ';
}

typedef struct walk {
    const io_table *table;
    io_rows *rows;
    io_cursor cursor;
    int64_t line; /* Of the row in `rows->cells`. */
    int64_t promised, found;
} walk;

static walk start_walk(const io_table *table, io_rows *rows)
{
    return (walk){table, rows, rows->start, .promised = -1};
}

static voxen_status check_promise(const walk *at)
{
    if (at->promised >= 0 && at->promised != at->found)
        return io_damaged(at->table->error,
                          "%sa count promises %" PRId64 " points, but %" PRId64 " follow it",
                          at->promised > at->found ? "truncated: " : "", at->promised, at->found);
    return VOXEN_OK;
}

static voxen_status check_cells(const walk *at, int count, size_t width)
{
    while ((size_t)count > width && voxen_io_unquote(at->rows->cells[count - 1]).length == 0)
        count--;
    if ((size_t)count == width)
        return VOXEN_OK;
    bool is_cut = (size_t)count < width && at->cursor.at == at->cursor.end;
    bool may_be_split = (size_t)count > width && at->rows->separator == ',';
    return io_damaged(at->table->error, "%sline %" PRId64 " has %d value%s, not %zu%s",
                      is_cut ? "truncated: " : "", at->line, count, count == 1 ? "" : "s", width,
                      may_be_split ? "; commas cannot both separate values and stand in them, as "
                                     "decimal marks or thousands separators"
                      : at->found == 1 && (size_t)count == width + 1
                          ? "; if a column has no heading, name them all with --columns"
                          : "");
}

/* Leaving out a point whose name starts like a comment would go unnoticed. */
static voxen_status check_comment(const walk *at, io_span line, size_t width)
{
    const io_table *table = at->table;
    if (!voxen_io_may_be_a_name(line) || voxen_io_axis_named(table->columns[0].name) >= 0 ||
        (size_t)voxen_io_split(at->rows->cells, line, at->rows->separator) < width)
        return VOXEN_OK;
    double value;
    for (const io_column *column = table->columns; column < table->columns + table->count; column++)
        if (voxen_io_axis_named(column->name) >= 0 &&
            !voxen_io_parse_number(&value, NULL, at->rows->cells[column->at]))
            return VOXEN_OK;
    return io_damaged(table->error,
                      "line %" PRId64 ", '%.*s', could be a point or a comment; quote the point's "
                      "name, or put a space after the # of a comment",
                      at->line, IO_QUOTE(line));
}

/* Splits the next row, or sets `ended`. */
static voxen_status next_row(walk *at, size_t width, bool *ended)
{
    io_rows *rows = at->rows;
    *ended = false;
    while (at->cursor.at < at->cursor.end) {
        at->line = at->cursor.line;
        io_span line = voxen_io_record(&at->cursor, rows->cells, rows->separator);
        if (voxen_io_holds_no_point(line)) {
            IO_TRY(check_comment(at, line, width));
            continue;
        }
        if (line.length == rows->header.length &&
            !memcmp(line.text, rows->header.text, line.length))
            continue;
        int count = voxen_io_split(rows->cells, line, rows->separator);
        int64_t promised;
        if (!rows->has_counts || count != 1 || !voxen_io_parse_count(&promised, rows->cells[0])) {
            at->found++;
            return check_cells(at, count, width);
        }
        IO_TRY(check_promise(at));
        at->promised = promised;
        at->found = 0;
    }
    *ended = true;
    return check_promise(at);
}

voxen_status voxen_io_survey_rows(const io_table *table, io_rows *rows, int64_t *points,
                                  io_row_visitor *visit, void *user)
{
    walk at = start_walk(table, rows);
    for (*points = 0;; ++*points) {
        bool ended;
        IO_TRY(next_row(&at, table->width, &ended));
        if (ended)
            return VOXEN_OK;
        if (visit)
            visit(user, table, rows->cells, at.line);
    }
}

static voxen_status read_cell(const walk *at, const io_column *column, uint64_t *stored)
{
    io_rows *rows = at->rows;
    io_span cell = rows->cells[column->at];
    double value;
    char mark = 0;
    if (!voxen_io_parse_number(&value, &mark, cell)) {
        if (!voxen_io_is_missing(cell))
            return io_damaged(at->table->error, "line %" PRId64 ": '%.*s' is not a number%s",
                              at->line, IO_QUOTE(cell),
                              mark ? "; write plain digits, without thousands separators or units"
                                   : "");
        value = NAN;
    }
    int64_t *first = mark == ',' ? &rows->comma_line : &rows->point_line;
    if (mark && !*first)
        *first = at->line;
    if (rows->comma_line && rows->point_line)
        return io_damaged(at->table->error,
                          "line %" PRId64 " has a number with a point and line %" PRId64
                          " one with a comma; use one decimal mark, and no thousands separators",
                          rows->point_line, rows->comma_line);
    if (!voxen_io_encode(column->type, stored, value))
        return io_damaged(at->table->error, "line %" PRId64 ": '%.*s' does not fit the type of %s",
                          at->line, IO_QUOTE(cell), column->name);
    return VOXEN_OK;
}

voxen_status voxen_io_read_rows(io_table *table, io_rows *rows, voxen_cloud *cloud, int64_t points)
{
    IO_TRY(voxen_io_shape_cloud(table, cloud, points));
    walk at = start_walk(table, rows);
    for (int64_t point = 0; point < points; point++) {
        bool ended;
        IO_TRY(next_row(&at, table->width, &ended));
        for (const io_column *column = table->columns; column < table->columns + table->count;
             column++) {
            uint64_t stored;
            if (!column->name[0])
                continue;
            IO_TRY(read_cell(&at, column, &stored));
            voxen_io_take(column, point, stored);
        }
    }
    return VOXEN_OK;
}

static void print_cell(const io_rows *rows, FILE *stream, const io_column *column, uint64_t stored)
{
    const char *quote = rows->comma_line && rows->separator == ',' ? "\"" : "";
    fputs_unlocked(quote, stream);
    voxen_io_print_number(stream, column->type, stored, rows->comma_line ? ',' : '.');
    fputs_unlocked(quote, stream);
}

static voxen_status rewrite_row(const walk *at, io_copier *copier, int64_t point)
{
    const io_table *table = at->table;
    const io_column *column = table->columns, *added = column + table->stored_count;
    while (column < added) {
        const io_column *first = column;
        uint64_t before = 0;
        if (first->name[0])
            IO_TRY(read_cell(at, first, &before));
        uint64_t after = before;
        for (; column < added && column->at == first->at; column++)
            IO_TRY(voxen_io_give(column, point, &after, table->error));
        if (after != before) {
            io_span cell = at->rows->cells[first->at];
            voxen_io_copy_to(copier, cell.text, cell.length);
            print_cell(at->rows, copier->stream, first, after);
        }
    }
    io_span last = at->rows->cells[table->stored_width - 1];
    voxen_io_copy_to(copier, last.text + last.length, 0);
    for (; column < table->columns + table->count; column++) {
        uint64_t stored = 0;
        IO_TRY(voxen_io_give(column, point, &stored, table->error));
        fputc_unlocked(at->rows->separator, copier->stream);
        print_cell(at->rows, copier->stream, column, stored);
    }
    return VOXEN_OK;
}

/* The decimal mark must be known before the first number is written. */
static voxen_status find_decimal_mark(const io_table *table, io_rows *rows)
{
    walk at = start_walk(table, rows);
    for (bool ended = false; !ended && !rows->comma_line && !rows->point_line;) {
        IO_TRY(next_row(&at, table->stored_width, &ended));
        uint64_t stored;
        for (int i = 0; !ended && i < table->stored_count; i++)
            if (table->columns[i].name[0])
                IO_TRY(read_cell(&at, &table->columns[i], &stored));
    }
    return VOXEN_OK;
}

voxen_status voxen_io_rewrite_rows(const io_table *table, io_rows *rows, io_copier *copier)
{
    IO_TRY(find_decimal_mark(table, rows));
    walk at = start_walk(table, rows);
    for (int64_t point = 0;; point++) {
        bool ended;
        IO_TRY(next_row(&at, table->stored_width, &ended));
        if (ended)
            break;
        IO_TRY(rewrite_row(&at, copier, point));
    }
    voxen_io_copy_to(copier, at.cursor.end, 0);
    return VOXEN_OK;
}
