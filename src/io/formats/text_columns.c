/* Which columns of a text hold numbers. The others may hold anything, until someone needs them. */
#include "text.h"

#include <inttypes.h>
#include <stdlib.h>

/* What a cell may hold besides a missing value or a whole number. */
typedef enum oddity { DECIMAL_POINT, DECIMAL_COMMA, NO_NUMBER, ODDITIES } oddity;

typedef struct column_facts {
    bool has_numbers;
    int64_t lines[ODDITIES]; /* Of the first such cell, or 0. */
    io_span cells[ODDITIES];
} column_facts;

/* As voxen_io_parse_number() would find, but much faster for plain digits. */
static bool is_number(char *mark, io_span cell)
{
    size_t digits = 0, marks = 0, at = cell.length && cell.text[0] == '-';
    for (*mark = 0; at < cell.length && cell.length < IO_MAX_QUOTE; at++) {
        if (cell.text[at] == '.' || cell.text[at] == ',')
            *mark = cell.text[at], marks++;
        else if (cell.text[at] >= '0' && cell.text[at] <= '9')
            digits++;
        else
            break;
    }
    double value;
    return (at == cell.length && digits && marks < 2) || voxen_io_parse_number(&value, mark, cell);
}

static void look_at_row(void *user, const io_table *table, const io_span *cells, int64_t line)
{
    column_facts *facts = user;
    for (int i = 0; i < table->count; i++, facts++) {
        char mark;
        const bool is_numeric = is_number(&mark, cells[i]);
        facts->has_numbers |= is_numeric;
        const oddity kind = !is_numeric ? NO_NUMBER : mark == ',' ? DECIMAL_COMMA : DECIMAL_POINT;
        if (!facts->lines[kind] && (is_numeric ? mark != 0 : !voxen_io_is_missing(cells[i])))
            facts->lines[kind] = line, facts->cells[kind] = cells[i];
    }
}

/* The marks of the axes or, if those have none, of all columns of numbers. */
static void find_marks(bool used[ODDITIES], const io_table *table, const column_facts *facts)
{
    for (int pass = 0; pass < 2 && !used[DECIMAL_POINT] && !used[DECIMAL_COMMA]; pass++)
        for (int i = 0; i < table->count; i++)
            if (pass ? table->columns[i].name[0] && !facts[i].lines[NO_NUMBER]
                     : voxen_io_axis_named(table->columns[i].name) >= 0)
                for (oddity kind = DECIMAL_POINT; kind < NO_NUMBER; kind++)
                    used[kind] |= facts[i].lines[kind] != 0;
}

static voxen_status judge(text_file *file, voxen_cloud *target, const column_facts *facts)
{
    bool used[ODDITIES] = {0};
    find_marks(used, &file->table, facts);
    for (int i = 0; i < file->table.count; i++, facts++) {
        char *name = file->table.columns[i].name;
        const oddity kind = facts->lines[NO_NUMBER]                              ? NO_NUMBER
                            : facts->lines[DECIMAL_COMMA] && used[DECIMAL_POINT] ? DECIMAL_COMMA
                            : facts->lines[DECIMAL_POINT] && used[DECIMAL_COMMA] ? DECIMAL_POINT
                                                                                 : ODDITIES;
        if (kind == ODDITIES || !name[0])
            continue;
        voxen_error complaint;
        voxen_io_say(&complaint, "line %" PRId64 ": '%.*s' %s", facts->lines[kind],
                     IO_QUOTE(facts->cells[kind]),
                     kind == NO_NUMBER ? "is not a number"
                                       : "has another decimal mark than the other numbers, or a "
                                         "thousands separator");
        if (voxen_io_axis_named(name) >= 0) {
            if (kind == NO_NUMBER && !facts->has_numbers && !file->header_line &&
                !file->cloud->given_columns)
                return io_damaged(file->table.error,
                                  "%s, so its column is not %s; " NAME_THE_COLUMNS,
                                  complaint.message, name);
            continue; /* Reading names what is wrong. */
        }
        if (target && facts->has_numbers)
            IO_TRY(voxen_io_spoil_column(target, name, complaint.message, file->table.error));
        name[0] = '\0';
    }
    return VOXEN_OK;
}

voxen_status voxen_text_survey(text_file *file, voxen_cloud *target)
{
    column_facts *facts = voxen_io_array(file->table.count, sizeof *facts);
    if (!facts)
        return io_no_memory(file->table.error);
    voxen_status status =
        voxen_io_survey_rows(&file->table, &file->rows, &file->points, look_at_row, facts);
    if (status == VOXEN_OK)
        status = judge(file, target, facts);
    free(facts);
    return status;
}
