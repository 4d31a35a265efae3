/* Making the batch of a training step. */
#ifndef TOOLS_PIPELINE_BATCH_H
#define TOOLS_PIPELINE_BATCH_H

#include "dataset.h"
#include "random.h"
#include "recipe.h"

/* Preprocessed points in host memory. Starts zeroed; its memory is reused from step to step. */
typedef struct batch {
    int64_t points, capacity;
    int32_t *coordinates;
    float *features;
    int32_t *classes;
} batch;

/* The result depends only on the arguments, so batches can be made in any order, on any thread,
 * and again after a run is resumed. */
bool batch_make(batch *out, const dataset *set, const recipe *plan, int64_t step,
                voxen_error *error);

void batch_free(batch *out);

/* For the two ways of making a scene. */

typedef struct batch_maker {
    batch *out;
    const dataset *set;
    const recipe *plan;
    random_source random;
    voxen_error *error;
} batch_maker;

bool batch_reserve(batch_maker *maker, int64_t more);
bool batch_add_sectors(batch_maker *maker, int32_t scene);
bool batch_add_crop(batch_maker *maker, int32_t scene);

#endif
