#include "safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { HEADER_ALIGNMENT = 8 };

static const char *const dtype_names[] = {
    [VOXEN_F32] = "F32", [VOXEN_F16] = "F16", [VOXEN_BF16] = "BF16", [VOXEN_F64] = "F64"};

typedef struct file_content {
    const char *header;
    const io_tensor *tensors;
    int32_t count;
} file_content;

static json_t *shape_of(const io_tensor *tensor)
{
    json_t *shape = json_array();
    for (int32_t axis = 0; axis < tensor->rank; axis++) {
        if (json_array_append_new(shape, json_integer(tensor->shape[axis])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    return shape;
}

static voxen_status describe_tensors(json_t *header, const io_tensor *tensors, int32_t count,
                                     voxen_error *error)
{
    json_int_t start = 0;
    for (const io_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (json_object_get(header, tensor->name))
            return io_fail(error, VOXEN_ERR_ARGUMENT, "the name '%s' is taken", tensor->name);
        json_int_t end = start + (json_int_t)io_tensor_bytes(tensor);
        json_t *entry = json_pack("{ss so s[II]}", "dtype", dtype_names[tensor->values.dtype],
                                  "shape", shape_of(tensor), "data_offsets", start, end);
        if (json_object_set_new(header, tensor->name, entry) != 0)
            return io_no_memory(error);
        start = end;
    }
    return VOXEN_OK;
}

static voxen_status write_content(FILE *stream, const void *content, voxen_error *error)
{
    (void)error;
    const file_content *file = content;
    size_t length = strlen(file->header);
    int padding = (int)(-length % HEADER_ALIGNMENT);
    uint64_t padded = length + (size_t)padding;
    fwrite(&padded, sizeof padded, 1, stream);
    fprintf(stream, "%s%*s", file->header, padding, "");
    for (int32_t i = 0; i < file->count; i++)
        fwrite(file->tensors[i].values.data, 1, io_tensor_bytes(&file->tensors[i]), stream);
    return VOXEN_OK;
}

voxen_status voxen_safetensors_write(const char *path, json_t *metadata, const io_tensor *tensors,
                                     int32_t count, voxen_error *error)
{
    json_t *header = json_pack("{sO}", SAFETENSORS_METADATA, metadata);
    voxen_status status =
        header ? describe_tensors(header, tensors, count, error) : io_no_memory(error);
    char *text = status == VOXEN_OK ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    IO_TRY(status);
    if (!text)
        return io_no_memory(error);
    status = voxen_io_write_file(path, write_content, &(file_content){text, tensors, count}, error);
    free(text);
    return status;
}

static bool read_offsets(json_t *entry, json_int_t *start, json_int_t *end)
{
    return json_unpack(entry, "{s[II!]}", "data_offsets", start, end) == 0 && *start >= 0 &&
           *start <= *end;
}

static voxen_status check_extent(const io_safetensors *file, voxen_error *error)
{
    json_int_t last = 0;
    const char *name;
    json_t *entry;
    json_object_foreach (file->header, name, entry) {
        json_int_t start, end;
        if (strcmp(name, SAFETENSORS_METADATA) == 0)
            continue;
        if (!read_offsets(entry, &start, &end))
            return io_damaged(error, "damaged: the tensor '%s' has no valid offsets", name);
        last = end > last ? end : last;
    }
    if ((uint64_t)last != file->tensors.size)
        return io_damaged(error, "%s: the tensors take %" PRId64 " bytes, but the file holds %zu",
                          (uint64_t)last > file->tensors.size ? "truncated" : "damaged",
                          (int64_t)last, file->tensors.size);
    return VOXEN_OK;
}

voxen_status voxen_safetensors_open(io_safetensors *file, voxen_error *error)
{
    io_bytes *bytes = &file->tensors;
    uint64_t length;
    if (bytes->size <= sizeof length)
        return io_damaged(error, "truncated: %zu bytes are too few for a model", bytes->size);
    memcpy(&length, bytes->data, sizeof length);
    const char *text = bytes->data + sizeof length;
    if (*text != '{')
        return io_damaged(error, "not a model: it is no safetensors file");
    if (length > bytes->size - sizeof length)
        return io_damaged(error,
                          "truncated: the header takes %" PRIu64 " bytes, but the file has %zu",
                          length, bytes->size);

    json_error_t reason;
    file->header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &reason);
    if (!file->header)
        return io_damaged(error, "damaged: the header is not JSON: %s", reason.text);

    /* This aligns the tensors whatever the header's length. */
    bytes->size -= sizeof length + length;
    memmove(bytes->data, text + length, bytes->size);
    return check_extent(file, error);
}

void voxen_safetensors_close(io_safetensors *file)
{
    json_decref(file->header);
    free(file->tensors.data);
    *file = (io_safetensors){0};
}

static voxen_status check_shape(const json_t *stored, const io_tensor *tensor, voxen_error *error)
{
    json_t *needed = shape_of(tensor);
    if (!needed)
        return io_no_memory(error);
    voxen_status status = VOXEN_OK;
    if (!json_equal(stored, needed)) {
        char *has = json_dumps(stored, JSON_ENCODE_ANY);
        char *needs = json_dumps(needed, 0);
        status = io_damaged(error, "the tensor '%s' has the shape %s, but the network needs %s",
                            tensor->name, has ? has : "?", needs ? needs : "?");
        free(has);
        free(needs);
    }
    json_decref(needed);
    return status;
}

voxen_status voxen_safetensors_find(const io_safetensors *file, io_tensor *tensor,
                                    voxen_error *error)
{
    json_t *entry = json_object_get(file->header, tensor->name);
    json_int_t start, end;
    if (!read_offsets(entry, &start, &end) || (uint64_t)end > file->tensors.size)
        return io_damaged(error, "the tensor '%s' is missing", tensor->name);
    IO_TRY(check_shape(json_object_get(entry, "shape"), tensor, error));

    const char *type = json_string_value(json_object_get(entry, "dtype"));
    int dtype = 0;
    while (dtype < COUNT_OF(dtype_names) && (!type || strcmp(type, dtype_names[dtype]) != 0))
        dtype++;
    if (dtype == COUNT_OF(dtype_names))
        return io_damaged(error, "the tensor '%s' is not F32, F64, F16 or BF16", tensor->name);

    int64_t size = (int64_t)voxen_dtype_size((voxen_dtype)dtype);
    int64_t bytes = size;
    bool overflow = false;
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        overflow |= __builtin_mul_overflow(bytes, tensor->shape[axis], &bytes);
    if (overflow || end - start != bytes || start % size != 0)
        return io_damaged(error, "damaged: the offsets of the tensor '%s' do not fit its shape",
                          tensor->name);
    tensor->values =
        voxen_host_matrix(file->tensors.data + start, 1, bytes / size, (voxen_dtype)dtype);
    return VOXEN_OK;
}
