/* What comes before the points of a text: titles, the header, and units. */
#include "text.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum { MAX_LEADING_LINES = 1000, MAX_SYNONYMS = 8 };

static const char *const axis_synonyms[IO_AXES][MAX_SYNONYMS] = {
    {"easting", "east", "point_x", "e"},
    {"northing", "north", "point_y", "n"},
    {"elevation", "altitude", "height", "elev", "alt", "point_z", "h"},
};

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
    for (const char *separator = TEXT_SEPARATORS; *separator && best.numbers < IO_AXES;
         separator++) {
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

io_span voxen_text_name(io_span cell)
{
    cell = voxen_io_unquote(cell);
    size_t length = 0;
    while (length < cell.length && cell.text[length] != '(' && cell.text[length] != '[')
        length++;
    return voxen_io_unquote((io_span){cell.text, length});
}

int voxen_text_split_header(io_span *cells, io_span line, char separator)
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
        if (voxen_io_word_is(voxen_text_name(cells[i]), name))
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

/* Moves `cursor` behind the header, if one starts there. */
static bool note_header(text_file *file, io_cursor *cursor)
{
    int axes[IO_AXES];
    io_span *cells = file->rows.cells;
    for (const char *separator = TEXT_SEPARATORS; *separator; separator++) {
        io_cursor rest = *cursor;
        const io_span line = voxen_io_record(&rest, cells, *separator);
        if (!find_axes(axes, cells, voxen_text_split_header(cells, line, *separator)))
            continue;
        memcpy(file->axes, axes, sizeof axes);
        file->rows.header = line;
        file->header_line = cursor->line;
        file->header_separator = *separator;
        file->below_header = (io_span){0};
        *cursor = rest;
        return true;
    }
    return false;
}

/* A line just above the points with a word for each column is a header that names no axes. */
static voxen_status check_last_title(text_file *file, io_span title, int64_t number)
{
    io_rows *rows = &file->rows;
    if (file->header_line || !title.length ||
        voxen_text_split_header(rows->cells, title, rows->separator) != file->width)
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

typedef struct axis_cells {
    int values;  /* Numbers, or marks for missing ones. */
    int numeric; /* They start like a number, whatever follows. */
} axis_cells;

static axis_cells look_under_axes(text_file *file, io_cursor start)
{
    axis_cells found = {0};
    if (!file->header_line)
        return found;
    io_span *cells = file->rows.cells;
    const char separator = file->header_separator;
    const int count = voxen_io_split(cells, voxen_io_record(&start, cells, separator), separator);
    for (int axis = 0; axis < IO_AXES && file->axes[axis] < count; axis++) {
        const io_span cell = voxen_io_unquote(cells[file->axes[axis]]);
        const size_t sign = cell.length > 1 && strchr("+-", cell.text[0]);
        double value;
        found.values += voxen_io_parse_number(&value, NULL, cell) || voxen_io_is_missing(cell);
        found.numeric += cell.length && cell.text[sign] >= '0' && cell.text[sign] <= '9';
    }
    return found;
}

/* The separator of the points if they start with this line, or else 0. Under a header only the
 * axes decide, since the other columns may hold anything. */
static char separator_of_points(text_file *file, io_cursor start)
{
    io_cursor rest = start;
    const io_span line = voxen_io_line(&rest);
    const axis_cells under = look_under_axes(file, start);
    if (voxen_io_holds_no_point(line)) {
        const bool starts_with_name = file->axes[0] && file->axes[1] && file->axes[2];
        if (under.numeric == IO_AXES && starts_with_name && voxen_io_may_be_a_name(line))
            return file->header_separator;
        return '\0';
    }
    if (under.values == IO_AXES && under.numeric > 0)
        return file->header_separator;
    const line_shape shape = shape_of(file->rows.cells, line);
    if (starts_points(file->rows.cells, shape, rest))
        return shape.separator;
    if (under.numeric > 1 || (under.values == IO_AXES && shape.numbers > 0))
        return file->header_separator;
    return '\0';
}

static voxen_status take_first_point(text_file *file, io_cursor start, io_span title,
                                     int64_t title_line)
{
    io_rows *rows = &file->rows;
    const io_span line = voxen_io_record(&start, rows->cells, rows->separator);
    file->width = trimmed(rows->cells, voxen_io_split(rows->cells, line, rows->separator));
    IO_TRY(check_last_title(file, title, title_line));
    voxen_io_split(rows->cells, line, rows->separator);
    return VOXEN_OK;
}

static bool is_raster(io_cursor cursor)
{
    const io_span first = voxen_io_word(&cursor);
    return voxen_io_word_is(first, "ncols") || voxen_io_word_is(first, "nrows") ||
           voxen_io_word_is(first, "north:") || voxen_io_word_is(first, "DSAA");
}

voxen_status voxen_text_find_points(text_file *file)
{
    io_rows *rows = &file->rows;
    io_cursor cursor = voxen_io_cursor(file->cloud->file), count_line = {0};
    io_span title = {0};
    int64_t title_line = 0, count;
    if (is_raster(cursor))
        return io_damaged(file->table.error, "is a raster, not a list of points; to list its "
                                             "cells, run: gdal_translate -of XYZ IN OUT.xyz");
    while (cursor.at < cursor.end && cursor.line <= MAX_LEADING_LINES) {
        const io_cursor start = cursor;
        rows->separator = separator_of_points(file, start);
        if (rows->separator) {
            rows->start = count_line.at ? count_line : start;
            return take_first_point(file, start, title, title_line);
        }
        const bool is_header = note_header(file, &cursor);
        const io_span line = is_header ? rows->header : voxen_io_line(&cursor);
        if (!is_header && voxen_io_holds_no_point(line))
            continue;
        if (!is_header && file->header_line)
            file->below_header = line;
        const bool is_count = voxen_io_split(rows->cells, line, ' ') == 1 &&
                              voxen_io_parse_count(&count, rows->cells[0]);
        count_line = is_count && rows->has_counts ? start : (io_cursor){0};
        if (!is_count)
            title = line, title_line = start.line;
    }
    return io_damaged(file->table.error, "holds no points: no line%s has three numbers",
                      cursor.at < cursor.end ? " near the top" : "");
}

/* `cell` is a unit, or has one in brackets. */
static void take_unit(voxen_cloud_source *source, int axis, io_span cell)
{
    char text[IO_NAME_SIZE];
    cell = voxen_io_unquote(cell);
    snprintf(text, sizeof text, "%.*s", IO_QUOTE(cell));
    char *bracket = strpbrk(text, "(["), *name = bracket ? bracket + 1 : text;
    name[strcspn(name, ")]")] = '\0';
    double *unit = axis < 2 ? &source->horizontal_unit : &source->vertical_unit;
    if (*unit == 0)
        *unit = voxen_unit_from_name(name);
    source->is_unprojected |= axis < 2 && (strncasecmp(name, "deg", 3) == 0 || !strcmp(name, "°"));
}

void voxen_text_find_units(text_file *file, voxen_cloud_source *source)
{
    const io_span lines[] = {file->rows.header, file->below_header};
    for (int i = 0; i < COUNT_OF(lines) && lines[i].length; i++) {
        const int count =
            i == 0 ? voxen_text_split_header(file->rows.cells, lines[i], file->header_separator)
                   : voxen_io_split(file->rows.cells, lines[i], file->header_separator);
        for (int cell = 0; cell < count && cell + file->has_row_names < file->table.count; cell++) {
            const int axis =
                voxen_io_axis_named(file->table.columns[cell + file->has_row_names].name);
            if (axis >= 0)
                take_unit(source, axis, file->rows.cells[cell]);
        }
    }
}
