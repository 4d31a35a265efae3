/* NumPy's NPY: an array whose last axis holds a point's values, or one with named fields. */
#include "words.h"

#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"

enum { VERSION_AT = 6, LENGTH_AT = 8, HEADER_ALIGNMENT = 64, MAX_HEADER = 1 << 20 };
enum { UTF8_VERSION = 3 }; /* The headers of earlier versions are in Latin-1. */
enum { MAX_VALUES_OF_A_TRANSPOSE = 16, MIN_POINTS_OF_A_TRANSPOSE = 64 };

static const char *const type_codes[] = {
    [VOXEN_FIELD_I8] = "i1",  [VOXEN_FIELD_U8] = "u1",  [VOXEN_FIELD_I16] = "i2",
    [VOXEN_FIELD_U16] = "u2", [VOXEN_FIELD_I32] = "i4", [VOXEN_FIELD_U32] = "u4",
    [VOXEN_FIELD_F32] = "f4", [VOXEN_FIELD_F64] = "f8", [VOXEN_FIELD_I64] = "i8",
    [VOXEN_FIELD_U64] = "u8",
};

typedef struct npy_file {
    io_table table;
    io_span text; /* In UTF-8. */
    char *recoded;
    bool is_half;   /* The type that was found last. */
    io_span fields; /* The entries of the list of fields, as they are written. */
    json_t *header, *descr, *shape;
    int64_t points;
    const char *records;
    char *transposed; /* The records of an array in Fortran's order. */
} npy_file;

/* The header is a Python literal, which differs from JSON only in its spelling. */
static json_t *parse_literal(io_span text, io_span *fields)
{
    static const char list_start[] = "\"descr\":[";
    const size_t start_length = strlen(list_start);
    int depth = 0;
    bool in_list = false;
    char *json = calloc(text.length + 1, 1), *to = json, quote = 0;
    for (size_t i = 0; json && i < text.length; i++) {
        char letter = text.text[i];
        if (letter == quote || (!quote && (letter == '\'' || letter == '"'))) {
            quote = (char)(quote ? 0 : letter);
            *to++ = '"';
        } else if (quote) {
            *to++ = (char)(letter == '\\' || letter == '"' ? '?' : letter);
        } else if (letter != ' ' && letter != 'L') { /* Python 2 marked long integers. */
            static const char python[] = "()TF", spelled[] = "[]tf";
            const char *known = letter ? strchr(python, letter) : NULL;
            letter = (char)(known ? spelled[known - python] : letter);
            to -= (letter == ']' || letter == '}') && to > json && to[-1] == ',';
            *to++ = letter;
            depth += (letter == '[') - (letter == ']');
            if ((size_t)(to - json) >= start_length &&
                memcmp(to - start_length, list_start, start_length) == 0)
                *fields = (io_span){text.text + i + 1, 0}, in_list = true;
            in_list &= depth > 0;
            if (in_list && letter == ']')
                fields->length = (size_t)(text.text + i + 1 - fields->text);
        }
    }
    json_t *parsed =
        json ? json_loadb(json, (size_t)(to - json), JSON_REJECT_DUPLICATES, NULL) : NULL;
    free(json);
    return parsed;
}

/* Multiplies the first `axes` of a shape; -1 if that is impossible. */
static int64_t product_of(const json_t *shape, size_t axes)
{
    int64_t product = 1;
    for (size_t i = 0; i < axes; i++) {
        const json_t *size = json_array_get(shape, i);
        if (!json_is_integer(size) || json_integer_value(size) < 0 ||
            __builtin_mul_overflow(product, json_integer_value(size), &product))
            return -1;
    }
    return product;
}

static bool find_type(npy_file *file, voxen_field_type *type, const char *code)
{
    file->table.big_endian = code[0] == '>';
    code += strspn(code, "<>|=");
    file->is_half = strcmp(code, "f2") == 0;
    code = file->is_half ? "u2" : strcmp(code, "b1") == 0 ? "u1" : code;
    for (*type = 0; (int)*type < COUNT_OF(type_codes); ++*type)
        if (strcmp(code, type_codes[*type]) == 0)
            return true;
    return false;
}

static voxen_status unsupported(const npy_file *file, const char *code)
{
    return io_damaged(file->table.error,
                      "the type '%s' is not read; save integers or floats of up to 64 bits", code);
}

/* Marks the columns from `first` on, if the type that was found last is float16. */
static void mark_halves(npy_file *file, int first)
{
    for (int i = first; i < file->table.count; i++)
        file->table.columns[i].is_half = file->is_half;
}

/* An entry is [name, type] or [name, type, shape]. Strings, dates, and complex and long numbers
 * give no field. */
