/* LAZ: a LAS file with compressed points.
 *
 * LASzip drops or changes records, so it gets only a bare file: a header, the points and the
 * record that describes their compression. All else is copied here.
 */
#include "las.h"
#include "laszip.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define COMPRESSION_OWNER "laszip encoded"

/* The record that describes the compression, and places in it. */
enum { COMPRESSION = 22204, CHUNK_POINTS = 12, ITEM_COUNT = 32, ITEMS = 34, ITEM_SIZE = 6 };
enum { LAST_MINOR_VERSION = 4 }; /* That every LASzip knows. The points of 1.5 are the same. */
enum { ITEM_VERSION = 4, OLD_WAVE_PACKET = 9 };
enum { FIRST_CHUNKED_COMPRESSOR = 2, TABLE_COUNT = 4, TABLE_PREAMBLE = 8 };

/* LASzip takes only files, so the two ends of a conversion are files in memory. */
typedef struct exchange {
    FILE *input;
    int output;
    io_bytes mapped; /* The output. */
    las_file result;
    voxen_error *error;
} exchange;

static voxen_status open_exchange(exchange *job)
{
    int input = memfd_create("voxen-laz", MFD_CLOEXEC);
    job->output = memfd_create("voxen-laz", MFD_CLOEXEC);
    job->input = input < 0 ? NULL : fdopen(input, "wb");
    if (job->input && job->output >= 0)
        return VOXEN_OK;
    voxen_io_say(job->error, "cannot make a file in memory: %s", strerror(errno));
    if (!job->input && input >= 0)
        close(input);
    return VOXEN_ERR_IO;
}

static void close_exchange(exchange *job)
{
    if (job->input)
        fclose(job->input);
    if (job->output >= 0)
        close(job->output);
    if (job->mapped.data)
        munmap(job->mapped.data, job->mapped.size);
    free(job->result.records);
}

static voxen_status convert(exchange *job, uint64_t points, bool compress)
{
    if (fflush(job->input) != 0 || ferror(job->input))
        return io_no_memory(job->error);
    IO_TRY(voxen_laszip_convert(job->output, fileno(job->input), points, compress, job->error));
    off_t size = lseek(job->output, 0, SEEK_END);
    void *data = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, job->output, 0);
    if (data == MAP_FAILED)
        return io_no_memory(job->error);
    job->mapped = (io_bytes){data, (size_t)size};
    return voxen_las_open(&job->result, job->mapped, job->error);
}

static las_file bare_copy(const las_file *file, las_record *compression)
{
    las_file bare = *file;
    bare.after_header.length = bare.before_points.length = 0;
    if (bare.minor_version > LAST_MINOR_VERSION)
        bare.header[LAS_MINOR_VERSION] = LAST_MINOR_VERSION;
    bare.records = compression;
    bare.record_count = file->is_compressed;
    memset(bare.header + LAS_WAVEFORM_START, 0, sizeof(uint64_t));
    return bare;
}

static las_record *find_compression(const las_file *file)
{
    for (size_t i = 0; i < file->record_count; i++)
        if (voxen_las_record_is(&file->records[i], COMPRESSION_OWNER, COMPRESSION) &&
            !file->records[i].is_extended && file->records[i].data.length >= ITEMS)
            return &file->records[i];
    return NULL;
}

static bool is_chunked(const las_record *compression)
{
    return voxen_las_integer(compression->data.text, 2) >= FIRST_CHUNKED_COMPRESSOR;
}

/* Chunked points start with the place of their table in the file. A writer that could not seek
 * leaves -1 there, and the place at the end. Returns it relative to the points. */
static uint64_t find_chunk_table(const las_file *file, io_bytes bytes)
{
    const io_span data = file->point_data;
    if (data.length < sizeof(uint64_t))
        return UINT64_MAX;
    uint64_t place = voxen_las_integer(data.text, sizeof place);
    if (place == UINT64_MAX)
        place = voxen_las_integer(bytes.data + bytes.size - sizeof place, sizeof place);
    return place - (uint64_t)(data.text - bytes.data);
}

/* LASzip trusts these sizes, and would allocate or overrun by them. */
static voxen_status check_compression(const las_file *file, const las_record *compression,
                                      uint64_t table, voxen_error *error)
{
    const io_span record = compression->data, data = file->point_data;
    const uint64_t items = voxen_las_integer(record.text + ITEM_COUNT, 2);
    size_t point_size = 0;
    for (uint64_t i = 0; i < items && record.length == ITEMS + items * ITEM_SIZE; i++)
        point_size += voxen_las_integer(record.text + ITEMS + i * ITEM_SIZE + 2, 2);
    if (point_size == 0 || point_size != file->point_size)
        return io_damaged(error, "the description of the compression does not fit the points");
    if (!is_chunked(compression))
        return VOXEN_OK;
    if (table < sizeof table || table > data.length || data.length - table < TABLE_PREAMBLE)
        return io_damaged(error, "truncated: the table of compressed chunks is not in the file");
    const uint64_t chunks = voxen_las_integer(data.text + table + TABLE_COUNT, 4);
    if (chunks > table / point_size + 1 ||
        file->points > chunks * voxen_las_integer(record.text + CHUNK_POINTS, 4))
        return io_damaged(error,
                          "the header promises %" PRIu64 " points in %" PRIu64
                          " chunks, which the file cannot hold",
                          file->points, chunks);
    return VOXEN_OK;
}

/* laz-rs, and so laspy, numbers the only coder of old wave packets 2. LASzip insists on 1. */
static void renumber_wave_packets(const las_record *compression, io_bytes bytes)
{
    char *record = bytes.data + (compression->data.text - bytes.data);
    for (size_t at = ITEMS; at < compression->data.length; at += ITEM_SIZE)
        if (record[at] == OLD_WAVE_PACKET && record[at + ITEM_VERSION] == 2)
            record[at + ITEM_VERSION] = 1;
}

