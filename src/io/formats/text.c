/* XYZ, CSV, PTS and TXT: finding the separator, the header and the first point. */
#include "rows.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LEADING_LINES = 1000, COLOR_COLUMNS = 6, MIN_NUMBERED_ROWS = 8, MAX_SYNONYMS = 6 };

#define NAME_THE_COLUMNS "name the columns, as with --columns x,y,z,label"

/* In the order of their claim to a line that several could split. */
static const char separators[] = "\t;|, ";
static const char *const separator_names[] = {"tabs", "semicolons", "bars", "commas", "spaces"};

static const char *const axis_synonyms[IO_AXES][MAX_SYNONYMS] = {
    {"easting", "east"},
    {"northing", "north"},
    {"elevation", "altitude", "height", "elev", "alt"},
};

typedef struct text_file {
    const voxen_cloud *cloud;
    io_table table;
    io_rows rows;
    int width; /* Of the first point. */
    int64_t points;
    int64_t header_line; /* 0 if there is none. */
    char header_separator;
    const char *header_end; /* Of its last name. */
} text_file;

static int trimmed(const io_span *cells, int count)
{
    while (count > 0 && voxen_io_unquote(cells[count - 1]).length == 0)
        count--;
    return count;
}

typedef struct line_shape {
    char separator;
    int cells, numbers, missing;
    bool starts_with_number;
} line_shape;

/* The first separator that gives three numbers, or else the one that gives the most. */
static line_shape shape_of(io_span *cells, io_span line)
{
    line_shape best = {0};
    for (const char *separator = separators; *separator && best.numbers < IO_AXES; separator++) {
        line_shape shape = {*separator, .cells = voxen_io_split(cells, line, *separator)};
        double value;
        for (int i = shape.cells - 1; i >= 0; i--) {
            shape.starts_with_number = voxen_io_parse_number(&value, NULL, cells[i]);
            shape.numbers += shape.starts_with_number;
            shape.missing += voxen_io_is_missing(cells[i]);
        }
        if (shape.numbers > best.numbers)
            best = shape;
    }
    return best;
}

/* A title may hold numbers too, such as a date, but no line like it follows. */
static bool starts_points(io_span *cells, line_shape shape, io_cursor rest)
{
    if (shape.starts_with_number && 2 * shape.numbers > shape.cells && shape.numbers > 1)
        return true;
    if (shape.cells >= IO_AXES && shape.numbers + shape.missing == shape.cells && shape.numbers > 1)
        return true;
    if (shape.numbers < IO_AXES)
        return false;
    while (rest.at < rest.end) {
        io_span line = voxen_io_line(&rest);
        if (voxen_io_holds_no_point(line))
            continue;
        line_shape next = shape_of(cells, line);
        return next.separator == shape.separator && next.cells == shape.cells &&
               next.numbers >= IO_AXES;
    }
    return true;
}

/* Without quotes, or a unit such as "(m)". */
static io_span name_in(io_span cell)
{
    cell = voxen_io_unquote(cell);
    size_t length = 0;
    while (length < cell.length && cell.text[length] != '(' && cell.text[length] != '[')
        length++;
    return voxen_io_unquote((io_span){cell.text, length});
}

static int split_header(io_span *cells, io_span line, char separator)
{
    size_t marks = strspn(line.text, separator == '\t' ? "#/ " : "#/ \t");
    line = (io_span){line.text + marks, line.length - marks};
    int count = trimmed(cells, voxen_io_split(cells, line, separator)), kept = 0;
    for (int i = 0; i < count; i++) {
        if (separator == ' ' && kept > 0 && strchr("([", cells[i].text[0])) /* A unit. */
            cells[kept - 1].length =
                (size_t)(cells[i].text - cells[kept - 1].text) + cells[i].length;
        else
            cells[kept++] = cells[i];
    }
    return kept;
}

static int find_name(const io_span *cells, int count, const char *name)
{
    for (int i = 0; i < count; i++)
        if (voxen_io_word_is(name_in(cells[i]), name))
            return i;
    return -1;
}

static bool find_axes(int axes[IO_AXES], const io_span *cells, int count)
{
    for (int axis = 0; axis < IO_AXES; axis++) {
        axes[axis] = find_name(cells, count, (char[]){(char)('x' + axis), '\0'});
        for (const char *const *name = axis_synonyms[axis]; axes[axis] < 0 && *name; name++)
            axes[axis] = find_name(cells, count, *name);
        if (axes[axis] < 0)
            return false;
    }
    return true;
}

