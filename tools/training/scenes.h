/* Filling a batch with scenes. */
#ifndef TOOLS_TRAINING_SCENES_H
#define TOOLS_TRAINING_SCENES_H

#include "batch.h"

/* The result depends only on the arguments, so batches can be made in any order, on any thread,
 * and again after a run is resumed. */
bool batch_make(batch *out, const dataset *set, const recipe *plan, int64_t step,
                voxen_error *error);

#endif
