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

bool batch_make(batch *out, const dataset *set, const recipe *plan, int64_t step,
                voxen_error *error)
{
    batch_maker maker = {out, set, plan, random_start((uint64_t)plan->seed, (uint64_t)step), error};
    out->points = 0;
    for (int32_t scene = 0; scene < plan->batch; scene++)
        if (!(set->sites ? batch_add_crop(&maker, scene) : batch_add_sectors(&maker, scene)))
            return false;
    return true;
}

void batch_free(batch *out)
{
    free(out->coordinates);
    free(out->features);
    free(out->classes);
    *out = (batch){0};
}