static voxen_status add_field(npy_file *file, const json_t *entry)
{
    const char *name = json_string_value(json_array_get(entry, 0));
    const char *code = json_string_value(json_array_get(entry, 1));
    const json_t *shape = json_array_get(entry, 2);
    int64_t count = product_of(shape, json_array_size(shape));
    if (!name || !code || count < 0)
        return io_damaged(file->table.error, "a field of the array is nested or impossible");
    voxen_field_type type;
    if (find_type(file, &type, code)) {
        const int first = file->table.count;
        IO_TRY(voxen_io_add_column(&file->table, name, type, count));
        mark_halves(file, first);
        return VOXEN_OK;
    }
    const char *kind = code + strspn(code, "<>|=");
    int64_t size;
    if (!*kind || !strchr("SUVMmcf", *kind) ||
        !voxen_io_parse_count(&size, (io_span){kind + 1, strspn(kind + 1, "0123456789")}) ||
        __builtin_mul_overflow(size * (*kind == 'U' ? (int)sizeof(uint32_t) : 1), count, &size))
        return unsupported(file, code);
    return voxen_io_add_gap(&file->table, name, size);
}

static voxen_status add_columns(npy_file *file, const voxen_cloud *cloud)
{
    size_t axes = json_array_size(file->shape);
    if (json_is_array(file->descr)) {
        file->points = product_of(file->shape, axes);
        for (size_t i = 0; i < json_array_size(file->descr); i++)
            IO_TRY(add_field(file, json_array_get(file->descr, i)));
        return VOXEN_OK;
    }
    const char *code = json_is_string(file->descr) ? json_string_value(file->descr) : "";
    voxen_field_type type;
    if (!find_type(file, &type, code))
        return unsupported(file, code);
    int64_t values = axes < 2 ? 0 : json_integer_value(json_array_get(file->shape, axes - 1));
    if (values < IO_AXES)
        return io_damaged(file->table.error, "the array's shape is not (points, 3 or more)");
    file->points = product_of(file->shape, axes - 1);
    if (file->points <= MAX_VALUES_OF_A_TRANSPOSE && values >= MIN_POINTS_OF_A_TRANSPOSE)
        return io_damaged(file->table.error,
                          "%" PRId64 " points of %" PRId64
                          " values look transposed; save one row per point",
                          file->points, values);
    IO_TRY(voxen_io_add_unnamed(&file->table, cloud, "", type, values));
    mark_halves(file, 0);
    return VOXEN_OK;
}

static voxen_status find_header(npy_file *file, io_bytes bytes)
{
    voxen_error *error = file->table.error;
    uint32_t length = 0;
    if (bytes.size < LENGTH_AT + sizeof length || memcmp(bytes.data, MAGIC, strlen(MAGIC)) != 0)
        return io_damaged(error, "truncated, or not an NPY file");
    int version = (unsigned char)bytes.data[VERSION_AT];
    if (version < 1 || version > 3)
        return io_damaged(error, "the NPY version is %d, not 1 to 3", version);
    size_t length_size = version == 1 ? sizeof(uint16_t) : sizeof length;
    memcpy(&length, bytes.data + LENGTH_AT, length_size);
    if (length > bytes.size - LENGTH_AT - length_size || length > MAX_HEADER)
        return io_damaged(error, "truncated: the header claims %" PRIu32 " bytes", length);
    file->text = (io_span){bytes.data + LENGTH_AT + length_size, length};
    file->records = file->text.text + length;
    if (version == UTF8_VERSION)
        return VOXEN_OK;
    io_bytes recoded;
    const voxen_status status = voxen_io_to_utf8(&recoded, file->text, "ISO-8859-1", error);
    file->text = (io_span){file->recoded = recoded.data, recoded.size};
    return status;
}

static voxen_status open_file(npy_file *file, const voxen_cloud *cloud)
{
    io_table *table = &file->table;
    IO_TRY(find_header(file, cloud->file));
    int is_fortran;
    file->header = parse_literal(file->text, &file->fields);
    if (json_unpack(file->header, "{so so sb !}", "descr", &file->descr, "shape", &file->shape,
                    "fortran_order", &is_fortran) != 0 ||
        !json_is_array(file->shape) || (json_is_array(file->descr) && !file->fields.length))
        return io_damaged(table->error, "the NPY header is damaged");
    IO_TRY(add_columns(file, cloud));
    if (file->points < 0)
        return io_damaged(table->error, "the array's shape is impossible");
    const char *end = cloud->file.data + cloud->file.size;
    IO_TRY(voxen_io_check_room(table, (uint64_t)file->points, (size_t)(end - file->records)));
    IO_TRY(
        voxen_io_check_end(file->records + (size_t)file->points * table->width, end, table->error));
    if (!is_fortran || json_array_size(file->shape) < 2)
        return VOXEN_OK;
    if (json_array_size(file->shape) > 2 || json_is_array(file->descr))
        return io_damaged(table->error, "Fortran order is read only for plain 2-D arrays");
    file->transposed = voxen_io_array(file->points, table->width);
    if (!file->transposed)
        return io_no_memory(table->error);
    voxen_io_transpose(table, file->transposed, file->records, file->points, true);
    file->records = file->transposed;
    return VOXEN_OK;
}

