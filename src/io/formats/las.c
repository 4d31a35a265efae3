/* The points of a LAS file, in formats 0 to 10 and with extra bytes. Names are laspy's. */
#include "las.h"
#include "laszip.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define SPECIFICATION "LASF_Spec"

/* The record that describes extra bytes, and places in each of its descriptors. */
enum { EXTRA_BYTES = 4, DESCRIPTOR_SIZE = 192, MAX_EXTRA_ARRAY = 3 };
enum { EXTRA_TYPE = 2, EXTRA_OPTIONS = 3, EXTRA_NAME = 4, EXTRA_SCALE = 112, EXTRA_OFFSET = 136 };
enum { EXTRA_NO_DATA = 40, HAS_NO_DATA = 1 << 0, HAS_SCALE = 1 << 3, HAS_OFFSET = 1 << 4 };

static const voxen_field_type extra_types[] = {
    VOXEN_FIELD_U8,  VOXEN_FIELD_I8,  VOXEN_FIELD_U16, VOXEN_FIELD_I16, VOXEN_FIELD_U32,
    VOXEN_FIELD_I32, VOXEN_FIELD_U64, VOXEN_FIELD_I64, VOXEN_FIELD_F32, VOXEN_FIELD_F64,
};

/* Sets of point formats. */
enum {
    LAST_FORMAT = 10,
    ALL = (2 << LAST_FORMAT) - 1,
    OLD = (1 << 6) - 1,
    NEW = ALL & ~OLD,
    TIMED = ALL & ~(1 << 0 | 1 << 2),
    COLORED = 1 << 2 | 1 << 3 | 1 << 5 | 1 << 7 | 1 << 8 | 1 << 10,
    INFRARED = 1 << 8 | 1 << 10,
    WAVES = 1 << 4 | 1 << 5 | 1 << 9 | 1 << 10,
};

/* Fields with bits fill their bytes from the low end. */
static const struct {
    int formats;
    const char *name;
    voxen_field_type type;
    int bits;
} standard_fields[] = {
    {ALL, "X", VOXEN_FIELD_I32, 0},
    {ALL, "Y", VOXEN_FIELD_I32, 0},
    {ALL, "Z", VOXEN_FIELD_I32, 0},
    {ALL, "intensity", VOXEN_FIELD_U16, 0},
    {OLD, "return_number", VOXEN_FIELD_U8, 3},
    {OLD, "number_of_returns", VOXEN_FIELD_U8, 3},
    {OLD, "scan_direction_flag", VOXEN_FIELD_U8, 1},
    {OLD, "edge_of_flight_line", VOXEN_FIELD_U8, 1},
    {OLD, "classification", VOXEN_FIELD_U8, 5},
    {NEW, "return_number", VOXEN_FIELD_U8, 4},
    {NEW, "number_of_returns", VOXEN_FIELD_U8, 4},
    {ALL, "synthetic", VOXEN_FIELD_U8, 1},
    {ALL, "key_point", VOXEN_FIELD_U8, 1},
    {ALL, "withheld", VOXEN_FIELD_U8, 1},
    {NEW, "overlap", VOXEN_FIELD_U8, 1},
    {NEW, "scanner_channel", VOXEN_FIELD_U8, 2},
    {NEW, "scan_direction_flag", VOXEN_FIELD_U8, 1},
    {NEW, "edge_of_flight_line", VOXEN_FIELD_U8, 1},
    {NEW, "classification", VOXEN_FIELD_U8, 0},
    {OLD, "scan_angle_rank", VOXEN_FIELD_I8, 0},
    {ALL, "user_data", VOXEN_FIELD_U8, 0},
    {NEW, "scan_angle", VOXEN_FIELD_I16, 0},
    {ALL, "point_source_id", VOXEN_FIELD_U16, 0},
    {TIMED, "gps_time", VOXEN_FIELD_F64, 0},
    {COLORED, "red", VOXEN_FIELD_U16, 0},
    {COLORED, "green", VOXEN_FIELD_U16, 0},
    {COLORED, "blue", VOXEN_FIELD_U16, 0},
    {INFRARED, "nir", VOXEN_FIELD_U16, 0},
    {WAVES, "wavepacket_index", VOXEN_FIELD_U8, 0},
    {WAVES, "wavepacket_offset", VOXEN_FIELD_U64, 0},
    {WAVES, "wavepacket_size", VOXEN_FIELD_U32, 0},
    {WAVES, "return_point_wave_location", VOXEN_FIELD_F32, 0},
    {WAVES, "x_t", VOXEN_FIELD_F32, 0},
    {WAVES, "y_t", VOXEN_FIELD_F32, 0},
    {WAVES, "z_t", VOXEN_FIELD_F32, 0},
};

