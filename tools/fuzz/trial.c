/* A trial's memory, inputs and records. */
#include "trial.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { VECTOR_BYTES = 16, FRACTION_STEPS = 128, LARGEST_INTEGER = 2, MAX_ATTEMPTS = 2000 };

void trial_begin_call(trial *t)
{
    if (!t->starved)
        return;
    t->attempts = 0;
    t->starved->countdown = t->failing_allocation = 1;
    t->blocks_before = t->starved->blocks;
}

bool trial_must_retry(trial *t, voxen_status status)
{
    fuzz_device *device = t->starved;
    const char *message = voxen_context_error(t->ctx);
    const bool was_refused = device && device->countdown == 0;
    if (was_refused && (status != VOXEN_ERR_MEMORY || !strstr(message, "bytes for ")))
        trial_complain(t, "a refused allocation gave '%.300s'", status ? message : "ok");
    if (was_refused && status == VOXEN_ERR_MEMORY && ++t->attempts < MAX_ATTEMPTS) {
        /* What the manager has cached is not allocated again, so the count starts afresh. */
        t->failing_allocation = device->blocks == t->blocks_before ? t->failing_allocation + 1 : 1;
        t->blocks_before = device->blocks;
        device->countdown = t->failing_allocation;
        return true;
    }
    if (device)
        device->countdown = 0;
    t->status = status;
    if (status != VOXEN_OK)
        cli_set_error(&t->error, "%s", message);
    return false;
}

void trial_complain(trial *t, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!t->complaint[0])
        vsnprintf(t->complaint, sizeof t->complaint, format, arguments);
    va_end(arguments);
}

static void require(bool condition)
{
    if (!condition) {
        cli_complain("the case needs more memory than there is");
        exit(CLI_FAILED);
    }
}

static void *allocate(trial *t, int64_t count, size_t size)
{
    void *memory = cli_array(count, size);
    require(memory && t->memory_count < MAX_HELD);
    t->memory[t->memory_count++] = (held){free, memory};
    return memory;
}

values trial_values(trial *t, int64_t rows, int64_t cols)
{
    return (values){allocate(t, rows * cols, sizeof(double)), rows, cols};
}

static void *hold(trial *t, void (*release)(void *object), void *object)
{
    require(t->handle_count < MAX_HELD);
    t->handles[t->handle_count++] = (held){release, object};
    return object;
}

static void release_map(void *map)
{
    voxen_map_release(map);
}

static void release_point_map(void *point_map)
{
    voxen_point_map_release(point_map);
}

static void release_kernel_map(void *kernel_map)
{
    voxen_kernel_map_release(kernel_map);
}

voxen_map *hold_map(trial *t, voxen_map *map)
{
    return hold(t, release_map, map);
}

voxen_point_map *hold_point_map(trial *t, voxen_point_map *point_map)
{
    return hold(t, release_point_map, point_map);
}

voxen_kernel_map *hold_kernel_map(trial *t, voxen_kernel_map *kernel_map)
{
    return hold(t, release_kernel_map, kernel_map);
}

static tensor lay_out(trial *t, int64_t rows, int64_t cols, voxen_dtype stored, voxen_dtype dtype)
{
    const int64_t size = (int64_t)voxen_dtype_size(stored), vector = VECTOR_BYTES / size;
    const fuzz_layout layout = t->role == ROLE_TARGET ? t->item->layout : LAYOUT_DENSE;
    const int64_t first = layout == LAYOUT_MISALIGNED;
    const int64_t stride = layout == LAYOUT_DENSE    ? cols
                           : layout == LAYOUT_PADDED ? (cols / vector + 1) * vector
                                                     : (cols + 1) | 1;
    tensor made = {.dtype = dtype};
    require(t->matrix_count < MAX_HELD);
    if (!CALL(t, voxen_matrix_allocate(t->ctx, &made.storage, rows, stride, stored)))
        return (tensor){.host = trial_values(t, 0, 0)};
    t->matrices[t->matrix_count++] = made.storage;
    made.matrix = made.storage;
    made.matrix.cols = cols;
    if (rows > 0 && stride > 0)
        made.matrix.data = (char *)made.matrix.data + first * size;
    return made;
}

static voxen_dtype stored_type(const trial *t, voxen_dtype dtype)
{
    return t->role == ROLE_TARGET || dtype == VOXEN_I32 ? dtype : VOXEN_F64;
}

tensor trial_output(trial *t, int64_t rows, int64_t cols, voxen_dtype dtype)
{
    return lay_out(t, rows, cols, stored_type(t, dtype), dtype);
}

tensor trial_output_like(trial *t, const tensor *like)
{
    return trial_output(t, like->matrix.rows, like->matrix.cols, like->dtype);
}

static tensor fill(trial *t, tensor made, values host)
{
    voxen_matrix from = host_view(host);
    if (made.dtype == VOXEN_I32) {
        int32_t *integers = allocate(t, host.rows * host.cols, sizeof *integers);
        for (int64_t i = 0; i < host.rows * host.cols; i++)
            integers[i] = (int32_t)host.data[i];
        from = voxen_host_matrix(integers, host.rows, host.cols, VOXEN_I32);
    }
    if (CALL(t, voxen_matrix_copy(t->ctx, &made.matrix, &from)))
        made.host = host;
    return made;
}

