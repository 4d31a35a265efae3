#include "las.h"

#include <inttypes.h>
#include <string.h>

enum { MAJOR_VERSION = 24, MAX_MINOR_VERSION = 5, COMPRESSED = 0x80, FORMAT_BITS = 0x3F };
enum { OWNER_AT = 2, NUMBER_AT = 18, LENGTH_AT = 20, INNER_WAVEFORMS = 2 };

/* What version 1.5 adds, the range of the times, is kept like the bytes of a writer's own. */
static size_t header_size(int minor_version)
{
    return minor_version < 3    ? LAS_WAVEFORM_START
           : minor_version == 3 ? LAS_EXTENDED_START
                                : LAS_MAX_HEADER;
}

static size_t length_size(bool is_extended)
{
    return is_extended ? sizeof(uint64_t) : sizeof(uint16_t);
}

static size_t preamble_size(bool is_extended)
{
    return LENGTH_AT + length_size(is_extended) + LAS_TITLE_SIZE;
}

uint64_t voxen_las_integer(const char *bytes, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

static void set_integer(char *bytes, size_t size, uint64_t value)
{
    memcpy(bytes, &value, size);
}

bool voxen_las_record_is(const las_record *record, const char *owner, int number)
{
    return !record->is_dropped && strcmp(record->owner, owner) == 0 && record->number == number;
}

/* Takes the record off the front of `rest`. */
static bool read_record(las_file *file, io_span *rest, bool is_extended)
{
    const size_t preamble = preamble_size(is_extended);
    if (rest->length < preamble)
        return false;
    const uint64_t length = voxen_las_integer(rest->text + LENGTH_AT, length_size(is_extended));
    if (length > rest->length - preamble)
        return false;
    las_record *record = &file->records[file->record_count++];
    record->reserved = (uint16_t)voxen_las_integer(rest->text, 2);
    record->number = (uint16_t)voxen_las_integer(rest->text + NUMBER_AT, 2);
    memcpy(record->owner, rest->text + OWNER_AT, LAS_ID_SIZE);
    memcpy(record->title, rest->text + preamble - LAS_TITLE_SIZE, LAS_TITLE_SIZE);
    record->is_extended = is_extended;
    record->data = (io_span){rest->text + preamble, length};
    *rest = (io_span){record->data.text + length, rest->length - preamble - length};
    return true;
}

static voxen_status read_records(las_file *file, io_bytes bytes, voxen_error *error)
{
    const char *header = file->header;
    const uint64_t points_start = (uint64_t)(file->point_data.text - bytes.data);
    const uint64_t count = voxen_las_integer(header + LAS_RECORD_COUNT, 4);
    const uint64_t waveforms = voxen_las_integer(header + LAS_WAVEFORM_START, 8);
    uint64_t extended = voxen_las_integer(header + LAS_EXTENDED_COUNT, 4);
    uint64_t end = extended ? voxen_las_integer(header + LAS_EXTENDED_START, 8) : bytes.size;
    if (!extended && waveforms && (header[LAS_GLOBAL_ENCODING] & INNER_WAVEFORMS))
        extended = 1, end = waveforms;
    if (count > file->before_points.length / preamble_size(false))
        return io_damaged(error, "%" PRIu64 " records cannot fit before the points", count);
    if (end < points_start || end > bytes.size ||
        extended > (bytes.size - end) / preamble_size(true))
        return io_damaged(error, "truncated: the records after the points lie outside the file");
    file->point_data.length = end - points_start;
    file->records = voxen_io_array((int64_t)(count + extended + 2), sizeof *file->records);
    if (!file->records)
        return io_no_memory(error);
    for (uint64_t i = 0; i < count; i++)
        if (!read_record(file, &file->before_points, false))
            return io_damaged(error, "record %" PRIu64 " runs into the points", i);
    io_span rest = {bytes.data + end, bytes.size - end};
    for (uint64_t i = 0; i < extended; i++) {
        file->records[file->record_count].is_waveforms = bytes.size - rest.length == waveforms;
        if (!read_record(file, &rest, true))
            return io_damaged(error, "truncated: the file ends in extended record %" PRIu64, i);
    }
    return VOXEN_OK;
}

voxen_status voxen_las_open(las_file *file, io_bytes bytes, voxen_error *error)
{
    if (strncmp(bytes.data, "LASF", bytes.size < 4 ? bytes.size : 4) != 0)
        return io_damaged(error, "not a LAS file: it does not start with 'LASF'");
    if (bytes.size < header_size(0))
        return io_damaged(error, "truncated: the file ends in its header");
    file->minor_version = (unsigned char)bytes.data[LAS_MINOR_VERSION];
    if (bytes.data[MAJOR_VERSION] != 1 || file->minor_version > MAX_MINOR_VERSION)
        return io_damaged(error, "the LAS version is %d.%d, not 1.0 to 1.%d",
                          bytes.data[MAJOR_VERSION], file->minor_version, MAX_MINOR_VERSION);
    const size_t known = header_size(file->minor_version);
    const uint64_t declared = voxen_las_integer(bytes.data + LAS_HEADER_SIZE, 2);
    const uint64_t start = voxen_las_integer(bytes.data + LAS_POINTS_START, 4);
    if (declared < known || start < declared)
        return io_damaged(
            error, "a header of %" PRIu64 " bytes with points from byte %" PRIu64 " is impossible",
            declared, start);
    if (start > bytes.size)
        return io_damaged(error, "truncated: the file ends before its points start");

    char *header = memcpy(file->header, bytes.data, known);
    file->after_header = (io_span){bytes.data + known, declared - known};
    file->before_points = (io_span){bytes.data + declared, start - declared};
    file->point_data.text = bytes.data + start;
    file->point_format = header[LAS_POINT_FORMAT] & FORMAT_BITS;
    file->is_compressed = header[LAS_POINT_FORMAT] & ~FORMAT_BITS;
    file->point_size = voxen_las_integer(header + LAS_POINT_SIZE, 2);
    const uint64_t legacy = voxen_las_integer(header + LAS_LEGACY_POINTS, 4);
    file->points = voxen_las_integer(header + LAS_POINTS, 8);
    if (legacy && file->points && legacy != file->points)
        return io_damaged(error, "the header's two counts differ: %" PRIu64 " and %" PRIu64, legacy,
                          file->points);
    file->points |= legacy;
    return read_records(file, bytes, error);
}

static void write_records(const las_file *file, FILE *stream, bool extended)
{
    for (const las_record *each = file->records; each < file->records + file->record_count;
         each++) {
        if (each->is_dropped || each->is_extended != extended)
            continue;
        const uint64_t length = each->data.length;
        fwrite(&each->reserved, sizeof each->reserved, 1, stream);
        fwrite(each->owner, LAS_ID_SIZE, 1, stream);
        fwrite(&each->number, sizeof each->number, 1, stream);
        fwrite(&length, length_size(extended), 1, stream);
        fwrite(each->title, LAS_TITLE_SIZE, 1, stream);
        fwrite(each->data.text, 1, length, stream);
    }
}

size_t voxen_las_front_size(const las_file *file)
{
    size_t size =
        header_size(file->minor_version) + file->after_header.length + file->before_points.length;
    for (size_t i = 0; i < file->record_count; i++)
        if (!file->records[i].is_dropped && !file->records[i].is_extended)
            size += preamble_size(false) + file->records[i].data.length;
    return size;
}

voxen_status voxen_las_write_front(const las_file *file, FILE *stream, uint64_t point_bytes,
                                   voxen_error *error)
{
    char header[LAS_MAX_HEADER];
    memcpy(header, file->header, sizeof header);
    const size_t known = header_size(file->minor_version), start = voxen_las_front_size(file);
    uint64_t counts[2] = {0}, end = start + point_bytes;
    bool fits = start <= UINT32_MAX && file->point_size <= UINT16_MAX;
    for (const las_record *each = file->records; each < file->records + file->record_count;
         each++) {
        if (each->is_dropped)
            continue;
        if (each->is_waveforms)
            set_integer(header + LAS_WAVEFORM_START, 8, end);
        counts[each->is_extended]++;
        end += each->is_extended ? preamble_size(true) + each->data.length : 0;
        fits &= each->is_extended || each->data.length <= UINT16_MAX;
    }
    if (!fits)
        return io_fail(error, VOXEN_ERR_RANGE, "the fields are too many for LAS");
    set_integer(header + LAS_HEADER_SIZE, 2, known + file->after_header.length);
    set_integer(header + LAS_POINTS_START, 4, start);
    set_integer(header + LAS_RECORD_COUNT, 4, counts[false]);
    header[LAS_POINT_FORMAT] = (char)(file->point_format | (file->is_compressed ? COMPRESSED : 0));
    set_integer(header + LAS_POINT_SIZE, 2, file->point_size);
    set_integer(header + LAS_EXTENDED_START, 8, counts[true] ? start + point_bytes : 0);
    set_integer(header + LAS_EXTENDED_COUNT, 4, counts[true]);
    fwrite(header, 1, known, stream);
    fwrite(file->after_header.text, 1, file->after_header.length, stream);
    write_records(file, stream, false);
    fwrite(file->before_points.text, 1, file->before_points.length, stream);
    return VOXEN_OK;
}

void voxen_las_write_back(const las_file *file, FILE *stream)
{
    write_records(file, stream, true);
}