typedef struct las_cloud {
    las_file file;
    io_table table;
    bool has_extras;
    size_t undescribed; /* Extra bytes at the end of a point. */
    char *descriptors;  /* Written anew. */
} las_cloud;

static double double_at(const char *bytes, int index)
{
    double value;
    memcpy(&value, bytes + index * sizeof value, sizeof value);
    return value;
}

static voxen_status add_standard_fields(io_table *table, int point_format)
{
    int shift = 0;
    for (int i = 0; i < COUNT_OF(standard_fields); i++) {
        const char *name = standard_fields[i].name;
        if (!(standard_fields[i].formats >> point_format & 1))
            continue;
        if (shift == 0)
            IO_TRY(voxen_io_add_column(table, name, standard_fields[i].type, 1));
        if (standard_fields[i].bits)
            IO_TRY(voxen_io_add_bits(table, name, shift, standard_fields[i].bits));
        snprintf(table->columns[table->count - 1].title, IO_NAME_SIZE, "%s", name);
        shift = (shift + standard_fields[i].bits) % 8;
    }
    return VOXEN_OK;
}

static voxen_status set_scale(io_table *table, io_column *column, double scale, double offset)
{
    if (scale == 0 || !isfinite(scale) || !isfinite(offset))
        return io_damaged(table->error, "the scale %g and offset %g of %s are impossible", scale,
                          offset, column->name);
    column->scale = scale;
    column->offset = offset;
    return VOXEN_OK;
}

/* The mark is stored as a double, or as an integer of 64 bits. */
static void set_no_data(io_column *column, const char *marks, int index)
{
    const size_t size = voxen_io_field_size(column->type);
    column->no_data = voxen_las_integer(marks + index * sizeof(uint64_t), size);
    column->has_no_data = !io_is_float(column->type) ||
                          voxen_io_encode(column->type, &column->no_data, double_at(marks, index));
}

static voxen_status add_extra_field(io_table *table, const char *descriptor)
{
    const int code = (unsigned char)descriptor[EXTRA_TYPE];
    const int options = (unsigned char)descriptor[EXTRA_OPTIONS];
    char name[LAS_TITLE_SIZE + 1] = "";
    memcpy(name, descriptor + EXTRA_NAME, LAS_TITLE_SIZE);
    if (code == 0)
        return voxen_io_add_gap(table, name, options);
    const int count = (code - 1) / COUNT_OF(extra_types) + 1;
    if (count > MAX_EXTRA_ARRAY)
        return io_damaged(table->error, "the extra field '%s' has the unknown type %d", name, code);
    IO_TRY(
        voxen_io_add_column(table, name, extra_types[(code - 1) % COUNT_OF(extra_types)], count));
    for (int i = 0; i < count; i++) {
        io_column *column = &table->columns[table->count - count + i];
        if (voxen_io_axis_named(column->name) >= 0)
            snprintf(column->name, IO_NAME_SIZE, "extra_%s", name);
        if (options & HAS_NO_DATA)
            set_no_data(column, descriptor + EXTRA_NO_DATA, i);
        if (options & (HAS_SCALE | HAS_OFFSET))
            IO_TRY(set_scale(table, column,
                             options & HAS_SCALE ? double_at(descriptor + EXTRA_SCALE, i) : 1,
                             options & HAS_OFFSET ? double_at(descriptor + EXTRA_OFFSET, i) : 0));
    }
    return VOXEN_OK;
}

static voxen_status add_extra_fields(las_cloud *las)
{
    for (size_t i = 0; i < las->file.record_count; i++) {
        const las_record *record = &las->file.records[i];
        if (!voxen_las_record_is(record, SPECIFICATION, EXTRA_BYTES))
            continue;
        if (record->data.length % DESCRIPTOR_SIZE != 0)
            return io_damaged(las->table.error, "the record of extra bytes is damaged");
        for (size_t at = 0; at < record->data.length; at += DESCRIPTOR_SIZE)
            IO_TRY(add_extra_field(&las->table, record->data.text + at));
    }
    return VOXEN_OK;
}

