/* The Point Cloud Library's PCD: text, binary, and binary columns compressed with LZF. */
#include "rows.h"

#include <inttypes.h>
#include <lzf.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LZF_RATIO = 88, LZF_WORST_GROWTH = 16 /* One part in so many. */ };

/* The first four have a word for each field. */
enum { FIELDS, SIZE, TYPE, COUNT, WIDTH, HEIGHT, POINTS, VERSION, VIEWPOINT, DATA, KEYWORDS };
static const char *const keywords[KEYWORDS] = {"FIELDS", "SIZE",   "TYPE",    "COUNT",     "WIDTH",
                                               "HEIGHT", "POINTS", "VERSION", "VIEWPOINT", "DATA"};

enum { ASCII, BINARY, COMPRESSED, ENCODINGS };
static const char *const encodings[ENCODINGS] = {"ascii", "binary", "binary_compressed"};

static const char type_letters[] = {
    [VOXEN_FIELD_I8] = 'I',  [VOXEN_FIELD_U8] = 'U',  [VOXEN_FIELD_I16] = 'I',
    [VOXEN_FIELD_U16] = 'U', [VOXEN_FIELD_I32] = 'I', [VOXEN_FIELD_U32] = 'U',
    [VOXEN_FIELD_F32] = 'F', [VOXEN_FIELD_F64] = 'F', [VOXEN_FIELD_I64] = 'I',
    [VOXEN_FIELD_U64] = 'U',
};

typedef struct pcd_file {
    io_table table;
    io_rows rows;
    io_cursor values[KEYWORDS]; /* What follows each keyword on its line; zero if it is absent. */
    int encoding;
    int64_t points, height;
    io_cursor body;
    char *unpacked; /* The records of a compressed file. */
} pcd_file;

static int find_word(io_span word, const char *const *words, int count)
{
    int found = 0;
    while (found < count && !voxen_io_word_is(word, words[found]))
        found++;
    return found;
}

static voxen_status find_lines(pcd_file *file, io_bytes bytes)
{
    voxen_error *error = file->table.error;
    io_cursor *cursor = &file->body;
    for (*cursor = voxen_io_cursor(bytes); !file->values[DATA].at;) {
        if (cursor->at == cursor->end)
            return io_damaged(error, "truncated: the header ends before 'DATA'");
        io_span word = voxen_io_word(cursor), rest = voxen_io_line(cursor);
        if (!word.length || word.text[0] == '#')
            continue;
        int key = voxen_io_word_is(word, "COLUMNS") ? FIELDS : find_word(word, keywords, KEYWORDS);
        if (key == KEYWORDS || file->values[key].at)
            return io_damaged(error, "line %" PRId64 ": '%.*s' is %s", cursor->line - 1,
                              IO_QUOTE(word), key == KEYWORDS ? "not a PCD keyword" : "repeated");
        file->values[key] = (io_cursor){rest.text, rest.text + rest.length, 0};
    }
    io_cursor data = file->values[DATA];
    io_span encoding = voxen_io_word(&data);
    file->encoding = find_word(encoding, encodings, ENCODINGS);
    if (file->encoding == ENCODINGS)
        return io_damaged(error, "'%.*s' is not a PCD encoding", IO_QUOTE(encoding));
    return file->values[FIELDS].at ? VOXEN_OK : io_damaged(error, "the header has no 'FIELDS'");
}

/* Keeps `*count` if the line is absent. */
static voxen_status next_count(pcd_file *file, int64_t *count, io_cursor *lines, int key)
{
    if (!lines[key].at)
        return VOXEN_OK;
    io_span word = voxen_io_word(&lines[key]);
    if (!voxen_io_parse_count(count, word))
        return io_damaged(file->table.error, "%s lacks a value, or '%.*s' is impossible",
                          keywords[key], IO_QUOTE(word));
    return VOXEN_OK;
}

