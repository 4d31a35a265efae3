/* Status codes, element types and the matrix view that every operator takes. */
#ifndef VOXEN_BASE_H
#define VOXEN_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define VOXEN_API extern "C" __attribute__((visibility("default")))
#else
#define VOXEN_API __attribute__((visibility("default")))
#endif

/** Most spatial axes of a coordinate. The batch index comes on top. */
#define VOXEN_MAX_DIMS 7

/** Most rows of one coordinate map, and most points of one insertion. */
#define VOXEN_MAX_ROWS (INT32_C(1) << 30)

typedef enum voxen_status {
    VOXEN_OK = 0,
    VOXEN_ERR_ARGUMENT = 1,    /**< A null pointer, or a wrong shape, type, device or option. */
    VOXEN_ERR_RANGE = 2,       /**< A coordinate, label or size cannot be represented. */
    VOXEN_ERR_MEMORY = 3,      /**< An allocation failed. The call can be tried again. */
    VOXEN_ERR_DEVICE = 4,      /**< The GPU, its driver or a vendor library failed. */
    VOXEN_ERR_UNSUPPORTED = 5, /**< This build or machine cannot do what was asked. */
    VOXEN_ERR_NOT_FOUND = 6,   /**< Nothing has the given key or name. */
    VOXEN_ERR_IO = 7,          /**< A file could not be read or written. */
    VOXEN_ERR_FORMAT = 8,      /**< A file is damaged or of an unknown kind. */
} voxen_status;

/** Receives the message of a call that has no context to keep it in. */
typedef struct voxen_error {
    char message[1024];
} voxen_error;

/** Element types. The 16-bit types accumulate in f32. */
typedef enum voxen_dtype {
    VOXEN_F32 = 0,
    VOXEN_F16 = 1,
    VOXEN_BF16 = 2,
    VOXEN_F64 = 3,
    VOXEN_I32 = 4,
} voxen_dtype;

typedef enum voxen_device_type {
    VOXEN_DEVICE_CPU = 0,
    VOXEN_DEVICE_CUDA = 1,
} voxen_device_type;

/** Where memory lives. All zeros is the host. */
typedef struct voxen_device {
    voxen_device_type type;
    int32_t index;
} voxen_device;

/** A view of row-major memory. It owns nothing, and `data` may be null if it has no elements. */
typedef struct voxen_matrix {
    void *data;
    int64_t rows;
    int64_t cols;
    int64_t stride; /**< Elements from one row to the next, at least `cols`. */
    voxen_dtype dtype;
    voxen_device device;
} voxen_matrix;

/** The library's version, as "major.minor.patch". */
VOXEN_API const char *voxen_version(void);

/** One line for people: the CUDA toolkit and the GPU architectures of this build. */
VOXEN_API const char *voxen_build_description(void);

/** A few fixed words for a status. The context's or the voxen_error's message says more. */
VOXEN_API const char *voxen_status_name(voxen_status status);

/** Bytes per element, or 0 for a value that is not a dtype. */
VOXEN_API size_t voxen_dtype_size(voxen_dtype dtype);

/** "f32", "f16", "bf16", "f64", "i32", or "unknown". */
VOXEN_API const char *voxen_dtype_name(voxen_dtype dtype);

/** A view of densely packed rows in host memory. */
static inline voxen_matrix voxen_host_matrix(const void *data, int64_t rows, int64_t cols,
                                             voxen_dtype dtype)
{
    voxen_matrix matrix = {(void *)data, rows, cols, cols, dtype, {VOXEN_DEVICE_CPU, 0}};
    return matrix;
}

#endif