static void note_header(text_file *file, io_span line, int64_t number)
{
    int axes[IO_AXES];
    for (const char *separator = separators; *separator; separator++) {
        if (find_axes(axes, file->rows.cells, split_header(file->rows.cells, line, *separator))) {
            file->rows.header = line;
            file->header_line = number;
            file->header_separator = *separator;
            return;
        }
    }
}

/* A line just above the points with a word for each column is a header that names no axes. */
static voxen_status check_last_title(text_file *file, io_span title, int64_t number)
{
    io_rows *rows = &file->rows;
    if (file->header_line || !title.length ||
        split_header(rows->cells, title, rows->separator) != file->width)
        return VOXEN_OK;
    if (!file->cloud->given_columns)
        return io_damaged(file->table.error,
                          "line %" PRId64 ", '%.*s', names no x, y and z; " NAME_THE_COLUMNS,
                          number, IO_QUOTE(title));
    rows->header = title;
    file->header_line = number;
    file->header_separator = rows->separator;
    return VOXEN_OK;
}

/* Leaves the first point in rows->cells. */
static voxen_status find_points(text_file *file)
{
    io_rows *rows = &file->rows;
    io_cursor cursor = voxen_io_cursor(file->cloud->file), count_line = {0};
    io_span title = {0};
    int64_t title_line = 0, count;
    while (cursor.at < cursor.end && cursor.line <= MAX_LEADING_LINES) {
        const io_cursor start = cursor;
        const io_span line = voxen_io_line(&cursor);
        const bool is_comment = voxen_io_holds_no_point(line);
        const line_shape shape = is_comment ? (line_shape){0} : shape_of(rows->cells, line);
        if (starts_points(rows->cells, shape, cursor)) {
            rows->start = count_line.at ? count_line : start;
            rows->separator = shape.separator;
            file->width = trimmed(rows->cells, voxen_io_split(rows->cells, line, shape.separator));
            IO_TRY(check_last_title(file, title, title_line));
            voxen_io_split(rows->cells, line, shape.separator);
            return VOXEN_OK;
        }
        note_header(file, line, start.line);
        if (is_comment && file->header_line != start.line)
            continue;
        const bool is_count = voxen_io_split(rows->cells, line, ' ') == 1 &&
                              voxen_io_parse_count(&count, rows->cells[0]);
        count_line = is_count && rows->has_counts ? start : (io_cursor){0};
        if (!is_count)
            title = line, title_line = start.line;
    }
    return io_damaged(file->table.error, "holds no points: no line%s has three numbers",
                      cursor.at < cursor.end ? " near the top" : "");
}

static bool are_bytes(const io_span *cells, int count)
{
    int64_t value;
    for (int i = 0; i < count; i++)
        if (!voxen_io_parse_count(&value, cells[i]) || value > UINT8_MAX)
            return false;
    return true;
}

/* Only PTS fixes the order of its columns. Elsewhere, three bytes after z are taken as a colour. */
static const char *usual_names(const text_file *file)
{
    if (file->width == COLOR_COLUMNS && are_bytes(file->rows.cells + IO_AXES, IO_AXES))
        return "red,green,blue";
    if (!file->rows.has_counts)
        return "";
    return file->width > COLOR_COLUMNS   ? "intensity,red,green,blue"
           : file->width < COLOR_COLUMNS ? "intensity"
                                         : "";
}

static voxen_status add_named_columns(text_file *file, int count)
{
    io_table *table = &file->table;
    for (int i = 0; i < count; i++) {
        char name[IO_NAME_SIZE] = "";
        io_span word = name_in(file->rows.cells[i]);
        if (word.length)
            IO_TRY(voxen_io_parse_name(name, word, table->error));
        IO_TRY(voxen_io_add_column(table, name, VOXEN_FIELD_F64, 1));
    }
    int axes[IO_AXES];
    if (find_axes(axes, file->rows.cells, count))
        for (int axis = 0; axis < IO_AXES; axis++)
            snprintf(table->columns[axes[axis]].name, IO_NAME_SIZE, "%c", 'x' + axis);
    return VOXEN_OK;
}

