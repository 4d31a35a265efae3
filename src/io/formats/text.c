/* XYZ, CSV, PTS and TXT: naming the columns, reading them, and writing them back. */
#include "text.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { COLOR_COLUMNS = 6, MIN_NUMBERED_ROWS = 8, MIN_SUMMED_ROWS = 4 };

/* Higher than any terrain in feet, and lower than most eastings. */
static const double highest_terrain = 1e5;

static const char *const separator_names[] = {"tabs", "semicolons", "bars", "commas", "spaces"};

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
    if (file->has_row_names)
        IO_TRY(voxen_io_add_gap(table, "", 1));
    for (int i = 0; i < count; i++) {
        char name[IO_NAME_SIZE];
        const io_span word = voxen_text_name(file->rows.cells[i]);
        snprintf(name, sizeof name, "%.*s",
                 word.length < sizeof name ? (int)word.length : IO_MAX_QUOTE, word.text);
        IO_TRY(voxen_io_add_column(table, name, VOXEN_FIELD_F64, 1));
    }
    for (int axis = 0; axis < IO_AXES; axis++)
        snprintf(table->columns[file->axes[axis] + file->has_row_names].name, IO_NAME_SIZE, "%c",
                 'x' + axis);
    return VOXEN_OK;
}

/* R starts each row with its name, which has no heading. It quotes that, but no number. */
static bool starts_with_row_name(const text_file *file)
{
    const io_span *cells = file->rows.cells;
    bool has_bare_cells = false;
    for (int i = 1; i < file->width; i++)
        has_bare_cells |= cells[i].text[0] != '"';
    return cells[0].text[0] == '"' && has_bare_cells && file->rows.header.text[0] == '"';
}

static voxen_status lay_out(text_file *file, voxen_cloud *target)
{
    io_rows *rows = &file->rows;
    const bool is_given = file->cloud->given_columns;
    rows->has_counts = strcmp(file->cloud->format->ending, ".pts") == 0;
    IO_TRY(voxen_text_find_points(file));
    int width = file->width;
    const char *usual = usual_names(file);
    if (file->header_line) {
        const bool may_have_row_names = is_given || starts_with_row_name(file);
        width = voxen_text_split_header(rows->cells, rows->header, file->header_separator);
        file->header_end = rows->cells[width - 1].text + rows->cells[width - 1].length;
        file->has_row_names = may_have_row_names && file->width == width + 1;
    }
    if (file->header_line && !is_given)
        IO_TRY(add_named_columns(file, width));
    else
        IO_TRY(voxen_io_add_unnamed(&file->table, file->cloud, usual, VOXEN_FIELD_F64,
                                    width + file->has_row_names));
    return voxen_text_survey(file, target);
}

/* Survey lists start with a point number, which may skip or be out of order, and data frames with
 * an index. */
static voxen_status check_first_column(const text_file *file)
{
    if (file->header_line || file->cloud->given_columns || file->width == IO_AXES ||
        file->points < 2)
        return VOXEN_OK;
    bool counts = true, rises = true, is_whole = true, has_fractions = false, is_high = true;
    for (int64_t point = 0; point < file->points && is_whole; point++) {
        const double *own = file->cloud->positions + point * IO_AXES;
        counts &= point < 2 || own[0] == own[-IO_AXES] + 1;
        rises &= point < 1 || own[0] > own[-IO_AXES];
        is_whole &= own[0] == trunc(own[0]);
        has_fractions |= own[1] - trunc(own[1]) > 0 || own[1] - trunc(own[1]) < 0;
        is_high &= fabs(own[2]) > highest_terrain;
    }
    const bool are_many = file->points >= MIN_NUMBERED_ROWS;
    if (is_whole &&
        ((are_many && (counts || has_fractions)) || (is_high && (rises || has_fractions))))
        return io_damaged(
            file->table.error,
            "the first column counts the rows or numbers the points, so it may not be "
            "x; " NAME_THE_COLUMNS);
    return VOXEN_OK;
}

/* Spreadsheets may end in a row of totals. */
static voxen_status check_last_row(const text_file *file)
{
    const int64_t others = file->points - 1;
    const double *positions = file->cloud->positions, rounding = 1e-6;
    for (int axis = 0; axis < IO_AXES && others >= MIN_SUMMED_ROWS; axis++) {
        double sum = 0;
        for (int64_t point = 0; point < others; point++)
            sum += positions[point * IO_AXES + axis];
        if (!(fabs(positions[others * IO_AXES + axis] - sum) < rounding * fabs(sum)))
            break;
        if (axis == IO_AXES - 1)
            return io_damaged(
                file->table.error,
                "the last row holds the totals of x, y and z, not a point; remove it");
    }
    return VOXEN_OK;
}

static voxen_status parse(text_file *file, voxen_cloud *cloud)
{
    IO_TRY(lay_out(file, cloud));
    voxen_text_find_units(file, &cloud->source);
    const char *const separators = TEXT_SEPARATORS;
    IO_TRY(voxen_io_read_rows(&file->table, &file->rows, cloud, file->points));
    voxen_io_describe(cloud, "text separated by %s%s, ",
                      separator_names[strchr(separators, file->rows.separator) - separators],
                      file->rows.comma_line ? ", with decimal commas" : "");
    if (file->header_line)
        voxen_io_describe(cloud, "header on line %" PRId64, file->header_line);
    else
        voxen_io_describe(cloud, "no header");
    IO_TRY(check_last_row(file));
    return check_first_column(file);
}

static voxen_status rewrite(text_file *file, FILE *stream)
{
    const io_table *table = &file->table;
    IO_TRY(lay_out(file, NULL));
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
    const io_bytes file = cloud->file;
    if (strncmp(file.data, "\xFF\xFE", 2) != 0 && strncmp(file.data, "\xFE\xFF", 2) != 0)
        return VOXEN_OK;
    const voxen_status status =
        voxen_io_to_utf8(&cloud->file, (io_span){file.data, file.size}, "UTF-16", error);
    free(file.data);
    voxen_io_describe(cloud, "UTF-16 ");
    return status;
}