static voxen_status add_field(pcd_file *file, io_span word, io_cursor *lines)
{
    static const char *const colors[] = {"red", "green", "blue"};
    io_table *table = &file->table;
    char name[IO_NAME_SIZE];
    int64_t size = sizeof(float), count = 1;
    IO_TRY(voxen_io_parse_name(name, word, table->error));
    IO_TRY(next_count(file, &size, lines, SIZE));
    IO_TRY(next_count(file, &count, lines, COUNT));
    io_span letter = lines[TYPE].at ? voxen_io_word(&lines[TYPE]) : (io_span){"F", 1};
    voxen_field_type type = 0;
    while (type < sizeof type_letters &&
           !(voxen_io_word_is(letter, (char[]){type_letters[type], '\0'}) &&
             voxen_io_field_size(type) == (size_t)size))
        type++;
    if (type == sizeof type_letters || count == 0)
        return io_damaged(table->error, "the TYPE, SIZE or COUNT of '%s' is impossible", name);

    if (strcmp(name, "_") == 0)
        return voxen_io_add_gap(table, name, table->is_text ? count : count * size);
    if (table->is_text && voxen_io_axis_named(name) >= 0)
        type = VOXEN_FIELD_F64;
    IO_TRY(voxen_io_add_column(table, name, type, count));
    if (count == 1 && size == sizeof(uint32_t) &&
        (voxen_io_word_is(word, "rgb") || voxen_io_word_is(word, "rgba")))
        for (int i = 0; i < COUNT_OF(colors); i++)
            IO_TRY(voxen_io_add_bits(table, colors[i], 8 * (COUNT_OF(colors) - 1 - i), 8));
    return VOXEN_OK;
}

static voxen_status read_header(pcd_file *file, io_bytes bytes)
{
    voxen_error *error = file->table.error;
    IO_TRY(find_lines(file, bytes));
    file->table.is_text = file->encoding == ASCII;
    io_cursor lines[KEYWORDS];
    memcpy(lines, file->values, sizeof lines);
    for (io_span word; (word = voxen_io_word(&lines[FIELDS])).length;)
        IO_TRY(add_field(file, word, lines));
    for (int key = SIZE; key <= COUNT; key++)
        if (lines[key].at && voxen_io_word(&lines[key]).length)
            return io_damaged(error, "%s has more values than FIELDS", keywords[key]);

    int64_t width = -1, cells;
    file->points = -1, file->height = 1;
    IO_TRY(next_count(file, &width, lines, WIDTH));
    IO_TRY(next_count(file, &file->height, lines, HEIGHT));
    IO_TRY(next_count(file, &file->points, lines, POINTS));
    if (width < 0)
        return file->points < 0 ? io_damaged(error, "the header has no 'POINTS'") : VOXEN_OK;
    if (__builtin_mul_overflow(width, file->height, &cells) ||
        (file->points >= 0 && file->points != cells))
        return io_damaged(error, "WIDTH times HEIGHT is not POINTS");
    file->points = cells;
    return VOXEN_OK;
}

static voxen_status unpack(pcd_file *file)
{
    voxen_error *error = file->table.error;
    uint32_t sizes[2]; /* Compressed, and not. */
    size_t left = (size_t)(file->body.end - file->body.at);
    if (left < sizeof sizes)
        return io_damaged(error, "truncated: the file ends after its header");
    memcpy(sizes, file->body.at, sizeof sizes);
    if (sizes[0] > left - sizeof sizes || sizes[1] / MAX_LZF_RATIO > sizes[0])
        return io_damaged(error, "truncated: %zu bytes are too few for the compressed points",
                          left);
    IO_TRY(voxen_io_check_room(&file->table, (uint64_t)file->points, sizes[1]));
    if ((size_t)file->points * file->table.width != sizes[1])
        return io_damaged(error, "the compressed data is larger than the header's points");

    char *columns = voxen_io_array(sizes[1], 1);
    file->unpacked = voxen_io_array(sizes[1], 1);
    voxen_status status = VOXEN_OK;
    if (!columns || !file->unpacked)
        status = io_no_memory(error);
    else if (lzf_decompress(file->body.at + sizeof sizes, sizes[0], columns, sizes[1]) != sizes[1])
        status = io_damaged(error, "the compressed points are damaged");
    else
        voxen_io_transpose(&file->table, file->unpacked, columns, file->points, true);
    free(columns);
    return status;
}

/* Reads the header, and checks that the body holds its points. */
static voxen_status open_file(pcd_file *file, io_bytes bytes)
{
    io_table *table = &file->table;
    IO_TRY(read_header(file, bytes));
    const io_cursor body = file->body;
    if (file->encoding == COMPRESSED && file->points > 0)
        return unpack(file);
    if (file->encoding != ASCII) {
        IO_TRY(voxen_io_check_room(table, (uint64_t)file->points, (size_t)(body.end - body.at)));
        return voxen_io_check_end(body.at + (size_t)file->points * table->width, body.end,
                                  table->error);
    }
    int64_t found;
    file->rows.start = body;
    file->rows.separator = ' ';
    IO_TRY(voxen_io_survey_rows(table, &file->rows, &found, NULL, NULL));
    if (found != file->points)
        return io_damaged(table->error,
                          "%sthe header promises %" PRId64 " points, but the file holds %" PRId64,
                          found < file->points ? "truncated: " : "", file->points, found);
    return VOXEN_OK;
}