static voxen_status lay_out(text_file *file)
{
    io_rows *rows = &file->rows;
    rows->has_counts = strcmp(file->cloud->format->ending, ".pts") == 0;
    IO_TRY(find_points(file));
    int width = file->width;
    const char *usual = usual_names(file);
    if (file->header_line) {
        width = split_header(rows->cells, rows->header, file->header_separator);
        file->header_end = rows->cells[width - 1].text + rows->cells[width - 1].length;
    }
    if (file->header_line && !file->cloud->given_columns)
        IO_TRY(add_named_columns(file, width));
    else
        IO_TRY(voxen_io_add_unnamed(&file->table, file->cloud, usual, VOXEN_FIELD_F64, width));
    return voxen_io_survey_rows(&file->table, rows, &file->points, true);
}

/* Survey lists start with a point number, and data frames with an index. */
static voxen_status check_first_column(const text_file *file)
{
    const double *positions = file->cloud->positions;
    if (file->header_line || file->cloud->given_columns || file->width == IO_AXES ||
        file->points < MIN_NUMBERED_ROWS)
        return VOXEN_OK;
    for (int64_t point = 2; point < file->points; point++)
        if (positions[point * IO_AXES] != positions[(point - 1) * IO_AXES] + 1)
            return VOXEN_OK;
    return io_damaged(file->table.error,
                      "the first column counts the rows, so it may not be x; " NAME_THE_COLUMNS);
}

static voxen_status parse(text_file *file, voxen_cloud *cloud)
{
    IO_TRY(lay_out(file));
    IO_TRY(voxen_io_read_rows(&file->table, &file->rows, cloud, file->points));
    voxen_io_describe(cloud, "text separated by %s%s, ",
                      separator_names[strchr(separators, file->rows.separator) - separators],
                      file->rows.comma_line ? ", with decimal commas" : "");
    if (file->header_line)
        voxen_io_describe(cloud, "header on line %" PRId64, file->header_line);
    else
        voxen_io_describe(cloud, "no header");
    return check_first_column(file);
}

static voxen_status rewrite(text_file *file, FILE *stream)
{
    const io_table *table = &file->table;
    IO_TRY(lay_out(file));
    IO_TRY(voxen_io_match_cloud(&file->table, file->cloud, NULL));
    io_copier copier = {stream, file->cloud->file.data};
    for (int i = table->stored_count; file->header_line && i < table->count; i++) {
        if (strpbrk(table->columns[i].name, ",;|\""))
            return io_fail(table->error, VOXEN_ERR_ARGUMENT, "'%s' cannot be the name of a column",
                           table->columns[i].name);
        voxen_io_copy_to(&copier, file->header_end, 0);
        fputc(file->header_separator, stream);
        voxen_io_print_name(stream, table->columns[i].name);
    }
    return voxen_io_rewrite_rows(table, &file->rows, &copier);
}

/* Parses into `target` or, without one, rewrites to `stream`. */
static voxen_status work_on(const voxen_cloud *cloud, voxen_cloud *target, FILE *stream,
                            voxen_error *error)
{
    text_file *file = calloc(1, sizeof *file);
    if (!file)
        return io_no_memory(error);
    file->cloud = cloud;
    file->table = (io_table){error, .is_text = true};
    voxen_status status = target ? parse(file, target) : rewrite(file, stream);
    free(file->table.columns);
    free(file);
    return status;
}

voxen_status voxen_io_parse_text(voxen_cloud *cloud, voxen_error *error)
{
    return work_on(cloud, cloud, NULL, error);
}

voxen_status voxen_io_rewrite_text(FILE *stream, const void *content, voxen_error *error)
{
    return work_on(content, NULL, stream, error);
}

/* Spreadsheets and PowerShell save UTF-16, which becomes UTF-8. */
voxen_status voxen_io_unpack_text(voxen_cloud *cloud, voxen_error *error)
{
    io_bytes *file = &cloud->file;
    if (strncmp(file->data, "\xFF\xFE", 2) != 0 && strncmp(file->data, "\xFE\xFF", 2) != 0)
        return VOXEN_OK;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return io_fail(error, VOXEN_ERR_UNSUPPORTED, "cannot convert UTF-16: %s", strerror(errno));
    size_t left = file->size, room = file->size / 2 * 3;
    char *from = file->data, *text = calloc(room + 1, 1), *to = text;
    bool converted = text && iconv(converter, &from, &left, &to, &room) != (size_t)-1;
    iconv_close(converter);
    if (!text)
        return io_no_memory(error);
    free(file->data);
    *file = (io_bytes){text, (size_t)(to - text)};
    voxen_io_describe(cloud, "UTF-16 ");
    return converted ? VOXEN_OK : io_damaged(error, "truncated, or not UTF-16 as its start says");
}