static voxen_status open_cloud(las_cloud *las, io_bytes bytes)
{
    const las_file *file = &las->file;
    io_table *table = &las->table;
    IO_TRY(voxen_las_open(&las->file, bytes, table->error));
    if (file->point_format > LAST_FORMAT)
        return io_damaged(table->error, "the point format is %d, not 0 to %d", file->point_format,
                          LAST_FORMAT);
    IO_TRY(add_standard_fields(table, file->point_format));
    for (int axis = 0; axis < IO_AXES; axis++)
        IO_TRY(set_scale(table, &table->columns[axis], double_at(file->header + LAS_SCALES, axis),
                         double_at(file->header + LAS_OFFSETS, axis)));
    /* Programs that drop extra bytes sometimes leave their description behind. */
    las->has_extras = file->point_size > table->width;
    if (las->has_extras)
        IO_TRY(add_extra_fields(las));
    if (file->point_size < table->width)
        return io_damaged(table->error, "a point has %zu bytes, but its fields need %zu",
                          file->point_size, table->width);
    las->undescribed = file->point_size - table->width;
    IO_TRY(voxen_io_add_gap(table, "", (int64_t)las->undescribed));

    IO_TRY(voxen_io_check_room(table, file->points, file->point_data.length));
    const size_t held = file->point_data.length / table->width;
    if (held > file->points && (file->points == 0 || file->point_data.length % table->width == 0))
        return io_damaged(table->error,
                          "the header counts %" PRIu64 " points, but the file holds %zu",
                          file->points, held);
    return VOXEN_OK;
}

static void close_cloud(las_cloud *las)
{
    free(las->file.records);
    free(las->table.columns);
    free(las->descriptors);
}

voxen_status voxen_io_parse_las(voxen_cloud *cloud, voxen_error *error)
{
    las_cloud las = {.table.error = error};
    voxen_status status = open_cloud(&las, cloud->file);
    voxen_io_describe(cloud, "LAS 1.%d, point format %d", las.file.minor_version,
                      las.file.point_format);
    if (status == VOXEN_OK)
        status = voxen_io_read_records(&las.table, cloud, las.file.point_data.text,
                                       (int64_t)las.file.points);
    if (status == VOXEN_OK)
        voxen_las_find_units(&cloud->source, &las.file);
    close_cloud(&las);
    return status;
}

/* Some writers leave the bounds at zero, or at the values that their search starts from. */
static bool take_bounds(voxen_cloud *cloud, const las_file *file)
{
    if (file->points == 0 || voxen_io_set_points(cloud, 2, NULL) != VOXEN_OK)
        return false;
    double *low = cloud->positions, *high = low + IO_AXES;
    for (int axis = 0; axis < IO_AXES; axis++) {
        high[axis] = double_at(file->header + LAS_BOUNDS, 2 * axis);
        low[axis] = double_at(file->header + LAS_BOUNDS, 2 * axis + 1);
        if (!isfinite(high[axis] - low[axis]) || (axis < 2 && low[axis] >= high[axis]))
            return false;
    }
    voxen_io_describe(cloud, "the bounds of LAS 1.%d", file->minor_version);
    voxen_las_find_units(&cloud->source, file);
    return true;
}

bool voxen_io_read_las_bounds(voxen_cloud *cloud, const char *path)
{
    io_bytes mapped;
    if (!voxen_io_map_file(&mapped, path))
        return false;
    las_file file = {0};
    const bool found = voxen_las_open(&file, mapped, NULL) == VOXEN_OK && take_bounds(cloud, &file);
    free(file.records);
    munmap(mapped.data, mapped.size);
    return found;
}

static void write_descriptor(FILE *stream, const char *name, int code, size_t options)
{
    char descriptor[DESCRIPTOR_SIZE] = {[EXTRA_TYPE] = (char)code, [EXTRA_OPTIONS] = (char)options};
    memcpy(descriptor + EXTRA_NAME, name, strlen(name) + 1);
    fwrite(descriptor, sizeof descriptor, 1, stream);
}

