/* Threads that make batches ahead of the steps that need them. */
#ifndef TOOLS_TRAINING_FEEDER_H
#define TOOLS_TRAINING_FEEDER_H

#include "batch.h"

typedef struct feeder feeder;

/* The caller stops `*out`, even after a failure. */
cli_status feeder_start(feeder **out, const dataset *set, const recipe *plan, int64_t first_step,
                        int threads);

/* Waits for the next step's batch, which is valid until feeder_release(). */
cli_status feeder_take(feeder *feed, const batch **next);
void feeder_release(feeder *feed);

/* Null is ignored. */
void feeder_stop(feeder *feed);

#endif
