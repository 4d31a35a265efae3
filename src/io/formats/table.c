#include "table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_WIDTH = 1 << 24, MAX_TITLE = IO_NAME_SIZE - 32 /* Leaves room for a number. */ };

static size_t width_of(const io_table *table, voxen_field_type type)
{
    return table->is_text ? 1 : voxen_io_field_size(type);
}

static voxen_status append(io_table *table, const char *title, voxen_field_type type, int64_t width)
{
    if (table->count == IO_MAX_COLUMNS || width < 0 || width > MAX_WIDTH - (int64_t)table->width)
        return io_damaged(table->error, "a point has an absurd number of values");
    if ((table->count & (table->count - 1)) == 0) {
        io_column *grown = realloc(table->columns, (size_t)(2 * table->count + 1) * sizeof *grown);
        if (!grown)
            return io_no_memory(table->error);
        table->columns = grown;
    }
    io_column *column = &table->columns[table->count++];
    *column = (io_column){.type = type, .at = table->width, .big_endian = table->big_endian};
    snprintf(column->title, IO_NAME_SIZE, "%s", title);
    table->width += (size_t)width;
    return VOXEN_OK;
}

voxen_status voxen_io_add_column(io_table *table, const char *title, voxen_field_type type,
                                 int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        IO_TRY(append(table, i == 0 ? title : "", type, (int64_t)width_of(table, type)));
        char *name = table->columns[table->count - 1].name;
        if (count > 1)
            snprintf(name, IO_NAME_SIZE, "%.*s_%" PRId64, MAX_TITLE, title, i);
        else
            snprintf(name, IO_NAME_SIZE, "%s", title);
    }
    return VOXEN_OK;
}

voxen_status voxen_io_add_gap(io_table *table, const char *title, int64_t width)
{
    return append(table, title, VOXEN_FIELD_U8, width);
}

voxen_status voxen_io_add_bits(io_table *table, const char *name, int shift, int bits)
{
    const io_column latest = table->columns[table->count - 1];
    if (latest.bits)
        IO_TRY(append(table, "", latest.type, 0));
    io_column *column = &table->columns[table->count - 1];
    column->at = latest.at;
    column->shift = shift;
    column->bits = bits;
    snprintf(column->name, IO_NAME_SIZE, "%s", name);
    return VOXEN_OK;
}

/* Returns false at the end of the list. */
static bool next_name(char name[IO_NAME_SIZE], const char **list)
{
    *list += strspn(*list, ", ");
    size_t length = strcspn(*list, ", ");
    snprintf(name, IO_NAME_SIZE, "%.*s", (int)length, *list);
    *list += length;
    return length > 0;
}

voxen_status voxen_io_add_unnamed(io_table *table, const voxen_cloud *cloud, const char *usual,
                                  voxen_field_type type, int64_t count)
{
    const char *given = cloud->given_columns, *names = given ? given : "x,y,z";
    char name[IO_NAME_SIZE];
    int64_t named = 0;
    for (int64_t i = 0; i < count; i++) {
        if (next_name(name, &names) || (!given && next_name(name, &usual)))
            named++;
        else
            snprintf(name, sizeof name, "column%" PRId64, i);
        IO_TRY(voxen_io_add_column(table, name, type, 1));
    }
    if (given && (named != count || next_name(name, &names)))
        return io_fail(table->error, VOXEN_ERR_ARGUMENT,
                       "the file has %" PRId64 " columns, unlike '%s'", count, given);
    return VOXEN_OK;
}

static voxen_status find_axes(io_table *table, io_column *axes[IO_AXES])
{
    if (table->count == 0)
        return io_damaged(table->error, "the points have no values");
    for (io_column *column = table->columns; column < table->columns + table->count; column++) {
        int axis = voxen_io_axis_named(column->name);
        if (axis >= 0 && axes[axis])
            return io_damaged(table->error, "two columns could be %c", 'x' + axis);
        if (axis >= 0)
            axes[axis] = column;
    }
    for (int axis = 0; axis < IO_AXES; axis++)
        if (!axes[axis])
            return io_damaged(table->error, "the points have no '%c'", 'x' + axis);
    return VOXEN_OK;
}

