/* The safetensors container: a u64 length, a JSON header of that length, then the tensors. */
#ifndef VOXEN_IO_MODEL_SAFETENSORS_H
#define VOXEN_IO_MODEL_SAFETENSORS_H

#include <jansson.h>

#include "../support.h"

#define SAFETENSORS_METADATA "__metadata__"

/* A floating-point tensor in host memory. */
typedef struct io_tensor {
    const char *name;
    int32_t rank;
    const int64_t *shape;
    voxen_matrix values; /* Dense. */
} io_tensor;

static inline size_t io_tensor_bytes(const io_tensor *tensor)
{
    return (size_t)(tensor->values.rows * tensor->values.cols) *
           voxen_dtype_size(tensor->values.dtype);
}

/* `metadata` is an object of strings. */
voxen_status voxen_safetensors_write(const char *path, json_t *metadata, const io_tensor *tensors,
                                     int32_t count, voxen_error *error);

typedef struct io_safetensors {
    json_t *header;
    io_bytes tensors;
} io_safetensors;

/* Checks that the tensors fill the file. `file` starts with the whole of it as `tensors`, and is
 * closed even on failure. */
voxen_status voxen_safetensors_open(io_safetensors *file, voxen_error *error);
void voxen_safetensors_close(io_safetensors *file);

/* Sets `values` for the tensor with this name, which must have this shape. */
voxen_status voxen_safetensors_find(const io_safetensors *file, io_tensor *tensor,
                                    voxen_error *error);

#endif