/* Writes `file` around the compressed points of `source`. */
static voxen_status write_compressed(const las_file *file, FILE *stream, const las_file *source,
                                     uint64_t table, voxen_error *error)
{
    const io_span data = source->point_data;
    const uint64_t place = voxen_las_front_size(file) + table;
    const size_t replaced = is_chunked(find_compression(source)) ? sizeof place : 0;
    IO_TRY(voxen_las_write_front(file, stream, data.length, error));
    fwrite(&place, 1, replaced, stream);
    fwrite(data.text + replaced, 1, data.length - replaced, stream);
    voxen_las_write_back(file, stream);
    return VOXEN_OK;
}

static voxen_status write_plain(las_file *file, io_bytes *plain, io_span points, voxen_error *error)
{
    size_t room = voxen_las_front_size(file) + points.length + 1;
    for (las_record *each = file->records; each < file->records + file->record_count; each++) {
        /* A COPC index holds places of chunks, which will not be the same again. */
        each->is_dropped = strcmp(each->owner, "copc") == 0 ||
                           voxen_las_record_is(each, COMPRESSION_OWNER, COMPRESSION);
        room += each->is_extended ? LAS_MAX_HEADER + each->data.length : 0;
    }
    file->is_compressed = false;
    plain->data = calloc(room, 1);
    FILE *stream = plain->data ? fmemopen(plain->data, room, "w") : NULL;
    if (!stream)
        return io_no_memory(error);
    voxen_status status = voxen_las_write_front(file, stream, points.length, error);
    fwrite(points.text, 1, points.length, stream);
    voxen_las_write_back(file, stream);
    plain->size = (size_t)ftell(stream);
    return fclose(stream) == 0 ? status : io_no_memory(error);
}

static voxen_status decompress(exchange *job, las_file *file, io_bytes *plain, io_bytes bytes)
{
    las_record *compression = find_compression(file);
    if (!compression)
        return io_damaged(job->error, "the points are compressed, but no record says how");
    if (file->points == 0)
        return write_plain(file, plain, (io_span){"", 0}, job->error);
    const uint64_t table = find_chunk_table(file, bytes);
    IO_TRY(check_compression(file, compression, table, job->error));
    renumber_wave_packets(compression, bytes);
    IO_TRY(open_exchange(job));
    const las_file bare = bare_copy(file, compression);
    IO_TRY(write_compressed(&bare, job->input, file, table, job->error));
    IO_TRY(convert(job, file->points, false));
    return write_plain(file, plain, job->result.point_data, job->error);
}

voxen_status voxen_io_unpack_las(voxen_cloud *cloud, voxen_error *error)
{
    las_file file = {0};
    voxen_status status = voxen_las_open(&file, cloud->file, error);
    if (status == VOXEN_OK && file.is_compressed) {
        exchange job = {.output = -1, .error = error};
        io_bytes plain = {0};
        status = decompress(&job, &file, &plain, cloud->file);
        close_exchange(&job);
        free(cloud->file.data);
        cloud->file = plain;
        voxen_io_describe(cloud, "compressed ");
    }
    free(file.records);
    return status;
}

static bool write_blank(las_file *file, io_bytes *plain)
{
    const uint32_t points = 2;
    memcpy(file->header + LAS_LEGACY_POINTS, &points, sizeof points);
    memset(file->header + LAS_POINTS, 0, sizeof(uint64_t));
    char *blank = calloc(points, file->point_size);
    const bool is_written =
        blank &&
        write_plain(file, plain, (io_span){blank, points * file->point_size}, NULL) == VOXEN_OK;
    free(blank);
    if (!is_written) {
        free(plain->data);
        *plain = (io_bytes){0};
    }
    return is_written;
}

bool voxen_io_read_las_layout(voxen_cloud *cloud, const char *path)
{
    io_bytes mapped;
    if (!voxen_io_map_file(&mapped, path))
        return false;
    las_file file = {0};
    const bool found = voxen_las_open(&file, mapped, NULL) == VOXEN_OK && file.points > 0 &&
                       write_blank(&file, &cloud->file);
    free(file.records);
    munmap(mapped.data, mapped.size);
    return found;
}

static voxen_status compress(exchange *job, las_file *file, FILE *stream,
                             las_point_writer write_points, const void *content)
{
    IO_TRY(open_exchange(job));
    const las_file bare = bare_copy(file, file->records);
    IO_TRY(voxen_las_write_front(&bare, job->input, 0, job->error));
    IO_TRY(write_points(content, job->input));
    IO_TRY(convert(job, file->points, true));
    const las_record *compression = find_compression(&job->result);
    if (!compression || job->result.point_size != file->point_size)
        return io_fail(job->error, VOXEN_ERR_UNSUPPORTED,
                       "this LASzip cannot compress these points");
    for (las_record *each = file->records; each < file->records + file->record_count; each++)
        each->is_dropped |= voxen_las_record_is(each, COMPRESSION_OWNER, COMPRESSION);
    file->records[file->record_count++] = *compression;
    file->is_compressed = true;
    return write_compressed(file, stream, &job->result, find_chunk_table(&job->result, job->mapped),
                            job->error);
}

voxen_status voxen_las_compress(las_file *file, FILE *stream, las_point_writer write_points,
                                const void *content, voxen_error *error)
{
    exchange job = {.output = -1, .error = error};
    voxen_status status = compress(&job, file, stream, write_points, content);
    close_exchange(&job);
    return status;
}