static double value_of(const io_column *column, uint64_t stored)
{
    double value =
        column->is_half ? voxen_io_from_half(stored) : voxen_io_decode(column->type, stored);
    return column->scale != 0 ? value * column->scale + column->offset : value;
}

static voxen_status create_field(io_table *table, voxen_cloud *cloud, io_column *column)
{
    char name[IO_NAME_SIZE];
    memcpy(name, column->name, sizeof name);
    for (int copy = (int)(column - table->columns); voxen_io_field_named(cloud, name); copy++)
        snprintf(name, sizeof name, "%.*s_%d", MAX_TITLE, column->name, copy);
    voxen_field_type type = column->bits         ? VOXEN_FIELD_U8
                            : column->scale != 0 ? VOXEN_FIELD_F64
                            : column->is_half    ? VOXEN_FIELD_F32
                                                 : column->type;
    IO_TRY(voxen_cloud_add_field(cloud, &column->field, name, type, table->error));
    if (column->has_no_data)
        ((io_field *)column->field)->no_data = value_of(column, column->no_data);
    return VOXEN_OK;
}

voxen_status voxen_io_shape_cloud(io_table *table, voxen_cloud *cloud, int64_t points)
{
    io_column *axes[IO_AXES] = {0};
    IO_TRY(find_axes(table, axes));
    IO_TRY(voxen_io_set_points(cloud, points, table->error));
    for (int axis = 0; axis < IO_AXES; axis++)
        axes[axis]->axis = cloud->positions + axis;
    for (io_column *column = table->columns; column < table->columns + table->count; column++) {
        if (column->title[0])
            IO_TRY(voxen_io_list_column(cloud, column->title, table->error));
        if (column->name[0] && !column->axis)
            IO_TRY(create_field(table, cloud, column));
    }
    table->stored_count = table->count;
    table->stored_width = table->width;
    return VOXEN_OK;
}

voxen_status voxen_io_match_cloud(io_table *table, const voxen_cloud *cloud,
                                  const voxen_field_type *only_type)
{
    io_column *axes[IO_AXES] = {0};
    IO_TRY(find_axes(table, axes));
    for (int axis = 0; axis < IO_AXES; axis++)
        axes[axis]->axis = cloud->positions + axis;
    int32_t next = 0;
    for (io_column *column = table->columns; column < table->columns + table->count; column++)
        if (column->name[0] && !column->axis)
            column->field = cloud->fields[next++];
    table->stored_count = table->count;
    table->stored_width = table->width;

    for (; next < cloud->field_count; next++) {
        const voxen_field *field = cloud->fields[next];
        for (int i = 0; i < table->stored_count; i++)
            if (strcmp(table->columns[i].title, field->name) == 0)
                return io_fail(table->error, VOXEN_ERR_ARGUMENT,
                               "the file has a column '%s' that holds no single number; give the "
                               "new field another name",
                               field->name);
        IO_TRY(voxen_io_add_column(table, field->name, only_type ? *only_type : field->type, 1));
        table->columns[table->count - 1].field = field;
    }
    return VOXEN_OK;
}

/* Unlike a memcpy() of `size` bytes, these compile to single moves. */
static uint64_t load_bytes(const char *bytes, size_t size)
{
    uint64_t word = 0;
    if (size == 1)
        memcpy(&word, bytes, 1);
    else if (size == 2)
        memcpy(&word, bytes, 2);
    else if (size == 4)
        memcpy(&word, bytes, 4);
    else
        memcpy(&word, bytes, 8);
    return word;
}

