#include "batch.h"

#include <stdlib.h>

static bool resize(void *pointer_to_array, int64_t count, size_t size)
{
    void **array = pointer_to_array;
    void *resized = realloc(*array, (size_t)count * size);
    if (resized)
        *array = resized;
    return resized != NULL;
}

bool batch_reserve(batch_maker *maker, int64_t more)
{
    batch *out = maker->out;
    int64_t capacity = out->points + more, channels = maker->plan->model.feature_count;
    if (capacity <= out->capacity)
        return true;
    capacity += capacity / 2;
    if (!resize(&out->coordinates, capacity * COORDINATE_COLUMNS, sizeof *out->coordinates) ||
        !resize(&out->features, capacity * channels, sizeof *out->features) ||
        !resize(&out->classes, capacity, sizeof *out->classes))
        return cli_note_error(maker->error, "out of memory");
    out->capacity = capacity;
    return true;
}

void batch_free(batch *out)
{
    free(out->coordinates);
    free(out->features);
    free(out->classes);
    *out = (batch){0};
}
