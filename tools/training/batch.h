/* The points of a training step. */
#ifndef TOOLS_TRAINING_BATCH_H
#define TOOLS_TRAINING_BATCH_H

#include "data/dataset.h"
#include "data/random.h"
#include "recipe.h"

/* Preprocessed points in host memory. Starts zeroed; its memory is reused from step to step. */
typedef struct batch {
    int64_t points, capacity;
    int32_t *coordinates;
    float *features;
    int32_t *classes;
} batch;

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

#endif