static void print_descr(const npy_file *file, FILE *stream)
{
    const io_table *table = &file->table;
    if (!json_is_array(file->descr)) {
        fprintf(stream, "'%s'", json_string_value(file->descr));
        return;
    }
    fputc('[', stream);
    fwrite(file->fields.text, 1, file->fields.length, stream);
    for (int i = table->stored_count; i < table->count; i++)
        fprintf(stream, ", ('%s', '<%s')", table->columns[i].name,
                type_codes[table->columns[i].type]);
    fputc(']', stream);
}

static voxen_status write_header(const npy_file *file, FILE *stream, int version)
{
    io_bytes text = {0};
    FILE *memory = open_memstream(&text.data, &text.size);
    if (!memory)
        return io_no_memory(file->table.error);
    fputs("{'descr': ", memory);
    print_descr(file, memory);
    fputs(", 'fortran_order': False, 'shape': (", memory);
    for (size_t i = 0, axes = json_array_size(file->shape); i < axes; i++)
        fprintf(memory, "%lld,",
                i + 1 == axes && !json_is_array(file->descr)
                    ? file->table.count
                    : json_integer_value(json_array_get(file->shape, i)));
    fputs(")}", memory);
    bool complete = fclose(memory) == 0;

    for (size_t i = 0; complete && i < text.size; i++)
        version = (unsigned char)text.data[i] > SCHAR_MAX ? UTF8_VERSION : version;
    if (version == 1 && text.size > UINT16_MAX - HEADER_ALIGNMENT)
        version = 2;
    size_t start = LENGTH_AT + (version == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
    uint32_t length =
        (uint32_t)(((start + text.size) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - start);
    if (complete) {
        fprintf(stream, MAGIC "%c%c", version, 0);
        fwrite(&length, start - LENGTH_AT, 1, stream);
        fprintf(stream, "%-*s\n", (int)length - 1, text.data);
    }
    free(text.data);
    return complete ? VOXEN_OK : io_no_memory(file->table.error);
}

static voxen_status rewrite(npy_file *file, const voxen_cloud *cloud, FILE *stream)
{
    io_table *table = &file->table;
    const bool is_plain = !json_is_array(file->descr);
    const voxen_field_type type = table->columns[0].type;
    table->big_endian &= is_plain;
    IO_TRY(voxen_io_match_cloud(table, cloud, is_plain ? &type : NULL));
    if (is_plain)
        mark_halves(file, table->stored_count);
    for (int i = table->stored_count; !is_plain && i < table->count; i++)
        if (strpbrk(table->columns[i].name, "'\\\n"))
            return io_fail(table->error, VOXEN_ERR_ARGUMENT, "'%s' cannot be the name of a field",
                           table->columns[i].name);
    IO_TRY(write_header(file, stream, cloud->file.data[VERSION_AT]));
    return voxen_io_rewrite_records(table, stream, file->records, file->points);
}

/* Parses into `target` or, without one, rewrites to `stream`. */
static voxen_status work_on(const voxen_cloud *cloud, voxen_cloud *target, FILE *stream,
                            voxen_error *error)
{
    npy_file file = {.table.error = error};
    voxen_status status = open_file(&file, cloud);
    if (status == VOXEN_OK && target) {
        voxen_io_describe(target, "NPY, %s",
                          json_is_array(file.descr) ? "named fields" : "unnamed columns");
        status = voxen_io_read_records(&file.table, target, file.records, file.points);
    } else if (status == VOXEN_OK) {
        status = rewrite(&file, cloud, stream);
    }
    json_decref(file.header);
    free(file.recoded);
    free(file.transposed);
    free(file.table.columns);
    return status;
}

voxen_status voxen_io_parse_npy(voxen_cloud *cloud, voxen_error *error)
{
    return work_on(cloud, cloud, NULL, error);
}

voxen_status voxen_io_rewrite_npy(FILE *stream, const void *content, voxen_error *error)
{
    return work_on(content, NULL, stream, error);
}
