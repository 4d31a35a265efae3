/* The loss and the validation scores of a run so far, and their plot. */
#ifndef TOOLS_TRAINING_HISTORY_H
#define TOOLS_TRAINING_HISTORY_H

#include "command/cli.h"

/* A history is a JSON object of curves, so that a checkpoint can hold it. */
typedef enum curve { CURVE_LOSS, CURVE_MIOU, CURVE_ACCURACY, CURVE_COUNT } curve;

cli_status history_add(json_t *history, curve which, int64_t step, double value);
cli_status history_plot(const json_t *history, const char *path, int64_t steps);

#endif