tensor trial_upload(trial *t, values host, voxen_dtype dtype)
{
    return fill(t, lay_out(t, host.rows, host.cols, dtype, dtype), host);
}

static double draw_value(trial *t, input_kind kind)
{
    const int64_t steps = t->item->integers        ? LARGEST_INTEGER
                          : kind == INPUT_SELECTOR ? 8
                                                   : FRACTION_STEPS;
    double value = (double)(random_below(&t->random, 2 * steps + 1) - steps);
    if (kind == INPUT_DIVISOR && 4 * fabs(value) <= (double)steps)
        value = (double)steps;
    value /= t->item->integers ? 1 : (double)steps;
    return t->role == ROLE_MAGNITUDE && kind != INPUT_SELECTOR ? fabs(value) : value;
}

tensor trial_fill(trial *t, values host, voxen_dtype dtype)
{
    return fill(t, trial_output(t, host.rows, host.cols, dtype), host);
}

values trial_draw(trial *t, int64_t rows, int64_t cols, input_kind kind)
{
    const values host = trial_values(t, rows, cols);
    for (int64_t i = 0; i < rows * cols; i++)
        host.data[i] = draw_value(t, kind);
    return host;
}

tensor trial_input(trial *t, int64_t rows, int64_t cols, voxen_dtype dtype, input_kind kind)
{
    return trial_fill(t, trial_draw(t, rows, cols, kind), dtype);
}

tensor trial_features(trial *t, int64_t rows, int64_t cols)
{
    return trial_input(t, rows, cols, t->item->dtype, INPUT_TERM);
}

values trial_download(trial *t, const voxen_matrix *matrix)
{
    const int64_t count = matrix->rows * matrix->cols;
    const values host = trial_values(t, matrix->rows, matrix->cols);
    const bool integers = matrix->dtype == VOXEN_I32;
    int32_t *staged = allocate(t, integers ? count : 0, sizeof *staged);
    const voxen_matrix to =
        integers ? voxen_host_matrix(staged, host.rows, host.cols, VOXEN_I32) : host_view(host);
    CALL(t, voxen_matrix_copy(t->ctx, &to, matrix));
    for (int64_t i = 0; integers && i < count; i++)
        host.data[i] = staged[i];
    return host;
}

static void check_padding(trial *t, const char *name, const tensor *result)
{
    const voxen_matrix *storage = &result->storage;
    const int64_t halves = (int64_t)voxen_dtype_size(storage->dtype) / 2,
                  pitch = storage->cols * halves;
    if (storage->cols == result->matrix.cols || storage->rows == 0)
        return;
    uint16_t *image = allocate(t, storage->rows * pitch, sizeof *image);
    const voxen_matrix host =
        voxen_host_matrix(image, storage->rows, storage->cols, storage->dtype);
    const int64_t first = (uint16_t *)result->matrix.data - (uint16_t *)storage->data;
    if (!CALL(t, voxen_matrix_copy(t->ctx, &host, storage)))
        return;
    for (int64_t i = 0; i < storage->rows * pitch; i++) {
        const bool inside = i % pitch >= first && i % pitch < first + result->matrix.cols * halves;
        if (!inside && image[i] != POISON)
            trial_complain(t, "the padding beside row %d of %s was written", (int)(i / pitch),
                           name);
    }
}

void trial_record_values(trial *t, const char *name, values host, voxen_dtype dtype,
                         tolerance bound)
{
    require(t->record_count < MAX_RECORDS);
    t->records[t->record_count++] = (record){name, t->op, dtype, host, bound};
}

static values keep(trial *t, const char *name, const voxen_matrix *matrix, voxen_dtype dtype,
                   tolerance bound)
{
    if (t->status != VOXEN_OK)
        return trial_values(t, 0, 0);
    const values host = trial_download(t, matrix);
    trial_record_values(t, name, host, dtype, bound);
    return host;
}

void trial_record(trial *t, const char *name, tensor *result, tolerance bound)
{
    result->host = keep(t, name, &result->matrix, result->dtype, bound);
    check_padding(t, name, result);
}

values trial_record_view(trial *t, const char *name, const voxen_matrix *view, tolerance bound)
{
    return keep(t, name, view, view->dtype, bound);
}

values trial_record_map(trial *t, voxen_map *map)
{
    voxen_matrix coordinates = {0};
    CALL(t, voxen_map_coordinates(t->ctx, map, &coordinates));
    return trial_record_view(t, "coordinates", &coordinates, (tolerance){0});
}

int64_t trial_rows(trial *t, voxen_map *map)
{
    int64_t rows = 0;
    CALL(t, voxen_map_rows(t->ctx, map, &rows));
    return rows;
}

void trial_free_matrices(trial *t)
{
    while (t->matrix_count > 0)
        voxen_matrix_free(t->ctx, &t->matrices[--t->matrix_count]);
}

static void release_all(const held *items, int *count)
{
    for (; *count > 0; (*count)--)
        items[*count - 1].release(items[*count - 1].object);
}

void trial_free_handles(trial *t)
{
    release_all(t->handles, &t->handle_count);
    voxen_manager_release(t->manager);
    t->manager = NULL;
}

void trial_free(trial *t)
{
    trial_free_matrices(t);
    trial_free_handles(t);
    release_all(t->memory, &t->memory_count);
}
