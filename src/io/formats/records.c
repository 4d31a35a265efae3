/* Rows of a fixed number of bytes. */
#include "table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 1 << 16 }; /* Worked on column by column, while it is in the cache. */

static int64_t block_rows(const io_table *table)
{
    return 1 + BLOCK_BYTES / (int64_t)table->width;
}

voxen_status voxen_io_check_room(const io_table *table, uint64_t points, size_t size)
{
    if (table->width == 0)
        return io_damaged(table->error, "the points have no values");
    if (points > size / table->width)
        return io_damaged(table->error,
                          "truncated: the header promises %" PRIu64
                          " points, but the file holds %zu",
                          points, size / table->width);
    return VOXEN_OK;
}

voxen_status voxen_io_read_records(io_table *table, voxen_cloud *cloud, const char *records,
                                   int64_t points)
{
    IO_TRY(voxen_io_shape_cloud(table, cloud, points));
    for (int64_t first = 0, end; first < points; first = end) {
        end = first + block_rows(table) < points ? first + block_rows(table) : points;
        for (const io_column *column = table->columns; column < table->columns + table->count;
             column++)
            for (int64_t point = first; column->name[0] && point < end; point++)
                voxen_io_take(
                    column, point,
                    voxen_io_load(column, records + (size_t)point * table->width + column->at));
    }
    return VOXEN_OK;
}

static voxen_status update_block(const io_table *table, char *block, int64_t first, int64_t rows)
{
    for (const io_column *column = table->columns; column < table->columns + table->count;
         column++) {
        for (int64_t row = 0; column->name[0] && row < rows; row++) {
            char *bytes = block + (size_t)row * table->width + column->at;
            uint64_t stored = voxen_io_load(column, bytes);
            IO_TRY(voxen_io_give(column, first + row, &stored, table->error));
            voxen_io_store(column, bytes, stored);
        }
    }
    return VOXEN_OK;
}

voxen_status voxen_io_rewrite_records(const io_table *table, FILE *stream, const char *records,
                                      int64_t points)
{
    char *block = voxen_io_array(block_rows(table), table->width);
    voxen_status status = block ? VOXEN_OK : io_no_memory(table->error);
    for (int64_t first = 0, rows; status == VOXEN_OK && first < points; first += rows) {
        rows = block_rows(table) < points - first ? block_rows(table) : points - first;
        for (int64_t row = 0; row < rows; row++)
            memcpy(block + (size_t)row * table->width,
                   records + (size_t)(first + row) * table->stored_width, table->stored_width);
        status = update_block(table, block, first, rows);
        fwrite(block, table->width, (size_t)rows, stream);
    }
    free(block);
    return status;
}

void voxen_io_transpose(const io_table *table, char *to, const char *from, int64_t points,
                        bool to_records)
{
    size_t end = table->width;
    for (int i = table->count - 1; i >= 0; i--) {
        if (!table->columns[i].title[0])
            continue;
        size_t at = table->columns[i].at, size = end - at;
        for (size_t point = 0; point < (size_t)points; point++) {
            size_t in_record = point * table->width + at;
            size_t in_column = at * (size_t)points + point * size;
            memcpy(to + (to_records ? in_record : in_column),
                   from + (to_records ? in_column : in_record), size);
        }
        end = at;
    }
}