static void store_bytes(char *bytes, size_t size, uint64_t word)
{
    if (size == 1)
        memcpy(bytes, &word, 1);
    else if (size == 2)
        memcpy(bytes, &word, 2);
    else if (size == 4)
        memcpy(bytes, &word, 4);
    else
        memcpy(bytes, &word, 8);
}

static uint64_t in_file_order(const io_column *column, uint64_t word, size_t size)
{
    return column->big_endian ? __builtin_bswap64(word) >> (64 - 8 * size) : word;
}

uint64_t voxen_io_load(const io_column *column, const char *bytes)
{
    size_t size = voxen_io_field_size(column->type);
    return in_file_order(column, load_bytes(bytes, size), size);
}

void voxen_io_store(const io_column *column, char *bytes, uint64_t stored)
{
    size_t size = voxen_io_field_size(column->type);
    store_bytes(bytes, size, in_file_order(column, stored, size));
}

typedef union any_value {
    uint64_t word;
    int64_t i64;
    uint32_t u32;
    int32_t i32;
    uint16_t u16;
    int16_t i16;
    float f32;
    double f64;
} any_value;

double voxen_io_decode(voxen_field_type type, uint64_t stored)
{
    return voxen_field_get(&(voxen_field){.type = type, .values = &(any_value){stored}}, 0);
}

bool voxen_io_encode(voxen_field_type type, uint64_t *stored, double value)
{
    any_value encoded = {0};
    bool fits = voxen_field_set(&(voxen_field){.type = type, .values = &encoded}, 0, value);
    *stored = encoded.word;
    return fits;
}

static uint64_t mask_of(const io_column *column)
{
    return (UINT64_C(1) << column->bits) - 1;
}

void voxen_io_take(const io_column *column, int64_t point, uint64_t stored)
{
    const voxen_field *field = column->field;
    if (column->axis) {
        column->axis[point * IO_AXES] = value_of(column, stored);
    } else if (field && column->scale != 0) {
        ((double *)field->values)[point] = value_of(column, stored);
    } else if (field && column->is_half) {
        ((float *)field->values)[point] = (float)value_of(column, stored);
    } else if (field) {
        size_t size = voxen_io_field_size(field->type);
        store_bytes((char *)field->values + (size_t)point * size, size,
                    column->bits ? stored >> column->shift & mask_of(column) : stored);
    }
}

voxen_status voxen_io_give(const io_column *column, int64_t point, uint64_t *stored,
                           voxen_error *error)
{
    const voxen_field *field = column->field;
    if (!field && !column->axis)
        return VOXEN_OK;
    if (field && field->type == column->type && !column->bits && !column->is_half &&
        column->scale == 0) {
        size_t size = voxen_io_field_size(field->type);
        *stored = load_bytes((const char *)field->values + (size_t)point * size, size);
        return VOXEN_OK;
    }
    double value = field ? voxen_field_get(field, point) : column->axis[point * IO_AXES];
    if (column->bits) {
        if (value > (double)mask_of(column))
            return io_fail(error, VOXEN_ERR_RANGE,
                           "point %" PRId64 " has %s = %g, but the file holds at most %d there",
                           point, column->name, value, (int)mask_of(column));
        *stored = (*stored & ~(mask_of(column) << column->shift)) | (uint64_t)value
                                                                        << column->shift;
        return VOXEN_OK;
    }
    double before = value_of(column, *stored), plain = value;
    if (value == before || (isnan(value) && isnan(before)))
        return VOXEN_OK;
    if (column->scale != 0)
        plain = (value - column->offset) / column->scale;
    if (column->scale != 0 && !io_is_float(column->type))
        plain = round(plain);
    if (!(column->is_half ? voxen_io_to_half(stored, plain)
                          : voxen_io_encode(column->type, stored, plain)))
        return io_fail(error, VOXEN_ERR_RANGE,
                       "point %" PRId64 " has %s = %g, which the file's type cannot hold", point,
                       column->name, value);
    return VOXEN_OK;
}