static void write_descriptors(las_cloud *las, FILE *stream)
{
    const io_table *table = &las->table;
    for (size_t i = 0; i < las->file.record_count; i++) {
        las_record *record = &las->file.records[i];
        if (!voxen_las_record_is(record, SPECIFICATION, EXTRA_BYTES))
            continue;
        if (las->has_extras)
            fwrite(record->data.text, 1, record->data.length, stream);
        record->is_dropped = true;
    }
    for (size_t left = las->undescribed, size; left > 0; left -= size) {
        char name[LAS_TITLE_SIZE];
        size = left < UINT8_MAX ? left : UINT8_MAX;
        snprintf(name, sizeof name, "bytes_%zu", las->undescribed - left);
        write_descriptor(stream, name, 0, size);
    }
    for (int i = table->stored_count; i < table->count; i++) {
        int code = 1;
        while (extra_types[code - 1] != table->columns[i].type)
            code++;
        write_descriptor(stream, table->columns[i].name, code, 0);
    }
}

/* Added fields become extra bytes. Readers expect one record to describe them all. */
static voxen_status describe_added_fields(las_cloud *las)
{
    const io_table *table = &las->table;
    for (int i = table->stored_count; i < table->count; i++)
        if (strlen(table->columns[i].name) > LAS_TITLE_SIZE)
            return io_fail(table->error, VOXEN_ERR_RANGE,
                           "a LAS field's name has at most %d letters, unlike '%s'", LAS_TITLE_SIZE,
                           table->columns[i].name);
    size_t size;
    FILE *memory = open_memstream(&las->descriptors, &size);
    if (!memory)
        return io_no_memory(table->error);
    write_descriptors(las, memory);
    if (fclose(memory) != 0)
        return io_no_memory(table->error);
    las->file.records[las->file.record_count++] = (las_record){
        .owner = SPECIFICATION, .number = EXTRA_BYTES, .data = {las->descriptors, size}};
    las->file.point_size = table->width;
    return VOXEN_OK;
}

/* The header has the maximum and then the minimum of each axis. */
static void widen_bounds(las_cloud *las, const voxen_cloud *cloud)
{
    double bounds[IO_AXES][2];
    memcpy(bounds, las->file.header + LAS_BOUNDS, sizeof bounds);
    for (int64_t i = 0; i < cloud->points; i++) {
        for (int axis = 0; axis < IO_AXES; axis++) {
            double value = cloud->positions[i * IO_AXES + axis];
            double step = fabs(las->table.columns[axis].scale);
            if (value > bounds[axis][0] + step)
                bounds[axis][0] = value;
            if (value < bounds[axis][1] - step)
                bounds[axis][1] = value;
        }
    }
    memcpy(las->file.header + LAS_BOUNDS, bounds, sizeof bounds);
}

static voxen_status write_points(const void *content, FILE *stream)
{
    const las_cloud *las = content;
    return voxen_io_rewrite_records(&las->table, stream, las->file.point_data.text,
                                    (int64_t)las->file.points);
}

static voxen_status rewrite(las_cloud *las, const voxen_cloud *cloud, FILE *stream, bool compressed)
{
    io_table *table = &las->table;
    IO_TRY(open_cloud(las, cloud->file));
    IO_TRY(voxen_io_match_cloud(table, cloud, NULL));
    if (table->count > table->stored_count)
        IO_TRY(describe_added_fields(las));
    widen_bounds(las, cloud);
    if (compressed)
        return voxen_las_compress(&las->file, stream, write_points, las, table->error);
    IO_TRY(
        voxen_las_write_front(&las->file, stream, las->file.points * table->width, table->error));
    IO_TRY(write_points(las, stream));
    voxen_las_write_back(&las->file, stream);
    return VOXEN_OK;
}

voxen_status voxen_io_rewrite_las(FILE *stream, const void *content, voxen_error *error)
{
    las_cloud las = {.table.error = error};
    voxen_status status = rewrite(&las, content, stream, false);
    close_cloud(&las);
    return status;
}

voxen_status voxen_io_check_laz(FILE *stream, const void *content, voxen_error *error)
{
    IO_TRY(voxen_laszip_check(error));
    return voxen_io_rewrite_las(stream, content, error);
}

voxen_status voxen_io_rewrite_laz(FILE *stream, const void *content, voxen_error *error)
{
    las_cloud las = {.table.error = error};
    voxen_status status = rewrite(&las, content, stream, true);
    close_cloud(&las);
    return status;
}