static const char *records_of(const pcd_file *file)
{
    return file->unpacked ? file->unpacked : file->body.at;
}

static voxen_status parse(pcd_file *file, voxen_cloud *cloud)
{
    voxen_io_describe(cloud, "PCD, %s", encodings[file->encoding]);
    if (file->height > 1)
        voxen_io_describe(cloud, ", organised in %" PRId64 " rows", file->height);
    return file->encoding == ASCII
               ? voxen_io_read_rows(&file->table, &file->rows, cloud, file->points)
               : voxen_io_read_records(&file->table, cloud, records_of(file), file->points);
}

static void extend_line(const io_table *table, FILE *stream, int key)
{
    for (const io_column *added = table->columns + table->stored_count;
         added < table->columns + table->count; added++) {
        fputc(' ', stream);
        if (key == FIELDS)
            voxen_io_print_name(stream, added->name);
        else if (key == TYPE)
            fputc(type_letters[added->type], stream);
        else
            fprintf(stream, "%zu", key == SIZE ? voxen_io_field_size(added->type) : 1);
    }
}

static void rewrite_header(const pcd_file *file, io_copier *copier)
{
    for (const char *at = copier->copied; at < file->body.at; at++) {
        for (int key = FIELDS; key <= COUNT; key++) {
            if (at == file->values[key].end) {
                voxen_io_copy_to(copier, at, 0);
                extend_line(&file->table, copier->stream, key);
            }
        }
    }
    voxen_io_copy_to(copier, file->body.at, 0);
}

static voxen_status compress(const pcd_file *file, FILE *stream, char *records, size_t size)
{
    size_t room = size + size / LZF_WORST_GROWTH + LZF_WORST_GROWTH;
    if (room > UINT32_MAX)
        return io_fail(file->table.error, VOXEN_ERR_RANGE, "compressed PCD holds at most 4 GB");
    char *columns = malloc(size), *packed = malloc(room);
    if (columns && packed) {
        voxen_io_transpose(&file->table, columns, records, file->points, false);
        uint32_t sizes[] = {lzf_compress(columns, (uint32_t)size, packed, (uint32_t)room),
                            (uint32_t)size};
        fwrite(sizes, sizeof sizes, 1, stream);
        fwrite(packed, 1, sizes[0], stream);
    }
    voxen_status status = columns && packed ? VOXEN_OK : io_no_memory(file->table.error);
    free(columns);
    free(packed);
    return status;
}

static voxen_status rewrite(pcd_file *file, const voxen_cloud *cloud, FILE *stream)
{
    io_table *table = &file->table;
    static const voxen_field_type implied = VOXEN_FIELD_F32;
    IO_TRY(voxen_io_match_cloud(table, cloud,
                                file->values[SIZE].at && file->values[TYPE].at ? NULL : &implied));
    io_copier copier = {stream, cloud->file.data};
    rewrite_header(file, &copier);
    if (file->encoding == ASCII)
        return voxen_io_rewrite_rows(table, &file->rows, &copier);
    if (!file->unpacked) {
        IO_TRY(voxen_io_rewrite_records(table, stream, records_of(file), file->points));
        copier.copied += (size_t)file->points * table->stored_width;
        voxen_io_copy_to(&copier, file->body.end, 0);
        return VOXEN_OK;
    }
    io_bytes records = {0};
    FILE *memory = open_memstream(&records.data, &records.size);
    if (!memory)
        return io_no_memory(table->error);
    voxen_status status = voxen_io_rewrite_records(table, memory, records_of(file), file->points);
    if (fclose(memory) != 0 ||
        (status == VOXEN_OK && records.size != (size_t)file->points * table->width))
        status = io_no_memory(table->error);
    if (status == VOXEN_OK)
        status = compress(file, stream, records.data, records.size);
    free(records.data);
    return status;
}

/* Parses into `target` or, without one, rewrites to `stream`. */
static voxen_status work_on(const voxen_cloud *cloud, voxen_cloud *target, FILE *stream,
                            voxen_error *error)
{
    pcd_file *file = calloc(1, sizeof *file);
    if (!file)
        return io_no_memory(error);
    file->table.error = error;
    voxen_status status = open_file(file, cloud->file);
    if (status == VOXEN_OK)
        status = target ? parse(file, target) : rewrite(file, cloud, stream);
    free(file->table.columns);
    free(file->unpacked);
    free(file);
    return status;
}

voxen_status voxen_io_parse_pcd(voxen_cloud *cloud, voxen_error *error)
{
    return work_on(cloud, cloud, NULL, error);
}

voxen_status voxen_io_rewrite_pcd(FILE *stream, const void *content, voxen_error *error)
{
    return work_on(content, NULL, stream, error);
}
